//! Opening and closing an IA, what applies to any handle, and protection zones.

use super::{
    argument::{Argument, Cookie, Out, Raw, bad_handle, count, for_c, is_graceful},
    plugin::ia_for_c,
    process, query,
    shim::run_call,
    table,
};
use crate::{
    abi::*,
    adapter::{Adapter, Api, TransportKind},
    error::{Error, Result, ensure},
    host,
    objects::{Handle, IaCell, Kind},
    transport::{Transport, soft::Soft},
};
use std::{
    ffi::c_char,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

/// Runs `$body` with `$T` as the adapter's transport and `$adapter` with that choice made.
macro_rules! with_transport {
    ($adapter:ident, $T:ident => $body:expr) => {{
        let $adapter = &resolved($adapter);
        match $adapter.transport {
            #[cfg(feature = "verbs")]
            TransportKind::Verbs => {
                type $T = crate::transport::verbs::Verbs;
                $body
            }
            #[cfg(not(feature = "verbs"))]
            TransportKind::Verbs => Err(Error::new(
                DAT_PROVIDER_NOT_FOUND,
                DAT_NAME_NOT_REGISTERED,
            )
            .because("this build has no verbs; install the full one, or use dapl-shm or dapl-tcp")),
            _ => {
                type $T = Soft;
                $body
            }
        }
    }};
}

fn resolved(adapter: &Adapter) -> Adapter {
    Adapter {
        transport: host::transport_of(adapter),
        ..adapter.clone()
    }
}

/// One rank on each host speaks for the job.
fn warn_of_the_device(adapter: &Adapter) {
    const LOCAL_RANK: [&str; 4] = [
        "MPI_LOCALRANKID",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "MV2_COMM_WORLD_LOCAL_RANK",
        "SLURM_LOCALID",
    ];
    let rank = LOCAL_RANK.into_iter().find_map(std::env::var_os);
    if rank.is_none_or(|rank| rank == "0")
        && let Some(caution) = host::caution(adapter)
    {
        log::warn!("adapter {}: {caution}", adapter.name);
    }
}

/// A program that walks the list goes on from a failed `dapl-auto` to `dapl-shm`.
fn warn_of_a_slow_path(adapter: &Adapter, has_opened: bool) {
    static DEVICE_FAILED: AtomicBool = AtomicBool::new(false);
    match (adapter.transport, has_opened) {
        (TransportKind::Auto, _) => {
            let is_verbs = || host::transport_of(adapter) == TransportKind::Verbs;
            DEVICE_FAILED.store(!has_opened && is_verbs(), Relaxed);
        }
        (TransportKind::Shm | TransportKind::Tcp, true) if DEVICE_FAILED.load(Relaxed) => {
            log::warn!(
                "dat_ia_open({0}): the program goes on without the RDMA device, and so more slowly; \
             run `dapl doctor`, or name {0} if that is meant",
                adapter.name
            )
        }
        _ => {}
    }
}

/// Returns the IA and its async EVD.
fn open_on<T: Transport>(
    adapter: &Adapter,
    api: Api,
    async_depth: Option<u32>,
    borrowed: Option<Raw>,
) -> Result<(Handle, DAT_EVD_HANDLE)> {
    process::prepare();
    let borrowed = borrowed.map(lend::<T>).transpose()?;
    let (ia, async_evd) = IaCell::<T>::open(
        adapter,
        table::address::<T>(&adapter.name, api),
        async_depth,
    )?;
    log::debug!(target: "api", "dat_ia_open: {} runs on {}", adapter.name, adapter.transport);
    if let Some((cell, evd)) = borrowed {
        Raw::from(ia).change::<T>(Kind::Ia, |ia, _| ia.borrow_async_evd(cell, evd))?;
    }
    let async_evd = async_evd.or(borrowed.map(|(_, evd)| evd));
    Ok((ia, async_evd.map_or(DAT_EVD_OUT_OF_SCOPE, for_c)))
}

/// Checks that `evd` takes async events.
fn lend<T: Transport>(evd: Raw) -> Result<(&'static IaCell<T>, Handle)> {
    let bad = || Error::bad_handle(DAT_INVALID_HANDLE_EVD_ASYNC);
    let (cell, guard, evd) = evd.lock::<T>(Kind::Evd).map_err(|_| bad())?;
    let flags = guard.ia.as_ref().map_or(0, |ia| ia.evds[evd.index()].flags);
    ensure(flags & DAT_EVD_ASYNC_FLAG != 0, bad).map(|()| (cell, evd))
}

/// Opens `adapter` as `dat_ia_open` does.
///
/// # Safety
/// The pointers are null or valid.
pub unsafe fn open(
    adapter: &Adapter,
    api: Api,
    async_qlen: DAT_COUNT,
    async_evd: *mut DAT_EVD_HANDLE,
    ia: *mut DAT_IA_HANDLE,
) -> DAT_RETURN {
    // SAFETY: the caller's promise.
    let (async_evd, ia) = unsafe { (Out::from_c(async_evd), Out::from_c(ia)) };
    run_call("dat_ia_open", api, || {
        ia.required(4)?;
        let (depth, borrowed) = match async_evd.input().required(3)? {
            DAT_EVD_ASYNC_EXISTS => (None, None),
            given if given.is_null() => (Some(count(async_qlen, 2)?), None),
            // SAFETY: C passed it.
            given => (None, Some(unsafe { Raw::in_struct(given) })),
        };
        let opened = with_transport!(adapter, T => open_on::<T>(adapter, api, depth, borrowed));
        warn_of_a_slow_path(adapter, opened.is_ok());
        let opened = opened?;
        warn_of_the_device(adapter);
        ia.set(for_c(opened.0));
        async_evd.set(opened.1);
        Ok(())
    })
}

/// Opens `adapter` only to query it, as `dat_ib_open_query` does.
///
/// # Safety
/// The pointers are null or valid.
pub unsafe fn open_query(
    adapter: &Adapter,
    ia: *mut DAT_HANDLE,
    ia_mask: DAT_IA_ATTR_MASK,
    ia_attr: *mut DAT_IA_ATTR,
    provider_mask: DAT_PROVIDER_ATTR_MASK,
    provider_attr: *mut DAT_PROVIDER_ATTR,
) -> DAT_RETURN {
    // SAFETY: the caller's promise.
    let (ia, no_evd, ia_attr, provider_attr) = unsafe {
        (
            Out::from_c(ia),
            Out::from_c(std::ptr::null_mut()),
            Out::from_c(ia_attr),
            Out::from_c(provider_attr),
        )
    };
    run_call("dat_ib_open_query", Api::Dat2, || {
        ia.required(2)?;
        with_transport!(adapter, T => open_on::<T>(adapter, Api::Dat2, None, None).and_then(|(opened, _)| {
            let raw = Raw::from(opened);
            query::ia_query::<T>(raw, no_evd, ia_mask, ia_attr, provider_mask, provider_attr)
                .inspect(|()| ia.set(for_c(opened)))
                .inspect_err(|_| drop(ia_close::<T>(raw, DAT_CLOSE_ABRUPT_FLAG)))
        }))
        .inspect_err(|_| warn_of_a_slow_path(adapter, false))
        .map_err(|error| match error.kind() {
            // MPI probes every adapter this way, and expects most of them to be absent.
            DAT_PROVIDER_NOT_FOUND => {
                log::debug!(target: "util", "probing {}: {}", adapter.name, error.cause().unwrap_or(""));
                error.because("")
            }
            _ => error,
        })
    })
}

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
