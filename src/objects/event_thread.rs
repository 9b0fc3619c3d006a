//! The thread that serves an IA's connections, timers and data while the program does not.

use super::{Ia, IaCell, activity, fail_poisoned_ias};
use crate::{
    inspect::{INSPECTOR_TOKEN, Inspector, Readers, Snapshot},
    sys::{Reactor, StandbyCheck, Wakeup, this_thread},
    transport::{CM_TOKEN, Transport},
};
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

/// With much to move, this thread is back at the lock before one that it woke there is running.
/// It lets that one go first, for this long.
const COURTESY: Duration = Duration::from_micros(200);

/// Returns when the IA that owns `reactor` has closed or failed.
pub fn run<T: Transport>(
    cell: &IaCell<T>,
    reactor: Arc<Reactor>,
    check: StandbyCheck,
    inspector: Option<Inspector>,
) {
    if catch_unwind(AssertUnwindSafe(|| serve(cell, &reactor, check, inspector))).is_err() {
        let is_ours = |ia: &Ia<T>| Arc::ptr_eq(&ia.reactor, &reactor);
        if let Some(guard) = cell.state.lock()
            && guard.ia.as_ref().is_some_and(is_ours)
        {
            cell.state.poison();
        }
        fail_poisoned_ias();
    }
}

fn snapshot<T: Transport>(cell: &IaCell<T>, reactor: &Arc<Reactor>) -> Option<Snapshot> {
    let mut guard = cell.state.lock().filter(|_| !cell.state.is_poisoned())?;
    let ia = guard.ia.as_mut();
    Some(
        ia.filter(|ia| Arc::ptr_eq(&ia.reactor, reactor))?
            .snapshot(),
    )
}

fn serve<T: Transport>(
    cell: &IaCell<T>,
    reactor: &Arc<Reactor>,
    mut check: StandbyCheck,
    inspector: Option<Inspector>,
) {
    let (mut wakeups, mut readers) = (Vec::new(), Readers::default());
    cell.event_thread.store(this_thread(), Relaxed);
    loop {
        reactor.wait(&mut wakeups, &mut check);
        let count = wakeups.len();
        wakeups.retain(|it| !matches!(it, Wakeup::Control(INSPECTOR_TOKEN)));
        let (is_asked, mut has_looked) = (wakeups.len() < count || readers.are_left_waiting, false);
        if let Some(inspector) = inspector.as_ref().filter(|_| is_asked) {
            inspector.serve((reactor.control(), &mut readers), || {
                has_looked = true;
                snapshot(cell, reactor)
            });
        }
        // Another user's call must not reach the lock.
        if wakeups.is_empty() && !has_looked {
            continue;
        }
        let woken = Instant::now();
        while cell.state.is_wanted() && woken.elapsed() < COURTESY {
            std::thread::yield_now();
        }
        let at_once = cell.state.try_lock();
        let was_in_a_call = at_once.is_none();
        let Some(mut guard) = at_once.or_else(|| cell.state.lock()) else {
            return;
        };
        let Some(ia) = guard
            .ia
            .as_mut()
            .filter(|ia| Arc::ptr_eq(&ia.reactor, reactor))
        else {
            return;
        };
        let has_failed = cell.state.is_poisoned();
        match has_failed {
            true => ia.fail(),
            false => (wakeups.iter()).for_each(|&wakeup| ia.serve(wakeup, was_in_a_call)),
        }
        let (due, usage) = (
            std::mem::take(&mut ia.due_agents),
            ia.ledger.due_record.take(),
        );
        let (outgoing, borrowed_evd) = (std::mem::take(&mut ia.outgoing), ia.borrowed_evd);
        drop(guard);
        activity::record(usage);
        if let Some((lender, evd, generation)) = borrowed_evd.filter(|_| !outgoing.is_empty())
            && let Some(mut guard) = lender.state.lock()
            && let Some(lender) = guard.ia.as_mut().filter(|_| evd.generation() == generation)
        {
            outgoing
                .into_iter()
                .for_each(|event| lender.deliver_async(evd.index(), event));
        }
        // Outside the lock, because an agent may make DAT calls.
        due.into_iter().for_each(|(agent, evd)| agent.call(evd));
        if has_failed {
            return;
        }
    }
}

impl<T: Transport> Ia<T> {
    fn serve(&mut self, wakeup: Wakeup, was_in_a_call: bool) {
        let now = Instant::now();
        if self.transport.needs_lanes(wakeup, now) {
            self.recall_lanes();
        }
        match wakeup {
            Wakeup::Data => self.transport.serve_data(),
            // Polls that each copy much are few, but their thread is not watching memory.
            Wakeup::PollingStopped { has_run } if was_in_a_call || !has_run => {
                self.transport.stop_polling()
            }
            Wakeup::PollingStopped { .. } => self.transport.polling_stopped(),
            Wakeup::Control(token) if token & CM_TOKEN == 0 => self.transport.serve_control(token),
            Wakeup::Control(token) => self
                .cm
                .serve_control(&mut self.transport, token & !CM_TOKEN),
            Wakeup::Alarm => {
                self.reactor.clear_alarm();
                self.cm.serve_timers(&mut self.transport, now);
                self.transport.serve_timers(now);
                self.collect();
                self.expire_connects(now);
                self.look_for_spinning(now);
                self.check_lanes(now);
                self.look_at_activity(now);
            }
        }
        self.collect();
    }
}
