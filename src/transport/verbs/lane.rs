//! Lanes. Drivers let threads use different queues at once, so a lane needs little of its own.

use super::{
    Verbs,
    cq::CqSetRef,
    poll::{Batch, WcBuffer, plain_wc},
    qp::Qp,
};
use crate::{
    sys::Wakeup,
    transport::{LaneOps, LaneQueues, PostError, Posted, SendWr, Sge, Wc, WqType, WrId},
};
use std::time::Instant;

pub struct Lane {
    wcs: WcBuffer,
    cq_sets: Vec<usize>,
    inline_mask: u32,
    /// The set whose poll has failed, and the driver's status.
    failure: Option<(usize, i32)>,
}

impl LaneOps for Verbs {
    const LANES_NEED_POLLS: bool = false;

    type Lane = Lane;

    fn lend(&mut self, qps: &[&Qp]) -> Option<Lane> {
        let cq_sets = Vec::from_iter(qps.iter().flat_map(|qp| qp.cq_sets()));
        if self.is_complicated || cq_sets.iter().any(|&key| self.cq_sets[key].cqs.len() != 1) {
            return None;
        }
        (cq_sets.iter()).for_each(|&key| self.cq_sets[key].is_lent = true);
        Some(Lane {
            wcs: WcBuffer::new(),
            cq_sets,
            inline_mask: self.inline_mask,
            failure: None,
        })
    }

    fn take_back(&mut self, lane: Lane, may_work: bool) {
        let _ = self.wcs.keep(0, lane.wcs.waiting());
        for key in lane.cq_sets {
            if std::mem::take(&mut self.cq_sets[key].is_lent) && may_work {
                self.drain(key);
            }
        }
        if let Some((key, status)) = lane.failure {
            self.polling_failed(key, "polling", status);
        }
    }

    /// Whatever wakes the event thread may have it poll any CQ.
    fn needs_lanes(&self, _: Wakeup, _: Instant) -> bool {
        true
    }
}

impl LaneQueues<Verbs> for Lane {
    #[inline(always)]
    fn post_send(&mut self, qp: &mut Qp, request: SendWr<'_>) -> Result<Posted, PostError> {
        qp.try_post(request, qp.inline_bytes & self.inline_mask)?;
        Ok(Posted::Queued)
    }

    #[inline(always)]
    fn post_recv(&mut self, qp: &mut Qp, wr_id: WrId, segment: &Sge) -> Result<(), PostError> {
        qp.receive(wr_id, std::slice::from_ref(segment))
    }

    fn poll_cq(&mut self, set: &CqSetRef) {
        let mut batch = Batch::new();
        // SAFETY: the function is the set's, the CQ outlives the lane, and the poll fills so many.
        let (found, filled) = unsafe {
            let found = batch.poll(set.poll, set.first.0);
            (found, batch.filled(found))
        };
        self.failure = self
            .wcs
            .keep(found, filled)
            .err()
            .map(|status| (set.key, status));
    }

    #[inline(always)]
    fn take_wcs(&mut self, mut take: impl FnMut(Wc) -> bool) {
        while let Some(entry) = self.wcs.waiting().first() {
            if !plain_wc(entry).is_some_and(|wc| wc.wr_id.wq_type() != WqType::Internal && take(wc))
            {
                return;
            }
            self.wcs.pop();
        }
        self.wcs.clear();
    }

    #[inline(always)]
    fn must_return(&self) -> bool {
        self.failure.is_some() || !self.wcs.waiting().is_empty()
    }
}
