//! Event dispatchers: making them and filling them.

use super::{
    Event, Handle, Ia, IaCell, Kind,
    dequeue::Shortcuts,
    ia::{ensure_fewer, ensure_memory},
    lending::Contention,
    wait::Waiter,
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    fifo::Fifo,
    transport::{Notify, Transport},
};

/// Events are kept past an EVD's length, up to this many.
const MOST_EVENTS: usize = 1 << 22;
/// A poll may find this many more completions than the EVD's length.
const POLL_BATCH: usize = 64;

pub(super) const COMPLETION_FLAGS: DAT_EVD_FLAGS = DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG;

pub struct Evd<T: Transport> {
    pub handle: Handle,
    pub flags: DAT_EVD_FLAGS,
    pub depth: u32,
    pub cno: Option<usize>,
    pub enabled: bool,
    pub waitable: bool,
    pub(super) events: Fifo<Event>,
    pub(super) cq: Option<T::Cq>,
    pub(super) waiter: Option<Waiter>,
    /// Delivery takes the slow path at this many events: 0 while somebody must be told, and
    /// otherwise as many as it has memory for.
    pub(super) quiet_limit: usize,
    pub(super) users: u32,
    /// Users that are the receive side of an endpoint that waits for solicited sends.
    pub(super) solicited_users: u32,
    pub(super) made_by_open: bool,
    /// Its completion queue can no longer be polled.
    pub(super) failed: bool,
    overflowed: bool,
    /// What a dequeue polls, while it has no waiter and has not failed.
    pub(super) shortcut: Option<T::Cq>,
    pub(super) shortcuts: Shortcuts,
    pub(super) contention: Contention,
    pub(super) counters: [u64; DCNT_EVD_ALL_COUNTERS as usize],
}

impl<T: Transport> Evd<T> {
    #[inline]
    pub(super) fn has_waiter(&self) -> bool {
        self.waiter.is_some()
    }

    #[inline(always)]
    pub(super) fn polled(&self) -> Option<T::Cq> {
        self.cq.or(T::COMMON_POLL)
    }

    pub fn wakes_only_when_solicited(&self) -> bool {
        self.solicited_users != 0 && self.solicited_users == self.users
    }

    /// A poll of verbs cannot tell a solicited completion from the rest.
    pub(super) fn is_polled_in_waits(&self) -> bool {
        self.cq.is_some() && !self.wakes_only_when_solicited()
    }

    pub(super) fn is_full(&self) -> bool {
        self.events.len() >= self.depth as usize
    }

    #[inline(always)]
    pub(super) fn count(&mut self, counter: DAT_EVD_COUNTERS) {
        self.counters[counter as usize] += 1;
    }

    fn update_quiet_limit(&mut self) {
        let is_heard = self.enabled && self.cno.is_some() || self.has_waiter();
        self.quiet_limit = if is_heard { 0 } else { self.events.depth() };
    }

    /// Returns whether it can now take another event.
    #[cold]
    fn grow(&mut self) -> bool {
        let depth = (2 * self.events.len()).min(MOST_EVENTS);
        if ensure_memory(Fifo::<Event>::memory_for(depth)).is_ok() {
            self.events.reserve(depth);
            self.update_quiet_limit();
        }
        self.events.len() < self.events.depth()
    }

    pub(super) fn failure() -> Error {
        Error::of(DAT_INTERNAL_ERROR)
    }

    /// Programs compare the status of a completion EVD unmasked, as the reference lets them.
    #[inline]
    pub(super) fn nothing_found(&self, kind: DAT_RETURN_TYPE) -> Error {
        match self.cq {
            Some(_) => Error::unclassed(kind),
            None => Error::of(kind),
        }
    }
}

