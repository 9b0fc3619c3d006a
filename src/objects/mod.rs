//! DAT's rules, written once for every transport, in safe Rust.
//!
//! An [`Ia`] owns all its objects, which name each other by index. A count of users keeps an
//! object from being freed under another. Everything runs under the lock of the IA's [`IaCell`].

#![forbid(unsafe_code)]

mod activity;
mod async_event;
mod attributes;
mod cno;
mod completion;
mod connection;
mod counters;
mod cr;
mod datagram;
mod dequeue;
mod dto_flags;
mod ep;
mod evd;
mod event;
mod event_thread;
mod failure;
mod handle;
mod ia;
mod ia_cell;
mod lane;
mod lending;
mod lmr;
mod lost_peer;
mod post;
mod pz;
mod reclaim;
mod record;
mod retire;
mod rmr;
mod service_point;
mod srq;
mod state;
mod wait;
mod work_queue;

pub use attributes::Attributes;
pub use cno::{Agent, Proxy};
pub use connection::ConnectArgs;
pub use counters::counter_name;
pub use dto_flags::DtoFlags;
pub use ep::{Ep, Setup};
pub use evd::Evd;
pub use event::{DtoCompletion, Event, Operation};
pub use handle::{Handle, Kind, Slot};
pub use ia::Ia;
pub use ia_cell::{
    IaCell, IaGuard, IaState, announce_exit, fail_poisoned_ias, poison_locked_ias, seal_ias,
};
pub use lane::Lane;
pub use lmr::Origin;
pub use post::{DtoArgs, Refusal, Work};
pub use rmr::Bind;
pub use service_point::Service;
pub use wait::{wait_for_event, wait_for_trigger};
