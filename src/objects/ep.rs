//! Endpoints: making, changing and freeing them.

use super::{
    Attributes, DtoFlags, Event, Handle, Ia, Kind, Operation,
    activity::Activity,
    ia::{ensure_fewer, ensure_memory},
    state::{Input, State},
    work_queue::WorkQueue,
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::{
        ConnId, Description, IaAddress, LastWr, QpInitAttr, QpType, ReadDepths, Sge, Transport,
        WqType, WrId,
    },
};
use std::{collections::VecDeque, time::Instant};

/// What an endpoint is made from. Only one that the provider made has no PZ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Setup {
    pub pz: Option<usize>,
    pub receive_evd: Option<usize>,
    pub request_evd: Option<usize>,
    pub connect_evd: Option<usize>,
    pub srq: Option<usize>,
    pub attributes: Attributes,
}

impl Setup {
    fn fitted_to(mut self, description: &Description) -> Result<Self> {
        self.attributes = self.attributes.fitted_to(description)?;
        let is_rc = self.attributes.qp_type == QpType::Rc;
        ensure(is_rc || self.srq.is_none(), || {
            Error::unsupported("a datagram endpoint cannot have an SRQ; post receives to it")
        })?;
        Ok(self)
    }

    fn posts(&self) -> [u32; 2] {
        [self.attributes.requests, self.attributes.receives]
    }

    pub(super) fn waits_for_solicited(&self) -> bool {
        self.attributes
            .receive_flags
            .contains(DtoFlags::SOLICITED_WAIT)
    }
}

pub struct Peer {
    pub address: Box<IaAddress>,
    pub qualifier: u64,
}

pub struct Ep<T: Transport> {
    pub handle: Handle,
    pub state: State,
    pub setup: Setup,
    pub peer: Option<Peer>,
    pub local_qualifier: u64,
    /// Those in force, once it is connected.
    pub(super) reads: ReadDepths,
    /// The numbers of requests and receives that the consumer asked for, which the device may lack.
    pub(super) asked_posts: [u32; 2],
    pub(super) qp: Option<T::Qp>,
    /// From its connect or accept until its queue pair is flushed.
    pub(super) conn: Option<ConnId>,
    pub(super) requests: WorkQueue,
    pub(super) receives: WorkQueue,
    /// Until it connects, the place and segments of each receive that has several.
    pub(super) scattered: Vec<(usize, Box<[Sge]>)>,
    /// The RMR of each outstanding bind, and its key if it was posted. An unbind's is 0.
    pub(super) binds: VecDeque<(Handle, Option<u32>)>,
    /// What the peer sent with its answer. Connection events point into it.
    pub(super) private_data: Vec<u8>,
    pub(super) connect_deadline: Option<Instant>,
    pub(super) soft_watermark: Option<usize>,
    pub(super) hard_watermark: Option<usize>,
    /// A completion has failed, and that has been reported.
    pub(super) faulted: bool,
    /// Its connection was cut, and the program has not disconnected or reset it since.
    pub(super) has_lost_peer: bool,
    /// A UD handshake has given out the number of its queue pair.
    pub(super) is_known_to_peers: bool,
    pub(super) counters: [u64; DCNT_EP_ALL_COUNTERS as usize],
    pub(super) activity: Activity,
}

impl<T: Transport> Ep<T> {
    /// To be called whenever the state, the set-up or a watermark changes.
    pub(super) fn update_credits(&mut self) {
        let takes_requests = self.state == State::Connected
            && self.setup.request_evd.is_some()
            && !self.activity.is_reported
            && self.qp.as_ref().is_some_and(T::is_plain);
        let half = self.requests.depth.posts as usize / 2;
        self.requests.credits = if takes_requests { half } else { 0 };
        let takes_receives = self.state != State::Disconnected
            && self.setup.receive_evd.is_some()
            && self.setup.srq.is_none()
            && self.qp_type() == QpType::Rc;
        let limits = [self.soft_watermark, self.hard_watermark]
            .into_iter()
            .flatten();
        let limit = limits.fold(self.receives.depth.posts as usize, usize::min);
        self.receives.credits = if takes_receives { limit } else { 0 };
        if !self.is_modifiable() {
            self.scattered = Vec::new();
        }
    }

    /// With the read depths in force, while it is connected.
    pub fn attributes(&self) -> Attributes {
        let mut attributes = self.setup.attributes;
        if matches!(self.state, State::Connected | State::Finishing) {
            (attributes.reads_in, attributes.reads_out) = (self.reads.inbound, self.reads.outbound);
        }
        attributes
    }

