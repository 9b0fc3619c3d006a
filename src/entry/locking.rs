//! From a handle to its object, under the lock of its IA or of its lane.

use super::argument::{Raw, bad_handle};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    objects::{Ep, Evd, Handle, Ia, IaCell, IaGuard, Kind, Lane},
    table::Direct,
    transport::Transport,
};
use std::ptr;

pub type Locked<T> = (&'static IaCell<T>, IaGuard<T>, Handle);

/// What a handle's anchor leads to.
pub trait Anchored<T> {
    const KIND: Kind;
}

impl<T: Transport> Anchored<T> for Ep<T> {
    const KIND: Kind = Kind::Ep;
}

impl<T: Transport> Anchored<T> for Evd<T> {
    const KIND: Kind = Kind::Evd;
}

/// An IA's lock, held, and one of its objects, which is not to be freed meanwhile.
pub struct Entered<T: Transport, O> {
    guard: IaGuard<T>,
    object: Direct<O>,
}

impl<T: Transport, O> Entered<T, O> {
    #[inline(always)]
    pub fn parts(&mut self) -> (&mut Ia<T>, Direct<O>) {
        // SAFETY: every anchor is cleared before an IA that is closed is unlocked.
        (
            unsafe { self.guard.ia.as_mut().unwrap_unchecked() },
            self.object,
        )
    }

    #[inline(always)]
    pub fn into_guard(self) -> IaGuard<T> {
        self.guard
    }
}

impl Raw {
    #[inline(always)]
    pub fn cell<T: Transport>(self, kind: Kind) -> Option<(&'static IaCell<T>, Handle)> {
        self.cell_if(|slot| slot.is(kind, T::INDEX))
    }

    /// `has_mark` looks for one of transport `T`'s.
    #[inline(always)]
    fn cell_if<T: Transport>(
        self,
        has_mark: impl FnOnce(&Handle) -> bool,
    ) -> Option<(&'static IaCell<T>, Handle)> {
        let slot = self.slot().filter(has_mark)?;
        // SAFETY: the mark shows a slot of ours for transport `T`, whose cell is never freed.
        unsafe {
            std::hint::assert_unchecked(slot.cell() != 0);
            Some((&*ptr::with_exposed_provenance(slot.cell()), slot))
        }
    }

    /// Takes the lock of the IA that the object belongs to, with every object at home.
    #[inline(always)]
    pub fn lock<T: Transport>(self, kind: Kind) -> Result<Locked<T>> {
        self.lock_and_recall(kind, |ia, _| ia.recall_lanes())
    }

    /// The same, for a call that uses only this endpoint or EVD. Other lanes go on meanwhile.
    #[inline(always)]
    pub fn lock_for_data<T: Transport>(self, kind: Kind) -> Result<Locked<T>> {
        self.lock_and_recall(kind, Ia::recall_lane_of)
    }

    #[inline(always)]
    fn lock_and_recall<T: Transport>(
        self,
        kind: Kind,
        recall: impl FnOnce(&mut Ia<T>, Handle),
    ) -> Result<Locked<T>> {
        let (cell, mut guard, slot) = self.lock_even_if_failed::<T>(kind)?;
        cell.admit(&mut guard, slot)?;
        if let Some(ia) = &mut guard.ia {
            recall(ia, slot);
        }
        // It may have been freed while we waited.
        ensure(slot.is(kind, T::INDEX), || bad_handle(kind))?;
        Ok((cell, guard, slot))
    }

    /// The caller must check that the object is still there, and at home.
    #[inline(always)]
    pub fn lock_even_if_failed<T: Transport>(self, kind: Kind) -> Result<Locked<T>> {
        let Some((cell, slot)) = self.cell::<T>(kind) else {
            std::hint::cold_path();
            return Err(bad_handle(kind));
        };
        let guard = (!cell.is_inside_a_lane())
            .then(|| cell.state.lock())
            .flatten();
        Ok((cell, guard.ok_or_else(|| cannot_lock(cell, kind))?, slot))
    }

    /// `None` unless the handle is good, its object is at home, and the IA's lock is open.
    #[inline(always)]
    pub fn try_lock<T: Transport, O: Anchored<T>>(self) -> Option<Entered<T, O>> {
        let (cell, slot) = self.cell_if::<T>(|slot| slot.is_at_home(O::KIND, T::INDEX))?;
        let guard = cell.state.try_lock()?;
        // SAFETY: a slot stays with its cell, where only the table for its kind sets the anchor.
        let Some(object) = (unsafe { slot.anchor(O::KIND).direct() }) else {
            std::hint::cold_path();
            guard.unlock_to_relock();
            return None;
        };
        Some(Entered { guard, object })
    }

    /// `None` unless the object is in a lane, and `call` is done there.
    #[inline(always)]
    pub fn in_lane<T: Transport>(
        self,
        kind: Kind,
        call: impl FnOnce(&mut Lane<T>, Handle) -> Option<DAT_RETURN>,
    ) -> Option<DAT_RETURN> {
        let (cell, slot) = self.cell::<T>(kind)?;
        cell.in_lane(
            slot,
            #[inline(always)]
            |lane| call(lane, slot),
        )
    }

    /// As `with`, for a post or a dequeue. Those that keep meeting other threads get a lane.
    #[inline(always)]
    pub fn with_data<T: Transport>(
        self,
        kind: Kind,
        body: impl FnOnce(&mut Ia<T>, usize) -> Result<()>,
    ) -> Result<()> {
        let meets = self.cell::<T>(kind).is_some_and(|it| it.0.is_in_a_call());
        let (_, mut guard, slot) = self.lock_for_data::<T>(kind)?;
        let ia = guard.ia.as_mut().ok_or(bad_handle(kind))?;
        let outcome = body(ia, slot.index());
        if meets {
            ia.note_meeting(kind, slot.index());
        }
        outcome
    }

    /// Calls `body` with the IA and the object's index.
    #[inline(always)]
    pub fn with<T: Transport, R>(
        self,
        kind: Kind,
        body: impl FnOnce(&mut Ia<T>, usize) -> Result<R>,
    ) -> Result<R> {
        let (_, mut guard, slot) = self.lock::<T>(kind)?;
        body(guard.ia.as_mut().ok_or(bad_handle(kind))?, slot.index())
    }

    /// As `with`, for a change that takes memory back. It returns once no peer is touching that.
    #[inline(always)]
    pub fn reclaim<T: Transport>(
        self,
        kind: Kind,
        change: impl FnOnce(&mut Ia<T>, usize) -> Result<()>,
    ) -> Result<()> {
        let mut late_copies = None;
        let outcome = self.with(kind, |ia, index| {
            ia.reclaim((kind, index), &mut late_copies, |ia| change(ia, index))
        });
        if let Some(late_copies) = late_copies {
            late_copies.outwait();
        }
        outcome
    }

    /// As `with`, for a change that cannot fail.
    pub fn change<T: Transport>(
        self,
        kind: Kind,
        body: impl FnOnce(&mut Ia<T>, usize),
    ) -> Result<()> {
        self.with(kind, |ia, index| {
            body(ia, index);
            Ok(())
        })
    }
}

#[cold]
fn cannot_lock<T: Transport>(cell: &IaCell<T>, kind: Kind) -> Error {
    match cell.state.is_sealed() {
        // Only a forked child finds that, often in an exit handler, so it says nothing.
        true => bad_handle(kind).because(""),
        false => Error::bad_state(DAT_NO_SUBTYPE).because(
            "it was called from inside another DAT call, as by a signal handler or a hook on malloc; \
             call it once that has returned",
        ),
    }
}
