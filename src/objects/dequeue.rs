//! Dequeuing a transfer's completion without the detour through the EVD's queue.

use super::{DtoCompletion, Event, Handle, Ia, Operation, counters::count_dto, ep::Ep};
use crate::{
    abi::*,
    error::Error,
    transport::{Polled, Transport, Wc, WqType},
};

/// What the shortcut found.
pub enum Found {
    Dto,
    /// With the status that says so.
    Nothing(Error),
    /// Completions that are now to be collected for this EVD.
    Several(Handle),
    /// It has not polled.
    NotTried,
}

impl<T: Transport> Ia<T> {
    /// Polls an empty EVD, and hands a lone completion straight to `report`.
    #[inline(always)]
    pub fn poll_for_transfer(
        &mut self,
        index: usize,
        report: impl FnOnce(Handle, DtoCompletion),
    ) -> Found {
        let Some(evd) = self.evds.get_mut(index).filter(|evd| evd.events.is_empty()) else {
            return Found::NotTried;
        };
        let Some(cq) = &evd.shortcut else {
            return Found::NotTried;
        };
        let polled = self.transport.poll_cq(cq);
        if polled == Polled::Nothing {
            evd.shortcuts.empty += 1;
            return Found::Nothing(match T::COMMON_POLL {
                Some(_) => evd.nothing_found(DAT_QUEUE_EMPTY),
                None => Error::unclassed(DAT_QUEUE_EMPTY),
            });
        }
        if polled == Polled::One
            && let Some(wc) = self.transport.sole_completion()
            && let Some(ep) = self.eps.get_mut(wc.wr_id.context())
            && let Some(completion) = ep.finish_transfer(index, wc)
        {
            self.transport.skip_sole_completion();
            evd.shortcuts.found += 1;
            report(evd.handle, completion);
            return Found::Dto;
        }
        Found::Several(evd.handle)
    }

    /// Takes the EVD's first event if that is a transfer's.
    #[inline(always)]
    pub fn take_transfer(&mut self, index: usize) -> Option<DtoCompletion> {
        let evd = self.evds.get_mut(index)?;
        let (Some(_), Some(&Event::Dto(completion))) = (evd.shortcut, evd.events.front()) else {
            return None;
        };
        evd.count(DCNT_EVD_DEQUEUE);
        evd.count(DCNT_EVD_DEQUEUE_FOUND);
        evd.events.drop_front();
        Some(completion)
    }

    /// What must follow `Found::Several`.
    pub fn collect_polled(&mut self, index: usize) {
        self.evds[index].count(DCNT_EVD_DEQUEUE_POLL);
        self.evds[index].count(DCNT_EVD_DEQUEUE_POLL_FOUND);
        self.collect();
    }
}

impl<T: Transport> Ep<T> {
    /// Ends the post of `success`, if that gives exactly one ordinary event on `evd`.
    #[inline(always)]
    fn finish_transfer(&mut self, evd: usize, success: Wc) -> Option<DtoCompletion> {
        let is_ours = |other| T::COMMON_POLL.is_none() || other == evd;
        // A tag holds its lane, so one of any other lane matches neither ledger.
        let (cookie, length, operation) = if success.wr_id.wq_type() == WqType::Send {
            let wqe = self.requests.oldest_as(success.wr_id)?;
            let is_ordinary = matches!(
                wqe.operation,
                Operation::Send | Operation::Write | Operation::Read
            );
            let is_reported = !wqe.has(DAT_COMPLETION_SUPPRESS_FLAG);
            if !(is_ours(self.requests.evd) && is_ordinary && is_reported)
                || self.requests.has_failed
            {
                return None;
            }
            let reported = (wqe.cookie, wqe.length, wqe.operation);
            self.requests.drop_oldest();
            reported
        } else {
            let cookie = self.receives.oldest_as(success.wr_id)?.cookie;
            is_ours(self.receives.evd).then(|| self.receives.drop_oldest())?;
            count_dto(&mut self.counters, DCNT_EP_RECV, success.length);
            (cookie, success.length, Operation::Receive)
        };
        Some(DtoCompletion {
            ep: self.handle,
            cookie,
            status: DAT_DTO_SUCCESS,
            length,
            operation,
            extra: 0,
        })
    }
}

/// Polls that took the shortcut. Each stands for several of DAT's counters.
#[derive(Default)]
pub(super) struct Shortcuts {
    empty: u64,
    found: u64,
}

impl Shortcuts {
    pub fn move_into(&mut self, counters: &mut [u64]) {
        let Self { empty, found } = std::mem::take(self);
        for (counter, more) in [
            (DCNT_EVD_DEQUEUE, empty + found),
            (DCNT_EVD_DEQUEUE_POLL, empty + found),
            (DCNT_EVD_DEQUEUE_NOT_FOUND, empty),
            (DCNT_EVD_DEQUEUE_FOUND, found),
            (DCNT_EVD_DEQUEUE_POLL_FOUND, found),
        ] {
            counters[counter as usize] += more;
        }
    }
}
