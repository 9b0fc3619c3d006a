//! What this machine has: interfaces, RDMA devices and limits, and why one cannot be used.
//!
//! A [`Fault`] from here is the message of both `dat_ia_open` and `dapl doctor`.

mod access;
mod bounded;
mod device;
mod fault;
mod fitness;
mod interface;
mod name;
mod port;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};

pub use device::{Device, Fabric, Port, PortState, device_names};
pub use fault::{Cause, Fault};
pub use fitness::{Automatic, Flaw, Unfit, automatic, caution, transport_of};
pub use port::{VerbsPort, verbs_port};

use interface::Interface;
use name::Named;

/// Picks the interface of the adapters that name none.
pub const INTERFACE_VARIABLE: &str = "DAPL_INTERFACE";

fn interface_variable() -> Option<String> {
    let value = std::env::var_os(INTERFACE_VARIABLE).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

/// Runs `find` on the given name, or else on the one in [`INTERFACE_VARIABLE`].
fn with_default_name<T>(
    name: Option<&str>,
    find: impl FnOnce(Option<&str>) -> Result<T, Fault>,
) -> Result<T, Fault> {
    match interface_variable() {
        Some(value) if name.is_none() => {
            find(Some(&value)).map_err(|fault| fault.because_of(INTERFACE_VARIABLE, &value))
        }
        _ => find(name),
    }
}

/// The address, with port 0, on which the software transports listen.
///
/// With no `device` it is that of [`INTERFACE_VARIABLE`], else of the best interface.
pub fn software_address(device: Option<&str>) -> Result<SocketAddr, Fault> {
    let interfaces = interface::list()?;
    with_default_name(device, |name| {
        let Some(name) = name else {
            return interface::best_address(&interfaces, &interface::default_routes());
        };
        // Without sysfs there is no RDMA device to name, and the software transports still work.
        let devices = device_names().unwrap_or_default();
        match name::resolve(name, &interfaces, &devices)? {
            Named::Interface(interface) => interface.usable_address(),
            Named::Address(interface, address) => interface.require_up().map(|()| address),
            Named::Device(device) => port::address_of_device(device, &interfaces),
        }
    })
}

/// Whether the kernel has an RDMA device, usable or not.
pub fn has_rdma_device() -> bool {
    device_names().map_or_else(|_| device::class_exists(), |names| !names.is_empty())
}

/// The soft `ulimit -l` in bytes, or `None` if there is no limit.
pub fn locked_memory_limit() -> Option<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: libc::RLIM_INFINITY,
    };
    // `prlimit` gives the true limit where a preloaded `getrlimit` hides it from Intel MPI.
    // SAFETY: `limit` is writable, and a null new limit changes nothing.
    unsafe { libc::prlimit(0, libc::RLIMIT_MEMLOCK, std::ptr::null(), &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// Not by `if_nametoindex`, which for root runs `modprobe` on each name that is absent.
pub fn has_interface(name: &str) -> bool {
    interface::list().is_ok_and(|all| all.iter().any(|interface| interface.name == name))
}

/// The name of the interface that holds `address`.
pub fn interface_of(address: IpAddr) -> Option<String> {
    let interfaces = interface::list().ok()?;
    Interface::holding(&interfaces, address).map(|(interface, _)| interface.name.clone())
}
