//! Work requests. Posting fills only the fields that the operation uses.

use super::{
    device::Device,
    owned::{Owned, blank, check},
    qp::Qp,
    receipts::ReceiptRead,
    srq::Srq,
};
use crate::sys::rdma::ibv::{ibv_wr_opcode::*, *};
use crate::{
    sys::NoCancel,
    transport::{
        MAX_SEGMENTS, Opcode, PostError, QpType, Remote, SendFlags, SendWr, Sge, WqType, WrHeader,
        WrId,
    },
};
use arrayvec::ArrayVec;
use ibv_send_flags as Flags;
use std::{
    ffi::c_int,
    io,
    mem::{MaybeUninit, offset_of},
    ptr::null_mut,
};

pub type PostSend =
    unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int;
pub type PostRecv<Target> =
    unsafe extern "C" fn(*mut Target, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int;

const _: () = assert!(
    size_of::<Sge>() == size_of::<ibv_sge>()
        && offset_of!(Sge, length) == offset_of!(ibv_sge, length)
        && offset_of!(Sge, key) == offset_of!(ibv_sge, lkey)
);

const _: () = assert!(
    SendFlags::FENCE.bits() == Flags::IBV_SEND_FENCE.0
        && SendFlags::SIGNALED.bits() == Flags::IBV_SEND_SIGNALED.0
        && SendFlags::SOLICITED.bits() == Flags::IBV_SEND_SOLICITED.0
);

/// The transport's own work requests.
#[derive(Clone, Copy)]
pub enum InternalWr {
    /// Follows the last request of a graceful disconnect.
    Finished,
    /// Follows the last request of a queue pair that is about to enter the error state.
    Marker,
    /// Precedes the bind of a window that is still bound.
    Invalidation,
    /// Follows a write on iWARP.
    Receipt,
    /// Shows whether the peer of an idle connection is still there. iWARP has none.
    Probe,
}

impl InternalWr {
    pub fn wr_id(self) -> WrId {
        WrId::new(WqType::Internal, 0, self as u64)
    }

    pub fn header(self) -> WrHeader {
        WrHeader {
            wr_id: self.wr_id(),
            flags: SendFlags::SIGNALED,
        }
    }
}

#[inline(always)]
pub fn send_flags(header: WrHeader) -> u32 {
    header.flags.bits() & !SendFlags::REPORTED.bits()
}

#[inline(always)]
fn rdma(remote: Remote) -> rdma_t {
    rdma_t {
        remote_addr: remote.address,
        rkey: remote.key,
    }
}

#[inline(always)]
fn atomic(remote: Remote, compare_add: u64, swap: u64) -> atomic_t {
    atomic_t {
        remote_addr: remote.address,
        compare_add,
        swap,
        rkey: remote.key,
    }
}

#[inline(always)]
fn error_of(status: c_int) -> Result<(), PostError> {
    #[cold]
    #[inline(never)]
    fn errno_of(status: c_int) -> i32 {
        let error = check(status).err();
        error.and_then(|error| error.raw_os_error()).unwrap_or(0)
    }
    match status {
        0 => Ok(()),
        _ => Err(PostError::Driver(errno_of(status))),
    }
}

/// Some drivers read a first segment whatever the count.
#[inline(always)]
pub fn list_of(segments: &[Sge]) -> *mut ibv_sge {
    static EMPTY: Sge = Sge {
        address: 0,
        length: 0,
        key: 0,
    };
    match segments {
        [] => (&raw const EMPTY).cast_mut().cast(),
        _ => segments.as_ptr().cast_mut().cast(),
    }
}

/// An empty segment means 2 GiB to some adapters, and among others it crashes Soft-iWARP's kernel.
#[inline(always)]
fn has_gaps(segments: &[Sge]) -> bool {
    segments.iter().any(|segment| segment.length == 0)
}

pub fn without_gaps(segments: &[Sge]) -> ArrayVec<Sge, MAX_SEGMENTS> {
    let filled = segments.iter().filter(|segment| segment.length != 0);
    filled.copied().collect()
}

impl Qp {
    /// Some drivers refuse a post when the connection has just ended.
    #[cold]
    pub(super) fn excuses(&self, side: WqType, error: PostError) -> bool {
        if side == WqType::Send && self.qp_type == QpType::Ud {
            return false;
        }
        let _no_cancel = NoCancel::begin();
        let has_ended = error == PostError::Driver(libc::ENOTCONN) || self.handle.has_stopped();
        if has_ended && side == WqType::Send {
            self.has_dropped.set(true);
        }
        has_ended
    }

    /// As `try_post`, for any segments, and with no error where the connection has ended.
    pub(super) fn post(&self, request: SendWr<'_>, inline_limit: u32) -> Result<(), PostError> {
        let filled;
        let mut segments = request.segments;
        if segments.len() > 1 && has_gaps(segments) {
            filled = without_gaps(segments);
            segments = &filled;
        }
        match self.try_post(
            SendWr {
                segments,
                ..request
            },
            inline_limit,
        ) {
            Err(error) if !self.excuses(WqType::Send, error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Sends and writes of 1 to `inline_limit` bytes are copied into the work request, if they have
    /// one segment: some drivers would copy only the first.
    #[inline(always)]
    pub(super) fn try_post(&self, request: SendWr<'_>, inline_limit: u32) -> Result<(), PostError> {
        let small = request.length.wrapping_sub(1) < inline_limit && request.segments.len() == 1;
        let asked = send_flags(request.header);
        let outbound = asked | (u32::from(small) * Flags::IBV_SEND_INLINE.0);
        // Only what consumes a receive can be solicited, and some drivers take the flag literally.
        let unsolicited = !Flags::IBV_SEND_SOLICITED.0;
        let (mut storage, mut bad) = (MaybeUninit::<ibv_send_wr>::uninit(), MaybeUninit::uninit());
        let wr = storage.as_mut_ptr();
        // SAFETY: every field that the opcode gives a meaning is written, none is read, and the
        // driver only reads the segments, which have the layout of `ibv_sge`.
        let status = unsafe {
            let (opcode, flags) = match request.opcode {
                Opcode::Send => (IBV_WR_SEND, outbound),
                Opcode::SendAndInvalidate(key) => {
                    (*wr).imm_data_invalidated_rkey_union.invalidated_rkey = key;
                    (IBV_WR_SEND_WITH_INV, outbound)
                }
                Opcode::Datagram(_) => return Err(PostError::Driver(libc::EINVAL)),
                Opcode::Write(remote) => {
                    (*wr).wr.rdma = rdma(remote);
                    (IBV_WR_RDMA_WRITE, outbound & unsolicited)
                }
                Opcode::WriteWithImmediate(remote, value) => {
                    (*wr).wr.rdma = rdma(remote);
                    (*wr).imm_data_invalidated_rkey_union.imm_data = value;
                    (IBV_WR_RDMA_WRITE_WITH_IMM, outbound)
                }
                Opcode::Read(remote) => {
                    (*wr).wr.rdma = rdma(remote);
                    (IBV_WR_RDMA_READ, asked & unsolicited)
                }
                Opcode::FetchAndAdd(remote, addend) => {
                    (*wr).wr.atomic = atomic(remote, addend, 0);
                    (IBV_WR_ATOMIC_FETCH_AND_ADD, asked)
                }
                Opcode::CompareAndSwap {
                    remote,
                    compare,
                    swap,
                } => {
                    (*wr).wr.atomic = atomic(remote, compare, swap);
                    (IBV_WR_ATOMIC_CMP_AND_SWP, asked)
                }
            };
            (*wr).wr_id = request.header.wr_id.0;
            (*wr).next = null_mut();
            (*wr).sg_list = list_of(request.segments);
            (*wr).num_sge = request.segments.len() as c_int;
            (*wr).opcode = opcode;
            (*wr).send_flags = flags;
            let mut post = || (self.post_send)(self.raw.0, wr, bad.as_mut_ptr());
            match self.posts_through_kernel {
                // That `write` would be a cancellation point.
                true => {
                    let _no_cancel = NoCancel::begin();
                    post()
                }
                false => post(),
            }
        };
        error_of(status)
    }

    #[inline(always)]
    pub(super) fn receive(&self, wr_id: WrId, segments: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the function is the driver's for this pair, which is alive.
        unsafe { post_receive(self.post_receive, self.raw.0, wr_id, segments) }
    }

    /// Posts a request that lacks only its header.
    pub(super) fn post_prepared(&self, mut wr: ibv_send_wr, header: WrHeader) -> io::Result<()> {
        (wr.wr_id, wr.send_flags) = (header.wr_id.0, wr.send_flags | send_flags(header));
        // SAFETY: the request is complete, and what it names is alive.
        check(unsafe { (self.post_send)(self.raw.0, &mut wr, &mut null_mut()) })
    }

    pub(super) fn post_nothing(&self, header: WrHeader) -> io::Result<()> {
        self.handle.post_nothing(self.post_send, header)
    }
}

impl Owned<ibv_qp> {
    /// Posts a write of no bytes, which needs no key and which the peer's consumer never sees.
    pub(super) fn post_nothing(&self, post_send: PostSend, header: WrHeader) -> io::Result<()> {
        // SAFETY: a work request is plain data.
        let mut wr = unsafe { blank::<ibv_send_wr>() };
        (wr.wr_id, wr.send_flags) = (header.wr_id.0, send_flags(header));
        // Some adapters refuse a key of 0 all the same.
        (wr.opcode, wr.wr.rdma) = (IBV_WR_RDMA_WRITE, rdma(Remote { address: 0, key: 1 }));
        // SAFETY: the request is complete, and the function is the one for this pair.
        check(unsafe { post_send(self.raw(), &mut wr, &mut null_mut()) })
    }

    pub(super) fn post_receipt(&self, post_send: PostSend, read: ReceiptRead) -> io::Result<()> {
        // SAFETY: a work request is plain data.
        let mut wr = unsafe { blank::<ibv_send_wr>() };
        let (header, _no_cancel) = (InternalWr::Receipt.header(), NoCancel::begin());
        (wr.wr_id, wr.send_flags) = (header.wr_id.0, send_flags(header));
        (wr.opcode, wr.wr.rdma) = (IBV_WR_RDMA_READ, rdma(read.source));
        let sink = read.sink.as_slice();
        (wr.sg_list, wr.num_sge) = (list_of(sink), sink.len() as c_int);
        // SAFETY: the request is complete, and the function is the one for this pair.
        check(unsafe { post_send(self.raw(), &mut wr, &mut null_mut()) })
    }
}

impl Device {
    /// Calls `post` with a receive's segments as the driver needs them.
    #[inline(always)]
    pub(super) fn with_scatter_list(
        &self,
        segments: &[Sge],
        post: impl FnOnce(&[Sge]) -> Result<(), PostError>,
    ) -> Result<(), PostError> {
        if segments.is_empty() || has_gaps(segments) {
            return self.with_odd_scatter_list(segments, post);
        }
        post(segments)
    }

    #[cold]
    #[inline(never)]
    fn with_odd_scatter_list(
        &self,
        segments: &[Sge],
        post: impl FnOnce(&[Sge]) -> Result<(), PostError>,
    ) -> Result<(), PostError> {
        match &without_gaps(segments)[..] {
            [] if self.quirks.refuses_empty_receives => post(&[Sge::default()]),
            filled => post(filled),
        }
    }
}

impl Srq {
    #[inline(always)]
    pub(super) fn receive(&self, wr_id: WrId, segments: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the function is the driver's for this queue, which is alive.
        unsafe { post_receive(self.post_receive, self.handle.raw(), wr_id, segments) }
    }
}

/// # Safety
/// `post` is the driver's function for `target`, which is alive.
#[inline(always)]
unsafe fn post_receive<Target>(
    post: PostRecv<Target>,
    target: *mut Target,
    wr_id: WrId,
    segments: &[Sge],
) -> Result<(), PostError> {
    let mut request = ibv_recv_wr {
        wr_id: wr_id.0,
        next: null_mut(),
        sg_list: list_of(segments),
        num_sge: segments.len() as c_int,
    };
    let mut bad = MaybeUninit::uninit();
    // SAFETY: the driver only reads the segments, which have the layout of `ibv_sge`.
    error_of(unsafe { post(target, &mut request, bad.as_mut_ptr()) })
}
