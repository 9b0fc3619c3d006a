//! Taking memory back from peers without keeping the lock, or without needing it.

use super::{Handle, Ia, IaCell, Kind};
use crate::{
    error::Result,
    transport::{LateCopy, Transport},
};
use std::{
    ops::Range,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::*},
    },
};

/// The peers' copies that a call must outwait once it has unlocked.
#[must_use]
pub struct LateCopies(pub(super) Vec<Arc<dyn LateCopy>>);

impl LateCopies {
    #[cold]
    pub fn outwait(self) {
        self.0.iter().for_each(|late_copy| late_copy.outwait());
    }
}

impl<T: Transport> Ia<T> {
    /// Makes a `change` that takes an object's memory back. Leaves in `found` the copies that it
    /// cancelled, and earlier ones in that memory.
    #[inline(always)]
    pub fn reclaim(
        &mut self,
        (kind, index): (Kind, usize),
        found: &mut Option<LateCopies>,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut unrelated = self.transport.late_copies();
        if let Some(earlier) = &mut unrelated {
            earlier.retain(|late_copy| !late_copy.overlaps(self.memory_of(kind, index)));
        }
        let outcome = change(self);
        if let Some(mut ours) = self.transport.late_copies() {
            let unrelated = unrelated.unwrap_or_default();
            ours.retain(|late_copy| !unrelated.iter().any(|other| Arc::ptr_eq(late_copy, other)));
            *found = Some(LateCopies(ours));
        }
        outcome
    }

    fn memory_of(&self, kind: Kind, index: usize) -> Range<u64> {
        let lmr = match kind {
            Kind::Lmr => Some(index),
            Kind::Rmr => self.rmrs[index].binding.map(|binding| binding.lmr),
            _ => None,
        };
        let extent = lmr.map(|lmr| self.lmrs[lmr].extent);
        extent.map_or(0..0, |it| it.address..it.address + it.length)
    }
}

/// LMRs that were freed outside the lock, with their generations, until their IA forgets them.
#[derive(Default)]
pub(super) struct FreedLmrs {
    any: AtomicBool,
    handles: Mutex<Vec<(Handle, u32)>>,
}

impl FreedLmrs {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        !self.any.load(Relaxed)
    }

    fn push(&self, lmr: Handle, generation: u32) {
        let mut handles = self.handles.lock().unwrap_or_else(PoisonError::into_inner);
        handles.push((lmr, generation));
        self.any.store(true, Relaxed);
    }

    pub fn tell<T: Transport>(&self, ia: &mut Ia<T>) {
        let mut handles = self.handles.lock().unwrap_or_else(PoisonError::into_inner);
        self.any.store(false, Relaxed);
        for (lmr, generation) in handles.drain(..) {
            if lmr.generation() == generation {
                ia.destroy_lmr(lmr.index());
            }
        }
    }
}

impl<T: Transport> IaCell<T> {
    /// Frees an LMR that has a `Registration`. After `None` it must be freed under the lock.
    ///
    /// Drivers call the program's `malloc` and `free` under the lock, and those may free an LMR:
    /// on that same thread, or on another that holds the lock that the driver is waiting for.
    pub fn free_lmr_alone(&self, lmr: Handle) -> Option<Result<()>> {
        if self.state.is_sealed() || self.state.is_poisoned() {
            return None;
        }
        let generation = lmr.generation();
        let registration = lmr.replace_registration(None)?;
        let outcome = registration.end();
        if lmr.generation() == generation {
            match outcome {
                Ok(()) => {
                    lmr.invalidate();
                    self.freed_lmrs.push(lmr, generation);
                }
                Err(_) => drop(lmr.replace_registration(Some(registration))),
            }
        }
        Some(outcome)
    }
}
