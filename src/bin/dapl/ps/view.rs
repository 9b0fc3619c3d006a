//! A survey as tables, and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use daplrs::inspect::{self, Endpoint, Snapshot, Traffic, amount, printable};
use serde_json::{Value, json};

use super::peers::{Peer, Peers, endpoints};
use super::survey::{Process, State};
use crate::output::{Output, Style};

const NOTHING: &str = "-";

pub struct View<'a> {
    processes: &'a [Process],
    peers: Peers<'a>,
    /// For rates, with the time since.
    earlier: Option<(&'a [Process], Duration)>,
    /// The process whose endpoints are to be shown.
    chosen: Option<u32>,
}

/// A total, and with `--watch` what a second adds to it.
struct Flow {
    total: Traffic,
    rates: Option<Rates>,
}

#[derive(Clone, Copy, serde::Serialize)]
struct Rates {
    requests: f64,
    bytes_out: f64,
    bytes_in: f64,
}

struct Row<'a> {
    process: &'a Process,
    endpoint: &'a Endpoint,
    peer: Option<Peer>,
    flow: Flow,
}

fn total(snapshot: &Snapshot) -> Traffic {
    let mut total = Traffic::default();
    snapshot.tallies.values().for_each(|it| total += it.traffic);
    total
}

fn by_state(snapshot: &Snapshot) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for endpoint in &snapshot.endpoints {
        *counts.entry(endpoint.state.as_str()).or_default() += 1;
    }
    counts
}

/// Those that it has used, or else its own.
fn transports(snapshot: &Snapshot) -> BTreeSet<&str> {
    let own = snapshot.tallies.is_empty().then_some(&snapshot.transport);
    snapshot
        .tallies
        .keys()
        .chain(own)
        .map(String::as_str)
        .collect()
}

fn or_nothing(value: Option<impl ToString>) -> String {
    value.map_or(NOTHING.to_owned(), |it| it.to_string())
}

fn time(seconds: f64) -> String {
    match seconds.round() as u64 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

/// Its word in the table, and a sentence with the remedy.
fn wording(process: &Process) -> (&'static str, Option<String>) {
    let (word, problem) = match process.state {
        State::Running => return ("running", None),
        State::Stopped => (
            "stopped",
            format!(
                "is stopped by a signal or a debugger; `kill -CONT {}` continues it",
                process.pid
            ),
        ),
        State::NoAnswer => (
            "no answer",
            "does not answer: it is frozen, stuck inside a DAT call, or out of descriptors; \
             look at it with a debugger, and read `dmesg`"
                .to_owned(),
        ),
        State::OtherVersion => (
            "other version",
            "runs on another version of this library; use the `dapl` of its install".to_owned(),
        ),
    };
    (word, Some(format!("{} {problem}", process.name())))
}

impl Flow {
    fn cells(&self) -> [String; 3] {
        match self.rates {
            Some(it) => [
                format!("{:.0}", it.requests),
                amount(it.bytes_out as u64),
                amount(it.bytes_in as u64),
            ],
            None => [
                self.total.requests.to_string(),
                amount(self.total.bytes_out()),
                amount(self.total.bytes_in()),
            ],
        }
    }
}

impl Row<'_> {
    /// From TRANSPORT on.
    fn cells(&self) -> impl Iterator<Item = String> {
        let endpoint = self.endpoint;
        let own = [
            or_nothing(endpoint.transport.as_ref()),
            endpoint.state.clone(),
            endpoint.requests_outstanding.to_string(),
            endpoint.receives_outstanding.to_string(),
            time(endpoint.idle_seconds),
        ];
        own.into_iter().chain(self.flow.cells())
    }

    fn document(&self) -> Value {
        let mut document = json!(self.endpoint);
        if let Some(fields) = document.as_object_mut() {
            fields.retain(|name, _| name != "ends" && name != "peer_pid");
        }
        document["pid"] = self.process.pid.into();
        document["rank"] = self.process.rank.into();
        document["peer_process"] = json!(self.peer);
        document["per_second"] = json!(self.flow.rates);
        document
    }
}

