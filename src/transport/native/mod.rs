//! The reference's scm and ucm wires, as far as they need no device: the message that they share,
//! ucm's addresses, and ucm's state machine. `docs/wires.md` describes them.

mod address;
mod message;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod timing;
mod ucm;

pub use address::{NativeAddressing, Peer, host_of};
#[cfg(any(test, fuzzing))]
pub use message::assert_parses_safely;
pub use message::{Extension, Invalid, Message, Op, PRIVATE_DATA, Terms};
pub use timing::{Timing, job_size};
pub use ucm::Machine;

use super::{ConnId, Ending, IaAddress};

/// What a wire has heard.
pub enum Notice {
    /// The listener with this context has a request, from this address and qualifier.
    Request(ConnId, usize, Box<(Message, IaAddress, u64)>),
    /// The peer has accepted a request from this qualifier. `confirm` or `abort` must follow.
    Reply(ConnId, Box<Message>, u64),
    /// The peer has confirmed our accept.
    ReadyToUse(ConnId),
    Ended(ConnId, Ending),
}

/// What both wires do with a handshake that has begun. One that they have forgotten is ignored.
pub trait Handshakes {
    /// Answers a request, and has `ReadyToUse` or `Ended` follow.
    fn accept(&mut self, conn: ConnId, terms: Terms, private_data: &[u8]);
    /// `None` is a refusal by the provider.
    fn reject(&mut self, conn: ConnId, private_data: Option<&[u8]>);
    /// Our queue pair is ready for the one in the reply.
    fn confirm(&mut self, conn: ConnId);
    /// `Ended` follows when the peer answers.
    fn disconnect(&mut self, conn: ConnId);
    /// Ends it, however far it has got.
    fn abort(&mut self, conn: ConnId);
    /// Lets peers of ours tell this exit from a death.
    fn announce_exit(&mut self);
}

/// scm numbers its connections evenly, and ucm oddly.
pub fn is_ucm(conn: ConnId) -> bool {
    conn.0 % 2 == 1
}
