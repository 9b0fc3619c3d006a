//! iWARP over a kernel TCP socket: MPA framing (RFC 5044) of DDP (RFC 5041) segments.

mod deframer;
mod framer;
#[cfg(any(test, fuzzing))]
pub mod harness;
mod lookahead;
mod socket;
mod terminate;
#[cfg(test)]
mod tests;
mod wire;

pub use socket::{Lingering, tune};

use super::{
    link::Link,
    message::{CloseReason, Frame, Op, Received, Sent, Sink, TerminateCode},
    shm::LateVmCopy,
    span::{ORDERED_TAIL, Span, Spans, subspans},
};
use crate::sys::{Private, Readiness};
use deframer::Deframer;
use framer::{Framer, Stream};
use lookahead::Lookahead;
use rustix::{event::PollFlags, io::Errno};
use socket2::Socket;
use std::time::Duration;
use terminate::Headers;

/// Holds an MPI library's largest eager message with its headers, so that one read takes it.
const INBOX: usize = (16 << 10) + 256;
/// With at least this much of a payload to come, it is read straight into place.
const IN_PLACE_FROM: usize = 4096;
const READS_PER_TURN: usize = 64;

pub struct TcpLink {
    output: SocketWriter,
    framer: Framer,
    deframer: Deframer,
    /// Bytes that have been read and not yet taken.
    inbox: Vec<u8>,
    lookahead: Option<Box<Lookahead>>,
    /// Readiness is edge-triggered, so this holds until a read comes up short.
    readable: bool,
    is_blocked: bool,
    read: u64,
    /// Of the frame that has ended the connection, if one has.
    refused: Option<Box<Headers>>,
}

struct SocketWriter {
    socket: Private<Socket>,
    /// The peer has closed, or the socket has failed.
    hung_up: bool,
    /// What a write found. Reads go on, for they may still find the peer's last words.
    failure: Option<Errno>,
    /// Something was written since the peer was last seen to have it all.
    unconfirmed: bool,
    written: u64,
    /// The kernel may hold the next write back, for more is coming.
    holds_next: bool,
    /// The latest write was such a one.
    is_holding: bool,
}

impl Stream for SocketWriter {
    #[inline]
    fn write(&mut self, spans: &[Span]) -> usize {
        (self.unconfirmed, self.is_holding) = (true, std::mem::take(&mut self.holds_next));
        let count = socket::send(&self.socket, spans, self.is_holding).unwrap_or_else(|error| {
            if error != Errno::AGAIN {
                self.failure.get_or_insert(error);
                self.hung_up = true;
            }
            0
        });
        self.written += count as u64;
        count
    }
}

fn close_reason_of(error: Option<Errno>) -> CloseReason {
    match error {
        // An adapter, too, reports a peer that has died as one that has disconnected.
        None | Some(Errno::PIPE) => CloseReason::Closed,
        // Unlike a broken pipe, this came before the end of the peer's stream.
        Some(Errno::CONNRESET) => CloseReason::Lost(
            "the peer reset it, so its last messages may be lost; see why it ended",
        ),
        Some(Errno::FAULT) => {
            CloseReason::Lost("registered memory is not mapped; free an LMR before its memory")
        }
        Some(Errno::NOMEM | Errno::NOBUFS) => {
            CloseReason::Lost("the kernel has no memory for the socket; free some")
        }
        Some(_) => CloseReason::Silent,
    }
}

impl TcpLink {
    /// With CRCs the peer may be an adapter, which wants each frame in one segment.
    pub fn new(socket: Private<Socket>, crc: bool) -> Self {
        let fitting = |mss: u32| {
            mss.saturating_sub((wire::LONGEST_HEADER + wire::CRC_SIZE) as u32)
                .max(128)
                / 4
                * 4
        };
        let payload = socket
            .tcp_mss()
            .ok()
            .filter(|_| crc)
            .map_or(u32::MAX, fitting);
        Self {
            output: SocketWriter {
                socket,
                hung_up: false,
                failure: None,
                unconfirmed: false,
                written: 0,
                holds_next: false,
                is_holding: false,
            },
            framer: Framer::new(crc, payload.min(wire::LONGEST_PAYLOAD)),
            deframer: Deframer::new(crc),
            inbox: Vec::with_capacity(if crc { wire::LONGEST_FRAME } else { INBOX }),
            lookahead: None,
            readable: true,
            is_blocked: false,
            read: 0,
            refused: None,
        }
    }

    /// The next write waits in the kernel for another, or for `release`.
    pub fn set_holds_next(&mut self, holds: bool) {
        self.output.holds_next = holds;
    }

    pub fn release(&mut self) {
        self.output.holds_next = false;
        // Setting it again sends what is waiting.
        if std::mem::take(&mut self.output.is_holding) {
            let _ = self.socket().set_tcp_nodelay(true);
        }
    }

    /// What to ask `poll` about, which unlike our epoll reports a state and not a change.
    #[inline]
    pub fn poll_interest(&self, wants_input: bool) -> PollFlags {
        let mut interest = PollFlags::RDHUP;
        interest.set(PollFlags::IN, wants_input);
        interest.set(PollFlags::OUT, self.is_blocked);
        interest
    }

    #[inline]
    fn empty_inbox(&mut self, sink: &mut impl Sink) -> Result<(), CloseReason> {
        let mut rest = &self.inbox[..];
        let outcome = self.deframer.feed(&mut rest, sink);
        let taken = self.inbox.len() - rest.len();
        self.inbox.drain(..taken);
        outcome.inspect_err(|&reason| self.note_refusal(reason))
    }