    /// The newest request and the newest receive that are outstanding.
    pub(super) fn newest_posts(&self) -> (Option<LastWr>, Option<WrId>) {
        let receive = self.receives.newest().map(|it| it.wr_id);
        (self.requests.newest(), receive)
    }

    pub(super) fn qp_type(&self) -> QpType {
        self.setup.attributes.qp_type
    }

    pub(super) fn receive_operation(&self) -> Operation {
        match self.qp_type() {
            QpType::Rc => Operation::Receive,
            QpType::Ud => Operation::ReceiveDatagram,
        }
    }

    pub(super) fn is_modifiable(&self) -> bool {
        use State::*;
        matches!(self.state, Unconnected | Reserved | Requested | Tentative)
            && !self.is_known_to_peers
    }

    pub(super) fn refusal(&self) -> Error {
        Error::bad_state(self.state.refusal())
    }

    pub(super) fn ensure_takes(&self, input: Input) -> Result<()> {
        ensure(self.state.step(input).is_some(), || self.refusal())
    }

    fn work_queues(index: usize, serial: u64, setup: &Setup) -> (WorkQueue, WorkQueue) {
        let [requests, receives] = setup.attributes.depths();
        (
            WorkQueue::new(WqType::Send, index, serial, requests, setup.request_evd),
            WorkQueue::new(WqType::Recv, index, serial, receives, setup.receive_evd),
        )
    }
}

fn armed(watermark: DAT_COUNT) -> Option<usize> {
    usize::try_from(watermark)
        .ok()
        .filter(|&watermark| watermark > 0)
}

impl<T: Transport> Ia<T> {
    pub fn create_ep(&mut self, setup: Setup) -> Result<Handle> {
        let asked_posts = setup.posts();
        let mut setup = setup.fitted_to(&self.description)?;
        let limits = &self.description.limits;
        ensure_fewer(
            self.eps.len(),
            limits.endpoints,
            "endpoints",
            DAT_RESOURCE_TEP,
        )?;
        let index = self.eps.vacant_key();
        let qp = self.make_qp(index, &mut setup)?;
        let handle = self.handles.issue(Kind::Ep, index);
        let (requests, receives) = Ep::<T>::work_queues(index, self.first_serial, &setup);
        self.eps.insert(Ep {
            handle,
            state: State::Unconnected,
            setup,
            peer: None,
            local_qualifier: 0,
            reads: setup.attributes.read_depths(),
            asked_posts,
            qp,
            conn: None,
            requests,
            receives,
            scattered: Vec::new(),
            binds: VecDeque::new(),
            private_data: Vec::new(),
            connect_deadline: None,
            soft_watermark: armed(setup.attributes.soft_watermark),
            hard_watermark: None,
            faulted: false,
            has_lost_peer: false,
            is_known_to_peers: false,
            counters: [0; _],
            activity: Activity::new(),
        });
        handle.come_home(Kind::Ep, &self.eps);
        self.eps[index].update_credits();
        self.count_users(&setup, 1);
        self.count(DCNT_IA_EP_CREATE);
        Ok(handle)
    }

    /// Lowers the number of requests to what the device has granted.
    fn make_qp(&mut self, index: usize, setup: &mut Setup) -> Result<Option<T::Qp>> {
        let Some(pz) = setup.pz else {
            return Ok(None);
        };
        let cq = |evd: Option<usize>| evd.and_then(|evd| self.evds[evd].cq);
        let [requests, receives] = setup.attributes.depths();
        ensure_memory(requests.memory() + receives.memory())?;
        let (qp, granted) = self.transport.create_qp(QpInitAttr {
            qp_type: setup.attributes.qp_type,
            context: index,
            pd: &self.pzs[pz].pd,
            send_cq: cq(setup.request_evd),
            recv_cq: cq(setup.receive_evd),
            srq: setup.srq.map(|srq| &self.srqs[srq].srq),
            requests,
            receives,
        })?;
        setup.attributes.requests = setup.attributes.requests.min(granted);
        if setup.srq.is_some() {
            self.ep_by_qp_num.insert(self.transport.qp_num(&qp), index);
        }
        Ok(Some(qp))
    }

    /// Ends the endpoint's connection, if it has one, and takes in its last completions.
    pub(super) fn stop_qp(
        &mut self,
        index: usize,
        (last_wr, last_recv): (Option<LastWr>, Option<WrId>),
    ) {
        let ep = &mut self.eps[index];
        let Some(qp) = &mut ep.qp else { return };
        if let Some(conn) = ep.conn.take() {
            self.ep_by_conn.remove(&conn);
            self.cm.abort(&mut self.transport, conn, qp, last_wr);
        }
        self.transport.flush(qp, last_wr, last_recv);
        self.take_completions();
    }

