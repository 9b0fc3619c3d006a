//! Connecting by IP address, through sockets. It gives each queue pair the best link to its peer.

mod active;
mod greeting;
mod links;
mod mpa;
mod passive;
mod ports;

use super::{Soft, limits, shared_segment::SharedSegment, shm::Channel, timers::Timers};
use crate::{
    adapter::{Adapter, TransportKind},
    error::{Error, Result},
    host::{self, PortRange},
    sys::{self, Private, Reactor},
    transport::{
        Addressing, CM_TOKEN, Cm, CmDescription, ConnId, ConnectParam, Ending, LastWr, ListenerId,
        Opened,
        cma::{self, IpAddressing},
    },
};
use active::{Attempt, Call};
use passive::{Listener, Requested, Unread};
use slab::Slab;
use socket2::{Domain, Socket, Type};
use std::{
    collections::HashMap,
    io,
    os::fd::OwnedFd,
    sync::{Arc, Weak},
    time::Instant,
};

const PRIVATE_DATA: usize = 256;

struct SocketCm {
    addressing: IpAddressing,
    interface: String,
    /// What to do if that is the wrong one.
    interface_remedy: String,
    port_range: Option<PortRange>,
    /// In a row.
    tries_of_full_range: u32,
    /// Once another host has been reached, one that cannot be is taken for an outage.
    has_reached_a_host: bool,
    reactor: Arc<Reactor>,
    /// For peers to map. `None` on a `tcp` adapter.
    segment_file: Option<Private<OwnedFd>>,
    /// By inode.
    peer_segments: HashMap<u64, Weak<SharedSegment>>,
    last_conn: u64,
    attempts: HashMap<ConnId, Attempt>,
    listeners: Slab<Listener>,
    unread: Slab<Unread>,
    requests: HashMap<ConnId, Requested>,
    /// An attempt's is for its next try, or for TCP to connect. A listener's is for the connections
    /// that it has left waiting. An unread socket's is for its request.
    timers: Timers<Subject>,
}

/// What a descriptor or a timer is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Subject {
    Attempt(ConnId),
    Listener(usize),
    Unread(usize),
}

impl Subject {
    fn token(self) -> u64 {
        CM_TOKEN
            | match self {
                Self::Attempt(conn) => 3 * conn.0,
                Self::Listener(index) => 3 * index as u64 + 1,
                Self::Unread(index) => 3 * index as u64 + 2,
            }
    }

    fn of(token: u64) -> Self {
        match (token % 3, token / 3) {
            (0, conn) => Self::Attempt(ConnId(conn)),
            (1, index) => Self::Listener(index as usize),
            (_, index) => Self::Unread(index as usize),
        }
    }
}

fn new_socket(domain: Domain) -> io::Result<Private<Socket>> {
    Socket::new(domain, Type::STREAM.nonblocking(), None).map(Private::new)
}

/// Opens a `tcp` or `shm` adapter.
pub fn open(adapter: &Adapter, reactor: Arc<Reactor>) -> Result<Opened<Soft>> {
    let (address, _) = host::software_address(adapter.device.as_deref())?;
    let mut shares_memory = adapter.transport != TransportKind::Tcp;
    if shares_memory && sys::longest_file() < Channel::FILE_SIZE {
        shares_memory = false;
        log::warn!(
            "adapter {}: the limit on file size is too low for shared memory, so local peers use \
             tcp; raise it (ulimit -f) to 1 MiB or more",
            adapter.name
        );
    }
    let failed = |error| Error::system("open the adapter", error);
    let (name, (segment, segment_file)) = match shares_memory {
        true => {
            let (segment, file) = SharedSegment::shared().map_err(failed)?;
            ("shm", (segment, Some(file)))
        }
        false => ("tcp", (SharedSegment::private().map_err(failed)?, None)),
    };
    let soft = Soft::new(segment, reactor.clone()).map_err(failed)?;
    let interface = host::interface_of(address.ip()).unwrap_or_else(|| address.ip().to_string());
    let description = CmDescription {
        provider_name: cma::PROVIDER_NAME,
        interface: interface.clone(),
        connect_data: PRIVATE_DATA,
        accept_data: PRIVATE_DATA,
        reject_data: PRIVATE_DATA,
    };
    Ok(Opened {
        description: limits::describe(name, soft.issuer.most_keys(), description),
        transport: soft,
        cm: Box::new(SocketCm {
            addressing: IpAddressing(address),
            interface,
            interface_remedy: host::interface_remedy(adapter.device.as_deref()),
            port_range: PortRange::from_environment(),
            tries_of_full_range: 0,
            has_reached_a_host: false,
            timers: Timers::new(reactor.clone()),
            reactor,
            segment_file,
            peer_segments: HashMap::new(),
            last_conn: 0,
            attempts: HashMap::new(),
            listeners: Slab::new(),
            unread: Slab::new(),
            requests: HashMap::new(),
        }),
    })
}

