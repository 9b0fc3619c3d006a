//! Turning completions into events: each post once, in order.

use super::{
    DtoCompletion, Event, Ia, Operation,
    counters::count_dto,
    state::{Input, State},
    work_queue::Wqe,
};
use crate::{
    abi::*,
    sys::NoCancel,
    transport::{RecvOpcode, Transport, Wc, WqType},
};

impl<T: Transport> Ia<T> {
    /// Takes in all that the transport has to report.
    #[inline(always)]
    pub(super) fn collect(&mut self) {
        self.take_completions();
        if !self.faulted.is_empty() {
            self.break_faulted();
        }
        if let Some(notice) = self.transport.next_notice() {
            self.take_notices(notice);
        }
    }

    #[inline(always)]
    pub(super) fn take_completions(&mut self) {
        while let Some(wc) = self.transport.next_wc() {
            self.complete(wc);
        }
    }

    #[cold]
    pub(super) fn break_faulted(&mut self) {
        let _no_cancel = NoCancel::begin();
        while let Some(index) = self.faulted.pop() {
            self.drive(index, Input::Ended(DAT_CONNECTION_EVENT_BROKEN));
        }
    }

    #[inline]
    fn complete(&mut self, wc: Wc) {
        let index = wc.wr_id.context();
        match wc.wr_id.wq_type() {
            WqType::Send => self.complete_request(index, wc),
            WqType::Recv => {
                let Some(ep) = self.eps.get_mut(index) else {
                    return;
                };
                if ep.receives.older_than(wc.wr_id).is_some()
                    && let Some(wqe) = ep.receives.pop()
                {
                    self.report_receive(index, &wqe, wc);
                }
            }
            WqType::Srq => self.complete_shared_receive(index, wc),
            WqType::Internal => {}
        }
    }

    #[inline(always)]
    fn complete_request(&mut self, index: usize, wc: Wc) {
        let Some(older) = self
            .eps
            .get(index)
            .and_then(|ep| ep.requests.older_than(wc.wr_id))
        else {
            return;
        };
        if older != 0 {
            self.retire_unsignalled(index, older);
        }
        if let Some(wqe) = self.eps[index].requests.pop() {
            let status = match wc.status {
                vague @ (DAT_DTO_ERR_FLUSHED | DAT_DTO_ERR_TRANSPORT | DAT_DTO_ERR_LOCAL_EP) => {
                    self.diagnose(index, &wqe, vague)
                }
                status => status,
            };
            self.report_request(index, &wqe, status);
        }
    }

    /// Some devices report a request with a bad segment as merely flushed, or failed.
    #[cold]
    fn diagnose(
        &self,
        index: usize,
        wqe: &Wqe,
        status: DAT_DTO_COMPLETION_STATUS,
    ) -> DAT_DTO_COMPLETION_STATUS {
        let ep = &self.eps[index];
        let is_cause = ep.state != State::Disconnected
            && !ep.faulted
            && wqe.operation != Operation::Bind
            && self
                .check_segment(ep.setup.pz, wqe.operation, &wqe.first_segment)
                .is_err();
        if is_cause {
            DAT_DTO_ERR_LOCAL_PROTECTION
        } else {
            status
        }
    }

    /// A completion implies that the suppressed requests before it succeeded. Any other would have
    /// had its own, so the device lost it as the connection ended.
    #[inline(never)]
    fn retire_unsignalled(&mut self, index: usize, count: usize) {
        for _ in 0..count {
            if let Some(wqe) = self.eps[index].requests.pop() {
                let status = match wqe.has(DAT_COMPLETION_SUPPRESS_FLAG) {
                    true => DAT_DTO_SUCCESS,
                    false => DAT_DTO_ERR_FLUSHED,
                };
                self.report_request(index, &wqe, status);
            }
        }
    }

    /// Once a request has failed, those behind it are flushed, unless they have a fault of their own.
    #[inline(always)]
    pub(super) fn report_request(
        &mut self,
        index: usize,
        wqe: &Wqe,
        status: DAT_DTO_COMPLETION_STATUS,
    ) {
        let requests = &mut self.eps[index].requests;
        let status = match status {
            DAT_DTO_SUCCESS | DAT_DTO_ERR_TRANSPORT | DAT_DTO_ERR_LOCAL_EP
                if requests.has_failed =>
            {
                DAT_DTO_ERR_FLUSHED
            }
            status => status,
        };
        requests.has_failed = status != DAT_DTO_SUCCESS;
        if wqe.operation == Operation::Bind {
            return self.report_bind(index, wqe, status);
        }
        let failed = status != DAT_DTO_SUCCESS;
        if failed {
            self.note_failure(index, wqe, status);
        } else if wqe.has(DAT_COMPLETION_SUPPRESS_FLAG) {
            return;
        }
        let ep = &self.eps[index];
        let completion = DtoCompletion {
            ep: ep.handle,
            cookie: wqe.cookie,
            status,
            length: if failed { 0 } else { wqe.length },
            operation: wqe.operation,
            extra: 0,
        };
        let notifying = failed || !wqe.has(DAT_COMPLETION_UNSIGNALLED_FLAG);
        self.deliver(ep.requests.evd, Event::Dto(completion), notifying);
    }

