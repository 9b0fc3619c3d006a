//! What the DEVICE word of an adapter stands for.

use std::fs;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use glob::Pattern;
use ipnet::IpNet;

use super::bounded;
use super::fault::{Cause, Fault, closest, listed};
use super::interface::Interface;
use super::preference::unlikeliness;

#[derive(Clone, Copy)]
pub(super) enum Named<'a> {
    Interface(&'a Interface),
    Address(&'a Interface, SocketAddr),
    Device(&'a str),
}

pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

/// All that the items of `list` stand for here, in its order. It is never empty.
pub(super) fn resolve<'a>(
    list: &str,
    interfaces: &'a [Interface],
    devices: &'a [String],
) -> Result<Vec<Named<'a>>, Fault> {
    let (mut found, mut faults) = (Vec::new(), Vec::new());
    for item in items(list) {
        let matches = matching(item, interfaces, devices);
        match matches.is_empty() {
            true => match by_address(item, interfaces) {
                Ok(named) => found.push(named),
                Err(fault) => faults.push(fault),
            },
            false => found.extend(matches),
        }
    }
    let Some(mut fault) = closest(faults).filter(|_| found.is_empty()) else {
        return Ok(found);
    };
    if fault.cause == Cause::NotFound {
        if list.contains([',', '*', '?', '[', '/']) {
            fault.problem = format!("no interface, address or RDMA device here matches {list:?}");
        }
        let (devices, interfaces) = (listed(devices), listed(interfaces));
        fault.remedy =
            format!("name one that is present: RDMA devices {devices}, interfaces {interfaces}");
    }
    Err(fault)
}

/// The addresses in a subnet, or the interfaces or else the devices that a name or pattern fits.
fn matching<'a>(item: &str, interfaces: &'a [Interface], devices: &'a [String]) -> Vec<Named<'a>> {
    let (subnet, pattern) = (item.parse::<IpNet>(), Pattern::new(item));
    let fits = |name: &str| name == item || pattern.as_ref().is_ok_and(|it| it.matches(name));
    let mut found = Vec::new();
    for interface in interfaces {
        let is_inside =
            |address: &SocketAddr| subnet.as_ref().is_ok_and(|it| it.contains(&address.ip()));
        let inside = interface.routable_addresses().filter(is_inside);
        found.extend(inside.map(|address| (interface, Some(address))));
        found.extend(fits(&interface.name).then_some((interface, None)));
    }
    if found.is_empty() {
        let devices = devices.iter().filter(|device| fits(device));
        return devices.map(|device| Named::Device(device)).collect();
    }
    found.sort_by_key(|&(interface, address)| {
        (address.or(interface.address())).map(|address| unlikeliness(interface, address, true))
    });
    let named = |(interface, address)| match address {
        Some(address) => Named::Address(interface, address),
        None => Named::Interface(interface),
    };
    found.into_iter().map(named).collect()
}

/// Tries `name` as an address, and then as a host name.
fn by_address<'a>(name: &str, interfaces: &'a [Interface]) -> Result<Named<'a>, Fault> {
    let (address, zone) = name.split_once('%').unwrap_or((name, ""));
    let mut addresses = match address.parse() {
        Ok(address) => vec![address],
        Err(_) if may_name_this_host(name) => look_up(name, bounded::BRIEFLY)?,
        Err(_) => Vec::new(),
    };
    addresses.sort_by_key(|address| (address.is_loopback(), address.is_ipv6()));
    let scope = match interfaces.iter().find(|interface| interface.name == zone) {
        Some(interface) => std::slice::from_ref(interface),
        None => interfaces,
    };
    let held = |address: &IpAddr| Interface::holding(scope, *address);
    if let Some((interface, address)) = addresses.iter().find_map(held) {
        return Ok(Named::Address(interface, address));
    }

    let problem = match addresses.first() {
        None => format!("there is no interface, RDMA device or local host name {name:?}"),
        Some(first) if first.to_string() == name => format!("no interface has the address {name}"),
        Some(first) => format!("no interface has the address {first} of {name:?}"),
    };
    Err(Fault::new(Cause::NotFound, problem, ""))
}

fn own_name() -> String {
    let names = rustix::system::uname();
    names.nodename().to_string_lossy().into_owned()
}

/// What this host's name resolves to, if anything.
pub(super) fn own_addresses() -> Vec<IpAddr> {
    look_up(&own_name(), bounded::BRIEFLY / 2).unwrap_or_default()
}

/// A stock `dat.conf` names dozens of absent devices, and none may cost a trip to a name server.
fn may_name_this_host(name: &str) -> bool {
    let hosts = fs::read("/etc/hosts").unwrap_or_default();
    !name.contains(['*', '?', '[', '/'])
        && is_host_name(name, &own_name(), &String::from_utf8_lossy(&hosts))
}

pub(super) fn is_host_name(name: &str, own_name: &str, hosts_file: &str) -> bool {
    let name = name.to_ascii_lowercase();
    // `eth0.5` is a VLAN, and no domain is all digits.
    let has_domain = name
        .rsplit_once('.')
        .is_some_and(|(_, domain)| !domain.bytes().all(|byte| byte.is_ascii_digit()));
    let own_name = own_name.split('.').next().unwrap_or_default();
    let mut known = hosts_file.lines().flat_map(|line| {
        let entry = line.split('#').next().unwrap_or_default();
        entry.split_whitespace().skip(1)
    });
    has_domain
        || name == "localhost"
        || (!own_name.is_empty() && name.contains(&own_name.to_ascii_lowercase()))
        || known.any(|known| known.eq_ignore_ascii_case(&name))
}

fn look_up(name: &str, patience: Duration) -> Result<Vec<IpAddr>, Fault> {
    let host = (name.to_owned(), 0);
    bounded::run(
        &format!("looking up the host name {name:?}"),
        "repair the name service, or name an interface or address instead",
        patience,
        move || {
            let found = host.to_socket_addrs().into_iter().flatten();
            Ok(found.map(|address| address.ip()).collect())
        },
    )
}