    /// Stops and destroys the endpoint's queue pair. Its own posts vanish without events.
    fn discard_qp(&mut self, index: usize) {
        let ep = &mut self.eps[index];
        let newest = ep.newest_posts();
        let (requests, receives) = (&mut ep.requests, &mut ep.receives);
        self.first_serial = self
            .first_serial
            .max(requests.next.serial())
            .max(receives.next.serial());
        requests.clear();
        receives.clear();
        if ep.state != State::Disconnected {
            self.stop_qp(index, newest);
        }
        let Some(qp) = self.eps[index].qp.take() else {
            return;
        };
        if self.eps[index].setup.srq.is_some() {
            self.ep_by_qp_num.remove(&self.transport.qp_num(&qp));
        }
        self.transport.destroy_qp(qp);
        while let Some((rmr, key)) = self.eps[index].binds.pop_front() {
            self.undo_bind(rmr, key);
        }
    }

    /// Gives the endpoint new queues, with the receives that it had. The old ones go only once the
    /// new ones are ready.
    fn rebuild(&mut self, index: usize, setup: &mut Setup) -> Result<()> {
        let ep = &self.eps[index];
        let serial = ep.requests.next.serial().max(ep.receives.next.serial());
        let ([_, depth], held) = (setup.attributes.depths(), ep.receives.wqes().len());
        let fits = held <= depth.posts as usize
            && setup.receive_evd.is_some()
            && setup.attributes.qp_type == ep.qp_type()
            && ep
                .scattered
                .iter()
                .all(|(_, segments)| segments.len() <= depth.segments as usize);
        ensure(held == 0 || fits, || {
            Error::bad_state(DAT_INVALID_STATE_EP_NOTREADY).because(
                "the receives that are posted would not fit; shrink the endpoint before posting",
            )
        })?;
        let mut qp = self.make_qp(index, setup)?;
        let (requests, mut receives) = Ep::<T>::work_queues(index, serial, setup);
        let reposted = self.repost(index, setup.pz, &mut qp, &mut receives);
        if let Some(mut qp) = qp.take_if(|_| reposted.is_err()) {
            self.transport.flush(&mut qp, None, None);
            self.transport.destroy_qp(qp);
            // Its flushes must not be taken for those of the receives that stay.
            self.take_completions();
        }
        reposted?;
        self.discard_qp(index);
        let ep = &mut self.eps[index];
        (ep.qp, ep.requests, ep.receives) = (qp, requests, receives);
        Ok(())
    }

    /// Posts an endpoint's receives to the queue that is to replace its own.
    fn repost(
        &mut self,
        index: usize,
        pz: Option<usize>,
        qp: &mut Option<T::Qp>,
        work_queue: &mut WorkQueue,
    ) -> Result<()> {
        let ep = &self.eps[index];
        for (place, wqe) in ep.receives.wqes().iter().enumerate() {
            let scattered = ep.scattered.iter().find(|(at, _)| *at == place);
            let only = &[wqe.first_segment][..usize::from(wqe.length != 0)];
            let segments = scattered.map_or(only, |(_, segments)| segments);
            let qp = qp
                .as_mut()
                .ok_or(Error::bad_state(DAT_INVALID_STATE_EP_PZ))?;
            if let Err(error) = self.transport.post_recv(qp, work_queue.next, segments) {
                return Err(self.refused(error, pz, wqe.operation, segments));
            }
            work_queue.record(*wqe);
        }
        Ok(())
    }

    fn count_users(&mut self, setup: &Setup, change: i32) {
        let adjust = |users: &mut u32| *users = users.wrapping_add_signed(change);
        setup.pz.inspect(|&pz| adjust(&mut self.pzs[pz].users));
        setup.srq.inspect(|&srq| adjust(&mut self.srqs[srq].users));
        if let Some(evd) = setup.receive_evd.filter(|_| setup.waits_for_solicited()) {
            adjust(&mut self.evds[evd].solicited_users);
        }
        for evd in [setup.receive_evd, setup.request_evd, setup.connect_evd]
            .into_iter()
            .flatten()
        {
            adjust(&mut self.evds[evd].users);
            self.update_notify(evd);
        }
    }

