//! Lanes. A lent connection is off every list of the adapter's, and each poll looks straight at it.
//!
//! Whatever is not routine sends the lane back: a close, a send that finds no receive, or a message
//! that stays midway.

use super::{
    Soft,
    engine::Common,
    link::{AnyLink, Link},
    message::{CloseReason, Received},
    qp::{Phase, Qp},
    shm::Attention,
    standby::{CANNOT_WATCH, LONGEST_STAY, Midway, PATIENCE},
};
use crate::{
    sys::{Readiness, Wakeup},
    table::{Lent, find},
    transport::{LaneOps, LaneQueues, PostError, Posted, SendWr, Sge, Wc, WqType, WrId},
};
use arrayvec::ArrayVec;
use rustix::event::{PollFd, Timespec, poll};
use std::time::Instant;

/// A poll costs more with each.
const MOST_QPS: usize = 32;
const NOT_LENT: PostError = PostError::Driver(libc::EINVAL);

pub struct Lane {
    qps: Lent<Qp>,
    common: Common,
    has_sockets: bool,
    /// The connection that has ended, if one has, and why.
    ended: Vec<(usize, CloseReason)>,
    is_stuck: bool,
}

impl LaneOps for Soft {
    const LANES_NEED_POLLS: bool = true;

    type Lane = Lane;

    fn lend(&mut self, indexes: &[&usize]) -> Option<Lane> {
        self.end_burst();
        let is_routine = |qp: &Qp| {
            matches!(qp.phase, Phase::Open)
                && qp.link.as_ref().is_some_and(|link| !link.has_hung_up())
                && qp.outbound.may_send
                && qp.midway == Midway::No
                && !qp.is_stalled
                && !qp.is_unfinished
        };
        if indexes.len() > MOST_QPS || !indexes.iter().all(|&&it| is_routine(&self.qps[it])) {
            return None;
        }
        let qps = Vec::from_iter(
            indexes
                .iter()
                .filter_map(|&&index| Some((index, self.lend_qp(index)?))),
        );
        Some(Lane {
            has_sockets: qps
                .iter()
                .any(|(_, qp)| matches!(qp.link, Some(AnyLink::Tcp(_)))),
            qps,
            common: Common::new(self.common.shared_segment.clone()),
            ended: Vec::new(),
            is_stuck: false,
        })
    }

    fn take_back(&mut self, lane: Lane, may_work: bool) {
        self.common.wcs.extend(lane.common.wcs.as_slice());
        self.common.messages += lane.common.messages;
        let indexes = Vec::from_iter(lane.qps.iter().map(|it| it.0));
        (lane.qps.into_iter()).for_each(|(index, qp)| self.qps.restore(index, qp));
        if !may_work {
            return;
        }
        for index in indexes {
            let qp = &self.qps[index];
            let is_watched =
                (qp.link.as_ref()).is_none_or(|link| self.watch_socket(index, link).is_ok());
            if let Some(AnyLink::Shm(link)) = &qp.link {
                link.set_attention(Attention::Doorbell);
            }
            match lane.ended.iter().find(|it| it.0 == index) {
                Some(&(_, reason)) => self.close_for(index, reason),
                None if !is_watched => self.close_for(index, CloseReason::Lost(CANNOT_WATCH)),
                None => self.serve_socket(index, Readiness::IN),
            }
            self.transmit(index);
        }
        self.settle();
    }

    fn needs_lanes(&self, wakeup: Wakeup, now: Instant) -> bool {
        matches!(wakeup, Wakeup::Alarm) && self.timers.is_any_due(now)
    }
}

impl Soft {
    fn lend_qp(&mut self, index: usize) -> Option<Box<Qp>> {
        self.stop_favouring(index);
        self.rendezvous_qps.retain(|&other| other != index);
        let mut qp = self.qps.lend(index)?;
        qp.has_rendezvous = false;
        if let Some(link) = &qp.link {
            self.sockets.remove(link.socket());
            if let AnyLink::Shm(link) = link {
                self.urgent.remove(link.socket());
                link.set_attention(Attention::Polled);
            }
        }
        Some(qp)
    }
}

