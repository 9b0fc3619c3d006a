//! A link through shared memory. Its socket carries only wake-ups, and news of the peer's death.

mod channel;
mod direct;
mod doorbell;
#[cfg(any(test, fuzzing))]
pub mod harness;
mod link;
mod peer;
mod process;
mod ring;
mod vm_copy;
mod way;

pub use channel::{Channel, RingSize};
pub use doorbell::{Attention, DOORBELL_BITS, Doorbell};
pub use peer::LateVmCopy;
pub use process::Process;

use super::{
    keys::Scope,
    link::Link,
    message::{CloseReason, Frame, Op, Received, Sent, Sink, TerminateCode},
    shared_segment::SharedSegment,
    span::{ORDERED_TAIL, Span, Spans, subspans},
};
use crate::{
    sync::primitives,
    sys::{Private, prefetch_for_writing},
};
use channel::{LINE, RecordKind, lines_for};
use peer::PeerProcess;
use ring::{REST_OF_LAP, Reader, Writer};
use rustix::net::{RecvFlags, SendFlags};
use socket2::Socket;
use std::{
    sync::{Arc, atomic::Ordering::*},
    time::Instant,
};
use way::{Way, Ways};

/// From this size, one copy by the kernel may beat two through the ring.
const RENDEZVOUS_FROM: usize = 64 << 10;
/// Sooner for a read, whose asker is waiting and whose answerer copies half.
const RESPONSE_RENDEZVOUS_FROM: usize = 32 << 10;
const RECORDS_PER_TURN: usize = 256;
/// This many records one way, with none coming back, are a stream and not a conversation.
const STREAM_FROM: u64 = 32;
/// A streaming writer takes its lines from the reader's cache this far ahead.
const LINES_AHEAD: usize = 4;

const CLOSED: u32 = 1;
/// The low half is then a `TerminateCode`.
const TERMINATED: u32 = 1 << 16;

const EXITED: u32 = 1;
const EXITED_WITH_WORK: u32 = 2;

const PEER_DIED: &str = "the peer's process ended without disconnecting; see why it did";
pub const WORK_LOST: &str =
    "the peer's process ended before its transfers with us had finished; see why it did";

pub struct ShmLink {
    channel: Channel,
    writer: Writer,
    reader: Reader,
    peer: PeerProcess,
    peer_segment: Arc<SharedSegment>,
    reaches_peer: bool,
    /// How much of the current message is in the ring, and the mark after its last rendezvous.
    sent: u32,
    rendezvous: Option<u64>,
    /// The way of the message that is being sent in parts.
    way_out: Way,
    /// When the large message that is arriving began to, its way and its length.
    arrival: Option<(Instant, Way, u32)>,
    ways: Ways,
    /// The writer's mark when the peer was last urged, or 0 once all that waited has left.
    urged_at: u64,
    is_mid_message: bool,
    /// Records written since one was read, and the other way round.
    written_in_a_row: u64,
    read_in_a_row: u64,
    short_in_a_row: u64,
    /// What the closing of the socket means, unless the peer has set its close status.
    departure: Option<CloseReason>,
}

fn rendezvous_from(op: Op) -> usize {
    match op {
        Op::ReadResponse => RESPONSE_RENDEZVOUS_FROM,
        _ => RENDEZVOUS_FROM,
    }
}

impl Channel {
    /// Says who we are. To be called before the peer is sent our half of the handshake.
    pub fn introduce(&self, scope: Scope, doorbell_index: usize, salt: u64) {
        let ours = self.ours();
        ours.pd.store(scope.pd, Relaxed);
        ours.connection.store(scope.connection, Relaxed);
        ours.doorbell_index.store(doorbell_index as u32, Relaxed);
        ours.address
            .store(std::ptr::from_ref(ours).expose_provenance() as u64, Relaxed);
        ours.salt.store(salt, Release);
    }
}

