//! Posting to an endpoint. The common case passes one test; the rest take the careful path.

use super::{Ia, Operation, counters::count_dto, state::State, work_queue::Wqe};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::{Opcode, PostError, Posted, SendWr, Sge, Transport, WrHeader},
};

const EASY_FLAGS: DAT_COMPLETION_FLAGS = DAT_COMPLETION_SUPPRESS_FLAG
    | DAT_COMPLETION_SOLICITED_WAIT_FLAG
    | DAT_COMPLETION_BARRIER_FENCE_FLAG;
const KNOWN_FLAGS: DAT_COMPLETION_FLAGS = EASY_FLAGS
    | DAT_COMPLETION_UNSIGNALLED_FLAG
    | DAT_COMPLETION_EVD_THRESHOLD_FLAG
    | DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG;
const FENCE_FLAGS: DAT_COMPLETION_FLAGS =
    DAT_COMPLETION_BARRIER_FENCE_FLAG | DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG;

/// What the consumer gives with every post.
#[derive(Clone, Copy)]
pub struct DtoArgs<'a> {
    pub segments: &'a [Sge],
    pub cookie: u64,
    pub flags: DAT_COMPLETION_FLAGS,
}

impl DtoArgs<'_> {
    #[inline(always)]
    pub fn length(&self) -> u64 {
        match self.segments {
            [only] => only.length.into(),
            all => all.iter().map(|segment| u64::from(segment.length)).sum(),
        }
    }

    #[inline(always)]
    fn further_segments(&self) -> &[Sge] {
        match self.segments {
            [] | [_] => &[],
            [_, further @ ..] => further,
        }
    }
}

fn check_flags(flags: DAT_COMPLETION_FLAGS, of_endpoint: DAT_COMPLETION_FLAGS) -> Result<()> {
    let bad = |why: &str| Error::of(DAT_INVALID_PARAMETER).because(why);
    ensure(flags & !KNOWN_FLAGS == 0, || {
        bad("a completion flag is unknown; pass DAT_COMPLETION_* flags")
    })?;
    ensure(
        flags & !of_endpoint & DAT_COMPLETION_UNSIGNALLED_FLAG == 0,
        || bad("the post is UNSIGNALLED and the endpoint is not; create it with that flag"),
    )
}

pub(super) fn check_segment_count(count: usize, limit: u32) -> Result<()> {
    ensure(count <= limit as usize, || {
        Error::bad_argument(2).because(format_args!(
            "{count} segments are more than the queue takes; post at most {limit}"
        ))
    })
}

pub(super) fn queue_full() -> Error {
    Error::exhausted(DAT_RESOURCE_MEMORY)
}

#[inline(always)]
fn counter_of(operation: Operation) -> DAT_EP_COUNTERS {
    match operation {
        Operation::Send => DCNT_EP_POST_SEND,
        Operation::Write => DCNT_EP_POST_WRITE,
        Operation::WriteWithImmediate => DCNT_EP_POST_WRITE_IMM,
        Operation::Read => DCNT_EP_POST_READ,
        Operation::FetchAndAdd => DCNT_EP_POST_FETCH_ADD,
        Operation::CompareAndSwap => DCNT_EP_POST_CMP_SWAP,
        _ => DCNT_EP_POST_RECV,
    }
}

impl<T: Transport> Ia<T> {
    /// Posts a send, write or read of one segment. `None` leaves it to `post_request`.
    #[inline(always)]
    pub fn post_easy_request(
        &mut self,
        index: usize,
        opcode: Opcode,
        dto: DtoArgs<'_>,
    ) -> Option<Result<()>> {
        let length = dto.length();
        let has_credit = dto.flags & !EASY_FLAGS == 0
            && length <= self.description.limits.message_size.into()
            && self.eps.get(index)?.requests.has_credit();
        if !has_credit {
            return None;
        }
        let signalled = dto.flags & DAT_COMPLETION_SUPPRESS_FLAG == 0;
        Some(self.submit(index, opcode, dto, length as u32, signalled))
    }

    #[inline(never)]
    pub fn post_request(&mut self, index: usize, opcode: Opcode, dto: DtoArgs<'_>) -> Result<()> {
        self.check_opcode(&opcode, &dto)?;
        check_segment_count(dto.segments.len(), self.eps[index].requests.depth.segments)?;
        let length = self.checked_length(&dto)?;
        if self.make_room_for_request(index, dto.flags)? {
            let requests = &self.eps[index].requests;
            let signalled = dto.flags & DAT_COMPLETION_SUPPRESS_FLAG == 0
                || requests.wqes().len() >= requests.credits;
            return self.submit(index, opcode, dto, length, signalled);
        }
        let wqe = Wqe::new(
            Operation::of(&opcode),
            dto.segments,
            length,
            dto.cookie,
            dto.flags,
        );
        self.report_request(index, &wqe, DAT_DTO_ERR_FLUSHED);
        Ok(())
    }

