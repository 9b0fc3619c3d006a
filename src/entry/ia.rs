//! Closing an IA, what applies to any handle, and protection zones.

use super::argument::{Cookie, Out, Raw, bad_handle, ia_for_c, is_graceful};
use crate::{
    abi::*,
    error::{Result, ensure},
    objects::Kind,
    transport::Transport,
};
use std::{ffi::c_char, sync::atomic::Ordering::Relaxed};

pub fn ia_close<T: Transport>(ia: Raw, flags: DAT_CLOSE_FLAGS) -> Result<()> {
    let (cell, guard, ia) = ia.lock_even_if_failed::<T>(Kind::Ia)?;
    ensure(ia.is(Kind::Ia, T::INDEX), || bad_handle(Kind::Ia))?;
    cell.close(guard, is_graceful(flags)?)
}

/// No adapter of ours stands in for another.
pub fn ia_ha_related<T: Transport>(
    ia: Raw,
    name: Out<c_char>,
    related: Out<DAT_BOOLEAN>,
) -> Result<()> {
    ia.lock::<T>(Kind::Ia)?;
    name.required(2)?;
    related.required(3)?;
    related.set(DAT_FALSE);
    Ok(())
}

pub fn set_consumer_context<T: Transport>(handle: Raw, context: Cookie) -> Result<()> {
    let (_, _visit, slot) = handle.lock::<T>(handle.kind::<T>()?)?;
    slot.context.store(context.0, Relaxed);
    Ok(())
}

pub fn get_consumer_context<T: Transport>(handle: Raw, context: Out<DAT_CONTEXT>) -> Result<()> {
    let (_, _visit, slot) = handle.lock::<T>(handle.kind::<T>()?)?;
    context.required(2)?;
    context.set(DAT_CONTEXT {
        as_64: slot.context.load(Relaxed),
    });
    Ok(())
}

pub fn get_handle_type<T: Transport>(handle: Raw, handle_type: Out<DAT_HANDLE_TYPE>) -> Result<()> {
    let kind = handle.kind::<T>()?;
    handle.lock::<T>(kind)?;
    handle_type.required(2)?;
    handle_type.set(kind as u32);
    Ok(())
}

pub fn pz_create<T: Transport>(ia: Raw, pz: Out<DAT_PZ_HANDLE>) -> Result<()> {
    ia.with::<T, _>(Kind::Ia, |ia, _| pz.create(2, || ia.create_pz()))
}

pub fn pz_query<T: Transport>(
    pz: Raw,
    mask: DAT_PZ_PARAM_MASK,
    param: Out<DAT_PZ_PARAM>,
) -> Result<()> {
    pz.with::<T, _>(Kind::Pz, |ia, _| {
        param.answer(mask, DAT_PZ_FIELD_ALL, || DAT_PZ_PARAM {
            ia_handle: ia_for_c(ia),
        })
    })
}

pub fn pz_free<T: Transport>(pz: Raw) -> Result<()> {
    pz.with::<T, _>(Kind::Pz, |ia, pz| ia.free_pz(pz))
}
