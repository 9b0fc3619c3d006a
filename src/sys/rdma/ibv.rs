//! libibverbs: `rdma_sys`, with each exported function that we call replaced by one that is loaded.
//! Any other fails to link.

use super::{VERBS, loading::functions};
pub use rdma_sys::*;
use std::ffi::{c_char, c_int, c_uint, c_void};

type Context = *mut ibv_context;
type Pd = *mut ibv_pd;
type Cq = *mut ibv_cq;
type Qp = *mut ibv_qp;
type Channel = *mut ibv_comp_channel;

functions! {
    from VERBS;
    fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device;
    fn ibv_free_device_list(list: *mut *mut ibv_device);
    fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char;
    fn ibv_open_device(device: *mut ibv_device) -> Context;
    fn ibv_close_device(context: Context) -> c_int;
    fn ibv_get_async_event(context: Context, event: *mut ibv_async_event) -> c_int;
    fn ibv_ack_async_event(event: *mut ibv_async_event);
    fn ibv_query_device(context: Context, attributes: *mut ibv_device_attr) -> c_int;
    fn ibv_query_port(context: Context, port_num: u8, attributes: *mut _compat_ibv_port_attr) -> c_int;
    fn ibv_query_gid(context: Context, port_num: u8, index: c_int, gid: *mut ibv_gid) -> c_int;
    fn ibv_query_pkey(context: Context, port_num: u8, index: c_int, pkey: *mut u16) -> c_int;
    fn ibv_alloc_pd(context: Context) -> Pd;
    fn ibv_dealloc_pd(pd: Pd) -> c_int;
    fn ibv_reg_mr(pd: Pd, start: *mut c_void, length: usize, access: c_int) -> *mut ibv_mr;
    fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int;
    fn ibv_create_comp_channel(context: Context) -> Channel;
    fn ibv_destroy_comp_channel(channel: Channel) -> c_int;
    fn ibv_create_cq(context: Context, entries: c_int, owner: *mut c_void, channel: Channel, vector: c_int) -> Cq;
    fn ibv_resize_cq(cq: Cq, entries: c_int) -> c_int;
    fn ibv_destroy_cq(cq: Cq) -> c_int;
    fn ibv_get_cq_event(channel: Channel, cq: *mut Cq, owner: *mut *mut c_void) -> c_int;
    fn ibv_ack_cq_events(cq: Cq, count: c_uint);
    fn ibv_create_srq(pd: Pd, attributes: *mut ibv_srq_init_attr) -> *mut ibv_srq;
    fn ibv_modify_srq(srq: *mut ibv_srq, attributes: *mut ibv_srq_attr, mask: c_int) -> c_int;
    fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int;
    fn ibv_create_qp(pd: Pd, attributes: *mut ibv_qp_init_attr) -> Qp;
    fn ibv_modify_qp(qp: Qp, attributes: *mut ibv_qp_attr, mask: c_int) -> c_int;
    fn ibv_query_qp(qp: Qp, attributes: *mut ibv_qp_attr, mask: c_int, initial: *mut ibv_qp_init_attr) -> c_int;
    fn ibv_destroy_qp(qp: Qp) -> c_int;
    fn ibv_create_ah(pd: Pd, attributes: *mut ibv_ah_attr) -> *mut ibv_ah;
    fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int;
    /// From libibverbs 1.2.1, which also brought today's windows and invalidation.
    optional fn ibv_rereg_mr(*mut ibv_mr, c_int, Pd, *mut c_void, usize, c_int) -> c_int;
    /// From rdma-core 25.
    optional fn ibv_reg_mr_iova(Pd, *mut c_void, usize, u64, c_int) -> *mut ibv_mr;
    /// From rdma-core 35.
    optional fn ibv_is_fork_initialized() -> c_int;
}
