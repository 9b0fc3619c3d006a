//! scm: a TCP socket for each handshake, which a connection then keeps.

use crate::{
    abi::*,
    error::{Error, Result, ensure},
    host::PortRange,
    rank, settings,
    sys::{Private, Reactor, Readiness, Timers},
    transport::{
        CM_TOKEN, ConnId, Ending, IaAddress, QpType,
        cma::{self, IpAddressing},
        native::{Handshakes, Invalid, Message, Notice, Op, Terms},
        sockets::{self, MOST_UNREAD, Ports, RETRY_MILLISECONDS},
    },
};
use rustix::{
    io::Errno,
    net::{RecvFlags, SendFlags},
};
use socket2::{Domain, Socket};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    net::{Shutdown, SocketAddr},
    sync::Arc,
    time::Duration,
};

/// A qualifier's port is so much higher.
const PORT_OFFSET: u16 = 1000;
const GOODBYE: [u8; 4] = [0, 0, 0xde, 0xad];
/// The client has only a queue pair to ready, but may be one of many on a busy host.
const CONFIRMATION_PATIENCE: Duration = Duration::from_secs(120);
const PEER_DIED: &str = "the peer's process has died; see its messages";

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Until TCP has connected, after so many refusals.
    Calling(usize),
    Requesting,
    /// The reply has come, and our queue pair is being readied.
    Confirming,
    /// Until its request to this listener is whole.
    Unread(ConnId),
    Offered,
    Replied,
    Connected,
    /// Connected, and the socket's end will be no surprise.
    Parting,
}

struct Stream {
    /// `None` between two tries.
    socket: Option<Private<Socket>>,
    peer: SocketAddr,
    state: State,
    input: Vec<u8>,
    /// Our request, or our answer to one.
    message: Message,
    is_ours: bool,
}

/// A listener is named as a connection is, and that name is the token of its socket and its timer.
pub struct Scm {
    pub notices: VecDeque<Notice>,
    address: IpAddressing,
    interface: String,
    own: Terms,
    ports: Ports,
    request_patience: Duration,
    last_name: u64,
    listeners: BTreeMap<ConnId, (usize, Private<Socket>)>,
    streams: BTreeMap<ConnId, Stream>,
    unread: BTreeSet<ConnId>,
    timers: Timers<ConnId>,
    reactor: Arc<Reactor>,
}

fn port_of(qualifier: u64) -> u16 {
    (qualifier as u16).wrapping_add(PORT_OFFSET)
}

impl Stream {
    /// The reference reads a message in one call, so it is written in one. A socket that is this
    /// little used always has room, and one that has failed says so when it is read.
    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let socket = self.socket.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        Ok(rustix::net::send(socket, bytes, SendFlags::NOSIGNAL).map(drop)?)
    }

    /// Returns whether the socket has ended. A peer that says more than it could mean has too.
    fn read(&mut self) -> bool {
        let mut bytes = [0; 2 * Message::LONGEST];
        while let Some(socket) = self
            .socket
            .as_ref()
            .filter(|_| self.input.len() < bytes.len())
        {
            match rustix::net::recv(socket, &mut bytes, RecvFlags::empty()) {
                Ok((count @ 1.., _)) => self.input.extend(&bytes[..count]),
                outcome => return outcome != Err(Errno::AGAIN),
            }
        }
        true
    }

    fn local_port(&self) -> u16 {
        self.socket.as_deref().map_or(0, sockets::local_port)
    }
}

impl Scm {
    pub fn new(address: SocketAddr, interface: String, own: Terms, reactor: Arc<Reactor>) -> Self {
        Self {
            notices: VecDeque::new(),
            address: IpAddressing(address),
            interface,
            own,
            // The reference's scm does not read Intel MPI's range.
            ports: Ports::new(PortRange::from_environment().filter(PortRange::is_our_own)),
            request_patience: settings::milliseconds("DAPL_HANDSHAKE_TIMEOUT_MS", 10_000),
            last_name: 0,
            listeners: BTreeMap::new(),
            streams: BTreeMap::new(),
            unread: BTreeSet::new(),
            timers: Timers::new(reactor.clone()),
            reactor,
        }
    }

    fn new_name(&mut self) -> ConnId {
        self.last_name += 2;
        ConnId(self.last_name)
    }

    fn watch(&self, socket: &Socket, name: ConnId, also: Readiness) -> io::Result<()> {
        let interest = Readiness::IN | Readiness::ET | also;
        (self.reactor.control()).add(socket, CM_TOKEN | name.0, interest)
    }

