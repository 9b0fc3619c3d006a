//! The layout of the memory that two ends of a connection share. `cm::VERSION` covers it.

use super::{
    doorbell::{Watched, Woken},
    ring::{ReadPosition, Reader, Writer},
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
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
};

pub const LINE: usize = 64;
pub const RING_LINES: usize = 704;
/// Short enough that the reader copies one record while the writer copies the next.
const RECORD_LINES: usize = 64;
pub const RECORD_PAYLOAD: u32 = (RECORD_LINES * LINE - size_of::<Header>()) as u32;

const RINGS_OFFSET: usize = 4096;
const RING_SIZE: usize = (RING_LINES + RECORD_LINES) * LINE;
const SIZE: usize = RINGS_OFFSET + 2 * RING_SIZE;

const LAST: u32 = 1 << 8;
/// The payload is the address of the data, in the writer's memory.
const RENDEZVOUS: u32 = 1 << 9;
const AWAITED: u32 = 1 << 10;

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
    /// Itself, if it ends an `op` that is in the ring, in a form that the compiler can fold.
    #[inline(always)]
    pub fn if_last_of(self, op: Op) -> Option<Self> {
        let last = u32::from(op.code(false)) | LAST;
        (self.0 & !AWAITED == last).then_some(Self(last | self.0 & AWAITED))
    }
}

impl Header {
    #[inline(always)]
    pub fn store(&self, frame: &Frame, rendezvous: bool) {
        let flags = if frame.last { LAST } else { 0 }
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
    pub fn load(&self, RecordKind(kind): RecordKind) -> Result<(Frame, bool), TerminateCode> {
        let length = self.length.load(Relaxed);
        let (op, solicited) = Op::from_code(kind as u8).ok_or(TerminateCode::OPCODE)?;
        if kind & RENDEZVOUS == 0 && length > RECORD_PAYLOAD {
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
    pub const FILE_SIZE: usize = SIZE;

    /// For the active end. Returns it with the file for the passive end.
    pub fn create() -> io::Result<(Self, Private<OwnedFd>)> {
        let file = shared_memory("dapl-connection", SIZE)?;
        Ok((Self::map(&file, [0, 1])?, file))
    }

    pub fn join(file: impl AsFd) -> io::Result<Self> {
        Self::map(file, [1, 0])
    }

    fn map(file: impl AsFd, ends: [usize; 2]) -> io::Result<Self> {
        const { assert!(2 * size_of::<Side>() <= RINGS_OFFSET) };
        let mapping = Mapping::shared(file, SIZE..=SIZE, SIZE)?;
        let [ours, theirs] = ends.map(|end| End {
            side: mapping.start().cast::<Side>().wrapping_add(end),
            ring: mapping.start().wrapping_add(RINGS_OFFSET + end * RING_SIZE),
        });
        Ok(Self {
            _mapping: Arc::new(mapping),
            ours,
            theirs,
        })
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
    pub fn outgoing(&self, writer: &Writer<RING_LINES>) -> (&Header, Span) {
        // SAFETY: a writer's line is below its `LINES`.
        unsafe { self.ours.record(writer.line()) }
    }

    #[inline(always)]
    pub fn incoming(&self, reader: &Reader<RING_LINES>) -> (&Header, Span) {
        // SAFETY: a reader's line is below its `LINES`.
        unsafe { self.theirs.record(reader.line()) }
    }
}

impl End {
    #[inline(always)]
    fn side(&self) -> &Side {
        // SAFETY: it is aligned and inside the channel's mapping, and holds only atomics.
        unsafe { &*self.side }
    }

    /// # Safety
    /// `line` is below `RING_LINES`.
    #[inline(always)]
    unsafe fn record(&self, line: usize) -> (&Header, Span) {
        // SAFETY: the slack after a ring keeps the longest record inside the mapping. A header
        // holds only atomics, and a payload is only ever copied.
        unsafe {
            let header = self.ring.add(line * LINE).cast::<Header>();
            let room = header.add(1).expose_provenance();
            (&*header, Span::new(room, RECORD_PAYLOAD as usize))
        }
    }
}