impl SocketCm {
    fn new_conn(&mut self) -> ConnId {
        self.last_conn += 1;
        ConnId(self.last_conn)
    }
}

impl Cm<Soft> for SocketCm {
    fn addressing(&self) -> &dyn Addressing {
        &self.addressing
    }

    fn listen(&mut self, context: usize, qualifier: Option<u64>) -> Result<(ListenerId, u64)> {
        let (index, port) = self.listen_in_range(context, self.addressing.listening(qualifier))?;
        Ok((ListenerId(index), cma::qualifier_of(qualifier, port)))
    }

    fn stop_listening(&mut self, _: &mut Soft, ListenerId(index): ListenerId) {
        self.close_listener(index);
    }

    fn connect(&mut self, soft: &mut Soft, &qp: &usize, param: ConnectParam<'_>) -> Result<ConnId> {
        let peer = self.folded(self.addressing.destination(param.address, param.qualifier));
        let conn = self.new_conn();
        soft.qps[qp].conn = conn;
        let placed = self.place_call(soft, conn, Call::new(qp, peer, param.private_data));
        placed.map_err(|error| Error::system("set up a connection", error))?;
        Ok(conn)
    }

    fn report_attempt(&self, conn: ConnId, problem: &str) {
        if let Some(attempt) = self.attempts.get(&conn) {
            self.report_unanswered(attempt, problem);
        }
    }

    fn accept(&mut self, soft: &mut Soft, conn: ConnId, &qp: &usize, private_data: &[u8]) {
        soft.qps[qp].conn = conn;
        let requested = self.requests.remove(&conn);
        match requested.map(|requested| self.send_accept(soft, qp, requested, private_data)) {
            Some(Ok(will_speak)) => soft.await_ready(qp, will_speak),
            Some(Err(error))
                if !matches!(error.raw_os_error(), Some(libc::EPIPE | libc::ECONNRESET)) =>
            {
                soft.end(
                    qp,
                    Ending::Broken(Error::system_cause("accept", error).into()),
                )
            }
            _ => soft.end(qp, Ending::Closed),
        }
        soft.hand_over();
    }

    fn reject(&mut self, _: &mut Soft, conn: ConnId, private_data: Option<&[u8]>) {
        if let Some(Requested { unread, request }) = self.requests.remove(&conn) {
            self.send_reject(&unread, &request, cma::reject_data(private_data));
        }
    }

    fn disconnect(&mut self, soft: &mut Soft, _: ConnId, &qp: &usize, _: Option<LastWr>) {
        soft.begin_finishing(qp);
        soft.hand_over();
    }

    /// The flush closes a link, and so tells the peer.
    fn abort(&mut self, _: &mut Soft, conn: ConnId, _: &usize) {
        self.take_attempt(conn);
    }

    fn serve_control(&mut self, soft: &mut Soft, token: u64) {
        match Subject::of(token) {
            Subject::Attempt(conn) => self.serve_attempt(soft, conn),
            Subject::Listener(index) => self.serve_listener(soft, index),
            Subject::Unread(index) => self.serve_unread(soft, index),
        }
        soft.hand_over();
    }

    fn serve_timers(&mut self, soft: &mut Soft, now: Instant) {
        while let Some(subject) = self.timers.next_due(now) {
            match subject {
                Subject::Attempt(conn) => self.expire_attempt(soft, conn),
                Subject::Listener(index) => self.serve_listener(soft, index),
                Subject::Unread(index) => drop(self.take_unread(index)),
            }
        }
    }
}
