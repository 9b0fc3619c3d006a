//! The other end of a link, and waiting for a copy that it had begun before it was called off.

use super::{channel::Channel, process::Process, vm_copy::Evicted};
use crate::{sys::Private, transport::Straggler};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::Socket;
use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering::Acquire},
    time::{Duration, Instant},
};

const LONGEST_NAP: Duration = Duration::from_millis(10);
const WARN_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Peer {
    pub process: Process,
    pub socket: Arc<Private<Socket>>,
    pub channel: Channel,
}

impl Peer {
    /// Whether it is certainly in no copy that has been called off.
    fn is_harmless(&self) -> bool {
        let mut socket = [PollFd::new(&*self.socket, PollFlags::RDHUP)];
        // After a farewell it has shut the socket itself, and goes on receiving.
        let has_died = poll(&mut socket, Some(&Timespec::default())) == Ok(1)
            && self.channel.theirs().farewell.load(Acquire) == 0;
        has_died || self.process.is_halted()
    }

    /// Returns once a copy that has been called off can touch nothing more.
    #[cold]
    pub fn outwait(&self, is_busy: impl Fn() -> bool) {
        let start = Instant::now();
        while is_busy() && !self.is_harmless() {
            if start.elapsed() > WARN_AFTER {
                log::warn!(
                    "waiting for process {} to finish a copy of our memory; see what holds up its pages",
                    self.process.0
                );
            }
            let nap = (start.elapsed() / 4).min(LONGEST_NAP);
            let _ = rustix::thread::nanosleep(&nap.try_into().unwrap_or_default());
        }
    }
}

/// A visit that outlasted its eviction.
pub struct Overstay {
    pub(super) peer: Peer,
    pub(super) visit: Evicted,
}

impl Overstay {
    fn is_busy(&self) -> bool {
        self.peer.channel.theirs().visit.is_still(&self.visit)
    }

    pub fn has_ended(&self) -> bool {
        !self.is_busy() || self.peer.is_harmless()
    }
}

impl Straggler for Overstay {
    fn overlaps(&self, memory: Range<u64>) -> bool {
        memory.start < self.visit.memory.end && self.visit.memory.start < memory.end
    }

    fn outwait(&self) {
        self.peer.outwait(|| self.is_busy());
    }
}
