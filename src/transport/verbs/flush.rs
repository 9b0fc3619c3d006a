//! The two ways to empty a queue pair: draining its send queue, and flushing it.

use super::{Verbs, post::InternalWr, qp::Qp, qp_state::Stage};
use crate::transport::{AsyncEvent, Ending, LastWr, QpEvent, QpType, TransportEvent, WqType, WrId};
use rdma_sys::ibv_wc_status::{self, IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR};
use std::time::{Duration, Instant};

/// How long the device may take to flush a queue pair. It needs no peer for that.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);
/// For what may have been posted after the failure, which some drivers take and never flush.
const SHORT_PATIENCE: Duration = Duration::from_millis(20);
/// A flush takes microseconds, so the wait for it starts by yielding.
const FLUSH_YIELDS: Duration = Duration::from_micros(200);
/// A worker that `acknowledges_late` needs a core for this long. A yield does not always give it ours.
const LAST_ACKNOWLEDGEMENT: Duration = Duration::from_millis(1);
const SILENT_PEER: &str = "the peer does not answer; check that it runs and that the link is up";

impl Verbs {
    /// Breaks the connection, some time later, if its peer has gone.
    pub(super) fn probe(&mut self, qp_num: u32) {
        let state = self.qps.get_mut(&qp_num);
        if let Some(state) = state.filter(|it| it.stage == Stage::Connected && !it.is_probed) {
            let posted = (state.handle).post_nothing(state.post_send, InternalWr::Probe.header());
            state.is_probed = posted.is_ok();
        }
    }

