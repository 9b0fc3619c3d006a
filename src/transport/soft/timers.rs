//! The transport's deadlines, and what happens at each.

use super::{
    Soft,
    link::Link,
    message::{CloseReason, NOWHERE},
    qp::Phase,
    tcp::SILENT_PEER,
};
use crate::transport::{Ending, Opcode};
use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

/// A silent peer is found at most this fraction of the timeout late.
const CHECKS_PER_TIMEOUT: u32 = 4;

/// Each holds the index of a queue, but where it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Timer {
    /// TCP has not connected, or the active side has not said that it is ready.
    Handshake(usize),
    Redial(usize),
    Speak(usize),
    /// The peer has closed, and its last send still finds no receive.
    LastCall(usize),
    /// A graceful disconnect has not been confirmed.
    Flush(usize),
    /// The peer has not closed in its turn.
    Answer(usize),
    /// Of a listener.
    Accept(usize),
    /// Of an arrival.
    Unread(usize),
    /// Of a lingering socket.
    Linger(usize),
    CheckPeers,
}

#[derive(Default)]
pub struct Timers {
    in_order: BTreeSet<(Instant, Timer)>,
    due: HashMap<Timer, Instant>,
}

impl Timers {
    pub fn cancel(&mut self, timer: Timer) {
        if let Some(due) = self.due.remove(&timer) {
            self.in_order.remove(&(due, timer));
        }
    }
}

impl Soft {
    /// A timer that is already running keeps its time.
    pub(super) fn set_timer(&mut self, timer: Timer, delay: Duration) {
        let due = *self
            .timers
            .due
            .entry(timer)
            .or_insert_with(|| Instant::now() + delay);
        self.timers.in_order.insert((due, timer));
        self.reactor.alarm_by(due);
    }

    pub(super) fn run_timers(&mut self, now: Instant) {
        while let Some(&(due, timer)) = self.timers.in_order.first() {
            if due > now {
                return self.reactor.alarm_by(due);
            }
            self.timers.cancel(timer);
            self.expire(timer);
        }
    }

    fn expire(&mut self, timer: Timer) {
        match timer {
            Timer::Handshake(index) => {
                let ending = match self.qps[index].phase {
                    Phase::Dialing(_) => Ending::Unreachable("the host does not answer; check it, the link and any firewall".into()),
                    _ => Ending::Broken("the client did not finish connecting; check it, or raise DAPL_HANDSHAKE_TIMEOUT_MS".into()),
                };
                self.end(index, ending);
            }
            Timer::Redial(index) => self.redial(index),
            Timer::Speak(index) => {
                self.qps[index].outbound.may_send = true;
                self.serve(index);
            }
            Timer::LastCall(index) if self.qps[index].is_stalled => {
                let reason = match &self.qps[index].link {
                    Some(Link::Tcp(link)) => link.cause_of_hang_up(),
                    _ => CloseReason::Closed,
                };
                self.close_for(index, reason);
            }
            Timer::LastCall(_) => {}
            Timer::Flush(index) if self.qps[index].outbound.has_consumer_requests() => {
                self.set_timer(timer, self.settings.peer_timeout);
            }
            Timer::Flush(index) => {
                self.close_for(index, CloseReason::Lost("the peer has not taken our last messages; see that it runs and posts receives"));
            }
            Timer::Answer(index) => self.end(index, Ending::Closed),
            Timer::Accept(index) => self.serve_listener(index),
            Timer::Unread(index) => drop(self.take_arrival(index)),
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
        self.set_timer(
            Timer::CheckPeers,
            self.settings.peer_timeout / CHECKS_PER_TIMEOUT,
        );
    }

    /// A dead peer's close waits behind the send that we cannot take, and its kernel still answers
    /// keep-alives. But it answers data with a reset.
    fn nudge_stalled_peers(&mut self) {
        for index in 0..self.qps.capacity() {
            if let Some(qp) = self.qps.get_mut(index)
                && matches!(qp.link, Some(Link::Tcp(_)))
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
            .filter_map(|(index, qp)| match &mut qp.link {
                Some(Link::Tcp(link)) => link.is_ignored_for(limit).then_some(index),
                _ => None,
            })
            .collect();
        silent
            .into_iter()
            .for_each(|index| self.close_for(index, CloseReason::Lost(SILENT_PEER)));
        self.nudge_stalled_peers();
        if self.tcp_links != 0 {
            self.schedule_peer_check();
        }
    }
}
