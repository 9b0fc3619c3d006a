//! `dapl ps`.

mod peers;
mod process;
mod survey;
mod view;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use crate::output::Output;
use crate::{Result, echo};
use view::View;

#[derive(clap::Args)]
#[command(
    after_help = "OUT is what a process has sent and written, and IN what it has received and read. \
A peer's\nRDMA writes and reads count only at that peer. IDLE is right to within a second.

Examples:
  dapl ps                        every process of yours on this host
  dapl ps 4711                   the endpoints of one
  pdsh -w 'node[1-8]' dapl ps --json"
)]
pub struct Options {
    /// Show the endpoints of this process
    pid: Option<u32>,
    /// Show rates, again and again until interrupted
    #[arg(short, long)]
    watch: bool,
    /// The time between two showings
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = echo::timeout)]
    #[arg(requires = "watch")]
    interval: Duration,
    /// End after this many
    #[arg(short, long, requires = "watch", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

pub fn run(options: &Options, output: &Output) -> Result<ExitCode> {
    let survey = || Ok::<_, Box<dyn std::error::Error>>((Instant::now(), survey::survey()?));
    let mut latest = survey()?;
    if let Some(pid) = options
        .pid
        .filter(|&pid| !latest.1.iter().any(|it| it.pid == pid))
    {
        return Err(why_unseen(pid).into());
    }
    if !options.watch {
        View::new(&latest.1, None, options.pid).show(output);
        return Ok(ExitCode::SUCCESS);
    }
    for _ in 0..options.count.unwrap_or(u64::MAX) {
        std::thread::sleep(options.interval.saturating_sub(latest.0.elapsed()));
        let (then, earlier) = std::mem::replace(&mut latest, survey()?);
        output.new_screen();
        View::new(&latest.1, Some((&earlier, latest.0 - then)), options.pid).show(output);
        if options
            .pid
            .is_some_and(|pid| !latest.1.iter().any(|it| it.pid == pid))
        {
            break;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn why_unseen(pid: u32) -> String {
    match process::owner(pid) {
        None => format!("there is no process {pid}"),
        Some(_) if !process::is_ours(pid) => {
            format!("process {pid} is another user's; run `dapl ps` as that user")
        }
        Some(_) if process::has_another_network(pid) => format!(
            "process {pid} is in another network namespace; run `dapl ps` there, inside its container"
        ),
        Some(_) => format!(
            "process {pid} has no adapter of this library open; `dapl doctor` says what a job would get"
        ),
    }
}
