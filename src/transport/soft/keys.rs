//! The table of registered memory, which shared-memory peers can read too.
//!
//! A key is 32 random bits, and its low bits are its place in the table, so a lookup is one
//! probe. Doubling the table never makes two keys collide.

use super::{message::TerminateCode, span::Span};
use crate::transport::{Access, Extent, Remote, Sge};
use rand_chacha::{ChaCha8Rng, rand_core::RngCore};
use std::{
    io,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::*, fence},
};

pub const MOST_ENTRIES: usize = 2 << 20;
pub const FIRST_ENTRIES: usize = 256;

const ZERO_BASED: u32 = 1 << 30;
const WINDOW: u32 = 1 << 31;
const NO_KEY: u32 = 0;

/// Valid when zeroed.
#[repr(C)]
pub struct KeyTable {
    mask: AtomicU32,
    entries: [KeyEntry; MOST_ENTRIES],
}

#[repr(C, align(32))]
struct KeyEntry {
    key: AtomicU32,
    pd: AtomicU32,
    /// The one connection that may use it, or 0 for any of the PD.
    connection: AtomicU32,
    flags: AtomicU32,
    start: AtomicU64,
    length: AtomicU64,
}

/// On whose behalf memory is reached.
#[derive(Clone, Copy, Debug)]
pub struct Scope {
    pub pd: u32,
    pub connection: u32,
}

#[derive(Clone, Copy)]
struct Grant {
    scope: Scope,
    flags: u32,
    start: u64,
    length: u64,
}

impl Grant {
    #[inline(always)]
    fn is_for(&self, scope: Scope) -> bool {
        self.scope.pd == scope.pd && [0, scope.connection].contains(&self.scope.connection)
    }

    /// Where `length` bytes at `address` really are, if `scope` may use them so.
    #[inline(always)]
    fn locate(
        &self,
        address: u64,
        length: u32,
        scope: Scope,
        wanted: Access,
    ) -> Result<u64, TerminateCode> {
        let is_local = wanted == Access::LOCAL_READ || wanted == Access::LOCAL_WRITE;
        // Only a window is for one connection, and no window is for local use.
        ensure(
            self.scope.pd == scope.pd && (is_local || self.is_for(scope)),
            TerminateCode::PD,
        )?;
        let relevant = wanted.bits() | if is_local { WINDOW } else { 0 };
        ensure(
            self.flags & relevant == wanted.bits(),
            TerminateCode::RIGHTS,
        )?;
        let base = if self.flags & ZERO_BASED == 0 {
            self.start
        } else {
            0
        };
        let offset = address.wrapping_sub(base);
        let room = self.length.checked_sub(offset);
        ensure(room >= Some(length.into()), TerminateCode::BOUNDS)?;
        Ok(self.start.wrapping_add(offset))
    }
}

#[inline(always)]
fn ensure(condition: bool, code: TerminateCode) -> Result<(), TerminateCode> {
    if !condition {
        std::hint::cold_path();
        return Err(code);
    }
    Ok(())
}

impl KeyTable {
    /// The bytes of it that a table of so many entries uses.
    pub const fn size(entries: usize) -> usize {
        std::mem::offset_of!(Self, entries) + entries * size_of::<KeyEntry>()
    }

    #[inline(always)]
    fn entry(&self, key: u32) -> &KeyEntry {
        &self.entries[(key & self.mask.load(Acquire)) as usize % MOST_ENTRIES]
    }

    /// In a peer's table the result may be torn: see `locate`.
    #[inline(always)]
    fn grant(&self, key: u32) -> Option<Grant> {
        let entry = self.entry(key);
        (key != NO_KEY && entry.key.load(Acquire) == key).then(|| Grant {
            scope: Scope {
                pd: entry.pd.load(Relaxed),
                connection: entry.connection.load(Relaxed),
            },
            flags: entry.flags.load(Relaxed),
            start: entry.start.load(Relaxed),
            length: entry.length.load(Relaxed),
        })
    }

