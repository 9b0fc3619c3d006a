//! What the engine asks of a shared-memory link.

use super::{CLOSED, EXITED, EXITED_WITH_WORK, LateVmCopy, RECORDS_PER_TURN, ShmLink, TERMINATED};
use crate::{
    sys::Readiness,
    transport::soft::{
        link::Link,
        message::{CloseReason, Frame, Received, Sent, Sink, TerminateCode},
        span::Span,
        tcp::Lingering,
    },
};
use socket2::Socket;
use std::sync::atomic::Ordering::*;

impl Link for ShmLink {
    /// The cold calls get copies, so that a small message stays in registers on its way into the ring.
    #[inline(always)]
    fn send(&mut self, message: &Frame, payload: &[Span]) -> Sent {
        match *payload {
            [only] if message.length > self.channel.record_payload() => {
                self.send_in_parts(&{ *message }, &[only])
            }
            [only] if self.write_record(message, false, std::iter::once(only)) => {
                self.announce();
                Sent::Done
            }
            [_] => Sent::Blocked,
            _ => self.send_in_parts(&{ *message }, payload),
        }
    }

    fn receive(&mut self, sink: &mut impl Sink) -> Result<Received, CloseReason> {
        // Looked at first, so that all that the peer sent before it is taken.
        let end = self.close_status().or(self.departure);
        if self.reaches_peer {
            self.channel.theirs().split_copy.run(self.peer.process);
        }
        for _ in 0..RECORDS_PER_TURN {
            if !self.has_record() {
                return end.map_or(Ok(Received::Everything), Err);
            }
            match (self.receive_one(sink), end) {
                (Err(CloseReason::Stalled), Some(end)) if end != CloseReason::Closed => {
                    return Err(end);
                }
                (Ok(Received::Everything), _) => {}
                (outcome, _) => return outcome,
            }
        }
        Ok(Received::Enough)
    }

    #[inline(always)]
    fn is_mid_message(&self) -> bool {
        self.is_mid_message
    }

    fn bytes_moved(&self) -> u64 {
        self.writer.mark() + self.reader.position()
    }

    fn socket(&self) -> &Socket {
        &self.peer.socket
    }

    fn note_readiness(&mut self, _: Readiness) {
        self.drain_socket();
    }

    fn has_hung_up(&self) -> bool {
        self.departure.is_some() || self.close_status().is_some()
    }

    fn close_output(&self) -> Option<LateVmCopy> {
        self.end_peer_copies(None)
    }

    fn close(self, _: Option<TerminateCode>) -> Option<Lingering> {
        None
    }

    fn interest(&self) -> Readiness {
        Readiness::IN | Readiness::RDHUP | Readiness::ET
    }

    #[inline(always)]
    fn mark(&self) -> Option<u64> {
        Some(self.writer.mark())
    }

    #[inline]
    fn has_passed(&mut self, mark: u64) -> bool {
        self.writer
            .has_passed(mark, &self.channel.theirs().progress)
    }

    fn await_mark(&mut self, mark: u64) -> bool {
        self.writer
            .await_mark(mark, &self.channel.theirs().progress)
    }

    fn has_doorbell(&self) -> bool {
        true
    }

    #[inline(always)]
    fn try_directly(&mut self, message: &Frame, local: &[Span]) -> bool {
        self.peer_is_away() && self.copy_directly(&{ *message }, local)
    }

    fn partial_rendezvous(&self) -> Option<u64> {
        self.rendezvous
    }

    fn cancel_peer_copy(&self, key: u32) -> Option<LateVmCopy> {
        self.cancel_vm_copy(Some(key))
    }

    /// The peer can still take what is in the ring, and we what it sends.
    fn end_peer_copies(&self, code: Option<TerminateCode>) -> Option<LateVmCopy> {
        let close_status = code.map_or(CLOSED, |TerminateCode(code)| TERMINATED | u32::from(code));
        let _ = self
            .channel
            .ours()
            .close_status
            .compare_exchange(0, close_status, SeqCst, Relaxed);
        let late_copy = self.cancel_vm_copy(None);
        let _ = self.socket().shutdown(std::net::Shutdown::Write);
        // A peer that polls never looks at the socket.
        self.ring_doorbell();
        late_copy
    }

    fn urge(&mut self) {
        let mark = self.writer.mark();
        // Only once for the same records, or two that are stuck would wake each other for ever.
        if self.writer.is_full() && std::mem::replace(&mut self.urged_at, mark) != mark {
            self.wake_peer();
        }
    }

    fn finish_urging(&mut self) {
        if std::mem::take(&mut self.urged_at) != 0 {
            self.wake_peer();
        }
    }

    fn announce_exit(&self, has_work: bool) {
        let exit = if has_work { EXITED_WITH_WORK } else { EXITED };
        self.channel.ours().exit.store(exit, Release);
    }

    fn has_departed(&self) -> bool {
        self.departure.is_some()
    }
}
