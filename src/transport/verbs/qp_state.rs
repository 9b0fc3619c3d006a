//! What the transport remembers of each queue pair and each connection identifier.

use super::{
    Verbs,
    cm::rdma::id::{Id, Offer, Terms, Token},
    mr::Scratch,
    owned::Handle,
    post::PostSend,
    receipts::Receipts,
    soft_iwarp::ReadOrder,
};
use crate::transport::{Ending, Notice, Remote};
use rdma_sys::ibv_qp;
use std::{net::SocketAddr, time::Instant};

/// A queue pair that has not been stopped.
pub struct Link {
    pub owner: usize,
    pub pair: Handle<ibv_qp>,
    /// For requests, and for receives.
    pub dispatchers: [usize; 2],
    pub connection: Option<(Token, Id)>,
    pub phase: Phase,
    /// A marker behind the last request has succeeded.
    pub requests_finished: bool,
    /// The device will take no more receives from the shared queue for it.
    pub released_shared: bool,
    pub read_order: ReadOrder,
    pub post_send: PostSend,
    pub receipts: Receipts,
    /// Its zone's.
    pub scratch: Option<Scratch>,
}

pub enum Phase {
    Unconnected,
    /// Looking for the peer's address, and then for the route.
    Resolving(Dial),
    /// Our request or our accept is out.
    Offered {
        active: bool,
    },
    Connected,
    /// A graceful disconnect waits for its marker.
    Finishing,
    /// A graceful disconnect waits, until this time, for the peer's answer.
    Closing(Instant),
    /// The consumer has been told.
    Ended {
        carried_data: bool,
    },
}

pub struct Dial {
    pub peer: SocketAddr,
    pub offer: Offer,
    pub retries_used: u32,
    pub port_retries_used: u32,
}

/// What an identifier is for.
pub enum Role {
    Listener {
        owner: usize,
    },
    /// A request that has had no answer yet.
    Request {
        id: Id,
        terms: Terms,
        scratch: Option<Remote>,
    },
    /// The connection of the link with this number.
    Connection(u32),
    /// Kept until the peer answers, so that the kernel repeats a lost disconnect request.
    Farewell {
        _id: Id,
    },
}

impl Phase {
    /// Whether the queue pair can have moved data.
    pub fn carries_data(&self) -> bool {
        match self {
            Self::Unconnected | Self::Resolving(_) => false,
            Self::Offered { active } => !active,
            Self::Connected | Self::Finishing | Self::Closing(_) => true,
            Self::Ended { carried_data } => *carried_data,
        }
    }
}

impl Verbs {
    pub(super) fn new_token(&mut self) -> Token {
        self.last_token += 1;
        self.last_token
    }

    /// Moves a link on, and returns the phase that it was in.
    pub(super) fn enter(&mut self, number: u32, phase: Phase) -> Option<Phase> {
        let link = self.links.get_mut(&number)?;
        let requests = link.dispatchers[0];
        let before = std::mem::replace(&mut link.phase, phase);
        if matches!(link.phase, Phase::Ended { .. }) {
            self.polled.entries.extend(link.receipts.give_up());
        }
        let dispatcher = &mut self.dispatchers[requests];
        for (phase, change) in [(&link.phase, 1), (&before, -1)] {
            let count = match phase {
                Phase::Connected => &mut dispatcher.connected,
                Phase::Finishing => &mut dispatcher.finishing,
                _ => continue,
            };
            *count = count.wrapping_add_signed(change);
        }
        self.arm(requests);
        Some(before)
    }

    /// Reports the end of a connection or attempt, once, behind the completions that preceded it.
    pub(super) fn end(&mut self, number: u32, ending: Ending) {
        let Some(link) = self.links.get(&number) else {
            return;
        };
        if matches!(link.phase, Phase::Ended { .. }) {
            return;
        }
        let (endpoint, dispatchers) = (link.owner, link.dispatchers);
        let carried_data = link.phase.carries_data();
        self.enter(number, Phase::Ended { carried_data });
        dispatchers.into_iter().for_each(|key| self.drain(key));
        self.notices.push_back(Notice::Ended { endpoint, ending });
    }
}