    /// Returns the listener's name, and its qualifier.
    pub fn listen(&mut self, context: usize, qualifier: Option<u64>) -> Result<(ConnId, u64)> {
        let port = qualifier.map(port_of);
        ensure(port != Some(0), || Error::of(DAT_CONN_QUAL_IN_USE))?;
        let address = self.address.listening(port.map(u64::from));
        let failed = |error| Error::listening(address, error);
        let socket = self.ports.listen(address, |address| {
            sockets::listening(Domain::for_address(address), &address.into()).map_err(failed)
        })?;
        let (name, port) = (self.new_name(), sockets::local_port(&socket));
        // Those that it accepts inherit this.
        socket.set_tcp_nodelay(true).map_err(failed)?;
        (self.watch(&socket, name, Readiness::empty())).map_err(failed)?;
        self.listeners.insert(name, (context, socket));
        let picked = port.wrapping_sub(PORT_OFFSET).into();
        Ok((name, cma::qualifier_of(qualifier.or(Some(picked)), port)))
    }

    pub fn stop_listening(&mut self, name: ConnId) {
        self.timers.cancel(name);
        if let Some((_, socket)) = self.listeners.remove(&name) {
            self.reactor.control().remove(&socket);
            // A child between `vfork` and `exec` may hold it for a moment yet.
            let _ = socket.shutdown(Shutdown::Both);
        }
        for conn in self.unread.clone() {
            if self.streams[&conn].state == State::Unread(name) {
                self.remove(conn);
            }
        }
    }

    /// `Notice::Reply` or `Ended` follows.
    pub fn connect(
        &mut self,
        (address, qualifier): (&IaAddress, u64),
        terms: Terms,
        private_data: &[u8],
    ) -> io::Result<ConnId> {
        let peer = self.address.destination(address, port_of(qualifier).into());
        let mut message = Message::new(Op::Request, terms.in_role(true), private_data);
        message.daddr = *cma::encode(self.address.0).bytes();
        let conn = self.add(self.ports.folded(peer), State::Calling(0), message);
        self.call(conn).inspect_err(|_| self.remove(conn))?;
        Ok(conn)
    }

    fn add(&mut self, peer: SocketAddr, state: State, message: Message) -> ConnId {
        let stream = Stream {
            socket: None,
            peer,
            state,
            input: Vec::new(),
            message,
            is_ours: false,
        };
        let conn = self.new_name();
        self.streams.insert(conn, stream);
        conn
    }

    fn close_socket(&mut self, conn: ConnId) {
        if let Some(socket) = self.streams.get_mut(&conn).and_then(|it| it.socket.take()) {
            self.reactor.control().remove(&socket);
        }
    }

    fn remove(&mut self, conn: ConnId) {
        self.close_socket(conn);
        self.streams.remove(&conn);
        self.unread.remove(&conn);
        self.timers.cancel(conn);
    }

    fn end(&mut self, conn: ConnId, ending: Ending) {
        self.remove(conn);
        self.notices.push_back(Notice::Ended(conn, ending));
    }

    /// The error is a lack of resources.
    fn call(&mut self, conn: ConnId) -> io::Result<()> {
        let socket = sockets::bound_socket(self.address.0)?;
        socket.set_tcp_nodelay(true)?;
        match socket.connect(&self.streams[&conn].peer.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => {
                self.fail_call(conn, &error)
            }
            _ => {
                self.watch(&socket, conn, Readiness::OUT)?;
                (self.streams.entry(conn)).and_modify(|stream| stream.socket = Some(socket));
                // On this host it has connected already.
                self.send_request(conn);
            }
        }
        Ok(())
    }

    fn send_request(&mut self, conn: ConnId) {
        let Some(stream) = self.streams.get_mut(&conn) else {
            return;
        };
        match stream.write(&stream.message.to_stream()) {
            Ok(()) => stream.state = State::Requesting,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => self.fail_call(conn, &error),
        }
    }

