//! What Soft-iWARP needs that no adapter does.
//!
//! It completes requests ahead of earlier reads. Fencing them would keep the order, but it answers
//! no read while a fence holds its queue, so two peers that read from each other would deadlock.
//! We sort the completions instead.

use super::{Verbs, post::InternalWr, qp::Qp};
use crate::{
    sys::without_signal,
    transport::{Opcode, PostError, SendFlags, SendWr, WqType, WrId},
};
use nix::sys::signal::Signal;
use rdma_sys::{ibv_post_send, ibv_qp, ibv_send_wr, ibv_wc};
use std::{collections::VecDeque, ffi::c_int};

/// One queue pair's outstanding reads, and the completions that have overtaken them. Oldest first.
pub struct ReadOrder {
    reads: VecDeque<WrId>,
    held: VecDeque<ibv_wc>,
}

/// An `InternalWr` comes after every request.
pub fn precedes(wr_id: WrId, other: WrId) -> bool {
    let is_internal = |wr_id: WrId| wr_id.wq_type() == WqType::Internal;
    !is_internal(wr_id) && (is_internal(other) || other.since(wr_id) < wr_id.since(other))
}

impl ReadOrder {
    pub fn new(requests: u32) -> Self {
        Self {
            reads: VecDeque::with_capacity(requests as usize),
            held: VecDeque::with_capacity(requests as usize),
        }
    }

    pub fn awaits_a_read(&self) -> bool {
        !self.reads.is_empty()
    }

    fn hold(&mut self, wc: ibv_wc) {
        let wr_id = WrId(wc.wr_id);
        self.reads.retain(|&read| read != wr_id);
        let place = (self.held).partition_point(|other| precedes(WrId(other.wr_id), wr_id));
        self.held.insert(place, wc);
    }

    fn release(&mut self) -> Option<ibv_wc> {
        let read = self.reads.front();
        self.held
            .pop_front_if(|wc| read.is_none_or(|&read| precedes(WrId(wc.wr_id), read)))
    }
}

/// Takes the place of the driver's function, which `raises_sigpipe`.
///
/// # Safety
/// As for `ibv_post_send`.
pub unsafe extern "C" fn post_send(
    handle: *mut ibv_qp,
    request: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller's promise.
    without_signal(Signal::SIGPIPE, || unsafe {
        ibv_post_send(handle, request, bad)
    })
}

impl Verbs {
    /// Runs a driver's call that may send, on a device that perhaps `raises_sigpipe`.
    pub(super) fn sending<R>(&self, call: impl FnOnce() -> R) -> R {
        match self.device.quirks.raises_sigpipe {
            true => without_signal(Signal::SIGPIPE, call),
            false => call(),
        }
    }

    pub(super) fn post_on_soft_iwarp(
        &mut self,
        qp: &Qp,
        mut request: SendWr<'_>,
    ) -> Result<(), PostError> {
        let inline_limit = self.inline_limit(qp);
        // The driver can answer an empty read with an earlier one's length.
        if let (Opcode::Read(remote), 0) = (request.opcode, request.length) {
            request.opcode = Opcode::Write(remote);
        }
        if !matches!(request.opcode, Opcode::Read(_)) {
            // A fence would wait for a receipt too, and two peers could deadlock on theirs.
            let state = self.qps.get(&qp.qp_num);
            if !state.is_some_and(|state| state.read_order.awaits_a_read()) {
                request.header.flags -= SendFlags::FENCE;
            }
            return qp.post(request, inline_limit);
        }
        // It drops the connection if a read is fenced, and reads keep their order anyway.
        request.header.flags = (request.header.flags | SendFlags::SIGNALED) - SendFlags::FENCE;
        qp.post(request, inline_limit)?;
        if let Some(state) = self.qps.get_mut(&qp.qp_num) {
            state.read_order.reads.push_back(request.header.wr_id);
        }
        Ok(())
    }

    /// Holds back those of the completions from `position` on that are ahead of a read.
    pub(super) fn restore_order(&mut self, mut position: usize) {
        let entries = &mut self.wcs.entries;
        while let Some(wc) = entries.get(position) {
            let is_request = matches!(WrId(wc.wr_id).wq_type(), WqType::Send | WqType::Internal)
                && wc.wr_id != InternalWr::Receipt.wr_id().0;
            match self.qps.get_mut(&wc.qp_num) {
                Some(state) if is_request && state.read_order.awaits_a_read() => {
                    state.read_order.hold(entries.remove(position));
                    while let Some(wc) = state.read_order.release() {
                        entries.insert(position, wc);
                        position += 1;
                    }
                }
                _ => position += 1,
            }
        }
    }
}
