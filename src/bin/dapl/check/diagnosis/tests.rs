//! Planted faults on clusters of many sizes, with no I/O.

use super::*;
use crate::check::schedule;

const SOUND: Speed = Speed {
    latency_us: 2.0,
    mb_per_s: 1000.0,
};
const SIZES: [usize; 7] = [3, 4, 5, 8, 24, 25, 1000];

fn fails(symptom: Symptom) -> Option<Outcome> {
    let detail = String::new();
    Some(Err(Failure { symptom, detail }))
}

fn runs_at(mb_per_s: f64) -> Option<Outcome> {
    Some(Ok(Speed { mb_per_s, ..SOUND }))
}

/// Runs the rounds as the leader does.
fn visit(hosts: usize, planted: impl Fn(usize, usize) -> Option<Outcome>) -> Visits {
    let (mut done, mut given_up) = (Vec::new(), BTreeSet::new());
    for mut round in schedule::rounds(hosts) {
        given_up.extend(hopeless(&done));
        round.retain(|(a, b)| !given_up.contains(a) && !given_up.contains(b));
        let ways = round.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]);
        done.push(Visits::from_iter(ways.map(|(from, to)| {
            let jitter = ((from * 31 + to * 17) % 200) as f64;
            (
                (from, to),
                planted(from, to).or(runs_at(900.0 + jitter)).unwrap(),
            )
        })));
    }
    done.into_iter().flatten().collect()
}

fn named(
    hosts: usize,
    planted: impl Fn(usize, usize) -> Option<Outcome>,
) -> Vec<(Kind, Vec<usize>)> {
    let visits = visit(hosts, planted);
    let usual = usual(&visits).map_or(SOUND, |it| it.1);
    let slow = visits
        .iter()
        .filter(|it| it.1.as_ref().is_ok_and(|it| is_slow(it, &usual)));
    let slow = slow.map(|(&way, _)| (way, usual)).collect();
    let mut found = Vec::from_iter(
        findings(&visits, &slow, &vec![""; hosts])
            .into_iter()
            .map(|it| (it.kind, it.hosts)),
    );
    found.sort_by_key(|it| it.1.clone());
    found
}

#[test]
fn a_sound_cluster_has_no_finding() {
    assert!(
        SIZES
            .iter()
            .all(|&hosts| named(hosts, |_, _| None).is_empty())
    );
}

#[test]
fn a_faulty_host_is_named_and_none_of_its_partners() {
    let late = Some(Ok(Speed {
        latency_us: 900.0,
        ..SOUND
    }));
    let cases = [
        (Kind::Slow, runs_at(100.0)),
        (Kind::Slow, late),
        (Kind::Unreachable, fails(Symptom::Unreachable)),
        (Kind::Mtu, fails(Symptom::LosesLarge(900, 1300))),
        (Kind::Corrupt, fails(Symptom::Corrupt)),
    ];
    for (index, (hosts, (kind, outcome))) in SIZES
        .iter()
        .flat_map(|&it| cases.clone().map(|case| (it, case)))
        .enumerate()
    {
        let (bad, both_ways) = (index * 7 % hosts, index % 2 == 0);
        let found = named(hosts, |from, to| {
            outcome
                .clone()
                .filter(|_| to == bad || both_ways && from == bad)
        });
        assert_eq!(found, [(kind, vec![bad])], "{hosts} hosts");
    }
}

#[test]
fn a_faulty_link_is_named_and_neither_of_its_hosts() {
    for hosts in SIZES {
        let (a, b) = schedule::rounds(hosts)[1][0];
        for (kind, outcome) in [
            (Kind::Slow, runs_at(100.0)),
            (Kind::Broken, fails(Symptom::Broken)),
        ] {
            let found = named(hosts, |from, to| {
                outcome.clone().filter(|_| (from, to) == (b, a))
            });
            assert_eq!(found, [(kind, vec![a, b])], "{hosts} hosts");
        }
    }
}

#[test]
fn a_host_whose_first_partners_are_all_faulty_is_not_blamed() {
    for hosts in [8, 24, 100] {
        let first = schedule::rounds(hosts).into_iter().take(3).flatten();
        let bad = BTreeSet::from_iter(first.filter(|it| it.1 == hosts - 1).map(|it| it.0));
        let found = named(hosts, |_, to| {
            fails(Symptom::Unreachable).filter(|_| bad.contains(&to))
        });
        assert_eq!(
            found,
            Vec::from_iter(bad.iter().map(|&it| (Kind::Unreachable, vec![it])))
        );
    }
}

#[test]
fn faults_of_different_kinds_are_each_named() {
    let found = named(12, |from, to| match (from, to) {
        (_, 2) => fails(Symptom::Unreachable),
        (5, _) => runs_at(90.0),
        (7, 0 | 9) => fails(Symptom::Corrupt),
        _ => None,
    });
    assert_eq!(
        found,
        [
            (Kind::Unreachable, vec![2]),
            (Kind::Slow, vec![5]),
            (Kind::Corrupt, vec![7])
        ]
    );
}

#[test]
fn what_always_fails_costs_three_rounds() {
    let failures = |visits: Visits| visits.values().filter(|it| it.is_err()).count();
    assert_eq!(
        failures(visit(24, |_, to| fails(Symptom::Unreachable).filter(|_| to == 5))),
        3
    );
    assert_eq!(
        failures(visit(24, |_, _| fails(Symptom::Unreachable))),
        3 * 24
    );
    assert_eq!(
        named(24, |_, _| fails(Symptom::Unreachable)),
        [(Kind::Unreachable, vec![])]
    );
}

#[test]
fn a_host_that_goes_wrong_late_is_named_too() {
    for (hosts, from_round) in [(8, 5), (24, 14), (24, 21), (1000, 13)] {
        let late = Links::from_iter(
            schedule::rounds(hosts)
                .into_iter()
                .skip(from_round)
                .flatten(),
        );
        let is_hit = |from: usize, to: usize| {
            (from == 6 || to == 6) && late.contains(&(from.min(to), from.max(to)))
        };
        for (kind, outcome) in [
            (Kind::Slow, runs_at(100.0)),
            (Kind::Broken, fails(Symptom::Stalled)),
        ] {
            let planted = |from, to| outcome.clone().filter(|_| is_hit(from, to));
            assert_eq!(named(hosts, planted), [(kind, vec![6])], "{hosts} hosts");
            assert!(failed_links(&visit(hosts, planted)).len() <= 3);
        }
    }
}
