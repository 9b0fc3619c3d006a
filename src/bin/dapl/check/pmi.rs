//! Version 1 of PMI, through which Hydra's ranks exchange a few words.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub struct Pmi {
    launcher: BufReader<UnixStream>,
    /// Of the job's store of keys and values.
    pub name: String,
}

impl Pmi {
    /// `None` if the launcher does not offer it. No later request waits longer than `timeout`.
    pub fn open(timeout: Duration) -> Option<Self> {
        let descriptor = std::env::var("PMI_FD")
            .ok()?
            .parse()
            .ok()
            .filter(|&it| it >= 0)?;
        // SAFETY: it is only copied, and one that is not open is only an error.
        let socket = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
        let socket = UnixStream::from(socket.ok()?);
        socket.set_read_timeout(Some(timeout)).ok()?;
        let mut pmi = Self {
            launcher: BufReader::new(socket),
            name: String::new(),
        };
        pmi.request("init pmi_version=1 pmi_subversion=1", "cmd")?;
        pmi.name = pmi.request("get_my_kvsname", "kvsname")?;
        Some(pmi)
    }

    /// Returns one field of the answer.
    fn request(&mut self, command: &str, field: &str) -> Option<String> {
        let (request, mut answer) = (format!("cmd={command}\n"), String::new());
        self.launcher.get_ref().write_all(request.as_bytes()).ok()?;
        self.launcher.read_line(&mut answer).ok()?;
        let mut fields = answer
            .split_whitespace()
            .filter_map(|it| it.split_once('='));
        let has_failed = fields
            .clone()
            .any(|(name, value)| name == "rc" && value != "0");
        let (_, value) = fields.find(|&(name, _)| name == field && !has_failed)?;
        Some(value.to_owned())
    }

    /// Waits until every rank has given its value, which has no blank.
    pub fn share(&mut self, rank: usize, value: &str) -> Option<()> {
        self.request(
            &format!("put kvsname={} key=dapl-{rank} value={value}", self.name),
            "cmd",
        )?;
        self.request("barrier_in", "cmd").map(drop)
    }

    pub fn value_of(&mut self, rank: usize) -> Option<String> {
        self.request(
            &format!("get kvsname={} key=dapl-{rank}", self.name),
            "value",
        )
    }

    /// Hydra then takes no end of this process for an abort.
    pub fn close(mut self) {
        self.request("finalize", "cmd");
    }
}
