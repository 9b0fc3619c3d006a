//! A copy of this command in a process of its own, which answers with one line of JSON.
//!
//! The answer comes over a socket on the child's stdin, because other providers print to stdout.

use rustix::process::{Signal, set_parent_process_death_signal};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;

use crate::{Result, install};

pub struct Child {
    process: std::process::Child,
    channel: BufReader<UnixStream>,
}

impl Child {
    /// Starts `dapl ARGUMENTS`, with all that it prints going to `log`.
    pub fn start(arguments: &[&str], log: impl AsFd) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let log = || log.as_fd().try_clone_to_owned().map(Stdio::from);
        let process = install::runner(&install::command()?)
            .args(arguments)
            .stdin(OwnedFd::from(theirs))
            .stdout(log()?)
            .stderr(log()?)
            .spawn()
            .map_err(|error| format!("cannot start a second process: {error}"))?;
        let channel = BufReader::new(ours);
        Ok(Self { process, channel })
    }

    /// The child's answer. An error completes the sentence "the process ...".
    pub fn answer(&mut self, patience: Duration) -> Result<Value> {
        let mut line = String::new();
        self.channel.get_ref().set_read_timeout(Some(patience))?;
        match self.channel.read_line(&mut line) {
            Ok(0) => Err(format!("ended with {}", self.process.wait()?).into()),
            Ok(_) => Ok(serde_json::from_str(&line)?),
            Err(_) => Err(format!("gave no answer in {} s", patience.as_secs()).into()),
        }
    }
}

impl Drop for Child {
    /// Gives a child that has answered the time to close its adapter. It never waits on one that
    /// is stuck, as even a killed process can stay in a driver.
    fn drop(&mut self) {
        let _ = (self.channel.get_ref()).set_read_timeout(Some(Duration::from_secs(1)));
        if io::copy(&mut self.channel, &mut io::sink()).is_ok() {
            let _ = self.process.wait();
        } else {
            let _ = self.process.kill();
        }
    }
}

/// Called first by a child, so that it never outlives its parent.
pub fn follow_parent() {
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
}

/// Sends the child's answer.
pub fn tell_parent(answer: &Value) -> Result<()> {
    let mut channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    Ok(channel.write_all(format!("{answer}\n").as_bytes())?)
}
