//! The DAT 1.2 entry points whose arguments differ from 2.0's. They only translate.

mod layout;

use super::{
    argument::{Bytes, Cookie, In, Out, Raw, RegionDescription, ia_for_c},
    cno, connection, ep, evd, memory, query, srq,
};
use crate::{
    abi::v1::*,
    error::{Error, Result, ensure},
    objects::Kind,
    transport::Transport,
};
use layout::segment_of;

pub fn ia_query<T: Transport>(
    ia: Raw,
    async_evd: Out<DAT_EVD_HANDLE>,
    ia_mask: DAT_IA_ATTR_MASK,
    ia_attr: Out<DAT_IA_ATTR>,
    provider_mask: DAT_PROVIDER_ATTR_MASK,
    provider_attr: Out<DAT_PROVIDER_ATTR>,
) -> Result<()> {
    query::query_as::<T, _, _>(
        ia,
        async_evd,
        (ia_mask, ia_attr),
        (provider_mask, provider_attr),
    )
}

pub fn cno_query<T: Transport>(
    cno: Raw,
    mask: DAT_CNO_PARAM_MASK,
    param: Out<DAT_CNO_PARAM>,
) -> Result<()> {
    cno.with::<T, _>(Kind::Cno, |ia, cno| {
        param.answer(mask, DAT_CNO_FIELD_ALL, || DAT_CNO_PARAM {
            ia_handle: ia_for_c(ia),
            agent: cno::agent_for_c(&ia.cnos[cno].proxy),
        })
    })
}

pub fn cr_reject<T: Transport>(cr: Raw) -> Result<()> {
    connection::cr_reject::<T>(cr, 0, Bytes::NONE)
}

pub fn evd_wait<T: Transport>(
    evd: Raw,
    timeout: DAT_TIMEOUT,
    threshold: DAT_COUNT,
    event: Out<DAT_EVENT>,
    nmore: Out<DAT_COUNT>,
) -> Result<()> {
    evd::wait::<T>(evd, (timeout, threshold), event.unaligned(), nmore)
}

pub fn evd_post_se<T: Transport>(evd: Raw, event: In<DAT_EVENT>) -> Result<()> {
    evd::post_software::<T>(evd, event.in_place())
}

#[inline(always)]
pub fn evd_dequeue<T: Transport, C: super::shim::Call>(
    evd: Raw,
    event: Out<DAT_EVENT>,
) -> DAT_RETURN {
    evd::dequeue::<T, C>(evd, event.unaligned())
}

fn create_ep<T: Transport>(
    ia: Raw,
    parts: ep::Parts,
    attributes: In<DAT_EP_ATTR>,
    ep: Out<DAT_EP_HANDLE>,
) -> Result<()> {
    let attributes = attributes
        .optional()
        .map(layout::widen_attributes)
        .transpose()?;
    ep::create::<T>(ia, parts, attributes, ep)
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
    create_ep::<T>(ia, (pz, [receive, request, connect], None), attributes, ep)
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
    create_ep::<T>(
        ia,
        (pz, [receive, request, connect], Some(srq)),
        attributes,
        ep,
    )
}

pub fn ep_query<T: Transport>(
    ep: Raw,
    mask: DAT_EP_PARAM_MASK,
    param: Out<DAT_EP_PARAM>,
) -> Result<()> {
    ep.with::<T, _>(Kind::Ep, |ia, ep| {
        param.answer(mask, DAT_EP_FIELD_ALL, || ep::parameters(ia, ep).into())
    })
}

pub fn ep_modify<T: Transport>(
    ep: Raw,
    mask: DAT_EP_PARAM_MASK,
    param: In<DAT_EP_PARAM>,
) -> Result<()> {
    ensure(mask & !DAT_EP_FIELD_ALL == 0, || Error::bad_argument(2))?;
    let param = param
        .optional()
        .map(|param| layout::widen_parameters(param, mask))
        .transpose()?;
    ep::modify::<T>(ep, layout::widen_ep_mask(mask), param)
}

pub fn srq_query<T: Transport>(
    srq: Raw,
    mask: DAT_SRQ_PARAM_MASK,
    param: Out<DAT_SRQ_PARAM>,
) -> Result<()> {
    srq.with::<T, _>(Kind::Srq, |ia, srq| {
        let srq_state = if ia.srqs[srq].failed {
            DAT_SRQ_STATE_ERROR
        } else {
            DAT_SRQ_STATE_OPERATIONAL
        };
        param.answer(mask, DAT_SRQ_FIELD_ALL, || DAT_SRQ_PARAM {
            srq_state,
            ..srq::parameters(ia, srq)
        })
    })
}

#[allow(clippy::too_many_arguments)]
pub fn lmr_create<T: Transport>(
    ia: Raw,
    mem_type: DAT_MEM_TYPE,
    region: RegionDescription,
    length: DAT_VLEN,
    pz: Raw,
    privileges: DAT_MEM_PRIV_FLAGS,
    lmr: Out<DAT_LMR_HANDLE>,
    lkey: Out<DAT_LMR_CONTEXT>,
    rkey: Out<DAT_RMR_CONTEXT>,
    size: Out<DAT_VLEN>,
    start: Out<DAT_VADDR>,
) -> Result<()> {
    memory::lmr_create::<T>(
        ia,
        mem_type,
        region,
        length,
        pz,
        privileges,
        DAT_VA_TYPE_VA,
        lmr,
        lkey,
        rkey,
        size,
        start,
    )
}

pub fn lmr_query<T: Transport>(
    lmr: Raw,
    mask: DAT_LMR_PARAM_MASK,
    param: Out<DAT_LMR_PARAM>,
) -> Result<()> {
    lmr.with::<T, _>(Kind::Lmr, |ia, lmr| {
        param.answer(mask, DAT_LMR_FIELD_ALL, || {
            memory::lmr_parameters(ia, lmr).into()
        })
    })
}

pub fn lmr_sync<T: Transport>(
    ia: Raw,
    triplets: In<DAT_LMR_TRIPLET>,
    count: DAT_VLEN,
) -> Result<()> {
    ia.with::<T, _>(Kind::Ia, |ia, _| {
        let count = DAT_COUNT::try_from(count).map_err(|_| Error::bad_argument(3))?;
        let mut triplets = triplets.array(count, 2)?.iter();
        triplets.try_for_each(|triplet| ia.check_registered(&[segment_of(triplet.0)?]))
    })
}

pub fn rmr_query<T: Transport>(
    rmr: Raw,
    mask: DAT_RMR_PARAM_MASK,
    param: Out<DAT_RMR_PARAM>,
) -> Result<()> {
    rmr.with::<T, _>(Kind::Rmr, |ia, rmr| {
        param.answer(mask, DAT_RMR_FIELD_ALL, || {
            memory::rmr_parameters(ia, rmr).into()
        })
    })
}

pub fn rmr_bind<T: Transport>(
    rmr: Raw,
    range: In<DAT_LMR_TRIPLET>,
    privileges: DAT_MEM_PRIV_FLAGS,
    ep: Raw,
    cookie: Cookie,
    flags: DAT_COMPLETION_FLAGS,
    context: Out<DAT_RMR_CONTEXT>,
) -> Result<()> {
    let range = range.required(2).and_then(segment_of);
    memory::bind::<T>(
        [rmr, ep],
        None,
        range,
        (privileges, DAT_VA_TYPE_VA),
        (cookie, flags),
        context,
    )
}
