//! The devices that libibverbs has a driver for.

use super::ibv::*;
use std::{
    ffi::{CStr, c_int},
    io,
    ptr::NonNull,
};

pub const LINK_LAYER_ETHERNET: u8 = 2;

pub struct VerbsDevices {
    list: NonNull<*mut ibv_device>,
    count: usize,
}

impl VerbsDevices {
    /// The way to every other function of libibverbs, so it loads that.
    pub fn list() -> io::Result<Self> {
        load().map_err(io::Error::other)?;
        let mut count = 0;
        // SAFETY: the library is loaded, and `count` is writable.
        let list = NonNull::new(unsafe { ibv_get_device_list(&mut count) });
        Ok(Self {
            list: list.ok_or_else(io::Error::last_os_error)?,
            count: count as usize,
        })
    }

    /// Each device with its name. One that is not open lasts only as long as the list.
    pub fn iter(&self) -> impl Iterator<Item = (*mut ibv_device, String)> {
        // SAFETY: the list holds `count` devices, each with a terminated name.
        (0..self.count).map(|index| unsafe {
            let device = self.list.add(index).read();
            let name = CStr::from_ptr(ibv_get_device_name(device));
            (device, name.to_string_lossy().into_owned())
        })
    }

    /// `false` also for a port that cannot be queried.
    pub fn is_infiniband(&self, name: &str, port_num: u8) -> bool {
        let Some((device, _)) = self.iter().find(|(_, other)| other == name) else {
            return false;
        };
        // SAFETY: the list keeps the device, the query only fills plain data, and the context is ours.
        unsafe {
            let (context, mut port) =
                (ibv_open_device(device), std::mem::zeroed::<ibv_port_attr>());
            if context.is_null() {
                return false;
            }
            let status = ibv_query_port(context, port_num, (&raw mut port).cast());
            ibv_close_device(context);
            status == 0 && port.link_layer != LINK_LAYER_ETHERNET
        }
    }
}

impl Drop for VerbsDevices {
    fn drop(&mut self) {
        // SAFETY: libibverbs made the list, and it is freed once.
        unsafe { ibv_free_device_list(self.list.as_ptr()) };
    }
}

/// Unless libibverbs is absent, or vouches for the kernel.
pub fn may_need_fork_protection() -> bool {
    const IBV_FORK_UNNEEDED: c_int = 2;
    // SAFETY: the query has no preconditions.
    load().is_ok()
        && ibv_is_fork_initialized().is_none_or(|query| unsafe { query() } != IBV_FORK_UNNEEDED)
}
