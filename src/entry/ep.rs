//! The calls that make, query, change and free endpoints.

use super::{
    argument::{In, Out, Raw, address_for_c, count, ia_for_c, optional_for_c},
    connection::check_qos,
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    objects::{Attributes, DtoFlags, Ia, Kind, Setup},
    transport::{QpType, Transport},
};
use std::ptr;

fn attributes_from_c(c: &DAT_EP_ATTR, position: u32) -> Result<Attributes> {
    let qp_type = match c.service_type {
        DAT_SERVICE_TYPE_RC => QpType::Rc,
        DAT_IB_SERVICE_TYPE_UD => QpType::Ud,
        _ => return Err(Error::bad_argument(position)),
    };
    let flags = |bits| DtoFlags::from_bits(bits).ok_or(Error::bad_argument(position));
    check_qos(c.qos, position)?;
    let count = |value| count(value, position);
    Ok(Attributes {
        qp_type,
        message_size: c.max_message_size,
        rdma_size: c.max_rdma_size,
        qos: c.qos,
        receive_flags: flags(c.recv_completion_flags)?,
        request_flags: flags(c.request_completion_flags)?,
        receives: count(c.max_recv_dtos)?,
        requests: count(c.max_request_dtos)?,
        receive_segments: count(c.max_recv_iov)?,
        request_segments: count(c.max_request_iov)?,
        read_segments: count(c.max_rdma_read_iov)?,
        write_segments: count(c.max_rdma_write_iov)?,
        reads_in: count(c.max_rdma_read_in)?,
        reads_out: count(c.max_rdma_read_out)?,
        soft_watermark: c.srq_soft_hw,
    })
}

fn attributes_for_c(ours: &Attributes) -> DAT_EP_ATTR {
    DAT_EP_ATTR {
        service_type: match ours.qp_type {
            QpType::Rc => DAT_SERVICE_TYPE_RC,
            QpType::Ud => DAT_IB_SERVICE_TYPE_UD,
        },
        max_message_size: ours.message_size,
        max_rdma_size: ours.rdma_size,
        qos: ours.qos,
        recv_completion_flags: ours.receive_flags.bits(),
        request_completion_flags: ours.request_flags.bits(),
        max_recv_dtos: ours.receives as DAT_COUNT,
        max_request_dtos: ours.requests as DAT_COUNT,
        max_recv_iov: ours.receive_segments as DAT_COUNT,
        max_request_iov: ours.request_segments as DAT_COUNT,
        max_rdma_read_in: ours.reads_in as DAT_COUNT,
        max_rdma_read_out: ours.reads_out as DAT_COUNT,
        srq_soft_hw: ours.soft_watermark,
        max_rdma_read_iov: ours.read_segments as DAT_COUNT,
        max_rdma_write_iov: ours.write_segments as DAT_COUNT,
        ep_transport_specific_count: 0,
        ep_transport_specific: ptr::null_mut(),
        ep_provider_specific_count: 0,
        ep_provider_specific: ptr::null_mut(),
    }
}

/// The PZ, then the receive, request and connection EVDs, then the SRQ.
pub type Parts = (Raw, [Raw; 3], Option<Raw>);

fn setup_from_c<T: Transport>(ia: &Ia<T>, parts: Parts, attributes: Attributes) -> Result<Setup> {
    let (pz, [receive, request, connect], srq) = parts;
    let request_flags = DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG;
    // dapltest gives another IA's connection EVD to endpoints that it never connects. They get none.
    let is_foreign = connect.kind::<T>().is_ok_and(|kind| kind == Kind::Evd)
        && connect.of(ia, Kind::Evd).is_err();
    let connect = if is_foreign { Raw::NULL } else { connect };
    Ok(Setup {
        pz: pz.optional_of(ia, Kind::Pz)?,
        receive_evd: receive.evd_of(ia, DAT_EVD_DTO_FLAG, DAT_INVALID_HANDLE_EVD_RECV)?,
        request_evd: request.evd_of(ia, request_flags, DAT_INVALID_HANDLE_EVD_REQUEST)?,
        connect_evd: connect.evd_of(ia, DAT_EVD_CONNECTION_FLAG, DAT_INVALID_HANDLE_EVD_CONN)?,
        srq: srq.map(|srq| srq.of(ia, Kind::Srq)).transpose()?,
        attributes,
    })
}

