//! Connecting through rdma_cm.

pub mod active;
mod events;
pub mod id;
pub mod passive;
