//! `dapl selftest`: runs the conformance program that is installed with this command.

mod report;

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use daplrs::registry::substitute;
use serde_json::json;

use crate::output::{Output, Style};
use crate::probe::Probe;
use crate::{Result, child, install};
use report::Report;

const PROGRAM: &str = "libexec/dapl-rs/conformance";

#[derive(clap::Args)]
#[command(
    after_help = "The cases connect only to the adapter's own address, and need no privileges. One that needs
what the adapter or the host lacks is left out, and the report says why.
The exit status is 1 if any case fails.

Examples:
  dapl selftest
  dapl selftest ofa-v2-mlx5_0-1u --only '^(connect|rdma)/' --report rdma.txt"
)]
pub struct Options {
    /// The adapter [default: DAPL_ADAPTER, or dapl-auto]
    #[arg(value_name = "ADAPTER")]
    name: Option<String>,
    /// The same
    #[arg(short, long, value_name = "NAME", conflicts_with = "name")]
    adapter: Option<String>,
    /// Run only the cases whose names match this regular expression
    #[arg(
        long,
        value_name = "PATTERN",
        default_value = ".",
        hide_default_value = true
    )]
    only: String,
    /// Where to write the report [default: dapl-selftest-HOST-TIME.txt]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Passed,
    Failed,
    LeftOut,
}

struct Case {
    name: String,
    outcome: Outcome,
    /// What it printed, if it did not pass.
    lines: Vec<String>,
}

impl Case {
    /// From a line such as "ok    send/gathers (0.01 s)".
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split(' ').filter(|_| !line.starts_with(' '));
        let outcome = match words.next()? {
            "ok" => Outcome::Passed,
            "FAIL" => Outcome::Failed,
            "out" => Outcome::LeftOut,
            _ => return None,
        };
        Some(Self {
            name: words.find(|word| !word.is_empty())?.to_owned(),
            outcome,
            lines: Vec::new(),
        })
    }
}

fn topic(name: &str) -> &str {
    name.split_once('/').map_or(name, |(topic, _)| topic)
}

fn count(cases: &[Case], outcome: Outcome) -> usize {
    cases.iter().filter(|case| case.outcome == outcome).count()
}

fn tally(cases: &[Case]) -> String {
    let (passed, failed) = (count(cases, Outcome::Passed), count(cases, Outcome::Failed));
    match count(cases, Outcome::LeftOut) {
        0 => format!("{passed} passed, {failed} failed"),
        left_out => format!("{passed} passed, {failed} failed, {left_out} left out"),
    }
}

fn names_matching(program: &Path, pattern: &str) -> Result<Vec<String>> {
    let listed = install::runner(program)
        .args(["--list", "--", pattern])
        .output();
    let listed = listed
        .ok()
        .filter(|it| matches!(it.status.code(), Some(0 | 2)))
        .ok_or_else(|| {
            format!(
                "cannot run {}; keep bin, lib and libexec together, or install again",
                program.display()
            )
        })?;
    let names = Vec::from_iter(
        String::from_utf8_lossy(&listed.stdout)
            .lines()
            .map(str::to_owned),
    );
    match names.is_empty() {
        true => Err(format!(
            "no case matches {pattern:?}; give a regular expression, such as '^rdma/'"
        )
        .into()),
        false => Ok(names),
    }
}

/// The cases are no rank, count the library's messages, and must get the very adapter that is named.
fn leave_the_job() {
    let substitutes = [substitute::SERVE_ABSENT, substitute::CHOSEN_ADAPTER];
    let prefixes = [
        "DAPL_DBG_",
        "DAT_DBG_",
        "I_MPI_DAPL_",
        "MPI",
        "MV2_",
        "OMPI_",
        "PMI_",
        "SLURM_",
    ];
    for (name, _) in std::env::vars_os() {
        if (prefixes.iter().chain(&substitutes))
            .any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
        {
            // SAFETY: this process has started no thread yet.
            unsafe { std::env::remove_var(name) };
        }
    }
}

