//! Tries an adapter in a child process, so that a provider which crashes or hangs is only a finding.

use std::fs::File;
use std::io::{Read, Seek};
use std::process::ExitCode;
use std::time::Duration;

use daplrs::host;
use daplrs::registry::Server;
use serde_json::{Map, Value, json};

use crate::child::{self, Child};
use crate::echo::{Client, Peer};
use crate::{Result, catalog, dat};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Options {
    adapter: String,
    #[arg(long)]
    transfer: bool,
}

pub struct Trouble {
    pub problem: String,
    pub remedy: String,
}

/// What is known of one adapter.
pub struct Probe {
    pub name: String,
    /// The rest of its JSON form.
    pub facts: Map<String, Value>,
    pub trouble: Option<Trouble>,
    /// What the library said of bad values of variables.
    pub complaints: Vec<String>,
}

impl Probe {
    /// Opens the adapter, and with `transfer` moves checked data through it.
    pub fn run(name: &str, transfer: bool) -> Self {
        let (mut facts, mut printed) = (Map::new(), String::new());
        let trouble = gather(name, transfer, &mut facts, &mut printed).err();
        let messages = printed.lines().filter_map(message_in);
        let complaints =
            messages.filter(|message| message.starts_with("DA") || message.starts_with("I_MPI_"));
        Self {
            trouble,
            name: name.to_owned(),
            facts,
            complaints: complaints.map(str::to_owned).collect(),
        }
    }

