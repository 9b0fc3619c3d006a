//! An endpoint's record of its posts, which its IA or its lane keeps.

use super::{
    DtoArgs, DtoFlags, Ep, Operation,
    counters::{count_dto, uncount_dto},
    dto_flags::only_if,
    retire::Retired,
    work_queue::Wqe,
};
use crate::{
    abi::*,
    transport::{Opcode, SendFlags, SendWr, Transport, WqType, WrHeader, WrId},
};

#[inline(always)]
fn counter_of(operation: Operation) -> DAT_EP_COUNTERS {
    match operation {
        Operation::Send => DCNT_EP_POST_SEND,
        Operation::SendDatagram => DCNT_EP_POST_SEND_UD,
        Operation::Write => DCNT_EP_POST_WRITE,
        Operation::WriteWithImmediate => DCNT_EP_POST_WRITE_IMM,
        Operation::Read => DCNT_EP_POST_READ,
        Operation::FetchAndAdd => DCNT_EP_POST_FETCH_ADD,
        Operation::CompareAndSwap => DCNT_EP_POST_CMP_SWAP,
        _ => DCNT_EP_POST_RECV,
    }
}

/// A post is recorded and counted first, so that little has to be kept across the call to a driver.
impl<T: Transport> Ep<T> {
    /// Whether a request of at most `limit` bytes needs no check but for room.
    #[inline(always)]
    pub(super) fn takes_plainly(&self, opcode: Opcode, dto: &DtoArgs<'_>, limit: u32) -> bool {
        dto.is_ordinary()
            && dto.length() <= limit.into()
            && !(matches!(opcode, Opcode::Read(_)) && self.reads.outbound == 0)
    }

    /// For the next request, which may have to be signalled whatever its `flags` say.
    #[inline(always)]
    pub(super) fn header(&self, flags: DtoFlags, must_signal: bool) -> WrHeader {
        WrHeader {
            wr_id: self.requests.next,
            flags: flags.for_wr() | only_if(must_signal, SendFlags::SIGNALED),
        }
    }

    /// `None` if it has no queue pair.
    #[inline(always)]
    pub(super) fn record_request<'a>(
        &mut self,
        opcode: Opcode,
        dto: DtoArgs<'a>,
        must_signal: bool,
    ) -> Option<(&mut T::Qp, SendWr<'a>)> {
        let (header, length) = (self.header(dto.flags, must_signal), dto.length() as u32);
        let (qp, operation) = (self.qp.as_mut()?, Operation::of(&opcode));
        self.requests.record(Wqe::new(operation, &dto, length));
        count_dto(&mut self.counters, counter_of(operation), length);
        let segments = dto.segments;
        Some((
            qp,
            SendWr {
                header,
                opcode,
                segments,
                length,
            },
        ))
    }

    #[inline(always)]
    pub(super) fn record_receive(
        &mut self,
        operation: Operation,
        dto: &DtoArgs<'_>,
    ) -> Option<(&mut T::Qp, WrId)> {
        let (qp, wr_id, length) = (self.qp.as_mut()?, self.receives.next, dto.length() as u32);
        self.receives.record(Wqe::new(operation, dto, length));
        count_dto(&mut self.counters, DCNT_EP_POST_RECV, length);
        Some((qp, wr_id))
    }

    /// Takes back the latest post to one side, which the transport has refused.
    pub(super) fn unrecord(&mut self, side: WqType) -> Option<Wqe> {
        let wqe = match side {
            WqType::Send => self.requests.unrecord()?,
            _ => self.receives.unrecord()?,
        };
        uncount_dto(&mut self.counters, counter_of(wqe.operation), wqe.length);
        Some(wqe)
    }

    /// Ends the request that was `Posted::Done`, which is the only one outstanding. It is read field
    /// by field, for a wider load of what has just been stored would stall.
    #[inline(always)]
    pub(super) fn retire_done(&mut self) -> Option<Retired> {
        let retired = self.retired_request(self.requests.wqes().first()?, DAT_DTO_SUCCESS);
        self.requests.drop_oldest();
        Some(retired)
    }

    /// The same, for one that is suppressed.
    #[inline(always)]
    pub(super) fn forget_done(&mut self) {
        if let Some(&Wqe {
            cookie, operation, ..
        }) = self.requests.wqes().first()
        {
            self.requests.drop_oldest();
            self.requests.note_unreported(cookie, operation);
        }
    }
}
