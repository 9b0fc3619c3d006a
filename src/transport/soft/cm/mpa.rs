//! MPA's request and reply frames (RFC 5044), with the enhanced set-up of RFC 6581.

use zerocopy::{FromBytes, Immutable, IntoBytes, big_endian::U16};

const REQUEST_KEY: &[u8; 16] = b"MPA ID Req Frame";
const REPLY_KEY: &[u8; 16] = b"MPA ID Rep Frame";
const LONGEST_DATA: usize = 512;

const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECT: u8 = 0x20;
const ENHANCED: u8 = 0x10;

const PEER_TO_PEER: u16 = 0x8000;
const READY_BY_WRITE: u16 = 0x8000;
const READY_BY_READ: u16 = 0x4000;
const DEPTH: u16 = 0x3fff;
/// A depth that MPA is not to negotiate.
pub const UNNEGOTIATED: u16 = DEPTH;

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Header {
    key: [u8; 16],
    flags: u8,
    revision: u8,
    /// Of the private data, with any `Depths`.
    length: U16,
}

/// Lead the private data of an enhanced frame: reads in and reads out, each under two flags.
type Depths = [U16; 2];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mpa {
    pub is_reply: bool,
    pub markers: bool,
    pub crc: bool,
    pub reject: bool,
    pub enhanced: Option<Enhanced>,
    pub private_data: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Enhanced {
    pub reads_in: u16,
    pub reads_out: u16,
    /// The active side will say when it is ready, after which either side may send first.
    pub peer_to_peer: bool,
    pub ready_by_write: bool,
    pub ready_by_read: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    /// At least this many more bytes belong to the frame.
    Needs(usize),
    Whole(Mpa),
    Invalid(&'static str),
}

fn flag<N: Default>(is_set: bool, bit: N) -> N {
    if is_set { bit } else { N::default() }
}

impl Mpa {
    pub fn encode(&self) -> Vec<u8> {
        let depths = self.enhanced.map(|it| {
            let reads_in = it.reads_in | flag(it.peer_to_peer, PEER_TO_PEER);
            let reads_out = it.reads_out
                | flag(it.ready_by_write, READY_BY_WRITE)
                | flag(it.ready_by_read, READY_BY_READ);
            [reads_in, reads_out].map(U16::new)
        });
        let is_enhanced = depths.is_some();
        let flags = flag(self.markers, MARKERS)
            | flag(self.crc, CRC)
            | flag(self.reject, REJECT)
            | flag(is_enhanced, ENHANCED);
        let depths = depths.as_slice().as_bytes();
        let header = Header {
            key: *if self.is_reply {
                REPLY_KEY
            } else {
                REQUEST_KEY
            },
            flags,
            revision: 1 + u8::from(is_enhanced),
            length: ((depths.len() + self.private_data.len()) as u16).into(),
        };
        [header.as_bytes(), depths, &self.private_data].concat()
    }

    /// `bytes` are the start of a frame, and no more than the last answer asked for.
    pub fn parse(bytes: &[u8], is_reply: bool) -> Parsed {
        let key = if is_reply { REPLY_KEY } else { REQUEST_KEY };
        if bytes
            .iter()
            .zip(key)
            .any(|(byte, expected)| byte != expected)
        {
            return Parsed::Invalid("it does not speak iWARP");
        }
        let Ok((header, data)) = Header::read_from_prefix(bytes) else {
            return Parsed::Needs(size_of::<Header>() - bytes.len());
        };
        let (flags, revision, length) = (header.flags, header.revision, header.length.into());
        let is_enhanced = revision == 2 && flags & ENHANCED != 0;
        if !(1..=2).contains(&revision) {
            return Parsed::Invalid("it speaks an MPA revision other than 1 and 2");
        } else if length > LONGEST_DATA || is_enhanced && length < size_of::<Depths>() {
            return Parsed::Invalid("its MPA frame has an impossible length");
        } else if data.len() < length {
            return Parsed::Needs(length - data.len());
        }
        let (depths, private_data) = match Depths::read_from_prefix(&data[..length]) {
            Ok((depths, rest)) if is_enhanced => (Some(depths.map(U16::get)), rest),
            _ => (None, &data[..length]),
        };
        let enhanced = depths.map(|[first, second]| Enhanced {
            reads_in: first & DEPTH,
            reads_out: second & DEPTH,
            peer_to_peer: first & PEER_TO_PEER != 0,
            ready_by_write: second & READY_BY_WRITE != 0,
            ready_by_read: second & READY_BY_READ != 0,
        });
        Parsed::Whole(Self {
            is_reply,
            markers: flags & MARKERS != 0,
            crc: flags & CRC != 0,
            reject: flags & REJECT != 0,
            enhanced,
            private_data: private_data.to_vec(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn a_frame_is_read_back_and_never_past_its_end(
            [is_reply, markers, crc, reject]: [bool; 4],
            enhanced in option::of((0..=DEPTH, 0..=DEPTH, any::<[bool; 3]>())),
            private_data in vec(any::<u8>(), 0..=508),
        ) {
            let enhanced = enhanced.map(|(reads_in, reads_out, [peer_to_peer, ready_by_write, ready_by_read])| {
                Enhanced { reads_in, reads_out, peer_to_peer, ready_by_write, ready_by_read }
            });
            let frame = Mpa { is_reply, markers, crc, reject, enhanced, private_data };
            let bytes = frame.encode();
            for length in 0..bytes.len() {
                let parsed = Mpa::parse(&bytes[..length], is_reply);
                prop_assert!(matches!(parsed, Parsed::Needs(more) if more > 0 && length + more <= bytes.len()));
            }
            prop_assert!(matches!(Mpa::parse(&bytes, !is_reply), Parsed::Invalid(_)));
            prop_assert_eq!(Mpa::parse(&bytes, is_reply), Parsed::Whole(frame));
        }
    }
}
