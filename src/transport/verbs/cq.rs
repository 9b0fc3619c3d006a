//! Completion queues that cannot overflow.
//!
//! A dispatcher's queue is resized as work queues are attached to it. Where the device cannot
//! resize it, or not that far, further queues join it and all are polled.

use super::{
    Verbs,
    device::count,
    owned::{Handle, Owned, Shortcut},
    poll::PollQueue,
    srq::SharedQueue,
};
use crate::{
    abi::DAT_RESOURCE_TEVD,
    error::{Error, Result},
    transport::{Notice, Watch},
};
use rdma_sys::*;
use std::{ffi::c_int, ptr::without_provenance_mut, sync::Arc};

const SMALLEST: u32 = 127;

/// Names the completion queues of one dispatcher.
#[derive(Clone, Copy)]
pub struct Completions {
    pub(super) first: Shortcut<ibv_cq>,
    pub(super) poll: PollQueue,
    pub(super) key: usize,
}

impl PartialEq for Completions {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

pub struct Dispatcher {
    /// `None` for the one that serves the unused sides of queue pairs.
    pub owner: Option<usize>,
    pub parts: Vec<Part>,
    pub watch: Watch,
    /// Graceful disconnects that wait for a completion here.
    pub finishing: usize,
    /// Connections whose requests complete here.
    pub connected: usize,
    pub resting: bool,
    pub failed: bool,
}

pub struct Part {
    pub queue: Handle<ibv_cq>,
    /// The notification that the device owes.
    pub armed: Watch,
    reserved: u32,
    shared: Vec<SharedUse>,
}

/// A shared receive queue needs its room once, however many pairs bring it along.
struct SharedUse {
    owner: usize,
    entries: u32,
    pairs: usize,
}

/// The room that one side of a queue pair holds.
#[derive(Clone, Copy)]
pub struct Reservation {
    pub key: usize,
    part: usize,
    entries: u32,
    shared: Option<usize>,
}

impl Part {
    fn needed(&self) -> u32 {
        let shared = self.shared.iter().map(|shared| shared.entries);
        shared.fold(self.reserved, u32::saturating_add)
    }

    fn shared(&mut self, owner: usize) -> Option<&mut SharedUse> {
        self.shared.iter_mut().find(|shared| shared.owner == owner)
    }

    /// Whether `more` entries fit, if need be after a resize.
    fn fit(&mut self, more: u32, limit: u32) -> bool {
        let needed = self.needed().saturating_add(more);
        needed <= count(self.queue.cqe)
            // SAFETY: the queue is alive, and nobody else is polling it.
            || needed <= limit && unsafe { ibv_resize_cq(self.queue.raw(), size(needed, limit)) } == 0
    }
}

/// Drivers add one entry and round up to a power of two.
fn size(entries: u32, limit: u32) -> c_int {
    let rounded = u32::MAX >> entries.max(SMALLEST).leading_zeros();
    rounded.min(limit) as c_int
}

impl Verbs {
    fn entry_limit(&self) -> u32 {
        count(self.device.attributes.max_cqe)
    }

    fn create_part(&self, key: usize, entries: u32) -> Result<Part> {
        let (context, channel) = (self.device.context.raw(), self.announcements.raw());
        let (size, key) = (
            size(entries, self.entry_limit()),
            without_provenance_mut(key),
        );
        // SAFETY: the queue is new, and needs only its channel, which holds the context.
        let queue = unsafe {
            let queue = ibv_create_cq(context, size, key, channel, 0);
            Owned::adopt(queue, ibv_destroy_cq, vec![self.announcements.clone()])
        };
        let object = "a completion queue";
        let queue = queue.map_err(|error| self.device.refused(object, DAT_RESOURCE_TEVD, error))?;
        Ok(Part {
            queue: Arc::new(queue),
            armed: Watch::Nothing,
            reserved: 0,
            shared: Vec::new(),
        })
    }

    pub(super) fn create_dispatcher(
        &mut self,
        owner: Option<usize>,
        depth: u32,
    ) -> Result<Completions> {
        let part = self.create_part(self.dispatchers.vacant_key(), depth)?;
        let poll = self.device.context.ops.poll_cq;
        let poll = poll.ok_or_else(|| Error::unsupported("the device's driver cannot poll"))?;
        let first = Shortcut(part.queue.raw());
        let key = self.dispatchers.insert(Dispatcher {
            owner,
            parts: vec![part],
            watch: Watch::Nothing,
            finishing: 0,
            connected: 0,
            resting: false,
            failed: false,
        });
        Ok(Completions { first, poll, key })
    }

