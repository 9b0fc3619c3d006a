//! Connecting by LID or GID, as the reference's scm and ucm providers do. The two sides swap their
//! terms, by a socket or by datagrams, and each readies its own queue pair.

mod cm_qp;
mod open;
mod path;
mod scm;
mod ucm;

pub use open::open;

use super::ANSWER_PATIENCE;
use crate::{
    abi::*,
    error::{Error, Result},
    sys::Timers,
    transport::{
        Addressing, Cm, CmEvent, ConnId, ConnRequest, ConnectParam, Ending, IaAddress, LastWr,
        ListenerId, Offer, QpEvent, QpType, ReadDepths,
        native::{Handshakes, Message, NativeAddressing, Notice, Peer, Terms, is_ucm},
        verbs::{Verbs, qp::Qp, qp_state::Stage},
    },
};
use path::{Path, agreed_reads};
use rand_chacha::{ChaCha8Rng, rand_core::RngCore};
use scm::Scm;
use slab::Slab;
use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};
use ucm::Ucm;

/// That of ucm's descriptor. scm's are even.
const UCM_TOKEN: u64 = 1;
/// One turn of the event thread takes no more, so that the lock changes hands.
const MESSAGES_PER_TURN: usize = 64;
/// Peers are probed this often, or less so where that would be more than 100 a second.
const PROBE_EVERY: Duration = Duration::from_secs(5);
const PROBE_EVERY_PER_PEER: Duration = Duration::from_millis(10);
/// The reference's first free qualifier.
const FIRST_PICKED_PORT: u16 = 1024;

struct NativeCm {
    path: Arc<Path>,
    /// The adapter's.
    terms: Terms,
    addressing: NativeAddressing,
    /// The device and its port.
    place: String,
    /// A rank's peers have its whole address, and its launcher sees them die.
    is_rank: bool,
    scm: Scm,
    ucm: Option<Ucm>,
    listeners: Slab<(Option<ConnId>, Option<u16>)>,
    last_picked_port: u16,
    /// The terms of those that await the consumer.
    requests: BTreeMap<ConnId, Terms>,
    connections: BTreeMap<ConnId, Connection>,
    timers: Timers<Timer>,
    random: ChaCha8Rng,
}

/// A handshake that has a queue pair, and for RC the connection that follows.
#[derive(Clone, Copy)]
struct Connection {
    ours: Terms,
    /// What the endpoint asks for, until the peer's terms settle them.
    reads: ReadDepths,
    /// Once it is known.
    peer_qp_num: u32,
    /// What a ucm connect has dialled.
    dialled: Option<(Peer, u64)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Timer {
    /// The peer has not answered a graceful disconnect.
    Answer(ConnId),
    Probe,
    /// ucm has messages left over from its last turn.
    Receive,
}

impl NativeCm {
    fn wire_of(&mut self, conn: ConnId) -> &mut dyn Handshakes {
        match &mut self.ucm {
            Some(ucm) if is_ucm(conn) => ucm.now(),
            _ => &mut self.scm,
        }
    }

    fn new_connection(&mut self, verbs: &Verbs, qp: &Qp, offer: Offer<'_>) -> Connection {
        let reads = offer.reads.min(verbs.device.read_depths());
        let mut ours = Terms {
            qp_num: qp.qp_num,
            qp_type: qp.qp_type,
            reads_in: Some(reads.inbound as u8),
            ..self.terms
        };
        // So that a queue pair whose number is used again takes no stale packet.
        (ours.extension.iter_mut()).for_each(|it| it.psn = self.random.next_u32() >> 8);
        Connection {
            ours,
            reads,
            peer_qp_num: 0,
            dialled: None,
        }
    }

