//! Registering memory, which pins nothing, and taking it back.

use super::{
    Soft,
    keys::Scope,
    link::Link,
    message::{CloseReason, TerminateCode},
};
use crate::{
    abi::*,
    error::Result,
    transport::{Extent, LateCopy, MrOps, MwOps, Pinning, SendFlags, WrHeader},
};
use std::sync::{
    Arc,
    atomic::{Ordering, fence},
};

pub struct Mr {
    key: u32,
    /// Added to an address in a segment, it gives the real one.
    displacement: u64,
}

pub struct PendingMr {
    pd: u32,
    extent: Extent,
}

impl Pinning for PendingMr {}

pub struct Mw {
    for_endpoint: bool,
    /// 0 when it is not bound.
    key: u32,
}

impl MrOps for Soft {
    type Pd = u32;
    type Mr = Mr;
    type Pinning = PendingMr;

    fn alloc_pd(&mut self) -> Result<u32> {
        Ok(self.new_name())
    }

    fn begin_mr(&self, &pd: &u32, extent: Extent) -> Result<PendingMr> {
        Ok(PendingMr { pd, extent })
    }

    fn reg_mr(&mut self, PendingMr { pd, extent }: PendingMr) -> Result<(Mr, u32, u32)> {
        let (keys, scope) = (
            self.common.shared_segment.keys(),
            Scope { pd, connection: 0 },
        );
        let key = self.issuer.issue(keys, scope, extent, false);
        let displacement = if extent.zero_based { extent.address } else { 0 };
        Ok((Mr { key, displacement }, key, key))
    }

    fn dereg_mr(&mut self, mr: Mr) {
        self.revoke(mr.key);
    }

    #[inline(always)]
    fn late_copies(&mut self) -> Option<Vec<Arc<dyn LateCopy>>> {
        (!self.late_copies.is_empty()).then(|| self.remaining_late_copies())
    }
}

impl MwOps for Soft {
    type Mw = Mw;

    fn alloc_mw(&mut self, _: &u32, for_endpoint: bool) -> Result<Mw> {
        Ok(Mw {
            for_endpoint,
            key: 0,
        })
    }

    /// The key works at once. Only its completion waits its turn.
    fn bind_mw(
        &mut self,
        &mut index: &mut usize,
        mw: &mut Mw,
        target: Option<(&Mr, Extent)>,
        header: WrHeader,
    ) -> Result<u32> {
        self.invalidate_mw(mw);
        let qp = &mut self.qps[index];
        let outbound = &mut qp.outbound;
        if let Some(link) = qp.link.as_mut().filter(|_| header.has(SendFlags::REPORTED)) {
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
        self.settle();
        Ok(mw.key)
    }

    fn invalidate_mw(&mut self, mw: &mut Mw) {
        self.revoke(std::mem::take(&mut mw.key));
    }
}

impl Soft {
    /// On return only `late_copies` can still be touching the key's memory.
    pub(super) fn revoke(&mut self, key: u32) {
        if key == 0 {
            return;
        }
        self.issuer.revoke(self.common.shared_segment.keys(), key);
        if self.doorbell_links == 0 {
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
            for (_, qp) in self.qps.iter() {
                if let Some(link) = &qp.link {
                    self.late_copies
                        .extend(link.cancel_peer_copy(key).map(Arc::new));
                }
            }
        }
        if !self.rendezvous_qps.is_empty() {
            self.cancel_rendezvous(key);
        }
    }

    #[cold]
    #[inline(never)]
    fn remaining_late_copies(&mut self) -> Vec<Arc<dyn LateCopy>> {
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