impl ShmLink {
    /// Both ends have been introduced.
    pub fn new(
        socket: Private<Socket>,
        channel: Channel,
        peer_segment: Arc<SharedSegment>,
        process: Process,
        may_copy: bool,
    ) -> Self {
        let (writer, reader) = channel.cursors();
        let mut link = Self {
            writer,
            reader,
            peer: PeerProcess {
                process,
                socket: Arc::new(socket),
                channel: channel.clone(),
            },
            channel,
            peer_segment,
            reaches_peer: false,
            sent: 0,
            rendezvous: None,
            way_out: Way::Ring,
            arrival: None,
            ways: Ways::default(),
            urged_at: 0,
            is_mid_message: false,
            written_in_a_row: 0,
            read_in_a_row: 0,
            short_in_a_row: 0,
            departure: None,
        };
        link.set_reaches_peer(may_copy && link.test_reach());
        link
    }

    fn set_reaches_peer(&mut self, reaches: bool) {
        self.reaches_peer = reaches;
        self.channel
            .ours()
            .reaches_peer
            .store(reaches.into(), Relaxed);
    }

    pub fn reaches_peer(&self) -> bool {
        self.reaches_peer
    }

    /// Each end must allow it, so that either can turn it off.
    fn may_rendezvous(&self) -> bool {
        self.reaches_peer && self.channel.theirs().reaches_peer.load(Relaxed) != 0
    }

    /// A peer that is away would leave us with half a message in the ring.
    fn way_of(&self, message: &Frame) -> Way {
        let wanted = || {
            Ways::wanted(
                self.channel.theirs().ring_sizes.0.load(Relaxed),
                message.length,
            )
        };
        match message.length as usize >= rendezvous_from(message.op) && self.may_rendezvous() {
            true if self.peer_is_away() => Way::Rendezvous,
            true => wanted(),
            false => Way::Ring,
        }
    }

    #[inline(never)]
    fn send_in_parts(&mut self, message: &Frame, payload: &[Span]) -> Sent {
        if self.sent == 0 {
            self.way_out = self.way_of(message);
        }
        // The end of a write goes through the ring, and so lands after all the rest.
        let tail = ORDERED_TAIL * usize::from(message.op == Op::Write);
        let mut is_first = true;
        let sent = loop {
            let body = ((message.length - self.sent) as usize).saturating_sub(tail);
            let next = subspans(payload, self.sent as usize, body).next();
            let rendezvous = next.filter(|span| {
                self.way_out == Way::Rendezvous
                    && span.length() + tail >= rendezvous_from(message.op)
            });
            let frame = message.part(
                self.sent,
                rendezvous.map_or(self.channel.record_payload(), |span| {
                    span.length().min(vm_copy::LONGEST_COPY) as u32
                }),
            );
            let is_written = match rendezvous {
                Some(span) => {
                    let address = (span.address() as u64).to_ne_bytes();
                    // SAFETY: `address` outlives the copy.
                    self.write_record(
                        &frame,
                        true,
                        std::iter::once(unsafe { Span::reading(&address) }),
                    )
                }
                None => self.write_record(
                    &frame,
                    false,
                    subspans(payload, self.sent as usize, frame.length as usize),
                ),
            };
            if !is_written {
                break Sent::Blocked;
            }
            self.sent += frame.length;
            self.rendezvous = rendezvous.map(|_| self.writer.mark()).or(self.rendezvous);
            if frame.last {
                self.sent = 0;
                break self.rendezvous.take().map_or(Sent::Done, Sent::Rendezvous);
            }
            // So that the peer copies out while we copy in.
            if std::mem::take(&mut is_first) {
                self.announce();
            }
        };
        if sent != Sent::Blocked || !is_first {
            self.announce();
        }
        sent
    }

