//! `libdaplrs.so.2`: our provider as a registry loads it, Debian's included.

use super::{argument::for_c, ia, shim::run_call, table};
use crate::{
    abi::*,
    adapter::{Adapter, Api},
    error::{Error, Result},
    objects::Ia,
    transport::{Transport, soft::Soft},
};
use once_cell::sync::OnceCell;
use std::{
    ffi::{CStr, c_char, c_void},
    mem::transmute,
    ptr,
    sync::{Mutex, MutexGuard, PoisonError},
};

type ChangeProviders =
    unsafe extern "C" fn(*const DAT_PROVIDER, *const DAT_PROVIDER_INFO) -> DAT_RETURN;
type ConvertHandle = unsafe extern "C" fn(DAT_IA_HANDLE, *mut DAT_IA_HANDLE) -> DAT_RETURN;

/// The registry that loaded us. We do not link to one, so that any will do.
struct Registry {
    add: ChangeProviders,
    remove: ChangeProviders,
    convert_handle: Option<ConvertHandle>,
}

static REGISTRY: OnceCell<Registry> = OnceCell::new();
/// The lines that we were loaded for.
static ADAPTERS: Mutex<Vec<Adapter>> = Mutex::new(Vec::new());

fn adapters() -> MutexGuard<'static, Vec<Adapter>> {
    ADAPTERS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn registry_function(name: &CStr) -> *mut c_void {
    // SAFETY: the names are C strings, and `RTLD_NOLOAD` runs no initialisers.
    unsafe {
        let global = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        if !global.is_null() {
            return global;
        }
        // The program opened the registry with `RTLD_LOCAL`. We keep it loaded from now on.
        let registry = libc::dlopen(c"libdat2.so.2".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        if registry.is_null() {
            registry
        } else {
            libc::dlsym(registry, name.as_ptr())
        }
    }
}

fn registry() -> Result<&'static Registry> {
    // SAFETY: each symbol is null or a function with the prototype that DAT gives it.
    let find = || unsafe {
        let change =
            |name| transmute::<*mut c_void, Option<ChangeProviders>>(registry_function(name));
        Some(Registry {
            add: change(c"dat_registry_add_provider")?,
            remove: change(c"dat_registry_remove_provider")?,
            convert_handle: transmute::<*mut c_void, Option<ConvertHandle>>(registry_function(
                c"dats_get_ia_handle",
            )),
        })
    };
    REGISTRY.get_or_try_init(|| {
        find().ok_or_else(|| {
            Error::of(DAT_INTERNAL_ERROR)
                .because("no DAT registry is loaded; load this library through libdat2.so.2")
        })
    })
}

/// The handle by which the program knows this IA. Debian's registry gives it a small integer.
pub fn ia_for_c<T: Transport>(ia: &Ia<T>) -> DAT_IA_HANDLE {
    let ours = for_c(ia.handle);
    let mut theirs = ours;
    let convert = REGISTRY.get().and_then(|registry| registry.convert_handle);
    // SAFETY: the registry only looks the handle up, and stores one through the pointer.
    match convert.map(|convert| unsafe { convert(ours, &mut theirs) }) {
        Some(DAT_SUCCESS) => theirs,
        _ => ours,
    }
}

/// # Safety
/// `text` is null or a C string.
unsafe fn text_of(text: *const c_char, position: u32) -> Result<String> {
    crate::error::ensure(!text.is_null(), || Error::bad_argument(position))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(text) }
        .to_string_lossy()
        .into_owned())
}

/// The registry uses only the functions that open. An open IA has its own transport's table.
fn opening_table(name: &str) -> *const DAT_PROVIDER {
    ptr::with_exposed_provenance(table::address::<Soft>(name, Api::Dat2))
}

/// # Safety
/// `info` is null or valid, and `parameters` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_provider_init(
    info: *const DAT_PROVIDER_INFO,
    parameters: *const c_char,
) {
    run_call("dat_provider_init", Api::Dat2, || {
        crate::messages::init();
        // SAFETY: the caller's promise.
        let (info, name, parameters) = unsafe {
            let info = info.as_ref().ok_or(Error::bad_argument(1))?;
            (
                info,
                text_of(info.ia_name.as_ptr(), 1)?,
                text_of(parameters, 2)?,
            )
        };
        let adapter =
            Adapter::from_parameters(&name, &parameters, info.is_thread_safe != DAT_FALSE)
                .map_err(|bad| Error::bad_argument(2).because(bad))?;
        let add = registry()?.add;
        adapters().push(adapter);
        // SAFETY: the table lives for ever.
        unsafe { add(opening_table(&name), info) };
        Ok(())
    });
}

/// # Safety
/// `info` is null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_provider_fini(info: *const DAT_PROVIDER_INFO) {
    run_call("dat_provider_fini", Api::Dat2, || {
        // SAFETY: the caller's promise.
        let name = unsafe {
            text_of(
                info.as_ref()
                    .ok_or(Error::bad_argument(1))?
                    .ia_name
                    .as_ptr(),
                1,
            )?
        };
        let mut adapters = adapters();
        if let Some(position) = adapters.iter().position(|adapter| adapter.name == name) {
            adapters.remove(position);
            drop(adapters);
            // SAFETY: these are what `dat_provider_init` added.
            unsafe { (registry()?.remove)(opening_table(&name), info) };
        }
        Ok(())
    });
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
        crate::error::ensure(found.is_some(), || {
            Error::new(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED)
        })
    });
    found.map_or(status, |adapter| open(&adapter))
}

macro_rules! open_function {
    ($name:ident, $api:expr) => {
        /// # Safety
        /// As for `dat_ia_open`.
        pub unsafe extern "C" fn $name(
            name: DAT_NAME_PTR,
            async_qlen: DAT_COUNT,
            async_evd: *mut DAT_EVD_HANDLE,
            ia: *mut DAT_IA_HANDLE,
        ) -> DAT_RETURN {
            // SAFETY: the caller's promise.
            unsafe {
                open_by_name(name, $api, |adapter| {
                    ia::open(adapter, $api, async_qlen, async_evd, ia)
                })
            }
        }
    };
}

open_function!(open_dat1, Api::Dat1);
open_function!(open_dat2, Api::Dat2);
