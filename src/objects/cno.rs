//! Consumer notification objects: one place to wait for many EVDs.

use super::{Handle, Ia, Kind, ia::ensure_room};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    sys::Private,
    transport::Transport,
};
use rustix::event::{EventfdFlags, eventfd};
use std::{collections::VecDeque, os::fd::OwnedFd, ptr};

/// A consumer's function, called once on the event thread at the next trigger.
#[derive(Clone, Copy)]
pub struct Agent {
    pub function: extern "C" fn(DAT_PVOID, DAT_EVD_HANDLE),
    pub data: usize,
}

impl Agent {
    pub(super) fn call(self, evd: Handle) {
        let data = ptr::with_exposed_provenance_mut(self.data);
        (self.function)(data, ptr::from_ref(evd).cast_mut().cast());
    }
}

pub enum Proxy {
    None,
    Agent(Agent),
    /// Readable while a trigger is pending.
    Descriptor(Private<OwnedFd>),
}

impl Proxy {
    pub fn descriptor() -> Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|error| Error::system("make the CNO's descriptor", error))?;
        Ok(Self::Descriptor(Private::new(fd)))
    }
}

pub struct Cno {
    pub handle: Handle,
    pub proxy: Proxy,
    pub(super) evds: Vec<usize>,
    /// Each EVD at most once, so that no EVD's trigger hides another's.
    triggered: VecDeque<usize>,
    pub(super) waiters: u32,
    /// How often its last EVD has been freed, which ends a wait.
    pub(super) desertions: u32,
}

impl Cno {
    fn quieten_if_idle(&self) {
        if let (Proxy::Descriptor(fd), true) = (&self.proxy, self.triggered.is_empty()) {
            let _ = rustix::io::read(fd, &mut [0; 8]);
        }
    }
}

impl<T: Transport> Ia<T> {
    pub fn create_cno(&mut self, proxy: Proxy) -> Result<Handle> {
        ensure_room(&self.cnos, u32::MAX, "CNOs", DAT_RESOURCE_TEVD)?;
        let handle = self.handles.issue(Kind::Cno, self.cnos.vacant_key());
        let index = self.cnos.insert(Cno {
            handle,
            proxy: Proxy::None,
            evds: Vec::new(),
            triggered: VecDeque::new(),
            waiters: 0,
            desertions: 0,
        });
        self.replace_proxy(index, proxy);
        self.collect();
        Ok(handle)
    }

    fn replace_proxy(&mut self, index: usize, proxy: Proxy) {
        if !matches!(proxy, Proxy::None) {
            self.reactor.add_proxy();
            self.transport.stop_polling();
        }
        let before = std::mem::replace(&mut self.cnos[index].proxy, proxy);
        if !matches!(before, Proxy::None) {
            self.reactor.remove_proxy();
        }
    }

    pub fn set_agent(&mut self, index: usize, agent: Proxy) -> Result<()> {
        let has_descriptor = matches!(self.cnos[index].proxy, Proxy::Descriptor(_));
        ensure(!has_descriptor, || {
            Error::bad_state(DAT_INVALID_STATE_CNO_IN_USE)
        })?;
        self.replace_proxy(index, agent);
        self.collect();
        Ok(())
    }

    pub fn free_cno(&mut self, index: usize) -> Result<()> {
        let cno = &self.cnos[index];
        let unused = cno.evds.is_empty() && cno.waiters == 0;
        ensure(unused, || Error::bad_state(DAT_INVALID_STATE_CNO_IN_USE))?;
        self.destroy_cno(index);
        Ok(())
    }

    pub(super) fn destroy_cno(&mut self, index: usize) {
        self.replace_proxy(index, Proxy::None);
        let cno = self.cnos.remove(index);
        self.wake(cno.handle);
        self.handles.retire(cno.handle);
    }

    pub fn set_cno(&mut self, evd: usize, cno: Option<usize>) {
        self.detach_from_cno(evd);
        self.evds[evd].cno = cno;
        if let Some(cno) = cno {
            let cno = &mut self.cnos[cno];
            cno.evds.push(evd);
            cno.triggered.reserve(cno.evds.len());
        }
        self.announce_backlog(evd);
    }

    pub(super) fn detach_from_cno(&mut self, evd: usize) {
        if let Some(cno) = self.evds[evd].cno.take() {
            let cno = &mut self.cnos[cno];
            cno.evds.retain(|&other| other != evd);
            cno.triggered.retain(|&other| other != evd);
            cno.quieten_if_idle();
        }
    }

    /// An EVD that begins to feed a CNO may already hold events, which must not go unannounced.
    pub(super) fn announce_backlog(&mut self, evd: usize) {
        if !self.evds[evd].events.is_empty() && !self.evds[evd].has_waiter() {
            self.trigger_cno(evd);
        }
        self.update_notify(evd);
        self.collect();
    }

    pub(super) fn trigger_cno(&mut self, index: usize) {
        let evd = &self.evds[index];
        let Some(cno) = evd.cno.filter(|_| evd.enabled) else {
            return;
        };
        let cno = &mut self.cnos[cno];
        let is_new = !cno.triggered.contains(&index);
        if is_new {
            cno.triggered.push_back(index);
        }
        match cno.proxy {
            // The consumer may have read the descriptor and emptied the EVD behind our back.
            Proxy::Descriptor(ref fd) if is_new || evd.events.len() == 1 => {
                let _ = rustix::io::write(fd, &1_u64.to_ne_bytes());
            }
            Proxy::Agent(agent) => {
                cno.proxy = Proxy::None;
                self.reactor.remove_proxy();
                self.due_agents.push((agent, evd.handle));
                self.reactor.alarm_now();
            }
            _ => {}
        }
        if is_new {
            let handle = cno.handle;
            self.wake(handle);
        }
    }

    /// The oldest trigger whose EVD still has events.
    pub fn take_trigger(&mut self, index: usize) -> Option<Handle> {
        let cno = &mut self.cnos[index];
        if cno.triggered.is_empty() {
            return None;
        }
        let evd = std::iter::from_fn(|| cno.triggered.pop_front())
            .map(|evd| &self.evds[evd])
            .find(|evd| !evd.events.is_empty());
        cno.quieten_if_idle();
        evd.map(|evd| evd.handle)
    }
}
