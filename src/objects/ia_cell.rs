//! The permanent place of an open IA, and so the start and end of its life.

use super::{
    Handle, Ia, activity, event_thread,
    handle::Handles,
    ia::ensure_memory,
    lending::{LaneCell, LaneCells},
    reclaim::{FreedLmrs, LateCopies},
};
use crate::{
    abi::*,
    adapter::{Adapter, Api},
    error::{Error, Result, ensure},
    inspect::Inspector,
    settings,
    sync::{AppendList, Guard, IaLock},
    sys::{Reactor, StandbyCheck, is_current_thread, reserve_descriptors, spawn_without_signals},
    transport::{Open, Transport},
};
use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

/// An exit waits no longer for another thread to unlock.
const EXIT_PATIENCE: Duration = Duration::from_millis(100);

static CELLS: AppendList<Box<dyn AnyCell>> = AppendList::new();

/// Holds one IA behind its lock. It is never freed, so that a stale handle always leads to a lock,
/// and later IAs use it again.
#[repr(C)]
pub struct IaCell<T: Transport> {
    pub state: IaLock<IaState<T>>,
    taken: AtomicBool,
    pub(super) freed_lmrs: FreedLmrs,
    /// As the lock knows it.
    pub(super) event_thread: AtomicUsize,
    /// No lane from this one on has ever been lent.
    pub(super) lanes_used: AtomicUsize,
    pub(super) lanes: LaneCells<T>,
}

/// What the lock guards.
pub struct IaState<T: Transport> {
    pub ia: Option<Ia<T>>,
    /// The last IA's freed handles, while there is no IA.
    handles: Handles,
}

/// An IA's lock, held.
pub type IaGuard<T> = Guard<'static, IaState<T>>;

trait AnyCell: Any + Send + Sync {
    fn seal(&self);
    fn poison_if_held(&self);
    fn fail_if_poisoned(&self);
    fn announce_exit(&self);
}

impl<T: Transport> AnyCell for IaCell<T> {
    fn seal(&self) {
        self.taken.store(true, Ordering::Relaxed);
        self.state.seal();
        self.lanes.iter().for_each(|lane| lane.0.seal());
    }

    fn poison_if_held(&self) {
        if self.is_inside_a_lane() || self.state.is_held_by_this_thread() {
            self.state.poison();
        }
    }

    fn fail_if_poisoned(&self) {
        if self.state.is_poisoned()
            && let Some(mut guard) = self.state.lock()
        {
            let _ = catch_unwind(AssertUnwindSafe(|| guard.ia.as_mut().map(Ia::fail)));
        }
    }

    fn announce_exit(&self) {
        let start = Instant::now();
        while !self.state.is_sealed() && start.elapsed() < EXIT_PATIENCE {
            if !self.is_inside_a_lane()
                && let Some(mut guard) = self.state.try_lock()
                && guard.ia.as_mut().is_none_or(Ia::try_recall_lanes)
            {
                if let Some(ia) = &mut guard.ia {
                    ia.cm.announce_exit(&mut ia.transport);
                    ia.transport.announce_exit();
                    ia.collect();
                    activity::record(ia.usage(true));
                }
                return;
            }
            std::thread::yield_now();
        }
    }
}

/// Puts every IA out of reach, so that a forked child cannot disturb its parent's.
pub fn seal_ias() {
    CELLS.iter().for_each(|cell| cell.seal());
}

/// For a thread that has panicked, before it unwinds.
pub fn poison_locked_ias() {
    CELLS.iter().for_each(|cell| cell.poison_if_held());
}

/// For a thread that has caught a panic.
pub fn fail_poisoned_ias() {
    CELLS.iter().for_each(|cell| cell.fail_if_poisoned());
}

/// Lets peers tell this exit from a death.
pub fn announce_exit() {
    CELLS.iter().for_each(|cell| cell.announce_exit());
}

impl<T: Transport> IaCell<T> {
    /// Catches up with what happened outside the lock, and checks that `subject` may be used.
    #[inline(always)]
    pub fn admit(&self, guard: &mut IaState<T>, subject: Handle) -> Result<()> {
        match self.state.is_poisoned() || T::REGISTRATION.is_some() && !self.freed_lmrs.is_empty() {
            true => self.catch_up(guard, subject),
            false => Ok(()),
        }
    }

