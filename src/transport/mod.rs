//! The seam between DAT's rules (`objects`) and the ways of moving data.
//!
//! Every method runs under the adapter's lock, so a transport needs no locks of its own, and no
//! method may wait for a peer. Calls go down; what happens comes up through `next_wc`
//! and `next_notice`, which `objects` empties before it leaves the lock. Things are destroyed
//! before what they were made from, and before the transport is dropped.

mod cm;
mod limits;
mod memory;
pub mod soft;
#[cfg(feature = "verbs")]
pub mod verbs;
mod work;

pub use cm::{Ending, Notice, REJECT_PREFIX, take_scratch, with_scratch};
pub use limits::{Depth, Description, Limits, MAX_SEGMENTS};
pub use memory::{LateCopy, Registration};
pub use work::*;

use crate::{
    adapter::Adapter,
    error::Result,
    sys::{Reactor, Readiness},
};
use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

/// What a pair of send and receive queues is made from.
pub struct QpInitAttr<'a, T: Transport> {
    pub context: usize,
    pub pd: &'a T::Pd,
    /// `None` where nothing will be posted to that side.
    pub send_cq: Option<T::Cq>,
    pub recv_cq: Option<T::Cq>,
    pub srq: Option<&'a T::Srq>,
    pub requests: Depth,
    pub receives: Depth,
}

/// Which completions must be delivered though nobody polls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notify {
    Nothing,
    /// Solicited receives, and failures.
    Solicited,
    Everything,
}

/// What a poll has left to be collected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Polled {
    Nothing,
    /// One completion, and no notice.
    One,
    Several,
}

/// How many reads and atomics may be in flight towards an endpoint, and from it.
#[derive(Clone, Copy, Debug)]
pub struct ReadDepths {
    pub incoming: u32,
    pub outgoing: u32,
}

pub type RegistrationOf<Mr> = fn(&Mr) -> Arc<dyn Registration>;