    /// Returns whether there was room.
    #[inline(always)]
    fn write_record(
        &mut self,
        frame: &Frame,
        rendezvous: bool,
        payload: impl Iterator<Item = Span>,
    ) -> bool {
        let lines = lines_for(if rendezvous { 8 } else { frame.length as usize });
        if !self
            .writer
            .await_room(lines, &self.channel.theirs().progress)
        {
            return false;
        }
        let (header, mut room) = self.channel.outgoing(&self.writer);
        for part in payload {
            room.fill(part, false);
            room = room.split(part.length()).1;
        }
        // While records are short, a large ring is used only as far as a small one, and stays in cache.
        let is_short = lines < RingSize::SMALL.record_lines && !rendezvous;
        self.short_in_a_row = (self.short_in_a_row + 1) * u64::from(is_short);
        let ends_lap =
            self.writer.line() >= RingSize::SMALL.lines && self.short_in_a_row >= STREAM_FROM;
        header.store(frame, rendezvous, ends_lap);
        self.writer
            .publish(&header.stamp, if ends_lap { REST_OF_LAP } else { lines });
        (self.written_in_a_row, self.read_in_a_row) = (self.written_in_a_row + 1, 0);
        if self.written_in_a_row >= STREAM_FROM {
            let ahead = (lines + LINES_AHEAD) * LINE;
            prefetch_for_writing(std::ptr::from_ref(header).wrapping_byte_add(ahead));
        }
        true
    }

    #[inline(always)]
    fn announce(&self) {
        if self.channel.theirs().watched.needs_doorbell() {
            self.ring_doorbell();
        }
    }

    #[inline(never)]
    fn ring_doorbell(&self) {
        let (doorbell, theirs) = (&self.peer_segment.front().doorbell, self.channel.theirs());
        if doorbell.ring(theirs.doorbell_index.load(Relaxed) as usize) || theirs.watched.is_urgent()
        {
            self.wake_peer();
        }
    }

    fn wake_peer(&self) {
        if self.channel.theirs().woken.needs_byte() {
            // A full socket has woken the peer already, and a closed one is noticed when read.
            let _ = rustix::net::send(self.socket(), &[0], SendFlags::NOSIGNAL);
        }
    }

    #[inline(always)]
    pub fn has_record(&self) -> bool {
        self.reader
            .is_ready(&self.channel.incoming(&self.reader).0.stamp)
    }

    #[inline(always)]
    pub fn is_reading_a_stream(&self) -> bool {
        self.read_in_a_row >= STREAM_FROM
    }

    pub fn set_attention(&self, attention: Attention) {
        self.channel.ours().watched.set(attention);
    }

    /// Takes the record that `has_record` found. Looking for another would cost a cache miss.
    #[inline(always)]
    pub fn receive_one(&mut self, sink: &mut impl Sink) -> Result<Received, CloseReason> {
        let kind = self.channel.incoming(&self.reader).0.kind();
        // The first two are each compiled for their one kind of record, which makes them shorter.
        if self.is_mid_message {
            self.take_record_slow(kind, sink)
        } else if let Some(kind) = kind.if_last_of(Op::Send) {
            self.take_record(kind, sink)
        } else if let Some(kind) = kind.if_last_of(Op::Write) {
            self.take_record(kind, sink)
        } else {
            self.take_record_slow(kind, sink)
        }
    }

    #[inline(never)]
    fn take_record_slow(
        &mut self,
        kind: RecordKind,
        sink: &mut impl Sink,
    ) -> Result<Received, CloseReason> {
        if !self.is_mid_message {
            let (header, room) = self.channel.incoming(&self.reader);
            let (frame, is_rendezvous) = header.load(kind, room)?;
            let way = if is_rendezvous {
                Way::Rendezvous
            } else {
                Way::Ring
            };
            self.arrival = (frame.reach as usize >= rendezvous_from(frame.op))
                .then(|| (Instant::now(), way, frame.reach));
        }
        let received = self.take_record(kind, sink)?;
        if let Some((start, way, length)) = self.arrival.take_if(|_| !self.is_mid_message)
            && let Some(sizes) = self.ways.note(way, length, start.elapsed())
        {
            self.channel.ours().ring_sizes.0.store(sizes, Relaxed);
        }
        Ok(received)
    }

