//! InfiniBand, RoCE and iWARP, through libibverbs and librdmacm. See `docs/verbs.md`.
//!
//! On the wire it is the reference's cma provider.

mod async_events;
mod cm;
mod cq;
mod device;
mod flush;
mod mr;
mod mw;
mod owned;
mod poll;
mod post;
mod qp;
mod qp_state;
mod receipts;
mod soft_iwarp;
mod srq;
mod tuning;

use super::*;
use crate::host;
use cm::rdma::id::{EventChannel, Id, IdToken};
use cm::rdma::passive::{Incoming, Listener};
use cq::{CqSet, CqSetRef};
use device::{Device, opening_failed};
use mr::{Mr, Pd};
use mw::Mw;
use owned::Shared;
use poll::WcBuffer;
use qp::Qp;
use qp_state::{QpState, Role};
use slab::Slab;
use srq::Srq;
use std::collections::{BTreeMap, VecDeque};
use tuning::Tuning;

// The control descriptors.
const CONNECTIONS: u64 = 0;
const ASYNC_EVENTS: u64 = 1;
const DIALLED: u64 = 2;

pub struct Verbs {
    wcs: WcBuffer,
    /// All ones, or 0 while no message may go inline.
    inline_mask: u32,
    /// What makes a poll more than one call: each completion queue beyond a dispatcher's first,
    /// and iWARP.
    complications: usize,
    notices: VecDeque<Notice<Incoming>>,

    roles: BTreeMap<IdToken, Role>,
    last_token: IdToken,
    /// By queue pair number.
    qps: BTreeMap<u32, QpState>,
    /// The owners of shared queues, by address.
    srqs: BTreeMap<usize, usize>,
    cq_sets: Slab<CqSet>,
    /// Verbs wants a completion queue for both sides of every pair.
    unused_sides: Option<CqSetRef>,
    /// The dispatchers that rest, and until when.
    resting: Vec<usize>,
    rest_ends: Option<Instant>,
    zero_based_regions: usize,
    dialler: Option<cm::rdma::active::Dialler>,
    posts_through_kernel: bool,

    comp_channel: Shared<rdma_sys::ibv_comp_channel>,
    device: Device,
    /// The device has failed, or has been removed.
    gone: bool,
    /// Bound to the adapter's address: it finds the device, and hears of its removal.
    anchor: Id,
    channel: EventChannel,
    tuning: Tuning,
    reactor: Arc<Reactor>,
}

fn anchor(channel: &EventChannel, address: SocketAddr) -> Result<Id> {
    let bound = channel
        .create_id(0)
        .and_then(|id| id.bind(address).map(|()| id));
    bound.map_err(|error| opening_failed(&format!("bind rdma_cm to {}", address.ip()), error))
}

impl Transport for Verbs {
    const INDEX: u32 = 0;
    const POSTS_MAKE_PROGRESS: bool = false;
    const SPIN: Duration = Duration::from_micros(10);
    const REGISTRATION: Option<RegistrationOf<Mr>> = Some(Mr::registration);

    type Pd = Pd;
    type Mr = Mr;
    type Mw = Mw;
    type Cq = CqSetRef;
    type Srq = Srq;
    type Qp = Qp;
    type Listener = Listener;
    type Incoming = Incoming;

    fn open(adapter: &Adapter, reactor: Arc<Reactor>) -> Result<(Self, Description)> {
        let place = host::verbs_port(adapter.device.as_deref(), adapter.port)?;
        let tuning = Tuning::from_environment();
        device::make_fork_safe();
        let channel = EventChannel::new().map_err(|error| opening_failed("open rdma_cm", error))?;
        let anchor = anchor(&channel, place.address)?;
        let device = Device::open(&anchor, place)?;
        let notify = || {
            let comp_channel = poll::open_channel(&device.context)?;
            let control = reactor.control();
            control.add(channel.descriptor(), CONNECTIONS, Readiness::IN)?;
            control.add(device.context.descriptor(), ASYNC_EVENTS, Readiness::IN)?;
            reactor.set_data(comp_channel.descriptor())?;
            Ok(comp_channel)
        };
        let comp_channel = notify().map_err(|error| opening_failed("watch the device", error))?;
        let description = device.describe(&tuning);
        let verbs = Self {
            wcs: WcBuffer::new(),
            inline_mask: u32::MAX,
            complications: device.iwarp.into(),
            notices: VecDeque::new(),
            roles: BTreeMap::new(),
            last_token: 0,
            qps: BTreeMap::new(),
            srqs: BTreeMap::new(),
            cq_sets: Slab::new(),
            unused_sides: None,
            resting: Vec::new(),
            rest_ends: None,
            zero_based_regions: 0,
            dialler: None,
            posts_through_kernel: device.posts_through_kernel(),
            comp_channel,
            device,
            gone: false,
            anchor,
            channel,
            tuning,
            reactor,
        };
        Ok((verbs, description))
    }

    fn alloc_pd(&mut self) -> Result<Pd> {
        self.allocate_pd()
    }

    fn dealloc_pd(&mut self, _zone: Pd) {}