impl<T: Transport> Ia<T> {
    pub fn create_evd(
        &mut self,
        depth: u32,
        cno: Option<usize>,
        flags: DAT_EVD_FLAGS,
    ) -> Result<Handle> {
        self.check_evd_depth(depth)?;
        let limit = self.description.limits.cqs;
        ensure_fewer(self.evds.len(), limit, "EVDs", DAT_RESOURCE_TEVD)?;
        let index = self.evds.vacant_key();
        let cq = (flags & COMPLETION_FLAGS != 0)
            .then(|| self.transport.create_cq(index, depth))
            .transpose()?;
        let handle = self.handles.issue(Kind::Evd, index);
        self.evds.insert(Evd {
            handle,
            flags,
            depth,
            cno: None,
            enabled: true,
            waitable: true,
            events: Fifo::new(depth as usize + POLL_BATCH),
            cq,
            waiter: None,
            quiet_limit: 0,
            users: 0,
            solicited_users: 0,
            made_by_open: false,
            failed: false,
            overflowed: false,
            shortcut: None,
            shortcuts: Shortcuts::default(),
            contention: Contention::default(),
            counters: [0; _],
        });
        handle.come_home(Kind::Evd, &self.evds);
        if flags & DAT_EVD_ASYNC_FLAG != 0 {
            self.async_evd.get_or_insert(index);
        }
        self.set_cno(index, cno);
        self.count(DCNT_IA_EVD_CREATE);
        Ok(handle)
    }

    pub(super) fn create_async_evd(&mut self, depth: Option<u32>) -> Result<Option<Handle>> {
        let Some(depth) = depth else { return Ok(None) };
        let handle = self.create_evd(depth.max(1), None, DAT_EVD_ASYNC_FLAG)?;
        self.evds[handle.index()].made_by_open = true;
        Ok(Some(handle))
    }

    fn check_evd_depth(&self, depth: u32) -> Result<()> {
        let limit = self.description.limits.entries_per_cq;
        ensure((1..=limit).contains(&depth), || {
            Error::bad_argument(2).because(format_args!(
                "an EVD cannot have a length of {depth}; ask for 1 to {limit}"
            ))
        })?;
        ensure_memory(Fifo::<Event>::memory_for(depth as usize + POLL_BATCH))
    }

    pub fn resize_evd(&mut self, index: usize, depth: u32) -> Result<()> {
        self.check_evd_depth(depth)?;
        self.poll(index);
        let evd = &mut self.evds[index];
        let threshold = evd.waiter.as_ref().map_or(0, |waiter| waiter.threshold);
        let fits = depth as usize >= evd.events.len().max(threshold);
        ensure(fits, || Error::bad_state(DAT_INVALID_STATE_EVD_IN_USE))?;
        evd.events.reserve(depth as usize + POLL_BATCH);
        evd.depth = depth;
        evd.update_quiet_limit();
        Ok(())
    }

    pub fn free_evd(&mut self, index: usize) -> Result<()> {
        let evd = &self.evds[index];
        ensure(!evd.made_by_open, || {
            Error::bad_state(DAT_INVALID_STATE_EVD_ASYNC)
        })?;
        ensure(evd.users == 0, || {
            Error::bad_state(DAT_INVALID_STATE_EVD_IN_USE)
        })?;
        ensure(!evd.has_waiter(), || {
            Error::bad_state(DAT_INVALID_STATE_EVD_WAITER)
        })?;
        // Nobody can answer a request whose event is thrown away.
        while let Some(event) = self.evds[index].events.pop() {
            if let Event::Cr { cr, .. } = event
                && let Some(cr) = self.handles.resolve(cr, Kind::Cr)
            {
                self.refuse_cr(cr);
            }
        }
        self.destroy_evd(index);
        Ok(())
    }

    pub(super) fn destroy_evd(&mut self, index: usize) {
        if let Some(cno) = self.evds[index]
            .cno
            .filter(|&cno| self.cnos[cno].evds == [index])
        {
            self.cnos[cno].desertions = self.cnos[cno].desertions.wrapping_add(1);
            self.wake(self.cnos[cno].handle);
        }
        self.detach_from_cno(index);
        self.async_evd.take_if(|evd| *evd == index);
        let (handle, cq) = (self.evds[index].handle, self.evds[index].cq);
        handle.leave_home(None);
        self.evds.remove(index);
        if let Some(cq) = cq {
            self.transport.destroy_cq(cq);
        }
        self.wake(handle);
        self.handles.retire(handle);
        self.count(DCNT_IA_EVD_FREE);
    }

    pub fn set_enabled(&mut self, index: usize, enabled: bool) {
        self.evds[index].enabled = enabled;
        self.announce_backlog(index);
    }

