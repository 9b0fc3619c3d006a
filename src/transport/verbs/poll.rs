//! Polling for completions, being told of them, and putting them in DAT's terms.

use super::{
    Verbs,
    cq::CqSetRef,
    owned::{Owned, Shared, check},
};
use crate::{
    abi::*,
    sys::NoCancel,
    transport::{Notice, Notify, Polled, RecvOpcode, Wc, WqType, WrId},
};
use rdma_sys::{ibv_wc_status::*, *};
use std::{
    ffi::c_int,
    io,
    ptr::null_mut,
    sync::Arc,
    time::{Duration, Instant},
};

pub type PollQueue = unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int;

const BATCH: usize = 32;
/// Only its completion tells of a failed request, so a queue with connected senders is watched even
/// when nobody waits. To spare a program that polls, each notification is followed by a rest.
const REST: Duration = Duration::from_millis(250);
/// A flag of our own. Verbs does not say which completion was the solicited one.
const SOLICITED: u32 = 1 << 31;
const WITH_IMMEDIATE: u32 = ibv_wc_flags::IBV_WC_WITH_IMM.0;
const WITH_INVALIDATE: u32 = ibv_wc_flags::IBV_WC_WITH_INV.0;
/// Soft-RoCE passes on the kernel's flag, which to other drivers means a good checksum.
const KERNEL_WITH_INVALIDATE: u32 = 1 << 2;

/// Completions that have left the device. There is always room for a batch.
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
    fn clear(&mut self) {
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

    /// Appends all that `handle` holds. The error is the driver's status.
    fn drain(&mut self, handle: &Owned<ibv_cq>) -> Result<(), c_int> {
        if self.waiting().is_empty() {
            self.clear();
        }
        loop {
            self.entries.reserve(BATCH);
            let space = self.entries.spare_capacity_mut().as_mut_ptr().cast();
            // SAFETY: there is room for a batch, of which the driver fills as many as it says.
            unsafe {
                let found = ibv_poll_cq(handle.raw(), BATCH as c_int, space);
                let found = usize::try_from(found).map_err(|_| found)?;
                self.entries.set_len(self.entries.len() + found);
                if found < BATCH {
                    return Ok(());
                }
            }
        }
    }
}

/// The channel on which all completion queues of an adapter announce their entries.
pub fn open_channel(context: &Shared<ibv_context>) -> io::Result<Shared<ibv_comp_channel>> {
    // SAFETY: the channel is new, needs only its context, and holds its descriptor to the end.
    unsafe {
        let channel = ibv_create_comp_channel(context.raw());
        let mut channel = Owned::adopt(channel, ibv_destroy_comp_channel, vec![context.clone()])?;
        channel.guard_descriptor(channel.fd)?;
        Ok(Arc::new(channel))
    }
}

impl Verbs {
    #[inline(always)]
    pub(super) fn poll_batch(&mut self, set: &CqSetRef) -> Polled {
        let entries = &mut self.wcs.entries;
        if entries.len() | self.complications != 0 {
            return self.poll_slowly(set.key);
        }
        let space = entries.as_mut_ptr();
        // SAFETY: the queue lives as long as its name, and there is room for a batch.
        let found = unsafe { (set.poll)(set.first.0, BATCH as c_int, space) };
        // SAFETY: the driver has filled as many as it says.
        let mut keep = |count| unsafe { entries.set_len(count) };
        if found == 0 {
            return Polled::Nothing;
        } else if found == 1 {
            keep(1);
            return Polled::One;
        }
        match usize::try_from(found) {
            Ok(count) => keep(count),
            Err(_) => self.polling_failed(set.key, "polling", found),
        }
        Polled::Several
    }

    #[cold]
    #[inline(never)]
    fn poll_slowly(&mut self, key: usize) -> Polled {
        self.drain(key);
        match self.wcs.waiting().is_empty() && self.notices.is_empty() {
            true => Polled::Nothing,
            false => Polled::Several,
        }
    }

