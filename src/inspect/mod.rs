//! What a process tells of itself: to `dapl ps` while it runs, and to a report when it ends.

pub mod notices;
pub mod report;
mod snapshot;
mod socket;
mod summary;

pub use snapshot::{Endpoint, Snapshot, Tally, Traffic};
pub use socket::{INSPECTOR_TOKEN, Inspector, Readers, name_prefix};
pub use summary::{Sizes, Summary, Usage, amount, counted};

use crate::rank;
use once_cell::race::OnceBox;
use std::{
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

/// Of a snapshot, and of a report's records.
pub const VERSION: u32 = 1;

/// The process's place in its job.
pub struct Place {
    pub rank: Option<u32>,
    ranks: Option<u32>,
    speaks_for_host: bool,
}

/// It is read once, for the event thread must not race with the program's `setenv`.
pub fn place() -> &'static Place {
    static PLACE: OnceBox<Place> = OnceBox::new();
    PLACE.get_or_init(|| {
        Box::new(Place {
            rank: rank::in_job(),
            ranks: rank::count(),
            speaks_for_host: rank::speaks_for_host(),
        })
    })
}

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
