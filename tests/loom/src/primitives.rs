//! Loom's stand-ins for `src/sync/mod.rs`'s primitives.

pub use loom::hint::spin_loop;
pub use loom::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering, fence};
use std::cell::Cell;

pub const SPINS: u32 = 1;

// Loom runs all of a model's threads on the test's own, so they share these.
thread_local! {
    /// Whether a timed wait ends by itself, or only by a wake-up.
    pub static TIMEOUTS_EXPIRE: Cell<bool> = const { Cell::new(true) };
    /// How far the clock moves between two readings.
    pub static TICK: Cell<u64> = const { Cell::new(0) };
    static CLOCK: Cell<u64> = const { Cell::new(0) };
}

pub fn nanoseconds() -> u64 {
    CLOCK.set(CLOCK.get() + TICK.get());
    CLOCK.get()
}

pub fn this_thread() -> usize {
    loom::thread_local!(static BLOCK: Box<u64> = Box::new(0));
    BLOCK.with(|block| std::ptr::from_ref(&**block).addr())
}

/// Loom reports a wait that nothing ends as a deadlock.
pub mod futex {
    use super::{AtomicU32, Ordering};
    use loom::sync::{Condvar, Mutex};
    use std::time::Duration;

    loom::lazy_static! {
        static ref KERNEL: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
    }

    pub fn wait(word: &AtomicU32, value: u32, timeout: Option<Duration>) {
        if timeout.is_some() && super::TIMEOUTS_EXPIRE.get() {
            return loom::thread::yield_now();
        }
        let queue = KERNEL.0.lock().unwrap();
        if word.load(Ordering::Relaxed) == value {
            drop(KERNEL.1.wait(queue));
        }
    }

    pub fn wait_cancellably(
        word: &AtomicU32,
        value: u32,
        timeout: Option<Duration>,
        _: &mut dyn FnMut(),
    ) {
        wait(word, value, timeout);
    }

    pub fn hand_over(word: &AtomicU32) {
        wake_all(word);
    }

    pub fn wake_all(_: &AtomicU32) {
        let _queue = KERNEL.0.lock().unwrap();
        KERNEL.1.notify_all();
    }
}