    #[cold]
    fn note_refusal(&mut self, reason: CloseReason) {
        if let CloseReason::Found(_) = reason {
            self.refused = Some(Box::new(self.deframer.refused_headers(&self.inbox)));
        }
    }

    #[inline]
    fn read(&mut self, sink: &mut impl Sink) -> Result<Result<usize, Errno>, CloseReason> {
        if let Some(lookahead) = &mut self.lookahead {
            match lookahead.hand_on(&mut self.inbox) {
                0 => self.lookahead = None,
                count => return Ok(Ok(count)),
            }
        }
        let (socket, room) = (
            &self.output.socket,
            self.inbox.capacity() - self.inbox.len(),
        );
        let mut targets = Spans::new();
        let part = self
            .deframer
            .unordered_part()
            .filter(|&(_, _, count)| count >= IN_PLACE_FROM);
        if let Some((frame, done, _)) = part
            && let Err(reason) = sink.target(&frame, done, |span| targets.push(span))
        {
            self.note_refusal(reason);
            return Err(reason);
        }
        let Some((frame, _, count)) = part.filter(|_| !targets.is_empty()) else {
            return Ok(socket::receive(socket, &mut self.inbox)
                .inspect(|&read| self.readable = read == room));
        };
        // Of a further frame of the message we want only the header, to place its payload too.
        let extra = if frame.last {
            room
        } else {
            ORDERED_TAIL + wire::LONGEST_TRAILER + wire::LONGEST_HEADER
        };
        let outcome =
            socket::receive_in_place(socket, subspans(&targets, 0, count), &mut self.inbox, extra);
        Ok(outcome.inspect(|&read| {
            self.deframer.placed(read.min(count));
            self.readable = read == count + extra;
        }))
    }

    /// Returns whether there was room, and no frame was half written.
    fn terminate(&mut self, code: TerminateCode) -> bool {
        let bytes = terminate::payload(code, self.refused.as_deref());
        let message = Frame::untagged(Op::Terminate, bytes.len() as u32);
        // SAFETY: the bytes outlive the call.
        let payload = [unsafe { Span::reading(&bytes) }];
        self.framer.abandon() && self.send(&message, &payload) == Sent::Done
    }
}

impl Link for TcpLink {
    /// The framer gets copies, or the caller would put them in memory for every kind of link.
    #[inline(always)]
    fn send(&mut self, &message: &Frame, payload: &[Span]) -> Sent {
        self.is_blocked = !match *payload {
            [only] => self.framer.write(&message, &[only], &mut self.output),
            _ => self.framer.write(&message, payload, &mut self.output),
        };
        if self.is_blocked {
            Sent::Blocked
        } else {
            Sent::Done
        }
    }

    #[inline]
    fn receive(&mut self, sink: &mut impl Sink) -> Result<Received, CloseReason> {
        if !self.inbox.is_empty() || self.deframer.unordered_part().is_some() {
            self.empty_inbox(sink)?;
        }
        for _ in 0..READS_PER_TURN {
            if !self.readable && !self.output.hung_up {
                return Ok(Received::Everything);
            }
            match self.read(sink)? {
                Err(Errno::AGAIN) if self.output.failure.is_none() => {
                    self.readable = false;
                    return Ok(Received::Everything);
                }
                Ok(0) => return Err(close_reason_of(self.output.failure)),
                Err(error) => return Err(close_reason_of(self.output.failure.or(Some(error)))),
                Ok(count) => {
                    self.read += count as u64;
                    self.empty_inbox(sink)?;
                }
            }
        }
        Ok(Received::Enough)
    }

    fn is_mid_message(&self) -> bool {
        self.deframer.is_mid_message() || !self.inbox.is_empty()
    }

    fn bytes_moved(&self) -> u64 {
        self.output.written + self.read
    }

    fn socket(&self) -> &Socket {
        &self.output.socket
    }

    #[inline]
    fn note_readiness(&mut self, readiness: Readiness) {
        self.output.hung_up |=
            readiness.intersects(Readiness::RDHUP | Readiness::HUP | Readiness::ERR);
        self.readable |= readiness.contains(Readiness::IN);
    }

    fn has_hung_up(&self) -> bool {
        self.output.hung_up
    }

    fn close_output(&self) -> Option<LateVmCopy> {
        let _ = self.socket().shutdown(std::net::Shutdown::Write);
        None
    }

    fn close(mut self, code: Option<TerminateCode>) -> Option<Lingering> {
        if code.is_some_and(|code| !self.terminate(code)) {
            // A reset at least shows it that all is not well.
            let _ = self.socket().set_linger(Some(Duration::ZERO));
            return None;
        }
        Lingering::new(self.output.socket)
    }

    fn cause_of_hang_up(&self) -> CloseReason {
        let pending = self.socket().take_error().ok().flatten();
        close_reason_of(
            self.output
                .failure
                .or(pending.as_ref().and_then(Errno::from_io_error)),
        )
    }

    fn silence(&mut self, even_if_idle: bool) -> Duration {
        let output = &mut self.output;
        output.unconfirmed = output.unconfirmed && socket::unacknowledged(&output.socket) != 0;
        match output.unconfirmed || even_if_idle {
            true => socket::silence(&output.socket),
            false => Duration::ZERO,
        }
    }

    #[cold]
    fn look_for_receipt(&mut self) -> Option<u64> {
        let start = || Box::new(Lookahead::new(&self.deframer, &self.inbox));
        let lookahead = self.lookahead.get_or_insert_with(start);
        self.readable = true;
        lookahead
            .next_receipt(&self.output.socket)
            .unwrap_or_else(|error| {
                self.output.failure.get_or_insert(error);
                self.output.hung_up = true;
                None
            })
    }
}
