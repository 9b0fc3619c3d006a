//! DAT's rules, written once for every transport, in safe Rust.
//!
//! An [`Ia`] owns all its objects, which name each other by index. A count of users keeps an
//! object from being freed under another. Everything runs inside the gate of the IA's [`Home`].

#![forbid(unsafe_code)]

mod attributes;
mod cno;
mod completion;
mod connection;
mod counters;
mod ep;
mod evd;
mod event;
mod event_thread;
mod failure;
mod handle;
mod home;
mod ia;
mod ledger;
mod lmr;
mod post;
mod reclaim;
mod request;
mod rmr;
mod service_point;
mod shortcut;
mod srq;
mod state;
mod wait;

pub use attributes::Attributes;
pub use cno::{Agent, Proxy};
pub use connection::Dial;
pub use counters::counter_name;
pub use ep::Setup;
pub use event::{Event, Operation, Transfer};
pub use handle::{Handle, Kind, Slot};
pub use home::{
    Home, Room, Visit, announce_exit, fail_poisoned_homes, poison_held_homes, seal_homes,
};
pub use ia::Ia;
pub use lmr::Origin;
pub use post::Order;
pub use rmr::Bind;
pub use service_point::Service;
pub use shortcut::Found;
pub use wait::{wait_for_event, wait_for_trigger};
