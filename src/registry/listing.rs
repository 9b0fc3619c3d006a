//! What `dat_registry_list_providers` tells a job. MPI libraries open only what they find listed.

use super::foreign::Key;
use super::naming::{self, Naming};
use super::substitute::{self, AUTOMATIC};
use super::{Entry, Origin, catalog, find};
use crate::adapter::{Api, TransportKind};
use crate::rank;
use std::collections::HashSet;

/// Open MPI reads no more.
const RAILS: usize = 8;

fn key_of(name: String, api: Api) -> Key {
    Key {
        name,
        version: api.into(),
        thread_safe: true,
    }
}

/// `blind_capacity` is the room that the program has made, unless it has asked how much is needed.
pub(super) fn list(api: Api, blind_capacity: Option<usize>) -> Vec<Key> {
    let mut listed = catalog().listed(api);
    if !substitute::serves_absent() && substitute::chosen().is_none() {
        return listed
            .into_iter()
            .map(|(entry, version)| Key::of(entry, version))
            .collect();
    }
    let is_open_mpi = rank::in_open_mpi_job().is_some();
    if api == Api::Dat1 && (is_open_mpi || blind_capacity.is_some_and(|room| room <= RAILS)) {
        let entries = listed.into_iter().map(|(entry, _)| entry);
        let names = rails(entries, is_open_mpi).into_iter();
        return names.map(|name| key_of(name, api)).collect();
    }
    if let Some(name) = overlooked_choice().filter(|_| rank::in_job().is_some()) {
        return vec![key_of(name, api)];
    }
    let named: Vec<_> = naming::required().into_iter().map(|it| it.name).collect();
    listed.retain(|(entry, _)| {
        let is_absent = entry.lacks_device() || entry.is_for_other_hardware();
        named.contains(&entry.name) || !(is_absent && substitute::serves_absent())
    });
    let mut keys: Vec<_> = listed
        .into_iter()
        .map(|(entry, version)| Key::of(entry, version))
        .collect();
    for name in named.into_iter().filter(|name| is_served(name)) {
        if keys.iter().all(|key| key.name != name) {
            keys.push(key_of(name, api));
        }
    }
    keys
}

fn is_served(name: &str) -> bool {
    substitute::serving(name) != name || find(name).is_some_and(|entry| entry.adapter().is_some())
}

/// The job's choice, where Intel MPI knows of none and so would make its own.
fn overlooked_choice() -> Option<String> {
    let in_device = || {
        naming::of_intel_mpi()
            .map(|it| it.name)
            .filter(|name| is_served(name))
    };
    let choice = substitute::chosen().or_else(in_device);
    choice.filter(|_| naming::obeyed_by_intel_mpi().is_none())
}

/// Open MPI makes a rail of each, so it gets those that it names, or one that works.
fn rails<'a>(entries: impl Iterator<Item = &'a Entry>, is_open_mpi: bool) -> Vec<String> {
    let names = |namings: Vec<Naming>| Vec::from_iter(namings.into_iter().map(|it| it.name));
    let mut named = names(match is_open_mpi {
        true => naming::in_variable(naming::OPEN_MPI_INCLUDE),
        false => naming::required(),
    });
    let mut servers = HashSet::new();
    named.retain(|name| find(name).is_some() || is_served(name));
    named.retain(|name| servers.insert(substitute::serving(name)));
    if !named.is_empty() {
        return named;
    }
    let excluded = names(naming::in_variable(naming::OPEN_MPI_EXCLUDE));
    let line = || {
        let mut lines =
            entries.filter(|it| it.origin != Origin::BuiltIn && !excluded.contains(&it.name));
        Some(
            lines
                .find(|entry| entry.usable_transport().is_some())?
                .name
                .clone(),
        )
    };
    vec![(substitute::chosen().or_else(line)).unwrap_or(AUTOMATIC.to_owned())]
}

/// The name that Intel MPI would open. Left to choose, it takes one that opens, and prefers verbs.
pub fn intel_mpi_adapter() -> Option<String> {
    let named = naming::obeyed_by_intel_mpi().map(|it| it.name);
    named.or_else(overlooked_choice).or_else(|| {
        let usable = list(Api::Dat2, None).into_iter().filter_map(|key| {
            let transport = usable_transport(&key.name)?;
            Some((transport != TransportKind::Verbs, key.name))
        });
        usable
            .min_by_key(|&(is_software, _)| is_software)
            .map(|(_, name)| name)
    })
}

/// The first that Open MPI would see and could open.
pub fn open_mpi_adapter() -> Option<String> {
    let mut names = list(Api::Dat1, Some(RAILS))
        .into_iter()
        .take(RAILS)
        .map(|key| key.name);
    names.find(|name| usable_transport(name).is_some())
}

fn usable_transport(name: &str) -> Option<TransportKind> {
    find(&substitute::serving(name))?.usable_transport()
}
