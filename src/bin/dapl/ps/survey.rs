//! Finding this user's open adapters, and asking them all at once.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::time::{Duration, Instant};

use daplrs::inspect::{self, Snapshot};
use daplrs::sys::own_user_at;
use socket2::{Domain, SockAddr, Socket, Type};

use super::process;
use crate::Result;

/// For the first byte of an answer, and for each further part.
const PATIENCE: Duration = Duration::from_millis(750);
/// A traced process stops at every system call, so even one that is stopped gets this long.
const GLANCE: Duration = Duration::from_millis(150);

/// Of a process with several adapters, the last of these that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    OtherVersion,
    NoAnswer,
    Stopped,
}

pub struct Process {
    pub pid: u32,
    /// It has another pid in a namespace of its own.
    pub is_nested: bool,
    pub rank: Option<u32>,
    pub command: String,
    pub state: State,
    /// By the name of the socket.
    pub adapters: BTreeMap<String, Snapshot>,
}

impl Process {
    pub fn name(&self) -> String {
        match self.rank {
            Some(rank) => format!("pid {} (rank {rank})", self.pid),
            None => format!("pid {}", self.pid),
        }
    }
}

struct Answer {
    name: String,
    pid: u32,
    is_nested: bool,
    rank: Option<u32>,
    snapshot: Result<Snapshot, State>,
}

/// In the order of their ranks.
pub fn survey() -> Result<Vec<Process>> {
    const TABLE: &str = "/proc/net/unix";
    let table = std::fs::read(TABLE).map_err(|error| format!("cannot read {TABLE}: {error}"))?;
    let (table, prefix) = (String::from_utf8_lossy(&table), inspect::name_prefix());
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for (fields, name) in table.lines().filter_map(|line| line.rsplit_once(" @")) {
        if let Some(name) = name.strip_prefix(&prefix) {
            names
                .entry(name)
                .or_default()
                .extend(fields.rsplit(' ').next());
        }
    }
    crate::limits::raise(rustix::process::Resource::Nofile);
    let answers = std::thread::scope(|scope| {
        let start = |(name, inodes)| {
            std::thread::Builder::new().spawn_scoped(scope, move || ask(name, inodes))
        };
        let threads = names
            .into_iter()
            .map(start)
            .collect::<Result<Vec<_>, _>>()?;
        let answers = threads.into_iter().filter_map(|it| it.join().ok()?);
        Ok::<_, std::io::Error>(Vec::from_iter(answers))
    });

    let mut processes = BTreeMap::new();
    for answer in answers.map_err(|error| format!("cannot start a thread: {error}"))? {
        let Answer { pid, is_nested, .. } = answer;
        let process = processes.entry(pid).or_insert_with(|| Process {
            pid,
            is_nested,
            rank: answer.rank,
            command: process::command(pid),
            state: State::Running,
            adapters: BTreeMap::new(),
        });
        match answer.snapshot {
            Ok(snapshot) => drop(process.adapters.insert(answer.name, snapshot)),
            Err(state) => process.state = process.state.max(state),
        }
    }
    let mut processes = Vec::from_iter(processes.into_values());
    processes.sort_by_key(|it| (it.rank.is_none(), it.rank, it.pid));
    Ok(processes)
}

/// `None` if the adapter has closed meanwhile, or the name is another user's pretence.
fn ask(name: &str, inodes: Vec<&str>) -> Option<Answer> {
    let own_pid = name.split('/').next()?.parse().ok()?;
    let address = SockAddr::unix(format!("\0{}{name}", inspect::name_prefix())).ok()?;
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None).ok()?;
    let (pid, snapshot) = match socket.connect(&address) {
        Ok(()) => {
            let pid = own_user_at(&socket).filter(|&pid| pid != 0)? as u32;
            (pid, read(socket, pid)?)
        }
        // Earlier callers fill its queue.
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            let sockets = process::sockets(own_pid);
            inodes.iter().find(|&&inode| sockets.contains(inode))?;
            (own_pid, Err(silence_of(own_pid)))
        }
        Err(_) => return None,
    };
    process::is_ours(pid).then(|| Answer {
        name: name.to_owned(),
        pid,
        is_nested: pid != own_pid,
        rank: (snapshot.as_ref()).map_or_else(|_| process::rank(pid, GLANCE), |it| it.rank),
        snapshot,
    })
}

fn silence_of(pid: u32) -> State {
    match process::is_stopped(pid) {
        true => State::Stopped,
        false => State::NoAnswer,
    }
}

fn read(mut socket: Socket, pid: u32) -> Option<Result<Snapshot, State>> {
    socket.set_nonblocking(false).ok()?;
    socket.set_read_timeout(Some(GLANCE)).ok()?;
    let (mut bytes, mut latest) = (Vec::new(), (0, Instant::now()));
    while let Err(error) = socket.read_to_end(&mut bytes) {
        (error.kind() == ErrorKind::WouldBlock).then_some(())?;
        if bytes.len() != latest.0 {
            latest = (bytes.len(), Instant::now());
        } else if process::is_stopped(pid) || latest.1.elapsed() >= PATIENCE {
            return Some(Err(silence_of(pid)));
        }
    }
    parse(&bytes)
}

fn parse(bytes: &[u8]) -> Option<Result<Snapshot, State>> {
    #[derive(serde::Deserialize)]
    struct Head {
        version: u32,
    }
    match serde_json::from_slice::<Head>(bytes).ok()?.version {
        inspect::VERSION => serde_json::from_slice(bytes).ok().map(Ok),
        _ => Some(Err(State::OtherVersion)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_of_another_version_is_told_from_one_that_was_cut_off() {
        let other = parse(br#"{"version": 99, "anything": []}"#);
        assert_eq!(other.map(Result::err), Some(Some(State::OtherVersion)));
        assert!(parse(br#"{"version": 1, "adap"#).is_none());
    }
}
