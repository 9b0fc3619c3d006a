//! A whole job connecting at once, through the real state machine and receive queues that overflow.
//! `docs/performance.md` has the figures, which `--nocapture` prints.

use super::{
    Handshakes, Machine, Message, Notice, Timing,
    tests::{machine, peer, terms},
    timing::Resend,
};
use crate::transport::QpType;
use std::{
    collections::{BTreeSet, VecDeque},
    time::{Duration, Instant},
};

const RANKS: usize = 4096;
const PORT: u16 = 7;
/// To take any message, and besides that to make and ready a queue pair.
const MESSAGE_TIME: Duration = Duration::from_micros(10);
const QP_TIME: Duration = Duration::from_micros(500);

struct Rank {
    machine: Machine,
    inbox: VecDeque<Message>,
    busy_until: Instant,
    wakes: Option<Instant>,
}

#[derive(Debug, Default)]
struct Outcome {
    connections: usize,
    /// Each connection has two.
    established: usize,
    time: Duration,
    messages: usize,
    overflows: usize,
}

struct Job {
    ranks: Vec<Rank>,
    agenda: BTreeSet<(Instant, usize)>,
    depth: usize,
    outcome: Outcome,
}

impl Job {
    fn schedule(&mut self, index: usize, now: Instant) {
        let rank = &mut self.ranks[index];
        let due = if rank.inbox.is_empty() {
            rank.machine.next_timer()
        } else {
            Some(now)
        };
        let due = due.map(|due| due.max(rank.busy_until));
        if let Some(before) = std::mem::replace(&mut rank.wakes, due) {
            self.agenda.remove(&(before, index));
        }
        self.agenda.extend(due.map(|due| (due, index)));
    }

    fn serve(&mut self, index: usize, now: Instant) {
        let Rank {
            machine,
            inbox,
            busy_until,
            ..
        } = &mut self.ranks[index];
        machine.at(now).serve_timers();
        inbox
            .pop_front()
            .into_iter()
            .for_each(|it| machine.receive(it));
        *busy_until = now + MESSAGE_TIME;
        while let Some(notice) = machine.notices.pop_front() {
            match &notice {
                &Notice::Request(conn, ..) => machine.accept(conn, terms(index, QpType::Rc), &[]),
                &Notice::Reply(conn, ..) => machine.confirm(conn),
                Notice::ReadyToUse(_) => {}
                Notice::Ended(_, ending) => panic!("rank {index}: {ending:?}"),
            }
            *busy_until += QP_TIME * u32::from(!matches!(notice, Notice::ReadyToUse(_)));
            self.outcome.established += usize::from(!matches!(notice, Notice::Request(..)));
        }
        while let Some((to, message)) = self.ranks[index].machine.outbox.pop_front() {
            let to = usize::from(to.lid) - 1;
            self.outcome.messages += 1;
            match self.ranks[to].inbox.len() < self.depth {
                true => self.ranks[to].inbox.push_back(message),
                false => self.outcome.overflows += 1,
            }
            self.schedule(to, now);
        }
        self.schedule(index, now);
    }
}

/// Every rank connects to rank 0, and to each lower partner of a recursive doubling.
fn run(name: &str, timing: Timing, depth: usize) -> Outcome {
    let start = Instant::now();
    let mut outcome = Outcome::default();
    let ranks = Vec::from_iter((0..RANKS).map(|index| {
        let mut machine = machine(index, timing, start);
        machine.listen(PORT, 0);
        let partners = (0..RANKS.ilog2()).map(|bit| index ^ 1 << bit).chain([0]);
        for other in BTreeSet::from_iter(partners).range(..index) {
            machine.connect(peer(*other), PORT.into(), terms(index, QpType::Rc), &[]);
            outcome.connections += 1;
        }
        Rank {
            machine,
            inbox: VecDeque::new(),
            busy_until: start,
            wakes: Some(start),
        }
    }));
    let agenda = (0..RANKS).map(|index| (start, index)).collect();
    let mut job = Job {
        ranks,
        agenda,
        depth,
        outcome,
    };
    while job.outcome.established < 2 * job.outcome.connections {
        let &(now, index) = job.agenda.first().expect("a connection is stuck");
        job.serve(index, now);
        job.outcome.time = now - start;
    }
    println!("{name}, queues of {depth}: {:.1?}", job.outcome);
    job.outcome
}

fn reference(milliseconds: u64) -> Timing {
    let first = Duration::from_millis(milliseconds);
    let resend = Resend {
        first,
        longest: first * 512,
        patience: first * 512,
    };
    Timing {
        request: resend,
        reply: resend,
        has_jitter: false,
        ..Timing::from_environment(1)
    }
}

#[test]
fn a_job_whose_queues_overflow_connects_sooner_than_with_the_references_timers() {
    let ours = run("our timers", Timing::from_environment(RANKS as u32), 500);
    let theirs = run("the reference's timers", reference(800), 500);
    assert!(ours.overflows > RANKS / 2, "{ours:?}");
    assert!(ours.time * 10 < theirs.time, "{ours:?}, {theirs:?}");
    assert!(
        ours.messages < theirs.messages * 11 / 10,
        "{ours:?}, {theirs:?}"
    );
}

#[test]
fn a_job_with_queues_sized_for_it_connects_as_soon_as_one_tuned_for_the_reference() {
    let ours = run(
        "our timers",
        Timing::from_environment(RANKS as u32),
        2 * RANKS,
    );
    let theirs = run(
        "the reference's timers for a large job",
        reference(16_000),
        5000,
    );
    assert!(ours.time < theirs.time * 11 / 10, "{ours:?}, {theirs:?}");
}