    fn check_opcode(&self, opcode: &Opcode, dto: &DtoArgs<'_>) -> Result<()> {
        let limits = &self.description.limits;
        let needs = |has: bool, feature: &str| {
            ensure(has, || {
                let device = &self.description.device_name;
                Error::unsupported(format_args!(
                    "{device} has no {feature}; dapl-tcp and dapl-shm do"
                ))
            })
        };
        match opcode {
            Opcode::Send | Opcode::Write(_) => Ok(()),
            Opcode::Read(_) => check_segment_count(dto.segments.len(), limits.read_segments),
            Opcode::SendAndInvalidate(_) => {
                needs(limits.send_with_invalidate, "remote invalidation")
            }
            Opcode::WriteWithImmediate(..) => needs(limits.immediate_data, "immediate data"),
            Opcode::FetchAndAdd(remote, _) | Opcode::CompareAndSwap { remote, .. } => {
                needs(limits.atomics, "atomics")?;
                ensure(dto.length() == 8 && remote.address % 8 == 0, || {
                    Error::of(DAT_INVALID_PARAMETER)
                        .because("an atomic needs 8 local bytes and a remote address aligned to 8")
                })
            }
        }
    }

    fn checked_length(&self, dto: &DtoArgs<'_>) -> Result<u32> {
        let (length, limit) = (dto.length(), self.description.limits.message_size);
        ensure(length <= limit.into(), || {
            Error::of(DAT_LENGTH_ERROR).because(format_args!(
                "{length} bytes are more than one transfer can move; split it at {limit}"
            ))
        })?;
        Ok(length as u32)
    }

    /// Checks that a request may be posted. `false` means that it is to be flushed instead.
    pub(super) fn make_room_for_request(
        &mut self,
        index: usize,
        flags: DAT_COMPLETION_FLAGS,
    ) -> Result<bool> {
        let ep = &self.eps[index];
        check_flags(flags, ep.setup.attributes.request_flags)?;
        ensure(
            matches!(ep.state, State::Connected | State::Disconnected),
            || ep.refusal(),
        )?;
        let evd = ep
            .setup
            .request_evd
            .ok_or(Error::bad_state(DAT_INVALID_STATE_EP_EVD_REQUEST))?;
        if ep.requests.is_full() {
            self.poll(evd);
        }
        let ep = &self.eps[index];
        ensure(!ep.requests.is_full(), queue_full)?;
        Ok(ep.state == State::Connected)
    }

    #[inline(always)]
    pub(super) fn header(
        &self,
        index: usize,
        flags: DAT_COMPLETION_FLAGS,
        signalled: bool,
    ) -> WrHeader {
        WrHeader {
            wr_id: self.eps[index].requests.next,
            signalled,
            reported: flags & DAT_COMPLETION_SUPPRESS_FLAG == 0,
            solicited: flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG != 0,
            fenced: flags & FENCE_FLAGS != 0,
        }
    }

    #[inline(always)]
    fn submit(
        &mut self,
        index: usize,
        opcode: Opcode,
        dto: DtoArgs<'_>,
        length: u32,
        signalled: bool,
    ) -> Result<()> {
        let request = SendWr {
            header: self.header(index, dto.flags, signalled),
            opcode,
            segments: dto.segments,
            length,
        };
        let operation = Operation::of(&opcode);
        let ep = &mut self.eps[index];
        let qp = ep
            .qp
            .as_mut()
            .ok_or(Error::bad_state(DAT_INVALID_STATE_EP_PZ))?;
        let wqe = Wqe::new(operation, dto.segments, length, dto.cookie, dto.flags);
        // Recorded first, so that little has to be kept across the call to a driver.
        ep.requests.record(wqe);
        let posted = match self.transport.post_send(qp, request) {
            Ok(posted) => posted,
            Err(error) => {
                let (pz, wqe) = (ep.setup.pz, ep.requests.unrecord());
                return Err(self.post_refused(error, pz, wqe, dto.further_segments()));
            }
        };
        count_dto(&mut ep.counters, counter_of(operation), length);
        if posted == Posted::Done {
            match dto.flags & DAT_COMPLETION_SUPPRESS_FLAG {
                0 => self.report_done(index),
                _ => ep.requests.drop_oldest(),
            }
        } else if T::POSTS_MAKE_PROGRESS {
            self.collect();
        }
        Ok(())
    }

