//! Connecting and disconnecting: the state machine's inputs, and its actions carried out.

use super::{
    Event, Ia,
    ep::Peer,
    ia::ensure_memory,
    service_point::port_of,
    state::{Action, Input, State},
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    sys::NoCancel,
    transport::{Ending, Notice, ReadDepths, Transport},
};
use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

/// Where to connect, and how.
pub struct ConnectArgs<'a> {
    /// Its port is ignored.
    pub address: SocketAddr,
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
    pub fn connect(&mut self, index: usize, args: ConnectArgs<'_>) -> Result<()> {
        check_private_data(args.private_data, self.description.limits.connect_data)?;
        let (mut peer, local) = (args.address, self.description.address);
        ensure(peer.is_ipv4() == local.is_ipv4(), || {
            Error::new(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED).because(format_args!(
                "{} and the adapter's {} are of different families; open an adapter on a matching address",
                peer.ip(),
                local.ip()
            ))
        })?;
        if let (SocketAddr::V6(peer), SocketAddr::V6(local)) = (&mut peer, local) {
            // A scope that came from the peer numbers the peer's interfaces.
            peer.set_scope_id(local.scope_id());
        }
        self.ensure_can_connect(index, Input::Connect)?;
        ensure_memory(0)?;
        peer.set_port(port_of(args.qualifier));
        let ep = &mut self.eps[index];
        let reads = ReadDepths {
            incoming: ep.setup.attributes.reads_in,
            outgoing: ep.setup.attributes.reads_out,
        };
        let qp = ep
            .qp
            .as_mut()
            .ok_or(Error::bad_state(DAT_INVALID_STATE_EP_PZ))?;
        self.transport.connect(qp, peer, args.private_data, reads)?;
        ep.counters[DCNT_EP_CONNECT as usize] += 1;
        if args.timeout != DAT_TIMEOUT_INFINITE {
            let deadline = Instant::now() + Duration::from_micros(args.timeout.into());
            ep.connect_deadline = Some(deadline);
            self.connect_deadlines.insert((deadline, index));
            self.reactor.alarm_by(deadline);
        }
        self.set_peer(index, peer, args.qualifier, 0);
        self.count(DCNT_IA_CM_REQ_TX);
        self.drive(index, Input::Connect);
        self.collect();
        Ok(())
    }

    /// Where a connected endpoint's peer listens.
    pub fn peer_of(&self, index: usize) -> Result<(SocketAddr, u64)> {
        let ep = &self.eps[index];
        let peer = ep.peer.as_ref().filter(|_| ep.state == State::Connected);
        peer.and_then(|peer| Some((peer.address.as_socket()?, peer.qualifier)))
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

    pub(super) fn set_peer(
        &mut self,
        index: usize,
        address: SocketAddr,
        qualifier: u64,
        local: u64,
    ) {
        let ep = &mut self.eps[index];
        ep.local_qualifier = local;
        match &mut ep.peer {
            // In place, for the consumer may hold a pointer to it.
            Some(peer) => (*peer.address, peer.qualifier) = (address.into(), qualifier),
            none => {
                let address = Box::new(address.into());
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
        let last_wr = ep.requests.newest();
        match (action, &mut ep.qp) {
            (Action::Nothing, _) | (_, None) => {}
            (Action::Finish, Some(qp)) => self.transport.finish(qp, last_wr),
            (Action::ReportEstablished, _) => {
                let active = before == State::Connecting;
                self.count(if active {
                    DCNT_IA_CM_ACTIVE_EST
                } else {
                    DCNT_IA_CM_PASSIVE_EST
                });
                self.report_connection(index, DAT_CONNECTION_EVENT_ESTABLISHED);
            }
            (Action::End(event), Some(qp)) => {
                self.transport.stop(qp, last_wr);
                self.take_completions();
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
            log::error!(
                "connect, {}: no answer within the caller's timeout; check that the peer is up and accepts",
                self.describe_peer(index)
            );
            self.drive(index, Input::TimedOut);
        }
    }

    pub(super) fn describe_peer(&self, index: usize) -> String {
        let peer = self.eps[index]
            .peer
            .as_ref()
            .and_then(|peer| peer.address.as_socket());
        let local = self.description.address.ip();
        format!(
            "peer {} through {} ({local})",
            peer.map_or("none".to_owned(), |peer| peer.ip().to_string()),
            self.interface,
        )
    }

    #[cold]
    pub(super) fn take_notices(&mut self, first: Notice<T::Incoming>) {
        let _no_cancel = NoCancel::begin();
        let mut next = Some(first);
        while let Some(notice) = next {
            self.take_notice(notice);
            self.take_completions();
            self.break_faulted();
            next = self.transport.next_notice();
        }
    }

    fn take_notice(&mut self, notice: Notice<T::Incoming>) {
        match notice {
            Notice::ConnRequest {
                listener,
                incoming,
                peer,
                private_data,
            } => {
                self.take_conn_request(listener, incoming, peer, private_data);
            }
            Notice::Established {
                endpoint,
                local_port,
                private_data,
            } => {
                self.establish(endpoint, local_port, private_data);
            }
            Notice::Ended { endpoint, ending } => self.end(endpoint, ending),
            Notice::QpFailed { endpoint, cause } => {
                let Some(ep) = self.eps.get(endpoint) else {
                    return;
                };
                // An endpoint on an SRQ gets this event as it ends.
                if ep.setup.srq.is_none() {
                    self.post_async(DAT_ASYNC_ERROR_EP_BROKEN, ep.handle, DAT_EP_OTHER_ERROR);
                }
                self.count(DCNT_IA_ASYNC_QP_ERROR);
                self.end(endpoint, Ending::Broken(cause.into()));
            }
            Notice::LowWatermark { srq } => self.report_low_watermark(srq),
            Notice::SrqFailed { srq, cause } => self.fail_srq(srq, &cause),
            Notice::CqFailed {
                evd,
                overflow,
                cause,
            } => {
                self.fail_evd(evd, overflow, &cause);
            }
            Notice::PortFailed { cause } => self.fail_adapter(DAT_IA_OTHER_ERROR, &cause),
            Notice::DeviceFailed { cause } => {
                self.fail_adapter(DAT_IA_CATASTROPHIC_ERROR, &cause);
                self.faulted.extend(self.eps.iter().map(|(index, _)| index));
            }
        }
    }

    fn establish(&mut self, index: usize, local_port: u16, private_data: Vec<u8>) {
        let Some(ep) = self.eps.get_mut(index) else {
            return;
        };
        if ep.ensure_takes(Input::Established).is_ok() {
            if ep.state == State::Connecting {
                ep.local_qualifier = local_port.into();
            }
            self.replace_private_data(index, private_data);
            self.drive(index, Input::Established);
            self.check_watermarks(index, self.eps[index].receives.wqes().len());
        }
    }

    fn end(&mut self, index: usize, ending: Ending) {
        let any_end = Input::Ended(DAT_CONNECTION_EVENT_BROKEN);
        let Some(ep) = self
            .eps
            .get(index)
            .filter(|ep| ep.ensure_takes(any_end).is_ok())
        else {
            return;
        };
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
            Ending::Unreachable(cause) => {
                log::error!("connect, {}: {cause}", self.describe_peer(index));
                self.count(DCNT_IA_CM_ERR);
                DAT_CONNECTION_EVENT_UNREACHABLE
            }
            Ending::Broken(cause) => {
                if !cause.is_empty() && !ep.faulted {
                    log::error!("connection, {}: {cause}", self.describe_peer(index));
                    self.eps[index].faulted = true;
                }
                DAT_CONNECTION_EVENT_BROKEN
            }
        };
        self.drive(index, Input::Ended(event));
    }

    fn fail_evd(&mut self, index: usize, overflow: bool, cause: &str) {
        let Some(evd) = self.evds.get_mut(index).filter(|evd| !evd.failed) else {
            return;
        };
        (evd.failed, evd.shortcut) = (true, None);
        let handle = evd.handle;
        log::error!("completion queue: {cause}");
        self.count(DCNT_IA_ASYNC_CQ_ERROR);
        match overflow {
            true => self.post_async(DAT_ASYNC_ERROR_EVD_OVERFLOW, handle, DAT_EVD_OVERFLOW_ERROR),
            false => self.post_async(
                DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR,
                handle,
                DAT_EVD_OTHER_ERROR,
            ),
        }
        // Their completions can never arrive, so they are flushed, which also wakes a CNO.
        let users = self
            .eps
            .iter()
            .filter(|(_, ep)| [ep.setup.receive_evd, ep.setup.request_evd].contains(&Some(index)));
        self.faulted.extend(users.map(|(index, _)| index));
        self.wake(handle);
    }

    pub(super) fn fail_adapter(&mut self, reason: DAT_IA_ASYNC_ERROR_REASON, cause: &str) {
        log::error!("adapter {}: {cause}", self.adapter.name);
        self.post_async(DAT_ASYNC_ERROR_IA_CATASTROPHIC, self.handle, reason);
    }
}
