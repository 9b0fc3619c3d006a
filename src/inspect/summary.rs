//! Adding up the records of one process or of a whole job, and saying it in a few lines.

use super::{
    Tally,
    notices::Notice,
    printable,
    report::{Entry, Record},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

/// The largest size of each class but the last.
const SIZE_CLASSES: [u32; 6] = [64, 512, 4 << 10, 32 << 10, 256 << 10, 2 << 20];
const BUSIEST_SHOWN: usize = 3;
const NOTICES_SHOWN: usize = 5;

/// How many requests there have been in each class of sizes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sizes([u64; SIZE_CLASSES.len() + 1]);

impl Sizes {
    #[cold]
    pub fn count(&mut self, bytes: u32) {
        self.0[SIZE_CLASSES.partition_point(|&largest| largest < bytes)] += 1;
    }
}

/// What has gone through one adapter since it was opened.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Tells the opens of one process apart.
    pub serial: u64,
    pub adapter: String,
    /// The adapter is closed, or its process is exiting.
    pub is_final: bool,
    pub tallies: BTreeMap<String, Tally>,
    pub sizes: Sizes,
}

/// Ranks come in their order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Process {
    rank: Option<u32>,
    host: String,
    pid: u32,
}

impl Process {
    fn name(&self) -> String {
        match self.rank {
            Some(rank) => format!("rank {rank} on {}", self.host),
            None => format!("process {} on {}", self.pid, self.host),
        }
    }
}

#[derive(Default)]
pub struct Summary {
    usages: BTreeMap<Process, BTreeMap<u64, Usage>>,
    /// With the order in which they came.
    notices: BTreeMap<Notice, (usize, BTreeSet<Process>)>,
    /// The most that a launcher has told a process of.
    ranks: u32,
}

