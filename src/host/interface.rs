//! Network interfaces and their addresses.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use nix::{ifaddrs::getifaddrs, net::if_::InterfaceFlags};

use super::fault::{Cause, Fault};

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

    /// A link-local IPv6 address does not count: its scope means nothing to another host.
    pub fn routable_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        let routable = |address: &SocketAddr| match address.ip() {
            IpAddr::V4(_) => true,
            IpAddr::V6(ip) => !ip.is_unicast_link_local(),
        };
        self.addresses.iter().copied().filter(routable)
    }

    /// IPv4 comes first, as some MPIs carry only 16 bytes of an address.
    pub fn address(&self) -> Option<SocketAddr> {
        self.routable_addresses()
            .min_by_key(|address| match address.ip() {
                IpAddr::V4(ip) => (false, ip.is_link_local()),
                IpAddr::V6(_) => (true, false),
            })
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
                // The first follows the second by up to a second.
                carrier: (entry.flags)
                    .intersects(InterfaceFlags::IFF_RUNNING | InterfaceFlags::IFF_LOWER_UP),
                loopback: entry.flags.contains(InterfaceFlags::IFF_LOOPBACK),
                addresses: Vec::from_iter(address),
            }),
        }
    }
    Ok(interfaces)
}
