//! Lending lanes to threads that keep meeting at the IA's lock, and taking them back.
//!
//! Whoever holds the IA's lock may take a lane's, and never the other way round.

use super::{
    Ep, Handle, Ia, IaCell, Kind, Lane, evd::COMPLETION_FLAGS, lane::CALLS_PER_POLL, state::State,
};
use crate::{
    abi::*,
    sync::{Guard, IaLock},
    sys::NoCancel,
    transport::{LaneQueues, QpType, Transport},
};
use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

const MOST_LANES: usize = u64::BITS as usize;
/// An EVD gets a lane once this many of its calls have met another thread at the lock.
const FIRST_NEED: u32 = 16;
/// A lane that has served fewer calls was not worth lending, and the need is then four times as great.
const WORTHWHILE: u64 = 512;
const GREATEST_NEED: u32 = 1 << 14;
/// One that needs polls is taken back if it has had fewer calls than this between two checks.
const CALLS_PER_CHECK: u64 = CALLS_PER_POLL;
const CHECK_EVERY: Duration = Duration::from_millis(4);

/// On cache lines of its own.
#[repr(align(128))]
pub struct LaneCell<T: Transport>(pub IaLock<Option<Lane<T>>>);

type TakeLock<T> = fn(&IaLock<Option<Lane<T>>>) -> Option<Guard<'_, Option<Lane<T>>>>;

pub type LaneCells<T> = [LaneCell<T>; MOST_LANES];

pub(super) struct Lending<T: Transport> {
    cell: &'static IaCell<T>,
    /// A bit for each that holds a lane.
    lent: u64,
    next_check: Option<Instant>,
}

impl<T: Transport> Lending<T> {
    pub fn new(cell: &'static IaCell<T>) -> Self {
        Self {
            cell,
            lent: 0,
            next_check: None,
        }
    }

    fn numbers(&self) -> impl Iterator<Item = usize> + use<T> {
        let lent = self.lent;
        (0..MOST_LANES).filter(move |number| lent >> number & 1 != 0)
    }
}

/// How far an EVD is on its way to a lane.
#[derive(Default)]
pub(super) struct Contention {
    meetings: u32,
    need: u32,
}

impl Contention {
    fn note_meeting(&mut self) -> bool {
        self.meetings += 1;
        self.meetings >= self.need.max(FIRST_NEED)
    }

    fn note_lane(&mut self, calls: u64) {
        let greater = (4 * self.need.max(FIRST_NEED)).min(GREATEST_NEED);
        (self.meetings, self.need) = (0, if calls < WORTHWHILE { greater } else { 0 });
    }
}

impl<T: Transport> IaCell<T> {
    /// Whether one of the program's threads holds the lock.
    #[inline]
    pub fn is_in_a_call(&self) -> bool {
        let holder = self.state.holder();
        holder.is_some_and(|holder| holder != self.event_thread.load(Relaxed))
    }

    /// Whether this thread is inside a call in a lane, where it must not wait for the IA's lock.
    #[inline]
    pub fn is_inside_a_lane(&self) -> bool {
        let used = &self.lanes[..self.lanes_used.load(Relaxed)];
        used.iter().any(|lane| lane.0.is_held_by_this_thread())
    }

    /// Makes `call` in the object's lane, if it is in one. `None` leaves the call to the IA.
    #[inline(always)]
    pub fn in_lane(
        &self,
        subject: Handle,
        call: impl FnOnce(&mut Lane<T>) -> Option<DAT_RETURN>,
    ) -> Option<DAT_RETURN> {
        let mut guard = self.lanes.get(subject.lane()?)?.0.lock()?;
        let lane = guard.as_mut().filter(|lane| !lane.must_return())?;
        let status = call(lane)?;
        if lane.must_return() {
            drop(guard);
            self.return_lane(subject);
        }
        Some(status)
    }

    #[cold]
    fn return_lane(&self, subject: Handle) {
        if let Some(mut guard) = self.state.lock()
            && let Some(ia) = &mut guard.ia
        {
            ia.recall_lane_of(subject);
        }
    }
}

impl<T: Transport> Ep<T> {
    fn may_be_lent(&self) -> bool {
        self.state == State::Connected
            && self.qp_type() == QpType::Rc
            && self.setup.srq.is_none()
            && self.soft_watermark.or(self.hard_watermark).is_none()
            && !self.faulted
            && !self.activity.is_reported
    }

    fn evds(&self) -> impl Iterator<Item = usize> + use<T> {
        [self.setup.receive_evd, self.setup.request_evd]
            .into_iter()
            .flatten()
    }
}

impl<T: Transport> Ia<T> {
    /// A post or a dequeue, which has now ended, found another thread in a call.
    #[cold]
    pub fn note_meeting(&mut self, kind: Kind, index: usize) {
        let evd = match kind {
            Kind::Ep => self.eps.get(index).and_then(|ep| ep.evds().next()),
            Kind::Evd => Some(index),
            _ => None,
        };
        if let Some(evd) = evd
            && self
                .evds
                .get_mut(evd)
                .is_some_and(|it| it.contention.note_meeting())
            && self.lend_lane(evd).is_none()
        {
            self.evds[evd].contention.note_lane(0);
        }
    }

