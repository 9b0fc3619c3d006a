//! The library's messages: one line each, with host, pid and rank, and each cause once.
//!
//! Nothing here waits long for a lock of ours, so a forked child can log whatever its parent was doing.

mod causes;
mod filter;

use crate::{
    inspect::{self, notices, report},
    rank,
    sys::{NoCancel, without_signal},
};
use causes::{Causes, Novelty};
use filter::Filter;
use log::{Level, LevelFilter, Log, Metadata, Record};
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
    /// Of what is printed, and of what is reported.
    causes: [Causes; 2],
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
            causes: [Causes::new(), Causes::new()],
            rank: rank::in_job().map_or_else(String::new, |rank| format!("rank {rank}: ")),
        })
    });
    if log::set_logger(logger).is_ok() {
        // `dapl ps` and the report tell of failures that are not printed.
        log::set_max_level(logger.filter.max_level().max(LevelFilter::Warn));
    }
    report::init();
    for complaint in complaints {
        logger.print(Level::Warn, "util", &complaint);
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        self.filter.allows(metadata.level(), metadata.target())
    }

    fn log(&self, record: &Record) {
        let (is_failure, is_printed) = (
            record.level() <= Level::Warn,
            self.enabled(record.metadata()),
        );
        if !is_failure && !is_printed {
            return;
        }
        let (text, [printed, reported]) = (record.args().to_string(), &self.causes);
        if is_failure {
            let is_new = reported.note(&text) == Novelty::New;
            notices::note(&text, record.level() == Level::Error, is_new);
        }
        let novelty = match (is_printed, is_failure && !self.filter.is_tracing()) {
            (false, _) => Novelty::Quiet,
            (true, true) => printed.note(&text),
            (true, false) => Novelty::New,
        };
        match novelty {
            Novelty::New => self.print(record.level(), record.target(), &text),
            Novelty::OneTooMany => self.print(record.level(), record.target(), causes::TOO_MANY),
            Novelty::Quiet => {}
        }
    }

    fn flush(&self) {}
}

/// Prints what `DAPL_REPORT=1` asks for.
pub fn print_report() {
    if let Some(logger) = LOGGER.get().filter(|_| report::is_wanted()) {
        let lines = report::last_lines();
        write_to_stderr(&String::from_iter(
            lines.iter().map(|it| logger.line("report: ", it)),
        ));
    }
}

impl Logger {
    fn line(&self, topic: &str, text: &str) -> String {
        let (host, pid, text) = (
            inspect::host_name(),
            std::process::id(),
            inspect::printable(text),
        );
        format!("dapl {host}:{pid}: {}{topic}{text}\n", self.rank)
    }

    fn print(&self, level: Level, target: &str, text: &str) {
        let topic = match level <= Level::Warn {
            true => String::new(),
            false => format!("[{target}] "),
        };
        let (line, destination) = (self.line(&topic, text), self.filter.destination(target));
        if destination.stderr {
            write_to_stderr(&line);
        }
        if destination.syslog {
            write_to_syslog(level, line);
        }
    }
}

/// One `write`, so that the lines of many ranks do not interleave. Rust's `Stderr` takes a lock.
fn write_to_stderr(text: &str) {
    let mut rest = text.as_bytes();
    let write_all = || {
        while !rest.is_empty()
            && let Ok(written @ 1..) = retry_on_intr(|| write(stderr(), rest))
        {
            rest = &rest[written..];
        }
    };
    // It may be a pipe that nobody reads, or a file that has reached `ulimit -f`.
    without_signal(Signal::SIGPIPE, || {
        without_signal(Signal::SIGXFSZ, write_all)
    });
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
