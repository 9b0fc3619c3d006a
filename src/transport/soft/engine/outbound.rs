//! A connection's requests, and their turns on the link with its responses.
//!
//! Segments are resolved each time that they are used, so freed memory is never touched.

use super::{
    Common,
    control::{AtomicRequest, ReadRequest},
    receipts::Receipts,
    rendezvous::Rendezvous,
    resolve,
    responses::{READ_DEPTH, Responses},
    send_control,
};
use crate::{
    abi::*,
    fifo::Fifo,
    transport::{
        Access, Depth, Opcode, PostError, Posted, Remote, SendFlags, SendWr, Sge, Wc, WqType,
        WrHeader, WrId,
        soft::{
            keys::Scope,
            link::Link,
            message::{CloseReason, Frame, NOWHERE, Op, Sent, TerminateCode},
            span::{Span, Spans},
        },
    },
};
use zerocopy::IntoBytes;

/// Responses come in the order of their requests, so every read can name the same sink.
pub const READ_SINK: Remote = Remote {
    address: 0,
    key: 0x100,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaits {
    Nothing,
    Response,
    /// The peer's passing this mark.
    Mark(u64),
    Receipt(u64),
}

#[derive(Clone, Copy)]
struct Pending {
    header: WrHeader,
    /// `None` for a bind, which only keeps its place in the order.
    opcode: Option<Opcode>,
    length: u32,
    /// Counted from the first segment ever queued.
    first_segment: usize,
    segments: usize,
    awaits: Awaits,
}

/// The request that the next response must be for.
pub struct Asked<'a> {
    pub is_read: bool,
    pub id: u32,
    pub length: u32,
    pub segments: &'a [Sge],
}

pub struct Outbound {
    pub scope: Scope,
    /// The passive side may not speak before the active side is ready.
    pub may_send: bool,
    pub read_depth: u16,
    /// Something has left that the peer may not have taken yet.
    pub has_sent: bool,
    requests: Fifo<Pending>,
    segments: Fifo<Sge>,
    segments_retired: usize,
    /// How many of `requests` have left.
    sent: usize,
    /// The link is in the middle of the next request, so no response may go first.
    mid_request: bool,
    /// The next request is a write with immediate, whose write has left.
    immediate_is_next: bool,
    reads_in_flight: u16,
    /// No request that the consumer will see complete has followed the latest write.
    has_written: bool,
    pub receipts: Receipts,
    pub responses: Responses,
    pub rendezvous: Rendezvous,
}

impl Outbound {
    pub fn new(scope: Scope, depth: Depth) -> Self {
        let segments = depth.posts as usize * depth.segments as usize;
        Self {
            scope,
            may_send: false,
            read_depth: 0,
            has_sent: false,
            requests: Fifo::new(Self::most_pending(depth)),
            segments: Fifo::new(segments),
            segments_retired: 0,
            sent: 0,
            mid_request: false,
            immediate_is_next: false,
            reads_in_flight: 0,
            has_written: false,
            receipts: Receipts::default(),
            responses: Responses::new(),
            rendezvous: Rendezvous::new(depth.posts as usize + usize::from(READ_DEPTH)),
        }
    }

    /// Our own requests count too: one for each write and send that follow each other, and a last.
    pub fn most_pending(depth: Depth) -> usize {
        depth.posts as usize * 3 / 2 + 2
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.requests.is_empty() && self.responses.is_empty()
    }

    pub fn has_unsent(&self) -> bool {
        self.sent < self.requests.len() || !self.responses.is_empty()
    }

    pub fn has_consumer_requests(&self) -> bool {
        let mut requests = self.requests.as_slice().iter();
        requests.any(|request| request.header.wr_id.wq_type() == WqType::Send)
    }

