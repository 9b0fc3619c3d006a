//! ucm's state machine. It is given messages and the time, and leaves messages and notices to take.

use super::{Handshakes, Message, Notice, Op, Peer, Terms, Timing, message::Side, timing::Resend};
use crate::transport::{ConnId, Ending, QpType};
use rand_chacha::{
    ChaCha8Rng,
    rand_core::{RngCore, SeedableRng},
};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};
use zerocopy::transmute;

/// A peer that is exiting has gone once it leaves these unanswered.
const PROBES: Resend = Resend {
    first: Duration::from_millis(100),
    longest: Duration::from_millis(100),
    patience: Duration::from_secs(1),
};
const LONGEST_PARTING: Duration = Duration::from_secs(1);
const HURRIED: Duration = Duration::from_millis(20);
const NO_CONFIRMATION: &str =
    "the client did not confirm the accept; check that it runs, or raise DAPL_UCM_RETRY";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Requesting,
    /// The reply has come, and our queue pair is being readied.
    Confirming,
    /// A request awaits the consumer.
    Offered,
    Replied,
    Connected,
    /// Connected, to a process that is exiting.
    PeerLeaving,
    Disconnecting,
    /// The peer has disconnected, and may have confirmed other accepts before that. Those are to be
    /// reported first, as dtestcm counts on.
    Parted,
    /// It is over, and only answers what is repeated.
    TimeWait,
}

/// What makes a request the same as an earlier one: its sender, and the sender's endpoint.
type RequestKey = (Peer, Side, u32);

struct Record {
    conn: ConnId,
    peer: Peer,
    state: State,
    /// Our request or answer. Every later message has its header.
    message: Message,
    /// On the passive side.
    request: Option<RequestKey>,
    is_ours: bool,
    was_established: bool,
    /// When it entered its state.
    since: Instant,
    gives_up: Instant,
    due: Option<Instant>,
}

pub struct Machine {
    pub outbox: VecDeque<(Peer, Message)>,
    pub notices: VecDeque<Notice>,
    now: Instant,
    qp_num: u32,
    /// For a message that is from no endpoint.
    own: Terms,
    timing: Timing,
    random: ChaCha8Rng,
    last_conn: u64,
    is_leaving: bool,
    /// Their contexts, by port.
    listeners: BTreeMap<u16, usize>,
    /// By id, which is the low half of a `ConnId`.
    records: BTreeMap<u32, Record>,
    requests: BTreeMap<RequestKey, u32>,
    /// The records that are `Replied`, and since when.
    unconfirmed: BTreeSet<(Peer, Instant, u32)>,
    timers: BTreeSet<(Instant, u32)>,
    /// Who gave the latest reply or confirmation, when we had asked for it, and when it came.
    latest_answer: Option<(Peer, Instant, Instant)>,
}