    /// Reports the request that was `Posted::Done`, which is the only one outstanding.
    #[inline(never)]
    fn report_done(&mut self, index: usize) {
        if let Some(wqe) = self.eps[index].requests.pop() {
            self.report_request(index, &wqe, DAT_DTO_SUCCESS);
        }
    }

    /// Posts a receive of one segment. `None` leaves it to `post_receive`.
    #[inline(always)]
    pub fn post_easy_receive(&mut self, index: usize, dto: DtoArgs<'_>) -> Option<Result<()>> {
        if dto.flags & !EASY_FLAGS != 0 || !self.eps.get(index)?.receives.has_credit() {
            return None;
        }
        Some(self.submit_receive(index, dto, dto.length() as u32))
    }

    #[inline(never)]
    pub fn post_receive(&mut self, index: usize, dto: DtoArgs<'_>) -> Result<()> {
        let ep = &self.eps[index];
        check_flags(dto.flags, ep.setup.attributes.receive_flags)?;
        check_segment_count(dto.segments.len(), ep.receives.depth.segments)?;
        let length = u32::try_from(dto.length()).map_err(|_| Error::of(DAT_LENGTH_ERROR))?;
        ensure(ep.setup.srq.is_none(), || {
            Error::bad_state(DAT_NO_SUBTYPE)
                .because("the endpoint has an SRQ; post with dat_srq_post_recv")
        })?;
        ensure(ep.setup.receive_evd.is_some(), || {
            Error::bad_state(DAT_INVALID_STATE_EP_EVD_RECV)
        })?;
        ensure(!ep.receives.is_full(), queue_full)?;
        if ep.state == State::Disconnected {
            let wqe = Wqe::new(
                Operation::Receive,
                dto.segments,
                length,
                dto.cookie,
                dto.flags,
            );
            self.flush_receive(index, &wqe);
            return Ok(());
        }
        self.submit_receive(index, dto, length)?;
        let ep = &mut self.eps[index];
        if ep.is_modifiable() && dto.segments.len() > 1 {
            ep.scattered
                .push((ep.receives.wqes().len() - 1, dto.segments.into()));
        }
        if ep.soft_watermark.or(ep.hard_watermark).is_some() {
            let held = self.outstanding(index).0;
            self.check_watermarks(index, held);
            self.collect();
        }
        Ok(())
    }

    #[inline(always)]
    fn submit_receive(&mut self, index: usize, dto: DtoArgs<'_>, length: u32) -> Result<()> {
        let ep = &mut self.eps[index];
        let qp = ep
            .qp
            .as_mut()
            .ok_or(Error::bad_state(DAT_INVALID_STATE_EP_PZ))?;
        let wr_id = ep.receives.next;
        ep.receives.record(Wqe::new(
            Operation::Receive,
            dto.segments,
            length,
            dto.cookie,
            dto.flags,
        ));
        if let Err(error) = self.transport.post_recv(qp, wr_id, dto.segments) {
            let (pz, wqe) = (ep.setup.pz, ep.receives.unrecord());
            return Err(self.post_refused(error, pz, wqe, dto.further_segments()));
        }
        count_dto(&mut ep.counters, DCNT_EP_POST_RECV, length);
        if T::POSTS_MAKE_PROGRESS {
            self.collect();
        }
        Ok(())
    }

    #[cold]
    fn post_refused(
        &self,
        error: PostError,
        pz: Option<usize>,
        wqe: Option<Wqe>,
        further: &[Sge],
    ) -> Error {
        let Some(wqe) = wqe else {
            return Error::of(DAT_INTERNAL_ERROR);
        };
        self.refused(
            error,
            pz,
            wqe.operation,
            &[&[wqe.first_segment], further].concat(),
        )
    }

    #[cold]
    pub(super) fn refused(
        &self,
        error: PostError,
        pz: Option<usize>,
        operation: Operation,
        segments: &[Sge],
    ) -> Error {
        match error {
            PostError::Driver(libc::ENOMEM) => queue_full(),
            PostError::Driver(errno) => {
                let action = format!("post the {}", operation.name());
                Error::system(&action, std::io::Error::from_raw_os_error(errno))
            }
            PostError::BadSegment => segments
                .iter()
                .find_map(|segment| self.check_segment(pz, operation, segment).err())
                .unwrap_or(Error::of(DAT_PROTECTION_VIOLATION)),
        }
    }
}
