//! Ending a connection: after its requests have finished, or at once.

use super::{
    FIRST_LINGERING, Soft,
    expiry::Timer,
    link::Link,
    message::{CloseReason, NOWHERE, TerminateCode},
    qp::Phase,
    shm::WORK_LOST,
};
use crate::{
    abi::*,
    sys::Readiness,
    transport::{CmEvent, Ending, Opcode, Wc},
};
use std::{sync::Arc, time::Duration};

const LONGEST_LINGER: Duration = Duration::from_secs(2);
const SILENT_PEER: &str =
    "the peer has stopped answering; check its host and the link, or raise DAPL_PEER_TIMEOUT_MS";

impl Soft {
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
        self.timers
            .set(Timer::Flush(index), self.settings.peer_timeout);
        self.unstall(index);
        self.serve(index);
    }

    /// Ends a connection that cannot go on.
    #[cold]
    pub(super) fn close_for(&mut self, index: usize, reason: CloseReason) {
        let qp = &mut self.qps[index];
        let Some(link) = &mut qp.link else { return };
        qp.outbound.retire(link, &mut self.common);
        let has_work = qp.outbound.has_consumer_requests() || link.is_mid_message();
        let ending = match reason {
            CloseReason::Closed if has_work && link.has_departed() => {
                Ending::Broken(WORK_LOST.into())
            }
            CloseReason::Stalled | CloseReason::Closed => Ending::Closed,
            CloseReason::Lost(cause) if link.has_doorbell() => Ending::Broken(cause.into()),
            CloseReason::Lost(cause) => Ending::Cut {
                cause,
                is_silent: false,
            },
            CloseReason::Silent => Ending::Cut {
                cause: SILENT_PEER,
                is_silent: true,
            },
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
            let ended = CmEvent::Ended(self.qps[index].conn, ending);
            self.events.push_back(ended.into());
        }
    }

    /// Lets go of everything but the queues themselves.
    pub(super) fn shut(&mut self, index: usize) {
        self.close_link(index, None);
        self.set_stalled(index, false);
        for timer in [
            Timer::Ready,
            Timer::Speak,
            Timer::LastCall,
            Timer::Flush,
            Timer::Answer,
        ] {
            self.timers.cancel(timer(index));
        }
        self.discard_if_for_datagrams(index);
        let qp = &mut self.qps[index];
        qp.phase = Phase::Ended;
        // `objects` flushes the endpoint's own receives, but cannot know who holds a shared one.
        if let Some(wr_id) = qp.srq.and_then(|_| qp.receives.pop()) {
            let flushed = Wc::new(wr_id, DAT_DTO_ERR_FLUSHED);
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
        if link.has_doorbell() {
            self.urgent.remove(link.socket());
            self.late_copies
                .extend(link.end_peer_copies(code).map(Arc::new));
            // The peer can begin no more copies now, so what it has taken is final.
            qp.outbound.retire(&mut link, &mut self.common);
        }
        self.count_link(&link, -1);
        self.polling.forget(index);
        let token = FIRST_LINGERING + self.lingering.vacant_key() as u64;
        if let Some(lingering) = link.close(code)
            && self
                .reactor
                .control()
                .add(lingering.socket(), token, Readiness::IN | Readiness::ET)
                .is_ok()
        {
            let index = self.lingering.insert(lingering);
            self.timers.set(Timer::Linger(index), LONGEST_LINGER);
        }
    }

    pub(super) fn serve_lingering(&mut self, index: usize) {
        if self.lingering.get(index).is_some_and(|it| it.is_finished()) {
            self.stop_lingering(index);
        }
    }

    pub(super) fn stop_lingering(&mut self, index: usize) {
        self.timers.cancel(Timer::Linger(index));
        self.reactor
            .control()
            .remove(self.lingering.remove(index).socket());
    }
}
