//! Copying to and from another process, in a way that its owner can cancel.
//!
//! The `iovec` that names the owner's memory lives in the shared channel, where the kernel reads
//! it. An owner that wants its memory back empties that `iovec`, and then need only outwait a
//! system call that has already begun. So a peer that is stopped, or dead, holds nobody up.

use super::{
    peer::PeerProcess,
    process::{Direction, Process},
};
use crate::transport::soft::span::Span;
use std::{
    sync::atomic::{AtomicU32, AtomicUsize, Ordering::*, fence},
    time::{Duration, Instant},
};

/// One system call copies no more, so that an owner seldom waits long.
pub const LONGEST_COPY: usize = 8 << 20;
/// Most copies end within this time, for which they are waited for on the spot.
const PATIENCE: Duration = Duration::from_millis(2);

/// An `iovec`.
#[repr(C)]
#[derive(Default)]
pub struct RemoteIovec {
    address: AtomicUsize,
    length: AtomicUsize,
}

impl RemoteIovec {
    pub fn set(&self, address: usize, length: usize) {
        self.address.store(address, Relaxed);
        self.length.store(length, Relaxed);
    }

    fn cancel_copy(&self) {
        self.length.store(0, SeqCst);
    }

    /// To be asked after a copy: whether the owner may have begun to reuse the memory.
    pub fn was_cancelled(&self) -> bool {
        fence(Acquire);
        self.length.load(Relaxed) == 0
    }
}

/// Returns whether `is_busy` still holds after `PATIENCE`.
fn outlasts_patience(is_busy: impl Fn() -> bool, pause: fn()) -> bool {
    let start = Instant::now();
    while is_busy() && start.elapsed() < PATIENCE {
        pause();
    }
    is_busy()
}

/// A `VmCopy` that has been cancelled.
pub struct Cancelled {
    turn: u32,
    pub memory: std::ops::Range<u64>,
}

/// The `process_vm_readv` or `process_vm_writev` that one end is making. Valid when zeroed.
#[repr(C, align(128))]
pub struct VmCopy {
    /// Odd during a copy.
    turn: AtomicU32,
    key: AtomicU32,
    range: RemoteIovec,
    /// The length again, where it is never emptied.
    length: AtomicUsize,
}

impl VmCopy {
    /// Shows `copy` to the owner while it runs. It must itself check, first, that it is still allowed.
    #[inline]
    pub fn make<R>(
        &self,
        key: u32,
        (address, length): (usize, usize),
        copy: impl FnOnce(&RemoteIovec) -> R,
    ) -> R {
        let turn = self.turn.load(Relaxed) | 1;
        self.key.store(key, Relaxed);
        self.range.set(address, length);
        self.length.store(length, Relaxed);
        self.turn.store(turn, Release);
        fence(SeqCst);
        let outcome = copy(&self.range);
        self.turn.store(turn.wrapping_add(1), Release);
        outcome
    }

    /// Cancels a copy under `key`, or any copy, and returns it if it does not end soon. The
    /// owner has already revoked the key, or closed.
    pub fn cancel_vm_copy(&self, key: Option<u32>) -> Option<Cancelled> {
        fence(SeqCst);
        let turn = self.turn.load(Acquire);
        if turn & 1 == 0 || key.is_some_and(|key| key != self.key.load(Relaxed)) {
            return None;
        }
        let start = self.range.address.load(Relaxed) as u64;
        let memory = start..start.saturating_add(self.length.load(Relaxed) as u64);
        let cancelled = Cancelled { turn, memory };
        self.range.cancel_copy();
        outlasts_patience(|| self.is_still(&cancelled), std::thread::yield_now).then_some(cancelled)
    }

    pub fn is_still(&self, cancelled: &Cancelled) -> bool {
        self.turn.load(Acquire) == cancelled.turn
    }
}

const IDLE: u32 = 0;
const OFFERED: u32 = 1;
const CLAIMED: u32 = 2;
const DONE: u32 = 3;

/// Half of a large copy, offered to the sender so that two cores share it. Valid when zeroed.
#[repr(C, align(128))]
pub struct SplitCopy {
    state: AtomicU32,
    source: RemoteIovec,
    target: RemoteIovec,
}

impl SplitCopy {
    /// Asks for `target` to be filled from `source`. After `true`, `settle` must follow.
    pub fn offer(&self, source: usize, target: Span) -> bool {
        let is_free = self.state.load(Acquire) != CLAIMED;
        if is_free {
            self.source.set(source, target.length());
            self.target.set(target.address(), target.length());
            self.state.store(OFFERED, Release);
        }
        is_free
    }

    /// Returns whether the helper has done it. Either way it touches the target no more.
    pub fn settle(&self, helper: &PeerProcess) -> bool {
        if self
            .state
            .compare_exchange(OFFERED, IDLE, Acquire, Acquire)
            .is_ok()
        {
            return false;
        }
        let is_busy = || self.state.load(Acquire) == CLAIMED;
        // We would wait as long for the same pages if we copied them ourselves.
        if outlasts_patience(is_busy, std::hint::spin_loop) {
            self.target.cancel_copy();
            helper.outwait(is_busy);
        }
        self.state.load(Acquire) == DONE
    }

    /// Copies the half that `asker` has offered, if any.
    pub fn run(&self, asker: Process) {
        if self.state.load(Relaxed) == OFFERED
            && self
                .state
                .compare_exchange(OFFERED, CLAIMED, Acquire, Relaxed)
                .is_ok()
        {
            // SAFETY: only the kernel reads the span, and it checks it. It shows the asker nothing
            // that the asker could not read for itself.
            let source = unsafe {
                Span::new(
                    self.source.address.load(Relaxed),
                    self.source.length.load(Relaxed),
                )
            };
            let copied = asker.copy(Direction::ToPeer, &[source], &self.target);
            let is_done = copied.is_ok_and(|count| count == source.length());
            self.state.store(if is_done { DONE } else { IDLE }, Release);
        }
    }
}