    /// With nothing ahead of it, a send or a write of one segment leaves here, and usually finishes.
    /// After `Queued`, `transmit` must be called.
    #[inline(always)]
    pub fn post(
        &mut self,
        link: &mut impl Link,
        common: &Common,
        request: SendWr<'_>,
    ) -> Result<Posted, PostError> {
        let (memory, access) = (
            common.shared_segment.memory(),
            local_access(&request.opcode),
        );
        let check = |&segment| memory.segment(segment, self.scope, access);
        let mut span = None;
        for segment in request.segments {
            span = Some(check(segment).map_err(|_| PostError::BadSegment)?);
        }
        self.has_sent = true;
        match (
            is_write(&request.opcode),
            request.header.has(SendFlags::REPORTED),
        ) {
            (true, reported) => self.has_written = !reported,
            (false, true) if self.has_written => self.confirm_writes(link, asks(&request.opcode)),
            _ => {}
        }
        let mut outcome = None;
        if let (Opcode::Send | Opcode::Write(_), Some(span), [_]) =
            (request.opcode, span, request.segments)
            && self.is_idle()
            && self.may_send
            && common.wcs.is_empty()
        {
            let (header, opcode) = (request.header, request.opcode);
            match self
                .send_wr(link, header, opcode, request.length, &[span])
                .0
            {
                Sent::Done if !is_awaited(&request.opcode, request.header) => {
                    return Ok(Posted::Done);
                }
                sent => outcome = Some(sent),
            }
        }
        let SendWr {
            header,
            opcode,
            segments,
            length,
        } = request;
        self.enqueue(header, Some(opcode), segments, length);
        if let Some(sent) = outcome {
            self.note_sent(link, sent, false);
        }
        Ok(Posted::Queued)
    }

    #[inline(always)]
    pub fn enqueue(
        &mut self,
        header: WrHeader,
        opcode: Option<Opcode>,
        segments: &[Sge],
        length: u32,
    ) {
        self.requests.push(Pending {
            header,
            opcode,
            length,
            first_segment: self.segments_retired + self.segments.len(),
            segments: segments.len(),
            awaits: Awaits::Nothing,
        });
        self.segments.extend(segments);
    }

    /// Queues an empty read or write, of which neither consumer learns.
    pub fn enqueue_own(&mut self, opcode: Opcode) {
        self.enqueue(OWN, Some(opcode), &[], 0);
    }

    /// To be called before a request that the consumer will see complete, and that is no write.
    /// Its completion implies the writes before it, so unless it `asks` it must wait for them.
    #[cold]
    pub fn confirm_writes(&mut self, link: &mut impl Link, asks: bool) {
        let are_placed =
            !self.has_unsent() && link.mark().is_some_and(|mark| link.has_passed(mark));
        if std::mem::take(&mut self.has_written) && !asks && !are_placed {
            let header = WrHeader {
                flags: SendFlags::REPORTED,
                ..OWN
            };
            self.enqueue(header, Some(Opcode::Write(NOWHERE)), &[], 0);
        }
    }

    /// For the next request.
    fn is_awaited(&self, request: &Pending) -> bool {
        !self.immediate_is_next
            && (request.opcode).is_some_and(|opcode| is_awaited(&opcode, request.header))
    }

    /// The peer would take one more read.
    fn may_ask(&self) -> bool {
        self.reads_in_flight + self.receipts.in_flight() < self.read_depth.max(1)
    }

    fn segments_of(&self, request: &Pending) -> &[Sge] {
        &self.segments.as_slice()[request.first_segment - self.segments_retired..]
            [..request.segments]
    }

    /// Sends all that the link will take, and completes all that has finished.
    pub fn transmit(
        &mut self,
        link: &mut impl Link,
        common: &mut Common,
    ) -> Result<(), CloseReason> {
        let mut moving = self.may_send;
        while moving {
            moving = match self.responses.is_empty() || self.mid_request {
                true => self.send_request(link, common)?,
                false => self.send_response(link, common)?,
            };
        }
        self.retire(link, common);
        debug_assert!(self.sent <= self.requests.len());
        debug_assert!(self.reads_in_flight + self.receipts.in_flight() <= self.read_depth.max(1));
        Ok(())
    }

    pub fn answer_before_closing(&mut self, link: &mut impl Link, common: &Common) {
        while !self.mid_request && self.send_response(link, common) == Ok(true) {}
    }

    fn send_response(
        &mut self,
        link: &mut impl Link,
        common: &Common,
    ) -> Result<bool, CloseReason> {
        let permit = (common.shared_segment.memory(), self.scope);
        self.responses
            .send_oldest(link, permit, &mut self.rendezvous)
    }