    /// As `Grant::locate`, for a peer of the table's owner.
    pub fn locate(
        &self,
        place: Remote,
        length: u32,
        scope: Scope,
        wanted: Access,
    ) -> Result<u64, TerminateCode> {
        let grant = self.grant(place.key);
        // The owner writes as we read, so the entry may have changed hands meanwhile.
        fence(Acquire);
        let is_whole = self.entry(place.key).key.load(Relaxed) == place.key;
        let grant = grant.filter(|_| is_whole).ok_or(TerminateCode::KEY)?;
        grant.locate(place.address, length, scope, wanted)
    }

    /// Takes every right from a live key, until its issuer gets round to revoking it.
    pub fn suspend(&self, key: u32) {
        self.entry(key).flags.store(WINDOW, Relaxed);
    }

    fn store(&self, key: u32, grant: Grant) {
        let entry = self.entry(key);
        fence(Release);
        entry.pd.store(grant.scope.pd, Relaxed);
        entry.connection.store(grant.scope.connection, Relaxed);
        entry.flags.store(grant.flags, Relaxed);
        entry.start.store(grant.start, Relaxed);
        entry.length.store(grant.length, Relaxed);
        entry.key.store(key, Release);
    }
}

/// Hands out and revokes the keys of one table.
pub struct Issuer {
    random: ChaCha8Rng,
    /// One bit an entry. It stays in cache when the table does not.
    taken: Vec<u64>,
    live: usize,
    most_entries: usize,
    /// Drawn early, so that their entries are in cache when they are wanted.
    upcoming: [u32; 4],
}

impl Issuer {
    pub fn new(table: &KeyTable, most_entries: usize) -> io::Result<Self> {
        table.mask.store(FIRST_ENTRIES as u32 - 1, Release);
        Ok(Self {
            random: crate::sys::seeded_random()?,
            taken: vec![0; FIRST_ENTRIES / 64],
            live: 0,
            most_entries,
            upcoming: [NO_KEY; _],
        })
    }

    /// The table is kept at most half full.
    pub fn most_keys(&self) -> u32 {
        (self.most_entries / 2) as u32
    }

    pub fn random(&mut self) -> u64 {
        self.random.next_u64()
    }

    fn bit(&mut self, key: u32) -> (&mut u64, u64) {
        let place = key as usize & (self.taken.len() * 64 - 1);
        (&mut self.taken[place / 64], 1 << (place % 64))
    }

    /// `key` if its place is free, and otherwise a new one whose place is.
    fn usable(&mut self, mut key: u32) -> u32 {
        loop {
            let (word, bit) = self.bit(key);
            if key != NO_KEY && *word & bit == 0 {
                return key;
            }
            key = self.random.next_u32();
        }
    }

    /// `extent.address` is where the memory really is.
    pub fn issue(
        &mut self,
        table: &KeyTable,
        scope: Scope,
        extent: Extent,
        is_window: bool,
    ) -> u32 {
        if 2 * self.live >= self.taken.len() * 64 && self.taken.len() * 64 < self.most_entries {
            self.grow(table);
        }
        let [oldest, second, third, fourth] = self.upcoming;
        let (key, newest) = (self.usable(oldest), self.usable(NO_KEY));
        self.upcoming = [second, third, fourth, newest];
        crate::sys::prefetch_for_writing(table.entry(newest));
        let flags = extent.access.bits()
            | if extent.zero_based { ZERO_BASED } else { 0 }
            | if is_window { WINDOW } else { 0 };
        self.insert(
            table,
            key,
            Grant {
                scope,
                flags,
                start: extent.address,
                length: extent.length,
            },
        );
        self.live += 1;

        key
    }

    fn insert(&mut self, table: &KeyTable, key: u32, grant: Grant) {
        table.store(key, grant);
        let (word, bit) = self.bit(key);
        *word |= bit;
    }

    /// Does nothing if `key` is not live.
    pub fn revoke(&mut self, table: &KeyTable, key: u32) {
        if table.grant(key).is_some() {
            table.entry(key).key.store(NO_KEY, Relaxed);
            let (word, bit) = self.bit(key);
            *word &= !bit;
            self.live -= 1;
        }
    }

