//! The seam for queues: completion queues (CQ), shared receive queues (SRQ) and queue pairs (QP).

use super::{ConnId, Depth, LastWr, MrOps, PostError, Posted, SendWr, Sge, Wc, WqType, WrId};
use crate::error::Result;

/// Which completions must be delivered though nobody polls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notify {
    /// None.
    Nothing,
    /// Solicited receives, and failures.
    Solicited,
    /// All.
    Everything,
}

/// What a poll has found.
pub enum Polled<R> {
    /// No completion.
    Nothing,
    /// One completion, which the caller has taken, with this result.
    Taken(R),
    /// What `next_wc` and `next_event` now return.
    Queued,
}

/// Completion queues.
pub trait CqOps {
    /// `Some` if one poll serves every EVD. It is then made for those that take no completions
    /// too: Intel MPI spins on such a one while it watches memory.
    const COMMON_POLL: Option<Self::Cq> = None;

    /// A cheap name for a completion queue.
    type Cq: Copy + Send;

    /// It must hold all that its queues can have outstanding, even if that is more than `depth`.
    fn create_cq(&mut self, context: usize, depth: u32) -> Result<Self::Cq>;
    /// No queue pair uses it.
    fn destroy_cq(&mut self, cq: Self::Cq);
    /// Makes progress without blocking. If all that it finds is one plain completion, it offers that
    /// to `take`, and queues it only if that returns `None`.
    fn poll_cq<R>(&mut self, cq: &Self::Cq, take: impl FnOnce(Wc) -> Option<R>) -> Polled<R>;
    /// The oldest completion that has been queued, from any CQ.
    fn next_wc(&mut self) -> Option<Wc>;
    /// Holds until it is changed. Completions that came before the call are queued on return.
    fn req_notify(&mut self, cq: Self::Cq, notify: Notify);
}

/// Shared receive queues.
pub trait SrqOps: MrOps {
    /// A shared receive queue.
    type Srq: Send;

    /// Its events carry `context`.
    fn create_srq(&mut self, context: usize, pd: &Self::Pd, depth: Depth) -> Result<Self::Srq>;
    /// Makes it hold at least `posts`.
    fn grow_srq(&mut self, srq: &mut Self::Srq, posts: u32) -> Result<()>;
    /// Asks for one `SrqLimitReached` when fewer than `mark` receives are left. 0 disarms.
    fn arm_srq(&mut self, srq: &mut Self::Srq, mark: u32) -> Result<()>;
    /// The receive is within its depth.
    fn post_srq_recv(
        &mut self,
        srq: &mut Self::Srq,
        wr_id: WrId,
        segments: &[Sge],
    ) -> Result<(), PostError>;
    /// No queue pair uses it.
    fn destroy_srq(&mut self, srq: Self::Srq);
}

/// A queue pair's service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpType {
    /// A reliable connection.
    Rc,
    /// Unreliable datagrams, to and from any number of peers.
    Ud,
}

/// What a queue pair is made from.
pub struct QpInitAttr<'a, T: QpOps> {
    /// `Ud` only where `CmDescription::datagrams` says so, and never with an SRQ.
    pub qp_type: QpType,
    /// For its events.
    pub context: usize,
    /// Whose memory it may use.
    pub pd: &'a T::Pd,
    /// `None` if no request will be posted.
    pub send_cq: Option<T::Cq>,
    /// `None` if it will receive nothing.
    pub recv_cq: Option<T::Cq>,
    /// Takes the place of its own receive queue.
    pub srq: Option<&'a T::Srq>,
    /// The size of its send queue.
    pub requests: Depth,
    /// The size of its receive queue.
    pub receives: Depth,
}

/// Queue pairs.
pub trait QpOps: CqOps + SrqOps + Sized {
    /// A post can itself produce completions and events, or be `Posted::Done`.
    const POSTS_MAKE_PROGRESS: bool;

    /// A send queue and a receive queue.
    type Qp: Send;

    /// It takes receives at once. Returns it with the number of requests that it holds, which for
    /// a very deep one may be fewer than was asked.
    fn create_qp(&mut self, attr: QpInitAttr<'_, Self>) -> Result<(Self::Qp, u32)>;
    /// What `Wc::qp_num` holds for the receives that `qp` takes from an SRQ.
    fn qp_num(&self, qp: &Self::Qp) -> u32;
    /// It is connected, or for an `Opcode::Datagram` of type `Ud`. The request is within its depth
    /// and the device's `Limits`.
    fn post_send(&mut self, qp: &mut Self::Qp, request: SendWr<'_>) -> Result<Posted, PostError>;
    /// The receive is within its depth.
    fn post_recv(
        &mut self,
        qp: &mut Self::Qp,
        wr_id: WrId,
        segments: &[Sge],
    ) -> Result<(), PostError>;
    /// Whether `post_plain_send` may be used on it.
    fn is_plain(_qp: &Self::Qp) -> bool {
        true
    }
    /// As `post_send`, for a send, a write or a read of one segment.
    #[inline(always)]
    fn post_plain_send(
        &mut self,
        qp: &mut Self::Qp,
        request: SendWr<'_>,
    ) -> Result<Posted, PostError> {
        self.post_send(qp, request)
    }
    /// As `post_recv`, for one segment that is not empty.
    #[inline(always)]
    fn post_plain_recv(
        &mut self,
        qp: &mut Self::Qp,
        wr_id: WrId,
        segments: &[Sge],
    ) -> Result<(), PostError> {
        self.post_recv(qp, wr_id, segments)
    }
    /// Whether a post that has just been refused counts as made, because the connection has ended.
    /// The end is then on its way, and the post is to be flushed like any other.
    fn excuses(&mut self, _qp: &mut Self::Qp, _side: WqType, _error: PostError) -> bool {
        false
    }
    /// Ends all its work, for good.
    ///
    /// On return its buffers are the consumer's again, `next_wc` has all that it will ever report
    /// for it, and no `AsyncEvent` names it. `objects` flushes every post that is left, so an
    /// unsignalled one that succeeded must be covered by a completion.
    fn flush(&mut self, qp: &mut Self::Qp, last_wr: Option<LastWr>, last_recv: Option<WrId>);
    /// It has been flushed.
    fn destroy_qp(&mut self, qp: Self::Qp);
    /// Lets go of the address handle that a handshake has made, if it has. Posted datagrams still leave.
    fn destroy_ah(&mut self, ah: ConnId);
}
