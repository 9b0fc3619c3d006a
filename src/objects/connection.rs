//! Connecting and disconnecting: the state machine's inputs, and its actions carried out.

use super::{
    Event, Ia,
    ep::Peer,
    ia::ensure_memory,
    state::{Action, Input, State},
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::{
        Addressing, CmEvent, ConnId, ConnectParam, Ending, IaAddress, QpType, ReadDepths, Transport,
    },
};
use std::time::{Duration, Instant};

/// The arguments of `dat_ep_connect`.
pub struct ConnectArgs<'a> {
    pub address: IaAddress,
    pub qualifier: u64,
    pub timeout: DAT_TIMEOUT,
    pub private_data: &'a [u8],
}

pub(super) fn check_private_data(data: &[u8], limit: usize) -> Result<()> {
    ensure(data.len() <= limit, || {
        Error::of(DAT_INVALID_PARAMETER).because(format_args!(
            "{} bytes of private data are too many; send at most {limit}",
            data.len()
        ))
    })
}

impl<T: Transport> Ia<T> {
    pub fn addressing(&self) -> &dyn Addressing {
        self.cm.addressing()
    }

    pub fn connect(&mut self, index: usize, args: ConnectArgs<'_>) -> Result<()> {
        check_private_data(args.private_data, self.description.cm.connect_data)?;
        let peer = self.addressing().remote(&args.address, args.qualifier)?;
        self.ensure_can_connect(index, Input::Connect)?;
        let host = || self.addressing().host_of(&peer);
        log::debug!(target: "cm", "connecting to {}, qualifier {:#x}", host(), args.qualifier);
        ensure_memory(0)?;
        let ep = &mut self.eps[index];
        let param = ConnectParam {
            address: &peer,
            qualifier: args.qualifier,
            offer: ep.setup.attributes.offer(args.private_data),
        };
        let qp = (ep.qp.as_ref()).ok_or(Error::bad_state(DAT_INVALID_STATE_EP_PZ))?;
        let conn = self.cm.connect(&mut self.transport, qp, param)?;
        ep.counters[DCNT_EP_CONNECT as usize] += 1;
        self.count(DCNT_IA_CM_REQ_TX);
        if self.eps[index].qp_type() == QpType::Ud {
            self.begin_handshake(index, (conn, peer), None);
        } else {
            self.set_connect_deadline(index, args.timeout);
            self.set_conn(index, conn, (peer, args.qualifier), 0);
            self.drive(index, Input::Connect);
        }
        self.collect();
        Ok(())
    }

    fn set_connect_deadline(&mut self, index: usize, timeout: DAT_TIMEOUT) {
        if timeout != DAT_TIMEOUT_INFINITE {
            let deadline = Instant::now() + Duration::from_micros(timeout.into());
            self.eps[index].connect_deadline = Some(deadline);
            self.connect_deadlines.insert((deadline, index));
            self.reactor.alarm_by(deadline);
        }
    }

    /// Where a connected endpoint's peer listens.
    pub fn peer_of(&self, index: usize) -> Result<(IaAddress, u64)> {
        let ep = &self.eps[index];
        let peer = ep.peer.as_ref().filter(|_| ep.state == State::Connected);
        peer.map(|peer| (*peer.address, peer.qualifier))
            .ok_or_else(|| ep.refusal())
    }

    pub(super) fn ensure_can_connect(&self, index: usize, input: Input) -> Result<()> {
        let ep = &self.eps[index];
        ep.ensure_takes(input)?;
        ensure(ep.qp.is_some(), || {
            Error::bad_state(DAT_INVALID_STATE_EP_PZ)
        })?;
        ensure(ep.setup.connect_evd.is_some(), || {
            Error::bad_state(DAT_INVALID_STATE_EP_EVD_CONNECT)
        })
    }

    /// Gives the endpoint its connection, with the peer's address and qualifier, and its own.
    pub(super) fn set_conn(
        &mut self,
        index: usize,
        conn: ConnId,
        (address, qualifier): (IaAddress, u64),
        local_qualifier: u64,
    ) {
        self.ep_by_conn.insert(conn, index);
        self.watch_activity();
        let ep = &mut self.eps[index];
        (ep.conn, ep.local_qualifier) = (Some(conn), local_qualifier);
        match &mut ep.peer {
            // In place, for the consumer may hold a pointer to it.
            Some(peer) => (*peer.address, peer.qualifier) = (address, qualifier),
            none => {
                let address = Box::new(address);
                *none = Some(Peer { address, qualifier });
            }
        }
    }

