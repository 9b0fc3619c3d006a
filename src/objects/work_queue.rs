//! The record of what is posted and not yet complete.

use super::Operation;
use crate::{
    abi::*,
    fifo::Fifo,
    transport::{Depth, Lane, LastRequest, Segment, Tag},
};

#[derive(Clone, Copy)]
pub(super) struct Post {
    pub cookie: u64,
    /// Kept so that a failure's message can name the memory.
    pub first_segment: Segment,
    pub length: u32,
    pub operation: Operation,
    pub flags: u8,
}

impl Post {
    #[inline(always)]
    pub fn new(
        operation: Operation,
        segments: &[Segment],
        length: u32,
        cookie: u64,
        flags: DAT_COMPLETION_FLAGS,
    ) -> Self {
        Self {
            cookie,
            first_segment: segments.first().copied().unwrap_or_default(),
            length,
            operation,
            flags: flags as u8,
        }
    }

    #[inline(always)]
    pub fn has(&self, flag: DAT_COMPLETION_FLAGS) -> bool {
        u32::from(self.flags) & flag != 0
    }
}

/// The outstanding posts of one side of an endpoint, oldest first.
pub(super) struct Ledger {
    posts: Fifo<Post>,
    oldest: Tag,
    /// The tag of the next post.
    pub next: Tag,
    pub depth: Depth,
    /// With this many outstanding, or more, a post needs every check. Often 0.
    pub easy_limit: usize,
    /// Meaningful only where posts are allowed.
    pub evd: usize,
    /// Kept only for requests.
    pub has_failed: bool,
}

impl Ledger {
    pub fn new(lane: Lane, owner: usize, serial: u64, depth: Depth, evd: Option<usize>) -> Self {
        let first = Tag::new(lane, owner, serial);
        Self {
            posts: Fifo::new(evd.map_or(0, |_| depth.posts as usize)),
            oldest: first,
            next: first,
            depth,
            easy_limit: 0,
            evd: evd.unwrap_or(usize::MAX),
            has_failed: false,
        }
    }

    #[inline(always)]
    pub fn posts(&self) -> &[Post] {
        self.posts.as_slice()
    }

    #[inline(always)]
    pub fn is_easy(&self) -> bool {
        self.posts.len() < self.easy_limit && self.posts.has_room()
    }

    pub fn is_full(&self) -> bool {
        self.posts.len() >= self.depth.posts as usize
    }

    #[inline(always)]
    pub fn record(&mut self, post: Post) {
        debug_assert!(!self.is_full() && self.next.since(self.oldest) == self.posts.len());
        self.posts.push(post);
        self.next = self.next.after(1);
    }

    /// Takes back the last `record`.
    #[inline(always)]
    pub fn unrecord(&mut self) -> Option<Post> {
        self.next = self.next.after(usize::MAX);
        self.posts.pop_back()
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Post> {
        let post = *self.posts.front()?;
        self.drop_oldest();
        Some(post)
    }

    /// The oldest post, if it is `tag`'s.
    #[inline(always)]
    pub fn oldest_as(&self, tag: Tag) -> Option<&Post> {
        (tag == self.oldest && !self.posts.is_empty()).then(|| &self.posts()[0])
    }

    /// There must be one.
    #[inline(always)]
    pub fn drop_oldest(&mut self) {
        debug_assert!(!self.posts.is_empty());
        self.posts.drop_front();
        self.oldest = self.oldest.after(1);
    }

    pub fn clear(&mut self) {
        self.posts.clear();
        self.oldest = self.next;
    }

    /// How many outstanding posts are older than `tag`'s, if that one is outstanding.
    #[inline(always)]
    pub fn older_than(&self, tag: Tag) -> Option<usize> {
        Some(tag.since(self.oldest)).filter(|&older| older < self.posts.len())
    }

    pub fn newest(&self) -> Option<LastRequest> {
        self.posts().last().map(|post| LastRequest {
            tag: self.next.after(usize::MAX),
            suppressed: post.has(DAT_COMPLETION_SUPPRESS_FLAG),
        })
    }
}
