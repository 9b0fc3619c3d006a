//! The layout of an iWARP frame: MPA's length, DDP's and RDMAP's header, payload, padding, CRC.

use crate::transport::soft::message::{Frame, Op, TerminateCode};
use arrayvec::ArrayVec;
use zerocopy::{
    FromBytes, Immutable, IntoBytes,
    big_endian::{U16, U32, U64},
    transmute,
};

const TAGGED_HEADER: usize = size_of::<Header<U64>>();
pub const LONGEST_HEADER: usize = size_of::<Header<Untagged>>();
pub const CRC_SIZE: usize = 4;
pub const LONGEST_TRAILER: usize = 3 + CRC_SIZE;
pub const LONGEST_FRAME: usize = 2 + u16::MAX as usize + LONGEST_TRAILER;
/// MPA lets us send 64,768 bytes with the header. This is what is left, in whole cache lines.
pub const LONGEST_PAYLOAD: u32 = 64_704;

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const DDP_VERSION: u8 = 0x01;
const RDMAP_VERSION: u8 = 0x40;

/// What every frame starts with.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Control {
    /// Of what follows it, without the trailer.
    length: U16,
    ddp: u8,
    rdmap: u8,
}

/// A tagged frame's place is an address.
#[repr(C, packed)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Header<Place> {
    control: Control,
    key: U32,
    place: Place,
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Untagged {
    queue: U32,
    sequence: U32,
    offset: U32,
}

/// The next message number of each of DDP's untagged queues.
#[derive(Clone, Copy)]
pub struct Sequences([u32; 4]);

impl Default for Sequences {
    fn default() -> Self {
        Self([1; 4])
    }
}

/// `None` for a tagged message.
#[inline]
fn queue_of(op: Op) -> Option<usize> {
    match op {
        Op::Write | Op::ReadResponse => None,
        Op::Send | Op::SendAndInvalidate | Op::Immediate => Some(0),
        Op::ReadRequest | Op::AtomicRequest => Some(1),
        Op::Terminate => Some(2),
        Op::AtomicResponse => Some(3),
    }
}

#[inline]
pub fn header_size(op: Op) -> usize {
    if queue_of(op).is_some() {
        LONGEST_HEADER
    } else {
        TAGGED_HEADER
    }
}

/// Headers are whole words, so the padding depends on the payload alone.
#[inline]
pub fn trailer_size(frame: &Frame) -> usize {
    (frame.length.wrapping_neg() % 4) as usize + CRC_SIZE
}

#[inline]
pub fn frame_size(frame: &Frame) -> usize {
    header_size(frame.op) + frame.length as usize + trailer_size(frame)
}

/// The length and the DDP header that start `bytes`, whatever else is wrong with them.
pub fn raw_header(bytes: &[u8]) -> Option<&[u8]> {
    let (control, _) = Control::read_from_prefix(bytes).ok()?;
    bytes.get(
        ..match control.ddp & TAGGED {
            0 => LONGEST_HEADER,
            _ => TAGGED_HEADER,
        },
    )
}

impl Sequences {
    /// To be called once a message is finished.
    #[inline]
    pub fn advance(&mut self, op: Op) {
        if let Some(queue) = queue_of(op) {
            self.0[queue] = self.0[queue].wrapping_add(1);
        }
    }

    /// Undoes `advance`.
    pub fn retreat(&mut self, op: Op) {
        if let Some(queue) = queue_of(op) {
            self.0[queue] = self.0[queue].wrapping_sub(1);
        }
    }

    #[inline]
    pub fn encode(&self, frame: &Frame) -> ArrayVec<u8, LONGEST_HEADER> {
        let (size, queue) = (header_size(frame.op), queue_of(frame.op));
        let control = Control {
            length: ((size - 2) as u16 + frame.length as u16).into(),
            ddp: DDP_VERSION
                | if queue.is_none() { TAGGED } else { 0 }
                | if frame.last { LAST } else { 0 },
            rdmap: RDMAP_VERSION | frame.op.code(frame.solicited),
        };
        let (key, mut bytes) = (frame.key.into(), [0; LONGEST_HEADER]);
        match queue {
            None => {
                let place = U64::new(frame.address);
                bytes[..TAGGED_HEADER].copy_from_slice(
                    Header {
                        control,
                        key,
                        place,
                    }
                    .as_bytes(),
                );
            }
            Some(queue) => {
                let place = Untagged {
                    queue: (queue as u32).into(),
                    sequence: self.0[queue].into(),
                    offset: (frame.address as u32).into(),
                };
                bytes = transmute!(Header {
                    control,
                    key,
                    place
                });
            }
        }
        let mut header = ArrayVec::from(bytes);
        header.truncate(size);
        header
    }

    /// The frame whose header starts `bytes`, or `None` until all of the header is there.
    #[inline]
    pub fn decode(&self, bytes: &[u8]) -> Result<Option<Frame>, TerminateCode> {
        let Ok((Control { length, ddp, rdmap }, _)) = Control::read_from_prefix(bytes) else {
            return Ok(None);
        };
        if ddp & 0x03 != DDP_VERSION || rdmap & 0xc0 != RDMAP_VERSION {
            return Err(TerminateCode::VERSION);
        }
        let (op, solicited) = Op::from_code(rdmap & 0x0f).ok_or(TerminateCode::OPCODE)?;
        let (size, queue) = (header_size(op), queue_of(op));
        if queue.is_none() != (ddp & TAGGED != 0) {
            return Err(TerminateCode::OPCODE);
        }
        let length = u32::from(length.get())
            .checked_sub(size as u32 - 2)
            .ok_or(TerminateCode::MALFORMED)?;
        let (key, address) = match queue {
            None if let Ok((header, _)) = Header::<U64>::read_from_prefix(bytes) => {
                (header.key, header.place.get())
            }
            Some(queue)
                if let Ok((Header { key, place, .. }, _)) =
                    Header::<Untagged>::read_from_prefix(bytes) =>
            {
                if place.queue != queue as u32 {
                    return Err(TerminateCode::QUEUE_NUMBER);
                }
                // Whatever its number, a Terminate is better heard than refused.
                if place.sequence != self.0[queue] && op != Op::Terminate {
                    return Err(TerminateCode::SEQUENCE);
                }
                (key, place.offset.get().into())
            }
            _ => return Ok(None),
        };
        Ok(Some(Frame {
            op,
            solicited,
            last: ddp & LAST != 0,
            is_awaited: false,
            key: key.get(),
            address,
            length,
            reach: length,
        }))
    }
}
