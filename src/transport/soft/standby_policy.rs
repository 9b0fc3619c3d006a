//! Guessing whether the program will go on polling, and learning from a wrong guess.
//!
//! Standby saves a wake-up or a system call on each message. It costs one or two standby checks if
//! the program then only watches memory. Both are counted here in what it saves on one `shm` message.

use std::time::{Duration, Instant};

/// After this many polls with no wait, the program is taken to be polling.
const POLLS_BEFORE_STANDBY: u32 = 32;
/// Each RDMA write takes this many off the count. Its poster may empty its EVDs and then watch
/// memory with no call at all, and that is not polling.
const POLLS_EXCUSED_BY_A_WRITE: u32 = 6;

/// About what a wrong guess costs.
const WRONG_GUESS: u64 = 1024;
/// A standby that saved less was not worth having, whatever the program did after it.
const TRIFLE: u64 = 32;
/// A wrong guess rules standby out until the program has paid this much for being without. The
/// first is short, because every program's start looks like one.
const FIRST_PENALTY: u64 = WRONG_GUESS / 4;
const PENALTY_GROWTH: u64 = 4;
/// For a program that was watching memory, and for one that only may have been.
const LONGEST_PENALTIES: [u64; 2] = [64 * WRONG_GUESS, 4 * WRONG_GUESS];
/// A program that calls this soon after its messages were placed was watching for them. One that
/// was computing seldom does.
const PROMPTLY: Duration = Duration::from_micros(100);

#[derive(Default)]
pub struct StandbyPolicy {
    streak: u32,
    /// The traffic when standby last began or ended.
    mark: u64,
    /// There is no standby until the traffic is this far past the mark.
    penalty: u64,
    /// What the next wrong guess multiplies.
    last_penalty: u64,
    /// When the check found messages that nobody had polled for, and what that standby had saved.
    neglect: Option<(Instant, u64)>,
}

impl StandbyPolicy {
    /// For a poll outside standby. Returns whether standby should begin.
    pub fn note_poll(&mut self, traffic: u64) -> bool {
        self.note_call();
        self.streak = (self.streak + 1) % POLLS_BEFORE_STANDBY;
        if self.streak != 0 {
            return false;
        }
        // Polls pay too, for a peer's direct writes are traffic that we never see.
        self.penalty = self.penalty.saturating_sub(1);
        traffic - self.mark >= self.penalty
    }

    /// For a request outside standby.
    pub fn note_request(&mut self, is_write: bool) {
        self.note_call();
        let excused = POLLS_EXCUSED_BY_A_WRITE * u32::from(is_write);
        self.streak = self.streak.saturating_sub(excused);
    }

    pub fn note_wait(&mut self) {
        self.streak = 0;
    }

    pub fn note_standby(&mut self, traffic: u64) {
        (self.mark, self.penalty) = (traffic, 0);
    }

    /// The check has ended standby, and messages were waiting.
    pub fn note_neglect(&mut self, traffic: u64, now: Instant) {
        self.neglect = Some((now, traffic - self.mark));
        self.mark = traffic;
    }

    fn note_call(&mut self) {
        if let Some((then, saved)) = self.neglect.take() {
            self.judge(saved, then.elapsed());
        }
    }

    fn judge(&mut self, saved: u64, called_after: Duration) {
        let (cost, longest) = match called_after < PROMPTLY {
            true => (WRONG_GUESS, LONGEST_PENALTIES[0]),
            false => (TRIFLE, LONGEST_PENALTIES[1]),
        };
        if saved < cost {
            self.penalty = (PENALTY_GROWTH * self.last_penalty).clamp(FIRST_PENALTY, longest);
        }
        self.last_penalty = self.penalty;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATE: Duration = Duration::from_millis(1);

    fn is_trusted(standby_policy: &mut StandbyPolicy, traffic: u64) -> bool {
        (0..POLLS_BEFORE_STANDBY).any(|_| standby_policy.note_poll(traffic))
    }

    /// The traffic that passes before the next standby, after one that saved `saved`.
    fn penalty_after(
        standby_policy: &mut StandbyPolicy,
        saved: u64,
        called_after: Duration,
    ) -> u64 {
        standby_policy.note_standby(0);
        standby_policy.judge(saved, called_after);
        standby_policy.penalty
    }

    #[test]
    fn a_penalty_is_paid_by_traffic_or_by_polls_alone() {
        let mut standby_policy = StandbyPolicy::default();
        let penalty = penalty_after(&mut standby_policy, 1, Duration::ZERO);
        assert!(
            !is_trusted(&mut standby_policy, penalty / 2)
                && is_trusted(&mut standby_policy, penalty)
        );
        let penalty = penalty_after(&mut standby_policy, 1, Duration::ZERO);
        assert_eq!(
            (1..=penalty).find(|_| is_trusted(&mut standby_policy, 0)),
            Some(penalty)
        );
    }

    #[test]
    fn a_few_polls_after_each_write_are_not_polling() {
        let mut standby_policy = StandbyPolicy::default();
        for _ in 0..100 {
            standby_policy.note_request(true);
            assert!(!(0..POLLS_EXCUSED_BY_A_WRITE).any(|_| standby_policy.note_poll(0)));
        }
        assert!(is_trusted(&mut standby_policy, 0));
    }

    #[test]
    fn wrong_guesses_grow_rare_and_a_good_one_is_remembered_too() {
        let mut standby_policy = StandbyPolicy::default();
        let penalties = [(); 7].map(|()| penalty_after(&mut standby_policy, 1, Duration::ZERO));
        assert_eq!(penalties.map(|it| it >> 8), [1, 4, 16, 64, 256, 256, 256]);
        assert_eq!(
            penalty_after(&mut standby_policy, WRONG_GUESS, Duration::ZERO),
            0
        );
        assert_eq!(penalty_after(&mut standby_policy, 1, LATE), FIRST_PENALTY);
    }

    #[test]
    fn a_program_that_computes_between_bursts_keeps_its_standby() {
        let mut standby_policy = StandbyPolicy::default();
        assert_eq!(penalty_after(&mut standby_policy, 100, LATE), 0);
        assert_ne!(penalty_after(&mut standby_policy, 100, Duration::ZERO), 0);
    }
}
