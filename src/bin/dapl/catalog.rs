//! The registry's adapters, as the command sees them.

use daplrs::host;
use daplrs::registry::{self, Entry, Server, substitute};

use crate::Result;
use crate::dat::Ia;

/// The entry that an open of `name` gets.
pub fn entry(name: &str) -> Option<Entry> {
    registry::find(&substitute::serving(name))
}

/// Opens an adapter as its own line asks, since another provider may insist on that.
pub fn open(name: &str) -> Result<Ia> {
    let entry = entry(name);
    let thread_safe = entry.as_ref().is_none_or(|entry| entry.thread_safe);
    Ia::open(name, thread_safe).map_err(|status| {
        let cause = match entry.as_ref().map(Entry::server) {
            None => Some("no adapter has this name; see `dapl info`".to_owned()),
            Some(Server::Ours(adapter)) => host::placement(&adapter).err().map(|it| it.to_string()),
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

/// Only another provider's line is bound to its version.
pub fn is_for_dat_1_only(entry: &Entry) -> bool {
    entry.version.major == 1 && !matches!(entry.server(), Server::Ours(_))
}
