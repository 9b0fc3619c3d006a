//! Where `variadic.c` brings every extended operation, one of which opens an adapter.

use super::{
    extension::{VaList, operate},
    open::{open_by_name, open_query},
};
use crate::{abi::*, adapter::Api};
use std::ffi::c_void;

/// # Safety
/// Only for `variadic.c`, called through one of our tables.
#[unsafe(no_mangle)]
unsafe extern "C" fn daplrs_extension(
    handle: DAT_HANDLE,
    op: DAT_EXTENDED_OP,
    arguments: *mut c_void,
) -> DAT_RETURN {
    let mut rest = VaList(arguments);
    if op as DAT_IB_OP != DAT_IB_OPEN_QUERY_OP {
        // SAFETY: the caller's promise.
        return unsafe { operate(handle, op, rest) };
    }
    let (opened, ia_mask, ia_attr) = (rest.pointer(), rest.word(), rest.pointer());
    let (provider_mask, provider_attr) = (rest.word(), rest.pointer());
    // SAFETY: for this operation a registry passes the adapter's name as the handle.
    unsafe {
        open_by_name(handle.cast(), Api::Dat2, |adapter| {
            open_query(
                adapter,
                opened,
                ia_mask,
                ia_attr,
                provider_mask,
                provider_attr,
            )
        })
    }
}
