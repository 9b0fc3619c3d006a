//! Polling for completions, being told of them, and putting them in DAT's terms.

use super::{
    Verbs,
    cq::Completions,
    owned::{Handle, Owned, check},
};
use crate::{
    abi::*,
    sys::NoCancel,
    transport::{Arrival, Completion, Lane, Notice, Polled, Tag, Watch},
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
pub struct Harvest {
    pub entries: Vec<ibv_wc>,
    taken: usize,
}

impl Harvest {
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
    pub fn push_success(&mut self, tag: Tag) {
        // SAFETY: a completion is plain data, and 0 is the status of success.
        let mut entry = unsafe { super::owned::blank::<ibv_wc>() };
        entry.wr_id = tag.0;
        self.entries.push(entry);
    }

    /// Appends all that `queue` holds. The error is the driver's status.
    fn drain(&mut self, queue: &Owned<ibv_cq>) -> Result<(), c_int> {
        if self.waiting().is_empty() {
            self.clear();
        }
        loop {
            self.entries.reserve(BATCH);
            let space = self.entries.spare_capacity_mut().as_mut_ptr().cast();
            // SAFETY: there is room for a batch, of which the driver fills as many as it says.
            unsafe {
                let found = ibv_poll_cq(queue.raw(), BATCH as c_int, space);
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
pub fn open_channel(context: &Handle<ibv_context>) -> io::Result<Handle<ibv_comp_channel>> {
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
    pub(super) fn poll_batch(&mut self, completions: &Completions) -> Polled {
        let entries = &mut self.polled.entries;
        if entries.len() | self.complications != 0 {
            return self.poll_slowly(completions.key);
        }
        let space = entries.as_mut_ptr();
        // SAFETY: the queue lives as long as its name, and there is room for a batch.
        let found = unsafe { (completions.poll)(completions.first.0, BATCH as c_int, space) };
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
            Err(_) => self.polling_failed(completions.key, "polling", found),
        }
        Polled::Several
    }

    #[cold]
    #[inline(never)]
    fn poll_slowly(&mut self, key: usize) -> Polled {
        self.drain(key);
        match self.polled.waiting().is_empty() && self.notices.is_empty() {
            true => Polled::Nothing,
            false => Polled::Several,
        }
    }

    pub(super) fn drain(&mut self, key: usize) {
        let before = self.polled.waiting().len();
        let mut parts = self.dispatchers[key].parts.iter();
        if let Err(status) = parts.try_for_each(|part| self.polled.drain(&part.queue)) {
            self.polling_failed(key, "polling", status);
        }
        if self.device.is_soft_iwarp() {
            self.restore_order(self.polled.taken + before);
        }
        if self.device.iwarp {
            self.await_receipts(self.polled.taken + before);
        }
        // The notification may be why we are here, or may find nothing when it comes.
        if self.dispatchers[key].watch == Watch::Solicited {
            let fresh = &mut self.polled.entries[self.polled.taken + before..];
            if let Some(last) = fresh
                .iter_mut()
                .rfind(|entry| Tag(entry.wr_id).lane() != Lane::Internal)
            {
                last.wc_flags |= SOLICITED;
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn polling_failed(&mut self, key: usize, action: &str, status: c_int) {
        let _no_cancel = NoCancel::begin();
        if !self.dispatchers[key].failed {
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
        let dispatcher = &mut self.dispatchers[key];
        dispatcher.failed = true;
        self.notices.extend(
            dispatcher
                .owner
                .map(|dispatcher| Notice::CompletionsFailed {
                    dispatcher,
                    overflow,
                    cause,
                }),
        );
    }

    #[inline(always)]
    pub(super) fn take_completion(&mut self) -> Option<Completion> {
        let Some(entry) = self.polled.entries.get(self.polled.taken) else {
            self.polled.clear();
            return None;
        };
        if !is_plain(entry) || Tag(entry.wr_id).lane() == Lane::Internal {
            return self.take_unusual_completion();
        }
        self.polled.taken += 1;
        Some(plain(entry))
    }

    #[inline(always)]
    pub(super) fn peek_sole_completion(&self) -> Option<Completion> {
        let only = self.polled.entries.first()?;
        is_plain(only).then(|| plain(only))
    }

    #[inline(always)]
    pub(super) fn forget_sole_completion(&mut self) {
        self.polled.entries.clear();
    }

    #[cold]
    #[inline(never)]
    fn take_unusual_completion(&mut self) -> Option<Completion> {
        loop {
            let entry = self.polled.entries.get(self.polled.taken)?;
            self.polled.taken += 1;
            let (mut completion, number, status) = (plain(entry), entry.qp_num, entry.status);
            if completion.tag.lane() == Lane::Internal {
                let _no_cancel = NoCancel::begin();
                self.marker_completed(number, completion.tag, status);
                continue;
            }
            // A failed completion has only its identifier, its status and its queue pair's number.
            if status == IBV_WC_SUCCESS {
                completion.solicited = entry.wc_flags & SOLICITED != 0;
                completion.arrival = arrival(entry, self.device.is_soft_roce());
            } else {
                let _no_cancel = NoCancel::begin();
                (completion.status, completion.length) = (failure(entry), 0);
                self.work_failed(number);
            }
            return Some(completion);
        }
    }

    pub(super) fn set_watch(&mut self, completions: Completions, watch: Watch) {
        self.dispatchers[completions.key].watch = watch;
        if watch != Watch::Nothing {
            self.arm(completions.key);
            self.drain(completions.key);
        }
    }

    /// Ends the rest of every dispatcher, and collects what came meanwhile.
    pub(super) fn end_rests(&mut self, now: Instant) {
        match self.rest_ends.take_if(|due| *due <= now) {
            Some(_) => {
                for key in std::mem::take(&mut self.resting) {
                    if let Some(dispatcher) = self.dispatchers.get_mut(key) {
                        dispatcher.resting = false;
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
        if !std::mem::replace(&mut self.dispatchers[key].resting, true) {
            self.resting.push(key);
            let due = self.rest_ends.get_or_insert_with(|| Instant::now() + REST);
            self.reactor.alarm_by(*due);
        }
    }

    /// Asks the device for the notification that the dispatcher needs, unless it owes one.
    pub(super) fn arm(&mut self, key: usize) {
        let dispatcher = &mut self.dispatchers[key];
        let guards_requests = dispatcher.connected > 0 && !dispatcher.resting;
        let wanted = match dispatcher.finishing > 0 || guards_requests {
            true => Watch::Everything,
            false => dispatcher.watch,
        };
        let mut failure = 0;
        for part in &mut dispatcher.parts {
            if ![Watch::Nothing, part.armed].contains(&wanted) && part.armed != Watch::Everything {
                // Soft-iWARP would never notify.
                let solicited_only =
                    (wanted == Watch::Solicited && !self.device.is_soft_iwarp()).into();
                let _no_cancel = NoCancel::begin();
                // SAFETY: the queue is alive.
                failure |= unsafe { ibv_req_notify_cq(part.queue.raw(), solicited_only) };
                part.armed = wanted;
            }
        }
        if failure != 0 && !self.gone {
            self.polling_failed(key, "arming", failure);
        }
    }

    pub(super) fn serve_announcements(&mut self) {
        let _no_cancel = NoCancel::begin();
        while let Some((queue, key)) = self.next_announcement() {
            // A queue can outlive its dispatcher while a connection attempt is being abandoned.
            let parts = self.dispatchers.get_mut(key).map(|found| &mut found.parts);
            let part = parts.and_then(|parts| parts.iter_mut().find(|it| it.queue.raw() == queue));
            let Some(part) = part else { continue };
            part.armed = Watch::Nothing;
            if self.dispatchers[key].watch == Watch::Nothing {
                self.rest(key);
            }
            self.arm(key);
            self.drain(key);
        }
    }

    fn next_announcement(&mut self) -> Option<(*mut ibv_cq, usize)> {
        let (channel, mut queue, mut key) = (self.announcements.raw(), null_mut(), null_mut());
        // SAFETY: the channel is alive, and so is a queue until its events are acknowledged.
        match check(unsafe { ibv_get_cq_event(channel, &mut queue, &mut key) }) {
            Ok(()) => {
                // SAFETY: as above.
                unsafe { ibv_ack_cq_events(queue, 1) };
                Some((queue, key.addr()))
            }
            Err(error) => {
                self.reading_failed(&error);
                None
            }
        }
    }
}

#[inline(always)]
fn is_plain(entry: &ibv_wc) -> bool {
    const UNUSUAL: u32 = WITH_IMMEDIATE | WITH_INVALIDATE | KERNEL_WITH_INVALIDATE | SOLICITED;
    entry.status | entry.wc_flags & UNUSUAL == IBV_WC_SUCCESS
}

#[inline(always)]
fn plain(entry: &ibv_wc) -> Completion {
    Completion {
        length: entry.byte_len,
        source: entry.qp_num,
        ..Completion::plain(Tag(entry.wr_id), DAT_DTO_SUCCESS)
    }
}

fn arrival(entry: &ibv_wc, kernel_flags: bool) -> Arrival {
    // SAFETY: both members are the same 32 bits, which either flag says are filled.
    let value = || unsafe { entry.imm_data_invalidated_rkey_union.imm_data };
    let invalidated = WITH_INVALIDATE | (KERNEL_WITH_INVALIDATE * u32::from(kernel_flags));
    if entry.wc_flags & invalidated != 0 {
        Arrival::Invalidated(value())
    } else if entry.wc_flags & WITH_IMMEDIATE == 0 {
        Arrival::Send
    } else if entry.opcode == ibv_wc_opcode::IBV_WC_RECV_RDMA_WITH_IMM {
        Arrival::WriteWithImmediate(value())
    } else {
        Arrival::SendWithImmediate(value())
    }
}

fn failure(entry: &ibv_wc) -> DAT_DTO_COMPLETION_STATUS {
    if entry.status != IBV_WC_WR_FLUSH_ERR {
        let (number, status, vendor) = (entry.qp_num, entry.status, entry.vendor_err);
        log::debug!(target: "util", "QP {number}: ibv_wc_status {status}, vendor error {vendor:#x}");
    }
    match entry.status {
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
