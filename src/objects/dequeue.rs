//! Taking an event from an EVD, and polling for one.

use super::{DtoCompletion, Event, Handle, Ia, evd::Evd};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    table::Direct,
    transport::{Polled, Transport, Wc},
};

impl<T: Transport> Ia<T> {
    /// Polls an empty EVD, and hands a lone completion straight to `report`. Returns the call's
    /// status, or gives the handle back if `dequeue_queued` must follow.
    #[inline(always)]
    pub fn dequeue(
        &mut self,
        evd: Direct<Evd<T>>,
        report: impl FnOnce(Handle, DtoCompletion),
    ) -> Result<DAT_RETURN, Handle> {
        let evd = self.evds.reach(evd);
        let Some(cq) = evd.shortcut.as_ref().filter(|_| evd.events.is_empty()) else {
            return Err(evd.handle);
        };
        let is_ours = |other| T::COMMON_POLL.is_none() || other == evd.handle.index();
        evd.shortcuts.polls += 1;
        let polled = self.transport.poll_cq(
            cq,
            #[inline(always)]
            |wc: Wc| {
                let retired = self.eps.get_mut(wc.wr_id.context())?.retire(wc, is_ours)?;
                report(evd.handle, retired.completion);
                Some(())
            },
        );
        match polled {
            Polled::Nothing => Ok(match T::COMMON_POLL {
                Some(_) => evd.nothing_found(DAT_QUEUE_EMPTY).status(),
                None => DAT_QUEUE_EMPTY,
            }),
            Polled::Taken(()) => {
                evd.shortcuts.found += 1;
                Ok(DAT_SUCCESS)
            }
            Polled::Queued => {
                // The slow step counts it.
                evd.shortcuts.polls -= 1;
                let handle = evd.handle;
                self.collect_polled(handle);
                Err(handle)
            }
        }
    }

    /// The oldest event, if it is a transfer's and nothing else is to be done.
    #[inline(always)]
    pub fn dequeue_queued(&mut self, index: usize) -> Option<DtoCompletion> {
        let evd = self
            .evds
            .get_mut(index)
            .filter(|evd| evd.shortcut.is_some())?;
        evd.take_completion()
    }

    /// For any other EVD: one that holds other events, has a waiter or has failed.
    #[inline(always)]
    pub fn dequeue_slow(&mut self, index: usize) -> Result<Event> {
        let evd = &mut self.evds[index];
        ensure(!evd.has_waiter(), || {
            Error::bad_state(DAT_INVALID_STATE_EVD_WAITER)
        })?;
        evd.count(DCNT_EVD_DEQUEUE);
        if evd.events.is_empty() {
            self.poll(index);
        }
        let evd = &mut self.evds[index];
        if let Some(event) = evd.events.pop() {
            evd.count(DCNT_EVD_DEQUEUE_FOUND);
            return Ok(event);
        }
        ensure(!evd.failed, Evd::<T>::failure)?;
        evd.count(DCNT_EVD_DEQUEUE_NOT_FOUND);
        Err(evd.nothing_found(DAT_QUEUE_EMPTY))
    }

    /// Brings in what the transport has for this EVD.
    #[inline(always)]
    pub(super) fn poll(&mut self, index: usize) {
        let evd = &mut self.evds[index];
        let handle = evd.handle;
        match evd
            .polled()
            .map(|cq| self.transport.poll_cq(&cq, |_| None::<()>))
        {
            Some(Polled::Nothing) => evd.count(DCNT_EVD_DEQUEUE_POLL),
            Some(_) => self.collect_polled(handle),
            None => {}
        }
    }

    #[inline(never)]
    fn collect_polled(&mut self, evd: Handle) {
        let evd = &mut self.evds[evd.index()];
        evd.count(DCNT_EVD_DEQUEUE_POLL);
        evd.count(DCNT_EVD_DEQUEUE_POLL_FOUND);
        self.collect();
    }
}

/// The polls of `Ia::dequeue`. Each stands for several of DAT's counters.
#[derive(Default)]
pub(super) struct Shortcuts {
    polls: u64,
    found: u64,
}

impl<T: Transport> Evd<T> {
    /// Dequeues the oldest event, if it is a transfer's.
    #[inline(always)]
    pub(super) fn take_completion(&mut self) -> Option<DtoCompletion> {
        let &Event::Dto(completion) = self.events.front()? else {
            return None;
        };
        self.events.drop_front();
        self.count(DCNT_EVD_DEQUEUE);
        self.count(DCNT_EVD_DEQUEUE_FOUND);
        Some(completion)
    }

    pub(super) fn empty_dequeues(&self) -> u64 {
        self.counters[DCNT_EVD_DEQUEUE_NOT_FOUND as usize] + self.shortcuts.polls
            - self.shortcuts.found
    }
}

impl Shortcuts {
    pub fn move_into(&mut self, counters: &mut [u64]) {
        let Self { polls, found } = std::mem::take(self);
        for (counter, more) in [
            (DCNT_EVD_DEQUEUE, polls),
            (DCNT_EVD_DEQUEUE_POLL, polls),
            (DCNT_EVD_DEQUEUE_NOT_FOUND, polls - found),
            (DCNT_EVD_DEQUEUE_FOUND, found),
            (DCNT_EVD_DEQUEUE_POLL_FOUND, found),
        ] {
            counters[counter as usize] += more;
        }
    }
}
