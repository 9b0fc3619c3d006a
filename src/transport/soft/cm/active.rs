//! The side that connects.

use super::{
    SocketCm, Subject,
    greeting::{self, Failure, Greeting},
    links::introduce,
    mpa::{Enhanced, Mpa, UNNEGOTIATED},
    take_ud_qp_num,
};
use crate::{
    host::PortRange,
    rank,
    sys::{Private, Readiness},
    transport::{
        ConnId, Ending, Opcode, cma,
        sockets::{RETRY_MILLISECONDS, bound_socket, is_refusal, local_port, new_socket},
        soft::{
            Soft,
            engine::{MOST_RESPONSES, READ_DEPTH},
            limits::USUAL_PEER_TIMEOUT,
            link::Link,
            message::{Frame, NOWHERE, Op, TerminateCode},
            shm::{Channel, Process},
        },
    },
};
use socket2::{Domain, Socket};
use std::{
    io,
    net::SocketAddr,
    os::fd::AsFd,
    time::{Duration, Instant},
};

const RETRY_IN_OUTAGE: Duration = Duration::from_secs(1);

/// A listener that closes later has read the request, and its program may have seen it.
const PROMPT_CLOSE: Duration = Duration::from_secs(1);

/// What the consumer asked for.
#[derive(Clone)]
pub struct Call {
    qp: usize,
    peer: SocketAddr,
    request: Mpa,
    retries_used: usize,
    began: Instant,
    /// Of the latest try, or 0.
    local_port: u16,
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
    pub fn new(qp: usize, peer: SocketAddr, private_data: Vec<u8>, crc: bool) -> Self {
        let request = Mpa {
            crc,
            enhanced: Some(Enhanced {
                reads_in: MOST_RESPONSES,
                reads_out: READ_DEPTH,
                peer_to_peer: true,
                ready_by_write: true,
                ready_by_read: false,
            }),
            private_data,
            ..Mpa::default()
        };
        Self {
            qp,
            peer,
            request,
            retries_used: 0,
            began: Instant::now(),
            local_port: 0,
        }
    }

    /// A listener of MPA's revision 1 closes on a request of revision 2. It is an adapter, and so
    /// wants CRCs. Returns whether that may be what has happened.
    fn step_down(&mut self) -> bool {
        let may = self.request.enhanced.is_some() && self.began.elapsed() < PROMPT_CLOSE;
        if may {
            log::info!(target: "cm", "{} has closed: trying MPA revision 1", self.peer);
            (self.request.enhanced, self.request.crc) = (None, true);
        }
        may
    }
}

/// The message by which we are to say that we are ready, if any, or why the `reply` will not do.
fn ready_message(reply: &Mpa) -> Result<Option<Op>, TerminateCode> {
    match reply.enhanced {
        Some(it) if it.reads_out > MOST_RESPONSES && it.reads_out != UNNEGOTIATED => {
            Err(TerminateCode::READ_DEPTH)
        }
        Some(it) if it.peer_to_peer && it.ready_by_write => Ok(Some(Op::Write)),
        Some(it) if it.peer_to_peer && it.ready_by_read => Ok(Some(Op::ReadRequest)),
        Some(it) if it.peer_to_peer => Err(TerminateCode::READY_MESSAGE),
        Some(_) => Ok(None),
        // In revision 1 the peer sends nothing until it has had a frame.
        None => Ok(Some(Op::Write)),
    }
}

impl SocketCm {
    fn report(&self, call: &Call, cause: &str) {
        (self.addressing).report_connect((&self.interface, call.local_port), call.peer, cause);
    }

    fn report_no_way(&self, call: &Call, problem: &str) {
        let (interface, ports) = (&self.interface_remedy, PortRange::remedy(self.ports.range));
        self.report(call, &format!("{problem}; {interface}, and {ports}"));
    }

    pub(super) fn report_unanswered(&self, Attempt { call, handshake }: &Attempt, problem: &str) {
        match handshake.as_ref().is_some_and(|it| it.is_sent) {
            true => self.report(call, &format!("{problem}; check that the peer accepts")),
            false => self.report_no_way(call, problem),
        }
    }

