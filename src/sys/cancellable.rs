//! Where the program may cancel one of its threads, and where not. See `cancellable.c`.

use std::{
    ffi::{c_int, c_long, c_void},
    time::Duration,
};

/// What a cancelled sleeper does before its thread ends. Nothing else of its call runs or is
/// dropped, so this must let go of all that the call holds.
pub type Abandon<'a> = &'a mut dyn FnMut();

const DISABLE: c_int = 1;

/// A thread's cancel type.
#[repr(transparent)]
pub struct CancelType(c_int);

unsafe extern "C" {
    /// Makes the thread's cancel type deferred. An earlier cancel may end the thread here.
    pub fn daplrs_defer_cancel() -> CancelType;
    /// A cancel that came meanwhile may end the thread here.
    pub fn daplrs_restore_cancel(before: CancelType);
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
    fn daplrs_sleep(
        call: &[c_long; 5],
        abandon: extern "C" fn(*mut c_void),
        context: *mut c_void,
    ) -> c_long;
}

/// While it lives, nothing that this thread calls is a cancellation point.
pub struct NoCancel(c_int);

impl NoCancel {
    #[inline(always)]
    pub fn begin() -> Self {
        let mut before = std::mem::MaybeUninit::uninit();
        // SAFETY: it stores one `int`.
        unsafe {
            pthread_setcancelstate(DISABLE, before.as_mut_ptr());
            Self(before.assume_init())
        }
    }
}

impl Drop for NoCancel {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the state is one that glibc gave. A deferred cancel does not act here.
        unsafe { pthread_setcancelstate(self.0, std::ptr::null_mut()) };
    }
}

/// Makes the system call whose number and arguments `call` gives for a pointer to the timeout.
///
/// # Safety
/// That call is sound.
pub unsafe fn sleep(
    call: impl FnOnce(c_long) -> [c_long; 5],
    timeout: Option<Duration>,
    mut abandon: Abandon<'_>,
) -> c_long {
    extern "C" fn run(abandon: *mut c_void) {
        // SAFETY: it is the one below, whose frame is still there.
        unsafe { (*abandon.cast::<Abandon<'_>>())() }
    }
    let mut time = timeout.map(|timeout| libc::timespec {
        tv_sec: timeout.as_secs() as _,
        tv_nsec: timeout.subsec_nanos() as _,
    });
    let time = time.as_mut().map_or(0, |time| address(time));
    // SAFETY: the caller's promise, and both pointers outlive the call.
    unsafe { daplrs_sleep(&call(time), run, (&raw mut abandon).cast()) }
}

pub fn address<T>(pointer: *mut T) -> c_long {
    pointer.expose_provenance() as c_long
}
