//! From the outcomes of visits to the hosts and links that are at fault.

use std::collections::{BTreeMap, BTreeSet};

use super::results::{Finding, Kind};
use super::schedule::Pair;
use super::visit::{Failure, Outcome, Speed, Symptom};

/// A rate under this share of the usual one is slow.
const SLOW_SHARE: f64 = 0.6;
/// So is a latency over ten times the usual one, by this many microseconds.
const LATENCY_MARGIN: f64 = 100.0;
/// A host that has failed with this many in a row is tried no more.
const ENOUGH_FAILURES: usize = 3;

/// By way: from a pair's first host to its second.
pub type Visits = BTreeMap<Pair, Outcome>;
/// Both ways between two hosts, of which the lower comes first.
type Links = BTreeSet<Pair>;

fn links<'a>(ways: impl IntoIterator<Item = &'a Pair>) -> Links {
    ways.into_iter()
        .map(|&(a, b)| (a.min(b), a.max(b)))
        .collect()
}

fn failed_links(visits: &Visits) -> Links {
    links(visits.iter().filter(|it| it.1.is_err()).map(|it| it.0))
}

fn partners(links: &Links) -> BTreeMap<usize, Vec<usize>> {
    let mut partners = BTreeMap::<_, Vec<_>>::new();
    for (host, partner) in links.iter().flat_map(|&(a, b)| [(a, b), (b, a)]) {
        partners.entry(host).or_default().push(partner);
    }
    partners
}

/// Hosts that would cost a timeout in every further round, and show nothing new.
pub fn hopeless(rounds: &[Visits]) -> BTreeSet<usize> {
    let latest = rounds.iter().rev().take(ENOUGH_FAILURES).cloned();
    let visits = &Visits::from_iter(latest.flatten());
    let failed = failed_links(visits);
    let sound = partners(&(&links(visits.keys()) - &failed));
    let hosts = partners(&failed).into_iter().filter(|(host, partners)| {
        // Its failures with other faulty hosts say nothing of it, unless all are faulty.
        let telling = partners
            .iter()
            .filter(|it| sound.is_empty() || sound.contains_key(it));
        !sound.contains_key(host) && telling.count() >= ENOUGH_FAILURES
    });
    hosts.map(|(host, _)| host).collect()
}

/// Takes out of `tried` and `bad` the links of each host that has at least two bad ones, which are
/// most of its own or twice as many as its partners have. The worst goes first, and so clears them.
fn blame(tried: &mut Links, bad: &mut Links) -> Vec<usize> {
    let mut hosts = Vec::new();
    loop {
        let (all, failing) = (partners(tried), partners(bad));
        let guilty = failing.iter().filter_map(|(&host, partners)| {
            let (count, theirs) = (partners.len(), partners.iter().map(|it| failing[it].len()));
            let share = count as f64 / all[&host].len() as f64;
            let stands_out = share > 0.5 || count * count >= 2 * theirs.sum::<usize>();
            (count >= 2 && stands_out).then_some((share, count, host))
        });
        let Some((.., host)) = guilty.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))) else {
            return hosts;
        };
        for links in [&mut *tried, &mut *bad] {
            links.retain(|&(a, b)| a != host && b != host);
        }
        hosts.push(host);
    }
}

struct Blame {
    hosts: Vec<usize>,
    /// Those that no host accounts for.
    links: Links,
    /// Every link of the other hosts.
    tried: Links,
}

fn blame_failures(visits: &Visits) -> Blame {
    let mut tried = links(visits.keys());
    let mut links = failed_links(visits);
    let hosts = blame(&mut tried, &mut links);
    Blame {
        hosts,
        links,
        tried,
    }
}

fn has_all_failed(visits: &Visits) -> bool {
    let tried = links(visits.keys());
    tried.len() > 1 && failed_links(visits) == tried
}

/// Those that fail though their hosts are sound.
pub fn doubtful_links(visits: &Visits) -> Links {
    match has_all_failed(visits) {
        true => Links::new(),
        false => blame_failures(visits).links,
    }
}

/// The speed that a quarter of the ways beat, which one slow host of three does not lower, and a
/// way that has that rate.
pub fn usual(visits: &Visits) -> Option<(Pair, Speed)> {
    let mut all = Vec::from_iter(
        visits
            .iter()
            .filter_map(|(&way, it)| Some((way, *it.as_ref().ok()?))),
    );
    let quarter = all.len() / 4;
    all.sort_by(|a, b| a.1.latency_us.total_cmp(&b.1.latency_us));
    let latency_us = all.get(quarter)?.1.latency_us;
    all.sort_by(|a, b| b.1.mb_per_s.total_cmp(&a.1.mb_per_s));
    let (way, speed) = all[quarter];
    Some((
        way,
        Speed {
            latency_us,
            ..speed
        },
    ))
}

fn has_low_rate(speed: &Speed, usual: &Speed) -> bool {
    speed.mb_per_s < SLOW_SHARE * usual.mb_per_s
}

pub fn is_slow(speed: &Speed, usual: &Speed) -> bool {
    has_low_rate(speed, usual) || speed.latency_us > 10.0 * usual.latency_us + LATENCY_MARGIN
}

/// The ways that start or end at one host, or that join two.
fn ways_of<'a, T>(all: &'a BTreeMap<Pair, T>, hosts: &[usize]) -> Vec<(Pair, &'a T)> {
    let ways = all
        .iter()
        .filter(|&(&(from, to), _)| hosts.iter().all(|&it| it == from || it == to));
    ways.map(|(&way, value)| (way, value)).collect()
}