pub fn create<T: Transport>(
    ia: Raw,
    parts: Parts,
    attributes: Option<DAT_EP_ATTR>,
    ep: Out<DAT_EP_HANDLE>,
) -> Result<()> {
    ia.with::<T, _>(Kind::Ia, |ia, _| {
        parts.0.of(ia, Kind::Pz)?;
        let position = 6 + u32::from(parts.2.is_some());
        let defaults = Attributes::defaults(&ia.description.limits);
        let attributes = attributes.map_or(Ok(defaults), |c| attributes_from_c(&c, position))?;
        let setup = setup_from_c(ia, parts, attributes)?;
        ep.create(position + 1, || ia.create_ep(setup))
    })
}

pub fn ep_create<T: Transport>(
    ia: Raw,
    pz: Raw,
    receive: Raw,
    request: Raw,
    connect: Raw,
    attributes: In<DAT_EP_ATTR>,
    ep: Out<DAT_EP_HANDLE>,
) -> Result<()> {
    create::<T>(
        ia,
        (pz, [receive, request, connect], None),
        attributes.optional(),
        ep,
    )
}

#[allow(clippy::too_many_arguments)]
pub fn ep_create_with_srq<T: Transport>(
    ia: Raw,
    pz: Raw,
    receive: Raw,
    request: Raw,
    connect: Raw,
    srq: Raw,
    attributes: In<DAT_EP_ATTR>,
    ep: Out<DAT_EP_HANDLE>,
) -> Result<()> {
    create::<T>(
        ia,
        (pz, [receive, request, connect], Some(srq)),
        attributes.optional(),
        ep,
    )
}

pub fn parameters<T: Transport>(ia: &Ia<T>, index: usize) -> DAT_EP_PARAM {
    let ep = &ia.eps[index];
    let evd = |evd: Option<usize>| optional_for_c(evd.map(|evd| ia.evds[evd].handle));
    DAT_EP_PARAM {
        ia_handle: ia_for_c(ia),
        ep_state: ep.state as u32,
        comm: DAT_COMM {
            domain: ia.address.family(),
            r#type: libc::SOCK_STREAM,
            protocol: libc::IPPROTO_TCP,
        },
        local_ia_address_ptr: address_for_c(&ia.address),
        local_port_qual: ep.local_qualifier,
        remote_ia_address_ptr: ep
            .peer
            .as_ref()
            .map_or(ptr::null_mut(), |peer| address_for_c(&peer.address)),
        remote_port_qual: ep.peer.as_ref().map_or(0, |peer| peer.qualifier),
        pz_handle: optional_for_c(ep.setup.pz.map(|pz| ia.pzs[pz].handle)),
        recv_evd_handle: evd(ep.setup.receive_evd),
        request_evd_handle: evd(ep.setup.request_evd),
        connect_evd_handle: evd(ep.setup.connect_evd),
        srq_handle: optional_for_c(ep.setup.srq.map(|srq| ia.srqs[srq].handle)),
        ep_attr: attributes_for_c(&ep.attributes()),
    }
}

pub fn ep_query<T: Transport>(
    ep: Raw,
    mask: DAT_EP_PARAM_MASK,
    param: Out<DAT_EP_PARAM>,
) -> Result<()> {
    ep.with::<T, _>(Kind::Ep, |ia, ep| {
        param.answer(mask, DAT_EP_FIELD_ALL, || parameters(ia, ep))
    })
}

pub fn ep_modify<T: Transport>(
    ep: Raw,
    mask: DAT_EP_PARAM_MASK,
    param: In<DAT_EP_PARAM>,
) -> Result<()> {
    modify::<T>(ep, mask, param.optional())
}

