//! Which process of this host is at the other end of a connection.

use std::collections::{HashMap, HashSet};

use daplrs::host;
use daplrs::inspect::Endpoint;

use super::process;
use super::survey::{Process, State};

#[derive(Clone, Copy, serde::Serialize)]
pub struct Peer {
    pub pid: u32,
    pub rank: Option<u32>,
    /// It is only the one process here that could not say whose the connection is.
    pub is_inferred: bool,
}

pub struct Peers<'a> {
    processes: &'a [Process],
    local_hosts: HashSet<&'a str>,
    /// By `Endpoint::ends`. `None` where two claim the same.
    owners: HashMap<[u64; 2], Option<u32>>,
}

pub fn endpoints(process: &Process) -> impl Iterator<Item = &Endpoint> {
    process.adapters.values().flat_map(|it| &it.endpoints)
}

impl<'a> Peers<'a> {
    pub fn among(processes: &'a [Process]) -> Self {
        let hosts = processes.iter().flat_map(endpoints);
        let mut local_hosts = HashSet::from_iter(hosts.filter_map(|it| it.peer_host.as_deref()));
        let adapters = processes.iter().flat_map(|it| it.adapters.values());
        let own: HashSet<_> = adapters
            .map(|it| it.address.clone())
            .chain(host::own_addresses())
            .collect();
        local_hosts.retain(|&name| own.contains(name));
        let mut peers = Self {
            processes,
            local_hosts,
            owners: HashMap::new(),
        };
        let has_tcp = processes
            .iter()
            .flat_map(endpoints)
            .any(|it| peers.is_local(it) && is_tcp(it));
        for process in processes {
            let told = endpoints(process).filter(|it| peers.is_local(it));
            let mut ends = HashSet::<_>::from_iter(told.map(|it| it.ends));
            if has_tcp && process.state != State::Running {
                ends.extend(process::tcp_ports(process.pid));
            }
            for ends in ends {
                let owner = peers.owners.entry(ends);
                owner
                    .and_modify(|it| *it = None)
                    .or_insert(Some(process.pid));
            }
        }
        peers
    }

    fn is_local(&self, endpoint: &Endpoint) -> bool {
        let host = endpoint.peer_host.as_deref();
        endpoint.state != "disconnected" && host.is_some_and(|it| self.local_hosts.contains(it))
    }

    pub fn of(&self, process: &Process, endpoint: &Endpoint) -> Option<Peer> {
        let [ours, theirs] = endpoint.ends;
        let (pid, is_inferred) = match (endpoint.transport.as_deref()?, endpoint.peer_pid) {
            ("shm", pid) => (pid.filter(|_| !process.is_nested)?, false),
            _ if !self.is_local(endpoint) => return None,
            _ if let Some(&owner) = self.owners.get(&[theirs, ours]) => (owner?, false),
            ("tcp", _) => return None,
            _ => {
                let mut silent = self
                    .processes
                    .iter()
                    .filter(|it| it.state != State::Running);
                (silent.next().filter(|_| silent.next().is_none())?.pid, true)
            }
        };
        let known = self.processes.iter().find(|it| it.pid == pid);
        Some(Peer {
            pid,
            rank: known.and_then(|it| it.rank),
            is_inferred,
        })
    }
}

fn is_tcp(endpoint: &Endpoint) -> bool {
    endpoint.transport.as_deref() == Some("tcp")
}
