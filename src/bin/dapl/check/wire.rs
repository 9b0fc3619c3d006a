//! What the leader and a station say to each other: lines of JSON, each after a mark with a version.
//!
//! A station beats several times in each timeout, and the leader echoes that. So either knows when
//! the other is gone.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::facts::Description;
use super::visit::{Destination, Outcome};

const MARK: &str = "dapl-check/";
const VERSION: &str = "1";
const LONGEST_LINE: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub enum Order {
    Beat,
    Describe,
    /// With the least time for the rate.
    Visit(Destination, Duration),
    RollCall,
    Dismiss,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Beat,
    /// A station's first words. `job` tells this check from another on the same hosts.
    Hello {
        job: String,
        rank: usize,
    },
    Described(Box<Description>),
    Visited(Outcome),
    Present,
}

/// Why nothing more will be heard.
#[derive(Debug, PartialEq, Eq)]
pub enum Loss {
    Closed,
    Silent,
    OtherVersion,
}

#[derive(Clone)]
pub struct Sender(Arc<Mutex<File>>);

impl Sender {
    /// If the peer is gone, its `Receiver` says so.
    pub fn send(&self, message: &impl Serialize) {
        let text = serde_json::to_string(message).unwrap_or_default();
        let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = file.write_all(format!("{MARK}{VERSION} {text}\n").as_bytes());
    }
}

struct Impatient {
    file: File,
    timeout: Duration,
    /// The next read may take this much longer.
    grace: Duration,
}

impl Read for Impatient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = self.timeout + std::mem::take(&mut self.grace);
        let timeout = timeout.try_into().ok();
        match poll(
            &mut [PollFd::new(&self.file, PollFlags::IN)],
            timeout.as_ref(),
        )? {
            0 => Err(ErrorKind::TimedOut.into()),
            _ => self.file.read(buffer),
        }
    }
}

pub struct Receiver(BufReader<Impatient>);

impl Receiver {
    /// Allows the peer's next words that much more time.
    pub fn grant(&mut self, grace: Duration) {
        self.0.get_mut().grace = grace;
    }

    /// It skips what a login script prints.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Loss> {
        loop {
            let mut line = Vec::new();
            match (&mut self.0)
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut line)
            {
                Err(error) if error.kind() == ErrorKind::TimedOut => return Err(Loss::Silent),
                Ok(_) if line.ends_with(b"\n") => {}
                _ => return Err(Loss::Closed),
            }
            let line = String::from_utf8_lossy(&line);
            match line
                .split_once(MARK)
                .and_then(|(_, rest)| rest.split_once(' '))
            {
                Some((VERSION, text)) => {
                    return serde_json::from_str(text).or(Err(Loss::OtherVersion));
                }
                Some((version, _)) if version.parse::<u32>().is_ok() => {
                    return Err(Loss::OtherVersion);
                }
                _ => {}
            }
        }
    }
}

pub struct Wire(pub Sender, pub Receiver);

impl Wire {
    pub fn new(input: OwnedFd, output: OwnedFd, timeout: Duration) -> Self {
        let input = BufReader::new(Impatient {
            file: input.into(),
            timeout,
            grace: Duration::ZERO,
        });
        Self(Sender(Arc::new(Mutex::new(output.into()))), Receiver(input))
    }

    pub fn over(socket: impl Into<OwnedFd>, timeout: Duration) -> io::Result<Self> {
        let socket = socket.into();
        Ok(Self::new(socket.try_clone()?, socket, timeout))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::net::UnixStream;

    #[test]
    fn a_banner_is_skipped_and_each_loss_is_told_apart() {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let Wire(_, mut receiver) = Wire::over(ours, Duration::from_millis(1)).unwrap();
        let lines = b"Welcome \xff\nno line end dapl-check/1 7\r\ndapl-check/2 7\n";
        theirs.write_all(lines).unwrap();
        for expected in [Ok(7), Err(Loss::OtherVersion), Err(Loss::Silent)] {
            assert_eq!(receiver.receive::<u8>(), expected);
        }
        drop(theirs);
        assert_eq!(receiver.receive::<u8>(), Err(Loss::Closed));
    }
}
