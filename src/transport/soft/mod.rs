//! RDMA in software: one engine, over a TCP link or a shared-memory one for each connection.
//!
//! `docs/transports.md` has the semantics, the formats and the trust model.

mod cm;
mod engine;
mod keys;
mod limits;
mod link;
mod memory;
mod message;
mod polling;
mod qp;
mod shared_segment;
mod shm;
mod span;
mod standby;
mod standby_policy;
mod tcp;
mod timers;

#[cfg(fuzzing)]
pub use {engine::harness::assert_guards_hold, tcp::harness::assert_splits_agree};

use super::*;
use crate::{
    adapter::TransportKind,
    error::Error,
    fifo::Fifo,
    host,
    sys::{self, Epoll, Private},
};
use engine::{Common, InboundState, Outbound, Receives, Srq};
use keys::{Issuer, Scope};
use qp::{Phase, Qp};
use shared_segment::SharedSegment;
use slab::Slab;
use std::{
    collections::{HashMap, VecDeque},
    os::fd::{AsFd, OwnedFd},
    sync::Weak,
};

/// Closing the adapter waits no longer for peers to take what we have completed.
const CLOSING_PATIENCE: Duration = Duration::from_secs(1);

/// What a control descriptor is.
#[derive(Clone, Copy)]
enum Token {
    Listener,
    Unread,
    Dial,
    Urgent,
    Lingering,
}

impl Token {
    const ALL: [Self; 5] = [
        Self::Listener,
        Self::Unread,
        Self::Dial,
        Self::Urgent,
        Self::Lingering,
    ];

    fn of(self, index: usize) -> u64 {
        (index * Self::ALL.len()) as u64 + self as u64
    }

    fn parse(token: u64) -> (Self, usize) {
        (
            Self::ALL[token as usize % Self::ALL.len()],
            token as usize / Self::ALL.len(),
        )
    }
}

pub struct Soft {
    address: SocketAddr,
    settings: limits::Settings,
    reactor: Arc<Reactor>,
    /// The sockets of established connections: the data descriptor.
    sockets: Epoll,
    /// Those that wake the event thread on standby: every `shm` one, and any that is handed over.
    urgent: Epoll,
    common: Common,
    /// For peers to map. `None` on a `tcp` adapter.
    segment_file: Option<Private<OwnedFd>>,
    /// By inode.
    peer_segments: HashMap<u64, Weak<SharedSegment>>,
    issuer: Issuer,
    /// Numbers zones and connections, so that a freed one's keys never fit a new one.
    last_name: u32,
    qps: Slab<Qp>,
    /// A connection has closed since the last `catch_up`.
    has_closed_one: bool,
    tcp_links: usize,
    shm_links: usize,
    /// Connections that may have a rendezvous outstanding.
    rendezvous_qps: Vec<usize>,
    late_copies: Vec<Arc<shm::LateVmCopy>>,
    polling: polling::Polling,
    is_on_standby: bool,
    standby_policy: standby_policy::StandbyPolicy,
    traffic: u64,
    /// The connections that are `Midway::Listed`.
    midway: Vec<usize>,
    listeners: Slab<cm::Listener>,
    arrivals: Slab<cm::Unread>,
    lingering: Slab<tcp::Lingering>,
    timers: timers::Timers,
    notices: VecDeque<Notice<Box<cm::Incoming>>>,
}

