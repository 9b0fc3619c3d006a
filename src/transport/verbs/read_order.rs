//! Keeping requests and completions in order with earlier reads, where the driver does not.

use super::{Verbs, post::InternalWr, qp::Qp};
use crate::{
    sys::NoCancel,
    transport::{Ending, Opcode, PostError, SendFlags, SendWr, WqType, WrId},
};
use rdma_sys::ibv_wc;
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// A fence looks this often at whether the queue pair has stopped without flushing its reads.
const STOP_CHECK: Duration = Duration::from_millis(100);
/// It holds the IA's lock, so it gives up on a peer that answers no read for this long.
const FENCE_PATIENCE: Duration = Duration::from_secs(10);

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

impl Verbs {
    pub(super) fn post_tracked_read(
        &mut self,
        qp: &Qp,
        mut request: SendWr<'_>,
    ) -> Result<(), PostError> {
        request.header.flags |= SendFlags::SIGNALED;
        qp.post(request, 0)?;
        if let Some(state) = self.qps.get_mut(&qp.qp_num) {
            state.read_order.reads.push_back(request.header.wr_id);
        }
        Ok(())
    }

    /// For a driver that `fences_only_sends`. Reads keep their order among themselves.
    pub(super) fn post_behind_reads(
        &mut self,
        qp: &Qp,
        request: SendWr<'_>,
    ) -> Result<(), PostError> {
        match request.opcode {
            Opcode::Read(_) => return self.post_tracked_read(qp, request),
            Opcode::Write(_) | Opcode::WriteWithImmediate(..)
                if request.header.has(SendFlags::FENCE) =>
            {
                self.await_reads(qp)
            }
            _ => {}
        }
        qp.post(request, self.inline_limit(qp))
    }

    /// On return the reads have completed, or the queue pair sends no more.
    fn await_reads(&mut self, qp: &Qp) {
        let (_no_cancel, mut checked) = (NoCancel::begin(), Instant::now());
        let mut progress = (usize::MAX, checked);
        while let Some(state) = self.qps.get(&qp.qp_num)
            && let left @ 1.. = state.read_order.reads.len()
        {
            self.drain(state.cq_sets[0]);
            if left < progress.0 {
                progress = (left, Instant::now());
            } else if checked.elapsed() > STOP_CHECK {
                self.take_async_events();
                if self.gone || qp.handle.has_stopped() {
                    return;
                } else if progress.1.elapsed() > FENCE_PATIENCE {
                    let cause =
                        "a fenced write has waited 10 s for a read; check the peer and the link";
                    let _ = qp.handle.set_error_state();
                    return self.end(qp.qp_num, Ending::Broken(cause.into()));
                }
                checked = Instant::now();
            }
            std::thread::yield_now();
        }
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
