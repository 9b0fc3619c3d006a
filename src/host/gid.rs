//! Which of a RoCE port's GIDs to use.

use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

use super::VerbsPort;
use super::device::{CLASS, attribute};

/// The best is of RoCE v2, which routers pass, and for the adapter's address, or else any of IPv4.
pub fn best_gid_index(place: &VerbsPort) -> Option<u8> {
    let folder = Path::new(CLASS).join(format!("{}/ports/{}", place.device, place.port));
    best_in(&folder, place.address.ip())
}

pub(super) fn best_in(port: &Path, address: IpAddr) -> Option<u8> {
    let mut best = None;
    for index in 0..=u8::MAX {
        let text = |table| attribute(port.join(format!("{table}/{index}")));
        let gid = text("gids").and_then(|gid| gid.parse::<Ipv6Addr>().ok());
        let Some(gid) = gid.filter(|gid| gid.to_bits() as u64 != 0) else {
            continue;
        };
        let flaws = [
            gid.to_canonical() != address,
            gid.is_unicast_link_local(),
            gid.to_ipv4_mapped().is_none(),
            !text("gid_attrs/types").is_some_and(|kind| kind.contains("v2")),
        ];
        if flaws == [false; 4] {
            return Some(index);
        }
        best = best.into_iter().chain([(flaws, index)]).min();
    }
    best.map(|(_, index)| index)
}
