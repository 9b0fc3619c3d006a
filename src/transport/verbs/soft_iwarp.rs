//! What Soft-iWARP needs that no adapter does.
//!
//! It completes requests ahead of earlier reads. Fencing them would keep the order, but it answers
//! no read while a fence holds its queue, so two peers that read from each other would deadlock.
//! `read_order` sorts the completions instead.

use super::{
    Verbs,
    owned::{Owned, Shared},
    qp::Qp,
};
use crate::{
    sys::{rdma::ibv::*, without_signal},
    transport::{Opcode, PostError, SendFlags, SendWr},
};
use nix::sys::signal::Signal;
use std::{ffi::c_int, io, ptr::null_mut};

/// A CQ of 1 MiB. It must be the context's first queue.
pub fn create_filler(context: &Shared<ibv_context>) -> io::Result<Owned<ibv_cq>> {
    // SAFETY: the queue is new, and needs only its context.
    unsafe {
        let cq = ibv_create_cq(context.raw(), 1 << 15, null_mut(), null_mut(), 0);
        Owned::adopt(cq, ibv_destroy_cq, vec![context.clone()])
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
        request.header.flags -= SendFlags::FENCE;
        self.post_tracked_read(qp, request)
    }
}
