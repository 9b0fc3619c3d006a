//! Sleeping outside a lock without missing what happens under it.

use super::primitives::{AtomicU32, Ordering, futex};
use std::time::Duration;

/// A sleeper takes a `ticket` under the lock, unlocks, and calls `sleep`. A `wake` made under
/// the lock after the ticket was taken ends that sleep, whether it has begun or not.
#[derive(Default)]
pub struct Signal(AtomicU32);

impl Signal {
    pub fn ticket(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    /// May return early. If the thread is cancelled, `abandon` runs in place of returning.
    pub fn sleep(&self, ticket: u32, timeout: Option<Duration>, abandon: &mut dyn FnMut()) {
        futex::wait_cancellably(&self.0, ticket, timeout, abandon);
    }

    pub fn wake(&self) {
        self.0.fetch_add(1, Ordering::Release);
        futex::wake_all(&self.0);
    }
}
