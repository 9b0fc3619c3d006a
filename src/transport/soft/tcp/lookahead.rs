//! Finding receipts behind a send that waits for a receive.
//!
//! On InfiniBand such a send does not hold up the completion of a write that goes the other way,
//! and the program may post the receive only after that. So we read on, and keep what we pass.

use super::{deframer::Deframer, socket, wire::LONGEST_FRAME};
use crate::{
    sys::heap,
    transport::soft::{
        engine::receipt_in,
        message::{CloseReason, Frame, Sink},
        span::Span,
    },
};
use rustix::io::Errno;
use socket2::Socket;
use std::collections::VecDeque;

/// Receipts that are further behind wait for the receive.
const LONGEST_BACKLOG: usize = 64 << 20;

pub struct Lookahead {
    /// `None` once it has met what is not a frame, which the link's own will report.
    deframer: Option<Deframer>,
    unparsed: Vec<u8>,
    /// What has been taken from the socket, and is still to be given to the link.
    backlog: VecDeque<u8>,
}

/// Drops everything, but notes the latest receipt.
struct Latest(Option<u64>);

impl Sink for Latest {
    fn target(&mut self, _: &Frame, _: u32, _: impl FnMut(Span)) -> Result<(), CloseReason> {
        Ok(())
    }

    fn complete(&mut self, frame: &Frame) -> Result<(), CloseReason> {
        self.0 = receipt_in(frame).or(self.0);
        Ok(())
    }
}

impl Lookahead {
    /// Goes on from where the link's `deframer` has stopped in its `inbox`.
    pub fn new(deframer: &Deframer, inbox: &[u8]) -> Self {
        let mut unparsed = Vec::with_capacity(LONGEST_FRAME);
        unparsed.extend(inbox);
        Self {
            deframer: Some(deframer.clone()),
            unparsed,
            backlog: VecDeque::new(),
        }
    }

    /// Reads until it finds a receipt, or nothing more has come.
    pub fn next_receipt(&mut self, socket: &Socket) -> Result<Option<u64>, Errno> {
        let mut latest = Latest(None);
        while let Some(deframer) = &mut self.deframer {
            let mut rest = &self.unparsed[..];
            if deframer.feed(&mut rest, &mut latest).is_err() {
                self.deframer = None;
                break;
            }
            let kept = rest.len();
            self.unparsed.drain(..self.unparsed.len() - kept);
            if latest.0.is_some() || !self.has_room() {
                break;
            }
            match socket::receive(socket, &mut self.unparsed) {
                Ok(0) | Err(Errno::AGAIN) => break,
                Ok(_) => self.backlog.extend(&self.unparsed[kept..]),
                Err(error) => return Err(error),
            }
        }
        Ok(latest.0)
    }

    fn has_room(&self) -> bool {
        let needed = self.backlog.len() + LONGEST_FRAME;
        needed <= self.backlog.capacity()
            || needed <= LONGEST_BACKLOG && heap::ensure_room(2 * needed).is_ok()
    }

    /// Stands in for the socket: appends to `inbox`, within its capacity. Returns how much.
    pub fn hand_on(&mut self, inbox: &mut Vec<u8>) -> usize {
        let oldest = self.backlog.as_slices().0;
        let count = oldest.len().min(inbox.capacity() - inbox.len());
        inbox.extend(&oldest[..count]);
        self.backlog.drain(..count);
        count
    }
}
