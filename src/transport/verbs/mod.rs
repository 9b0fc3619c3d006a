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
use cm::rdma::id::{Channel, Id, Token};
use cm::rdma::passive::{Incoming, Listener};
use cq::{Completions, Dispatcher};
use device::{Device, opening_failed};
use mr::{Region, Zone};
use mw::Window;
use owned::Handle;
use poll::Harvest;
use qp::Queue;
use qp_state::{Link, Role};
use slab::Slab;
use srq::SharedQueue;
use std::collections::{BTreeMap, VecDeque};
use tuning::Tuning;

// The control descriptors.
const CONNECTIONS: u64 = 0;
const INCIDENTS: u64 = 1;
const DIALLED: u64 = 2;

pub struct Verbs {
    polled: Harvest,
    /// All ones, or 0 while no message may go inline.
    inline_mask: u32,
    /// What makes a poll more than one call: each completion queue beyond a dispatcher's first,
    /// and iWARP.
    complications: usize,
    notices: VecDeque<Notice<Incoming>>,

    roles: BTreeMap<Token, Role>,
    last_token: Token,
    /// By queue pair number.
    links: BTreeMap<u32, Link>,
    /// The owners of shared queues, by address.
    shared_queues: BTreeMap<usize, usize>,
    dispatchers: Slab<Dispatcher>,
    /// Verbs wants a completion queue for both sides of every pair.
    unused_sides: Option<Completions>,
    /// The dispatchers that rest, and until when.
    resting: Vec<usize>,
    rest_ends: Option<Instant>,
    zero_based_regions: usize,
    dialler: Option<cm::rdma::active::Dialler>,
    posts_through_kernel: bool,

    announcements: Handle<rdma_sys::ibv_comp_channel>,
    device: Device,
    /// The device has failed, or has been removed.
    gone: bool,
    /// Bound to the adapter's address: it finds the device, and hears of its removal.
    anchor: Id,
    channel: Channel,
    tuning: Tuning,
    reactor: Arc<Reactor>,
}

fn anchor(channel: &Channel, address: SocketAddr) -> Result<Id> {
    let bound = channel
        .create_id(0)
        .and_then(|id| id.bind(address).map(|()| id));
    bound.map_err(|error| opening_failed(&format!("bind rdma_cm to {}", address.ip()), error))
}

impl Transport for Verbs {
    const INDEX: u32 = 0;
    const POSTS_MAKE_PROGRESS: bool = false;
    const SPIN: Duration = Duration::from_micros(10);
    const REGISTRATION: Option<RegistrationOf<Region>> = Some(Region::registration);

    type Zone = Zone;
    type Region = Region;
    type Window = Window;
    type Completions = Completions;
    type SharedQueue = SharedQueue;
    type Queue = Queue;
    type Listener = Listener;
    type Incoming = Incoming;

    fn open(adapter: &Adapter, reactor: Arc<Reactor>) -> Result<(Self, Description)> {
        let place = host::verbs_port(adapter.device.as_deref(), adapter.port)?;
        let tuning = Tuning::from_environment();
        device::make_fork_safe();
        let channel = Channel::new().map_err(|error| opening_failed("open rdma_cm", error))?;
        let anchor = anchor(&channel, place.address)?;
        let device = Device::open(&anchor, place)?;
        let watch = || {
            let announcements = poll::open_channel(&device.context)?;
            let control = reactor.control();
            control.add(channel.descriptor(), CONNECTIONS, Readiness::IN)?;
            control.add(device.context.descriptor(), INCIDENTS, Readiness::IN)?;
            reactor.set_data(announcements.descriptor())?;
            Ok(announcements)
        };
        let announcements = watch().map_err(|error| opening_failed("watch the device", error))?;
        let description = device.describe(&tuning);
        let verbs = Self {
            polled: Harvest::new(),
            inline_mask: u32::MAX,
            complications: device.iwarp.into(),
            notices: VecDeque::new(),
            roles: BTreeMap::new(),
            last_token: 0,
            links: BTreeMap::new(),
            shared_queues: BTreeMap::new(),
            dispatchers: Slab::new(),
            unused_sides: None,
            resting: Vec::new(),
            rest_ends: None,
            zero_based_regions: 0,
            dialler: None,
            posts_through_kernel: device.posts_through_kernel(),
            announcements,
            device,
            gone: false,
            anchor,
            channel,
            tuning,
            reactor,
        };
        Ok((verbs, description))
    }

    fn create_zone(&mut self) -> Result<Zone> {
        self.allocate_zone()
    }

    fn destroy_zone(&mut self, _zone: Zone) {}

    fn register(&mut self, zone: &Zone, extent: Extent) -> Result<(Region, u32, u32)> {
        self.pin(zone, extent)
    }

    fn deregister(&mut self, region: Region) {
        self.unpin(region);
    }

