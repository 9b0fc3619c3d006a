//! The registry: which adapters exist, who serves each, and the exported `dat_*` functions.

mod catalog;
pub mod conf;
mod entry;
pub mod exports;
mod foreign;
mod handles;
mod legacy;
mod library;
mod listing;
pub mod naming;
mod open;
pub mod substitute;

pub use catalog::{Catalog, Problem, catalog, find};
pub use conf::Version;
pub use entry::{Entry, Origin, Server};
pub use exports::v2::*;
pub use listing::{intel_mpi_adapter, open_mpi_adapter};

use crate::abi::{DAT_CLASS_ERROR, DAT_RETURN, DAT_RETURN_SUBTYPE, DAT_RETURN_TYPE};

/// A failure, in 2.0's numbers unless its parts come from `abi::v1`.
const fn failure(kind: DAT_RETURN_TYPE, subtype: DAT_RETURN_SUBTYPE) -> DAT_RETURN {
    DAT_CLASS_ERROR | kind | subtype
}
