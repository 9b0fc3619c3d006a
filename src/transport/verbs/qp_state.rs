//! What the transport remembers of each queue pair, and the steps by which a CM moves it on.

use super::{
    Verbs,
    datagram::{AhCache, transition},
    mr::Scratch,
    owned::Shared,
    post::PostSend,
    qp::Transition,
    read_order::ReadOrder,
    receipts::HeldWrites,
};
use crate::transport::{CmEvent, ConnId, Ending, ReadDepths};
use rdma_sys::{ibv_qp, ibv_qp_attr_mask, ibv_qp_state::IBV_QPS_RTS};
use std::{io, sync::Arc};

/// A queue pair that has not been flushed.
pub struct QpState {
    pub context: usize,
    pub handle: Shared<ibv_qp>,
    /// For requests, and for receives.
    pub cq_sets: [usize; 2],
    /// Meaningful once it is past `Unconnected`.
    pub conn: ConnId,
    pub stage: Stage,
    /// Once it has been put in the error state, whether that worked.
    pub is_in_error: Option<bool>,
    /// `InternalWr::Finished` has succeeded.
    pub requests_finished: bool,
    /// The device has been seen to fail it, or to flush it.
    pub has_failed: bool,
    /// Only `InternalWr::Marker` can show that its requests are all reported.
    pub is_marked: bool,
    /// The device will take no more receives from the SRQ for it.
    pub last_wqe_reached: bool,
    /// `InternalWr::Probe` is outstanding.
    pub is_probed: bool,
    pub read_order: ReadOrder,
    pub post_send: PostSend,
    pub receipts: HeldWrites,
    /// Its PD's, as is the next.
    pub scratch: Option<Scratch>,
    pub ahs: Arc<AhCache>,
}

/// How far its connection has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// A UD queue pair stays so.
    Unconnected,
    /// The active side, until the peer accepts.
    Connecting,
    /// The passive side, until the peer confirms. Data may already arrive.
    Accepting,
    Connected,
    /// A graceful disconnect waits for the send queue to drain.
    Finishing,
    /// A graceful disconnect waits for the peer's answer, and still takes what the peer has sent.
    Closing,
    Ended {
        carried_data: bool,
    },
}

impl Stage {
    /// Whether the queue pair can have moved data.
    pub fn carries_data(self) -> bool {
        match self {
            Self::Unconnected | Self::Connecting => false,
            Self::Accepting | Self::Connected | Self::Finishing | Self::Closing => true,
            Self::Ended { carried_data } => carried_data,
        }
    }
}

impl Verbs {
    pub(super) fn stage(&self, qp_num: u32) -> Option<Stage> {
        Some(self.qps.get(&qp_num)?.stage)
    }

    /// Gives a queue pair to a connection, which its events then name.
    pub(super) fn attach(&mut self, qp_num: u32, conn: ConnId, stage: Stage) {
        if let Some(state) = self.qps.get_mut(&qp_num) {
            (state.conn, state.stage) = (conn, stage);
        }
    }

    /// Takes a queue pair through `steps` to RTS, with `reads` and our RNR timer.
    pub(super) fn make_ready(
        &self,
        qp_num: u32,
        steps: &mut [Transition],
        reads: ReadDepths,
    ) -> Result<(), Ending> {
        let qp = &self.qps.get(&qp_num).ok_or(Ending::Closed)?.handle;
        for step in steps {
            // The mask says which of them count. cma's own timer would be 655 ms.
            (step.0.max_dest_rd_atomic, step.0.max_rd_atomic) =
                (reads.inbound as u8, reads.outbound as u8);
            step.0.min_rnr_timer = self.tuning.rnr_timer;
            qp.modify(step).map_err(|error| self.unready(&error))?;
        }
        Ok(())
    }

    /// For a queue pair that is in RTS with another's timer. It works either way.
    pub(super) fn set_rnr_timer(&self, qp_num: u32) {
        let mut step = transition(IBV_QPS_RTS, ibv_qp_attr_mask::IBV_QP_MIN_RNR_TIMER);
        step.0.min_rnr_timer = self.tuning.rnr_timer;
        if let Some(state) = self.qps.get(&qp_num).filter(|_| !self.device.iwarp)
            && let Err(error) = state.handle.modify(&step)
        {
            log::debug!(target: "util", "QP {qp_num} keeps its RNR timer: {error}");
        }
    }

    pub(super) fn unready(&self, error: &io::Error) -> Ending {
        let remedy = match error.raw_os_error() {
            Some(libc::ENOMEM) => {
                "its connections may have used up their pool of reads: lower max_rdma_read_in and \
                 max_rdma_read_out on both sides, or free memory"
            }
            _ => "check the port's state and address with `dapl doctor`",
        };
        let device = &self.device;
        Ending::Broken(format!("{device} cannot ready a queue pair: {error}; {remedy}").into())
    }

    /// Reports a connection. On the active side `qualifier` is ours.
    pub(super) fn establish(
        &mut self,
        qp_num: u32,
        qualifier: u64,
        reads: ReadDepths,
        private_data: Vec<u8>,
    ) {
        self.enter(qp_num, Stage::Connected);
        self.report(CmEvent::Established {
            conn: self.qps[&qp_num].conn,
            qualifier,
            reads,
            private_data,
        });
    }

    /// Returns the stage that it was in.
    pub(super) fn enter(&mut self, qp_num: u32, stage: Stage) -> Option<Stage> {
        let state = self.qps.get_mut(&qp_num)?;
        let requests = state.cq_sets[0];
        let before = std::mem::replace(&mut state.stage, stage);
        if matches!(state.stage, Stage::Ended { .. }) {
            self.wcs.entries.extend(state.receipts.give_up());
        }
        let set = &mut self.cq_sets[requests];
        for (stage, change) in [(stage, 1), (before, -1)] {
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
        let (conn, cq_sets) = (state.conn, state.cq_sets);
        let carried_data = state.stage.carries_data();
        self.enter(qp_num, Stage::Ended { carried_data });
        cq_sets.into_iter().for_each(|key| self.drain(key));
        self.report(CmEvent::Ended(conn, ending));
    }
}
