//! A link whose ring holds given records, for the property tests and the fuzzer.

use super::{Channel, Process, RingSize, ShmLink};
use crate::{
    sys::Private,
    transport::soft::{
        keys::Scope, link::AnyLink, shared_segment::SharedSegment, span::Span,
        tcp::harness::Damaged,
    },
};
use socket2::{Domain, Socket, Type};
use std::{
    any::Any,
    ptr,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
};

/// Returns it with its peer.
pub fn link_that_was_sent(frames: &[Damaged]) -> (AnyLink, Box<dyn Any>) {
    let (channel, file) = Channel::create(RingSize::SMALL).unwrap();
    let channels = [Channel::join(&file).unwrap(), channel];
    let scope = Scope {
        pd: 0,
        connection: 0,
    };
    channels.iter().for_each(|it| it.introduce(scope, 0, 7));
    let (one, other) = Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
    let [ours, theirs] = channels;
    let [link, mut peer] = [(one, ours), (other, theirs)].map(|(socket, channel)| {
        let shared_segment = Arc::new(SharedSegment::private().unwrap());
        ShmLink::new(
            Private::new(socket),
            channel,
            shared_segment,
            Process(0),
            false,
        )
    });
    for (frame, payload, (place, bits)) in frames {
        let header = ptr::from_ref(peer.channel.outgoing(&peer.writer).0).cast::<AtomicU8>();
        // SAFETY: `payload` outlives the copy.
        peer.write_record(
            frame,
            false,
            [unsafe { Span::reading(payload) }].into_iter(),
        );
        // SAFETY: a header has 32 bytes, of which the first 8 are its stamp.
        unsafe { &*header.add(8 + place % 24) }.fetch_xor(*bits, Relaxed);
    }
    (AnyLink::Shm(link), Box::new(peer))
}
