//! The `dat_lmr_*` and `dat_rmr_*` calls.

use super::{
    argument::{Cookie, In, Out, Raw, RegionDescription, bad_handle, for_c, ia_for_c},
    post::Label,
    triplet::Segments,
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    objects::{Bind, DtoFlags, Ia, Kind, Origin},
    sys::NoCancel,
    transport::{Access, Extent, Pinning, Sge, Transport},
};
use std::ptr;

fn access(privileges: DAT_MEM_PRIV_FLAGS, position: u32) -> Result<Access> {
    let known = DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
    ensure(privileges & !known == 0, || Error::bad_argument(position))?;
    Ok(Access::from_bits_retain(privileges))
}

fn is_zero_based(va_type: DAT_VA_TYPE, position: u32) -> Result<bool> {
    ensure(va_type <= DAT_VA_TYPE_ZB, || Error::bad_argument(position))?;
    Ok(va_type == DAT_VA_TYPE_ZB)
}

fn va_type_of(extent: &Extent) -> DAT_VA_TYPE {
    if extent.zero_based {
        DAT_VA_TYPE_ZB
    } else {
        DAT_VA_TYPE_VA
    }
}

/// Every output but the handle may be null, as NetPIPE's are.
#[allow(clippy::too_many_arguments)]
pub fn lmr_create<T: Transport>(
    ia: Raw,
    mem_type: DAT_MEM_TYPE,
    region: RegionDescription,
    length: DAT_VLEN,
    pz: Raw,
    privileges: DAT_MEM_PRIV_FLAGS,
    va_type: DAT_VA_TYPE,
    lmr: Out<DAT_LMR_HANDLE>,
    lmr_context: Out<DAT_LMR_CONTEXT>,
    rmr_context: Out<DAT_RMR_CONTEXT>,
    registered_length: Out<DAT_VLEN>,
    registered_address: Out<DAT_VADDR>,
) -> Result<()> {
    let begin = |ia: &mut Ia<T>| {
        let pz = pz.of(ia, Kind::Pz)?;
        let (address, length, origin) = match mem_type {
            DAT_MEM_TYPE_VIRTUAL => (region.address(), length, Origin::Virtual),
            DAT_MEM_TYPE_SHARED_VIRTUAL => {
                let id = Box::new(region.shared_id().required(3)?);
                (region.address(), length, Origin::Shared(id))
            }
            DAT_MEM_TYPE_LMR => {
                let other = &ia.lmrs[region.handle().of(ia, Kind::Lmr)?];
                (
                    other.extent.address,
                    other.extent.length,
                    Origin::Lmr(other.handle),
                )
            }
            _ => return Err(Error::bad_argument(2)),
        };
        let extent = Extent {
            address,
            length,
            access: access(privileges, 6)?,
            zero_based: is_zero_based(va_type, 7)?,
        };
        lmr.required(8)?;
        ia.begin_lmr(pz, extent, origin)
    };
    let finish = |ia: &mut Ia<T>, pending| {
        let index = ia.finish_lmr(pending)?;
        let created = &ia.lmrs[index];
        lmr.set(for_c(created.handle));
        lmr_context.set(created.local_key);
        rmr_context.set(created.remote_key);
        registered_length.set(created.extent.length);
        registered_address.set(created.base());
        Ok(())
    };
    if T::REGISTRATION.is_none() {
        return ia.with(Kind::Ia, |ia, _| {
            begin(ia).and_then(|pending| finish(ia, pending))
        });
    }
    // Pinning is slow, so other threads go on meanwhile. One of them may close the IA.
    let (mut pending, generation) =
        ia.with(Kind::Ia, |ia, _| Ok((begin(ia)?, ia.handle.generation())))?;
    pending.pinning.run();
    let mut pending = Some(pending);
    let outcome = ia.with(Kind::Ia, |ia, _| {
        let pending = pending.take_if(|_| ia.handle.generation() == generation);
        finish(ia, pending.ok_or(bad_handle(Kind::Ia))?)
    });
    if let Some(abandoned) = pending {
        let _no_cancel = NoCancel::begin();
        drop(abandoned);
    }
    outcome
}

pub fn lmr_parameters<T: Transport>(ia: &mut Ia<T>, index: usize) -> DAT_LMR_PARAM {
    let ia_handle = ia_for_c(ia);
    let lmr = &mut ia.lmrs[index];
    let address = ptr::with_exposed_provenance_mut(lmr.extent.address as usize);
    let (mem_type, first, shared_memory_id) = match &mut lmr.origin {
        Origin::Virtual => (DAT_MEM_TYPE_VIRTUAL, address, ptr::null_mut()),
        Origin::Lmr(other) => (DAT_MEM_TYPE_LMR, for_c(other), ptr::null_mut()),
        Origin::Shared(id) => (
            DAT_MEM_TYPE_SHARED_VIRTUAL,
            address,
            ptr::from_mut(&mut **id),
        ),
    };
    // The largest member, whose first pointer is also each of the others.
    let for_shared_memory = DAT_SHARED_MEMORY {
        virtual_address: first,
        shared_memory_id,
    };
    DAT_LMR_PARAM {
        ia_handle,
        mem_type,
        region_desc: DAT_REGION_DESCRIPTION { for_shared_memory },
        length: lmr.extent.length,
        pz_handle: for_c(ia.pzs[lmr.pz].handle),
        mem_priv: lmr.extent.access.bits(),
        va_type: va_type_of(&lmr.extent),
        lmr_context: lmr.local_key,
        rmr_context: lmr.remote_key,
        registered_size: lmr.extent.length,
        registered_address: lmr.base(),
    }
}

