//! Local memory regions.

use super::{Handle, Ia, Kind, Operation, ia::ensure_room};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::{Access, Extent, Sge, Transport},
};
use std::ffi::c_char;

/// How the consumer named the memory, for queries.
pub enum Origin {
    Virtual,
    Lmr(Handle),
    Shared(Box<[c_char; DAT_LMR_COOKIE_SIZE]>),
}

pub struct Lmr<T: Transport> {
    pub handle: Handle,
    pub pz: usize,
    /// With the rights that the consumer asked for.
    pub extent: Extent,
    pub origin: Origin,
    pub local_key: u32,
    pub remote_key: u32,
    pub(super) mr: T::Mr,
    pub(super) bound_rmrs: u32,
    /// Its handle was given its registration, so another thread may be freeing it.
    can_be_freed_alone: bool,
}

/// An LMR that is being made.
pub struct PendingLmr<T: Transport> {
    pz: usize,
    extent: Extent,
    origin: Origin,
    pub pinning: T::Pinning,
}

/// Whatever a peer may write, the adapter must be able to.
fn effective(access: Access) -> Access {
    match access.intersects(Access::REMOTE_CHANGE) {
        true => access | Access::LOCAL_WRITE,
        false => access,
    }
}

impl<T: Transport> Lmr<T> {
    /// The address by which segments name its first byte.
    pub fn base(&self) -> u64 {
        if self.extent.zero_based {
            0
        } else {
            self.extent.address
        }
    }

    pub(super) fn covers(&self, segment: &Sge) -> bool {
        let offset = segment.address.checked_sub(self.base());
        let end = offset.and_then(|offset| offset.checked_add(segment.length.into()));
        end.is_some_and(|end| end <= self.extent.length)
    }

    /// From now on it is freed only under the lock. Fails if a thread is freeing it already.
    pub(super) fn confine_to_lock(&mut self) -> Result<()> {
        let is_ours = T::REGISTRATION.is_none()
            || !self.can_be_freed_alone
            || self.handle.replace_registration(None).is_some();
        ensure(is_ours, || Error::bad_handle(DAT_INVALID_HANDLE_LMR))?;
        self.can_be_freed_alone = false;
        Ok(())
    }

    pub(super) fn is_writable(&self) -> bool {
        effective(self.extent.access).contains(Access::LOCAL_WRITE)
    }
}

impl<T: Transport> Ia<T> {
    /// `finish_lmr` must follow, unless the IA is closed first. The PZ is in use meanwhile.
    pub fn begin_lmr(
        &mut self,
        pz: usize,
        extent: Extent,
        origin: Origin,
    ) -> Result<PendingLmr<T>> {
        let limits = &self.description.limits;
        ensure(extent.address != 0, || Error::bad_argument(3))?;
        let fits = extent.address.checked_add(extent.length).is_some()
            && (1..=limits.region_size).contains(&extent.length);
        ensure(fits, || Error::bad_argument(4))?;
        self.ensure_addressing(&extent)?;
        let granted = Extent {
            access: effective(extent.access),
            ..extent
        };
        let pinning = self.transport.begin_mr(&self.pzs[pz].pd, granted)?;
        self.pzs[pz].users += 1;
        Ok(PendingLmr {
            pz,
            extent,
            origin,
            pinning,
        })
    }

    pub fn finish_lmr(&mut self, pending: PendingLmr<T>) -> Result<usize> {
        let PendingLmr {
            pz,
            extent,
            origin,
            pinning,
        } = pending;
        let limit = self.description.limits.mrs;
        let (mr, local_key, remote_key) =
            ensure_room(&self.lmrs, limit, "LMRs", DAT_RESOURCE_MEMORY_REGION)
                .and_then(|()| self.transport.reg_mr(pinning))
                .inspect_err(|_| self.pzs[pz].users -= 1)?;
        self.count(DCNT_IA_LMR_CREATE);
        let handle = self.handles.issue(Kind::Lmr, self.lmrs.vacant_key());
        if let Some(registration_of) = T::REGISTRATION {
            handle.replace_registration(Some(registration_of(&mr)));
        }
        Ok(self.lmrs.insert(Lmr {
            handle,
            pz,
            extent,
            origin,
            local_key,
            remote_key,
            mr,
            bound_rmrs: 0,
            can_be_freed_alone: T::REGISTRATION.is_some(),
        }))
    }

