//! The shared-memory ring.

use crate::{
    primitives::AtomicU64,
    ring::{ReadPosition, Reader, Writer},
};
use loom::{cell::UnsafeCell, sync::Arc, thread};

const LINES: usize = 2;
const SALT: u64 = 7;

/// Loom fails a test in which a payload is read and written without order between the two.
#[derive(Default)]
struct Ring {
    progress: ReadPosition,
    stamps: [AtomicU64; LINES],
    /// With a line of slack.
    payloads: [UnsafeCell<usize>; LINES + 1],
}

// SAFETY: loom checks each access to a payload.
unsafe impl Sync for Ring {}

#[test]
fn records_arrive_whole_and_in_order_as_the_ring_wraps() {
    // The second runs into the slack, and the third reuses the first's line.
    const RECORDS: [usize; 3] = [1, 2, 1];
    loom::model(|| {
        let ring = Arc::new(Ring::default());
        let far = ring.clone();
        let writing = thread::spawn(move || {
            let mut writer = Writer::new(SALT, LINES);
            for (number, lines) in RECORDS.into_iter().enumerate() {
                while !writer.await_room(lines, &far.progress) {
                    thread::yield_now();
                }
                for payload in &far.payloads[writer.line()..][..lines] {
                    // SAFETY: loom checks the access.
                    payload.with_mut(|payload| unsafe { *payload = number + 1 });
                }
                writer.publish(&far.stamps[writer.line()], lines);
            }
        });
        let mut reader = Reader::new(SALT, LINES);
        for (number, lines) in RECORDS.into_iter().enumerate() {
            while !reader.is_ready(&ring.stamps[reader.line()]) {
                thread::yield_now();
            }
            for payload in &ring.payloads[reader.line()..][..lines] {
                // SAFETY: loom checks the access.
                assert_eq!(payload.with(|payload| unsafe { *payload }), number + 1);
            }
            // The writer is spinning, so it needs no doorbell.
            reader.release(lines, false, &ring.progress);
        }
        writing.join().unwrap();
        assert!(!reader.is_ready(&ring.stamps[reader.line()]));
    });
}

/// Fills a ring with records, and lets a reader take `taken` of them as the writer `waits`.
fn assert_never_left_waiting(
    taken: usize,
    is_marked: bool,
    waits: fn(&mut Writer, &ReadPosition) -> bool,
) {
    loom::model(move || {
        let (progress, mut writer) = (Arc::new(ReadPosition::default()), Writer::new(SALT, 16));
        (0..16).for_each(|_| writer.publish(&AtomicU64::new(0), 1));
        let far = progress.clone();
        let reading = thread::spawn(move || {
            let mut reader = Reader::new(SALT, 16);
            let told = (0..taken).filter(|_| reader.release(1, is_marked, &far));
            told.count() != 0
        });
        let may_go_on = waits(&mut writer, &progress);
        let is_told = reading.join().unwrap();
        assert!(may_go_on || is_told);
    });
}

#[test]
fn a_writer_that_finds_no_room_is_told_of_it() {
    assert_never_left_waiting(8, false, |writer, progress| writer.await_room(1, progress));
}

#[test]
fn a_writer_is_told_when_a_marked_record_has_been_taken() {
    assert_never_left_waiting(1, true, |writer, progress| writer.await_mark(1, progress));
}
