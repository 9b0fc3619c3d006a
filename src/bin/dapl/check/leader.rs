//! The course of a check.

use std::collections::{BTreeMap, BTreeSet};

use daplrs::inspect::counted;

use super::Options;
use super::diagnosis::{self, Visits};
use super::facts::Description;
use super::results::{Host, Results};
use super::roster::Roster;
use super::schedule::{self, Pair};
use super::visit::{Destination, Outcome, Speed, Symptom};
use super::wire::{Order, Reply};
use crate::output::Output;

/// A way is slow only if it is so this many times more, with little else running.
const LEAST_TRIES: usize = 3;
const MOST_TRIES: usize = 10;
/// A busy host makes a sound way slow one time in six, so a few suspects share this many tries.
const SHARED_TRIES: usize = 64;
/// Each of those takes at most about this many turns.
const MOST_TURNS: usize = 32;

struct Leader<'a> {
    roster: &'a mut Roster,
    options: &'a Options,
    output: &'a Output,
    descriptions: Vec<Option<Description>>,
    visits: Visits,
}

pub fn examine(roster: &mut Roster, options: &Options, output: &Output) -> Results {
    let mut leader = Leader {
        descriptions: roster.names.iter().map(|_| None).collect(),
        roster,
        options,
        output,
        visits: Visits::new(),
    };
    leader.describe();
    leader.run_rounds();
    leader.call_the_roll();
    let mended = leader.try_failures_again();
    let slow = leader.find_slow_ways();
    leader.call_the_roll();
    Results::new(
        options.adapter(),
        leader.hosts(),
        leader.visits,
        &slow,
        &mended,
    )
}

