//! How threads share an adapter.
//!
//! Files here and in `transport/soft/shm` that reach atomics through `primitives` are also
//! compiled against `loom` by `tests/loom`.

mod append_list;
mod ia_lock;
mod signal;

pub use append_list::AppendList;
pub use ia_lock::{Guard, IaLock};
pub use signal::Signal;

pub mod primitives {
    pub use crate::sys::{futex, this_thread};
    pub use std::hint::spin_loop;
    pub use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering, fence};

    /// How often a thread looks before it sleeps.
    pub const SPINS: u32 = 100;

    /// The monotonic clock.
    pub fn nanoseconds() -> u64 {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }
}