    pub(super) fn drain(&mut self, key: usize) {
        let before = self.wcs.waiting().len();
        let mut cqs = self.cq_sets[key].cqs.iter();
        if let Err(status) = cqs.try_for_each(|cq| self.wcs.drain(&cq.handle)) {
            self.polling_failed(key, "polling", status);
        }
        if self.device.is_soft_iwarp() {
            self.restore_order(self.wcs.taken + before);
        }
        if self.device.iwarp {
            self.await_receipts(self.wcs.taken + before);
        }
        // The notification may be why we are here, or may find nothing when it comes.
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
    fn polling_failed(&mut self, key: usize, action: &str, status: c_int) {
        let _no_cancel = NoCancel::begin();
        if !self.cq_sets[key].failed {
            let cause = format!(
                "{action} a completion queue of {} (driver {}) failed with {status}; its kernel \
                 modules and user libraries probably come from different releases: run `dapl doctor`",
                self.device,
                self.device.driver()
            );
            self.completions_failed(key, false, cause);
        }
    }

    pub(super) fn completions_failed(&mut self, key: usize, overflow: bool, cause: String) {
        let set = &mut self.cq_sets[key];
        set.failed = true;
        self.notices.extend(set.context.map(|evd| Notice::CqFailed {
            evd,
            overflow,
            cause,
        }));
    }

    #[inline(always)]
    pub(super) fn take_completion(&mut self) -> Option<Wc> {
        let Some(wc) = self.wcs.entries.get(self.wcs.taken) else {
            self.wcs.clear();
            return None;
        };
        if !is_plain(wc) || WrId(wc.wr_id).wq_type() == WqType::Internal {
            return self.take_unusual_completion();
        }
        self.wcs.taken += 1;
        Some(plain(wc))
    }

    #[inline(always)]
    pub(super) fn peek_sole_completion(&self) -> Option<Wc> {
        let only = self.wcs.entries.first()?;
        is_plain(only).then(|| plain(only))
    }

    #[inline(always)]
    pub(super) fn forget_sole_completion(&mut self) {
        self.wcs.entries.clear();
    }

    #[cold]
    #[inline(never)]
    fn take_unusual_completion(&mut self) -> Option<Wc> {
        loop {
            let entry = self.wcs.entries.get(self.wcs.taken)?;
            self.wcs.taken += 1;
            let (mut wc, qp_num, status) = (plain(entry), entry.qp_num, entry.status);
            if wc.wr_id.wq_type() == WqType::Internal {
                let _no_cancel = NoCancel::begin();
                self.marker_completed(qp_num, wc.wr_id, status);
                continue;
            }
            // A failed completion has only its identifier, its status and its queue pair's number.
            if status == IBV_WC_SUCCESS {
                wc.solicited = entry.wc_flags & SOLICITED != 0;
                wc.opcode = opcode(entry, self.device.is_soft_roce());
            } else {
                let _no_cancel = NoCancel::begin();
                (wc.status, wc.length) = (failure(entry), 0);
                self.work_failed(qp_num);
            }
            return Some(wc);
        }
    }

    pub(super) fn set_notify(&mut self, set: CqSetRef, notify: Notify) {
        self.cq_sets[set.key].notify = notify;
        if notify != Notify::Nothing {
            self.arm(set.key);
            self.drain(set.key);
        }
    }

    /// Ends the rest of every dispatcher, and collects what came meanwhile.
    pub(super) fn end_rests(&mut self, now: Instant) {
        match self.rest_ends.take_if(|due| *due <= now) {
            Some(_) => {
                for key in std::mem::take(&mut self.resting) {
                    if let Some(set) = self.cq_sets.get_mut(key) {
                        set.resting = false;
                        self.arm(key);
                        self.drain(key);
                    }
                }
            }
            None => self
                .rest_ends
                .into_iter()
                .for_each(|due| self.reactor.alarm_by(due)),
        }
    }

    fn rest(&mut self, key: usize) {
        if !std::mem::replace(&mut self.cq_sets[key].resting, true) {
            self.resting.push(key);
            let due = self.rest_ends.get_or_insert_with(|| Instant::now() + REST);
            self.reactor.alarm_by(*due);
        }
    }

    /// Asks the device for the notification that the dispatcher needs, unless it owes one.
    pub(super) fn arm(&mut self, key: usize) {
        let set = &mut self.cq_sets[key];
        let guards_requests = set.connected > 0 && !set.resting;
        let wanted = match set.finishing > 0 || guards_requests {
            true => Notify::Everything,
            false => set.notify,
        };
        let mut failure = 0;
        for cq in &mut set.cqs {
            if ![Notify::Nothing, cq.armed].contains(&wanted) && cq.armed != Notify::Everything {
                // Soft-iWARP would never notify.
                let solicited_only =
                    (wanted == Notify::Solicited && !self.device.is_soft_iwarp()).into();
                let _no_cancel = NoCancel::begin();
                // SAFETY: the queue is alive.
                failure |= unsafe { ibv_req_notify_cq(cq.handle.raw(), solicited_only) };
                cq.armed = wanted;
            }
        }
        if failure != 0 && !self.gone {
            self.polling_failed(key, "arming", failure);
        }
    }

    pub(super) fn serve_comp_channel(&mut self) {
        let _no_cancel = NoCancel::begin();
        while let Some((handle, key)) = self.next_cq_event() {
            // A queue can outlive its dispatcher while a connection attempt is being abandoned.
            let cqs = self.cq_sets.get_mut(key).map(|found| &mut found.cqs);
            let cq = cqs.and_then(|cqs| cqs.iter_mut().find(|it| it.handle.raw() == handle));
            let Some(cq) = cq else { continue };
            cq.armed = Notify::Nothing;
            if self.cq_sets[key].notify == Notify::Nothing {
                self.rest(key);
            }
            self.arm(key);
            self.drain(key);
        }
    }

    fn next_cq_event(&mut self) -> Option<(*mut ibv_cq, usize)> {
        let (channel, mut handle, mut key) = (self.comp_channel.raw(), null_mut(), null_mut());
        // SAFETY: the channel is alive, and so is a queue until its events are acknowledged.
        match check(unsafe { ibv_get_cq_event(channel, &mut handle, &mut key) }) {
            Ok(()) => {
                // SAFETY: as above.
                unsafe { ibv_ack_cq_events(handle, 1) };
                Some((handle, key.addr()))
            }
            Err(error) => {
                self.reading_failed(&error);
                None
            }
        }
    }
}

#[inline(always)]
fn is_plain(wc: &ibv_wc) -> bool {
    const UNUSUAL: u32 = WITH_IMMEDIATE | WITH_INVALIDATE | KERNEL_WITH_INVALIDATE | SOLICITED;
    wc.status | wc.wc_flags & UNUSUAL == IBV_WC_SUCCESS
}

#[inline(always)]
fn plain(wc: &ibv_wc) -> Wc {
    Wc {
        length: wc.byte_len,
        qp_num: wc.qp_num,
        ..Wc::plain(WrId(wc.wr_id), DAT_DTO_SUCCESS)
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
