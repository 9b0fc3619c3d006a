//! All that a check has found, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};

use daplrs::inspect::{counted, printable};
use serde_json::{Value, json};

use super::diagnosis::{self, Visits};
use super::differences::{self, Spread};
use super::facts::Description;
use super::roster::Absence;
use super::schedule::Pair;
use super::visit::Speed;
use crate::output::{Output, Style};

/// In the text. The JSON has them all.
const MOST_NAMES: usize = 8;
const MOST_FINDINGS: usize = 30;

pub struct Host {
    pub name: String,
    pub absence: Option<Absence>,
    pub description: Option<Description>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Dead, hung, or never started.
    Lost,
    /// The doctor's, which may be of many hosts.
    Doctor,
    Alone,
    Differs,
    Mtu,
    Unreachable,
    Broken,
    Corrupt,
    Slow,
}

pub struct Finding {
    pub is_fault: bool,
    pub kind: Kind,
    /// Two are a link, but for the doctor's. None is every pair.
    pub hosts: Vec<usize>,
    pub problem: String,
    pub remedy: String,
}

impl Finding {
    pub fn fault(kind: Kind, hosts: &[usize], problem: String, remedy: &str) -> Self {
        Self {
            is_fault: true,
            kind,
            hosts: hosts.to_vec(),
            problem,
            remedy: remedy.to_owned(),
        }
    }

    pub fn is_link(&self) -> bool {
        self.hosts.len() == 2 && self.kind != Kind::Doctor
    }

    fn status(&self) -> &'static str {
        if self.is_fault { "fault" } else { "warning" }
    }

    pub fn sentence(&self, names: &[&str]) -> String {
        let subject = match self.hosts[..] {
            [] => "every pair".to_owned(),
            [a, b] if self.is_link() => format!("the link of {} and {}", names[a], names[b]),
            _ => some_of(&self.hosts, names),
        };
        printable(&format!("{subject}: {}", self.problem))
    }
}

pub fn some_of(hosts: &[usize], names: &[&str]) -> String {
    match hosts.len() {
        count if count == names.len() && count > 1 => "every host".to_owned(),
        count if 2 * count > names.len() && count > 2 => format!("{count} hosts"),
        count => {
            let first =
                Vec::from_iter(hosts.iter().take(MOST_NAMES).map(|&it| names[it])).join(", ");
            match count.saturating_sub(MOST_NAMES) {
                0 => first,
                more => format!("{first} and {more} more"),
            }
        }
    }
}

pub struct Results {
    pub adapter: String,
    pub hosts: Vec<Host>,
    pub visits: Visits,
    pub findings: Vec<Finding>,
    spreads: Vec<Spread>,
}

/// What is wrong with each host on its own.
fn findings_of_hosts(hosts: &[Host]) -> Vec<Finding> {
    let (mut found, mut doctors) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (index, host) in hosts.iter().enumerate() {
        if let Some(Absence { problem, remedy }) = &host.absence {
            found.push(Finding::fault(
                Kind::Lost,
                &[index],
                format!("it {problem}"),
                remedy,
            ));
        }
        let Some(description) = &host.description else {
            continue;
        };
        let own = description.findings.iter();
        let own = Vec::from_iter(
            own.map(|it| (it.status != "fault", it.text.as_str(), it.fix.as_deref())),
        );
        let unexplained = description
            .destination
            .as_ref()
            .err()
            .filter(|_| own.iter().all(|it| it.0));
        let unexplained = unexplained.map(|it| match it.split_once("; ") {
            Some((problem, remedy)) => (false, problem, Some(remedy)),
            None => (false, it.as_str(), None),
        });
        own.into_iter()
            .chain(unexplained)
            .for_each(|it| doctors.entry(it).or_default().push(index));
    }
    found.extend(
        doctors
            .into_iter()
            .map(|((is_warning, problem, remedy), hosts)| Finding {
                is_fault: !is_warning,
                ..Finding::fault(
                    Kind::Doctor,
                    &hosts,
                    problem.to_owned(),
                    remedy.unwrap_or("run `dapl doctor` there"),
                )
            }),
    );
    found
}

impl Results {
    /// `slow` has the usual speed for each way that is slow, and `mended` the failures that did not recur.
    pub fn new(
        adapter: String,
        hosts: Vec<Host>,
        visits: Visits,
        slow: &BTreeMap<Pair, Speed>,
        mended: &Visits,
    ) -> Self {
        let names = Vec::from_iter(hosts.iter().map(|it| it.name.as_str()));
        let facts = hosts
            .iter()
            .enumerate()
            .filter_map(|(index, it)| Some((index, &it.description.as_ref()?.facts)));
        let spreads = differences::compare(facts);
        let mut findings = findings_of_hosts(&hosts);

        let without = |hosts: &BTreeSet<usize>| {
            let mut visits = visits.clone();
            visits.retain(|(from, to), _| !hosts.contains(from) && !hosts.contains(to));
            visits
        };
        let mut excused =
            BTreeSet::from_iter((0..hosts.len()).filter(|&it| hosts[it].absence.is_some()));
        let among_the_living = without(&excused);
        // What follows from a difference is no further fault.
        for mut finding in differences::findings(&spreads, &names) {
            let failure = diagnosis::failure_of(&finding.hosts, &among_the_living, &names);
            if let Some(effect) = failure
                .or_else(|| diagnosis::slowness_of(&finding.hosts, &among_the_living, slow, &names))
            {
                finding.problem += &format!("; {}", effect.problem);
            }
            excused.extend(&finding.hosts);
            findings.push(finding);
        }
        findings.extend(diagnosis::findings(&without(&excused), slow, &names));
        let links = BTreeSet::from_iter(mended.keys().map(|&(a, b)| [a.min(b), a.max(b)]));
        findings.extend(links.iter().filter_map(|link| {
            let once = diagnosis::failure_of(link, mended, &names)?;
            let problem = format!("{}, but only at the first try", once.problem);
            Some(Finding {
                is_fault: false,
                problem,
                ..once
            })
        }));
        if hosts.len() == 1 {
            let (problem, remedy) = (
                "it is the only host, so no link was tried",
                "start the check on two or more",
            );
            findings.push(Finding {
                is_fault: false,
                ..Finding::fault(Kind::Alone, &[0], problem.to_owned(), remedy)
            });
        }
        findings.sort_by_key(|it| !it.is_fault);
        Self {
            adapter,
            hosts,
            visits,
            findings,
            spreads,
        }
    }