    /// Readies our side for the peer's: a queue pair, or an address handle.
    fn make_ready(
        &mut self,
        verbs: &mut Verbs,
        conn: ConnId,
        theirs: &Terms,
    ) -> Result<(), Ending> {
        let connection = self.connections.get_mut(&conn).ok_or(Ending::Closed)?;
        let most = verbs.device.read_depths();
        connection.reads = agreed_reads(connection.reads, theirs).min(most);
        let Connection { ours, reads, .. } = *connection;
        connection.peer_qp_num = theirs.qp_num;
        if (ours.lid == 0) != (theirs.lid == 0) {
            let cause = "one side is on InfiniBand, and one on RoCE; name adapters on one fabric";
            return Err(Ending::Broken(cause.into()));
        }
        match (ours.qp_type, theirs.qp_type) {
            (QpType::Rc, QpType::Rc) => {
                verbs.make_ready(ours.qp_num, &mut self.path.to_ready(&ours, theirs), reads)
            }
            (QpType::Ud, QpType::Ud) => {
                let made = verbs.create_ah(ours.qp_num, conn, self.path.route_to_endpoint(theirs));
                let cause = |error| Error::system_cause("make an address handle", error);
                made.map_err(|error| Ending::Broken(cause(error).into()))
            }
            _ => Err(Ending::Refused),
        }
    }

    fn establish(
        &mut self,
        verbs: &mut Verbs,
        conn: ConnId,
        qualifier: u64,
        private_data: Vec<u8>,
    ) {
        let Some(&Connection {
            ours,
            reads,
            peer_qp_num,
            ..
        }) = self.connections.get(&conn)
        else {
            return;
        };
        if ours.qp_type == QpType::Ud {
            self.connections.remove(&conn);
            return verbs.report(CmEvent::Resolved {
                conn,
                qp_num: peer_qp_num,
                private_data,
            });
        }
        if let Some(Stage::Connecting | Stage::Accepting) = verbs.stage(ours.qp_num) {
            verbs.establish(ours.qp_num, qualifier, reads, private_data);
            self.schedule_probes();
        }
    }

    fn schedule_probes(&mut self) {
        if !self.is_rank && !self.connections.is_empty() {
            let delay = PROBE_EVERY.max(PROBE_EVERY_PER_PEER * self.connections.len() as u32);
            self.timers.set(Timer::Probe, delay);
        }
    }

    fn end(&mut self, verbs: &mut Verbs, conn: ConnId, ending: Ending) {
        self.requests.remove(&conn);
        match self.connections.get(&conn).map(|it| it.ours) {
            Some(ours) if ours.qp_type == QpType::Rc => verbs.end(ours.qp_num, ending),
            Some(_) => {
                self.connections.remove(&conn);
                verbs.ahs.remove(&conn);
                verbs.report(CmEvent::Ended(conn, ending));
            }
            None => {}
        }
    }

    fn fail(&mut self, verbs: &mut Verbs, conn: ConnId, ending: Ending) {
        self.wire_of(conn).abort(conn);
        self.end(verbs, conn, ending);
    }

    /// The last step of every call: acts on what the wires have heard, and sends what follows.
    fn settle(&mut self, verbs: &mut Verbs) {
        loop {
            self.ucm.iter_mut().for_each(Ucm::transmit);
            let of_ucm = self
                .ucm
                .as_mut()
                .and_then(|it| it.machine.notices.pop_front());
            match of_ucm.or_else(|| self.scm.notices.pop_front()) {
                None => return,
                Some(Notice::Request(conn, listener, request)) => {
                    self.take_request(verbs, (conn, listener), *request)
                }
                Some(Notice::Reply(conn, reply, qualifier)) => {
                    match self.make_ready(verbs, conn, &reply.terms) {
                        Ok(()) => {
                            self.wire_of(conn).confirm(conn);
                            if let Some(peer) = Peer::sender_of(&reply).filter(|_| is_ucm(conn)) {
                                let address = peer.address_in(&reply.terms);
                                verbs.report(CmEvent::Located(conn, Box::new(address)));
                            }
                            self.establish(verbs, conn, qualifier, reply.private_data.to_vec());
                        }
                        Err(ending) => self.fail(verbs, conn, ending),
                    }
                }
                Some(Notice::ReadyToUse(conn)) => self.establish(verbs, conn, 0, Vec::new()),
                Some(Notice::Ended(conn, ending)) => {
                    if ending == Ending::Unreachable && is_ucm(conn) {
                        self.report_attempt(conn, "it cannot be reached");
                    }
                    self.end(verbs, conn, ending)
                }
            }
        }
    }

