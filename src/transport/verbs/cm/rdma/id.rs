//! librdmacm, made safe: event channels, connection identifiers and their events.
//!
//! An identifier has no queue pair, so librdmacm never changes one's state, but during a `Loan`.

use crate::sys::rdma::ip_cm::{self, *};
use crate::transport::ReadDepths;
use crate::transport::verbs::{
    device::text,
    owned::{Owned, Shared, blank, check},
    qp::{Qp, Transition},
};
use rdma_sys::{
    ibv_event_type, ibv_qp, ibv_qp_attr, ibv_qp_state, rdma_cm_event_type, rdma_cm_id,
    rdma_conn_param, rdma_event_channel, rdma_port_space,
};
use socket2::SockAddr;
use std::{
    ffi::{CStr, c_int, c_void},
    io,
    net::{Ipv4Addr, SocketAddr, SocketAddrV6},
    os::fd::BorrowedFd,
    ptr::{null, null_mut, without_provenance_mut},
    sync::Arc,
};

const RDMA_OPTION_ID: c_int = 0;
const RDMA_OPTION_ID_TOS: c_int = 0;
/// The kernel lowers it to `net.rdma_ucm.max_backlog`.
const BACKLOG: c_int = 4096;

/// Names an identifier in its events. It is never used twice.
pub type IdToken = usize;

pub struct EventChannel(Shared<rdma_event_channel>);

#[derive(Clone)]
pub struct Id(Shared<rdma_cm_id>);

/// What the two sides agree on, apart from private data.
#[derive(Clone, Copy, Default)]
pub struct ConnLimits {
    pub reads_in: u8,
    pub reads_out: u8,
    pub flow_control: u8,
    pub retries: u8,
    pub receiver_retries: u8,
}

impl ConnLimits {
    pub fn read_depths(self) -> ReadDepths {
        ReadDepths {
            inbound: self.reads_in.into(),
            outbound: self.reads_out.into(),
        }
    }

    /// With no more reads than `depths`.
    pub fn within(self, depths: ReadDepths) -> Self {
        Self {
            reads_in: depths.inbound.min(self.reads_in.into()) as u8,
            reads_out: depths.outbound.min(self.reads_out.into()) as u8,
            ..self
        }
    }
}

/// An event, already acknowledged.
pub struct RdmaEvent {
    /// For a request, the listener's.
    pub token: IdToken,
    pub kind: rdma_cm_event_type::Type,
    pub status: c_int,
    pub limits: ConnLimits,
    pub private_data: Vec<u8>,
    /// The new identifier of a request.
    pub request: Option<Id>,
}

unsafe extern "C" fn destroy_channel(channel: *mut rdma_event_channel) -> c_int {
    // SAFETY: `Owned` passes the channel that it owns.
    unsafe { rdma_destroy_event_channel(channel) };
    0
}

impl EventChannel {
    pub fn new() -> io::Result<Self> {
        ip_cm::load().map_err(io::Error::other)?;
        // SAFETY: the channel is new, and holds its descriptor until it is destroyed.
        unsafe {
            let mut channel = Owned::adopt(rdma_create_event_channel(), destroy_channel, vec![])?;
            channel.guard_descriptor(channel.fd)?;
            Ok(Self(Arc::new(channel)))
        }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.descriptor()
    }

    pub fn create_id(&self, token: IdToken) -> io::Result<Id> {
        let (mut id, context) = (null_mut(), without_provenance_mut(token));
        // SAFETY: the channel is alive, and the identifier is new.
        unsafe {
            let space = rdma_port_space::RDMA_PS_TCP;
            check(rdma_create_id(self.0.raw(), &mut id, context, space))?;
            self.adopt(id)
        }
    }

    /// # Safety
    /// `id` is a new identifier of this channel.
    unsafe fn adopt(&self, id: *mut rdma_cm_id) -> io::Result<Id> {
        // SAFETY: the caller's promise.
        let id = unsafe { Owned::adopt(id, rdma_destroy_id, vec![self.0.clone()]) };
        Ok(Id(Arc::new(id?)))
    }

