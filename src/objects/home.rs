//! The permanent place of an open IA, and so the start and end of its life.

use super::{Handle, Ia, event_thread, handle::Handles};
use crate::{
    abi::*,
    adapter::Adapter,
    error::{Error, Result, ensure},
    settings,
    sync::{Gate, Guard, Roster},
    sys::{Reactor, StandbyCheck, is_current_thread, reserve_descriptors, spawn_without_signals},
    transport::Transport,
};
use std::{
    any::Any,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

static HOMES: Roster<Box<dyn AnyHome>> = Roster::new();

/// Never freed, so that a stale handle always leads to a gate. Later IAs move in again.
#[repr(C)]
pub struct Home<T: Transport> {
    pub gate: Gate<Room<T>>,
    taken: AtomicBool,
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
}

impl<T: Transport> AnyHome for Home<T> {
    fn seal(&self) {
        self.taken.store(true, Ordering::Relaxed);
        self.gate.seal();
    }
}

/// Puts every IA out of reach, so that a forked child cannot disturb its parent's.
pub fn seal_homes() {
    HOMES.iter().for_each(|home| home.seal());
}

impl<T: Transport> Home<T> {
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
        let reactor = Reactor::new().map_err(|error| Error::system("make an event loop", error))?;
        reserve_descriptors(reactor.control());
        let reactor = Arc::new(reactor);
        let (transport, description) = T::open(adapter, reactor.clone())?;
        let no_home = || Error::of(DAT_INTERNAL_ERROR);
        let home = Self::take_vacant().ok_or_else(no_home)?;
        let mut room = home.gate.enter().ok_or_else(no_home)?;
        let mut handles = std::mem::take(&mut room.handles);
        handles.prepare(
            std::ptr::from_ref(home).expose_provenance(),
            table,
            T::INDEX,
        );
        let ia = Ia::new(adapter, transport, description, reactor.clone(), handles);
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
        let busy = graceful && room.ia.as_ref().is_some_and(Ia::has_consumer_objects);
        ensure(!busy, || Error::bad_state(DAT_INVALID_STATE_IA_IN_USE))?;
        let mut ia = room
            .ia
            .take()
            .ok_or(Error::bad_handle(DAT_INVALID_HANDLE_IA))?;
        ia.destroy_everything();
        room.handles = std::mem::take(&mut ia.handles);
        ia.reactor.alarm_now();
        drop(room);
        // A CNO's agent runs on the event thread, and may itself close the IA.
        if let Some(thread) = ia.thread.take().filter(|thread| !is_current_thread(thread)) {
            let _ = thread.join();
        }
        drop(ia);
        self.taken.store(false, Ordering::Release);
        Ok(())
    }
}
