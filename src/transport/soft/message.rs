//! What the engine and its links say to each other: RDMAP's messages, without their framing.

use super::span::{Span, scatter};
use crate::transport::Remote;

/// The place of an empty write or read. Some adapters refuse a key of 0 even there.
pub const NOWHERE: Remote = Remote { address: 0, key: 1 };

/// The numbers are RDMAP's opcodes (RFC 5040 and 7306), without the solicited variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Write = 0,
    ReadRequest = 1,
    ReadResponse = 2,
    Send = 3,
    SendAndInvalidate = 4,
    Terminate = 7,
    Immediate = 8,
    AtomicRequest = 10,
    AtomicResponse = 11,
}

impl Op {
    #[inline(always)]
    pub fn code(self, solicited: bool) -> u8 {
        self as u8
            + match self {
                Self::Send | Self::SendAndInvalidate if solicited => 2,
                Self::Immediate if solicited => 1,
                _ => 0,
            }
    }

    /// The operation, and whether it is solicited.
    #[inline(always)]
    pub fn from_code(code: u8) -> Option<(Self, bool)> {
        Some(match code {
            0 => (Self::Write, false),
            1 => (Self::ReadRequest, false),
            2 => (Self::ReadResponse, false),
            3 | 5 => (Self::Send, code == 5),
            4 | 6 => (Self::SendAndInvalidate, code == 6),
            7 => (Self::Terminate, false),
            8 | 9 => (Self::Immediate, code == 9),
            10 => (Self::AtomicRequest, false),
            11 => (Self::AtomicResponse, false),
            _ => return None,
        })
    }
}

/// A whole message, or the part of one that a frame carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub op: Op,
    pub solicited: bool,
    pub last: bool,
    /// Its sender waits to hear that it has been placed.
    pub is_awaited: bool,
    /// The key of a write or a read response, or the one to invalidate.
    pub key: u32,
    /// Where the payload goes: an address under `key`, or else an offset in the message.
    pub address: u64,
    pub length: u32,
    /// How far the message is known to reach from `address`. At least `length`.
    pub reach: u32,
}

impl Frame {
    #[inline(always)]
    pub fn message(op: Op, Remote { address, key }: Remote, length: u32) -> Self {
        Self {
            op,
            solicited: false,
            last: true,
            is_awaited: false,
            key,
            address,
            length,
            reach: length,
        }
    }

    #[inline(always)]
    pub fn untagged(op: Op, length: u32) -> Self {
        Self::message(op, Remote { address: 0, key: 0 }, length)
    }

    /// The frame that carries this message from `offset`, for `most` bytes or to its end.
    #[inline(always)]
    pub fn part(&self, offset: u32, most: u32) -> Self {
        let reach = self.length - offset;
        let address = self.address.wrapping_add(offset.into());
        Self {
            address,
            length: reach.min(most),
            reach,
            last: reach <= most,
            is_awaited: self.is_awaited && reach <= most,
            ..*self
        }
    }
}

/// Takes a link's frames.
pub trait Sink: Sized {
    /// Tells `each`, in order, where `frame`'s payload goes from byte `done` on. It is asked again
    /// each time that a frame is resumed, for the memory may have been freed since. No span means:
    /// drop it.
    fn target(
        &mut self,
        frame: &Frame,
        done: u32,
        each: impl FnMut(Span),
    ) -> Result<(), CloseReason>;
    /// All of the payload is in place.
    fn complete(&mut self, frame: &Frame) -> Result<(), CloseReason>;

    /// Copies `payload`, which starts at byte `done` of `frame`'s, to where it goes.
    #[inline(always)]
    fn place(&mut self, frame: &Frame, done: u32, payload: Span) -> Result<(), CloseReason> {
        self.target(frame, done, scatter(payload, frame.op == Op::Write))
    }

    /// Takes a frame whose payload is all at hand.
    #[inline(always)]
    fn take(&mut self, frame: &Frame, payload: Span) -> Result<(), CloseReason> {
        self.place(frame, 0, payload)?;
        self.complete(frame)
    }
}

/// How far a link got with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    Done,
    /// Offer it again when there is room. The link remembers its place.
    Blocked,
    /// The peer will copy it from where it is, and has done so once it passes this mark.
    Rendezvous(u64),
}

/// Why a link stopped receiving, when all is well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    Everything,
    /// It stopped to be fair to the others.
    Enough,
}

/// Why a connection cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseReason {
    /// Not until a receive is posted.
    Stalled,
    Closed,
    Lost(&'static str),
    /// The peer's host does not answer.
    Silent,
    /// We found this, and must tell the peer.
    Found(TerminateCode),
    /// The peer told us this.
    Told(TerminateCode),
}

/// The layer, type and code of a Terminate message (RFC 5040, section 4.8).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TerminateCode(pub u16);

impl TerminateCode {
    pub const LOCAL_FAULT: Self = Self(0x0000);
    pub const KEY: Self = Self(0x0100);
    pub const BOUNDS: Self = Self(0x0101);
    pub const RIGHTS: Self = Self(0x0102);
    pub const PD: Self = Self(0x0103);
    pub const CANNOT_INVALIDATE: Self = Self(0x0109);
    pub const VERSION: Self = Self(0x0205);
    pub const OPCODE: Self = Self(0x0206);
    pub const MALFORMED: Self = Self(0x0207);
    pub const QUEUE_NUMBER: Self = Self(0x1201);
    pub const NO_BUFFER: Self = Self(0x1202);
    pub const SEQUENCE: Self = Self(0x1203);
    pub const OFFSET: Self = Self(0x1204);
    pub const TOO_LONG: Self = Self(0x1205);
    pub const CRC: Self = Self(0x2002);
    /// These two are RFC 6581's.
    pub const READ_DEPTH: Self = Self(0x2006);
    pub const READY_MESSAGE: Self = Self(0x2007);

    /// A protection error of RDMAP, or a tagged buffer error of DDP.
    pub fn is_of_access(self) -> bool {
        matches!(self.0 >> 8, 0x01 | 0x11)
    }

    /// "cause; remedy".
    pub fn explanation(self) -> &'static str {
        match self {
            Self::LOCAL_FAULT => {
                "memory that was in use was freed; keep LMRs until their transfers complete"
            }
            Self::BOUNDS | Self(0x1101) => {
                "an RDMA access ran outside its region; check the address and length"
            }
            Self::RIGHTS => "an RDMA access was not allowed; check the region's privileges",
            Self::PD | Self(0x1102) => {
                "an RDMA access named a region of another PZ or endpoint; check the RMR context"
            }
            Self::CANNOT_INVALIDATE => {
                "a send tried to invalidate what is not a bound RMR; check the RMR context"
            }
            Self::TOO_LONG => "a message was longer than its receive; post larger receives",
            Self::NO_BUFFER => {
                "a message found no buffer; post receives first, and fewer reads at once"
            }
            Self::CRC => "a frame failed its CRC; check the network",
            Self::READ_DEPTH => {
                "one side wants more reads at once than the other takes; lower its max_rdma_read_out"
            }
            Self::READY_MESSAGE => {
                "the two sides have no ready message in common; let the adapter take a write or a read"
            }
            _ if self.is_of_access() => {
                "an RDMA access named no region; check the RMR context, and that it is not freed"
            }
            _ => "a frame was not valid iWARP; check what listens or connects there",
        }
    }
}

impl From<TerminateCode> for CloseReason {
    #[inline]
    fn from(code: TerminateCode) -> Self {
        Self::Found(code)
    }
}
