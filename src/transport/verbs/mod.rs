//! InfiniBand, RoCE and iWARP, through libibverbs. See `docs/verbs.md`.
//!
//! Each file implements the seam for one verbs resource. The ways to connect are in `cm`.

mod async_events;
mod cm;
mod comp_channel;
mod cq;
mod datagram;
mod device;
mod flush;
mod lane;
mod mr;
mod mw;
mod owned;
mod poll;
mod post;
mod qp;
mod qp_sizing;
mod qp_state;
mod quirks;
mod read_order;
mod receipts;
mod soft_iwarp;
mod srq;
mod tuning;

pub use cm::open;

use super::{ConnId, Transport, TransportEvent};
use crate::{
    error::Result,
    sys::{Reactor, Readiness},
};
use cq::{CqSet, CqSetRef};
use device::{Device, opening_failed};
use owned::Shared;
use poll::WcBuffer;
use qp::Transition;
use qp_state::QpState;
use slab::Slab;
use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};
use tuning::Tuning;

/// One port of a verbs device, open, with its queues and memory.
pub struct Verbs {
    wcs: WcBuffer,
    /// All ones, or 0 while no message may go inline.
    inline_mask: u32,
    /// What makes a poll more than one call: each CQ beyond the first of its set, and a device
    /// that `is_complicated`.
    complications: usize,
    is_complicated: bool,
    events: VecDeque<TransportEvent>,

    /// By queue pair number.
    qps: BTreeMap<u32, QpState>,
    /// Takes a new queue pair to INIT, from which on it takes receives.
    to_init: Transition,
    /// The deepest request queue that the device makes, by segments and bytes inline, where it has
    /// refused a deeper one.
    deepest: BTreeMap<(u32, u32), u32>,
    ahs: BTreeMap<ConnId, Shared<rdma_sys::ibv_ah>>,
    /// The contexts of SRQs, by address.
    srqs: BTreeMap<usize, usize>,
    cq_sets: Slab<CqSet>,
    /// Verbs wants a CQ for both sides of every queue pair.
    unused_sides: Option<CqSetRef>,
    /// The sets that rest, and until when.
    resting: Vec<usize>,
    rest_ends: Option<Instant>,
    zero_based_mrs: usize,

    comp_channel: Shared<rdma_sys::ibv_comp_channel>,
    device: Device,
    /// The device has failed, or has been removed.
    gone: bool,
    tuning: Tuning,
    reactor: Arc<Reactor>,
}

impl Verbs {
    fn new(
        device: Device,
        to_init: Transition,
        inline_bytes: u32,
        reactor: Arc<Reactor>,
    ) -> Result<Self> {
        let watch = || {
            let channel = comp_channel::create(&device.context)?;
            let async_events = device.context.descriptor();
            reactor.control().add(async_events, 0, Readiness::IN)?;
            reactor.set_data(channel.descriptor())?;
            Ok(channel)
        };
        Ok(Self {
            comp_channel: watch().map_err(|error| opening_failed("watch the device", error))?,
            wcs: WcBuffer::new(),
            inline_mask: u32::MAX,
            complications: device.is_complicated().into(),
            is_complicated: device.is_complicated(),
            events: VecDeque::new(),
            qps: BTreeMap::new(),
            to_init,
            deepest: BTreeMap::new(),
            ahs: BTreeMap::new(),
            srqs: BTreeMap::new(),
            cq_sets: Slab::new(),
            unused_sides: None,
            resting: Vec::new(),
            rest_ends: None,
            zero_based_mrs: 0,
            device,
            gone: false,
            tuning: Tuning::from_environment(inline_bytes),
            reactor,
        })
    }

    fn report(&mut self, event: impl Into<TransportEvent>) {
        self.events.push_back(event.into());
    }
}

/// The device makes progress by itself, so polling changes nothing here.
impl Transport for Verbs {
    const INDEX: u32 = 0;
    const SPIN: Duration = Duration::from_micros(10);

    #[inline(always)]
    fn next_event(&mut self) -> Option<TransportEvent> {
        self.events.pop_front()
    }

    fn has_event(&self) -> bool {
        !self.events.is_empty()
    }

    fn serve_data(&mut self) {
        self.take_cq_events();
    }

    fn serve_control(&mut self, _: u64) {
        self.take_async_events();
    }

    fn serve_timers(&mut self, now: Instant) {
        self.end_rests(now);
    }
}
