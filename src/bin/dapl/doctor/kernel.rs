//! Whether the RDMA kernel modules suit each other and the user libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use daplrs::sys::rdma::{IP_CM, VERBS};

use super::loader;
use super::report::{Report, Severity};

const ONE_SET: &str = "keep either the distribution's RDMA modules or the vendor's, with the user \
    libraries of the same release, then run `depmod` and reboot";

pub fn check(report: &mut Report) {
    interface_versions(report);
    loaded_modules(report);
    #[cfg(feature = "verbs")]
    fork_safety(report);
    let release = read("/proc/sys/kernel/osrelease").unwrap_or_default();
    installed_modules(&Path::new("/lib/modules").join(release), report);
}

/// These share private structures, so they must come from one build.
fn core_modules() -> impl Iterator<Item = &'static str> {
    let both = [VERBS, IP_CM].into_iter();
    both.flat_map(|it| it.core_modules.iter().copied().chain([it.module]))
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn interface_versions(report: &mut Report) {
    for subsystem in [VERBS, IP_CM] {
        let (library, known) = (subsystem.library, &subsystem.abi_versions);
        // A module that is not loaded is among the faults of the devices.
        let version = read(subsystem.sysfs().join("abi_version"));
        let Some(version) = version.and_then(|version| version.parse::<u32>().ok()) else {
            continue;
        };
        match loader::picked(library) {
            Some(path) if known.contains(&version) => {
                report.ok(format!(
                    "{} takes the kernel's ABI {version}",
                    path.display()
                ));
            }
            Some(path) => {
                let problem = format!(
                    "{} does not take the kernel's ABI {version}",
                    path.display()
                );
                report.add(Severity::Fault, problem, ONE_SET);
            }
            None => {
                let problem = format!("the loader finds no {library}");
                // Only cma needs the second, and a port that needs cma has that among its faults.
                let severity = match library == VERBS.library {
                    true => Severity::Fault,
                    false => Severity::Warning,
                };
                report.add(severity, problem, subsystem.install);
            }
        }
    }
}

/// Before Linux 5.12 a fork can leave the device with the child's copy of a registered page.
#[cfg(feature = "verbs")]
fn fork_safety(report: &mut Report) {
    let is_asked_for = ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"].map(std::env::var_os) != [None, None];
    if !is_asked_for && daplrs::sys::rdma::may_need_fork_protection() {
        report.add(
            Severity::Warning,
            "this kernel may not keep registered memory intact in a program that forks",
            "for a job that calls fork or system, set RDMAV_FORK_SAFE=1, and on huge pages \
             RDMAV_HUGEPAGES_SAFE=1 too",
        );
    }
}

fn loaded_modules(report: &mut Report) {
    let (mut own, mut added) = (Vec::new(), Vec::new());
    for module in core_modules() {
        match read(format!("/sys/module/{module}/taint")) {
            Some(taint) if taint.contains('O') => added.push(module),
            Some(_) => own.push(module),
            None => {}
        }
    }
    match (own.join(", ").as_str(), added.join(", ").as_str()) {
        ("", "") => report.ok("the RDMA core is built into the kernel"),
        (own, "") => report.ok(format!("the kernel's own modules are loaded: {own}")),
        ("", added) => report.ok(format!("a vendor's modules are loaded: {added}")),
        (own, added) => report.add(
            Severity::Fault,
            format!("the loaded modules are mixed: the kernel's {own} and a vendor's {added}"),
            ONE_SET,
        ),
    }
}

fn installed_modules(root: &Path, report: &mut Report) {
    let mut sets = BTreeMap::<String, BTreeSet<String>>::new();
    for set in [
        "kernel/drivers/infiniband",
        "updates",
        "extra",
        "weak-updates",
    ] {
        let mut folders = vec![root.join(set)];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(entry.path());
                } else if let Some(module) = core_module(&entry.path()) {
                    let place = root.join(set).display().to_string();
                    sets.entry(place).or_default().insert(module);
                }
            }
        }
    }
    if sets.len() < 2 {
        return;
    }
    let places = Vec::from_iter(sets.keys().cloned()).join(" and ");
    let problem = format!("more than one set of RDMA modules is installed, in {places}");
    // A whole second set overrides the first cleanly. Part of one is loaded beside the first.
    if BTreeSet::from_iter(sets.values()).len() == 1 {
        report.add(
            Severity::Warning,
            problem,
            format!("if transfers fail, {ONE_SET}"),
        );
    } else {
        report.add(
            Severity::Fault,
            problem + ", and one is incomplete",
            ONE_SET,
        );
    }
}

fn core_module(path: &Path) -> Option<String> {
    let (name, _compression) = path.file_name()?.to_str()?.split_once(".ko")?;
    core_modules().find(|&it| it == name).map(str::to_owned)
}