    /// A peer that looks meanwhile may miss a key, and then goes through the rings.
    #[cold]
    fn grow(&mut self, table: &KeyTable) {
        let size = self.taken.len() * 64;
        let moving: Vec<_> = (table.entries[..size].iter())
            .map(|entry| entry.key.load(Relaxed))
            .filter(|&key| key as usize & size != 0)
            .filter_map(|key| Some((key, table.grant(key)?)))
            .collect();
        moving.iter().for_each(|&(key, _)| self.revoke(table, key));
        self.taken.resize(2 * size / 64, 0);
        table.mask.store(2 * size as u32 - 1, Release);
        self.live += moving.len();
        moving
            .into_iter()
            .for_each(|(key, grant)| self.insert(table, key, grant));
    }
}

/// This process's own table, whose entries are memory that the consumer has promised to keep.
#[derive(Clone, Copy)]
pub struct Memory<'a>(pub(super) &'a KeyTable);

impl Memory<'_> {
    /// An empty span needs no key.
    #[inline(always)]
    pub fn span(
        self,
        place: Remote,
        length: u32,
        scope: Scope,
        wanted: Access,
    ) -> Result<Span, TerminateCode> {
        let address = if length == 0 {
            1
        } else {
            let grant = self.0.grant(place.key).ok_or(TerminateCode::KEY)?;
            grant.locate(place.address, length, scope, wanted)?
        };
        // SAFETY: registered memory stays mapped until its LMR is freed, under the lock.
        Ok(unsafe { Span::new(address as usize, length as usize) })
    }

    /// All of a local segment.
    #[inline(always)]
    pub fn segment(
        self,
        segment: Sge,
        scope: Scope,
        wanted: Access,
    ) -> Result<Span, TerminateCode> {
        let place = Remote {
            address: segment.address,
            key: segment.key,
        };
        self.span(place, segment.length, scope, wanted)
    }

    pub fn is_window(self, key: u32, scope: Scope) -> bool {
        self.0
            .grant(key)
            .is_some_and(|grant| grant.flags & WINDOW != 0 && grant.is_for(scope))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::soft::shared_segment::SharedSegment;

    const SCOPE: Scope = Scope {
        pd: 1,
        connection: 0,
    };

    fn extent(address: u64) -> Extent {
        Extent {
            address,
            length: 100,
            access: Access::REMOTE_READ,
            zero_based: false,
        }
    }

    #[test]
    fn keys_survive_growth_and_die_when_revoked() {
        let shared_segment = SharedSegment::private().unwrap();
        let (table, mut issuer) = (
            shared_segment.keys(),
            Issuer::new(shared_segment.keys(), shared_segment.entries()).unwrap(),
        );
        let issued: Vec<_> = (1..5000)
            .map(|address| Remote {
                address,
                key: issuer.issue(table, SCOPE, extent(address), false),
            })
            .collect();
        issued
            .iter()
            .step_by(2)
            .for_each(|place| issuer.revoke(table, place.key));
        for (index, &place) in issued.iter().enumerate() {
            let expected = if index % 2 == 0 {
                Err(TerminateCode::KEY)
            } else {
                Ok(place.address)
            };
            assert_eq!(
                table.locate(place, 100, SCOPE, Access::REMOTE_READ),
                expected
            );
        }
    }

    #[test]
    fn zone_rights_and_bounds_are_each_checked() {
        let shared_segment = SharedSegment::private().unwrap();
        let table = shared_segment.keys();
        let key = Issuer::new(table, shared_segment.entries()).unwrap().issue(
            table,
            SCOPE,
            extent(1000),
            false,
        );
        let locate = |address, length, pd, access| {
            table.locate(
                Remote { address, key },
                length,
                Scope { pd, connection: 7 },
                access,
            )
        };
        assert_eq!(locate(1099, 1, 1, Access::REMOTE_READ), Ok(1099));
        assert_eq!(
            locate(1000, 1, 2, Access::REMOTE_READ),
            Err(TerminateCode::PD)
        );
        assert_eq!(
            locate(1000, 1, 1, Access::REMOTE_WRITE),
            Err(TerminateCode::RIGHTS)
        );
        for (address, length) in [
            (999, 1),
            (1099, 2),
            (1100, 1),
            (u64::MAX, 2),
            (1001, u32::MAX),
        ] {
            assert_eq!(
                locate(address, length, 1, Access::REMOTE_READ),
                Err(TerminateCode::BOUNDS)
            );
        }
    }
}
