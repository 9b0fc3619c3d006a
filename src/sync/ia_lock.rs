//! The lock of an IA, which costs one atomic operation.
//!
//! A thread spins for a moment, and then queues. Whoever is running may overtake the head of the
//! queue, which is quickest, but only for `PATIENCE`: then the lock is kept for the head.

use super::primitives::{
    AtomicU32, AtomicU64, AtomicUsize, Ordering::*, SPINS, fence, futex, nanoseconds, spin_loop,
    this_thread,
};
use std::{
    cell::UnsafeCell,
    ops::{Deref, DerefMut},
    time::Duration,
};

// The holder, where it is not a thread.
const OPEN: usize = 0;
/// Only the head of the queue may take it.
const KEPT: usize = 1;
const SEALED: usize = 2;

/// Counted among those queued, so that every unlock takes the slow way.
const POISONED: u32 = 1 << 31;

const PATIENCE: Duration = Duration::from_micros(50);
/// Unlocking is a plain store, which can miss a thread that is just going to sleep. That thread
/// loses this long at most.
const MISSED_WAKE_BOUND: Duration = Duration::from_micros(500);
/// After one sleep it can be missed only by a holder that was stopped in the middle of unlocking.
const LATER_BOUND: Duration = Duration::from_millis(20);

/// Admits one thread at a time to `T`. The holder comes first, so one register serves for both.
#[repr(C)]
pub struct IaLock<T> {
    holder: AtomicUsize,
    queued: AtomicU32,
    next_ticket: AtomicU32,
    head_ticket: AtomicU32,
    /// The head sleeps on it.
    wakes: AtomicU32,
    head_since: AtomicU64,
    value: UnsafeCell<T>,
}

// SAFETY: `value` is reached only through a `Guard`, of which there is one at a time.
unsafe impl<T: Send> Sync for IaLock<T> {}

pub struct Guard<'a, T>(&'a IaLock<T>, std::marker::PhantomData<&'a mut T>);

impl<T> IaLock<T> {
    pub fn new(value: T) -> Self {
        Self {
            holder: AtomicUsize::new(OPEN),
            queued: AtomicU32::new(0),
            next_ticket: AtomicU32::new(0),
            head_ticket: AtomicU32::new(0),
            wakes: AtomicU32::new(0),
            head_since: AtomicU64::new(0),
            value: UnsafeCell::new(value),
        }
    }

    /// `None` if the lock is sealed, or if this thread holds it already.
    #[inline(always)]
    pub fn lock(&self) -> Option<Guard<'_, T>> {
        (self.take(OPEN) || self.contend()).then(|| Guard(self, std::marker::PhantomData))
    }

    /// `None` unless the lock is open right now. A poisoned one never is.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        if !self.take(OPEN) {
            std::hint::cold_path();
            return None;
        }
        Some(Guard(self, std::marker::PhantomData))
    }

    /// Whether a thread is in the queue.
    pub fn is_wanted(&self) -> bool {
        self.queued.load(Relaxed) & !POISONED != 0
    }

    /// The thread that holds it, if one does.
    pub fn holder(&self) -> Option<usize> {
        Some(self.holder.load(Relaxed)).filter(|&holder| holder > SEALED)
    }

    pub fn is_held_by_this_thread(&self) -> bool {
        self.holder.load(Relaxed) == this_thread()
    }

    /// Refuses everyone for good. For a forked child, whose copy may have been held at the fork.
    pub fn seal(&self) {
        self.holder.store(SEALED, Relaxed);
    }

    pub fn is_sealed(&self) -> bool {
        self.holder.load(Relaxed) == SEALED
    }

    /// For the thread that holds it, when it is about to leave `T` half changed.
    pub fn poison(&self) {
        self.queued.fetch_or(POISONED, Relaxed);
    }

    #[inline(always)]
    pub fn is_poisoned(&self) -> bool {
        self.queued.load(Relaxed) & POISONED != 0
    }

    #[inline(always)]
    fn take(&self, from: usize) -> bool {
        self.holder
            .compare_exchange(from, this_thread(), Acquire, Relaxed)
            .is_ok()
    }

    /// Spins for the lock to be open, or at most `KEPT`.
    fn spin(&self, most: usize) -> bool {
        (0..SPINS).any(|_| {
            let holder = self.holder.load(Relaxed);
            holder <= most && self.take(holder) || {
                spin_loop();
                false
            }
        })
    }

    #[cold]
    fn contend(&self) -> bool {
        if self.is_sealed() || self.is_held_by_this_thread() {
            return false;
        }
        if !self.spin(OPEN) {
            self.queue();
        }
        true
    }

    fn queue(&self) {
        let ticket = self.next_ticket.fetch_add(1, Relaxed);
        fence(SeqCst);
        if self.head_ticket.load(Relaxed) == ticket {
            self.head_since.store(nanoseconds(), Relaxed);
        }
        self.queued.fetch_add(1, SeqCst);
        while let head = self.head_ticket.load(Acquire)
            && head != ticket
        {
            futex::wait(&self.head_ticket, head, None);
        }
        let mut bound = MISSED_WAKE_BOUND;
        while let seen = self.wakes.load(Acquire)
            && !self.spin(KEPT)
        {
            futex::wait(&self.wakes, seen, Some(bound));
            bound = LATER_BOUND;
        }
        self.queued.fetch_sub(1, Relaxed);
        // The next one's patience starts now, or our slow waking would use it up.
        self.head_since.store(nanoseconds(), Relaxed);
        let next = ticket.wrapping_add(1);
        self.head_ticket.store(next, Release);
        fence(SeqCst);
        if self.next_ticket.load(Relaxed) != next {
            futex::wake_all(&self.head_ticket);
        }
    }

    #[cold]
    #[inline(never)]
    fn unlock_for_the_queue(&self) {
        let waited = nanoseconds().saturating_sub(self.head_since.load(Relaxed));
        let is_kept = waited >= PATIENCE.as_nanos() as u64 || self.is_poisoned();
        self.holder
            .store(if is_kept { KEPT } else { OPEN }, Release);
        self.wakes.fetch_add(1, Release);
        futex::hand_over(&self.wakes);
    }
}

impl<T> Guard<'_, T> {
    /// Unlocks and wakes nobody, for a thread that is about to lock again.
    #[inline(always)]
    pub fn unlock_to_relock(self) {
        let lock = std::mem::ManuallyDrop::new(self).0;
        lock.holder.store(OPEN, Release);
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.0.queued.load(Relaxed) {
            0 => self.0.holder.store(OPEN, Release),
            _ => self.0.unlock_for_the_queue(),
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard is the only one.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard is the only one.
        unsafe { &mut *self.0.value.get() }
    }
}
