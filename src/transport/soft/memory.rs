//! Registering memory, which pins nothing, and taking it back.

use super::{
    Soft,
    keys::Scope,
    link::Link,
    message::{Halt, Violation},
};
use crate::{
    abi::*,
    transport::{Extent, Posting, Straggler},
};
use std::sync::{
    Arc,
    atomic::{Ordering, fence},
};

pub struct Region {
    pub key: u32,
    /// Added to an address in a segment, it gives the real one.
    displacement: u64,
}

pub struct Window {
    pub for_endpoint: bool,
    /// 0 when it is not bound.
    pub key: u32,
}

impl Soft {
    pub(super) fn register_region(&mut self, zone: u32, extent: Extent) -> Region {
        let scope = Scope {
            zone,
            connection: 0,
        };
        Region {
            key: self
                .issuer
                .issue(self.common.board.keys(), scope, extent, false),
            displacement: if extent.zero_based { extent.address } else { 0 },
        }
    }

    /// The key works at once. Only its completion waits its turn.
    pub(super) fn bind(
        &mut self,
        index: usize,
        window: &mut Window,
        target: Option<(&Region, Extent)>,
        posting: Posting,
    ) {
        self.revoke(std::mem::take(&mut window.key));
        let queue = &mut self.queues[index];
        let outbound = &mut queue.outbound;
        if let Some(link) = queue.link.as_mut().filter(|_| posting.reported) {
            outbound.confirm_writes(link, false);
        }
        if let Some((region, extent)) = target {
            let connection = if window.for_endpoint {
                outbound.scope.connection
            } else {
                0
            };
            let extent = Extent {
                address: extent.address + region.displacement,
                ..extent
            };
            window.key = self.issuer.issue(
                self.common.board.keys(),
                Scope {
                    connection,
                    ..outbound.scope
                },
                extent,
                true,
            );
        }
        outbound.queue(posting, None, &[], 0);
        self.transmit(index);
    }

    /// On return only `overstays` can still be touching the key's memory.
    pub(super) fn revoke(&mut self, key: u32) {
        if key == 0 {
            return;
        }
        self.issuer.revoke(self.common.board.keys(), key);
        if self.shm_links == 0 {
            return;
        }
        // A visitor counts itself and then reads the key, so one of us sees the other.
        fence(Ordering::SeqCst);
        if self.common.board.front().visitors.load(Ordering::Acquire) != 0 {
            for (_, queue) in &self.queues {
                if let Some(Link::Shm(link)) = &queue.link {
                    self.overstays.extend(link.evict(Some(key)).map(Arc::new));
                }
            }
        }
        if !self.lenders.is_empty() {
            self.recall_loans(key);
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn remaining_overstays(&mut self) -> Vec<Arc<dyn Straggler>> {
        self.overstays.retain(|overstay| !overstay.has_ended());
        self.overstays.iter().map(|it| it.clone() as _).collect()
    }

    /// A transfer that is still to be copied from the key's memory breaks its connection.
    fn recall_loans(&mut self, key: u32) {
        let mut position = 0;
        while let Some(&index) = self.lenders.get(position) {
            let queue = &mut self.queues[index];
            let loans = &mut queue.outbound.loans;
            queue.is_lender = queue.link.as_mut().is_some_and(|link| {
                loans.forget_returned(link);
                !loans.is_empty()
            });
            if !queue.is_lender {
                self.lenders.swap_remove(position);
                continue;
            }
            position += 1;
            if loans.include(key) {
                self.halt(index, Halt::Found(Violation::LOCAL_FAULT));
                let outbound = &mut self.queues[index].outbound;
                if let Some(user) = outbound.oldest_using(key) {
                    outbound.fail_through(user, DAT_DTO_ERR_LOCAL_PROTECTION, &mut self.common);
                }
            }
        }
    }
}
