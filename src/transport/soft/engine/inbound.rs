//! Checking and placing what a peer sends. Nothing that it says is trusted.

use super::{
    Common, Deferred, Outbound, Receives, Staging,
    control::{self, AtomicRequest, AtomicResponse, Immediate, ReadRequest, decode},
    outbound::READ_SINK,
    receipt_in, resolve,
    responses::Response,
};
use crate::{
    abi::*,
    transport::{
        Access, RecvOpcode, Remote, Wc,
        soft::{
            message::{CloseReason, Frame, Op, Sink, TerminateCode},
            span::{Span, scatter},
        },
    },
};

/// How far the peer's messages have got. A response may come between the frames of a send.
pub struct InboundState {
    /// The peer has sent a frame.
    pub has_begun: bool,
    /// We are closing, so a send that finds no receive is dropped and holds nothing up.
    pub is_closing: bool,
    /// Takes the place of receives on a link that carries datagrams.
    pub staging: Option<Box<Staging>>,
    dropping: bool,
    send_offset: u32,
    response_offset: u32,
    mid_write: bool,
    /// Of the latest write, which immediate data reports.
    write_length: u32,
    control: [u8; control::LONGEST],
}

impl Default for InboundState {
    fn default() -> Self {
        Self {
            has_begun: false,
            is_closing: false,
            staging: None,
            dropping: false,
            send_offset: 0,
            response_offset: 0,
            mid_write: false,
            write_length: 0,
            control: [0; _],
        }
    }
}

pub struct Inbound<'a> {
    pub progress: &'a mut InboundState,
    pub receives: &'a mut Receives,
    pub srq: Option<usize>,
    pub outbound: &'a mut Outbound,
    pub common: &'a mut Common,
    /// For `Wc::qp_num`.
    pub qp_num: u32,
}

impl Sink for Inbound<'_> {
    /// The cold calls get copies, so that a small send or write stays in registers.
    #[inline(always)]
    fn target(
        &mut self,
        frame: &Frame,
        done: u32,
        mut each: impl FnMut(Span),
    ) -> Result<(), CloseReason> {
        self.progress.has_begun = true;
        match frame.op {
            Op::Write => {
                each(self.target_of_write(frame)?.split(done as usize).1);
                Ok(())
            }
            Op::Send | Op::SendAndInvalidate => self.target_of_send(frame, done, each),
            Op::ReadResponse if receipt_in(frame).is_some() => Ok(()),
            Op::ReadResponse => self.target_of_response(&{ *frame }, done, each),
            _ => self.target_of_control(&{ *frame }, done, each),
        }
    }

    #[inline(always)]
    fn complete(&mut self, frame: &Frame) -> Result<(), CloseReason> {
        let progress = &mut *self.progress;
        self.common.messages += 1;
        match frame.op {
            Op::Write => {
                let before = if progress.mid_write {
                    progress.write_length
                } else {
                    0
                };
                progress.write_length = before.wrapping_add(frame.length);
                progress.mid_write = !frame.last;
            }
            Op::Send | Op::SendAndInvalidate if !frame.last => progress.send_offset += frame.length,
            Op::Send => {
                let length = std::mem::take(&mut progress.send_offset) + frame.length;
                self.deliver(frame, length, RecvOpcode::Send);
            }
            _ => return self.complete_other(&{ *frame }),
        }
        Ok(())
    }
}

