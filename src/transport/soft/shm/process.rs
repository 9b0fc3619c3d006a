//! A peer's process: copying to and from it, and what the kernel can tell of it.
//!
//! `/proc` is read with bare system calls, for libc's would use the program's `malloc`.

use super::vm_copy::RemoteIovec;
use crate::transport::soft::span::Span;
use rustix::{
    fs::{Dir, Mode, OFlags, open},
    io::Errno,
    process::{Pid, test_kill_process},
};
use std::io;

// Fields of `stat`, counted from the state, and a bit of the flags. See proc(5).
const FLAGS_FIELD: usize = 6;
const EXIT_CODE_FIELD: usize = 49;
const EXITING: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    FromPeer,
    ToPeer,
}

/// A process, by its id in our namespace. 0 if it has none there.
#[derive(Clone, Copy)]
pub struct Process(pub libc::pid_t);

/// What follows the name in a `stat` file.
fn stat(path: &str) -> Option<String> {
    let file = open(path, OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut bytes = [0; 2048];
    let count = rustix::io::read(crate::sys::Private::new(file), &mut bytes).ok()?;
    let line = String::from_utf8_lossy(&bytes[..count]);
    Some(line.rsplit_once(") ")?.1.to_owned())
}

impl Process {
    /// Returns how many bytes were copied. The kernel takes the pieces of `local` in turn.
    #[inline]
    pub fn copy(
        self,
        direction: Direction,
        local: &[Span],
        remote: &RemoteIovec,
    ) -> io::Result<usize> {
        let call = match direction {
            Direction::FromPeer => libc::process_vm_readv,
            Direction::ToPeer => libc::process_vm_writev,
        };
        // SAFETY: both have the layout of `iovec`, and the local spans allow this use.
        let count = unsafe {
            call(
                self.0,
                local.as_ptr().cast(),
                local.len() as _,
                std::ptr::from_ref(remote).cast(),
                1,
                0,
            )
        };
        usize::try_from(count).map_err(|_| io::Error::last_os_error())
    }

    /// Whether it is certainly in no copy: it is gone, or every thread is stopped or dead. A thread
    /// stops only between system calls, whereas one that sleeps may be waiting for a page.
    pub fn is_stopped(self) -> bool {
        let _no_cancel = crate::sys::NoCancel::begin();
        let folder = format!("/proc/{}/task", self.0);
        let Ok(threads) = open(&folder, OFlags::CLOEXEC, Mode::empty()).and_then(Dir::new) else {
            return Pid::from_raw(self.0)
                .is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH));
        };
        threads.into_iter().all(|thread| {
            let name = thread.map(|thread| thread.file_name().to_string_lossy().into_owned());
            name.is_ok_and(|name| {
                name.starts_with('.')
                    || stat(&format!("{folder}/{name}/stat"))
                        .is_some_and(|fields| fields.starts_with(['T', 't', 'Z', 'X']))
            })
        })
    }

    /// Whether it has ended, and not by a signal. That shows only until its parent has reaped it.
    pub fn has_exited(self) -> bool {
        let fields = stat(&format!("/proc/{}/stat", self.0)).unwrap_or_default();
        let field = |index| fields.split_whitespace().nth(index)?.parse::<u64>().ok();
        field(FLAGS_FIELD).is_some_and(|flags| flags & EXITING != 0)
            && field(EXIT_CODE_FIELD).is_some_and(|code| libc::WIFEXITED(code as i32))
    }
}
