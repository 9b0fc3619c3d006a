//! The provider's function tables: C arguments in, `DAT_RETURN` out.
//!
//! Intel MPI calls through a handle's table and not through the registry, so every check is here.
//! `argument` and `shim` hold the unsafe conversions; the entry points themselves are safe Rust.

mod argument;
mod cno;
mod connection;
mod dat1;
mod ep;
mod evd;
mod event;
mod extension;
mod ia;
mod memory;
mod plugin;
mod post;
mod process;
mod query;
mod service;
mod shim;
mod srq;
mod table;
#[cfg(test)]
mod tests;
mod triplet;

pub use ia::{open, open_query};