impl<'a> View<'a> {
    pub fn new(
        processes: &'a [Process],
        earlier: Option<(&'a [Process], Duration)>,
        chosen: Option<u32>,
    ) -> Self {
        Self {
            processes,
            peers: Peers::among(processes),
            earlier,
            chosen,
        }
    }

    fn shown(&self) -> impl Iterator<Item = &'a Process> {
        (self.processes.iter()).filter(|it| self.chosen.is_none_or(|pid| pid == it.pid))
    }

    /// `before` finds the same traffic in an earlier snapshot of the adapter.
    fn flow(
        &self,
        (process, socket): (&Process, &str),
        total: Traffic,
        before: impl FnOnce(&Snapshot) -> Traffic,
    ) -> Flow {
        let rates = self.earlier.map(|(processes, time)| {
            let earlier = processes.iter().find(|it| it.pid == process.pid);
            let before = match earlier.map(|it| (it.adapters.get(socket), it.state)) {
                Some((Some(snapshot), _)) => before(snapshot),
                None | Some((None, State::Running)) => Traffic::default(),
                // It could not say.
                Some((None, _)) => total,
            };
            let (added, rate) = (total.since(before), |count: u64| {
                count as f64 / time.as_secs_f64()
            });
            Rates {
                requests: rate(added.requests),
                bytes_out: rate(added.bytes_out()),
                bytes_in: rate(added.bytes_in()),
            }
        });
        Flow { total, rates }
    }