pub fn lmr_query<T: Transport>(
    lmr: Raw,
    mask: DAT_LMR_PARAM_MASK,
    param: Out<DAT_LMR_PARAM>,
) -> Result<()> {
    lmr.with::<T, _>(Kind::Lmr, |ia, lmr| {
        param.answer(mask, DAT_LMR_FIELD_ALL, || lmr_parameters(ia, lmr))
    })
}

pub fn lmr_free<T: Transport>(lmr: Raw) -> Result<()> {
    let alone = T::REGISTRATION.and(lmr.cell::<T>(Kind::Lmr));
    alone
        .and_then(|(cell, lmr)| cell.free_lmr_alone(lmr))
        .unwrap_or_else(|| lmr.reclaim::<T>(Kind::Lmr, Ia::free_lmr))
}

pub fn lmr_sync<T: Transport>(
    ia: Raw,
    triplets: In<DAT_LMR_TRIPLET>,
    count: DAT_VLEN,
) -> Result<()> {
    ia.with::<T, _>(Kind::Ia, |ia, _| {
        let count = DAT_COUNT::try_from(count).map_err(|_| Error::bad_argument(3))?;
        Segments(count, triplets).with(|segments| ia.check_registered(segments))
    })
}

pub fn rmr_create<T: Transport>(pz: Raw, rmr: Out<DAT_RMR_HANDLE>) -> Result<()> {
    pz.with::<T, _>(Kind::Pz, |ia, pz| {
        rmr.create(2, || ia.create_rmr(pz, false))
    })
}

pub fn rmr_create_for_ep<T: Transport>(pz: Raw, rmr: Out<DAT_RMR_HANDLE>) -> Result<()> {
    pz.with::<T, _>(Kind::Pz, |ia, pz| rmr.create(2, || ia.create_rmr(pz, true)))
}

pub fn rmr_parameters<T: Transport>(ia: &Ia<T>, index: usize) -> DAT_RMR_PARAM {
    let rmr = &ia.rmrs[index];
    let extent = rmr.binding.map(|binding| binding.extent);
    DAT_RMR_PARAM {
        ia_handle: ia_for_c(ia),
        pz_handle: for_c(ia.pzs[rmr.pz].handle),
        lmr_triplet: DAT_LMR_TRIPLET {
            virtual_address: extent.map_or(0, |extent| extent.address),
            segment_length: extent.map_or(0, |extent| extent.length as u32),
            lmr_context: rmr
                .binding
                .map_or(0, |binding| ia.lmrs[binding.lmr].local_key),
        },
        mem_priv: extent.map_or(DAT_MEM_PRIV_NONE_FLAG, |extent| extent.access.bits()),
        rmr_context: rmr.binding.map_or(0, |binding| binding.key),
        rmr_scope: if rmr.for_endpoint {
            DAT_RMR_SCOPE_EP
        } else {
            DAT_RMR_SCOPE_PZ
        },
        va_type: extent.as_ref().map_or(DAT_VA_TYPE_VA, va_type_of),
    }
}

pub fn rmr_query<T: Transport>(
    rmr: Raw,
    mask: DAT_RMR_PARAM_MASK,
    param: Out<DAT_RMR_PARAM>,
) -> Result<()> {
    rmr.with::<T, _>(Kind::Rmr, |ia, rmr| {
        param.answer(mask, DAT_RMR_FIELD_ALL, || rmr_parameters(ia, rmr))
    })
}

#[allow(clippy::too_many_arguments)]
pub fn rmr_bind<T: Transport>(
    rmr: Raw,
    lmr: Raw,
    range: In<DAT_LMR_TRIPLET>,
    privileges: DAT_MEM_PRIV_FLAGS,
    va_type: DAT_VA_TYPE,
    ep: Raw,
    cookie: Cookie,
    flags: DAT_COMPLETION_FLAGS,
    context: Out<DAT_RMR_CONTEXT>,
) -> Result<()> {
    let range = Segments(1, range).with(|segments| Ok(segments[0]));
    bind::<T>(
        [rmr, ep],
        Some(lmr),
        range,
        (privileges, va_type),
        (cookie, flags),
        context,
    )
}

/// DAT 1.2 names no `lmr`.
pub fn bind<T: Transport>(
    [rmr, ep]: [Raw; 2],
    lmr: Option<Raw>,
    range: Result<Sge>,
    (privileges, va_type): (DAT_MEM_PRIV_FLAGS, DAT_VA_TYPE),
    (Cookie(cookie), flags): Label,
    context: Out<DAT_RMR_CONTEXT>,
) -> Result<()> {
    rmr.reclaim::<T>(Kind::Rmr, |ia, rmr| {
        let range = range?;
        let bind = Bind {
            lmr: lmr
                .filter(|_| range.length != 0)
                .map(|lmr| lmr.of(ia, Kind::Lmr))
                .transpose()?,
            range,
            access: access(privileges, 4)?,
            zero_based: is_zero_based(va_type, 5)?,
            ep: ep.of(ia, Kind::Ep)?,
            cookie,
            flags: DtoFlags::from_bits_retain(flags),
        };
        context.required(9)?;
        ia.bind_rmr(rmr, bind).map(|key| context.set(key))
    })
}

pub fn rmr_free<T: Transport>(rmr: Raw) -> Result<()> {
    rmr.reclaim::<T>(Kind::Rmr, |ia, rmr| {
        ia.free_rmr(rmr);
        Ok(())
    })
}
