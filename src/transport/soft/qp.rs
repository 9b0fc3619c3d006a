//! Queue pairs, and the steps by which the CM gives one its link.

use super::{
    Soft,
    datagram::{FIRST_UD, ud_qp_num},
    engine::{Common, Inbound, InboundState, MOST_RESPONSES, Outbound, Receives},
    expiry::Timer,
    keys::Scope,
    link::{AnyLink, Link},
    standby::Midway,
};
use crate::{
    error::Result,
    sys::Readiness,
    transport::{
        Carrier, CmEvent, ConnId, Depth, LastWr, Opcode, PostError, Posted, QpInitAttr, QpOps,
        QpType, ReadDepths, SendWr, Sge, TransportEvent, WrId,
    },
};
use std::{io, time::Duration};

/// MPA has the active side speak first. Without RFC 6581 it may have nothing to say, while the
/// consumer here does, so after this long it is taken to be ready.
const ASSUMED_READY: Duration = Duration::from_millis(50);

/// How far a queue pair's connection has got.
pub enum Phase {
    /// It has no link yet.
    Idle,
    /// Accepted, until the active side's first frame.
    AwaitingReady,
    Open,
    /// A graceful disconnect waits for the send queue to drain.
    Finishing,
    /// We have finished, and take what the peer sent before it learned of that.
    Closing,
    /// It has no link any more.
    Ended,
}

pub struct Qp {
    /// What its events name, from its connect or accept on.
    pub conn: ConnId,
    /// Where it carries datagrams, that of the peer's UD queue pair.
    pub peer_qp_num: Option<u32>,
    pub phase: Phase,
    pub link: Option<AnyLink>,
    /// It outlasts the link.
    pub carrier: Carrier,
    pub outbound: Outbound,
    pub progress: InboundState,
    /// With an SRQ, the one receive that it has taken from there.
    pub receives: Receives,
    pub srq: Option<usize>,
    /// The next message waits for a receive.
    pub is_stalled: bool,
    /// Which of the adapter's lists it is on.
    pub is_unfinished: bool,
    pub has_rendezvous: bool,
    pub midway: Midway,
}

impl Qp {
    /// Its link, with what takes the frames that come over it.
    #[inline(always)]
    pub fn inbound<'a>(
        &'a mut self,
        index: usize,
        common: &'a mut Common,
    ) -> Option<(&'a mut AnyLink, Inbound<'a>)> {
        let link = self.link.as_mut()?;
        let sink = Inbound {
            progress: &mut self.progress,
            receives: &mut self.receives,
            srq: self.srq,
            outbound: &mut self.outbound,
            common,
            qp_num: index as u32,
        };
        Some((link, sink))
    }
}

impl QpOps for Soft {
    const POSTS_MAKE_PROGRESS: bool = true;

    type Qp = usize;

    fn create_qp(&mut self, attr: QpInitAttr<'_, Self>) -> Result<(usize, u32)> {
        let qp = match attr.qp_type {
            QpType::Rc => self.add_qp(*attr.pd, [attr.requests, attr.receives], attr.srq.copied()),
            QpType::Ud => {
                let qp_num = self.new_name() % FIRST_UD as u32;
                let receives = Receives::new(*attr.pd, attr.receives);
                self.common.wcs.reserve(attr.receives.posts as usize);
                self.common.ud_qps.insert(qp_num, receives);
                FIRST_UD + qp_num as usize
            }
        };
        Ok((qp, attr.requests.posts))
    }

    fn qp_num(&self, &index: &usize) -> u32 {
        index as u32
    }

    #[inline(always)]
    fn post_send(
        &mut self,
        &mut index: &mut usize,
        request: SendWr<'_>,
    ) -> Result<Posted, PostError> {
        self.common.messages += 1;
        if !self.is_on_standby {
            self.standby_policy
                .note_request(matches!(request.opcode, Opcode::Write(_)));
        }
        if let Opcode::Datagram(to) = request.opcode {
            return self.post_datagram(index, to, &{ request });
        }
        if self.socket_links != 0 && self.is_on_standby {
            self.gather(index, &{ request });
        }
        let qp = &mut self.qps[index];
        // With no link it has just ended, and `objects` is about to flush it.
        let Some(link) = &mut qp.link else {
            return Ok(Posted::Queued);
        };
        let posted = qp.outbound.post(link, &self.common, request)?;
        if posted == Posted::Queued {
            self.transmit(index);
            self.settle();
        }
        Ok(posted)
    }

    #[inline(always)]
    fn post_recv(
        &mut self,
        &mut index: &mut usize,
        wr_id: WrId,
        segments: &[Sge],
    ) -> Result<(), PostError> {
        let Some(qp) = self.qps.get_mut(index) else {
            return self.post_datagram_receive(index, wr_id, segments);
        };
        qp.receives
            .post(self.common.shared_segment.memory(), wr_id, segments)?;
        if qp.is_stalled {
            self.resume(index);
        }
        Ok(())
    }

