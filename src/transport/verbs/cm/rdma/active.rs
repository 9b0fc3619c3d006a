//! Connecting: finding the peer's address, then the route, then making the request.

use crate::transport::verbs::{
    DIALLED, Verbs,
    cm::rdma::id::{Event, Id, Offer, Terms, Token},
    qp::Queue,
    qp_state::{Dial, Phase},
    soft_iwarp::PORT_RETRIES,
};
use crate::{
    error::Result,
    sys::{Private, Readiness, spawn_without_signals},
    transport::{Ending, ReadDepths, with_scratch},
};
use rdma_sys::rdma_cm_event_type::*;
use rustix::event::{EventfdFlags, eventfd};
use std::{
    io,
    net::SocketAddr,
    os::fd::OwnedFd,
    sync::{Arc, mpsc},
};

/// For the transport's retries this is the most there can be, and for the receiver's no limit.
const RETRIES: u8 = 7;

/// Brings back the failures of requests that were made on threads of their own.
pub struct Dialler {
    bell: Arc<Private<OwnedFd>>,
    sender: mpsc::Sender<(Token, Dial, io::Error)>,
    failures: mpsc::Receiver<(Token, Dial, io::Error)>,
}

impl Verbs {
    pub(in crate::transport::verbs) fn dial(
        &mut self,
        queue: &Queue,
        peer: SocketAddr,
        private_data: &[u8],
        reads: ReadDepths,
    ) -> Result<()> {
        // Soft-iWARP answers no read while one of its own waits for its turn, which can deadlock.
        // Any other iWARP device needs room for a receipt.
        let least = match self.device.is_soft_iwarp() {
            true => u32::MAX,
            false => self.device.iwarp.into(),
        };
        let depth = |asked: u32, limit: u8| asked.max(least).min(limit.into()) as u8;
        let offer = Offer {
            queue_number: queue.number,
            shared_receives: !queue.pair.srq.is_null(),
            terms: Terms {
                reads_in: depth(reads.incoming, self.device.reads_in()),
                reads_out: depth(reads.outgoing, self.device.reads_out()),
                flow_control: 1,
                retries: RETRIES,
                receiver_retries: RETRIES,
            },
            private_data: with_scratch(private_data, self.scratch_of(queue.number)),
        };
        let dial = Dial {
            peer,
            offer,
            retries_used: 0,
            port_retries_used: 0,
        };
        self.start_attempt(queue.number, dial)
    }

    fn start_attempt(&mut self, number: u32, dial: Dial) -> Result<()> {
        let (peer, (token, id)) = (dial.peer, self.create_id()?);
        self.attach(number, token, id.clone(), Phase::Resolving(dial));
        if let Err(error) = self.resolve_address(&id, peer) {
            self.end(number, self.unreachable(&error));
        }
        Ok(())
    }

    fn resolve_address(&self, id: &Id, peer: SocketAddr) -> io::Result<()> {
        id.resolve_address(
            self.device.place.address,
            peer,
            self.tuning.address.timeout_ms,
        )
    }

    /// Takes the next step of a link that is `Resolving`.
    pub(in crate::transport::verbs) fn resolution_event(
        &mut self,
        number: u32,
        id: &Id,
        event: &Event,
    ) {
        let Some(Phase::Resolving(dial)) = self.links.get_mut(&number).map(|link| &mut link.phase)
        else {
            return;
        };
        let (peer, route) = (dial.peer, self.tuning.route);
        let mut may_retry = |retries| {
            dial.retries_used += 1;
            event.status == -libc::ETIMEDOUT && dial.retries_used <= retries
        };
        let step = match event.kind {
            RDMA_CM_EVENT_ADDR_RESOLVED => {
                dial.retries_used = 0;
                id.resolve_route(route.timeout_ms)
            }

            RDMA_CM_EVENT_ADDR_ERROR if may_retry(self.tuning.address.retries) => {
                self.resolve_address(id, peer)
            }
            RDMA_CM_EVENT_ROUTE_ERROR if may_retry(route.retries) => {
                id.resolve_route(route.timeout_ms)
            }
            RDMA_CM_EVENT_ROUTE_RESOLVED => self.request(number, event.token, id),
            _ => Err(event.error()),
        };
        if let Err(error) = step {
            self.end(number, self.unreachable(&error));
        }
    }

    fn request(&mut self, number: u32, token: Token, id: &Id) -> io::Result<()> {
        let Some(Phase::Resolving(dial)) = self.enter(number, Phase::Offered { active: true })
        else {
            return Ok(());
        };
        if !self.device.is_soft_iwarp() {
            return id.connect(&dial.offer);
        }
        // This driver makes its TCP connection inside the call, which takes minutes to fail.
        let held = (id.clone(), self.links[&number].pair.clone());
        let dialler = self.dialler()?;
        let (bell, sender) = (dialler.bell.clone(), dialler.sender.clone());
        let connect = move || {
            let held = held;
            if let Err(error) = held.0.connect(&dial.offer) {
                let _ = sender.send((token, dial, error));
                let _ = rustix::io::write(&*bell, &1_u64.to_ne_bytes());
            }
        };
        spawn_without_signals("dapl-connect", connect).map(drop)
    }

    fn dialler(&mut self) -> io::Result<&Dialler> {
        let dialler = match self.dialler.take() {
            Some(dialler) => dialler,
            None => {
                let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
                let bell = Arc::new(Private::new(bell));
                self.reactor.control().add(&*bell, DIALLED, Readiness::IN)?;
                let (sender, failures) = mpsc::channel();
                Dialler {
                    bell,
                    sender,
                    failures,
                }
            }
        };
        Ok(self.dialler.insert(dialler))
    }

    pub(in crate::transport::verbs) fn serve_dialler(&mut self) {
        let Some(dialler) = &self.dialler else {
            return;
        };
        let _ = rustix::io::read(&*dialler.bell, &mut [0; 8]);
        for (token, dial, error) in dialler.failures.try_iter().collect::<Vec<_>>() {
            let Some(number) = self.link_of(token) else {
                continue;
            };
            if error.kind() == io::ErrorKind::AddrInUse && self.try_another_port(number, dial) {
                self.roles.remove(&token);
            } else {
                self.end(number, self.unreachable(&error));
            }
        }
    }

    /// Returns whether a new attempt has begun.
    fn try_another_port(&mut self, number: u32, mut dial: Dial) -> bool {
        let phase = self.links.get(&number).map(|link| &link.phase);
        dial.retries_used = 0;
        dial.port_retries_used += 1;
        matches!(phase, Some(Phase::Offered { .. }))
            && dial.port_retries_used <= PORT_RETRIES
            && self.start_attempt(number, dial).is_ok()
    }

    pub(in crate::transport::verbs) fn unreachable(&self, error: &io::Error) -> Ending {
        let place = &self.device.place;
        match error.raw_os_error() {
            Some(libc::ECONNREFUSED | libc::ECONNRESET) => Ending::Refused,
            _ => Ending::Unreachable(
                format!(
                    "no way to it from {} on {} ({}): {error}; check its address, and that \
                     `ping -I {}` reaches it",
                    place.address.ip(),
                    place.interface,
                    place.device,
                    place.interface
                )
                .into(),
            ),
        }
    }
}
