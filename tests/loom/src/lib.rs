//! The library's own source files, compiled against loom's atomics.

#![cfg(test)]
// The tests use only the parts that touch atomics.
#![allow(dead_code)]

#[path = "../../../src/transport/soft/shm/doorbell.rs"]
mod doorbell;
#[path = "../../../src/sync/ia_lock.rs"]
mod ia_lock;
#[path = "../../../src/transport/soft/shm/ring.rs"]
mod ring;
#[path = "../../../src/sync/signal.rs"]
mod signal;

mod primitives;
mod queues;
mod turns;
mod wake_ups;
