//! The one message of scm and ucm. Nothing in one that arrives is trusted.

use crate::transport::{Ending, IaAddress, QpType};
use arrayvec::ArrayVec;
use zerocopy::{
    FromBytes, FromZeros, Immutable, IntoBytes,
    big_endian::{U16, U32},
};

pub const PRIVATE_DATA: usize = 68;

const VERSION: u16 = 9;
const OLDEST_VERSION: u16 = 6;
const FIRST_WITH_READS: u16 = 7;
/// Before it, two more bytes follow the header on a socket.
const FIRST_WITH_SHORT_HEADER: u16 = 8;
const FIRST_WITH_MTU: u16 = 9;
const HEADER: usize = size_of::<Header>();
const LONG_HEADER: usize = HEADER + 2;

/// By role, because the reference sends back bytes that it does not use.
const ACTIVE_TAG: [u8; 8] = *b"dapl-rq1";
const PASSIVE_TAG: [u8; 8] = *b"dapl-rp1";

const RC: u8 = 2;
pub(super) const UD: u8 = 4;
/// Queue pair numbers and packet sequence numbers have 24 bits.
const MOST_24_BITS: u32 = 0xff_ffff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Request = 1,
    Reply = 2,
    RejectByUser = 3,
    RejectByCm = 4,
    ReadyToUse = 5,
    DisconnectRequest = 6,
    DisconnectReply = 7,
    // Only our own peers get the rest, for the reference would take them for rejects.
    /// The request has come, and awaits the consumer.
    Wait = 0x101,
    /// The sender's process is exiting.
    Leaving = 0x102,
    /// Asks one that is leaving whether it has left.
    Probe = 0x103,
}

impl Op {
    const ALL: [Self; 10] = [
        Self::Request,
        Self::Reply,
        Self::RejectByUser,
        Self::RejectByCm,
        Self::ReadyToUse,
        Self::DisconnectRequest,
        Self::DisconnectReply,
        Self::Wait,
        Self::Leaving,
        Self::Probe,
    ];

    fn has_private_data(self) -> bool {
        matches!(self, Self::Request | Self::Reply | Self::RejectByUser)
    }

    /// A message's first four bytes, which are all that scm sends of some.
    pub fn word(self) -> [u8; 4] {
        (u32::from(VERSION) << 16 | self as u32).to_be_bytes()
    }

    /// The version and operation in such a word.
    pub fn of_word(word: [u8; 4]) -> Result<(u16, Self), Invalid> {
        let word = u32::from_be_bytes(word);
        let op = Self::ALL.into_iter().find(|&op| op as u16 == word as u16);
        match ((word >> 16) as u16, op.ok_or(Invalid::Malformed)?) {
            (version @ ..OLDEST_VERSION, _) => Err(Invalid::Version(version)),
            known => Ok(known),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error(
        "the peer speaks version {0} of the wire, and we {OLDEST_VERSION} and later; upgrade it"
    )]
    Version(u16),
    #[error("the peer's message is not one of scm or ucm; use the same kind of adapter there")]
    Malformed,
}

/// The reference's `dcm_addr`, which lies over a `sockaddr_in6`.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub(super) struct DcmAddress {
    pub family: [u8; 2],
    pub lid: U16,
    pub qp_num: U32,
    pub gid: [u8; 16],
    /// The last byte is the queue pair's type.
    pub tail: [u8; 4],
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Header {
    version: U16,
    op: U16,
    // Each pair is the sender's, and then the receiver's.
    ports: [U16; 2],
    qp_nums: [U32; 2],
    data_length: U16,
    _unused: [u8; 2],
    ids: [U32; 2],
    reads_in: u8,
    high_ports: [u8; 2],
    resends: u8,
    mtu: u8,
    _also_unused: [u8; 3],
    saddr: DcmAddress,
    daddr: [u8; IaAddress::LONGEST],
    // The reference has room here for two alternate addresses, and uses neither.
    tag: [u8; 8],
    psn: U32,
    gid: [u8; 16],
    address: [u8; IaAddress::LONGEST],
}

const _: () = assert!(HEADER == 148);

/// How ucm knows one side of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Side {
    /// It has 24 bits, of which only 16 are compared.
    pub port: u32,
    /// That of its adapter's queue pair for these messages.
    pub qp_num: u32,
    /// 0 until it is known.
    pub id: u32,
}

/// What a side says of its queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub lid: u16,
    pub gid: [u8; 16],
    pub qp_num: u32,
    pub qp_type: QpType,
    /// Old versions say neither this nor the next.
    pub reads_in: Option<u8>,
    /// An `ibv_mtu`.
    pub mtu: Option<u8>,
    pub extension: Option<Extension>,
}

