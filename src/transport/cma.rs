//! The conventions of the reference's cma provider: IP addresses, ports, and private data.

use super::{Addressing, ConnId, ConnRequest, Ending, IaAddress, QpType, Remote};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use zerocopy::{FromBytes, Immutable, IntoBytes, big_endian::U16, transmute};

/// What MPI libraries look for to learn that addresses are IP addresses.
pub const PROVIDER_NAME: &str = "CMA";

/// Leads the private data of a consumer's reject.
pub const REJECT_PREFIX: [u8; 4] = [2, 0, 2, 0];

/// Ends the private data of a Soft-iWARP device of ours, after a place that the peer may read.
const SCRATCH_SUFFIX: &[u8; 8] = b"dapl-rd2";

#[cfg(feature = "verbs")]
pub fn with_scratch(private_data: &[u8], scratch: Option<Remote>) -> Vec<u8> {
    let Some(Remote { address, key }) = scratch else {
        return private_data.to_vec();
    };
    [
        private_data,
        &address.to_be_bytes(),
        &key.to_be_bytes(),
        SCRATCH_SUFFIX,
    ]
    .concat()
}

/// Takes off what `with_scratch` has added, if anything.
pub fn take_scratch(private_data: &mut Vec<u8>) -> Option<Remote> {
    let (rest, key) = private_data
        .strip_suffix(SCRATCH_SUFFIX)?
        .split_last_chunk()?;
    let (rest, address) = rest.split_last_chunk()?;
    let scratch = Remote {
        address: u64::from_be_bytes(*address),
        key: u32::from_be_bytes(*key),
    };
    private_data.truncate(rest.len());
    Some(scratch)
}

/// The port of a connection qualifier.
fn port_of(qualifier: u64) -> u16 {
    u16::try_from(qualifier).unwrap_or((qualifier % 32_001 + 33_534) as u16)
}

/// The qualifier of a listener that asked for `qualifier`, and got `port`.
pub fn qualifier_of(qualifier: Option<u64>, port: u16) -> u64 {
    let qualifier = qualifier.unwrap_or(port.into());
    log::debug!(target: "cm", "qualifier {qualifier}: listening on port {port}");
    qualifier
}

/// The private data of a reject. With none of the consumer's, it is the provider's refusal.
pub fn reject_data(private_data: Option<&[u8]>) -> Vec<u8> {
    private_data.map_or_else(Vec::new, |data| [&REJECT_PREFIX, data].concat())
}

/// What a peer's reject means.
pub fn ending_of_reject(private_data: &[u8]) -> Ending {
    let data = private_data.strip_prefix(&REJECT_PREFIX);
    data.map_or(Ending::Refused, |data| Ending::Rejected(data.to_vec()))
}

pub fn request(conn: ConnId, peer: SocketAddr, private_data: Vec<u8>) -> Box<ConnRequest> {
    Box::new(ConnRequest {
        conn,
        address: encode(peer),
        qualifier: peer.port().into(),
        qp_type: QpType::Rc,
        private_data,
    })
}

/// A `sockaddr_in` or a `sockaddr_in6`.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
struct IpAddress {
    family: u16,
    port: U16,
    v4: [u8; 4],
    v6: [u8; 16],
    scope: u32,
}

pub fn encode(address: SocketAddr) -> IaAddress {
    let mut fields = IpAddress {
        port: address.port().into(),
        ..IpAddress::default()
    };
    match address {
        SocketAddr::V4(v4) => (fields.family, fields.v4) = (libc::AF_INET as u16, v4.ip().octets()),
        SocketAddr::V6(v6) => {
            fields.family = libc::AF_INET6 as u16;
            (fields.v6, fields.scope) = (v6.ip().octets(), v6.scope_id());
        }
    }
    IaAddress::new(fields.as_bytes())
}

