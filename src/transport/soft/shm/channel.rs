//! The layout of the memory that two ends of a connection share. `cm::VERSION` covers it.

use super::{
    doorbell::{Watched, Woken},
    ring::{Apart, ReadPosition, Reader, Writer},
    vm_copy::{SplitCopy, VmCopy},
};
use crate::{
    sys::{Mapping, Private, shared_memory},
    transport::soft::{
        message::{Frame, Op, TerminateCode},
        span::Span,
    },
};
use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc,
        atomic::{
            AtomicU32, AtomicU64,
            Ordering::{Acquire, Relaxed},
        },
    },
};

pub const LINE: usize = 64;
const RINGS_OFFSET: usize = 4096;

/// The size of a connection's rings, which its active end chooses.
#[derive(Clone, Copy)]
pub struct RingSize {
    pub lines: usize,
    /// Of the longest record. The reader copies one while the writer copies the next, but each
    /// costs it a cache miss or two that nothing hides.
    pub record_lines: usize,
}

impl RingSize {
    pub const SMALL: Self = Self {
        lines: 704,
        record_lines: 64,
    };
    pub const LARGE: Self = Self {
        lines: 4096,
        record_lines: 512,
    };

    const fn bytes(self) -> usize {
        (self.lines + self.record_lines) * LINE
    }

    pub const fn file_size(self) -> usize {
        RINGS_OFFSET + 2 * self.bytes()
    }
}

const LAST: u32 = 1 << 8;
/// The payload is the address of the data, in the writer's memory.
const RENDEZVOUS: u32 = 1 << 9;
const AWAITED: u32 = 1 << 10;
/// The next record is at the start of the ring.
const ENDS_LAP: u32 = 1 << 11;

/// What one end says about itself. Valid when zeroed.
#[repr(C, align(128))]
pub struct Side {
    pub pd: AtomicU32,
    pub connection: AtomicU32,
    pub doorbell_index: AtomicU32,
    /// It can copy to and from the other end's memory.
    pub reaches_peer: AtomicU32,
    /// Where this very struct is mapped in its process, for the other end to test its reach.
    pub address: AtomicU64,
    pub salt: AtomicU64,
    pub watched: Watched,
    pub woken: Woken,
    /// 0 while it is open.
    pub close_status: AtomicU32,
    /// 0 until its process calls `exit`.
    pub exit: AtomicU32,
    /// Of the ring that it reads.
    pub progress: ReadPosition,
    /// Its copying to or from the other end.
    pub vm_copy: VmCopy,
    /// A copy into its memory that it asks the other end to make.
    pub split_copy: SplitCopy,
    /// The sizes of large message that it would rather take through the ring.
    pub ring_sizes: Apart<AtomicU32>,
}

#[repr(C)]
pub struct Header {
    pub stamp: AtomicU64,
    kind: AtomicU32,
    length: AtomicU32,
    key: AtomicU32,
    reach: AtomicU32,
    address: AtomicU64,
}

/// A record's operation and flags.
#[derive(Clone, Copy)]
pub struct RecordKind(u32);

impl RecordKind {
    #[inline(always)]
    pub fn ends_lap(self) -> bool {
        self.0 & ENDS_LAP != 0
    }

    /// Itself, if it ends an `op` that is in the ring, in a form that the compiler can fold.
    #[inline(always)]
    pub fn if_last_of(self, op: Op) -> Option<Self> {
        let last = u32::from(op.code(false)) | LAST;
        (self.0 & !AWAITED == last).then_some(Self(last | self.0 & AWAITED))
    }
}

impl Header {
    #[inline(always)]
    pub fn store(&self, frame: &Frame, rendezvous: bool, ends_lap: bool) {
        let flags = if ends_lap { ENDS_LAP } else { 0 }
            | if frame.last { LAST } else { 0 }
            | if rendezvous { RENDEZVOUS } else { 0 }
            | if frame.is_awaited { AWAITED } else { 0 };
        self.kind
            .store(u32::from(frame.op.code(frame.solicited)) | flags, Relaxed);
        self.length.store(frame.length, Relaxed);
        self.key.store(frame.key, Relaxed);
        self.reach.store(frame.reach, Relaxed);
        self.address.store(frame.address, Relaxed);
    }

    #[inline(always)]
    pub fn kind(&self) -> RecordKind {
        RecordKind(self.kind.load(Relaxed))
    }