    pub fn fact(&self, key: &str) -> &str {
        self.facts
            .get(key)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    /// Such as `shm, 10.0.0.1 (eth0)`.
    pub fn summary(&self) -> String {
        let address = self.fact("address");
        match self.fact("transport") {
            "" if address.is_empty() => self.fact("provider").to_owned(),
            "" => format!("{}, {address}", self.fact("provider")),
            transport => format!("{transport}, {address} ({})", self.fact("device")),
        }
    }
}

fn gather(
    name: &str,
    transfer: bool,
    facts: &mut Map<String, Value>,
    printed: &mut String,
) -> Result<(), Trouble> {
    let mut note = |key: &str, value: String| facts.insert(key.to_owned(), value.into());
    if let Some(entry) = catalog::entry(name) {
        note("defined_at", entry.origin.to_string());
        note("api", entry.version.to_string());
        match entry.server() {
            Server::Ours(adapter) => {
                note("provider", "dapl-rs".to_owned());
                note("transport", host::transport_of(&adapter).to_string());
                let placement = host::placement(&adapter).map_err(|fault| Trouble {
                    problem: fault.problem,
                    remedy: fault.remedy,
                })?;
                note("device", placement.place);
                if let Some(wire) = placement.wire {
                    note("wire", wire.to_string());
                }
                if let Some(caution) = host::caution(&adapter) {
                    note("warning", caution.to_string());
                }
            }
            Server::Foreign | Server::Missing(_) => drop(note("provider", entry.library.clone())),
        }
    }
    let mut arguments = vec!["probe", "--", name];
    if transfer {
        arguments.insert(1, "--transfer");
    }
    let log = daplrs::sys::memory_file("log").map(File::from);
    let mut log = log.map_err(|error| explain(name, &error.to_string(), ""))?;
    let answer = Child::start(&arguments, &log).and_then(|mut child| {
        let answer = child.answer(PATIENCE);
        answer.map_err(|error| format!("the process that tried it {error}").into())
    });
    let mut bytes = Vec::new();
    let _ = log.rewind().and_then(|()| log.read_to_end(&mut bytes));
    *printed = String::from_utf8_lossy(&bytes).into_owned();
    let error = match answer {
        Ok(Value::Object(found)) => {
            facts.extend(found);
            return Ok(());
        }
        Ok(error) => error.as_str().unwrap_or_default().to_owned(),
        Err(error) => error.to_string(),
    };
    Err(explain(name, &error, printed))
}

/// Prefers the library's own message to the bare status that it returned.
fn explain(name: &str, error: &str, printed: &str) -> Trouble {
    let trace_it = format!("run `DAPL_DBG_TYPE=0xffff dapl ping -a {name}` to see each step");
    let own = printed.lines().find_map(failure_in);
    let (problem, remedy) = own.or(error.split_once("; ")).unwrap_or((error, &trace_it));
    let mut lines = printed.lines().map(str::trim);
    let problem = match lines.rfind(|line| !line.is_empty() && message_in(line).is_none()) {
        Some(last) if own.is_none() => format!("{problem}, after printing {last:?}"),
        _ => problem.to_owned(),
    };
    let remedy = remedy.to_owned();
    Trouble { problem, remedy }
}

/// What follows "dapl HOST:PID: " and any "rank N: ".
fn message_in(line: &str) -> Option<&str> {
    let message = line.strip_prefix("dapl ")?.split_once(": ")?.1;
    match message.strip_prefix("rank ") {
        Some(rest) => Some(rest.split_once(": ")?.1),
        None => Some(message),
    }
}

/// The two halves of "dapl HOST:PID: OPERATION: cause; remedy".
fn failure_in(line: &str) -> Option<(&str, &str)> {
    let message = message_in(line)?;
    // Traces, warnings, and complaints about variables and other lines, are not why this adapter failed.
    let is_aside = message.starts_with("dat.conf") || message.starts_with("adapter ");
    if is_aside || !message.starts_with(char::is_lowercase) {
        return None;
    }
    match message.starts_with("dat_ia_open") {
        true => message.split_once(": ")?.1.split_once("; "),
        false => message.split_once("; "),
    }
}

/// The child's part. It answers with an object of facts, or with an error as a string.
pub fn answer(options: &Options) -> Result<ExitCode> {
    child::follow_parent();
    let answer = examine(options).unwrap_or_else(|error| error.to_string().into());
    child::tell_parent(&answer)?;
    Ok(ExitCode::SUCCESS)
}

fn examine(options: &Options) -> Result<Value> {
    /// More than any transport sends inline, or in one frame.
    const SIZE: usize = 96 << 10;
    if let Some(entry) = catalog::entry(&options.adapter).filter(catalog::is_for_dat_1_only) {
        dat::open_and_close_as_dat_1(&entry.name, entry.thread_safe)?;
        return Ok(json!({}));
    }
    let ia = catalog::open(&options.adapter)?;
    let description = ia.describe()?;
    if options.transfer {
        let client = Client::connect(&ia, &Peer::on_this_host(&options.adapter), SIZE)?;
        client.prepare(SIZE, 1);
        client.round_trip(SIZE)?;
        client.verify(SIZE, "a send")?;
        client.prepare(SIZE, 2);
        client.write(SIZE, 1)?;
        client.read(SIZE, 1)?;
        client.verify(SIZE, "an RDMA write or read")?;
    }
    Ok(json!({
        "address": description.address.host(),
        "limits": Value::from_iter(description.limits),
        "attributes": Value::from_iter(description.attributes),
    }))
}

#[cfg(test)]
mod tests {
    use super::explain;

    #[test]
    fn the_librarys_message_explains_a_failure() {
        let printed = "dapl n1:7: DAPL_WR_MAX: bad; ignored\n\
                       dapl n1:7: dat.conf: line 3 is bad; fix it\n\
                       dapl n1:7: rank 3: dat_ia_open(ib0): it is down; bring it up\n";
        let trouble = explain("ib0", "DAT_ABORT", printed);
        assert_eq!(
            (&*trouble.problem, &*trouble.remedy),
            ("it is down", "bring it up")
        );
    }

    #[test]
    fn another_providers_last_words_are_kept() {
        let trouble = explain("ib0", "DAT_ABORT", "first\n no such port \n\n");
        assert_eq!(
            trouble.problem,
            "DAT_ABORT, after printing \"no such port\""
        );
    }
}