/// Bytes, to a tenth of their unit.
pub fn amount(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

pub fn counted(count: u64, singular: &str, plural: &str) -> String {
    format!("{count} {}", if count == 1 { singular } else { plural })
}

impl Summary {
    pub fn add(&mut self, record: Record) {
        let Record {
            rank, host, pid, ..
        } = record;
        let process = Process { rank, host, pid };
        self.ranks = self.ranks.max(record.ranks.unwrap_or(0));
        match record.entry {
            Entry::Usage(usage) => {
                let usages = self.usages.entry(process).or_default();
                // The event thread may write an older one just after the last.
                if usages
                    .get(&usage.serial)
                    .is_none_or(|known| !known.is_final)
                {
                    usages.insert(usage.serial, usage);
                }
            }
            Entry::Notice(notice) => {
                let first = (self.notices.len(), BTreeSet::new());
                self.notices
                    .entry(notice)
                    .or_insert(first)
                    .1
                    .insert(process);
            }
        }
    }

    fn every_usage(&self) -> impl Iterator<Item = &Usage> {
        self.usages.values().flat_map(BTreeMap::values)
    }

    /// Without those that a program has only opened, if it has used any.
    fn adapters(&self) -> Vec<&str> {
        let has_used_one = self.every_usage().any(|it| !it.tallies.is_empty());
        let used = self
            .every_usage()
            .filter(|it| it.tallies.is_empty() != has_used_one);
        Vec::from_iter(BTreeSet::from_iter(used.map(|it| it.adapter.as_str())))
    }

    fn tallies(&self) -> BTreeMap<&str, Tally> {
        let mut all = BTreeMap::<_, Tally>::new();
        for (transport, tally) in self.every_usage().flat_map(|usage| &usage.tallies) {
            *all.entry(transport.as_str()).or_default() += *tally;
        }
        all
    }

    /// Each class's largest size, if it has one, and its count.
    fn sizes(&self) -> impl Iterator<Item = (Option<u32>, u64)> {
        (0..=SIZE_CLASSES.len()).map(|class| {
            let count = self.every_usage().map(|it| it.sizes.0[class]).sum();
            (SIZE_CLASSES.get(class).copied(), count)
        })
    }

    fn busiest(&self) -> Vec<(&Process, u64)> {
        let mut all = Vec::from_iter(self.usages.iter().map(|(process, usages)| {
            let tallies = usages.values().flat_map(|it| it.tallies.values());
            (
                process,
                tallies.map(|it| it.traffic.bytes_requested()).sum(),
            )
        }));
        all.sort_by_key(|&(_, bytes)| Reverse(bytes));
        all.retain(|&(_, bytes)| bytes != 0);
        all.truncate(BUSIEST_SHOWN);
        all
    }

    fn cut_short(&self) -> Vec<&Process> {
        let all = self.usages.iter();
        let open = all.filter(|(_, usages)| usages.values().any(|it| !it.is_final));
        open.map(|(process, _)| process).collect()
    }

    fn silent_ranks(&self) -> Vec<u32> {
        let heard = BTreeSet::from_iter(self.usages.keys().filter_map(|it| it.rank));
        (0..self.ranks).filter(|it| !heard.contains(it)).collect()
    }

    /// A connection has `ends` in the records.
    fn traffic_lines(&self, ends: u64) -> Vec<String> {
        let connections = |count: u64| counted(count.div_ceil(ends), "connection", "connections");
        let (mut lines, tallies) = (Vec::new(), self.tallies());
        for (transport, tally) in &tallies {
            let traffic = &tally.traffic;
            let bytes = match ends {
                1 => format!(
                    "{} out, {} in",
                    amount(traffic.bytes_out()),
                    amount(traffic.bytes_in())
                ),
                _ => amount(traffic.bytes_requested()),
            };
            let (connections, messages) = (connections(tally.connections), traffic.requests);
            let messages = counted(messages, "message", "messages");
            lines.push(format!("{transport}: {connections}, {messages}, {bytes}"));
        }
        if tallies.is_empty() && !self.usages.is_empty() {
            lines.push("no connection was made".to_owned());
        }
        let all: u64 = self.sizes().map(|(_, count)| count).sum();
        let shares = self.sizes().filter(|it| it.1 != 0).map(|(largest, count)| {
            let class = largest.map_or("larger".to_owned(), |bytes| {
                format!("to {}", amount(bytes.into()).replace(".0", ""))
            });
            match 100.0 * count as f64 / all as f64 {
                ..0.5 => format!("<1% {class}"),
                share => format!("{share:.0}% {class}"),
            }
        });
        lines.extend((all != 0).then(|| format!("sizes: {}", Vec::from_iter(shares).join(", "))));
        if let count @ 1.. = tallies.values().map(|it| it.without_direct_copies).sum() {
            lines.push(format!(
                "fallback: no direct copies on {} of shm, so large messages are copied twice; \
                 see DAPL_SHM_DIRECT_COPY, and allow process_vm_readv",
                connections(count)
            ));
        }
        lines
    }

    /// Errors come first.
    fn notice_lines(&self, source: impl Fn(&BTreeSet<Process>) -> String) -> Vec<String> {
        let mut notices = Vec::from_iter(&self.notices);
        notices.sort_by_key(|(notice, (order, processes))| {
            (!notice.is_error, Reverse(processes.len()), *order)
        });
        let shown = notices
            .iter()
            .take(NOTICES_SHOWN)
            .map(|(notice, (_, processes))| {
                let kind = if notice.is_error { "error" } else { "warning" };
                format!("{kind}{}: {}", source(processes), notice.text)
            });
        let more = notices.len().saturating_sub(NOTICES_SHOWN);
        let last = match more {
            0 => notices.is_empty().then(|| "no error or warning".to_owned()),
            _ => Some(format!("and {more} more errors and warnings")),
        };
        shown.chain(last).collect()
    }

    pub fn lines_of_one_process(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.adapters().iter().map(|it| format!("adapter {it}")));
        lines.extend(self.traffic_lines(1));
        lines.extend(self.notice_lines(|_| String::new()));
        lines
    }

    pub fn lines_of_job(&self) -> Vec<String> {
        let some_of = |first: String, count: usize| match count {
            1 => first,
            _ => format!("{first} and {} more", count - 1),
        };
        let hosts = BTreeSet::from_iter(self.usages.keys().map(|it| &it.host)).len();
        let mut lines = vec![match self.usages.len() {
            0 => "no process opened an adapter of this library; `dapl doctor` says what the job \
                  would get"
                .to_owned(),
            count => format!(
                "{} on {}, through {}",
                counted(count as u64, "process", "processes"),
                counted(hosts as u64, "host", "hosts"),
                self.adapters().join(", ")
            ),
        }];
        // A lone process has its peers outside the job.
        lines.extend(self.traffic_lines(self.usages.len().clamp(1, 2) as u64));
        if let busiest @ [_, _, ..] = &self.busiest()[..] {
            let each = busiest
                .iter()
                .map(|(it, bytes)| format!("{} {}", it.name(), amount(*bytes)));
            lines.push(format!("busiest: {}", Vec::from_iter(each).join(", ")));
        }
        if let all @ [first, ..] = &self.cut_short()[..] {
            let who = some_of(first.name(), all.len());
            lines.push(format!(
                "killed or still running, so counted in part: {who}"
            ));
        }
        if let all @ [first, ..] = &self.silent_ranks()[..] {
            let who = some_of(format!("rank {first}"), all.len());
            lines.push(format!(
                "not counted, for want of an adapter or of the report's folder: {who}"
            ));
        }
        lines.extend(self.notice_lines(|processes| {
            let first = processes.first().map(Process::name).unwrap_or_default();
            format!(" from {}", some_of(first, processes.len()))
        }));
        lines.iter().map(|line| printable(line)).collect()
    }

    pub fn document(&self) -> Value {
        let sizes = self
            .sizes()
            .map(|(largest, count)| json!({ "to_bytes": largest, "count": count }));
        let busiest = self.busiest().into_iter();
        let notices = self.notices.iter().map(|(notice, (_, processes))| {
            json!({ "is_error": notice.is_error, "text": notice.text, "from": processes })
        });
        json!({
            "processes": self.usages.len(),
            "adapters": self.adapters(),
            "transports": self.tallies(),
            "sizes": Vec::from_iter(sizes),
            "busiest": Vec::from_iter(busiest.map(|(it, bytes)| json!({ "process": it, "bytes": bytes }))),
            "counted_in_part": self.cut_short(),
            "ranks_not_counted": self.silent_ranks(),
            "notices": Vec::from_iter(notices),
        })
    }
}
