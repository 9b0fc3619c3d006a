//! Queue pairs.

use super::{
    Verbs,
    cq::Reservation,
    datagram::transition,
    device::{Device, SPARE_REQUESTS},
    owned::{Borrowed, Owned, Shared, blank, check},
    post::{PostRecv, PostSend},
    qp_state::{QpState, Stage},
    read_order::ReadOrder,
    receipts::HeldWrites,
    soft_iwarp,
};
use crate::sys::rdma::ibv::*;
use crate::{
    abi::DAT_RESOURCE_TEP,
    error::{Error, Result},
    transport::{
        ConnId, LastWr, Opcode, PostError, Posted, QpInitAttr, QpOps, QpType, SendWr, Sge, WqType,
        WrId,
    },
};
use std::{cell::Cell, ffi::c_int, io, sync::Arc};

/// What posting needs. The rest is in the `QpState` of the same number.
pub struct Qp {
    pub(super) raw: Borrowed<ibv_qp>,
    pub(super) post_send: PostSend,
    pub(super) posts_through_kernel: bool,
    pub(super) post_receive: PostRecv<ibv_qp>,
    pub(super) handle: Shared<ibv_qp>,
    /// Its device is not `is_complicated`.
    is_plain: bool,
    pub(super) qp_num: u32,
    pub(super) qp_type: QpType,
    /// The longest message that it can send inline.
    pub(super) inline_bytes: u32,
    /// The driver has refused a request because the connection had ended.
    pub(super) has_dropped: Cell<bool>,
    /// For requests, and for receives.
    room: [Reservation; 2],
}

impl Qp {
    pub(super) fn cq_sets(&self) -> impl Iterator<Item = usize> {
        self.room.iter().map(|side| side.key)
    }
}

impl Owned<ibv_qp> {
    pub fn modify(&self, (attributes, mask): &Transition) -> io::Result<()> {
        // SAFETY: the pair is alive, and the attributes are plain data, of which it gets a copy.
        check(unsafe { ibv_modify_qp(self.raw(), &mut std::ptr::read(attributes), *mask) })
    }

    /// Whether it has failed, or its connection is closing.
    pub fn has_stopped(&self) -> bool {
        use ibv_qp_state::*;
        let mask = ibv_qp_attr_mask::IBV_QP_STATE.0 as c_int;
        // SAFETY: the pair is alive, and the attributes are plain data.
        unsafe {
            let (mut attributes, mut initial) = (blank::<ibv_qp_attr>(), blank());
            ibv_query_qp(self.raw(), &mut attributes, mask, &mut initial) == 0
                && [IBV_QPS_SQD, IBV_QPS_SQE, IBV_QPS_ERR].contains(&attributes.qp_state)
        }
    }

    /// Ends all work on the pair, which then flushes what is left.
    pub fn set_error_state(&self) -> io::Result<()> {
        self.modify(&transition(ibv_qp_state::IBV_QPS_ERR, ibv_qp_attr_mask(0)))
    }
}

/// The attributes, and their mask, that take a queue pair to another state.
pub type Transition = (ibv_qp_attr, c_int);

/// Takes a new RC queue pair to INIT, with every right that the device can give a peer.
pub fn to_init(device: &Device, pkey_index: u16) -> Transition {
    use {ibv_access_flags as Flags, ibv_qp_attr_mask as Mask};
    let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
    let (mut init, mask) = transition(ibv_qp_state::IBV_QPS_INIT, mask);
    (init.port_num, init.pkey_index) = (device.port_num, pkey_index);
    init.qp_access_flags = (Flags::IBV_ACCESS_REMOTE_WRITE | Flags::IBV_ACCESS_REMOTE_READ).0
        | (Flags::IBV_ACCESS_REMOTE_ATOMIC.0 * u32::from(device.has_atomics()));
    (init, mask)
}

impl QpOps for Verbs {
    const POSTS_MAKE_PROGRESS: bool = false;

    type Qp = Qp;

