//! A host's part in a check: it obeys the leader, and answers the other hosts' visits.
//!
//! Whatever calls the adapter has a thread of its own, so a driver that hangs stops nothing else.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::facts::{self, Facts};
use super::visit::{self, Destination, Failure, Symptom};
use super::wire::{Loss, Order, Reply, Sender, Wire};
use crate::{Result, catalog, echo};

const BEATS_PER_TIMEOUT: u32 = 5;
/// So a visit to a host that has hung fails before that host is given up.
const PATIENCES_PER_TIMEOUT: u32 = 3;

type Listening = Result<(Destination, Facts), String>;

#[derive(Clone)]
pub struct Station {
    orders: mpsc::Sender<(Order, Sender)>,
    timeout: Duration,
}

impl Station {
    pub fn start(adapter: String, timeout: Duration) -> Self {
        let (orders, queue) = mpsc::channel();
        thread::spawn(move || obey(&queue, &adapter, timeout / PATIENCES_PER_TIMEOUT));
        Self { orders, timeout }
    }

    /// Returns when it is dismissed, or has lost its leader.
    pub fn attend(
        &self,
        Wire(sender, mut receiver): Wire,
        (job, rank): (&str, usize),
    ) -> Result<(), Loss> {
        let job = job.to_owned();
        sender.send(&Reply::Hello { job, rank });
        let (_goes_on, ends) = mpsc::channel::<()>();
        let (heart, period) = (sender.clone(), self.timeout / BEATS_PER_TIMEOUT);
        thread::spawn(move || {
            while ends.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                heart.send(&Reply::Beat);
            }
        });
        loop {
            match receiver.receive()? {
                Order::Beat => {}
                Order::Dismiss => return Ok(()),
                order => drop(self.orders.send((order, sender.clone()))),
            }
        }
    }
}

fn obey(orders: &mpsc::Receiver<(Order, Sender)>, adapter: &str, patience: Duration) {
    let (mut listening, mut ia) = (None, None);
    for (order, leader) in orders {
        leader.send(&match order {
            Order::Describe => {
                let findings = facts::doctors_findings(adapter);
                let listening =
                    listening.get_or_insert_with(|| listen(adapter.to_owned(), patience));
                Reply::Described(facts::describe(findings, listening.clone()).into())
            }
            Order::Visit(to, duration) => {
                Reply::Visited(match ia.get_or_insert_with(|| catalog::open(adapter)) {
                    Ok(ia) => visit::visit(ia, to, duration, patience),
                    Err(error) => Err(Failure {
                        symptom: Symptom::Unreachable,
                        detail: error.to_string(),
                    }),
                })
            }
            _ => Reply::Present,
        });
    }
}

fn listen(adapter: String, patience: Duration) -> Listening {
    let (tell, told) = mpsc::channel();
    thread::spawn(move || {
        let start = Instant::now();
        if let Err(error) = serve(&adapter, patience, &tell) {
            let _ = tell.send(Err(visit::explained(error, start)));
        }
    });
    told.recv().unwrap_or_else(|error| Err(error.to_string()))
}

/// One host visits at a time, so a new one means that the last has given up, or hung.
fn serve(adapter: &str, patience: Duration, tell: &mpsc::Sender<Listening>) -> Result<()> {
    let ia = catalog::open(adapter)?;
    let (description, listener) = (ia.describe()?, ia.listen(None)?);
    let destination = Destination {
        address: description.address,
        qualifier: listener.qualifier,
    };
    let _ = tell.send(Ok((destination, facts::of_adapter(adapter, &description))));
    let mut next = None;
    loop {
        let request = next.take().map_or_else(|| listener.next(), Ok)?;
        // The visitor reports what goes wrong.
        let _ = echo::serve(&ia, request, patience, || {
            next = listener.waiting();
            next.is_some()
        });
    }
}
