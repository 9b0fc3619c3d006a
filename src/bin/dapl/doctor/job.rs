//! What the MPI variables in the environment would do to a job.

use std::ffi::OsString;
use std::path::PathBuf;

use daplrs::host::{self, Fabric, Placement, PortRange, Reason};
use daplrs::rank;
use daplrs::registry::naming::{self, Naming};
use daplrs::registry::{self, Server, substitute};
use daplrs::settings::{is_enabled, text};

use super::loader;
use super::report::{Report, Severity};
use crate::catalog;
use crate::install::{DAT_LIBRARY, LIBDAT1, LIBDAT2};
use crate::launcher::{self, Kind};
use crate::probe::Probe;

const FABRICS: [&str; 6] = ["shm", "dapl", "tcp", "tmi", "ofa", "ofi"];
const MVAPICH2_DEFAULT: &str = "ofa-v2-ib0";

/// What the other checks need to know.
#[derive(Default)]
pub struct Job {
    /// Whether any variable speaks of one.
    pub is_described: bool,
    /// Those that it would open.
    pub adapters: Vec<String>,
    /// What it means if Intel MPI cannot use DAPL, where it is asked to.
    pub without_dapl: Option<Severity>,
}

pub fn check(command: &[OsString], report: &mut Report) -> Job {
    let (kind, mut required) = (launcher::kind(command), naming::required());
    let unnamed = |name: &str| Naming {
        variable: "",
        name: name.to_owned(),
    };
    let mut job = Job {
        is_described: true,
        ..Job::default()
    };
    let is_hydra = kind.is_none_or(|kind| kind == Kind::Hydra);
    if is_hydra {
        launcher_interface(report);
    }
    if is_hydra && has_intel_variables() {
        if !uses_dapl(report) {
            return job;
        }
        job.without_dapl = Some(intel_switches(report));
        // Intel MPI may overlook this one.
        let opened = registry::intel_mpi_adapter();
        required.retain(|it| it.variable != "I_MPI_DEVICE" || opened.as_ref() == Some(&it.name));
    } else if required.is_empty() && is_hydra {
        if let Some(name) = registry::intel_mpi_adapter() {
            report.ok(format!(
                "no MPI variable names an adapter, and Intel MPI would take {name}"
            ));
            describe(&name, None, report);
        }
        return Job::default();
    }
    let stop = job.without_dapl.unwrap_or(Severity::Fault);
    library(kind, stop, report);
    if required.is_empty() {
        let own_choice = match kind {
            Some(Kind::OpenMpi) => registry::open_mpi_adapter(),
            Some(Kind::MpirunRsh) => Some(MVAPICH2_DEFAULT.to_owned()),
            _ => registry::intel_mpi_adapter(),
        };
        if own_choice.is_none() && kind == Some(Kind::OpenMpi) && !substitute::serves_absent() {
            let problem = "Open MPI reads only the first eight adapters, and none of them opens";
            report.add(stop, problem, "start the job with `dapl run`");
            return job;
        }
        required.push(unnamed(
            own_choice.as_deref().unwrap_or(substitute::AUTOMATIC),
        ));
    }
    job.adapters
        .extend(required.iter().map(|it| adapter(it, stop, command, report)));
    job
}

fn has_intel_variables() -> bool {
    let starts = ["I_MPI_DAPL_", "I_MPI_FABRICS", "I_MPI_DEVICE", DAT_LIBRARY];
    let is_one = |name: &[u8]| {
        starts
            .iter()
            .any(|start| name.starts_with(start.as_bytes()))
    };
    std::env::vars_os().any(|(name, _)| is_one(name.as_encoded_bytes()))
}

/// Returns what it means if DAPL fails.
fn intel_switches(report: &mut Report) -> Severity {
    let mut stop = Severity::Fault;
    if is_enabled("I_MPI_FALLBACK") {
        stop = Severity::Warning;
        let problem = "I_MPI_FALLBACK lets Intel MPI take another fabric without a word";
        report.add(stop, problem, "set it to 0");
    }
    stop
}

fn launcher_interface(report: &mut Report) {
    let is_usable =
        |name: &String| host::has_interface(name) && host::software_address(Some(name)).is_ok();
    if let Some(name) = text("I_MPI_HYDRA_IFACE").filter(|name| !is_usable(name)) {
        let problem =
            format!("I_MPI_HYDRA_IFACE or -iface names {name}, which has no address here");
        report.add(
            Severity::Fault,
            problem,
            "name an interface that every host has, or none",
        );
    }
}

