//! Keeping from the program a signal that our own call raises in its thread.

use super::NoCancel;
use std::{ffi::c_int, mem::MaybeUninit, ptr::null_mut};

/// Discards `signal` if `call` raises it, unless the program blocks it itself. `errno` stays as
/// `call` left it, and `call` is no cancellation point.
pub fn without_signal<R>(signal: c_int, call: impl FnOnce() -> R) -> R {
    let _no_cancel = NoCancel::begin();
    let (mut only, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigemptyset` fills `only`, and `pthread_sigmask` fills `before`.
    let was_blocked = unsafe {
        libc::sigemptyset(only.as_mut_ptr());
        libc::sigaddset(only.as_mut_ptr(), signal);
        libc::pthread_sigmask(libc::SIG_BLOCK, only.as_ptr(), before.as_mut_ptr());
        libc::sigismember(before.as_ptr(), signal) == 1
    };
    let outcome = call();
    if !was_blocked {
        // SAFETY: `only` is filled, a zeroed time is valid, and `errno` is this thread's.
        unsafe {
            let errno = *libc::__errno_location();
            libc::sigtimedwait(only.as_ptr(), null_mut(), &std::mem::zeroed());
            *libc::__errno_location() = errno;
            libc::pthread_sigmask(libc::SIG_UNBLOCK, only.as_ptr(), null_mut());
        }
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
        assert!(without_signal(libc::SIGPIPE, || writer.write(b"x")).is_err());
        assert_eq!(CAUGHT.get(), 0);
        assert!(writer.write(b"x").is_err());
        assert_eq!(CAUGHT.get(), 1);
    }

    #[test]
    fn the_calls_errno_is_kept() {
        assert!(without_signal(libc::SIGPIPE, || std::fs::File::open("/nowhere")).is_err());
        let errno = std::io::Error::last_os_error().raw_os_error();
        assert_eq!(errno, Some(libc::ENOENT));
    }
}
