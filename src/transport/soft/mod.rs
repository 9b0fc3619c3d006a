//! RDMA in software: one engine, over a TCP link or a shared-memory one for each connection.
//!
//! `docs/transports.md` has the semantics, the formats and the trust model.

mod closing;
mod cm;
mod datagram;
mod engine;
mod expiry;
mod gathering;
mod keys;
mod lane;
mod limits;
mod link;
mod memory;
mod message;
mod polling;
mod qp;
mod serving;
mod shared_segment;
mod shm;
mod span;
mod srq;
mod standby;
mod standby_policy;
mod tcp;

#[cfg(fuzzing)]
pub use {engine::harness::assert_guards_hold, tcp::harness::assert_splits_agree};

pub use cm::open;

use super::{Carrier, ConnId, Transport, TransportEvent};
use crate::{
    sys::{Epoll, Reactor, Readiness, Timers},
    table::Table,
};
use engine::Common;
use keys::Issuer;
use link::Link;
use qp::Qp;
use shared_segment::SharedSegment;
use slab::Slab;
use std::{
    collections::{BTreeMap, VecDeque},
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

/// Closing the adapter waits no longer for peers to take what we have completed.
const CLOSING_PATIENCE: Duration = Duration::from_secs(1);

// The control descriptors.
const URGENT: u64 = 0;
const FIRST_LINGERING: u64 = 1;

/// A software device, with its queues and memory.
pub struct Soft {
    settings: limits::Settings,
    reactor: Arc<Reactor>,
    /// The sockets of established connections: the data descriptor.
    sockets: Epoll,
    /// Those that wake the event thread on standby: every `shm` one, and any that is handed over.
    urgent: Epoll,
    common: Common,
    issuer: Issuer,
    /// Numbers PDs and connections, so that a freed one's keys never fit a new one.
    last_name: u32,
    qps: Table<Qp>,
    /// The queue pair that carries the datagrams of each address handle, while it can.
    ahs: BTreeMap<ConnId, usize>,
    /// A connection has closed since the last `catch_up`.
    has_closed_one: bool,
    /// How many links are served when their sockets are ready, and how many ring the doorbell.
    socket_links: usize,
    doorbell_links: usize,
    /// Connections that may have a rendezvous outstanding.
    rendezvous_qps: Vec<usize>,
    late_copies: Vec<Arc<shm::LateVmCopy>>,
    polling: polling::Polling,
    gathering: gathering::Gathering,
    is_on_standby: bool,
    standby_policy: standby_policy::StandbyPolicy,
    traffic: u64,
    /// The connections that are `Midway::Listed`.
    midway: Vec<usize>,
    lingering: Slab<tcp::Lingering>,
    timers: Timers<expiry::Timer>,
    events: VecDeque<TransportEvent>,
}

impl Soft {
    fn new(shared_segment: SharedSegment, reactor: Arc<Reactor>) -> std::io::Result<Self> {
        let sockets = Epoll::new()?;
        reactor.set_data(sockets.as_fd())?;
        let (urgent, control) = (Epoll::new()?, reactor.control());
        control.add(&urgent, URGENT, Readiness::empty())?;
        Ok(Self {
            settings: limits::Settings::from_environment(),
            timers: Timers::new(reactor.clone()),
            reactor,
            sockets,
            urgent,
            issuer: Issuer::new(shared_segment.keys(), shared_segment.entries())?,
            common: Common::new(shared_segment),
            last_name: 0,
            qps: Table::default(),
            ahs: BTreeMap::new(),
            has_closed_one: false,
            socket_links: 0,
            doorbell_links: 0,
            rendezvous_qps: Vec::new(),
            late_copies: Vec::new(),
            polling: polling::Polling::default(),
            gathering: gathering::Gathering::default(),
            is_on_standby: false,
            standby_policy: standby_policy::StandbyPolicy::default(),
            traffic: 0,
            midway: Vec::new(),
            lingering: Slab::new(),
            events: VecDeque::new(),
        })
    }

    /// Never 0.
    fn new_name(&mut self) -> u32 {
        self.last_name = self.last_name.checked_add(1).unwrap_or(1);
        self.last_name
    }
}

impl Drop for Soft {
    fn drop(&mut self) {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        // Only those that carry datagrams are left.
        for index in Vec::from_iter(self.qps.iter().map(|(index, _)| index)) {
            self.shut(index);
        }
        let start = Instant::now();
        for (_, lingering) in &self.lingering {
            while !lingering.is_finished() && start.elapsed() < CLOSING_PATIENCE {
                // The peer's own close wakes us. Nothing announces an acknowledgement.
                let interval = Timespec {
                    tv_sec: 0,
                    tv_nsec: 5_000_000,
                };
                let _ = poll(
                    &mut [PollFd::new(lingering.socket(), PollFlags::IN)],
                    Some(&interval),
                );
            }
        }
    }
}

impl Transport for Soft {
    const INDEX: u32 = 1;
    const SPIN: Duration = Duration::from_micros(50);
    const FINISHES_EARLY: bool = true;

    #[inline(always)]
    fn next_event(&mut self) -> Option<TransportEvent> {
        if self.events.is_empty() {
            return None;
        }
        if self.has_closed_one {
            self.catch_up();
            self.hand_over();
        }
        self.events.pop_front()
    }

    fn has_event(&self) -> bool {
        !self.events.is_empty()
    }

    fn serve_data(&mut self) {
        self.serve_everything();
        self.hand_over();
    }

    fn serve_control(&mut self, token: u64) {
        match token {
            URGENT => self.serve_urgent(),
            _ => self.serve_lingering((token - FIRST_LINGERING) as usize),
        }
        self.hand_over();
    }

    fn serve_timers(&mut self, now: Instant) {
        while let Some(timer) = self.timers.next_due(now) {
            self.expire(timer);
        }
        self.serve_unfinished();
        self.hand_over();
    }

    fn stop_polling(&mut self) {
        self.end_standby();
    }

    fn polling_stopped(&mut self) {
        self.end_idle_standby();
    }

    fn carrier(&self, &index: &usize) -> Option<Carrier> {
        // Each peer of a UD queue pair has a link of its own kind.
        let mixed = Carrier {
            name: "datagrams",
            ..Carrier::default()
        };
        Some(self.qps.get(index).map_or(mixed, |qp| qp.carrier))
    }

    fn bytes_moved(&self, &index: &usize) -> u64 {
        let link = self.qps.get(index).and_then(|qp| qp.link.as_ref());
        link.map_or(0, Link::bytes_moved)
    }

    /// Takes what has arrived, as a device would have, and tells peers whether anything is left.
    fn announce_exit(&mut self) {
        self.end_burst();
        self.catch_up();
        self.hand_over();
        for (_, qp) in self.qps.iter() {
            if let Some(link) = &qp.link {
                link.announce_exit(qp.is_stalled || qp.outbound.has_unsent());
            }
        }
    }
}
