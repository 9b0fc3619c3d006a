//! What the registry tells our provider about an adapter.

use std::fmt;

/// How an adapter moves data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TransportKind {
    /// Verbs if the host has an RDMA device that is fit for a job, and otherwise `Shm`.
    Auto,
    Verbs,
    Shm,
    Tcp,
}

impl fmt::Display for TransportKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Verbs => "verbs",
            Self::Shm => "shm",
            Self::Tcp => "tcp",
        })
    }
}

/// How a verbs adapter connects. The names are those of the reference's providers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wire {
    /// By IP address, through the kernel.
    Cma,
    /// By LID or GID, which a TCP socket carries.
    Scm,
    /// By LID or GID, which datagrams on the port itself carry.
    Ucm,
}

impl fmt::Display for Wire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cma => "cma",
            Self::Scm => "scm",
            Self::Ucm => "ucm",
        })
    }
}

/// The version of the DAT API that a caller was built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Api {
    Dat1,
    Dat2,
}

/// An adapter that our provider serves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Adapter {
    pub name: String,
    /// An interface, address, host name or verbs device. `None` leaves the choice to `host`.
    pub device: Option<String>,
    /// The port of a verbs device. 0 takes the first that is usable.
    pub port: u8,
    pub transport: TransportKind,
    /// `None` leaves the choice to `host`.
    pub wire: Option<Wire>,
    /// Reported back by queries, where Debian's registry needs it to match the line.
    pub thread_safe: bool,
}

/// IA parameters that are not `"DEVICE PORT [TRANSPORT]"`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the IA parameters {parameters:?} {problem}; write \"DEVICE PORT [verbs|cma|scm|ucm|shm|tcp]\""
)]
pub struct BadParameters {
    parameters: String,
    problem: &'static str,
}

impl Adapter {
    /// Reads the IA parameters of a `dat.conf` line.
    pub fn from_parameters(
        name: &str,
        parameters: &str,
        thread_safe: bool,
    ) -> Result<Self, BadParameters> {
        let bad = |problem| BadParameters {
            parameters: parameters.to_owned(),
            problem,
        };
        let mut words = parameters.split_whitespace();
        let device = words.next().ok_or_else(|| bad("name no device"))?;
        let port = words.next().map_or(Ok(0), str::parse);
        let port = port.map_err(|_| bad("have a port that is not a number from 0 to 255"))?;
        let (transport, wire) = match words.next().map(str::to_ascii_lowercase).as_deref() {
            None | Some("verbs") => (TransportKind::Verbs, None),
            Some("cma") => (TransportKind::Verbs, Some(Wire::Cma)),
            Some("scm") => (TransportKind::Verbs, Some(Wire::Scm)),
            Some("ucm") => (TransportKind::Verbs, Some(Wire::Ucm)),
            Some("shm") => (TransportKind::Shm, None),
            Some("tcp") => (TransportKind::Tcp, None),
            Some(_) => return Err(bad("name an unknown transport")),
        };
        if words.next().is_some() {
            return Err(bad("have more than three words"));
        }
        Ok(Self {
            name: name.to_owned(),
            device: Some(device.to_owned()),
            port,
            transport,
            wire,
            thread_safe,
        })
    }
}
