//! The registry's adapters, as the command sees them.

use daplrs::adapter::{Adapter, TransportKind};
use daplrs::host::{self, Fault};
use daplrs::registry::{self, Entry, Server};

use crate::Result;
use crate::dat::Ia;

/// Opens an adapter as its own line asks, since another provider may insist on that.
pub fn open(name: &str) -> Result<Ia> {
    let entry = registry::find(name);
    let thread_safe = entry.as_ref().is_none_or(|entry| entry.thread_safe);
    Ia::open(name, thread_safe).map_err(|status| {
        let cause = match entry.as_ref().map(Entry::server) {
            None => Some("no adapter has this name; see `dapl info`".to_owned()),
            Some(Server::Ours(adapter)) => placement(&adapter).err().map(|it| it.to_string()),
            Some(Server::Missing(reason)) => Some(reason),
            Some(Server::Foreign) => None,
        };
        format!(
            "cannot open {name}: {}",
            cause.unwrap_or(status.to_string())
        )
        .into()
    })
}

/// The given names, or else every listed one, each once.
pub fn names(given: &[String]) -> Vec<String> {
    let mut names = given.to_vec();
    for entry in registry::catalog()
        .entries
        .iter()
        .filter(|_| given.is_empty())
    {
        if !names.contains(&entry.name) {
            names.push(entry.name.clone());
        }
    }
    names
}

/// Whether the entry came with OFA DAPL, rather than from this site.
pub fn is_stock(name: &str) -> bool {
    name.starts_with("ofa-v2-") || name.starts_with("OpenIB-")
}

/// The device and interface that an open would take, or the fault that it would meet.
pub fn placement(adapter: &Adapter) -> Result<String, Fault> {
    let device = adapter.device.as_deref();
    if host::transport_of(adapter) == TransportKind::Verbs {
        let found = host::verbs_port(device, adapter.port)?;
        return Ok(format!(
            "{} port {} on {}",
            found.device, found.port, found.interface
        ));
    }
    let (address, _) = host::software_address(device)?;
    Ok(host::interface_of(address.ip()).unwrap_or_default())
}
