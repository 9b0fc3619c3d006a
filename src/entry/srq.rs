//! The `dat_srq_*` calls, but for posting.

use super::argument::{Out, Raw, count, for_c, ia_for_c};
use crate::{
    abi::*,
    error::Result,
    objects::{Ia, Kind},
    transport::{Depth, Transport},
};

pub fn srq_create<T: Transport>(
    ia: Raw,
    pz: Raw,
    attributes: Out<DAT_SRQ_ATTR>,
    srq: Out<DAT_SRQ_HANDLE>,
) -> Result<()> {
    ia.with::<T, _>(Kind::Ia, |ia, _| {
        let (pz, attributes) = (pz.of(ia, Kind::Pz)?, attributes.input().required(3)?);
        let depth = Depth {
            posts: count(attributes.max_recv_dtos, 3)?,
            segments: count(attributes.max_recv_iov, 3)?,
        };
        srq.create(4, || {
            ia.create_srq(pz, depth, count(attributes.low_watermark, 3)?)
        })
    })
}

pub fn parameters<T: Transport>(ia: &mut Ia<T>, index: usize) -> DAT_SRQ_PARAM {
    let (available, outstanding) = ia.srq_counts(index);
    let srq = &ia.srqs[index];
    DAT_SRQ_PARAM {
        ia_handle: ia_for_c(ia),
        srq_state: if srq.failed {
            DAT_SRQ_STATE_ERROR
        } else {
            DAT_SRQ_STATE_OPERATIONAL
        },
        pz_handle: for_c(ia.pzs[srq.pz].handle),
        max_recv_dtos: srq.depth.posts as DAT_COUNT,
        max_recv_iov: srq.depth.segments as DAT_COUNT,
        low_watermark: srq.low_watermark as DAT_COUNT,
        available_dto_count: available as DAT_COUNT,
        outstanding_dto_count: outstanding as DAT_COUNT,
    }
}

pub fn srq_query<T: Transport>(
    srq: Raw,
    mask: DAT_SRQ_PARAM_MASK,
    param: Out<DAT_SRQ_PARAM>,
) -> Result<()> {
    srq.with::<T, _>(Kind::Srq, |ia, srq| {
        param.answer(mask, DAT_SRQ_FIELD_ALL, || parameters(ia, srq))
    })
}

pub fn srq_resize<T: Transport>(srq: Raw, max_recv_dtos: DAT_COUNT) -> Result<()> {
    srq.with::<T, _>(Kind::Srq, |ia, srq| {
        ia.resize_srq(srq, count(max_recv_dtos, 2)?)
    })
}

pub fn srq_set_lw<T: Transport>(srq: Raw, low_watermark: DAT_COUNT) -> Result<()> {
    srq.with::<T, _>(Kind::Srq, |ia, srq| {
        ia.set_low_watermark(srq, count(low_watermark, 2)?)
    })
}

pub fn srq_free<T: Transport>(srq: Raw) -> Result<()> {
    srq.with::<T, _>(Kind::Srq, Ia::free_srq)
}
