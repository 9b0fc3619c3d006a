//! Registering memory, which pins nothing, and taking it back.

use super::{
    Soft,
    keys::Scope,
    link::Link,
    message::{Halt, Violation},
};
use crate::{
    abi::*,
    transport::{Extent, Straggler, WrHeader},
};
use std::sync::{
    Arc,
    atomic::{Ordering, fence},
};

pub struct Mr {
    pub key: u32,
    /// Added to an address in a segment, it gives the real one.
    displacement: u64,
}

pub struct Mw {
    pub for_endpoint: bool,
    /// 0 when it is not bound.
    pub key: u32,
}

impl Soft {
    pub(super) fn register_region(&mut self, pd: u32, extent: Extent) -> Mr {
        let scope = Scope { pd, connection: 0 };
        Mr {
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
        mw: &mut Mw,
        target: Option<(&Mr, Extent)>,
        header: WrHeader,
    ) {
        self.revoke(std::mem::take(&mut mw.key));
        let qp = &mut self.qps[index];
        let outbound = &mut qp.outbound;
        if let Some(link) = qp.link.as_mut().filter(|_| header.reported) {
            outbound.confirm_writes(link, false);
        }
        if let Some((mr, extent)) = target {
            let connection = if mw.for_endpoint {
                outbound.scope.connection
            } else {
                0
            };
            let extent = Extent {
                address: extent.address + mr.displacement,
                ..extent
            };
            mw.key = self.issuer.issue(
                self.common.board.keys(),
                Scope {
                    connection,
                    ..outbound.scope
                },
                extent,
                true,
            );
        }
        outbound.enqueue(header, None, &[], 0);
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
            for (_, qp) in &self.qps {
                if let Some(Link::Shm(link)) = &qp.link {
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
            let qp = &mut self.qps[index];
            let loans = &mut qp.outbound.loans;
            qp.is_lender = qp.link.as_mut().is_some_and(|link| {
                loans.forget_returned(link);
                !loans.is_empty()
            });
            if !qp.is_lender {
                self.lenders.swap_remove(position);
                continue;
            }
            position += 1;
            if loans.include(key) {
                self.halt(index, Halt::Found(Violation::LOCAL_FAULT));
                let outbound = &mut self.qps[index].outbound;
                if let Some(user) = outbound.oldest_using(key) {
                    outbound.fail_through(user, DAT_DTO_ERR_LOCAL_PROTECTION, &mut self.common);
                }
            }
        }
    }
}
