//! The exported functions that the registry answers itself, for either API.
//!
//! An `Err` is the registry's own failure, in 2.0's numbers. An `Ok` is passed on as it is.

use super::is_tiny;
use crate::abi::*;
use crate::adapter::{Adapter, Api};
use crate::messages::{self, REGISTRY};
use crate::registry::foreign::{self, Key, Lease, Registered};
use crate::registry::open::{Served, explain_foreign_failure, explain_unlisted_adapter, resolve};
use crate::registry::{Version, failure, handles, listing};
use crate::status_names::status_names;
use crate::sys::NoCancel;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub type Outcome = Result<DAT_RETURN, DAT_RETURN>;

/// Keeps a panic from reaching C and a cancel from acting, and says a failure in the caller's numbers.
pub fn guard(api: Api, call: impl FnOnce() -> Outcome) -> DAT_RETURN {
    let _no_cancel = NoCancel::begin();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        messages::init();
        call()
    }));
    match (
        outcome.unwrap_or(Err(failure(DAT_INTERNAL_ERROR, DAT_NO_SUBTYPE))),
        api,
    ) {
        (Err(status), Api::Dat1) => v1::status_from_v2(status),
        (Ok(status) | Err(status), _) => status,
    }
}

pub fn require(valid: bool, argument: DAT_RETURN_SUBTYPE) -> Result<(), DAT_RETURN> {
    valid
        .then_some(())
        .ok_or(failure(DAT_INVALID_PARAMETER, argument))
}

/// Reads an adapter's name, and no more than a name can hold.
pub unsafe fn read_name(
    name: *const c_char,
    argument: DAT_RETURN_SUBTYPE,
) -> Result<String, DAT_RETURN> {
    require(!name.is_null(), argument)?;
    // SAFETY: the name is a C string, and `strnlen` stops at its terminator.
    let bytes = unsafe {
        std::slice::from_raw_parts(name.cast(), libc::strnlen(name, DAT_NAME_MAX_LENGTH))
    };
    require(bytes.len() < DAT_NAME_MAX_LENGTH, argument)?;
    Ok(String::from_utf8_lossy(bytes).into_owned())
}

pub unsafe fn open(
    api: Api,
    name: DAT_NAME_PTR,
    async_qlen: DAT_COUNT,
    async_evd: *mut DAT_EVD_HANDLE,
    ia: *mut DAT_IA_HANDLE,
    major: DAT_UINT32,
    minor: DAT_UINT32,
    thread_safe: DAT_BOOLEAN,
) -> Outcome {
    let wanted = Key {
        // SAFETY: the name is null or a C string.
        name: unsafe { read_name(name, DAT_INVALID_ARG1) }?,
        version: Version { major, minor },
        thread_safe: thread_safe != DAT_FALSE,
    };
    log::debug!(target: REGISTRY, "dat_ia_open({wanted})");
    require(!async_evd.is_null(), DAT_INVALID_ARG3)?;
    require(!ia.is_null(), DAT_INVALID_ARG4)?;
    let served = resolve(api, &wanted)
        .map_err(|refusal| refusal.report("dat_ia_open", &wanted.name, false))?;
    // SAFETY: the caller's pointers are valid and not null, and a lease keeps its function loaded.
    unsafe {
        let status = match &served {
            Served::Ours(adapter) => open_ours(adapter, api, async_qlen, async_evd, ia)?,
            Served::Foreign(lease) => {
                let provider = lease.registration();
                let open = provider.open.ok_or(NOT_IMPLEMENTED)?;
                provider.with_name((&wanted.name, name), |name| {
                    open(name, async_qlen, async_evd, ia)
                })
            }
        };
        match (&served, status) {
            (Served::Ours(_), _) | (_, DAT_SUCCESS) => {}
            (Served::Foreign(_), _) => explain_foreign_failure(&wanted.name),
        }
        Ok(note_open(served, status, ia))
    }
}