    fn flush(&mut self, &mut index: &mut usize, _: Option<LastWr>, _: Option<WrId>) {
        if let Some(qp_num) = ud_qp_num(index) {
            self.common.ud_qps.remove(&qp_num);
            return;
        }
        // A device would have placed what has arrived, and its sender thinks it sent.
        if matches!(self.qps[index].phase, Phase::Open) {
            self.serve_socket(index, Readiness::IN);
        }
        self.shut(index);
    }

    fn destroy_qp(&mut self, index: usize) {
        if self.qps.remove(index).is_some_and(|qp| qp.has_rendezvous) {
            self.rendezvous_qps.retain(|&other| other != index);
        }
    }

    fn destroy_ah(&mut self, ah: ConnId) {
        self.release(ah);
    }
}

impl Soft {
    pub(super) fn add_qp(
        &mut self,
        pd: u32,
        [requests, receives]: [Depth; 2],
        srq: Option<usize>,
    ) -> usize {
        let scope = Scope {
            pd,
            connection: self.new_name(),
        };
        let own = match srq.map(|srq| &self.common.srqs[srq]) {
            Some(srq) => Receives::new(
                srq.receives.scope.pd,
                Depth {
                    posts: 1,
                    ..srq.depth
                },
            ),
            None => Receives::new(scope.pd, receives),
        };
        let wcs = Outbound::most_pending(requests) + receives.posts as usize;
        self.common.wcs.reserve(wcs);
        self.polling.reserve(self.qps.len() + 1);
        self.rendezvous_qps.reserve(self.qps.len() + 1);
        self.midway.reserve(self.qps.len() + 1);
        self.qps.insert(Qp {
            conn: ConnId::default(),
            peer_qp_num: None,
            phase: Phase::Idle,
            link: None,
            carrier: Carrier::default(),
            outbound: Outbound::new(scope, requests),
            progress: InboundState::default(),
            receives: own,
            srq,
            is_stalled: false,
            is_unfinished: false,
            has_rendezvous: false,
            midway: Midway::No,
        })
    }

    /// The peer takes `read_depth` reads at once, and perhaps gives receipts.
    pub(super) fn attach(
        &mut self,
        index: usize,
        link: AnyLink,
        read_depth: u16,
        has_receipts: bool,
    ) -> io::Result<()> {
        self.watch_socket(index, &link)?;
        self.count_link(&link, 1);
        let qp = &mut self.qps[index];
        (qp.outbound.read_depth, qp.outbound.receipts.are_offered) = (read_depth, has_receipts);
        qp.link = Some(link);
        Ok(())
    }

    pub(super) fn watch_socket(&self, index: usize, link: &AnyLink) -> io::Result<()> {
        let (socket, token) = (link.socket(), index as u64);
        self.sockets.add(socket, token, link.interest())?;
        if link.has_doorbell() {
            // A thread that polls only shared memory never looks at the sockets.
            self.urgent.add(socket, token, link.interest())?;
        }
        Ok(())
    }

    pub(super) fn count_link(&mut self, link: &AnyLink, change: isize) {
        if link.has_doorbell() {
            self.doorbell_links = self.doorbell_links.wrapping_add_signed(change);
            return;
        }
        self.socket_links = self.socket_links.wrapping_add_signed(change);
        match self.socket_links {
            0 => self.timers.cancel(Timer::CheckPeers),
            _ => self.schedule_peer_check(),
        }
    }

    /// For the passive side, which may not send until the peer has, if the peer `will_speak`.
    pub(super) fn await_ready(&mut self, index: usize, will_speak: bool) {
        if will_speak {
            self.qps[index].phase = Phase::AwaitingReady;
            self.timers
                .set(Timer::Ready(index), self.settings.handshake_timeout);
        } else {
            self.establish(index, 0, Vec::new());
            self.timers.set(Timer::Speak(index), ASSUMED_READY);
        }
    }

    /// Reports a connection, ahead of any end that waits to be reported.
    pub(super) fn establish(&mut self, index: usize, qualifier: u64, private_data: Vec<u8>) {
        let qp = &mut self.qps[index];
        qp.phase = Phase::Open;
        let conn = qp.conn;
        let established = match qp.peer_qp_num {
            Some(qp_num) => CmEvent::Resolved {
                conn,
                qp_num,
                private_data,
            },
            None => CmEvent::Established {
                conn,
                qualifier,
                reads: ReadDepths {
                    inbound: MOST_RESPONSES.into(),
                    outbound: qp.outbound.read_depth.into(),
                },
                private_data,
            },
        };
        let is_end = |event: &_| matches!(event, TransportEvent::Cm(CmEvent::Ended(..)));
        let position = self.events.iter().position(is_end);
        self.events
            .insert(position.unwrap_or(self.events.len()), established.into());
    }
}
