//! The leader's list of hosts: who has come, who is lost, and asking them.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::wire::{Loss, Order, Reply, Sender, Wire};

/// Why a host takes no further part, as the rest of a sentence about it, and what to do.
#[derive(Clone, Debug)]
pub struct Absence {
    pub problem: String,
    pub remedy: &'static str,
}

/// Completes the story of a host whose wire has closed.
pub type LastWords = Box<dyn FnOnce() -> Option<String> + Send>;

enum Event {
    Came(Sender),
    Said(Reply),
    Lost(Loss, Option<String>),
}

struct Member {
    sender: Option<Sender>,
    absence: Option<Absence>,
}

/// Brings wires to a roster, from any thread.
#[derive(Clone)]
pub struct Door(mpsc::Sender<(usize, Event)>);

pub struct Roster {
    /// Where the user or the launcher has given them.
    pub names: Vec<Option<String>>,
    members: Vec<Member>,
    events: mpsc::Receiver<(usize, Event)>,
    door: Door,
    timeout: Duration,
    /// Whatever must last until the hosts are dismissed.
    pub kept: Vec<Box<dyn std::any::Any>>,
}

impl Door {
    /// For the wire to a host that is known.
    pub fn admit_as(&self, host: usize, wire: Wire, last_words: LastWords) -> std::io::Result<()> {
        let door = self.clone();
        let listen = move || {
            let Wire(sender, mut receiver) = wire;
            let loss = receiver.receive::<Reply>().err();
            let loss = loss.unwrap_or_else(|| door.relay(host, Wire(sender, receiver)));
            let _ = door.0.send((host, Event::Lost(loss, last_words())));
        };
        thread::Builder::new().spawn(listen).map(drop)
    }

    /// For a caller that says who it is. One that is not of `job` is turned away.
    pub fn admit(&self, job: String, Wire(sender, mut receiver): Wire) -> std::io::Result<()> {
        let door = self.clone();
        let listen = move || match receiver.receive() {
            Ok(Reply::Hello { job: theirs, rank }) if theirs == job => {
                let loss = door.relay(rank, Wire(sender, receiver));
                let _ = door.0.send((rank, Event::Lost(loss, None)));
            }
            Err(Loss::OtherVersion) => sender.send(&Order::Beat),
            _ => {}
        };
        thread::Builder::new().spawn(listen).map(drop)
    }

    fn relay(&self, host: usize, Wire(sender, mut receiver): Wire) -> Loss {
        let _ = self.0.send((host, Event::Came(sender.clone())));
        loop {
            match receiver.receive() {
                Ok(Reply::Beat) => sender.send(&Order::Beat),
                Ok(reply) => drop(self.0.send((host, Event::Said(reply)))),
                Err(loss) => return loss,
            }
        }
    }
}

impl Roster {
    pub fn new(names: Vec<Option<String>>, timeout: Duration) -> Self {
        let (door, events) = mpsc::channel();
        let members = names
            .iter()
            .map(|_| Member {
                sender: None,
                absence: None,
            })
            .collect();
        Self {
            names,
            members,
            events,
            door: Door(door),
            timeout,
            kept: Vec::new(),
        }
    }

    pub fn door(&self) -> Door {
        self.door.clone()
    }

    pub fn absence(&self, host: usize) -> Option<&Absence> {
        self.members[host].absence.as_ref()
    }

    pub fn present(&self) -> Vec<usize> {
        let is_present =
            |&host: &usize| self.members[host].sender.is_some() && self.absence(host).is_none();
        (0..self.members.len()).filter(is_present).collect()
    }

    /// Only the first reason counts.
    pub fn strike_off(&mut self, host: usize, problem: impl Into<String>, remedy: &'static str) {
        let problem = problem.into();
        self.members[host]
            .absence
            .get_or_insert(Absence { problem, remedy });
    }