    fn take_request(
        &mut self,
        verbs: &mut Verbs,
        (conn, listener): (ConnId, usize),
        (message, address, qualifier): (Message, IaAddress, u64),
    ) {
        self.requests.insert(conn, message.terms);
        let request = ConnRequest {
            conn,
            address,
            qualifier,
            qp_type: message.terms.qp_type,
            private_data: message.private_data.to_vec(),
        };
        verbs.report(CmEvent::Request(listener, Box::new(request)));
    }

    fn receive(&mut self, verbs: &mut Verbs) {
        for _ in 0..MESSAGES_PER_TURN {
            if !self.ucm.as_mut().is_some_and(Ucm::receive) {
                return;
            }
            self.settle(verbs);
        }
        self.timers.set(Timer::Receive, Duration::from_micros(1));
    }

    /// The last step of a graceful disconnect.
    fn close(&mut self, verbs: &mut Verbs, conn: ConnId, qp_num: u32) {
        verbs.enter(qp_num, Stage::Closing);
        self.wire_of(conn).disconnect(conn);
        self.timers.set(Timer::Answer(conn), ANSWER_PATIENCE);
    }

    /// Outside a job a caller may know only our host's name, so a ucm adapter listens by scm too.
    /// Its qualifiers are its own, so it does without a TCP port that is taken.
    fn listen_by_ucm(&mut self, context: usize, qualifier: Option<u64>) -> Result<(usize, u64)> {
        for _ in FIRST_PICKED_PORT..=u16::MAX {
            let by_scm = (!self.is_rank).then(|| self.scm.listen(context, qualifier).ok());
            let (name, qualifier_of_scm) = by_scm.flatten().unzip();
            self.last_picked_port = self.last_picked_port.wrapping_add(1).max(FIRST_PICKED_PORT);
            let picked = qualifier.or(qualifier_of_scm);
            let picked = picked.unwrap_or(self.last_picked_port.into());
            if (self.ucm.as_mut()).is_some_and(|ucm| ucm.machine.listen(picked as u16, context)) {
                return Ok((self.listeners.insert((name, Some(picked as u16))), picked));
            }
            name.into_iter().for_each(|it| self.scm.stop_listening(it));
            if qualifier.is_some() {
                return Err(Error::of(DAT_CONN_QUAL_IN_USE));
            }
        }
        Err(Error::of(DAT_CONN_QUAL_UNAVAILABLE))
    }
}

impl Cm<Verbs> for NativeCm {
    fn addressing(&self) -> &dyn Addressing {
        &self.addressing
    }

    fn listen(&mut self, context: usize, qualifier: Option<u64>) -> Result<(ListenerId, u64)> {
        let (index, qualifier) = match self.ucm {
            Some(_) => self.listen_by_ucm(context, qualifier)?,
            None => {
                let (name, qualifier) = self.scm.listen(context, qualifier)?;
                (self.listeners.insert((Some(name), None)), qualifier)
            }
        };
        Ok((ListenerId(index), qualifier))
    }

    fn stop_listening(&mut self, _: &mut Verbs, ListenerId(index): ListenerId) {
        let (name, port) = self.listeners.remove(index);
        name.into_iter().for_each(|it| self.scm.stop_listening(it));
        if let Some((ucm, port)) = self.ucm.as_mut().zip(port) {
            ucm.machine.stop_listening(port);
        }
    }

    fn connect(&mut self, verbs: &mut Verbs, qp: &Qp, param: ConnectParam<'_>) -> Result<ConnId> {
        let mut connection = self.new_connection(verbs, qp, param.offer);
        let (ours, data) = (connection.ours, param.offer.private_data);
        let conn = match self
            .ucm
            .as_mut()
            .zip(self.addressing.ucm_peer(param.address))
        {
            Some((ucm, peer)) => {
                connection.dialled = Some((peer, param.qualifier));
                ucm.now().connect(peer, param.qualifier, ours, data)
            }
            None => (self
                .scm
                .connect((param.address, param.qualifier), ours, data))
            .map_err(|error| Error::system("set up a connection", error))?,
        };
        if qp.qp_type == QpType::Rc {
            verbs.attach(qp.qp_num, conn, Stage::Connecting);
        }
        self.connections.insert(conn, connection);
        self.settle(verbs);
        Ok(conn)
    }