    fn fail_call(&mut self, conn: ConnId, error: &io::Error) {
        if !sockets::is_refusal(error) {
            self.report(conn, &error.to_string());
            return self.end(conn, Ending::Unreachable);
        }
        self.close_socket(conn);
        if let Some(State::Calling(tries)) = self.streams.get_mut(&conn).map(|it| &mut it.state)
            && let Some(&delay) = RETRY_MILLISECONDS.get(*tries)
        {
            *tries += 1;
            return self.timers.set(conn, Duration::from_millis(delay));
        }
        // Other programs may be waiting for a server to start. A rank's peers all listen.
        if rank::in_job().is_some() {
            self.report(
                conn,
                "no scm adapter listens there, or a firewall refuses it",
            );
        }
        self.end(conn, Ending::Refused);
    }

    /// Prints `problem` with both ends of a connect.
    pub fn report(&self, conn: ConnId, problem: &str) {
        let Some(stream) = self.streams.get(&conn) else {
            return;
        };
        let cause = match stream.state {
            State::Calling(_) => format!(
                "{problem}; set DAPL_SCM_NETDEV to a network that every host shares, and {}",
                PortRange::remedy(self.ports.range)
            ),
            _ if problem.contains(';') => problem.to_owned(),
            _ => format!("{problem}; check that the peer accepts"),
        };
        (self.address).report_connect((&self.interface, stream.local_port()), stream.peer, &cause);
    }

    /// The socket of this name may be ready.
    pub fn serve(&mut self, name: ConnId) {
        match self.streams.get(&name).map(|stream| stream.state) {
            Some(State::Calling(_)) if self.streams[&name].socket.is_none() => {}
            Some(State::Calling(_)) => self.send_request(name),
            Some(_) => self.read(name),
            None if self.listeners.contains_key(&name) => {
                if let Some(delay) = sockets::accept_some(|| self.accept_one(name)) {
                    self.timers.set(name, delay);
                }
            }
            None => {}
        }
    }

    pub fn serve_timers(&mut self, now: std::time::Instant) {
        while let Some(name) = self.timers.next_due(now) {
            match self.streams.get(&name).map(|stream| stream.state) {
                Some(State::Calling(_)) => self.call(name).unwrap_or_else(|error| {
                    let cause = Error::system_cause("set up a connection", error);
                    self.end(name, Ending::Broken(cause.into()));
                }),
                Some(State::Replied) => {
                    let cause = "the client did not confirm the accept; check that it runs";
                    self.end(name, Ending::Broken(cause.into()));
                }
                Some(_) => self.remove(name),
                None => self.serve(name),
            }
        }
    }

    fn accept_one(&mut self, listener: ConnId) -> io::Result<()> {
        let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        let (socket, peer) = self.listeners[&listener].1.accept4(flags)?;
        let (socket, peer) = (Private::new(socket), peer.as_socket());
        if let Some(&oldest) = self
            .unread
            .first()
            .filter(|_| self.unread.len() >= MOST_UNREAD)
        {
            sockets::report_eviction();
            self.remove(oldest);
        }
        let (peer, state) = (peer.unwrap_or(self.address.0), State::Unread(listener));
        let conn = self.add(peer, state, Message::new(Op::RejectByCm, self.own, &[]));
        (self.watch(&socket, conn, Readiness::empty())).inspect_err(|_| self.remove(conn))?;
        (self.streams.entry(conn)).and_modify(|stream| stream.socket = Some(socket));
        self.unread.insert(conn);
        self.read(conn);
        if self.unread.contains(&conn) {
            self.timers.set(conn, self.request_patience);
        }
        Ok(())
    }

    fn read(&mut self, conn: ConnId) {
        let has_ended = self.streams.get_mut(&conn).is_some_and(Stream::read);
        while self.take_input(conn) {}
        let Some(stream) = self.streams.get(&conn).filter(|_| has_ended) else {
            return;
        };
        match stream.state {
            State::Connected if stream.is_ours => self.end(conn, Ending::Broken(PEER_DIED.into())),
            _ => self.end(conn, Ending::Closed),
        }
    }

    /// Returns whether there may be more.
    fn take_input(&mut self, conn: ConnId) -> bool {
        let Some(stream) = self.streams.get_mut(&conn) else {
            return false;
        };
        if let State::Requesting | State::Unread(_) = stream.state {
            let outcome = match Message::from_stream(&stream.input) {
                Ok(None) => return false,
                Ok(Some((message, length))) => {
                    stream.input.drain(..length);
                    self.take_message(conn, message)
                }
                Err(invalid) => Err(invalid),
            };
            outcome.unwrap_or_else(|invalid| self.refuse(conn, invalid));
            return true;
        }
        let Some(&word) = stream.input.first_chunk() else {
            return false;
        };
        stream.input.drain(..word.len());
        match (stream.state, Op::of_word(word).map(|(_, op)| op)) {
            (State::Replied, Ok(Op::ReadyToUse)) => {
                self.notices.push_back(Notice::ReadyToUse(conn));
                self.establish(conn);
            }
            (State::Connected | State::Parting, Ok(Op::Leaving)) => stream.state = State::Parting,
            _ => self.end(conn, Ending::Closed),
        }
        true
    }

