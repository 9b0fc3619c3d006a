//! Finding the connections that have work, whoever is looking: a poller or the event thread.

use super::{
    Soft,
    link::{AnyLink, Link},
    message::{CloseReason, Received},
    qp::Qp,
    shm::{Attention, DOORBELL_BITS},
    standby::{CANNOT_WATCH, Midway},
};
use crate::{
    error::Result,
    sys::{Epoll, Readiness},
    transport::{CqOps, Notify, Polled, Wc},
};
use arrayvec::ArrayVec;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::time::Duration;

const MOST_WATCHED: usize = 16;
/// A reader that catches up with a stream keeps off the ring for this many polls. Otherwise it
/// would take each line from the writer's cache just as the writer needs it.
const POLLS_OF_REST: u8 = 32;
/// A watched ring that has been quiet for this many polls goes back to the doorbell.
const POLLS_PER_SWEEP: u32 = 8192;
/// More waiting messages in a row than a ring holds show a program that reposts as it dequeues.
const RESUMES_OF_A_STREAM: u64 = 1024;
/// A socket that has been the only one ready this many times in a row becomes the favourite.
const TURNS_BEFORE_FAVOUR: u32 = 16;

#[derive(Default)]
pub struct Polling {
    polls: u32,
    /// Receives in a row that were posted for a waiting message, and left another waiting.
    resumes: u64,
    watched: ArrayVec<WatchedRing, MOST_WATCHED>,
    /// The busiest socket is polled directly. Leaving epoll spares each of its packets a callback.
    favourite: Option<usize>,
    /// The socket that was ready last, and how many times in a row.
    latest: (usize, u32),
    /// Connections that stopped, to be fair, with more to do.
    unfinished: std::collections::VecDeque<usize>,
}

#[derive(Clone, Copy)]
struct WatchedRing {
    index: usize,
    /// It has had a record since the last sweep.
    is_active: bool,
    /// The polls to skip after it is next found empty, and those left to skip now.
    next_rest: u8,
    rest: u8,
}

impl Polling {
    #[inline(always)]
    pub fn is_finished(&self) -> bool {
        self.unfinished.is_empty()
    }

    pub fn forget(&mut self, index: usize) {
        self.watched.retain(|ring| ring.index != index);
        self.favourite.take_if(|&mut other| other == index);
    }

    /// So that listing a connection never allocates.
    pub fn reserve(&mut self, connections: usize) {
        self.unfinished.reserve(connections);
    }
}

/// A poll serves every connection, whichever EVD it is for, and everything is always delivered.
impl CqOps for Soft {
    const COMMON_POLL: Option<()> = Some(());

    type Cq = ();

    fn create_cq(&mut self, _: usize, _: u32) -> Result<()> {
        Ok(())
    }

    fn destroy_cq(&mut self, (): ()) {}

    #[inline(always)]
    fn poll_cq<R>(&mut self, (): &(), take: impl FnOnce(Wc) -> Option<R>) -> Polled<R> {
        self.poll_as_program();
        match *self.common.wcs.as_slice() {
            _ if !self.events.is_empty() => Polled::Queued,
            [] => Polled::Nothing,
            [only]
                if only.is_plain()
                    && let Some(taken) = take(only) =>
            {
                self.common.wcs.clear();
                Polled::Taken(taken)
            }
            _ => Polled::Queued,
        }
    }

    #[inline(always)]
    fn next_wc(&mut self) -> Option<Wc> {
        self.common.wcs.pop()
    }

    fn req_notify(&mut self, (): (), _: Notify) {}
}

impl Soft {
    #[inline(always)]
    pub(super) fn poll_as_program(&mut self) {
        if !self.is_on_standby {
            self.consider_standby();
        }
        self.poll_links();
        self.settle();
    }

    #[inline(always)]
    pub(super) fn poll_links(&mut self) {
        self.reactor.count_polls(1);
        self.polling.polls = self.polling.polls.wrapping_add(1);
        if self.doorbell_links != 0 {
            self.poll_rings();
        }
        if self.socket_links != 0 {
            let before = self.common.messages;
            self.poll_sockets();
            // Polls that each take much are few, but their thread is not watching memory.
            self.reactor
                .count_polls(self.common.messages.saturating_sub(before) as u32);
        }
        if !self.polling.unfinished.is_empty() {
            self.serve_unfinished();
        }
    }