    fn create_window(&mut self, zone: &Zone, for_endpoint: bool) -> Result<Window> {
        self.allocate_window(zone, for_endpoint)
    }

    fn bind_window(
        &mut self,
        queue: &mut Queue,
        window: &mut Window,
        target: Option<(&Region, Extent)>,
        posting: Posting,
    ) -> Result<u32> {
        self.post_bind(queue, window, target, posting)
    }

    fn forget_binding(&mut self, window: &mut Window) {
        window.revoke();
    }

    fn destroy_window(&mut self, _window: Window) {}

    fn create_completions(&mut self, owner: usize, depth: u32) -> Result<Completions> {
        self.create_dispatcher(Some(owner), depth)
    }

    fn destroy_completions(&mut self, completions: Completions) {
        self.destroy_dispatcher(completions);
    }

    fn create_shared_queue(
        &mut self,
        owner: usize,
        zone: &Zone,
        depth: Depth,
    ) -> Result<SharedQueue> {
        self.create_shared(owner, zone, depth)
    }

    fn grow_shared_queue(&mut self, shared: &mut SharedQueue, posts: u32) -> Result<()> {
        self.grow_shared(shared, posts)
    }

    fn arm_low_watermark(&mut self, shared: &mut SharedQueue, mark: u32) -> Result<()> {
        shared.arm(mark)
    }

    #[inline(always)]
    fn post_shared_receive(
        &mut self,
        shared: &mut SharedQueue,
        tag: Tag,
        segments: &[Segment],
    ) -> Result<(), Refusal> {
        self.device
            .with_scatter_list(segments, move |list| shared.receive(tag, list))
    }

    fn destroy_shared_queue(&mut self, shared: SharedQueue) {
        self.destroy_shared(shared);
    }

    fn create_queue(&mut self, plan: QueuePlan<'_, Self>) -> Result<(Queue, u32)> {
        let queue = self.create_pair(&plan)?;
        let depth = queue.depth;
        Ok((queue, depth))
    }

    fn source(&self, queue: &Queue) -> u32 {
        queue.number
    }

    #[inline(always)]
    fn post_request(&mut self, queue: &mut Queue, request: Request<'_>) -> Result<Posted, Refusal> {
        match self.device.iwarp {
            true => self.post_on_iwarp(queue, &{ request })?,
            false => queue.post(request, self.inline_limit(queue))?,
        }
        Ok(Posted::Queued)
    }

    #[inline(always)]
    fn post_receive(
        &mut self,
        queue: &mut Queue,
        tag: Tag,
        segments: &[Segment],
    ) -> Result<(), Refusal> {
        self.device.with_scatter_list(
            segments,
            #[inline(always)]
            move |list| queue.receive(tag, list),
        )
    }

    fn stop(&mut self, queue: &mut Queue, last_request: Option<LastRequest>) {
        self.stop_link(queue, last_request);
    }

    fn destroy_queue(&mut self, queue: Queue) {
        self.destroy_pair(queue);
    }

    fn listen(&mut self, owner: usize, port: u16) -> Result<(Listener, u16)> {
        self.start_listening(owner, port)
    }

    fn stop_listening(&mut self, listener: Listener) {
        self.end_listening(listener);
    }

    fn connect(
        &mut self,
        queue: &mut Queue,
        peer: SocketAddr,
        private_data: &[u8],
        reads: ReadDepths,
    ) -> Result<()> {
        self.dial(queue, peer, private_data, reads)
    }

    fn accept(&mut self, queue: &mut Queue, incoming: Incoming, private_data: &[u8]) {
        self.accept_request(queue, incoming, private_data);
    }

    fn reject(&mut self, incoming: Incoming, private_data: Option<&[u8]>) {
        self.reject_request(incoming, private_data);
    }

    fn finish(&mut self, queue: &mut Queue, last_request: Option<LastRequest>) {
        self.finish_link(queue, last_request);
    }

    #[inline(always)]
    fn poll(&mut self, completions: &Completions) -> Polled {
        self.poll_batch(completions)
    }

    fn watch(&mut self, completions: Completions, watch: Watch) {
        self.set_watch(completions, watch);
    }

    /// The device makes progress by itself.
    fn stop_polling(&mut self) {}

    fn serve_data(&mut self) {
        self.serve_announcements();
    }

    fn serve_control(&mut self, token: u64, _readiness: Readiness) {
        match token {
            CONNECTIONS => self.serve_connections(),
            INCIDENTS => self.serve_device(),
            _ => self.serve_dialler(),
        }
    }

    fn serve_timers(&mut self, now: Instant) {
        self.end_overdue(now);
        self.end_rests(now);
    }

    #[inline(always)]
    fn next_completion(&mut self) -> Option<Completion> {
        self.take_completion()
    }

    #[inline(always)]
    fn sole_completion(&self) -> Option<Completion> {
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
