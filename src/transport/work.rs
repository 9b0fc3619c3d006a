//! Posted work and its completions, as they cross the seam.

use super::ConnId;
use crate::abi::*;

/// A received datagram starts this far into its buffer, behind the room for a global route header.
pub const GRH_BYTES: u32 = 40;

/// A scatter/gather element: a range of registered memory, laid out as `DAT_LMR_TRIPLET` and `ibv_sge`.
/// It is packed, so that a consumer's unaligned list can be used where it is.
#[repr(C, packed)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Sge {
    /// Of its first byte.
    pub address: u64,
    /// In bytes.
    pub length: u32,
    /// The local key of its region.
    pub key: u32,
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    /// As the peer's region or window counts.
    pub address: u64,
    /// The remote key of that region or window.
    pub key: u32,
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    /// The handshake that made the address handle.
    pub ah: ConnId,
    /// Any UD queue pair of that peer's.
    pub qp_num: u32,
}

/// What a request does.
#[derive(Clone, Copy, Debug)]
pub enum Opcode {
    /// Fills the peer's oldest receive.
    Send,
    /// A send that also revokes this key at the peer.
    SendAndInvalidate(u32),
    /// A send of at most the MTU, which is lost if it finds no receive.
    Datagram(Destination),
    /// An RDMA write to this place.
    Write(Remote),
    /// A write that also consumes a receive. The value is never byte-swapped.
    WriteWithImmediate(Remote, u32),
    /// An RDMA read from this place.
    Read(Remote),
    /// Adds the value to the word at this place, and fetches what it held.
    FetchAndAdd(Remote, u64),
    /// Replaces a word if it holds what is expected, and fetches what it held.
    CompareAndSwap {
        /// The word.
        remote: Remote,
        /// What is expected.
        compare: u64,
        /// What replaces it.
        swap: u64,
    },
}

bitflags::bitflags! {
    /// The first three are `ibv_send_flags`, bit for bit.
    #[derive(Clone, Copy, Debug)]
    pub struct SendFlags: u32 {
        /// It starts only after earlier reads and atomics have finished.
        const FENCE = 1;
        /// If not, success may go unreported: a later completion implies it.
        const SIGNALED = 2;
        /// It wakes a peer that waits only for such messages.
        const SOLICITED = 4;
        /// The consumer will see it complete, and so must be able to count on every write up to it
        /// being in the peer's memory.
        const REPORTED = 16;
    }
}

/// What every entry of a send queue carries.
#[derive(Clone, Copy, Debug)]
pub struct WrHeader {
    /// Comes back in its completion.
    pub wr_id: WrId,
    /// How it is ordered and reported.
    pub flags: SendFlags,
}

impl WrHeader {
    /// Whether `flag` is set.
    #[inline(always)]
    pub fn has(&self, flag: SendFlags) -> bool {
        self.flags.contains(flag)
    }
}

/// A work request for a send queue.
#[derive(Clone, Copy, Debug)]
pub struct SendWr<'a> {
    /// Its id and flags.
    pub header: WrHeader,
    /// What it does.
    pub opcode: Opcode,
    /// Its local memory.
    pub segments: &'a [Sge],
    /// The sum of the segments' lengths.
    pub length: u32,
}

/// What has become of a request that was posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posted {
    /// It will complete later.
    Queued,
    /// It has succeeded, and no completion will be reported. All before it have been collected.
    Done,
}

/// The newest request of a queue that is still outstanding.
#[derive(Clone, Copy, Debug)]
pub struct LastWr {
    /// Its id.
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
    /// A queue pair's send queue.
    Send = 0,
    /// A queue pair's receive queue.
    Recv = 1,
    /// A shared receive queue.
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

    /// The id of a post.
    #[inline]
    pub const fn new(wq_type: WqType, context: usize, serial: u64) -> Self {
        Self(serial << Self::SERIAL_SHIFT | (context as u64) << 2 | wq_type as u64)
    }

    /// Which kind of queue it went to.
    #[inline]
    pub fn wq_type(self) -> WqType {
        match self.0 & 3 {
            0 => WqType::Send,
            1 => WqType::Recv,
            2 => WqType::Srq,
            _ => WqType::Internal,
        }
    }

    /// The index of its endpoint or SRQ.
    #[inline]
    pub fn context(self) -> usize {
        (self.0 >> 2) as usize % Self::CONTEXTS
    }

    /// Its place among its queue's posts.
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
    /// Nothing but its data.
    Send,
    /// Its data, and this value.
    SendWithImmediate(u32),
    /// This value. The data was an RDMA write.
    WriteWithImmediate(u32),
    /// Its data, and the revoking of this key.
    Invalidated(u32),
}

/// A work completion: the end of a post. Those of one queue come in order.
#[derive(Clone, Copy, Debug)]
pub struct Wc {
    /// The post that has ended.
    pub wr_id: WrId,
    /// How it ended.
    pub status: DAT_DTO_COMPLETION_STATUS,
    /// This and the next two matter only for a receive that succeeded.
    pub length: u32,
    /// What came with the message.
    pub opcode: RecvOpcode,
    /// Its sender asked to wake us.
    pub solicited: bool,
    /// For `WqType::Srq`, what `QpOps::qp_num` gives for the queue that took it.
    pub qp_num: u32,
}

impl Wc {
    /// Whether it is a success that brings nothing but a length.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.status == DAT_DTO_SUCCESS && self.opcode == RecvOpcode::Send
    }

    /// One that brings nothing but its status.
    #[inline]
    pub fn new(wr_id: WrId, status: DAT_DTO_COMPLETION_STATUS) -> Self {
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
