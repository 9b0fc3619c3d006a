//! The lock.

use crate::{
    ia_lock::IaLock,
    primitives::{TICK, TIMEOUTS_EXPIRE},
};
use loom::{cell::UnsafeCell, model::Builder, sync::Arc, thread};

/// Long enough for the head of the queue to lose patience.
const LONG_TICK: u64 = 1_000_000;

type Counter = IaLock<UnsafeCell<u32>>;

fn model(preemptions: usize, body: impl Fn(Arc<Counter>) + Send + Sync + 'static) {
    let mut builder = Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(move || body(Arc::new(IaLock::new(UnsafeCell::new(0)))));
}

/// Returns the how-manieth entry this was.
fn take_turn(lock: &Counter) -> u32 {
    // SAFETY: loom checks the access.
    lock.lock().unwrap().with_mut(|count| unsafe {
        *count += 1;
        *count
    })
}

fn start_entering(lock: &Arc<Counter>) -> thread::JoinHandle<u32> {
    let lock = lock.clone();
    thread::spawn(move || take_turn(&lock))
}

/// Holds the lock until another thread has queued at it, and returns that thread.
fn keep_one_waiting(lock: &Arc<Counter>) -> thread::JoinHandle<u32> {
    let _inside = lock.lock().unwrap();
    let other = start_entering(lock);
    while !lock.is_wanted() {
        thread::yield_now();
    }
    other
}

#[test]
fn the_lock_admits_one_thread_at_a_time() {
    for tick in [0, LONG_TICK] {
        TICK.set(tick);
        model(3, |lock| {
            let other = start_entering(&lock);
            assert_eq!(take_turn(&lock) + other.join().unwrap(), 3);
            lock.seal();
            assert!(lock.lock().is_none());
        });
    }
}

#[test]
fn a_thread_that_has_queued_needs_no_timeout_to_wake() {
    TIMEOUTS_EXPIRE.set(false);
    for tick in [0, LONG_TICK] {
        TICK.set(tick);
        model(3, |lock| {
            assert_eq!(keep_one_waiting(&lock).join().unwrap(), 1)
        });
    }
}

#[test]
fn a_thread_that_has_waited_long_is_not_overtaken() {
    TICK.set(LONG_TICK);
    model(3, |lock| {
        let other = keep_one_waiting(&lock);
        assert_eq!([take_turn(&lock), other.join().unwrap()], [2, 1]);
    });
}

#[test]
fn a_thread_that_is_inside_is_refused_and_not_left_waiting() {
    model(1, |lock| {
        let _inside = lock.lock().unwrap();
        assert!(lock.lock().is_none());
    });
}
