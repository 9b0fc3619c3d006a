//! Connecting: finding the peer's address, then the route, then making the request.

use super::{
    CONNECT_THREADS, Connection, PORT_RETRIES, RdmaCm, Role,
    id::{ConnLimits, ConnParam, Id, IdToken, RdmaEvent, needs_loans},
};
use crate::{
    sys::{Private, Reactor, Readiness, spawn_without_signals},
    transport::{
        CM_TOKEN, ConnId, Ending, Offer,
        cma::with_scratch,
        verbs::{Verbs, qp::Qp, qp_state::Stage},
    },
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

/// A request that is yet to be made.
pub struct Attempt {
    peer: SocketAddr,
    param: ConnParam,
    retries_used: u32,
    port_retries_used: u32,
}

impl Attempt {
    pub fn new(verbs: &Verbs, qp: &Qp, peer: SocketAddr, asked: Offer<'_>) -> Self {
        let device = &verbs.device;
        let most = ConnLimits {
            reads_in: device.reads_in(),
            reads_out: device.reads_out(),
            flow_control: 1,
            retries: RETRIES,
            receiver_retries: RETRIES,
        };
        // Soft-iWARP answers no read while one of its own waits for its turn, which can deadlock.
        let limits = match device.quirks.reorders_reads {
            true => most,
            false => most.within(asked.reads),
        };
        let private_data = with_scratch(asked.private_data, verbs.scratch_of(qp.qp_num));
        Self {
            peer,
            param: ConnParam::new(qp, limits, private_data),
            retries_used: 0,
            port_retries_used: 0,
        }
    }
}

type FailedConnect = (IdToken, Attempt, io::Error);

/// Brings back the failures of requests that were made on threads of their own.
pub struct ConnectThreads {
    wakeup: Arc<Private<OwnedFd>>,
    sender: mpsc::Sender<FailedConnect>,
    failures: mpsc::Receiver<FailedConnect>,
}

impl ConnectThreads {
    fn new(reactor: &Reactor) -> io::Result<Self> {
        let wakeup = Private::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        (reactor.control()).add(&wakeup, CM_TOKEN | CONNECT_THREADS, Readiness::IN)?;
        let (sender, failures) = mpsc::channel();
        Ok(Self {
            wakeup: Arc::new(wakeup),
            sender,
            failures,
        })
    }
}

impl RdmaCm {
    /// Begins `attempt` on a new identifier.
    pub(super) fn resolve(
        &mut self,
        verbs: &mut Verbs,
        conn: ConnId,
        (token, id): (IdToken, Id),
        attempt: Attempt,
    ) {
        let (qp_num, timeout) = (attempt.param.qp_num, self.tuning.address.timeout_ms);
        let outcome = id.resolve_address(self.addressing.0, attempt.peer, timeout);
        let limits = attempt.param.limits;
        self.add_connection(conn, (qp_num, limits), (token, id), Some(attempt));
        if let Err(error) = outcome {
            verbs.end(qp_num, self.unreachable(verbs, conn, &error));
        }
    }

    /// Takes the next step of a connection that is `resolving`.
    pub(super) fn resolve_further(
        &mut self,
        verbs: &Verbs,
        conn: ConnId,
        event: &RdmaEvent,
    ) -> io::Result<()> {
        if let Some(connection) = self.connections.get(&conn) {
            self.check_device(verbs, &connection.id)?;
        }
        let Some(connection) = self.connections.get_mut(&conn) else {
            return Ok(());
        };
        let (Some(attempt), id) = (&mut connection.resolving, &connection.id) else {
            return Ok(());
        };
        let (peer, address, route) = (attempt.peer, self.tuning.address, self.tuning.route);
        let mut may_retry = |retries| {
            attempt.retries_used += 1;
            event.status == -libc::ETIMEDOUT && attempt.retries_used <= retries
        };
        match event.kind {
            RDMA_CM_EVENT_ADDR_RESOLVED => {
                attempt.retries_used = 0;
                id.resolve_route(route.timeout_ms)
            }
            RDMA_CM_EVENT_ADDR_ERROR if may_retry(address.retries) => {
                id.resolve_address(self.addressing.0, peer, address.timeout_ms)
            }
            RDMA_CM_EVENT_ROUTE_ERROR if may_retry(route.retries) => {
                id.resolve_route(route.timeout_ms)
            }
            RDMA_CM_EVENT_ROUTE_RESOLVED => {
                let (id, attempt) = (id.clone(), connection.resolving.take());
                // On iWARP the kernel readies the queue pair.
                if needs_loans() && !verbs.device.iwarp {
                    connection.loan = Some(id.borrow(&verbs.qps[&connection.qp_num].handle));
                }
                attempt.map_or(Ok(()), |it| self.send_request(verbs, (event.token, id), it))
            }
            _ => Err(event.error()),
        }
    }

    fn send_request(
        &mut self,
        verbs: &Verbs,
        (token, id): (IdToken, Id),
        attempt: Attempt,
    ) -> io::Result<()> {
        if !verbs.device.quirks.connects_in_call {
            return id.connect(&attempt.param);
        }
        let threads = match &mut self.connect_threads {
            Some(threads) => threads,
            none => none.insert(ConnectThreads::new(&verbs.reactor)?),
        };
        let (wakeup, sender) = (threads.wakeup.clone(), threads.sender.clone());
        let held = (id, verbs.qps[&attempt.param.qp_num].handle.clone());
        let connect = move || {
            let held = held;
            if let Err(error) = held.0.connect(&attempt.param) {
                let _ = sender.send((token, attempt, error));
                let _ = rustix::io::write(&*wakeup, &1_u64.to_ne_bytes());
            }
        };
        spawn_without_signals("dapl-connect", connect).map(drop)
    }

    pub(super) fn take_failed_connects(&mut self, verbs: &mut Verbs) {
        let Some(threads) = &self.connect_threads else {
            return;
        };
        let _ = rustix::io::read(&*threads.wakeup, &mut [0; 8]);
        for (token, mut attempt, error) in threads.failures.try_iter().collect::<Vec<_>>() {
            let Some(&Role::Connection(conn)) = self.roles.get(&token) else {
                continue;
            };
            let qp_num = attempt.param.qp_num;
            attempt.retries_used = 0;
            attempt.port_retries_used += 1;
            if error.kind() == io::ErrorKind::AddrInUse
                && verbs.stage(qp_num) == Some(Stage::Connecting)
                && attempt.port_retries_used <= PORT_RETRIES
                && let Ok(on_another_port) = self.create_id()
            {
                self.roles.remove(&token);
                self.resolve(verbs, conn, on_another_port, attempt);
            } else {
                verbs.end(qp_num, self.unreachable(verbs, conn, &error));
            }
        }
    }

    pub(super) fn unreachable(&self, verbs: &Verbs, conn: ConnId, error: &io::Error) -> Ending {
        match error.raw_os_error() {
            Some(libc::ECONNREFUSED | libc::ECONNRESET) => return Ending::Refused,
            Some(libc::ENOMEM) => return verbs.unready(error),
            _ => {}
        }
        let (interface, device) = (&self.interface, &verbs.device);
        let problem = format!("no way to it through {device}: {error}");
        self.report(
            conn,
            &format!("{problem}; try it with `ping -I {interface}`"),
        );
        Ending::Unreachable
    }

    /// `cause` is "problem; first remedy".
    pub(super) fn report(&self, conn: ConnId, cause: &str) {
        if let Some(Connection { id, resolving, .. }) = self.connections.get(&conn) {
            let peer = resolving.as_ref().map_or_else(|| id.peer(), |it| it.peer);
            let cause = format!("{cause}, and {}", self.interface_remedy);
            (self.addressing).report_connect((&self.interface, id.local_port()), peer, &cause);
        }
    }
}
