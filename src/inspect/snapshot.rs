//! One adapter at one moment.

use super::notices::LastError;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, ops::AddAssign};

/// What the program has posted and received. A peer's writes and reads are counted by the peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Sends, writes, reads and atomics.
    pub requests: u64,
    pub receives: u64,
    pub sent_bytes: u64,
    pub written_bytes: u64,
    pub read_bytes: u64,
    pub received_bytes: u64,
}

impl Traffic {
    fn combine(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: each(self.requests, other.requests),
            receives: each(self.receives, other.receives),
            sent_bytes: each(self.sent_bytes, other.sent_bytes),
            written_bytes: each(self.written_bytes, other.written_bytes),
            read_bytes: each(self.read_bytes, other.read_bytes),
            received_bytes: each(self.received_bytes, other.received_bytes),
        }
    }

    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    pub fn bytes_out(&self) -> u64 {
        self.sent_bytes.saturating_add(self.written_bytes)
    }

    pub fn bytes_in(&self) -> u64 {
        self.received_bytes.saturating_add(self.read_bytes)
    }

    /// Summed over a job, this counts each byte once.
    pub fn bytes_requested(&self) -> u64 {
        self.bytes_out().saturating_add(self.read_bytes)
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}

/// All that has gone over one transport.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// Those that were established, counted by both of their ends.
    pub connections: u64,
    /// Those of `shm` that could not copy from process to process.
    pub without_direct_copies: u64,
    pub traffic: Traffic,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.connections += other.connections;
        self.without_direct_copies += other.without_direct_copies;
        self.traffic += other.traffic;
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Endpoint {
    /// No other endpoint of its adapter has it meanwhile.
    pub index: usize,
    pub state: String,
    /// Unknown until it is connected.
    pub transport: Option<String>,
    /// An address, or a LID.
    pub peer_host: Option<String>,
    pub peer_qualifier: u64,
    /// Known on `shm` alone.
    pub peer_pid: Option<u32>,
    /// Numbers for this end and the other, which the peer has the other way round. On `tcp`, the ports.
    pub ends: [u64; 2],
    pub requests_outstanding: usize,
    pub receives_outstanding: usize,
    /// Since it was seen to change state, take a request, complete a post or move a byte.
    pub idle_seconds: f64,
    pub traffic: Traffic,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: u32,
    pub adapter: String,
    pub transport: String,
    /// The interface, or the port of a verbs device.
    pub device: String,
    /// In the form of `Endpoint::peer_host`.
    pub address: String,
    /// By transport, since it was opened.
    pub tallies: BTreeMap<String, Tally>,
    pub endpoints: Vec<Endpoint>,
    /// These two are the process's.
    pub rank: Option<u32>,
    pub last_error: Option<LastError>,
}
