//! Turning completions into events: each post once, in order.

use super::{
    Event, Ia, Operation, Transfer,
    counters::count_transfer,
    state::{Input, State},
    work_queue::Post,
};
use crate::{
    abi::*,
    sys::NoCancel,
    transport::{Arrival, Completion, Lane, Transport},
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
        while let Some(completion) = self.transport.next_completion() {
            self.complete(completion);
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
    fn complete(&mut self, completion: Completion) {
        let index = completion.tag.owner();
        match completion.tag.lane() {
            Lane::Request => self.complete_request(index, completion),
            Lane::Receive => {
                let Some(ep) = self.eps.get_mut(index) else {
                    return;
                };
                if ep.receives.older_than(completion.tag).is_some()
                    && let Some(post) = ep.receives.pop()
                {
                    self.report_receive(index, &post, completion);
                }
            }
            Lane::SharedReceive => self.complete_shared_receive(index, completion),
            Lane::Internal => {}
        }
    }

    #[inline(always)]
    fn complete_request(&mut self, index: usize, completion: Completion) {
        let Some(older) = self
            .eps
            .get(index)
            .and_then(|ep| ep.requests.older_than(completion.tag))
        else {
            return;
        };
        if older != 0 {
            self.retire_unsignalled(index, older);
        }
        if let Some(post) = self.eps[index].requests.pop() {
            let status = match completion.status {
                vague @ (DAT_DTO_ERR_FLUSHED | DAT_DTO_ERR_TRANSPORT | DAT_DTO_ERR_LOCAL_EP) => {
                    self.diagnose(index, &post, vague)
                }
                status => status,
            };
            self.report_request(index, &post, status);
        }
    }

    /// Some devices report a request with a bad segment as merely flushed, or failed.
    #[cold]
    fn diagnose(
        &self,
        index: usize,
        post: &Post,
        status: DAT_DTO_COMPLETION_STATUS,
    ) -> DAT_DTO_COMPLETION_STATUS {
        let ep = &self.eps[index];
        let is_cause = ep.state != State::Disconnected
            && !ep.faulted
            && post.operation != Operation::Bind
            && self
                .check_segment(ep.setup.zone, post.operation, &post.first_segment)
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
            if let Some(post) = self.eps[index].requests.pop() {
                let status = match post.has(DAT_COMPLETION_SUPPRESS_FLAG) {
                    true => DAT_DTO_SUCCESS,
                    false => DAT_DTO_ERR_FLUSHED,
                };
                self.report_request(index, &post, status);
            }
        }
    }

    /// Once a request has failed, those behind it are flushed, unless they have a fault of their own.
    #[inline(always)]
    pub(super) fn report_request(
        &mut self,
        index: usize,
        post: &Post,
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
        if post.operation == Operation::Bind {
            return self.report_bind(index, post, status);
        }
        let failed = status != DAT_DTO_SUCCESS;
        if failed {
            self.note_failure(index, post, status);
        } else if post.has(DAT_COMPLETION_SUPPRESS_FLAG) {
            return;
        }
        let ep = &self.eps[index];
        let transfer = Transfer {
            ep: ep.handle,
            cookie: post.cookie,
            status,
            length: if failed { 0 } else { post.length },
            operation: post.operation,
            extra: 0,
        };
        let notifying = failed || !post.has(DAT_COMPLETION_UNSIGNALLED_FLAG);
        self.deliver(ep.requests.evd, Event::Transfer(transfer), notifying);
    }

    #[inline(always)]
    pub(super) fn report_receive(&mut self, index: usize, post: &Post, completion: Completion) {
        let ep = &mut self.eps[index];
        let is_plain = completion.status == DAT_DTO_SUCCESS
            && completion.arrival == Arrival::Send
            && !ep.setup.waits_for_solicited();
        if !is_plain {
            return self.report_unusual_receive(index, *post, completion);
        }
        count_transfer(&mut ep.counters, DCNT_EP_RECV, completion.length);
        let transfer = Transfer {
            ep: ep.handle,
            cookie: post.cookie,
            status: DAT_DTO_SUCCESS,
            length: completion.length,
            operation: Operation::Receive,
            extra: 0,
        };
        let evd = ep.receives.evd;
        self.deliver(
            evd,
            Event::Transfer(transfer),
            !post.has(DAT_COMPLETION_UNSIGNALLED_FLAG),
        );
    }

    #[inline(never)]
    fn report_unusual_receive(&mut self, index: usize, post: Post, completion: Completion) {
        let mut transfer = Transfer {
            ep: self.eps[index].handle,
            cookie: post.cookie,
            status: completion.status,
            length: 0,
            operation: Operation::Receive,
            extra: 0,
        };
        let evd = self.eps[index].receives.evd;
        if completion.status != DAT_DTO_SUCCESS {
            self.note_failure(index, &post, completion.status);
            return self.deliver(evd, Event::Transfer(transfer), true);
        }
        let counter;
        (transfer.operation, transfer.extra, counter) = match completion.arrival {
            Arrival::Send => (Operation::Receive, 0, DCNT_EP_RECV),
            Arrival::SendWithImmediate(data) => {
                (Operation::ReceiveWithImmediate, data, DCNT_EP_RECV_IMM)
            }
            Arrival::WriteWithImmediate(data) => {
                (Operation::ReceiveOfWrite, data, DCNT_EP_RECV_RDMA_IMM)
            }
            Arrival::Invalidated(key) => {
                self.revoke_key(key);
                (Operation::ReceiveWithInvalidate, key, DCNT_EP_RECV)
            }
        };
        transfer.length = completion.length;
        count_transfer(&mut self.eps[index].counters, counter, completion.length);
        let notifying = !post.has(DAT_COMPLETION_UNSIGNALLED_FLAG)
            && (completion.solicited || !self.evds[evd].wakes_only_when_solicited());
        self.deliver(evd, Event::Transfer(transfer), notifying);
    }

    pub(super) fn flush_receive(&mut self, index: usize, post: &Post) {
        let flushed = Completion::plain(self.eps[index].receives.next, DAT_DTO_ERR_FLUSHED);
        self.report_unusual_receive(index, *post, flushed);
    }

    /// Completes all that a stopped endpoint still has posted.
    pub(super) fn flush(&mut self, index: usize) {
        while let Some(post) = self.eps[index].requests.pop() {
            self.report_request(index, &post, DAT_DTO_ERR_FLUSHED);
        }
        while let Some(post) = self.eps[index].receives.pop() {
            self.flush_receive(index, &post);
        }
    }

    /// Explains an endpoint's first real failure. The flushes behind it say nothing.
    #[cold]
    pub(super) fn note_failure(
        &mut self,
        index: usize,
        post: &Post,
        status: DAT_DTO_COMPLETION_STATUS,
    ) {
        if status == DAT_DTO_ERR_FLUSHED || std::mem::replace(&mut self.eps[index].faulted, true) {
            return;
        }
        self.faulted.push(index);
        let (segment, zone) = (&post.first_segment, self.eps[index].setup.zone);
        let miss = self.check_segment(zone, post.operation, segment).err();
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
            post.operation.name(),
            post.length,
            { segment.address },
            self.describe_peer(index),
        );
    }
}
