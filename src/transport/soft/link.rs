//! A connection's way to its peer.

use super::{
    message::{CloseReason, Frame, Op, Received, Sent, Sink},
    shm::{LateVmCopy, ShmLink},
    span::Span,
    tcp::TcpLink,
};
use crate::sys::Readiness;
use socket2::Socket;

pub enum Link {
    Tcp(TcpLink),
    Shm(ShmLink),
}

impl Link {
    /// `message` and `payload` are the same each time until it is no longer `Blocked`.
    #[inline(always)]
    pub fn transmit(&mut self, message: &Frame, payload: &[Span]) -> Sent {
        match self {
            Self::Tcp(link) => link.transmit(message, payload),
            Self::Shm(link) => link.transmit(message, payload),
        }
    }

    /// Tries the quickest way for a send or a write with nothing ahead of it. It takes its
    /// arguments by value, so that they stay in registers on the way into a ring.
    #[inline(always)]
    pub fn send_eager(&mut self, message: Frame, payload: Span) -> Sent {
        if let Self::Shm(link) = self
            && !(message.op == Op::Write && link.peer_is_away())
            && let Some(sent) = link.transmit_small(&message, payload)
        {
            return sent;
        }
        self.send_slow(message, payload)
    }

    #[inline(never)]
    fn send_slow(&mut self, message: Frame, payload: Span) -> Sent {
        match message.op == Op::Write && self.try_directly(&message, &[payload]) {
            true => Sent::Done,
            false => self.transmit(&message, &[payload]),
        }
    }

    /// Carries out a write or a read with no help from the peer, if that is possible and best.
    #[inline(always)]
    pub fn try_directly(&mut self, message: &Frame, local: &[Span]) -> bool {
        matches!(self, Self::Shm(link) if link.peer_is_away())
            && self
                .shm()
                .is_some_and(|link| link.try_directly(message, local))
    }

    #[inline]
    pub fn receive(&mut self, sink: &mut impl Sink) -> Result<Received, CloseReason> {
        match self {
            Self::Tcp(link) => link.receive(sink),
            Self::Shm(link) => link.receive(sink),
        }
    }

    /// Whether a message has begun to arrive, and has not ended.
    #[inline(always)]
    pub fn is_mid_message(&self) -> bool {
        match self {
            Self::Tcp(link) => link.is_mid_message(),
            Self::Shm(link) => link.is_mid_message(),
        }
    }

    /// A count that grows whenever data moves, either way.
    pub fn bytes_moved(&self) -> u64 {
        match self {
            Self::Tcp(link) => link.bytes_moved(),
            Self::Shm(link) => link.bytes_moved(),
        }
    }

    /// Tells the peer that we will send no more.
    #[must_use]
    pub fn close_output(&self) -> Option<LateVmCopy> {
        match self {
            Self::Tcp(link) => {
                let _ = link.socket().shutdown(std::net::Shutdown::Write);
                None
            }
            Self::Shm(link) => link.set_close_status(None),
        }
    }

    /// Whether the peer has sent all that it ever will.
    pub fn has_hung_up(&self) -> bool {
        match self {
            Self::Tcp(link) => link.has_hung_up(),
            Self::Shm(link) => link.has_hung_up(),
        }
    }

    /// What epoll is to report of its socket.
    pub fn interest(&self) -> Readiness {
        let always = Readiness::IN | Readiness::RDHUP | Readiness::ET;
        match self {
            Self::Tcp(_) => always | Readiness::OUT,
            Self::Shm(_) => always,
        }
    }

    pub fn socket(&self) -> &Socket {
        match self {
            Self::Tcp(link) => link.socket(),
            Self::Shm(link) => link.socket(),
        }
    }

    #[inline]
    pub fn shm(&mut self) -> Option<&mut ShmLink> {
        match self {
            Self::Tcp(_) => None,
            Self::Shm(link) => Some(link),
        }
    }
}
