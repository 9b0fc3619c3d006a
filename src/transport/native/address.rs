//! ucm's addresses. Each names one open adapter, and has all that matters in its first 16 bytes.

use super::message::{DcmAddress, Message, Terms, UD};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::{Addressing, IaAddress, cma::IpAddressing},
};
use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};
use zerocopy::{IntoBytes, transmute};

/// In the padding of a `sockaddr_in`, before a LID and a queue pair's number.
const MARK: [u8; 3] = *b"ucm";
/// Starts the GID field where an IPv4 address follows it.
const GID_MARK: [u8; 4] = *b"\xfducm";
/// In the LID field of such an address.
const NO_LID: u16 = 0xffff;
const LAST_UNICAST_LID: u16 = 0xbfff;

/// An adapter's queue pair for ucm's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peer {
    /// 0 on RoCE.
    pub lid: u16,
    /// All zeros on InfiniBand.
    pub gid: [u8; 16],
    pub qp_num: u32,
}

impl Peer {
    /// `gid` counts only with no `lid`.
    pub fn new(lid: u16, gid: [u8; 16], qp_num: u32) -> Option<Self> {
        let gid = if lid == 0 { gid } else { [0; _] };
        let is_valid = lid <= LAST_UNICAST_LID && (2..0xff_ffff).contains(&qp_num);
        (is_valid && (lid != 0 || gid != [0; _])).then_some(Self { lid, gid, qp_num })
    }

    /// `None` for an IP address.
    pub fn at(address: &IaAddress) -> Option<Self> {
        let fields: DcmAddress = transmute!(*address.bytes());
        let [head, next, ..]: [[u8; 4]; 4] = transmute!(fields.gid);
        let mapped = |ip: [u8; 4]| Ipv4Addr::from(ip).to_ipv6_mapped().octets();
        if address.family() == libc::AF_INET {
            let (lid, qp_num) = ([head[3], next[0]], [0, next[1], next[2], next[3]]);
            let (lid, qp_num) = (u16::from_be_bytes(lid), u32::from_be_bytes(qp_num));
            return Self::new(lid, mapped(fields.qp_num.to_bytes()), qp_num)
                .filter(|_| head.starts_with(&MARK));
        }
        match fields.lid.get() {
            NO_LID if head == GID_MARK => Self::new(0, mapped(next), fields.qp_num.get()),
            // dtest passes on only the port, flow and scope of a `sockaddr_in6`.
            NO_LID => Self::new(0, mapped(fields.tail), fields.qp_num.get()),
            lid => Self::new(lid, fields.gid, fields.qp_num.get()),
        }
    }

    /// Its address. One that `must_be_ipv4` has `ip` in it, and leaves the port to the program.
    pub fn address(self, must_be_ipv4: bool, gid: [u8; 16], ip: IpAddr) -> IaAddress {
        let roce_ip = Ipv6Addr::from(self.gid).to_ipv4_mapped();
        let ip = match (self.lid, ip) {
            (0, _) => roce_ip,
            (_, IpAddr::V4(ip)) => Some(ip),
            (_, IpAddr::V6(_)) => Some(Ipv4Addr::LOCALHOST),
        };
        if let Some(ip) = ip.filter(|_| must_be_ipv4) {
            let (family, lid) = ((libc::AF_INET as u16).to_ne_bytes(), self.lid.to_be_bytes());
            let qp_num = &self.qp_num.to_be_bytes()[1..];
            let parts = [&family[..], &[0; 2], &ip.octets(), &MARK, &lid, qp_num];
            return IaAddress::new(&parts.concat());
        }
        let mut fields = self.dcm_address(gid);
        if let Some(ip) = roce_ip {
            (fields.lid, fields.tail) = (NO_LID.into(), ip.octets());
            fields.gid = transmute!([GID_MARK, ip.octets(), [0; 4], [0; 4]]);
        }
        IaAddress::new(fields.as_bytes())
    }