/// Reports the choice of another fabric.
fn uses_dapl(report: &mut Report) -> bool {
    let variables = ["I_MPI_FABRICS", "I_MPI_DEVICE", "I_MPI_FABRICS_LIST"];
    let Some((variable, value)) = variables.into_iter().find_map(|it| Some((it, text(it)?))) else {
        return true;
    };
    let lower_case = value.to_ascii_lowercase();
    let words: Vec<_> = lower_case.split([':', ',']).collect();
    let is_missing = |word: &&&str| {
        !FABRICS.contains(word) || (["ofa", "tmi"].contains(word) && !host::has_rdma_device())
    };
    let missing = words
        .iter()
        .find(is_missing)
        .filter(|_| variable == "I_MPI_FABRICS");
    let remedy = "set I_MPI_FABRICS to dapl or shm:dapl";
    if let Some(word) = missing.filter(|_| !is_enabled("I_MPI_FALLBACK")) {
        let problem = format!("{variable}={value}: this host has no fabric {word:?}");
        report.add(Severity::Fault, problem, remedy);
        return false;
    }
    let uses_it = match variable {
        "I_MPI_FABRICS" => words.contains(&"dapl"),
        _ => ["dapl", "rdma", "rdssm"].contains(&words[0]),
    };
    if !uses_it {
        let problem =
            format!("{variable}={value} chooses another fabric, so the job bypasses this library");
        report.add(Severity::Warning, problem, remedy);
    }
    uses_it
}

fn library(kind: Option<Kind>, stop: Severity, report: &mut Report) {
    let (given, usual) = match kind {
        None | Some(Kind::Hydra) => (text(DAT_LIBRARY), LIBDAT2),
        Some(Kind::OpenMpi) => (None, LIBDAT1),
        Some(_) => (None, LIBDAT2),
    };
    let name = given.as_deref().unwrap_or(usual);
    let path = match name.contains('/') {
        true => Some(PathBuf::from(name)).filter(|path| path.is_file()),
        false => loader::picked(name),
    };
    let subject = match given {
        Some(_) => format!("{DAT_LIBRARY}={name}"),
        None => format!("{name}, by LD_LIBRARY_PATH,"),
    };
    let remedy = match (&given, super::is_under_run()) {
        (Some(_), true) => "remove it from the job script, or leave the preload on",
        (Some(_), false) => "unset it, or start the job with `dapl run`",
        (None, true) => "have the job script add to LD_LIBRARY_PATH, and not replace it",
        (None, false) => "start the job with `dapl run`",
    };
    match path {
        Some(path) if loader::is_dapl_rs(&path) => {
            report.ok(format!("library: {}", path.display()))
        }
        Some(_) if host::has_rdma_device() => {
            let problem = format!("{subject} is another DAT library, so the job bypasses this one");
            report.add(Severity::Warning, problem, remedy);
        }
        Some(_) => {
            let problem =
                format!("{subject} is another DAT library, which finds no RDMA device here");
            report.add(stop, problem, remedy);
        }
        None => report.add(stop, format!("{subject} is not on this host"), remedy),
    }
}

/// Returns the name of the one that serves it.
fn adapter(naming: &Naming, stop: Severity, command: &[OsString], report: &mut Report) -> String {
    let Naming { variable, name } = naming;
    let serving = substitute::serving(name);
    let subject = match (variable.is_empty(), serving == *name) {
        (true, true) => serving.clone(),
        (true, false) => format!("{serving}, in place of {name}"),
        (false, true) => format!("{name}, from {variable}"),
        (false, false) => format!("{serving}, in place of {name} from {variable}"),
    };
    if substitute::is_absent(&serving) {
        let remedy = format!(
            "change that, or set {}=1, as `dapl run` does",
            substitute::SERVE_ABSENT
        );
        report.add(
            stop,
            format!("adapter {subject}: its device is not on this host"),
            remedy,
        );
    } else if let Some(trouble) = Probe::run(&serving, true).trouble {
        report.add(
            stop,
            format!("adapter {subject}: {}", trouble.problem),
            trouble.remedy,
        );
    } else {
        report.ok(format!("adapter: {subject}"));
        describe(&serving, Some(command), report);
    }
    serving
}

/// With no `command` there is no job to warn.
fn describe(name: &str, command: Option<&[OsString]>, report: &mut Report) {
    let Some(Server::Ours(adapter)) = catalog::entry(name).map(|entry| entry.server()) else {
        return;
    };
    let Ok(Placement {
        transport,
        place,
        address,
        reason,
        ..
    }) = host::placement(&adapter)
    else {
        return;
    };
    let is_iwarp = || host::wired_port(&adapter).is_ok_and(|(_, it)| it.fabric == Fabric::Iwarp);
    if let Some(variable) = rank::asking_for_datagrams().filter(|_| reason.is_none() && is_iwarp())
    {
        report.fault_from(&rank::no_datagrams(variable), "");
    }
    let found = format!("interface: {place} ({}), for {transport}", address.ip());
    let Some(reason) = reason else {
        return report.ok(found);
    };
    if command.is_some() && matches!(reason, Reason::DefaultRoute | Reason::First) {
        let problem = format!("{found}, only as {reason}: the other hosts may not reach it");
        report.add(Severity::Warning, problem, host::interface_remedy(None));
    } else {
        report.ok(format!("{found}, as {reason}"));
    }
    if let Some(range) = PortRange::from_environment() {
        let ranks = command.and_then(launcher::ranks_on_a_host).unwrap_or(1);
        match range.require_room(address, ranks as usize + range.taken_by_launcher()) {
            Ok(()) => report.ok(format!("ports: {range}")),
            Err(fault) => report.add(Severity::Fault, fault.problem, fault.remedy),
        }
    }
}