fn conformance(program: &Path, probe: &Probe, pattern: &str) -> Command {
    let mut command = install::runner(program);
    if !probe.fact("warning").is_empty() {
        command.args(["--ignore", probe.fact("warning")]);
    }
    // ucm finds a dead peer when the device's retries run out, by default after 35 s.
    if probe.fact("wire") == "ucm" {
        command.env("DAPL_ACK_TIMER", "17");
    }
    command
        .args(["--", &probe.name, pattern])
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    // SAFETY: the closure makes one system call.
    unsafe {
        command.pre_exec(|| {
            child::follow_parent();
            Ok(())
        })
    };
    command
}

/// Shows each failure, and each topic as it ends.
fn run_cases(
    mut command: Command,
    names: &[String],
    report: &mut Report,
    output: &Output,
) -> Result<Vec<Case>> {
    let mut process = command.spawn()?;
    let (mut cases, mut topic_start) = (Vec::<Case>::new(), 0);
    for line in BufReader::new(process.stdout.take().ok_or("no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if let Some(case) = Case::parse(&line) {
            report.line(&line)?;
            if case.outcome == Outcome::Failed {
                output.progress(format_args!(
                    "{} {}",
                    output.paint(Style::Red, "failed"),
                    case.name
                ));
            }
            let topic = topic(&case.name).to_owned();
            cases.push(case);
            if names
                .get(cases.len())
                .is_none_or(|next| self::topic(next) != topic)
            {
                let (done, all, tally) = (cases.len(), names.len(), tally(&cases[topic_start..]));
                output.progress(format_args!("[{done:>3}/{all}] {topic:<15} {tally}"));
                topic_start = done;
            }
        } else if let Some(case) = cases.last_mut().filter(|_| line.starts_with(' ')) {
            report.line(&line)?;
            case.lines.push(line.trim().to_owned());
        }
    }
    let status = process.wait()?;
    match cases.len() == names.len() {
        true => Ok(cases),
        false => Err(format!(
            "the cases stopped after {} of {}, with {status}",
            cases.len(),
            names.len()
        )
        .into()),
    }
}

pub fn run(options: &Options, output: &Output) -> Result<ExitCode> {
    let named = options.name.clone().or(options.adapter.clone());
    let adapter = &named
        .or_else(substitute::chosen)
        .unwrap_or(substitute::AUTOMATIC.to_owned());
    let program = install::prefix()?.join(PROGRAM);
    leave_the_job();
    let names = names_matching(&program, &options.only)?;
    let mut report = Report::create(options.report.as_deref())?;
    crate::limits::raise(rustix::process::Resource::Memlock);

    let (start, probe) = (Instant::now(), Probe::run(adapter, true));
    report.describe(&probe)?;
    let cases = match (&probe.trouble, probe.complaints.first()) {
        // Every case would fail, and most of them slowly.
        (Some(trouble), _) => {
            Err(format!("{adapter}: {}; {}", trouble.problem, trouble.remedy).into())
        }
        (_, Some(complaint)) => Err(format!("{complaint}; correct it, or unset it").into()),
        (None, None) => {
            output.progress(format_args!(
                "{} cases on {adapter}: {}",
                names.len(),
                probe.summary()
            ));
            report.heading("Cases")?;
            run_cases(
                conformance(&program, &probe, &options.only),
                &names,
                &mut report,
                output,
            )
        }
    };
    let seconds = start.elapsed().as_secs();
    let verdict = (cases.as_ref()).map_or_else(ToString::to_string, |cases| {
        format!("{} in {seconds} s", tally(cases))
    });
    report.heading("Result")?;
    report.line(&verdict)?;
    let path = report.path.display();
    let cases = cases.map_err(|error| format!("{error} (the report is in {path})"))?;

    output.line(format_args!("{verdict}; the report is in {path}"));
    let details = |outcome| {
        let cases = cases.iter().filter(|case| case.outcome == outcome);
        Vec::from_iter(cases.map(|case| json!({ "name": case.name, "output": case.lines })))
    };
    output.document(&json!({
        "adapter": adapter,
        "passed": count(&cases, Outcome::Passed),
        "failed": details(Outcome::Failed),
        "left_out": details(Outcome::LeftOut),
        "seconds": seconds,
        "report": path.to_string(),
    }));
    Ok(ExitCode::from(u8::from(count(&cases, Outcome::Failed) > 0)))
}
