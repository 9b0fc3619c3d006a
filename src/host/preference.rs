//! Which interface an adapter takes when nothing names one.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::{fmt, fs};

use super::fault::{Cause, Fault, listed};
use super::interface::Interface;
use super::name::{self, Named};
use crate::settings;

/// The launchers' own choices, strongest first. Hydra passes its `-iface` on as one of the first two.
const LAUNCHER_VARIABLES: [&str; 5] = [
    "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE",
    "MPICH_NETWORK_IFACE",
    "I_MPI_HYDRA_IFACE",
    NETMASK,
    "OMPI_MCA_btl_tcp_if_include",
];
const NETMASK: &str = "I_MPI_TCP_NETMASK";

/// The starts of the names of links to a host's own controller, and of its guests' networks.
#[rustfmt::skip]
const NOT_FOR_JOBS: [&str; 22] = [
    "bmc", "idrac", "ilo", "ipmi", "mgmt", "tmfifo", "usb",
    "cali", "cilium", "cni", "docker", "flannel", "kube-", "lxcbr", "lxdbr", "nodelocaldns",
    "podman", "tunl", "vboxnet", "virbr", "vmnet", "weave",
];

/// Why an address was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Named,
    Launcher,
    OnlyOne,
    HostName,
    DefaultRoute,
    First,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Named => "it is named",
            Self::Launcher => "the launcher uses it",
            Self::OnlyOne => "no other would suit",
            Self::HostName => "it has the address of the host's name",
            Self::DefaultRoute => "it has the default route",
            Self::First => "it is the first",
        })
    }
}

/// Intel MPI's list in our words. Its `eth` is its default, and so no choice.
pub(super) fn from_netmask(list: &str) -> String {
    let items = list.split(':').map(|item| match item.parse::<Ipv4Addr>() {
        Ok(network) => format!("{network}/{}", 32 - network.to_bits().trailing_zeros()),
        Err(_) if item == "ib" => "ib*".to_owned(),
        Err(_) => item.to_owned(),
    });
    Vec::from_iter(items).join(",")
}

/// What the launcher's variables name here. They are only advice, so a bad one names nothing.
pub(super) fn of_launcher(interfaces: &[Interface]) -> Vec<Named<'_>> {
    let named = |variable| {
        let value = settings::text(variable)?;
        let list = match variable {
            NETMASK => from_netmask(&value),
            _ => value,
        };
        name::resolve(&list, interfaces, &[]).ok()
    };
    LAUNCHER_VARIABLES
        .into_iter()
        .filter_map(named)
        .flatten()
        .collect()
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

/// Less is better.
pub(super) fn unlikeliness(
    interface: &Interface,
    address: SocketAddr,
    is_routed: bool,
) -> [bool; 4] {
    let name = &interface.name;
    let is_local = matches!(address.ip(), IpAddr::V4(ip) if ip.is_link_local())
        || NOT_FOR_JOBS.iter().any(|start| name.starts_with(start))
        // Docker names its bridges so, and some hosts their uplink.
        || (name.starts_with("br-") && !is_routed);
    [
        !interface.carrier,
        interface.loopback,
        is_local,
        address.is_ipv6(),
    ]
}

/// The address that other hosts are most likely to reach, or else loopback.
///
/// `of_host_name` may ask a name server, so it is called only if there is a choice.
pub(super) fn best_address(
    interfaces: &[Interface],
    default_routes: &[String],
    of_host_name: impl FnOnce() -> Vec<IpAddr>,
) -> Result<(SocketAddr, Reason), Fault> {
    let mut ranked = Vec::new();
    for interface in interfaces.iter().filter(|interface| interface.up) {
        let is_routed = default_routes.contains(&interface.name);
        let rank = |address| {
            (
                unlikeliness(interface, address, is_routed),
                address,
                is_routed,
            )
        };
        ranked.extend(interface.routable_addresses().map(rank));
    }
    let best = ranked.iter().map(|&(rank, ..)| rank).min();
    ranked.retain(|&(rank, ..)| Some(rank) == best);
    let [(_, first, _), others @ ..] = &ranked[..] else {
        let present = listed(interfaces);
        return Err(Fault::new(
            Cause::NoAddress,
            format!("no interface is up with an IP address (present: {present})"),
            "bring one up, at least loopback with `ip link set lo up`",
        ));
    };
    if others.is_empty() {
        return Ok((*first, Reason::OnlyOne));
    }
    let own = of_host_name();
    // A name with several addresses leaves the choice among them to the route.
    let reasons = ranked.iter().map(|&(_, address, is_routed)| {
        let is_own = own.contains(&address.ip());
        let reason = match (is_own, is_routed) {
            (true, _) => Reason::HostName,
            (false, true) => Reason::DefaultRoute,
            (false, false) => Reason::First,
        };
        ((!is_own, !is_routed), (address, reason))
    });
    let best = reasons.min_by_key(|&(order, _)| order);
    Ok(best.map_or((*first, Reason::First), |(_, best)| best))
}
