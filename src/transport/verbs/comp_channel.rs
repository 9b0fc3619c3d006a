//! Being told of completions: arming CQs, and taking their events.

use super::{
    Verbs,
    owned::{Owned, Shared, check},
};
use crate::sys::rdma::ibv::*;
use crate::{sys::NoCancel, transport::Notify};
use std::{
    io,
    ptr::null_mut,
    sync::Arc,
    time::{Duration, Instant},
};

/// Only its completion tells of a failed request, so a queue with connected senders is watched even
/// when nobody waits. To spare a program that polls, each notification is followed by a rest.
const REST: Duration = Duration::from_millis(250);

/// The channel on which all completion queues of an adapter announce their entries.
pub fn create(context: &Shared<ibv_context>) -> io::Result<Shared<ibv_comp_channel>> {
    // SAFETY: the channel is new, needs only its context, and holds its descriptor to the end.
    unsafe {
        let channel = ibv_create_comp_channel(context.raw());
        let mut channel = Owned::adopt(channel, ibv_destroy_comp_channel, vec![context.clone()])?;
        channel.guard_descriptor(channel.fd)?;
        Ok(Arc::new(channel))
    }
}

impl Verbs {
    /// Ends the rest of every set, and collects what came meanwhile.
    pub(super) fn end_rests(&mut self, now: Instant) {
        match self.rest_ends.take_if(|due| *due <= now) {
            Some(_) => {
                for key in std::mem::take(&mut self.resting) {
                    if let Some(set) = self.cq_sets.get_mut(key) {
                        set.resting = false;
                        self.arm(key);
                        self.drain(key);
                    }
                }
            }
            None => self
                .rest_ends
                .into_iter()
                .for_each(|due| self.reactor.alarm_by(due)),
        }
    }

    fn rest(&mut self, key: usize) {
        if !std::mem::replace(&mut self.cq_sets[key].resting, true) {
            self.resting.push(key);
            let due = self.rest_ends.get_or_insert_with(|| Instant::now() + REST);
            self.reactor.alarm_by(*due);
        }
    }

    /// Asks the device for the notification that the set needs, unless it owes one.
    pub(super) fn arm(&mut self, key: usize) {
        let set = &mut self.cq_sets[key];
        let guards_requests = set.connected > 0 && !set.resting;
        let wanted = match set.finishing > 0 || guards_requests {
            true => Notify::Everything,
            false => set.notify,
        };
        let mut failure = 0;
        for cq in &mut set.cqs {
            if ![Notify::Nothing, cq.armed].contains(&wanted) && cq.armed != Notify::Everything {
                let solicited_only =
                    (wanted == Notify::Solicited && !self.device.quirks.ignores_solicited).into();
                let _no_cancel = NoCancel::begin();
                // SAFETY: the queue is alive.
                failure |= unsafe { ibv_req_notify_cq(cq.handle.raw(), solicited_only) };
                cq.armed = wanted;
            }
        }
        if failure != 0 && !self.gone {
            self.polling_failed(key, "arming", failure);
        }
    }

    pub(super) fn take_cq_events(&mut self) {
        let _no_cancel = NoCancel::begin();
        while let Some((handle, key)) = self.next_cq_event() {
            // A queue can outlive its set while a connection attempt is being abandoned.
            let cqs = self.cq_sets.get_mut(key).map(|found| &mut found.cqs);
            let cq = cqs.and_then(|cqs| cqs.iter_mut().find(|it| it.handle.raw() == handle));
            let Some(cq) = cq else { continue };
            cq.armed = Notify::Nothing;
            if self.cq_sets[key].notify == Notify::Nothing {
                self.rest(key);
            }
            self.arm(key);
            self.drain(key);
        }
    }

    fn next_cq_event(&mut self) -> Option<(*mut ibv_cq, usize)> {
        let (channel, mut handle, mut key) = (self.comp_channel.raw(), null_mut(), null_mut());
        // SAFETY: the channel is alive, and so is a queue until its events are acknowledged.
        match check(unsafe { ibv_get_cq_event(channel, &mut handle, &mut key) }) {
            Ok(()) => {
                // SAFETY: as above.
                unsafe { ibv_ack_cq_events(handle, 1) };
                Some((handle, key.addr()))
            }
            Err(error) => {
                self.reading_failed(&error);
                None
            }
        }
    }
}
