//! What C programs hold. A stale handle is an error and never a crash.

use crate::{
    abi::*,
    sync::Signal,
    table::{Anchor, Table},
    transport::Registration,
};
use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

/// An adapter frees this many other handles before it uses a freed one again.
const QUARANTINE: usize = 1024;
const FREE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    Cr = DAT_HANDLE_TYPE_CR,
    Ep = DAT_HANDLE_TYPE_EP,
    Evd = DAT_HANDLE_TYPE_EVD,
    Ia = DAT_HANDLE_TYPE_IA,
    Lmr = DAT_HANDLE_TYPE_LMR,
    Psp = DAT_HANDLE_TYPE_PSP,
    Pz = DAT_HANDLE_TYPE_PZ,
    Rmr = DAT_HANDLE_TYPE_RMR,
    Rsp = DAT_HANDLE_TYPE_RSP,
    Cno = DAT_HANDLE_TYPE_CNO,
    Srq = DAT_HANDLE_TYPE_SRQ,
    Csp = DAT_HANDLE_TYPE_CSP,
}

impl Kind {
    pub const ALL: [Self; 12] = {
        use Kind::*;
        [Cr, Ep, Evd, Ia, Lmr, Psp, Pz, Rmr, Rsp, Cno, Srq, Csp]
    };

    /// What a live handle of this kind and transport holds. Not small, so that stray memory is
    /// unlikely to pass for one.
    #[inline]
    const fn mark(self, transport: u32) -> u32 {
        0x4441_0000 | transport << 8 | self as u32
    }
}

/// The memory behind a handle. It is never freed and never leaves its cell, and it changes only
/// under that cell's lock, but for `IaCell::free_lmr_alone`.
#[repr(C)]
#[derive(Default)]
pub struct Slot {
    /// Programs read this first word, and call through the `DAT_PROVIDER` that it points to.
    table: AtomicUsize,
    mark: AtomicU32,
    /// The mark again, for an endpoint or EVD that is not in a lane.
    home_mark: AtomicU32,
    cell: usize,
    /// One for each kind, so that a slot that is reused just then leads to nothing of another.
    ep: Anchor,
    evd: Anchor,
    index: AtomicU32,
    /// The number of its lane, plus 1, or 0.
    lane: AtomicU32,
    /// Counts the objects that have had this slot.
    generation: AtomicU32,
    pub(super) sleepers: AtomicU32,
    pub(super) signal: Signal,
    pub context: AtomicU64,
    /// Whoever takes it may free the LMR.
    registration: Mutex<Option<Arc<dyn Registration>>>,
}

pub type Handle = &'static Slot;

impl Slot {
    #[inline]
    pub fn is(&self, kind: Kind, transport: u32) -> bool {
        self.mark.load(Relaxed) == kind.mark(transport)
    }

    #[inline]
    pub fn is_at_home(&self, kind: Kind, transport: u32) -> bool {
        self.home_mark.load(Relaxed) == kind.mark(transport)
    }

    /// For an endpoint or an EVD.
    #[inline]
    pub fn anchor(&self, kind: Kind) -> &Anchor {
        if kind == Kind::Ep {
            &self.ep
        } else {
            &self.evd
        }
    }

    #[inline]
    pub(super) fn lane(&self) -> Option<usize> {
        (self.lane.load(Relaxed) as usize).checked_sub(1)
    }

    /// Its object is in `table` from now on.
    pub(super) fn come_home<O>(&self, kind: Kind, table: &Table<O>) {
        table.anchor(self.index(), self.anchor(kind));
        self.home_mark.store(self.mark.load(Relaxed), Relaxed);
        self.lane.store(0, Relaxed);
    }

    /// To be called before its object leaves its table, for a lane or for good.
    pub(super) fn leave_home(&self, lane: Option<usize>) {
        self.ep.clear();
        self.evd.clear();
        self.lane
            .store(lane.map_or(0, |lane| lane as u32 + 1), Relaxed);
        self.home_mark.store(FREE, Relaxed);
    }

    /// The address of the `IaCell`.
    #[inline]
    pub fn cell(&self) -> usize {
        self.cell
    }

    /// Once the object is freed, an index that nothing has.
    #[inline]
    pub fn index(&self) -> usize {
        self.index.load(Relaxed) as usize
    }

    pub fn generation(&self) -> u32 {
        self.generation.load(Relaxed)
    }

    pub(super) fn invalidate(&self) {
        self.mark.store(FREE, Relaxed);
    }

    pub(super) fn replace_registration(
        &self,
        new: Option<Arc<dyn Registration>>,
    ) -> Option<Arc<dyn Registration>> {
        let held = self.registration.lock();
        std::mem::replace(&mut held.unwrap_or_else(PoisonError::into_inner), new)
    }
}

/// The handles of one cell.
#[derive(Default)]
pub struct Handles {
    freed: VecDeque<Handle>,
    cell: usize,
    table: usize,
    transport: u32,
}

impl Handles {
    pub fn prepare(&mut self, cell: usize, table: usize, transport: u32) {
        (self.cell, self.table, self.transport) = (cell, table, transport);
    }

    pub fn issue(&mut self, kind: Kind, index: usize) -> Handle {
        let rested = self.freed.len() > QUARANTINE;
        let slot = self.freed.pop_front_if(|_| rested).unwrap_or_else(|| {
            Box::leak(Box::new(Slot {
                cell: self.cell,
                ..Slot::default()
            }))
        });
        slot.table.store(self.table, Relaxed);
        slot.index.store(index as u32, Relaxed);
        slot.context.store(0, Relaxed);
        slot.sleepers.store(0, Relaxed);
        slot.mark.store(kind.mark(self.transport), Relaxed);
        slot
    }

    pub fn retire(&mut self, handle: Handle) {
        handle.invalidate();
        handle.index.store(FREE, Relaxed);
        handle
            .generation
            .store(handle.generation().wrapping_add(1), Relaxed);
        // A free must work with no memory left. The slot is then never used again.
        if self.freed.try_reserve(1).is_ok() {
            self.freed.push_back(handle);
        }
    }

    /// The index of `handle`'s object, if it is a live one of this kind and cell.
    pub fn resolve(&self, handle: Handle, kind: Kind) -> Option<usize> {
        (handle.is(kind, self.transport) && handle.cell == self.cell).then(|| handle.index())
    }
}
