//! Making a queue pair's link from what the handshake has brought.

use super::{SocketCm, greeting::Greeting, mpa::Mpa};
use crate::{
    sys::Private,
    transport::{
        Carrier,
        sockets::local_port,
        soft::{
            Soft,
            engine::{MOST_RESPONSES, READ_DEPTH},
            link::AnyLink,
            shared_segment::SharedSegment,
            shm::{Channel, RingSize, ShmLink},
            tcp::{self, TcpLink},
        },
    },
};
use socket2::Socket;
use std::{
    io,
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Weak},
};

/// Soft-iWARP can answer one with an earlier read's data. Adapters ask for CRCs, which Soft-iWARP
/// only agrees to, and this library is known by its depths.
fn answers_empty_reads(theirs: &Mpa, we_ask_for_crc: bool) -> bool {
    let is_echo = theirs.is_reply && we_ask_for_crc;
    match theirs.enhanced.map(|it| (it.reads_in, it.reads_out)) {
        Some((0, _)) => false,
        Some((MOST_RESPONSES, READ_DEPTH)) => true,
        Some(_) => theirs.crc && !is_echo,
        None => theirs.crc,
    }
}

pub fn introduce(soft: &mut Soft, qp: usize, channel: &Channel) {
    channel.introduce(soft.qps[qp].outbound.scope, qp, soft.issuer.random());
}

impl SocketCm {
    /// Large rings only save time, so where a limit refuses them there are small ones.
    pub(super) fn create_channel(&self, soft: &Soft) -> io::Result<(Channel, Private<OwnedFd>)> {
        let is_early = soft.doorbell_links + self.attempts.len() < soft.settings.large_rings;
        let large = is_early.then(|| Channel::create(RingSize::LARGE).ok());
        (large.flatten()).map_or_else(|| Channel::create(RingSize::SMALL), Ok)
    }

    /// Maps a peer's shared segment once, however many connections lead to it.
    fn peer_segment(&mut self, file: impl AsFd) -> io::Result<Arc<SharedSegment>> {
        let inode = rustix::fs::fstat(&file)?.st_ino;
        if let Some(segment) = self.peer_segments.get(&inode).and_then(Weak::upgrade) {
            return Ok(segment);
        }
        let segment = Arc::new(SharedSegment::of_peer(file)?);
        self.peer_segments.retain(|_, it| it.strong_count() != 0);
        self.peer_segments.insert(inode, Arc::downgrade(&segment));
        Ok(segment)
    }

    /// `frame` is the peer's, and `channel` is for a local socket.
    pub(super) fn make_link(
        &mut self,
        (soft, qp): (&mut Soft, usize),
        (socket, peer): (Private<Socket>, SocketAddr),
        (greeting, frame): (&Greeting, &Mpa),
        ours: &Mpa,
        channel: Option<Channel>,
    ) -> io::Result<()> {
        let (link, has_receipts, way) = match channel.zip(greeting.process) {
            Some((channel, process)) => {
                let file = greeting.files.first().ok_or(io::ErrorKind::InvalidData)?;
                let (segment, may_copy) = (self.peer_segment(file)?, soft.settings.direct_copy);
                let link = ShmLink::new(socket, channel, segment, process, may_copy);
                let way = match link.reaches_peer() {
                    true => "shm, with direct copies",
                    false => "shm, through the rings only",
                };
                soft.qps[qp].carrier = Carrier {
                    name: "shm",
                    peer_pid: Some(process.0 as u32).filter(|&pid| pid != 0),
                    ports: None,
                    lacks_direct_copies: !link.reaches_peer(),
                };
                (AnyLink::Shm(link), false, way)
            }
            None => {
                tcp::tune(&socket, soft.settings.peer_timeout)?;
                self.has_reached_a_host |= peer.ip() != self.addressing.0.ip();
                soft.qps[qp].carrier = Carrier {
                    name: "tcp",
                    ports: Some([local_port(&socket), peer.port()]),
                    ..Carrier::default()
                };
                let crc = frame.crc || ours.crc;
                let link = AnyLink::Tcp(TcpLink::new(socket, crc));
                let way = if crc { "tcp, with CRCs" } else { "tcp" };
                (link, answers_empty_reads(frame, ours.crc), way)
            }
        };
        let read_depth = (frame.enhanced).map_or(READ_DEPTH, |it| it.reads_in.min(READ_DEPTH));
        soft.attach(qp, link, read_depth, has_receipts)?;
        log::info!(target: "cm", "connection with {}: over {way}", peer.ip());
        Ok(())
    }
}
