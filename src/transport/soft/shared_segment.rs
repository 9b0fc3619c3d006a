//! The memory that an adapter shows to all its shared-memory peers: its doorbell and its keys.

use super::{
    keys::{FIRST_ENTRIES, KeyTable, MOST_ENTRIES, Memory},
    shm::Doorbell,
};
use crate::sys::{Mapping, Private, longest_file, shared_memory};
use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    ptr,
    sync::{Arc, atomic::AtomicU32},
};

/// Peers may write only below this. It is a multiple of every page size.
const KEYS_OFFSET: usize = 1 << 16;
/// The front, and the start of the table.
const RESERVED: usize = 256 << 10;
const SIZE: usize = size_for(MOST_ENTRIES);

const fn size_for(entries: usize) -> usize {
    KEYS_OFFSET + KeyTable::size(entries)
}

/// Valid when zeroed.
#[repr(C)]
pub struct Front {
    pub doorbell: Doorbell,
    /// How many peers are copying to or from the owner's memory, or were when they died.
    pub vm_copies: AtomicU32,
}

/// Untouched pages take no memory, so most of it costs nothing.
#[derive(Clone)]
pub struct SharedSegment {
    /// The mapping's address.
    start: usize,
    _mapping: Arc<Mapping>,
    /// How many entries of the table can be written.
    entries: usize,
}

impl SharedSegment {
    fn new(mapping: Mapping, entries: usize) -> Self {
        Self {
            start: mapping.start().expose_provenance(),
            _mapping: Arc::new(mapping),
            entries,
        }
    }

    pub fn private() -> io::Result<Self> {
        Ok(Self::new(Mapping::private(SIZE)?, MOST_ENTRIES))
    }

    /// Returns it with the file that peers map, which has as many entries as `ulimit -f` allows.
    pub fn shared() -> io::Result<(Self, Private<OwnedFd>)> {
        let (mut entries, limit) = (MOST_ENTRIES, longest_file());
        while size_for(entries) > limit && entries > FIRST_ENTRIES {
            entries /= 2;
        }
        let file = shared_memory("dapl-adapter", size_for(entries), RESERVED)?;
        let mapping = Mapping::shared(&file, KEYS_OFFSET..=SIZE, SIZE)?;
        Ok((Self::new(mapping, entries), file))
    }

    pub fn of_peer(file: impl AsFd) -> io::Result<Self> {
        let mapping = Mapping::shared(file, KEYS_OFFSET..=SIZE, KEYS_OFFSET)?;
        Ok(Self::new(mapping, 0))
    }

    pub fn entries(&self) -> usize {
        self.entries
    }

    #[inline]
    pub fn front(&self) -> &Front {
        const { assert!(size_of::<Front>() <= KEYS_OFFSET) };
        // SAFETY: it fits, the mapping is aligned, and it holds only atomics.
        unsafe { &*ptr::with_exposed_provenance(self.start) }
    }

    #[inline]
    pub fn keys(&self) -> &KeyTable {
        // SAFETY: as for `front`. A peer's table is mapped read-only, and is only loaded from.
        unsafe { &*ptr::with_exposed_provenance(self.start + KEYS_OFFSET) }
    }

    /// Only for our own shared segment.
    #[inline]
    pub fn memory(&self) -> Memory<'_> {
        Memory(self.keys())
    }
}
