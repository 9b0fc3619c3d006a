//! The gate.

use crate::{
    ia_lock::Gate,
    primitives::{TICK, TIMEOUTS_EXPIRE},
};
use loom::{cell::UnsafeCell, model::Builder, sync::Arc, thread};

/// Long enough for the head of the queue to lose patience.
const LONG_TICK: u64 = 1_000_000;

type Counter = Gate<UnsafeCell<u32>>;

fn model(preemptions: usize, body: impl Fn(Arc<Counter>) + Send + Sync + 'static) {
    let mut builder = Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(move || body(Arc::new(Gate::new(UnsafeCell::new(0)))));
}

/// Returns the how-manieth entry this was.
fn enter(gate: &Counter) -> u32 {
    // SAFETY: loom checks the access.
    gate.enter().unwrap().with_mut(|count| unsafe {
        *count += 1;
        *count
    })
}

fn start_entering(gate: &Arc<Counter>) -> thread::JoinHandle<u32> {
    let gate = gate.clone();
    thread::spawn(move || enter(&gate))
}

/// Holds the gate until another thread has queued at it, and returns that thread.
fn keep_one_waiting(gate: &Arc<Counter>) -> thread::JoinHandle<u32> {
    let _inside = gate.enter().unwrap();
    let other = start_entering(gate);
    while !gate.is_wanted() {
        thread::yield_now();
    }
    other
}

#[test]
fn the_gate_admits_one_thread_at_a_time() {
    for tick in [0, LONG_TICK] {
        TICK.set(tick);
        model(3, |gate| {
            let other = start_entering(&gate);
            assert_eq!(enter(&gate) + other.join().unwrap(), 3);
            gate.seal();
            assert!(gate.enter().is_none());
        });
    }
}

#[test]
fn a_thread_that_has_queued_needs_no_timeout_to_wake() {
    TIMEOUTS_EXPIRE.set(false);
    for tick in [0, LONG_TICK] {
        TICK.set(tick);
        model(3, |gate| {
            assert_eq!(keep_one_waiting(&gate).join().unwrap(), 1)
        });
    }
}

#[test]
fn a_thread_that_has_waited_long_is_not_overtaken() {
    TICK.set(LONG_TICK);
    model(3, |gate| {
        let other = keep_one_waiting(&gate);
        assert_eq!([enter(&gate), other.join().unwrap()], [2, 1]);
    });
}

#[test]
fn a_thread_that_is_inside_is_refused_and_not_left_waiting() {
    model(1, |gate| {
        let _inside = gate.enter().unwrap();
        assert!(gate.enter().is_none());
    });
}
