//! One connection's queues: moving its data, and ending it.

use super::{
    Soft, Token,
    cm::{Call, Dial},
    engine::{Deferred, Inbound, InboundState, Outbound, Receives},
    link::Link,
    message::{CloseReason, NOWHERE, Received, TerminateCode},
    shm::WORK_LOST,
    standby::Midway,
    timers::Timer,
};
use crate::{
    abi::*,
    sys::Readiness,
    transport::{Ending, Notice, Opcode, Wc},
};
use std::{sync::Arc, time::Duration};

/// A send completes when it leaves, so its sender may close before a receive is posted for it.
const LAST_CALL: Duration = Duration::from_secs(1);
/// How long a graceful disconnect waits for the peer to close too, once it has all that we sent.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_LINGER: Duration = Duration::from_secs(2);

pub enum Phase {
    Idle,
    Dialing(Box<Dial>),
    Redialing(Box<Call>),
    /// Accepted, until the active side's first frame.
    AwaitingReady,
    Open,
    Finishing,
    /// We have finished, and take what the peer sent before it learned of that.
    Closing,
    /// It has no link any more.
    Ended,
}

pub struct Qp {
    pub context: usize,
    pub phase: Phase,
    pub link: Option<Link>,
    pub outbound: Outbound,
    pub progress: InboundState,
    /// With a shared queue, the one receive that it has taken from there.
    pub receives: Receives,
    pub srq: Option<usize>,
    /// The next message waits for a receive.
    pub is_stalled: bool,
    /// Which of the adapter's lists it is on.
    pub is_unfinished: bool,
    pub has_rendezvous: bool,
    pub midway: Midway,
}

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
        receive: impl FnOnce(&mut Link, &mut Inbound<'_>) -> Result<Received, CloseReason>,
    ) {
        let Some(qp) = self.qps.get_mut(index) else {
            return;
        };
        let Some(link) = &mut qp.link else { return };
        let mut sink = Inbound {
            progress: &mut qp.progress,
            receives: &mut qp.receives,
            srq: qp.srq,
            outbound: &mut qp.outbound,
            common: &mut self.common,
            qp_num: index as u32,
        };
        let outcome = receive(link, &mut sink);
        let is_routine = outcome == Ok(Received::Everything)
            && matches!(qp.phase, Phase::Open)
            && qp.outbound.may_send
            && qp.outbound.is_idle()
            && !qp.is_stalled
            && qp.midway == Midway::No
            && !link.is_mid_message()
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
            self.timers.cancel(Timer::Handshake(index));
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
                Deferred::LowWatermark(srq) => self.notices.push_back(Notice::LowWatermark { srq }),
            }
        }
    }

    fn set_stalled(&mut self, index: usize, is_stalled: bool) {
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
            self.set_timer(Timer::LastCall(index), LAST_CALL);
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
            && let Link::Tcp(tcp) = link
            && let Some(number) = tcp.look_for_receipt()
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
                self.set_timer(Timer::Answer(index), ANSWER_PATIENCE);
            }
            Ok(()) if is_dead => self.leave_unfinished(index),
            Ok(()) => {}
        }
        self.note_midway(index);
    }

    pub(super) fn establish(&mut self, index: usize, local_port: u16, private_data: Vec<u8>) {
        let qp = &mut self.qps[index];
        qp.phase = Phase::Open;
        let established = Notice::Established {
            endpoint: qp.context,
            local_port,
            private_data,
        };
        let ended = self
            .notices
            .iter()
            .position(|notice| matches!(notice, Notice::Ended { .. }));
        self.notices
            .insert(ended.unwrap_or(self.notices.len()), established);
    }

    pub(super) fn begin_finishing(&mut self, index: usize) {
        let qp = &mut self.qps[index];
        if !matches!(qp.phase, Phase::Open) {
            return;
        }
        qp.phase = Phase::Finishing;
        qp.progress.is_closing = true;
        // The answer to an empty read shows that the peer has taken all that came before.
        if qp.outbound.has_sent && qp.outbound.read_depth != 0 {
            qp.outbound.enqueue_own(Opcode::Read(NOWHERE));
        }
        self.set_timer(Timer::Flush(index), self.settings.peer_timeout);
        self.unstall(index);
        self.serve(index);
    }

    /// Takes what has arrived, as a device would have, and tells peers whether anything is left.
    pub(super) fn prepare_for_exit(&mut self) {
        self.catch_up();
        self.hand_over();
        for (_, qp) in &self.qps {
            if let Some(Link::Shm(link)) = &qp.link {
                link.announce_exit(qp.is_stalled || qp.outbound.has_unsent());
            }
        }
    }

    /// Ends a connection that cannot go on.
    #[cold]
    pub(super) fn close_for(&mut self, index: usize, reason: CloseReason) {
        let qp = &mut self.qps[index];
        let Some(link) = &mut qp.link else { return };
        qp.outbound.retire(link, &mut self.common);
        let has_work = qp.outbound.has_consumer_requests() || link.is_mid_message();
        let ending = match reason {
            CloseReason::Closed
                if has_work && link.shm().is_some_and(|link| link.has_departed()) =>
            {
                Ending::Broken(WORK_LOST.into())
            }
            CloseReason::Stalled | CloseReason::Closed => Ending::Closed,
            CloseReason::Lost(cause) => Ending::Broken(cause.into()),
            CloseReason::Found(code) => {
                // Reads ahead of the fault are answered, so that the peer blames the right one.
                if code != TerminateCode::LOCAL_FAULT {
                    qp.outbound.answer_before_closing(link, &self.common);
                }
                self.close_link(index, Some(code));
                Ending::Broken(code.explanation().into())
            }
            CloseReason::Told(code) => {
                let status = if code.is_of_access() {
                    DAT_DTO_ERR_REMOTE_ACCESS
                } else {
                    DAT_DTO_ERR_REMOTE_RESPONDER
                };
                qp.outbound.fail_through(0, status, &mut self.common);
                Ending::Broken(format!("the peer ended it, as {}", code.explanation()).into())
            }
        };
        self.end(index, ending);
    }

    pub(super) fn end(&mut self, index: usize, ending: Ending) {
        if !matches!(self.qps[index].phase, Phase::Ended) {
            self.shut(index);
            self.has_closed_one |= ending == Ending::Closed;
            self.notices.push_back(Notice::Ended {
                endpoint: self.qps[index].context,
                ending,
            });
        }
    }

    /// Lets go of everything but the queues themselves.
    pub(super) fn shut(&mut self, index: usize) {
        self.close_link(index, None);
        self.set_stalled(index, false);
        for timer in [
            Timer::Redial,
            Timer::Handshake,
            Timer::Speak,
            Timer::LastCall,
            Timer::Flush,
            Timer::Answer,
        ] {
            self.timers.cancel(timer(index));
        }
        let qp = &mut self.qps[index];
        if let Phase::Dialing(dial) = std::mem::replace(&mut qp.phase, Phase::Ended) {
            self.reactor.control().remove(dial.socket());
        }
        // `objects` flushes the endpoint's own receives, but cannot know who holds a shared one.
        if let Some(wr_id) = qp.srq.and_then(|_| qp.receives.pop()) {
            let flushed = Wc::plain(wr_id, DAT_DTO_ERR_FLUSHED);
            self.common.wcs.push(Wc {
                qp_num: index as u32,
                ..flushed
            });
        }
    }

    fn close_link(&mut self, index: usize, code: Option<TerminateCode>) {
        self.clear_midway(index);
        let qp = &mut self.qps[index];
        let Some(mut link) = qp.link.take() else {
            return;
        };
        self.sockets.remove(link.socket());
        if let Link::Shm(shm) = &link {
            self.urgent.remove(shm.socket());
            self.late_copies
                .extend(shm.set_close_status(code).map(Arc::new));
            // The peer can begin no more copies now, so what it has taken is final.
            qp.outbound.retire(&mut link, &mut self.common);
        }
        self.count_link(&link, -1);
        self.polling.forget(index);
        let Link::Tcp(link) = link else { return };
        let token = Token::Lingering.of(self.lingering.vacant_key());
        if let Some(lingering) = link.close(code)
            && self
                .reactor
                .control()
                .add(lingering.socket(), token, Readiness::IN | Readiness::ET)
                .is_ok()
        {
            let index = self.lingering.insert(lingering);
            self.set_timer(Timer::Linger(index), LONGEST_LINGER);
        }
    }

    pub(super) fn stop_lingering(&mut self, index: usize) {
        self.timers.cancel(Timer::Linger(index));
        self.reactor
            .control()
            .remove(self.lingering.remove(index).socket());
    }

    pub(super) fn count_link(&mut self, link: &Link, change: isize) {
        match link {
            Link::Shm(_) => self.shm_links = self.shm_links.wrapping_add_signed(change),
            Link::Tcp(_) => {
                self.tcp_links = self.tcp_links.wrapping_add_signed(change);
                match self.tcp_links {
                    0 => self.timers.cancel(Timer::CheckPeers),
                    _ => self.schedule_peer_check(),
                }
            }
        }
    }
}