/// Such as `to it`, if all the `ways` lead one way.
fn direction(ways: &[Pair], hosts: &[usize], names: &[&str]) -> String {
    let all_from = |host| ways.iter().all(|way| way.0 == host);
    match (hosts, ways) {
        (&[host], _) if all_from(host) => " from it".to_owned(),
        (&[host], _) if ways.iter().all(|way| way.1 == host) => " to it".to_owned(),
        ([_, _], &[(from, to)]) => format!(" from {} to {}", names[from], names[to]),
        _ => String::new(),
    }
}

fn extent(ways: &[Pair], hosts: &[usize], visits: &Visits) -> String {
    let tried = links(ways_of(visits, hosts).iter().map(|it| &it.0)).len();
    match hosts {
        [_] => format!(", with {} of the {tried} hosts tried", links(ways).len()),
        _ => String::new(),
    }
}

/// Of one host, of the link between two, or with none of the whole cluster.
pub fn failure_of(hosts: &[usize], visits: &Visits, names: &[&str]) -> Option<Finding> {
    let failed = ways_of(visits, hosts)
        .into_iter()
        .filter_map(|(way, it)| Some((way, it.as_ref().err()?)));
    let (ways, failures): (Vec<_>, Vec<_>) = failed.unzip();
    let Failure { symptom, detail } = failures.into_iter().max_by_key(|it| it.symptom)?;
    let (way, extent) = (direction(&ways, hosts, names), extent(&ways, hosts, visits));
    let (kind, problem, remedy) = match symptom {
        Symptom::Unreachable => (
            Kind::Unreachable,
            format!("connections{way} fail{extent} ({detail})"),
            "open the firewall between the hosts, or set DAPL_PORT_RANGE to ports that are open; \
             with no firewall, check the routes and DAPL_INTERFACE",
        ),
        Symptom::Broken | Symptom::Stalled => (
            Kind::Broken,
            format!("transfers{way} break off{extent} ({detail})"),
            "look at the port's error counters and at `dmesg`, and change the cable",
        ),
        Symptom::LosesLarge(passes, lost) => (
            Kind::Mtu,
            format!(
                "{lost} bytes do not get through where {passes} do{extent}, so an MTU is too small"
            ),
            "give the switch port, and every link on the way, the hosts' MTU",
        ),
        Symptom::Corrupt => (
            Kind::Corrupt,
            format!("data arrives changed{extent} ({detail})"),
            "take it out of service, and test its memory, card and cable; \
             on tcp, DAPL_TCP_CRC=1 makes this an error in a job",
        ),
    };
    Some(Finding::fault(kind, hosts, problem, remedy))
}

/// `slow` has the usual speed for each way that is not up to it.
pub fn slowness_of(
    hosts: &[usize],
    visits: &Visits,
    slow: &BTreeMap<Pair, Speed>,
    names: &[&str],
) -> Option<Finding> {
    let all = ways_of(slow, hosts).into_iter();
    let mut all = Vec::from_iter(
        all.filter_map(|(way, usual)| Some((way, visits.get(&way)?.as_ref().ok()?, usual))),
    );
    all.sort_by(|a, b| a.1.mb_per_s.total_cmp(&b.1.mb_per_s));
    let (ways, &(_, speed, usual)) = (
        Vec::from_iter(all.iter().map(|it| it.0)),
        all.get(all.len() / 2)?,
    );
    let (way, extent) = (direction(&ways, hosts, names), extent(&ways, hosts, visits));
    let figures = match has_low_rate(speed, usual) {
        true => format!(
            "{:.1} MB/s where {:.1} is usual",
            speed.mb_per_s, usual.mb_per_s
        ),
        false => format!(
            "{:.0} us where {:.0} is usual",
            speed.latency_us, usual.latency_us
        ),
    };
    let remedy = match hosts {
        [_] => {
            "look at its cable, its port's rate and error counters, `tc qdisc`, and other work on the host"
        }
        _ => "look at the switches and the route between the two",
    };
    Some(Finding::fault(
        Kind::Slow,
        hosts,
        format!("transfers{way} are slow{extent}: {figures}"),
        remedy,
    ))
}

pub fn findings(visits: &Visits, slow: &BTreeMap<Pair, Speed>, names: &[&str]) -> Vec<Finding> {
    if has_all_failed(visits) {
        return Vec::from_iter(failure_of(&[], visits, names));
    }
    let subjects = |hosts: Vec<usize>, links: &Links| {
        let links = Vec::from_iter(links.iter().map(|&(a, b)| vec![a, b]));
        hosts.into_iter().map(|it| vec![it]).chain(links)
    };
    let Blame {
        hosts,
        links: failed,
        tried,
    } = blame_failures(visits);
    let failures = subjects(hosts, &failed).filter_map(|it| failure_of(&it, visits, names));
    let mut tried = &tried - &failed;
    let mut slow_links = &links(slow.keys()) & &tried;
    let slow_hosts = blame(&mut tried, &mut slow_links);
    let slownesses =
        subjects(slow_hosts, &slow_links).filter_map(|it| slowness_of(&it, visits, slow, names));
    failures.chain(slownesses).collect()
}

#[cfg(test)]
mod tests;
