//! The counters extension. Counters of events that we do not have stay 0.

use super::{Ia, Kind};
use crate::{abi::*, inspect::Traffic, transport::Transport};

impl<T: Transport> Ia<T> {
    pub(super) fn count(&mut self, counter: DAT_IA_COUNTERS) {
        self.counters[counter as usize] += 1;
    }

    /// Gives `body` the counters of an IA, endpoint or EVD, in the order of their C enum.
    pub fn with_counters<R>(
        &mut self,
        (kind, index): (Kind, usize),
        body: impl FnOnce(&mut [u64]) -> R,
    ) -> Option<R> {
        match kind {
            Kind::Ia => Some(body(&mut self.counters)),
            Kind::Ep => Some(self.eps[index].change_counters(body)),
            Kind::Evd => {
                let evd = &mut self.evds[index];
                evd.shortcuts.move_into(&mut evd.counters);
                Some(body(&mut evd.counters))
            }
            _ => None,
        }
    }
}

/// Sums up an endpoint's counters.
pub(super) fn traffic_in(counters: &[u64]) -> Traffic {
    const SENDS: [DAT_EP_COUNTERS; 2] = [DCNT_EP_POST_SEND, DCNT_EP_POST_SEND_UD];
    const WRITES: [DAT_EP_COUNTERS; 2] = [DCNT_EP_POST_WRITE, DCNT_EP_POST_WRITE_IMM];
    const RECEIVES: [DAT_EP_COUNTERS; 4] = [
        DCNT_EP_RECV,
        DCNT_EP_RECV_IMM,
        DCNT_EP_RECV_RDMA_IMM,
        DCNT_EP_RECV_UD,
    ];
    let sum = |kinds: &[DAT_EP_COUNTERS], offset: usize| -> u64 {
        kinds.iter().map(|&it| counters[it as usize + offset]).sum()
    };
    let fetches = [
        DCNT_EP_POST_READ,
        DCNT_EP_POST_CMP_SWAP,
        DCNT_EP_POST_FETCH_ADD,
    ];
    Traffic {
        requests: sum(&SENDS, 0) + sum(&WRITES, 0) + sum(&fetches, 0),
        receives: sum(&RECEIVES, 0),
        sent_bytes: sum(&SENDS, 1),
        written_bytes: sum(&WRITES, 1),
        read_bytes: sum(&[DCNT_EP_POST_READ], 1),
        received_bytes: sum(&RECEIVES, 1),
    }
}

/// Counts one transfer of `bytes`. In `DAT_EP_COUNTERS` the bytes follow the count.
#[inline(always)]
pub(super) fn count_dto(counters: &mut [u64], counter: DAT_EP_COUNTERS, bytes: u32) {
    counters[counter as usize] += 1;
    // Left to itself the compiler makes one vector addition of the two, at twice the cost.
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::Release);
    if has_bytes(counter) {
        counters[counter as usize + 1] += u64::from(bytes);
    }
}

/// Takes back a `count_dto`.
pub(super) fn uncount_dto(counters: &mut [u64], counter: DAT_EP_COUNTERS, bytes: u32) {
    counters[counter as usize] -= 1;
    if has_bytes(counter) {
        counters[counter as usize + 1] -= u64::from(bytes);
    }
}

#[inline(always)]
fn has_bytes(counter: DAT_EP_COUNTERS) -> bool {
    !matches!(counter, DCNT_EP_POST_CMP_SWAP | DCNT_EP_POST_FETCH_ADD)
}

/// The C name of a counter that we keep.
pub fn counter_name(kind: Kind, counter: u32) -> Option<&'static str> {
    macro_rules! one_of {
        ($($name:ident)*) => {
            match counter {
                $($name => Some(stringify!($name)),)*
                _ => None,
            }
        };
    }
    match kind {
        Kind::Ia => one_of! {
            DCNT_IA_PZ_CREATE DCNT_IA_PZ_FREE DCNT_IA_LMR_CREATE DCNT_IA_LMR_FREE
            DCNT_IA_RMR_CREATE DCNT_IA_RMR_FREE DCNT_IA_PSP_CREATE DCNT_IA_PSP_CREATE_ANY
            DCNT_IA_PSP_FREE DCNT_IA_RSP_CREATE DCNT_IA_RSP_FREE DCNT_IA_EVD_CREATE
            DCNT_IA_EVD_FREE DCNT_IA_EP_CREATE DCNT_IA_EP_FREE DCNT_IA_SRQ_CREATE DCNT_IA_SRQ_FREE
            DCNT_IA_SP_CR DCNT_IA_SP_CR_ACCEPTED DCNT_IA_SP_CR_REJECTED DCNT_IA_ASYNC_ERROR
            DCNT_IA_ASYNC_QP_ERROR DCNT_IA_ASYNC_CQ_ERROR DCNT_IA_CM_LISTEN DCNT_IA_CM_REQ_TX
            DCNT_IA_CM_REQ_RX DCNT_IA_CM_REP_TX DCNT_IA_CM_USER_REJ_TX DCNT_IA_CM_USER_REJ_RX
            DCNT_IA_CM_ACTIVE_EST DCNT_IA_CM_PASSIVE_EST DCNT_IA_CM_ERR DCNT_IA_CM_ERR_REQ_FULLQ
            DCNT_IA_CM_ERR_REFUSED DCNT_IA_CM_ERR_TIMEOUT
        },
        Kind::Ep => one_of! {
            DCNT_EP_CONNECT DCNT_EP_DISCONNECT DCNT_EP_POST_SEND DCNT_EP_POST_SEND_DATA
            DCNT_EP_POST_RECV DCNT_EP_POST_RECV_DATA DCNT_EP_POST_WRITE DCNT_EP_POST_WRITE_DATA
            DCNT_EP_POST_WRITE_IMM DCNT_EP_POST_WRITE_IMM_DATA DCNT_EP_POST_READ
            DCNT_EP_POST_READ_DATA DCNT_EP_POST_CMP_SWAP DCNT_EP_POST_FETCH_ADD DCNT_EP_RECV
            DCNT_EP_RECV_DATA DCNT_EP_RECV_IMM DCNT_EP_RECV_IMM_DATA DCNT_EP_RECV_RDMA_IMM
            DCNT_EP_RECV_RDMA_IMM_DATA DCNT_EP_POST_SEND_UD DCNT_EP_POST_SEND_UD_DATA
            DCNT_EP_RECV_UD DCNT_EP_RECV_UD_DATA
        },
        Kind::Evd => one_of! {
            DCNT_EVD_WAIT DCNT_EVD_WAIT_BLOCKED DCNT_EVD_WAIT_NOTIFY DCNT_EVD_DEQUEUE
            DCNT_EVD_DEQUEUE_FOUND DCNT_EVD_DEQUEUE_NOT_FOUND DCNT_EVD_DEQUEUE_POLL
            DCNT_EVD_DEQUEUE_POLL_FOUND DCNT_EVD_CONN_CALLBACK DCNT_EVD_DTO_CALLBACK
        },
        _ => None,
    }
}
