//! Addresses and connection qualifiers, which only a connection manager understands.

use crate::{abi::DAT_COMM, error::Result};

/// The bytes of a `DAT_IA_ADDRESS_PTR`. Only the first two, the family, mean the same everywhere.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub struct IaAddress {
    bytes: [u8; Self::LONGEST],
    /// C may copy a whole `sockaddr_storage` from a pointer to it.
    padding: [u8; 128 - Self::LONGEST],
}

impl IaAddress {
    /// The size of `DAT_SOCK_ADDR6`.
    pub const LONGEST: usize = 28;

    /// `bytes`, of which there are at most `LONGEST`, and then zeros.
    pub fn new(bytes: &[u8]) -> Self {
        let mut all = [0; Self::LONGEST];
        all[..bytes.len()].copy_from_slice(bytes);
        Self {
            bytes: all,
            padding: [0; _],
        }
    }

    /// For the connection manager to parse.
    pub fn bytes(&self) -> &[u8; Self::LONGEST] {
        &self.bytes
    }

    /// An `AF_*` number.
    pub fn family(&self) -> i32 {
        u16::from_ne_bytes([self.bytes[0], self.bytes[1]]).into()
    }
}

/// What a connection manager's addresses mean.
pub trait Addressing {
    /// The adapter's own address, with `qualifier` in it if it has room for one.
    fn local(&self, qualifier: u64) -> IaAddress;
    /// Whether the first 16 bytes of an `AF_INET6` address are all that is needed of it.
    fn is_whole(&self, _start: &IaAddress) -> bool {
        false
    }
    /// Checks that `address` is one to connect to, and returns it as queries are to show it.
    fn remote(&self, address: &IaAddress, qualifier: u64) -> Result<IaAddress>;
    /// The qualifier that is in `address`, or 0.
    fn qualifier_in(&self, address: &IaAddress) -> u64;
    /// Checks that a common service point can serve `comm` on `address`.
    fn check_common(&self, comm: DAT_COMM, address: &IaAddress) -> Result<()>;
    /// The host that `address` names, for messages.
    fn host_of(&self, address: &IaAddress) -> String;
    /// Where qualifiers are each adapter's own, what tells it from the others on its host.
    fn adapter_in(&self, _address: &IaAddress) -> Option<u32> {
        None
    }
}
