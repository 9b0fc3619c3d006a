//! The seam for memory: protection domains (PD), regions (MR) and windows (MW).

use super::{QpOps, WrHeader};
use crate::{abi::*, error::Result};
use std::{ops::Range, sync::Arc};

bitflags::bitflags! {
    /// What a peer, or a local transfer, may do to memory. The bits are DAT's privileges.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u32 {
        /// It is always allowed, so it needs no bit.
        const LOCAL_READ = 0;
        /// Receives, reads and atomics may land in it.
        const LOCAL_WRITE = DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
        /// A peer may read it.
        const REMOTE_READ = DAT_MEM_PRIV_REMOTE_READ_FLAG;
        /// A peer may write it.
        const REMOTE_WRITE = DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
        /// A peer's atomics may change it.
        const REMOTE_ATOMIC = DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
        /// Both ways in which a peer changes memory.
        const REMOTE_CHANGE = Self::REMOTE_WRITE.bits() | Self::REMOTE_ATOMIC.bits();
    }
}

/// Memory to register, or to bind a window to.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// For a window, an address as its region's segments give them.
    pub address: u64,
    /// In bytes.
    pub length: u64,
    /// What its keys allow.
    pub access: Access,
    /// Addresses count from 0 at its first byte.
    pub zero_based: bool,
}

/// Gives a region's `Registration`.
pub type RegistrationOf<Mr> = fn(&Mr) -> Arc<dyn Registration>;

/// Protection domains and memory regions.
pub trait MrOps {
    /// `Some` if a region can be registered and deregistered outside the lock.
    const REGISTRATION: Option<RegistrationOf<Self::Mr>> = None;

    /// A protection domain. Dropping it frees it.
    type Pd: Send;
    /// A memory region.
    type Mr: Send;
    /// A registration that is under way. It may outlive the transport.
    type Pinning: Pinning;

    /// Makes a protection domain.
    fn alloc_pd(&mut self) -> Result<Self::Pd>;
    /// The first step of a registration. Where there is a `Registration`, the result is `run`.
    fn begin_mr(&self, pd: &Self::Pd, extent: Extent) -> Result<Self::Pinning>;
    /// The last step. Returns the region with its local and remote keys.
    fn reg_mr(&mut self, pinning: Self::Pinning) -> Result<(Self::Mr, u32, u32)>;
    /// Only late copies touch the memory after this returns. Where a region has a `Registration`,
    /// that can fail, and so is ended first.
    fn dereg_mr(&mut self, mr: Self::Mr);
    /// The copies that have been cancelled, and may not have ended. It is usually `None`.
    fn late_copies(&mut self) -> Option<Vec<Arc<dyn LateCopy>>> {
        None
    }
}

/// Memory windows.
pub trait MwOps: QpOps {
    /// A memory window.
    type Mw: Send;

    /// One `for_endpoint` works only on the connection that binds it: verbs' type 2.
    fn alloc_mw(&mut self, pd: &Self::Pd, for_endpoint: bool) -> Result<Self::Mw>;
    /// Posts a bind, which completes like a request, and returns the new key. The old key is
    /// revoked. `None` only unbinds, and returns 0.
    fn bind_mw(
        &mut self,
        qp: &mut Self::Qp,
        mw: &mut Self::Mw,
        target: Option<(&Self::Mr, Extent)>,
        header: WrHeader,
    ) -> Result<u32>;
    /// Revokes the window's key, if it has one. It is the last call before the window is dropped.
    fn invalidate_mw(&mut self, mw: &mut Self::Mw);
}

/// The slow step of a registration.
pub trait Pinning {
    /// Takes it, outside the lock. `reg_mr` reports how it went.
    fn run(&mut self) {}
}

/// A region's hold on its memory, which any thread may end.
pub trait Registration: Send + Sync {
    /// No peer touches the memory once this has succeeded. Doing it again does nothing.
    fn end(&self) -> Result<()>;
}

/// A peer's copy to or from our memory that was under way when it was cancelled.
pub trait LateCopy: Send + Sync {
    /// Whether it may touch those addresses.
    fn overlaps(&self, memory: Range<u64>) -> bool;
    /// Returns once the copy can touch nothing more, however long that takes.
    fn outwait(&self);
}
