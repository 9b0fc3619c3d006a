//! librdmacm's functions. It is loaded when cma needs it, for scm and ucm do without it.

use super::{IP_CM, loading::functions};
use rdma_sys::{
    ibv_event_type, ibv_qp_attr, rdma_cm_event, rdma_cm_event_type, rdma_cm_id, rdma_conn_param,
    rdma_event_channel, rdma_port_space,
};
use std::ffi::{c_char, c_int, c_void};

type Id = *mut rdma_cm_id;
type Channel = *mut rdma_event_channel;
type Address = *mut libc::sockaddr;

functions! {
    from IP_CM;
    fn rdma_create_event_channel() -> Channel;
    fn rdma_destroy_event_channel(channel: Channel);
    fn rdma_get_cm_event(channel: Channel, event: *mut *mut rdma_cm_event) -> c_int;
    fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int;
    fn rdma_event_str(kind: rdma_cm_event_type::Type) -> *const c_char;
    fn rdma_create_id(channel: Channel, id: *mut Id, context: *mut c_void, space: rdma_port_space::Type) -> c_int;
    fn rdma_destroy_id(id: Id) -> c_int;
    fn rdma_get_src_port(id: Id) -> u16;
    fn rdma_bind_addr(id: Id, address: Address) -> c_int;
    fn rdma_listen(id: Id, backlog: c_int) -> c_int;
    fn rdma_set_option(id: Id, level: c_int, name: c_int, value: *mut c_void, length: usize) -> c_int;
    fn rdma_resolve_addr(id: Id, source: Address, peer: Address, timeout_ms: c_int) -> c_int;
    fn rdma_resolve_route(id: Id, timeout_ms: c_int) -> c_int;
    fn rdma_connect(id: Id, param: *mut rdma_conn_param) -> c_int;
    fn rdma_accept(id: Id, param: *mut rdma_conn_param) -> c_int;
    fn rdma_notify(id: Id, event: ibv_event_type) -> c_int;
    fn rdma_reject(id: Id, private_data: *const c_void, length: u8) -> c_int;
    fn rdma_disconnect(id: Id) -> c_int;
    /// From rdma-core 23, as is the next.
    optional fn rdma_init_qp_attr(Id, *mut ibv_qp_attr, *mut c_int) -> c_int;
    optional fn rdma_establish(Id) -> c_int;
}
