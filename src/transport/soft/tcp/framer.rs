//! Cutting messages into frames and writing them, over as many calls as that takes.
//!
//! iWARP checks each frame of a write on its own, so one that runs off its region would change
//! the part that fits. We therefore lead a write of several frames with an empty write at its end
//! address. Any adapter ignores that; our own `Deframer` checks the whole range against it.
//!
//! An awaited write ends with a read that asks for a receipt. It is led by an empty write to
//! `RECEIPT_NOTICE`, so that our own `Deframer` takes the read for a part of the message.

use super::wire::{
    CRC_SIZE, LONGEST_FRAME, LONGEST_HEADER, LONGEST_TRAILER, Sequences, frame_size, trailer_size,
};
use crate::transport::{
    MAX_SEGMENTS, Remote,
    soft::{
        engine::{ReadRequest, receipt_request},
        message::{Frame, NOWHERE, Op},
        span::{Span, subspans},
    },
};
use arrayvec::ArrayVec;
use zerocopy::IntoBytes;

/// Up to this size one copy costs less than the kernel's gathering of three pieces.
const COPIED_PAYLOAD: u32 = 2048;
const READ_REQUEST: u32 = size_of::<ReadRequest>() as u32;
const FRAMES_PER_CALL: usize = 36;

pub const RECEIPT_NOTICE: Remote = Remote {
    address: 1,
    ..NOWHERE
};

type Joint = ArrayVec<u8, { LONGEST_TRAILER + LONGEST_HEADER }>;
type Pieces = ArrayVec<Span, { 2 * FRAMES_PER_CALL + MAX_SEGMENTS + 2 }>;

/// Takes as many bytes as it can of the spans, and says how many.
pub trait Stream {
    fn write(&mut self, spans: &[Span]) -> usize;
}

pub struct Framer {
    sequences: Sequences,
    adds_crc: bool,
    frame_payload: u32,
    /// The current message's next frame, and how many bytes of it have been written.
    next: u32,
    written: usize,
    /// Whole frames that were copied, which `written` counts through while there are any.
    outbox: Vec<u8>,
    receipts_asked: u64,
}

impl Framer {
    pub fn new(adds_crc: bool, frame_payload: u32) -> Self {
        let copied =
            (COPIED_PAYLOAD + READ_REQUEST) as usize + 3 * (LONGEST_HEADER + LONGEST_TRAILER);
        Self {
            sequences: Sequences::default(),
            adds_crc,
            frame_payload,
            next: 0,
            written: 0,
            outbox: Vec::with_capacity(if adds_crc { LONGEST_FRAME } else { copied }),
            receipts_asked: 0,
        }
    }

    /// Gives up the current message. Returns whether another may follow: not after half a frame.
    pub fn abandon(&mut self) -> bool {
        self.next = 0;
        self.outbox.clear();
        self.written == 0
    }

    /// The frame of that number, if there is one, and where its payload starts in the message.
    #[inline]
    fn frame(&self, message: &Frame, number: u32) -> Option<(Frame, usize)> {
        let Some(number) = number.checked_sub(message.is_awaited.into()) else {
            return Some((Frame::message(Op::Write, RECEIPT_NOTICE, 0), 0));
        };
        let is_announced = message.op == Op::Write && message.length > self.frame_payload;
        let Some(part) = number.checked_sub(is_announced.into()) else {
            let end = Remote {
                address: message.address.wrapping_add(message.length.into()),
                key: message.key,
            };
            return Some((Frame::message(Op::Write, end, 0), 0));
        };
        let offset_of = |part: u32| {
            part.checked_mul(self.frame_payload)
                .filter(|&offset| offset < message.length || part == 0)
        };
        match offset_of(part) {
            Some(offset) => Some((message.part(offset, self.frame_payload), offset as usize)),
            None if message.is_awaited && offset_of(part - 1).is_some() => {
                let read = Frame::untagged(Op::ReadRequest, READ_REQUEST);
                Some((read, message.length as usize))
            }
            None => None,
        }
    }

    /// Returns whether all of the message has been written.
    #[inline]
    pub fn write(&mut self, message: &Frame, payload: &[Span], stream: &mut impl Stream) -> bool {
        match message.is_awaited {
            true => self.write_awaited(message, payload, stream),
            false => self.write_frames(message, payload, stream),
        }
    }

