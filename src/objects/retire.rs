//! The event that a finished post gives.

use super::{DtoCompletion, DtoFlags, Operation, counters::count_dto, ep::Ep, work_queue::Wqe};
use crate::{
    abi::*,
    transport::{RecvOpcode, Transport, Wc, WqType, WrId},
};

/// An event, with what decides where it goes and whom it wakes.
pub(super) struct Retired {
    pub completion: DtoCompletion,
    pub evd: usize,
    pub is_unsignalled: bool,
    /// It is a receive whose sender did not ask to wake us.
    pub is_unsolicited: bool,
}

impl<T: Transport> Ep<T> {
    /// Ends the post of a plain completion, if all that follows from it is one event, on an EVD
    /// that `is_wanted`. After `None` nothing has changed.
    #[inline(always)]
    pub(super) fn retire(&mut self, wc: Wc, is_wanted: impl Fn(usize) -> bool) -> Option<Retired> {
        // A `WrId` holds its queue's type, so one of any other type matches neither work queue.
        if wc.wr_id.wq_type() != WqType::Send {
            let wqe = *self.receives.oldest_as(wc.wr_id)?;
            let is_ordinary = wqe.operation == Operation::Receive;
            (is_ordinary && is_wanted(self.receives.evd)).then(|| self.receives.drop_oldest())?;
            let (status, opcode) = (DAT_DTO_SUCCESS, RecvOpcode::Send);
            return Some(self.retired_receive(
                &wqe,
                Wc {
                    status,
                    opcode,
                    ..wc
                },
            ));
        }
        let wqe = *self.requests.oldest_as(wc.wr_id)?;
        let is_ordinary = wqe.operation.is_ordinary_request()
            && !wqe.has(DtoFlags::SUPPRESS)
            && !self.requests.has_failed;
        (is_ordinary && is_wanted(self.requests.evd)).then(|| self.requests.drop_oldest())?;
        Some(self.retired_request(&wqe, DAT_DTO_SUCCESS))
    }

    /// Ends the suppressed requests that the success of `wr_id` implies. Returns whether that was one.
    #[inline(always)]
    pub(super) fn retire_suppressed(&mut self, wr_id: WrId) -> bool {
        let requests = &mut self.requests;
        while wr_id.wq_type() == WqType::Send
            && let Some(older) = requests.older_than(wr_id)
            && let wqe = requests.wqes()[0]
            && wqe.has(DtoFlags::SUPPRESS)
            && wqe.operation.is_ordinary_request()
            && !requests.has_failed
        {
            requests.drop_oldest();
            if T::FINISHES_EARLY {
                requests.note_unreported(wqe.cookie, wqe.operation);
            }
            if older == 0 {
                return true;
            }
        }
        false
    }

    #[inline(always)]
    pub(super) fn retired_request(&self, wqe: &Wqe, status: DAT_DTO_COMPLETION_STATUS) -> Retired {
        Retired {
            completion: DtoCompletion {
                ep: self.handle,
                cookie: wqe.cookie,
                status,
                length: if status == DAT_DTO_SUCCESS {
                    wqe.length
                } else {
                    0
                },
                operation: wqe.operation,
                extra: 0,
            },
            evd: self.requests.evd,
            is_unsignalled: wqe.has(DtoFlags::UNSIGNALLED),
            is_unsolicited: false,
        }
    }

    #[inline(always)]
    pub(super) fn retired_receive(&mut self, wqe: &Wqe, wc: Wc) -> Retired {
        let (mut operation, mut extra, mut length) = (wqe.operation, 0, 0);
        if wc.status == DAT_DTO_SUCCESS {
            let counter;
            (operation, extra, counter) = match wc.opcode {
                _ if operation == Operation::ReceiveDatagram => (operation, 0, DCNT_EP_RECV_UD),
                RecvOpcode::Send => (Operation::Receive, 0, DCNT_EP_RECV),
                RecvOpcode::SendWithImmediate(data) => {
                    (Operation::ReceiveWithImmediate, data, DCNT_EP_RECV_IMM)
                }
                RecvOpcode::WriteWithImmediate(data) => {
                    (Operation::ReceiveOfWrite, data, DCNT_EP_RECV_RDMA_IMM)
                }
                RecvOpcode::Invalidated(key) => {
                    (Operation::ReceiveWithInvalidate, key, DCNT_EP_RECV)
                }
            };
            length = wc.length;
            count_dto(&mut self.counters, counter, length);
        }
        Retired {
            completion: DtoCompletion {
                ep: self.handle,
                cookie: wqe.cookie,
                status: wc.status,
                length,
                operation,
                extra,
            },
            evd: self.receives.evd,
            is_unsignalled: wqe.has(DtoFlags::UNSIGNALLED),
            is_unsolicited: !wc.solicited,
        }
    }
}
