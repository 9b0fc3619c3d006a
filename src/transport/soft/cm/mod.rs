//! Making connections: dialling, listening, and the handshake that both links share.

mod active;
mod greeting;
mod mpa;
mod passive;

pub use active::{Call, Dial};
pub use passive::{Incoming, Listener, Unread};

use super::{
    Soft,
    engine::{MOST_RESPONSES, READ_DEPTH},
    link::Link,
    shared_segment::SharedSegment,
    shm::{Channel, ShmLink},
    tcp::{self, TcpLink},
};
use crate::sys::Private;
use greeting::Greeting;
use mpa::Mpa;
use socket2::{Domain, Socket, Type};
use std::{
    io,
    net::SocketAddr,
    os::fd::AsFd,
    sync::{Arc, Weak},
};

fn new_socket(domain: Domain) -> io::Result<Private<Socket>> {
    Socket::new(domain, Type::STREAM.nonblocking(), None).map(Private::new)
}

/// Soft-iWARP can answer one with an earlier read's data. Adapters ask for CRCs, and this library
/// is known by its depths.
fn answers_empty_reads(theirs: &Mpa) -> bool {
    match theirs.enhanced.map(|it| (it.reads_in, it.reads_out)) {
        Some((0, _)) => false,
        depths => theirs.crc || depths == Some((MOST_RESPONSES, READ_DEPTH)),
    }
}

impl Soft {
    /// Maps a peer's shared segment once, however many connections lead to it.
    fn peer_segment(&mut self, file: impl AsFd) -> io::Result<Arc<SharedSegment>> {
        let inode = rustix::fs::fstat(&file)?.st_ino;
        if let Some(shared_segment) = self.peer_segments.get(&inode).and_then(Weak::upgrade) {
            return Ok(shared_segment);
        }
        let shared_segment = Arc::new(SharedSegment::of_peer(file)?);
        self.peer_segments
            .retain(|_, shared_segment| shared_segment.strong_count() != 0);
        self.peer_segments
            .insert(inode, Arc::downgrade(&shared_segment));
        Ok(shared_segment)
    }

    fn introduce(&mut self, index: usize, channel: &Channel) {
        channel.introduce(self.qps[index].outbound.scope, index, self.issuer.random());
    }

    /// Gives the queue its link, made of what the peer sent. `channel` is for a local socket.
    fn attach(
        &mut self,
        index: usize,
        (socket, peer): (Private<Socket>, SocketAddr),
        (greeting, frame): (&Greeting, &Mpa),
        channel: Option<Channel>,
    ) -> io::Result<()> {
        let (link, way) = match channel.zip(greeting.process) {
            Some((channel, process)) => {
                let shared_segment =
                    self.peer_segment(greeting.files.first().ok_or(io::ErrorKind::InvalidData)?)?;
                let link = ShmLink::new(
                    socket,
                    channel,
                    shared_segment,
                    process,
                    self.settings.direct_copy,
                );
                let way = if link.reaches_peer() {
                    "shm, with direct copies"
                } else {
                    "shm, through the rings only"
                };
                (Link::Shm(link), way)
            }
            None => {
                tcp::tune(&socket, self.settings.peer_timeout)?;

                (Link::Tcp(TcpLink::new(socket, frame.crc)), "tcp")
            }
        };
        self.sockets
            .add(link.socket(), index as u64, link.interest())?;
        if matches!(link, Link::Shm(_)) {
            // A thread that polls only shared memory never looks at the sockets.
            self.urgent
                .add(link.socket(), index as u64, link.interest())?;
        }
        log::info!(target: "cm", "connection with {}: over {way}", peer.ip());
        self.count_link(&link, 1);
        let qp = &mut self.qps[index];
        qp.outbound.read_depth = frame
            .enhanced
            .map_or(READ_DEPTH, |it| it.reads_in.min(READ_DEPTH));
        qp.outbound.receipts.are_offered =
            matches!(link, Link::Tcp(_)) && answers_empty_reads(frame);
        qp.link = Some(link);
        Ok(())
    }
}
