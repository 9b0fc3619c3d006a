//! Blocking on an EVD or a CNO: poll for a moment, then sleep outside the lock.

use super::{Event, Handle, Ia, IaCell, IaGuard, evd::Evd};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::Transport,
};
use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

/// Reading the clock costs more than a poll of shared memory.
const POLLS_PER_CLOCK_READING: u32 = 8;
/// A spin that lasts longer gives way, for the peer may need this very core.
const YIELD_AFTER: Duration = Duration::from_micros(2);
/// A yield that lasts longer has given the core to a stranger, from whom only a sleeper gets it
/// back quickly. The next few spins then do not yield.
const LONGEST_YIELD: Duration = Duration::from_micros(500);
const SPINS_WITHOUT_YIELDING: u32 = 256;

pub(super) struct Waiter {
    pub threshold: usize,
    /// A notifying event has brought the EVD to the threshold.
    pub satisfied: bool,
    /// The EVD was made unwaitable, if only for a moment.
    pub evicted: bool,
    /// The transport has been told to deliver without being polled.
    pub watching: bool,
}

/// A `dat_evd_wait` or `dat_cno_wait` in progress. Its EVD or CNO can vanish only with the whole IA.
struct Wait<T: Transport> {
    cell: &'static IaCell<T>,
    guard: Option<IaGuard<T>>,
    subject: Handle,
    generation: u32,
    start: Instant,
    timeout: Option<Duration>,
    /// Takes the thread off the waiters of the subject, whose index it is given.
    withdraw: fn(&mut Ia<T>, usize),
}

impl<T: Transport> Wait<T> {
    fn new(
        cell: &'static IaCell<T>,
        guard: IaGuard<T>,
        subject: Handle,
        timeout: DAT_TIMEOUT,
        withdraw: fn(&mut Ia<T>, usize),
    ) -> Self {
        Self {
            cell,
            guard: Some(guard),
            subject,
            generation: subject.generation(),
            start: Instant::now(),
            timeout: (timeout != DAT_TIMEOUT_INFINITE)
                .then(|| Duration::from_micros(timeout.into())),
            withdraw,
        }
    }

    fn ia(&mut self) -> Result<&mut Ia<T>> {
        let guard = self
            .guard
            .as_mut()
            .filter(|_| self.subject.generation() == self.generation);
        guard
            .and_then(|guard| guard.ia.as_mut())
            .ok_or(Error::of(DAT_ABORT))
    }

    fn unlocked(&mut self, pause: impl FnOnce()) -> Result<&mut Ia<T>> {
        self.guard = None;
        pause();
        self.lock_again()
    }

    fn lock_again(&mut self) -> Result<&mut Ia<T>> {
        self.guard = self.cell.state.lock();
        if let Some(guard) = &mut self.guard {
            self.cell.admit(guard, self.subject)?;
        }
        self.ia()
    }

    /// Sleeps outside the lock, and then calls `awake` under it. If the thread is cancelled
    /// meanwhile it does that too, and ends the wait.
    fn sleep_unlocked(
        &mut self,
        sleep: impl FnOnce(&mut dyn FnMut()),
        awake: impl Fn(&mut Ia<T>),
    ) -> Result<()> {
        self.guard = None;
        sleep(&mut || {
            let _ = self
                .lock_again()
                .map(&awake)
                .and_then(|()| self.end().map(drop));
            self.guard = None;
        });
        self.lock_again().map(awake)
    }

    fn end(&mut self) -> Result<&mut Ia<T>> {
        let (withdraw, index) = (self.withdraw, self.subject.index());
        let ia = self.ia()?;
        withdraw(ia, index);
        Ok(ia)
    }

