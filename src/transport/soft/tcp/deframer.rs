//! Parsing the byte stream into frames. It does no I/O, and any split of the stream is the same.

use super::{
    framer::RECEIPT_NOTICE,
    terminate::Headers,
    wire::{CRC_SIZE, Sequences, frame_size, header_size, raw_header, trailer_size},
};
use crate::transport::soft::{
    message::{CloseReason, Frame, Op, Sink, TerminateCode},
    span::{ORDERED_TAIL, Span},
};

#[derive(Clone, Copy)]
enum Expecting {
    Header,
    Payload { frame: Frame, done: u32 },
    Trailer { left: usize },
}

#[derive(Clone)]
pub struct Deframer {
    state: Expecting,
    sequences: Sequences,
    /// Then a frame is taken only when it is whole, so a corrupt one places nothing.
    checks_crc: bool,
    /// The key and address of an empty write. See `Framer`.
    announced_end: Option<(u32, u64)>,
    /// The latest frame was not the last of its message.
    has_more_frames: bool,
    /// The writes that are coming end with a read. See `Framer`.
    expects_read: bool,
}

impl Deframer {
    pub fn new(checks_crc: bool) -> Self {
        Self {
            state: Expecting::Header,
            sequences: Sequences::default(),
            checks_crc,
            announced_end: None,
            has_more_frames: false,
            expects_read: false,
        }
    }

    /// Gives `sink` all that it can of `bytes`, and leaves there what must be offered again.
    #[inline]
    pub fn feed(&mut self, bytes: &mut &[u8], sink: &mut impl Sink) -> Result<(), CloseReason> {
        loop {
            self.state = match self.state {
                Expecting::Header => match self.take_header(bytes)? {
                    Some(frame) => Expecting::Payload { frame, done: 0 },
                    None => return Ok(()),
                },
                Expecting::Payload { frame, done: 0 }
                    if let Some((payload, rest)) =
                        bytes.split_at_checked(frame.length as usize) =>
                {
                    // SAFETY: `payload` outlives the copy.
                    sink.take(&frame, unsafe { Span::reading(payload) })?;
                    *bytes = rest;
                    Expecting::Trailer {
                        left: trailer_size(&frame),
                    }
                }
                Expecting::Payload { frame, done } => {
                    let (payload, rest) =
                        bytes.split_at(bytes.len().min((frame.length - done) as usize));
                    if !payload.is_empty() {
                        // SAFETY: `payload` outlives the copy.
                        sink.place(&frame, done, unsafe { Span::reading(payload) })?;
                        *bytes = rest;
                    }
                    let done = done + payload.len() as u32;
                    if done < frame.length {
                        self.state = Expecting::Payload { frame, done };
                        return Ok(());
                    }
                    sink.complete(&frame)?;
                    Expecting::Trailer {
                        left: trailer_size(&frame),
                    }
                }
                Expecting::Trailer { left } if left > bytes.len() => {
                    self.state = Expecting::Trailer {
                        left: left - bytes.len(),
                    };
                    *bytes = &[];
                    return Ok(());
                }
                Expecting::Trailer { left } => {
                    *bytes = &bytes[left..];
                    Expecting::Header
                }
            };
        }
    }

    #[inline]
    fn take_header(&mut self, bytes: &mut &[u8]) -> Result<Option<Frame>, TerminateCode> {
        let Some(mut frame) = self.sequences.decode(bytes)? else {
            return Ok(None);
        };
        if self.checks_crc {
            let whole = bytes.get(..frame_size(&frame));
            let Some((covered, &crc)) = whole.and_then(<[u8]>::split_last_chunk::<CRC_SIZE>) else {
                return Ok(None);
            };
            if crc32c::crc32c(covered) != u32::from_le_bytes(crc) {
                return Err(TerminateCode::CRC);
            }
        }
        *bytes = &bytes[header_size(frame.op)..];
        self.has_more_frames = !frame.last;
        if frame.last {
            self.sequences.advance(frame.op);
        }
        self.expects_read &= frame.op == Op::Write;
        match (frame.op, self.announced_end.take()) {
            (Op::Write, _) if frame.length == 0 => {
                self.expects_read |=
                    (frame.key, frame.address) == (RECEIPT_NOTICE.key, RECEIPT_NOTICE.address);
                self.announced_end = Some((frame.key, frame.address))
            }
            (Op::Write, Some((key, end))) if key == frame.key && !frame.last => {
                let reach = u32::try_from(end.wrapping_sub(frame.address)).unwrap_or(0);
                frame.reach = reach.max(frame.length);
            }
            _ => {}
        }
        Ok(Some(frame))
    }

    /// The headers of the frame that has just been refused. `rest` is what `feed` left.
    #[cold]
    pub fn refused_headers(&self, rest: &[u8]) -> Headers {
        let mut headers = Headers::default();
        match self.state {
            Expecting::Header => headers
                .ddp
                .extend(raw_header(rest).unwrap_or_default().iter().copied()),
            Expecting::Payload { frame, done } => {
                let mut sequences = self.sequences;
                if frame.last {
                    sequences.retreat(frame.op);
                }
                headers.ddp = sequences.encode(&frame);
                if frame.op == Op::ReadRequest && done == 0 {
                    let payload = rest.get(..frame.length as usize);
                    headers.read_request = payload.and_then(|bytes| bytes.try_into().ok());
                }
            }
            Expecting::Trailer { .. } => {}
        }
        headers
    }

    pub fn is_mid_message(&self) -> bool {
        self.has_more_frames || self.expects_read || matches!(self.state, Expecting::Payload { .. })
    }

    /// The frame in progress, how much of it is done, and how much more may be put in place by a
    /// copy that keeps no order.
    #[inline]
    pub fn unordered_part(&self) -> Option<(Frame, u32, usize)> {
        let Expecting::Payload { frame, done } = self.state else {
            return None;
        };
        // The last frame may be shorter than the tail, so each frame's end is held back.
        let held_back = if frame.op == Op::Write {
            ORDERED_TAIL
        } else {
            0
        };
        Some((
            frame,
            done,
            ((frame.length - done) as usize).saturating_sub(held_back),
        ))
    }

    /// That many bytes of `unordered_part` have been put in place.
    pub fn placed(&mut self, count: usize) {
        if let Expecting::Payload { done, .. } = &mut self.state {
            *done += count as u32;
        }
    }
}
