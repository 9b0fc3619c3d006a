//! Which wire a verbs adapter takes, and on which port.

use super::fault::{Cause, Fault};
use super::port::{Need, VerbsPort, verbs_port};
use super::{Fabric, interface, interface_of, name, preference, software_address};
use crate::adapter::{Adapter, Wire};
use crate::{rank, settings};

const SCM_INTERFACE: &str = "DAPL_SCM_NETDEV";

/// iWARP has only cma. With no wire named it is cma, and scm on InfiniBand where cma cannot work.
pub fn wired_port(adapter: &Adapter) -> Result<(Wire, VerbsPort), Fault> {
    let (device, port) = (adapter.device.as_deref(), adapter.port);
    let by_cma = || Ok((Wire::Cma, verbs_port(device, port, Need::Cma)?));
    let needs_datagrams = rank::in_job().is_some() && rank::asking_for_datagrams().is_some();
    let wire = match adapter.wire {
        Some(Wire::Cma) | None if needs_datagrams => Wire::Ucm,
        Some(Wire::Cma) => return by_cma(),
        Some(named) => named,
        None => {
            return by_cma().or_else(|fault: Fault| {
                let found =
                    (fault.cause >= Cause::DeviceFileMissing).then(|| native_port(device, port));
                match found {
                    Some(Ok(found)) if is_infiniband(&found) => {
                        Ok((Wire::Scm, with_scm_address(found)?))
                    }
                    _ => Err(fault),
                }
            });
        }
    };
    match native_port(device, port)? {
        found if found.fabric == Fabric::Iwarp => by_cma(),
        found => Ok((wire, with_scm_address(found)?)),
    }
}

/// One with an address goes first, as it would for cma.
fn native_port(device: Option<&str>, port: u8) -> Result<VerbsPort, Fault> {
    match verbs_port(device, port, Need::Address) {
        Err(fault) if fault.cause >= Cause::NoInterface => {
            let mut found = verbs_port(device, port, Need::Link)?;
            let anywhere = || {
                let routes = preference::default_routes();
                preference::best_address(&interface::list()?, &routes, name::own_addresses)
            };
            // `DAPL_INTERFACE` may name the very port that has no address.
            if let Ok((address, _)) = software_address(None).or_else(|_| anywhere()) {
                found.move_to(address);
            }
            Ok(found)
        }
        outcome => outcome,
    }
}

fn with_scm_address(mut found: VerbsPort) -> Result<VerbsPort, Fault> {
    if let Some(name) = settings::text(SCM_INTERFACE) {
        let named = software_address(Some(&name));
        found.move_to(
            named
                .map_err(|fault| fault.because_of(SCM_INTERFACE, &name))?
                .0,
        );
    }
    Ok(found)
}

impl VerbsPort {
    fn move_to(&mut self, address: std::net::SocketAddr) {
        (self.address, self.interface) = (address, interface_of(address.ip()).unwrap_or_default());
    }
}

/// By what verbs says, which is what the wire will go by.
#[cfg(feature = "verbs")]
fn is_infiniband(found: &VerbsPort) -> bool {
    let devices = crate::sys::rdma::VerbsDevices::list();
    devices.is_ok_and(|devices| devices.is_infiniband(&found.device, found.port))
}

#[cfg(not(feature = "verbs"))]
fn is_infiniband(found: &VerbsPort) -> bool {
    found.fabric == Fabric::InfiniBand
}