    pub fn modify_ep(&mut self, index: usize, setup: Setup) -> Result<()> {
        let asked_posts = setup.posts();
        let mut setup = setup.fitted_to(&self.description)?;
        let ep = &self.eps[index];
        let old = ep.setup;
        ensure(ep.is_modifiable(), || ep.refusal())?;
        let shape = |it: &Setup| {
            (
                it.pz,
                it.receive_evd,
                it.request_evd,
                it.attributes.depths(),
                it.attributes.qp_type,
            )
        };
        if shape(&setup) != shape(&old) {
            self.rebuild(index, &mut setup)?;
        }
        self.count_users(&setup, 1);
        self.count_users(&old, -1);
        let ep = &mut self.eps[index];
        if setup.attributes.soft_watermark != old.attributes.soft_watermark {
            ep.soft_watermark = armed(setup.attributes.soft_watermark);
        }
        if asked_posts != old.posts() {
            ep.asked_posts = asked_posts;
        }
        ep.setup = setup;
        ep.update_credits();
        self.collect();
        Ok(())
    }

    pub fn reset_ep(&mut self, index: usize) -> Result<()> {
        let ep = &self.eps[index];
        ep.ensure_takes(Input::Reset)?;
        if ep.state == State::Disconnected {
            let mut setup = ep.setup;
            self.rebuild(index, &mut setup)?;
            (self.eps[index].setup, self.eps[index].faulted) = (setup, false);
            self.eps[index].has_lost_peer = false;
        }
        self.drive(index, Input::Reset);
        self.collect();
        Ok(())
    }

    pub fn free_ep(&mut self, index: usize) -> Result<()> {
        self.eps[index].ensure_takes(Input::Free)?;
        self.destroy_ep(index);
        self.collect();
        Ok(())
    }

    pub(super) fn destroy_ep(&mut self, index: usize) {
        self.cancel_connect_deadline(index);
        if self.eps[index].is_known_to_peers {
            self.forget_ud_peers(index);
        }
        self.discard_qp(index);
        self.enter_traffic(index);
        self.replace_private_data(index, Vec::new());
        self.faulted.retain(|&other| other != index);
        let (handle, setup) = (self.eps[index].handle, self.eps[index].setup);
        handle.leave_home(None);
        self.eps.remove(index);
        self.count_users(&setup, -1);
        self.handles.retire(handle);
        self.count(DCNT_IA_EP_FREE);
    }

    /// Events that are still queued lose the old data, and so never point at freed memory.
    pub(super) fn replace_private_data(&mut self, index: usize, data: Vec<u8>) {
        let old = std::mem::replace(&mut self.eps[index].private_data, data);
        if old.is_empty() {
            return;
        }
        let may_hold_it = self
            .evds
            .iter_mut()
            .filter(|(_, evd)| evd.flags & DAT_EVD_CONNECTION_FLAG != 0);
        for event in may_hold_it.flat_map(|(_, evd)| evd.events.as_mut_slice()) {
            if let Event::Connection { private_data, .. } = event
                && private_data.0 == old.as_ptr().addr()
            {
                *private_data = (0, 0);
            }
        }
    }

    /// How many receives and requests are outstanding.
    pub fn outstanding(&mut self, index: usize) -> (usize, usize) {
        let setup = self.eps[index].setup;
        for evd in [setup.receive_evd, setup.request_evd].into_iter().flatten() {
            self.poll(evd);
        }
        let ep = &self.eps[index];
        (ep.receives.wqes().len(), ep.requests.wqes().len())
    }

    pub fn set_watermarks(&mut self, index: usize, soft: Option<usize>, hard: Option<usize>) {
        let held = self.outstanding(index).0;
        let ep = &mut self.eps[index];
        (ep.soft_watermark, ep.hard_watermark) = (soft, hard);
        ep.setup.attributes.soft_watermark = soft.map_or(DAT_HW_DEFAULT, |soft| soft as DAT_COUNT);
        self.check_watermarks(index, held);
        self.collect();
    }

    /// Acts on the endpoint's holding `held` receive buffers.
    pub(super) fn check_watermarks(&mut self, index: usize, held: usize) {
        let ep = &mut self.eps[index];
        let passed_soft = ep.soft_watermark.take_if(|&mut mark| held > mark).is_some();
        ep.update_credits();
        if ep.state == State::Connected && ep.hard_watermark.is_some_and(|mark| held > mark) {
            log::error!(
                "receive: the endpoint holds more buffers than its hard watermark allows; post fewer"
            );
            ep.faulted = true;
            self.faulted.push(index);
        }
        if passed_soft {
            let (number, handle) = (DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, ep.handle);
            self.post_async(number, handle, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
        }
    }
}