impl Soft {
    fn new(
        address: SocketAddr,
        shares_memory: bool,
        reactor: Arc<Reactor>,
    ) -> std::io::Result<Self> {
        let (shared_segment, segment_file) = match shares_memory {
            true => SharedSegment::shared()
                .map(|(shared_segment, file)| (shared_segment, Some(file)))?,
            false => (SharedSegment::private()?, None),
        };
        let sockets = Epoll::new()?;
        reactor.set_data(sockets.as_fd())?;
        let (urgent, control) = (Epoll::new()?, reactor.control());
        control.add(&urgent, Token::Urgent.of(0), Readiness::empty())?;
        Ok(Self {
            address,
            settings: limits::Settings::from_environment(),
            reactor,
            sockets,
            urgent,
            issuer: Issuer::new(shared_segment.keys(), shared_segment.entries())?,
            common: Common {
                shared_segment,
                srqs: Slab::new(),
                wcs: Fifo::new(1024),
                deferred: Vec::with_capacity(16),
                messages: 0,
            },
            segment_file,
            peer_segments: HashMap::new(),
            last_name: 0,
            qps: Slab::new(),
            has_closed_one: false,
            tcp_links: 0,
            shm_links: 0,
            rendezvous_qps: Vec::new(),
            late_copies: Vec::new(),
            polling: polling::Polling::default(),
            is_on_standby: false,
            standby_policy: standby_policy::StandbyPolicy::default(),
            traffic: 0,
            midway: Vec::new(),
            listeners: Slab::new(),
            arrivals: Slab::new(),
            lingering: Slab::new(),
            timers: timers::Timers::default(),
            notices: VecDeque::new(),
        })
    }

    /// Never 0.
    fn new_name(&mut self) -> u32 {
        self.last_name = self.last_name.checked_add(1).unwrap_or(1);
        self.last_name
    }
}

impl Drop for Soft {
    fn drop(&mut self) {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let start = Instant::now();
        for (_, lingering) in &self.lingering {
            while !lingering.is_finished() && start.elapsed() < CLOSING_PATIENCE {
                // The peer's own close wakes us. Nothing announces an acknowledgement.
                let interval = Timespec {
                    tv_sec: 0,
                    tv_nsec: 5_000_000,
                };
                let _ = poll(
                    &mut [PollFd::new(lingering.socket(), PollFlags::IN)],
                    Some(&interval),
                );
            }
        }
    }
}

impl Transport for Soft {
    const INDEX: u32 = 1;
    const POSTS_MAKE_PROGRESS: bool = true;
    const SPIN: Duration = Duration::from_micros(50);
    const COMMON_POLL: Option<()> = Some(());

    type Pd = u32;
    type Mr = memory::Mr;
    type Mw = memory::Mw;
    /// A poll serves every connection, whichever EVD it is for.
    type Cq = ();
    type Srq = usize;
    type Qp = usize;
    type Listener = usize;
    type Incoming = Box<cm::Incoming>;

    fn open(adapter: &Adapter, reactor: Arc<Reactor>) -> Result<(Self, Description)> {
        let address = host::software_address(adapter.device.as_deref())?;
        let mut shares_memory = adapter.transport != TransportKind::Tcp;
        if shares_memory && sys::longest_file() < shm::Channel::FILE_SIZE {
            shares_memory = false;
            log::warn!(
                "adapter {}: the limit on file size is too low for shared memory, so local peers use \
                 tcp; raise it (ulimit -f) to 1 MiB or more",
                adapter.name
            );
        }
        let soft = Self::new(address, shares_memory, reactor)
            .map_err(|error| Error::system("open the adapter", error))?;
        let name = if shares_memory { "shm" } else { "tcp" };
        let description = limits::describe(address, name, soft.issuer.most_keys());
        Ok((soft, description))
    }

    fn alloc_pd(&mut self) -> Result<u32> {
        Ok(self.new_name())
    }

    fn dealloc_pd(&mut self, _: u32) {}

    fn reg_mr(&mut self, &pd: &u32, extent: Extent) -> Result<(Self::Mr, u32, u32)> {
        let mr = self.register_region(pd, extent);
        let key = mr.key;
        Ok((mr, key, key))
    }

    fn dereg_mr(&mut self, mr: Self::Mr) {
        self.revoke(mr.key);
    }

    #[inline(always)]
    fn late_copies(&mut self) -> Option<Vec<Arc<dyn LateCopy>>> {
        (!self.late_copies.is_empty()).then(|| self.remaining_late_copies())
    }

    fn alloc_mw(&mut self, _: &u32, for_endpoint: bool) -> Result<Self::Mw> {
        Ok(memory::Mw {
            for_endpoint,
            key: 0,
        })
    }

    fn bind_mw(
        &mut self,
        &mut index: &mut usize,
        mw: &mut Self::Mw,
        target: Option<(&Self::Mr, Extent)>,
        header: WrHeader,
    ) -> Result<u32> {
        self.bind(index, mw, target, header);
        self.settle();
        Ok(mw.key)
    }

