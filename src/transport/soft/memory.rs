//! Registering memory, which pins nothing, and taking it back.

use super::{
    Soft,
    keys::Scope,
    link::Link,
    message::{CloseReason, TerminateCode},
};
use crate::{
    abi::*,
    transport::{Extent, LateCopy, WrHeader},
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
                .issue(self.common.shared_segment.keys(), scope, extent, false),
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
                self.common.shared_segment.keys(),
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

    /// On return only `late_copies` can still be touching the key's memory.
    pub(super) fn revoke(&mut self, key: u32) {
        if key == 0 {
            return;
        }
        self.issuer.revoke(self.common.shared_segment.keys(), key);
        if self.shm_links == 0 {
            return;
        }
        // A peer counts its copy and then reads the key, so one of us sees the other.
        fence(Ordering::SeqCst);
        if self
            .common
            .shared_segment
            .front()
            .vm_copies
            .load(Ordering::Acquire)
            != 0
        {
            for (_, qp) in &self.qps {
                if let Some(Link::Shm(link)) = &qp.link {
                    self.late_copies
                        .extend(link.cancel_vm_copy(Some(key)).map(Arc::new));
                }
            }
        }
        if !self.rendezvous_qps.is_empty() {
            self.cancel_rendezvous(key);
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn remaining_late_copies(&mut self) -> Vec<Arc<dyn LateCopy>> {
        self.late_copies.retain(|late_copy| !late_copy.has_ended());
        self.late_copies.iter().map(|it| it.clone() as _).collect()
    }

    /// A transfer that is still to be copied from the key's memory breaks its connection.
    fn cancel_rendezvous(&mut self, key: u32) {
        let mut position = 0;
        while let Some(&index) = self.rendezvous_qps.get(position) {
            let qp = &mut self.qps[index];
            let rendezvous = &mut qp.outbound.rendezvous;
            qp.has_rendezvous = qp.link.as_mut().is_some_and(|link| {
                rendezvous.forget_copied(link);
                !rendezvous.is_empty()
            });
            if !qp.has_rendezvous {
                self.rendezvous_qps.swap_remove(position);
                continue;
            }
            position += 1;
            if rendezvous.include(key) {
                self.close_for(index, CloseReason::Found(TerminateCode::LOCAL_FAULT));
                let outbound = &mut self.qps[index].outbound;
                if let Some(user) = outbound.oldest_using(key) {
                    outbound.fail_through(user, DAT_DTO_ERR_LOCAL_PROTECTION, &mut self.common);
                }
            }
        }
    }
}