    /// Polls `evd` until `check` finds something, for as long as the transport thinks worthwhile.
    fn spin<R>(
        &mut self,
        evd: impl Fn(&Ia<T>) -> Option<usize>,
        check: &mut impl FnMut(&mut Ia<T>) -> Option<R>,
    ) -> Result<Option<R>> {
        let limit = self.timeout.map_or(T::SPIN, |timeout| timeout.min(T::SPIN));
        let ia = self.ia()?;
        ia.unyielding_spins = ia.unyielding_spins.saturating_sub(1);
        let may_yield = ia.unyielding_spins == 0;
        while let spun = self.start.elapsed()
            && spun < limit
        {
            if may_yield && spun > YIELD_AFTER {
                self.unlocked(std::thread::yield_now)?;
                if self.start.elapsed() > spun + LONGEST_YIELD {
                    self.ia()?.unyielding_spins = SPINS_WITHOUT_YIELDING;
                }
            }
            for _ in 0..POLLS_PER_CLOCK_READING {
                let ia = self.unlocked(std::hint::spin_loop)?;
                let Some(evd) = evd(ia) else { return Ok(None) };
                ia.poll(evd);
                if let Some(found) = check(ia) {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// Sleeps until `check` finds something. `None` means that the time is up.
    fn sleep<R>(
        &mut self,
        for_data: bool,
        check: &mut impl FnMut(&mut Ia<T>) -> Option<R>,
    ) -> Result<Option<R>> {
        let subject = self.subject;
        loop {
            let left = self
                .timeout
                .map(|timeout| timeout.saturating_sub(self.start.elapsed()));
            let expired = left == Some(Duration::ZERO);
            let ia = self.ia()?;
            if !expired {
                ia.transport.stop_polling();
                ia.collect();
            }
            let found = check(ia);
            if found.is_some() || expired {
                return Ok(found);
            }
            if for_data && ia.reactor.try_lead() {
                // Sleeping on the data itself saves waking the event thread first.
                let reactor = ia.reactor.clone();
                ia.leader = Some(subject);
                let resign = |ia: &mut Ia<T>| {
                    ia.leader = None;
                    ia.transport.serve_data();
                    ia.collect();
                    ia.reactor.resign();
                };
                self.sleep_unlocked(|abandon| reactor.sleep_as_leader(left, abandon), resign)?;
            } else {
                let ticket = subject.signal.ticket();
                subject.sleepers.fetch_add(1, Relaxed);
                self.sleep_unlocked(
                    |abandon| subject.signal.sleep(ticket, left, abandon),
                    |_| _ = subject.sleepers.fetch_sub(1, Relaxed),
                )?;
            }
            if let Some(found) = check(self.ia()?) {
                return Ok(Some(found));
            }
        }
    }
}

impl<T: Transport> Ia<T> {
    /// Wakes whoever sleeps on this EVD or CNO.
    pub(super) fn wake(&self, subject: Handle) {
        if self
            .leader
            .is_some_and(|leader| std::ptr::eq(leader, subject))
        {
            self.reactor.wake_leader();
        }
        if subject.sleepers.load(Relaxed) != 0 {
            subject.signal.wake();
        }
    }

    /// Checks that a wait may begin, and tells whether it is over already.
    fn begin_wait(&mut self, index: usize, threshold: usize) -> Result<bool> {
        let evd = &mut self.evds[index];
        ensure((1..=evd.depth as usize).contains(&threshold), || {
            Error::bad_argument(3)
        })?;
        ensure(evd.waitable, || {
            Error::bad_state(DAT_INVALID_STATE_EVD_UNWAITABLE)
        })?;
        ensure(!evd.has_waiter(), || {
            Error::bad_state(DAT_INVALID_STATE_EVD_WAITER)
        })?;
        evd.count(DCNT_EVD_WAIT);
        if evd.events.len() < threshold {
            self.poll(index);
        }
        Ok(self.evds[index].events.len() >= threshold)
    }

    fn set_waiter(&mut self, index: usize, waiter: Option<Waiter>) {
        self.evds[index].waiter = waiter;
        self.update_notify(index);
        self.collect();
    }

    fn take_waited(&mut self, index: usize, report: impl FnOnce(&Self, Option<Event>, usize)) {
        let events = &mut self.evds[index].events;
        let (event, remaining) = (events.pop(), events.len());
        report(self, event, remaining);
    }
}

/// Waits for `threshold` events. `report` gets the first, or none on a timeout, and how many remain.
pub fn wait_for_event<T: Transport>(
    cell: &'static IaCell<T>,
    mut guard: IaGuard<T>,
    evd: Handle,
    (timeout, threshold): (DAT_TIMEOUT, usize),
    report: impl FnOnce(&Ia<T>, Option<Event>, usize),
) -> Result<()> {
    let index = evd.index();
    let ia = guard.ia.as_mut().ok_or(Error::of(DAT_ABORT))?;
    if ia.begin_wait(index, threshold)? {
        ia.take_waited(index, report);
        return Ok(());
    }
    let for_data = ia.evds[index].cq.is_some();
    let spins = !T::SPIN.is_zero() && ia.evds[index].is_polled_in_waits();
    let waiter = Waiter {
        threshold,
        satisfied: false,
        evicted: false,
        watching: !spins && timeout != 0,
    };
    ia.set_waiter(index, Some(waiter));
    let mut check = |ia: &mut Ia<T>| match (&ia.evds[index].waiter, ia.evds[index].failed) {
        (Some(Waiter { evicted: true, .. }), _) => {
            Some(Err(Error::bad_state(DAT_INVALID_STATE_EVD_UNWAITABLE)))
        }
        (
            Some(Waiter {
                satisfied: true, ..
            }),
            _,
        ) => Some(Ok(())),
        (_, failed) => failed.then(|| Err(Evd::<T>::failure())),
    };

    let mut wait = Wait::new(cell, guard, evd, timeout, |ia, evd| {
        ia.set_waiter(evd, None)
    });
    let mut outcome = wait.spin(|_| spins.then_some(index), &mut check)?;
    if outcome.is_none() {
        let ia = wait.ia()?;
        ia.evds[index].count(DCNT_EVD_WAIT_BLOCKED);
        if let Some(waiter) = ia.evds[index]
            .waiter
            .as_mut()
            .filter(|_| spins && timeout != 0)
        {
            waiter.watching = true;
            ia.update_notify(index);
        }
        outcome = wait.sleep(for_data, &mut check)?;
    }
    let ia = wait.end()?;
    let Some(outcome) = outcome else {
        report(ia, None, ia.evds[index].events.len());
        return Err(ia.evds[index].nothing_found(DAT_TIMEOUT_EXPIRED));
    };
    outcome.map(|()| ia.take_waited(index, report))
}

/// Waits for one of the CNO's EVDs to trigger it. `None` means that the time ran out, or that
/// the last of them was freed.
pub fn wait_for_trigger<T: Transport>(
    cell: &'static IaCell<T>,
    guard: IaGuard<T>,
    cno: Handle,
    timeout: DAT_TIMEOUT,
) -> Result<Option<Handle>> {
    let index = cno.index();
    let to_poll = |ia: &Ia<T>| {
        let mut evds = ia.cnos[index].evds.iter().copied();
        evds.find(|&evd| ia.evds[evd].is_polled_in_waits())
    };

    let mut wait = Wait::new(cell, guard, cno, timeout, |ia, cno| {
        ia.cnos[cno].waiters -= 1
    });
    let ia = wait.ia()?;
    ia.cnos[index].waiters += 1;
    let desertions = ia.cnos[index].desertions;
    let mut check = |ia: &mut Ia<T>| match ia.take_trigger(index) {
        None if ia.cnos[index].desertions == desertions => None,
        evd => Some(evd),
    };
    let for_data = (ia.cnos[index].evds.iter()).any(|&evd| ia.evds[evd].cq.is_some());
    let mut evd = check(ia);
    if evd.is_none() {
        evd = wait.spin(to_poll, &mut check)?;
    }
    if evd.is_none() {
        evd = wait.sleep(for_data, &mut check)?;
    }
    wait.end()?;
    Ok(evd.flatten())
}
