//! Shared receive queues.

use super::{
    Verbs,
    mr::Pd,
    owned::{Owned, Shared, check},
    post::PostRecv,
};
use crate::sys::rdma::ibv::*;
use crate::{
    abi::DAT_RESOURCE_SRQ,
    error::{Error, Result},
    transport::{AsyncEvent::*, Depth, PostError, Sge, SrqOps, TransportEvent, WrId},
};
use ibv_srq_attr_mask as Mask;
use std::{ffi::c_int, io, ptr::null_mut, sync::Arc};

pub struct Srq {
    pub(super) handle: Shared<ibv_srq>,
    pub(super) post_receive: PostRecv<ibv_srq>,
    pub(super) context: usize,
    /// What the device gave, which may be more than was asked for.
    pub(super) posts: u32,
}

impl Srq {
    fn modify(&self, mask: Mask, max_wr: u32, srq_limit: u32) -> io::Result<()> {
        let mut attributes = ibv_srq_attr {
            max_wr,
            max_sge: 0,
            srq_limit,
        };
        // SAFETY: the queue is alive.
        check(unsafe { ibv_modify_srq(self.handle.raw(), &mut attributes, mask.0 as c_int) })
    }
}

impl SrqOps for Verbs {
    type Srq = Srq;

    fn create_srq(&mut self, context: usize, pd: &Pd, depth: Depth) -> Result<Srq> {
        let lacking = || Error::unsupported(format_args!("{} has no SRQs", self.device));
        let post_receive = self.device.context.ops.post_srq_recv.ok_or_else(lacking)?;
        let mut attributes = ibv_srq_init_attr {
            srq_context: null_mut(),
            attr: ibv_srq_attr {
                max_wr: depth.posts,
                max_sge: depth.segments,
                srq_limit: 0,
            },
        };
        // SAFETY: the queue is new, and needs only its domain.
        let handle = unsafe {
            let handle = ibv_create_srq(pd.handle.raw(), &mut attributes);
            Owned::adopt(handle, ibv_destroy_srq, vec![pd.handle.clone()])
        };
        let object = "a shared receive queue";
        let handle =
            handle.map_err(|error| self.device.refused(object, DAT_RESOURCE_SRQ, error))?;
        self.srqs.insert(handle.raw().addr(), context);
        Ok(Srq {
            handle: Arc::new(handle),
            post_receive,
            context,
            posts: attributes.attr.max_wr.max(depth.posts),
        })
    }

    fn grow_srq(&mut self, srq: &mut Srq, posts: u32) -> Result<()> {
        if posts <= srq.posts {
            return Ok(());
        }
        let cannot = |verbs: &Self, error: io::Error| match error.raw_os_error() {
            Some(libc::ENOMEM) => verbs
                .device
                .refused("a larger SRQ", DAT_RESOURCE_SRQ, error),
            _ => Error::unsupported(format_args!(
                "{} cannot grow a shared receive queue: {error}; create it at its full size",
                verbs.device
            )),
        };
        self.make_room_for_srq(srq.context, posts)?;
        let grown = srq.modify(Mask::IBV_SRQ_MAX_WR, posts, 0);
        grown.map_err(|error| cannot(self, error))?;
        srq.posts = posts;
        Ok(())
    }

    fn arm_srq(&mut self, srq: &mut Srq, mark: u32) -> Result<()> {
        let armed = srq.modify(Mask::IBV_SRQ_LIMIT, 0, mark);
        armed.map_err(|error| Error::system("set the watermark of a shared receive queue", error))
    }

    #[inline(always)]
    fn post_srq_recv(
        &mut self,
        srq: &mut Srq,
        wr_id: WrId,
        segments: &[Sge],
    ) -> Result<(), PostError> {
        self.device.with_scatter_list(
            segments,
            #[inline(always)]
            move |list| srq.receive(wr_id, list),
        )
    }

    fn destroy_srq(&mut self, srq: Srq) {
        self.srqs.remove(&srq.handle.raw().addr());
        self.events.retain(|event| match event {
            TransportEvent::Async(SrqLimitReached(it) | SrqFailed(it, _)) => *it != srq.context,
            _ => true,
        });
    }
}
