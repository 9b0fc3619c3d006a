//! Completion queues that cannot overflow.
//!
//! An EVD's CQ is resized as work queues are attached to it. Where the device cannot resize it, or
//! not that far, further CQs join it in a set, and all are polled.

use super::{
    Verbs,
    device::count,
    owned::{Borrowed, Owned, Shared},
    poll::{Batch, PollCq, plain_wc},
    srq::Srq,
};
use crate::sys::rdma::ibv::*;
use crate::{
    abi::DAT_RESOURCE_TEVD,
    error::{Error, Result},
    transport::{AsyncEvent::*, CqOps, Notify, Polled, TransportEvent, Wc, WqType},
};
use std::{ffi::c_int, ptr::without_provenance_mut, sync::Arc};

const SMALLEST: u32 = 127;

/// Names a `CqSet`, with what a poll needs at hand.
#[derive(Clone, Copy)]
pub struct CqSetRef {
    pub(super) first: Borrowed<ibv_cq>,
    pub(super) poll: PollCq,
    pub(super) key: usize,
}

/// The CQs of one EVD. There is usually one.
pub struct CqSet {
    /// `None` for the one that serves the unused sides of queue pairs.
    pub context: Option<usize>,
    pub cqs: Vec<Cq>,
    pub poll: PollCq,
    pub notify: Notify,
    /// Graceful disconnects that wait for a completion here.
    pub finishing: usize,
    /// Connections whose requests complete here.
    pub connected: usize,
    pub resting: bool,
    pub failed: bool,
    /// Only its lane may poll it.
    pub is_lent: bool,
}

pub struct Cq {
    pub handle: Shared<ibv_cq>,
    /// The notification that the device owes.
    pub armed: Notify,
    reserved: u32,
    srq: Vec<SrqUse>,
}

/// A shared receive queue needs its room once, however many pairs bring it along.
struct SrqUse {
    context: usize,
    entries: u32,
    qps: usize,
}

/// The room that one side of a queue pair holds.
#[derive(Clone, Copy)]
pub struct Reservation {
    pub key: usize,
    cq: usize,
    entries: u32,
    srq: Option<usize>,
}

impl Cq {
    fn needed(&self) -> u32 {
        let srq = self.srq.iter().map(|srq| srq.entries);
        srq.fold(self.reserved, u32::saturating_add)
    }

    fn srq(&mut self, context: usize) -> Option<&mut SrqUse> {
        self.srq.iter_mut().find(|srq| srq.context == context)
    }

    /// Whether `more` entries fit, if need be after a resize to no more than `limit`.
    fn fit(&mut self, more: u32, limit: u32) -> bool {
        let needed = self.needed().saturating_add(more);
        needed <= count(self.handle.cqe)
            // SAFETY: the queue is alive, and nobody else is polling it.
            || needed <= limit && unsafe { ibv_resize_cq(self.handle.raw(), size(needed, limit)) } == 0
    }
}

/// Drivers add one entry and round up to a power of two.
fn size(entries: u32, limit: u32) -> c_int {
    let rounded = u32::MAX >> entries.max(SMALLEST).leading_zeros();
    rounded.min(limit) as c_int
}

impl CqOps for Verbs {
    type Cq = CqSetRef;

    fn create_cq(&mut self, context: usize, depth: u32) -> Result<CqSetRef> {
        self.create_cq_set(Some(context), depth)
    }

    fn destroy_cq(&mut self, set: CqSetRef) {
        let CqSet { context, cqs, .. } = self.cq_sets.remove(set.key);
        self.complications -= cqs.len() - 1;
        self.events.retain(|event| match event {
            TransportEvent::Async(CqOverflowed(it, _) | CqFailed(it, _)) => Some(*it) != context,
            _ => true,
        });
    }

    #[inline(always)]
    fn poll_cq<R>(&mut self, set: &CqSetRef, take: impl FnOnce(Wc) -> Option<R>) -> Polled<R> {
        let (mut batch, mut found) = (Batch::new(), 0);
        if self.wcs.entries.len() | self.complications == 0 {
            // SAFETY: the function is the set's, and the CQ lives as long as the set.
            found = unsafe { batch.poll(set.poll, set.first.0) };
            if found == 0 {
                return Polled::Nothing;
            }
            // SAFETY: the poll has filled that many.
            let only = (found == 1).then(|| unsafe { &batch.filled(1)[0] });
            if let Some(taken) = only.and_then(plain_wc).and_then(take) {
                return Polled::Taken(taken);
            }
        }
        // SAFETY: it is 0, or what the poll returned.
        match unsafe { self.poll_slow(set.key, &batch, found) } {
            true => Polled::Queued,
            false => Polled::Nothing,
        }
    }

    #[inline(always)]
    fn next_wc(&mut self) -> Option<Wc> {
        loop {
            let entry = self.wcs.pop()?;
            let wc = plain_wc(entry).filter(|wc| wc.wr_id.wq_type() != WqType::Internal);
            if let Some(wc) = wc.or_else(|| self.take_unusual_wc()) {
                return Some(wc);
            }
        }
    }

    fn req_notify(&mut self, set: CqSetRef, notify: Notify) {
        self.cq_sets[set.key].notify = notify;
        if notify != Notify::Nothing {
            self.arm(set.key);
            self.drain(set.key);
        }
    }
}

impl Verbs {
    fn max_cqe(&self) -> u32 {
        count(self.device.attributes.max_cqe)
    }