    #[inline(never)]
    fn write_awaited(
        &mut self,
        message: &Frame,
        payload: &[Span],
        stream: &mut impl Stream,
    ) -> bool {
        let read = receipt_request(self.receipts_asked + 1);
        let mut both = ArrayVec::<Span, { MAX_SEGMENTS + 1 }>::new();
        both.extend(subspans(payload, 0, message.length as usize));
        // SAFETY: `read` outlives the write.
        both.push(unsafe { Span::reading(read.as_bytes()) });
        let is_out = self.write_frames(message, &both, stream);
        if is_out {
            self.receipts_asked += 1;
            self.sequences.advance(Op::ReadRequest);
        }
        is_out
    }

    #[inline]
    fn write_frames(
        &mut self,
        message: &Frame,
        payload: &[Span],
        stream: &mut impl Stream,
    ) -> bool {
        // The CRC is of a copy, because memory that a peer reads may be changing.
        let copies = self.adds_crc || message.length <= COPIED_PAYLOAD;
        while !self.outbox.is_empty() || self.frame(message, self.next).is_some() {
            let has_room = match copies {
                true => self.write_copied(message, payload, stream),
                false => self.write_in_place(message, payload, stream),
            };
            if !has_room {
                return false;
            }
        }
        self.next = 0;
        self.sequences.advance(message.op);
        true
    }

    #[inline]
    fn write_copied(
        &mut self,
        message: &Frame,
        payload: &[Span],
        stream: &mut impl Stream,
    ) -> bool {
        while let Some((frame, offset)) = self.frame(message, self.next)
            && self.outbox.len() + frame_size(&frame) <= self.outbox.capacity()
        {
            let start = self.outbox.len();
            self.outbox
                .extend_from_slice(&self.sequences.encode(&frame));
            subspans(payload, offset, frame.length as usize)
                .for_each(|part| part.append_to(&mut self.outbox));
            self.outbox.resize(start + frame_size(&frame) - CRC_SIZE, 0);
            let crc = if self.adds_crc {
                crc32c::crc32c(&self.outbox[start..])
            } else {
                0
            };
            self.outbox.extend_from_slice(&crc.to_le_bytes());
            self.next += 1;
        }
        // SAFETY: the outbox outlives the write.
        self.written += stream.write(&[unsafe { Span::reading(&self.outbox[self.written..]) }]);
        let is_out = self.written == self.outbox.len();
        if is_out {
            self.outbox.clear();
            self.written = 0;
        }
        is_out
    }

    fn write_in_place(
        &mut self,
        message: &Frame,
        payload: &[Span],
        stream: &mut impl Stream,
    ) -> bool {
        // These lists are large, so they are filled where they are and never moved.
        let mut frames = ArrayVec::<_, FRAMES_PER_CALL>::new();
        let numbers = (self.next..).take(FRAMES_PER_CALL);
        frames.extend(numbers.map_while(|number| self.frame(message, number)));
        // Each header shares a piece with the trailer before it, which is all zeros.
        let mut joints = ArrayVec::<Joint, { FRAMES_PER_CALL + 1 }>::new();
        let mut joint = Joint::new();
        for (frame, _) in &frames {
            joint.extend(self.sequences.encode(frame));
            joints.push(joint);
            joint = std::iter::repeat_n(0, trailer_size(frame)).collect();
        }
        joints.push(joint);
        let (mut pieces, mut unwritten) = (Pieces::new(), Pieces::new());
        for (index, joint) in joints.iter().enumerate() {
            // SAFETY: the joints outlive the write.
            pieces.push(unsafe { Span::reading(joint) });
            if let Some(&(frame, offset)) = frames.get(index) {
                pieces.extend(subspans(payload, offset, frame.length as usize));
            }
        }
        unwritten.extend(subspans(&pieces, self.written, usize::MAX));
        self.written += stream.write(&unwritten);
        frames.iter().all(|(frame, _)| {
            let rest = self.written.checked_sub(frame_size(frame));
            rest.inspect(|&rest| (self.written, self.next) = (rest, self.next + 1))
                .is_some()
        })
    }
}