    /// Standby has ended, so every connection goes back to announcing its work.
    pub(super) fn stop_watching(&mut self) {
        while let Some(ring) = self.polling.watched.pop() {
            self.unwatch(ring.index);
        }
        self.set_favourite(None);
        self.answer_doorbell();
        self.serve_unfinished();
    }

    #[inline(always)]
    fn poll_rings(&mut self) {
        let mut position = 0;
        while let Some(ring) = self.polling.watched.get_mut(position) {
            position += 1;
            let (index, qp) = (ring.index, &self.qps[ring.index]);
            match &qp.link {
                _ if ring.rest != 0 => ring.rest -= 1,
                Some(AnyLink::Shm(link)) if link.has_record() && !qp.is_stalled => {
                    ring.is_active = true;
                    ring.next_rest = if link.is_reading_a_stream() {
                        POLLS_OF_REST
                    } else {
                        0
                    };
                    self.take_one_record(index);
                }
                _ => ring.rest = std::mem::take(&mut ring.next_rest),
            }
        }
        if self.common.shared_segment.front().doorbell.has_rung() {
            self.answer_doorbell();
        }
        if self.polling.polls.is_multiple_of(POLLS_PER_SWEEP) {
            self.sweep();
        }
    }

    #[inline(never)]
    fn take_one_record(&mut self, index: usize) {
        self.serve_with(
            index,
            #[inline(always)]
            |link, sink| match link {
                // A watched ring needs no other reminder that it has more.
                AnyLink::Shm(link) => link.receive_one(sink).map(|_| Received::Everything),
                _ => Ok(Received::Everything),
            },
        );
    }

    #[inline(never)]
    fn answer_doorbell(&mut self) {
        let mut rung = ArrayVec::<u16, DOORBELL_BITS>::new();
        self.common
            .shared_segment
            .front()
            .doorbell
            .answer(|bit| rung.push(bit as u16));
        for &bit in &rung {
            for index in (usize::from(bit)..self.qps.end()).step_by(DOORBELL_BITS) {
                self.watch_ring(index);
                self.serve(index);
            }
        }
    }

    fn watch_ring(&mut self, index: usize) {
        let polling = &mut self.polling;
        if self.is_on_standby
            && !polling.watched.is_full()
            && polling.watched.iter().all(|ring| ring.index != index)
            && let Some(qp) = self.qps.get(index)
            && qp.midway != Midway::HandedOver
            && let Some(AnyLink::Shm(link)) = &qp.link
        {
            link.set_attention(Attention::Polled);
            polling.watched.push(WatchedRing {
                index,
                is_active: true,
                next_rest: 0,
                rest: 0,
            });
        }
    }

    fn unwatch(&mut self, index: usize) {
        if let Some(AnyLink::Shm(link)) = &self.qps[index].link {
            link.set_attention(Attention::Doorbell);
            self.serve(index);
        }
    }

    #[cold]
    fn sweep(&mut self) {
        for ring in self
            .polling
            .watched
            .clone()
            .into_iter()
            .filter(|ring| !ring.is_active)
        {
            self.polling.forget(ring.index);
            self.unwatch(ring.index);
        }
        self.polling
            .watched
            .iter_mut()
            .for_each(|ring| ring.is_active = false);
    }

    #[inline(never)]
    fn poll_sockets(&mut self) {
        self.end_burst();
        let favourite = self
            .polling
            .favourite
            .map(|index| (index, &self.qps[index]));
        let Some((
            index,
            Qp {
                link: Some(AnyLink::Tcp(link)),
                is_stalled,
                outbound,
                ..
            },
        )) = favourite
        else {
            self.survey_sockets();
            return;
        };
        // Reading takes the lock that delivery needs, which slows a small message. But it moves
        // TCP's work on the rest of a long one from the sender's core to ours.
        if link.is_mid_message() && !is_stalled && self.socket_links == 1 {
            return self.serve_socket(index, Readiness::IN);
        }
        let mut asked = [
            PollFd::new(
                link.socket(),
                link.poll_interest(!is_stalled || outbound.receipts.in_flight() != 0),
            ),
            PollFd::new(&self.sockets, PollFlags::IN),
        ];
        let count = self.socket_links.min(asked.len());
        if poll(&mut asked[..count], Some(&Timespec::default())).is_ok_and(|ready| ready != 0) {
            // The two sets of flags have the same bits.
            let [ours, others] =
                asked.map(|fd| Readiness::from_bits_truncate(fd.revents().bits().into()));
            if !ours.is_empty() {
                self.polling.latest.1 = 0;
                self.serve_socket(index, ours);
            }
            if !others.is_empty() {
                self.survey_sockets();
            }
        }
    }

