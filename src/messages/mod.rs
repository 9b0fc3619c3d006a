//! The library's messages: one line each, with host, pid and rank, and each cause once.
//!
//! Nothing here takes a lock of ours, so a forked child can log whatever its parent was doing.

mod causes;
mod filter;

use crate::{
    rank,
    sys::{NoCancel, without_signal},
};
use causes::{Causes, Novelty};
use filter::Filter;
use log::{Level, Log, Metadata, Record};
use nix::sys::signal::Signal;
use once_cell::race::OnceBox;
use rustix::{
    io::{retry_on_intr, write},
    stdio::stderr,
};
use std::ffi::CString;

/// The target of the registry's messages, which `DAT_DBG_TYPE` selects.
pub const REGISTRY: &str = "registry";

static LOGGER: OnceBox<Logger> = OnceBox::new();

struct Logger {
    filter: Filter,
    causes: Causes,
    /// Such as `rank 3: `, or empty.
    rank: String,
}

/// Installs the logger. Later calls do nothing, nor does a call in a program that has its own.
pub fn init() {
    let mut complaints = Vec::new();
    let logger = LOGGER.get_or_init(|| {
        let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        Box::new(Logger {
            filter: Filter::from_variables(variable, &mut complaints),
            causes: Causes::new(),
            rank: rank::in_job().map_or_else(String::new, |rank| format!("rank {rank}: ")),
        })
    });
    if log::set_logger(logger).is_ok() {
        log::set_max_level(logger.filter.max_level());
    }
    for complaint in complaints {
        logger.print(Level::Warn, "util", &complaint);
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        self.filter.allows(metadata.level(), metadata.target())
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let text = record.args().to_string();
        let is_failure = record.level() <= Level::Warn;
        let novelty = match is_failure && !self.filter.is_tracing() {
            true => self.causes.note(&text),
            false => Novelty::New,
        };
        match novelty {
            Novelty::New => self.print(record.level(), record.target(), &text),
            Novelty::OneTooMany => self.print(record.level(), record.target(), causes::TOO_MANY),
            Novelty::Quiet => {}
        }
    }

    fn flush(&self) {}
}

impl Logger {
    fn print(&self, level: Level, target: &str, text: &str) {
        let topic = match level <= Level::Warn {
            true => String::new(),
            false => format!("[{target}] "),
        };
        // Names come from files and callers, and must not break the line or drive the terminal.
        let text = text.replace(char::is_control, " ");
        let line = format!(
            "dapl {}:{}: {}{topic}{text}\n",
            rustix::system::uname().nodename().to_string_lossy(),
            std::process::id(),
            self.rank
        );
        let destination = self.filter.destination(target);
        if destination.stderr {
            // It may be a pipe that nobody reads, or a file that has reached `ulimit -f`.
            let write = || write_to_stderr(line.as_bytes());
            without_signal(Signal::SIGPIPE, || without_signal(Signal::SIGXFSZ, write));
        }
        if destination.syslog {
            write_to_syslog(level, line);
        }
    }
}

/// One `write`, so that the lines of many ranks do not interleave. Rust's `Stderr` takes a lock.
fn write_to_stderr(mut line: &[u8]) {
    while !line.is_empty()
        && let Ok(written @ 1..) = retry_on_intr(|| write(stderr(), line))
    {
        line = &line[written..];
    }
}

fn write_to_syslog(level: Level, line: String) {
    let priority = match level {
        Level::Error => libc::LOG_ERR,
        Level::Warn => libc::LOG_WARNING,
        Level::Info => libc::LOG_INFO,
        Level::Debug | Level::Trace => libc::LOG_DEBUG,
    };
    if let Ok(line) = CString::new(line) {
        let _no_cancel = NoCancel::begin();
        // SAFETY: the format takes one terminated string, and gets one.
        unsafe { libc::syslog(libc::LOG_USER | priority, c"%s".as_ptr(), line.as_ptr()) };
    }
}
