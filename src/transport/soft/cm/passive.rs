//! The side that listens.

use super::{
    SocketCm, Subject,
    greeting::{self, Failure, Greeting},
    links::introduce,
    mpa::{Enhanced, Mpa, UNNEGOTIATED},
    take_ud_qp_num,
};
use crate::{
    error::{Error, Result},
    sys::{Private, Readiness},
    transport::{
        CmEvent, QpType, cma,
        sockets::{
            MOST_UNREAD, accept_some, listening, local_port, report_eviction, report_untaken,
        },
        soft::{
            Soft,
            engine::{MOST_RESPONSES, READ_DEPTH},
            link::Link,
            shm::Channel,
        },
    },
};
use socket2::{Domain, Socket};
use std::{io, net::SocketAddr, os::fd::AsFd, time::Instant};

pub struct Listener {
    context: usize,
    /// TCP's, then the local one if there is one.
    sockets: Vec<Private<Socket>>,
}

/// A connection whose request is still being read.
pub struct Unread {
    socket: Private<Socket>,
    peer: SocketAddr,
    greeting: Greeting,
    listener: usize,
    since: Instant,
}

/// A request that awaits the consumer's answer.
pub struct Requested {
    pub unread: Unread,
    pub request: Mpa,
    ud_qp_num: Option<u32>,
}

impl SocketCm {
    pub(super) fn open_listener(
        &mut self,
        context: usize,
        mut address: SocketAddr,
    ) -> Result<(usize, u16)> {
        let tcp = listening(Domain::for_address(address), &address.into())
            .map_err(|error| Error::listening(address, error))?;
        address.set_port(local_port(&tcp));
        let mut sockets = vec![tcp];
        if self.segment_file.is_some() {
            let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
            let mut attempts =
                greeting::local_names(address).map(|name| listening(Domain::UNIX, &name));
            match attempts.find(|attempt| !attempt.as_ref().is_err_and(is_taken)) {
                Some(local) => {
                    sockets.push(local.map_err(|error| Error::listening(address, error))?)
                }
                None => log::warn!(
                    "listen: other processes hold our local socket's names, so local peers use tcp; \
                     find them with ss -xlp"
                ),
            }
        }
        let token = Subject::Listener(self.listeners.vacant_key()).token();
        for socket in &sockets {
            let added = self
                .reactor
                .control()
                .add(socket, token, Readiness::IN | Readiness::ET);
            added.map_err(|error| Error::listening(address, error))?;
        }
        Ok((
            self.listeners.insert(Listener { context, sockets }),
            address.port(),
        ))
    }

    pub(super) fn close_listener(&mut self, index: usize) {
        self.timers.cancel(Subject::Listener(index));
        for socket in self.listeners.remove(index).sockets {
            self.reactor.control().remove(&socket);
            // A child between `vfork` and `exec` may hold it for a moment yet.
            let _ = socket.shutdown(std::net::Shutdown::Both);
        }
        let orphans = self
            .unread
            .iter()
            .filter(|(_, unread)| unread.listener == index);
        for orphan in orphans.map(|(index, _)| index).collect::<Vec<_>>() {
            self.take_unread(orphan);
        }
    }

    pub(super) fn serve_listener(&mut self, soft: &mut Soft, index: usize) {
        let sockets = self.listeners.get(index).map_or(0, |it| it.sockets.len());
        for which in 0..sockets {
            if let Some(delay) = accept_some(|| self.accept_one(soft, index, which)) {
                self.timers.set(Subject::Listener(index), delay);
            }
        }
    }

    fn accept_one(&mut self, soft: &mut Soft, listener: usize, which: usize) -> io::Result<()> {
        let (socket, peer) = self.listeners[listener].sockets[which]
            .accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
        let socket = Private::new(socket);
        let (peer, process) = match (peer.as_socket(), greeting::trusted_peer(&socket)) {
            (Some(peer), _) => (peer, None),
            (None, Some(process)) => (self.addressing.0, Some(process)),
            (None, None) => return Ok(()),
        };
        if self.unread.len() >= MOST_UNREAD
            && let Some((oldest, _)) = self.unread.iter().min_by_key(|(_, unread)| unread.since)
        {
            report_eviction();
            self.take_unread(oldest);
        }
        let token = Subject::Unread(self.unread.vacant_key()).token();
        self.reactor
            .control()
            .add(&socket, token, Readiness::IN | Readiness::ET)?;
        let greeting = Greeting::from(process);
        let index = self.unread.insert(Unread {
            socket,
            peer,
            greeting,
            listener,
            since: Instant::now(),
        });
        self.timers
            .set(Subject::Unread(index), soft.settings.handshake_timeout);
        self.serve_unread(soft, index);
        Ok(())
    }

