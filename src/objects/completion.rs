//! Collecting what the transport reports, and completing each post once, in order.

use super::{
    DtoFlags, Event, Ia, Operation,
    retire::Retired,
    state::{Input, State},
    work_queue::Wqe,
};
use crate::{
    abi::*,
    sys::NoCancel,
    transport::{RecvOpcode, Transport, TransportEvent, Wc, WqType},
};

impl<T: Transport> Ia<T> {
    /// Takes in all that the transport has to report.
    #[inline(always)]
    pub(super) fn collect(&mut self) {
        self.take_completions();
        if !self.faulted.is_empty() {
            self.break_faulted();
        }
        if self.transport.has_event() {
            self.take_events();
        }
    }

    #[cold]
    fn take_events(&mut self) {
        let _no_cancel = NoCancel::begin();
        // An event may name any endpoint, and follows what has arrived for each.
        self.recall_lanes();
        while let Some(event) = self.transport.next_event() {
            match event {
                TransportEvent::Cm(event) => self.take_cm_event(event),
                TransportEvent::Qp(conn, event) => {
                    self.cm.take_qp_event(&mut self.transport, conn, event)
                }
                TransportEvent::Async(event) => self.take_async_event(event),
            }
            self.take_completions();
            self.break_faulted();
        }
    }

    #[inline(always)]
    pub(super) fn take_completions(&mut self) {
        while let Some(wc) = self.transport.next_wc() {
            self.complete(wc);
        }
    }

    #[cold]
    fn break_faulted(&mut self) {
        let _no_cancel = NoCancel::begin();
        while let Some(index) = self.faulted.pop() {
            self.drive(index, Input::Ended(DAT_CONNECTION_EVENT_BROKEN));
        }
    }

    #[inline(always)]
    fn complete(&mut self, wc: Wc) {
        let ep = self
            .eps
            .get_mut(wc.wr_id.context())
            .filter(|_| wc.is_plain());
        match ep.and_then(|ep| ep.retire(wc, |_| true)) {
            Some(retired) => self.deliver_dto(retired),
            None => self.complete_slow(wc),
        }
    }

    /// Finds the post of a completion that `Ep::retire` does not take.
    #[inline(never)]
    fn complete_slow(&mut self, wc: Wc) {
        let index = wc.wr_id.context();
        match (wc.wr_id.wq_type(), self.eps.get_mut(index)) {
            (WqType::Send, Some(ep)) if let Some(older) = ep.requests.older_than(wc.wr_id) => {
                self.retire_unsignalled(index, older);
                if let Some(wqe) = self.eps[index].requests.pop() {
                    self.report_request(index, &wqe, self.diagnose(index, &wqe, wc.status));
                }
            }
            (WqType::Recv, Some(ep)) if ep.receives.older_than(wc.wr_id).is_some() => {
                if let Some(wqe) = ep.receives.pop() {
                    self.report_receive(index, &wqe, wc);
                }
            }
            (WqType::Srq, _) => self.complete_shared_receive(index, wc),
            _ => {}
        }
    }

    /// Some devices report a request with a bad segment as merely flushed, or failed.
    fn diagnose(
        &self,
        index: usize,
        wqe: &Wqe,
        status: DAT_DTO_COMPLETION_STATUS,
    ) -> DAT_DTO_COMPLETION_STATUS {
        let ep = &self.eps[index];
        let is_vague = matches!(
            status,
            DAT_DTO_ERR_FLUSHED | DAT_DTO_ERR_TRANSPORT | DAT_DTO_ERR_LOCAL_EP
        );
        let is_cause = is_vague
            && ep.state != State::Disconnected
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
    fn retire_unsignalled(&mut self, index: usize, count: usize) {
        for _ in 0..count {
            if let Some(wqe) = self.eps[index].requests.pop() {
                let status = match wqe.has(DtoFlags::SUPPRESS) {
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
        requests.has_failed = status != DAT_DTO_SUCCESS && wqe.operation != Operation::SendDatagram;
        if wqe.operation == Operation::Bind {
            return self.report_bind(index, wqe, status);
        }
        if status != DAT_DTO_SUCCESS {
            self.note_failure(index, wqe, status);
        } else if wqe.has(DtoFlags::SUPPRESS) {
            if T::FINISHES_EARLY {
                requests.note_unreported(wqe.cookie, wqe.operation);
            }
            return;
        }
        self.deliver_dto(self.eps[index].retired_request(wqe, status));
    }

    pub(super) fn report_receive(&mut self, index: usize, wqe: &Wqe, wc: Wc) {
        match (wc.status, wc.opcode) {
            (DAT_DTO_SUCCESS, RecvOpcode::Invalidated(key)) => self.revoke_key(key),
            (DAT_DTO_SUCCESS, _) => {}
            (failure, _) => self.note_failure(index, wqe, failure),
        }
        let retired = self.eps[index].retired_receive(wqe, wc);
        self.deliver_dto(retired);
    }

    #[inline(always)]
    pub(super) fn deliver_dto(&mut self, retired: Retired) {
        let evd = &self.evds[retired.evd];
        let notifying = retired.completion.status != DAT_DTO_SUCCESS
            || !retired.is_unsignalled
                && (!retired.is_unsolicited || !evd.wakes_only_when_solicited());
        self.deliver(retired.evd, Event::Dto(retired.completion), notifying);
    }

    pub(super) fn flush_receive(&mut self, index: usize, wqe: &Wqe) {
        let flushed = Wc::new(self.eps[index].receives.next, DAT_DTO_ERR_FLUSHED);
        self.report_receive(index, wqe, flushed);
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
        // Intel MPI frees the memory of its receives first, while late datagrams may still come.
        // Devices differ in the status that they give for it.
        let is_late = || {
            wqe.operation == Operation::ReceiveDatagram
                && (status == DAT_DTO_ERR_LOCAL_PROTECTION
                    || self.lmr_with_key(wqe.first_segment.key).is_none())
        };
        if status == DAT_DTO_ERR_FLUSHED
            || is_late()
            || std::mem::replace(&mut self.eps[index].faulted, true)
        {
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
