//! Connections and other slow events, as they cross the seam.

use super::Remote;
use std::{borrow::Cow, net::SocketAddr};

/// Leads the private data of a consumer's reject, as it does in the reference's cma provider.
pub const REJECT_PREFIX: [u8; 4] = [2, 0, 2, 0];

/// Ends the private data of a Soft-iWARP device of ours, after a place that the peer may read.
const SCRATCH_SUFFIX: &[u8; 8] = b"dapl-rd1";

pub fn with_scratch(private_data: &[u8], scratch: Option<Remote>) -> Vec<u8> {
    let Some(Remote { address, key }) = scratch else {
        return private_data.to_vec();
    };
    [
        private_data,
        &address.to_be_bytes(),
        &key.to_be_bytes(),
        SCRATCH_SUFFIX,
    ]
    .concat()
}

/// Takes off what `with_scratch` has added, if anything.
pub fn take_scratch(private_data: &mut Vec<u8>) -> Option<Remote> {
    let (rest, key) = private_data
        .strip_suffix(SCRATCH_SUFFIX)?
        .split_last_chunk()?;
    let (rest, address) = rest.split_last_chunk()?;
    let scratch = Remote {
        address: u64::from_be_bytes(*address),
        key: u32::from_be_bytes(*key),
    };
    private_data.truncate(rest.len());
    Some(scratch)
}

/// How a connection, or an attempt at one, came to an end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Either side closed it.
    Closed,
    /// The peer's consumer rejected it, with this private data.
    Rejected(Vec<u8>),
    /// Nobody listens there, or the listener had no room.
    Refused,
    /// The text is "cause; remedy", for the message.
    Unreachable(Cow<'static, str>),
    /// An empty cause prints nothing: a failed completion has told the story.
    Broken(Cow<'static, str>),
}

/// Something that happened. Indexes are the `context`s given when things were made.
pub enum Notice<Incoming> {
    ConnRequest {
        listener: usize,
        incoming: Incoming,
        peer: SocketAddr,
        private_data: Vec<u8>,
    },
    Established {
        endpoint: usize,
        local_port: u16,
        /// Empty on the passive side.
        private_data: Vec<u8>,
    },
    Ended {
        endpoint: usize,
        ending: Ending,
    },
    /// The device failed this endpoint's queues, outside any completion.
    QpFailed {
        endpoint: usize,
        cause: String,
    },
    /// A shared queue has fallen below its armed watermark.
    LowWatermark {
        srq: usize,
    },
    SrqFailed {
        srq: usize,
        cause: String,
    },
    /// A completion queue has overflowed, or can no longer be polled.
    CqFailed {
        evd: usize,
        overflow: bool,
        cause: String,
    },
    /// The port has gone down or changed. It may recover.
    PortFailed {
        cause: String,
    },
    /// The device is gone for good.
    DeviceFailed {
        cause: String,
    },
}
