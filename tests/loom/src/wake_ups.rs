//! No switch between polling and sleeping loses a wake-up.

use crate::{
    doorbell::{Attention, Doorbell, Watched, Woken},
    primitives::AtomicU64,
    ring::{Reader, Writer},
    signal::Signal,
};
use loom::{
    sync::{Arc, Mutex},
    thread,
};

/// One connection to an adapter.
#[derive(Default)]
struct Shared {
    doorbell: Doorbell<1>,
    watched: Watched,
    woken: Woken,
    stamps: [AtomicU64; 2],
}

impl Shared {
    /// Returns whether the adapter is woken through the socket.
    fn send(&self, writer: &mut Writer) -> bool {
        writer.publish(&self.stamps[writer.line()], 1);
        self.watched.needs_doorbell()
            && (self.doorbell.ring(5) || self.watched.is_urgent())
            && self.woken.needs_byte()
    }

    /// How many records a look at the ring finds.
    fn look(&self) -> usize {
        let (mut reader, progress) = (Reader::new(0, 2), Default::default());
        let mut take = |stamp| {
            reader
                .is_ready(stamp)
                .then(|| reader.release(1, false, &progress))
        };
        self.stamps.iter().map_while(&mut take).count()
    }

    /// How many records answering the doorbell finds.
    fn answer(&self) -> usize {
        let mut found = 0;
        self.doorbell.answer(|connection| {
            assert_eq!(connection, 5);
            found = self.look();
        });
        found
    }
}

#[test]
fn a_record_sent_as_polling_stops_is_found_or_wakes_the_adapter() {
    for is_watched in [false, true] {
        loom::model(move || {
            let shared = Arc::new(Shared::default());
            shared.doorbell.set_polling(true);
            if is_watched {
                shared.watched.set(Attention::Polled);
            }
            let far = shared.clone();
            let sender = thread::spawn(move || far.send(&mut Writer::new(0, 2)));
            shared.doorbell.set_polling(false);
            let mut found = 0;
            if is_watched {
                shared.watched.set(Attention::Doorbell);
                found += shared.look();
            }
            found += shared.answer();
            let is_woken = sender.join().unwrap();
            assert!(found != 0 || is_woken && shared.answer() == 1);
        });
    }
}

#[test]
fn a_record_sent_as_its_ring_is_handed_over_is_found_or_wakes_the_adapter() {
    for before in [Attention::Doorbell, Attention::Polled] {
        loom::model(move || {
            let shared = Arc::new(Shared::default());
            shared.doorbell.set_polling(true);
            shared.watched.set(before);
            let far = shared.clone();
            let sender = thread::spawn(move || far.send(&mut Writer::new(0, 2)));
            shared.watched.set(Attention::Urgent);
            let found = shared.look();
            let is_woken = sender.join().unwrap();
            assert!(found != 0 || is_woken);
        });
    }
}

#[test]
fn a_record_that_sends_no_wake_up_is_found_by_the_one_before() {
    loom::model(|| {
        let (shared, mut writer) = (Arc::new(Shared::default()), Writer::new(0, 2));
        assert!(shared.send(&mut writer));
        let far = shared.clone();
        let sender = thread::spawn(move || far.send(&mut writer));
        // A woken thread may take the byte and never answer the doorbell.
        shared.woken.clear();
        let found = shared.look();
        let is_woken_again = sender.join().unwrap();
        assert!(found == 2 || is_woken_again && shared.look() == 2);
    });
}

#[test]
fn a_waiter_that_has_unlocked_is_still_woken() {
    loom::model(|| {
        let shared = Arc::new((Mutex::new(false), Signal::default()));
        let far = shared.clone();
        let poster = thread::spawn(move || {
            let mut has_event = far.0.lock().unwrap();
            *has_event = true;
            far.1.wake();
        });
        let mut has_event = shared.0.lock().unwrap();
        if !*has_event {
            let ticket = shared.1.ticket();
            drop(has_event);
            shared.1.sleep(ticket, None, &mut || {});
            has_event = shared.0.lock().unwrap();
        }
        assert!(*has_event);
        drop(has_event);
        poster.join().unwrap();
    });
}
