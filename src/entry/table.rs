//! The function tables: one for each adapter name, transport and API.

use super::{
    cno, connection, dat1, ep, evd, extension, ia, memory, post, query, service, shim::Pace, srq,
};
use crate::{abi::*, adapter::Api, sync::AppendList, transport::Transport};
use std::{ffi::CString, ptr};

/// Handles point to these for as long as the process lives.
static TABLES: AppendList<Table> = AppendList::new();

struct Table {
    name: CString,
    transport: u32,
    functions: Functions,
}

enum Functions {
    Dat1(Box<v1::DAT_PROVIDER>),
    Dat2(Box<DAT_PROVIDER>),
}

// SAFETY: a table never changes, and its pointers are to functions and to its own name.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

/// The address of the `DAT_PROVIDER`. Debian's registry finds an IA's line by the name in it.
pub fn address<T: Transport>(name: &str, api: Api, open: DAT_IA_OPEN_FUNC) -> usize {
    let name = CString::new(name).unwrap_or_default();
    let suits = |table: &Table| {
        let is_dat1 = matches!(table.functions, Functions::Dat1(_));
        table.name == name && table.transport == T::INDEX && is_dat1 == (api == Api::Dat1)
    };
    let make = || {
        let name = name.clone();
        let traced = log::log_enabled!(target: "api", log::Level::Debug);
        let functions = match api {
            Api::Dat1 => Functions::Dat1(Box::new(dat1_table::<T>(&name, traced, open))),
            Api::Dat2 => Functions::Dat2(Box::new(dat2_table::<T>(&name, traced, open))),
        };
        Table {
            name,
            transport: T::INDEX,
            functions,
        }
    };
    match &TABLES.find_or_add(suits, make).functions {
        Functions::Dat1(functions) => ptr::from_ref(&**functions).expose_provenance(),
        Functions::Dat2(functions) => ptr::from_ref(&**functions).expose_provenance(),
    }
}

macro_rules! pace_of {
    (evd_wait) => {
        Pace::Waits
    };
    (cno_wait) => {
        Pace::Waits
    };
    (evd_dequeue) => {
        Pace::Quick
    };
    (ep_post_send) => {
        Pace::Quick
    };
    (ep_post_recv) => {
        Pace::Quick
    };
    (ep_post_rdma_read) => {
        Pace::Quick
    };
    (ep_post_rdma_write) => {
        Pace::Quick
    };
    (srq_post_recv) => {
        Pace::Quick
    };
    (lmr_create) => {
        Pace::Quick
    };
    (lmr_free) => {
        Pace::Quick
    };
    ($other:ident) => {
        Pace::Slow
    };
}

/// The data path is told which call it is, for it makes its own status.
macro_rules! entry_of {
    ($module:ident::evd_dequeue) => {
        $module::evd_dequeue::<T, Named>
    };
    ($module:ident::ep_post_send) => {
        $module::ep_post_send::<T, Named>
    };
    ($module:ident::ep_post_recv) => {
        $module::ep_post_recv::<T, Named>
    };
    ($module:ident::ep_post_rdma_write) => {
        $module::ep_post_rdma_write::<T, Named>
    };
    ($module:ident::ep_post_rdma_read) => {
        $module::ep_post_rdma_read::<T, Named>
    };
    ($module:ident::srq_post_recv) => {
        $module::srq_post_recv::<T, Named>
    };
    ($module:ident::$function:ident) => {
        $module::$function::<T>
    };
}