    fn note_loss(&mut self, host: usize, loss: Loss, last_words: Option<String>) {
        const START: &str = "see that it is up, that ssh needs no password, and that this install has the same path there";
        const LOOK: &str = "see that it is up, and read its `dmesg`";
        let seconds = self.timeout.as_secs_f64();
        let (problem, remedy) = match (loss, self.members[host].sender.is_some()) {
            (Loss::OtherVersion, _) => (
                "has another version of dapl".to_owned(),
                "give every host this install",
            ),
            (Loss::Closed, false) => ("did not start".to_owned(), START),
            (Loss::Silent, false) => (format!("did not answer in {seconds} s"), START),
            (Loss::Closed, true) => ("died during the check".to_owned(), LOOK),
            (Loss::Silent, true) => (
                format!("hung during the check: it was silent for {seconds} s"),
                LOOK,
            ),
        };
        let last_words = last_words.map(|it| format!(", after printing {it:?}"));
        self.strike_off(host, problem + &last_words.unwrap_or_default(), remedy);
    }

    /// The next host that something has happened to, with what it said. `None` at the deadline.
    fn next(&mut self, deadline: Instant) -> Option<(usize, Option<Reply>)> {
        let count = self.members.len();
        let wait = || {
            self.events
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .ok()
        };
        let (host, event) = std::iter::from_fn(wait).find(|&(host, _)| host < count)?;
        match event {
            Event::Came(sender) if self.absence(host).is_some() => sender.send(&Order::Dismiss),
            Event::Came(sender) => drop(self.members[host].sender.get_or_insert(sender)),
            Event::Said(reply) => return Some((host, Some(reply))),
            Event::Lost(loss, last_words) => self.note_loss(host, loss, last_words),
        }
        Some((host, None))
    }

    /// Waits until all have come, or none has for `patience`. Returns those that never did.
    pub fn gather(&mut self, patience: Duration) -> Vec<usize> {
        let is_awaited =
            |&host: &usize| self.members[host].sender.is_none() && self.absence(host).is_none();
        let mut awaited = BTreeSet::from_iter((0..self.members.len()).filter(is_awaited));
        let mut deadline = Instant::now() + patience;
        while !awaited.is_empty()
            && let Some((host, _)) = self.next(deadline)
        {
            if awaited.remove(&host) {
                deadline = Instant::now() + patience;
            }
        }
        Vec::from_iter(awaited)
    }

    /// Gives the orders all at once. A host that beats on, and has no reply in `time`, is stuck in `work`.
    pub fn ask(
        &mut self,
        orders: Vec<(usize, Order)>,
        time: Duration,
        work: &str,
    ) -> Vec<(usize, Reply)> {
        let (mut awaited, mut replies) = (BTreeSet::new(), Vec::new());
        for (host, order) in orders {
            if let Member {
                sender: Some(sender),
                absence: None,
            } = &self.members[host]
            {
                sender.send(&order);
                awaited.insert(host);
            }
        }
        let deadline = Instant::now() + time;
        while !awaited.is_empty()
            && let Some((host, reply)) = self.next(deadline)
        {
            if (reply.is_some() || self.absence(host).is_some()) && awaited.remove(&host) {
                replies.extend(reply.map(|reply| (host, reply)));
            }
        }
        for host in awaited {
            let problem = format!(
                "hung during the check: {work} took over {:.0} s",
                time.as_secs_f64()
            );
            self.strike_off(
                host,
                problem,
                "run `dapl doctor` there, and read its `dmesg`",
            );
        }
        replies
    }

    pub fn dismiss(self) {
        // A launcher that has lost a process may kill the rest, and drop the output that it still holds.
        if self.members.iter().any(|it| it.absence.is_some()) {
            thread::sleep(Duration::from_millis(300));
        }
        let senders = self.members.iter().filter_map(|it| it.sender.as_ref());
        senders.for_each(|sender| sender.send(&Order::Dismiss));
    }
}
