//! Posting to an endpoint. The common case passes one test; the rest take the careful path.

use super::{Ia, Operation, counters::count_transfer, state::State, work_queue::Post};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::{Posted, Posting, Refusal, Request, Segment, Transport, Work},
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
pub struct Order<'a> {
    pub segments: &'a [Segment],
    pub cookie: u64,
    pub flags: DAT_COMPLETION_FLAGS,
}

impl Order<'_> {
    #[inline(always)]
    pub fn length(&self) -> u64 {
        match self.segments {
            [only] => only.length.into(),
            all => all.iter().map(|segment| u64::from(segment.length)).sum(),
        }
    }

    #[inline(always)]
    fn further_segments(&self) -> &[Segment] {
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
        work: Work,
        order: Order<'_>,
    ) -> Option<Result<()>> {
        let length = order.length();
        let is_easy = order.flags & !EASY_FLAGS == 0
            && length <= self.description.limits.message_size.into()
            && self.eps.get(index)?.requests.is_easy();
        if !is_easy {
            return None;
        }
        let signalled = order.flags & DAT_COMPLETION_SUPPRESS_FLAG == 0;
        Some(self.submit(index, work, order, length as u32, signalled))
    }

    #[inline(never)]
    pub fn post_request(&mut self, index: usize, work: Work, order: Order<'_>) -> Result<()> {
        self.check_work(&work, &order)?;
        check_segment_count(
            order.segments.len(),
            self.eps[index].requests.depth.segments,
        )?;
        let length = self.checked_length(&order)?;
        if self.make_room_for_request(index, order.flags)? {
            let requests = &self.eps[index].requests;
            let signalled = order.flags & DAT_COMPLETION_SUPPRESS_FLAG == 0
                || requests.posts().len() >= requests.easy_limit;
            return self.submit(index, work, order, length, signalled);
        }
        let post = Post::new(
            Operation::of(&work),
            order.segments,
            length,
            order.cookie,
            order.flags,
        );
        self.report_request(index, &post, DAT_DTO_ERR_FLUSHED);
        Ok(())
    }

    fn check_work(&self, work: &Work, order: &Order<'_>) -> Result<()> {
        let limits = &self.description.limits;
        let needs = |has: bool, feature: &str| {
            ensure(has, || {
                let device = &self.description.device_name;
                Error::unsupported(format_args!(
                    "{device} has no {feature}; dapl-tcp and dapl-shm do"
                ))
            })
        };
        match work {
            Work::Send | Work::Write(_) => Ok(()),
            Work::Read(_) => check_segment_count(order.segments.len(), limits.read_segments),
            Work::SendAndInvalidate(_) => needs(limits.send_with_invalidate, "remote invalidation"),
            Work::WriteWithImmediate(..) => needs(limits.immediate_data, "immediate data"),
            Work::FetchAndAdd(remote, _) | Work::CompareAndSwap { remote, .. } => {
                needs(limits.atomics, "atomics")?;
                ensure(order.length() == 8 && remote.address % 8 == 0, || {
                    Error::of(DAT_INVALID_PARAMETER)
                        .because("an atomic needs 8 local bytes and a remote address aligned to 8")
                })
            }
        }
    }

    fn checked_length(&self, order: &Order<'_>) -> Result<u32> {
        let (length, limit) = (order.length(), self.description.limits.message_size);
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
    pub(super) fn posting(
        &self,
        index: usize,
        flags: DAT_COMPLETION_FLAGS,
        signalled: bool,
    ) -> Posting {
        Posting {
            tag: self.eps[index].requests.next,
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
        work: Work,
        order: Order<'_>,
        length: u32,
        signalled: bool,
    ) -> Result<()> {
        let request = Request {
            posting: self.posting(index, order.flags, signalled),
            work,
            segments: order.segments,
            length,
        };
        let operation = Operation::of(&work);
        let ep = &mut self.eps[index];
        let queue = ep
            .queue
            .as_mut()
            .ok_or(Error::bad_state(DAT_INVALID_STATE_EP_PZ))?;
        let post = Post::new(operation, order.segments, length, order.cookie, order.flags);
        // Recorded first, so that little has to be kept across the call to a driver.
        ep.requests.record(post);
        let posted = match self.transport.post_request(queue, request) {
            Ok(posted) => posted,
            Err(refusal) => {
                let (zone, post) = (ep.setup.zone, ep.requests.unrecord());
                return Err(self.post_refused(refusal, zone, post, order.further_segments()));
            }
        };
        count_transfer(&mut ep.counters, counter_of(operation), length);
        if posted == Posted::Done {
            match order.flags & DAT_COMPLETION_SUPPRESS_FLAG {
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
        if let Some(post) = self.eps[index].requests.pop() {
            self.report_request(index, &post, DAT_DTO_SUCCESS);
        }
    }

    /// Posts a receive of one segment. `None` leaves it to `post_receive`.
    #[inline(always)]
    pub fn post_easy_receive(&mut self, index: usize, order: Order<'_>) -> Option<Result<()>> {
        if order.flags & !EASY_FLAGS != 0 || !self.eps.get(index)?.receives.is_easy() {
            return None;
        }
        Some(self.submit_receive(index, order, order.length() as u32))
    }

    #[inline(never)]
    pub fn post_receive(&mut self, index: usize, order: Order<'_>) -> Result<()> {
        let ep = &self.eps[index];
        check_flags(order.flags, ep.setup.attributes.receive_flags)?;
        check_segment_count(order.segments.len(), ep.receives.depth.segments)?;
        let length = u32::try_from(order.length()).map_err(|_| Error::of(DAT_LENGTH_ERROR))?;
        ensure(ep.setup.srq.is_none(), || {
            Error::bad_state(DAT_NO_SUBTYPE)
                .because("the endpoint has an SRQ; post with dat_srq_post_recv")
        })?;
        ensure(ep.setup.receive_evd.is_some(), || {
            Error::bad_state(DAT_INVALID_STATE_EP_EVD_RECV)
        })?;
        ensure(!ep.receives.is_full(), queue_full)?;
        if ep.state == State::Disconnected {
            let post = Post::new(
                Operation::Receive,
                order.segments,
                length,
                order.cookie,
                order.flags,
            );
            self.flush_receive(index, &post);
            return Ok(());
        }
        self.submit_receive(index, order, length)?;
        let ep = &mut self.eps[index];
        if ep.is_modifiable() && order.segments.len() > 1 {
            ep.scattered
                .push((ep.receives.posts().len() - 1, order.segments.into()));
        }
        if ep.soft_watermark.or(ep.hard_watermark).is_some() {
            let held = self.outstanding(index).0;
            self.check_watermarks(index, held);
            self.collect();
        }
        Ok(())
    }

    #[inline(always)]
    fn submit_receive(&mut self, index: usize, order: Order<'_>, length: u32) -> Result<()> {
        let ep = &mut self.eps[index];
        let queue = ep
            .queue
            .as_mut()
            .ok_or(Error::bad_state(DAT_INVALID_STATE_EP_PZ))?;
        let tag = ep.receives.next;
        ep.receives.record(Post::new(
            Operation::Receive,
            order.segments,
            length,
            order.cookie,
            order.flags,
        ));
        if let Err(refusal) = self.transport.post_receive(queue, tag, order.segments) {
            let (zone, post) = (ep.setup.zone, ep.receives.unrecord());
            return Err(self.post_refused(refusal, zone, post, order.further_segments()));
        }
        count_transfer(&mut ep.counters, DCNT_EP_POST_RECV, length);
        if T::POSTS_MAKE_PROGRESS {
            self.collect();
        }
        Ok(())
    }

    #[cold]
    fn post_refused(
        &self,
        refusal: Refusal,
        zone: Option<usize>,
        post: Option<Post>,
        further: &[Segment],
    ) -> Error {
        let Some(post) = post else {
            return Error::of(DAT_INTERNAL_ERROR);
        };
        self.refused(
            refusal,
            zone,
            post.operation,
            &[&[post.first_segment], further].concat(),
        )
    }

    #[cold]
    pub(super) fn refused(
        &self,
        refusal: Refusal,
        zone: Option<usize>,
        operation: Operation,
        segments: &[Segment],
    ) -> Error {
        match refusal {
            Refusal::Driver(libc::ENOMEM) => queue_full(),
            Refusal::Driver(errno) => {
                let action = format!("post the {}", operation.name());
                Error::system(&action, std::io::Error::from_raw_os_error(errno))
            }
            Refusal::BadSegment => segments
                .iter()
                .find_map(|segment| self.check_segment(zone, operation, segment).err())
                .unwrap_or(Error::of(DAT_PROTECTION_VIOLATION)),
        }
    }
}
