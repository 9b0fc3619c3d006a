//! The calls on public, reserved and common service points.

use super::argument::{Address, Out, Raw, address_for_c, for_c, ia_for_c};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    objects::{Ia, Kind, Service},
    transport::Transport,
};

fn request_evd<T: Transport>(ia: &Ia<T>, evd: Raw) -> Result<usize> {
    let role = DAT_INVALID_HANDLE_EVD_CR;
    evd.evd_of(ia, DAT_EVD_CR_FLAG, role)?
        .ok_or(Error::bad_handle(role))
}

fn public(flags: DAT_PSP_FLAGS) -> Result<Service> {
    ensure(flags <= DAT_PSP_PROVIDER_FLAG, || Error::bad_argument(4))?;
    Ok(Service::Public {
        makes_endpoints: flags == DAT_PSP_PROVIDER_FLAG,
    })
}

fn listen_on<T: Transport>(
    ia: &mut Ia<T>,
    qualifier: DAT_CONN_QUAL,
    evd: Raw,
    service: Service,
    created: Out<DAT_HANDLE>,
) -> Result<()> {
    let evd = request_evd(ia, evd)?;
    ensure(qualifier != 0, || Error::bad_argument(2))?;
    created.create(5, || Ok(ia.listen(Some(qualifier), evd, service)?.0))
}

pub fn psp_create<T: Transport>(
    ia: Raw,
    qualifier: DAT_CONN_QUAL,
    evd: Raw,
    flags: DAT_PSP_FLAGS,
    psp: Out<DAT_PSP_HANDLE>,
) -> Result<()> {
    ia.with::<T, _>(Kind::Ia, |ia, _| {
        listen_on(ia, qualifier, evd, public(flags)?, psp)
    })
}

pub fn psp_create_any<T: Transport>(
    ia: Raw,
    qualifier: Out<DAT_CONN_QUAL>,
    evd: Raw,
    flags: DAT_PSP_FLAGS,
    psp: Out<DAT_PSP_HANDLE>,
) -> Result<()> {
    ia.with::<T, _>(Kind::Ia, |ia, _| {
        let evd = request_evd(ia, evd)?;
        qualifier.required(2)?;
        psp.create(5, || {
            let (handle, picked) = ia.listen(None, evd, public(flags)?)?;
            qualifier.set(picked);
            Ok(handle)
        })
    })
}

pub fn psp_query<T: Transport>(
    psp: Raw,
    mask: DAT_PSP_PARAM_MASK,
    param: Out<DAT_PSP_PARAM>,
) -> Result<()> {
    psp.with::<T, _>(Kind::Psp, |ia, psp| {
        let point = &ia.service_points[psp];
        param.answer(mask, DAT_PSP_FIELD_ALL, || DAT_PSP_PARAM {
            ia_handle: ia_for_c(ia),
            conn_qual: point.qualifier,
            evd_handle: for_c(point.evd),
            psp_flags: match point.service {
                Service::Public {
                    makes_endpoints: true,
                } => DAT_PSP_PROVIDER_FLAG,
                _ => DAT_PSP_CONSUMER_FLAG,
            },
        })
    })
}

pub fn psp_free<T: Transport>(psp: Raw) -> Result<()> {
    psp.change::<T>(Kind::Psp, Ia::destroy_service_point)
}

pub fn rsp_create<T: Transport>(
    ia: Raw,
    qualifier: DAT_CONN_QUAL,
    ep: Raw,
    evd: Raw,
    rsp: Out<DAT_RSP_HANDLE>,
) -> Result<()> {
    ia.with::<T, _>(Kind::Ia, |ia, _| {
        let service = Service::Reserved(ia.eps[ep.of(ia, Kind::Ep)?].handle);
        listen_on(ia, qualifier, evd, service, rsp)
    })
}

pub fn rsp_query<T: Transport>(
    rsp: Raw,
    mask: DAT_RSP_PARAM_MASK,
    param: Out<DAT_RSP_PARAM>,
) -> Result<()> {
    rsp.with::<T, _>(Kind::Rsp, |ia, rsp| {
        let point = &ia.service_points[rsp];
        param.answer(mask, DAT_RSP_FIELD_ALL, || DAT_RSP_PARAM {
            ia_handle: ia_for_c(ia),
            conn_qual: point.qualifier,
            evd_handle: for_c(point.evd),
            ep_handle: match point.service {
                Service::Reserved(ep) => for_c(ep),
                _ => std::ptr::null_mut(),
            },
        })
    })
}

pub fn rsp_free<T: Transport>(rsp: Raw) -> Result<()> {
    rsp.change::<T>(Kind::Rsp, Ia::destroy_service_point)
}

pub fn csp_create<T: Transport>(
    ia: Raw,
    comm: Out<DAT_COMM>,
    address: Address,
    evd: Raw,
    csp: Out<DAT_CSP_HANDLE>,
) -> Result<()> {
    ia.with::<T, _>(Kind::Ia, |ia, _| {
        let evd = request_evd(ia, evd)?;
        let (comm, asked) = (comm.input().required(2)?, address.read(3, ia.addressing())?);
        ia.addressing().check_common(comm, &asked)?;
        csp.create(5, || {
            let port = Some(ia.addressing().qualifier_in(&asked)).filter(|&port| port != 0);
            let (handle, port) =
                ia.listen(port, evd, Service::Common)
                    .map_err(|error| match error.kind() {
                        DAT_CONN_QUAL_IN_USE => Error::of(DAT_PORT_IN_USE),
                        _ => error,
                    })?;
            let own = ia.addressing().local(port);
            ia.service_points[handle.index()].lent = Some(Box::new((comm, own)));
            Ok(handle)
        })
    })
}

pub fn csp_query<T: Transport>(
    csp: Raw,
    mask: DAT_CSP_PARAM_MASK,
    param: Out<DAT_CSP_PARAM>,
) -> Result<()> {
    csp.with::<T, _>(Kind::Csp, |ia, csp| {
        let ia_handle = ia_for_c(ia);
        let point = &mut ia.service_points[csp];
        let (comm, address) = point
            .lent
            .as_deref_mut()
            .ok_or(Error::of(DAT_INTERNAL_ERROR))?;
        param.answer(mask, DAT_CSP_FIELD_ALL, || DAT_CSP_PARAM {
            ia_handle,
            comm,
            address_ptr: address_for_c(address),
            evd_handle: for_c(point.evd),
        })
    })
}

pub fn csp_free<T: Transport>(csp: Raw) -> Result<()> {
    csp.change::<T>(Kind::Csp, Ia::destroy_service_point)
}
