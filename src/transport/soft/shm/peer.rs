//! The other end of a link, and waiting for a copy that it had begun before it was cancelled.

use super::{channel::Channel, process::Process, vm_copy::Cancelled};
use crate::{sys::Private, transport::LateCopy};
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
pub struct PeerProcess {
    pub process: Process,
    pub socket: Arc<Private<Socket>>,
    pub channel: Channel,
}

impl PeerProcess {
    /// Whether it is certainly in no copy that has been cancelled.
    fn is_harmless(&self) -> bool {
        let mut socket = [PollFd::new(&*self.socket, PollFlags::RDHUP)];
        // With a close status it has shut the socket itself, and goes on receiving.
        let has_died = poll(&mut socket, Some(&Timespec::default())) == Ok(1)
            && self.channel.theirs().close_status.load(Acquire) == 0;
        has_died || self.process.is_stopped()
    }

    /// Returns once a copy that has been cancelled can touch nothing more.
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

/// A `VmCopy` that was still running after it was cancelled.
pub struct LateVmCopy {
    pub(super) peer: PeerProcess,
    pub(super) vm_copy: Cancelled,
}

impl LateVmCopy {
    fn is_busy(&self) -> bool {
        self.peer.channel.theirs().vm_copy.is_still(&self.vm_copy)
    }

    pub fn has_ended(&self) -> bool {
        !self.is_busy() || self.peer.is_harmless()
    }
}

impl LateCopy for LateVmCopy {
    fn overlaps(&self, memory: Range<u64>) -> bool {
        memory.start < self.vm_copy.memory.end && self.vm_copy.memory.start < memory.end
    }

    fn outwait(&self) {
        self.peer.outwait(|| self.is_busy());
    }
}
