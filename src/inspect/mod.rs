//! What a process tells of itself: to `dapl ps` while it runs, and to a report when it ends.

pub mod notices;
pub mod report;
mod snapshot;
mod socket;
mod summary;

pub use snapshot::{Endpoint, Snapshot, Tally, Traffic};
pub use socket::{INSPECTOR_TOKEN, Inspector, Readers, name_prefix};
pub use summary::{Sizes, Summary, Usage, amount, counted};

use std::{
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

/// Of a snapshot, and of a report's records.
pub const VERSION: u32 = 1;

pub fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}

/// Names come from files and callers, and must not break a line or drive the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Gives up where a forked child has copied the lock while it was held.
fn try_for<T>(lock: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    const PATIENCE: Duration = Duration::from_millis(200);
    let start = Instant::now();
    loop {
        let guard = lock.try_lock().ok();
        if guard.is_some() || start.elapsed() > PATIENCE {
            return guard;
        }
        std::thread::yield_now();
    }
}