    fn report_attempt(&self, conn: ConnId, problem: &str) {
        match self.connections.get(&conn).and_then(|it| it.dialled) {
            Some((peer, qualifier)) => log::error!(
                "connect from {} to {peer}, QP {:#x}, qualifier {qualifier}: {problem}; check that \
                 the peer's process runs and accepts, and that both have one partition (DAPL_IB_PKEY)",
                self.place,
                peer.qp_num
            ),
            None => self.scm.report(conn, problem),
        }
    }

    fn accept(&mut self, verbs: &mut Verbs, conn: ConnId, qp: &Qp, offer: Offer<'_>) {
        let (mut connection, theirs) = (
            self.new_connection(verbs, qp, offer),
            self.requests.remove(&conn),
        );
        connection.ours.mtu = theirs.map(|theirs| self.path.mtu_with(&theirs));
        self.connections.insert(conn, connection);
        let ready = theirs.map_or(Err(Ending::Closed), |it| self.make_ready(verbs, conn, &it));
        if qp.qp_type == QpType::Rc {
            // If it is not ready, no data can have come.
            let stage = ready
                .as_ref()
                .map_or(Stage::Connecting, |()| Stage::Accepting);
            verbs.attach(qp.qp_num, conn, stage);
        }
        match ready {
            Ok(()) => (self.wire_of(conn)).accept(conn, connection.ours, offer.private_data),
            Err(ending) => self.fail(verbs, conn, ending),
        }
        self.settle(verbs);
    }

    fn reject(&mut self, verbs: &mut Verbs, conn: ConnId, private_data: Option<&[u8]>) {
        self.requests.remove(&conn);
        self.wire_of(conn).reject(conn, private_data);
        self.settle(verbs);
    }

    fn disconnect(&mut self, verbs: &mut Verbs, conn: ConnId, qp: &Qp, last_wr: Option<LastWr>) {
        match (verbs.stage(qp.qp_num), last_wr) {
            (Some(Stage::Connected), Some(_)) => verbs.drain_send_queue(qp),
            (Some(Stage::Connected), None) => self.close(verbs, conn, qp.qp_num),
            _ => verbs.end(qp.qp_num, Ending::Closed),
        }
        self.settle(verbs);
    }

    fn abort(&mut self, verbs: &mut Verbs, conn: ConnId, qp: &Qp, last_wr: Option<LastWr>) {
        self.connections.remove(&conn);
        self.timers.cancel(Timer::Answer(conn));
        if qp.qp_type == QpType::Rc {
            verbs.set_error_state(qp, last_wr);
        }
        self.wire_of(conn).abort(conn);
        self.settle(verbs);
    }

    fn take_qp_event(&mut self, verbs: &mut Verbs, conn: ConnId, event: QpEvent) {
        if let Some(qp_num) = self.connections.get(&conn).map(|it| it.ours.qp_num)
            && let (QpEvent::SendQueueDrained, Some(Stage::Finishing)) =
                (event, verbs.stage(qp_num))
        {
            self.close(verbs, conn, qp_num);
        }
        self.settle(verbs);
    }

    fn serve_control(&mut self, verbs: &mut Verbs, token: u64) {
        match &self.ucm {
            Some(ucm) if token == UCM_TOKEN => {
                if let Err(error) = ucm.qp.take_events() {
                    verbs.reactor.control().remove(ucm.qp.descriptor());
                    verbs.reading_failed(&error);
                }
                self.receive(verbs);
            }
            _ => self.scm.serve(ConnId(token)),
        }
        self.settle(verbs);
    }

    fn serve_timers(&mut self, verbs: &mut Verbs, now: Instant) {
        while let Some(timer) = self.timers.next_due(now) {
            match timer {
                Timer::Answer(conn) => self.end(verbs, conn, Ending::Closed),
                Timer::Receive => self.receive(verbs),
                Timer::Probe => {
                    (self.connections.values()).for_each(|it| verbs.probe(it.ours.qp_num));
                    self.schedule_probes();
                }
            }
        }
        self.scm.serve_timers(now);
        self.ucm.iter_mut().for_each(|it| it.now().serve_timers());
        self.settle(verbs);
    }

    fn announce_exit(&mut self, verbs: &mut Verbs) {
        self.scm.announce_exit();
        if let Some(ucm) = &mut self.ucm {
            ucm.now().announce_exit();
            ucm.linger();
        }
        self.receive(verbs);
        self.settle(verbs);
    }
}
