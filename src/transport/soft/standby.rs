//! Standby: while the program polls, the event thread keeps off the data and peers wake nobody.
//!
//! Any call may be the program's last, so none leaves a message *midway*: begun to arrive, or
//! waiting to leave. The call goes on polling while that moves, and otherwise hands the connection
//! over to the event thread. Only a message that has not begun can wait for the standby check.

use super::{
    Soft, URGENT,
    link::{AnyLink, Link},
    message::CloseReason,
    shm::Attention,
};
use crate::sys::Readiness;
use arrayvec::ArrayVec;
use std::time::{Duration, Instant};

/// A call waits this long for a message that has stopped moving.
pub const PATIENCE: Duration = Duration::from_micros(50);
/// It gives way after this long, for the peer may need this very core.
const YIELD_AFTER: Duration = Duration::from_micros(2);
/// It stays no longer with one that moves, for other threads wait at the lock.
pub const LONGEST_STAY: Duration = Duration::from_millis(2);
/// Standby saves about this many times as much on a `tcp` message as on a `shm` one.
const TCP_WEIGHT: u64 = 8;

pub const CANNOT_WATCH: &str =
    "the kernel cannot watch the socket; free memory, or raise fs.epoll.max_user_watches";

/// Who finishes a connection's messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Midway {
    /// None is midway.
    No,
    /// On standby, the call that is in progress.
    Listed,
    /// The event thread, even on standby.
    HandedOver,
}

impl Soft {
    /// The messages so far, in `StandbyPolicy`'s unit.
    fn traffic(&mut self) -> u64 {
        let weight = if self.socket_links == 0 {
            1
        } else {
            TCP_WEIGHT
        };
        self.traffic += weight * std::mem::take(&mut self.common.messages);
        self.traffic
    }

    /// Called for a poll outside standby.
    #[inline(never)]
    pub(super) fn consider_standby(&mut self) {
        let traffic = self.traffic();
        if self.standby_policy.note_poll(traffic)
            && self.doorbell_links + self.socket_links != 0
            && self.reactor.allows_standby()
        {
            self.standby_policy.note_standby(traffic);
            self.set_standby(true);
        }
    }

    fn set_standby(&mut self, is_on: bool) {
        self.is_on_standby = is_on;
        self.common
            .shared_segment
            .front()
            .doorbell
            .set_polling(is_on);
        self.reactor.set_standby(is_on);
        let mut interest = Readiness::empty();
        interest.set(Readiness::IN, is_on);
        let control = self.reactor.control();
        let _ = control.modify(&self.urgent, URGENT, interest);
    }

    pub(super) fn end_standby(&mut self) {
        self.standby_policy.note_wait();
        if self.is_on_standby {
            self.end_burst();
            self.set_standby(false);
            self.stop_watching();
        }
    }

    /// The standby check has found that the program no longer polls.
    pub(super) fn end_idle_standby(&mut self) {
        let (was_on, traffic) = (self.is_on_standby, self.traffic());
        self.end_standby();
        self.serve_everything();
        if was_on && self.traffic() != traffic {
            log::debug!(target: "util", "polling stopped, and messages waited for the standby check");
            self.standby_policy.note_neglect(traffic, Instant::now());
        }
    }

    /// To be called after moving a connection's data.
    pub(super) fn note_midway(&mut self, index: usize) {
        let qp = &mut self.qps[index];
        let Some(link) = &mut qp.link else { return };
        let is_leaving = qp.outbound.has_unsent();
        if !is_leaving {
            link.finish_urging();
        }
        let is_midway = is_leaving || link.is_mid_message() && !qp.is_stalled;
        match (qp.midway, is_midway) {
            (Midway::No, false) => return,
            (_, false) => return self.clear_midway(index),
            (Midway::No, true) => {
                qp.midway = Midway::Listed;
                self.midway.push(index);
            }
            (_, true) => {}
        }
        // With nobody here to wait for it, a peer that only seems to poll must be woken.
        if is_leaving && (qp.midway == Midway::HandedOver || !self.is_on_standby) {
            link.urge();
        }
    }

    pub(super) fn clear_midway(&mut self, index: usize) {
        let qp = &mut self.qps[index];
        match (std::mem::replace(&mut qp.midway, Midway::No), &qp.link) {
            (Midway::Listed, _) => self.midway.retain(|&other| other != index),
            (Midway::HandedOver, Some(AnyLink::Shm(link))) => {
                link.set_attention(Attention::Doorbell)
            }
            (Midway::HandedOver, Some(link)) => self.urgent.remove(link.socket()),
            _ => {}
        }
    }

    #[inline(always)]
    fn is_unsettled(&self) -> bool {
        !(self.midway.is_empty() && self.polling.is_finished()) && self.is_on_standby
    }

    /// The last step of a call that has moved data.
    #[inline(always)]
    pub(super) fn settle(&mut self) {
        if self.is_unsettled() {
            self.stay_with_messages();
        }
    }

    #[inline(never)]
    fn stay_with_messages(&mut self) {
        let start = Instant::now();
        let (mut latest, mut waited, mut moved) = (start, Duration::ZERO, self.bytes_moved());
        while waited < PATIENCE && latest - start < LONGEST_STAY {
            if waited > YIELD_AFTER {
                std::thread::yield_now();
            }
            self.poll_links();
            if !self.is_unsettled() {
                return;
            }
            let before = std::mem::replace(&mut latest, Instant::now());
            // Time for which another process had the core was not wasted.
            waited += (latest - before).min(YIELD_AFTER);
            if moved != self.bytes_moved() || !self.polling.is_finished() {
                (waited, moved) = (Duration::ZERO, self.bytes_moved());
            }
        }
        self.hand_over();
    }

    /// It changes when a listed connection moves.
    fn bytes_moved(&self) -> u64 {
        let links = self.midway.iter().flat_map(|&it| &self.qps[it].link);
        links.map(Link::bytes_moved).fold(0, u64::wrapping_add)
    }

    /// Leaves all that is midway to the event thread. It is the last step of that thread's turn too.
    pub(super) fn hand_over(&mut self) {
        while self.is_on_standby
            && let Some(index) = self.midway.pop()
        {
            self.qps[index].midway = Midway::HandedOver;
            match &self.qps[index].link {
                Some(AnyLink::Shm(link)) => {
                    link.set_attention(Attention::Urgent);
                    self.polling.forget(index);
                    self.serve(index);
                }
                Some(link)
                    if (self
                        .urgent
                        .add(link.socket(), index as u64, link.interest()))
                    .is_err() =>
                {
                    self.close_for(index, CloseReason::Lost(CANNOT_WATCH));
                }
                _ => {}
            }
        }
        if !self.polling.is_finished() {
            self.reactor.alarm_now();
        }
    }

    pub(super) fn serve_urgent(&mut self) {
        let mut ready = ArrayVec::new();
        self.urgent.wait(Some(Duration::ZERO), &mut ready);
        for (index, readiness) in ready {
            // Its writer gave up waiting for our poller, which will not find what follows either.
            if let Some(qp) = self.qps.get(index as usize)
                && qp.midway != Midway::HandedOver
                && !qp.is_stalled
                && matches!(&qp.link, Some(AnyLink::Shm(link)) if link.has_record())
            {
                self.end_standby();
            }
            self.serve_socket(index as usize, readiness);
        }
    }
}