pub const NOT_IMPLEMENTED: DAT_RETURN = failure(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE);

unsafe fn open_ours(
    adapter: &Adapter,
    api: Api,
    async_qlen: DAT_COUNT,
    async_evd: *mut DAT_EVD_HANDLE,
    ia: *mut DAT_IA_HANDLE,
) -> Outcome {
    // SAFETY: the pointers are the caller's, null or valid.
    Ok(unsafe { crate::entry::open(adapter, api, async_qlen, async_evd, ia) })
}

/// Notes the handle that an open has just stored in `ia`, if it succeeded.
pub unsafe fn note_open(served: Served, status: DAT_RETURN, ia: *mut DAT_HANDLE) -> DAT_RETURN {
    if status == DAT_SUCCESS {
        let lease = match served {
            Served::Ours(_) => None,
            Served::Foreign(lease) => Some(lease),
        };
        // SAFETY: `ia` is valid, and the provider has written it.
        handles::opened(unsafe { *ia }, lease);
    }
    status
}

/// The table behind a handle. That of 1.2 is a prefix of this one, so no reference is made to it.
pub unsafe fn table_of(
    handle: DAT_HANDLE,
    subtype: DAT_RETURN_SUBTYPE,
) -> Result<*const DAT_PROVIDER, DAT_RETURN> {
    if is_tiny(handle) {
        return Err(failure(DAT_INVALID_HANDLE, subtype));
    }
    // SAFETY: a handle starts with a pointer to its provider's table.
    Ok(unsafe { *handle.cast() })
}

pub unsafe fn close(_: Api, ia: DAT_IA_HANDLE, flags: DAT_CLOSE_FLAGS) -> Outcome {
    log::debug!(target: REGISTRY, "dat_ia_close({ia:p}, {flags})");
    // SAFETY: the handle is a provider's, and both APIs have this slot, with this type.
    handles::close(ia, || unsafe {
        let table = table_of(ia, DAT_INVALID_HANDLE_IA)?;
        Ok((*table).ia_close_func.ok_or(NOT_IMPLEMENTED)?(ia, flags))
    })
}

/// OFA's registry swaps its small integers and its providers' pointers here. We hand out the pointers.
pub unsafe fn get_ia_handle(_: Api, ia: DAT_IA_HANDLE, same: *mut DAT_IA_HANDLE) -> Outcome {
    if is_tiny(ia) {
        return Err(failure(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_IA));
    }
    require(!same.is_null(), DAT_INVALID_ARG2)?;
    // SAFETY: the pointer is valid and not null.
    unsafe { same.write_unaligned(ia) };
    Ok(DAT_SUCCESS)
}

/// A capacity of 0 asks for the count, and is an error all the same. Too small a one truncates.
pub unsafe fn list_providers(
    api: Api,
    capacity: DAT_COUNT,
    count: *mut DAT_COUNT,
    list: *mut *mut DAT_PROVIDER_INFO,
) -> Outcome {
    require(capacity >= 0, DAT_INVALID_ARG1)?;
    require(!count.is_null(), DAT_INVALID_ARG2)?;
    static HAS_COUNTED: AtomicBool = AtomicBool::new(false);
    let has_counted = HAS_COUNTED.fetch_or(capacity == 0, Relaxed) || capacity == 0;
    explain_unlisted_adapter(api);
    let listed = listing::list(api, (!has_counted).then_some(capacity as usize));
    if capacity == 0 {
        // SAFETY: the pointer is valid and not null.
        unsafe { count.write_unaligned(listed.len() as DAT_COUNT) };
        return Err(failure(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1));
    }
    require(!list.is_null(), DAT_INVALID_ARG3)?;
    // SAFETY: the list holds `capacity` pointers.
    let slots = unsafe { std::slice::from_raw_parts(list, listed.len().min(capacity as usize)) };
    require(slots.iter().all(|slot| !slot.is_null()), DAT_INVALID_ARG3)?;
    // SAFETY: these pointers are valid and not null.
    unsafe {
        for (slot, key) in slots.iter().zip(listed) {
            slot.write_unaligned(key.to_info());
        }
        count.write_unaligned(slots.len() as DAT_COUNT);
    }
    Ok(DAT_SUCCESS)
}

