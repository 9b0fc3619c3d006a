//! What an IA's endpoints have been doing, for `dapl ps` and the report.
//!
//! The data path knows nothing of it. The event thread compares the endpoints' counters once a second.

use super::{DtoFlags, Ep, Ia, counters::traffic_in, state::State, work_queue::Wqe};
use crate::{
    inspect::{self, Endpoint, Sizes, Snapshot, Tally, Traffic, Usage, notices, report},
    transport::{Carrier, QpType, Transport},
};
use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Of one endpoint.
pub(super) struct Activity {
    /// Of its latest connection.
    carrier: Option<Carrier>,
    /// What it had moved before the program last reset a counter, and what the counters then showed.
    before_reset: Traffic,
    after_reset: Traffic,
    /// How much of its traffic the ledger has.
    entered: Traffic,
    /// What the last look found, and when that was new.
    seen: (State, [u64; 3]),
    since: Instant,
    /// Its requests get no credits, so that each passes the count of sizes.
    pub is_reported: bool,
}

impl Activity {
    pub fn new() -> Self {
        Self {
            carrier: None,
            before_reset: Traffic::default(),
            after_reset: Traffic::default(),
            entered: Traffic::default(),
            seen: (State::Unconnected, [0; _]),
            since: Instant::now(),
            is_reported: report::is_wanted(),
        }
    }
}

/// Of an IA.
pub(super) struct Ledger {
    serial: u64,
    opened: Instant,
    /// By transport. Endpoints that still exist have more to enter.
    tallies: BTreeMap<&'static str, Tally>,
    /// Only for a report.
    pub sizes: Option<Box<Sizes>>,
    next_look: Option<Instant>,
    next_record: Instant,
    /// For the event thread to write, outside the lock.
    pub due_record: Option<Usage>,
}

impl Ledger {
    pub fn new() -> Self {
        static OPENS: AtomicU64 = AtomicU64::new(0);
        Self {
            serial: OPENS.fetch_add(1, Relaxed),
            opened: Instant::now(),
            tallies: BTreeMap::new(),
            sizes: report::is_wanted().then(Box::default),
            next_look: None,
            next_record: Instant::now(),
            due_record: None,
        }
    }
}

impl<T: Transport> Ep<T> {
    fn traffic(&self) -> Traffic {
        let mut traffic = traffic_in(&self.counters).since(self.activity.after_reset);
        traffic += self.activity.before_reset;
        traffic
    }

    /// Lets `change` reset counters, and loses no traffic by it.
    pub(super) fn change_counters<R>(&mut self, change: impl FnOnce(&mut [u64]) -> R) -> R {
        self.activity.before_reset = self.traffic();
        let result = change(&mut self.counters);
        self.activity.after_reset = traffic_in(&self.counters);
        result
    }

    /// A device does not say when a suppressed request is done, so the latest of those do not count.
    fn requests_outstanding(&self) -> usize {
        let counts = |wqe: &Wqe| T::FINISHES_EARLY || !wqe.has(DtoFlags::SUPPRESS);
        self.requests
            .wqes()
            .iter()
            .rposition(counts)
            .map_or(0, |last| last + 1)
    }

    fn can_move(&self) -> bool {
        self.conn.is_some() || self.is_known_to_peers
    }
}

fn word_for(state: State) -> &'static str {
    match state {
        State::Unconnected | State::Reserved => "unconnected",
        State::Requested | State::Tentative => "requested",
        State::Connecting => "connecting",
        State::Accepting => "accepting",
        State::Connected => "connected",
        State::Finishing => "disconnecting",
        State::Disconnected => "disconnected",
    }
}

impl<T: Transport> Ia<T> {
    /// An endpoint has begun to connect.
    pub(super) fn watch_activity(&mut self) {
        if self.ledger.next_look.is_none() {
            let due = Instant::now() + LOOK_EVERY;
            self.reactor.alarm_by(*self.ledger.next_look.insert(due));
        }
    }

    /// The endpoint has a new connection, or a new peer for its datagrams.
    pub(super) fn enter_connection(&mut self, index: usize) {
        self.enter_traffic(index);
        let ep = &mut self.eps[index];
        let of_device = Carrier {
            name: self.description.transport_name,
            ..Carrier::default()
        };
        let carrier = ep.qp.as_ref().and_then(|qp| self.transport.carrier(qp));
        let carrier = ep.activity.carrier.insert(carrier.unwrap_or(of_device));
        let tally = self.ledger.tallies.entry(carrier.name).or_default();
        tally.connections += 1;
        tally.without_direct_copies += u64::from(carrier.lacks_direct_copies);
    }

