//! Connecting by IP address, through sockets. It gives each queue pair the best link to its peer.

mod active;
mod greeting;
mod links;
mod mpa;
mod passive;

use super::{Soft, datagram::ud_qp_num, limits, shared_segment::SharedSegment, shm::RingSize};
use crate::{
    adapter::{Adapter, Api, TransportKind},
    error::{Error, Result},
    host, rank,
    sys::{self, Private, Reactor, Timers},
    transport::{
        Addressing, CM_TOKEN, Cm, CmDescription, ConnId, ConnectParam, Ending, LastWr, ListenerId,
        Offer, Opened,
        cma::{self, IpAddressing},
        sockets::Ports,
    },
};
use active::{Attempt, Call};
use passive::{Listener, Requested, Unread};
use slab::Slab;
use std::{
    collections::HashMap,
    os::fd::OwnedFd,
    sync::{Arc, Weak},
    time::Instant,
};

const PRIVATE_DATA: usize = 256;
/// Ends the private data of a UD handshake, after the number of the sender's queue pair.
const UD_SUFFIX: &[u8; 8] = b"dapl-ud1";

fn private_data_of(qp: usize, offer: Offer<'_>) -> Vec<u8> {
    match ud_qp_num(qp) {
        Some(qp_num) => [offer.private_data, &qp_num.to_be_bytes(), UD_SUFFIX].concat(),
        None => offer.private_data.to_vec(),
    }
}

/// Takes off what `private_data_of` has added, if anything.
fn take_ud_qp_num(private_data: &mut Vec<u8>) -> Option<u32> {
    let (rest, &qp_num) = private_data.strip_suffix(UD_SUFFIX)?.split_last_chunk()?;
    private_data.truncate(rest.len());
    Some(u32::from_be_bytes(qp_num))
}

struct SocketCm {
    addressing: IpAddressing,
    interface: String,
    /// What to do if that is the wrong one.
    interface_remedy: String,
    ports: Ports,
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

/// Opens a `tcp` or `shm` adapter.
pub fn open(adapter: &Adapter, api: Api, reactor: Arc<Reactor>) -> Result<Opened<Soft>> {
    let (address, _) = host::software_address(adapter.device.as_deref())?;
    let mut shares_memory = adapter.transport != TransportKind::Tcp;
    if shares_memory && sys::longest_file() < RingSize::SMALL.file_size() {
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
        datagrams: api == Api::Dat2,
    };
    Ok(Opened {
        description: limits::describe(name, soft.issuer.most_keys(), description),
        transport: soft,
        cm: Box::new(SocketCm {
            addressing: IpAddressing(address),
            interface,
            interface_remedy: host::interface_remedy(adapter.device.as_deref()),
            ports: Ports::new(host::PortRange::from_environment()),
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
        let (mut ports, address) = (self.ports, self.addressing.listening(qualifier));
        let outcome = ports.listen(address, |address| self.open_listener(context, address));
        self.ports = ports;
        let (index, port) = outcome?;
        Ok((ListenerId(index), cma::qualifier_of(qualifier, port)))
    }

    fn stop_listening(&mut self, _: &mut Soft, ListenerId(index): ListenerId) {
        self.close_listener(index);
    }

    fn connect(&mut self, soft: &mut Soft, &qp: &usize, param: ConnectParam<'_>) -> Result<ConnId> {
        // Where it mixes RDMA with datagrams, Intel MPI leaves rubbish in the upper half.
        let qualifier = match u32::try_from(param.qualifier) {
            Err(_) if rank::asking_for_datagrams().is_some() => (param.qualifier as u32).into(),
            _ => param.qualifier,
        };
        let peer = self
            .ports
            .folded(self.addressing.destination(param.address, qualifier));
        let conn = self.new_conn();
        let call = Call::new(
            soft.qp_for(conn, qp),
            peer,
            private_data_of(qp, param.offer),
            soft.settings.crc,
        );
        self.place_call(soft, conn, call).map_err(|error| {
            soft.release(conn);
            Error::system("set up a connection", error)
        })?;
        Ok(conn)
    }

    fn report_attempt(&self, conn: ConnId, problem: &str) {
        if let Some(attempt) = self.attempts.get(&conn) {
            self.report_unanswered(attempt, problem);
        }
    }

    fn accept(&mut self, soft: &mut Soft, conn: ConnId, &qp: &usize, offer: Offer<'_>) {
        let (private_data, qp) = (private_data_of(qp, offer), soft.qp_for(conn, qp));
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
        if let Some(Requested {
            unread, request, ..
        }) = self.requests.remove(&conn)
        {
            self.send_reject(&unread, &request, cma::reject_data(private_data));
        }
    }

    fn disconnect(&mut self, soft: &mut Soft, _: ConnId, &qp: &usize, _: Option<LastWr>) {
        soft.begin_finishing(qp);
        soft.hand_over();
    }

    /// The flush closes a link, and so tells the peer.
    fn abort(&mut self, _: &mut Soft, conn: ConnId, _: &usize, _: Option<LastWr>) {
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
