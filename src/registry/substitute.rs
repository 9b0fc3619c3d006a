//! Serving the name in an old job script with another adapter.

use super::{Entry, catalog, legacy, naming};
use crate::messages::REGISTRY;
use crate::{host, rank, settings};

/// With 1, `dapl-auto` serves each name whose device is not on this host.
pub const SERVE_ABSENT: &str = "DAPL_SERVE_ABSENT";
/// This adapter serves each name that an MPI variable gives, and each stock name.
pub const CHOSEN_ADAPTER: &str = "DAPL_ADAPTER";
pub const AUTOMATIC: &str = "dapl-auto";

pub fn serves_absent() -> bool {
    settings::number(SERVE_ABSENT, 0..=1) == Some(1)
}

pub fn chosen() -> Option<String> {
    settings::text(CHOSEN_ADAPTER)
}

/// Whether `name` is that of a verbs adapter whose device is not on this host.
pub fn is_absent(name: &str) -> bool {
    let entries = catalog().entries.iter().filter(|entry| entry.name == name);
    match entries.map(Entry::lacks_device).reduce(|a, b| a && b) {
        Some(all_lack_it) => all_lack_it,
        None => legacy::stock_device(name).is_some_and(|(device, _)| host::lacks_device(&device)),
    }
}

/// The name of the adapter that an open of `name` gets.
pub fn serving(name: &str) -> String {
    let is_old = || legacy::stock_device(name).is_some() || naming::variable_with(name).is_some();
    let wanted = chosen().filter(|_| is_old());
    let wanted = wanted.as_deref().unwrap_or(name);
    match serves_absent() && is_absent(wanted) {
        true => AUTOMATIC.to_owned(),
        false => wanted.to_owned(),
    }
}

/// The same, and one line for the job says why.
pub(super) fn announced(name: &str) -> String {
    let serving = serving(name);
    if serving != name && rank::speaks_for_job() {
        let why = match chosen().is_some_and(|chosen| chosen == serving) {
            true => format!("--adapter ({CHOSEN_ADAPTER}) overrules it"),
            false => "its device is not on this host".to_owned(),
        };
        log::warn!(target: REGISTRY, "adapter {name}: {why}, so {serving} serves it");
    }
    serving
}
