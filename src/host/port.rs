//! Finds the RDMA port and IP address that an adapter's DEVICE and PORT stand for.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::device::{Device, Fabric, Port, PortState, Scan, device_names};
use super::fault::{Cause, Fault, closest, first_usable, listed};
use super::interface::{self, Interface};
use super::name::{self, Named};
use super::{access, fitness, preference, with_default_name};

/// How long a passing fault is given to clear.
const RETRY_FOR: Duration = Duration::from_secs(3);
const RETRY_EVERY: Duration = Duration::from_millis(100);
/// After one wait in vain, opens fail at once for this long: MPI tries many entries of one port.
const NO_RETRY_FOR: Duration = Duration::from_secs(30);

static WAITED_IN_VAIN: Mutex<Option<Instant>> = Mutex::new(None);

/// A port that is ready to connect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerbsPort {
    pub device: String,
    pub port: u8,
    pub fabric: Fabric,
    /// That of `address`, which for scm and ucm need not be the port's own.
    pub interface: String,
    /// Has port 0.
    pub address: SocketAddr,
}

/// What a port must have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// An IP address, and the kernel's connection manager.
    Cma,
    Address,
    /// With no address of its own, it is given loopback's.
    Link,
}

/// The usable port that `device` names, or with no name the first of this host.
///
/// `port` counts only for the name of a verbs device, where 0 takes the first usable one.
pub(super) fn verbs_port(device: Option<&str>, port: u8, need: Need) -> Result<VerbsPort, Fault> {
    if device_names()?.is_empty() {
        return Err(Fault::new(
            Cause::NoDevice,
            "this host has no RDMA device (none in /sys/class/infiniband)",
            "load the card's kernel driver, or use the adapter dapl-shm or dapl-tcp, which need none",
        ));
    }
    with_default_name(device, |name| {
        // The quick scan can miss a GID, so only the whole one may refuse for want of one.
        retrying(|| match find(name, port, need, Scan::UpToFirstGap) {
            Err(Fault {
                cause: Cause::NotRdma | Cause::NoInterface | Cause::NoAddress | Cause::NoGid,
                ..
            }) => find(name, port, need, Scan::Whole),
            result => result,
        })
    })
}

/// Polls, because sysfs announces no change of a port.
fn retrying<T>(attempt: impl Fn() -> Result<T, Fault>) -> Result<T, Fault> {
    let in_vain = || {
        WAITED_IN_VAIN
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    };
    let start = Instant::now();
    loop {
        let fault = match attempt() {
            Err(fault) if fault.cause.may_pass() => fault,
            result => return result,
        };
        if in_vain().is_some_and(|then| then.elapsed() < NO_RETRY_FOR) {
            return Err(fault);
        }
        if start.elapsed() >= RETRY_FOR {
            *in_vain() = Some(Instant::now());
            return Err(fault);
        }
        thread::sleep(RETRY_EVERY);
    }
}

fn find(name: Option<&str>, port: u8, need: Need, scan: Scan) -> Result<VerbsPort, Fault> {
    let (interfaces, names) = (interface::list()?, device_names()?);
    let on = |named: Option<&Named>| {
        let devices = fitness::by_fitness(&names, name.is_some())
            .into_iter()
            .filter(|name| !matches!(named, Some(Named::Device(wanted)) if wanted != name))
            .map(|name| Device::query_with(name, scan));
        let accessible = match need {
            Need::Cma => access::check_for_cma,
            Need::Address | Need::Link => access::check,
        };
        choose((named, port), need, &interfaces, devices, accessible)
    };
    if let Some(name) = name {
        let named = name::resolve(name, &interfaces, &names)?;
        return first_usable(named.iter().map(|named| on(Some(named))));
    }
    // A launcher often runs on plain Ethernet, beside the fabric.
    let preferred = preference::of_launcher(&interfaces);
    first_usable(preferred.iter().map(|named| on(Some(named)))).or_else(|_| on(None))
}

/// The first usable port, or the fault of the one that came closest. Reads no further than it must.
pub(super) fn choose(
    (named, number): (Option<&Named>, u8),
    need: Need,
    interfaces: &[Interface],
    devices: impl Iterator<Item = Result<Device, Fault>>,
    accessible: impl Fn(&Device) -> Result<(), Fault>,
) -> Result<VerbsPort, Fault> {
    let (interface, address) = match named {
        Some(Named::Interface(interface)) => (Some(*interface), None),
        Some(Named::Address(interface, address)) => (Some(*interface), Some(*address)),
        _ => (None, None),
    };
    let wanted = |port: &&Port| match (interface, named) {
        (Some(interface), _) => port.carries(interface),
        (None, Some(_)) => number == 0 || port.number == number,
        (None, None) => true,
    };
    let interfaces = interface.map_or(interfaces, std::slice::from_ref);

    let (mut faults, mut present) = (Vec::new(), Vec::new());
    for device in devices {
        let Ok(device) = device.map_err(|fault| faults.push(fault)) else {
            continue;
        };
        for port in device.ports.iter().filter(wanted) {
            let ready = |()| ready(&device, port, need, interfaces, address);
            match accessible(&device).and_then(ready) {
                Ok(found) => return Ok(found),
                Err(fault) => faults.push(fault),
            }
        }
        present.extend(device.ports.iter().map(|port| match port.links.first() {
            Some(link) => format!("{} port {} on {link}", device.name, port.number),
            None => format!("{} port {}", device.name, port.number),
        }));
    }
    Err(closest(faults).unwrap_or_else(|| {
        let (cause, problem) = match (interface, named) {
            (Some(interface), _) => (
                Cause::NotRdma,
                format!("no RDMA device serves interface {interface}"),
            ),
            (_, Some(Named::Device(name))) => {
                (Cause::NotFound, format!("{name} has no port {number}"))
            }
            _ => (Cause::NotFound, "no RDMA device has a port".to_owned()),
        };
        let remedy = format!("name one that is present: {}", listed(present));
        Fault::new(cause, problem, remedy)
    }))
}