    pub(super) fn ensure_addressing(&self, extent: &Extent) -> Result<()> {
        ensure(
            !extent.zero_based || self.description.limits.zero_based,
            || {
                let device = &self.description.device_name;
                Error::unsupported(format_args!(
                    "{device} has no zero-based addressing; use DAT_VA_TYPE_VA"
                ))
            },
        )
    }

    /// Posts that still name it fail if they come to be used, and are flushed if not.
    pub fn free_lmr(&mut self, index: usize) -> Result<()> {
        ensure(self.lmrs[index].bound_rmrs == 0, || {
            Error::bad_state(DAT_INVALID_STATE_LMR_IN_USE)
        })?;
        if let Some(registration_of) = T::REGISTRATION {
            self.lmrs[index].confine_to_lock()?;
            registration_of(&self.lmrs[index].mr).end()?;
        }
        self.destroy_lmr(index);
        self.collect();
        Ok(())
    }

    pub(super) fn destroy_lmr(&mut self, index: usize) {
        let mut lmr = self.lmrs.remove(index);
        let _ = lmr.confine_to_lock();
        self.transport.dereg_mr(lmr.mr);
        self.pzs[lmr.pz].users -= 1;
        self.handles.retire(lmr.handle);
        self.count(DCNT_IA_LMR_FREE);
    }

    /// A search, so not for the fast path.
    pub fn lmr_with_key(&self, key: u32) -> Option<usize> {
        self.lmrs
            .iter()
            .find(|(_, lmr)| lmr.local_key == key && lmr.handle.is(Kind::Lmr, T::INDEX))
            .map(|(index, _)| index)
    }

    /// Memory is coherent, so a sync only has to check its segments.
    pub fn check_registered(&self, segments: &[Sge]) -> Result<()> {
        let is_registered = |segment: &Sge| {
            self.lmr_with_key(segment.key)
                .is_some_and(|lmr| self.lmrs[lmr].covers(segment))
        };
        ensure(segments.iter().all(is_registered), || {
            Error::bad_argument(2)
        })
    }

    /// Says what is wrong with a segment, after a transport has found that something is.
    pub(super) fn check_segment(
        &self,
        pz: Option<usize>,
        operation: Operation,
        segment: &Sge,
    ) -> Result<()> {
        let Sge {
            address,
            length,
            key,
        } = *segment;
        if length == 0 {
            return Ok(());
        }
        let bad = |kind, subtype, problem: String| {
            let name = operation.name();
            Err(Error::new(kind, subtype).because(format_args!(
                "the {name}'s segment of {length} bytes at {address:#x} {problem}"
            )))
        };
        let writes = operation.writes_local_memory();
        let privilege = if writes {
            DAT_PRIVILEGES_WRITE
        } else {
            DAT_PRIVILEGES_READ
        };
        let Some(lmr) = self.lmr_with_key(key).map(|lmr| &self.lmrs[lmr]) else {
            let problem = format!(
                "names LMR context {key:#x}, which no LMR has; keep it registered until it completes"
            );
            return bad(DAT_PRIVILEGES_VIOLATION, privilege, problem);
        };
        let named = format!(
            "LMR {key:#x} ({} bytes at {:#x})",
            lmr.extent.length,
            lmr.base()
        );
        if Some(lmr.pz) != pz {
            let protection = if writes {
                DAT_PROTECTION_WRITE
            } else {
                DAT_PROTECTION_READ
            };
            let problem = format!("is in {named} of another PZ; register it in the endpoint's PZ");
            bad(DAT_PROTECTION_VIOLATION, protection, problem)
        } else if !lmr.covers(segment) {
            let problem = format!("is outside {named}; register all of the buffer");
            bad(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3, problem)
        } else if writes && !lmr.is_writable() {
            let problem =
                format!("is in read-only {named}; register it with DAT_MEM_PRIV_LOCAL_WRITE_FLAG");
            bad(DAT_PRIVILEGES_VIOLATION, privilege, problem)
        } else {
            Ok(())
        }
    }
}
