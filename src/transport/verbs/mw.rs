//! Memory windows.

use super::{
    Verbs,
    mr::{Pinned, Region, Zone, remote_access},
    owned::{Handle, Owned, blank, check},
    post::{Marker, send_flags},
    qp::Queue,
};
use crate::{
    abi::*,
    error::{Error, Result},
    transport::{Extent, Posting},
};
use ibv_access_flags as Access;
use rdma_sys::*;
use std::{
    ffi::c_int,
    io,
    ptr::null_mut,
    sync::{Arc, Weak},
};

pub struct Window {
    zone: Handle<ibv_pd>,
    for_endpoint: bool,
    /// Destroyed to revoke its key at once, and made again by the next bind.
    window: Option<Owned<ibv_mw>>,
    /// What it is bound to, once the binds posted so far have run.
    region: Option<Weak<Pinned>>,
    /// A device may refuse to destroy a queue pair before a window of type 2 that is bound on it.
    pair: Option<Handle<ibv_qp>>,
    key: u32,
}

unsafe extern "C" fn destroy_window(window: *mut ibv_mw) -> c_int {
    // SAFETY: `Owned` passes the window that it owns.
    unsafe { ibv_dealloc_mw(window) }
}

impl Verbs {
    pub(super) fn allocate_window(&self, zone: &Zone, for_endpoint: bool) -> Result<Window> {
        let mut window = Window {
            zone: zone.domain.clone(),
            for_endpoint,
            window: None,
            region: None,
            pair: None,
            key: 0,
        };
        self.realize(&mut window)?;
        Ok(window)
    }

    fn realize(&self, window: &mut Window) -> Result<*mut ibv_mw> {
        if let Some(made) = &window.window {
            return Ok(made.raw());
        }
        let kind = match window.for_endpoint {
            true => ibv_mw_type::IBV_MW_TYPE_2,
            false => ibv_mw_type::IBV_MW_TYPE_1,
        };
        // SAFETY: the window is new, and needs only its domain.
        let made = unsafe {
            let made = ibv_alloc_mw(window.zone.raw(), kind).unwrap_or(null_mut());
            Owned::adopt(made, destroy_window, vec![window.zone.clone()])
        };
        let resource = DAT_RESOURCE_MEMORY_REGION;
        let made = made.map_err(|error| self.device.refused("a memory window", resource, error))?;
        window.key = made.rkey;
        Ok(window.window.insert(made).raw())
    }

    pub(super) fn post_bind(
        &self,
        queue: &Queue,
        window: &mut Window,
        target: Option<(&Region, Extent)>,
        posting: Posting,
    ) -> Result<u32> {
        let zero_based = target.is_some_and(|(_, extent)| extent.zero_based);
        if zero_based && !window.for_endpoint {
            return Err(Error::unsupported(
                "verbs has zero-based windows only for one endpoint; use dat_rmr_create_for_ep",
            ));
        }
        // Only the queue pair that bound it could invalidate it.
        if (window.pair.as_ref()).is_some_and(|pair| !Arc::ptr_eq(pair, &queue.pair)) {
            window.revoke();
        }
        let raw = self.realize(window)?;
        let bind = target.map(|(region, extent)| ibv_mw_bind_info {
            mr: region.memory.raw(),
            addr: extent.address,
            length: extent.length,
            mw_access_flags: remote_access(extent.rights, self.device.has_atomics())
                | (Access::IBV_ACCESS_ZERO_BASED.0 * u32::from(zero_based)),
        });
        let posted = match (bind, window.region.as_ref().and_then(Weak::upgrade)) {
            (None, None) => {
                window.revoke();
                queue.post_nothing(posting)
            }
            _ if window.for_endpoint => window.rebind_for_endpoint(queue, raw, bind, posting),
            (Some(bind), _) => window.rebind_for_zone(queue, raw, bind, posting),
            // A length of 0 unbinds, but some drivers read the region all the same.
            (None, Some(region)) => {
                let nothing = ibv_mw_bind_info {
                    mr: region.raw(),
                    addr: 0,
                    length: 0,
                    mw_access_flags: 0,
                };
                window.rebind_for_zone(queue, raw, nothing, posting)
            }
        };
        posted.map_err(|error| Error::system("post the bind of a memory window", error))?;
        window.region = target.map(|(region, _)| Arc::downgrade(&region.memory));
        Ok(target.map_or(0, |_| window.key))
    }
}

impl Window {
    pub(super) fn revoke(&mut self) {
        (self.window, self.region, self.pair) = (None, None, None);
    }

    fn rebind_for_zone(
        &mut self,
        queue: &Queue,
        window: *mut ibv_mw,
        bind_info: ibv_mw_bind_info,
        posting: Posting,
    ) -> io::Result<()> {
        let mut bind = ibv_mw_bind {
            wr_id: posting.tag.0,
            send_flags: send_flags(posting),
            bind_info,
        };
        // SAFETY: the pair, the window and the region are alive, and the driver binds windows.
        unsafe {
            check(ibv_bind_mw(queue.pair.raw(), window, &mut bind))?;
            self.key = (*window).rkey;
        }
        Ok(())
    }

    /// A window of type 2 must be invalidated before it is bound again.
    fn rebind_for_endpoint(
        &mut self,
        queue: &Queue,
        window: *mut ibv_mw,
        bind: Option<ibv_mw_bind_info>,
        posting: Posting,
    ) -> io::Result<()> {
        if self.region.is_some() {
            let unreported = Posting {
                tag: Marker::Invalidation.tag(),
                signalled: false,
                ..posting
            };
            // SAFETY: a work request is plain data.
            let mut request = unsafe { blank::<ibv_send_wr>() };
            request.opcode = ibv_wr_opcode::IBV_WR_LOCAL_INV;
            request.imm_data_invalidated_rkey_union.invalidated_rkey = self.key;
            queue.post_prepared(request, bind.map_or(posting, |_| unreported))?;
            self.region = None;
        }
        if let Some(bind_info) = bind {
            // The low byte of a key is the consumer's to choose.
            let rkey = self.key & !0xff | self.key.wrapping_add(1) & 0xff;
            // SAFETY: a work request is plain data.
            let mut request = unsafe { blank::<ibv_send_wr>() };
            request.opcode = ibv_wr_opcode::IBV_WR_BIND_MW;
            request.bind_mw_tso_union.bind_mw = bind_mw_t {
                mw: window,
                rkey,
                bind_info,
            };
            queue.post_prepared(request, posting)?;
            (self.key, self.pair) = (rkey, Some(queue.pair.clone()));
            // SAFETY: the window is alive, and verbs leaves it to us to keep this field current.
            unsafe { (*window).rkey = rkey };
        }
        Ok(())
    }
}