    pub fn set_waitable(&mut self, index: usize, waitable: bool) {
        let evd = &mut self.evds[index];
        evd.waitable = waitable;
        if let Some(waiter) = evd.waiter.as_mut().filter(|_| !waitable) {
            waiter.evicted = true;
            self.wake(self.evds[index].handle);
        }
    }

    /// To be called whenever the set of those who must hear of events changes.
    pub(super) fn update_notify(&mut self, index: usize) {
        let evd = &mut self.evds[index];
        evd.shortcut = evd.polled().filter(|_| !evd.has_waiter() && !evd.failed);
        let has_cno = evd.enabled && evd.cno.is_some();
        evd.update_quiet_limit();
        let watched = has_cno || evd.waiter.as_ref().is_some_and(|waiter| waiter.watching);
        let notify = match watched {
            false => Notify::Nothing,
            true if evd.wakes_only_when_solicited() => Notify::Solicited,
            true => Notify::Everything,
        };
        if let Some(cq) = evd.cq {
            self.transport.req_notify(cq, notify);
        }
    }

    pub fn post_software_event(&mut self, index: usize, pointer: usize) -> Result<()> {
        ensure(!self.evds[index].is_full(), || Error::of(DAT_QUEUE_FULL))?;
        self.deliver(index, Event::Software(pointer), true);
        Ok(())
    }

    pub(super) fn post_async(&mut self, number: DAT_EVENT_NUMBER, subject: Handle, reason: u32) {
        self.count(DCNT_IA_ASYNC_ERROR);
        let event = Event::Async {
            number,
            subject,
            reason,
        };
        if let Some(index) = self.async_evd {
            self.deliver_async(index, event);
        } else if self.borrowed_evd.is_some() {
            self.outgoing.push(event);
            self.reactor.alarm_now();
        }
    }

    pub(super) fn deliver_async(&mut self, index: usize, event: Event) {
        // Many programs never read this EVD, so it keeps only so much more than was asked.
        let evd = &self.evds[index];
        if evd.events.len() < evd.depth as usize + self.eps.len() + 64 {
            self.deliver(index, event, true);
        }
    }

    /// Sends this IA's async events to `evd`, which is another's, for as long as that exists.
    pub fn borrow_async_evd(&mut self, cell: &'static IaCell<T>, evd: Handle) {
        self.borrowed_evd = Some((cell, evd, evd.generation()));
    }

    /// Queues `event`. Unless it is `notifying`, it wakes nobody.
    #[inline(always)]
    pub(super) fn deliver(&mut self, index: usize, event: Event, notifying: bool) {
        let evd = &mut self.evds[index];
        if evd.events.len() < evd.quiet_limit {
            evd.events.push(event);
        } else {
            self.deliver_and_tell(index, event, notifying);
        }
    }

    #[inline(never)]
    fn deliver_and_tell(&mut self, index: usize, event: Event, notifying: bool) {
        let evd = &mut self.evds[index];
        if evd.events.len() >= evd.events.depth() && !evd.grow() {
            return self.report_overflow(index);
        }
        evd.events.push(event);
        evd.count(match event {
            Event::Dto(_) | Event::Bind { .. } => DCNT_EVD_DTO_CALLBACK,
            _ => DCNT_EVD_CONN_CALLBACK,
        });
        match &mut evd.waiter {
            _ if !notifying => {}
            Some(waiter) if !waiter.satisfied && evd.events.len() >= waiter.threshold => {
                waiter.satisfied = true;
                evd.count(DCNT_EVD_WAIT_NOTIFY);
                self.wake(self.evds[index].handle);
            }
            Some(_) => {}
            None => self.trigger_cno(index),
        }
    }

    #[cold]
    fn report_overflow(&mut self, index: usize) {
        let evd = &mut self.evds[index];
        if !std::mem::replace(&mut evd.overflowed, true) {
            let (handle, count) = (evd.handle, evd.events.len());
            log::error!("EVD: {count} events wait in it and more are lost; dequeue them");
            self.post_async(DAT_ASYNC_ERROR_EVD_OVERFLOW, handle, DAT_EVD_OVERFLOW_ERROR);
        }
    }
}