    fn reg_mr(&mut self, pd: &Pd, extent: Extent) -> Result<(Mr, u32, u32)> {
        self.pin(pd, extent)
    }

    fn dereg_mr(&mut self, mr: Mr) {
        self.unpin(mr);
    }

    fn alloc_mw(&mut self, pd: &Pd, for_endpoint: bool) -> Result<Mw> {
        self.allocate_window(pd, for_endpoint)
    }

    fn bind_mw(
        &mut self,
        qp: &mut Qp,
        mw: &mut Mw,
        target: Option<(&Mr, Extent)>,
        header: WrHeader,
    ) -> Result<u32> {
        self.post_bind(qp, mw, target, header)
    }

    fn invalidate_mw(&mut self, mw: &mut Mw) {
        mw.revoke();
    }

    fn dealloc_mw(&mut self, _window: Mw) {}

    fn create_cq(&mut self, context: usize, depth: u32) -> Result<CqSetRef> {
        self.create_cq_set(Some(context), depth)
    }

    fn destroy_cq(&mut self, set: CqSetRef) {
        self.destroy_cq_set(set);
    }

    fn create_srq(&mut self, context: usize, pd: &Pd, depth: Depth) -> Result<Srq> {
        self.create_shared(context, pd, depth)
    }

    fn grow_srq(&mut self, srq: &mut Srq, posts: u32) -> Result<()> {
        self.grow_shared(srq, posts)
    }

    fn arm_srq(&mut self, srq: &mut Srq, mark: u32) -> Result<()> {
        srq.arm(mark)
    }

    #[inline(always)]
    fn post_srq_recv(
        &mut self,
        srq: &mut Srq,
        wr_id: WrId,
        segments: &[Sge],
    ) -> Result<(), PostError> {
        self.device
            .with_scatter_list(segments, move |list| srq.receive(wr_id, list))
    }

    fn destroy_srq(&mut self, srq: Srq) {
        self.destroy_shared(srq);
    }

    fn create_qp(&mut self, attr: QpInitAttr<'_, Self>) -> Result<(Qp, u32)> {
        let qp = self.create_rc_qp(&attr)?;
        let depth = qp.depth;
        Ok((qp, depth))
    }

    fn qp_num(&self, qp: &Qp) -> u32 {
        qp.qp_num
    }

    #[inline(always)]
    fn post_send(&mut self, qp: &mut Qp, request: SendWr<'_>) -> Result<Posted, PostError> {
        match self.device.iwarp {
            true => self.post_on_iwarp(qp, &{ request })?,
            false => qp.post(request, self.inline_limit(qp))?,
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

    fn stop(&mut self, qp: &mut Qp, last_wr: Option<LastWr>) {
        self.stop_link(qp, last_wr);
    }

    fn destroy_qp(&mut self, qp: Qp) {
        self.destroy_rc_qp(qp);
    }

    fn listen(&mut self, context: usize, port: u16) -> Result<(Listener, u16)> {
        self.start_listening(context, port)
    }

    fn stop_listening(&mut self, listener: Listener) {
        self.end_listening(listener);
    }

    fn connect(
        &mut self,
        qp: &mut Qp,
        peer: SocketAddr,
        private_data: &[u8],
        reads: ReadDepths,
    ) -> Result<()> {
        self.attempt(qp, peer, private_data, reads)
    }

    fn accept(&mut self, qp: &mut Qp, incoming: Incoming, private_data: &[u8]) {
        self.accept_request(qp, incoming, private_data);
    }

    fn reject(&mut self, incoming: Incoming, private_data: Option<&[u8]>) {
        self.reject_request(incoming, private_data);
    }

    fn finish(&mut self, qp: &mut Qp, last_wr: Option<LastWr>) {
        self.finish_link(qp, last_wr);
    }

    #[inline(always)]
    fn poll_cq(&mut self, set: &CqSetRef) -> Polled {
        self.poll_batch(set)
    }

    fn req_notify(&mut self, set: CqSetRef, notify: Notify) {
        self.set_notify(set, notify);
    }

    /// The device makes progress by itself.
    fn stop_polling(&mut self) {}

    fn serve_data(&mut self) {
        self.serve_comp_channel();
    }

    fn serve_control(&mut self, token: u64, _readiness: Readiness) {
        match token {
            CONNECTIONS => self.serve_connections(),
            ASYNC_EVENTS => self.serve_device(),
            _ => self.serve_dialler(),
        }
    }

    fn serve_timers(&mut self, now: Instant) {
        self.end_overdue(now);
        self.end_rests(now);
    }

    #[inline(always)]
    fn next_wc(&mut self) -> Option<Wc> {
        self.take_completion()
    }

    #[inline(always)]
    fn sole_completion(&self) -> Option<Wc> {
        self.peek_sole_completion()
    }

    #[inline(always)]
    fn skip_sole_completion(&mut self) {
        self.forget_sole_completion();
    }

    #[inline(always)]
    fn next_notice(&mut self) -> Option<Notice<Incoming>> {
        self.notices.pop_front()
    }
}
