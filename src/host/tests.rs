use std::net::SocketAddr;

use super::interface::Interface;
use super::preference::{best_address, from_netmask};
use super::*;

fn at(address: &str) -> SocketAddr {
    SocketAddr::new(address.parse().unwrap(), 0)
}

fn interface(name: &str, addresses: &[&str]) -> Interface {
    Interface {
        name: name.to_owned(),
        up: true,
        carrier: true,
        loopback: name == "lo",
        addresses: addresses.iter().map(|address| at(address)).collect(),
    }
}

fn port(number: u8, fabric: Fabric, state: PortState, gids: &[&str], links: &[&str]) -> Port {
    Port {
        number,
        fabric,
        state,
        physical_state: "Polling".to_owned(),
        rate: String::new(),
        gids: gids.iter().map(|gid| gid.parse().unwrap()).collect(),
        links: links.iter().map(|&link| link.to_owned()).collect(),
    }
}

fn infiniband(number: u8, state: PortState, links: &[&str]) -> Port {
    port(number, Fabric::InfiniBand, state, &["fe80::1"], links)
}

/// Opens `name` on a host whose one device, `card0`, has these ports.
fn open(name: &str, number: u8, ports: &[Port]) -> Result<VerbsPort, Fault> {
    let interfaces = [
        interface("lo", &["127.0.0.1"]),
        interface("ib0", &["fe80::1"]),
        interface("ib1", &["fd00::1", "10.1.0.1", "10.1.0.2"]),
        interface("eth0", &[]),
        interface("eth0.5", &["10.5.0.1"]),
    ];
    let names = ["card0".to_owned()];
    let named = name::resolve(name, &interfaces, &names)?;
    let device = Device {
        name: names[0].clone(),
        driver: None,
        ports: ports.to_vec(),
    };
    fault::first_usable(named.iter().map(|named| {
        let devices = std::iter::once(Ok(device.clone()));
        port::choose(
            (Some(named), number),
            port::Need::Cma,
            &interfaces,
            devices,
            |_| Ok(()),
        )
    }))
}

#[test]
fn every_kind_of_name_finds_the_usable_port() {
    let ports = [
        infiniband(1, PortState::Down, &["ib0"]),
        infiniband(2, PortState::Active, &["ib1"]),
    ];
    for (name, number, address) in [
        ("card0", 0, "10.1.0.1"),
        ("card0", 2, "10.1.0.1"),
        ("ib1", 1, "10.1.0.1"),
        ("10.1.0.2", 0, "10.1.0.2"),
        ("fd00::1", 0, "fd00::1"),
        ("ib*", 0, "10.1.0.1"),
        ("card?", 0, "10.1.0.1"),
        ("ib7, lo,ib[01]", 0, "10.1.0.1"),
        ("10.1.0.2/31", 0, "10.1.0.2"),
        ("10.0.0.0/8", 0, "10.1.0.1"),
        ("fd00::/8,ib1", 0, "fd00::1"),
    ] {
        let found = open(name, number, &ports).unwrap();
        assert_eq!((found.port, found.address), (2, at(address)), "{name}");
    }
}

#[test]
fn a_vlan_serves_a_port_whose_own_link_has_no_address() {
    let gids = ["::ffff:10.5.0.1"];
    for port in [
        port(1, Fabric::Roce, PortState::Active, &gids, &["eth0"]),
        port(
            1,
            Fabric::Iwarp,
            PortState::Active,
            &[],
            &["eth0", "eth0.5"],
        ),
    ] {
        assert_eq!(open("card0", 1, &[port]).unwrap().interface, "eth0.5");
    }
}

#[test]
fn each_fault_names_its_own_cause() {
    use PortState::*;
    let good = || infiniband(1, Active, &["ib1"]);
    let gidless = |fabric| port(1, fabric, Active, &[], &["ib1"]);
    #[rustfmt::skip]
    let cases = [
        ("mlx4_0", 1, good(), Cause::NotFound, "RDMA devices card0"),
        ("10.9.9.9", 0, good(), Cause::NotFound, "ib1 (10.1.0.1)"),
        ("en*,10.9.0.0/16", 0, good(), Cause::NotFound, "here matches \"en*,10.9"),
        ("ib7,ib1", 0, infiniband(1, Down, &["ib1"]), Cause::PortDown, "Polling"),
        ("card0", 2, good(), Cause::NotFound, "card0 has no port 2"),
        ("lo", 0, good(), Cause::NotRdma, "card0 port 1 on ib1"),
        ("ib1", 0, infiniband(1, Down, &["ib1"]), Cause::PortDown, "Polling"),
        ("ib1", 0, infiniband(1, Init, &["ib1"]), Cause::NoSubnetManager, "opensm"),
        ("card0", 1, infiniband(1, Active, &[]), Cause::NoInterface, "ib_ipoib"),
        ("card0", 1, infiniband(1, Active, &["ib0"]), Cause::NoAddress, "dev ib0"),
        ("card0", 1, gidless(Fabric::InfiniBand), Cause::NoGid, "no GID"),
        ("card0", 1, gidless(Fabric::Roce), Cause::NoGid, "10.1.0.1 on ib1"),
    ];
    for (name, number, port, cause, words) in cases {
        let fault = open(name, number, &[port]).unwrap_err();
        assert_eq!(fault.cause, cause, "{fault}");
        assert!(fault.to_string().contains(words), "{fault}");
    }
}