impl Lane {
    fn note_ready_sockets(&mut self) {
        let mut asked = ArrayVec::<_, MOST_QPS>::new();
        asked.extend(self.qps.iter().filter_map(|(_, qp)| match &qp.link {
            Some(AnyLink::Tcp(link)) => Some(PollFd::new(link.socket(), link.poll_interest(true))),
            _ => None,
        }));
        if !poll(&mut asked, Some(&Timespec::default())).is_ok_and(|ready| ready != 0) {
            return;
        }
        let found: ArrayVec<_, MOST_QPS> =
            asked.into_iter().map(|it| it.revents().bits()).collect();
        let links = self.qps.iter_mut().flat_map(|(_, qp)| &mut qp.link);
        for (link, bits) in links.filter(|it| !it.has_doorbell()).zip(found) {
            link.note_readiness(Readiness::from_bits_truncate(bits.into()));
        }
    }

    /// Returns whether a message is midway.
    fn serve(&mut self) -> bool {
        if self.has_sockets {
            self.note_ready_sockets();
        }
        let mut is_midway = false;
        for (index, qp) in &mut self.qps {
            let Some((link, mut sink)) = qp.inbound(*index, &mut self.common) else {
                continue;
            };
            let mut outcome = link.receive(&mut sink);
            if outcome.is_ok() && !sink.outbound.is_idle() {
                outcome = sink.outbound.transmit(link, sink.common).and(outcome);
            }
            match outcome {
                Ok(received) => {
                    is_midway |= received == Received::Enough
                        || link.is_mid_message()
                        || sink.outbound.has_unsent()
                }
                Err(reason) => {
                    // The adapter finds a stall again for itself.
                    if reason != CloseReason::Stalled {
                        self.ended.push((*index, reason));
                    }
                    self.is_stuck = true;
                    return false;
                }
            }
        }
        is_midway
    }

    /// As the adapter does on standby, but what stops moving sends the lane back.
    #[inline(never)]
    fn stay_with_messages(&mut self) {
        let start = Instant::now();
        let (mut latest, mut moved) = (start, 0);
        while self.serve() {
            let links = self.qps.iter().flat_map(|(_, qp)| &qp.link);
            let (now, total) = (
                Instant::now(),
                links.map(Link::bytes_moved).fold(0, u64::wrapping_add),
            );
            if std::mem::replace(&mut moved, total) != total {
                latest = now;
            }
            if now - latest > PATIENCE || now - start > LONGEST_STAY {
                self.is_stuck = true;
                return;
            }
        }
    }
}

impl LaneQueues<Soft> for Lane {
    #[inline(always)]
    fn post_send(
        &mut self,
        &mut index: &mut usize,
        request: SendWr<'_>,
    ) -> Result<Posted, PostError> {
        let qp = find(&mut self.qps, index).ok_or(NOT_LENT)?;
        let Some(link) = &mut qp.link else {
            return Ok(Posted::Queued);
        };
        let posted = qp.outbound.post(link, &self.common, request)?;
        if posted == Posted::Queued {
            self.poll_cq(&());
        }
        Ok(posted)
    }

    #[inline(always)]
    fn post_recv(
        &mut self,
        &mut index: &mut usize,
        wr_id: WrId,
        segment: &Sge,
    ) -> Result<(), PostError> {
        let (qp, memory) = (
            find(&mut self.qps, index).ok_or(NOT_LENT)?,
            self.common.shared_segment.memory(),
        );
        qp.receives
            .post(memory, wr_id, std::slice::from_ref(segment))
    }

    fn poll_cq(&mut self, (): &()) {
        if self.serve() {
            self.stay_with_messages();
        }
    }

    #[inline(always)]
    fn take_wcs(&mut self, mut take: impl FnMut(Wc) -> bool) {
        while let Some(wc) = self.common.wcs.front()
            && (wc.wr_id.wq_type() == WqType::Internal || wc.is_plain() && take(*wc))
        {
            self.common.wcs.drop_front();
        }
    }

    #[inline(always)]
    fn must_return(&self) -> bool {
        self.is_stuck || !self.common.wcs.is_empty()
    }

    /// Only its socket shows that a `shm` peer has died.
    fn check(&mut self) {
        let links = self.qps.iter_mut().flat_map(|(_, qp)| &mut qp.link);
        for link in links.filter(|link| link.has_doorbell()) {
            link.note_readiness(Readiness::IN);
        }
    }
}
