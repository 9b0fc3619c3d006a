//! The two ways to end a connection: after its requests have finished, or at once.

use super::{
    Verbs,
    post::Marker,
    qp::Queue,
    qp_state::{Phase, Role},
};
use crate::{
    sys::spawn_without_signals,
    transport::{Ending, Lane, LastRequest, Notice, Tag},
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
    pub(super) fn finish_link(&mut self, queue: &Queue, last_request: Option<LastRequest>) {
        let Some(link) = self.links.get(&queue.number) else {
            return;
        };
        if !matches!(link.phase, Phase::Connected) {
            return self.end(queue.number, Ending::Closed);
        }
        if last_request.is_none() {
            return self.close(queue.number);
        }
        let requests = link.dispatchers[0];
        self.enter(queue.number, Phase::Finishing);
        // Posting fails only on a connection that is ending anyway.
        if queue.post_nothing(Marker::Finished.posting()).is_err() {
            self.end(queue.number, Ending::Closed);
        }
        self.drain(requests);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn marker_completed(&mut self, number: u32, tag: Tag, status: ibv_wc_status::Type) {
        let Some(link) = self.links.get_mut(&number) else {
            return;
        };
        let finished = tag == Marker::Finished.tag();
        match status {
            IBV_WC_SUCCESS if finished => {
                link.requests_finished = true;
                if matches!(link.phase, Phase::Finishing) {
                    self.close(number);
                }
            }
            // The request that really failed has been reported, or the peer has closed.
            IBV_WC_WR_FLUSH_ERR if finished => self.end(number, Ending::Closed),
            IBV_WC_SUCCESS | IBV_WC_WR_FLUSH_ERR => {}
            _ => {
                let work = match finished {
                    true => "finishing its requests",
                    false => "unbinding a memory window",
                };
                let remedy = "check the peer and the network";
                let cause = format!("{work} failed with ibv_wc_status {status}; {remedy}");
                self.end(number, Ending::Broken(cause.into()));
            }
        }
    }

    /// The queue pair stays alive meanwhile, so what the peer has in flight still arrives.
    fn close(&mut self, number: u32) {
        let connection = self.links[&number].connection.as_ref();
        if connection.is_none_or(|(_, id)| self.sending(|| id.disconnect()).is_err()) {
            return self.end(number, Ending::Closed);
        }
        let due = Instant::now() + ANSWER_PATIENCE;
        self.enter(number, Phase::Closing(due));
        self.reactor.alarm_by(due);
    }

    pub(super) fn end_overdue(&mut self, now: Instant) {
        let mut overdue = Vec::new();
        for (&number, link) in &self.links {
            match link.phase {
                Phase::Closing(due) if due <= now => overdue.push(number),
                Phase::Closing(due) => self.reactor.alarm_by(due),
                _ => {}
            }
        }
        for number in overdue {
            self.end(number, Ending::Closed);
        }
    }

    pub(super) fn stop_link(&mut self, queue: &Queue, last_request: Option<LastRequest>) {
        let number = queue.number;
        let Some(carried_data) = self
            .links
            .get(&number)
            .map(|link| link.phase.carries_data())
        else {
            return;
        };
        let phase = self.enter(number, Phase::Ended { carried_data });
        if matches!(phase, Some(Phase::Connected)) && self.device.is_soft_roce() {
            // Its worker acknowledges a message after it has woken us, and never once we have halted.
            std::thread::sleep(LAST_ACKNOWLEDGEMENT);
        }
        let halted = self.sending(|| queue.pair.halt()).is_ok() && !self.gone;
        self.hang_up(number, matches!(phase, Some(Phase::Offered { .. })));
        let flushed = halted && (!carried_data || self.await_flush(queue, last_request.is_some()));
        let dispatchers = self.links.get(&number).map(|link| link.dispatchers);
        dispatchers
            .into_iter()
            .flatten()
            .for_each(|key| self.drain(key));
        let Some(link) = self.links.remove(&number) else {
            return;
        };
        // A flush reports every request that it catches, so a silent last one has succeeded.
        if let Some(LastRequest {
            tag: last,
            suppressed: true,
        }) = last_request
            && (flushed || link.requests_finished)
            && !link.read_order.awaits_a_read()
        {
            let mut requests =
                self.polled.waiting().iter().filter(|entry| {
                    entry.qp_num == number && Tag(entry.wr_id).lane() == Lane::Request
                });
            if requests.all(|entry| entry.status == IBV_WC_SUCCESS && entry.wr_id != last.0) {
                self.polled.push_success(last);
            }
        }
        self.notices.retain(|notice| match notice {
            Notice::Established { endpoint, .. }
            | Notice::Ended { endpoint, .. }
            | Notice::QueueFailed { endpoint, .. } => *endpoint != link.owner,
            _ => true,
        });
    }

    /// Lets the peer know. Destroying an identifier withdraws its offer, or disconnects it once.
    fn hang_up(&mut self, number: u32, offered: bool) {
        let Some(link) = self.links.get_mut(&number) else {
            return;
        };
        let Some((token, id)) = link.connection.take() else {
            return;
        };
        let unanswered = self.roles.remove(&token).is_some();
        if self.device.iwarp {
            // Neither can be destroyed until the peer answers the offer, or it times out.
            if offered {
                let held = (id, link.pair.clone());
                let _ = spawn_without_signals("dapl-abandon", move || drop(held));
            }
        } else if !offered && link.phase.carries_data() {
            let _ = id.disconnect();
            if unanswered && !self.gone {
                self.roles.insert(token, Role::Farewell { _id: id });
            }
        }
    }

    /// Waits until a halted queue pair has reported all its work. Returns whether it has.
    fn await_flush(&mut self, queue: &Queue, has_requests: bool) -> bool {
        if self.device.is_soft_iwarp() {
            return true;
        }
        let (number, shares) = (queue.number, !queue.pair.srq.is_null());
        let mut markers = Vec::new();
        if has_requests && !self.links[&number].requests_finished {
            if queue
                .post_nothing(Marker::RequestsFlushed.posting())
                .is_err()
            {
                return false;
            }
            markers.push(Marker::RequestsFlushed.tag().0);
        }
        if !shares
            && queue
                .try_receive(Marker::ReceivesFlushed.tag(), &[])
                .is_ok()
        {
            markers.push(Marker::ReceivesFlushed.tag().0);
            // Soft-RoCE notices a posted receive only when the state is set again.
            let _ = queue.pair.halt();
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
            let link = &self.links[&number];
            let (dispatchers, released) = (link.dispatchers, !shares || link.released_shared);
            dispatchers.into_iter().for_each(|key| self.drain(key));
            for entry in self.polled.waiting() {
                markers.retain(|&marker| (entry.qp_num, entry.wr_id) != (number, marker));
            }
            let failed = dispatchers.iter().any(|&key| self.dispatchers[key].failed);
            match start.elapsed() {
                _ if markers.is_empty() && released => return true,
                waited if waited > patience || failed => {
                    log::debug!(target: "util", "QP {number} did not confirm its flush");
                    return markers.is_empty();
                }
                waited if waited < FLUSH_YIELDS => std::thread::yield_now(),
                waited => std::thread::sleep(waited / 4),
            }
        }
    }
}
