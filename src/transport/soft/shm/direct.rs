//! The transfers that are copied once, from process to process.

use super::{
    ShmLink,
    process::Direction,
    vm_copy::{LONGEST_COPY, RemoteIovec},
};
use crate::transport::{
    Access, Remote,
    soft::{
        keys::Scope,
        link::Link,
        message::{CloseReason, Frame, Op, TerminateCode},
        span::{Span, with_ordered_tail},
    },
};
use std::{io, sync::atomic::Ordering::*};

/// Only x86 keeps the kernel's copies of successive pieces in order.
const KERNEL_COPIES_IN_ORDER: bool = cfg!(target_arch = "x86_64");

impl ShmLink {
    /// Tries to read the peer's own mapping of the channel. That is refused under Yama or
    /// seccomp, and finds something else if the process id is not the peer's.
    pub(super) fn test_reach(&self) -> bool {
        let theirs = self.channel.theirs();
        let (mut seen, range) = ([0_u8; 8], RemoteIovec::default());
        range.set(
            (theirs.address.load(Relaxed) as usize)
                .wrapping_add(std::mem::offset_of!(super::channel::Side, salt)),
            8,
        );
        // SAFETY: `seen` outlives the copy.
        let local = unsafe { Span::new(seen.as_mut_ptr().expose_provenance(), seen.len()) };
        self.peer.process.0 != 0
            && self
                .peer
                .process
                .copy(Direction::FromPeer, &[local], &range)
                .is_ok()
            && u64::from_ne_bytes(seen) == theirs.salt.load(Relaxed)
    }

    /// Whether a message would have to wake the peer's event thread.
    #[inline]
    pub(super) fn peer_is_away(&self) -> bool {
        self.reaches_peer && !self.peer_is_polling()
    }

    #[inline]
    fn peer_is_polling(&self) -> bool {
        self.channel.theirs().watched.is_polled() || self.peer_segment.front().doorbell.is_polling()
    }

    /// Makes one copy, unless the peer has closed or `is_allowed` says no. 0 bytes means that.
    #[inline]
    fn vm_copy(
        &self,
        direction: Direction,
        local: &[Span],
        (key, remote): (u32, (usize, usize)),
        is_allowed: impl FnOnce() -> bool,
    ) -> io::Result<usize> {
        self.channel.ours().vm_copy.make(key, remote, |range| {
            if self.channel.theirs().close_status.load(Relaxed) != 0 || !is_allowed() {
                return Ok(0);
            }
            let count = self.peer.process.copy(direction, local, range)?;
            // What was read may be newer than the transfer.
            let is_void = direction == Direction::FromPeer && range.was_cancelled();
            Ok(if is_void { 0 } else { count })
        })
    }

    /// A write or a read that we check against the peer's keys ourselves. After `false` it goes
    /// through the ring, where the peer finds whatever was wrong.
    #[inline(never)]
    pub(super) fn copy_directly(&mut self, message: &Frame, local: &[Span]) -> bool {
        let (length, is_write) = (message.length as usize, message.op == Op::Write);
        // It may not overtake what is still in the ring.
        if !(1..=LONGEST_COPY).contains(&length)
            || is_write && !KERNEL_COPIES_IN_ORDER
            || !self.has_passed(self.writer.mark())
        {
            return false;
        }
        let (direction, access) = match is_write {
            true => (Direction::ToPeer, Access::REMOTE_WRITE),
            false => (Direction::FromPeer, Access::REMOTE_READ),
        };
        let (theirs, shared_segment) = (self.channel.theirs(), &self.peer_segment);
        let scope = Scope {
            pd: theirs.pd.load(Relaxed),
            connection: theirs.connection.load(Relaxed),
        };
        let place = Remote {
            address: message.address,
            key: message.key,
        };
        let locate = || {
            shared_segment
                .keys()
                .locate(place, message.length, scope, access)
        };
        let Ok(address) = locate() else { return false };
        let ordered;
        let pieces = if is_write {
            ordered = with_ordered_tail(local, address, length);
            &ordered[..]
        } else {
            local
        };
        shared_segment.front().vm_copies.fetch_add(1, SeqCst);
        let copied = self.vm_copy(
            direction,
            pieces,
            (place.key, (address as usize, length)),
            || locate() == Ok(address),
        );
        shared_segment.front().vm_copies.fetch_sub(1, Release);
        if copied.as_ref().is_err_and(is_forbidden) {
            self.set_reaches_peer(false);
        }
        copied.is_ok_and(|count| count == length)
    }

    /// Fills `targets` with the data of a rendezvous, which is at `source` in the peer's memory.
    #[inline(never)]
    pub(super) fn fetch(
        &mut self,
        frame: &Frame,
        source: usize,
        targets: &[Span],
    ) -> Result<(), CloseReason> {
        match *targets {
            // The message is to be dropped.
            [] => Ok(()),
            _ if frame.length as usize > LONGEST_COPY => Err(TerminateCode::MALFORMED.into()),
            // Its end must come through the ring.
            _ if frame.op == Op::Write && frame.last => Err(TerminateCode::MALFORMED.into()),
            [target] if self.peer_is_polling() => self.pull_with_help(source, target),
            _ => self.pull(source, targets),
        }
    }

    fn pull_with_help(&self, source: usize, target: Span) -> Result<(), CloseReason> {
        let (ours, theirs) = target.split(target.length() / 2);
        let (split_copy, their_source) = (
            &self.channel.ours().split_copy,
            source.wrapping_add(ours.length()),
        );
        if !split_copy.offer(their_source, theirs) {
            return self.pull(source, &[target]);
        }
        self.ring_doorbell();
        let pulled = self.pull(source, &[ours]);
        match split_copy.settle(&self.peer) {
            true => pulled,
            false => pulled.and_then(|()| self.pull(their_source, &[theirs])),
        }
    }

    fn pull(&self, source: usize, targets: &[Span]) -> Result<(), CloseReason> {
        let length = targets.iter().map(|target| target.length()).sum();
        // A cancel that was meant for our previous copy can empty this one.
        let attempt = || self.vm_copy(Direction::FromPeer, targets, (0, (source, length)), || true);
        match attempt().and_then(|count| if count == 0 { attempt() } else { Ok(count) }) {
            Ok(count) if count == length => Ok(()),
            outcome => Err(self.close_status().unwrap_or(CloseReason::Lost(match outcome {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => super::WORK_LOST,
                Err(error) if is_forbidden(&error) => {
                    "copying between the processes is no longer allowed; set DAPL_SHM_DIRECT_COPY=0"
                }
                _ => "registered memory is not mapped, here or at the peer; free an LMR before its memory",
            }))),
        }
    }
}

fn is_forbidden(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS)
    )
}
