//! `--hosts`: starting a station on each host, whose wire is the stdin and stdout of ssh.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use super::Options;
use super::hostlist::Hosts;
use super::roster::Roster;
use super::station::Station;
use super::wire::Wire;
use crate::{Result, child, install, shell};

/// It never waits for a password, or forwards X11.
const SSH: &str = "ssh -x -oBatchMode=yes";
const FORWARDED: [&str; 3] = ["DAPL_", "DAT_", "I_MPI_"];
/// Each takes this host some time for its keys.
const BETWEEN_STARTS: Duration = Duration::from_millis(10);

struct Started(Child);

impl Drop for Started {
    /// Its station then finds the wire closed, if it has not been dismissed.
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// For the shell on each host.
fn remote_line(options: &Options) -> Result<OsString> {
    let is_forwarded = |name: &OsString| {
        FORWARDED
            .iter()
            .any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
    };
    let variables = std::env::vars_os().filter(|(name, _)| is_forwarded(name));
    let variables = variables.map(|(name, value)| OsString::from_iter([name, "=".into(), value]));
    let dapl = install::runner(&install::command()?);
    let arguments = [
        "check".to_owned(),
        "--attend".to_owned(),
        format!("--adapter={}", options.adapter()),
        format!("--timeout={}", options.timeout.as_secs_f64()),
    ];
    let command = [dapl.get_program()]
        .into_iter()
        .chain(dapl.get_args())
        .map(OsString::from);
    let words = variables
        .chain(command)
        .chain(arguments.map(OsString::from));
    let words = ["exec env".into()]
        .into_iter()
        .chain(words.map(|it| shell::word(&it)));
    Ok(Vec::from_iter(words).join(" ".as_ref()))
}

fn last_line(mut log: File) -> Option<String> {
    let mut bytes = Vec::new();
    log.rewind()
        .and_then(|()| log.read_to_end(&mut bytes))
        .ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    // An older dapl ends its complaint with a hint.
    let complaint = lines.clone().find(|line| line.starts_with("error: "));
    complaint.or(lines.next_back()).map(str::to_owned)
}

pub fn start(Hosts(hosts): &Hosts, options: &Options) -> Result<Roster> {
    let ssh = Vec::from_iter(options.ssh.as_deref().unwrap_or(SSH).split_whitespace());
    let (program, ssh_options) = ssh.split_first().ok_or("--ssh names no command")?;
    let line = remote_line(options)?;
    let mut roster = Roster::new(hosts.iter().cloned().map(Some).collect(), options.timeout);
    for (index, host) in hosts.iter().enumerate() {
        let mut start_one = || -> io::Result<()> {
            let (ours, theirs) = UnixStream::pair()?;
            let (theirs, log) = (
                OwnedFd::from(theirs),
                File::from(daplrs::sys::memory_file("log")?),
            );
            let mut command = Command::new(program);
            command.args(ssh_options).arg(host).arg(&line);
            command
                .stdin(theirs.try_clone()?)
                .stdout(theirs)
                .stderr(log.try_clone()?);
            // SAFETY: after the fork there is only a system call.
            unsafe {
                command.pre_exec(|| {
                    child::follow_parent();
                    Ok(())
                })
            };
            roster.kept.push(Box::new(Started(command.spawn()?)));
            let wire = Wire::over(ours, options.timeout)?;
            roster
                .door()
                .admit_as(index, wire, Box::new(|| last_line(log)))
        };
        start_one().map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::NotFound => "install it, or name another with --ssh",
                _ => "each host takes three of `ulimit -n` and two of `ulimit -u`",
            };
            format!("cannot start {program} for {host}: {error}; {remedy}")
        })?;
        std::thread::sleep(BETWEEN_STARTS);
    }
    // Each wire has a timeout of its own, unless a login script prints without end.
    for host in roster.gather(2 * options.timeout) {
        roster.strike_off(host, "did not start", "see what its login scripts do");
    }
    Ok(roster)
}

/// What `start` runs on each host.
pub fn attend(options: &Options) -> Result<ExitCode> {
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let wire = Wire::new(
        input,
        io::stdout().as_fd().try_clone_to_owned()?,
        options.timeout,
    );
    // Other providers print to stdout.
    rustix::stdio::dup2_stdout(io::stderr())?;
    let station = Station::start(options.adapter(), options.timeout);
    Ok(ExitCode::from(u8::from(
        station.attend(wire, ("", 0)).is_err(),
    )))
}