    #[inline(always)]
    pub(super) fn report_receive(&mut self, index: usize, wqe: &Wqe, wc: Wc) {
        let ep = &mut self.eps[index];
        let is_plain = wc.status == DAT_DTO_SUCCESS
            && wc.opcode == RecvOpcode::Send
            && !ep.setup.waits_for_solicited();
        if !is_plain {
            return self.report_unusual_receive(index, *wqe, wc);
        }
        count_dto(&mut ep.counters, DCNT_EP_RECV, wc.length);
        let completion = DtoCompletion {
            ep: ep.handle,
            cookie: wqe.cookie,
            status: DAT_DTO_SUCCESS,
            length: wc.length,
            operation: Operation::Receive,
            extra: 0,
        };
        let evd = ep.receives.evd;
        self.deliver(
            evd,
            Event::Dto(completion),
            !wqe.has(DAT_COMPLETION_UNSIGNALLED_FLAG),
        );
    }

    #[inline(never)]
    fn report_unusual_receive(&mut self, index: usize, wqe: Wqe, wc: Wc) {
        let mut completion = DtoCompletion {
            ep: self.eps[index].handle,
            cookie: wqe.cookie,
            status: wc.status,
            length: 0,
            operation: Operation::Receive,
            extra: 0,
        };
        let evd = self.eps[index].receives.evd;
        if wc.status != DAT_DTO_SUCCESS {
            self.note_failure(index, &wqe, wc.status);
            return self.deliver(evd, Event::Dto(completion), true);
        }
        let counter;
        (completion.operation, completion.extra, counter) = match wc.opcode {
            RecvOpcode::Send => (Operation::Receive, 0, DCNT_EP_RECV),
            RecvOpcode::SendWithImmediate(data) => {
                (Operation::ReceiveWithImmediate, data, DCNT_EP_RECV_IMM)
            }
            RecvOpcode::WriteWithImmediate(data) => {
                (Operation::ReceiveOfWrite, data, DCNT_EP_RECV_RDMA_IMM)
            }
            RecvOpcode::Invalidated(key) => {
                self.revoke_key(key);
                (Operation::ReceiveWithInvalidate, key, DCNT_EP_RECV)
            }
        };
        completion.length = wc.length;
        count_dto(&mut self.eps[index].counters, counter, wc.length);
        let notifying = !wqe.has(DAT_COMPLETION_UNSIGNALLED_FLAG)
            && (wc.solicited || !self.evds[evd].wakes_only_when_solicited());
        self.deliver(evd, Event::Dto(completion), notifying);
    }

    pub(super) fn flush_receive(&mut self, index: usize, wqe: &Wqe) {
        let flushed = Wc::plain(self.eps[index].receives.next, DAT_DTO_ERR_FLUSHED);
        self.report_unusual_receive(index, *wqe, flushed);
    }

    /// Completes all that a stopped endpoint still has posted.
    pub(super) fn flush(&mut self, index: usize) {
        while let Some(wqe) = self.eps[index].requests.pop() {
            self.report_request(index, &wqe, DAT_DTO_ERR_FLUSHED);
        }
        while let Some(wqe) = self.eps[index].receives.pop() {
            self.flush_receive(index, &wqe);
        }
    }

    /// Explains an endpoint's first real failure. The flushes behind it say nothing.
    #[cold]
    pub(super) fn note_failure(
        &mut self,
        index: usize,
        wqe: &Wqe,
        status: DAT_DTO_COMPLETION_STATUS,
    ) {
        if status == DAT_DTO_ERR_FLUSHED || std::mem::replace(&mut self.eps[index].faulted, true) {
            return;
        }
        self.faulted.push(index);
        let (segment, pz) = (&wqe.first_segment, self.eps[index].setup.pz);
        let miss = self.check_segment(pz, wqe.operation, segment).err();
        let cause = match status {
            DAT_DTO_ERR_LOCAL_PROTECTION => miss.as_ref().and_then(|miss| miss.cause()).unwrap_or(
                "a segment was outside its LMR, or that LMR was freed; keep memory registered until it completes",
            ),
            DAT_DTO_ERR_LOCAL_LENGTH => "the message is longer than the buffer; post larger receives",
            DAT_DTO_ERR_REMOTE_ACCESS => {
                "the peer refused the access; check the RMR context, the range and the privileges of its memory"
            }
            DAT_DTO_ERR_REMOTE_RESPONDER => "the peer could not take it; see the peer's messages",
            DAT_DTO_ERR_RECEIVER_NOT_READY => "the peer had no receive posted; post receives first",
            DAT_DTO_ERR_TRANSPORT => "the peer does not answer; check that it runs and that the link is up",
            DAT_RMR_OPERATION_FAILED => "the device refused the bind; check the range and the privileges",
            _ => "the device failed the transfer; see the kernel log",
        };
        log::error!(
            "{} of {} bytes at {:#x}, {}: {cause}",
            wqe.operation.name(),
            wqe.length,
            { segment.address },
            self.describe_peer(index),
        );
    }
}