unsafe fn read_key<Table>(
    table: *const Table,
    info: *const DAT_PROVIDER_INFO,
) -> Result<Key, DAT_RETURN> {
    require(!table.is_null(), DAT_INVALID_ARG1)?;
    require(!info.is_null(), DAT_INVALID_ARG2)?;
    // SAFETY: the pointer is valid and not null.
    Ok(Key::from_info(unsafe { &*info }))
}

pub unsafe fn add_provider<Table>(
    api: Api,
    table: *const Table,
    info: *const DAT_PROVIDER_INFO,
) -> Outcome {
    // SAFETY: `read_key` refuses nulls. 1.2's table is a prefix of 2.0's, without the last slot.
    let registration = unsafe {
        let (key, table) = (read_key(table, info)?, table.cast::<DAT_PROVIDER>());
        let is_full_table = api == Api::Dat2 && key.version.major == DAT_VERSION_MAJOR;
        Registered {
            key,
            open: (*table).ia_open_func,
            extension: if is_full_table {
                (*table).handle_extendedop_func
            } else {
                None
            },
        }
    };
    foreign::register(registration).map(|()| DAT_SUCCESS)
}

pub unsafe fn remove_provider<Table>(
    _: Api,
    table: *const Table,
    info: *const DAT_PROVIDER_INFO,
) -> Outcome {
    // SAFETY: both pointers are null or valid.
    foreign::unregister(&unsafe { read_key(table, info) }?).map(|()| DAT_SUCCESS)
}

/// Always leaves printable strings, since callers seldom look at what this returns.
pub unsafe fn strerror(
    api: Api,
    status: DAT_RETURN,
    major: *mut *const c_char,
    minor: *mut *const c_char,
) -> Outcome {
    require(!major.is_null(), DAT_INVALID_ARG2)?;
    let (kind, subtype) = status_names(api, status);
    // SAFETY: both pointers are valid unless null, and the names are static.
    unsafe {
        major.write_unaligned(kind.unwrap_or(c"unknown error").as_ptr());
        if !minor.is_null() {
            minor.write_unaligned(subtype.unwrap_or(c"unknown minor error").as_ptr());
        }
    }
    require(
        kind.is_some() && (subtype.is_some() || minor.is_null()),
        DAT_INVALID_ARG1,
    )?;
    Ok(DAT_SUCCESS)
}

/// Our adapters never fail over to another. Other providers tell only through an open adapter.
pub unsafe fn providers_related(
    first: DAT_NAME_PTR,
    second: DAT_NAME_PTR,
    relationship: *mut DAT_HA_RELATIONSHIP,
) -> Outcome {
    // SAFETY: each name is null or a C string.
    let names = unsafe {
        [
            read_name(first, DAT_INVALID_ARG1)?,
            read_name(second, DAT_INVALID_ARG2)?,
        ]
    };
    require(!relationship.is_null(), DAT_INVALID_ARG3)?;
    let mut answer = DAT_HA_UNKNOWN;
    for name in names {
        let entry = crate::registry::find(&crate::registry::substitute::serving(&name));
        let is_registered = || Lease::of_registered(|key| key.name == name).is_some();
        match entry.map(|entry| entry.server()) {
            Some(crate::registry::Server::Ours(_)) => answer = DAT_HA_FALSE,
            None if !is_registered() => {
                return Err(failure(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED));
            }
            _ => {}
        }
    }
    // SAFETY: the pointer is valid and not null.
    unsafe { relationship.write_unaligned(answer) };
    Ok(DAT_SUCCESS)
}
