//! Posting to an endpoint. A post that has a credit goes straight on; any other is checked first.

use super::{
    DtoFlags, Ep, Ia, Operation,
    state::State,
    work_queue::{WorkQueue, Wqe},
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    table::Direct,
    transport::{Opcode, PostError, Posted, QpType, Sge, Transport, WqType},
};

/// What a post on credit asks for.
#[derive(Clone, Copy)]
pub enum Work {
    /// A send, a write or a read.
    Request(Opcode),
    Receive,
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
    pub(super) fn is_ordinary(&self) -> bool {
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

/// The transport has not taken the latest post to one side of an endpoint.
#[derive(Clone, Copy)]
pub struct Refusal {
    ep: u32,
    side: WqType,
    error: PostError,
}

impl Refusal {
    #[inline(always)]
    fn of<T: Transport>(ep: &Ep<T>, side: WqType, error: PostError) -> Self {
        let ep = ep.handle.index() as u32;
        Self { ep, side, error }
    }
}

fn no_qp() -> Error {
    Error::bad_state(DAT_INVALID_STATE_EP_PZ)
}

impl<T: Transport> Ia<T> {
    /// If not, the post is left to `post_request_slow` or `post_receive_slow`.
    #[inline(always)]
    pub fn has_credit(&mut self, ep: Direct<Ep<T>>, work: Work, dto: &DtoArgs<'_>) -> bool {
        let (ep, limit) = (self.eps.reach(ep), self.description.limits.message_size);
        let has_credit = match work {
            Work::Request(opcode) => {
                ep.takes_plainly(opcode, dto, limit) && ep.requests.has_credit()
            }
            Work::Receive => dto.is_ordinary() && dto.length() != 0 && ep.receives.has_credit(),
        };
        has_credit && ep.qp.is_some()
    }

    /// It `has_credit`. After an error `take_refusal` must follow.
    #[inline(always)]
    pub fn post(&mut self, ep: Direct<Ep<T>>, work: Work, dto: DtoArgs<'_>) -> Result<(), Refusal> {
        let ep = self.eps.reach(ep);
        match work {
            Work::Request(opcode) => {
                let Some((qp, request)) = ep.record_request(opcode, dto, false) else {
                    return Ok(());
                };
                let posted = self.transport.post_plain_send(qp, request);
                match posted.map_err(|error| Refusal::of(ep, WqType::Send, error))? {
                    Posted::Queued => self.collect_after_post(),
                    Posted::Done if dto.flags.contains(DtoFlags::SUPPRESS) => ep.forget_done(),
                    Posted::Done => {
                        if let Some(retired) = ep.retire_done() {
                            self.deliver_dto(retired);
                        }
                    }
                }
            }
            Work::Receive => {
                let Some((qp, wr_id)) = ep.record_receive(Operation::Receive, &dto) else {
                    return Ok(());
                };
                let posted = self.transport.post_plain_recv(qp, wr_id, dto.segments);
                posted.map_err(|error| Refusal::of(ep, WqType::Recv, error))?;
                self.collect_after_post();
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn collect_after_post(&mut self) {
        if T::POSTS_MAKE_PROGRESS {
            self.collect();
        }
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
        let ep = &mut self.eps[index];
        let is_half_full = ep.requests.is_half_full();
        let (qp, request) = ep
            .record_request(opcode, dto, is_half_full)
            .ok_or_else(no_qp)?;
        match self.transport.post_send(qp, request) {
            Ok(Posted::Queued) => self.collect_after_post(),
            Ok(Posted::Done) => self.report_done(index),
            Err(error) => {
                let refusal = Refusal::of(ep, WqType::Send, error);
                self.take_refusal(refusal, dto.further_segments())?;
            }
        }
        if let Some(sizes) = &mut self.ledger.sizes {
            sizes.count(length);
        }
        Ok(())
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

    /// Reports the request that was `Posted::Done`, which is the only one outstanding.
    #[inline(never)]
    fn report_done(&mut self, index: usize) {
        if let Some(wqe) = self.eps[index].requests.pop() {
            self.report_request(index, &wqe, DAT_DTO_SUCCESS);
        }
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
        let (operation, ep) = (ep.receive_operation(), &mut self.eps[index]);
        let (qp, wr_id) = ep.record_receive(operation, &dto).ok_or_else(no_qp)?;
        if let Err(error) = self.transport.post_recv(qp, wr_id, dto.segments) {
            let refusal = Refusal::of(ep, WqType::Recv, error);
            self.take_refusal(refusal, dto.further_segments())?;
        }
        self.collect_after_post();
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

    /// Takes the post back, unless its connection has just ended and it is about to be flushed.
    /// `further` are its segments after the first.
    #[cold]
    pub fn take_refusal(&mut self, refusal: Refusal, further: &[Sge]) -> Result<()> {
        let (ep, Refusal { side, error, .. }) = (&mut self.eps[refusal.ep as usize], refusal);
        if (ep.qp.as_mut()).is_some_and(|qp| self.transport.excuses(qp, side, error)) {
            return Ok(());
        }
        let (pz, wqe) = (ep.setup.pz, ep.unrecord(side));
        let wqe = wqe.ok_or(Error::of(DAT_INTERNAL_ERROR))?;
        let segments = [&[wqe.first_segment], further].concat();
        Err(self.refused(error, pz, wqe.operation, &segments))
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