    fn ending_for(&self, call: &Call, error: &io::Error) -> Ending {
        match error.raw_os_error() {
            _ if is_refusal(error) => Ending::Refused,
            Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOSPC) => Ending::Broken(
                format!("{error}; raise the limits on open files (ulimit -n) and memory").into(),
            ),
            Some(libc::EINVAL) if self.addressing.0.ip().is_loopback() => {
                let remedy = &self.interface_remedy;
                self.report(
                    call,
                    &format!("an adapter on loopback reaches no other host; {remedy}"),
                );
                Ending::Unreachable
            }
            _ => {
                self.report_no_way(call, &error.to_string());
                Ending::Unreachable
            }
        }
    }

    /// The peer's accept, or how the attempt has ended.
    fn accepted(&self, call: &Call, reply: Result<Mpa, Failure>) -> Result<Mpa, Ending> {
        let cause = match reply {
            Ok(reply) if reply.reject => return Err(cma::ending_of_reject(&reply.private_data)),
            Ok(reply) if !reply.markers => return Ok(reply),
            Ok(_) => "the peer wants MPA markers, which we do not send; turn them off there".into(),
            Err(Failure::Closed) => return Err(Ending::Refused),
            Err(Failure::Socket(error)) => return Err(self.ending_for(call, &error)),
            Err(Failure::Invalid(why)) => format!("{why}; check what listens on that port"),
            Err(Failure::OtherVersion(cause)) => cause,
        };
        self.report(call, &cause);
        Err(Ending::Refused)
    }

    pub(super) fn place_call(
        &mut self,
        soft: &mut Soft,
        conn: ConnId,
        mut call: Call,
    ) -> io::Result<()> {
        let (socket, channel, process) = match self.call_locally(soft, &call)? {
            Some((socket, channel, process)) => (socket, Some(channel), Some(process)),
            None => (bound_socket(self.addressing.0)?, None, None),
        };
        call.local_port = 0;
        let (subject, is_sent) = (Subject::Attempt(conn), channel.is_some());
        if !is_sent {
            let outcome = socket.connect(&call.peer.into());
            call.local_port = local_port(&socket);
            if let Err(error) = outcome
                && error.raw_os_error() != Some(libc::EINPROGRESS)
            {
                self.fail_call(soft, conn, call, &error);
                return Ok(());
            }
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
            self.timers.set(subject, soft.settings.connect_timeout);
        }
        Ok(())
    }

    /// TCP did not connect.
    fn fail_call(&mut self, soft: &mut Soft, conn: ConnId, mut call: Call, error: &io::Error) {
        use io::ErrorKind::*;
        let waited = call.began.elapsed();
        let delay = match (error.kind(), RETRY_MILLISECONDS.get(call.retries_used)) {
            // It closed on our first request because it was going away.
            (ConnectionRefused, _) if call.request.enhanced.is_none() => {
                return soft.end(call.qp, Ending::Refused);
            }
            (ConnectionRefused, Some(&delay)) => {
                call.retries_used += 1;
                Duration::from_millis(delay)
            }
            // Other programs may be waiting for a server to start. A rank's peers all listen.
            (ConnectionRefused, None) if rank::in_job().is_some() || self.ports.range.is_some() => {
                self.report_no_way(&call, "nothing listens there, or a firewall refuses it");
                return soft.end(call.qp, Ending::Refused);
            }
            (HostUnreachable | NetworkUnreachable | NetworkDown | TimedOut, _)
                if self.has_reached_a_host && waited < soft.settings.outage =>
            {
                if waited >= USUAL_PEER_TIMEOUT {
                    self.report_no_way(&call, "it has no answer yet, and goes on trying");
                }
                RETRY_IN_OUTAGE
            }
            _ => return soft.end(call.qp, self.ending_for(&call, error)),
        };
        let handshake = None;
        self.attempts.insert(conn, Attempt { call, handshake });
        self.timers.set(Subject::Attempt(conn), delay);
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
        let (channel, file) = self.create_channel(soft)?;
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
            Err(error) if is_refusal(&error) => {}
            outcome => outcome?,
        }
        Ok(Some((socket, channel, process)))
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
        if handshake.is_some() {
            let silence = io::Error::new(io::ErrorKind::TimedOut, "the host does not answer");
            self.fail_call(soft, conn, call, &silence);
        } else {
            self.call_again(soft, conn, call);
        }
    }

    fn call_again(&mut self, soft: &mut Soft, conn: ConnId, call: Call) {
        if let Err(error) = self.place_call(soft, conn, call.clone()) {
            soft.end(call.qp, self.ending_for(&call, &error));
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
                mut call,
                handshake: Some(handshake),
            }) = self.take_attempt(conn)
        {
            let has_closed = match &reply {
                Err(Failure::Socket(error)) => is_refusal(error),
                reply => matches!(reply, Err(Failure::Closed)),
            };
            if has_closed && handshake.channel.is_none() && call.step_down() {
                return self.call_again(soft, conn, call);
            }
            let established = self.accepted(&call, reply).and_then(|mut reply| {
                let qp = &mut soft.qps[call.qp];
                if qp.progress.staging.is_some() {
                    let cause =
                        "the peer has no datagram endpoints; install the same release there";
                    let qp_num = take_ud_qp_num(&mut reply.private_data);
                    qp.peer_qp_num = Some(qp_num.ok_or(Ending::Broken(cause.into()))?);
                }
                let outcome = self.establish(soft, &call, handshake, reply);
                outcome.map_err(|error| self.ending_for(&call, &error))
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
        self.make_link(
            (soft, call.qp),
            (handshake.socket, call.peer),
            (&handshake.reply, &reply),
            &call.request,
            handshake.channel,
        )?;
        let qp = &mut soft.qps[call.qp];
        qp.outbound.may_send = true;
        match (ready_message(&reply), &mut qp.link) {
            (Ok(Some(Op::Write)), Some(link)) => {
                link.send(&Frame::message(Op::Write, NOWHERE, 0), &[]);
            }
            (Ok(Some(_)), _) => qp.outbound.enqueue_own(Opcode::Read(NOWHERE)),
            (Ok(None), _) => {}
            (Err(code), _) => {
                soft.close_for(call.qp, code.into());
                return Ok(());
            }
        }
        soft.establish(call.qp, call.local_port.into(), reply.private_data);
        soft.serve(call.qp);
        Ok(())
    }
}