impl Machine {
    /// For the adapter whose messages come to `qp_num`.
    pub fn new(qp_num: u32, own: Terms, timing: Timing, seed: u64, now: Instant) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        Self {
            outbox: VecDeque::new(),
            notices: VecDeque::new(),
            now,
            qp_num,
            own,
            timing,
            // So that what was meant for an earlier owner of the queue pair's number fits nothing.
            last_conn: u64::from(random.next_u32()) | 1,
            random,
            is_leaving: false,
            listeners: BTreeMap::new(),
            records: BTreeMap::new(),
            requests: BTreeMap::new(),
            unconfirmed: BTreeSet::new(),
            timers: BTreeSet::new(),
            latest_answer: None,
        }
    }

    /// Sets the time of the calls that follow.
    pub fn at(&mut self, now: Instant) -> &mut Self {
        self.now = now;
        self
    }

    /// Returns whether the port was free.
    pub fn listen(&mut self, port: u16, context: usize) -> bool {
        let is_free = port != 0 && !self.listeners.contains_key(&port);
        is_free && self.listeners.insert(port, context).is_none()
    }

    pub fn stop_listening(&mut self, port: u16) {
        self.listeners.remove(&port);
    }

    /// `Notice::Reply` or `Ended` follows.
    pub fn connect(&mut self, peer: Peer, qualifier: u64, terms: Terms, data: &[u8]) -> ConnId {
        let mut message = Message::new(Op::Request, terms.in_role(true), data);
        let mut daddr = peer.dcm_address([0; _]);
        daddr.qp_num = 0.into();
        message.daddr = transmute!(daddr);
        (message.to.port, message.to.qp_num) = (qualifier as u32 & 0xff_ffff, peer.qp_num);
        message.from.port = 1 + (self.last_conn / 2 % 0xffff) as u32;
        let id = self.add(peer, message, None);
        self.enter(id, State::Requesting);
        self.records[&id].conn
    }

    fn add(&mut self, peer: Peer, mut message: Message, request: Option<RequestKey>) -> u32 {
        while {
            self.last_conn += 2;
            self.records.contains_key(&(self.last_conn as u32))
        } {}
        let id = self.last_conn as u32;
        (message.from.id, message.from.qp_num) = (id, self.qp_num);
        let record = Record {
            conn: ConnId(self.last_conn),
            peer,
            state: State::Offered,
            message,
            request,
            is_ours: false,
            was_established: false,
            since: self.now,
            gives_up: self.now,
            due: None,
        };
        self.records.insert(id, record);
        self.requests.extend(request.map(|key| (key, id)));
        id
    }

    fn remove(&mut self, id: u32) {
        self.set_timer(id, None);
        if let Some(key) = self.records.remove(&id).and_then(|record| record.request) {
            self.requests.remove(&key);
        }
    }

    fn record(&mut self, id: u32) -> &mut Record {
        self.records.get_mut(&id).expect("ids are looked up first")
    }

    fn state_of(&self, conn: ConnId) -> Option<(u32, State)> {
        let (id, record) = self.records.get_key_value(&(conn.0 as u32))?;
        (record.conn == conn).then_some((*id, record.state))
    }

    /// What a record in `state` sends until it is answered.
    fn repeated_in(&self, state: State) -> Option<(Op, Resend)> {
        match state {
            State::Requesting => Some((Op::Request, self.timing.request)),
            State::Replied => Some((Op::Reply, self.timing.reply)),
            State::PeerLeaving => Some((Op::Probe, PROBES)),
            State::Disconnecting => Some((Op::DisconnectRequest, self.timing.disconnect)),
            _ => None,
        }
    }

    fn enter(&mut self, id: u32, state: State) {
        let (now, record) = (self.now, self.record(id));
        let (peer, before) = (record.peer, record.since);
        let is_answered = matches!(
            (record.state, state),
            (State::Requesting, State::Confirming) | (State::Replied, State::Connected)
        );
        (record.state, record.since, record.message.resends) = (state, now, 0);
        if is_answered {
            self.latest_answer = Some((peer, before, now));
        }
        self.unconfirmed.remove(&(peer, before, id));
        self.unconfirmed
            .extend((state == State::Replied).then_some((peer, now, id)));
        self.be_patient(id);
        if self.repeated_in(state).is_some() {
            return self.repeat(id);
        }
        self.set_timer(
            id,
            (state == State::TimeWait).then(|| now + self.timing.time_wait),
        );
    }

    fn be_patient(&mut self, id: u32) {
        let resend = self.repeated_in(self.records[&id].state);
        let patience = resend.map_or(Duration::ZERO, |(_, resend)| resend.patience);
        self.record(id).gives_up = self.now + patience;
    }

    /// Each wait is as long as all before it together, within its bounds.
    fn repeat(&mut self, id: u32) {
        let Record {
            state,
            since,
            gives_up,
            ..
        } = self.records[&id];
        let Some((op, resend)) = self.repeated_in(state) else {
            return;
        };
        self.send(id, op);
        let mut wait = (self.now - since).clamp(resend.first, resend.longest);
        if self.timing.has_jitter {
            wait = wait / 1024 * (512 + self.random.next_u32() % 1024);
        }
        self.set_timer(id, Some(gives_up.min(self.now + wait)));
    }

    fn send(&mut self, id: u32, op: Op) {
        let record = self.record(id);
        let sent = (
            record.peer,
            Message {
                op,
                ..record.message.clone()
            },
        );
        // The reference looks for a duplicate only among those that say that they are resent.
        record.message.resends = record.message.resends.saturating_add(1);
        self.outbox.push_back(sent);
    }

    fn set_timer(&mut self, id: u32, due: Option<Instant>) {
        if let Some(before) = std::mem::replace(&mut self.record(id).due, due) {
            self.timers.remove(&(before, id));
        }
        self.timers.extend(due.map(|due| (due, id)));
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due)
    }

    pub fn serve_timers(&mut self) {
        while let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= self.now) {
            let record = &self.records[&id];
            match record.state {
                State::TimeWait => self.remove(id),
                State::Parted => self.part(id),
                _ if let Some(due) = self.turn_of(record) => self.set_timer(id, Some(due)),
                _ if self.now < record.gives_up => self.repeat(id),
                State::Requesting => self.end(id, Ending::Unreachable),
                State::Replied => {
                    let broken = Ending::Broken(NO_CONFIRMATION.into());
                    self.notices.push_back(Notice::Ended(record.conn, broken));
                    self.abort(record.conn);
                }
                _ => self.end(id, Ending::Closed),
            }
        }
    }

    /// While its peer is answering earlier messages, a record's own is in line and not lost.
    fn turn_of(&self, record: &Record) -> Option<Instant> {
        let (peer, asked, answered) = self.latest_answer?;
        let due = answered + self.repeated_in(record.state)?.1.first;
        (peer == record.peer && asked <= record.since && due > self.now).then_some(due)
    }

    /// An active side that never connected needs no record: a late reply is refused without one.
    fn end(&mut self, id: u32, ending: Ending) {
        let record = &self.records[&id];
        self.notices.push_back(Notice::Ended(record.conn, ending));
        match record.request.is_some() || record.was_established {
            true => self.enter(id, State::TimeWait),
            false => self.remove(id),
        }
    }

    /// Ends a record that is `Parted`, or looks again soon.
    fn part(&mut self, id: u32) {
        let Record { peer, since, .. } = self.records[&id];
        let earlier = self
            .unconfirmed
            .range(..(peer, since, u32::MAX))
            .next_back();
        match earlier.is_some_and(|it| it.0 == peer) && self.now < since + LONGEST_PARTING {
            true => self.set_timer(id, Some(self.now + HURRIED)),
            false => self.end(id, Ending::Closed),
        }
    }

    fn establish(&mut self, id: u32) {
        let record = self.record(id);
        record.was_established = true;
        match record.message.terms.qp_type {
            QpType::Rc => self.enter(id, State::Connected),
            QpType::Ud => self.enter(id, State::TimeWait),
        }
    }

    /// The peer has our reply, as a later message shows.
    fn note_ready(&mut self, conn: ConnId) {
        if let Some((id, State::Replied)) = self.state_of(conn) {
            self.notices.push_back(Notice::ReadyToUse(conn));
            self.establish(id);
        }
    }

    /// The request with this id has no way to its peer.
    pub fn give_up(&mut self, id: u32) {
        if self
            .records
            .get(&id)
            .is_some_and(|it| it.state == State::Requesting)
        {
            self.end(id, Ending::Unreachable);
        }
    }

    /// There is little time left, so disconnects are repeated often.
    pub fn hurry(&mut self) {
        (self.timing.disconnect.first, self.timing.disconnect.longest) = (HURRIED, HURRIED);
        let waiting = self
            .records
            .iter()
            .filter(|(_, it)| it.state == State::Disconnecting);
        for id in Vec::from_iter(waiting.map(|(&id, _)| id)) {
            self.set_timer(id, Some(self.now + HURRIED));
        }
    }

    /// Whether a peer may still be owed a disconnect.
    pub fn is_disconnecting(&self) -> bool {
        (self.records.values()).any(|record| record.state == State::Disconnecting)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
            && self.unconfirmed.is_empty()
            && self.requests.is_empty()
            && self.timers.is_empty()
    }

    pub fn receive(&mut self, message: Message) {
        let sender = Peer::sender_of(&message).filter(|_| message.to.qp_num == self.qp_num);
        let Some(peer) = sender else { return };
        let key = (peer, message.from, message.terms.qp_num);
        if message.op == Op::Request {
            return self.take_request(key, message);
        }
        let op = match (self.find(key, &message), message.op) {
            (Some(id), _) => return self.advance(id, message),
            (None, Op::Reply) => Op::RejectByCm,
            (None, Op::DisconnectRequest | Op::Probe) => Op::DisconnectReply,
            (None, _) => return,
        };
        let answer = Message {
            op,
            ..message.refusal(self.own)
        };
        self.outbox.push_back((peer, answer));
    }

    fn find(&self, key: RequestKey, message: &Message) -> Option<u32> {
        let same = |one: Side, other: Side| one.port as u16 == other.port as u16;
        let fits = |id: &u32| {
            self.records.get(id).is_some_and(|record| {
                let Message { from, to, .. } = record.message;
                let must_name_itself = record.is_ours || message.op == Op::Reply;
                (record.peer == key.0 && same(from, message.to) && same(to, message.from))
                    && (to.id == message.from.id || to.id == 0 || !must_name_itself)
            })
        };
        match (message.to.id, self.requests.get(&key)) {
            (0, Some(&id)) => Some(id).filter(fits),
            // The reference names no connection when it has no listener.
            (0, None) if message.op == Op::RejectByCm => {
                let mut timed = self.timers.iter().map(|&(_, id)| id);
                timed.find(|id| self.records[id].state == State::Requesting && fits(id))
            }
            (id, _) => Some(id).filter(fits),
        }
    }

    fn take_request(&mut self, key: RequestKey, mut request: Message) {
        request.terms = request.terms.of_peer(true);
        let (peer, extension) = (key.0, request.terms.extension);
        if let Some(&id) = self.requests.get(&key) {
            // The reference uses its ids again.
            let is_new = extension.is_none() && request.resends == 0;
            match self.records[&id].state {
                State::TimeWait if is_new => self.remove(id),
                _ => return self.answer_again(id),
            }
        }
        let refusal = request.refusal(self.own.in_role(false));
        let Some(&listener) = self.listeners.get(&(request.to.port as u16)) else {
            return self.outbox.push_back((peer, refusal));
        };
        let id = self.add(peer, refusal, Some(key));
        self.record(id).is_ours = extension.is_some();
        let address = peer.address_in(&request.terms);
        let (conn, qualifier) = (self.records[&id].conn, request.from.port.into());
        let notice = Notice::Request(conn, listener, Box::new((request, address, qualifier)));
        self.notices.push_back(notice);
    }

    /// The request has come again.
    fn answer_again(&mut self, id: u32) {
        let record = &self.records[&id];
        let op = match (record.state, record.message.op) {
            (State::Offered, _) if record.is_ours => Op::Wait,
            (State::Offered, _) => return,
            _ if record.was_established => return,
            (State::Replied, _) => Op::Reply,
            (_, Op::RejectByUser) => Op::RejectByUser,
            _ => Op::RejectByCm,
        };
        if record.state == State::TimeWait {
            self.enter(id, State::TimeWait);
        }
        self.send(id, op);
    }

    fn advance(&mut self, id: u32, mut message: Message) {
        use {Op::*, State::*};
        if matches!(message.op, ReadyToUse | DisconnectRequest | Leaving) {
            self.note_ready(self.records[&id].conn);
        }
        let record = &self.records[&id];
        match (record.state, message.op) {
            (Requesting, Reply) => {
                message.terms = message.terms.of_peer(false);
                let record = self.record(id);
                (record.message.to.id, record.is_ours) =
                    (message.from.id, message.terms.extension.is_some());
                record.message.daddr = transmute!(message.terms.dcm_address());
                let (conn, qualifier) = (record.conn, record.message.from.port.into());
                (self.notices).push_back(Notice::Reply(conn, Box::new(message), qualifier));
                self.enter(id, Confirming);
            }
            (Requesting, Wait) | (PeerLeaving, Leaving) => self.be_patient(id),
            (Requesting, RejectByUser | RejectByCm) => self.end(id, message.ending()),
            (Offered | Replied, RejectByUser | RejectByCm) => self.end(id, Ending::Closed),
            // Our confirmation was lost. Until it has one, the reference ignores a disconnect.
            (state, Reply) if record.was_established && record.request.is_none() => {
                self.send(id, ReadyToUse);
                match state {
                    Disconnecting => self.send(id, DisconnectRequest),
                    TimeWait => self.enter(id, TimeWait),
                    _ => {}
                }
            }
            (state, DisconnectRequest) => {
                let answer = message.refusal(self.own);
                (self.outbox).push_back((
                    record.peer,
                    Message {
                        op: DisconnectReply,
                        ..answer
                    },
                ));
                match state {
                    Connected | PeerLeaving => {
                        self.enter(id, Parted);
                        self.part(id);
                    }
                    Parted | TimeWait => {}
                    _ => self.end(id, Ending::Closed),
                }
            }
            (Disconnecting, DisconnectReply | RejectByCm) | (PeerLeaving, DisconnectReply) => {
                self.end(id, Ending::Closed)
            }
            (Connected, Leaving) if record.is_ours => self.enter(id, PeerLeaving),
            (Connected | PeerLeaving, Probe) if self.is_leaving => self.send(id, Leaving),
            _ => {}
        }
    }
}

