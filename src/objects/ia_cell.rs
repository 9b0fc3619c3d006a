//! The permanent place of an open IA, and so the start and end of its life.

use super::{
    Handle, Ia, event_thread,
    handle::Handles,
    ia::ensure_memory,
    reclaim::{FreedLmrs, Stragglers},
};
use crate::{
    abi::*,
    adapter::Adapter,
    error::{Error, Result, ensure},
    host, settings,
    sync::{Gate, Guard, Roster},
    sys::{Reactor, StandbyCheck, is_current_thread, reserve_descriptors, spawn_without_signals},
    transport::Transport,
};
use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

/// An exit waits no longer for another thread to leave the gate.
const EXIT_PATIENCE: Duration = Duration::from_millis(100);

static HOMES: Roster<Box<dyn AnyHome>> = Roster::new();

/// Never freed, so that a stale handle always leads to a gate. Later IAs move in again.
#[repr(C)]
pub struct Home<T: Transport> {
    pub gate: Gate<Room<T>>,
    taken: AtomicBool,
    pub(super) freed_lmrs: FreedLmrs,
}

pub struct Room<T: Transport> {
    pub ia: Option<Ia<T>>,
    /// The last IA's freed handles, while the room is empty.
    handles: Handles,
}

/// Being inside a home's gate.
pub type Visit<T> = Guard<'static, Room<T>>;

trait AnyHome: Any + Send + Sync {
    fn seal(&self);
    fn poison_if_held(&self);
    fn fail_if_poisoned(&self);
    fn announce_exit(&self);
}

impl<T: Transport> AnyHome for Home<T> {
    fn seal(&self) {
        self.taken.store(true, Ordering::Relaxed);
        self.gate.seal();
    }

    fn poison_if_held(&self) {
        if self.gate.is_held_by_this_thread() {
            self.gate.poison();
        }
    }

    fn fail_if_poisoned(&self) {
        if self.gate.is_poisoned()
            && let Some(mut room) = self.gate.enter()
        {
            let _ = catch_unwind(AssertUnwindSafe(|| room.ia.as_mut().map(Ia::fail)));
        }
    }

    fn announce_exit(&self) {
        let start = Instant::now();
        while !self.gate.is_sealed() && start.elapsed() < EXIT_PATIENCE {
            if let Some(mut room) = self.gate.try_enter() {
                if let Some(ia) = &mut room.ia {
                    ia.transport.announce_exit();
                    ia.collect();
                }
                return;
            }
            std::thread::yield_now();
        }
    }
}

/// Puts every IA out of reach, so that a forked child cannot disturb its parent's.
pub fn seal_homes() {
    HOMES.iter().for_each(|home| home.seal());
}

/// For a thread that has panicked, before it unwinds.
pub fn poison_held_homes() {
    HOMES.iter().for_each(|home| home.poison_if_held());
}

/// For a thread that has caught a panic.
pub fn fail_poisoned_homes() {
    HOMES.iter().for_each(|home| home.fail_if_poisoned());
}

/// Lets peers tell this exit from a death.
pub fn announce_exit() {
    HOMES.iter().for_each(|home| home.announce_exit());
}

impl<T: Transport> Home<T> {
    /// Catches up with what happened outside the gate, and checks that `subject` may be used.
    #[inline(always)]
    pub fn admit(&self, room: &mut Room<T>, subject: Handle) -> Result<()> {
        match self.gate.is_poisoned() || T::REGISTRATION.is_some() && !self.freed_lmrs.is_empty() {
            true => self.catch_up(room, subject),
            false => Ok(()),
        }
    }

    #[cold]
    fn catch_up(&self, room: &mut Room<T>, subject: Handle) -> Result<()> {
        let Some(ia) = &mut room.ia else {
            return Ok(());
        };
        match self.gate.is_poisoned() {
            true => ia.fail(),
            false => self.freed_lmrs.tell(ia),
        }
        ia.ensure_usable(subject)
    }

    fn take_vacant() -> Option<&'static Self> {
        fn typed<T: Transport>(home: &dyn AnyHome) -> Option<&Home<T>> {
            (home as &dyn Any).downcast_ref()
        }
        let home = HOMES.find_or_add(
            |home| typed::<T>(&**home).is_some_and(|home| !home.taken.swap(true, Ordering::AcqRel)),
            || {
                Box::new(Self {
                    gate: Gate::new(Room {
                        ia: None,
                        handles: Handles::default(),
                    }),
                    taken: AtomicBool::new(false),
                    freed_lmrs: FreedLmrs::default(),
                })
            },
        );
        typed(&**home)
    }

    /// Opens an IA whose handles lead to `table`. Returns it with its async EVD, if it is to
    /// have one.
    pub fn open(
        adapter: &Adapter,
        table: usize,
        async_depth: Option<u32>,
    ) -> Result<(Handle, Option<Handle>)> {
        ensure_memory(0)?;
        let reactor = Reactor::new().map_err(|error| Error::system("make an event loop", error))?;
        reserve_descriptors(reactor.control());
        let reactor = Arc::new(reactor);
        let (transport, description) = T::open(adapter, reactor.clone())?;
        let interface = host::interface_of(description.address.ip());
        let interface = interface.unwrap_or_else(|| description.device_name.clone());
        let no_home = || Error::of(DAT_INTERNAL_ERROR);
        let home = Self::take_vacant().ok_or_else(no_home)?;
        let mut room = home.gate.enter().ok_or_else(no_home)?;
        let mut handles = std::mem::take(&mut room.handles);
        handles.prepare(
            std::ptr::from_ref(home).expose_provenance(),
            table,
            T::INDEX,
        );
        let ia = Ia::new(
            adapter,
            transport,
            (description, interface),
            reactor.clone(),
            handles,
        );
        let ia = room.ia.insert(ia);
        let check = StandbyCheck::every(settings::milliseconds("DAPL_STANDBY_CHECK_MS", 1));
        let started = ia.create_async_evd(async_depth).and_then(|async_evd| {
            let thread =
                spawn_without_signals("dapl-events", || event_thread::run(home, reactor, check));
            ia.thread = Some(thread.map_err(|error| Error::system("start a thread", error))?);
            Ok((ia.handle, async_evd))
        });
        if started.is_err() {
            home.close(room, false)?;
        }
        started
    }

    pub fn close(&self, mut room: Visit<T>, graceful: bool) -> Result<()> {
        let is_poisoned = self.gate.is_poisoned();
        let busy =
            graceful && !is_poisoned && room.ia.as_ref().is_some_and(Ia::has_consumer_objects);
        ensure(!busy, || Error::bad_state(DAT_INVALID_STATE_IA_IN_USE))?;
        let mut ia = room
            .ia
            .take()
            .ok_or(Error::bad_handle(DAT_INVALID_HANDLE_IA))?;
        ia.destroy_everything();
        room.handles = std::mem::take(&mut ia.handles);
        ia.reactor.alarm_now();
        drop(room);
        Stragglers(ia.transport.stragglers().unwrap_or_default()).outwait();
        // A CNO's agent runs on the event thread, and may itself close the IA.
        if let Some(thread) = ia.thread.take().filter(|thread| !is_current_thread(thread)) {
            let _ = thread.join();
        }
        drop(ia);
        self.taken.store(is_poisoned, Ordering::Release);
        Ok(())
    }
}
