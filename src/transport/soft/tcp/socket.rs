//! The system calls of a TCP link. None is a cancellation point, for they run under the lock.

use crate::{
    sys::Private,
    transport::soft::{limits::USUAL_PEER_TIMEOUT, span::Span},
};
use rustix::{
    io::Errno,
    net::{RecvFlags, SendFlags},
};
use socket2::{Socket, TcpKeepalive};
use std::{io, os::fd::AsRawFd, time::Duration};

/// An idle peer that has gone silent is found by the kernel, after about `peer_timeout`.
pub fn tune(socket: &Socket, peer_timeout: Duration) -> io::Result<()> {
    /// The kernel's limit.
    const MOST_PROBES: u64 = 127;
    let (limit, usual) = (peer_timeout.as_secs(), USUAL_PEER_TIMEOUT.as_secs());
    let idle = (limit.min(usual) / 2).max(1);
    let probing = limit.saturating_sub(idle);
    let interval = (limit.min(usual) / 6)
        .max(probing.div_ceil(MOST_PROBES))
        .max(1);
    let probes = TcpKeepalive::new()
        .with_time(Duration::from_secs(idle))
        .with_interval(Duration::from_secs(interval))
        .with_retries((probing / interval).max(1) as u32);
    socket.set_tcp_keepalive(&probes)?;
    socket.set_tcp_nodelay(true)
}

fn exchange(
    call: libc::c_long,
    socket: &Socket,
    spans: &[Span],
    flags: SendFlags,
) -> Result<usize, Errno> {
    // SAFETY: a zeroed `msghdr` is valid. Spans have the layout of `iovec`, and allow this use.
    let count = unsafe {
        let mut header: libc::msghdr = std::mem::zeroed();
        (header.msg_iov, header.msg_iovlen) = (spans.as_ptr().cast_mut().cast(), spans.len() as _);
        libc::syscall(call, socket.as_raw_fd(), &raw mut header, flags.bits())
    };
    usize::try_from(count)
        .map_err(|_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
}

#[inline]
pub fn send(socket: &Socket, spans: &[Span], has_more: bool) -> Result<usize, Errno> {
    let mut flags = SendFlags::NOSIGNAL;
    flags.set(SendFlags::MORE, has_more);
    let [span] = spans else {
        return exchange(libc::SYS_sendmsg, socket, spans, flags);
    };
    // SAFETY: the span is valid for the call, and only the kernel reads it.
    let bytes = unsafe {
        std::slice::from_raw_parts(
            std::ptr::with_exposed_provenance(span.address()),
            span.length(),
        )
    };
    rustix::net::send(socket, bytes, flags)
}

/// Appends to `buffer`, within its capacity.
#[inline]
pub fn receive(socket: &Socket, buffer: &mut Vec<u8>) -> Result<usize, Errno> {
    rustix::net::recv(
        socket,
        rustix::buffer::spare_capacity(buffer),
        RecvFlags::empty(),
    )
    .map(|(count, _)| count)
}

/// Fills `targets`, then appends up to `extra` bytes to `buffer`, within its capacity.
pub fn receive_in_place(
    socket: &Socket,
    targets: impl Iterator<Item = Span>,
    buffer: &mut Vec<u8>,
    extra: usize,
) -> Result<usize, Errno> {
    let mut spans: arrayvec::ArrayVec<_, { crate::transport::MAX_SEGMENTS + 1 }> =
        targets.collect();
    let in_place: usize = spans.iter().map(|span| span.length()).sum();
    let spare = buffer.spare_capacity_mut();
    // SAFETY: the spare capacity outlives the call.
    spans.push(unsafe {
        Span::new(
            spare.as_mut_ptr().expose_provenance(),
            extra.min(spare.len()),
        )
    });
    let count = exchange(libc::SYS_recvmsg, socket, &spans, SendFlags::empty())?;
    // SAFETY: the kernel has written that many bytes of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + count.saturating_sub(in_place)) };
    Ok(count)
}

/// How many bytes the peer has not acknowledged.
pub fn unacknowledged(socket: &Socket) -> usize {
    let mut count: libc::c_int = 0;
    // SAFETY: this request stores one `int`.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
    count as usize
}

/// For how long the peer has ignored what we repeat. A peer that only has no room still answers.
pub fn silence(socket: &Socket) -> Duration {
    // SAFETY: a zeroed `tcp_info` is valid, and the kernel stores no more than `size` bytes.
    let info = unsafe {
        let (mut info, mut size): (libc::tcp_info, _) =
            (std::mem::zeroed(), size_of::<libc::tcp_info>() as u32);
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &mut size,
        );
        info
    };
    let is_repeating = info.tcpi_retransmits != 0 || info.tcpi_probes > 1;
    Duration::from_millis(if is_repeating {
        // Data that acknowledges nothing new leaves the first time as it was.
        info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into()
    } else {
        0
    })
}

/// A socket that we have closed, kept until the peer has all that we completed.
///
/// Closing it at once could lose that: data that arrives at a closed socket resets it.
pub struct Lingering(Private<Socket>);

impl Lingering {
    /// `None` if there is nothing to wait for.
    pub fn new(socket: Private<Socket>) -> Option<Self> {
        let is_delivered = unacknowledged(&socket) == 0;
        let _ = socket.shutdown(std::net::Shutdown::Write);
        let lingering = Self(socket);
        (!lingering.is_finished() && !is_delivered).then_some(lingering)
    }

    pub fn socket(&self) -> &Socket {
        &self.0
    }

    /// Throws away what has arrived.
    pub fn is_finished(&self) -> bool {
        let mut dropped = [std::mem::MaybeUninit::uninit(); 1 << 14];
        for _ in 0..1024 {
            match rustix::net::recv(&self.0, &mut dropped, RecvFlags::empty()) {
                Err(Errno::AGAIN) => break,
                Ok((_, 0)) | Err(_) => return true,
                Ok(_) => {}
            }
        }
        unacknowledged(&self.0) == 0
    }
}
