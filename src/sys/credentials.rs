//! Who is at the other end of a local socket.

use std::os::fd::{AsFd, AsRawFd};

/// The peer's pid, if it is this user's. That is 0 where it has none in our namespace.
pub fn own_user_at(socket: impl AsFd) -> Option<libc::pid_t> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: !0,
        gid: !0,
    };
    let mut size = size_of::<libc::ucred>() as u32;
    // SAFETY: the kernel stores no more than `size` bytes.
    unsafe {
        libc::getsockopt(
            socket.as_fd().as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut size,
        )
    };
    (peer.uid == rustix::process::geteuid().as_raw()).then_some(peer.pid)
}
