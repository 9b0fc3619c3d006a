//! A connection's way to its peer: what the engine asks of one, and the list of those there are.

use super::{
    message::{CloseReason, Frame, Received, Sent, Sink, TerminateCode},
    shm::{LateVmCopy, ShmLink},
    span::Span,
    tcp::{Lingering, TcpLink},
};
use crate::sys::Readiness;
use socket2::Socket;
use std::time::Duration;

/// Carries frames in order, both ways. A link that has only the methods with no default is served
/// whenever its socket is ready. The others offer more.
pub trait Link: Sized {
    /// `message` and `payload` are the same each time until it is no longer `Blocked`.
    fn send(&mut self, message: &Frame, payload: &[Span]) -> Sent;
    /// Gives `sink` what has arrived.
    fn receive(&mut self, sink: &mut impl Sink) -> Result<Received, CloseReason>;
    /// Whether a message has begun to arrive, and has not ended.
    fn is_mid_message(&self) -> bool;
    /// A count that grows whenever data moves, either way.
    fn bytes_moved(&self) -> u64;
    /// It is ready whenever the link has work and nobody polls.
    fn socket(&self) -> &Socket;
    /// Epoll has reported the socket.
    fn note_readiness(&mut self, readiness: Readiness);
    /// Whether the peer has sent all that it ever will.
    fn has_hung_up(&self) -> bool;
    /// Tells the peer that we will send no more.
    #[must_use]
    fn close_output(&self) -> Option<LateVmCopy>;
    /// Tells the peer of `code`, if there is one, and closes. Returns a socket that must stay open.
    fn close(self, code: Option<TerminateCode>) -> Option<Lingering>;

    /// What epoll is to report of the socket.
    fn interest(&self) -> Readiness {
        Readiness::IN | Readiness::OUT | Readiness::RDHUP | Readiness::ET
    }

    // For a peer that can fall silent, and says nothing of what it has placed.

    /// For a link that has hung up and cannot be read to its end.
    fn cause_of_hang_up(&self) -> CloseReason {
        CloseReason::Closed
    }
    /// For how long the peer has ignored our data, or with `even_if_idle` our keep-alives.
    fn silence(&mut self, _even_if_idle: bool) -> Duration {
        Duration::ZERO
    }
    /// For a link that has stalled: the latest receipt among what has come since.
    fn look_for_receipt(&mut self) -> Option<u64> {
        None
    }

    // For a peer that shows how far it has read.

    /// The peer has taken all that has been sent once it passes this.
    fn mark(&self) -> Option<u64> {
        None
    }
    /// Whether the peer has passed `mark`.
    fn has_passed(&mut self, _mark: u64) -> bool {
        false
    }
    /// The same, for the mark of a rendezvous or an awaited message. After `false` the peer tells us.
    fn await_mark(&mut self, _mark: u64) -> bool {
        false
    }

    // For a peer on this host.

    /// Whether pollers hear of its work by the doorbell, and not by its socket.
    fn has_doorbell(&self) -> bool {
        false
    }
    /// Carries out a write or a read with no help from the peer, if that is possible and best.
    fn try_directly(&mut self, _message: &Frame, _local: &[Span]) -> bool {
        false
    }
    /// The mark of a blocked message, if part of it is a rendezvous already.
    fn partial_rendezvous(&self) -> Option<u64> {
        None
    }
    /// Cancels the peer's copy of our memory under `key`, which has been revoked.
    #[must_use]
    fn cancel_peer_copy(&self, _key: u32) -> Option<LateVmCopy> {
        None
    }
    /// The peer begins no more copies of our memory, and learns of `code`. It precedes `close`.
    #[must_use]
    fn end_peer_copies(&self, _code: Option<TerminateCode>) -> Option<LateVmCopy> {
        None
    }
    /// Wakes a peer that has left the link full, though it seems to be polling.
    fn urge(&mut self) {}
    /// All that waited has left. A peer that had to be urged would not find that either.
    fn finish_urging(&mut self) {}
    /// Our process is exiting, perhaps with transfers unfinished.
    fn announce_exit(&self, _has_work: bool) {}
    /// Whether the peer's process has ended with the connection open.
    fn has_departed(&self) -> bool {
        false
    }
}

/// Not a `dyn Link`, so that a message's path through its link is inlined.
pub enum AnyLink {
    Tcp(TcpLink),
    Shm(ShmLink),
}

/// Passes each method on to the link that is inside.
macro_rules! forward {
    ($(fn $name:ident($this:ident: $type_of_this:ty $(, $argument:ident: $type:ty)*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        #[allow(clippy::needless_arbitrary_self_type)]
        fn $name($this: $type_of_this $(, $argument: $type)*) $(-> $result)? {
            match $this {
                Self::Tcp(link) => link.$name($($argument),*),
                Self::Shm(link) => link.$name($($argument),*),
            }
        }
    )*};
}

#[deny(clippy::missing_trait_methods)]
impl Link for AnyLink {
    forward! {
        fn send(self: &mut Self, message: &Frame, payload: &[Span]) -> Sent;
        fn receive(self: &mut Self, sink: &mut impl Sink) -> Result<Received, CloseReason>;
        fn is_mid_message(self: &Self) -> bool;
        fn bytes_moved(self: &Self) -> u64;
        fn socket(self: &Self) -> &Socket;
        fn note_readiness(self: &mut Self, readiness: Readiness);
        fn has_hung_up(self: &Self) -> bool;
        fn close_output(self: &Self) -> Option<LateVmCopy>;
        fn close(self: Self, code: Option<TerminateCode>) -> Option<Lingering>;
        fn interest(self: &Self) -> Readiness;
        fn cause_of_hang_up(self: &Self) -> CloseReason;
        fn silence(self: &mut Self, even_if_idle: bool) -> Duration;
        fn look_for_receipt(self: &mut Self) -> Option<u64>;
        fn mark(self: &Self) -> Option<u64>;
        fn has_passed(self: &mut Self, mark: u64) -> bool;
        fn await_mark(self: &mut Self, mark: u64) -> bool;
        fn has_doorbell(self: &Self) -> bool;
        fn try_directly(self: &mut Self, message: &Frame, local: &[Span]) -> bool;
        fn partial_rendezvous(self: &Self) -> Option<u64>;
        fn cancel_peer_copy(self: &Self, key: u32) -> Option<LateVmCopy>;
        fn end_peer_copies(self: &Self, code: Option<TerminateCode>) -> Option<LateVmCopy>;
        fn urge(self: &mut Self);
        fn finish_urging(self: &mut Self);
        fn announce_exit(self: &Self, has_work: bool);
        fn has_departed(self: &Self) -> bool;
    }
}
