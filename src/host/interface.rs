//! Network interfaces and their addresses.

use std::net::{IpAddr, SocketAddr};
use std::{fmt, fs};

use nix::{ifaddrs::getifaddrs, net::if_::InterfaceFlags};

use super::fault::{Cause, Fault, listed};

#[derive(Clone, Debug, Default)]
pub(super) struct Interface {
    pub name: String,
    pub up: bool,
    pub carrier: bool,
    pub loopback: bool,
    /// Each has port 0, and a scope if it is link-local.
    pub addresses: Vec<SocketAddr>,
}

impl Interface {
    /// The interface that holds `address`, and the address with its scope.
    pub fn holding(interfaces: &[Self], address: IpAddr) -> Option<(&Self, SocketAddr)> {
        let address = address.to_canonical();
        let exact = interfaces.iter().find_map(|interface| {
            let found = interface.addresses.iter().find(|own| own.ip() == address)?;
            Some((interface, *found))
        });
        // Loopback answers to all of 127/8 and lists only 127.0.0.1.
        exact.or_else(|| {
            let loopback = interfaces.iter().find(|interface| interface.loopback)?;
            (address.is_ipv4() && address.is_loopback()).then_some((loopback, (address, 0).into()))
        })
    }

    /// The kernel's name for the link: `eth0` for the alias `eth0:1`.
    pub fn link(&self) -> &str {
        self.name.split(':').next().unwrap_or_default()
    }

    /// IPv4 comes first, as some MPIs carry only 16 bytes of an address. A link-local address
    /// does not count: its scope means nothing to another host.
    pub fn address(&self) -> Option<SocketAddr> {
        let routable = |address: &&SocketAddr| match address.ip() {
            IpAddr::V4(_) => true,
            IpAddr::V6(ip) => !ip.is_unicast_link_local(),
        };
        let addresses = self.addresses.iter().filter(routable);
        addresses.min_by_key(|address| address.is_ipv6()).copied()
    }

    pub fn require_up(&self) -> Result<(), Fault> {
        if self.up {
            return Ok(());
        }
        Err(Fault::new(
            Cause::InterfaceDown,
            format!("interface {} is down", self.name),
            format!("bring it up with `ip link set {} up`", self.link()),
        ))
    }

    pub fn usable_address(&self) -> Result<SocketAddr, Fault> {
        self.require_up()?;
        self.address().ok_or_else(|| {
            let name = &self.name;
            Fault::new(
                Cause::NoAddress,
                format!("interface {name} has no IP address that a peer could connect to"),
                format!("give it one with `ip address add ADDRESS/PREFIX dev {name}`"),
            )
        })
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address() {
            Some(address) => write!(f, "{} ({})", self.name, address.ip()),
            None => f.write_str(&self.name),
        }
    }
}

/// Every interface of this network namespace, in the kernel's order.
pub(super) fn list() -> Result<Vec<Interface>, Fault> {
    let entries = getifaddrs()
        .map_err(|error| Fault::system("list the network interfaces", &error.into()))?;
    let mut interfaces = Vec::<Interface>::new();
    for entry in entries {
        let address = entry.address.and_then(|address| {
            let v4 = address.as_sockaddr_in().map(|&v4| SocketAddr::from(v4));
            v4.or(address.as_sockaddr_in6().map(|&v6| v6.into()))
        });
        match interfaces
            .iter_mut()
            .find(|known| known.name == entry.interface_name)
        {
            Some(known) => known.addresses.extend(address),
            None => interfaces.push(Interface {
                name: entry.interface_name,
                up: entry.flags.contains(InterfaceFlags::IFF_UP),
                carrier: entry.flags.contains(InterfaceFlags::IFF_RUNNING),
                loopback: entry.flags.contains(InterfaceFlags::IFF_LOOPBACK),
                addresses: Vec::from_iter(address),
            }),
        }
    }
    Ok(interfaces)
}

/// The interfaces that have a default route, over IPv4 or IPv6.
pub(super) fn default_routes() -> Vec<String> {
    let mut names = Vec::new();
    // Each table with its columns for the interface and the prefix, and a prefix of length 0.
    for (table, name, prefix, everything) in
        [("route", 0, 7, "00000000"), ("ipv6_route", 9, 1, "00")]
    {
        let table = fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
        for route in table.lines() {
            let column = |index| route.split_whitespace().nth(index);
            if column(prefix) == Some(everything) {
                names.extend(column(name).map(str::to_owned));
            }
        }
    }
    names
}

/// The address that other hosts are most likely to reach, or else loopback.
pub(super) fn best_address(
    interfaces: &[Interface],
    default_routes: &[String],
) -> Result<SocketAddr, Fault> {
    // Bridges for local guests have the same address on every host.
    const HOST_ONLY: [&str; 6] = ["docker", "virbr", "br-", "lxcbr", "lxdbr", "podman"];
    let ranked = interfaces.iter().filter_map(|interface| {
        let (name, address) = (&interface.name, interface.usable_address().ok()?);
        let routed = default_routes.contains(name);
        let host_only = !routed && HOST_ONLY.iter().any(|prefix| name.starts_with(prefix));
        let rank = (
            !interface.carrier,
            interface.loopback,
            host_only,
            address.is_ipv6(),
            !routed,
        );
        Some((rank, address))
    });
    let best = ranked.min_by_key(|(rank, _)| *rank);
    best.map(|(_, address)| address).ok_or_else(|| {
        let present = listed(interfaces);
        Fault::new(
            Cause::NoAddress,
            format!("no interface is up with an IP address (present: {present})"),
            "bring one up, at least loopback with `ip link set lo up`",
        )
    })
}