impl Leader<'_> {
    fn ask_all(&mut self, order: fn() -> Order, work: &str) -> Vec<(usize, Reply)> {
        let orders = self
            .roster
            .present()
            .into_iter()
            .map(|host| (host, order()));
        self.roster
            .ask(orders.collect(), self.options.timeout, work)
    }

    fn describe(&mut self) {
        let (present, all) = (self.roster.present().len(), self.descriptions.len());
        self.output.progress(format_args!(
            "running the doctor on {present} of {all} hosts"
        ));
        for (host, reply) in self.ask_all(|| Order::Describe, "the doctor") {
            if let Reply::Described(description) = reply {
                self.descriptions[host] = Some(*description);
            }
        }
    }

    /// So that the failures which a dying host has caused are not laid to others.
    fn call_the_roll(&mut self) {
        self.ask_all(|| Order::RollCall, "an answer");
    }

    fn destination(&self, host: usize) -> Option<Destination> {
        let description = self.descriptions[host]
            .as_ref()
            .filter(|_| self.roster.absence(host).is_none());
        description?.destination.clone().ok()
    }

    fn is_usable(&self, &(from, to): &Pair) -> bool {
        self.destination(from).and(self.destination(to)).is_some()
    }

    fn visits_among_the_living(&self) -> Visits {
        let mut visits = self.visits.clone();
        visits.retain(|way, _| self.is_usable(way));
        visits
    }

    fn waves(&self, ways: &[Pair], most: usize) -> Vec<Vec<Pair>> {
        let mut machines = BTreeMap::new();
        let seats = Vec::from_iter(self.descriptions.iter().enumerate().map(
            |(host, it)| match it {
                // Each needs a core for itself, and one for the kernel's part.
                Some(it) => (*machines.entry(&it.machine).or_insert(host), it.cores / 2),
                None => (host, 0),
            },
        ));
        schedule::waves(ways, most, |host| seats[host])
    }

    /// No host is in two of the `ways`, each of which leads from its first host to its second.
    fn visit(&mut self, ways: &[Pair]) -> Vec<(Pair, Outcome)> {
        let Options {
            timeout, duration, ..
        } = *self.options;
        let ways = BTreeMap::from_iter(ways.iter().copied().filter(|it| self.is_usable(it)));
        let order = |(&from, &to)| Some((from, Order::Visit(self.destination(to)?, duration)));
        let orders = ways.iter().filter_map(order).collect();
        let replies = self
            .roster
            .ask(orders, 2 * timeout + 4 * duration, "a transfer");
        let outcomes = replies.into_iter().filter_map(|(from, reply)| match reply {
            Reply::Visited(outcome) => Some(((from, ways[&from]), outcome)),
            _ => None,
        });
        outcomes.collect()
    }

    fn run_rounds(&mut self) {
        let hosts = Vec::from_iter(
            (0..self.descriptions.len()).filter(|&it| self.destination(it).is_some()),
        );
        let rounds = schedule::rounds(hosts.len());
        let (mut done, mut hopeless) = (Vec::new(), BTreeSet::new());
        for (number, round) in (1..).zip(&rounds) {
            hopeless.extend(diagnosis::hopeless(&done));
            let pairs = round.iter().map(|&(a, b)| (hosts[a], hosts[b]));
            let pairs = pairs.filter(|(a, b)| !hopeless.contains(a) && !hopeless.contains(b));
            let mut outcomes = Vec::new();
            for wave in self.waves(&Vec::from_iter(pairs), usize::MAX) {
                outcomes.extend(self.visit(&wave));
                outcomes.extend(self.visit(&Vec::from_iter(wave.iter().map(|&(a, b)| (b, a)))));
            }
            let summary = summary(&outcomes);
            self.output.progress(format_args!(
                "round {number} of {}: {summary}",
                rounds.len()
            ));
            self.visits.extend(outcomes.clone());
            done.push(
                outcomes
                    .into_iter()
                    .filter(|it| self.is_usable(&it.0))
                    .collect(),
            );
        }
    }

    /// Returns the ways that failed once, and not again. Wrong data is a fault even once.
    fn try_failures_again(&mut self) -> Visits {
        let visits = self.visits_among_the_living();
        let doubtful = diagnosis::doubtful_links(&visits).into_iter();
        let ways = doubtful.flat_map(|(a, b)| [(a, b), (b, a)]).filter(|way| {
            matches!(visits.get(way), Some(Err(failure)) if failure.symptom != Symptom::Corrupt)
        });
        let (ways, mut mended) = (Vec::from_iter(ways), Visits::new());
        if !ways.is_empty() {
            let count = counted(ways.len() as u64, "transfer", "transfers");
            self.output
                .progress(format_args!("trying again {count} that failed"));
        }
        for wave in self.waves(&ways, usize::MAX).iter().take(MOST_TURNS) {
            for (way, outcome) in self.visit(wave) {
                let has_passed = outcome.is_ok();
                let first = self.visits.insert(way, outcome).filter(|_| has_passed);
                mended.extend(first.map(|it| (way, it)));
            }
        }
        mended
    }

    /// Returns each with the speed that is usual for its kind.
    fn find_slow_ways(&mut self) -> BTreeMap<Pair, Speed> {
        let address = |host| self.destination(host).map(|it| it.address.host());
        let visits = self.visits_among_the_living().into_iter();
        // Two ranks of one host share memory, or loopback.
        let (within, between) = visits.partition(|&((from, to), _)| address(from) == address(to));
        let kinds: [Visits; 2] = [within, between];
        kinds
            .iter()
            .flat_map(|visits| self.find_slow_among(visits))
            .collect()
    }

    fn find_slow_among(&mut self, visits: &Visits) -> BTreeMap<Pair, Speed> {
        let Some((sound, usual)) = diagnosis::usual(visits) else {
            return BTreeMap::new();
        };
        let is_slow = |it: &Outcome| it.as_ref().is_ok_and(|it| diagnosis::is_slow(it, &usual));
        let mut suspects =
            BTreeSet::from_iter(visits.iter().filter(|it| is_slow(it.1)).map(|it| *it.0));
        for number in 1..=MOST_TRIES {
            let ways = Vec::from_iter(suspects.iter().copied());
            if ways.is_empty() {
                break;
            }
            let count = counted(ways.len() as u64, "transfer", "transfers");
            self.output.progress(format_args!("timing {count} again"));
            for wave in self.waves(&ways, ways.len().div_ceil(MOST_TURNS)) {
                let mut outcomes = self.visit(&wave);
                // Other work may be slowing everything just now.
                let is_in_doubt = outcomes.iter().any(|it| is_slow(&it.1));
                let control = is_in_doubt.then(|| self.visit(&[sound]).pop()).flatten();
                let now = control
                    .as_ref()
                    .and_then(|it| it.1.clone().ok())
                    .unwrap_or(usual);
                outcomes.extend(control.filter(|it| it.1.is_err()));
                for (way, outcome) in outcomes {
                    if !is_slow(&outcome)
                        || outcome
                            .as_ref()
                            .is_ok_and(|it| !diagnosis::is_slow(it, &now))
                    {
                        suspects.remove(&way);
                    }
                    self.keep_the_better(way, outcome);
                }
            }
            // Those that ran at once may have shared a switch's link, and fewer will the next time.
            let is_settled = ways.len() <= MOST_TURNS || ways.len() == suspects.len();
            if is_settled && number >= LEAST_TRIES && number * suspects.len() >= SHARED_TRIES {
                break;
            }
        }
        suspects.into_iter().map(|way| (way, usual)).collect()
    }

    /// A failure is kept too.
    fn keep_the_better(&mut self, way: Pair, mut outcome: Outcome) {
        if let (Ok(new), Some(Ok(old))) = (&mut outcome, self.visits.get(&way)) {
            new.mb_per_s = new.mb_per_s.max(old.mb_per_s);
            new.latency_us = new.latency_us.min(old.latency_us);
        }
        self.visits.insert(way, outcome);
    }

    fn hosts(&mut self) -> Vec<Host> {
        let descriptions = std::mem::take(&mut self.descriptions);
        let names = self.roster.names.iter().zip(&descriptions);
        let names = Vec::from_iter(
            names.map(|(given, it)| given.clone().or(it.as_ref().map(|it| it.host_name.clone()))),
        );
        let mut counts = BTreeMap::<_, usize>::new();
        names
            .iter()
            .for_each(|name| *counts.entry(name).or_default() += 1);
        let hosts = descriptions
            .into_iter()
            .enumerate()
            .map(|(rank, description)| Host {
                name: match &names[rank] {
                    Some(name) if counts[&names[rank]] == 1 => name.clone(),
                    Some(name) => format!("{name}/{rank}"),
                    None => format!("rank {rank}"),
                },
                absence: self.roster.absence(rank).cloned(),
                description,
            });
        hosts.collect()
    }
}

fn summary(outcomes: &[(Pair, Outcome)]) -> String {
    let rates = Vec::from_iter(
        outcomes
            .iter()
            .filter_map(|(_, it)| Some(it.as_ref().ok()?.mb_per_s)),
    );
    let mut text = counted(outcomes.len() as u64, "transfer", "transfers");
    let ends = [f64::min, f64::max].map(|pick| rates.iter().copied().reduce(pick));
    if let [Some(least), Some(most)] = ends {
        text += &format!(", {least:.0} to {most:.0} MB/s");
    }
    match outcomes.len() - rates.len() {
        0 => text,
        failed => format!("{text}, {failed} failed"),
    }
}
