//! What `/proc` tells of a process, which it does even of one that is stopped.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use daplrs::rank;

fn read(pid: u32, file: &str) -> String {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

pub fn owner(pid: u32) -> Option<u32> {
    let status = read(pid, "status");
    let users = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    // The second is the effective one.
    users.split_whitespace().nth(1)?.parse().ok()
}

pub fn is_ours(pid: u32) -> bool {
    owner(pid) == Some(rustix::process::geteuid().as_raw())
}

pub fn command(pid: u32) -> String {
    read(pid, "comm").trim_end().to_owned()
}

/// By a signal or a debugger.
pub fn is_stopped(pid: u32) -> bool {
    let stat = read(pid, "stat");
    (stat.rsplit_once(") ")).is_some_and(|(_, fields)| fields.starts_with(['T', 't']))
}

/// The read blocks while the process is stuck in a driver that holds its memory map.
pub fn rank(pid: u32, patience: Duration) -> Option<u32> {
    let (tell, told) = mpsc::channel();
    thread::Builder::new()
        .spawn(move || tell.send(read(pid, "environ")))
        .ok()?;
    let variables = told.recv_timeout(patience).ok()?;
    rank::in_environment(&|name| {
        let mut all = variables.split('\0');
        all.find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    })
}

pub fn has_another_network(pid: u32) -> bool {
    let network = |who: &str| Some(fs::metadata(format!("/proc/{who}/ns/net")).ok()?.ino());
    network(&pid.to_string()).is_some_and(|theirs| Some(theirs) != network("self"))
}

/// The inode of each.
pub fn sockets(pid: u32) -> HashSet<String> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten();
    let files = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let inodes = files.filter_map(|it| {
        Some(
            it.to_str()?
                .strip_prefix("socket:[")?
                .strip_suffix(']')?
                .to_owned(),
        )
    });
    inodes.collect()
}

/// The local and the remote port of each of its TCP connections.
pub fn tcp_ports(pid: u32) -> Vec<[u64; 2]> {
    let sockets = sockets(pid);
    let ports_in = |line: &str| {
        let fields = Vec::from_iter(line.split_whitespace());
        let port = |index: usize| u64::from_str_radix(fields[index].rsplit_once(':')?.1, 16).ok();
        sockets.get(*fields.get(9)?)?;
        Some([port(1)?, port(2)?])
    };
    let table = read(pid, "net/tcp") + &read(pid, "net/tcp6");
    table.lines().filter_map(ports_in).collect()
}
