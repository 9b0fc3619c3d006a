//! The ways to connect on verbs. Each is a folder that implements `Cm<Verbs>` with the steps of
//! `qp_state` and `flush`, and has an `open` that opens the device of a port.

mod native;
mod rdma;

use super::Verbs;
use crate::{
    adapter::{Adapter, Api, Wire},
    error::Result,
    host,
    sys::Reactor,
    transport::Opened,
};
use std::{sync::Arc, time::Duration};

/// How long a graceful disconnect waits for the peer's answer once all requests have finished.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);

/// Opens an adapter with the way to connect that suits it.
pub fn open(adapter: &Adapter, api: Api, reactor: Arc<Reactor>) -> Result<Opened<Verbs>> {
    let (wire, place) = host::wired_port(adapter)?;
    match wire {
        Wire::Cma => rdma::open(adapter, place, reactor),
        Wire::Scm | Wire::Ucm => native::open(wire, place, api, reactor),
    }
}