    /// Returns whether anything has left.
    fn send_request(
        &mut self,
        link: &mut impl Link,
        common: &mut Common,
    ) -> Result<bool, CloseReason> {
        let Some(&request) = self.requests.as_slice().get(self.sent) else {
            return Ok(false);
        };
        let asks = request.opcode.as_ref().is_some_and(asks);
        let is_awaited = self.is_awaited(&request);
        let reads = asks || is_awaited && self.receipts.are_offered;
        if request.header.has(SendFlags::FENCE) && self.reads_in_flight != 0
            || reads && !self.may_ask()
        {
            return Ok(false);
        }
        let Some(opcode) = request.opcode else {
            return Ok(self.note_sent(link, Sent::Done, false));
        };
        let mut spans = Spans::new();
        let permit = (self.scope, local_access(&opcode));
        if resolve(
            common.shared_segment.memory(),
            permit,
            self.segments_of(&request),
            (0, u32::MAX),
            |span| spans.push(span),
        )
        .is_err()
        {
            self.retire(link, common);
            self.fail_through(self.sent, DAT_DTO_ERR_LOCAL_PROTECTION, common);
            return Err(TerminateCode::LOCAL_FAULT.into());
        }
        let (sent, asks) = self.send_wr(link, request.header, opcode, request.length, &spans);
        Ok(self.note_sent(link, sent, asks))
    }

    /// Offers the link the next message of the request whose turn it is. Returns how that fared,
    /// and whether it asks for a response.
    #[inline(always)]
    fn send_wr(
        &self,
        link: &mut impl Link,
        header: WrHeader,
        opcode: Opcode,
        length: u32,
        spans: &[Span],
    ) -> (Sent, bool) {
        let can_tell = || link.mark().is_some() || self.receipts.are_offered;
        let message = Frame {
            is_awaited: is_awaited(&opcode, header) && can_tell(),
            ..data_message(&opcode, length, header.has(SendFlags::SOLICITED))
        };
        let may_go_directly = matches!(opcode, Opcode::Write(_) | Opcode::Read(_))
            && self.reads_in_flight == 0
            && !self.mid_request;
        if may_go_directly && link.try_directly(&message, spans) {
            return (Sent::Done, false);
        }
        let id = header.wr_id.serial() as u32;
        let sent = match opcode {
            Opcode::WriteWithImmediate(_, data) if self.immediate_is_next => send_control(
                link,
                Op::Immediate,
                header.has(SendFlags::SOLICITED),
                [data, 0].as_bytes(),
            ),
            Opcode::Read(source) => {
                let read = ReadRequest::new(READ_SINK, length, source);
                send_control(link, Op::ReadRequest, false, read.as_bytes())
            }
            Opcode::FetchAndAdd(target, operand) => send_control(
                link,
                Op::AtomicRequest,
                false,
                AtomicRequest::fetch_and_add(id, target, operand).as_bytes(),
            ),
            Opcode::CompareAndSwap {
                remote,
                compare,
                swap,
            } => {
                let request = AtomicRequest::compare_and_swap(id, remote, compare, swap);
                send_control(link, Op::AtomicRequest, false, request.as_bytes())
            }
            _ => link.send(&message, spans),
        };
        (sent, asks(&opcode))
    }

    /// Records how the next request's message fared. Returns whether it has left.
    fn note_sent(&mut self, link: &mut impl Link, sent: Sent, asks: bool) -> bool {
        let is_awaited = self.is_awaited(&self.requests.as_slice()[self.sent]);
        let request = &mut self.requests.as_mut_slice()[self.sent];
        let first = request.first_segment - self.segments_retired;
        let segments = &self.segments.as_slice()[first..][..request.segments];
        self.rendezvous
            .record(link, sent, segments.iter().map(|it| it.key));
        match sent {
            Sent::Blocked => {
                self.mid_request = true;
                return false;
            }
            _ if is_awaited && let Some(mark) = link.mark() => request.awaits = Awaits::Mark(mark),
            _ if is_awaited && self.receipts.are_offered => {
                request.awaits = Awaits::Receipt(self.receipts.expect())
            }
            Sent::Rendezvous(mark) => request.awaits = Awaits::Mark(mark),
            Sent::Done if asks => {
                request.awaits = Awaits::Response;
                self.reads_in_flight += 1;
            }
            Sent::Done => {}
        }
        self.immediate_is_next = matches!(request.opcode, Some(Opcode::WriteWithImmediate(..)))
            && !self.immediate_is_next;
        self.mid_request = self.immediate_is_next;
        self.sent += usize::from(!self.immediate_is_next);
        true
    }