/// A table with the entry points that both APIs share, the ones listed, and further plain fields.
macro_rules! table {
    ($table:path, $api:expr, $traced:ident, { $($own:tt)* }, { $($rest:tt)* }) => {
        table!(@all $table, $api, $traced, {
            ia_close_func: ia::ia_close,
            set_consumer_context_func: ia::set_consumer_context,
            get_consumer_context_func: ia::get_consumer_context,
            get_handle_type_func: ia::get_handle_type,
            pz_create_func: ia::pz_create,
            pz_query_func: ia::pz_query,
            pz_free_func: ia::pz_free,
            cno_create_func: cno::cno_create,
            cno_modify_agent_func: cno::cno_modify_agent,
            cno_free_func: cno::cno_free,
            cno_wait_func: cno::cno_wait,
            cr_query_func: connection::cr_query,
            cr_accept_func: connection::cr_accept,
            cr_handoff_func: connection::cr_handoff,
            ep_connect_func: connection::ep_connect,
            ep_dup_connect_func: connection::ep_dup_connect,
            ep_disconnect_func: connection::ep_disconnect,
            evd_create_func: evd::evd_create,
            evd_query_func: evd::evd_query,
            evd_modify_cno_func: evd::evd_modify_cno,
            evd_enable_func: evd::evd_enable,
            evd_disable_func: evd::evd_disable,
            evd_resize_func: evd::evd_resize,
            evd_free_func: evd::evd_free,
            evd_set_unwaitable_func: evd::evd_set_unwaitable,
            evd_clear_unwaitable_func: evd::evd_clear_unwaitable,
            ep_get_status_func: ep::ep_get_status,
            ep_free_func: ep::ep_free,
            ep_reset_func: ep::ep_reset,
            ep_recv_query_func: ep::ep_recv_query,
            ep_set_watermark_func: ep::ep_set_watermark,
            ep_post_send_func: post::ep_post_send,
            ep_post_recv_func: post::ep_post_recv,
            ep_post_rdma_read_func: post::ep_post_rdma_read,
            ep_post_rdma_write_func: post::ep_post_rdma_write,
            srq_post_recv_func: post::srq_post_recv,
            lmr_free_func: memory::lmr_free,
            rmr_create_func: memory::rmr_create,
            rmr_free_func: memory::rmr_free,
            psp_create_func: service::psp_create,
            psp_create_any_func: service::psp_create_any,
            psp_query_func: service::psp_query,
            psp_free_func: service::psp_free,
            rsp_create_func: service::rsp_create,
            rsp_query_func: service::rsp_query,
            rsp_free_func: service::rsp_free,
            srq_create_func: srq::srq_create,
            srq_free_func: srq::srq_free,
            srq_resize_func: srq::srq_resize,
            srq_set_lw_func: srq::srq_set_lw,
            $($own)*
        }, { $($rest)* })
    };
    (@all $table:path, $api:expr, $traced:ident,
        { $($field:ident: $module:ident::$function:ident,)* }, { $($rest:tt)* }) => {{
        use $table as Provider;
        Provider {
            $($field: {
                struct Named;
                impl super::shim::Call for Named {
                    const NAME: &'static str = concat!("dat_", stringify!($function));
                    const API: Api = $api;
                    const PACE: Pace = pace_of!($function);
                }
                Some(super::shim::EntryPoint::for_c::<Named>(entry_of!($module::$function), $traced))
            },)*
            $($rest)*
        }
    }};
}

fn dat2_table<T: Transport>(name: &CString, traced: bool, open: DAT_IA_OPEN_FUNC) -> DAT_PROVIDER {
    table!(DAT_PROVIDER, Api::Dat2, traced, {
        ia_query_func: query::ia_query,
        ia_ha_related_func: ia::ia_ha_related,
        cno_query_func: cno::cno_query,
        cno_fd_create_func: cno::cno_fd_create,
        cno_trigger_func: cno::cno_trigger,
        cr_reject_func: connection::cr_reject,
        ep_common_connect_func: connection::ep_common_connect,
        evd_wait_func: evd::evd_wait,
        evd_post_se_func: evd::evd_post_se,
        evd_dequeue_func: evd::evd_dequeue,
        ep_create_func: ep::ep_create,
        ep_create_with_srq_func: ep::ep_create_with_srq,
        ep_query_func: ep::ep_query,
        ep_modify_func: ep::ep_modify,
        ep_post_send_with_invalidate_func: post::ep_post_send_with_invalidate,
        ep_post_rdma_read_to_rmr_func: post::ep_post_rdma_read_to_rmr,
        srq_query_func: srq::srq_query,
        lmr_create_func: memory::lmr_create,
        lmr_query_func: memory::lmr_query,
        lmr_sync_rdma_read_func: memory::lmr_sync,
        lmr_sync_rdma_write_func: memory::lmr_sync,
        rmr_create_for_ep_func: memory::rmr_create_for_ep,
        rmr_query_func: memory::rmr_query,
        rmr_bind_func: memory::rmr_bind,
        csp_create_func: service::csp_create,
        csp_query_func: service::csp_query,
        csp_free_func: service::csp_free,
    }, {
        device_name: name.as_ptr(),
        extension: extension::dispatcher::<T>(),
        ia_open_func: open,
        handle_extendedop_func: Some(extension::daplrs_extended_op),
    })
}

fn dat1_table<T: Transport>(
    name: &CString,
    traced: bool,
    open: DAT_IA_OPEN_FUNC,
) -> v1::DAT_PROVIDER {
    table!(v1::DAT_PROVIDER, Api::Dat1, traced, {
        ia_query_func: dat1::ia_query,
        cno_query_func: dat1::cno_query,
        cr_reject_func: dat1::cr_reject,
        evd_wait_func: dat1::evd_wait,
        evd_post_se_func: dat1::evd_post_se,
        evd_dequeue_func: dat1::evd_dequeue,
        ep_create_func: dat1::ep_create,
        ep_create_with_srq_func: dat1::ep_create_with_srq,
        ep_query_func: dat1::ep_query,
        ep_modify_func: dat1::ep_modify,
        srq_query_func: dat1::srq_query,
        lmr_create_func: dat1::lmr_create,
        lmr_query_func: dat1::lmr_query,
        lmr_sync_rdma_read_func: dat1::lmr_sync,
        lmr_sync_rdma_write_func: dat1::lmr_sync,
        rmr_query_func: dat1::rmr_query,
        rmr_bind_func: dat1::rmr_bind,
    }, {
        device_name: name.as_ptr(),
        extension: ptr::null_mut(),
        ia_open_func: open,
    })
}