    pub fn disconnect(&mut self, index: usize, graceful: bool) -> Result<()> {
        let input = if graceful {
            Input::DisconnectGracefully
        } else {
            Input::DisconnectAbruptly
        };
        self.eps[index].has_lost_peer = false;
        if self.eps[index].qp_type() == QpType::Ud {
            return Ok(());
        }
        self.eps[index].ensure_takes(input)?;
        self.eps[index].counters[DCNT_EP_DISCONNECT as usize] += 1;
        self.drive(index, input);
        self.collect();
        Ok(())
    }

    /// Feeds the state machine and does what it says.
    pub(super) fn drive(&mut self, index: usize, input: Input) {
        let Some(ep) = self.eps.get_mut(index) else {
            return;
        };
        let before = ep.state;
        let Some((state, action)) = before.step(input) else {
            return;
        };
        ep.state = state;
        ep.update_credits();
        log::debug!(target: "cm", "endpoint {:p}: {before:?} on {input:x?} becomes {state:?}", ep.handle);
        let newest @ (last_wr, _) = ep.newest_posts();
        match (action, ep.conn.zip(ep.qp.as_ref())) {
            (Action::Nothing, _) | (_, None) => {}
            (Action::Finish, Some((conn, qp))) => {
                self.cm.disconnect(&mut self.transport, conn, qp, last_wr)
            }
            (Action::ReportEstablished, _) => {
                let active = before == State::Connecting;
                self.count(if active {
                    DCNT_IA_CM_ACTIVE_EST
                } else {
                    DCNT_IA_CM_PASSIVE_EST
                });
                self.enter_connection(index);
                self.report_connection(index, DAT_CONNECTION_EVENT_ESTABLISHED);
            }
            (Action::End(event), _) => {
                self.stop_qp(index, newest);
                self.flush(index);
                // The failure that made the peer close may have come to light only just now.
                let faulted = self.eps[index].faulted
                    && input == Input::Ended(DAT_CONNECTION_EVENT_DISCONNECTED)
                    && event == DAT_CONNECTION_EVENT_DISCONNECTED;
                self.report_connection(
                    index,
                    if faulted {
                        DAT_CONNECTION_EVENT_BROKEN
                    } else {
                        event
                    },
                );
                let ep = &self.eps[index];
                if ep.setup.srq.is_some() && matches!(before, State::Connected | State::Finishing) {
                    // The reference's way to say that it will take no more buffers: dtestsrq waits for it.
                    self.post_async(DAT_ASYNC_ERROR_EP_BROKEN, ep.handle, DAT_EP_OTHER_ERROR);
                }
            }
        }
    }

    fn report_connection(&mut self, index: usize, number: DAT_EVENT_NUMBER) {
        self.cancel_connect_deadline(index);
        let ep = &self.eps[index];
        let has_data = matches!(
            number,
            DAT_CONNECTION_EVENT_ESTABLISHED | DAT_CONNECTION_EVENT_PEER_REJECTED
        );
        let private_data = match &ep.private_data[..] {
            data @ [_, ..] if has_data => (data.as_ptr().expose_provenance(), data.len() as u32),
            _ => (0, 0),
        };
        if let Some(evd) = ep.setup.connect_evd {
            let ep = ep.handle;
            self.deliver(
                evd,
                Event::Connection {
                    ep,
                    number,
                    private_data,
                },
                true,
            );
        }
    }

    pub(super) fn cancel_connect_deadline(&mut self, index: usize) {
        if let Some(deadline) = self.eps[index].connect_deadline.take() {
            self.connect_deadlines.remove(&(deadline, index));
        }
    }

