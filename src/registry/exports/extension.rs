//! What `dat_extension_op` does once `extension.c` has begun its argument list.

use super::calls::{NOT_IMPLEMENTED, Outcome, guard, note_open, read_name, require, table_of};
use crate::abi::*;
use crate::adapter::{Adapter, Api};
use crate::messages::REGISTRY;
use crate::registry::foreign::Key;
use crate::registry::handles;
use crate::registry::open::{Served, resolve};

/// `struct query` in `extension.c`.
#[repr(C)]
struct Query {
    ia: *mut DAT_HANDLE,
    ia_mask: DAT_IA_ATTR_MASK,
    ia_attr: *mut DAT_IA_ATTR,
    provider_mask: DAT_PROVIDER_ATTR_MASK,
    provider_attr: *mut DAT_PROVIDER_ATTR,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dapl_registry_extension(
    handle: DAT_HANDLE,
    op: DAT_EXTENDED_OP,
    args: va_list,
) -> DAT_RETURN {
    // SAFETY: the handle is a provider's, and the arguments are those of `op`.
    let call = || unsafe {
        match table_of(handle, DAT_INVALID_HANDLE1).map(|table| (*table).handle_extendedop_func) {
            Ok(Some(extension)) => extension(handle, op, args),
            Ok(None) => NOT_IMPLEMENTED,
            Err(status) => status,
        }
    };
    if op == DAT_IB_CLOSE_QUERY_OP as DAT_EXTENDED_OP {
        std::hint::cold_path();
        return guard(Api::Dat2, || handles::close(handle, || Ok(call())));
    }
    call()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dapl_registry_open_query(
    name: DAT_NAME_PTR,
    query: &Query,
    args: va_list,
) -> DAT_RETURN {
    guard(Api::Dat2, || {
        let wanted = Key {
            // SAFETY: the name is null or a C string.
            name: unsafe { read_name(name, DAT_INVALID_ARG1) }?,
            version: Api::Dat2.into(),
            thread_safe: false,
        };
        log::debug!(target: REGISTRY, "dat_ib_open_query({})", wanted.name);
        require(!query.ia.is_null(), DAT_INVALID_ARG2)?;
        let served = resolve(Api::Dat2, &wanted);
        let served =
            served.map_err(|refusal| refusal.report("dat_ib_open_query", &wanted.name, true))?;
        // SAFETY: the query's pointers are the caller's, and a lease keeps its function loaded.
        // For this operation a provider takes the name as the handle.
        unsafe {
            let status = match &served {
                Served::Ours(adapter) => query_ours(adapter, query)?,
                Served::Foreign(lease) => {
                    let provider = lease.registration();
                    let extension = provider.extension.ok_or(NOT_IMPLEMENTED)?;
                    provider.with_name((&wanted.name, name), |name| {
                        extension(name.cast(), DAT_IB_OPEN_QUERY_OP as DAT_EXTENDED_OP, args)
                    })
                }
            };
            Ok(note_open(served, status, query.ia))
        }
    })
}

unsafe fn query_ours(adapter: &Adapter, query: &Query) -> Outcome {
    let &Query {
        ia,
        ia_mask,
        ia_attr,
        provider_mask,
        provider_attr,
    } = query;
    // SAFETY: the pointers are the caller's, null or valid.
    Ok(unsafe {
        crate::entry::open_query(adapter, ia, ia_mask, ia_attr, provider_mask, provider_attr)
    })
}