impl Handshakes for Machine {
    fn accept(&mut self, conn: ConnId, terms: Terms, private_data: &[u8]) {
        if let Some((id, State::Offered)) = self.state_of(conn) {
            let message = &mut self.record(id).message;
            message.terms = terms.in_role(false);
            message.set(Op::Reply, private_data);
            self.enter(id, State::Replied);
        }
    }

    fn reject(&mut self, conn: ConnId, private_data: Option<&[u8]>) {
        if let Some((id, State::Offered)) = self.state_of(conn) {
            self.record(id).message.set_reject(private_data);
            self.enter(id, State::TimeWait);
            self.answer_again(id);
        }
    }

    fn confirm(&mut self, conn: ConnId) {
        if let Some((id, State::Confirming)) = self.state_of(conn) {
            self.send(id, Op::ReadyToUse);
            self.establish(id);
        }
    }

    fn disconnect(&mut self, conn: ConnId) {
        self.abort(conn);
    }

    fn abort(&mut self, conn: ConnId) {
        let Some((id, state)) = self.state_of(conn) else {
            return;
        };
        match (state, self.records[&id].message.terms.qp_type) {
            (State::Requesting | State::Confirming, _) => {
                self.send(id, Op::RejectByCm);
                self.remove(id);
            }
            (State::Offered, _) | (State::Replied, QpType::Ud) => {
                self.enter(id, State::TimeWait);
                self.answer_again(id);
            }
            (State::Replied | State::Connected | State::PeerLeaving, _) => {
                self.enter(id, State::Disconnecting)
            }
            (State::Parted, _) => self.end(id, Ending::Closed),
            (State::Disconnecting | State::TimeWait, _) => {}
        }
    }

    fn announce_exit(&mut self) {
        self.is_leaving = true;
        let is_told =
            |it: &Record| it.is_ours && matches!(it.state, State::Connected | State::PeerLeaving);
        let told = self.records.iter().filter(|(_, record)| is_told(record));
        for id in Vec::from_iter(told.map(|(&id, _)| id)) {
            self.send(id, Op::Leaving);
        }
    }
}