    #[cold]
    fn catch_up(&self, guard: &mut IaState<T>, subject: Handle) -> Result<()> {
        let Some(ia) = &mut guard.ia else {
            return Ok(());
        };
        match self.state.is_poisoned() {
            true => ia.fail(),
            false => self.freed_lmrs.tell(ia),
        }
        ia.ensure_usable(subject)
    }

    fn take_vacant() -> Option<&'static Self> {
        fn typed<T: Transport>(cell: &dyn AnyCell) -> Option<&IaCell<T>> {
            (cell as &dyn Any).downcast_ref()
        }
        let cell = CELLS.find_or_add(
            |cell| typed::<T>(&**cell).is_some_and(|cell| !cell.taken.swap(true, Ordering::AcqRel)),
            || {
                Box::new(Self {
                    state: IaLock::new(IaState {
                        ia: None,
                        handles: Handles::default(),
                    }),
                    taken: AtomicBool::new(false),
                    freed_lmrs: FreedLmrs::default(),
                    event_thread: AtomicUsize::new(0),
                    lanes_used: AtomicUsize::new(0),
                    lanes: std::array::from_fn(|_| LaneCell(IaLock::new(None))),
                })
            },
        );
        typed(&**cell)
    }

    /// Opens an IA whose handles lead to `table`. Returns it with its async EVD, if it is to
    /// have one.
    pub fn open(
        (adapter, open): (&Adapter, Open<T>),
        api: Api,
        table: usize,
        async_depth: Option<u32>,
    ) -> Result<(Handle, Option<Handle>)> {
        ensure_memory(0)?;
        let reactor = Reactor::new().map_err(|error| Error::system("make an event loop", error))?;
        reserve_descriptors(reactor.control());
        let reactor = Arc::new(reactor);
        let opened = open(adapter, api, reactor.clone())?;
        // Without it the adapter is only out of sight.
        let inspector = Inspector::new(reactor.control()).ok();
        let no_cell = || Error::of(DAT_INTERNAL_ERROR);
        let cell = Self::take_vacant().ok_or_else(no_cell)?;
        let mut guard = cell.state.lock().ok_or_else(no_cell)?;
        let mut handles = std::mem::take(&mut guard.handles);
        handles.prepare(
            std::ptr::from_ref(cell).expose_provenance(),
            table,
            T::INDEX,
        );
        let ia = Ia::new(adapter, opened, reactor.clone(), handles, cell);
        let ia = guard.ia.insert(ia);
        let check = StandbyCheck::every(settings::milliseconds("DAPL_STANDBY_CHECK_MS", 1));
        let started = ia.create_async_evd(async_depth).and_then(|async_evd| {
            let thread = spawn_without_signals("dapl-events", || {
                event_thread::run(cell, reactor, check, inspector)
            });
            ia.thread = Some(thread.map_err(|error| Error::system("start a thread", error))?);
            Ok((ia.handle, async_evd))
        });
        if started.is_err() {
            cell.close(guard, false)?;
        } else {
            let usage = ia.usage(false);
            drop(guard);
            activity::record(usage);
        }
        started
    }

    pub fn close(&self, mut guard: IaGuard<T>, graceful: bool) -> Result<()> {
        let is_poisoned = self.state.is_poisoned();
        let busy =
            graceful && !is_poisoned && guard.ia.as_ref().is_some_and(Ia::has_consumer_objects);
        ensure(!busy, || Error::bad_state(DAT_INVALID_STATE_IA_IN_USE))?;
        let mut ia = guard
            .ia
            .take()
            .ok_or(Error::bad_handle(DAT_INVALID_HANDLE_IA))?;
        ia.destroy_everything();
        guard.handles = std::mem::take(&mut ia.handles);
        ia.reactor.alarm_now();
        drop(guard);
        activity::record(ia.usage(true));
        LateCopies(ia.transport.late_copies().unwrap_or_default()).outwait();
        // A CNO's agent runs on the event thread, and may itself close the IA.
        if let Some(thread) = ia.thread.take().filter(|thread| !is_current_thread(thread)) {
            let _ = thread.join();
        }
        drop(ia);
        self.taken.store(is_poisoned, Ordering::Release);
        Ok(())
    }
}
