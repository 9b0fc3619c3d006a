//! RDMA semantics for one connection, over any link.

mod control;
mod datagrams;
#[cfg(any(test, fuzzing))]
pub mod harness;
mod inbound;
mod outbound;
mod receipts;
mod receives;
mod rendezvous;
mod responses;

pub use control::ReadRequest;
pub use datagrams::{MTU, Staging, datagram_head};
pub use inbound::{Inbound, InboundState};
pub use outbound::Outbound;
pub use receipts::{receipt_in, receipt_request};
pub use receives::{Receives, Srq};
pub use responses::{MOST_RESPONSES, READ_DEPTH};

use super::{
    keys::{Memory, Scope},
    link::Link,
    message::{Frame, Op, Sent, TerminateCode},
    shared_segment::SharedSegment,
    span::Span,
};
use crate::{
    fifo::Fifo,
    transport::{Access, Sge, Wc},
};
use slab::Slab;
use std::collections::BTreeMap;

/// What all of an adapter's connections use.
pub struct Common {
    pub shared_segment: SharedSegment,
    pub srqs: Slab<Srq>,
    /// By number. Their receives are all that there is to them.
    pub ud_qps: BTreeMap<u32, Receives>,
    pub wcs: Fifo<Wc>,
    /// Work for the adapter that arises inside a connection.
    pub deferred: Vec<Deferred>,
    /// Requests posted and frames taken, since they were last counted.
    pub messages: u64,
}

impl Common {
    pub fn new(shared_segment: SharedSegment) -> Self {
        Self {
            shared_segment,
            srqs: Slab::new(),
            ud_qps: BTreeMap::new(),
            wcs: Fifo::new(1024),
            deferred: Vec::with_capacity(16),
            messages: 0,
        }
    }
}

pub enum Deferred {
    /// A peer has invalidated this key.
    Revoke(u32),
    /// The SRQ with this context has fallen below its watermark.
    LowWatermark(usize),
    /// The peer has freed the address handle that this queue pair's link serves.
    Released(usize),
}

/// Tells `each` the memory of `count` bytes of `segments`, after the first `skip`.
#[inline(always)]
pub fn resolve(
    memory: Memory<'_>,
    permit: (Scope, Access),
    segments: &[Sge],
    (mut skip, mut count): (u32, u32),
    mut each: impl FnMut(Span),
) -> Result<(), TerminateCode> {
    if let [only] = segments {
        return resolve_one(memory, permit, only, (&mut skip, &mut count), &mut each);
    }
    for segment in segments {
        resolve_one(memory, permit, segment, (&mut skip, &mut count), &mut each)?;
    }
    Ok(())
}

#[inline(always)]
fn resolve_one(
    memory: Memory<'_>,
    (scope, access): (Scope, Access),
    segment: &Sge,
    (skip, count): (&mut u32, &mut u32),
    each: &mut impl FnMut(Span),
) -> Result<(), TerminateCode> {
    let skipped = segment.length.min(*skip);
    let length = (segment.length - skipped).min(*count);
    (*skip, *count) = (*skip - skipped, *count - length);
    if length != 0 {
        let part = Sge {
            address: segment.address.wrapping_add(skipped.into()),
            length,
            key: segment.key,
        };
        each(memory.segment(part, scope, access)?);
    }
    Ok(())
}

fn send_control(link: &mut impl Link, op: Op, solicited: bool, payload: &[u8]) -> Sent {
    let message = Frame {
        solicited,
        ..Frame::untagged(op, payload.len() as u32)
    };
    // SAFETY: so short a payload is copied before `send` returns, never a rendezvous.
    link.send(&message, &[unsafe { Span::reading(payload) }])
}
