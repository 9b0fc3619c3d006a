//! Connecting by IP address, through rdma_cm. On the wire it is the reference's cma provider.

mod active;
mod events;
mod id;
mod passive;
mod tuning;

use super::ANSWER_PATIENCE;
use crate::{
    adapter::Adapter,
    error::{Error, Result},
    host::{self, VerbsPort},
    sys::{Reactor, Readiness, spawn_without_signals},
    transport::{
        Addressing, CM_TOKEN, Cm, CmDescription, CmEvent, ConnId, ConnectParam, Ending, LastWr,
        ListenerId, Offer, Opened, QpEvent, ReadDepths, Remote, TransportEvent,
        cma::{self, IpAddressing},
        verbs::{
            Verbs,
            device::{Device, opening_failed},
            qp::{Qp, to_init},
            qp_state::Stage,
        },
    },
};
use active::{Attempt, ConnectThreads};
use id::{ConnLimits, EventChannel, Id, IdToken, Loan, needs_loans};
use rdma_sys::ibv_qp_state::IBV_QPS_INIT;
use std::{collections::BTreeMap, io, net::SocketAddr, sync::Arc, time::Instant};
use tuning::CmTuning;

/// What InfiniBand's connection messages have room for. iWARP has more, but programs move.
const CONNECT_DATA: usize = 56;
const ACCEPT_DATA: usize = 196;
const REJECT_DATA: usize = 148 - cma::REJECT_PREFIX.len();

/// rdma_cm picks a port without regard to TCP's, but Soft-iWARP binds a TCP socket to it. Where
/// one is taken, we try this many others.
const PORT_RETRIES: u32 = 32;

/// The reference's default.
const INLINE_BYTES: u32 = 64;

// The control descriptors.
const CHANNEL: u64 = 0;
const CONNECT_THREADS: u64 = 1;

struct RdmaCm {
    connections: BTreeMap<ConnId, Connection>,
    /// The identifiers whose events matter.
    roles: BTreeMap<IdToken, Role>,
    last_token: IdToken,
    connect_threads: Option<ConnectThreads>,
    /// Bound to the adapter's address: it finds the device, and hears of its removal.
    anchor: Id,
    channel: EventChannel,
    addressing: IpAddressing,
    interface: String,
    /// What to do if that is the wrong one.
    interface_remedy: String,
    tuning: CmTuning,
}

/// A connection that has a queue pair. Its `ConnId` is the token of its first identifier.
struct Connection {
    qp_num: u32,
    token: IdToken,
    id: Id,
    /// What we have offered, until the peer's accept lowers them.
    reads: ReadDepths,
    /// From our request until its answer, where librdmacm `needs_loans`.
    loan: Option<Loan>,
    /// While we look for the peer's address, and then for the route.
    resolving: Option<Attempt>,
    /// Until when a graceful disconnect waits for the peer's answer.
    answer_due: Option<Instant>,
}

/// What an identifier is for.
enum Role {
    Listener {
        context: usize,
        _id: Id,
    },
    /// A request that has had no answer yet.
    Requested {
        id: Id,
        limits: ConnLimits,
        scratch: Option<Remote>,
    },
    Connection(ConnId),
    /// Kept until the peer answers, so that the kernel repeats a lost disconnect request.
    Disconnecting {
        _id: Id,
    },
}

fn anchor(channel: &EventChannel, address: SocketAddr) -> Result<Id> {
    let bound = channel
        .create_id(0)
        .and_then(|id| id.bind(address).map(|()| id));
    bound.map_err(|error| opening_failed(&format!("bind rdma_cm to {}", address.ip()), error))
}

