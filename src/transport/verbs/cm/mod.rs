//! The ways to connect on verbs. Each is a folder that implements `Cm<Verbs>` with the steps of
//! `qp_state` and `flush`, and has an `open` that finds its port and opens the device there.

mod rdma;

use super::Verbs;
use crate::{adapter::Adapter, error::Result, sys::Reactor, transport::Opened};
use std::sync::Arc;

/// Opens an adapter with the way to connect that suits it.
pub fn open(adapter: &Adapter, reactor: Arc<Reactor>) -> Result<Opened<Verbs>> {
    rdma::open(adapter, reactor)
}
