//! One adapter of the registry, and who serves it.

use super::conf::{self, BadLine, Line, Version};
use super::legacy;
use super::library::Library;
use crate::adapter::{Adapter, Api, TransportKind};
use crate::host::{self, Flaw};
use std::fmt;
use std::path::{Path, PathBuf};

const OUR_LIBRARY: &str = "libdaplrs.so.2";

impl From<Api> for Version {
    fn from(api: Api) -> Self {
        match api {
            Api::Dat1 => Self { major: 1, minor: 2 },
            Api::Dat2 => Self { major: 2, minor: 0 },
        }
    }
}

/// Where an adapter is defined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Line {
        file: PathBuf,
        line: usize,
    },
    BuiltIn,
    /// A name from OFA's `dat.conf`, understood without one.
    StockName,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line { file, line } => write!(f, "{} line {line}", file.display()),
            Self::BuiltIn => f.write_str("built in"),
            Self::StockName => f.write_str("stock name"),
        }
    }
}

/// Whom an entry names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Provider {
    Ours(Adapter),
    /// One of OFA's, which ours stands in for.
    Legacy(Adapter),
    Foreign,
}

/// Who serves an entry on this host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Server {
    Ours(Adapter),
    /// The entry's library.
    Foreign,
    /// Nobody: the library does not load, for this reason.
    Missing(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub origin: Origin,
    pub version: Version,
    pub thread_safe: bool,
    pub library: String,
    pub parameters: String,
    pub(super) provider: Provider,
}

impl Entry {
    pub(super) fn from_line(file: &Path, line: Line) -> Result<Self, BadLine> {
        // We are thread-safe whatever the line says, and this registry lets us say so.
        let adapter = Adapter::from_parameters(&line.name, &line.parameters, true);
        let provider = match library_stem(&line.library) {
            stem if stem == library_stem(OUR_LIBRARY) => {
                Provider::Ours(adapter.map_err(|error| BadLine {
                    number: line.number,
                    field: conf::PARAMETERS_FIELD,
                    complaint: error.to_string(),
                })?)
            }
            stem => adapter
                .ok()
                .and_then(|adapter| legacy::stand_in(stem, adapter))
                .map_or(Provider::Foreign, Provider::Legacy),
        };
        Ok(Self {
            name: line.name,
            origin: Origin::Line {
                file: file.to_owned(),
                line: line.number,
            },
            version: line.version,
            thread_safe: line.thread_safe,
            library: line.library,
            parameters: line.parameters,
            provider,
        })
    }

    pub(super) fn without_line(adapter: Adapter, origin: Origin) -> Self {
        Self {
            name: adapter.name.clone(),
            origin,
            version: Api::Dat2.into(),
            thread_safe: adapter.thread_safe,
            library: OUR_LIBRARY.to_owned(),
            parameters: String::new(),
            provider: Provider::Ours(adapter),
        }
    }

    /// Who serves a program that asks for this entry's own version. This may load the library.
    pub fn server(&self) -> Server {
        let try_to_load = || Library::probe(&self.library);
        match &self.provider {
            Provider::Legacy(_) if !legacy::always_stand_in() && try_to_load().is_ok() => {
                Server::Foreign
            }
            Provider::Ours(adapter) | Provider::Legacy(adapter) => Server::Ours(adapter.clone()),
            Provider::Foreign => try_to_load().map_or_else(Server::Missing, |()| Server::Foreign),
        }
    }

    /// The device, if this is one of OFA's stock lines and this host has no such device.
    pub fn absent_device(&self) -> Option<&str> {
        let device = self.parameters.split_whitespace().next()?;
        legacy::is_dead_line(library_stem(&self.library), device).then_some(device)
    }

    /// Whether this is that, or any other line for verbs on a device that is not here.
    pub fn lacks_device(&self) -> bool {
        let verbs = self
            .adapter()
            .filter(|it| it.transport == TransportKind::Verbs);
        self.absent_device().is_some()
            || verbs
                .and_then(|it| it.device.as_deref())
                .is_some_and(host::lacks_device)
    }

    /// The transport that an open would take, unless it would plainly fail.
    pub fn usable_transport(&self) -> Option<TransportKind> {
        if self.absent_device().is_some() {
            return None;
        }
        match self.server() {
            Server::Ours(adapter) => host::placement(&adapter).ok().map(|it| it.transport),
            Server::Foreign => host::has_rdma_device().then_some(TransportKind::Verbs),
            Server::Missing(_) => None,
        }
    }

    /// Whether the entry is there on every host, and this one just lacks its hardware.
    pub fn is_for_other_hardware(&self) -> bool {
        let connects = |name: &String| Flaw::of(name) != Some(Flaw::NoReliableConnections);
        let has_device = || host::device_names().map_or(true, |names| names.iter().any(connects));
        self.absent_device().is_some() || (self.is_built_in_verbs() && !has_device())
    }

    pub(super) fn is_built_in_verbs(&self) -> bool {
        self.origin == Origin::BuiltIn && self.name == "dapl-verbs"
    }

    /// Whether our provider can serve this entry, in either API and with any threads.
    pub(super) fn adapter(&self) -> Option<&Adapter> {
        match &self.provider {
            Provider::Ours(adapter) | Provider::Legacy(adapter) => Some(adapter),
            Provider::Foreign => None,
        }
    }

    /// The version that a program of `api` is told of, if it is told of this entry.
    pub(super) fn listed_version(&self, api: Api) -> Option<Version> {
        let version = Version::from(api);
        let is_own_api = self.version.major == version.major;
        match self.provider {
            Provider::Ours(_) => Some(version),
            Provider::Legacy(_) | Provider::Foreign => is_own_api.then_some(self.version),
        }
    }
}

/// `libdaplofa` for `/usr/lib64/libdaplofa.so.2`.
fn library_stem(library: &str) -> &str {
    let file = library.rsplit_once('/').map_or(library, |(_, file)| file);
    file.split_once(".so").map_or(file, |(stem, _)| stem)
}