    pub fn names(&self) -> Vec<&str> {
        self.hosts.iter().map(|it| it.name.as_str()).collect()
    }

    pub fn faults(&self) -> usize {
        self.findings.iter().filter(|it| it.is_fault).count()
    }

    /// Such as `8 hosts, 28 of 28 pairs, through dapl-auto`.
    pub fn headline(&self) -> String {
        let (hosts, tried) = (
            self.hosts.len(),
            BTreeSet::from_iter(self.visits.keys().map(|&(a, b)| (a.min(b), a.max(b)))),
        );
        let pairs = counted((hosts * (hosts - 1) / 2) as u64, "pair", "pairs");
        let hosts = counted(hosts as u64, "host", "hosts");
        printable(&format!(
            "{hosts}, {} of {pairs}, through {}",
            tried.len(),
            self.adapter
        ))
    }

    fn show_facts(&self, output: &Output) {
        let (names, (same, different)): (_, (Vec<_>, Vec<_>)) = (
            self.names(),
            self.spreads.iter().partition(|it| it.values.len() == 1),
        );
        let heading = |title| output.line(output.paint(Style::Bold, title));
        let field =
            |fact: &str, value: String| output.line(printable(&format!("  {fact:<24}{value}")));
        if !same.is_empty() {
            heading("the same on each host");
        }
        same.iter()
            .for_each(|it| field(&it.fact, it.values[0].0.clone()));
        if !different.is_empty() {
            heading("different");
        }
        for Spread { fact, values } in different {
            let each = values
                .iter()
                .map(|(value, hosts)| format!("{value} on {}", some_of(hosts, &names)));
            field(fact, Vec::from_iter(each).join("; "));
        }
        if let Some((_, usual)) = diagnosis::usual(&self.visits) {
            heading("usual between two");
            field("RDMA writes", format!("{:.1} MB/s", usual.mb_per_s));
            field("latency", format!("{:.1} us", usual.latency_us));
        }
    }

    pub fn show(&self, output: &Output) {
        output.line(format_args!("\n{}", self.headline()));
        self.show_facts(output);
        let names = self.names();
        if !self.findings.is_empty() {
            output.line(output.paint(Style::Bold, "findings"));
        }
        for finding in self.findings.iter().take(MOST_FINDINGS) {
            let style = if finding.is_fault {
                Style::Red
            } else {
                Style::Yellow
            };
            let status = output.paint(style, format!("{:<7}", finding.status()));
            output.line(format_args!("  {status}  {}", finding.sentence(&names)));
            output.line(format_args!(
                "           fix: {}",
                printable(&finding.remedy)
            ));
        }
        if let more @ 1.. = self.findings.len().saturating_sub(MOST_FINDINGS) {
            output.line(format_args!("  and {more} more, which --json lists"));
        }
        let warnings = self.findings.len() - self.faults();
        output.line(format_args!(
            "\nfaults: {}, warnings: {warnings}",
            self.faults()
        ));
        output.document(&self.document());
    }

    fn document(&self) -> Value {
        let names = self.names();
        let named = |hosts: &[usize]| Value::from_iter(hosts.iter().map(|&it| names[it]));
        let hosts = self.hosts.iter().map(|host| {
            let description = host.description.as_ref();
            json!({
                "name": host.name,
                "is_lost": host.absence.is_some(),
                "host_name": description.map(|it| &it.host_name),
                "address": description.and_then(|it| Some(it.destination.as_ref().ok()?.address.host())),
                "facts": description.map(|it| &it.facts),
            })
        });
        let differences = self
            .spreads
            .iter()
            .filter(|it| it.values.len() > 1)
            .map(|spread| {
                let values = spread
                    .values
                    .iter()
                    .map(|(value, hosts)| json!({ "value": value, "hosts": named(hosts) }));
                json!({ "fact": spread.fact, "values": Value::from_iter(values) })
            });
        let transfers = self.visits.iter().map(|(&(from, to), outcome)| {
            let mut transfer = outcome
                .as_ref()
                .map_or_else(|it| json!({ "error": it.detail }), |it| json!(it));
            (transfer["from"], transfer["to"]) = (names[from].into(), names[to].into());
            transfer
        });
        let findings = self.findings.iter().map(|it| {
            json!({
                "status": it.status(),
                "kind": it.kind,
                "hosts": named(&it.hosts),
                "is_link": it.is_link(),
                "text": it.problem,
                "fix": it.remedy,
            })
        });
        json!({
            "adapter": self.adapter,
            "faults": self.faults(),
            "warnings": self.findings.len() - self.faults(),
            "findings": Value::from_iter(findings),
            "differences": Value::from_iter(differences),
            "hosts": Value::from_iter(hosts),
            "transfers": Value::from_iter(transfers),
        })
    }
}
