//! The ways to connect on verbs.

pub mod rdma;
