//! `dapl run --report`: staying until the job ends, and summing up what its processes have left.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use daplrs::inspect::report::Record;
use daplrs::inspect::{Summary, VERSION};
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::output::Output;
use crate::{Result, child};

/// Those that launchers act on, and batch systems send.
const FORWARDED: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
];

/// The folder that the hosts of a job are most likely to share.
pub fn shared_folder() -> PathBuf {
    let is_writable = |it: &PathBuf| rustix::fs::access(it, rustix::fs::Access::WRITE_OK).is_ok();
    let mut folders = [std::env::current_dir().ok(), std::env::home_dir()]
        .into_iter()
        .flatten();
    folders.find(is_writable).unwrap_or_else(std::env::temp_dir)
}

pub struct Collector(TempDir);

impl Collector {
    pub fn new(parent: Option<&Path>) -> Result<Self> {
        let parent = parent.map_or_else(shared_folder, Path::to_owned);
        let folder = tempfile::Builder::new()
            .prefix(".dapl-report-")
            .tempdir_in(&parent);
        Ok(Self(folder.map_err(|error| {
            let (parent, error) = (parent.display(), error.kind());
            format!("cannot make a folder in {parent}: {error}; name another with --report=FOLDER")
        })?))
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn print(self, status: u8, output: &Output) {
        let (mut summary, mut has_other_version) = (Summary::default(), false);
        for file in fs::read_dir(self.folder()).into_iter().flatten().flatten() {
            let bytes = fs::read(file.path()).unwrap_or_default();
            // A process that was killed may have left half of its last line.
            for line in serde_json::Deserializer::from_slice(&bytes)
                .into_iter::<Value>()
                .map_while(Result::ok)
            {
                let is_ours = line["version"] == VERSION;
                match serde_json::from_value::<Record>(line) {
                    Ok(record) if is_ours => summary.add(record),
                    _ => has_other_version = true,
                }
            }
        }
        let mut lines = summary.lines_of_job();
        if has_other_version {
            let problem = "some processes ran on another version of this library";
            lines.push(format!(
                "{problem}, and are not counted; give every host this install"
            ));
        }
        lines.extend((status != 0).then(|| format!("the job ended with status {status}")));
        if !output.json {
            let lines = lines.iter().map(|line| format!("dapl report: {line}\n"));
            let _ = io::Write::write_all(&mut io::stderr(), String::from_iter(lines).as_bytes());
        }
        let mut document = summary.document();
        document["status"] = status.into();
        output.document(&document);
    }
}

/// Runs `command` as if in our place: it gets our signals, ends with us, and gives us its status.
pub fn see_through(command: &mut Command) -> io::Result<u8> {
    let signals = SigSet::from_iter(FORWARDED.into_iter().chain([Signal::SIGCHLD]));
    let before = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let arrivals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?;
    // SAFETY: no handler is installed, and after the fork there are only system calls.
    let mut job = unsafe {
        // If it is ignored, the kernel keeps no status.
        signal::signal(Signal::SIGCHLD, SigHandler::SigDfl)?;
        command.pre_exec(move || {
            child::follow_parent();
            Ok(before.thread_set_mask()?)
        })
    }
    .spawn()?;
    loop {
        if let Some(status) = job.try_wait()? {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(code.unwrap_or(1) as u8);
        }
        // What is typed at the terminal has gone to the job too. A hang-up may come to us alone.
        if let Ok(Some(arrival)) = arrivals.read_signal()
            && let Ok(signal) = Signal::try_from(arrival.ssi_signo as i32)
            && (arrival.ssi_code <= libc::SI_USER || signal == Signal::SIGHUP)
        {
            let _ = signal::kill(Pid::from_raw(job.id() as i32), signal);
        }
    }
}
