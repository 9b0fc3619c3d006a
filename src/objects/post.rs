//! Posting to an endpoint. A post that has a credit goes straight on; any other is checked first.

use super::{
    Ia, Operation,
    counters::count_dto,
    state::State,
    work_queue::{WorkQueue, Wqe},
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::{Opcode, PostError, Posted, QpType, SendFlags, SendWr, Sge, Transport, WrHeader},
};
use bitflags::bitflags;

bitflags! {
    /// `DAT_COMPLETION_FLAGS`, with whatever unknown bits the consumer has set.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct DtoFlags: DAT_COMPLETION_FLAGS {
        const SUPPRESS = DAT_COMPLETION_SUPPRESS_FLAG;
        const SOLICITED_WAIT = DAT_COMPLETION_SOLICITED_WAIT_FLAG;
        const UNSIGNALLED = DAT_COMPLETION_UNSIGNALLED_FLAG;
        const BARRIER_FENCE = DAT_COMPLETION_BARRIER_FENCE_FLAG;
        const EVD_THRESHOLD = DAT_COMPLETION_EVD_THRESHOLD_FLAG;
        const LMR_INVALIDATE_FENCE = DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG;
    }
}

impl DtoFlags {
    /// Those that any endpoint takes.
    const ORDINARY: Self = Self::SUPPRESS
        .union(Self::SOLICITED_WAIT)
        .union(Self::BARRIER_FENCE);

    /// By table, which saves a post ten instructions.
    #[inline(always)]
    fn for_wr(self) -> SendFlags {
        const TABLE: [SendFlags; 64] = {
            let (mut table, mut bits) = ([SendFlags::empty(); 64], 0);
            while bits < table.len() {
                table[bits] = DtoFlags::from_bits_retain(bits as u32).translate();
                bits += 1;
            }
            table
        };
        TABLE[(self & Self::all()).bits() as usize]
    }

    const fn translate(self) -> SendFlags {
        let fences = Self::BARRIER_FENCE.union(Self::LMR_INVALIDATE_FENCE);
        let reported = SendFlags::SIGNALED.union(SendFlags::REPORTED);
        only_if(!self.contains(Self::SUPPRESS), reported)
            .union(only_if(
                self.contains(Self::SOLICITED_WAIT),
                SendFlags::SOLICITED,
            ))
            .union(only_if(self.intersects(fences), SendFlags::FENCE))
    }

    fn check(self, of_endpoint: Self) -> Result<()> {
        let bad = |why: &str| Error::of(DAT_INVALID_PARAMETER).because(why);
        ensure(Self::all().contains(self), || {
            bad("a completion flag is unknown; pass DAT_COMPLETION_* flags")
        })?;
        ensure(of_endpoint.contains(self & Self::UNSIGNALLED), || {
            bad("the post is UNSIGNALLED and the endpoint is not; create it with that flag")
        })
    }
}

#[inline(always)]
const fn only_if(is_wanted: bool, flags: SendFlags) -> SendFlags {
    if is_wanted { flags } else { SendFlags::empty() }
}

/// What the consumer gives with every post.
#[derive(Clone, Copy)]
pub struct DtoArgs<'a> {
    pub segments: &'a [Sge],
    pub cookie: u64,
    pub flags: DtoFlags,
}

impl DtoArgs<'_> {
    #[inline(always)]
    pub fn length(&self) -> u64 {
        match self.segments {
            [only] => only.length.into(),
            all => all.iter().map(|segment| u64::from(segment.length)).sum(),
        }
    }

    /// Whether a credit is all that it needs.
    #[inline(always)]
    fn is_ordinary(&self) -> bool {
        self.segments.len() == 1 && DtoFlags::ORDINARY.contains(self.flags)
    }

    #[inline(always)]
    fn further_segments(&self) -> &[Sge] {
        match self.segments {
            [] | [_] => &[],
            [_, further @ ..] => further,
        }
    }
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
        Operation::SendDatagram => DCNT_EP_POST_SEND_UD,
        Operation::Write => DCNT_EP_POST_WRITE,
        Operation::WriteWithImmediate => DCNT_EP_POST_WRITE_IMM,
        Operation::Read => DCNT_EP_POST_READ,
        Operation::FetchAndAdd => DCNT_EP_POST_FETCH_ADD,
        Operation::CompareAndSwap => DCNT_EP_POST_CMP_SWAP,
        _ => DCNT_EP_POST_RECV,
    }
}