    fn create_qp(&mut self, attr: QpInitAttr<'_, Self>) -> Result<(Qp, u32)> {
        let operations = &self.device.context.ops;
        let (Some(post_send), Some(post_receive)) = (operations.post_send, operations.post_recv)
        else {
            return Err(Error::unsupported("the device's driver cannot post work"));
        };
        let post_send = match self.device.quirks.raises_sigpipe {
            true => soft_iwarp::post_send,
            false => post_send,
        };
        let tracked = u32::from(self.device.quirks.tracks_reads()) * (attr.requests.posts + 1);
        let spare_requests = match self.device.has_endpoint_mws {
            true => SPARE_REQUESTS,
            false => 3,
        };
        let capacity = ibv_qp_cap {
            max_send_wr: attr.requests.posts + spare_requests,
            max_recv_wr: attr.srq.map_or(attr.receives.posts, |_| 0),
            max_send_sge: attr.requests.segments,
            max_recv_sge: attr.srq.map_or(attr.receives.segments, |_| 0),
            max_inline_data: self.tuning.inline_bytes,
        };
        let requests = self.reserve(attr.send_cq, capacity.max_send_wr, None)?;
        let receives = self.reserve(attr.recv_cq, capacity.max_recv_wr, attr.srq);
        let receives = receives.inspect_err(|_| self.release(requests.0))?;
        let room = [requests.0, receives.0];
        let handle = self.allocate_qp(&attr, capacity, [requests.1, receives.1]);
        let (handle, granted) = handle.map_err(|error| {
            room.into_iter().for_each(|side| self.release(side));
            self.device.refused("a queue pair", DAT_RESOURCE_TEP, error)
        })?;
        let handle = Arc::new(handle);
        let state = QpState {
            context: attr.context,
            handle: handle.clone(),
            cq_sets: room.map(|side| side.key),
            conn: ConnId::default(),
            is_in_error: None,
            stage: Stage::Unconnected,
            requests_finished: false,
            has_failed: false,
            is_marked: false,
            last_wqe_reached: false,
            is_probed: false,
            read_order: ReadOrder::new(tracked),
            post_send,
            receipts: HeldWrites::default(),
            scratch: attr.pd.scratch.clone(),
            ahs: attr.pd.ahs.clone(),
        };
        self.qps.insert(handle.qp_num, state);
        let qp = Qp {
            raw: Borrowed(handle.raw()),
            post_send,
            posts_through_kernel: self.device.quirks.posts_through_kernel,
            post_receive,
            is_plain: !self.is_complicated,
            qp_num: handle.qp_num,
            qp_type: attr.qp_type,
            inline_bytes: granted.max_inline_data,
            has_dropped: Cell::new(false),
            handle,
            room,
        };
        Ok((qp, granted.max_send_wr - spare_requests))
    }

    fn qp_num(&self, qp: &Qp) -> u32 {
        qp.qp_num
    }

    #[inline(always)]
    fn post_send(&mut self, qp: &mut Qp, request: SendWr<'_>) -> Result<Posted, PostError> {
        match (request.opcode, self.is_complicated) {
            (Opcode::Datagram(to), _) => self.post_datagram(qp, to, &{ request })?,
            (_, true) => self.post_with_care(qp, &{ request })?,
            (_, false) => qp.post(request, self.inline_limit(qp))?,
        }
        Ok(Posted::Queued)
    }

    #[inline(always)]
    fn post_recv(&mut self, qp: &mut Qp, wr_id: WrId, segments: &[Sge]) -> Result<(), PostError> {
        self.device.with_scatter_list(
            segments,
            #[inline(always)]
            move |list| qp.receive(wr_id, list),
        )
    }

    fn is_plain(qp: &Qp) -> bool {
        qp.is_plain
    }

    #[inline(always)]
    fn post_plain_send(&mut self, qp: &mut Qp, request: SendWr<'_>) -> Result<Posted, PostError> {
        qp.try_post(request, self.inline_limit(qp))?;
        Ok(Posted::Queued)
    }

    #[inline(always)]
    fn post_plain_recv(
        &mut self,
        qp: &mut Qp,
        wr_id: WrId,
        segments: &[Sge],
    ) -> Result<(), PostError> {
        qp.receive(wr_id, segments)
    }

    fn excuses(&mut self, qp: &mut Qp, side: WqType, error: PostError) -> bool {
        qp.excuses(side, error)
    }

    fn flush(&mut self, qp: &mut Qp, last_wr: Option<LastWr>, last_recv: Option<WrId>) {
        self.take_last_wcs(qp, last_wr, last_recv);
    }

    fn destroy_qp(&mut self, qp: Qp) {
        qp.room.into_iter().for_each(|side| self.release(side));
    }

    fn destroy_ah(&mut self, ah: ConnId) {
        self.ahs.remove(&ah);
    }
}