    /// The endpoints and EVDs that lead to one another from `evd`, if all of them may be lent.
    fn group_of(&self, evd: usize) -> Option<(Vec<usize>, Vec<usize>)> {
        let (mut eps, mut evds, mut next) = (Vec::new(), vec![evd], 0);
        while let Some(&index) = evds.get(next) {
            next += 1;
            let evd = &self.evds[index];
            let others = DAT_EVD_DEFAULT_FLAG & !COMPLETION_FLAGS;
            let is_plain = evd.flags & others == 0 && evd.cno.is_none() && evd.shortcut.is_some();
            (is_plain && evd.users != 0).then_some(())?;
            for (user, ep) in self
                .eps
                .iter()
                .filter(|(_, ep)| ep.evds().any(|it| it == index))
            {
                (ep.may_be_lent() && ep.evds().count() == 2).then_some(())?;
                eps.push(user);
                for other in ep.evds() {
                    if !evds.contains(&other) {
                        evds.push(other);
                    }
                }
            }
        }
        eps.sort_unstable();
        eps.dedup();
        Some((eps, evds))
    }

    fn lend_lane(&mut self, evd: usize) -> Option<()> {
        // A peer can invalidate an RMR at any time, and the look for a lost one counts every dequeue.
        let is_possible = self.rmrs.is_empty() && !self.watch.is_looking() && !self.has_failed;
        let number = self.lending.lent.trailing_ones() as usize;
        let cell = self
            .lending
            .cell
            .lanes
            .get(number)
            .filter(|_| is_possible)?;
        let (_no_cancel, (eps, evds)) = (NoCancel::begin(), self.group_of(evd)?);
        let mut guard = cell.0.lock()?;
        self.lending.cell.lanes_used.fetch_max(number + 1, Relaxed);
        let qps = Vec::from_iter(eps.iter().filter_map(|&ep| self.eps[ep].qp.as_ref()));
        let queues = self.transport.lend(&qps)?;
        let handles = eps.iter().map(|&it| self.eps[it].handle);
        let handles = handles.chain(evds.iter().map(|&it| self.evds[it].handle));
        handles.for_each(|handle| handle.leave_home(Some(number)));
        *guard = Some(Lane {
            eps: eps
                .iter()
                .filter_map(|&it| Some((it, self.eps.lend(it)?)))
                .collect(),
            evds: evds
                .iter()
                .filter_map(|&it| Some((it, self.evds.lend(it)?)))
                .collect(),
            queues,
            message_size: self.description.limits.message_size,
            calls: 0,
            checked_calls: 0,
            unpolled_calls: 0,
        });
        drop(guard);
        self.lending.lent |= 1 << number;
        log::debug!(target: "util", "lane {number} is lent, with {} endpoints", eps.len());
        if T::LANES_NEED_POLLS {
            let due = self
                .lending
                .next_check
                .get_or_insert(Instant::now() + CHECK_EVERY);
            self.reactor.alarm_by(*due);
        }
        Some(())
    }

    /// Brings every object home.
    #[inline(always)]
    pub fn recall_lanes(&mut self) {
        if self.lending.lent != 0 {
            self.recall(self.lending.numbers(), IaLock::lock);
        }
    }

    /// The same, for one object.
    #[inline(always)]
    pub fn recall_lane_of(&mut self, subject: Handle) {
        if let Some(number) = subject.lane() {
            self.recall([number].into_iter(), IaLock::lock);
        }
    }

    /// Takes back the lanes in which no thread is just now. Returns whether that is all of them.
    pub(super) fn try_recall_lanes(&mut self) -> bool {
        self.recall(self.lending.numbers(), IaLock::try_lock);
        self.lending.lent == 0
    }

    #[cold]
    #[inline(never)]
    fn recall(&mut self, numbers: impl Iterator<Item = usize>, lock: TakeLock<T>) {
        let _no_cancel = NoCancel::begin();
        for number in numbers {
            let lane = lock(&self.lending.cell.lanes[number].0).and_then(|mut it| it.take());
            lane.into_iter()
                .for_each(|lane| self.take_back(number, lane));
        }
        if !self.has_failed {
            self.collect();
        }
    }

    fn take_back(&mut self, number: usize, lane: Lane<T>) {
        self.lending.lent &= !(1 << number);
        log::debug!(target: "util", "lane {number} is back, after {} calls", lane.calls);
        for (index, ep) in lane.eps {
            self.eps.restore(index, ep);
            self.eps[index].handle.come_home(Kind::Ep, &self.eps);
        }
        for (index, mut evd) in lane.evds {
            evd.contention.note_lane(lane.calls);
            self.evds.restore(index, evd);
            self.evds[index].handle.come_home(Kind::Evd, &self.evds);
        }
        self.transport.take_back(lane.queues, !self.has_failed);
    }

    /// Takes back the lanes that nobody polls any more.
    pub(super) fn check_lanes(&mut self, now: Instant) {
        if self.lending.next_check.take_if(|due| *due <= now).is_some() {
            let cells = &self.lending.cell.lanes;
            let is_idle = |&number: &usize| {
                // One that is held is in use, and its thread may be waiting for this very core.
                let mut guard = cells[number].0.try_lock();
                guard
                    .as_deref_mut()
                    .and_then(Option::as_mut)
                    .is_some_and(|lane| {
                        lane.queues.check();
                        lane.calls - std::mem::replace(&mut lane.checked_calls, lane.calls)
                            < CALLS_PER_CHECK
                    })
            };
            self.recall(self.lending.numbers().filter(is_idle), IaLock::lock);
            self.lending.next_check = (self.lending.lent != 0).then_some(now + CHECK_EVERY);
        }
        if let Some(due) = self.lending.next_check {
            self.reactor.alarm_by(due);
        }
    }
}
