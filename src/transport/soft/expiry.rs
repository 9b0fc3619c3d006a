//! The transport's deadlines, and what happens at each.

use super::{
    Soft,
    limits::USUAL_PEER_TIMEOUT,
    link::Link,
    message::{CloseReason, NOWHERE},
};
use crate::transport::{Ending, Opcode, QpOps};
use std::time::Duration;

/// A silent peer is found at most this fraction of the timeout late.
const CHECKS_PER_TIMEOUT: u32 = 4;

/// Each holds the index of a queue pair, but where it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Timer {
    /// The active side has not said that it is ready.
    Ready(usize),
    /// An active side that will not say so is taken to be ready.
    Speak(usize),
    /// The peer has closed, and its last send still finds no receive.
    LastCall(usize),
    /// A graceful disconnect has not been confirmed.
    Flush(usize),
    /// The peer has not closed in its turn.
    Answer(usize),
    /// It has carried datagrams, and has been shut.
    Discard(usize),
    /// Of a lingering socket.
    Linger(usize),
    CheckPeers,
}

impl Soft {
    pub(super) fn expire(&mut self, timer: Timer) {
        match timer {
            Timer::Ready(index) => {
                let cause = "the client did not finish connecting; check it, or raise DAPL_HANDSHAKE_TIMEOUT_MS";
                self.end(index, Ending::Broken(cause.into()));
            }
            Timer::Speak(index) => {
                self.qps[index].outbound.may_send = true;
                self.serve(index);
            }
            Timer::LastCall(index) if self.qps[index].is_stalled => {
                let link = self.qps[index].link.as_ref();
                let reason = link.map_or(CloseReason::Closed, Link::cause_of_hang_up);
                self.close_for(index, reason);
            }
            Timer::LastCall(_) => {}
            Timer::Flush(index) if self.qps[index].outbound.has_consumer_requests() => {
                self.timers.set(timer, self.settings.peer_timeout);
            }
            Timer::Flush(index) => {
                self.close_for(index, CloseReason::Lost("the peer has not taken our last messages; see that it runs and posts receives"));
            }
            Timer::Answer(index) => self.end(index, Ending::Closed),
            Timer::Discard(index) => self.destroy_qp(index),
            Timer::Linger(index) => {
                // Our close is stuck behind data that the peer does not take, so reset instead.
                let _ = self.lingering[index]
                    .socket()
                    .set_linger(Some(Duration::ZERO));
                self.stop_lingering(index);
            }
            Timer::CheckPeers => self.check_peers(),
        }
    }

    pub(super) fn schedule_peer_check(&mut self) {
        self.timers.set(
            Timer::CheckPeers,
            self.settings.peer_timeout.min(USUAL_PEER_TIMEOUT) / CHECKS_PER_TIMEOUT,
        );
    }

    /// A dead peer's close waits behind the send that we cannot take, and its kernel still answers
    /// keep-alives. But it answers data with a reset.
    fn nudge_stalled_peers(&mut self) {
        for index in 0..self.qps.end() {
            if let Some(qp) = self.qps.get_mut(index)
                && qp.link.as_ref().is_some_and(|link| !link.has_doorbell())
                && qp.is_stalled
                && qp.outbound.is_idle()
            {
                qp.outbound.enqueue_own(Opcode::Write(NOWHERE));
                self.transmit(index);
            }
        }
    }

    /// Keep-alives cover an idle socket, and this one with data in flight. `TCP_USER_TIMEOUT`
    /// would also end a connection whose peer is only slow to post a receive.
    fn check_peers(&mut self) {
        let limit = self.settings.peer_timeout;
        let silent: Vec<_> = (self.qps.iter_mut())
            .filter_map(|(index, qp)| {
                Some((index, qp.link.as_mut()?.silence(limit > USUAL_PEER_TIMEOUT)))
            })
            .filter(|&(_, silence)| silence >= limit.min(USUAL_PEER_TIMEOUT))
            .collect();
        for (index, silence) in silent {
            if silence >= limit {
                self.close_for(index, CloseReason::Silent);
            } else if let Some(link) = &self.qps[index].link
                && let Some(peer) = link.socket().peer_addr().ok().and_then(|it| it.as_socket())
            {
                log::warn!(
                    "connection, peer {}: it has not answered for {} s, and has {} s in all; \
                     check its host and the link",
                    peer.ip(),
                    USUAL_PEER_TIMEOUT.as_secs(),
                    limit.as_secs()
                );
            }
        }
        self.nudge_stalled_peers();
        if self.socket_links != 0 {
            self.schedule_peer_check();
        }
    }
}
