//! Learning over TCP that a write has been placed.
//!
//! iWARP acknowledges nothing. But a peer answers a read only after it has placed all that came
//! before, so an empty read serves as a receipt. The link sends one with each awaited write. Its
//! sink address is that write's number, counted from 1.

use super::control::ReadRequest;
use crate::transport::{
    Remote,
    soft::message::{Frame, NOWHERE, Op},
};

const SINK_KEY: u32 = 0x200;

/// The payload of the read that asks for receipt `number`.
pub fn receipt_request(number: u64) -> ReadRequest {
    let sink = Remote {
        address: number,
        key: SINK_KEY,
    };
    ReadRequest::new(sink, 0, NOWHERE)
}

/// The number of the receipt that `frame` gives, if it gives one.
#[inline]
pub fn receipt_in(frame: &Frame) -> Option<u64> {
    (frame.op == Op::ReadResponse && frame.key == SINK_KEY && frame.length == 0 && frame.last)
        .then_some(frame.address)
}

#[derive(Default)]
pub struct Receipts {
    /// The link is TCP, and the peer can be asked.
    pub are_offered: bool,
    asked: u64,
    given: u64,
}

impl Receipts {
    /// An awaited write has left. Returns its number.
    pub fn expect(&mut self) -> u64 {
        self.asked += 1;
        self.asked
    }

    #[inline]
    pub fn in_flight(&self) -> u16 {
        (self.asked - self.given) as u16
    }

    pub fn has_come(&self, number: u64) -> bool {
        self.given >= number
    }

    /// One may be noted twice: see `tcp::Lookahead`.
    pub fn note(&mut self, number: u64) {
        self.given = number.clamp(self.given, self.asked);
    }
}
