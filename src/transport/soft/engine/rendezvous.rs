//! Rendezvous: a large message whose address is sent in its place, for the peer to copy from.

use crate::{
    fifo::Fifo,
    transport::soft::{link::Link, message::Sent},
};

/// Keys, each with the mark that the peer passes when it is done with it. Oldest first.
pub struct Rendezvous(Fifo<(u64, u32)>);

impl Rendezvous {
    pub fn new(depth: usize) -> Self {
        Self(Fifo::new(depth))
    }

    /// Notes what the peer is to copy of a message in the memory of `keys`, even if the rest of it is
    /// blocked. It then reports the same mark each time that the message is offered.
    pub fn record(
        &mut self,
        link: &mut impl Link,
        sent: Sent,
        keys: impl IntoIterator<Item = u32>,
    ) {
        let mark = match (sent, link.partial_rendezvous()) {
            (Sent::Rendezvous(mark), _) | (Sent::Blocked, Some(mark)) => mark,
            _ => return,
        };
        if self.0.as_slice().last().is_none_or(|last| last.0 != mark) {
            keys.into_iter().for_each(|key| self.0.push((mark, key)));
        }
    }

    pub fn forget_copied(&mut self, link: &mut impl Link) {
        while let Some(&(mark, _)) = self.0.front()
            && link.has_passed(mark)
        {
            self.0.drop_front();
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn include(&self, key: u32) -> bool {
        self.0
            .as_slice()
            .iter()
            .any(|&(_, rendezvous)| rendezvous == key)
    }
}
