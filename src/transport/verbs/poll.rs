//! Taking completions from the device, and putting them in DAT's terms.

use super::{Verbs, owned::Owned};
use crate::sys::rdma::ibv::{ibv_wc_status::*, *};
use crate::{
    abi::*,
    sys::NoCancel,
    transport::{AsyncEvent, Notify, RecvOpcode, Wc, WqType, WrId},
};
use std::{ffi::c_int, mem::MaybeUninit};

pub type PollCq = unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int;

const BATCH: usize = 32;
/// A flag of our own. Verbs does not say which completion was the solicited one.
const SOLICITED: u32 = 1 << 31;
const WITH_IMMEDIATE: u32 = ibv_wc_flags::IBV_WC_WITH_IMM.0;
const WITH_INVALIDATE: u32 = ibv_wc_flags::IBV_WC_WITH_INV.0;
/// Some drivers pass on the kernel's flag, which to others means a good checksum.
const KERNEL_WITH_INVALIDATE: u32 = 1 << 2;

/// Room for what one poll finds.
pub struct Batch(MaybeUninit<[ibv_wc; BATCH]>);

impl Batch {
    #[inline(always)]
    pub fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    /// Returns a count, or the driver's status, which is negative.
    ///
    /// # Safety
    /// `poll` is the driver's function for `cq`, which is alive.
    #[inline(always)]
    pub unsafe fn poll(&mut self, poll: PollCq, cq: *mut ibv_cq) -> c_int {
        // SAFETY: the caller's promise, and there is room.
        unsafe { poll(cq, BATCH as c_int, self.0.as_mut_ptr().cast()) }
    }

    /// # Safety
    /// `found` is 0, or what `poll` last returned.
    #[inline(always)]
    pub unsafe fn filled(&self, found: c_int) -> &[ibv_wc] {
        // SAFETY: the driver has filled as many as it says. They are integers, and one that it has
        // left unset is only copied.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), found.max(0) as usize) }
    }
}

/// Completions that have left the device.
pub struct WcBuffer {
    pub entries: Vec<ibv_wc>,
    taken: usize,
}

impl WcBuffer {
    pub fn new() -> Self {
        Self {
            entries: Vec::with_capacity(BATCH),
            taken: 0,
        }
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.entries.clear();
        self.taken = 0;
    }

    pub fn waiting(&self) -> &[ibv_wc] {
        &self.entries[self.taken..]
    }

    /// Reports that a request has succeeded, though the device did not say so.
    pub fn push_success(&mut self, wr_id: WrId) {
        // SAFETY: a completion is plain data, and 0 is the status of success.
        let mut wc = unsafe { super::owned::blank::<ibv_wc>() };
        wc.wr_id = wr_id.0;
        self.entries.push(wc);
    }

    /// Moves on by one completion. Once there is none, the buffer is empty.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<&ibv_wc> {
        if self.taken == self.entries.len() {
            self.clear();
            return None;
        }
        self.taken += 1;
        self.entries.get(self.taken - 1)
    }

    /// Appends all that `cq` holds.
    fn drain(&mut self, poll: PollCq, cq: &Owned<ibv_cq>) -> Result<(), c_int> {
        if self.waiting().is_empty() {
            self.clear();
        }
        let mut batch = Batch::new();
        loop {
            // SAFETY: the function is the one of the CQ's set.
            let (found, filled) = unsafe {
                let found = batch.poll(poll, cq.raw());
                (found, batch.filled(found))
            };
            self.keep(found, filled)?;
            if filled.len() < BATCH {
                return Ok(());
            }
        }
    }

    /// The error is the driver's status.
    pub fn keep(&mut self, found: c_int, filled: &[ibv_wc]) -> Result<(), c_int> {
        // SAFETY: a completion is plain data.
        self.entries
            .extend(filled.iter().map(|wc| unsafe { std::ptr::read(wc) }));
        if found < 0 { Err(found) } else { Ok(()) }
    }
}

