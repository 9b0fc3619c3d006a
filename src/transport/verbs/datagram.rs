//! UD queue pairs, and address handles.

use super::{
    Verbs,
    owned::{Owned, Shared, blank},
    post::{list_of, without_gaps},
    qp::{Qp, Transition},
};
use crate::sys::rdma::ibv::{ibv_qp_attr_mask as Mask, ibv_qp_state::*, *};
use crate::{
    sys::NoCancel,
    transport::{ConnId, Destination, PostError, SendFlags, SendWr, Sge, WrHeader},
};
use std::{
    collections::{BTreeMap, btree_map::Entry},
    ffi::c_int,
    io,
    sync::{Arc, Mutex, PoisonError},
};

/// The reference's, for endpoints and for ucm alike.
const QKEY: u32 = 0x7865_4321;

/// The way to another port.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub port_num: u8,
    pub lid: u16,
    pub service_level: u8,
    pub global: Option<GlobalRoute>,
}

/// What goes in a global route header.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct GlobalRoute {
    pub gid: [u8; 16],
    pub source_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

impl Route {
    pub fn attributes(self) -> ibv_ah_attr {
        // SAFETY: the attributes are plain data.
        let mut attributes = unsafe { blank::<ibv_ah_attr>() };
        (attributes.port_num, attributes.dlid) = (self.port_num, self.lid);
        attributes.sl = self.service_level;
        if let Some(global) = self.global {
            let header = &mut attributes.grh;
            (header.dgid.raw, header.sgid_index) = (global.gid, global.source_index);
            (header.hop_limit, header.traffic_class) = (global.hop_limit, global.traffic_class);
            attributes.is_global = 1;
        }
        attributes
    }

    pub fn create_ah(self, pd: &Shared<ibv_pd>) -> io::Result<Shared<ibv_ah>> {
        // SAFETY: the handle is new, and needs only its domain.
        unsafe {
            let ah = ibv_create_ah(pd.raw(), &mut self.attributes());
            Owned::adopt(ah, ibv_destroy_ah, vec![pd.clone()]).map(Arc::new)
        }
    }
}

/// A PD's address handles. Peers on one port share one, which stays and so outlives its sends.
pub struct AhCache {
    pd: Shared<ibv_pd>,
    by_route: Mutex<BTreeMap<Route, Shared<ibv_ah>>>,
}

impl AhCache {
    pub fn new(pd: Shared<ibv_pd>) -> Arc<Self> {
        let by_route = Mutex::default();
        Arc::new(Self { pd, by_route })
    }

    fn get(&self, route: Route) -> io::Result<Shared<ibv_ah>> {
        let mut by_route = self.by_route.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(match by_route.entry(route) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(route.create_ah(&self.pd)?).clone(),
        })
    }
}

/// A step to `state` that sets, so far, nothing but that.
pub fn transition(state: ibv_qp_state::Type, mask: Mask) -> Transition {
    // SAFETY: the attributes are plain data.
    let mut attributes = unsafe { blank::<ibv_qp_attr>() };
    attributes.qp_state = state;
    (attributes, (Mask::IBV_QP_STATE | mask).0 as c_int)
}

/// Takes a new UD queue pair to RTS, on the port and partition that `to_init` gives the others.
pub fn ready_for_datagrams(qp: &Owned<ibv_qp>, (like, _): &Transition) -> io::Result<()> {
    let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_QKEY;
    let mut to_init = transition(IBV_QPS_INIT, mask);
    (to_init.0.port_num, to_init.0.pkey_index) = (like.port_num, like.pkey_index);
    to_init.0.qkey = QKEY;
    qp.modify(&to_init)?;
    qp.modify(&transition(IBV_QPS_RTR, Mask(0)))?;
    qp.modify(&transition(IBV_QPS_RTS, Mask::IBV_QP_SQ_PSN))
}

/// A send of `segments`, which with `ah` must outlive its post.
pub fn datagram_wr(ah: &Owned<ibv_ah>, qp_num: u32, segments: &[Sge]) -> ibv_send_wr {
    // SAFETY: a work request is plain data.
    let mut wr = unsafe { blank::<ibv_send_wr>() };
    wr.opcode = ibv_wr_opcode::IBV_WR_SEND;
    (wr.sg_list, wr.num_sge) = (list_of(segments), segments.len() as c_int);
    wr.wr.ud = ud_t {
        ah: ah.raw(),
        remote_qpn: qp_num,
        remote_qkey: QKEY,
    };
    wr
}

impl Verbs {
    pub(super) fn create_ah(&mut self, qp_num: u32, name: ConnId, route: Route) -> io::Result<()> {
        let state = self.qps.get(&qp_num).ok_or(io::ErrorKind::NotFound)?;
        self.ahs.insert(name, state.ahs.get(route)?);
        Ok(())
    }

    /// A send that has failed stops a UD queue pair's others, until it is told to go on.
    pub(super) fn resume_datagrams(&self, qp: &Owned<ibv_qp>) {
        if let Err(error) = qp.modify(&transition(IBV_QPS_RTS, Mask(0))) {
            log::debug!(target: "util", "QP {} of {} has stopped: {error}", qp.qp_num, self.device);
        }
    }

    #[inline(never)]
    pub(super) fn post_datagram(
        &self,
        qp: &Qp,
        to: Destination,
        request: &SendWr<'_>,
    ) -> Result<(), PostError> {
        let ah = self.ahs.get(&to.ah);
        let ah = ah.ok_or(PostError::Driver(libc::EINVAL))?;
        let segments = without_gaps(request.segments);
        let mut wr = datagram_wr(ah, to.qp_num, &segments);
        if segments.len() == 1 && request.length <= self.inline_limit(qp) {
            wr.send_flags = ibv_send_flags::IBV_SEND_INLINE.0;
        }
        // Verbs allows a fence only on a reliable connection.
        let mut header = WrHeader {
            flags: request.header.flags - SendFlags::FENCE,
            ..request.header
        };
        // Any may be the last, and `await_datagrams` needs its completion.
        if self.device.quirks.sends_late {
            header.flags |= SendFlags::SIGNALED;
        }
        let _no_cancel = qp.posts_through_kernel.then(NoCancel::begin);
        (qp.post_prepared(wr, header))
            .map_err(|error| PostError::Driver(error.raw_os_error().unwrap_or(0)))
    }
}