impl<T: Transport> Ia<T> {
    /// Posts a send, a write or a read on credit. `None` leaves it to `post_request_slow`.
    #[inline(always)]
    pub fn post_request(
        &mut self,
        index: usize,
        opcode: Opcode,
        dto: DtoArgs<'_>,
    ) -> Option<Result<()>> {
        let length = dto.length();
        if !dto.is_ordinary()
            || length > self.description.limits.message_size.into()
            || !self.eps.get(index)?.requests.has_credit()
            || matches!(opcode, Opcode::Read(_)) && self.eps[index].reads.outbound == 0
        {
            return None;
        }
        Some(self.submit_request(index, opcode, dto, length as u32, false))
    }

    #[inline(never)]
    pub fn post_request_slow(
        &mut self,
        index: usize,
        opcode: Opcode,
        dto: DtoArgs<'_>,
    ) -> Result<()> {
        let depth = self.eps[index].requests.depth;
        self.check_opcode(index, &opcode, &dto)?;
        check_segment_count(dto.segments.len(), depth.segments)?;
        let length = self.checked_length(&dto)?;
        if !self.make_room_for_request(index, dto.flags)? {
            let wqe = Wqe::new(Operation::of(&opcode), &dto, length);
            self.report_request(index, &wqe, DAT_DTO_ERR_FLUSHED);
            return Ok(());
        }
        let requests = &self.eps[index].requests;
        let is_half_full = requests.wqes().len() >= depth.posts as usize / 2;
        self.submit_request(index, opcode, dto, length, is_half_full)
    }