#[test]
fn the_port_that_came_closest_is_reported() {
    let ports = [
        infiniband(1, PortState::Down, &["ib0"]),
        infiniband(2, PortState::Armed, &["ib1"]),
    ];
    let fault = open("card0", 0, &ports).unwrap_err();
    assert_eq!(fault.cause, Cause::NoSubnetManager);
}

#[test]
fn the_default_address_is_the_one_that_peers_most_likely_reach() {
    let mut interfaces = vec![
        interface("lo", &["127.0.0.1"]),
        interface("docker0", &["172.17.0.1"]),
        interface("cni0", &["10.42.0.1"]),
        interface("eno9", &["169.254.1.2"]),
        interface("six", &["fd00::6"]),
        interface("eth2", &["10.0.2.1"]),
        interface("eth1", &["fd00::1", "169.254.0.1", "10.0.1.1"]),
        interface("eth0", &["10.0.0.1", "10.0.0.2"]),
    ];
    let routes = ["eth1".to_owned(), "docker0".to_owned()];
    let own = || ["127.0.1.1", "10.0.0.2"].map(|it| at(it).ip()).to_vec();
    for (left, address, reason) in [
        (8, "10.0.0.2", Reason::HostName),
        (7, "10.0.1.1", Reason::DefaultRoute),
        (6, "10.0.2.1", Reason::OnlyOne),
        (5, "fd00::6", Reason::OnlyOne),
        (4, "172.17.0.1", Reason::DefaultRoute),
        (1, "127.0.0.1", Reason::OnlyOne),
    ] {
        interfaces.truncate(left);
        let best = best_address(&interfaces, &routes, own);
        assert_eq!(best, Ok((at(address), reason)));
    }
    assert!(best_address(&[], &routes, own).is_err());
}

#[test]
fn intel_mpis_netmask_is_a_list_of_ours() {
    assert_eq!(
        from_netmask("192.169.0.5/24:ib:eth1:192.169.0.0:0.0.0.0"),
        "192.169.0.5/24,ib*,eth1,192.169.0.0/16,0.0.0.0/0"
    );
}

#[test]
fn absent_devices_never_reach_the_name_server() {
    let asks = |name| name::is_host_name(name, "Node7.site", "10.0.0.1 fast # ib0\n");
    for name in ["ib0", "mlx4_0", "eth2.100", "mic0:ib"] {
        assert!(!asks(name), "{name}");
    }
    for name in ["node7", "node7-ib", "FAST", "localhost", "a.example"] {
        assert!(asks(name), "{name}");
    }
}

#[test]
fn loopback_is_found_by_each_of_its_names() {
    for name in ["lo", "127.0.0.1", "localhost", "l?", "absent9,127.0.0.0/8"] {
        let found = software_address(Some(name));
        assert_eq!(found, Ok((at("127.0.0.1"), Reason::Named)));
    }
    assert_eq!(interface_of(at("127.0.1.1").ip()).as_deref(), Some("lo"));
}

#[test]
fn a_device_is_judged_by_its_attributes_and_not_its_name() {
    let folder = std::env::temp_dir().join(format!("dapl-fitness-{}", std::process::id()));
    let (software, unreliable) = (Some(Flaw::Software), Some(Flaw::NoReliableConnections));
    #[rustfmt::skip]
    let cases = [
        ("1: CA", "node1 HCA-1", "", "mlx5_core", None),
        ("4: RNIC", "cxgb4 Chelsio Communications", "", "cxgb4", None),
        ("1: CA", "node1 roce0", "eth0", "e1000", software),
        ("4: RNIC", "Software iWARP stack", "", "e1000", software),
        ("7: unspecified", "", "", "efa", unreliable),
        ("0: <unknown>", "", "", "efa", unreliable),
        ("6: usNIC UDP", "", "", "enic", unreliable),
    ];
    for (node_type, node_desc, parent, driver, flaw) in cases {
        std::fs::create_dir_all(folder.join("device")).unwrap();
        for (name, text) in [
            ("node_type", node_type),
            ("node_desc", node_desc),
            ("parent", parent),
        ] {
            std::fs::write(folder.join(name), format!("{text}\n")).unwrap();
        }
        std::os::unix::fs::symlink(format!("../{driver}"), folder.join("device/driver")).unwrap();
        let found = Flaw::read(&folder);
        std::fs::remove_dir_all(&folder).unwrap();
        assert_eq!(found, flaw, "{node_type}, {node_desc}, {driver}");
    }
}

#[test]
fn the_best_gid_is_of_roce_v2_and_for_the_adapters_address() {
    let port = std::env::temp_dir().join(format!("dapl-gids-{}", std::process::id()));
    let table = [
        ("fe80::1", "IB/RoCE v1"),
        ("fe80::1", "RoCE v2"),
        ("::", ""),
        ("2001:db8::1", "RoCE v2"),
        ("::ffff:10.0.0.1", "IB/RoCE v1"),
        ("::ffff:10.0.0.1", "RoCE v2"),
        ("::ffff:10.5.0.1", "RoCE v2"),
    ];
    for (index, (gid, kind)) in table.into_iter().enumerate() {
        for (folder, text) in [("gids", gid), ("gid_attrs/types", kind)] {
            std::fs::create_dir_all(port.join(folder)).unwrap();
            std::fs::write(port.join(format!("{folder}/{index}")), text).unwrap();
        }
    }
    let best = ["10.0.0.1", "10.5.0.1", "2001:db8::1", "127.0.0.1"]
        .map(|it| gid::best_in(&port, at(it).ip()));
    std::fs::remove_dir_all(port).unwrap();
    assert_eq!(best, [5, 6, 3, 5].map(Some));
}
