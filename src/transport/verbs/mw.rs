//! Memory windows.

use super::{
    Verbs,
    mr::{Mr, Pd, Pinned, remote_access},
    owned::{Owned, Shared, blank, check},
    post::{InternalWr, send_flags},
    qp::Qp,
};
use crate::sys::rdma::ibv::*;
use crate::{
    abi::*,
    error::{Error, Result},
    transport::{Extent, MwOps, SendFlags, WrHeader},
};
use ibv_access_flags as Flags;
use std::{
    ffi::c_int,
    io,
    ptr::null_mut,
    sync::{Arc, Weak},
};

pub struct Mw {
    pd: Shared<ibv_pd>,
    for_endpoint: bool,
    /// Destroyed to revoke its key at once, and made again by the next bind.
    handle: Option<Owned<ibv_mw>>,
    /// What it is bound to, once the binds posted so far have run.
    mr: Option<Weak<Pinned>>,
    /// A device may refuse to destroy a queue pair before a window of type 2 that is bound on it.
    qp: Option<Shared<ibv_qp>>,
    key: u32,
}

pub unsafe extern "C" fn dealloc_mw(mw: *mut ibv_mw) -> c_int {
    // SAFETY: `Owned` passes the window that it owns.
    unsafe { ibv_dealloc_mw(mw) }
}

impl MwOps for Verbs {
    type Mw = Mw;

    fn alloc_mw(&mut self, pd: &Pd, for_endpoint: bool) -> Result<Mw> {
        let mut mw = Mw {
            pd: pd.handle.clone(),
            for_endpoint,
            handle: None,
            mr: None,
            qp: None,
            key: 0,
        };
        self.realize(&mut mw)?;
        Ok(mw)
    }

    fn bind_mw(
        &mut self,
        qp: &mut Qp,
        mw: &mut Mw,
        target: Option<(&Mr, Extent)>,
        header: WrHeader,
    ) -> Result<u32> {
        let zero_based = target.is_some_and(|(_, extent)| extent.zero_based);
        if zero_based && !mw.for_endpoint {
            return Err(Error::unsupported(
                "verbs has zero-based windows only for one endpoint; use dat_rmr_create_for_ep",
            ));
        }
        // Only the queue pair that bound it could invalidate it.
        if (mw.qp.as_ref()).is_some_and(|handle| !Arc::ptr_eq(handle, &qp.handle)) {
            mw.revoke();
        }
        let raw = self.realize(mw)?;
        let bind = target.map(|(mr, extent)| ibv_mw_bind_info {
            mr: mr.memory.raw(),
            addr: extent.address,
            length: extent.length,
            mw_access_flags: remote_access(extent.access, self.device.has_atomics())
                | (Flags::IBV_ACCESS_ZERO_BASED.0 * u32::from(zero_based)),
        });
        let posted = match (bind, mw.mr.as_ref().and_then(Weak::upgrade)) {
            (None, None) => {
                mw.revoke();
                qp.post_nothing(header)
            }
            _ if mw.for_endpoint => mw.rebind_for_endpoint(qp, raw, bind, header),
            (Some(bind), _) => mw.rebind_for_pd(qp, raw, bind, header),
            // A length of 0 unbinds, but some drivers read the region all the same.
            (None, Some(mr)) => {
                let nothing = ibv_mw_bind_info {
                    mr: mr.raw(),
                    addr: 0,
                    length: 0,
                    mw_access_flags: 0,
                };
                mw.rebind_for_pd(qp, raw, nothing, header)
            }
        };
        posted.map_err(|error| Error::system("post the bind of a memory window", error))?;
        mw.mr = target.map(|(mr, _)| Arc::downgrade(&mr.memory));
        Ok(target.map_or(0, |_| mw.key))
    }

    fn invalidate_mw(&mut self, mw: &mut Mw) {
        mw.revoke();
    }
}

impl Verbs {
    fn realize(&self, mw: &mut Mw) -> Result<*mut ibv_mw> {
        if let Some(made) = &mw.handle {
            return Ok(made.raw());
        }
        let kind = match mw.for_endpoint {
            true => ibv_mw_type::IBV_MW_TYPE_2,
            false => ibv_mw_type::IBV_MW_TYPE_1,
        };
        // SAFETY: the window is new, and needs only its domain.
        let made = unsafe {
            let made = ibv_alloc_mw(mw.pd.raw(), kind).unwrap_or(null_mut());
            Owned::adopt(made, dealloc_mw, vec![mw.pd.clone()])
        };
        let resource = DAT_RESOURCE_MEMORY_REGION;
        let made = made.map_err(|error| self.device.refused("a memory window", resource, error))?;
        mw.key = made.rkey;
        Ok(mw.handle.insert(made).raw())
    }
}

impl Mw {
    fn revoke(&mut self) {
        (self.handle, self.mr, self.qp) = (None, None, None);
    }

    fn rebind_for_pd(
        &mut self,
        qp: &Qp,
        mw: *mut ibv_mw,
        bind_info: ibv_mw_bind_info,
        header: WrHeader,
    ) -> io::Result<()> {
        let mut bind = ibv_mw_bind {
            wr_id: header.wr_id.0,
            send_flags: send_flags(header),
            bind_info,
        };
        // SAFETY: the pair, the window and the region are alive, and the driver binds windows.
        unsafe {
            check(ibv_bind_mw(qp.handle.raw(), mw, &mut bind))?;
            self.key = (*mw).rkey;
        }
        Ok(())
    }

    /// A window of type 2 must be invalidated before it is bound again.
    fn rebind_for_endpoint(
        &mut self,
        qp: &Qp,
        mw: *mut ibv_mw,
        bind: Option<ibv_mw_bind_info>,
        header: WrHeader,
    ) -> io::Result<()> {
        if self.mr.is_some() {
            let unreported = WrHeader {
                wr_id: InternalWr::Invalidation.wr_id(),
                flags: header.flags - SendFlags::SIGNALED,
            };
            // SAFETY: a work request is plain data.
            let mut request = unsafe { blank::<ibv_send_wr>() };
            request.opcode = ibv_wr_opcode::IBV_WR_LOCAL_INV;
            request.imm_data_invalidated_rkey_union.invalidated_rkey = self.key;
            qp.post_prepared(request, bind.map_or(header, |_| unreported))?;
            self.mr = None;
        }
        if let Some(bind_info) = bind {
            // The low byte of a key is the consumer's to choose.
            let rkey = self.key & !0xff | self.key.wrapping_add(1) & 0xff;
            // SAFETY: a work request is plain data.
            let mut request = unsafe { blank::<ibv_send_wr>() };
            request.opcode = ibv_wr_opcode::IBV_WR_BIND_MW;
            request.bind_mw_tso_union.bind_mw = bind_mw_t {
                mw,
                rkey,
                bind_info,
            };
            qp.post_prepared(request, header)?;
            (self.key, self.qp) = (rkey, Some(qp.handle.clone()));
            // SAFETY: the window is alive, and verbs leaves it to us to keep this field current.
            unsafe { (*mw).rkey = rkey };
        }
        Ok(())
    }
}
