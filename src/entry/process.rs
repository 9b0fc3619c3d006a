//! What a fork, an exit and a panic do to the adapters that are open.

use crate::{messages, objects, sys::NoCancel};
use std::{
    panic,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

extern "C" fn in_child() {
    objects::seal_ias();
    // SAFETY: this is the child, and the descriptors' owners were just sealed away.
    unsafe { crate::sys::close_inherited() };
}

extern "C" fn at_exit() {
    let _no_cancel = NoCancel::begin();
    let _ = panic::catch_unwind(objects::announce_exit);
    let _ = panic::catch_unwind(messages::print_report);
}

/// Later calls do nothing.
pub fn prepare() {
    static PREPARED: AtomicBool = AtomicBool::new(false);
    if PREPARED.swap(true, Relaxed) {
        return;
    }
    // SAFETY: the child's handler uses only atomics and `close`, and the library is never unloaded.
    unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
        libc::atexit(at_exit);
    }
    // Its first call uses `dlsym`, which before glibc 2.34 calls the program's allocator.
    crate::sync::primitives::nanoseconds();
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let _no_cancel = NoCancel::begin();
        objects::poison_locked_ias();
        print(panic);
    }));
}