    pub(super) fn destroy_dispatcher(&mut self, completions: Completions) {
        let Dispatcher { owner, parts, .. } = self.dispatchers.remove(completions.key);
        self.complications -= parts.len() - 1;
        self.notices.retain(|notice| match notice {
            Notice::CompletionsFailed { dispatcher, .. } => Some(*dispatcher) != owner,
            _ => true,
        });
    }

    /// Finds room for `entries` completions, and for those of `shared`.
    pub(super) fn reserve(
        &mut self,
        completions: Option<Completions>,
        entries: u32,
        shared: Option<&SharedQueue>,
    ) -> Result<(Reservation, Handle<ibv_cq>)> {
        let key = match completions.or(self.unused_sides) {
            Some(completions) => completions.key,
            None => {
                let created = self.create_dispatcher(None, 0)?;
                self.unused_sides.insert(created).key
            }
        };
        // A single work queue that is deeper than any completion queue gets the largest there is.
        let limit = self.entry_limit();
        let entries = entries.min(limit);
        let wanted = |part: &mut Part| match shared {
            Some(shared) if part.shared(shared.owner).is_none() => shared.posts.min(limit),
            Some(_) => 0,
            None => entries,
        };
        let parts = &mut self.dispatchers[key].parts;
        let found = parts.iter_mut().position(|part| {
            let more = wanted(part);
            more == 0 || part.fit(more, limit)
        });
        let index = match found {
            Some(index) => index,
            None => self.add_part(key, shared.map_or(entries, |shared| shared.posts))?,
        };
        let part = &mut self.dispatchers[key].parts[index];
        match shared.map(|shared| (shared, part.shared(shared.owner))) {
            Some((_, Some(known))) => known.pairs += 1,
            Some((shared, None)) => part.shared.push(SharedUse {
                owner: shared.owner,
                entries: shared.posts.min(limit),
                pairs: 1,
            }),
            None => part.reserved += entries,
        }
        let reservation = Reservation {
            key,
            part: index,
            entries,
            shared: shared.map(|shared| shared.owner),
        };
        Ok((reservation, part.queue.clone()))
    }

    /// Each is four times the size of the last, so there are few to poll.
    fn add_part(&mut self, key: usize, entries: u32) -> Result<usize> {
        let parts = &self.dispatchers[key].parts;
        let last = parts.last().map_or(0, |part| count(part.queue.cqe));
        let part = self.create_part(key, entries.max(last).saturating_mul(4))?;
        self.dispatchers[key].parts.push(part);
        self.complications += 1;
        self.arm(key);
        Ok(self.dispatchers[key].parts.len() - 1)
    }

    pub(super) fn release(&mut self, reservation: Reservation) {
        let part = &mut self.dispatchers[reservation.key].parts[reservation.part];
        match reservation.shared.and_then(|owner| part.shared(owner)) {
            Some(shared) => shared.pairs -= 1,
            None => part.reserved -= reservation.entries,
        }
        part.shared.retain(|shared| shared.pairs > 0);
    }

    /// Grows the completion queues that a shared queue feeds, before it grows to `posts`.
    pub(super) fn make_room_for_shared(&mut self, owner: usize, posts: u32) -> Result<()> {
        let limit = self.entry_limit();
        let posts = posts.min(limit);
        let dispatchers = self.dispatchers.iter_mut();
        for part in dispatchers.flat_map(|(_, dispatcher)| &mut dispatcher.parts) {
            let Some(held) = part.shared(owner).map(|shared| shared.entries) else {
                continue;
            };
            if !part.fit(posts.saturating_sub(held), limit) {
                return Err(Error::unsupported(format_args!(
                    "{} cannot grow the completion queue of a shared receive queue; \
                     create the SRQ at its full size",
                    self.device
                )));
            }
            if let Some(shared) = part.shared(owner) {
                shared.entries = held.max(posts);
            }
        }
        Ok(())
    }
}