    fn invalidate_mw(&mut self, mw: &mut Self::Mw) {
        self.revoke(std::mem::take(&mut mw.key));
    }

    fn dealloc_mw(&mut self, mw: Self::Mw) {
        self.revoke(mw.key);
    }

    fn create_cq(&mut self, _: usize, _: u32) -> Result<()> {
        Ok(())
    }

    fn destroy_cq(&mut self, (): ()) {}

    fn create_srq(&mut self, context: usize, &pd: &u32, depth: Depth) -> Result<usize> {
        let receives = Receives::new(pd, depth);
        Ok(self.common.srqs.insert(Srq {
            context,
            depth,
            receives,
            low_watermark: 0,
            stalled: VecDeque::new(),
        }))
    }

    fn grow_srq(&mut self, &mut index: &mut usize, posts: u32) -> Result<()> {
        let srq = &mut self.common.srqs[index];
        srq.receives.reserve(Depth { posts, ..srq.depth });
        Ok(())
    }

    fn arm_srq(&mut self, &mut index: &mut usize, mark: u32) -> Result<()> {
        self.common.srqs[index].low_watermark = mark;
        Ok(())
    }

    #[inline]
    fn post_srq_recv(
        &mut self,
        &mut index: &mut usize,
        wr_id: WrId,
        segments: &[Sge],
    ) -> Result<(), PostError> {
        let srq = &mut self.common.srqs[index];
        srq.receives
            .post(self.common.shared_segment.memory(), wr_id, segments)?;
        if let Some(&stalled) = srq.stalled.front() {
            // At once, so that the connections that wait take turns.
            self.unstall(stalled);
            self.serve(stalled);
            self.settle();
        }
        Ok(())
    }

    fn destroy_srq(&mut self, index: usize) {
        self.common.srqs.remove(index);
    }

    fn create_qp(&mut self, attr: QpInitAttr<'_, Self>) -> Result<(usize, u32)> {
        let scope = Scope {
            pd: *attr.pd,
            connection: self.new_name(),
        };
        let receives = match attr.srq.map(|&srq| &self.common.srqs[srq]) {
            Some(srq) => Receives::new(
                srq.receives.scope.pd,
                Depth {
                    posts: 1,
                    ..srq.depth
                },
            ),
            None => Receives::new(scope.pd, attr.receives),
        };
        let wcs = Outbound::most_pending(attr.requests) + attr.receives.posts as usize;
        self.common.wcs.reserve(wcs);
        self.polling.reserve(self.qps.len() + 1);
        self.rendezvous_qps.reserve(self.qps.len() + 1);
        self.midway.reserve(self.qps.len() + 1);
        let index = self.qps.insert(Qp {
            context: attr.context,
            phase: Phase::Idle,
            link: None,
            outbound: Outbound::new(scope, attr.requests),
            progress: InboundState::default(),
            receives,
            srq: attr.srq.copied(),
            is_stalled: false,
            is_unfinished: false,
            has_rendezvous: false,
            midway: standby::Midway::No,
        });
        Ok((index, attr.requests.posts))
    }

    fn qp_num(&self, &index: &usize) -> u32 {
        index as u32
    }

    #[inline(always)]
    fn post_send(
        &mut self,
        &mut index: &mut usize,
        request: SendWr<'_>,
    ) -> Result<Posted, PostError> {
        self.common.messages += 1;
        if !self.is_on_standby {
            self.standby_policy
                .note_request(matches!(request.opcode, Opcode::Write(_)));
        }
        let qp = &mut self.qps[index];
        // With no link it has just ended, and `objects` is about to flush it.
        let Some(link) = &mut qp.link else {
            return Ok(Posted::Queued);
        };
        let posted = qp.outbound.post(link, &self.common, request)?;
        if posted == Posted::Queued {
            self.transmit(index);
            self.settle();
        }
        Ok(posted)
    }

