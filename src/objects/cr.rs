//! Connection requests, from their arrival to their answer.

use super::{
    Attributes, Event, Handle, Ia, Kind, Service, Setup,
    connection::check_private_data,
    ia::ensure_memory,
    state::{Input, State},
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::{ConnRequest, QpType, Transport},
};

/// A connection request that awaits the consumer's answer.
pub struct Cr {
    pub handle: Handle,
    pub request: Box<ConnRequest>,
    /// The endpoint that was reserved or made for it.
    pub ep: Option<usize>,
    /// That of its service point.
    qualifier: u64,
}

impl<T: Transport> Ia<T> {
    pub(super) fn take_conn_request(&mut self, point: usize, request: Box<ConnRequest>) {
        self.count(DCNT_IA_CM_REQ_RX);
        if request.qp_type == QpType::Ud && !self.description.cm.datagrams {
            return self.cm.reject(&mut self.transport, request.conn, None);
        }
        match self.admit(point) {
            Ok(ep) => self.offer(point, ep, request),
            Err(error) => {
                let peer = self.addressing().host_of(&request.address);
                log::info!(target: "cm", "request from {peer}: refused");
                if let Some(cause) = error.cause() {
                    log::error!("listen: connection requests are being refused: {cause}");
                }
                self.count(DCNT_IA_CM_ERR_REQ_FULLQ);
                self.cm.reject(&mut self.transport, request.conn, None);
            }
        }
    }

    /// Checks that the service point can take a request, and finds the endpoint to go with it.
    fn admit(&mut self, index: usize) -> Result<Option<usize>> {
        let point = self
            .service_points
            .get(index)
            .filter(|point| point.listener.is_some());
        let point = point.ok_or(Error::bad_argument(2))?;
        let evd = &self.evds[point.evd.index()];
        ensure(!evd.is_full(), || {
            Error::exhausted(DAT_RESOURCE_TEVD).because(format_args!(
                "the service point's EVD is full, at its length of {}; make it longer, or dequeue \
                 requests sooner",
                evd.depth
            ))
        })?;
        ensure_memory(0)?;
        match point.service {
            Service::Reserved(ep) => Ok(Some(ep.index())),
            Service::Public {
                makes_endpoints: true,
            } => {
                let has_connection_events =
                    |evd: &usize| self.evds[*evd].flags & DAT_EVD_CONNECTION_FLAG != 0;
                let ep = self.create_ep(Setup {
                    pz: None,
                    receive_evd: None,
                    request_evd: None,
                    connect_evd: Some(point.evd.index()).filter(has_connection_events),
                    srq: None,
                    attributes: Attributes::defaults(&self.description.limits),
                })?;
                self.eps[ep.index()].state = State::Tentative;
                Ok(Some(ep.index()))
            }
            _ => Ok(None),
        }
    }

    fn offer(&mut self, index: usize, ep: Option<usize>, request: Box<ConnRequest>) {
        let point = &self.service_points[index];
        let (evd, qualifier) = (point.evd.index(), point.qualifier);
        let (service_point, qp_type) = (point.handle, request.qp_type);
        if let Service::Reserved(ep) = point.service {
            self.stop_listening(index);
            self.drive(ep.index(), Input::RequestArrived);
        }
        let cr = self.handles.issue(Kind::Cr, self.crs.vacant_key());
        self.crs.insert(Cr {
            handle: cr,
            request,
            ep,
            qualifier,
        });
        self.count(DCNT_IA_SP_CR);
        self.deliver(
            evd,
            Event::Cr {
                service_point,
                qualifier,
                cr,
                qp_type,
            },
            true,
        );
    }

    pub fn accept(&mut self, index: usize, ep: Option<usize>, private_data: &[u8]) -> Result<()> {
        check_private_data(private_data, self.description.cm.accept_data)?;
        let (ep, input) = match (self.crs[index].ep, ep) {
            (None, Some(ep)) => (ep, Input::Accept),
            (Some(own), _) if ep.is_none_or(|ep| ep == own) => (own, Input::AcceptOwn),
            _ => return Err(Error::bad_handle(DAT_INVALID_HANDLE_EP)),
        };
        let qp_type = self.crs[index].request.qp_type;
        self.ensure_service(ep, qp_type)?;
        self.ensure_can_connect(ep, input)?;
        let cr = self.crs.remove(index);
        self.handles.retire(cr.handle);
        let (conn, peer) = (cr.request.conn, (cr.request.address, cr.request.qualifier));
        if qp_type == QpType::Ud {
            self.begin_handshake(ep, (conn, peer.0), Some(cr.request.private_data));
        } else {
            self.set_conn(ep, conn, peer, cr.qualifier);
            self.drive(ep, input);
        }
        let offer = self.eps[ep].setup.attributes.offer(private_data);
        if let Some(qp) = &self.eps[ep].qp {
            self.cm.accept(&mut self.transport, conn, qp, offer);
        }
        self.count(DCNT_IA_SP_CR_ACCEPTED);
        self.count(DCNT_IA_CM_REP_TX);
        self.collect();
        Ok(())
    }

    pub fn reject(&mut self, index: usize, private_data: &[u8]) -> Result<()> {
        check_private_data(private_data, self.description.cm.reject_data)?;
        let cr = self.withdraw(index);
        self.cm
            .reject(&mut self.transport, cr.request.conn, Some(private_data));
        self.count(DCNT_IA_SP_CR_REJECTED);
        self.count(DCNT_IA_CM_USER_REJ_TX);
        self.collect();
        Ok(())
    }

    pub(super) fn refuse_cr(&mut self, index: usize) {
        let cr = self.withdraw(index);
        self.cm.reject(&mut self.transport, cr.request.conn, None);
    }

    /// Moves the request to the service point that listens on `qualifier`.
    pub fn hand_off(&mut self, index: usize, qualifier: u64) -> Result<()> {
        let mut points = self.service_points.iter();
        let found =
            points.find(|(_, point)| point.qualifier == qualifier && point.listener.is_some());
        let (point, _) = found.ok_or(Error::bad_argument(2))?;
        let ep = self.admit(point)?;
        let cr = self.withdraw(index);
        self.offer(point, ep, cr.request);
        self.collect();
        Ok(())
    }

    /// Takes the request from the consumer, and lets go of its endpoint.
    fn withdraw(&mut self, index: usize) -> Cr {
        let cr = self.crs.remove(index);
        self.handles.retire(cr.handle);
        match cr.ep {
            Some(ep) if self.eps[ep].state == State::Tentative => self.destroy_ep(ep),
            Some(ep) => self.drive(ep, Input::Release),
            None => {}
        }
        cr
    }
}
