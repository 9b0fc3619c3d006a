//! The provider's function tables: C arguments in, `DAT_RETURN` out.
//!
//! Intel MPI calls through a handle's table and not through the registry, so every check is here.
//! `shim` and `argument` convert a call's arguments, so most entry points are safe Rust. The rest
//! of the `unsafe` is for C's unions and `va_list`s, for opening, and for process-wide handlers.

mod argument;
mod cno;
mod connection;
mod dat1;
mod ep;
mod evd;
mod event;
mod extension;
mod ia;
mod locking;
mod memory;
mod open;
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
mod variadic;

pub use open::{open, open_query};
