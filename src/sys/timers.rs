//! Named deadlines, for which the reactor's alarm is kept set.

use super::Reactor;
use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

pub struct Timers<Name> {
    in_order: BTreeSet<(Instant, Name)>,
    due: HashMap<Name, Instant>,
    reactor: Arc<Reactor>,
}

impl<Name: Copy + Ord + Hash> Timers<Name> {
    pub fn new(reactor: Arc<Reactor>) -> Self {
        Self {
            in_order: BTreeSet::new(),
            due: HashMap::new(),
            reactor,
        }
    }

    /// A timer that is already running keeps its time.
    pub fn set(&mut self, timer: Name, delay: Duration) {
        let due = *self
            .due
            .entry(timer)
            .or_insert_with(|| Instant::now() + delay);
        self.in_order.insert((due, timer));
        self.reactor.alarm_by(due);
    }

    pub fn cancel(&mut self, timer: Name) {
        if let Some(due) = self.due.remove(&timer) {
            self.in_order.remove(&(due, timer));
        }
    }

    pub fn is_any_due(&self, now: Instant) -> bool {
        self.in_order.first().is_some_and(|&(due, _)| due <= now)
    }

    /// Takes the earliest timer if it is due, and otherwise sets the alarm for it.
    pub fn next_due(&mut self, now: Instant) -> Option<Name> {
        let &(due, timer) = self.in_order.first()?;
        if due > now {
            self.reactor.alarm_by(due);
            return None;
        }
        self.cancel(timer);
        Some(timer)
    }
}