    fn check_opcode(&self, index: usize, opcode: &Opcode, dto: &DtoArgs<'_>) -> Result<()> {
        let needed = match opcode {
            Opcode::Datagram(_) => QpType::Ud,
            _ => QpType::Rc,
        };
        self.ensure_service(index, needed)?;
        let limits = &self.description.limits;
        let needs = |has: bool, feature: &str| {
            ensure(has, || {
                let device = &self.description.device_name;
                Error::unsupported(format_args!(
                    "{device} has no {feature}; dapl-tcp and dapl-shm do"
                ))
            })
        };
        let ep = &self.eps[index];
        let may_read = || {
            ensure(
                ep.state != State::Connected || ep.reads.outbound != 0,
                || {
                    Error::of(DAT_INVALID_PARAMETER).because(
                    "the peer takes no reads or atomics; raise max_rdma_read_in on its endpoint",
                )
                },
            )
        };
        match opcode {
            Opcode::Send | Opcode::Write(_) => Ok(()),
            Opcode::Datagram(to) => self.check_datagram(index, *to, dto.length()),
            Opcode::Read(_) => may_read().and(check_segment_count(
                dto.segments.len(),
                limits.read_segments,
            )),
            Opcode::SendAndInvalidate(_) => {
                needs(limits.send_with_invalidate, "remote invalidation")
            }
            Opcode::WriteWithImmediate(..) => needs(limits.immediate_data, "immediate data"),
            Opcode::FetchAndAdd(remote, _) | Opcode::CompareAndSwap { remote, .. } => {
                needs(limits.atomics, "atomics")?;
                may_read()?;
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
    pub(super) fn make_room_for_request(&mut self, index: usize, flags: DtoFlags) -> Result<bool> {
        let ep = &self.eps[index];
        flags.check(ep.setup.attributes.request_flags)?;
        ensure(
            matches!(ep.state, State::Connected | State::Disconnected)
                || ep.qp_type() == QpType::Ud,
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
        ensure(!ep.requests.is_full(), || {
            self.no_room(&ep.requests, ep.asked_posts[0], "requests")
        })?;
        Ok(ep.state == State::Connected || ep.qp_type() == QpType::Ud)
    }

    /// A full queue is routine, unless the consumer had `asked` for a deeper one.
    #[cold]
    fn no_room(&self, queue: &WorkQueue, asked: u32, posts: &str) -> Error {
        let (device, depth) = (&self.description.device_name, queue.depth.posts);
        match depth < asked {
            true => queue_full().because(format_args!(
                "{device} holds {depth} {posts} for an endpoint, not the {asked} that it was \
                 created with; keep fewer outstanding"
            )),
            false => queue_full(),
        }
    }

    /// For the next request, which may have to be signalled whatever its `flags` say.
    #[inline(always)]
    pub(super) fn header(&self, index: usize, flags: DtoFlags, must_signal: bool) -> WrHeader {
        WrHeader {
            wr_id: self.eps[index].requests.next,
            flags: flags.for_wr() | only_if(must_signal, SendFlags::SIGNALED),
        }
    }

    #[inline(always)]
    fn submit_request(
        &mut self,
        index: usize,
        opcode: Opcode,
        dto: DtoArgs<'_>,
        length: u32,
        must_signal: bool,
    ) -> Result<()> {
        let request = SendWr {
            header: self.header(index, dto.flags, must_signal),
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
        let wqe = Wqe::new(operation, &dto, length);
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
            match dto.flags.contains(DtoFlags::SUPPRESS) {
                true => {
                    ep.requests.drop_oldest();
                    ep.requests.note_unreported(&wqe);
                }
                false => self.report_done(index),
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

    /// Posts on credit. `None` leaves it to `post_receive_slow`.
    #[inline(always)]
    pub fn post_receive(&mut self, index: usize, dto: DtoArgs<'_>) -> Option<Result<()>> {
        if !dto.is_ordinary() || !self.eps.get(index)?.receives.has_credit() {
            return None;
        }
        Some(self.submit_receive(index, Operation::Receive, dto, dto.length() as u32))
    }

    #[inline(never)]
    pub fn post_receive_slow(&mut self, index: usize, dto: DtoArgs<'_>) -> Result<()> {
        let ep = &self.eps[index];
        dto.flags.check(ep.setup.attributes.receive_flags)?;
        check_segment_count(dto.segments.len(), ep.receives.depth.segments)?;
        let length = u32::try_from(dto.length()).map_err(|_| Error::of(DAT_LENGTH_ERROR))?;
        ensure(ep.setup.srq.is_none(), || {
            Error::bad_state(DAT_NO_SUBTYPE)
                .because("the endpoint has an SRQ; post with dat_srq_post_recv")
        })?;
        ensure(ep.setup.receive_evd.is_some(), || {
            Error::bad_state(DAT_INVALID_STATE_EP_EVD_RECV)
        })?;
        ensure(!ep.receives.is_full(), || {
            self.no_room(&ep.receives, ep.asked_posts[1], "receives")
        })?;
        if ep.state == State::Disconnected {
            let wqe = Wqe::new(Operation::Receive, &dto, length);
            self.flush_receive(index, &wqe);
            return Ok(());
        }
        self.submit_receive(index, ep.receive_operation(), dto, length)?;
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
    fn submit_receive(
        &mut self,
        index: usize,
        operation: Operation,
        dto: DtoArgs<'_>,
        length: u32,
    ) -> Result<()> {
        let ep = &mut self.eps[index];
        let qp = ep
            .qp
            .as_mut()
            .ok_or(Error::bad_state(DAT_INVALID_STATE_EP_PZ))?;
        let wr_id = ep.receives.next;
        ep.receives.record(Wqe::new(operation, &dto, length));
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
            PostError::Driver(libc::EINVAL)
                if matches!(
                    operation,
                    Operation::FetchAndAdd | Operation::CompareAndSwap
                ) && segments.iter().any(|segment| segment.address % 8 != 0) =>
            {
                Error::of(DAT_INVALID_PARAMETER).because(format_args!(
                    "{} refuses an atomic whose local buffer is not aligned; align it to 8",
                    self.description.device_name
                ))
            }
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
