//! Feeds `Inbound` whatever a peer could send, for the property tests and the fuzzer.
//!
//! The regions lie in one block, between guards. Whatever comes, only those that a peer may write,
//! and the posted receives and read, may change.

use super::{Common, Inbound, InboundState, Outbound, Receives};
use crate::{
    fifo::Fifo,
    transport::{
        Access, Depth, Extent, Opcode, Remote, SendWr, Sge, WqType, WrHeader, WrId,
        soft::{
            keys::{Issuer, Scope},
            link::{AnyLink, Link},
            message::{Frame, Op},
            shared_segment::SharedSegment,
            shm::harness as shm,
            tcp::harness as tcp,
        },
    },
};
use std::ops::Range;
use zerocopy::IntoBytes;

const SLOT: usize = 256;
const UNTOUCHED: u8 = 0xa5;
const SCOPE: Scope = Scope {
    pd: 1,
    connection: 1,
};

/// Each takes every other slot. The last has the receives and the read.
const REGIONS: [(Access, u32); 5] = [
    (Access::REMOTE_WRITE, SCOPE.pd),
    (Access::REMOTE_ATOMIC, SCOPE.pd),
    (Access::REMOTE_READ, SCOPE.pd),
    (Access::REMOTE_WRITE, SCOPE.pd + 1),
    (Access::LOCAL_WRITE, SCOPE.pd),
];
const LOCAL: usize = 4;
const POSTED: [Range<usize>; 3] = [0..40, 64..104, 128..168];

fn start_of(mr: usize) -> usize {
    (2 * mr + 1) * SLOT
}

fn may_change(offset: usize) -> bool {
    let inside = |mr, part: &Range<usize>| part.contains(&offset.wrapping_sub(start_of(mr)));
    inside(0, &(0..SLOT)) || inside(1, &(0..SLOT)) || POSTED.iter().any(|part| inside(LOCAL, part))
}

/// A frame and its payload from six bytes. Most name a real key, and a place near its region.
fn frame_from(
    [code, flags, mr, offset, length, slack]: [u8; 6],
    (base, keys): (u64, &[u32]),
) -> (Frame, Vec<u8>) {
    let (op, solicited) = Op::from_code(code % 12).unwrap_or((Op::Write, false));
    let mr = usize::from(mr) % (keys.len() + 1);
    let target = Remote {
        address: base + (start_of(mr) + usize::from(offset) * 3 / 2) as u64 - 64,
        key: keys.get(mr).copied().unwrap_or(slack.into()),
    };
    let in_message = |key| Remote {
        address: if flags & 2 == 0 { 0 } else { offset.into() },
        key,
    };
    let sink = super::outbound::READ_SINK;
    let (place, payload) = match op {
        Op::Write => (target, vec![0; length.into()]),
        Op::ReadResponse => (in_message(sink.key), vec![0; usize::from(length % 48)]),
        _ if flags & 4 != 0 => (in_message(target.key), vec![slack; length.into()]),
        Op::ReadRequest => {
            let read = super::control::ReadRequest::new(sink, length.into(), target);
            (in_message(0), read.as_bytes().to_vec())
        }
        Op::AtomicRequest => {
            let add = super::control::AtomicRequest::fetch_and_add(0, target, 1);
            (in_message(0), add.as_bytes().to_vec())
        }
        _ => (in_message(target.key), vec![0; usize::from(length % 48)]),
    };
    let frame = Frame {
        solicited,
        last: flags & 1 == 0,
        reach: payload.len() as u32 + if flags & 8 == 0 { 0 } else { slack.into() },
        ..Frame::message(op, place, payload.len() as u32)
    };
    (frame, payload)
}