pub fn modify<T: Transport>(
    ep: Raw,
    mask: DAT_EP_PARAM_MASK,
    given: Option<DAT_EP_PARAM>,
) -> Result<()> {
    ep.with::<T, _>(Kind::Ep, |ia, ep| {
        let changeable = DAT_EP_FIELD_PZ_HANDLE
            | DAT_EP_FIELD_RECV_EVD_HANDLE
            | DAT_EP_FIELD_REQUEST_EVD_HANDLE
            | DAT_EP_FIELD_CONNECT_EVD_HANDLE
            | DAT_EP_FIELD_EP_ATTR_ALL;
        ensure(mask & !changeable == 0, || Error::bad_argument(2))?;
        let given = given.ok_or(Error::bad_argument(3))?;
        let mut new = parameters(ia, ep);
        macro_rules! take {
            ($($bit:ident => $($field:ident).+,)*) => {$(
                if mask & $bit != 0 {
                    new.$($field).+ = given.$($field).+;
                }
            )*};
        }
        take! {
            DAT_EP_FIELD_PZ_HANDLE => pz_handle,
            DAT_EP_FIELD_RECV_EVD_HANDLE => recv_evd_handle,
            DAT_EP_FIELD_REQUEST_EVD_HANDLE => request_evd_handle,
            DAT_EP_FIELD_CONNECT_EVD_HANDLE => connect_evd_handle,
            DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE => ep_attr.service_type,
            DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE => ep_attr.max_message_size,
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE => ep_attr.max_rdma_size,
            DAT_EP_FIELD_EP_ATTR_QOS => ep_attr.qos,
            DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS => ep_attr.recv_completion_flags,
            DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS => ep_attr.request_completion_flags,
            DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS => ep_attr.max_recv_dtos,
            DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS => ep_attr.max_request_dtos,
            DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV => ep_attr.max_recv_iov,
            DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV => ep_attr.max_request_iov,
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN => ep_attr.max_rdma_read_in,
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT => ep_attr.max_rdma_read_out,
            DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW => ep_attr.srq_soft_hw,
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV => ep_attr.max_rdma_read_iov,
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV => ep_attr.max_rdma_write_iov,
        }
        // SAFETY: each handle is one that the query gave, or one that C passed.
        let raw = |handle| unsafe { Raw::in_struct(handle) };
        let pz = raw(new.pz_handle);
        if mask & DAT_EP_FIELD_PZ_HANDLE != 0 {
            pz.of(ia, Kind::Pz)?;
        }
        let evds = [
            new.recv_evd_handle,
            new.request_evd_handle,
            new.connect_evd_handle,
        ];
        let srq = ia.eps[ep].setup.srq.map(|_| raw(new.srq_handle));
        let parts = (pz, evds.map(raw), srq);
        ia.modify_ep(
            ep,
            setup_from_c(ia, parts, attributes_from_c(&new.ep_attr, 3)?)?,
        )
    })
}

pub fn ep_get_status<T: Transport>(
    ep: Raw,
    state: Out<DAT_EP_STATE>,
    receives_idle: Out<DAT_BOOLEAN>,
    requests_idle: Out<DAT_BOOLEAN>,
) -> Result<()> {
    ep.change::<T>(Kind::Ep, |ia, ep| {
        let (receives, requests) = ia.outstanding(ep);
        state.set(ia.eps[ep].state as u32);
        receives_idle.set((receives == 0).into());
        requests_idle.set((requests == 0).into());
    })
}

pub fn ep_recv_query<T: Transport>(
    ep: Raw,
    held: Out<DAT_COUNT>,
    span: Out<DAT_COUNT>,
) -> Result<()> {
    ep.change::<T>(Kind::Ep, |ia, ep| {
        // Messages arrive in order, so the buffers held leave no gaps.
        let receives = ia.outstanding(ep).0 as DAT_COUNT;
        held.set(receives);
        span.set(receives);
    })
}

pub fn ep_set_watermark<T: Transport>(ep: Raw, soft: DAT_COUNT, hard: DAT_COUNT) -> Result<()> {
    let mark = |value, position| match value {
        DAT_WATERMARK_INFINITE => Ok(None),
        _ => count(value, position).map(|mark| Some(mark as usize)),
    };
    ep.with::<T, _>(Kind::Ep, |ia, ep| {
        ia.set_watermarks(ep, mark(soft, 2)?, mark(hard, 3)?);
        Ok(())
    })
}

pub fn ep_reset<T: Transport>(ep: Raw) -> Result<()> {
    ep.with::<T, _>(Kind::Ep, Ia::reset_ep)
}

pub fn ep_free<T: Transport>(ep: Raw) -> Result<()> {
    ep.reclaim::<T>(Kind::Ep, Ia::free_ep)
}