/// It has no scope, for one that came from a peer numbers the peer's interfaces.
fn decode(address: &IaAddress) -> SocketAddr {
    let fields: IpAddress = transmute!(*address.bytes());
    let ip = match address.family() {
        libc::AF_INET => IpAddr::from(fields.v4),
        _ => Ipv6Addr::from(fields.v6).to_canonical(),
    };
    (ip, fields.port.get()).into()
}

/// The addressing of an adapter that has this address, with port 0.
#[derive(Clone, Copy)]
pub struct IpAddressing(pub SocketAddr);

impl IpAddressing {
    /// Where a peer at `address` listens for `qualifier`.
    pub fn destination(self, address: &IaAddress, qualifier: u64) -> SocketAddr {
        let mut peer = SocketAddr::new(decode(address).ip(), port_of(qualifier));
        if let (SocketAddr::V6(peer), SocketAddr::V6(local)) = (&mut peer, self.0) {
            peer.set_scope_id(local.scope_id());
        }
        peer
    }

    /// Prints the "cause; remedy" of a connect from `port`, which is 0 if it has none yet.
    pub fn report_connect(self, (interface, port): (&str, u16), peer: SocketAddr, cause: &str) {
        let local = match port {
            0 => self.0.ip().to_string(),
            _ => SocketAddr::new(self.0.ip(), port).to_string(),
        };
        log::error!("connect from {local} on {interface} to {peer}: {cause}");
    }

    /// Where to listen for `qualifier`. With none, the port is 0.
    pub fn listening(mut self, qualifier: Option<u64>) -> SocketAddr {
        self.0.set_port(qualifier.map_or(0, port_of));
        self.0
    }
}

fn unsupported(cause: String) -> Error {
    Error::new(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED).because(cause)
}

impl Addressing for IpAddressing {
    fn local(&self, qualifier: u64) -> IaAddress {
        encode(self.listening(Some(qualifier)))
    }

    fn remote(&self, address: &IaAddress, qualifier: u64) -> Result<IaAddress> {
        let peer = self.destination(address, qualifier);
        ensure(peer.is_ipv4() == self.0.is_ipv4(), || {
            unsupported(format!(
                "{} and the adapter's {} are of different families; open an adapter on a matching address",
                peer.ip(),
                self.0.ip()
            ))
        })?;
        Ok(encode(peer))
    }

    fn qualifier_in(&self, address: &IaAddress) -> u64 {
        decode(address).port().into()
    }

    fn check_common(&self, comm: DAT_COMM, address: &IaAddress) -> Result<()> {
        let is_stream = comm.domain == self.local(0).family()
            && comm.r#type == libc::SOCK_STREAM
            && [0, libc::IPPROTO_TCP].contains(&comm.protocol);
        ensure(is_stream, || {
            Error::of(DAT_COMM_NOT_SUPPORTED)
                .because("only TCP streams are served; pass SOCK_STREAM and the adapter's family")
        })?;
        let (asked, own) = (decode(address).ip(), self.0.ip());
        ensure(asked == own || asked.is_unspecified(), || {
            unsupported(format!("{asked} is not the adapter's address; pass {own}"))
        })
    }

    fn host_of(&self, address: &IaAddress) -> String {
        decode(address).ip().to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_qualifiers_fold_as_in_the_reference() {
        let ports = [1, 65_535, 65_536, 96_002, 96_003].map(port_of);
        assert_eq!(ports, [1, 65_535, 35_068, 65_534, 33_534]);
    }

    #[test]
    fn a_peers_address_takes_our_scope_and_the_qualifiers_port() {
        let reach = |ours: &str, theirs: &str| {
            let theirs = encode(theirs.parse().unwrap());
            let peer = IpAddressing(ours.parse().unwrap()).destination(&theirs, 7);
            peer.to_string()
        };
        assert_eq!(reach("[fe80::1%2]:0", "[fe80::9%5]:1"), "[fe80::9%2]:7");
        assert_eq!(reach("192.0.2.1:0", "[::ffff:192.0.2.9]:1"), "192.0.2.9:7");
    }
}
