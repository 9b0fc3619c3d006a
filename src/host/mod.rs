//! What this machine has: interfaces, RDMA devices and limits, and why one cannot be used.
//!
//! A [`Fault`] from here is the message of both `dat_ia_open` and `dapl doctor`.

mod access;
mod bounded;
mod device;
mod fault;
mod fitness;
mod gid;
mod interface;
mod name;
mod port;
mod port_range;
mod preference;
#[cfg(test)]
mod tests;
mod wire;

use std::net::{IpAddr, SocketAddr};

pub use device::{Device, Fabric, Port, PortState, device_names};
pub use fault::{Cause, Fault};
pub use fitness::{Automatic, Flaw, Unfit, automatic, caution, transport_of};
pub use gid::best_gid_index;
pub use port::VerbsPort;
pub use port_range::PortRange;
pub use preference::Reason;
pub use wire::wired_port;

use crate::adapter::{Adapter, TransportKind, Wire};
use interface::Interface;
use name::Named;

/// Picks the interface of the adapters that name none.
pub const INTERFACE_VARIABLE: &str = "DAPL_INTERFACE";

fn interface_variable() -> Option<String> {
    crate::settings::text(INTERFACE_VARIABLE)
}

/// What to set where `device`'s interface may be the wrong one.
pub fn interface_remedy(device: Option<&str>) -> String {
    let shared = "a network that every host shares";
    match (device, interface_variable()) {
        (Some(device), _) => format!("check that the adapter's DEVICE, {device}, is on {shared}"),
        (None, Some(value)) => format!("check that {INTERFACE_VARIABLE}={value} is {shared}"),
        (None, None) => format!("set {INTERFACE_VARIABLE} to {shared}"),
    }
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
pub fn software_address(device: Option<&str>) -> Result<(SocketAddr, Reason), Fault> {
    let interfaces = interface::list()?;
    let first_of = |named: Vec<Named>| {
        fault::first_usable(named.into_iter().map(|named| match named {
            Named::Interface(interface) => interface.usable_address(),
            Named::Address(interface, address) => interface.require_up().map(|()| address),
            Named::Device(device) => port::address_of_device(device, &interfaces),
        }))
    };
    with_default_name(device, |name| {
        if let Some(name) = name {
            // Without sysfs there is no RDMA device to name, and the software transports still work.
            let devices = device_names().unwrap_or_default();
            let named = name::resolve(name, &interfaces, &devices)?;
            return Ok((first_of(named)?, Reason::Named));
        }
        if let Ok(address) = first_of(preference::of_launcher(&interfaces)) {
            return Ok((address, Reason::Launcher));
        }
        let routes = preference::default_routes();
        preference::best_address(&interfaces, &routes, name::own_addresses)
    })
}

/// Where an open of an adapter would put it.
pub struct Placement {
    pub transport: TransportKind,
    /// On verbs.
    pub wire: Option<Wire>,
    /// The interface, with the port of a verbs device.
    pub place: String,
    pub address: SocketAddr,
    /// On verbs, the device and the number of its port.
    pub port: Option<(String, u8)>,
    /// Why a software transport takes that interface.
    pub reason: Option<Reason>,
}

pub fn placement(adapter: &Adapter) -> Result<Placement, Fault> {
    let transport = transport_of(adapter);
    if transport != TransportKind::Verbs {
        let (address, reason) = software_address(adapter.device.as_deref())?;
        return Ok(Placement {
            transport,
            wire: None,
            place: interface_of(address.ip()).unwrap_or_default(),
            address,
            port: None,
            reason: Some(reason),
        });
    }
    let (wire, found) = wired_port(adapter)?;
    let (device, port, interface) = (found.device, found.port, found.interface);
    Ok(Placement {
        transport,
        wire: Some(wire),
        place: match wire {
            Wire::Cma => format!("{device} port {port} on {interface}"),
            Wire::Scm => format!("{device} port {port}, by scm on {interface}"),
            Wire::Ucm => format!("{device} port {port}, by ucm"),
        },
        address: found.address,
        port: Some((device, port)),
        reason: None,
    })
}

/// Whether nothing here could serve verbs on `device`. One that is present but broken is not absent.
pub fn lacks_device(device: &str) -> bool {
    let is_unknown = |devices: &[String]| {
        let named =
            interface::list().and_then(|all| name::resolve(device, &all, devices).map(drop));
        named.is_err_and(|fault| fault.cause == Cause::NotFound)
    };
    !has_rdma_device() || device_names().is_ok_and(|devices| is_unknown(&devices))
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

/// Those of every interface, as text.
pub fn own_addresses() -> impl Iterator<Item = String> {
    let interfaces = interface::list().unwrap_or_default().into_iter();
    interfaces
        .flat_map(|it| it.addresses)
        .map(|it| it.ip().to_string())
}
