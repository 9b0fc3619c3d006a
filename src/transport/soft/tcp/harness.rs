//! Runs the frame parser without a peer, for the property tests and the fuzzer.

use super::{
    TcpLink,
    deframer::Deframer,
    wire::{Sequences, trailer_size},
};
use crate::sys::Private;
use crate::transport::soft::{
    link::AnyLink,
    message::{CloseReason, Frame, Sink},
    span::Span,
};
use socket2::{Domain, Socket, Type};
use std::any::Any;

/// The frames that were completed, with their payloads, and why parsing stopped, if it did.
pub type Outcome = (Vec<(Frame, Vec<u8>)>, Option<CloseReason>);

#[derive(Default)]
pub struct Recorder {
    frames: Vec<(Frame, Vec<u8>)>,
    payload: Vec<u8>,
    /// Stalls every other time that it is asked.
    stalls: bool,
    has_stalled: bool,
}

impl Sink for Recorder {
    fn target(
        &mut self,
        frame: &Frame,
        done: u32,
        mut each: impl FnMut(Span),
    ) -> Result<(), CloseReason> {
        self.has_stalled = self.stalls && !self.has_stalled;
        if self.has_stalled {
            return Err(CloseReason::Stalled);
        }
        assert!(frame.reach >= frame.length);
        self.payload.resize(frame.length as usize, 0);
        let rest = &mut self.payload[done as usize..];
        // SAFETY: the parser fills the span before it calls again.
        each(unsafe { Span::new(rest.as_mut_ptr().expose_provenance(), rest.len()) });
        Ok(())
    }

    fn complete(&mut self, frame: &Frame) -> Result<(), CloseReason> {
        self.frames
            .push((*frame, std::mem::take(&mut self.payload)));
        Ok(())
    }
}

/// Parses `stream`, which arrives in pieces whose sizes cycle through `sizes`.
pub fn parse(stream: &[u8], crc: bool, sizes: &[usize], stalls: bool) -> Outcome {
    let (mut deframer, mut recorder) = (
        Deframer::new(crc),
        Recorder {
            stalls,
            ..Recorder::default()
        },
    );
    let (mut taken, mut arrived, mut sizes) = (0, 0, sizes.iter().cycle());
    while arrived < stream.len() {
        arrived = stream
            .len()
            .min(arrived + sizes.next().map_or(stream.len(), |&size| size.max(1)));
        let mut rest = &stream[taken..arrived];
        loop {
            match deframer.feed(&mut rest, &mut recorder) {
                Ok(()) => break,
                Err(CloseReason::Stalled) => {}
                Err(reason) => return (recorder.frames, Some(reason)),
            }
        }
        taken = arrived - rest.len();
    }
    (recorder.frames, None)
}

/// Panics unless `stream` parses alike whole, and in pieces of `sizes` with stalls between.
pub fn assert_splits_agree(stream: &[u8], crc: bool, sizes: &[usize]) {
    assert_eq!(
        parse(stream, crc, &[], false),
        parse(stream, crc, sizes, true)
    );
}

/// A frame, its payload, and the bits to flip in one byte of its header.
pub type Damaged = (Frame, Vec<u8>, (usize, u8));

/// Returns it with its peer.
pub fn link_that_was_sent(frames: &[Damaged]) -> (AnyLink, Box<dyn Any>) {
    let (ours, peer) = Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
    let (mut stream, mut sequences) = (Vec::new(), Sequences::default());
    for (frame, payload, (place, bits)) in frames {
        let mut header = sequences.encode(frame);
        let place = place % header.len();
        header[place] ^= bits;
        stream.extend([&header[..], payload, &vec![0; trailer_size(frame)]].concat());
        if frame.last {
            sequences.advance(frame.op);
        }
    }
    assert_eq!(peer.send(&stream).unwrap(), stream.len());
    let link = TcpLink::new(Private::new(ours), false);
    (AnyLink::Tcp(link), Box::new(peer))
}
