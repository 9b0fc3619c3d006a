//! `dapl run` and `dapl env`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::job::{Choices, Job};
use crate::output::Output;
use crate::{Result, shell};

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
  dapl run -- dtest -P dapl-auto"
)]
pub struct Options {
    #[command(flatten)]
    choices: Choices,
    /// Print the variables that would be set, and run nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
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
    let job = Job::new(&options.choices, &options.command)?;
    let ([program, arguments @ ..], false) = (&job.command[..], options.dry_run) else {
        print_variables(&job, output);
        return Ok(ExitCode::SUCCESS);
    };
    raise_locked_memory();
    if job.has_launcher {
        job.warn_of_locked_memory();
    }
    let error = Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(job.inherited)
        .envs(&job.variables)
        .exec();
    output.failure(&format!("cannot run {}: {error}", program.display()));
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound {
        127
    } else {
        126
    }))
}

pub fn env(options: &EnvOptions, output: &Output) -> Result<ExitCode> {
    let job = Job::new(&options.choices, &[])?;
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
    raise_locked_memory();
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

pub fn raise_locked_memory() {
    let maximum = getrlimit(Resource::Memlock).maximum;
    let current = maximum;
    let _ = setrlimit(Resource::Memlock, Rlimit { current, maximum });
}
