//! Making sure that an MPI job ends once a peer is lost, for its library may spin on.

use super::Ia;
use crate::{
    abi::*,
    rank::{self, Doom},
    transport::Transport,
};
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// A program that has handled the break, or is computing, does not poll in so many intervals in a row.
const SPINNING_LOOKS: u32 = 3;

pub(super) struct Watch {
    doom: Doom,
    next_look: Option<Instant>,
    empty_dequeues: u64,
    spinning_looks: u32,
}

impl Watch {
    pub fn is_looking(&self) -> bool {
        self.next_look.is_some()
    }

    pub fn new() -> Self {
        Self {
            doom: rank::doom(),
            next_look: None,
            empty_dequeues: 0,
            spinning_looks: 0,
        }
    }
}

impl<T: Transport> Ia<T> {
    pub(super) fn lose_peer(&mut self, index: usize, is_silent: bool) {
        if self.watch.doom == Doom::None || (self.watch.doom == Doom::Silence && !is_silent) {
            return;
        }
        // A device would fail a suppressed request that got no acknowledgement. Intel MPI can
        // overlook `BROKEN`, and has no receive posted that could be flushed, but it heeds this.
        self.take_completions();
        if let Some(wqe) = self.eps[index].requests.newest_unreported() {
            self.report_request(index, &wqe, DAT_DTO_ERR_TRANSPORT);
        }
        self.eps[index].has_lost_peer = true;
        let first_look = Instant::now() + LOOK_EVERY;
        self.reactor
            .alarm_by(*self.watch.next_look.get_or_insert(first_look));
    }

    pub(super) fn look_for_spinning(&mut self, now: Instant) {
        if self.watch.next_look.take_if(|due| *due <= now).is_some() {
            if !self.eps.iter().any(|(_, ep)| ep.has_lost_peer) {
                self.watch.spinning_looks = 0;
                return;
            }
            let count = self.evds.iter().map(|(_, evd)| evd.empty_dequeues()).sum();
            let watch = &mut self.watch;
            let has_polled = std::mem::replace(&mut watch.empty_dequeues, count) != count;
            watch.spinning_looks = if has_polled {
                watch.spinning_looks + 1
            } else {
                0
            };
            if watch.spinning_looks == SPINNING_LOOKS {
                log::error!(
                    "connection: the program waits on for a peer that is lost, so the job is ended; \
                     mend the network, and start it again"
                );
                rank::abort();
            }
            watch.next_look = Some(now + LOOK_EVERY);
        }
        if let Some(due) = self.watch.next_look {
            self.reactor.alarm_by(due);
        }
    }
}