    pub fn next_event(&self) -> Option<RdmaEvent> {
        let mut raw = null_mut();
        // SAFETY: an event, its data and its identifier stay valid until it is acknowledged,
        // even if another thread is destroying that identifier.
        unsafe {
            check(rdma_get_cm_event(self.0.raw(), &mut raw)).ok()?;
            let (id, kind, param) = ((*raw).id, (*raw).event, &(*raw).param.conn);
            let is_request = kind == rdma_cm_event_type::RDMA_CM_EVENT_CONNECT_REQUEST;
            let event = RdmaEvent {
                token: (*id).context.addr(),
                kind,
                status: (*raw).status,
                limits: ConnLimits {
                    reads_in: param.responder_resources,
                    reads_out: param.initiator_depth,
                    flow_control: param.flow_control,
                    retries: param.retry_count,
                    receiver_retries: param.rnr_retry_count,
                },
                private_data: match param.private_data.cast::<u8>() {
                    data if data.is_null() => Vec::new(),
                    data => std::slice::from_raw_parts(data, param.private_data_len.into()).into(),
                },
                request: is_request.then(|| self.adopt(id).ok()).flatten(),
            };
            rdma_ack_cm_event(raw);
            Some(event)
        }
    }
}

impl RdmaEvent {
    /// What went wrong, for an event that reports a failure.
    pub fn error(&self) -> io::Error {
        match self.status {
            ..0 => io::Error::from_raw_os_error(-self.status),
            status => io::Error::other(format!("{} with status {status}", self.name())),
        }
    }

    pub fn name(&self) -> String {
        // SAFETY: the result is a static string, for unknown kinds too.
        let name = unsafe { CStr::from_ptr(rdma_event_str(self.kind)) };
        name.to_string_lossy().into_owned()
    }
}

/// A call that makes or answers an offer: `rdma_connect` or `rdma_accept`.
type Offering = unsafe extern "C" fn(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;

/// Our side of a connection, as the peer is told.
#[derive(Clone)]
pub struct ConnParam {
    pub qp_num: u32,
    pub has_srq: bool,
    pub limits: ConnLimits,
    pub private_data: Vec<u8>,
}

impl ConnParam {
    pub fn new(qp: &Qp, limits: ConnLimits, private_data: Vec<u8>) -> Self {
        Self {
            qp_num: qp.qp_num,
            has_srq: !qp.handle.srq.is_null(),
            limits,
            private_data,
        }
    }
}

/// Before rdma-core 23 only librdmacm can ready a queue pair, and only its identifier's own.
pub fn needs_loans() -> bool {
    rdma_init_qp_attr().is_none() || rdma_establish().is_none()
}

/// While it lasts, librdmacm readies the queue pair as it sends or takes an accept.
pub struct Loan {
    id: Id,
    _qp: Shared<ibv_qp>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: as for `Id::borrow`.
        unsafe { (*self.id.0.raw()).qp = null_mut() };
    }
}

impl Id {
    pub fn borrow(&self, qp: &Shared<ibv_qp>) -> Loan {
        // SAFETY: librdmacm reads the field only in calls under the lock, and the loan keeps the pair.
        unsafe { (*self.0.raw()).qp = qp.raw() };
        Loan {
            id: self.clone(),
            _qp: qp.clone(),
        }
    }

    pub fn set_token(&self, token: IdToken) {
        // SAFETY: the field is the application's, and is read only under the lock.
        unsafe { (*self.0.raw()).context = without_provenance_mut(token) };
    }

    /// The device and port that an address has tied the identifier to.
    pub fn port(&self) -> Option<(String, u8)> {
        // SAFETY: the context, and its device, live as long as the identifier.
        let device = unsafe { self.0.verbs.as_ref()?.device.as_ref()? };
        Some((text(&device.name), self.0.port_num))
    }

    pub fn local_port(&self) -> u16 {
        // SAFETY: the identifier is alive.
        u16::from_be(unsafe { rdma_get_src_port(self.0.raw()) })
    }

    pub fn peer(&self) -> SocketAddr {
        // SAFETY: the union starts zeroed, and its family says which member holds.
        unsafe {
            let address = &self.0.route.addr.dst_addr_union;
            let port = u16::from_be(address.dst_sin.sin_port);
            if c_int::from(address.dst_addr.sa_family) == libc::AF_INET6 {
                let v6 = address.dst_sin6;
                SocketAddrV6::new(v6.sin6_addr.s6_addr.into(), port, 0, v6.sin6_scope_id).into()
            } else {
                let ip = Ipv4Addr::from(u32::from_be(address.dst_sin.sin_addr.s_addr));
                (ip, port).into()
            }
        }
    }

