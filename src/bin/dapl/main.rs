//! The `dapl` command: looks at, tests and uses this host's DAT adapters.

mod bench;
mod catalog;
mod check;
mod child;
mod dat;
mod doctor;
mod echo;
mod info;
mod install;
mod job;
mod launcher;
mod limits;
mod output;
mod ping;
mod probe;
mod ps;
mod report;
mod run;
mod selftest;
mod shell;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use output::Output;

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// Inspect, test and use DAT (uDAPL) adapters over RDMA, shared memory and TCP
#[derive(Parser)]
#[command(
    name = "dapl",
    version,
    after_help = "Exit status: 0 on success, 1 on a fault, 2 on a wrong command line.\n\
                  Start with `dapl doctor`. The manual pages are dapl(1), dat.conf(5) and dapl-env(7)."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object instead of text
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// List the adapters, with where each is defined, its transport, address and limits
    Info(info::Options),
    /// Check this host's set-up, and say how to fix each fault
    Doctor(doctor::Options),
    /// Exchange checked messages, on this host or with another
    Ping(ping::Options),
    /// Measure latency and bandwidth, on this host or with another
    Bench(bench::Options),
    /// Run the conformance cases on an adapter, and write a report
    Selftest(selftest::Options),
    /// Run a DAT program or an MPI launcher on this library
    Run(run::Options),
    /// Print the settings of `dapl run` as shell lines, for a job script
    Env(run::EnvOptions),
    /// List your processes that have an adapter open, or the endpoints of one
    Ps(ps::Options),
    /// Test a cluster: compare its hosts, and move checked data between pairs of them
    Check(check::Options),
    /// Print a script that completes this command's words in a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Probe(probe::Options),
    #[command(hide = true)]
    Echo { adapter: String },
}

fn print_completions(shell: clap_complete::Shell, output: &Output) -> ExitCode {
    let (all, mut script) = (Arguments::command(), Vec::new());
    // The generator would offer the hidden ones too.
    let shown = all.get_subcommands().filter(|it| !it.is_hide_set());
    let mut command = clap::Command::new("dapl")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(shown);
    clap_complete::generate(shell, &mut command, "dapl", &mut script);
    output.raw_line(&script);
    output.document(&serde_json::json!({ "script": String::from_utf8_lossy(&script) }));
    ExitCode::SUCCESS
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let output = Output::new(arguments.json);
    let outcome = match arguments.command {
        Command::Info(options) => info::run(&options, &output),
        Command::Doctor(options) => Ok(doctor::run(&options, &output)),
        Command::Ping(options) => ping::run(&options, &output),
        Command::Bench(options) => bench::run(&options, &output),
        Command::Selftest(options) => selftest::run(&options, &output),
        Command::Completions { shell } => Ok(print_completions(shell, &output)),
        Command::Run(options) => run::run(&options, &output),
        Command::Env(options) => run::env(&options, &output),
        Command::Ps(options) => ps::run(&options, &output),
        Command::Check(options) => check::run(&options, &output),
        Command::Probe(options) => probe::answer(&options),
        Command::Echo { adapter } => echo::serve_parent(&adapter),
    };
    outcome.unwrap_or_else(|error| {
        output.failure(&error.to_string());
        ExitCode::FAILURE
    })
}