impl Verbs {
    /// Queues what a poll has `found`. With 0 there has been none, which is so for a set of several
    /// CQs, for some devices, and behind completions that wait. Returns whether there is anything to collect.
    ///
    /// # Safety
    /// As for `Batch::filled`.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn poll_slow(&mut self, key: usize, batch: &Batch, found: c_int) -> bool {
        // SAFETY: the caller's promise.
        let filled = unsafe { batch.filled(found) };
        if found == 0 {
            self.drain(key);
        } else if let Err(status) = self.wcs.keep(found, filled) {
            self.polling_failed(key, "polling", status);
        } else {
            self.presume_solicited(key, 0);
        }
        !self.wcs.waiting().is_empty() || !self.events.is_empty()
    }

    /// Queues all that a set holds. For one that is lent, that waits until it is back.
    pub(super) fn drain(&mut self, key: usize) {
        if self.cq_sets[key].is_lent {
            return self.reactor.alarm_now();
        }
        let before = self.wcs.waiting().len();
        let (poll, mut cqs) = (self.cq_sets[key].poll, self.cq_sets[key].cqs.iter());
        if let Err(status) = cqs.try_for_each(|cq| self.wcs.drain(poll, &cq.handle)) {
            self.polling_failed(key, "polling", status);
        }
        if self.device.quirks.tracks_reads() {
            self.restore_order(self.wcs.taken + before);
        }
        if self.device.iwarp {
            self.await_receipts(self.wcs.taken + before);
        }
        self.presume_solicited(key, before);
    }

    /// Marks the last of the waiting completions, if it follows the first `before`. A notification
    /// may be why they were polled, or may find nothing when it comes.
    fn presume_solicited(&mut self, key: usize, before: usize) {
        if self.cq_sets[key].notify == Notify::Solicited {
            let fresh = &mut self.wcs.entries[self.wcs.taken + before..];
            if let Some(last) = fresh
                .iter_mut()
                .rfind(|wc| WrId(wc.wr_id).wq_type() != WqType::Internal)
            {
                last.wc_flags |= SOLICITED;
            }
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn polling_failed(&mut self, key: usize, action: &str, status: c_int) {
        let _no_cancel = NoCancel::begin();
        if !self.cq_sets[key].failed {
            let cause = format!(
                "{action} a completion queue of {} (driver {}) failed with {status}; its kernel \
                 modules and user libraries probably come from different releases: run `dapl doctor`",
                self.device, self.device.driver
            );
            self.fail_cq_set(key, AsyncEvent::CqFailed, cause);
        }
    }

    pub(super) fn fail_cq_set(
        &mut self,
        key: usize,
        event: fn(usize, String) -> AsyncEvent,
        cause: String,
    ) {
        self.cq_sets[key].failed = true;
        if let Some(context) = self.cq_sets[key].context {
            self.report(event(context, cause));
        }
    }

    /// Converts the entry that has just been popped, unless it is the transport's own.
    #[cold]
    #[inline(never)]
    pub(super) fn take_unusual_wc(&mut self) -> Option<Wc> {
        let entry = &self.wcs.entries[self.wcs.taken - 1];
        let (mut wc, status) = (as_success(entry), entry.status);
        if wc.wr_id.wq_type() == WqType::Internal {
            let _no_cancel = NoCancel::begin();
            self.internal_wr_completed(wc.qp_num, wc.wr_id, status);
            return None;
        }
        // A failed completion has only its identifier, its status and its queue pair's number.
        if status == IBV_WC_SUCCESS {
            wc.solicited = entry.wc_flags & SOLICITED != 0;
            wc.opcode = opcode(entry, self.device.quirks.passes_kernel_flags);
        } else {
            let _no_cancel = NoCancel::begin();
            (wc.status, wc.length) = (failure(entry), 0);
            self.work_failed(wc.qp_num);
        }
        Some(wc)
    }
}

/// The completion, if it is a success that brings nothing but a length.
#[inline(always)]
pub fn plain_wc(entry: &ibv_wc) -> Option<Wc> {
    const UNUSUAL: u32 = WITH_IMMEDIATE | WITH_INVALIDATE | KERNEL_WITH_INVALIDATE | SOLICITED;
    (entry.status | entry.wc_flags & UNUSUAL == IBV_WC_SUCCESS).then(|| as_success(entry))
}

#[inline(always)]
fn as_success(entry: &ibv_wc) -> Wc {
    Wc {
        length: entry.byte_len,
        qp_num: entry.qp_num,
        ..Wc::new(WrId(entry.wr_id), DAT_DTO_SUCCESS)
    }
}

fn opcode(wc: &ibv_wc, kernel_flags: bool) -> RecvOpcode {
    // SAFETY: both members are the same 32 bits, which either flag says are filled.
    let value = || unsafe { wc.imm_data_invalidated_rkey_union.imm_data };
    let invalidated = WITH_INVALIDATE | (KERNEL_WITH_INVALIDATE * u32::from(kernel_flags));
    if wc.wc_flags & invalidated != 0 {
        RecvOpcode::Invalidated(value())
    } else if wc.wc_flags & WITH_IMMEDIATE == 0 {
        RecvOpcode::Send
    } else if wc.opcode == ibv_wc_opcode::IBV_WC_RECV_RDMA_WITH_IMM {
        RecvOpcode::WriteWithImmediate(value())
    } else {
        RecvOpcode::SendWithImmediate(value())
    }
}

fn failure(wc: &ibv_wc) -> DAT_DTO_COMPLETION_STATUS {
    if wc.status != IBV_WC_WR_FLUSH_ERR {
        let (qp_num, status, vendor) = (wc.qp_num, wc.status, wc.vendor_err);
        log::debug!(target: "util", "QP {qp_num}: ibv_wc_status {status}, vendor error {vendor:#x}");
    }
    match wc.status {
        IBV_WC_WR_FLUSH_ERR => DAT_DTO_ERR_FLUSHED,
        IBV_WC_LOC_LEN_ERR => DAT_DTO_ERR_LOCAL_LENGTH,
        IBV_WC_LOC_QP_OP_ERR => DAT_DTO_ERR_LOCAL_EP,
        IBV_WC_LOC_PROT_ERR | IBV_WC_LOC_ACCESS_ERR | IBV_WC_LOC_RDD_VIOL_ERR => {
            DAT_DTO_ERR_LOCAL_PROTECTION
        }
        IBV_WC_BAD_RESP_ERR => DAT_DTO_ERR_BAD_RESPONSE,
        IBV_WC_REM_ACCESS_ERR => DAT_DTO_ERR_REMOTE_ACCESS,
        IBV_WC_REM_INV_REQ_ERR
        | IBV_WC_REM_OP_ERR
        | IBV_WC_REM_INV_RD_REQ_ERR
        | IBV_WC_REM_ABORT_ERR => DAT_DTO_ERR_REMOTE_RESPONDER,
        IBV_WC_RNR_RETRY_EXC_ERR | IBV_WC_RESP_TIMEOUT_ERR => DAT_DTO_ERR_RECEIVER_NOT_READY,
        IBV_WC_MW_BIND_ERR => DAT_RMR_OPERATION_FAILED,
        _ => DAT_DTO_ERR_TRANSPORT,
    }
}
