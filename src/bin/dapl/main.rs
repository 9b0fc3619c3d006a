//! The `dapl` command: looks at, tests and uses this host's DAT adapters.

mod bench;
mod catalog;
mod child;
mod dat;
mod doctor;
mod echo;
mod info;
mod install;
mod job;
mod launcher;
mod output;
mod ping;
mod probe;
mod run;
mod shell;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Run a DAT program or an MPI launcher on this library
    Run(run::Options),
    /// Print the settings of `dapl run` as shell lines, for a job script
    Env(run::EnvOptions),
    #[command(hide = true)]
    Probe(probe::Options),
    #[command(hide = true)]
    Echo { adapter: String },
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let output = Output::new(arguments.json);
    let outcome = match arguments.command {
        Command::Info(options) => info::run(&options, &output),
        Command::Doctor(options) => Ok(doctor::run(&options, &output)),
        Command::Ping(options) => ping::run(&options, &output),
        Command::Bench(options) => bench::run(&options, &output),
        Command::Run(options) => run::run(&options, &output),
        Command::Env(options) => run::env(&options, &output),
        Command::Probe(options) => probe::answer(&options),
        Command::Echo { adapter } => echo::serve_parent(&adapter),
    };
    outcome.unwrap_or_else(|error| {
        output.failure(&error.to_string());
        ExitCode::FAILURE
    })
}
