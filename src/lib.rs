//! uDAPL over RDMA verbs, shared memory and TCP. `docs/architecture.md` is the map.

pub mod abi;
pub mod adapter;
pub mod entry;
pub mod error;
pub mod fifo;
pub mod host;
pub mod inspect;
pub mod messages;
pub mod objects;
pub mod rank;
pub mod registry;
pub mod settings;
mod status_names;
pub mod sync;
pub mod sys;
pub mod table;
pub mod transport;
