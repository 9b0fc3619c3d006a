//! Connecting: finding the peer's address, then the route, then making the request.

use crate::transport::verbs::{
    DIALLED, Verbs,
    cm::rdma::id::{ConnLimits, ConnParam, Id, IdToken, RdmaEvent},
    qp::Qp,
    qp_state::{Attempt, Stage},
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
    sender: mpsc::Sender<(IdToken, Attempt, io::Error)>,
    failures: mpsc::Receiver<(IdToken, Attempt, io::Error)>,
}

impl Verbs {
    pub(in crate::transport::verbs) fn attempt(
        &mut self,
        qp: &Qp,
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
        let param = ConnParam {
            qp_num: qp.qp_num,
            shared_receives: !qp.handle.srq.is_null(),
            limits: ConnLimits {
                reads_in: depth(reads.incoming, self.device.reads_in()),
                reads_out: depth(reads.outgoing, self.device.reads_out()),
                flow_control: 1,
                retries: RETRIES,
                receiver_retries: RETRIES,
            },
            private_data: with_scratch(private_data, self.scratch_of(qp.qp_num)),
        };
        let attempt = Attempt {
            peer,
            param,
            retries_used: 0,
            port_retries_used: 0,
        };
        self.start_attempt(qp.qp_num, attempt)
    }

    fn start_attempt(&mut self, qp_num: u32, attempt: Attempt) -> Result<()> {
        let (peer, (token, id)) = (attempt.peer, self.create_id()?);
        self.attach(qp_num, token, id.clone(), Stage::Resolving(attempt));
        if let Err(error) = self.resolve_address(&id, peer) {
            self.end(qp_num, self.unreachable(&error));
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
        qp_num: u32,
        id: &Id,
        event: &RdmaEvent,
    ) {
        let Some(Stage::Resolving(attempt)) =
            self.qps.get_mut(&qp_num).map(|state| &mut state.stage)
        else {
            return;
        };
        let (peer, route) = (attempt.peer, self.tuning.route);
        let mut may_retry = |retries| {
            attempt.retries_used += 1;
            event.status == -libc::ETIMEDOUT && attempt.retries_used <= retries
        };
        let step = match event.kind {
            RDMA_CM_EVENT_ADDR_RESOLVED => {
                attempt.retries_used = 0;
                id.resolve_route(route.timeout_ms)
            }

            RDMA_CM_EVENT_ADDR_ERROR if may_retry(self.tuning.address.retries) => {
                self.resolve_address(id, peer)
            }
            RDMA_CM_EVENT_ROUTE_ERROR if may_retry(route.retries) => {
                id.resolve_route(route.timeout_ms)
            }
            RDMA_CM_EVENT_ROUTE_RESOLVED => self.request(qp_num, event.token, id),
            _ => Err(event.error()),
        };
        if let Err(error) = step {
            self.end(qp_num, self.unreachable(&error));
        }
    }

    fn request(&mut self, qp_num: u32, token: IdToken, id: &Id) -> io::Result<()> {
        let Some(Stage::Resolving(attempt)) = self.enter(qp_num, Stage::Offered { active: true })
        else {
            return Ok(());
        };
        if !self.device.is_soft_iwarp() {
            return id.connect(&attempt.param);
        }
        // This driver makes its TCP connection inside the call, which takes minutes to fail.
        let held = (id.clone(), self.qps[&qp_num].handle.clone());
        let dialler = self.dialler()?;
        let (bell, sender) = (dialler.bell.clone(), dialler.sender.clone());
        let connect = move || {
            let held = held;
            if let Err(error) = held.0.connect(&attempt.param) {
                let _ = sender.send((token, attempt, error));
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
        for (token, attempt, error) in dialler.failures.try_iter().collect::<Vec<_>>() {
            let Some(qp_num) = self.link_of(token) else {
                continue;
            };
            if error.kind() == io::ErrorKind::AddrInUse && self.try_another_port(qp_num, attempt) {
                self.roles.remove(&token);
            } else {
                self.end(qp_num, self.unreachable(&error));
            }
        }
    }

    /// Returns whether a new attempt has begun.
    fn try_another_port(&mut self, qp_num: u32, mut attempt: Attempt) -> bool {
        let stage = self.qps.get(&qp_num).map(|state| &state.stage);
        attempt.retries_used = 0;
        attempt.port_retries_used += 1;
        matches!(stage, Some(Stage::Offered { .. }))
            && attempt.port_retries_used <= PORT_RETRIES
            && self.start_attempt(qp_num, attempt).is_ok()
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
