//! A lane: endpoints and their EVDs, lent out of their IA and behind a lock of their own.
//!
//! It does only what is routine. After `None` nothing has changed, and the call goes to the IA.

use super::{DtoArgs, DtoCompletion, DtoFlags, Ep, Evd, Event, Handle, Operation, Work};
use crate::{
    abi::*,
    table::{Lent, find},
    transport::{LaneQueues, Posted, Transport, WqType},
};

/// Calls that find no need to poll do so this often, for the sake of the peers' writes and reads.
pub const CALLS_PER_POLL: u64 = 16;

pub struct Lane<T: Transport> {
    pub(super) eps: Lent<Ep<T>>,
    pub(super) evds: Lent<Evd<T>>,
    pub(super) queues: T::Lane,
    pub(super) message_size: u32,
    pub(super) calls: u64,
    /// The calls at the last check.
    pub(super) checked_calls: u64,
    pub(super) unpolled_calls: u64,
}

impl<T: Transport> Evd<T> {
    #[inline(always)]
    fn has_room(&self) -> bool {
        self.events.len() < self.quiet_limit
    }
}

impl<T: Transport> Lane<T> {
    #[inline(always)]
    pub fn post(&mut self, ep: Handle, work: Work, dto: DtoArgs<'_>) -> Option<DAT_RETURN> {
        let ep = find(&mut self.eps, ep.index())?;
        match (work, dto.segments) {
            (Work::Receive, [only])
                if only.length != 0 && dto.is_ordinary() && !ep.receives.is_full() =>
            {
                let (qp, wr_id) = ep.record_receive(Operation::Receive, &dto)?;
                if self.queues.post_recv(qp, wr_id, only).is_err() {
                    ep.unrecord(WqType::Recv);
                    return None;
                }
            }
            (Work::Request(opcode), _)
                if ep.takes_plainly(opcode, &dto, self.message_size) && !ep.requests.is_full() =>
            {
                let evd = find(&mut self.evds, ep.requests.evd).filter(|it| it.has_room())?;
                let (qp, request) = ep.record_request(opcode, dto, ep.requests.is_half_full())?;
                match self.queues.post_send(qp, request) {
                    Ok(Posted::Queued) => self.deliver(),
                    Ok(Posted::Done) if dto.flags.contains(DtoFlags::SUPPRESS) => ep.forget_done(),
                    Ok(Posted::Done) => {
                        let done = ep.retire_done()?;
                        evd.events.push(Event::Dto(done.completion));
                    }
                    Err(_) => {
                        ep.unrecord(WqType::Send);
                        return None;
                    }
                }
            }
            _ => return None,
        }
        self.note_call();
        Some(DAT_SUCCESS)
    }

    #[inline(always)]
    pub fn dequeue(
        &mut self,
        handle: Handle,
        report: impl FnOnce(DtoCompletion),
    ) -> Option<DAT_RETURN> {
        let mut evd = find(&mut self.evds, handle.index())?;
        if evd.events.is_empty() {
            evd.count(DCNT_EVD_DEQUEUE_POLL);
            self.queues.poll_cq(&evd.cq?);
            self.unpolled_calls = 0;
            self.deliver();
            evd = find(&mut self.evds, handle.index())?;
            if !evd.events.is_empty() {
                evd.count(DCNT_EVD_DEQUEUE_POLL_FOUND);
            }
        }
        let status = if let Some(completion) = evd.take_completion() {
            report(completion);
            DAT_SUCCESS
        } else {
            (evd.events.is_empty() && !self.queues.must_return()).then_some(())?;
            evd.count(DCNT_EVD_DEQUEUE);
            evd.count(DCNT_EVD_DEQUEUE_NOT_FOUND);
            DAT_QUEUE_EMPTY
        };
        self.note_call();
        Some(status)
    }

    #[inline(always)]
    pub fn must_return(&self) -> bool {
        self.queues.must_return()
    }

    #[inline(always)]
    fn note_call(&mut self) {
        self.calls += 1;
        self.unpolled_calls += 1;
        if T::LANES_NEED_POLLS && self.unpolled_calls >= CALLS_PER_POLL {
            self.poll_for_peers();
        }
    }

    #[inline(never)]
    fn poll_for_peers(&mut self) {
        self.unpolled_calls = 0;
        if let Some(cq) = T::COMMON_POLL.filter(|_| !self.must_return()) {
            self.queues.poll_cq(&cq);
            self.deliver();
        }
    }

    /// Takes the completions to their EVDs, as far as they are routine.
    fn deliver(&mut self) {
        self.queues.take_wcs(
            #[inline(always)]
            |wc| {
                let Some(ep) = find(&mut self.eps, wc.wr_id.context()) else {
                    return false;
                };
                if ep.retire_suppressed(wc.wr_id) {
                    return true;
                }
                let side = match wc.wr_id.wq_type() {
                    WqType::Send => &ep.requests,
                    _ => &ep.receives,
                };
                if let Some(evd) = find(&mut self.evds, side.evd).filter(|it| it.has_room())
                    && let Some(retired) = ep.retire(wc, |_| true)
                {
                    evd.events.push(Event::Dto(retired.completion));
                    return true;
                }
                false
            },
        );
    }
}
