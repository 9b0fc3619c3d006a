//! Opening an IA: choosing its transport, and giving it that transport's table.

use super::{
    argument::{Argument, Out, Raw, count, for_c, text_of},
    ia::ia_close,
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
    rank,
    transport::{Open, Transport, soft},
};
use std::{
    ffi::c_char,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// The lines that a registry has loaded us for, which it opens by name.
static ADAPTERS: Mutex<Vec<Adapter>> = Mutex::new(Vec::new());

pub fn adapters() -> MutexGuard<'static, Vec<Adapter>> {
    ADAPTERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `$body` with `$T` as the adapter's transport, and `$way` as the way to open it.
macro_rules! with_transport {
    ($adapter:ident, $T:ident, $way:ident => $body:expr) => {{
        let $adapter = &resolved($adapter);
        match $adapter.transport {
            #[cfg(feature = "verbs")]
            TransportKind::Verbs => {
                type $T = crate::transport::verbs::Verbs;
                let $way = ($adapter, crate::transport::verbs::open as Open<$T>);
                $body
            }
            #[cfg(not(feature = "verbs"))]
            TransportKind::Verbs => Err(Error::unusable(
                "this build has no verbs; install the full one, or use dapl-shm or dapl-tcp",
            )),
            TransportKind::Shm | TransportKind::Tcp | TransportKind::Auto => {
                type $T = soft::Soft;
                let $way = ($adapter, soft::open as Open<$T>);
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
    if rank::speaks_for_host()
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
    (adapter, open): (&Adapter, Open<T>),
    api: Api,
    async_depth: Option<u32>,
    borrowed: Option<Raw>,
) -> Result<(Handle, DAT_EVD_HANDLE)> {
    process::prepare();
    let borrowed = borrowed.map(lend::<T>).transpose()?;
    let (ia, async_evd) = IaCell::<T>::open(
        (adapter, open),
        api,
        table_of::<T>(&adapter.name, api),
        async_depth,
    )?;
    log::debug!(target: "api", "dat_ia_open: {} runs on {}", adapter.name, adapter.transport);
    if let Some(variable) = rank::asking_for_datagrams().filter(|_| api == Api::Dat2) {
        // Intel MPI closes an adapter that has none, and does not say why.
        Raw::from(ia).change::<T>(Kind::Ia, |ia, _| {
            if !ia.description.cm.datagrams && rank::in_job().is_some() {
                log::error!("dat_ia_open: {}", rank::no_datagrams(variable));
            }
        })?;
    }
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
        let opened = with_transport!(adapter, T, way => open_on::<T>(way, api, depth, borrowed));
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
        with_transport!(adapter, T, way => open_on::<T>(way, Api::Dat2, None, None).and_then(|(opened, _)| {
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

/// Calls `open` with the adapter of that name.
///
/// # Safety
/// `name` is null or a C string.
pub unsafe fn open_by_name(
    name: *const c_char,
    api: Api,
    open: impl FnOnce(&Adapter) -> DAT_RETURN,
) -> DAT_RETURN {
    let mut found = None;
    let status = run_call("dat_ia_open", api, || {
        // SAFETY: the caller's promise.
        let name = unsafe { text_of(name, 1)? };
        found = adapters()
            .iter()
            .rfind(|adapter| adapter.name == name)
            .cloned();
        ensure(found.is_some(), || {
            Error::new(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED)
        })
    });
    found.map_or(status, |adapter| open(&adapter))
}

macro_rules! open_function {
    ($name:ident, $api:expr) => {
        /// # Safety
        /// As for `dat_ia_open`.
        unsafe extern "C" fn $name(
            name: DAT_NAME_PTR,
            async_qlen: DAT_COUNT,
            async_evd: *mut DAT_EVD_HANDLE,
            ia: *mut DAT_IA_HANDLE,
        ) -> DAT_RETURN {
            // SAFETY: the caller's promise.
            unsafe {
                open_by_name(name, $api, |adapter| {
                    open(adapter, $api, async_qlen, async_evd, ia)
                })
            }
        }
    };
}

open_function!(open_dat1, Api::Dat1);
open_function!(open_dat2, Api::Dat2);

/// The address of an adapter's `DAT_PROVIDER`.
pub fn table_of<T: Transport>(name: &str, api: Api) -> usize {
    let open = match api {
        Api::Dat1 => open_dat1,
        Api::Dat2 => open_dat2,
    };
    table::address::<T>(name, api, Some(open))
}