    fn rows(&self, process: &'a Process, socket: &'a str) -> impl Iterator<Item = Row<'a>> {
        process.adapters[socket]
            .endpoints
            .iter()
            .map(move |endpoint| {
                let before = |snapshot: &Snapshot| {
                    let all = &snapshot.endpoints;
                    let same = all.binary_search_by_key(&endpoint.index, |it| it.index);
                    same.map(|at| all[at].traffic).unwrap_or_default()
                };
                Row {
                    process,
                    endpoint,
                    peer: self.peers.of(process, endpoint),
                    flow: self.flow((process, socket), endpoint.traffic, before),
                }
            })
    }

    /// The other processes' connections to one that cannot list its own.
    fn rows_towards(&self, silent: &Process) -> Vec<Row<'a>> {
        let others = self
            .processes
            .iter()
            .filter(|_| silent.state != State::Running);
        let rows =
            others.flat_map(|it| it.adapters.keys().flat_map(|socket| self.rows(it, socket)));
        rows.filter(|row| row.peer.is_some_and(|it| it.pid == silent.pid))
            .collect()
    }

    fn flow_headings(&self) -> &'static str {
        match self.earlier {
            Some(_) => "MESSAGES/S OUT/S IN/S",
            None => "MESSAGES OUT IN",
        }
    }

    fn show_rows(&self, first: &str, rows: impl Iterator<Item = Vec<String>>, output: &Output) {
        let flows = self.flow_headings();
        output.line("");
        output.table(
            &format!("{first} TRANSPORT STATE REQUESTS RECEIVES IDLE {flows}"),
            rows,
        );
    }

    fn lines_of(&self, process: &Process) -> Vec<Vec<String>> {
        let start = [
            process.pid.to_string(),
            or_nothing(process.rank),
            process.command.clone(),
            wording(process).0.to_owned(),
        ];
        let lines = process.adapters.iter().map(|(socket, snapshot)| {
            let states = by_state(snapshot).into_iter();
            let states = Vec::from_iter(states.map(|(state, count)| format!("{count} {state}")));
            let own = [
                snapshot.adapter.clone(),
                Vec::from_iter(transports(snapshot)).join("+"),
                or_nothing((!states.is_empty()).then(|| states.join(", "))),
            ];
            let flow = self.flow((process, socket), total(snapshot), total);
            [&start[..], &own, &flow.cells()].concat()
        });
        let blank = || [&start[..], &[NOTHING; 6].map(str::to_owned)].concat();
        lines
            .chain(process.adapters.is_empty().then(blank))
            .collect()
    }

    fn peer_cell(&self, row: &Row) -> String {
        let host = or_nothing(row.endpoint.peer_host.as_ref());
        let Some(peer) = row.peer else {
            return match row.endpoint.peer_qualifier {
                0 => host,
                qualifier => format!("{host}, qualifier {qualifier}"),
            };
        };
        let doubt = if peer.is_inferred { "probably " } else { "" };
        match self.processes.iter().find(|it| it.pid == peer.pid) {
            Some(it) if it.state == State::Running => it.name(),
            Some(it) => format!("{doubt}{}, {}", it.name(), wording(it).0),
            None => format!("pid {}", peer.pid),
        }
    }

    fn show_remarks(&self, process: &Process, output: &Output) {
        if let Some(error) = process
            .adapters
            .values()
            .find_map(|it| it.last_error.as_ref())
        {
            let (name, ago) = (process.name(), time(error.seconds_ago));
            output.line(format_args!(
                "\n{name}, {ago} ago: {}",
                printable(&error.text)
            ));
        }
        let Some(problem) = wording(process).1 else {
            return;
        };
        output.line(format_args!("\n{}", output.paint(Style::Red, problem)));
        let rows = self.rows_towards(process);
        if let Some(row) = rows.first() {
            output.line(match row.peer.is_some_and(|it| it.is_inferred) {
                true => "These connections lead to no other process here, so probably to it:",
                false => "These connections lead to it:",
            });
            let cells = rows.iter().map(|row| {
                let who = [row.process.pid.to_string(), or_nothing(row.process.rank)];
                who.into_iter().chain(row.cells()).collect()
            });
            self.show_rows("PID RANK", cells, output);
        }
    }

    pub fn show(&self, output: &Output) {
        if output.json {
            let processes = Value::from_iter(self.shown().map(|it| self.document(it)));
            let document = json!({ "host": inspect::host_name(), "processes": processes });
            return output.document_line(&document);
        }
        if self.shown().next().is_none() {
            return output.line(match self.chosen {
                Some(_) => "the process has closed its adapters",
                None => "no process of this user has an adapter open here",
            });
        }
        let headings = "PID RANK COMMAND STATE ADAPTER TRANSPORT CONNECTIONS";
        let lines = self.shown().flat_map(|it| self.lines_of(it));
        output.table(&format!("{headings} {}", self.flow_headings()), lines);
        for process in self.shown() {
            if self.chosen.is_some() && endpoints(process).next().is_some() {
                let rows = process
                    .adapters
                    .keys()
                    .flat_map(|it| self.rows(process, it));
                let cells = rows.map(|row| {
                    [self.peer_cell(&row)]
                        .into_iter()
                        .chain(row.cells())
                        .collect()
                });
                self.show_rows("PEER", cells, output);
            }
            self.show_remarks(process, output);
        }
    }

    fn document(&self, process: &'a Process) -> Value {
        let adapters = process.adapters.iter().map(|(socket, snapshot)| {
            let flow = self.flow((process, socket), total(snapshot), total);
            let mut document = json!({
                "name": snapshot.adapter,
                "device": snapshot.device,
                "address": snapshot.address,
                "transports": transports(snapshot),
                "connections": by_state(snapshot),
                "traffic": flow.total,
                "per_second": flow.rates,
            });
            if self.chosen.is_some() {
                document["endpoints"] =
                    self.rows(process, socket).map(|it| it.document()).collect();
            }
            document
        });
        json!({
            "pid": process.pid,
            "rank": process.rank,
            "command": process.command,
            "state": process.state,
            "adapters": Value::from_iter(adapters),
            "last_error": process.adapters.values().find_map(|it| it.last_error.as_ref()),
            "connections_to_it": Value::from_iter(self.rows_towards(process).iter().map(Row::document)),
        })
    }
}
