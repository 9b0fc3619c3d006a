//! What a link sends that no request waits for: answers to reads and atomics, and datagrams.

use super::{
    control::{AtomicResponse, ReadRequest},
    rendezvous::Rendezvous,
    send_control,
};
use crate::transport::{
    Access,
    soft::{
        keys::{Memory, Scope},
        link::Link,
        message::{CloseReason, Frame, Op, Sent, TerminateCode},
    },
};
use std::collections::VecDeque;
use zerocopy::IntoBytes;

/// How many reads and atomics we have in flight at most.
pub const READ_DEPTH: u16 = 32;
/// How many a peer may have. It is more, for peers too old to be told.
pub const MOST_RESPONSES: u16 = 128;
/// Datagrams beyond so many for a peer that takes none are lost. They are 16 MiB at most.
const MOST_DATAGRAMS: usize = 4096;

pub enum Response {
    Read(ReadRequest),
    Atomic(AtomicResponse),
    Datagram { bytes: Vec<u8>, solicited: bool },
}

/// Those that have not left yet, oldest first.
pub struct Responses(VecDeque<Response>);

impl Responses {
    pub fn new() -> Self {
        Self(VecDeque::with_capacity(READ_DEPTH.into()))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, response: Response) -> Result<(), CloseReason> {
        if self.0.len() >= MOST_RESPONSES.into() {
            return Err(TerminateCode::NO_BUFFER.into());
        }
        self.0.push_back(response);
        Ok(())
    }

    /// The empty one, which releases an address handle, is never lost.
    pub fn push_datagram(&mut self, bytes: Vec<u8>, solicited: bool) {
        if self.0.len() < MOST_DATAGRAMS || bytes.is_empty() {
            self.0.push_back(Response::Datagram { bytes, solicited });
        }
    }

    /// Returns whether the oldest has left.
    pub fn send_oldest(
        &mut self,
        link: &mut impl Link,
        (memory, scope): (Memory<'_>, Scope),
        rendezvous: &mut Rendezvous,
    ) -> Result<bool, CloseReason> {
        let sent = match self.0.front() {
            None => return Ok(false),
            Some(Response::Read(read)) => {
                let (source, length) = (read.source.into(), read.length.get());
                let span = memory.span(source, length, scope, Access::REMOTE_READ)?;
                let message = Frame::message(Op::ReadResponse, read.sink.into(), length);
                let sent = link.send(&message, &[span]);
                rendezvous.record(link, sent, [source.key]);
                sent
            }
            Some(Response::Atomic(response)) => {
                send_control(link, Op::AtomicResponse, false, response.as_bytes())
            }
            Some(Response::Datagram { bytes, solicited }) => {
                send_control(link, Op::Send, *solicited, bytes)
            }
        };
        Ok(self.0.pop_front_if(|_| sent != Sent::Blocked).is_some())
    }
}
