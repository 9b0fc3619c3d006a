//! Protection domains and memory regions.

use super::{
    Verbs,
    datagram::AhCache,
    owned::{Owned, Shared},
    qp::Qp,
};
use crate::sys::rdma::ibv::*;
use crate::{
    abi::*,
    error::{Error, Result},
    host,
    sys::{Mapping, NoCancel},
    transport::{Access, Extent, MrOps, Pinning, Registration, RegistrationOf, Remote, Sge},
};
use ibv_access_flags as Flags;
use std::{
    ffi::c_int,
    io,
    ptr::null_mut,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub struct Pd {
    pub(super) handle: Shared<ibv_pd>,
    pub(super) scratch: Option<Scratch>,
    pub(super) ahs: Arc<AhCache>,
}

/// Memory for receipts to read, and to read into, on a device that `mishandles_empty_reads`.
#[derive(Clone)]
pub struct Scratch(Shared<ibv_mr>);

impl Scratch {
    /// Soft-iWARP can fault on a response that is short enough to join its header, if the responder
    /// is in the middle of a post.
    const LENGTH: usize = 64;

    fn new(handle: &Shared<ibv_pd>) -> io::Result<Self> {
        let page = Arc::new(Mapping::private(Self::LENGTH)?);
        let flags = Flags::IBV_ACCESS_LOCAL_WRITE.0 | Flags::IBV_ACCESS_REMOTE_READ.0;
        // SAFETY: the region is new, and needs only its domain and its page.
        let mr = unsafe {
            let mr = ibv_reg_mr(
                handle.raw(),
                page.start().cast(),
                Self::LENGTH,
                flags as c_int,
            );
            Owned::adopt(mr, ibv_dereg_mr, vec![handle.clone(), page])
        };
        Ok(Self(Arc::new(mr?)))
    }

    pub fn for_peer(&self) -> Remote {
        Remote {
            address: self.0.addr.addr() as u64,
            key: self.0.rkey,
        }
    }

    pub fn sink(&self) -> Sge {
        Sge {
            address: self.0.addr.addr() as u64,
            length: Self::LENGTH as u32,
            key: self.0.lkey,
        }
    }
}

pub struct Mr {
    pub(super) memory: Arc<Pinned>,
    zero_based: bool,
}

/// `None` once it is deregistered.
pub struct Pinned(Mutex<Option<Owned<ibv_mr>>>);

impl Pinned {
    fn lock(&self) -> MutexGuard<'_, Option<Owned<ibv_mr>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a region that `objects` frees only under the lock.
    pub fn raw(&self) -> *mut ibv_mr {
        self.lock().as_ref().map_or(null_mut(), Owned::raw)
    }
}

impl Registration for Pinned {
    fn end(&self) -> Result<()> {
        let (_no_cancel, mr) = (NoCancel::begin(), self.lock().take());
        let Some(Err((mr, error))) = mr.map(Owned::destroy) else {
            return Ok(());
        };
        match error.raw_os_error() {
            // The device has gone, and its registrations with it.
            Some(libc::EIO | libc::ENODEV) => Ok(()),
            errno => {
                *self.lock() = Some(mr);
                Err(match errno {
                    Some(libc::EBUSY | libc::EINVAL) => Error::bad_state(
                        DAT_INVALID_STATE_LMR_IN_USE,
                    )
                    .because(
                        "the device still has an RMR bound to it; wait for the unbind to complete",
                    ),
                    _ => Error::system("deregister the memory", error),
                })
            }
        }
    }
}

pub fn remote_access(access: Access, atomics: bool) -> u32 {
    let wanted = [
        (Access::REMOTE_READ, Flags::IBV_ACCESS_REMOTE_READ, true),
        (Access::REMOTE_WRITE, Flags::IBV_ACCESS_REMOTE_WRITE, true),
        (
            Access::REMOTE_ATOMIC,
            Flags::IBV_ACCESS_REMOTE_ATOMIC,
            atomics,
        ),
    ];
    let granted = wanted
        .into_iter()
        .filter(|&(right, _, possible)| possible && access.contains(right));
    granted.fold(0, |flags, (_, flag, _)| flags | flag.0)
}

impl MrOps for Verbs {
    const REGISTRATION: Option<RegistrationOf<Mr>> = Some(|mr| mr.memory.clone());

    type Pd = Pd;
    type Mr = Mr;
    type Pinning = PendingMr;

    fn alloc_pd(&mut self) -> Result<Pd> {
        let resource = DAT_RESOURCE_PROTECTION_DOMAIN;
        let refused = |error| self.device.refused("a protection domain", resource, error);
        let handle = self.device.alloc_pd().map_err(refused)?;
        // Without locked memory for it, no region can be written either.
        let scratch =
            (self.device.quirks.mishandles_empty_reads).then(|| Scratch::new(&handle).ok());
        Ok(Pd {
            ahs: AhCache::new(handle.clone()),
            handle,
            scratch: scratch.flatten(),
        })
    }

    fn begin_mr(&self, pd: &Pd, extent: Extent) -> Result<PendingMr> {
        let page = rustix::param::page_size() as u64;
        if extent.zero_based && !extent.address.is_multiple_of(page) {
            return Err(Error::unsupported(
                "verbs registers a zero-based region only at a page boundary; align the memory",
            ));
        }
        let written = extent
            .access
            .intersects(Access::LOCAL_WRITE | Access::REMOTE_CHANGE);
        let flags = remote_access(extent.access, self.device.has_atomics())
            | (Flags::IBV_ACCESS_LOCAL_WRITE.0 * u32::from(written));
        Ok(PendingMr {
            pd: pd.handle.clone(),
            extent,
            flags,
            bindable: Flags::IBV_ACCESS_MW_BIND.0 * u32::from(self.device.has_mws),
            outcome: Err(io::ErrorKind::NotFound.into()),
        })
    }

    fn reg_mr(&mut self, pending: PendingMr) -> Result<(Mr, u32, u32)> {
        let extent = pending.extent;
        let memory = pending
            .outcome
            .map_err(|error| self.unpinnable(extent, error))?;
        let (local_key, remote_key) = (memory.lkey, memory.rkey);
        let memory = Arc::new(Pinned(Mutex::new(Some(memory))));
        self.zero_based_mrs += usize::from(extent.zero_based);
        self.choose_inline_mask();
        let zero_based = extent.zero_based;
        Ok((Mr { memory, zero_based }, local_key, remote_key))
    }

    fn dereg_mr(&mut self, mr: Mr) {
        self.zero_based_mrs -= usize::from(mr.zero_based);
        self.choose_inline_mask();
    }
}

impl Verbs {
    /// Inline data is copied from the segment's address, which a zero-based one does not give.
    fn choose_inline_mask(&mut self) {
        self.inline_mask = u32::MAX * u32::from(self.zero_based_mrs == 0);
    }

    /// The longest message that goes inline.
    #[inline(always)]
    pub(super) fn inline_limit(&self, qp: &Qp) -> u32 {
        qp.inline_bytes & self.inline_mask
    }

    #[cold]
    fn unpinnable(&self, extent: Extent, error: io::Error) -> Error {
        let _no_cancel = NoCancel::begin();
        let exhausted = Error::exhausted(DAT_RESOURCE_MEMORY_REGION);
        let (status, remedy) = match (error.raw_os_error(), host::locked_memory_limit()) {
            (Some(libc::ENOMEM | libc::EPERM), Some(limit)) => (
                exhausted,
                format!(
                    "the limit on locked memory is {limit} bytes for all regions together: raise \
                     it with `ulimit -l unlimited`, or memlock in /etc/security/limits.conf"
                ),
            ),
            (Some(libc::EFAULT | libc::EINVAL), _) => (
                Error::of(DAT_INVALID_PARAMETER),
                "check that all of it is mapped, and writable if it is to be written".to_owned(),
            ),
            _ => (exhausted, "free other regions, or memory".to_owned()),
        };
        status.because(format_args!(
            "cannot register {} bytes with {}: {error}; {remedy}",
            extent.length, self.device
        ))
    }
}

pub struct PendingMr {
    pd: Shared<ibv_pd>,
    extent: Extent,
    flags: u32,
    /// The flag that lets a window be bound to it, if the device has windows.
    bindable: u32,
    outcome: io::Result<Owned<ibv_mr>>,
}

impl Pinning for PendingMr {
    fn run(&mut self) {
        let _no_cancel = NoCancel::begin();
        let is_read_only = self.flags & Flags::IBV_ACCESS_LOCAL_WRITE.0 == 0;
        self.outcome = self.register(self.flags | self.bindable).or_else(|error| {
            // The kernel pins for writing whatever a window may be bound to.
            match is_read_only && error.raw_os_error() == Some(libc::EFAULT) {
                true => self.register(self.flags),
                false => Err(error),
            }
        });
    }
}

impl PendingMr {
    fn register(&self, flags: u32) -> io::Result<Owned<ibv_mr>> {
        let (pd, extent) = (self.pd.raw(), self.extent);
        let (start, length, flags) = (extent.address as _, extent.length as usize, flags as c_int);
        // SAFETY: the kernel checks the range. The region is new, and needs only its domain.
        unsafe {
            let mr = match ibv_reg_mr_iova().filter(|_| extent.zero_based) {
                Some(at_address) => at_address(pd, start, length, 0, flags),
                None => ibv_reg_mr(pd, start, length, flags),
            };
            Owned::adopt(mr, ibv_dereg_mr, vec![self.pd.clone()])
        }
    }
}
