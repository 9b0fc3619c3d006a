//! The variables by which a job names adapters to its MPI library.

use crate::{rank, settings};

const DEVICE: &str = "I_MPI_DEVICE";
const PROVIDER: &str = "I_MPI_DAPL_PROVIDER";
const PROVIDER_LIST: &str = "I_MPI_DAPL_PROVIDER_LIST";
const UD_PROVIDER: &str = "I_MPI_DAPL_UD_PROVIDER";
pub(super) const OPEN_MPI_INCLUDE: &str = "OMPI_MCA_btl_udapl_if_include";
pub(super) const OPEN_MPI_EXCLUDE: &str = "OMPI_MCA_btl_udapl_if_exclude";
/// Those of MVAPICH2, Platform MPI and Open MPI.
const OF_OTHERS: [&str; 3] = ["MV2_DAPL_PROVIDER", "MPI_HASIC_UDAPL", OPEN_MPI_INCLUDE];

/// An adapter's name, and the variable that gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Naming {
    pub variable: &'static str,
    pub name: String,
}

pub(super) fn in_variable(variable: &'static str) -> Vec<Naming> {
    let value = settings::text(variable).unwrap_or_default();
    // In a rank, Intel MPI has moved the adapter of `I_MPI_DEVICE` to both of these.
    let moved = settings::text(PROVIDER)
        .filter(|name| !value.is_empty() && settings::text(UD_PROVIDER).as_ref() == Some(name));
    let names: Vec<_> = match variable {
        DEVICE => Vec::from_iter(
            value
                .split_once(':')
                .map(|(_, adapter)| adapter)
                .or(moved.as_deref()),
        ),
        PROVIDER_LIST | OPEN_MPI_INCLUDE | OPEN_MPI_EXCLUDE => value.split(',').collect(),
        _ => vec![&value],
    };
    let names = names.into_iter().filter(|name| !name.is_empty());
    let naming = |name: &str| Naming {
        variable,
        name: name.to_owned(),
    };
    names.map(naming).collect()
}

fn first_in(variable: &'static str) -> Option<Naming> {
    in_variable(variable).into_iter().next()
}

/// The adapter that Intel MPI insists on. With none it chooses from the list.
pub fn obeyed_by_intel_mpi() -> Option<Naming> {
    if rank::asking_for_datagrams().is_some() {
        return first_in(UD_PROVIDER);
    }
    let in_device = || first_in(DEVICE).filter(|_| settings::text("I_MPI_FABRICS").is_none());
    (first_in(PROVIDER_LIST).or_else(in_device)).or_else(|| first_in(PROVIDER))
}

/// Each adapter that the job cannot do without, whichever MPI it uses.
pub fn required() -> Vec<Naming> {
    let others = OF_OTHERS.into_iter().flat_map(in_variable);
    // Intel MPI does without the last of its list, but crashes without the second of three.
    let list = in_variable(PROVIDER_LIST);
    let second = list.get(1).filter(|_| list.len() > 2).cloned();
    of_intel_mpi()
        .into_iter()
        .chain(second)
        .chain(others)
        .collect()
}

/// `I_MPI_FABRICS`, which `dapl run` sets, makes Intel MPI overlook a script's own `I_MPI_DEVICE`.
pub(super) fn of_intel_mpi() -> Option<Naming> {
    obeyed_by_intel_mpi().or_else(|| first_in(DEVICE))
}

/// The first variable that has `name` anywhere in it.
pub(super) fn variable_with(name: &str) -> Option<&'static str> {
    let naming = all().into_iter().find(|naming| naming.name == name);
    naming.map(|naming| naming.variable)
}

pub(super) fn all() -> Vec<Naming> {
    let variables = [PROVIDER_LIST, DEVICE, PROVIDER, UD_PROVIDER];
    variables
        .into_iter()
        .chain(OF_OTHERS)
        .flat_map(in_variable)
        .collect()
}
