//! The seam for lanes: queue pairs that are lent out of their device, to be used beside it.

use super::{PostError, Posted, QpOps, SendWr, Sge, Wc, WrId};
use crate::sys::Wakeup;
use std::time::Instant;

/// Lending queue pairs. No region or window is made or freed while any are lent.
pub trait LaneOps: QpOps {
    /// What moves their data meanwhile.
    type Lane: LaneQueues<Self>;

    /// Whether their data moves only while they are polled.
    const LANES_NEED_POLLS: bool;

    /// They are connected, have no SRQ, and are all that use their CQs. Nothing is queued for
    /// `next_wc`. `None` if one of them is in no state to leave.
    fn lend(&mut self, qps: &[&Self::Qp]) -> Option<Self::Lane>;
    /// If it `may_work`, what the lane has left undone is done, and what has arrived is queued for
    /// `next_wc`. After a panic it may not.
    fn take_back(&mut self, lane: Self::Lane, may_work: bool);
    /// Whether serving `wakeup` may touch a queue pair that is lent.
    fn needs_lanes(&self, wakeup: Wakeup, now: Instant) -> bool;
}

/// The routine part of the data path, for the queue pairs of one lane.
pub trait LaneQueues<T: QpOps>: Send {
    /// As `QpOps::post_send`, for a send, a write or a read.
    fn post_send(&mut self, qp: &mut T::Qp, request: SendWr<'_>) -> Result<Posted, PostError>;
    /// As `QpOps::post_recv`, for a segment that is not empty.
    fn post_recv(&mut self, qp: &mut T::Qp, wr_id: WrId, segment: &Sge) -> Result<(), PostError>;
    /// Makes progress without blocking.
    fn poll_cq(&mut self, cq: &T::Cq);
    /// Offers `take` the completions that are plain, in order, until it returns `false`.
    fn take_wcs(&mut self, take: impl FnMut(Wc) -> bool);
    /// Whether something has happened that only the device can deal with, such as a completion that
    /// was not taken. Nothing more may then be asked of the lane.
    fn must_return(&self) -> bool;
    /// Called now and then, to look for what a poll does not.
    fn check(&mut self) {}
}
