//! Keeping from the program a signal that our own call raises in its thread.

use super::NoCancel;
use nix::{
    errno::Errno,
    sys::signal::{SigSet, SigmaskHow, Signal},
};
use std::ptr::null_mut;

/// Discards `signal` if `call` raises it, unless the program blocks it itself. `errno` stays as
/// `call` left it, and `call` is no cancellation point.
pub fn without_signal<R>(signal: Signal, call: impl FnOnce() -> R) -> R {
    let _no_cancel = NoCancel::begin();
    let only = SigSet::from(signal);
    let before = only.thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let outcome = call();
    if before.is_ok_and(|before| !before.contains(signal)) {
        let errno = Errno::last_raw();
        // SAFETY: a zeroed time is valid, and the signal's details need no place.
        unsafe { libc::sigtimedwait(only.as_ref(), null_mut(), &std::mem::zeroed()) };
        Errno::set_raw(errno);
        let _ = only.thread_unblock();
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{cell::Cell, io::Write};

    thread_local!(static CAUGHT: Cell<u32> = const { Cell::new(0) });

    extern "C" fn catch(_: libc::c_int) {
        CAUGHT.set(CAUGHT.get() + 1);
    }

    #[test]
    fn only_the_signal_of_the_call_is_discarded() {
        // SAFETY: the handler only counts.
        unsafe { libc::signal(libc::SIGPIPE, catch as *const () as libc::sighandler_t) };
        let mut writer = std::io::pipe().unwrap().1;
        assert!(without_signal(Signal::SIGPIPE, || writer.write(b"x")).is_err());
        assert_eq!(CAUGHT.get(), 0);
        assert!(writer.write(b"x").is_err());
        assert_eq!(CAUGHT.get(), 1);
    }

    #[test]
    fn the_calls_errno_is_kept() {
        assert!(without_signal(Signal::SIGPIPE, || std::fs::File::open("/nowhere")).is_err());
        let errno = std::io::Error::last_os_error().raw_os_error();
        assert_eq!(errno, Some(libc::ENOENT));
    }
}