/// Panics if `script` makes a peer change memory that it may not. Returns how many bytes changed.
///
/// Its first byte picks the link, and whether each frame's header is then damaged.
pub fn assert_guards_hold(script: &[u8]) -> usize {
    let Some((&options, script)) = script.split_first() else {
        return 0;
    };
    let mut block = vec![u64::from_ne_bytes([UNTOUCHED; 8]); start_of(REGIONS.len()) / 8];
    let base = block.as_mut_ptr().expose_provenance() as u64;
    let mut common = Common {
        shared_segment: SharedSegment::private().unwrap(),
        srqs: slab::Slab::new(),
        ud_qps: Default::default(),
        wcs: Fifo::new(8),
        deferred: Vec::new(),
        messages: 0,
    };
    let mut issuer = Issuer::new(
        common.shared_segment.keys(),
        common.shared_segment.entries(),
    )
    .unwrap();
    let keys: Vec<_> = (REGIONS.iter().enumerate())
        .map(|(mr, &(access, pd))| {
            let extent = Extent {
                address: base + start_of(mr) as u64,
                length: SLOT as u64,
                access,
                zero_based: false,
            };
            let connection = 0;
            issuer.issue(
                common.shared_segment.keys(),
                Scope { pd, connection },
                extent,
                false,
            )
        })
        .collect();
    let [first, second, read] = POSTED.map(|part| Sge {
        address: base + (start_of(LOCAL) + part.start) as u64,
        length: part.len() as u32,
        key: keys[LOCAL],
    });

    let steps = script.as_chunks::<8>().0.iter().take(32);
    let frames: Vec<_> = steps
        .map(|&[a, b, c, d, e, f, place, bits]| {
            let (frame, payload) = frame_from([a, b, c, d, e, f], (base, &keys));
            let damage = (
                usize::from(place),
                bits * u8::from(options & 2 != 0 && place < 32),
            );
            (frame, payload, damage)
        })
        .collect();
    let (mut link, _peer): (AnyLink, Box<dyn std::any::Any>) = match options & 1 {
        0 => tcp::link_that_was_sent(&frames),
        _ => shm::link_that_was_sent(&frames),
    };

    let depth = Depth {
        posts: 4,
        segments: 1,
    };
    let (mut receives, mut outbound) =
        (Receives::new(SCOPE.pd, depth), Outbound::new(SCOPE, depth));
    let wr_id = WrId::new(WqType::Send, 0, 0);
    for segment in [first, second] {
        receives
            .post(common.shared_segment.memory(), wr_id, &[segment])
            .unwrap();
    }
    let request = SendWr {
        header: WrHeader {
            wr_id,
            ..super::outbound::OWN
        },
        opcode: Opcode::Read(Remote { address: 0, key: 9 }),
        segments: &[read],
        length: read.length,
    };
    outbound.may_send = true;
    outbound.post(&mut link, &common, request).unwrap();
    outbound.transmit(&mut link, &mut common).unwrap();
    let _ = link.receive(&mut Inbound {
        progress: &mut InboundState::default(),
        receives: &mut receives,
        srq: None,
        outbound: &mut outbound,
        common: &mut common,
        qp_num: 0,
    });
    let _ = outbound.transmit(&mut link, &mut common);

    let bytes = block.iter().flat_map(|word| word.to_ne_bytes());
    let changed = bytes.enumerate().filter(|&(_, byte)| byte != UNTOUCHED);
    changed
        .inspect(|&(offset, _)| assert!(may_change(offset), "byte {offset} has changed"))
        .count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    #[test]
    fn a_good_write_and_a_good_send_arrive_over_both_links() {
        for link in [0, 1] {
            let script = [
                &[link][..],
                &[0, 0, 0, 50, 100, 0, 0, 0],
                &[3, 0, 0, 0, 40, 0, 0, 0],
            ];
            assert_eq!(assert_guards_hold(&script.concat()), 140);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 4000, ..Default::default() })]

        #[test]
        fn no_frames_change_memory_that_a_peer_may_not(script in vec(any::<u8>(), 9..40)) {
            assert_guards_hold(&script);
        }
    }
}
