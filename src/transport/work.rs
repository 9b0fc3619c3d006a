//! Posted work and its completions, as they cross the seam.

use crate::abi::*;

/// A range of registered memory. It has the layout of `DAT_LMR_TRIPLET` and of `ibv_sge`.
/// It is packed, so that a consumer's unaligned list can be used where it is.
#[repr(C, packed)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

/// What a peer, or a local transfer, may do to memory. Local reading is always allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access(pub u32);

impl Access {
    pub const LOCAL_READ: Self = Self(0);
    pub const LOCAL_WRITE: Self = Self(DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
    pub const REMOTE_READ: Self = Self(DAT_MEM_PRIV_REMOTE_READ_FLAG);
    pub const REMOTE_WRITE: Self = Self(DAT_MEM_PRIV_REMOTE_WRITE_FLAG);
    pub const REMOTE_ATOMIC: Self = Self(DAT_IB_MEM_PRIV_REMOTE_ATOMIC);

    #[inline]
    pub fn allow(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }
}

/// Memory to register, or to bind a window to.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// For a window, an address as its region's segments give them.
    pub address: u64,
    pub length: u64,
    pub access: Access,
    /// Addresses count from 0 at its first byte.
    pub zero_based: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Opcode {
    Send,
    /// A send that also revokes this key at the peer.
    SendAndInvalidate(u32),
    Write(Remote),
    /// A write that also consumes a receive. The value is never byte-swapped.
    WriteWithImmediate(Remote, u32),
    Read(Remote),
    FetchAndAdd(Remote, u64),
    CompareAndSwap {
        remote: Remote,
        compare: u64,
        swap: u64,
    },
}

/// What every entry of a send queue carries.
#[derive(Clone, Copy, Debug)]
pub struct WrHeader {
    pub wr_id: WrId,
    /// If not, success may go unreported: a later completion implies it.
    pub signalled: bool,
    /// The consumer will see it complete, and so must be able to count on every write up to it
    /// being in the peer's memory.
    pub reported: bool,
    pub solicited: bool,
    /// It starts only after earlier reads and atomics have finished.
    pub fenced: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct SendWr<'a> {
    pub header: WrHeader,
    pub opcode: Opcode,
    pub segments: &'a [Sge],
    /// The sum of the segments' lengths.
    pub length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posted {
    Queued,
    /// It has succeeded, and no completion will be reported. All before it have been collected.
    Done,
}

/// The newest request of a queue that is still outstanding.
#[derive(Clone, Copy, Debug)]
pub struct LastWr {
    pub wr_id: WrId,
    /// If not, only its own completion shows that it succeeded.
    pub suppressed: bool,
}

/// Why a post was refused. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostError {
    /// A segment is not inside a region that allows this use.
    BadSegment,
    /// The driver's `errno`.
    Driver(i32),
}

/// Which queue a post went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WqType {
    Send = 0,
    Recv = 1,
    Srq = 2,
    /// A transport's own work, whose completions it keeps to itself.
    Internal = 3,
}

/// Names a post by its queue's type, its context and a serial number, never by a pointer, so a
/// completion that outlives its endpoint is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrId(pub u64);

impl WrId {
    /// Contexts are below this.
    pub const CONTEXTS: usize = 1 << 22;
    const SERIAL_SHIFT: u32 = 24;

    #[inline]
    pub const fn new(wq_type: WqType, context: usize, serial: u64) -> Self {
        Self(serial << Self::SERIAL_SHIFT | (context as u64) << 2 | wq_type as u64)
    }

    #[inline]
    pub fn wq_type(self) -> WqType {
        match self.0 & 3 {
            0 => WqType::Send,
            1 => WqType::Recv,
            2 => WqType::Srq,
            _ => WqType::Internal,
        }
    }

    #[inline]
    pub fn context(self) -> usize {
        (self.0 >> 2) as usize % Self::CONTEXTS
    }

    #[inline]
    pub fn serial(self) -> u64 {
        self.0 >> Self::SERIAL_SHIFT
    }

    /// The id of the post `count` later in the same queue.
    #[inline]
    pub fn after(self, count: usize) -> Self {
        Self(self.0.wrapping_add((count as u64) << Self::SERIAL_SHIFT))
    }

    /// How many posts later than `earlier` this one is.
    #[inline]
    pub fn since(self, earlier: Self) -> usize {
        (self.0.wrapping_sub(earlier.0) >> Self::SERIAL_SHIFT) as usize
    }
}

/// What came with a received message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecvOpcode {
    Send,
    SendWithImmediate(u32),
    WriteWithImmediate(u32),
    Invalidated(u32),
}

/// The end of a post. Those of one queue come in order.
#[derive(Clone, Copy, Debug)]
pub struct Wc {
    pub wr_id: WrId,
    pub status: DAT_DTO_COMPLETION_STATUS,
    /// This and the next two matter only for a receive that succeeded.
    pub length: u32,
    pub opcode: RecvOpcode,
    pub solicited: bool,
    /// For `WqType::Srq`, what `Transport::qp_num` gives for the queue that took it.
    pub qp_num: u32,
}

impl Wc {
    #[inline]
    pub fn plain(wr_id: WrId, status: DAT_DTO_COMPLETION_STATUS) -> Self {
        Self {
            wr_id,
            status,
            length: 0,
            opcode: RecvOpcode::Send,
            solicited: false,
            qp_num: 0,
        }
    }
}