    /// Completes the oldest requests, as far as they have finished.
    pub fn retire(&mut self, link: &mut impl Link, common: &mut Common) {
        while let Some(request) = self.requests.front().filter(|_| self.sent != 0) {
            let finished = match request.awaits {
                Awaits::Nothing => true,
                Awaits::Response => false,
                Awaits::Mark(mark) => link.await_mark(mark),
                Awaits::Receipt(number) => self.receipts.has_come(number),
            };
            if !finished {
                break;
            }
            self.complete_oldest(DAT_DTO_SUCCESS, common);
        }
        self.rendezvous.forget_copied(link);
    }

    fn complete_oldest(&mut self, status: DAT_DTO_COMPLETION_STATUS, common: &mut Common) {
        if let Some(request) = self.requests.pop() {
            debug_assert_eq!(request.first_segment, self.segments_retired);
            self.sent = self.sent.saturating_sub(1);
            self.segments.skip(request.segments);
            self.segments_retired += request.segments;
            common.wcs.push(Wc::new(request.header.wr_id, status));
        }
    }

    /// Fails the request at `position`, and flushes those ahead of it. The connection must end.
    #[cold]
    pub fn fail_through(
        &mut self,
        position: usize,
        status: DAT_DTO_COMPLETION_STATUS,
        common: &mut Common,
    ) {
        (0..position).for_each(|_| self.complete_oldest(DAT_DTO_ERR_FLUSHED, common));
        self.complete_oldest(status, common);
    }

    pub fn oldest_using(&self, key: u32) -> Option<usize> {
        let uses = |request| {
            self.segments_of(request)
                .iter()
                .any(|segment| segment.key == key)
        };
        self.requests.as_slice().iter().position(uses)
    }

    fn oldest_asking(&self) -> Option<usize> {
        self.requests.as_slice()[..self.sent]
            .iter()
            .position(|request| request.awaits == Awaits::Response)
    }

    pub fn asked(&self) -> Option<Asked<'_>> {
        let request = &self.requests.as_slice()[self.oldest_asking()?];
        Some(Asked {
            is_read: matches!(request.opcode, Some(Opcode::Read(_))),
            id: request.header.wr_id.serial() as u32,
            length: request.length,
            segments: self.segments_of(request),
        })
    }

    /// The response that `asked` described has come, or has failed.
    pub fn answered(&mut self, status: DAT_DTO_COMPLETION_STATUS, common: &mut Common) {
        let Some(position) = self.oldest_asking() else {
            return;
        };
        self.reads_in_flight -= 1;
        // A response shows that the peer has passed everything before its request.
        (0..position).for_each(|_| self.complete_oldest(DAT_DTO_SUCCESS, common));
        self.complete_oldest(status, common);
    }
}

pub const OWN: WrHeader = WrHeader {
    wr_id: WrId::new(WqType::Internal, 0, 0),
    flags: SendFlags::empty(),
};

#[inline(always)]
fn is_write(opcode: &Opcode) -> bool {
    matches!(opcode, Opcode::Write(_) | Opcode::WriteWithImmediate(..))
}

/// It completes only once the peer has placed it.
#[inline(always)]
fn is_awaited(opcode: &Opcode, header: WrHeader) -> bool {
    is_write(opcode) && header.has(SendFlags::REPORTED)
}

/// It completes with a response.
#[inline(always)]
fn asks(opcode: &Opcode) -> bool {
    local_access(opcode) == Access::LOCAL_WRITE
}

#[inline(always)]
fn local_access(opcode: &Opcode) -> Access {
    match opcode {
        Opcode::Read(_) | Opcode::FetchAndAdd(..) | Opcode::CompareAndSwap { .. } => {
            Access::LOCAL_WRITE
        }
        _ => Access::LOCAL_READ,
    }
}

/// The message that moves `opcode`'s data. For a read, only the place and length count.
#[inline(always)]
fn data_message(opcode: &Opcode, length: u32, solicited: bool) -> Frame {
    match *opcode {
        Opcode::Write(remote) | Opcode::WriteWithImmediate(remote, _) => {
            Frame::message(Op::Write, remote, length)
        }
        Opcode::Read(remote) => Frame::message(Op::ReadRequest, remote, length),
        Opcode::SendAndInvalidate(key) => Frame {
            solicited,
            key,
            ..Frame::untagged(Op::SendAndInvalidate, length)
        },
        _ => Frame {
            solicited,
            ..Frame::untagged(Op::Send, length)
        },
    }
}
