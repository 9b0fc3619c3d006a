//! The two seams between DAT's rules (`objects`) and the ways of moving data: [`Transport`] for
//! memory and queues, and [`Cm`] for connections.
//!
//! Every method runs under the IA's lock, or a lane's, so a transport needs no locks of its own. Calls go down;
//! what happens comes up through `next_wc` and `next_event`, which `objects` empties before it
//! unlocks. Things are destroyed before what they were made from, and before the transport.

#[deny(missing_docs)]
mod address;
#[deny(missing_docs)]
mod cm;
mod cma;
#[deny(missing_docs)]
mod event;
#[deny(missing_docs)]
mod lane;
#[deny(missing_docs)]
mod limits;
#[deny(missing_docs)]
mod memory;
pub mod native;
#[deny(missing_docs)]
mod queues;
mod sockets;
pub mod soft;
#[cfg(feature = "verbs")]
pub mod verbs;
#[deny(missing_docs)]
mod work;

pub use address::*;
pub use cm::*;
pub use event::*;
pub use lane::*;
pub use limits::*;
pub use memory::*;
pub use queues::*;
pub use work::*;

use crate::{
    adapter::{Adapter, Api},
    error::Result,
    sys::Reactor,
};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

/// A device: its resources, and the calls that give it time to work.
#[deny(missing_docs)]
pub trait Transport: MwOps + LaneOps + Send + 'static {
    /// Tells this transport's handles from another's. It is below 256.
    const INDEX: u32;
    /// How long a wait polls before it sleeps.
    const SPIN: Duration;
    /// Whether a suppressed request may be done with before it arrives, so that `Ending::Cut` can lose it.
    const FINISHES_EARLY: bool = false;

    /// The oldest event. Completions that came before it have been offered by `next_wc`.
    fn next_event(&mut self) -> Option<TransportEvent>;
    /// Whether there is one.
    fn has_event(&self) -> bool;

    /// The data descriptor may be readable.
    fn serve_data(&mut self);
    /// One of the transport's control descriptors may be ready.
    fn serve_control(&mut self, token: u64);
    /// The alarm rang. Runs what is due, and asks the reactor for the next alarm.
    fn serve_timers(&mut self, now: Instant);

    /// Nobody is polling: from now on the data descriptor must announce all work.
    fn stop_polling(&mut self) {}
    /// The standby check has found the same, which the program did not announce by waiting.
    fn polling_stopped(&mut self) {}
    /// The process is exiting with connections open. They must go on working until it has.
    fn announce_exit(&mut self) {}

    /// What carries a queue pair's data, where that is not the device itself.
    fn carrier(&self, _qp: &Self::Qp) -> Option<Carrier> {
        None
    }
    /// A count that changes when its data moves, where a post or a completion may not show that.
    fn bytes_moved(&self, _qp: &Self::Qp) -> u64 {
        0
    }
}

/// The way of one connection, for `dapl ps` and the report.
#[deny(missing_docs)]
#[derive(Clone, Copy, Default)]
pub struct Carrier {
    /// As `Description::transport_name`.
    pub name: &'static str,
    /// Of a peer on this host.
    pub peer_pid: Option<u32>,
    /// TCP's: ours and the peer's.
    pub ports: Option<[u16; 2]>,
    /// It is `shm`, and must copy everything through its rings.
    pub lacks_direct_copies: bool,
}

/// An open device, with the way to connect on it.
#[deny(missing_docs)]
pub struct Opened<T: Transport> {
    /// Its memory and queues.
    pub transport: T,
    /// Its connections.
    pub cm: Box<dyn Cm<T>>,
    /// What `dat_ia_query` reports.
    pub description: Description,
}

/// Opens an adapter, and gives the reactor its descriptors.
pub type Open<T> = fn(&Adapter, Api, Arc<Reactor>) -> Result<Opened<T>>;
