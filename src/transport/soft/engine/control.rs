//! The payloads of RDMAP's requests and responses (RFC 5040 and 7306). Both links carry them.

use crate::transport::Remote;
use zerocopy::{
    FromBytes, Immutable, IntoBytes,
    big_endian::{U32, U64},
};

/// A Terminate may quote the headers of the frame at fault.
pub const LONGEST: usize = 96;

const FETCH_AND_ADD: u32 = 0;
const COMPARE_AND_SWAP: u32 = 2;

/// The payload that starts `bytes`.
pub fn decode<Payload: FromBytes>(bytes: &[u8; LONGEST]) -> Payload {
    const { assert!(size_of::<Payload>() <= LONGEST) };
    Payload::read_from_prefix(bytes).map_or(Payload::new_zeroed(), |(payload, _)| payload)
}

/// A `Remote` on the wire.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct TaggedBuffer {
    key: U32,
    address: U64,
}

impl From<Remote> for TaggedBuffer {
    fn from(Remote { key, address }: Remote) -> Self {
        let (key, address) = (key.into(), address.into());
        Self { key, address }
    }
}

impl From<TaggedBuffer> for Remote {
    fn from(TaggedBuffer { key, address }: TaggedBuffer) -> Self {
        let (key, address) = (key.get(), address.get());
        Self { key, address }
    }
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ReadRequest {
    pub sink: TaggedBuffer,
    pub length: U32,
    pub source: TaggedBuffer,
}

impl ReadRequest {
    pub fn new(sink: Remote, length: u32, source: Remote) -> Self {
        Self {
            sink: sink.into(),
            length: length.into(),
            source: source.into(),
        }
    }
}

/// DAT's 32 bits, which are never swapped, and 32 that are not used.
pub type Immediate = [u32; 2];

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct AtomicResponse {
    pub id: U32,
    pub original: U64,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct AtomicRequest {
    /// In the low four bits.
    code: U32,
    pub id: U32,
    pub target: TaggedBuffer,
    operand: U64,
    operand_mask: U64,
    compare: U64,
    compare_mask: U64,
}

impl AtomicRequest {
    pub fn fetch_and_add(id: u32, target: Remote, operand: u64) -> Self {
        Self {
            code: FETCH_AND_ADD.into(),
            id: id.into(),
            target: target.into(),
            operand: operand.into(),
            operand_mask: U64::ZERO,
            compare: U64::ZERO,
            compare_mask: U64::MAX_VALUE,
        }
    }

    pub fn compare_and_swap(id: u32, target: Remote, compare: u64, swap: u64) -> Self {
        Self {
            code: COMPARE_AND_SWAP.into(),
            operand_mask: U64::MAX_VALUE,
            compare: compare.into(),
            ..Self::fetch_and_add(id, target, swap)
        }
    }

    fn code(&self) -> u32 {
        self.code.get() & 0xf
    }

    pub fn is_known(&self) -> bool {
        [FETCH_AND_ADD, COMPARE_AND_SWAP].contains(&self.code())
    }

    /// What the target holds afterwards.
    pub fn apply(&self, old: u64) -> u64 {
        let (operand, mask) = (self.operand.get(), self.operand_mask.get());
        match self.code() {
            // A set bit is the top of a field, and no carry leaves it.
            FETCH_AND_ADD => (old & !mask).wrapping_add(operand & !mask) ^ ((old ^ operand) & mask),
            _ if (old ^ self.compare.get()) & self.compare_mask.get() == 0 => {
                old & !mask | operand & mask
            }
            _ => old,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGET: Remote = Remote { address: 8, key: 9 };

    #[test]
    fn atomics_survive_the_wire_and_honour_masks() {
        let through_wire = |request: AtomicRequest| {
            let mut bytes = [0; LONGEST];
            bytes[..52].copy_from_slice(request.as_bytes());
            decode::<AtomicRequest>(&bytes)
        };
        let add = AtomicRequest::fetch_and_add(1, TARGET, 0x0101);
        assert_eq!(through_wire(add).apply(0x00ff), 0x0200);
        assert_eq!(
            through_wire(AtomicRequest {
                operand_mask: 0x80.into(),
                ..add
            })
            .apply(0x00ff),
            0x0100
        );
        let swap = through_wire(AtomicRequest::compare_and_swap(1, TARGET, 5, 6));
        assert_eq!([swap.apply(5), swap.apply(7)], [6, 7]);
    }
}