    /// How far a CQ may be resized.
    fn resize_limit(&self) -> u32 {
        match self.device.quirks.resize_breaks_cq {
            true => 0,
            false => self.max_cqe(),
        }
    }

    fn create_one_cq(&self, key: usize, entries: u32) -> Result<Cq> {
        let (context, channel) = (self.device.context.raw(), self.comp_channel.raw());
        let (size, key) = (size(entries, self.max_cqe()), without_provenance_mut(key));
        // SAFETY: the queue is new, and needs only its channel, which holds the context.
        let handle = unsafe {
            let handle = ibv_create_cq(context, size, key, channel, 0);
            Owned::adopt(handle, ibv_destroy_cq, vec![self.comp_channel.clone()])
        };
        let object = "a completion queue";
        let handle =
            handle.map_err(|error| self.device.refused(object, DAT_RESOURCE_TEVD, error))?;
        Ok(Cq {
            handle: Arc::new(handle),
            armed: Notify::Nothing,
            reserved: 0,
            srq: Vec::new(),
        })
    }

    fn create_cq_set(&mut self, context: Option<usize>, depth: u32) -> Result<CqSetRef> {
        let cq = self.create_one_cq(self.cq_sets.vacant_key(), depth)?;
        let poll = self.device.context.ops.poll_cq;
        let poll = poll.ok_or_else(|| Error::unsupported("the device's driver cannot poll"))?;
        let first = Borrowed(cq.handle.raw());
        let key = self.cq_sets.insert(CqSet {
            context,
            cqs: vec![cq],
            poll,
            notify: Notify::Nothing,
            finishing: 0,
            connected: 0,
            resting: false,
            failed: false,
            is_lent: false,
        });
        Ok(CqSetRef { first, poll, key })
    }

    /// Finds room for `entries` completions, and for those of `srq`.
    pub(super) fn reserve(
        &mut self,
        set: Option<CqSetRef>,
        entries: u32,
        srq: Option<&Srq>,
    ) -> Result<(Reservation, Shared<ibv_cq>)> {
        let key = match set.or(self.unused_sides) {
            Some(set) => set.key,
            None => {
                let created = self.create_cq_set(None, 0)?;
                self.unused_sides.insert(created).key
            }
        };
        // A single work queue that is deeper than any completion queue gets the largest there is.
        let (limit, resize_limit) = (self.max_cqe(), self.resize_limit());
        let entries = entries.min(limit);
        let wanted = |cq: &mut Cq| match srq {
            Some(srq) if cq.srq(srq.context).is_none() => srq.posts.min(limit),
            Some(_) => 0,
            None => entries,
        };
        let cqs = &mut self.cq_sets[key].cqs;
        let found = cqs.iter_mut().position(|cq| {
            let more = wanted(cq);
            more == 0 || cq.fit(more, resize_limit)
        });
        let index = match found {
            Some(index) => index,
            None => self.add_cq(key, srq.map_or(entries, |srq| srq.posts))?,
        };
        let cq = &mut self.cq_sets[key].cqs[index];
        match srq.map(|srq| (srq, cq.srq(srq.context))) {
            Some((_, Some(known))) => known.qps += 1,
            Some((srq, None)) => cq.srq.push(SrqUse {
                context: srq.context,
                entries: srq.posts.min(limit),
                qps: 1,
            }),
            None => cq.reserved += entries,
        }
        let reservation = Reservation {
            key,
            cq: index,
            entries,
            srq: srq.map(|srq| srq.context),
        };
        Ok((reservation, cq.handle.clone()))
    }

    /// Each is four times the size of the last, so there are few to poll.
    fn add_cq(&mut self, key: usize, entries: u32) -> Result<usize> {
        let cqs = &self.cq_sets[key].cqs;
        let last = cqs.last().map_or(0, |cq| count(cq.handle.cqe));
        let cq = self.create_one_cq(key, entries.max(last).saturating_mul(4))?;
        self.cq_sets[key].cqs.push(cq);
        self.complications += 1;
        self.arm(key);
        Ok(self.cq_sets[key].cqs.len() - 1)
    }

    pub(super) fn release(&mut self, reservation: Reservation) {
        let cq = &mut self.cq_sets[reservation.key].cqs[reservation.cq];
        match reservation.srq.and_then(|context| cq.srq(context)) {
            Some(srq) => srq.qps -= 1,
            None => cq.reserved -= reservation.entries,
        }
        cq.srq.retain(|srq| srq.qps > 0);
    }

    /// Grows the completion queues that a shared queue feeds, before it grows to `posts`.
    pub(super) fn make_room_for_srq(&mut self, context: usize, posts: u32) -> Result<()> {
        let (limit, resize_limit) = (self.max_cqe(), self.resize_limit());
        let posts = posts.min(limit);
        let cq_sets = self.cq_sets.iter_mut();
        for cq in cq_sets.flat_map(|(_, set)| &mut set.cqs) {
            let Some(held) = cq.srq(context).map(|srq| srq.entries) else {
                continue;
            };
            if !cq.fit(posts.saturating_sub(held), resize_limit) {
                return Err(Error::unsupported(format_args!(
                    "{} cannot grow the completion queue of a shared receive queue; \
                     create the SRQ at its full size",
                    self.device
                )));
            }
            if let Some(srq) = cq.srq(context) {
                srq.entries = held.max(posts);
            }
        }
        Ok(())
    }
}