    #[inline(always)]
    fn take_record(
        &mut self,
        kind: RecordKind,
        sink: &mut impl Sink,
    ) -> Result<Received, CloseReason> {
        let (header, room) = self.channel.incoming(&self.reader);
        let (frame, rendezvous) = header.load(kind, room)?;
        if rendezvous {
            return self.take_rendezvous(&{ frame }, room, sink);
        }
        let payload = room.split(frame.length as usize).0;
        sink.take(&frame, payload)?;
        let lines = if kind.ends_lap() {
            REST_OF_LAP
        } else {
            lines_for(payload.length())
        };
        self.release(&frame, lines, frame.is_awaited);
        Ok(Received::Everything)
    }

    /// A rendezvous is enough for one turn, if there is more: other threads wait while it is copied.
    #[inline(never)]
    fn take_rendezvous(
        &mut self,
        frame: &Frame,
        room: Span,
        sink: &mut impl Sink,
    ) -> Result<Received, CloseReason> {
        let (payload, mut source, mut targets) = (room.split(8).0, [0_u8; 8], Spans::new());
        // SAFETY: `source` outlives the copy.
        unsafe { Span::new(source.as_mut_ptr().expose_provenance(), 8) }.fill(payload, false);
        sink.target(frame, 0, |span| targets.push(span))?;
        self.fetch(frame, u64::from_ne_bytes(source) as usize, &targets)?;
        sink.complete(frame)?;
        self.release(frame, lines_for(payload.length()), true);
        Ok(match self.has_record() {
            true => Received::Enough,
            false => Received::Everything,
        })
    }

    #[inline(always)]
    fn release(&mut self, frame: &Frame, lines: usize, is_marked: bool) {
        self.is_mid_message = !frame.last;
        (self.read_in_a_row, self.written_in_a_row) = (self.read_in_a_row + 1, 0);
        let progress = &self.channel.ours().progress;
        if self.reader.release(lines, is_marked, progress) {
            self.ring_doorbell();
        }
    }

    fn close_status(&self) -> Option<CloseReason> {
        match self.channel.theirs().close_status.load(Acquire) {
            0 => None,
            CLOSED => Some(CloseReason::Closed),
            code => Some(CloseReason::Told(TerminateCode(code as u16))),
        }
    }

    /// Takes the wake-ups from the socket, and notices if it has closed.
    fn drain_socket(&mut self) {
        let mut bytes = [0; 256];
        for _ in 0..64 {
            match rustix::net::recv(self.socket(), &mut bytes, RecvFlags::empty()) {
                Err(rustix::io::Errno::AGAIN) => break,
                Ok((0, _)) | Err(_) => return self.note_departure(),
                Ok(_) => {}
            }
        }
        self.channel.ours().woken.clear();
    }

    #[cold]
    fn note_departure(&mut self) {
        if self.has_hung_up() {
            return;
        }
        self.departure = Some(match self.channel.theirs().exit.load(Acquire) {
            EXITED => CloseReason::Closed,
            EXITED_WITH_WORK => CloseReason::Lost(WORK_LOST),
            // `_exit` runs nothing of ours.
            _ if !self.peer.process.has_exited() => CloseReason::Lost(PEER_DIED),
            _ if self.has_passed(self.writer.mark()) => CloseReason::Closed,
            _ => CloseReason::Lost(WORK_LOST),
        });
    }

    /// Cancels the peer's copy under `key`, which has been revoked, or else any.
    #[must_use]
    fn cancel_vm_copy(&self, key: Option<u32>) -> Option<LateVmCopy> {
        Some(LateVmCopy {
            vm_copy: self.channel.theirs().vm_copy.cancel_vm_copy(key)?,
            peer: self.peer.clone(),
        })
    }
}