    /// The frame, and whether it is a rendezvous. Each field is read once, for the peer could change it.
    #[inline(always)]
    pub fn load(
        &self,
        RecordKind(kind): RecordKind,
        room: Span,
    ) -> Result<(Frame, bool), TerminateCode> {
        let length = self.length.load(Relaxed);
        let (op, solicited) = Op::from_code(kind as u8).ok_or(TerminateCode::OPCODE)?;
        if kind & RENDEZVOUS == 0 && length as usize > room.length() {
            return Err(TerminateCode::MALFORMED);
        }
        let (key, address) = (self.key.load(Relaxed), self.address.load(Relaxed));
        let reach = self.reach.load(Relaxed).max(length);
        Ok((
            Frame {
                op,
                solicited,
                last: kind & LAST != 0,
                is_awaited: kind & AWAITED != 0,
                key,
                address,
                length,
                reach,
            },
            kind & RENDEZVOUS != 0,
        ))
    }
}

/// How many lines a record takes whose payload has that many bytes.
#[inline(always)]
pub fn lines_for(payload: usize) -> usize {
    (size_of::<Header>() + payload).div_ceil(LINE)
}

/// One end's view of the memory.
#[derive(Clone)]
pub struct Channel {
    _mapping: Arc<Mapping>,
    ours: End,
    theirs: End,
    ring_lines: usize,
    record_payload: u32,
}

/// The parts of the mapping that one end writes.
#[derive(Clone)]
struct End {
    side: *const Side,
    ring: *mut u8,
}

// SAFETY: the pointers are into the mapping, which belongs to the process.
unsafe impl Send for Channel {}
// SAFETY: as above, and it hands out only atomics and spans.
unsafe impl Sync for Channel {}

impl Channel {
    /// For the active end. Returns it with the file for the passive end.
    pub fn create(size: RingSize) -> io::Result<(Self, Private<OwnedFd>)> {
        let file = shared_memory("dapl-connection", size.file_size(), size.file_size())?;
        Ok((Self::map(&file, size, [0, 1])?, file))
    }

    pub fn join(file: impl AsFd) -> io::Result<Self> {
        let size = match rustix::fs::fstat(&file)?.st_size as usize {
            bytes if bytes == RingSize::LARGE.file_size() => RingSize::LARGE,
            _ => RingSize::SMALL,
        };
        Self::map(file, size, [1, 0])
    }

    fn map(file: impl AsFd, size: RingSize, ends: [usize; 2]) -> io::Result<Self> {
        const { assert!(2 * size_of::<Side>() <= RINGS_OFFSET) };
        let bytes = size.file_size();
        let mapping = Mapping::shared(file, bytes..=bytes, bytes)?;
        let [ours, theirs] = ends.map(|end| End {
            side: mapping.start().cast::<Side>().wrapping_add(end),
            ring: mapping
                .start()
                .wrapping_add(RINGS_OFFSET + end * size.bytes()),
        });
        Ok(Self {
            _mapping: Arc::new(mapping),
            ours,
            theirs,
            ring_lines: size.lines,
            record_payload: (size.record_lines * LINE - size_of::<Header>()) as u32,
        })
    }

    /// The only ones to be used with it. Both ends have been introduced.
    pub fn cursors(&self) -> (Writer, Reader) {
        (
            Writer::new(self.ours().salt.load(Acquire), self.ring_lines),
            Reader::new(self.theirs().salt.load(Acquire), self.ring_lines),
        )
    }

    #[inline(always)]
    pub fn record_payload(&self) -> u32 {
        self.record_payload
    }

    #[inline(always)]
    pub fn ours(&self) -> &Side {
        self.ours.side()
    }

    #[inline(always)]
    pub fn theirs(&self) -> &Side {
        self.theirs.side()
    }

    /// The header of the next record to write, and the room after it.
    #[inline(always)]
    pub fn outgoing(&self, writer: &Writer) -> (&Header, Span) {
        // SAFETY: the writer is from `cursors`.
        unsafe { self.ours.record(writer.line(), self.record_payload) }
    }

    #[inline(always)]
    pub fn incoming(&self, reader: &Reader) -> (&Header, Span) {
        // SAFETY: the reader is from `cursors`.
        unsafe { self.theirs.record(reader.line(), self.record_payload) }
    }
}

impl End {
    #[inline(always)]
    fn side(&self) -> &Side {
        // SAFETY: it is aligned and inside the channel's mapping, and holds only atomics.
        unsafe { &*self.side }
    }

    /// # Safety
    /// `line` is in the ring, and `payload` is that of its longest record.
    #[inline(always)]
    unsafe fn record(&self, line: usize, payload: u32) -> (&Header, Span) {
        // SAFETY: the slack after a ring keeps the longest record inside the mapping. A header
        // holds only atomics, and a payload is only ever copied.
        unsafe {
            let header = self.ring.add(line * LINE).cast::<Header>();
            let room = header.add(1).expose_provenance();
            (&*header, Span::new(room, payload as usize))
        }
    }
}
