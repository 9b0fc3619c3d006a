//! What we know of OFA DAPL's libraries and stock names, so that old sites work unchanged.

use crate::adapter::{Adapter, TransportKind};
use crate::{host, settings};

/// These find their device by IP address, and ignore the port of their line.
const CMA_LIBRARIES: [&str; 2] = ["libdaplofa", "libdaplcma"];
const PORT_LIBRARIES: [&str; 4] = ["libdaploscm", "libdaploucm", "libdaplscm", "libdaplucm"];
/// The Xeon Phi proxy, which we do not stand in for.
const MCM_LIBRARY: &str = "libdaplomcm";

/// With a number after them, these are the devices of the stock lines, and never host names.
const STOCK_DEVICES: [&str; 12] = [
    "ib", "eth", "bond", "mic", "scif", "mlx4_", "mlx5_", "mthca", "ipath", "ehca", "qib", "hfi1_",
];

/// The adapter that we serve in place of a line's library, if that is one of OFA's.
pub fn stand_in(library_stem: &str, adapter: Adapter) -> Option<Adapter> {
    if CMA_LIBRARIES.contains(&library_stem) {
        return Some(Adapter { port: 0, ..adapter });
    }
    PORT_LIBRARIES.contains(&library_stem).then_some(adapter)
}

/// Whether the user wants us to serve OFA's lines even where its libraries are installed.
pub fn always_stand_in() -> bool {
    settings::number("DAPL_SERVE_LEGACY", 0..=1) == Some(1)
}

/// Whether this is a stock line for a device that is not here. OFA's providers would print their
/// own complaint about each, and ask the name server for a host called `ib0`.
pub fn is_dead_line(library_stem: &str, device: &str) -> bool {
    let is_ofa = CMA_LIBRARIES.contains(&library_stem)
        || PORT_LIBRARIES.contains(&library_stem)
        || library_stem == MCM_LIBRARY;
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
        thread_safe: true,
    })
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
