//! `dapl doctor`.

mod adapters;
mod job;
mod kernel;
mod loader;
mod report;

use std::ffi::OsString;
use std::process::ExitCode;

use daplrs::adapter::{Adapter, TransportKind, Wire};
use daplrs::host::{self, Automatic, Cause, Device, Fabric, Fault, Flaw, Unfit};
use daplrs::registry::{self, Server};
use daplrs::settings::text;

use crate::output::{Output, bytes};
use crate::{catalog, install, launcher};
pub use loader::picked;
use report::{Report, Severity};

pub const INTEL_MPI_LOCKED_MEMORY: u64 = 32 << 20;
pub const LOCKED_MEMORY_REMEDY: &str = "raise it with `ulimit -l unlimited`, memlock in \
    /etc/security/limits.conf, LimitMEMLOCK=infinity for a service, or `--ulimit memlock=-1` for a \
    container";

#[derive(clap::Args)]
#[command(
    after_help = "It checks dat.conf, the libraries that the loader picks, RDMA devices, kernel \
modules and\nlocked memory, and sends checked data through each adapter to a second process on this host.
It reads the MPI variables, and says which library, adapter and interface a job would get.
The exit status is 1 if there is any fault. A warning leaves it 0.

Examples:
  dapl doctor
  dapl run -- dapl doctor -- mpiexec -genv I_MPI_DAPL_PROVIDER ofa-v2-ib0 -n 4 ./solver"
)]
pub struct Options {
    /// Try only these adapters, and count any failure of theirs as a fault
    #[arg(value_name = "ADAPTER")]
    adapters: Vec<String>,
    /// The launcher's command line, to read its settings too. It is not run
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn run(options: &Options, output: &Output) -> ExitCode {
    let (mut named, command) = (options.adapters.clone(), &options.command);
    if launcher::position(command).is_none() {
        named.extend(
            command
                .iter()
                .map(|word| word.to_string_lossy().into_owned()),
        );
    }
    // SAFETY: this process has started no thread yet.
    unsafe { launcher::adopt(&launcher::settings(command)) };
    let mut report = Report::new(output);
    configuration(report.section("configuration"));
    loader::check(report.section("libraries"));
    devices(&named, report.section("devices"));
    if host::has_rdma_device() {
        kernel::check(report.section("kernel"));
    }
    let job = job::check(command, report.section("job"));
    let in_use = if named.is_empty() {
        &job.adapters
    } else {
        &named
    };
    locked_memory(in_use, job.without_dapl, report.section("memory"));
    adapters::check(&named, job.is_described, report.section("adapters"));
    report.finish()
}

fn configuration(report: &mut Report) {
    let catalog = registry::catalog();
    let from_file = |entry: &&registry::Entry| entry.origin != registry::Origin::BuiltIn;
    match (
        &catalog.file,
        catalog.entries.iter().filter(from_file).count(),
    ) {
        (Some(file), count @ 1..) => report.ok(format!("entries in {}: {count}", file.display())),
        _ => report.ok("no dat.conf defines an adapter, and the built-in ones need none"),
    }
    for problem in &catalog.problems {
        report.fault_from(&problem.to_string(), "correct it as dat.conf(5) shows");
    }
}

/// The wire to try each port with: that of the `named` adapters, if none of them needs cma.
fn wire_in_use(named: &[String]) -> Option<Wire> {
    let wire_of = |name: &String| match catalog::entry(name)?.server() {
        Server::Ours(adapter) => adapter.wire.filter(|&wire| wire != Wire::Cma),
        _ => None,
    };
    named.iter().map(wire_of).min_by_key(Option::is_some)?
}

fn devices(named: &[String], report: &mut Report) {
    let add = |report: &mut Report, severity, fault: Fault| {
        report.add(severity, fault.problem, fault.remedy);
    };
    let names = match host::device_names() {
        Ok(names) => names,
        Err(fault) => return add(report, Severity::Fault, fault),
    };
    if names.is_empty() {
        report.ok("this host has no RDMA device, so dapl-auto uses shared memory and TCP");
    }
    for name in names {
        if let Some(unfit) = Unfit::of(&name) {
            report.ok(format!("{unfit}, so it is used only when it is named"));
            if unfit.flaw == Flaw::NoReliableConnections {
                continue;
            }
        }
        let ports = match Device::query(&name) {
            Ok(device) => device.ports,
            Err(fault) => {
                add(report, Severity::Fault, fault);
                continue;
            }
        };
        let tried = ports.iter().map(|port| {
            host::wired_port(&Adapter {
                name: name.clone(),
                device: Some(name.clone()),
                port: port.number,
                transport: TransportKind::Verbs,
                wire: wire_in_use(named),
                thread_safe: true,
            })
        });
        let tried: Vec<_> = tried.collect();
        let has_usable_port = tried.iter().any(Result::is_ok);
        for (port, result) in ports.iter().zip(tried) {
            match result {
                Ok((wire, found)) => report.ok(format!(
                    "{name} port {}: {}, active at {}, {}{} on {}",
                    port.number,
                    port.fabric,
                    port.rate,
                    match wire {
                        Wire::Cma => "",
                        _ => "with no need of IPoIB: scm uses ",
                    },
                    found.address.ip(),
                    found.interface,
                )),
                // The adapters in question do without what it lacks.
                Err(fault) if port.fabric == Fabric::Iwarp && wire_in_use(named).is_some() => {
                    add(report, Severity::Warning, fault);
                }
                // The second port of a card often has no cable.
                Err(fault) if has_usable_port && fault.cause == Cause::PortDown => {
                    add(report, Severity::Warning, fault);
                }
                Err(fault) => add(report, Severity::Fault, fault),
            }
        }
    }
}

fn locked_memory(named: &[String], without_dapl: Option<Severity>, report: &mut Report) {
    let Some(limit) = host::locked_memory_limit() else {
        return report.ok("locked memory is unlimited");
    };
    let is_verbs = |name: &String| match catalog::entry(name).map(|entry| entry.server()) {
        Some(Server::Ours(adapter)) => host::transport_of(&adapter) == TransportKind::Verbs,
        server => server == Some(Server::Foreign),
    };
    let uses_verbs = match named {
        [] => host::automatic() == Automatic::Verbs,
        _ => host::has_rdma_device() && named.iter().any(is_verbs),
    };
    let state = format!("locked memory is limited to {} (`ulimit -l`)", bytes(limit));
    let intel = format!(
        "Intel MPI refuses DAPL under {}",
        bytes(INTEL_MPI_LOCKED_MEMORY)
    );
    let verbs = format!("{state}: verbs can register no more than that");
    match (uses_verbs, limit < INTEL_MPI_LOCKED_MEMORY) {
        (true, true) => {
            let problem = format!("{verbs}, and {intel}");
            report.add(Severity::Fault, problem, LOCKED_MEMORY_REMEDY);
        }
        (true, false) => report.add(Severity::Warning, verbs, LOCKED_MEMORY_REMEDY),
        (false, true) if !is_waived() => report.add(
            without_dapl.unwrap_or(Severity::Warning),
            format!("{state}: shm and tcp lock none, but by itself {intel}"),
            match is_under_run() {
                true => format!("leave the preload on, or {LOCKED_MEMORY_REMEDY}"),
                false => {
                    format!("start jobs with `dapl run` or `dapl env`, or {LOCKED_MEMORY_REMEDY}")
                }
            },
        ),
        (false, _) => report.ok(format!("{state}, and shm and tcp lock none")),
    }
}

/// Whether the preload will tell Intel MPI that there is no limit.
fn is_waived() -> bool {
    text("LD_PRELOAD").is_some_and(|list| list.contains(install::MPI_PRELOAD))
        && text("DAPL_WAIVE_MEMLOCK").is_some_and(|value| value == "1")
        && text("DAPL_MPI_PRELOAD").is_none_or(|value| value != "0")
}

/// Whether `dapl run` or `dapl env` has been at work, so that it is no remedy.
fn is_under_run() -> bool {
    text("DAPL_OUTAGE_MS").is_some() && text(registry::substitute::SERVE_ABSENT).is_some()
}
