//! Which RDMA devices are fit to carry a job, and so what `dapl-auto` takes.

use std::path::Path;
use std::{fmt, fs};

use super::device::{self, CLASS, attribute, device_names};
use super::fault::{Cause, Fault};
use super::port::{Need, verbs_port};
use super::{interface_variable, name, wired_port};
use crate::adapter::{Adapter, TransportKind};

/// Why a device is used only when it is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    /// Soft-RoCE and Soft-iWARP place data with the kernel's `memcpy`, which may run backwards.
    Software,
    /// EFA and usNIC.
    NoReliableConnections,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unfit {
    pub device: String,
    pub flaw: Flaw,
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flaw = match self.flaw {
            Flaw::Software => "is a software device, which can give MPI wrong data",
            Flaw::NoReliableConnections => "has no reliable connections",
        };
        write!(f, "{} {flaw}", self.device)
    }
}

impl Flaw {
    pub fn of(device: &str) -> Option<Self> {
        Self::read(&Path::new(CLASS).join(device))
    }

    /// A device can have any name, so only its attributes count.
    pub(super) fn read(folder: &Path) -> Option<Self> {
        let text = |name| attribute(folder.join(name)).unwrap_or_default();
        let node_type = text("node_type");
        let driver = device::driver(folder);
        if node_type.contains("usNIC")
            || node_type.contains("unspecified")
            || driver.as_deref() == Some("efa")
        {
            return Some(Self::NoReliableConnections);
        }
        // Only rxe has `parent`, and siw's description cannot be changed.
        (!text("parent").is_empty() || text("node_desc").starts_with("Software iWARP"))
            .then_some(Self::Software)
    }
}

impl Unfit {
    pub fn of(device: &str) -> Option<Self> {
        let (flaw, device) = (Flaw::of(device)?, device.to_owned());
        Some(Self { device, flaw })
    }

    fn caution(&self) -> Option<Fault> {
        let device = &self.device;
        let problem = match self.flaw {
            Flaw::Software if kernel_copies_forwards() => return None,
            Flaw::Software => format!(
                "{device} is a software device, and on this CPU (no FSRM) it can place a write's \
                 last byte early, which gives MPI wrong data"
            ),
            Flaw::NoReliableConnections => format!("{self}, so no endpoint will connect"),
        };
        let remedy = "use the adapter dapl-shm or dapl-tcp";
        Some(Fault::new(Cause::Unfit, problem, remedy))
    }
}

fn kernel_copies_forwards() -> bool {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    processors.split_whitespace().any(|flag| flag == "fsrm")
}

/// What `dapl-auto` takes on this host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Automatic {
    Verbs,
    /// With the device that it passes over, if there is one.
    Shm(Option<Unfit>),
    /// Shared memory too, in a build that cannot use the host's device.
    ShmForWantOfVerbs,
}

pub fn automatic() -> Automatic {
    let verbs = match cfg!(feature = "verbs") {
        true => Automatic::Verbs,
        false => Automatic::ShmForWantOfVerbs,
    };
    let names = match device_names() {
        Ok(names) => names,
        // A list that exists and cannot be read must not become a silent slow path.
        Err(_) if device::class_exists() => return verbs,
        Err(_) => Vec::new(),
    };
    let unfit: Vec<_> = names.iter().filter_map(|name| Unfit::of(name)).collect();
    match interface_variable() {
        Some(list) if name::items(&list).any(|item| names.iter().any(|name| name == item)) => verbs,
        _ if unfit.len() == names.len() => Automatic::Shm(unfit.into_iter().next()),
        // On a host with both kinds, the interface decides.
        Some(_) if !unfit.is_empty() => {
            let found = verbs_port(None, 0, Need::Address).ok();
            let passed_over = found.and_then(|found| Unfit::of(&found.device));
            passed_over.map_or(verbs, |unfit| Automatic::Shm(Some(unfit)))
        }
        _ => verbs,
    }
}

/// The transport that an open takes, which is never `Auto`.
pub fn transport_of(adapter: &Adapter) -> TransportKind {
    match adapter.transport {
        TransportKind::Auto if automatic() == Automatic::Verbs => TransportKind::Verbs,
        TransportKind::Auto => TransportKind::Shm,
        named => named,
    }
}

/// What the user of an adapter must know of the device that it takes, or passes over.
pub fn caution(adapter: &Adapter) -> Option<Fault> {
    let passing_over = |problem: String, remedy| Some(Fault::new(Cause::Unfit, problem, remedy));
    let choice = match adapter.transport {
        TransportKind::Auto => automatic(),
        TransportKind::Verbs => Automatic::Verbs,
        TransportKind::Shm | TransportKind::Tcp => return None,
    };
    match choice {
        Automatic::Verbs => {
            // Finding the port is the slow part, and most hosts have no such device.
            (device_names().ok()?.iter()).find_map(|name| Flaw::of(name))?;
            let (_, found) = wired_port(adapter).ok()?;
            Unfit::of(&found.device)?.caution()
        }
        Automatic::Shm(passed_over) => passing_over(
            format!("{}, so shm is used in its place", passed_over?),
            "name the adapter dapl-shm to hear no more of it",
        ),
        Automatic::ShmForWantOfVerbs => passing_over(
            "this build has no verbs, so the host's RDMA device is not used".to_owned(),
            "install the full build, or name dapl-shm",
        ),
    }
}

/// The devices in the order in which to try them. With nothing named only the best kind is tried, so
/// that a real adapter's fault is not hidden by a software device.
pub(super) fn by_fitness(names: &[String], is_named: bool) -> Vec<&String> {
    let mut ranked: Vec<_> = names.iter().map(|name| (Flaw::of(name), name)).collect();
    ranked.sort();
    let best = ranked.first().map(|&(flaw, _)| flaw);
    ranked.retain(|&(flaw, _)| is_named || Some(flaw) == best);
    ranked.into_iter().map(|(_, name)| name).collect()
}
