//! What Soft-iWARP needs that no adapter does.
//!
//! It completes requests ahead of earlier reads. Fencing them would keep the order, but it answers
//! no read while a fence holds its queue, so two peers that read from each other would deadlock.
//! We sort the completions instead.

use super::{Verbs, post::Marker, qp::Queue};
use crate::{
    sys::without_signal,
    transport::{Lane, Refusal, Request, Tag, Work},
};
use rdma_sys::{ibv_post_send, ibv_qp, ibv_send_wr, ibv_wc};
use std::{collections::VecDeque, ffi::c_int};

/// rdma_cm picks a port without regard to TCP's, but this driver binds a TCP socket to it. Where
/// one is taken, we try this many others.
pub const PORT_RETRIES: u32 = 32;

/// One queue pair's outstanding reads, and the completions that have overtaken them. Oldest first.
pub struct ReadOrder {
    reads: VecDeque<Tag>,
    held: VecDeque<ibv_wc>,
}

/// A marker comes after every request.
pub fn precedes(tag: Tag, other: Tag) -> bool {
    let is_marker = |tag: Tag| tag.lane() == Lane::Internal;
    !is_marker(tag) && (is_marker(other) || other.since(tag) < tag.since(other))
}

impl ReadOrder {
    pub fn new(requests: u32) -> Self {
        Self {
            reads: VecDeque::with_capacity(requests as usize),
            held: VecDeque::with_capacity(requests as usize),
        }
    }

    pub fn awaits_a_read(&self) -> bool {
        !self.reads.is_empty()
    }

    fn hold(&mut self, entry: ibv_wc) {
        let tag = Tag(entry.wr_id);
        self.reads.retain(|&read| read != tag);
        let place = (self.held).partition_point(|other| precedes(Tag(other.wr_id), tag));
        self.held.insert(place, entry);
    }

    fn release(&mut self) -> Option<ibv_wc> {
        let read = self.reads.front();
        self.held
            .pop_front_if(|entry| read.is_none_or(|&read| precedes(Tag(entry.wr_id), read)))
    }
}

/// Takes the place of the driver's function, for the reason that `Verbs::sending` gives.
///
/// # Safety
/// As for `ibv_post_send`.
pub unsafe extern "C" fn post_send(
    pair: *mut ibv_qp,
    request: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller's promise.
    without_signal(libc::SIGPIPE, || unsafe {
        ibv_post_send(pair, request, bad)
    })
}

impl Verbs {
    /// Runs a driver's call that may send. Soft-iWARP writes to its socket in the caller's thread,
    /// which gets `SIGPIPE` if the peer has gone.
    pub(super) fn sending<R>(&self, call: impl FnOnce() -> R) -> R {
        match self.device.is_soft_iwarp() {
            true => without_signal(libc::SIGPIPE, call),
            false => call(),
        }
    }

    pub(super) fn post_on_soft_iwarp(
        &mut self,
        queue: &Queue,
        mut request: Request<'_>,
    ) -> Result<(), Refusal> {
        let inline_limit = self.inline_limit(queue);
        // The driver can answer an empty read with an earlier one's length.
        if let (Work::Read(remote), 0) = (request.work, request.length) {
            request.work = Work::Write(remote);
        }
        if !matches!(request.work, Work::Read(_)) {
            // A fence would wait for a receipt too, and two peers could deadlock on theirs.
            let link = self.links.get(&queue.number);
            request.posting.fenced &= link.is_some_and(|link| link.read_order.awaits_a_read());
            return queue.post(request, inline_limit);
        }
        // It drops the connection if a read is fenced, and reads keep their order anyway.
        (request.posting.signalled, request.posting.fenced) = (true, false);
        queue.post(request, inline_limit)?;
        if let Some(link) = self.links.get_mut(&queue.number) {
            link.read_order.reads.push_back(request.posting.tag);
        }
        Ok(())
    }

    /// Holds back those of the completions from `position` on that are ahead of a read.
    pub(super) fn restore_order(&mut self, mut position: usize) {
        let entries = &mut self.polled.entries;
        while let Some(entry) = entries.get(position) {
            let is_request = matches!(Tag(entry.wr_id).lane(), Lane::Request | Lane::Internal)
                && entry.wr_id != Marker::Receipt.tag().0;
            match self.links.get_mut(&entry.qp_num) {
                Some(link) if is_request && link.read_order.awaits_a_read() => {
                    link.read_order.hold(entries.remove(position));
                    while let Some(entry) = link.read_order.release() {
                        entries.insert(position, entry);
                        position += 1;
                    }
                }
                _ => position += 1,
            }
        }
    }
}
