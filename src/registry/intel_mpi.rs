//! The adapters that a job names to Intel MPI, which opens only those that it finds listed.

use super::{Entry, catalog, find};
use crate::adapter::Api;

/// The variables that decide which adapter it opens, and what that is on.
pub const ADAPTER_VARIABLES: [&str; 6] = [
    "I_MPI_DAPL_PROVIDER",
    "I_MPI_DAPL_PROVIDER_LIST",
    "I_MPI_DEVICE",
    "DAT_OVERRIDE",
    "DAPL_SERVE_LEGACY",
    crate::host::INTERFACE_VARIABLE,
];

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The one adapter that the job insists on.
pub fn required_adapter() -> Option<String> {
    // The older variable is `DEVICE:ADAPTER`.
    let in_device = || Some(variable("I_MPI_DEVICE")?.split_once(':')?.1.to_owned());
    variable("I_MPI_DAPL_PROVIDER").or_else(in_device)
}

/// That one, and those that it would take if they were there.
pub fn named_adapters() -> Vec<String> {
    let list = variable("I_MPI_DAPL_PROVIDER_LIST").unwrap_or_default();
    let preferred = list.split(',').map(str::to_owned);
    required_adapter().into_iter().chain(preferred).collect()
}

/// The entries that it chooses from, in groups: it takes the first group in which one opens, and
/// within that prefers verbs.
pub fn intel_mpi_candidates() -> Vec<Vec<Entry>> {
    let alone = |name: String| Vec::from_iter(find(&name));
    let listed = catalog().listed(Api::Dat2).into_iter();
    let listed = listed.map(|(entry, _)| entry.clone()).collect();
    match required_adapter() {
        Some(name) => vec![alone(name)],
        None => (named_adapters().into_iter().map(alone))
            .chain([listed])
            .collect(),
    }
}