    pub fn bind(&self, address: SocketAddr) -> io::Result<()> {
        let address = SockAddr::from(address);
        // SAFETY: the address outlives the call, which only reads it.
        check(unsafe { rdma_bind_addr(self.0.raw(), address.as_ptr() as _) })
    }

    pub fn listen(&self) -> io::Result<()> {
        // SAFETY: the identifier is alive.
        check(unsafe { rdma_listen(self.0.raw(), BACKLOG) })
    }

    pub fn set_type_of_service(&self, mut value: u8) -> io::Result<()> {
        let (id, value) = (self.0.raw(), (&raw mut value).cast());
        // SAFETY: the option is one byte.
        check(unsafe { rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, value, 1) })
    }

    pub fn resolve_address(
        &self,
        source: SocketAddr,
        peer: SocketAddr,
        timeout_ms: u32,
    ) -> io::Result<()> {
        let (source, peer) = (SockAddr::from(source), SockAddr::from(peer));
        let (id, timeout) = (self.0.raw(), timeout_ms as c_int);
        // SAFETY: the addresses outlive the call, which only reads them.
        check(unsafe { rdma_resolve_addr(id, source.as_ptr() as _, peer.as_ptr() as _, timeout) })
    }

    pub fn resolve_route(&self, timeout_ms: u32) -> io::Result<()> {
        // SAFETY: the identifier is alive.
        check(unsafe { rdma_resolve_route(self.0.raw(), timeout_ms as c_int) })
    }

    /// What takes a queue pair of this connection to `state`.
    pub fn transition(&self, state: ibv_qp_state::Type) -> io::Result<Transition> {
        let fill = rdma_init_qp_attr().ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: `ibv_qp_attr` is plain data, and the call only fills it and the mask.
        unsafe {
            let (mut attributes, mut mask) = (blank::<ibv_qp_attr>(), 0);
            attributes.qp_state = state;
            check(fill(self.0.raw(), &mut attributes, &mut mask))?;
            attributes.qp_state = state;
            Ok((attributes, mask))
        }
    }

    pub fn connect(&self, param: &ConnParam) -> io::Result<()> {
        self.param(rdma_connect, param)
    }

    pub fn accept(&self, param: &ConnParam) -> io::Result<()> {
        self.param(rdma_accept, param)
    }

    fn param(&self, call: Offering, param: &ConnParam) -> io::Result<()> {
        let (private_data, private_data_len) = private(&param.private_data)?;
        let mut parameters = rdma_conn_param {
            private_data,
            private_data_len,
            responder_resources: param.limits.reads_in,
            initiator_depth: param.limits.reads_out,
            flow_control: param.limits.flow_control,
            retry_count: param.limits.retries,
            rnr_retry_count: param.limits.receiver_retries,
            srq: param.has_srq.into(),
            qp_num: param.qp_num,
        };
        // SAFETY: the parameters and their data outlive the call.
        check(unsafe { call(self.0.raw(), &mut parameters) })
    }

    /// Answers the peer's accept, once our queue pair is ready.
    pub fn establish(&self) -> io::Result<()> {
        let establish = rdma_establish().ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the identifier is alive.
        check(unsafe { establish(self.0.raw()) })
    }

    /// Data has overtaken the last message of the handshake, which may be lost.
    pub fn note_data_arrived(&self) {
        // SAFETY: the identifier is alive. It fails only if that message has come after all.
        unsafe { rdma_notify(self.0.raw(), ibv_event_type::IBV_EVENT_COMM_EST) };
    }

    pub fn reject(&self, private_data: &[u8]) -> io::Result<()> {
        let (data, length) = private(private_data)?;
        // SAFETY: the data outlives the call.
        check(unsafe { rdma_reject(self.0.raw(), data, length) })
    }

    pub fn disconnect(&self) -> io::Result<()> {
        // SAFETY: the identifier is alive.
        check(unsafe { rdma_disconnect(self.0.raw()) })
    }
}

fn private(data: &[u8]) -> io::Result<(*const c_void, u8)> {
    match u8::try_from(data.len()) {
        Ok(0) => Ok((null(), 0)),
        Ok(length) => Ok((data.as_ptr().cast(), length)),
        Err(_) => Err(io::Error::from_raw_os_error(libc::EMSGSIZE)),
    }
}
