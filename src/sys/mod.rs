//! Thin, safe wrappers of the system calls that the provider shares.

mod cancellable;
mod descriptors;
mod epoll;
mod fork;
pub mod futex;
pub mod heap;
mod mapping;
mod prefetch;
mod reactor;
#[cfg(feature = "verbs")]
mod sigpipe;
mod thread;

pub use descriptors::reserve_descriptors;
pub use epoll::{Epoll, Readiness};
pub use fork::{Private, close_inherited};
pub use mapping::{Mapping, shared_memory};
pub use prefetch::prefetch_for_writing;
pub use reactor::{Reactor, StandbyCheck, Wakeup};
#[cfg(feature = "verbs")]
pub use sigpipe::without_sigpipe;
pub use thread::{is_current_thread, spawn_without_signals, this_thread};