    /// Dropping the result closes the connection.
    pub(super) fn take_unread(&mut self, index: usize) -> Unread {
        let unread = self.unread.remove(index);
        self.reactor.control().remove(&unread.socket);
        self.timers.cancel(Subject::Unread(index));
        unread
    }

    pub(super) fn serve_unread(&mut self, soft: &mut Soft, index: usize) {
        let Some(unread) = self.unread.get_mut(index) else {
            return;
        };
        let Some(outcome) = unread.greeting.read(&unread.socket, false).transpose() else {
            return;
        };
        let mut unread = self.take_unread(index);
        match outcome {
            Ok(request) if request.markers => {
                log::error!(
                    "listen: a peer wants MPA markers, which we do not send; turn them off there"
                );
                self.send_reject(&unread, &request, Vec::new());
            }
            Ok(mut request) => {
                if let Some(address) = unread.greeting.address() {
                    unread.peer.set_ip(address);
                }
                cma::take_scratch(&mut request.private_data);
                let ud_qp_num = take_ud_qp_num(&mut request.private_data);
                soft.catch_up();
                let (conn, data) = (self.new_conn(), std::mem::take(&mut request.private_data));
                let listener = self.listeners[unread.listener].context;
                let mut reported = cma::request(conn, unread.peer, data);
                reported.qp_type = ud_qp_num.map_or(QpType::Rc, |_| QpType::Ud);
                soft.events
                    .push_back(CmEvent::Request(listener, reported).into());
                self.requests.insert(
                    conn,
                    Requested {
                        unread,
                        request,
                        ud_qp_num,
                    },
                );
            }
            Err(Failure::OtherVersion(cause)) => {
                log::error!("listen: {cause}");
                // Our hello tells the peer the same.
                self.send_reject(&unread, &Mpa::default(), Vec::new());
            }
            Err(Failure::Socket(error)) if error.raw_os_error() == Some(libc::EMFILE) => {
                report_untaken(error);
            }
            Err(Failure::Invalid(why)) => {
                log::info!(target: "cm", "connection from {}: dropped, as {why}", unread.peer)
            }
            Err(_) => {}
        }
    }

    fn reply_to(request: &Mpa, private_data: Vec<u8>) -> Mpa {
        let enhanced = request.enhanced.map(|theirs| {
            let ready_by_read =
                theirs.peer_to_peer && theirs.ready_by_read && !theirs.ready_by_write;
            let answer = |asked, ours| if asked == UNNEGOTIATED { asked } else { ours };
            Enhanced {
                reads_in: answer(theirs.reads_out, MOST_RESPONSES),
                reads_out: answer(theirs.reads_in, READ_DEPTH.min(theirs.reads_in)),
                peer_to_peer: theirs.peer_to_peer,
                ready_by_write: theirs.peer_to_peer && !ready_by_read,
                ready_by_read,
            }
        });
        Mpa {
            is_reply: true,
            crc: request.crc,
            enhanced,
            private_data,
            ..Mpa::default()
        }
    }

    pub(super) fn send_reject(&self, unread: &Unread, request: &Mpa, private_data: Vec<u8>) {
        let reply = Mpa {
            reject: true,
            ..Self::reply_to(request, private_data)
        };
        let local = unread
            .greeting
            .process
            .map(|_| (self.addressing.0.ip(), &[][..]));
        let _ = greeting::send(&unread.socket, &reply, local);
    }

    /// Returns whether the peer will speak first.
    pub(super) fn send_accept(
        &mut self,
        soft: &mut Soft,
        qp: usize,
        Requested {
            unread,
            request,
            ud_qp_num,
        }: Requested,
        private_data: Vec<u8>,
    ) -> io::Result<bool> {
        soft.qps[qp].peer_qp_num = ud_qp_num;
        let Unread {
            socket,
            peer,
            greeting,
            ..
        } = unread;
        let file = greeting
            .process
            .map(|_| greeting.files.get(1).ok_or(io::ErrorKind::InvalidData))
            .transpose()?;
        let channel = file.map(Channel::join).transpose()?;
        channel
            .iter()
            .for_each(|channel| introduce(soft, qp, channel));
        let mut reply = Self::reply_to(&request, private_data);
        reply.crc |= soft.settings.crc;
        self.make_link(
            (soft, qp),
            (socket, peer),
            (&greeting, &request),
            &reply,
            channel,
        )?;
        let files: Vec<_> = self.segment_file.iter().map(AsFd::as_fd).collect();
        let local = greeting
            .process
            .map(|_| (self.addressing.0.ip(), &files[..]));
        let socket = soft.qps[qp]
            .link
            .as_ref()
            .ok_or(io::ErrorKind::NotConnected)?
            .socket();
        greeting::send(socket, &reply, local)?;
        Ok(request.enhanced.is_some_and(|it| it.peer_to_peer))
    }
}
