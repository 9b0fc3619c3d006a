//! Running ucm's state machine on a real queue pair.

use super::{cm_qp::CmQp, path::Path};
use crate::{
    settings::number,
    sys::Reactor,
    transport::native::{Invalid, Machine, Message, Op, Peer},
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

/// A close or an exit waits no longer for its last messages to leave and be answered.
const CLOSING_PATIENCE: Duration = Duration::from_millis(250);
const NEIGHBOUR_RETRIES: u8 = 5;
/// More than this waiting for room are as good as lost.
const LONGEST_OUTBOX: usize = 1 << 16;

pub struct Ucm {
    pub machine: Machine,
    pub qp: CmQp,
    path: Arc<Path>,
    reactor: Arc<Reactor>,
}

/// Room for a request from each rank, within what is reasonable to pin.
pub fn queue_depth(ranks: u32) -> u32 {
    let given = ["DAPL_UCM_QP_SIZE", "DAPL_UCM_CQ_SIZE"].map(|name| number(name, 1..=1 << 20));
    let given = given.into_iter().flatten().max();
    given.unwrap_or(ranks.saturating_mul(2).clamp(256, 8192))
}

impl Ucm {
    pub fn new(machine: Machine, qp: CmQp, path: Arc<Path>, reactor: Arc<Reactor>) -> Self {
        Self {
            machine,
            qp,
            path,
            reactor,
        }
    }

    pub fn now(&mut self) -> &mut Machine {
        self.machine.at(Instant::now())
    }

    /// Takes one datagram. Returns whether there was one.
    pub fn receive(&mut self) -> bool {
        match self.qp.receive(Message::from_datagram) {
            None => return false,
            Some(Ok(message)) => self.now().receive(message),
            Some(Err(old @ Invalid::Version(_))) => log::error!("listen: {old}"),
            Some(Err(other)) => log::info!(target: "cm", "a datagram is dropped, as {other}"),
        }
        true
    }

    /// Sends what the machine has left, as far as there is room, and sets the alarm for it.
    pub fn transmit(&mut self) {
        self.machine.outbox.truncate(LONGEST_OUTBOX);
        while !self.machine.outbox.is_empty() && self.qp.has_room() {
            if let Some((peer, message)) = self.machine.outbox.pop_front() {
                let route = self.path.route_to_adapter(peer);
                let sent = self.qp.send(route, peer.qp_num, &message);
                sent.unwrap_or_else(|error| self.not_sent(peer, &message, &error));
            }
        }
        if let Some(due) = self.machine.next_timer() {
            self.reactor.alarm_by(due);
        }
    }

    /// With no route a connect ends. Any other message is as if lost.
    fn not_sent(&mut self, peer: Peer, message: &Message, error: &io::Error) {
        log::info!(target: "cm", "no {:?} can go to {peer}: {error}", message.op);
        // On RoCE the neighbour is looked up in the call, which takes a second to fail.
        let may_pass = error.kind() == io::ErrorKind::OutOfMemory
            || error.kind() == io::ErrorKind::TimedOut && message.resends < NEIGHBOUR_RETRIES;
        if message.op == Op::Request && !may_pass {
            self.now().give_up(message.from.id);
        }
    }

    /// Serves the queue pair until our messages have left, and our disconnects have their answers.
    pub fn linger(&mut self) {
        let start = Instant::now();
        let is_patient = || start.elapsed() < CLOSING_PATIENCE;
        self.now().hurry();
        while is_patient() && self.qp.take_events().is_ok() {
            while self.receive() && is_patient() {}
            self.now().serve_timers();
            self.transmit();
            let is_done = self.machine.outbox.is_empty() && !self.machine.is_disconnecting();
            if is_done && self.qp.reap_sends() == 0 {
                return;
            }
            // Nothing announces that a send has left.
            let pause = Timespec {
                tv_sec: 0,
                tv_nsec: 200_000,
            };
            let descriptor = PollFd::from_borrowed_fd(self.qp.descriptor(), PollFlags::IN);
            let _ = poll(&mut [descriptor], Some(&pause));
        }
    }
}

impl Drop for Ucm {
    fn drop(&mut self) {
        self.linger();
    }
}
