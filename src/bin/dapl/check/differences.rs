//! What differs between hosts, and which differences are faults.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::facts::{Facts, MTU, PORT_RANGE, RATE, TRANSPORT};
use super::results::{Finding, Kind, some_of};

/// One fact, with the hosts that have each value. The usual value comes first.
pub struct Spread {
    pub fact: String,
    pub values: Vec<(String, Vec<usize>)>,
}

/// The number that a rate or an MTU starts with.
fn number(value: &str) -> f64 {
    let first = value.split(' ').next().and_then(|it| it.parse().ok());
    first.unwrap_or_default()
}

pub fn compare<'a>(hosts: impl Iterator<Item = (usize, &'a Facts)>) -> Vec<Spread> {
    let mut all = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (host, facts) in hosts {
        for (fact, value) in facts {
            all.entry(fact.clone())
                .or_default()
                .entry(value.clone())
                .or_default()
                .push(host);
        }
    }
    let spreads = all.into_iter().map(|(fact, values)| {
        let mut values = Vec::from_iter(values);
        // Of two that are as common, the higher rate or MTU is more likely the one that was meant.
        values.sort_by_key(|(value, hosts)| {
            (
                Reverse(hosts.len()),
                Reverse(number(value) as u64),
                hosts[0],
            )
        });
        Spread { fact, values }
    });
    spreads.collect()
}

pub fn findings(spreads: &[Spread], names: &[&str]) -> Vec<Finding> {
    let mut found = Vec::<Finding>::new();
    // A host on another transport has another MTU and rate for that reason.
    for fact in [TRANSPORT, PORT_RANGE, MTU, RATE] {
        let spread = spreads.iter().find(|it| it.fact == fact);
        let Some(((usual, usual_hosts), others)) = spread.and_then(|it| it.values.split_first())
        else {
            continue;
        };
        for (value, hosts) in others {
            let (kind, remedy) = match fact {
                TRANSPORT => (
                    Kind::Differs,
                    "run `dapl doctor` there: a device is missing, or is passed over".to_owned(),
                ),
                PORT_RANGE => (
                    Kind::Differs,
                    "give every host the same DAPL_PORT_RANGE".to_owned(),
                ),
                MTU => (
                    Kind::Mtu,
                    format!(
                        "set it to {usual}, with `ip link set INTERFACE mtu` or at the subnet manager"
                    ),
                ),
                _ if number(value) < number(usual) => (
                    Kind::Slow,
                    "look at its cable, its card and its switch port".to_owned(),
                ),
                _ => continue,
            };
            let problem = format!(
                "its {fact} is {value}, against {usual} on {}",
                some_of(usual_hosts, names)
            );
            let is_new = |host: &&usize| {
                !found
                    .iter()
                    .any(|it| it.kind == Kind::Differs && it.hosts == [**host])
            };
            let each = hosts
                .iter()
                .filter(is_new)
                .map(|&host| Finding::fault(kind, &[host], problem.clone(), &remedy));
            let each = Vec::from_iter(each);
            found.extend(each);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_difference_that_harms_a_job_is_a_fault_and_of_the_odd_host() {
        let usual = [
            (TRANSPORT, "infiniband"),
            (MTU, "4096"),
            (RATE, "56 Gb/sec (4X FDR)"),
            ("kernel", "3.10"),
        ];
        let odd: [&[_]; 7] = [
            &[(MTU, "2048")],
            &[],
            &[(RATE, "100 Gb/sec (4X EDR)")],
            &[(RATE, "14 Gb/sec (1X FDR)")],
            &[("kernel", "4.18")],
            &[(TRANSPORT, "shm"), (MTU, "1500"), (RATE, "1 Gb/sec")],
            &[],
        ];
        let hosts = odd.map(|odd| {
            Facts::from_iter(usual.iter().chain(odd).map(|&(a, b)| (a.into(), b.into())))
        });
        let spreads = compare(hosts.iter().enumerate());
        assert_eq!(
            Vec::from_iter(spreads.iter().map(|it| it.values.len())),
            [3, 2, 4, 2]
        );
        let found = findings(&spreads, &[""; 7])
            .into_iter()
            .map(|it| (it.kind, it.hosts[0]));
        assert_eq!(
            Vec::from_iter(found),
            [(Kind::Differs, 5), (Kind::Mtu, 0), (Kind::Slow, 3)]
        );
    }
}
