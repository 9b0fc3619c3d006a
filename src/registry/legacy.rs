//! What we know of OFA DAPL's libraries and stock names, so that old sites work unchanged.

use crate::adapter::{Adapter, TransportKind, Wire};
use crate::{host, settings};

const LIBRARIES: [(&str, Wire); 6] = [
    ("libdaplofa", Wire::Cma),
    ("libdaplcma", Wire::Cma),
    ("libdaploscm", Wire::Scm),
    ("libdaplscm", Wire::Scm),
    ("libdaploucm", Wire::Ucm),
    ("libdaplucm", Wire::Ucm),
];
/// The Xeon Phi proxy, which we do not stand in for.
const MCM_LIBRARY: &str = "libdaplomcm";

/// With a number after them, these are the devices of the stock lines, and never host names.
const STOCK_DEVICES: [&str; 12] = [
    "ib", "eth", "bond", "mic", "scif", "mlx4_", "mlx5_", "mthca", "ipath", "ehca", "qib", "hfi1_",
];

/// The adapter that we serve in place of a line's library, if that is one of OFA's.
pub fn stand_in(library_stem: &str, adapter: Adapter) -> Option<Adapter> {
    let wire = wire_of(library_stem)?;
    Some(Adapter {
        // cma finds its device by IP address, and ignores the port of its line.
        port: if wire == Wire::Cma { 0 } else { adapter.port },
        wire: Some(wire),
        ..adapter
    })
}

fn wire_of(library_stem: &str) -> Option<Wire> {
    let known = LIBRARIES.iter().find(|(stem, _)| *stem == library_stem);
    known.map(|&(_, wire)| wire)
}

/// Whether the user wants us to serve OFA's lines even where its libraries are installed.
pub fn always_stand_in() -> bool {
    settings::number("DAPL_SERVE_LEGACY", 0..=1) == Some(1)
}

/// Whether this is a stock line for a device that is not here. OFA's providers would print their
/// own complaint about each, and ask the name server for a host called `ib0`.
pub fn is_dead_line(library_stem: &str, device: &str) -> bool {
    let is_ofa = wire_of(library_stem).is_some() || library_stem == MCM_LIBRARY;
    let without_alias = device.split_once(':').map_or(device, |(device, _)| device);
    let family = without_alias.trim_end_matches(|c: char| c.is_ascii_digit());
    is_ofa && family != without_alias && STOCK_DEVICES.contains(&family) && !is_present(device)
}

fn is_present(device: &str) -> bool {
    host::has_interface(device)
        || host::device_names().is_ok_and(|names| names.iter().any(|name| name == device))
}

/// The adapter that a stock name stands for, if this host has its device.
pub fn stock_adapter(name: &str) -> Option<Adapter> {
    let (device, port) = stock_device(name)?;
    is_present(&device).then(|| Adapter {
        name: name.to_owned(),
        device: Some(device),
        port,
        transport: TransportKind::Verbs,
        wire: stock_wire(name, port),
        thread_safe: true,
    })
}

/// A name with a `port` is scm's, unless a letter follows that. We have no wire for the Xeon Phi's.
fn stock_wire(name: &str, port: u8) -> Option<Wire> {
    match (port, name.chars().last()) {
        (0, _) => Some(Wire::Cma),
        (_, Some('u')) => Some(Wire::Ucm),
        (_, Some('m')) => None,
        _ => Some(Wire::Scm),
    }
}

/// The device and port in a stock name.
pub fn stock_device(name: &str) -> Option<(String, u8)> {
    let rest = ["ofa-v2-cma-roe-", "ofa-v2-scm-roe-", "ofa-v2-", "OpenIB-"]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))?;
    // A letter after the port names the connection manager.
    let numbered = rest.rsplit_once('-').and_then(|(stem, number)| {
        let number = number.strip_suffix(['s', 'u', 'm']).unwrap_or(number);
        Some((stem, number.parse::<u8>().ok()?))
    });
    Some(match (rest, numbered) {
        ("cma", _) => ("ib0".to_owned(), 0),
        ("bond", _) => ("bond0".to_owned(), 0),
        ("iwarp", _) => ("eth2".to_owned(), 0),
        (_, Some(("cma", number))) => (format!("ib{number}"), 0),
        (_, Some((device, port))) => (device.to_owned(), port),
        (interface, None) => (interface.to_owned(), 0),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stock_names_give_their_device_and_port() {
        for (name, device, port) in [
            ("ofa-v2-ib1", "ib1", 0),
            ("ofa-v2-mlx4_0-2", "mlx4_0", 2),
            ("ofa-v2-mlx5_0-1u", "mlx5_0", 1),
            ("ofa-v2-hfi1_1-2s", "hfi1_1", 2),
            ("ofa-v2-iwarp", "eth2", 0),
            ("ofa-v2-cma-roe-eth3", "eth3", 0),
            ("ofa-v2-scm-roe-mlx4_0-1", "mlx4_0", 1),
            ("OpenIB-cma", "ib0", 0),
            ("OpenIB-cma-2", "ib2", 0),
            ("OpenIB-bond", "bond0", 0),
            ("OpenIB-mthca0-2", "mthca0", 2),
        ] {
            assert_eq!(
                stock_device(name),
                Some((device.to_owned(), port)),
                "{name}"
            );
        }
        assert_eq!(stock_device("ib0"), None);
    }

    #[test]
    fn a_stock_name_or_line_gets_the_wire_that_it_names() {
        for (name, wire) in [
            ("ofa-v2-lo", Some(Wire::Cma)),
            ("ofa-v2-cma-roe-lo", Some(Wire::Cma)),
            ("ofa-v2-lo-1", Some(Wire::Scm)),
            ("ofa-v2-lo-2s", Some(Wire::Scm)),
            ("ofa-v2-scm-roe-lo-1", Some(Wire::Scm)),
            ("OpenIB-lo-1", Some(Wire::Scm)),
            ("ofa-v2-lo-1u", Some(Wire::Ucm)),
            ("ofa-v2-lo-1m", None),
        ] {
            assert_eq!(stock_adapter(name).unwrap().wire, wire, "{name}");
        }
        let line = Adapter::from_parameters("old", "mlx4_0 2", true).unwrap();
        let served = |stem| stand_in(stem, line.clone()).map(|it| (it.wire.unwrap(), it.port));
        assert_eq!(served("libdaplofa"), Some((Wire::Cma, 0)));
        assert_eq!(served("libdaploscm"), Some((Wire::Scm, 2)));
        assert_eq!(served("libdaploucm"), Some((Wire::Ucm, 2)));
        assert_eq!(served("libdaplomcm"), None);
    }

    #[test]
    fn a_stock_name_needs_its_device() {
        assert_eq!(stock_adapter("ofa-v2-lo").unwrap().device.unwrap(), "lo");
        for name in ["ofa-v2-mlx5_99-1u", "ofa-v2-", "ofa-v2-..", "ofa-v2-/tmp"] {
            assert_eq!(stock_adapter(name), None, "{name}");
        }
    }

    #[test]
    fn only_a_stock_device_under_an_ofa_library_is_taken_for_dead() {
        assert!(is_dead_line("libdaplofa", "ib99"));
        assert!(is_dead_line("libdaplomcm", "mic9:ib"));
        for may_be_a_host in ["node7", "ib", "ib0.example", "127.0.0.1"] {
            assert!(!is_dead_line("libdaplofa", may_be_a_host));
        }
        assert!(!is_dead_line("libvendor", "ib99"));
    }
}