    /// The reference's form, which on InfiniBand shows the port's `gid`.
    pub(super) fn dcm_address(self, gid: [u8; 16]) -> DcmAddress {
        DcmAddress {
            family: (libc::AF_INET6 as u16).to_ne_bytes(),
            lid: self.lid.into(),
            qp_num: self.qp_num.into(),
            gid: if self.lid == 0 { self.gid } else { gid },
            tail: [0, 0, 0, UD],
        }
    }

    /// Its address, from the terms that it has sent.
    pub fn address_in(self, terms: &Terms) -> IaAddress {
        match terms.extension {
            Some(theirs) => IaAddress::new(&theirs.address),
            None => IaAddress::new(self.dcm_address(terms.gid).as_bytes()),
        }
    }

    pub fn sender_of(message: &Message) -> Option<Self> {
        match message.terms.lid {
            0 => Self::at(&IaAddress::new(&message.terms.extension?.address)),
            lid => Self::new(lid, [0; _], message.from.qp_num),
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lid {
            0 => write!(f, "{}", Ipv6Addr::from(self.gid).to_canonical()),
            lid => write!(f, "LID {lid:#x}"),
        }
    }
}

/// The host in any address of ours, or of the reference's.
pub fn host_of(address: &IaAddress) -> String {
    let as_ip = || IpAddressing((Ipv4Addr::UNSPECIFIED, 0).into()).host_of(address);
    Peer::at(address).map_or_else(as_ip, |peer| peer.to_string())
}

/// scm's addresses are IP addresses. A ucm adapter takes those too, and reaches them by scm.
pub struct NativeAddressing {
    pub ip: SocketAddr,
    pub ucm: Option<IaAddress>,
}

impl NativeAddressing {
    /// `None` if `address` is to be reached by scm.
    pub fn ucm_peer(&self, address: &IaAddress) -> Option<Peer> {
        self.ucm.and(Peer::at(address))
    }
}

fn unsupported(cause: impl fmt::Display) -> Error {
    Error::new(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED).because(cause)
}

impl Addressing for NativeAddressing {
    fn local(&self, qualifier: u64) -> IaAddress {
        let ucm = self.ucm.filter(|_| qualifier == 0);
        ucm.unwrap_or_else(|| IpAddressing(self.ip).local(qualifier))
    }

    fn adapter_in(&self, address: &IaAddress) -> Option<u32> {
        self.ucm_peer(address).map(|peer| peer.qp_num)
    }

    fn is_whole(&self, start: &IaAddress) -> bool {
        let fields: DcmAddress = transmute!(*start.bytes());
        match fields.lid.get() {
            0 => false,
            NO_LID => fields.gid.starts_with(&GID_MARK),
            _ => Peer::at(start).is_some(),
        }
    }

    fn remote(&self, address: &IaAddress, qualifier: u64) -> Result<IaAddress> {
        match (self.ucm.as_ref().and_then(Peer::at), Peer::at(address)) {
            (Some(own), Some(peer)) if (own.lid == 0) == (peer.lid == 0) => Ok(*address),
            (Some(own), Some(peer)) => Err(unsupported(format_args!(
                "one of {peer} and the adapter's {own} is on InfiniBand, and one on RoCE; \
                 open an adapter on the peer's fabric"
            ))),
            (None, Some(peer)) if address.family() != libc::AF_INET => Err(unsupported(
                format_args!("{peer} has a ucm adapter, and this one is scm; use one kind on both"),
            )),
            _ => IpAddressing(self.ip).remote(address, qualifier),
        }
    }

    fn qualifier_in(&self, address: &IaAddress) -> u64 {
        let port = IpAddressing(self.ip).qualifier_in(address);
        Peer::at(address).map_or(port, |_| 0)
    }

    fn check_common(&self, comm: DAT_COMM, address: &IaAddress) -> Result<()> {
        ensure(Peer::at(address).is_none(), || {
            unsupported(format_args!(
                "a ucm address has no room for a port; pass {}",
                self.ip.ip()
            ))
        })?;
        IpAddressing(self.ip).check_common(comm, address)
    }

    fn host_of(&self, address: &IaAddress) -> String {
        host_of(address)
    }
}