/// What only we say. It counts where both sides do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extension {
    pub is_active: bool,
    pub psn: u32,
    /// The one that the sender would rather use.
    pub gid: [u8; 16],
    /// The sender's IA address.
    pub address: [u8; IaAddress::LONGEST],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub version: u16,
    pub op: Op,
    pub from: Side,
    pub to: Side,
    pub resends: u8,
    pub terms: Terms,
    /// On scm the sender's socket address, and on ucm the receiver's `dcm_addr`.
    pub daddr: [u8; IaAddress::LONGEST],
    pub private_data: ArrayVec<u8, PRIVATE_DATA>,
}

impl Terms {
    /// These, as from the side that `is_active` or is not.
    pub fn in_role(mut self, is_active: bool) -> Self {
        (self.extension.iter_mut()).for_each(|it| it.is_active = is_active);
        self
    }

    /// The same for a peer's, whose extension is only an echo of ours if it has our role.
    pub fn of_peer(mut self, is_active: bool) -> Self {
        self.extension = self.extension.filter(|it| it.is_active == is_active);
        self
    }

    pub(super) fn dcm_address(&self) -> DcmAddress {
        let qp_type = if self.qp_type == QpType::Ud { UD } else { RC };
        DcmAddress {
            family: [0; 2],
            lid: self.lid.into(),
            qp_num: self.qp_num.into(),
            gid: self.gid,
            tail: [0, 0, 0, qp_type],
        }
    }
}

impl Message {
    pub const LONGEST: usize = LONG_HEADER + PRIVATE_DATA;

    /// `private_data` is within `PRIVATE_DATA`.
    pub fn new(op: Op, terms: Terms, private_data: &[u8]) -> Self {
        Self {
            version: VERSION,
            op,
            from: Side::default(),
            to: Side::default(),
            resends: 0,
            terms,
            daddr: [0; _],
            private_data: private_data.iter().copied().collect(),
        }
    }

    /// A refusal of it, from the adapter with these terms. The reference goes by the type in that.
    pub fn refusal(&self, own: Terms) -> Self {
        let qp_type = self.terms.qp_type;
        Self {
            version: self.version.min(VERSION),
            from: self.to,
            to: self.from,
            daddr: zerocopy::transmute!(self.terms.dcm_address()),
            ..Self::new(Op::RejectByCm, Terms { qp_type, ..own }, &[])
        }
    }

    /// Makes it another message of the same connection.
    pub fn set(&mut self, op: Op, private_data: &[u8]) {
        (self.op, self.private_data) = (op, private_data.iter().copied().collect());
    }

    /// Makes it a reject. `None` is a refusal by the provider.
    pub fn set_reject(&mut self, private_data: Option<&[u8]>) {
        let op = private_data.map_or(Op::RejectByCm, |_| Op::RejectByUser);
        self.set(op, private_data.unwrap_or_default());
    }

    /// What it means as an answer that is no `Reply`.
    pub fn ending(&self) -> Ending {
        match self.op {
            Op::RejectByUser => Ending::Rejected(self.private_data.to_vec()),
            _ => Ending::Refused,
        }
    }

    pub fn to_datagram(&self) -> ArrayVec<u8, { Self::LONGEST }> {
        self.encode(HEADER)
    }

    pub fn to_stream(&self) -> ArrayVec<u8, { Self::LONGEST }> {
        self.encode(match self.version {
            FIRST_WITH_SHORT_HEADER.. => HEADER,
            _ => LONG_HEADER,
        })
    }

    fn encode(&self, header_length: usize) -> ArrayVec<u8, { Self::LONGEST }> {
        let (sides, terms) = ([self.from, self.to], &self.terms);
        let has_data = usize::from(self.op.has_private_data());
        let data = &self.private_data[..has_data * self.private_data.len()];
        let mut header = Header {
            version: self.version.into(),
            op: (self.op as u16).into(),
            ports: sides.map(|side| (side.port as u16).into()),
            qp_nums: sides.map(|side| side.qp_num.into()),
            data_length: (data.len() as u16).into(),
            ids: sides.map(|side| side.id.into()),
            reads_in: terms.reads_in.unwrap_or(0),
            high_ports: sides.map(|side| (side.port >> 16) as u8),
            resends: self.resends,
            mtu: terms.mtu.unwrap_or(0),
            saddr: terms.dcm_address(),
            daddr: self.daddr,
            ..Header::new_zeroed()
        };
        if let Some(own) = terms.extension {
            header.tag = [PASSIVE_TAG, ACTIVE_TAG][usize::from(own.is_active)];
            (header.psn, header.gid, header.address) = (own.psn.into(), own.gid, own.address);
        }
        let parts = [header.as_bytes(), &[0; 2][..header_length - HEADER], data];
        parts.into_iter().flatten().copied().collect()
    }

