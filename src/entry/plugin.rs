//! `libdaplrs.so.2`: our provider as a registry loads it, Debian's included.

use super::{
    argument::{CONVERT_HANDLE, text_of},
    open::{adapters, table_of},
    shim::run_call,
};
use crate::{
    abi::*,
    adapter::{Adapter, Api},
    error::{Error, Result},
    transport::soft::Soft,
};
use libloading::os::unix::Library;
use once_cell::sync::OnceCell;
use std::{ffi::c_char, mem::ManuallyDrop, ptr};

type ChangeProviders =
    unsafe extern "C" fn(*const DAT_PROVIDER, *const DAT_PROVIDER_INFO) -> DAT_RETURN;

/// The registry that loaded us. We do not link to one, so that any will do.
struct Registry {
    add: ChangeProviders,
    remove: ChangeProviders,
}

static REGISTRY: OnceCell<Registry> = OnceCell::new();

/// # Safety
/// `F` is the type of the function of that name.
unsafe fn registry_function<F: Copy>(name: &str) -> Option<F> {
    // SAFETY: the caller's promise. `RTLD_NOLOAD` runs no initialisers, and neither is ever closed.
    unsafe {
        let find = |library| {
            ManuallyDrop::<Library>::new(library)
                .get(name)
                .ok()
                .map(|it| *it)
        };
        // The program may have opened the registry with `RTLD_LOCAL`.
        let local = || Library::open(Some("libdat2.so.2"), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        find(Library::from_raw(libc::RTLD_DEFAULT)).or_else(|| find(local().ok()?))
    }
}

fn registry() -> Result<&'static Registry> {
    // SAFETY: DAT gives each function its prototype.
    let find = || unsafe {
        let registry = Registry {
            add: registry_function("dat_registry_add_provider")?,
            remove: registry_function("dat_registry_remove_provider")?,
        };
        registry_function("dats_get_ia_handle").map(|convert| CONVERT_HANDLE.set(convert));
        Some(registry)
    };
    REGISTRY.get_or_try_init(|| {
        find().ok_or_else(|| {
            Error::of(DAT_INTERNAL_ERROR)
                .because("no DAT registry is loaded; load this library through libdat2.so.2")
        })
    })
}

/// The registry uses only the functions that open. An open IA has its own transport's table.
fn opening_table(name: &str) -> *const DAT_PROVIDER {
    ptr::with_exposed_provenance(table_of::<Soft>(name, Api::Dat2))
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