    #[inline(always)]
    fn post_recv(
        &mut self,
        &mut index: &mut usize,
        wr_id: WrId,
        segments: &[Sge],
    ) -> Result<(), PostError> {
        let qp = &mut self.qps[index];
        qp.receives
            .post(self.common.shared_segment.memory(), wr_id, segments)?;
        if qp.is_stalled {
            self.resume(index);
        }
        Ok(())
    }

    fn stop(&mut self, &mut index: &mut usize, _: Option<LastWr>) {
        // A device would have placed what has arrived, and its sender thinks it sent.
        if matches!(self.qps[index].phase, Phase::Open) {
            self.serve_socket(index, Readiness::IN);
        }
        self.shut(index);
        let context = self.qps[index].context;
        self.notices.retain(|notice| {
            !matches!(notice, Notice::Established { endpoint, .. } | Notice::Ended { endpoint, .. } if *endpoint == context)
        });
    }

    fn destroy_qp(&mut self, index: usize) {
        if self.qps.remove(index).has_rendezvous {
            self.rendezvous_qps.retain(|&other| other != index);
        }
    }

    fn listen(&mut self, context: usize, port: u16) -> Result<(usize, u16)> {
        self.open_listener(context, port)
    }

    fn stop_listening(&mut self, index: usize) {
        self.close_listener(index);
    }

    fn connect(
        &mut self,
        &mut index: &mut usize,
        peer: SocketAddr,
        private_data: &[u8],
        _: ReadDepths,
    ) -> Result<()> {
        self.dial(index, peer, private_data)
    }

    fn accept(&mut self, &mut index: &mut usize, incoming: Self::Incoming, private_data: &[u8]) {
        self.answer(index, *incoming, private_data);
        self.hand_over();
    }

    fn reject(&mut self, incoming: Self::Incoming, private_data: Option<&[u8]>) {
        self.refuse(*incoming, private_data);
    }

    fn finish(&mut self, &mut index: &mut usize, _: Option<LastWr>) {
        self.begin_finishing(index);
        self.hand_over();
    }

    fn announce_exit(&mut self) {
        self.prepare_for_exit();
    }

    #[inline(always)]
    fn poll_cq(&mut self, (): &()) -> Polled {
        self.poll_as_program();
        match self.common.wcs.len() {
            _ if !self.notices.is_empty() => Polled::Several,
            0 => Polled::Nothing,
            1 => Polled::One,
            _ => Polled::Several,
        }
    }

    /// Everything is always delivered.
    fn req_notify(&mut self, (): (), _: Notify) {}

    fn stop_polling(&mut self) {
        self.end_standby();
    }

    fn polling_stopped(&mut self) {
        self.end_idle_standby();
    }

    fn serve_data(&mut self) {
        self.serve_everything();
        self.hand_over();
    }

    fn serve_control(&mut self, token: u64, _: Readiness) {
        match Token::parse(token) {
            (Token::Listener, index) => self.serve_listener(index),
            (Token::Unread, index) => self.serve_arrival(index),
            (Token::Dial, index) => self.serve_dial(index),
            (Token::Urgent, _) => self.serve_urgent(),
            (Token::Lingering, index) => {
                if self
                    .lingering
                    .get(index)
                    .is_some_and(tcp::Lingering::is_finished)
                {
                    self.stop_lingering(index);
                }
            }
        }
        self.hand_over();
    }

    fn serve_timers(&mut self, now: Instant) {
        self.run_timers(now);
        self.serve_unfinished();
        self.hand_over();
    }

    #[inline(always)]
    fn next_wc(&mut self) -> Option<Wc> {
        self.common.wcs.pop()
    }

    #[inline(always)]
    fn sole_completion(&self) -> Option<Wc> {
        let only = self.common.wcs.front()?;
        let is_plain =
            only.status == crate::abi::DAT_DTO_SUCCESS && only.opcode == RecvOpcode::Send;
        is_plain.then_some(*only)
    }

    #[inline(always)]
    fn skip_sole_completion(&mut self) {
        self.common.wcs.clear();
    }

    #[inline(always)]
    fn next_notice(&mut self) -> Option<Notice<Self::Incoming>> {
        if self.notices.is_empty() {
            return None;
        }
        if self.has_closed_one {
            self.catch_up();
            self.hand_over();
        }
        self.notices.pop_front()
    }
}