    pub(super) fn expire_connects(&mut self, now: Instant) {
        while let Some(&(deadline, index)) = self.connect_deadlines.first() {
            if deadline > now {
                return self.reactor.alarm_by(deadline);
            }
            self.cancel_connect_deadline(index);
            self.count(DCNT_IA_CM_ERR_TIMEOUT);
            if let Some(conn) = self.eps[index].conn {
                self.cm
                    .report_attempt(conn, "no answer within the caller's timeout");
            }
            self.drive(index, Input::TimedOut);
        }
    }

    pub(super) fn describe_peer(&self, index: usize) -> String {
        let host = |address| self.addressing().host_of(address);
        let peer = self.eps[index].peer.as_ref();
        format!(
            "peer {} through {} ({})",
            peer.map_or("unknown".to_owned(), |peer| host(&peer.address)),
            self.description.cm.interface,
            host(&self.address),
        )
    }

    /// The event of a connection that no endpoint has any more is dropped.
    pub(super) fn take_cm_event(&mut self, event: CmEvent) {
        match event {
            CmEvent::Request(point, request) => self.take_conn_request(point, request),
            CmEvent::Located(conn, address) => {
                let ep = self.ep_by_conn.get(&conn).map(|&ep| &mut self.eps[ep]);
                match (
                    ep.and_then(|ep| ep.peer.as_mut()),
                    self.ud_peers.get_mut(&conn),
                ) {
                    (Some(peer), _) => *peer.address = *address,
                    (_, Some(peer)) => peer.address = *address,
                    _ => {}
                }
            }
            CmEvent::Established {
                conn,
                qualifier,
                reads,
                private_data,
            } => {
                if let Some(&ep) = self.ep_by_conn.get(&conn) {
                    self.establish(ep, qualifier, reads, private_data);
                }
            }
            CmEvent::Resolved {
                conn,
                qp_num,
                private_data,
            } => self.resolve_peer(conn, qp_num, private_data),
            CmEvent::Ended(conn, ending) => match self.ep_by_conn.get(&conn) {
                Some(&ep) => self.end(ep, ending),
                None => self.end_handshake(conn, ending),
            },
        }
    }

    fn establish(
        &mut self,
        index: usize,
        qualifier: u64,
        reads: ReadDepths,
        private_data: Vec<u8>,
    ) {
        let ep = &mut self.eps[index];
        if ep.ensure_takes(Input::Established).is_ok() {
            if ep.state == State::Connecting {
                ep.local_qualifier = qualifier;
            }
            ep.reads = reads.min(ep.setup.attributes.read_depths());
            self.replace_private_data(index, private_data);
            self.drive(index, Input::Established);
            self.check_watermarks(index, self.eps[index].receives.wqes().len());
        }
    }

    fn explain_break(&mut self, index: usize, cause: &str) {
        if !cause.is_empty() && !std::mem::replace(&mut self.eps[index].faulted, true) {
            log::error!("connection, {}: {cause}", self.describe_peer(index));
        }
    }

    pub(super) fn end(&mut self, index: usize, ending: Ending) {
        let any_end = Input::Ended(DAT_CONNECTION_EVENT_BROKEN);
        if self
            .eps
            .get(index)
            .is_none_or(|ep| ep.ensure_takes(any_end).is_err())
        {
            return;
        }
        let event = match ending {
            Ending::Closed => DAT_CONNECTION_EVENT_DISCONNECTED,
            Ending::Refused => {
                self.count(DCNT_IA_CM_ERR_REFUSED);
                DAT_CONNECTION_EVENT_NON_PEER_REJECTED
            }
            Ending::Rejected(private_data) => {
                self.replace_private_data(index, private_data);
                self.count(DCNT_IA_CM_USER_REJ_RX);
                DAT_CONNECTION_EVENT_PEER_REJECTED
            }
            Ending::Unreachable => {
                self.count(DCNT_IA_CM_ERR);
                DAT_CONNECTION_EVENT_UNREACHABLE
            }
            Ending::Broken(cause) => {
                self.explain_break(index, &cause);
                DAT_CONNECTION_EVENT_BROKEN
            }
            Ending::Cut { cause, is_silent } => {
                self.explain_break(index, cause);
                self.lose_peer(index, is_silent);
                DAT_CONNECTION_EVENT_BROKEN
            }
        };
        self.drive(index, Input::Ended(event));
    }
}
