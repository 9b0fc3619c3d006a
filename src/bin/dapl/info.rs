//! `dapl info`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use daplrs::registry;
use serde_json::{Value, json};

use crate::output::{Output, Style};
use crate::probe::Probe;
use crate::{Result, catalog};

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is 1 if a named adapter does not open, or if none at all does."
)]
pub struct Options {
    /// Show only these, with their limits and attributes
    #[arg(value_name = "ADAPTER")]
    adapters: Vec<String>,
    /// Also list the stock entries for hardware that this host lacks
    #[arg(short, long)]
    all: bool,
    /// Show limits and attributes
    #[arg(short, long)]
    verbose: bool,
}

pub fn run(options: &Options, output: &Output) -> Result<ExitCode> {
    let (named, catalog) = (!options.adapters.is_empty(), registry::catalog());
    for problem in &catalog.problems {
        eprintln!("dapl: {problem}");
    }
    let is_shown = |name: &String| {
        let absent = registry::find(name).is_some_and(|entry| entry.absent_device().is_some());
        named || options.all || !absent
    };
    let (shown, hidden): (Vec<_>, Vec<_>) = catalog::names(&options.adapters)
        .into_iter()
        .partition(is_shown);

    let (mut adapters, mut usable, mut complaints) = (Vec::new(), 0, BTreeSet::new());
    for name in &shown {
        let probe = Probe::run(name, false);
        complaints.extend(probe.complaints.clone());
        show(&probe, named || options.verbose, output);
        usable += usize::from(probe.trouble.is_none());
        let mut adapter = json!({ "name": name, "usable": probe.trouble.is_none() });
        if let Some(trouble) = probe.trouble {
            adapter["problem"] = trouble.problem.into();
            adapter["remedy"] = trouble.remedy.into();
        }
        for (key, fact) in probe.facts {
            adapter[key] = fact;
        }
        adapters.push(adapter);
    }
    for complaint in complaints {
        eprintln!("dapl: {complaint}");
    }
    if !hidden.is_empty() {
        let count = hidden.len();
        output.line(format_args!(
            "{count} stock entries are for absent hardware; --all lists them"
        ));
    }
    let file = catalog.file.as_ref().map(|file| file.to_string_lossy());
    output.document(
        &json!({ "dat_conf": file, "adapters": adapters, "for_absent_hardware": hidden }),
    );
    let needed = if named { shown.len() } else { 1 };
    Ok(ExitCode::from(u8::from(usable < needed)))
}

fn show(probe: &Probe, verbose: bool, output: &Output) {
    let field = |label: &str, value: &str| output.line(format_args!("    {label:<10} {value}"));
    output.line(output.paint(Style::Bold, &probe.name));
    if !probe.fact("api").is_empty() {
        let (place, api) = (probe.fact("defined_at"), probe.fact("api"));
        field(
            "defined",
            &format!("{place} (DAT {api}, {})", probe.fact("provider")),
        );
    }
    if let Some(trouble) = &probe.trouble {
        field("unusable", &output.paint(Style::Red, &trouble.problem));
        field("fix", &trouble.remedy);
        return;
    }
    field("transport", &probe.summary());
    if !probe.fact("warning").is_empty() {
        field(
            "warning",
            &output.paint(Style::Yellow, probe.fact("warning")),
        );
    }
    if !probe.facts.contains_key("limits") {
        return;
    }
    let limit = |name| &probe.facts["limits"][name];
    let limits = format!(
        "{} endpoints, {} transfers each, {} bytes a message",
        limit("max_eps"),
        limit("max_dto_per_ep"),
        limit("max_message_size"),
    );
    field("limits", &limits);
    for group in ["limits", "attributes"].iter().filter(|_| verbose) {
        for (name, value) in probe.facts[*group].as_object().into_iter().flatten() {
            let value = match value {
                Value::String(text) => text.clone(),
                number => number.to_string(),
            };
            output.line(format_args!("        {name:<28} {value}"));
        }
    }
}
