//! Which pairs are tried, and when.

use std::collections::HashMap;

/// Every pair of up to this many hosts is tried.
const MOST_ROUNDS: usize = 24;

/// Two hosts, by their numbers.
pub type Pair = (usize, usize);

/// No host is in two pairs of a round, and no pair comes twice.
///
/// They are rounds of a tournament in which the hosts but one stand in a circle, and those that are
/// as far to the left of one host as to its right meet.
pub fn rounds(hosts: usize) -> Vec<Vec<Pair>> {
    let circle = (hosts + hosts % 2).saturating_sub(1);
    let middles = (0..circle.min(MOST_ROUNDS)).map(|round| match round {
        // These two chain all the hosts together, and the rest spread round the circle.
        0 | 1 => round,
        _ if circle <= MOST_ROUNDS => round,
        _ => 2 + (round - 2) * (circle - 2) / (MOST_ROUNDS - 2),
    });
    let round = |middle: usize| {
        let across = (1..=circle / 2)
            .map(|step| ((middle + step) % circle, (middle + circle - step) % circle));
        let pairs = across.chain((circle < hosts).then_some((middle, circle)));
        Vec::from_iter(pairs.map(|(a, b)| (a.min(b), a.max(b))))
    };
    middles.map(round).filter(|it| !it.is_empty()).collect()
}

/// Splits `pairs` into groups of at most `most`, each of which can run at once. Hosts that are
/// containers or ranks of one machine share its cores, so `seats` gives each host's machine, and
/// how many may work there.
pub fn waves(
    pairs: &[Pair],
    most: usize,
    seats: impl Fn(usize) -> (usize, usize),
) -> Vec<Vec<Pair>> {
    let (mut left, mut waves) = (pairs.to_vec(), Vec::new());
    while !left.is_empty() {
        let (mut wave, mut busy) = (Vec::new(), HashMap::<_, Vec<usize>>::new());
        left.retain(|&(a, b)| {
            let needed = 1 + usize::from(seats(a).0 == seats(b).0);
            let fits = |host: usize| {
                let (machine, room) = seats(host);
                let seated = busy.get(&machine).map_or(&[][..], Vec::as_slice);
                !seated.contains(&host) && seated.len() + needed <= room.max(2)
            };
            let is_taken = wave.len() < most.max(1) && fits(a) && fits(b);
            if is_taken {
                [a, b]
                    .into_iter()
                    .for_each(|it| busy.entry(seats(it).0).or_default().push(it));
                wave.push((a, b));
            }
            !is_taken
        });
        waves.push(wave);
    }
    waves
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    /// Checks what holds at every size, and returns each host's partners.
    fn partners(hosts: usize) -> Vec<BTreeSet<usize>> {
        let mut partners = vec![BTreeSet::new(); hosts];
        for round in rounds(hosts) {
            let seated = BTreeSet::from_iter(round.iter().flat_map(|&(a, b)| [a, b]));
            assert_eq!(
                (round.len(), seated.len()),
                (hosts / 2, hosts / 2 * 2),
                "{hosts}"
            );
            for (a, b) in round {
                assert!(
                    partners[a].insert(b) && partners[b].insert(a),
                    "{hosts}: {a} and {b}"
                );
            }
        }
        partners
    }

    #[test]
    fn a_small_cluster_has_every_pair_once() {
        for hosts in 0..=24 {
            assert!(
                partners(hosts).iter().all(|it| it.len() == hosts - 1),
                "{hosts}"
            );
        }
    }

    #[test]
    fn a_thousand_hosts_take_at_most_30_rounds_that_join_them_all() {
        for hosts in (25..130).chain([999, 1000, 1024, 10_000]) {
            assert!(rounds(hosts).len() <= 30);
            let partners = partners(hosts);
            assert!(partners.iter().all(|it| it.len() >= 23), "{hosts}");
            let (mut reached, mut next) = (BTreeSet::from([0]), vec![0]);
            while let Some(host) = next.pop() {
                next.extend(partners[host].iter().filter(|&&it| reached.insert(it)));
            }
            assert_eq!(reached.len(), hosts);
        }
    }

    #[test]
    fn each_of_a_thousand_hosts_meets_hosts_of_many_racks() {
        for partners in partners(1000) {
            assert!(BTreeSet::from_iter(partners.iter().map(|host| host / 40)).len() >= 10);
        }
    }

    #[test]
    fn only_pairs_that_share_a_host_or_too_few_cores_take_turns() {
        let round = &rounds(8)[0];
        let count = |pairs, most, seats: fn(usize) -> (usize, usize)| {
            let waves = waves(pairs, most, seats);
            assert_eq!(waves.concat().len(), pairs.len());
            waves.len()
        };
        assert_eq!(count(round, usize::MAX, |host| (host, 0)), 1);
        assert_eq!(count(round, 1, |host| (host, 0)), 4);
        assert_eq!(count(round, usize::MAX, |_| (0, 1)), 4);
        assert_eq!(count(round, usize::MAX, |_| (0, 4)), 2);
        assert_eq!(
            count(&[(0, 1), (2, 0), (3, 4)], usize::MAX, |host| (host, 8)),
            2
        );
    }
}
