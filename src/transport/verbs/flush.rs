//! The two ways to end a connection: after its requests have finished, or at once.

use super::{
    Verbs,
    post::InternalWr,
    qp::Qp,
    qp_state::{Role, Stage},
};
use crate::{
    sys::spawn_without_signals,
    transport::{Ending, LastWr, Notice, WqType, WrId},
};
use rdma_sys::ibv_wc_status::{self, IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR};
use std::time::{Duration, Instant};

/// How long a graceful disconnect waits for the peer's answer once all requests have finished.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);
/// How long the device may take to flush a queue pair. It needs no peer for that.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);
/// iWARP does not promise to flush what is posted after the failure, as a marker is.
const IWARP_FLUSH_PATIENCE: Duration = Duration::from_millis(20);
/// A flush takes microseconds, so the wait for it starts by yielding.
const FLUSH_YIELDS: Duration = Duration::from_micros(200);
/// Soft-RoCE's worker needs a core for this long. A yield does not always give it ours.
const LAST_ACKNOWLEDGEMENT: Duration = Duration::from_millis(1);

impl Verbs {
    pub(super) fn finish_link(&mut self, qp: &Qp, last_wr: Option<LastWr>) {
        let Some(state) = self.qps.get(&qp.qp_num) else {
            return;
        };
        if !matches!(state.stage, Stage::Connected) {
            return self.end(qp.qp_num, Ending::Closed);
        }
        if last_wr.is_none() {
            return self.close(qp.qp_num);
        }
        let requests = state.cq_sets[0];
        self.enter(qp.qp_num, Stage::Finishing);
        // Posting fails only on a connection that is ending anyway.
        if qp.post_nothing(InternalWr::Finished.header()).is_err() {
            self.end(qp.qp_num, Ending::Closed);
        }
        self.drain(requests);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn marker_completed(
        &mut self,
        qp_num: u32,
        wr_id: WrId,
        status: ibv_wc_status::Type,
    ) {
        let Some(state) = self.qps.get_mut(&qp_num) else {
            return;
        };
        let finished = wr_id == InternalWr::Finished.wr_id();
        match status {
            IBV_WC_SUCCESS if finished => {
                state.requests_finished = true;
                if matches!(state.stage, Stage::Finishing) {
                    self.close(qp_num);
                }
            }
            // The request that really failed has been reported, or the peer has closed.
            IBV_WC_WR_FLUSH_ERR if finished => self.end(qp_num, Ending::Closed),
            IBV_WC_SUCCESS | IBV_WC_WR_FLUSH_ERR => {}
            _ => {
                let opcode = match finished {
                    true => "finishing its requests",
                    false => "unbinding a memory window",
                };
                let remedy = "check the peer and the network";
                let cause = format!("{opcode} failed with ibv_wc_status {status}; {remedy}");
                self.end(qp_num, Ending::Broken(cause.into()));
            }
        }
    }

    /// The queue pair stays alive meanwhile, so what the peer has in flight still arrives.
    fn close(&mut self, qp_num: u32) {
        let connection = self.qps[&qp_num].connection.as_ref();
        if connection.is_none_or(|(_, id)| self.sending(|| id.disconnect()).is_err()) {
            return self.end(qp_num, Ending::Closed);
        }
        let due = Instant::now() + ANSWER_PATIENCE;
        self.enter(qp_num, Stage::Closing(due));
        self.reactor.alarm_by(due);
    }

    pub(super) fn end_overdue(&mut self, now: Instant) {
        let mut overdue = Vec::new();
        for (&qp_num, state) in &self.qps {
            match state.stage {
                Stage::Closing(due) if due <= now => overdue.push(qp_num),
                Stage::Closing(due) => self.reactor.alarm_by(due),
                _ => {}
            }
        }
        for qp_num in overdue {
            self.end(qp_num, Ending::Closed);
        }
    }

    pub(super) fn stop_link(&mut self, qp: &Qp, last_wr: Option<LastWr>) {
        let qp_num = qp.qp_num;
        let Some(carried_data) = self
            .qps
            .get(&qp_num)
            .map(|state| state.stage.carries_data())
        else {
            return;
        };
        let stage = self.enter(qp_num, Stage::Ended { carried_data });
        if matches!(stage, Some(Stage::Connected)) && self.device.is_soft_roce() {
            // Its worker acknowledges a message after it has woken us, and never once we have halted.
            std::thread::sleep(LAST_ACKNOWLEDGEMENT);
        }
        let halted = self.sending(|| qp.handle.set_error_state()).is_ok() && !self.gone;
        self.hang_up(qp_num, matches!(stage, Some(Stage::Offered { .. })));
        let flushed = halted && (!carried_data || self.await_flush(qp, last_wr.is_some()));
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
        self.notices.retain(|notice| match notice {
            Notice::Established { endpoint, .. }
            | Notice::Ended { endpoint, .. }
            | Notice::QpFailed { endpoint, .. } => *endpoint != state.context,
            _ => true,
        });
    }

    /// Lets the peer know. Destroying an identifier withdraws its offer, or disconnects it once.
    fn hang_up(&mut self, qp_num: u32, offered: bool) {
        let Some(state) = self.qps.get_mut(&qp_num) else {
            return;
        };
        let Some((token, id)) = state.connection.take() else {
            return;
        };
        let unanswered = self.roles.remove(&token).is_some();
        if self.device.iwarp {
            // Neither can be destroyed until the peer answers the offer, or it times out.
            if offered {
                let held = (id, state.handle.clone());
                let _ = spawn_without_signals("dapl-abandon", move || drop(held));
            }
        } else if !offered && state.stage.carries_data() {
            let _ = id.disconnect();
            if unanswered && !self.gone {
                self.roles.insert(token, Role::Farewell { _id: id });
            }
        }
    }

    /// Waits until a halted queue pair has reported all its work. Returns whether it has.
    fn await_flush(&mut self, qp: &Qp, has_requests: bool) -> bool {
        if self.device.is_soft_iwarp() {
            return true;
        }
        let (qp_num, shares) = (qp.qp_num, !qp.handle.srq.is_null());
        let mut markers = Vec::new();
        if has_requests && !self.qps[&qp_num].requests_finished {
            if qp
                .post_nothing(InternalWr::RequestsFlushed.header())
                .is_err()
            {
                return false;
            }
            markers.push(InternalWr::RequestsFlushed.wr_id().0);
        }
        if !shares
            && qp
                .try_receive(InternalWr::ReceivesFlushed.wr_id(), &[])
                .is_ok()
        {
            markers.push(InternalWr::ReceivesFlushed.wr_id().0);
            // Soft-RoCE notices a posted receive only when the state is set again.
            let _ = qp.handle.set_error_state();
        }
        let patience = match self.device.iwarp {
            true => IWARP_FLUSH_PATIENCE,
            false => FLUSH_PATIENCE,
        };
        let start = Instant::now();
        loop {
            if shares {
                self.serve_device();
            }
            let state = &self.qps[&qp_num];
            let (cq_sets, released) = (state.cq_sets, !shares || state.last_wqe_reached);
            cq_sets.into_iter().for_each(|key| self.drain(key));
            for wc in self.wcs.waiting() {
                markers.retain(|&marker| (wc.qp_num, wc.wr_id) != (qp_num, marker));
            }
            let failed = cq_sets.iter().any(|&key| self.cq_sets[key].failed);
            match start.elapsed() {
                _ if markers.is_empty() && released => return true,
                waited if waited > patience || failed => {
                    log::debug!(target: "util", "QP {qp_num} did not confirm its flush");
                    return markers.is_empty();
                }
                waited if waited < FLUSH_YIELDS => std::thread::yield_now(),
                waited => std::thread::sleep(waited / 4),
            }
        }
    }
}