/// The device is the one that rdma_cm ties the adapter's address to.
pub fn open(adapter: &Adapter, place: VerbsPort, reactor: Arc<Reactor>) -> Result<Opened<Verbs>> {
    let failed = |error| opening_failed("open rdma_cm", error);
    let channel = EventChannel::new().map_err(failed)?;
    let anchor = anchor(&channel, place.address)?;
    let Some((name, port_num)) = anchor.port() else {
        let remedy = "use the address of an interface that has an RDMA device";
        let cause = format!("rdma_cm has no device for {}; {remedy}", place.address.ip());
        return Err(Error::unusable(cause));
    };
    let device = Device::open(name, port_num)?;
    let to_init = match needs_loans() {
        // The handshake puts the partition right.
        true => to_init(&device, 0),
        false => anchor.transition(IBV_QPS_INIT).map_err(failed)?,
    };
    let control = reactor.control();
    (control.add(channel.descriptor(), CM_TOKEN | CHANNEL, Readiness::IN)).map_err(failed)?;
    let verbs = Verbs::new(device, to_init, INLINE_BYTES, reactor)?;
    let description = CmDescription {
        provider_name: cma::PROVIDER_NAME,
        interface: place.interface.clone(),
        connect_data: CONNECT_DATA,
        accept_data: ACCEPT_DATA,
        reject_data: REJECT_DATA,
        datagrams: false,
    };
    Ok(Opened {
        description: verbs.device.describe(&verbs.tuning, description),
        transport: verbs,
        cm: Box::new(RdmaCm {
            connections: BTreeMap::new(),
            roles: BTreeMap::new(),
            last_token: 0,
            connect_threads: None,
            anchor,
            channel,
            addressing: IpAddressing(place.address),
            interface: place.interface,
            interface_remedy: host::interface_remedy(adapter.device.as_deref()),
            tuning: CmTuning::from_environment(),
        }),
    })
}

impl RdmaCm {
    fn new_token(&mut self) -> IdToken {
        self.last_token += 1;
        self.last_token
    }

    fn create_id(&mut self) -> Result<(IdToken, Id)> {
        let token = self.new_token();
        let id = self
            .channel
            .create_id(token)
            .and_then(|id| match self.tuning.type_of_service {
                0 => Ok(id),
                value => id.set_type_of_service(value).map(|()| id),
            });
        let id = id.map_err(|error| Error::system("create an rdma_cm identifier", error))?;
        Ok((token, id))
    }

    fn add_connection(
        &mut self,
        conn: ConnId,
        (qp_num, limits): (u32, ConnLimits),
        (token, id): (IdToken, Id),
        resolving: Option<Attempt>,
    ) {
        self.roles.insert(token, Role::Connection(conn));
        let connection = Connection {
            qp_num,
            token,
            id,
            reads: limits.read_depths(),
            loan: None,
            resolving,
            answer_due: None,
        };
        self.connections.insert(conn, connection);
    }

    /// rdma_cm gives each new identifier whichever device has the adapter's address at that moment.
    fn check_device(&self, verbs: &Verbs, id: &Id) -> io::Result<()> {
        match id.port() {
            Some((other, _)) if other != verbs.device.name => Err(io::Error::other(format!(
                "{} has moved from {} to {other}, as a bond does on failover, so the adapter must \
                 be opened again",
                self.addressing.0.ip(),
                verbs.device
            ))),
            _ => Ok(()),
        }
    }

    /// The last step of a graceful disconnect.
    fn close(&mut self, verbs: &mut Verbs, conn: ConnId) {
        let Some(connection) = self.connections.get_mut(&conn) else {
            return;
        };
        if verbs.sending(|| connection.id.disconnect()).is_err() {
            return verbs.end(connection.qp_num, Ending::Closed);
        }
        let due = Instant::now() + ANSWER_PATIENCE;
        connection.answer_due = Some(due);
        verbs.enter(connection.qp_num, Stage::Closing);
        verbs.reactor.alarm_by(due);
    }
}

impl Cm<Verbs> for RdmaCm {
    fn addressing(&self) -> &dyn Addressing {
        &self.addressing
    }

    fn listen(&mut self, context: usize, qualifier: Option<u64>) -> Result<(ListenerId, u64)> {
        let (token, id) = self.listening_id(self.addressing.listening(qualifier))?;
        let qualifier = cma::qualifier_of(qualifier, id.local_port());
        self.roles
            .insert(token, Role::Listener { context, _id: id });
        Ok((ListenerId(token), qualifier))
    }

    fn stop_listening(&mut self, verbs: &mut Verbs, ListenerId(token): ListenerId) {
        let Some(Role::Listener { context, .. }) = self.roles.remove(&token) else {
            return;
        };
        // Destroying the identifier of a request refuses it.
        verbs.events.retain(|event| match event {
            TransportEvent::Cm(CmEvent::Request(listener, request)) if *listener == context => {
                self.roles.remove(&(request.conn.0 as IdToken));
                false
            }
            _ => true,
        });
    }