    fn take_message(&mut self, conn: ConnId, mut message: Message) -> Result<(), Invalid> {
        let stream = self.streams.get_mut(&conn).ok_or(Invalid::Malformed)?;
        message.terms = message.terms.of_peer(stream.state != State::Requesting);
        stream.is_ours = message.terms.extension.is_some();
        let notice = match (stream.state, message.op) {
            (State::Requesting, Op::Reply) => {
                stream.state = State::Confirming;
                Notice::Reply(conn, Box::new(message), stream.local_port().into())
            }
            (State::Requesting, Op::RejectByUser | Op::RejectByCm) => {
                self.remove(conn);
                Notice::Ended(conn, message.ending())
            }
            (State::Unread(listener), Op::Request) => {
                (stream.state, stream.message) = (State::Offered, message.refusal(self.own));
                stream.message.daddr = *cma::encode(self.address.0).bytes();
                let request = (message, cma::encode(stream.peer), stream.peer.port().into());
                self.unread.remove(&conn);
                self.timers.cancel(conn);
                Notice::Request(conn, self.listeners[&listener].0, Box::new(request))
            }
            _ => return Err(Invalid::Malformed),
        };
        self.notices.push_back(notice);
        Ok(())
    }

    fn refuse(&mut self, conn: ConnId, invalid: Invalid) {
        let Stream { state, peer, .. } = self.streams[&conn];
        match (state, invalid) {
            (State::Requesting, _) => self.report(conn, &invalid.to_string()),
            (_, Invalid::Version(_)) => log::error!("listen: {invalid}"),
            _ => log::info!(target: "cm", "connection from {peer}: dropped, as {invalid}"),
        }
        self.end(conn, Ending::Refused);
    }

    fn establish(&mut self, conn: ConnId) {
        self.timers.cancel(conn);
        match self.streams.get_mut(&conn) {
            Some(it) if it.message.terms.qp_type == QpType::Rc => it.state = State::Connected,
            _ => self.remove(conn),
        }
    }

    fn stream_in(&mut self, conn: ConnId, states: &[State]) -> Option<&mut Stream> {
        (self.streams.get_mut(&conn)).filter(|stream| states.contains(&stream.state))
    }
}

impl Handshakes for Scm {
    fn accept(&mut self, conn: ConnId, terms: Terms, private_data: &[u8]) {
        if let Some(stream) = self.stream_in(conn, &[State::Offered]) {
            (stream.state, stream.message.terms) = (State::Replied, terms.in_role(false));
            stream.message.set(Op::Reply, private_data);
            let _ = stream.write(&stream.message.to_stream());
            self.timers.set(conn, CONFIRMATION_PATIENCE);
        }
    }

    fn reject(&mut self, conn: ConnId, private_data: Option<&[u8]>) {
        if let Some(stream) = self.stream_in(conn, &[State::Offered]) {
            stream.message.set_reject(private_data);
            let _ = stream.write(&stream.message.to_stream());
            self.remove(conn);
        }
    }

    fn confirm(&mut self, conn: ConnId) {
        if let Some(stream) = self.stream_in(conn, &[State::Confirming]) {
            let _ = stream.write(&Op::ReadyToUse.word());
            self.establish(conn);
        }
    }

    fn disconnect(&mut self, conn: ConnId) {
        if let Some(stream) = self.stream_in(conn, &[State::Connected, State::Parting]) {
            stream.state = State::Parting;
            let _ = stream.write(&GOODBYE);
        }
    }

    fn abort(&mut self, conn: ConnId) {
        let may_be_connected = [State::Replied, State::Connected, State::Parting];
        if let Some(stream) = self.stream_in(conn, &may_be_connected) {
            let _ = stream.write(&GOODBYE);
        }
        self.remove(conn);
    }

    fn announce_exit(&mut self) {
        let is_told = |it: &&Stream| it.is_ours && it.state == State::Connected;
        for stream in self.streams.values().filter(is_told) {
            let _ = stream.write(&Op::Leaving.word());
        }
    }
}
