//! The seam for connections. A connection manager (CM) readies a transport's queue pairs.

use super::{Addressing, IaAddress, LastWr, QpType, Transport};
use crate::error::Result;
use std::{borrow::Cow, time::Instant};

/// Set in the reactor token of each of a CM's descriptors, and in none of a transport's.
pub const CM_TOKEN: u64 = 1 << 62;

/// Names a connection from its request on. A CM never gives out the same one twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(pub u64);

/// Names a listener to its CM.
pub struct ListenerId(pub usize);

/// What a CM can do, and what it is called.
#[derive(Clone, Debug)]
pub struct CmDescription {
    /// The provider attribute `DAT_IB_PROVIDER_NAME`.
    pub provider_name: &'static str,
    /// The interface or port that connections go through, for messages.
    pub interface: String,
    /// The most private data that a connect carries.
    pub connect_data: usize,
    /// The most that an accept carries.
    pub accept_data: usize,
    /// The most that a reject carries.
    pub reject_data: usize,
    /// Whether it makes address handles, and so whether there are UD queue pairs.
    pub datagrams: bool,
}

/// Where to connect, and on what terms.
pub struct ConnectParam<'a> {
    /// As `Addressing::remote` returned it.
    pub address: &'a IaAddress,
    /// What the peer listens on.
    pub qualifier: u64,
    /// Our side.
    pub offer: Offer<'a>,
}

/// One side's terms, in a connect or an accept.
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    /// Within the limit in `CmDescription`.
    pub private_data: &'a [u8],
    /// Each is at least 1.
    pub reads: ReadDepths,
}

/// How many reads and atomics may be in flight on a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadDepths {
    /// Towards us.
    pub inbound: u32,
    /// From us.
    pub outbound: u32,
}

impl ReadDepths {
    /// The lower of each.
    pub fn min(self, other: Self) -> Self {
        Self {
            inbound: self.inbound.min(other.inbound),
            outbound: self.outbound.min(other.outbound),
        }
    }
}

/// One way to connect the queue pairs of `T`. It is off the data path, so it is chosen at run time.
///
/// It reports through the transport's queue of events, which keeps them in order with completions.
pub trait Cm<T: Transport>: Send {
    /// What its addresses mean.
    fn addressing(&self) -> &dyn Addressing;

    /// Listens on `qualifier`, or on a free one, which it returns. Requests carry `context`.
    fn listen(&mut self, context: usize, qualifier: Option<u64>) -> Result<(ListenerId, u64)>;
    /// Requests that have been reported can still be answered.
    fn stop_listening(&mut self, transport: &mut T, listener: ListenerId);

    /// On success one `Established` or `Ended` follows, and after the first, one `Ended`.
    /// Only a lack of resources is an error: a bad route is an `Ended`.
    ///
    /// A UD queue pair has any number of handshakes. Each is over with a `Resolved` or an `Ended`.
    fn connect(&mut self, transport: &mut T, qp: &T::Qp, param: ConnectParam<'_>)
    -> Result<ConnId>;
    /// Prints `problem` with both ends of a connect that is under way, and what may cure it.
    fn report_attempt(&self, conn: ConnId, problem: &str);
    /// Answers a request. Events follow as for `connect`, and any failure is an `Ended`.
    fn accept(&mut self, transport: &mut T, conn: ConnId, qp: &T::Qp, offer: Offer<'_>);
    /// Answers a request. `None` is a refusal by the provider, not by the consumer.
    fn reject(&mut self, transport: &mut T, conn: ConnId, private_data: Option<&[u8]>);

    /// Finishes the posted requests, up to `last_wr`, and then closes. `Ended` follows.
    fn disconnect(&mut self, transport: &mut T, conn: ConnId, qp: &T::Qp, last_wr: Option<LastWr>);
    /// Forgets a connection, and ends it at once if it has not ended. `QpOps::flush` follows.
    /// For a UD queue pair it only withdraws a handshake that is not over.
    fn abort(&mut self, transport: &mut T, conn: ConnId, qp: &T::Qp, last_wr: Option<LastWr>);

    /// The transport has news of a connection's queue pair.
    fn take_qp_event(&mut self, _transport: &mut T, _conn: ConnId, _event: QpEvent) {}
    /// One of its descriptors may be ready. `token` comes without `CM_TOKEN`.
    fn serve_control(&mut self, transport: &mut T, token: u64);
    /// As `Transport::serve_timers`, which follows.
    fn serve_timers(&mut self, transport: &mut T, now: Instant);
    /// As `Transport::announce_exit`, which follows.
    fn announce_exit(&mut self, _transport: &mut T) {}
}

/// What a CM waits to hear of a queue pair.
#[derive(Clone, Copy, Debug)]
pub enum QpEvent {
    /// Data has arrived before the handshake's last message: `IBV_EVENT_COMM_EST`.
    FirstData,
    /// The requests that preceded a graceful disconnect have finished.
    SendQueueDrained,
}

/// A peer's request to connect.
pub struct ConnRequest {
    /// For `accept` or `reject`.
    pub conn: ConnId,
    /// The peer's.
    pub address: IaAddress,
    /// The peer's.
    pub qualifier: u64,
    /// That of the peer's queue pair.
    pub qp_type: QpType,
    /// What the peer's consumer sent.
    pub private_data: Vec<u8>,
}

/// Something that has happened to a connection. One that has been aborted may still be named.
pub enum CmEvent {
    /// The listener with this context has a request.
    Request(usize, Box<ConnRequest>),
    /// The whole of an address that a connect was given only the start of.
    Located(ConnId, Box<IaAddress>),
    /// Both sides may now post requests.
    Established {
        /// The connection.
        conn: ConnId,
        /// Ours, on the active side.
        qualifier: u64,
        /// Those in force.
        reads: ReadDepths,
        /// Empty on the passive side.
        private_data: Vec<u8>,
    },
    /// A UD handshake has made an address handle, which has the same name.
    Resolved {
        /// The handshake.
        conn: ConnId,
        /// The peer's.
        qp_num: u32,
        /// Empty on the passive side.
        private_data: Vec<u8>,
    },
    /// The connection, or the attempt at it, is over. An address handle outlives this.
    Ended(ConnId, Ending),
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
    /// The CM has said why.
    Unreachable,
    /// The text is "cause; remedy". An empty one prints nothing: a failed completion has told the story.
    Broken(Cow<'static, str>),
    /// As `Broken`, and requests that were done with may not have arrived.
    Cut {
        /// "cause; remedy".
        cause: &'static str,
        /// The peer's host does not answer at all.
        is_silent: bool,
    },
}
