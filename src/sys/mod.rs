//! Thin, safe wrappers of the system calls that the provider shares.

mod cancellable;
mod credentials;
mod descriptors;
mod epoll;
mod fork;
pub mod futex;
pub mod heap;
mod mapping;
mod prefetch;
mod random;
pub mod rdma;
mod reactor;
mod signals;
mod thread;
mod timers;

pub use cancellable::{NoCancel, daplrs_defer_cancel, daplrs_restore_cancel};
pub use credentials::own_user_at;
pub use descriptors::reserve_descriptors;
pub use epoll::{Epoll, Readiness};
pub use fork::{Private, close_inherited};
pub use mapping::{Mapping, longest_file, memory_file, shared_memory};
pub use prefetch::prefetch_for_writing;
pub use random::seeded_random;
pub use reactor::{Reactor, StandbyCheck, Wakeup};
pub use signals::without_signal;
pub use thread::{is_current_thread, spawn_without_signals, this_thread};
pub use timers::Timers;
