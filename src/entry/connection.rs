//! The calls that connect, answer a request, and disconnect.

use super::argument::{Address, Bytes, Out, Raw, address_for_c, is_graceful, optional_for_c};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    objects::{ConnectArgs, Kind},
    transport::Transport,
};
use std::ptr;

pub fn check_qos(qos: DAT_QOS, position: u32) -> Result<()> {
    let known = DAT_QOS_HIGH_THROUGHPUT | DAT_QOS_LOW_LATENCY | DAT_QOS_ECONOMY | DAT_QOS_PREMIUM;
    ensure(qos & !known == 0, || Error::bad_argument(position))
}

fn check_service(qos: DAT_QOS, position: u32, flags: DAT_CONNECT_FLAGS) -> Result<()> {
    check_qos(qos, position)?;
    let known = DAT_CONNECT_MULTIPATH_REQUESTED_FLAG | DAT_CONNECT_MULTIPATH_REQUIRED_FLAG;
    ensure(flags & !known == 0, || Error::bad_argument(position + 1))?;
    ensure(
        qos == DAT_QOS_BEST_EFFORT && flags & DAT_CONNECT_MULTIPATH_REQUIRED_FLAG == 0,
        || Error::unsupported("there is one path and one quality of service; pass the defaults"),
    )
}

fn nonzero<N: Default + PartialEq>(value: N, position: u32) -> Result<N> {
    ensure(value != N::default(), || Error::bad_argument(position)).map(|()| value)
}

#[allow(clippy::too_many_arguments)]
pub fn ep_connect<T: Transport>(
    ep: Raw,
    address: Address,
    qualifier: DAT_CONN_QUAL,
    timeout: DAT_TIMEOUT,
    size: DAT_COUNT,
    data: Bytes,
    qos: DAT_QOS,
    flags: DAT_CONNECT_FLAGS,
) -> Result<()> {
    ep.with::<T, _>(Kind::Ep, |ia, ep| {
        let args = ConnectArgs {
            address: address.read(2, ia.addressing())?,
            qualifier: nonzero(qualifier, 3)?,
            timeout: nonzero(timeout, 4)?,
            private_data: &data.read(size, 6)?,
        };
        check_service(qos, 7, flags)?;
        ia.connect(ep, args)
    })
}

pub fn ep_dup_connect<T: Transport>(
    ep: Raw,
    original: Raw,
    timeout: DAT_TIMEOUT,
    size: DAT_COUNT,
    data: Bytes,
    qos: DAT_QOS,
) -> Result<()> {
    ep.with::<T, _>(Kind::Ep, |ia, ep| {
        let original = original.of(ia, Kind::Ep)?;
        let (timeout, private_data) = (nonzero(timeout, 3)?, &data.read(size, 5)?);
        check_service(qos, 6, DAT_CONNECT_DEFAULT_FLAG)?;
        let (address, qualifier) = ia.peer_of(original)?;
        ia.connect(
            ep,
            ConnectArgs {
                address,
                qualifier,
                timeout,
                private_data,
            },
        )
    })
}

pub fn ep_common_connect<T: Transport>(
    ep: Raw,
    address: Address,
    timeout: DAT_TIMEOUT,
    size: DAT_COUNT,
    data: Bytes,
) -> Result<()> {
    ep.with::<T, _>(Kind::Ep, |ia, ep| {
        let address = address.read(2, ia.addressing())?;
        let args = ConnectArgs {
            address,
            qualifier: nonzero(ia.addressing().qualifier_in(&address), 2)?,
            timeout: nonzero(timeout, 3)?,
            private_data: &data.read(size, 5)?,
        };
        ia.connect(ep, args)
    })
}

pub fn ep_disconnect<T: Transport>(ep: Raw, flags: DAT_CLOSE_FLAGS) -> Result<()> {
    ep.reclaim::<T>(Kind::Ep, |ia, ep| ia.disconnect(ep, is_graceful(flags)?))
}

pub fn cr_query<T: Transport>(
    cr: Raw,
    mask: DAT_CR_PARAM_MASK,
    param: Out<DAT_CR_PARAM>,
) -> Result<()> {
    cr.with::<T, _>(Kind::Cr, |ia, cr| {
        let (ep, request) = (ia.crs[cr].ep, &mut ia.crs[cr].request);
        param.answer(mask, DAT_CR_FIELD_ALL, || DAT_CR_PARAM {
            remote_ia_address_ptr: address_for_c(&request.address),
            remote_port_qual: request.qualifier,
            private_data_size: request.private_data.len() as DAT_COUNT,
            private_data: match &mut request.private_data[..] {
                [] => ptr::null_mut(),
                data => data.as_mut_ptr().cast(),
            },
            local_ep_handle: optional_for_c(ep.map(|ep| ia.eps[ep].handle)),
        })
    })
}

pub fn cr_accept<T: Transport>(cr: Raw, ep: Raw, size: DAT_COUNT, data: Bytes) -> Result<()> {
    cr.with::<T, _>(Kind::Cr, |ia, cr| {
        ia.accept(cr, ep.optional_of(ia, Kind::Ep)?, &data.read(size, 4)?)
    })
}

pub fn cr_reject<T: Transport>(cr: Raw, size: DAT_COUNT, data: Bytes) -> Result<()> {
    cr.with::<T, _>(Kind::Cr, |ia, cr| ia.reject(cr, &data.read(size, 3)?))
}

pub fn cr_handoff<T: Transport>(cr: Raw, qualifier: DAT_CONN_QUAL) -> Result<()> {
    cr.with::<T, _>(Kind::Cr, |ia, cr| ia.hand_off(cr, qualifier))
}