    fn connect(&mut self, verbs: &mut Verbs, qp: &Qp, param: ConnectParam<'_>) -> Result<ConnId> {
        let peer = self.addressing.destination(param.address, param.qualifier);
        let (attempt, (token, id)) = (
            Attempt::new(verbs, qp, peer, param.offer),
            self.create_id()?,
        );
        let conn = ConnId(token as u64);
        verbs.attach(qp.qp_num, conn, Stage::Connecting);
        self.resolve(verbs, conn, (token, id), attempt);
        Ok(conn)
    }

    fn report_attempt(&self, conn: ConnId, problem: &str) {
        self.report(
            conn,
            &format!("{problem}; check that the peer is up and accepts"),
        );
    }

    fn accept(&mut self, verbs: &mut Verbs, conn: ConnId, qp: &Qp, offer: Offer<'_>) {
        if let Err(ending) = self.send_accept(verbs, conn, qp, offer) {
            verbs.end(qp.qp_num, ending);
        }
    }

    fn reject(&mut self, verbs: &mut Verbs, conn: ConnId, private_data: Option<&[u8]>) {
        if let Some(Role::Requested { id, .. }) = self.roles.remove(&(conn.0 as IdToken))
            && let Err(error) = verbs.sending(|| id.reject(&cma::reject_data(private_data)))
        {
            log::debug!(target: "cm", "{} left before its rejection: {error}", id.peer());
        }
    }

    fn disconnect(&mut self, verbs: &mut Verbs, conn: ConnId, qp: &Qp, last_wr: Option<LastWr>) {
        match (verbs.stage(qp.qp_num), last_wr) {
            (Some(Stage::Connected), Some(_)) => verbs.drain_send_queue(qp),
            (Some(Stage::Connected), None) => self.close(verbs, conn),
            _ => verbs.end(qp.qp_num, Ending::Closed),
        }
    }

    /// Destroying an identifier withdraws its request or accept, or disconnects it once.
    fn abort(&mut self, verbs: &mut Verbs, conn: ConnId, qp: &Qp, last_wr: Option<LastWr>) {
        let (Some(connection), Some(stage)) =
            (self.connections.remove(&conn), verbs.stage(qp.qp_num))
        else {
            return;
        };
        verbs.set_error_state(qp, last_wr);
        let Connection {
            token,
            id,
            resolving,
            ..
        } = connection;
        let is_unanswered = self.roles.remove(&token).is_some();
        let is_offered =
            matches!(stage, Stage::Connecting | Stage::Accepting) && resolving.is_none();
        if verbs.device.iwarp {
            // Neither can be destroyed until the peer answers the offer, or it times out.
            if is_offered {
                let held = (id, qp.handle.clone());
                let _ = spawn_without_signals("dapl-abandon", move || drop(held));
            }
        } else if !is_offered && stage.carries_data() {
            let _ = id.disconnect();
            if is_unanswered && !verbs.gone {
                self.roles.insert(token, Role::Disconnecting { _id: id });
            }
        }
    }

    fn take_qp_event(&mut self, verbs: &mut Verbs, conn: ConnId, event: QpEvent) {
        let Some(connection) = self.connections.get(&conn) else {
            return;
        };
        match (event, verbs.stage(connection.qp_num)) {
            (QpEvent::FirstData, Some(Stage::Accepting)) => connection.id.note_data_arrived(),
            (QpEvent::SendQueueDrained, Some(Stage::Finishing)) => self.close(verbs, conn),
            _ => {}
        }
    }

    fn serve_control(&mut self, verbs: &mut Verbs, token: u64) {
        match token {
            CHANNEL => self.take_events(verbs),
            _ => self.take_failed_connects(verbs),
        }
    }

    fn serve_timers(&mut self, verbs: &mut Verbs, now: Instant) {
        for connection in self.connections.values() {
            match connection.answer_due {
                Some(due) if due <= now => verbs.end(connection.qp_num, Ending::Closed),
                Some(due) => verbs.reactor.alarm_by(due),
                None => {}
            }
        }
    }
}
