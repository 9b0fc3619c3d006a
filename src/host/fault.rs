//! Why a device or interface cannot be used, and what to do about it.

use std::fmt::Display;
use std::io;

use crate::error::Error;

/// The kinds of fault, in the order in which an open meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// The host has no RDMA device at all.
    NoDevice,
    /// The name or port number matches nothing here.
    NotFound,
    /// The interface exists, and no RDMA device serves it.
    NotRdma,
    /// A system call failed, for want of descriptors or memory for example.
    System,
    /// A query did not return in time.
    Hung,
    DeviceFileMissing,
    DeviceFileDenied,
    NoDriver,
    PortDown,
    NoSubnetManager,
    NoInterface,
    InterfaceDown,
    NoAddress,
    NoGid,
    /// The range of TCP ports is full.
    NoPort,
    /// The device opens, and should not carry a job.
    Unfit,
}

impl Cause {
    /// Whether it can clear by itself within seconds.
    pub(super) fn may_pass(self) -> bool {
        matches!(self, Self::NoSubnetManager | Self::NoGid)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}; {remedy}")]
pub struct Fault {
    pub cause: Cause,
    pub problem: String,
    pub remedy: String,
}

impl Fault {
    pub(super) fn new(cause: Cause, problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            cause,
            problem: problem.into(),
            remedy: remedy.into(),
        }
    }

    pub(super) fn system(attempt: impl Display, error: &io::Error) -> Self {
        let remedy = match error.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE) => "close some files or raise `ulimit -n`",
            Some(libc::ENOMEM | libc::ENOBUFS) => "free some memory",
            Some(libc::EAGAIN) => "end some threads or raise `ulimit -u`",
            _ => "check what the container or security policy allows, and `dmesg`",
        };
        Self::new(Cause::System, format!("cannot {attempt}: {error}"), remedy)
    }

    /// Notes that the name at fault came from the environment.
    pub(super) fn because_of(mut self, variable: &str, value: &str) -> Self {
        self.problem = format!("with {variable}={}, {}", value.escape_debug(), self.problem);
        self
    }
}

/// The first of the faults that arose latest in an open.
pub(super) fn closest(faults: Vec<Fault>) -> Option<Fault> {
    faults.into_iter().rev().max_by_key(|fault| fault.cause)
}

/// The first success, or the fault of the try that came closest.
pub(super) fn first_usable<T>(tries: impl Iterator<Item = Result<T, Fault>>) -> Result<T, Fault> {
    let mut faults = Vec::new();
    let found = tries
        .into_iter()
        .find_map(|it| it.map_err(|fault| faults.push(fault)).ok());
    let nothing = || Fault::new(Cause::NotFound, "nothing is named", "name an interface");
    found.ok_or_else(|| closest(faults).unwrap_or_else(nothing))
}

/// Names for a message. A container host has hundreds of interfaces, so the list is cut short.
pub(super) fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 12;
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match items.len() {
        0 => "none".to_owned(),
        1..=SHOWN => items.join(", "),
        count => format!("{} and {} more", items[..SHOWN].join(", "), count - SHOWN),
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::unusable(fault)
    }
}
