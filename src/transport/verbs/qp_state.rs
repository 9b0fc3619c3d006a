//! What the transport remembers of each queue pair and each connection identifier.

use super::{
    Verbs,
    cm::rdma::id::{ConnLimits, ConnParam, Id, IdToken},
    mr::Scratch,
    owned::Shared,
    post::PostSend,
    receipts::HeldWrites,
    soft_iwarp::ReadOrder,
};
use crate::transport::{Ending, Notice, Remote};
use rdma_sys::ibv_qp;
use std::{net::SocketAddr, time::Instant};

/// A queue pair that has not been stopped.
pub struct QpState {
    pub context: usize,
    pub handle: Shared<ibv_qp>,
    /// For requests, and for receives.
    pub cq_sets: [usize; 2],
    pub connection: Option<(IdToken, Id)>,
    pub stage: Stage,
    /// A marker behind the last request has succeeded.
    pub requests_finished: bool,
    /// The device will take no more receives from the shared queue for it.
    pub last_wqe_reached: bool,
    pub read_order: ReadOrder,
    pub post_send: PostSend,
    pub receipts: HeldWrites,
    /// Its zone's.
    pub scratch: Option<Scratch>,
}

pub enum Stage {
    Unconnected,
    /// Looking for the peer's address, and then for the route.
    Resolving(Attempt),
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

pub struct Attempt {
    pub peer: SocketAddr,
    pub param: ConnParam,
    pub retries_used: u32,
    pub port_retries_used: u32,
}

/// What an identifier is for.
pub enum Role {
    Listener {
        context: usize,
    },
    /// A request that has had no answer yet.
    Requested {
        id: Id,
        limits: ConnLimits,
        scratch: Option<Remote>,
    },
    /// The connection of the link with this number.
    Connection(u32),
    /// Kept until the peer answers, so that the kernel repeats a lost disconnect request.
    Farewell {
        _id: Id,
    },
}

impl Stage {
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
    pub(super) fn new_token(&mut self) -> IdToken {
        self.last_token += 1;
        self.last_token
    }

    /// Moves a link on, and returns the phase that it was in.
    pub(super) fn enter(&mut self, qp_num: u32, stage: Stage) -> Option<Stage> {
        let state = self.qps.get_mut(&qp_num)?;
        let requests = state.cq_sets[0];
        let before = std::mem::replace(&mut state.stage, stage);
        if matches!(state.stage, Stage::Ended { .. }) {
            self.wcs.entries.extend(state.receipts.give_up());
        }
        let set = &mut self.cq_sets[requests];
        for (stage, change) in [(&state.stage, 1), (&before, -1)] {
            let count = match stage {
                Stage::Connected => &mut set.connected,
                Stage::Finishing => &mut set.finishing,
                _ => continue,
            };
            *count = count.wrapping_add_signed(change);
        }
        self.arm(requests);
        Some(before)
    }

    /// Reports the end of a connection or attempt, once, behind the completions that preceded it.
    pub(super) fn end(&mut self, qp_num: u32, ending: Ending) {
        let Some(state) = self.qps.get(&qp_num) else {
            return;
        };
        if matches!(state.stage, Stage::Ended { .. }) {
            return;
        }
        let (endpoint, cq_sets) = (state.context, state.cq_sets);
        let carried_data = state.stage.carries_data();
        self.enter(qp_num, Stage::Ended { carried_data });
        cq_sets.into_iter().for_each(|key| self.drain(key));
        self.notices.push_back(Notice::Ended { endpoint, ending });
    }
}