pub trait Transport: Sized + Send + 'static {
    /// Tells this transport's handles from the other's: 0 or 1.
    const INDEX: u32;
    /// A post can itself produce completions and notices, or be `Posted::Done`.
    const POSTS_MAKE_PROGRESS: bool;
    /// How long a wait polls before it sleeps.
    const SPIN: Duration;
    /// `Some` if one poll serves every EVD. It is then made for those that take no completions
    /// too: Intel MPI spins on such a one while it watches memory.
    const COMMON_POLL: Option<Self::Cq> = None;
    /// `Some` if a region can be deregistered outside the lock.
    const REGISTRATION: Option<RegistrationOf<Self::Mr>> = None;

    type Pd: Send;
    type Mr: Send;
    type Mw: Send;
    /// A cheap name for a completion queue.
    type Cq: Copy + Send + PartialEq;
    type Srq: Send;
    /// An endpoint's queues. They serve one connection, and are then destroyed.
    type Qp: Send;
    type Listener: Send;
    /// A request that awaits `accept` or `reject`. It outlives its listener.
    type Incoming: Send;

    /// Opens the device, and gives the reactor its descriptors.
    fn open(adapter: &Adapter, reactor: Arc<Reactor>) -> Result<(Self, Description)>;

    fn alloc_pd(&mut self) -> Result<Self::Pd>;
    fn dealloc_pd(&mut self, pd: Self::Pd);

    /// Returns the region with its local and remote keys.
    fn reg_mr(&mut self, pd: &Self::Pd, extent: Extent) -> Result<(Self::Mr, u32, u32)>;
    /// Only stragglers touch the memory after this returns. Where a region has a `Registration`,
    /// that can fail, and so is ended first.
    fn dereg_mr(&mut self, mr: Self::Mr);
    /// The copies that have been called off, and may not have ended. It is usually `None`.
    fn late_copies(&mut self) -> Option<Vec<Arc<dyn LateCopy>>> {
        None
    }

    fn alloc_mw(&mut self, pd: &Self::Pd, for_endpoint: bool) -> Result<Self::Mw>;
    /// Posts a bind, which completes like a request, and returns the new key. The old key is
    /// revoked. `None` only unbinds, and returns 0.
    fn bind_mw(
        &mut self,
        qp: &mut Self::Qp,
        mw: &mut Self::Mw,
        target: Option<(&Self::Mr, Extent)>,
        header: WrHeader,
    ) -> Result<u32>;
    /// The window's key is no longer valid: a peer invalidated it, or its bind failed.
    fn invalidate_mw(&mut self, mw: &mut Self::Mw);
    fn dealloc_mw(&mut self, mw: Self::Mw);

    /// It must hold all that its queues can have outstanding, even if that is more than `depth`.
    fn create_cq(&mut self, context: usize, depth: u32) -> Result<Self::Cq>;
    fn destroy_cq(&mut self, cq: Self::Cq);

    fn create_srq(&mut self, context: usize, pd: &Self::Pd, depth: Depth) -> Result<Self::Srq>;
    /// Only ever grows it.
    fn grow_srq(&mut self, srq: &mut Self::Srq, posts: u32) -> Result<()>;
    /// Asks for one `Notice::LowWatermark` when fewer than `mark` receives are left. 0 disarms.
    fn arm_srq(&mut self, srq: &mut Self::Srq, mark: u32) -> Result<()>;
    fn post_srq_recv(
        &mut self,
        srq: &mut Self::Srq,
        wr_id: WrId,
        segments: &[Sge],
    ) -> Result<(), PostError>;
    fn destroy_srq(&mut self, srq: Self::Srq);

    /// The queues take receives at once. Returns them with the number of requests that they hold,
    /// which for a very deep plan may be fewer than it asks.
    fn create_qp(&mut self, attr: QpInitAttr<'_, Self>) -> Result<(Self::Qp, u32)>;
    /// What `Wc::qp_num` holds for receives that `qp` took from a shared queue.
    fn qp_num(&self, qp: &Self::Qp) -> u32;
    /// The queue is connected, and the request is within its depth and the device's `Limits`.
    fn post_send(&mut self, qp: &mut Self::Qp, request: SendWr<'_>) -> Result<Posted, PostError>;
    fn post_recv(
        &mut self,
        qp: &mut Self::Qp,
        wr_id: WrId,
        segments: &[Sge],
    ) -> Result<(), PostError>;
    /// Ends the connection or attempt, if any, at once, and lets the peer know.
    ///
    /// On return the queue's buffers are the consumer's again, `next_wc` has all that it
    /// will ever report for the queue, and no further notice names it. `objects` flushes every
    /// post that is left, so an unsignalled one that succeeded must be covered by a completion.
    fn stop(&mut self, qp: &mut Self::Qp, last_wr: Option<LastWr>);
    /// It has been stopped.
    fn destroy_qp(&mut self, qp: Self::Qp);

    /// Listens on the adapter's address. Port 0 picks one. Returns the port.
    fn listen(&mut self, context: usize, port: u16) -> Result<(Self::Listener, u16)>;
    /// No further notice names it.
    fn stop_listening(&mut self, listener: Self::Listener);
    /// On success one `Established` or `Ended` follows, and after the first, one `Ended`.
    /// Only a lack of resources is an error: a bad route is an `Ended`.
    fn connect(
        &mut self,
        qp: &mut Self::Qp,
        peer: SocketAddr,
        private_data: &[u8],
        reads: ReadDepths,
    ) -> Result<()>;
    /// Notices follow as for `connect`. Any failure is an `Ended`.
    fn accept(&mut self, qp: &mut Self::Qp, incoming: Self::Incoming, private_data: &[u8]);
    /// `None` is a refusal by the provider, not by the consumer.
    fn reject(&mut self, incoming: Self::Incoming, private_data: Option<&[u8]>);
    /// Finishes the posted requests, up to `last_wr`, then closes. `Ended` follows.
    fn finish(&mut self, qp: &mut Self::Qp, last_wr: Option<LastWr>);

    /// The process is exiting with connections open. They must go on working until it has.
    fn announce_exit(&mut self) {}

    /// Makes progress without blocking.
    fn poll_cq(&mut self, cq: &Self::Cq) -> Polled;
    /// Holds until it is changed. Completions that came before the call are ready on return.
    fn req_notify(&mut self, cq: Self::Cq, notify: Notify);
    /// Nobody is polling: from now on the data descriptor must announce all work.
    fn stop_polling(&mut self);
    /// The standby check has found the same, which the program did not announce by waiting.
    fn polling_stopped(&mut self) {}
    /// The data descriptor may be readable.
    fn serve_data(&mut self);
    /// A control descriptor may be ready.
    fn serve_control(&mut self, token: u64, readiness: Readiness);
    /// The alarm rang. Runs what is due, and asks the reactor for the next alarm.
    fn serve_timers(&mut self, now: Instant);

    fn next_wc(&mut self) -> Option<Wc>;
    /// A shortcut for straight after `Polled::One`: shows the completion, if it is a success that
    /// brings nothing but a length.
    fn sole_completion(&self) -> Option<Wc>;
    /// Takes away what `sole_completion` has just shown.
    fn skip_sole_completion(&mut self);
    /// Completions that came before a notice are returned before it is asked for.
    fn next_notice(&mut self) -> Option<Notice<Self::Incoming>>;
}
