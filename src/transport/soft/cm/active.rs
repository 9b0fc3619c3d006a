//! The side that connects.

use super::{
    greeting::{self, Failure, Greeting},
    mpa::{Enhanced, Mpa},
    new_socket,
};
use crate::{
    error::{Error, Result},
    sys::{Private, Readiness},
    transport::{
        Ending, REJECT_PREFIX,
        soft::{
            Soft, Token,
            engine::{MOST_RESPONSES, READ_DEPTH},
            message::{Frame, NOWHERE, Op},
            qp::Phase,
            shm::{Channel, Process},
            timers::Timer,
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
const REDIAL_MILLISECONDS: [u64; 7] = [2, 4, 8, 16, 32, 64, 128];

/// What the consumer asked for.
pub struct Call {
    peer: SocketAddr,
    request: Mpa,
    redials: usize,
}

pub struct Dial {
    socket: Private<Socket>,
    call: Call,
    /// Not until TCP has connected.
    is_sent: bool,
    channel: Option<Channel>,
    reply: Greeting,
}

impl Dial {
    pub fn socket(&self) -> &Socket {
        &self.socket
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

impl Soft {
    pub(in crate::transport::soft) fn dial(
        &mut self,
        index: usize,
        peer: SocketAddr,
        private_data: &[u8],
    ) -> Result<()> {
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
        self.place_call(
            index,
            Call {
                peer,
                request,
                redials: 0,
            },
        )
        .map_err(|error| Error::system("set up a connection", error))
    }

    fn place_call(&mut self, index: usize, call: Call) -> io::Result<()> {
        let (socket, channel, process) = match self.dial_locally(index, &call)? {
            Some((socket, channel, process)) => (socket, Some(channel), Some(process)),
            None => (self.bound_socket()?, None, None),
        };
        let is_sent = channel.is_some();
        if !is_sent {
            match socket.connect(&call.peer.into()) {
                Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => {
                    self.fail_call(index, call, &error);
                    return Ok(());
                }
                _ => {}
            }
        }
        let interest = Readiness::IN | Readiness::OUT | Readiness::ET;
        self.reactor
            .control()
            .add(&socket, Token::Dial.of(index), interest)?;
        let reply = Greeting::from(process);
        self.qps[index].phase = Phase::Dialing(Box::new(Dial {
            socket,
            call,
            is_sent,
            channel,
            reply,
        }));
        if !is_sent {
            self.set_timer(Timer::Handshake(index), self.settings.peer_timeout);
        }
        Ok(())
    }

    /// TCP did not connect.
    fn fail_call(&mut self, index: usize, mut call: Call, error: &io::Error) {
        if self.address.ip().is_loopback()
            && !call.peer.ip().is_loopback()
            && error.kind() == io::ErrorKind::InvalidInput
        {
            let cause = "an adapter on loopback reaches no other host; set DAPL_INTERFACE";
            return self.end(index, Ending::Unreachable(cause.into()));
        }
        let is_refused = error.kind() == io::ErrorKind::ConnectionRefused;
        let Some(&delay) = REDIAL_MILLISECONDS.get(call.redials).filter(|_| is_refused) else {
            return self.end(index, ending_for(error));
        };
        call.redials += 1;
        self.qps[index].phase = Phase::Redialing(Box::new(call));
        self.timers.cancel(Timer::Handshake(index));
        self.set_timer(Timer::Redial(index), Duration::from_millis(delay));
    }

    pub(in crate::transport::soft) fn redial(&mut self, index: usize) {
        if let Phase::Redialing(call) = std::mem::replace(&mut self.qps[index].phase, Phase::Idle)
            && let Err(error) = self.place_call(index, *call)
        {
            self.end(index, ending_for(&error));
        }
    }

    /// `None` unless an adapter of this user's, on this host, listens there for shared memory.
    fn dial_locally(
        &mut self,
        index: usize,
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
        self.introduce(index, &channel);
        let files: Vec<_> = self
            .segment_file
            .iter()
            .chain([&file])
            .map(AsFd::as_fd)
            .collect();
        match greeting::send(&socket, &call.request, Some((self.address.ip(), &files))) {
            // The listener has just gone, as reading will find.
            Err(error) if ending_for(&error) == Ending::Refused => {}
            outcome => outcome?,
        }
        Ok(Some((socket, channel, process)))
    }

    fn take_dial(&mut self, index: usize) -> Option<Box<Dial>> {
        let Phase::Dialing(dial) = std::mem::replace(&mut self.qps[index].phase, Phase::Idle)
        else {
            return None;
        };
        self.reactor.control().remove(&dial.socket);
        Some(dial)
    }

    fn bound_socket(&self) -> io::Result<Private<Socket>> {
        let socket = new_socket(Domain::for_address(self.address))?;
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
        socket.bind(&self.address.into())?;
        Ok(socket)
    }

    pub(in crate::transport::soft) fn serve_dial(&mut self, index: usize) {
        if let Err(ending) = self.advance_dial(index) {
            self.end(index, ending);
        }
    }

    fn advance_dial(&mut self, index: usize) -> Result<(), Ending> {
        let Some(Phase::Dialing(dial)) = self.qps.get_mut(index).map(|qp| &mut qp.phase) else {
            return Ok(());
        };
        if !dial.is_sent {
            match greeting::send(&dial.socket, &dial.call.request, None) {
                Ok(()) => dial.is_sent = true,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) => {
                    if let Some(dial) = self.take_dial(index) {
                        self.fail_call(index, dial.call, &error);
                    }
                    return Ok(());
                }
            }
            // How long the peer's consumer may take is for the caller's timeout to say.
            self.timers.cancel(Timer::Handshake(index));
        }
        let reply = match dial.reply.read(&dial.socket, true) {
            Ok(None) => return Ok(()),
            Ok(Some(reply)) => reply,
            Err(Failure::Closed) => return Err(Ending::Refused),
            Err(Failure::Socket(error)) => return Err(ending_for(&error)),
            Err(Failure::Invalid(why)) => {
                log::error!(
                    "connect to {}: {why}; check what listens on that port",
                    dial.call.peer
                );
                return Err(Ending::Refused);
            }
            Err(Failure::OtherVersion(cause)) => {
                log::error!("connect: {cause}");
                return Err(Ending::Refused);
            }
        };
        if reply.reject {
            let data = reply.private_data.strip_prefix(&REJECT_PREFIX);
            return Err(data.map_or(Ending::Refused, |data| Ending::Rejected(data.to_vec())));
        } else if reply.markers {
            log::error!(
                "connect: the peer wants MPA markers, which we do not send; turn them off there"
            );
            return Err(Ending::Refused);
        }
        self.finish_dial(index, reply)
            .map_err(|error| ending_for(&error))
    }

    fn finish_dial(&mut self, index: usize, reply: Mpa) -> io::Result<()> {
        let Some(dial) = self.take_dial(index) else {
            return Ok(());
        };
        let local_port = dial
            .socket
            .local_addr()?
            .as_socket()
            .map_or(0, |address| address.port());
        self.attach(
            index,
            (dial.socket, dial.call.peer),
            (&dial.reply, &reply),
            dial.channel,
        )?;
        let qp = &mut self.qps[index];
        qp.outbound.may_send = true;
        if let Some(link) = qp
            .link
            .as_mut()
            .filter(|_| reply.enhanced.is_some_and(|it| it.peer_to_peer))
        {
            link.transmit(&Frame::message(Op::Write, NOWHERE, 0), &[]);
        }
        self.establish(index, local_port, reply.private_data);
        self.serve(index);
        Ok(())
    }
}