impl Port {
    fn carries(&self, interface: &Interface) -> bool {
        let named = self.links.iter().any(|link| link == interface.link());
        // Kernels before 4.5 name no link for a GID, but a RoCE GID is an address of its link.
        let by_gid = |address: &SocketAddr| self.fabric == Fabric::Roce && self.has_gid(address);
        named || interface.address().as_ref().is_some_and(by_gid)
    }

    fn has_gid(&self, address: &SocketAddr) -> bool {
        match (self.fabric, address.ip()) {
            (Fabric::Iwarp, _) => true,
            (Fabric::InfiniBand, _) => !self.gids.is_empty(),
            (Fabric::Roce, IpAddr::V4(ip)) => self.gids.contains(&ip.to_ipv6_mapped()),
            (Fabric::Roce, IpAddr::V6(ip)) => self.gids.contains(&ip),
        }
    }
}

fn ready(
    device: &Device,
    port: &Port,
    need: Need,
    interfaces: &[Interface],
    address: Option<SocketAddr>,
) -> Result<VerbsPort, Fault> {
    let title = format!("port {} of {}", port.number, device.name);
    check_state(&title, port)?;
    if port.fabric == Fabric::InfiniBand && port.gids.is_empty() {
        let remedy = "check the subnet manager with `sminfo`, and the driver with `dmesg`";
        return Err(Fault::new(Cause::NoGid, title + " has no GID", remedy));
    }
    let at = |interface: &str, address| VerbsPort {
        device: device.name.clone(),
        port: port.number,
        fabric: port.fabric,
        interface: interface.to_owned(),
        address,
    };
    if need == Need::Link {
        return Ok(at("lo", (Ipv4Addr::LOCALHOST, 0).into()));
    }
    let (mut faults, mut usable) = (Vec::new(), Vec::new());
    for interface in interfaces.iter().filter(|each| port.carries(each)) {
        let address = match address {
            Some(address) => interface.require_up().map(|()| address),
            None => interface.usable_address(),
        };
        match address {
            Ok(address) if port.has_gid(&address) => usable.push(at(&interface.name, address)),
            Ok(address) => faults.push(Fault::new(
                Cause::NoGid,
                format!(
                    "{title} has no GID for {} on {}",
                    address.ip(),
                    interface.name
                ),
                "add the address again, or remove unused ones if the port's GID table is full",
            )),
            Err(fault) => faults.push(fault),
        }
    }
    let best = usable
        .into_iter()
        .min_by_key(|found| found.address.is_ipv6());
    best.ok_or_else(|| closest(faults).unwrap_or_else(|| no_interface(&title, port)))
}

fn check_state(title: &str, port: &Port) -> Result<(), Fault> {
    let unmanaged = |state| {
        Fault::new(
            Cause::NoSubnetManager,
            format!("{title} has a link, but no subnet manager has made it active (state {state})"),
            "start one on the fabric, such as opensm, and check it with `sminfo`",
        )
    };
    let down = || {
        let remedy = match (port.fabric, port.links.first()) {
            (Fabric::InfiniBand, _) if port.physical_state == "Disabled" => {
                "enable it with `ibportstate`, here and on the switch".to_owned()
            }
            (Fabric::InfiniBand, _) | (_, None) => "check its cable and switch port".to_owned(),
            (_, Some(link)) => format!("run `ip link set {link} up`, and check its cable"),
        };
        let problem = format!("{title} is down (physical state {})", port.physical_state);
        Fault::new(Cause::PortDown, problem, remedy)
    };
    match (port.state, port.fabric) {
        (PortState::Active, _) => Ok(()),
        (PortState::Init, Fabric::InfiniBand) => Err(unmanaged("INIT")),
        (PortState::Armed, Fabric::InfiniBand) => Err(unmanaged("ARMED")),
        _ => Err(down()),
    }
}

fn no_interface(title: &str, port: &Port) -> Fault {
    let remedy = match port.fabric {
        Fabric::InfiniBand => {
            "run `modprobe ib_ipoib` and give the new interface an IP address, or use scm or ucm"
        }
        _ => "load its Ethernet driver, or give the container the host's network",
    };
    let problem = format!("{title} has no network interface here, and cma connects by IP address");
    Fault::new(Cause::NoInterface, problem, remedy)
}

/// The address of a verbs device, for a software transport that was given its name.
pub(super) fn address_of_device(name: &str, interfaces: &[Interface]) -> Result<SocketAddr, Fault> {
    let device = std::iter::once(Device::query(name));
    let found = choose(
        (Some(&Named::Device(name)), 0),
        Need::Address,
        interfaces,
        device,
        |_| Ok(()),
    )?;
    Ok(found.address)
}
