//! librdmacm's functions. It is loaded when cma needs it, for scm and ucm do without it.

use super::IP_CM;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use once_cell::race::OnceBox;
use rdma_sys::{
    ibv_event_type, ibv_qp_attr, rdma_cm_event, rdma_cm_event_type, rdma_cm_id, rdma_conn_param,
    rdma_event_channel, rdma_port_space,
};
use std::{
    error::Error,
    ffi::{c_char, c_int, c_void},
    mem::ManuallyDrop,
};

static FUNCTIONS: OnceBox<Functions> = OnceBox::new();

/// Must have succeeded before any other function here is called. The error is the loader's.
pub fn load() -> Result<(), String> {
    let loaded = FUNCTIONS.get_or_try_init(|| Functions::find().map(Box::new));
    (loaded.map(drop)).map_err(|error| error.source().unwrap_or(&error).to_string())
}

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        struct Functions {
            $($name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
        }

        impl Functions {
            /// Not by the library's own handle, which would pass over a preloaded function.
            fn find() -> Result<Self, libloading::Error> {
                // SAFETY: the library is never unloaded, and its header gives these types.
                unsafe {
                    Library::open(Some(IP_CM.library), RTLD_NOW | RTLD_GLOBAL)?.into_raw();
                    let everything = ManuallyDrop::new(Library::from_raw(libc::RTLD_DEFAULT));
                    Ok(Self {
                        $($name: *everything.get(stringify!($name))?,)*
                    })
                }
            }
        }

        $(
            /// # Safety
            /// As its manual page says, and `load` has succeeded.
            pub unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
                // SAFETY: the caller's promise.
                unsafe { (FUNCTIONS.get().unwrap_unchecked().$name)($($argument),*) }
            }
        )*
    };
}

type Id = *mut rdma_cm_id;
type Channel = *mut rdma_event_channel;
type Address = *mut libc::sockaddr;

functions! {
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
    fn rdma_init_qp_attr(id: Id, attributes: *mut ibv_qp_attr, mask: *mut c_int) -> c_int;
    fn rdma_connect(id: Id, param: *mut rdma_conn_param) -> c_int;
    fn rdma_accept(id: Id, param: *mut rdma_conn_param) -> c_int;
    fn rdma_establish(id: Id) -> c_int;
    fn rdma_notify(id: Id, event: ibv_event_type) -> c_int;
    fn rdma_reject(id: Id, private_data: *const c_void, length: u8) -> c_int;
    fn rdma_disconnect(id: Id) -> c_int;
}
