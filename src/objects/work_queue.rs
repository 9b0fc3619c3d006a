//! The record of what is posted and not yet complete.

use super::{DtoArgs, DtoFlags, Operation};
use crate::{
    fifo::Fifo,
    transport::{Depth, LastWr, Sge, WqType, WrId},
};

/// A work queue element: what is kept of one post.
#[derive(Clone, Copy)]
pub(super) struct Wqe {
    pub cookie: u64,
    /// Kept so that a failure's message can name the memory.
    pub first_segment: Sge,
    pub length: u32,
    pub operation: Operation,
    pub flags: u8,
}

impl Wqe {
    #[inline(always)]
    pub fn new(operation: Operation, dto: &DtoArgs<'_>, length: u32) -> Self {
        Self {
            cookie: dto.cookie,
            first_segment: match dto.segments {
                [first, ..] => *first,
                [] => Sge::default(),
            },
            length,
            operation,
            flags: dto.flags.bits() as u8,
        }
    }

    #[inline(always)]
    pub fn has(&self, flag: DtoFlags) -> bool {
        u32::from(self.flags) & flag.bits() != 0
    }
}

/// The outstanding posts of one side of an endpoint, oldest first.
pub(super) struct WorkQueue {
    wqes: Fifo<Wqe>,
    oldest: WrId,
    /// The id of the next post.
    pub next: WrId,
    pub depth: Depth,
    /// How many posts may be outstanding with no check of the endpoint's state. It is often 0.
    pub credits: usize,
    /// Meaningful only where posts are allowed.
    pub evd: usize,
    /// Kept only for requests.
    pub has_failed: bool,
    /// The last suppressed post to have left the queue: the id after its own, its cookie and its kind.
    unreported: (WrId, u64, Operation),
}

impl WorkQueue {
    pub fn new(
        wq_type: WqType,
        context: usize,
        serial: u64,
        depth: Depth,
        evd: Option<usize>,
    ) -> Self {
        let first = WrId::new(wq_type, context, serial);
        Self {
            wqes: Fifo::new(evd.map_or(0, |_| depth.posts as usize)),
            oldest: first,
            next: first,
            depth,
            credits: 0,
            evd: evd.unwrap_or(usize::MAX),
            has_failed: false,
            unreported: (first.after(usize::MAX), 0, Operation::Send),
        }
    }

    #[inline(always)]
    pub fn wqes(&self) -> &[Wqe] {
        self.wqes.as_slice()
    }

    #[inline(always)]
    pub fn has_credit(&self) -> bool {
        self.wqes.len() < self.credits && self.wqes.has_room()
    }

    /// Requests are then signalled, so that suppressed ones cannot fill the queue.
    #[inline(always)]
    pub fn is_half_full(&self) -> bool {
        self.wqes.len() >= self.depth.posts as usize / 2
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.wqes.len() >= self.depth.posts as usize
    }

    #[inline(always)]
    pub fn record(&mut self, wqe: Wqe) {
        debug_assert!(!self.is_full() && self.next.since(self.oldest) == self.wqes.len());
        self.wqes.push(wqe);
        self.next = self.next.after(1);
    }

    /// Takes back the last `record`.
    #[inline(always)]
    pub fn unrecord(&mut self) -> Option<Wqe> {
        self.next = self.next.after(usize::MAX);
        self.wqes.pop_back()
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Wqe> {
        let wqe = *self.wqes.front()?;
        self.drop_oldest();
        Some(wqe)
    }

    /// The oldest post, if it is `wr_id`'s.
    #[inline(always)]
    pub fn oldest_as(&self, wr_id: WrId) -> Option<&Wqe> {
        (wr_id == self.oldest && !self.wqes.is_empty()).then(|| &self.wqes()[0])
    }

    /// There must be one.
    #[inline(always)]
    pub fn drop_oldest(&mut self) {
        debug_assert!(!self.wqes.is_empty());
        self.wqes.drop_front();
        self.oldest = self.oldest.after(1);
    }

    /// Notes that the post that has just left the queue gave no event.
    #[inline(always)]
    pub fn note_unreported(&mut self, cookie: u64, operation: Operation) {
        self.unreported = (self.oldest, cookie, operation);
    }

    /// The newest post, if it has left the queue and the consumer has not heard of its end.
    pub fn newest_unreported(&self) -> Option<Wqe> {
        let (after, cookie, operation) = self.unreported;
        (after == self.next).then_some(Wqe {
            cookie,
            first_segment: Sge::default(),
            length: 0,
            operation,
            flags: DtoFlags::SUPPRESS.bits() as u8,
        })
    }

    pub fn clear(&mut self) {
        self.wqes.clear();
        self.oldest = self.next;
    }

    /// How many outstanding posts are older than `wr_id`'s, if that one is outstanding.
    #[inline(always)]
    pub fn older_than(&self, wr_id: WrId) -> Option<usize> {
        Some(wr_id.since(self.oldest)).filter(|&older| older < self.wqes.len())
    }

    pub fn newest(&self) -> Option<LastWr> {
        self.wqes().last().map(|wqe| LastWr {
            wr_id: self.next.after(usize::MAX),
            suppressed: wqe.has(DtoFlags::SUPPRESS),
        })
    }
}
