//! The side that connects.

use super::{
    SocketCm, Subject,
    greeting::{self, Failure, Greeting},
    links::introduce,
    mpa::{Enhanced, Mpa},
    new_socket,
};
use crate::{
    sys::{Private, Readiness},
    transport::{
        ConnId, Ending, cma,
        soft::{
            Soft,
            engine::{MOST_RESPONSES, READ_DEPTH},
            link::Link,
            message::{Frame, NOWHERE, Op},
            shm::{Channel, Process},
        },
    },
};
use socket2::{Domain, Socket};
use std::{
    io,
    net::SocketAddr,
    os::fd::{AsFd, AsRawFd},
    time::Duration,
};

/// Programs such as dtest give out their address just before they listen, and on a real device
/// finding the route takes longer than that. So a closed port is tried again after each of these.
const RETRY_MILLISECONDS: [u64; 7] = [2, 4, 8, 16, 32, 64, 128];

/// What the consumer asked for.
pub struct Call {
    qp: usize,
    peer: SocketAddr,
    request: Mpa,
    retries_used: usize,
}

/// A connect that has had no reply.
pub struct Attempt {
    call: Call,
    /// `None` between two tries.
    handshake: Option<Handshake>,
}

struct Handshake {
    socket: Private<Socket>,
    /// Not until TCP has connected.
    is_sent: bool,
    channel: Option<Channel>,
    reply: Greeting,
}

impl Call {
    pub fn new(qp: usize, peer: SocketAddr, private_data: &[u8]) -> Self {
        let request = Mpa {
            enhanced: Some(Enhanced {
                reads_in: MOST_RESPONSES,
                reads_out: READ_DEPTH,
                peer_to_peer: true,
                ready_by_write: true,
                ready_by_read: false,
            }),
            private_data: private_data.to_vec(),
            ..Mpa::default()
        };
        Self {
            qp,
            peer,
            request,
            retries_used: 0,
        }
    }
}

fn ending_for(error: &io::Error) -> Ending {
    match error.raw_os_error() {
        Some(libc::ECONNREFUSED | libc::ECONNRESET | libc::EPIPE) => Ending::Refused,
        Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOSPC) => Ending::Broken(
            format!("{error}; raise the limits on open files (ulimit -n) and memory").into(),
        ),
        _ => Ending::Unreachable(
            format!("{error}; check the address, the route to it and any firewall").into(),
        ),
    }
}

/// The peer's accept, or how the attempt has ended.
fn accepted(peer: SocketAddr, reply: Result<Mpa, Failure>) -> Result<Mpa, Ending> {
    match reply {
        Ok(reply) if reply.reject => return Err(cma::ending_of_reject(&reply.private_data)),
        Ok(reply) if !reply.markers => return Ok(reply),
        Ok(_) => log::error!(
            "connect: the peer wants MPA markers, which we do not send; turn them off there"
        ),
        Err(Failure::Closed) => {}
        Err(Failure::Socket(error)) => return Err(ending_for(&error)),
        Err(Failure::Invalid(why)) => {
            log::error!("connect to {peer}: {why}; check what listens on that port")
        }
        Err(Failure::OtherVersion(cause)) => log::error!("connect: {cause}"),
    }
    Err(Ending::Refused)
}

impl SocketCm {
    pub(super) fn place_call(
        &mut self,
        soft: &mut Soft,
        conn: ConnId,
        call: Call,
    ) -> io::Result<()> {
        let (socket, channel, process) = match self.call_locally(soft, &call)? {
            Some((socket, channel, process)) => (socket, Some(channel), Some(process)),
            None => (self.bound_socket()?, None, None),
        };
        let (subject, is_sent) = (Subject::Attempt(conn), channel.is_some());
        if !is_sent
            && let Err(error) = socket.connect(&call.peer.into())
            && error.raw_os_error() != Some(libc::EINPROGRESS)
        {
            self.fail_call(soft, conn, call, &error);
            return Ok(());
        }
        let interest = Readiness::IN | Readiness::OUT | Readiness::ET;
        self.reactor
            .control()
            .add(&socket, subject.token(), interest)?;
        let handshake = Some(Handshake {
            socket,
            is_sent,
            channel,
            reply: Greeting::from(process),
        });
        self.attempts.insert(conn, Attempt { call, handshake });
        if !is_sent {
            self.timers.set(subject, soft.settings.peer_timeout);
        }
        Ok(())
    }

    /// TCP did not connect.
    fn fail_call(&mut self, soft: &mut Soft, conn: ConnId, mut call: Call, error: &io::Error) {
        if self.addressing.0.ip().is_loopback()
            && !call.peer.ip().is_loopback()
            && error.kind() == io::ErrorKind::InvalidInput
        {
            let cause = "an adapter on loopback reaches no other host; set DAPL_INTERFACE";
            return soft.end(call.qp, Ending::Unreachable(cause.into()));
        }
        let is_refused = error.kind() == io::ErrorKind::ConnectionRefused;
        let Some(&delay) = RETRY_MILLISECONDS
            .get(call.retries_used)
            .filter(|_| is_refused)
        else {
            return soft.end(call.qp, ending_for(error));
        };
        call.retries_used += 1;
        let handshake = None;
        self.attempts.insert(conn, Attempt { call, handshake });
        self.timers
            .set(Subject::Attempt(conn), Duration::from_millis(delay));
    }

