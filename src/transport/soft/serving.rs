//! Moving one connection's data, both ways.

use super::{
    Soft,
    engine::{Deferred, Inbound},
    expiry::Timer,
    link::{AnyLink, Link},
    message::{CloseReason, Received},
    qp::Phase,
    standby::Midway,
};
use crate::transport::AsyncEvent;
use std::{sync::Arc, time::Duration};

/// A send completes when it leaves, so its sender may close before a receive is posted for it.
const LAST_CALL: Duration = Duration::from_secs(1);
/// How long a graceful disconnect waits for the peer to close too, once it has all that we sent.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);

impl Soft {
    /// Moves all the data that can be moved, both ways.
    #[inline]
    pub(super) fn serve(&mut self, index: usize) {
        self.serve_with(index, |link, sink| link.receive(sink));
    }

    #[inline(always)]
    pub(super) fn serve_with(
        &mut self,
        index: usize,
        receive: impl FnOnce(&mut AnyLink, &mut Inbound<'_>) -> Result<Received, CloseReason>,
    ) {
        let Some(qp) = self.qps.get_mut(index) else {
            return;
        };
        let Some((link, mut sink)) = qp.inbound(index, &mut self.common) else {
            return;
        };
        let outcome = receive(link, &mut sink);
        let is_mid_message = link.is_mid_message();
        let is_routine = outcome == Ok(Received::Everything)
            && matches!(qp.phase, Phase::Open)
            && qp.outbound.may_send
            && qp.outbound.is_idle()
            && !qp.is_stalled
            && qp.midway == Midway::No
            && !is_mid_message
            && self.common.deferred.is_empty();
        if !is_routine {
            self.follow_up(index, outcome);
        }
    }

    #[inline(never)]
    fn follow_up(&mut self, index: usize, outcome: Result<Received, CloseReason>) {
        let qp = &mut self.qps[index];
        if qp.progress.has_begun
            && !matches!(qp.phase, Phase::Closing)
            && !std::mem::replace(&mut qp.outbound.may_send, true)
            && matches!(qp.phase, Phase::AwaitingReady)
        {
            self.timers.cancel(Timer::Ready(index));
            self.establish(index, 0, Vec::new());
        }
        self.set_stalled(index, outcome == Err(CloseReason::Stalled));
        match outcome {
            Ok(Received::Enough) => self.leave_unfinished(index),
            Ok(Received::Everything) | Err(CloseReason::Stalled) => {}
            Err(reason) => self.close_for(index, reason),
        }
        self.transmit(index);
        while let Some(step) = self.common.deferred.pop() {
            match step {
                Deferred::Revoke(key) => self.revoke(key),
                Deferred::Released(index) => self.close_if_released(index),
                Deferred::LowWatermark(srq) => self
                    .events
                    .push_back(AsyncEvent::SrqLimitReached(srq).into()),
            }
        }
    }

    pub(super) fn set_stalled(&mut self, index: usize, is_stalled: bool) {
        let qp = &mut self.qps[index];
        if let Some(srq) = qp.srq.filter(|_| is_stalled != qp.is_stalled) {
            let waiting = &mut self.common.srqs[srq].stalled;
            match is_stalled {
                true => waiting.push_back(index),
                false => waiting.retain(|&other| other != index),
            }
        }
        qp.is_stalled = is_stalled;
        if is_stalled && qp.link.as_ref().is_some_and(Link::has_hung_up) {
            self.timers.set(Timer::LastCall(index), LAST_CALL);
        }
    }

    /// A receive has been posted for the message that was waiting.
    #[cold]
    pub(super) fn unstall(&mut self, index: usize) {
        self.timers.cancel(Timer::LastCall(index));
        self.set_stalled(index, false);
    }

    pub(super) fn transmit(&mut self, index: usize) {
        let qp = &mut self.qps[index];
        let Some(link) = &mut qp.link else { return };
        let mut outcome = qp.outbound.transmit(link, &mut self.common);
        while qp.is_stalled
            && outcome.is_ok()
            && qp.outbound.receipts.in_flight() != 0
            && let Some(number) = link.look_for_receipt()
        {
            qp.outbound.receipts.note(number);
            outcome = qp.outbound.transmit(link, &mut self.common);
        }
        if !qp.outbound.rendezvous.is_empty() && !std::mem::replace(&mut qp.has_rendezvous, true) {
            self.rendezvous_qps.push(index);
        }
        let is_idle = qp.outbound.is_idle();
        // A write that failed may have taken the only sign of the socket's end.
        let is_dead = !is_idle && !qp.is_stalled && link.has_hung_up();
        match outcome {
            Err(reason) => self.close_for(index, reason),
            Ok(()) if is_idle && matches!(qp.phase, Phase::Finishing) => {
                self.late_copies.extend(link.close_output().map(Arc::new));
                (qp.phase, qp.outbound.may_send) = (Phase::Closing, false);
                self.timers.cancel(Timer::Flush(index));
                self.timers.set(Timer::Answer(index), ANSWER_PATIENCE);
            }
            Ok(()) if is_dead => self.leave_unfinished(index),
            Ok(()) => {}
        }
        self.note_midway(index);
    }
}