    /// Returns how many were ready.
    fn survey_sockets(&mut self) -> usize {
        let mut ready = ArrayVec::new();
        self.sockets.wait(Some(Duration::ZERO), &mut ready);
        for &(index, readiness) in &ready {
            let (index, (latest, turns)) = (index as usize, self.polling.latest);
            self.polling.latest = (
                index,
                if index == latest {
                    turns.saturating_add(1)
                } else {
                    1
                },
            );
            self.serve_socket(index, readiness);
        }
        if self.is_on_standby && self.polling.latest.1 >= TURNS_BEFORE_FAVOUR {
            self.polling.latest.1 = 0;
            self.set_favourite(Some(self.polling.latest.0));
        }
        ready.len()
    }

    /// Puts a connection back with the rest, so that it is found only by its doorbell or its socket.
    pub(super) fn stop_favouring(&mut self, index: usize) {
        if self.polling.favourite == Some(index) {
            self.set_favourite(None);
        }
        self.polling.forget(index);
    }

    fn set_favourite(&mut self, index: Option<usize>) {
        if let Some(before) = self.polling.favourite.take()
            && let Some(link) = &self.qps[before].link
            && self
                .sockets
                .add(link.socket(), before as u64, link.interest())
                .is_err()
        {
            self.close_for(before, CloseReason::Lost(CANNOT_WATCH));
        }
        if let Some(AnyLink::Tcp(link)) = index.and_then(|index| self.qps.get(index)?.link.as_ref())
        {
            self.sockets.remove(link.socket());
            self.polling.favourite = index;
        }
    }

    #[inline]
    pub(super) fn serve_socket(&mut self, index: usize, readiness: Readiness) {
        if let Some(link) = self.qps.get_mut(index).and_then(|qp| qp.link.as_mut()) {
            link.note_readiness(readiness);
            self.serve(index);
        }
    }

    /// For a thread that was asleep.
    pub(super) fn serve_everything(&mut self) {
        self.survey_sockets();
        self.answer_doorbell();
    }

    /// Takes in what has arrived on every connection, before a close or a request is reported. On a
    /// real device what the peer did before that is seen first, and dtestcm and dapltest count on it.
    #[cold]
    pub(super) fn catch_up(&mut self) {
        for ring in self.polling.watched.clone() {
            self.serve(ring.index);
        }
        if let Some(index) = self.polling.favourite {
            self.serve_socket(index, Readiness::IN);
        }
        self.answer_doorbell();
        self.serve_unfinished();
        for _ in 0..self.qps.len().div_ceil(Epoll::BATCH) {
            if self.survey_sockets() < Epoll::BATCH {
                break;
            }
        }
        self.has_closed_one = false;
    }

    /// A receive has been posted for a message that was waiting. A program that reposts each at once
    /// could be fed by its posts alone, and never find its EVD empty. So this counts as a poll.
    #[cold]
    pub(super) fn resume(&mut self, index: usize) {
        self.unstall(index);
        self.polling.resumes += 1;
        let is_watched = || self.polling.watched.iter().any(|ring| ring.index == index);
        if self.polling.resumes >= RESUMES_OF_A_STREAM && is_watched() {
            // The rest are left to its polls, which take each more cheaply.
            self.polling.resumes = 0;
            self.take_one_record(index);
            return self.settle();
        }
        self.serve(index);
        self.poll_as_program();
        if !self.qps[index].is_stalled {
            self.polling.resumes = 0;
        }
    }

    pub(super) fn leave_unfinished(&mut self, index: usize) {
        if !std::mem::replace(&mut self.qps[index].is_unfinished, true) {
            self.polling.unfinished.push_back(index);
        }
        if !self.is_on_standby {
            self.reactor.alarm_now();
        }
    }

    #[inline(never)]
    pub(super) fn serve_unfinished(&mut self) {
        for _ in 0..self.polling.unfinished.len() {
            if let Some(index) = self.polling.unfinished.pop_front()
                && let Some(qp) = self.qps.get_mut(index)
            {
                qp.is_unfinished = false;
                self.serve(index);
            }
        }
    }
}