    pub(super) fn enter_traffic(&mut self, index: usize) {
        let ep = &mut self.eps[index];
        if let Some(carrier) = ep.activity.carrier {
            let traffic = ep.traffic();
            let tally = self.ledger.tallies.entry(carrier.name).or_default();
            tally.traffic += traffic.since(std::mem::replace(&mut ep.activity.entered, traffic));
        }
    }

    fn look(&mut self, now: Instant) {
        self.recall_lanes();
        for (_, ep) in self.eps.iter_mut() {
            let requests = ep.requests.next.serial();
            let finished = |next: u64, left: usize| next.wrapping_sub(left as u64);
            let completed = finished(requests, ep.requests.wqes().len())
                .wrapping_add(traffic_in(&ep.counters).receives);
            let moved = ep
                .qp
                .as_ref()
                .map_or(0, |qp| self.transport.bytes_moved(qp));
            let seen = (ep.state, [requests, completed, moved]);
            if std::mem::replace(&mut ep.activity.seen, seen) != seen {
                ep.activity.since = now;
            }
        }
    }

    pub(super) fn look_at_activity(&mut self, now: Instant) {
        if self.ledger.next_look.take_if(|due| *due <= now).is_some() {
            self.look(now);
            let goes_on = self.eps.iter().any(|(_, ep)| ep.can_move());
            self.ledger.next_look = goes_on.then_some(now + LOOK_EVERY);
            // A process that is killed has then told of four fifths of its time, in few records.
            if self.ledger.next_record <= now {
                self.ledger.next_record = now + (now - self.ledger.opened) / 4;
                self.ledger.due_record = self.usage(false);
            }
        }
        if let Some(due) = self.ledger.next_look {
            self.reactor.alarm_by(due);
        }
    }

    fn tallies(&mut self) -> BTreeMap<String, Tally> {
        for index in Vec::from_iter(self.eps.iter().map(|(index, _)| index)) {
            self.enter_traffic(index);
        }
        let all = self.ledger.tallies.iter();
        all.map(|(&name, &tally)| (name.to_owned(), tally))
            .collect()
    }

    /// `None` unless a report is wanted. Every endpoint is at home.
    pub(super) fn usage(&mut self, is_final: bool) -> Option<Usage> {
        Some(Usage {
            sizes: **self.ledger.sizes.as_ref()?,
            serial: self.ledger.serial,
            adapter: self.adapter.name.clone(),
            is_final,
            tallies: self.tallies(),
        })
    }

    pub(super) fn snapshot(&mut self) -> Snapshot {
        let now = Instant::now();
        self.look(now);
        Snapshot {
            version: inspect::VERSION,
            adapter: self.adapter.name.clone(),
            transport: self.description.transport_name.to_owned(),
            device: self.description.cm.interface.clone(),
            address: self.addressing().host_of(&self.address),
            tallies: self.tallies(),
            endpoints: (self.eps.iter())
                .map(|it| self.describe_ep(it, now))
                .collect(),
            rank: inspect::place().rank,
            last_error: notices::last_error(),
        }
    }

    fn describe_ep(&self, (index, ep): (usize, &Ep<T>), now: Instant) -> Endpoint {
        use State::*;
        let is_ud = ep.qp_type() == QpType::Ud;
        let has_been_connected = is_ud || matches!(ep.state, Connected | Finishing | Disconnected);
        let carrier = ep.activity.carrier.filter(|_| has_been_connected);
        let peer = ep.peer.as_ref().filter(|_| ep.state != Unconnected);
        let ends = peer.map(|peer| {
            let adapters =
                [&self.address, &peer.address].map(|it| self.addressing().adapter_in(it));
            let [ours, theirs] = adapters.map(|it| adapters[1].and(it).map_or(0, u64::from) << 32);
            [ours ^ ep.local_qualifier, theirs ^ peer.qualifier]
        });
        let ports = carrier.and_then(|it| it.ports).map(|it| it.map(u64::from));
        Endpoint {
            index,
            state: if is_ud {
                "datagram"
            } else {
                word_for(ep.state)
            }
            .to_owned(),
            transport: carrier.map(|it| it.name.to_owned()),
            peer_host: peer.map(|peer| self.addressing().host_of(&peer.address)),
            peer_qualifier: peer.map_or(0, |peer| peer.qualifier),
            peer_pid: carrier.and_then(|it| it.peer_pid),
            ends: ports.or(ends).unwrap_or_default(),
            requests_outstanding: ep.requests_outstanding(),
            receives_outstanding: ep.receives.wqes().len(),
            idle_seconds: (now - ep.activity.since).as_secs_f64(),
            traffic: ep.traffic(),
        }
    }
}

pub(super) fn record(usage: Option<Usage>) {
    if let Some(usage) = usage {
        report::add(report::Entry::Usage(usage));
    }
}