impl Inbound<'_> {
    /// All that the write is known to reach is checked, so a bad one changes nothing.
    #[inline(always)]
    fn target_of_write(&self, frame: &Frame) -> Result<Span, TerminateCode> {
        let place = Remote {
            address: frame.address,
            key: frame.key,
        };
        let (memory, scope) = (self.common.shared_segment.memory(), self.outbound.scope);
        let all = memory.span(place, frame.reach, scope, Access::REMOTE_WRITE)?;
        Ok(all.split(frame.length as usize).0)
    }

    /// Makes sure of a receive for the message that is beginning, unless it is to be dropped.
    #[cold]
    fn find_receive(&mut self) -> Result<(), CloseReason> {
        if let Some(srq) = self.srq.filter(|_| !self.progress.dropping) {
            let srq = &mut self.common.srqs[srq];
            if srq.hand_over(self.receives) {
                self.common
                    .deferred
                    .push(Deferred::LowWatermark(srq.context));
            }
        }
        if self.receives.oldest().is_none() {
            self.progress.dropping = self.progress.is_closing || self.progress.staging.is_some();
            return if self.progress.dropping {
                Ok(())
            } else {
                Err(CloseReason::Stalled)
            };
        }
        Ok(())
    }

    #[inline(always)]
    fn target_of_send(
        &mut self,
        frame: &Frame,
        done: u32,
        mut each: impl FnMut(Span),
    ) -> Result<(), CloseReason> {
        let offset = self.progress.send_offset;
        let Some(end) = offset
            .checked_add(frame.reach)
            .filter(|_| frame.address == u64::from(offset))
        else {
            return Err(TerminateCode::OFFSET.into());
        };
        if self.receives.oldest().is_none() {
            self.find_receive()?;
        }
        let Some((receive, segments)) = self.receives.oldest().filter(|_| !self.progress.dropping)
        else {
            if let Some(staging) = &mut self.progress.staging {
                each(staging.target(&{ *frame }, done)?);
            }
            return Ok(());
        };
        if end > receive.capacity {
            return self.fail_receive(DAT_DTO_ERR_LOCAL_LENGTH, TerminateCode::TOO_LONG);
        }
        let permit = (self.receives.scope, Access::LOCAL_WRITE);
        match resolve(
            self.common.shared_segment.memory(),
            permit,
            segments,
            (offset + done, frame.length - done),
            each,
        ) {
            Ok(()) => Ok(()),
            Err(_) => self.fail_receive(DAT_DTO_ERR_LOCAL_PROTECTION, TerminateCode::LOCAL_FAULT),
        }
    }

    #[cold]
    fn fail_receive(
        &mut self,
        status: DAT_DTO_COMPLETION_STATUS,
        code: TerminateCode,
    ) -> Result<(), CloseReason> {
        if let Some(wr_id) = self.receives.pop() {
            self.common.wcs.push(Wc {
                qp_num: self.qp_num,
                ..Wc::new(wr_id, status)
            });
        }
        Err(code.into())
    }

    /// Once one message has been dropped so are the rest, for what is received has no gaps.
    #[inline(always)]
    fn deliver(&mut self, frame: &Frame, length: u32, opcode: RecvOpcode) {
        if !self.progress.dropping
            && let Some(wr_id) = self.receives.pop()
        {
            let (solicited, qp_num) = (frame.solicited, self.qp_num);
            self.common.wcs.push(Wc {
                wr_id,
                status: DAT_DTO_SUCCESS,
                length,
                opcode,
                solicited,
                qp_num,
            });
        } else if opcode == RecvOpcode::Send
            && let Some(staging) = &mut self.progress.staging
        {
            staging.deliver(length, frame.solicited, self.qp_num as usize, self.common);
        }
    }

    #[inline(never)]
    fn target_of_response(
        &mut self,
        frame: &Frame,
        done: u32,
        each: impl FnMut(Span),
    ) -> Result<(), CloseReason> {
        let offset = self.progress.response_offset;
        let asked = self
            .outbound
            .asked()
            .filter(|asked| asked.is_read)
            .ok_or(TerminateCode::OPCODE)?;
        let left = asked.length - offset;
        let is_in_place =
            asked.length == 0 || frame.key == READ_SINK.key && frame.address == u64::from(offset);
        if !is_in_place || frame.length > left || frame.last && frame.length != left {
            return self.fail_response(DAT_DTO_ERR_BAD_RESPONSE, TerminateCode::BOUNDS);
        }
        let permit = (self.outbound.scope, Access::LOCAL_WRITE);
        match resolve(
            self.common.shared_segment.memory(),
            permit,
            asked.segments,
            (offset + done, frame.length - done),
            each,
        ) {
            Ok(()) => Ok(()),
            Err(_) => self.fail_response(DAT_DTO_ERR_LOCAL_PROTECTION, TerminateCode::LOCAL_FAULT),
        }
    }

    #[cold]
    fn fail_response(
        &mut self,
        status: DAT_DTO_COMPLETION_STATUS,
        code: TerminateCode,
    ) -> Result<(), CloseReason> {
        self.outbound.answered(status, self.common);
        Err(code.into())
    }

    #[inline(never)]
    fn target_of_control(
        &mut self,
        frame: &Frame,
        done: u32,
        mut each: impl FnMut(Span),
    ) -> Result<(), CloseReason> {
        let length = frame.length as usize;
        let has_right_length = match frame.op {
            Op::ReadRequest => length == size_of::<ReadRequest>(),
            Op::AtomicRequest => length == size_of::<AtomicRequest>(),
            Op::AtomicResponse => length == size_of::<AtomicResponse>(),
            Op::Immediate => length == size_of::<Immediate>() && self.progress.send_offset == 0,
            _ => (2..=control::LONGEST).contains(&length),
        };
        if !has_right_length || !frame.last || frame.address != 0 {
            return Err(TerminateCode::MALFORMED.into());
        }
        if frame.op == Op::Immediate && self.receives.oldest().is_none() {
            self.find_receive()?;
        }
        let rest = &mut self.progress.control[done as usize..length];
        // SAFETY: the link fills the span before it calls us again, and we outlive that.
        each(unsafe { Span::new(rest.as_mut_ptr().expose_provenance(), rest.len()) });
        Ok(())
    }

    #[inline(never)]
    fn complete_other(&mut self, frame: &Frame) -> Result<(), CloseReason> {
        let control = self.progress.control;
        let (memory, scope) = (self.common.shared_segment.memory(), self.outbound.scope);
        match frame.op {
            _ if let Some(number) = receipt_in(frame) => self.outbound.receipts.note(number),
            Op::ReadResponse if frame.last => {
                self.progress.response_offset = 0;
                self.outbound.answered(DAT_DTO_SUCCESS, self.common);
            }
            Op::ReadResponse => self.progress.response_offset += frame.length,
            Op::ReadRequest => {
                let read: ReadRequest = decode(&control);
                memory.span(
                    read.source.into(),
                    read.length.get(),
                    scope,
                    Access::REMOTE_READ,
                )?;
                self.outbound.responses.push(Response::Read(read))?;
            }
            Op::AtomicRequest => {
                let request = Some(decode(&control)).filter(AtomicRequest::is_known);
                let request = request.ok_or(TerminateCode::OPCODE)?;
                let word = memory.span(request.target.into(), 8, scope, Access::REMOTE_ATOMIC)?;
                let original = word
                    .update_word(|old| request.apply(old))
                    .ok_or(TerminateCode::BOUNDS)?;
                let (id, original) = (request.id, original.into());
                self.outbound
                    .responses
                    .push(Response::Atomic(AtomicResponse { id, original }))?;
            }
            Op::AtomicResponse => self.complete_atomic(decode(&control))?,
            Op::Immediate => {
                let [data, _]: Immediate = decode(&control);
                let length = std::mem::take(&mut self.progress.write_length);
                self.deliver(frame, length, RecvOpcode::WriteWithImmediate(data));
            }
            Op::SendAndInvalidate => {
                let length = std::mem::take(&mut self.progress.send_offset) + frame.length;
                if !memory.is_window(frame.key, scope) {
                    return Err(TerminateCode::CANNOT_INVALIDATE.into());
                }
                self.common.shared_segment.keys().suspend(frame.key);
                self.common.deferred.push(Deferred::Revoke(frame.key));
                self.deliver(frame, length, RecvOpcode::Invalidated(frame.key));
            }
            _ => {
                let code = u16::from_be(decode(&control));
                return Err(CloseReason::Told(TerminateCode(code)));
            }
        }
        Ok(())
    }

    fn complete_atomic(&mut self, response: AtomicResponse) -> Result<(), CloseReason> {
        let (id, original) = (response.id.get(), response.original.get().to_ne_bytes());
        let asked = self
            .outbound
            .asked()
            .filter(|asked| !asked.is_read && asked.id == id);
        let segments = asked.ok_or(TerminateCode::OPCODE)?.segments;
        // SAFETY: `original` outlives the copy.
        let fill = scatter(unsafe { Span::reading(&original) }, false);
        let permit = (self.outbound.scope, Access::LOCAL_WRITE);
        if resolve(
            self.common.shared_segment.memory(),
            permit,
            segments,
            (0, 8),
            fill,
        )
        .is_err()
        {
            return self.fail_response(DAT_DTO_ERR_LOCAL_PROTECTION, TerminateCode::LOCAL_FAULT);
        }
        self.outbound.answered(DAT_DTO_SUCCESS, self.common);
        Ok(())
    }
}
