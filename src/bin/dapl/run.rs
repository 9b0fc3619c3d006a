//! `dapl run` and `dapl env`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use rustix::process::Resource;
use serde_json::{Value, json};

use crate::job::{Choices, Job};
use crate::output::Output;
use crate::report::{self, Collector};
use crate::{Result, limits, shell};

#[derive(clap::Args)]
#[command(
    after_help = "It puts this install's lib first in LD_LIBRARY_PATH, raises `ulimit -l` to its \
hard limit,\nand preloads what Intel MPI needs in order to start. It gives Intel MPI's fabric, \
thresholds and\nbuffers values that suit the adapter, unless they are set. `dapl env` shows them all.
An adapter that the job names, and whose device is not on this host, is served by dapl-auto.
The exit status is the command's: 127 if it is not found, and 126 if it cannot be run.

Examples:
  dapl run -- mpiexec -n 4 ./solver
  dapl run --adapter dapl-tcp --interface eth1 -- mpiexec -n 4 ./solver
  dapl run --report -- mpiexec -n 4 ./solver
  dapl run -- dtest -P dapl-auto"
)]
pub struct Options {
    #[command(flatten)]
    choices: Choices,
    /// Print the variables that would be set, and run nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Sum up the job's traffic and errors when it ends. The ranks write their figures under FOLDER,
    /// which every host must share [default: the current folder, or else the home folder]
    #[arg(
        long,
        value_name = "FOLDER",
        require_equals = true,
        conflicts_with = "dry_run"
    )]
    report: Option<Option<PathBuf>>,
    /// The program and its arguments
    #[arg(required_unless_present = "dry_run", trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(after_help = "In a job script, before the launcher:\n  eval \"$(dapl env)\"")]
pub struct EnvOptions {
    #[command(flatten)]
    choices: Choices,
    /// For the module file: each name and value unquoted, and ended by a NUL
    #[arg(long, hide = true)]
    null: bool,
}

pub fn run(options: &Options, output: &Output) -> Result<ExitCode> {
    let collector = options.report.as_ref().map(Option::as_deref);
    let collector = collector.map(Collector::new).transpose()?;
    let report_folder = collector.as_ref().map(Collector::folder);
    let job = Job::new(&options.choices, &options.command, report_folder)?;
    let ([program, arguments @ ..], false) = (&job.command[..], options.dry_run) else {
        print_variables(&job, output);
        return Ok(ExitCode::SUCCESS);
    };
    limits::raise(Resource::Memlock);
    if job.has_launcher {
        job.warn_of_locked_memory();
    }
    let mut command = Command::new(program);
    command.args(arguments).env_clear();
    command.envs(job.inherited).envs(&job.variables);
    let error = match collector.map(|it| (report::see_through(&mut command), it)) {
        None => command.exec(),
        Some((Err(error), _)) => error,
        Some((Ok(status), collector)) => {
            collector.print(status, output);
            return Ok(status.into());
        }
    };
    output.failure(&format!("cannot run {}: {error}", program.display()));
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound {
        127
    } else {
        126
    }))
}

pub fn env(options: &EnvOptions, output: &Output) -> Result<ExitCode> {
    let job = Job::new(&options.choices, &[], None)?;
    if options.null {
        let pairs = job.variables.iter();
        let pairs = pairs.map(|(name, value)| {
            [name.as_bytes(), b"\0", value.as_encoded_bytes(), b"\0"].concat()
        });
        output.raw_line(&Vec::from_iter(pairs).concat());
        return Ok(ExitCode::SUCCESS);
    }
    print_variables(&job, output);
    output.line(r#"ulimit -S -l "$(ulimit -H -l)""#);
    limits::raise(Resource::Memlock);
    job.warn_of_locked_memory();
    Ok(ExitCode::SUCCESS)
}

fn print_variables(job: &Job, output: &Output) {
    for (name, value) in &job.variables {
        let quoted = shell::quoted(value);
        output.raw_line(&[b"export ", name.as_bytes(), b"=", quoted.as_encoded_bytes()].concat());
    }
    let variables = job.variables.iter();
    let text = variables.map(|(name, value)| (*name, value.to_string_lossy()));
    output.document(&json!({ "environment": Value::from_iter(text) }));
}
