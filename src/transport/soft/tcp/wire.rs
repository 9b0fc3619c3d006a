//! The layout of an iWARP frame: MPA's length, DDP's and RDMAP's header, payload, padding, CRC.

use crate::transport::soft::message::{Frame, Op, TerminateCode};
use arrayvec::ArrayVec;

const TAGGED_HEADER: usize = 16;
pub const LONGEST_HEADER: usize = 20;
pub const CRC_SIZE: usize = 4;
pub const LONGEST_TRAILER: usize = 3 + CRC_SIZE;
pub const LONGEST_FRAME: usize = 2 + u16::MAX as usize + LONGEST_TRAILER;
/// The most that a frame can carry, rounded down to whole cache lines.
pub const LONGEST_PAYLOAD: u32 = 65_472;

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const DDP_VERSION: u8 = 0x01;
const RDMAP_VERSION: u8 = 0x40;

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

impl Sequences {
    /// To be called once a message is finished.
    #[inline]
    pub fn advance(&mut self, op: Op) {
        if let Some(queue) = queue_of(op) {
            self.0[queue] = self.0[queue].wrapping_add(1);
        }
    }

    #[inline]
    pub fn encode(&self, frame: &Frame) -> ArrayVec<u8, LONGEST_HEADER> {
        let (size, queue) = (header_size(frame.op), queue_of(frame.op));
        let mut header = [0; LONGEST_HEADER];
        header[..2].copy_from_slice(&((size - 2) as u16 + frame.length as u16).to_be_bytes());
        header[2] = DDP_VERSION
            | if queue.is_none() { TAGGED } else { 0 }
            | if frame.last { LAST } else { 0 };
        header[3] = RDMAP_VERSION | frame.op.code(frame.solicited);
        header[4..8].copy_from_slice(&frame.key.to_be_bytes());
        match queue {
            None => header[8..16].copy_from_slice(&frame.address.to_be_bytes()),
            Some(queue) => {
                header[8..12].copy_from_slice(&(queue as u32).to_be_bytes());
                header[12..16].copy_from_slice(&self.0[queue].to_be_bytes());
                header[16..].copy_from_slice(&(frame.address as u32).to_be_bytes());
            }
        }
        let mut header = ArrayVec::from(header);
        header.truncate(size);
        header
    }

    /// The frame whose header starts `bytes`, or `None` until all of the header is there.
    #[inline]
    pub fn decode(&self, bytes: &[u8]) -> Result<Option<Frame>, TerminateCode> {
        let Some(&[high, low, ddp, rdmap]) = bytes.first_chunk() else {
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
        let length = u32::from(u16::from_be_bytes([high, low]))
            .checked_sub(size as u32 - 2)
            .ok_or(TerminateCode::MALFORMED)?;
        let Some(header) = bytes.get(..size) else {
            return Ok(None);
        };
        let word = |index: usize| u32::from_be_bytes(header.as_chunks().0[index]);
        let address = match queue {
            None => u64::from(word(2)) << 32 | u64::from(word(3)),
            Some(queue) if word(2) != queue as u32 => return Err(TerminateCode::QUEUE_NUMBER),
            // Whatever its number, a Terminate is better heard than refused.
            Some(queue) if word(3) != self.0[queue] && op != Op::Terminate => {
                return Err(TerminateCode::SEQUENCE);
            }
            Some(_) => word(4).into(),
        };
        Ok(Some(Frame {
            op,
            solicited,
            last: ddp & LAST != 0,
            is_awaited: false,
            key: word(1),
            address,
            length,
            reach: length,
        }))
    }
}
