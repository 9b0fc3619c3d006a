//! Gathering the pieces of a `tcp` message into few segments.
//!
//! A segment costs the kernel several times what a system call does, and Intel MPI cuts a message
//! into writes of its buffer size. A *burst* is the posts to one connection between two polls. A
//! length that is followed by another length, burst after burst, is taken for such a piece, and its
//! write tells the kernel that more is coming.
//!
//! After a wrong guess it leaves at the next poll, or else when standby ends. A timer of its own
//! would cost more than is gained: 12 µs to set, in a virtual machine.

use super::{Soft, link::AnyLink};
use crate::transport::{Opcode, SendFlags, SendWr};
use std::time::{Duration, Instant};

/// A length is trusted with this much evidence. It gains one when another length follows it, and
/// loses one when it ends a burst.
const TRUSTED_FROM: i32 = 2;
/// Enough to outlast a preemption.
const MOST_EVIDENCE: i32 = 256;
/// For each microsecond that it is held beyond this, it loses one more.
const PATIENCE: Duration = Duration::from_micros(50);

/// A piece of a message, or a word of flow control. Anything between is a message in itself.
fn may_be_piece(length: u32) -> bool {
    matches!(length, ..8 | 2048..)
}

/// Lengths, each with the evidence that it is a piece's.
#[derive(Default)]
struct Guess([(u32, i32); 8]);

impl Guess {
    fn evidence(&mut self, length: u32) -> Option<&mut i32> {
        let known = self.0.iter_mut().find(|it| it.0 == length);
        known.map(|(_, evidence)| evidence)
    }

    fn expects_more(&mut self, length: u32) -> bool {
        self.evidence(length).is_some_and(|it| *it >= TRUSTED_FROM)
    }

    /// A post was `held` for so long, and then another came, or none.
    fn note(&mut self, length: u32, held: Duration, next: Option<u32>) {
        let is_piece = next.is_some_and(|next| next != length) && may_be_piece(length);
        let lateness = held.saturating_sub(PATIENCE).as_micros().min(1 << 16) as i32;
        if let Some(evidence) = self.evidence(length) {
            let loss = lateness + i32::from(next.is_none() && *evidence > 0);
            *evidence = (*evidence + i32::from(is_piece) - loss).min(MOST_EVIDENCE);
        } else if is_piece && let Some(least) = self.0.iter_mut().min_by_key(|it| it.1.abs()) {
            *least = (length, 1);
        }
    }
}

#[derive(Default)]
pub struct Gathering {
    guess: Guess,
    /// The queue pair of the burst in progress, and the length of its latest post.
    burst: Option<(usize, u32)>,
    /// When that was posted, if it is held.
    held_since: Option<Instant>,
}

impl Gathering {
    fn note(&mut self, length: u32, next: Option<u32>) {
        let held = self.held_since.take().map(|since| since.elapsed());
        self.guess.note(length, held.unwrap_or_default(), next);
    }
}

impl Soft {
    /// To be called before a request is posted on standby.
    #[inline(never)]
    pub(super) fn gather(&mut self, index: usize, request: &SendWr<'_>) {
        let outbound = &self.qps[index].outbound;
        // Only such a one is written by the post itself, and so takes along what is held.
        let leaves_now = matches!(request.opcode, Opcode::Send | Opcode::Write(_))
            && outbound.may_send
            && !outbound.has_unsent();
        if (self.gathering.burst).is_some_and(|(other, _)| other != index || !leaves_now) {
            self.end_burst();
        }
        let Some(AnyLink::Tcp(link)) = self.qps[index].link.as_mut().filter(|_| leaves_now) else {
            return;
        };
        let gathering = &mut self.gathering;
        if let Some((_, before)) = gathering.burst.replace((index, request.length)) {
            gathering.note(before, Some(request.length));
        }
        let holds = matches!(request.opcode, Opcode::Write(_))
            && !request.header.has(SendFlags::REPORTED)
            && gathering.guess.expects_more(request.length);
        gathering.held_since = holds.then(Instant::now);
        link.set_holds_next(holds);
    }

    /// For a poll, or whatever else shows that no post follows at once.
    #[inline]
    pub(super) fn end_burst(&mut self) {
        if let Some((index, last)) = self.gathering.burst.take() {
            self.release_burst(index, last);
        }
    }

    fn release_burst(&mut self, index: usize, last: u32) {
        self.gathering.note(last, None);
        if let Some(AnyLink::Tcp(link)) = self.qps.get_mut(index).and_then(|qp| qp.link.as_mut()) {
            link.release();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MESSAGE: [u32; 4] = [8128, 8128, 8128, 3000];

    /// Which of its posts are held. If the last is, it is left waiting.
    fn burst(guess: &mut Guess, lengths: &[u32]) -> Vec<bool> {
        let held = lengths.iter().enumerate().map(|(place, &length)| {
            let is_held = guess.expects_more(length);
            let next = lengths.get(place + 1).copied();
            let held = Duration::from_millis((is_held && next.is_none()).into());
            guess.note(length, held, next);
            is_held
        });
        held.collect()
    }

    #[test]
    fn the_pieces_of_a_message_come_to_be_held_and_its_end_does_not() {
        let mut guess = Guess::default();
        assert_eq!(burst(&mut guess, &MESSAGE), [false; 4]);
        assert_eq!(burst(&mut guess, &MESSAGE), [false; 4]);
        for end in 3000..3100 {
            assert_eq!(burst(&mut guess, &[8128, 8128, end]), [true, true, false]);
        }
    }

    #[test]
    fn bursts_of_one_length_are_never_held() {
        let mut guess = Guess::default();
        assert!((0..1000).all(|_| burst(&mut guess, &[8192; 8]) == [false; 8]));
    }

    #[test]
    fn a_length_that_is_sometimes_last_is_seldom_left_waiting() {
        let mut guess = Guess::default();
        let late = (0..1000).filter(|_| {
            (0..20).for_each(|_| drop(burst(&mut guess, &MESSAGE)));
            burst(&mut guess, &MESSAGE[..2])[1]
        });
        // A millisecond for each of the thousand would be most of their time.
        assert!((1..=25).contains(&late.count()));
    }
}
