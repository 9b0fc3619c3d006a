//! `DAPL_REPORT`: a summary on stderr at exit, or records in a folder for `dapl run` to sum up.

use super::{Summary, Usage, VERSION, host_name, notices::Notice, place, try_for};
use crate::{
    settings,
    sys::{NoCancel, without_signal},
};
use nix::sys::signal::Signal;
use once_cell::race::OnceBox;
use serde::{Deserialize, Serialize};
use std::{
    fs::File,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

pub const VARIABLE: &str = "DAPL_REPORT";

static DESTINATION: OnceBox<Destination> = OnceBox::new();
/// With its process, for a forked child starts afresh.
static OWN: Mutex<Option<(u32, Summary)>> = Mutex::new(None);

enum Destination {
    Nowhere,
    Stderr,
    Folder(PathBuf),
}

/// One line of a process's file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub host: String,
    pub pid: u32,
    pub rank: Option<u32>,
    pub ranks: Option<u32>,
    pub entry: Entry,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// It replaces any earlier one of the same adapter.
    Usage(Usage),
    Notice(Notice),
}

/// Later calls do nothing.
pub fn init() {
    place();
    DESTINATION.get_or_init(|| {
        // SAFETY: the call has no preconditions.
        let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
        let value = std::env::var_os(VARIABLE).filter(|value| !value.is_empty() && !is_privileged);
        Box::new(match value.map(PathBuf::from) {
            Some(folder) if folder.is_absolute() => Destination::Folder(folder),
            Some(_) if settings::is_enabled(VARIABLE) => Destination::Stderr,
            Some(other) if other.as_os_str() != "0" => {
                log::warn!(
                    "{VARIABLE}: {other:?} is not 0, 1 or the full path of a folder; the default is used"
                );
                Destination::Nowhere
            }
            _ => Destination::Nowhere,
        })
    });
}

pub fn is_wanted() -> bool {
    !matches!(DESTINATION.get(), None | Some(Destination::Nowhere))
}

/// A record is written at once, for a launcher kills the other ranks when one fails.
pub fn add(entry: Entry) {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    if !is_wanted() {
        return;
    }
    let (pid, _no_cancel) = (std::process::id(), NoCancel::begin());
    let record = Record {
        version: VERSION,
        host: host_name(),
        pid,
        rank: place().rank,
        ranks: place().ranks,
        entry,
    };
    if let Some(Destination::Folder(folder)) = DESTINATION.get() {
        let path = folder.join(format!("{}.{pid}.jsonl", record.host.replace('/', "_")));
        let append = || {
            let mut file = File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(path)?;
            file.write_all((serde_json::to_string(&record)? + "\n").as_bytes())
        };
        if let Err(error) = without_signal(Signal::SIGXFSZ, append)
            && !HAS_FAILED.swap(true, Relaxed)
            && place().speaks_for_host
        {
            log::warn!(
                "{VARIABLE}: cannot write in {}: {error}; name a folder that every host can write",
                folder.display()
            );
        }
    } else if let Some(mut own) = try_for(&OWN) {
        own.take_if(|(owner, _)| *owner != pid);
        own.get_or_insert_with(|| (pid, Summary::default()))
            .1
            .add(record);
    }
}

/// What this process is to print as it exits.
pub fn last_lines() -> Vec<String> {
    let own = try_for(&OWN).and_then(|mut own| own.take());
    let own = own.filter(|(owner, _)| *owner == std::process::id());
    own.map_or_else(Vec::new, |(_, summary)| summary.lines_of_one_process())
}