    /// `None` unless an adapter of this user's, on this host, listens there for shared memory.
    fn call_locally(
        &self,
        soft: &mut Soft,
        call: &Call,
    ) -> io::Result<Option<(Private<Socket>, Channel, Process)>> {
        if self.segment_file.is_none() {
            return Ok(None);
        }
        let socket = new_socket(Domain::UNIX)?;
        let connected =
            greeting::local_names(call.peer).find_map(|name| socket.connect(&name).ok());
        let Some(process) = connected.and_then(|()| greeting::trusted_peer(&socket)) else {
            return Ok(None);
        };
        let (channel, file) = Channel::create()?;
        introduce(soft, call.qp, &channel);
        let files: Vec<_> = self
            .segment_file
            .iter()
            .chain([&file])
            .map(AsFd::as_fd)
            .collect();
        match greeting::send(
            &socket,
            &call.request,
            Some((self.addressing.0.ip(), &files)),
        ) {
            // The listener has just gone, as reading will find.
            Err(error) if ending_for(&error) == Ending::Refused => {}
            outcome => outcome?,
        }
        Ok(Some((socket, channel, process)))
    }

    fn bound_socket(&self) -> io::Result<Private<Socket>> {
        let socket = new_socket(Domain::for_address(self.addressing.0))?;
        // The port is then picked for the pair of addresses, so there are far more to go round.
        let (on, size): (libc::c_int, _) = (1, size_of::<libc::c_int>() as u32);
        // SAFETY: the kernel reads `size` bytes.
        unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                libc::IPPROTO_IP,
                libc::IP_BIND_ADDRESS_NO_PORT,
                (&raw const on).cast(),
                size,
            )
        };
        // A peer's listener may want this port while the closed connection still holds it.
        socket.set_reuse_address(true)?;
        socket.bind(&self.addressing.0.into())?;
        Ok(socket)
    }

    /// Dropping the result closes its socket.
    pub(super) fn take_attempt(&mut self, conn: ConnId) -> Option<Attempt> {
        let attempt = self.attempts.remove(&conn)?;
        self.timers.cancel(Subject::Attempt(conn));
        if let Some(handshake) = &attempt.handshake {
            self.reactor.control().remove(&handshake.socket);
        }
        Some(attempt)
    }

    pub(super) fn expire_attempt(&mut self, soft: &mut Soft, conn: ConnId) {
        let Some(Attempt { call, handshake }) = self.take_attempt(conn) else {
            return;
        };
        let qp = call.qp;
        if handshake.is_some() {
            let cause = "the host does not answer; check it, the link and any firewall";
            soft.end(qp, Ending::Unreachable(cause.into()));
        } else if let Err(error) = self.place_call(soft, conn, call) {
            soft.end(qp, ending_for(&error));
        }
    }

    pub(super) fn serve_attempt(&mut self, soft: &mut Soft, conn: ConnId) {
        let Some(Attempt {
            call,
            handshake: Some(handshake),
        }) = self.attempts.get_mut(&conn)
        else {
            return;
        };
        if !handshake.is_sent {
            match greeting::send(&handshake.socket, &call.request, None) {
                Ok(()) => handshake.is_sent = true,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) => {
                    if let Some(attempt) = self.take_attempt(conn) {
                        self.fail_call(soft, conn, attempt.call, &error);
                    }
                    return;
                }
            }
            // How long the peer's consumer may take is for the caller's timeout to say.
            self.timers.cancel(Subject::Attempt(conn));
        }
        if let Some(reply) = handshake.reply.read(&handshake.socket, true).transpose()
            && let Some(Attempt {
                call,
                handshake: Some(handshake),
            }) = self.take_attempt(conn)
        {
            let established = accepted(call.peer, reply).and_then(|reply| {
                let outcome = self.establish(soft, &call, handshake, reply);
                outcome.map_err(|error| ending_for(&error))
            });
            established.unwrap_or_else(|ending| soft.end(call.qp, ending));
        }
    }

    fn establish(
        &mut self,
        soft: &mut Soft,
        call: &Call,
        handshake: Handshake,
        reply: Mpa,
    ) -> io::Result<()> {
        let local = handshake.socket.local_addr()?.as_socket();
        self.make_link(
            (soft, call.qp),
            (handshake.socket, call.peer),
            (&handshake.reply, &reply),
            handshake.channel,
        )?;
        let qp = &mut soft.qps[call.qp];
        qp.outbound.may_send = true;
        let must_say_ready = reply.enhanced.is_some_and(|it| it.peer_to_peer);
        if let Some(link) = qp.link.as_mut().filter(|_| must_say_ready) {
            link.send(&Frame::message(Op::Write, NOWHERE, 0), &[]);
        }
        let qualifier = local.map_or(0, |address| address.port().into());
        soft.establish(call.qp, qualifier, reply.private_data);
        soft.serve(call.qp);
        Ok(())
    }
}