    /// `QpEvent::SendQueueDrained` follows, unless the connection ends first.
    pub(super) fn drain_send_queue(&mut self, qp: &Qp) {
        self.enter(qp.qp_num, Stage::Finishing);
        // Posting fails only on a connection that is ending anyway.
        if qp.post_nothing(InternalWr::Finished.header()).is_err() {
            self.end(qp.qp_num, Ending::Closed);
        }
        self.drain(self.qps[&qp.qp_num].cq_sets[0]);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn internal_wr_completed(
        &mut self,
        qp_num: u32,
        wr_id: WrId,
        status: ibv_wc_status::Type,
    ) {
        let Some(state) = self.qps.get_mut(&qp_num) else {
            return;
        };
        let finished = wr_id == InternalWr::Finished.wr_id();
        let is_probe = wr_id == InternalWr::Probe.wr_id();
        state.is_probed &= !is_probe;
        match status {
            IBV_WC_SUCCESS if finished => {
                state.requests_finished = true;
                let conn = state.conn;
                self.report(TransportEvent::Qp(conn, QpEvent::SendQueueDrained));
            }
            // The request that really failed has been reported, or the peer has closed.
            IBV_WC_WR_FLUSH_ERR if finished => self.end(qp_num, Ending::Closed),
            IBV_WC_SUCCESS | IBV_WC_WR_FLUSH_ERR => {}
            _ if wr_id == InternalWr::Marker.wr_id() => {}
            _ if is_probe => self.end(qp_num, Ending::Broken(SILENT_PEER.into())),
            _ => {
                let work = match finished {
                    true => "finishing its requests",
                    false => "unbinding a memory window",
                };
                let remedy = "check the peer and the network";
                let cause = format!("{work} failed with ibv_wc_status {status}; {remedy}");
                self.end(qp_num, Ending::Broken(cause.into()));
            }
        }
    }

    /// Stops a queue pair's work. Returns whether the device will flush it.
    pub(super) fn set_error_state(&mut self, qp: &Qp, last_wr: Option<LastWr>) -> bool {
        let Some(state) = self.qps.get(&qp.qp_num) else {
            return false;
        };
        if let Some(is_in_error) = state.is_in_error {
            return is_in_error;
        }
        let carried_data = state.stage.carries_data();
        // Some drivers take no post in the error state, so this goes first.
        let is_marked = last_wr.is_some()
            && carried_data
            && !state.requests_finished
            && !self.device.quirks.flushes_in_call
            && (qp.post_nothing(InternalWr::Marker.header()).is_ok() || !qp.handle.has_stopped());
        let before = self.enter(qp.qp_num, Stage::Ended { carried_data });
        if before == Some(Stage::Connected) && self.device.quirks.acknowledges_late {
            std::thread::sleep(LAST_ACKNOWLEDGEMENT);
        }
        let is_in_error = self.sending(|| qp.handle.set_error_state()).is_ok() && !self.gone;
        if let Some(state) = self.qps.get_mut(&qp.qp_num) {
            (state.is_in_error, state.is_marked) = (Some(is_in_error), is_marked);
        }
        is_in_error
    }

    /// Puts a queue pair in the error state, takes its last completions, and forgets it.
    pub(super) fn take_last_wcs(
        &mut self,
        qp: &Qp,
        last_wr: Option<LastWr>,
        last_recv: Option<WrId>,
    ) {
        if let Some(last) = last_wr
            && qp.qp_type == QpType::Ud
            && self.device.quirks.sends_late
        {
            self.await_datagrams(qp.qp_num, last.wr_id);
        }
        let (qp_num, is_in_error) = (qp.qp_num, self.set_error_state(qp, last_wr));
        let carried_data = self.stage(qp_num).is_some_and(Stage::carries_data);
        let flushed = is_in_error && (!carried_data || self.await_flush(qp, last_wr, last_recv));
        let cq_sets = self.qps.get(&qp_num).map(|state| state.cq_sets);
        cq_sets
            .into_iter()
            .flatten()
            .for_each(|key| self.drain(key));
        let Some(state) = self.qps.remove(&qp_num) else {
            return;
        };
        // A flush reports every request that it catches, so a silent last one has succeeded.
        if let Some(LastWr {
            wr_id: last,
            suppressed: true,
        }) = last_wr
            && (flushed || state.requests_finished)
            && !qp.has_dropped.get()
            && !state.read_order.awaits_a_read()
        {
            let mut requests = self
                .wcs
                .waiting()
                .iter()
                .filter(|wc| wc.qp_num == qp_num && WrId(wc.wr_id).wq_type() == WqType::Send);
            if requests.all(|wc| wc.status == IBV_WC_SUCCESS && wc.wr_id != last.0) {
                self.wcs.push_success(last);
            }
        }
        self.events.retain(|event| {
            !matches!(event, TransportEvent::Async(AsyncEvent::QpFailed(it, _)) if *it == state.context)
        });
    }

    /// Waits until a UD queue pair has sent all that was posted, for which it needs no peer.
    fn await_datagrams(&mut self, qp_num: u32, last: WrId) {
        let Some(requests) = self.qps.get(&qp_num).map(|state| state.cq_sets[0]) else {
            return;
        };
        let start = Instant::now();
        while start.elapsed() < FLUSH_PATIENCE && !self.gone && !self.cq_sets[requests].failed {
            self.drain(requests);
            let mut wcs = self.wcs.waiting().iter();
            if wcs.any(|wc| wc.qp_num == qp_num && wc.wr_id == last.0) {
                return;
            }
            pause(start.elapsed());
        }
    }

    /// Waits until a queue pair in the error state has reported all its work. Returns whether no
    /// request's completion can still come.
    fn await_flush(&mut self, qp: &Qp, last_wr: Option<LastWr>, mut receive: Option<WrId>) -> bool {
        if self.device.quirks.flushes_in_call {
            return true;
        }
        let (qp_num, shares) = (qp.qp_num, !qp.handle.srq.is_null());
        let state = &self.qps[&qp_num];
        let (cq_sets, is_marked) = (state.cq_sets, state.is_marked);
        // A marker is refused where the flush is under way already.
        let mut request = match is_marked {
            true => Some(InternalWr::Marker.wr_id()),
            false => last_wr
                .filter(|_| !state.requests_finished)
                .map(|it| it.wr_id),
        };
        let (start, mut has_failed) = (Instant::now(), false);
        loop {
            if shares || start.elapsed() > FLUSH_YIELDS {
                self.take_async_events();
            }
            cq_sets.into_iter().for_each(|key| self.drain(key));
            for wc in self.wcs.waiting().iter().filter(|wc| wc.qp_num == qp_num) {
                has_failed |= wc.status != IBV_WC_SUCCESS;
                for awaited in [&mut request, &mut receive] {
                    awaited.take_if(|wr_id| wr_id.0 == wc.wr_id);
                }
            }
            let state = &self.qps[&qp_num];
            let is_released = !shares || state.last_wqe_reached;
            let lacks_marker = is_marked && request.is_some();
            let is_sure_to_come = lacks_marker
                || !is_released
                || receive.is_some() && !has_failed && !state.has_failed;
            let patience = match is_sure_to_come && !self.device.iwarp {
                true => FLUSH_PATIENCE,
                false => SHORT_PATIENCE,
            };
            match start.elapsed() {
                _ if request.or(receive).is_none() && is_released => return true,
                _ if cq_sets.iter().any(|&key| self.cq_sets[key].failed) => return false,
                waited if waited > patience => {
                    let patience = patience.as_millis();
                    log::debug!(target: "util", "QP {qp_num} did not confirm its flush in {patience} ms");
                    return !lacks_marker;
                }
                waited => pause(waited),
            }
        }
    }
}

/// Between two looks at the device, and longer as the wait goes on.
fn pause(waited: Duration) {
    match waited < FLUSH_YIELDS {
        true => std::thread::yield_now(),
        false => std::thread::sleep(waited / 4),
    }
}
