//! `dapl check`.
//!
//! A leader gives orders over a `wire` to a `station` on each host. It has either started them by
//! `ssh`, or is one of those that a launcher has started, which find it by a `meeting`.

mod board;
mod diagnosis;
mod differences;
mod facts;
mod heat_map;
mod hostlist;
mod leader;
mod meeting;
mod pmi;
mod results;
mod roster;
mod schedule;
mod ssh;
mod station;
mod visit;
mod wire;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use daplrs::registry::substitute;
use daplrs::{host, inspect, rank};
use rustix::process::Resource;

use crate::output::Output;
use crate::{Result, echo, limits};
use hostlist::Hosts;
use roster::Roster;

#[derive(clap::Args)]
#[command(
    after_help = "It runs the doctor on each host, compares the hosts, and moves checked data \
between pairs of them:\nall pairs of up to 24 hosts, and otherwise 24 for each. The exit status is 1 \
if there is any fault.

Examples:
  srun -N 8 --ntasks-per-node 1 dapl check
  mpiexec -f hosts -ppn 1 -n 8 dapl check --svg links.svg
  dapl check --hosts 'node[001-200]' --json > cluster.json"
)]
pub struct Options {
    /// Start it on these by ssh, such as node[1-8],gpu1. The install has the same path on each
    #[arg(short = 'H', long, value_name = "LIST", value_parser = hostlist::expand)]
    hosts: Option<Hosts>,
    /// What to run in place of ssh, with its options
    #[arg(long, value_name = "COMMAND", requires = "hosts")]
    ssh: Option<String>,
    /// The adapter to open [default: DAPL_ADAPTER, or else dapl-auto]
    #[arg(short, long, value_name = "NAME")]
    adapter: Option<String>,
    /// The built-in adapters' interface: names, patterns or subnets (sets DAPL_INTERFACE)
    #[arg(short, long, value_name = "LIST")]
    interface: Option<String>,
    /// Write a heat map of the rates to this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// How long a host may be silent. A transfer gets a third of it
    #[arg(short, long, value_name = "SECONDS", default_value = "15", value_parser = timeout)]
    timeout: Duration,
    /// The least time for each pair's rate, each way
    #[arg(short, long, value_name = "SECONDS", default_value = "0.1", value_parser = echo::seconds)]
    duration: Duration,
    /// Take orders on stdin, as what `--hosts` starts does
    #[arg(long, hide = true, conflicts_with = "hosts")]
    attend: bool,
}

fn timeout(text: &str) -> Result<Duration, String> {
    let timeout = echo::seconds(text).ok().filter(|it| it.as_secs() >= 1);
    timeout.ok_or_else(|| "expected seconds from 1 to 1800".to_owned())
}

impl Options {
    fn adapter(&self) -> String {
        let named = self.adapter.clone().or_else(substitute::chosen);
        named.unwrap_or_else(|| substitute::AUTOMATIC.to_owned())
    }
}

/// Makes this process's environment that of a job, but for what would get in the way.
///
/// # Safety
/// This process has no other thread.
unsafe fn prepare_environment(options: &Options) {
    // The results have the library's messages.
    let defaults = [
        ("DAPL_SERVE_LEGACY", "1"),
        ("DAPL_DBG_DEST", "0"),
        ("DAT_DBG_DEST", "0"),
    ];
    // SAFETY: the caller's promise.
    unsafe {
        for (name, value) in defaults
            .into_iter()
            .filter(|it| std::env::var_os(it.0).is_none())
        {
            std::env::set_var(name, value);
        }
        if let Some(interface) = &options.interface {
            std::env::set_var(host::INTERFACE_VARIABLE, interface);
        }
        // With this the library would end a rank that has lost a peer.
        std::env::remove_var("DAPL_OUTAGE_MS");
        std::env::remove_var(inspect::report::VARIABLE);
    }
}

pub fn run(options: &Options, output: &Output) -> Result<ExitCode> {
    // SAFETY: this process has started no thread yet.
    unsafe { prepare_environment(options) };
    [Resource::Memlock, Resource::Nofile]
        .into_iter()
        .for_each(limits::raise);
    let roster = match (&options.hosts, rank::in_job().zip(rank::count())) {
        _ if options.attend => return ssh::attend(options),
        (Some(hosts), _) => {
            options
                .svg
                .as_deref()
                .map(heat_map::ensure_writable)
                .transpose()?;
            Some(ssh::start(hosts, options)?)
        }
        (None, Some((rank, ranks))) => meeting::take_part(rank as usize, ranks as usize, options)?,
        (None, None) => {
            let remedy = "start it on each by srun or mpiexec, or name them with --hosts";
            return Err(format!("a check needs hosts; {remedy}").into());
        }
    };
    roster.map_or(Ok(ExitCode::SUCCESS), |it| lead(it, options, output))
}

/// The hosts are dismissed last, for a launcher may end every process once one has ended.
fn lead(mut roster: Roster, options: &Options, output: &Output) -> Result<ExitCode> {
    let results = leader::examine(&mut roster, options, output);
    let drawn = options
        .svg
        .as_deref()
        .map(|it| heat_map::write(&results, it));
    results.show(output);
    let drawn = drawn
        .unwrap_or(Ok(()))
        .inspect_err(|error| eprintln!("dapl: {error}"));
    roster.dismiss();
    Ok(ExitCode::from(u8::from(
        results.faults() > 0 || drawn.is_err(),
    )))
}