    pub fn from_datagram(bytes: &[u8]) -> Result<Self, Invalid> {
        let (header, data) = Header::read_from_prefix(bytes).map_err(|_| Invalid::Malformed)?;
        // The reference leaves an earlier length in a message that has no data.
        let length = match usize::from(header.data_length) {
            _ if data.is_empty() && header.op.get() != Op::Request as u16 => 0,
            length => length,
        };
        Self::decode(&header, data.get(..length))
    }

    /// The message that starts what a socket has brought, and its length, once it is whole.
    pub fn from_stream(bytes: &[u8]) -> Result<Option<(Self, usize)>, Invalid> {
        let Some(&word) = bytes.first_chunk() else {
            return Ok(None);
        };
        let (version, op) = Op::of_word(word)?;
        let Ok((header, _)) = Header::read_from_prefix(bytes) else {
            return Ok(None);
        };
        let length = usize::from(header.data_length);
        // The reference's second try at a connect has the long header under the new version.
        let is_second_try = op == Op::Request && bytes.len() == LONG_HEADER + length;
        let start = match version < FIRST_WITH_SHORT_HEADER || is_second_try {
            true => LONG_HEADER,
            false => HEADER,
        };
        match bytes.get(start..start + length) {
            None if length <= PRIVATE_DATA => Ok(None),
            None => Err(Invalid::Malformed),
            data => Ok(Some((Self::decode(&header, data)?, start + length))),
        }
    }

    fn decode(header: &Header, data: Option<&[u8]>) -> Result<Self, Invalid> {
        let (version, op) = Op::of_word(zerocopy::transmute!([header.version, header.op]))?;
        let data = if op.has_private_data() {
            data
        } else {
            Some(&[][..])
        };
        let private_data = data.and_then(|data| data.try_into().ok());
        let (saddr, qp_num) = (&header.saddr, header.saddr.qp_num.get());
        let names_a_qp = (2..=MOST_24_BITS).contains(&qp_num) && [RC, UD].contains(&saddr.tail[3]);
        if matches!(op, Op::Request | Op::Reply) && !names_a_qp {
            return Err(Invalid::Malformed);
        }
        let [from, to] = [0, 1].map(|side| Side {
            port: u32::from(header.high_ports[side]) << 16 | u32::from(header.ports[side]),
            qp_num: header.qp_nums[side].get(),
            id: header.ids[side].get(),
        });
        let extension = Extension {
            is_active: header.tag == ACTIVE_TAG,
            psn: header.psn.get() & MOST_24_BITS,
            gid: header.gid,
            address: header.address,
        };
        let terms = Terms {
            lid: saddr.lid.get(),
            gid: saddr.gid,
            qp_num,
            qp_type: [QpType::Rc, QpType::Ud][usize::from(saddr.tail[3] == UD)],
            reads_in: Some(header.reads_in).filter(|_| version >= FIRST_WITH_READS),
            mtu: Some(header.mtu).filter(|mtu| version >= FIRST_WITH_MTU && (1..=5).contains(mtu)),
            extension: Some(extension).filter(|_| [ACTIVE_TAG, PASSIVE_TAG].contains(&header.tag)),
        };
        Ok(Self {
            version,
            op,
            from,
            to,
            resends: header.resends,
            terms,
            daddr: header.daddr,
            private_data: private_data.ok_or(Invalid::Malformed)?,
        })
    }
}

/// Whatever `bytes` parse as survives the wire, and is not found in any less of a stream.
#[cfg(any(test, fuzzing))]
pub fn assert_parses_safely(bytes: &[u8]) {
    if let Ok(message) = Message::from_datagram(bytes) {
        assert_eq!(Message::from_datagram(&message.to_datagram()), Ok(message));
    }
    if let Ok(Some((message, length))) = Message::from_stream(bytes) {
        assert!(length <= bytes.len());
        let sent = message.to_stream();
        for cut in 0..sent.len() {
            assert_eq!(Message::from_stream(&sent[..cut]), Ok(None));
        }
        assert_eq!(Message::from_stream(&sent), Ok(Some((message, sent.len()))));
    }
}
