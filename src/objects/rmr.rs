//! Remote memory regions: windows onto an LMR, with keys of their own.

use super::{
    DtoArgs, DtoFlags, Event, Handle, Ia, Kind, Operation, ia::ensure_room, work_queue::Wqe,
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::{Access, Extent, QpType, Sge, Transport},
};

pub struct Rmr<T: Transport> {
    pub handle: Handle,
    pub pz: usize,
    pub for_endpoint: bool,
    pub binding: Option<Binding>,
    mw: T::Mw,
}

#[derive(Clone, Copy)]
pub struct Binding {
    pub lmr: usize,
    pub extent: Extent,
    pub key: u32,
}

/// The arguments of a bind. A range of length 0 unbinds.
pub struct Bind {
    /// If `None`, the one whose context is in `range`.
    pub lmr: Option<usize>,
    pub range: Sge,
    pub access: Access,
    pub zero_based: bool,
    pub ep: usize,
    pub cookie: u64,
    pub flags: DtoFlags,
}

impl<T: Transport> Ia<T> {
    pub fn create_rmr(&mut self, pz: usize, for_endpoint: bool) -> Result<Handle> {
        let limits = &self.description.limits;
        ensure(
            limits.mws != 0 && (limits.endpoint_mws || !for_endpoint),
            || {
                Error::unsupported(format_args!(
                    "{} has no memory windows of this kind; give the peer the LMR's own RMR context",
                    self.description.device_name
                ))
            },
        )?;
        ensure_room(&self.rmrs, limits.mws, "RMRs", DAT_RESOURCE_MEMORY_REGION)?;
        let mw = self.transport.alloc_mw(&self.pzs[pz].pd, for_endpoint)?;
        let handle = self.handles.issue(Kind::Rmr, self.rmrs.vacant_key());
        self.pzs[pz].users += 1;
        self.rmrs.insert(Rmr {
            handle,
            pz,
            for_endpoint,
            binding: None,
            mw,
        });
        self.count(DCNT_IA_RMR_CREATE);
        Ok(handle)
    }

    pub fn free_rmr(&mut self, index: usize) {
        self.destroy_rmr(index);
        self.collect();
    }

    pub(super) fn destroy_rmr(&mut self, index: usize) {
        self.unbind(index);
        let mut rmr = self.rmrs.remove(index);
        self.transport.invalidate_mw(&mut rmr.mw);
        self.pzs[rmr.pz].users -= 1;
        self.handles.retire(rmr.handle);
        self.count(DCNT_IA_RMR_FREE);
    }

    /// Returns the new key.
    pub fn bind_rmr(&mut self, index: usize, bind: Bind) -> Result<u32> {
        let target = self.check_bind(index, &bind)?;
        if let Some((lmr, _)) = target {
            self.lmrs[lmr].confine_to_lock()?;
        }
        let (ep, handle) = (bind.ep, self.rmrs[index].handle);
        self.ensure_service(ep, QpType::Rc)?;
        let dto = DtoArgs {
            segments: &[bind.range],
            cookie: bind.cookie,
            flags: bind.flags,
        };
        let wqe = Wqe::new(Operation::Bind, &dto, bind.range.length);
        if !self.make_room_for_request(ep, bind.flags)? {
            self.eps[ep].binds.push_back((handle, None));
            self.report_bind(ep, &wqe, DAT_RMR_BIND_FAILURE);
            return Ok(0);
        }
        let header = self.eps[ep].header(bind.flags, true);
        let qp = self.eps[ep]
            .qp
            .as_mut()
            .ok_or(Error::bad_state(DAT_INVALID_STATE_EP_PZ))?;
        let mr = target.map(|(lmr, extent)| (&self.lmrs[lmr].mr, extent));
        let key = self
            .transport
            .bind_mw(qp, &mut self.rmrs[index].mw, mr, header)?;
        self.unbind(index);
        if let Some((lmr, extent)) = target {
            self.lmrs[lmr].bound_rmrs += 1;
            self.rmrs[index].binding = Some(Binding { lmr, extent, key });
            self.rmr_by_key.insert(key, index);
        }
        self.eps[ep].binds.push_back((handle, Some(key)));
        self.eps[ep].requests.record(wqe);
        self.collect();
        Ok(key)
    }

    fn check_bind(&self, index: usize, bind: &Bind) -> Result<Option<(usize, Extent)>> {
        let pz = self.rmrs[index].pz;
        let foreign = || {
            Error::of(DAT_PROTECTION_VIOLATION).because(
                "the RMR, the LMR and the endpoint are not in one PZ; create them in the same one",
            )
        };
        ensure(self.eps[bind.ep].setup.pz == Some(pz), foreign)?;
        if bind.range.length == 0 {
            return Ok(None);
        }
        let index = bind
            .lmr
            .or_else(|| self.lmr_with_key(bind.range.key))
            .ok_or(Error::bad_argument(3))?;
        let lmr = &self.lmrs[index];
        ensure(
            lmr.local_key == bind.range.key && lmr.covers(&bind.range),
            || Error::bad_argument(3),
        )?;
        ensure(lmr.pz == pz, foreign)?;
        let writes = bind.access.intersects(Access::REMOTE_CHANGE);
        ensure(!writes || lmr.is_writable(), || {
            Error::new(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_WRITE)
                .because("the LMR is read-only; register it with DAT_MEM_PRIV_LOCAL_WRITE_FLAG")
        })?;
        let extent = Extent {
            address: bind.range.address,
            length: bind.range.length.into(),
            access: bind.access,
            zero_based: bind.zero_based,
        };
        self.ensure_addressing(&extent)?;
        Ok(Some((index, extent)))
    }

    fn unbind(&mut self, index: usize) {
        if let Some(binding) = self.rmrs[index].binding.take() {
            self.lmrs[binding.lmr].bound_rmrs -= 1;
            self.rmr_by_key.remove(&binding.key);
        }
    }

    /// Unbinds the RMR that has `key`, if one still does.
    pub(super) fn revoke_key(&mut self, key: u32) {
        if let Some(&index) = self.rmr_by_key.get(&key) {
            self.transport.invalidate_mw(&mut self.rmrs[index].mw);
            self.unbind(index);
        }
    }

    /// A bind that was posted did not run, so the device may have either key. Neither must work.
    pub(super) fn undo_bind(&mut self, rmr: Handle, key: Option<u32>) {
        let index = self.handles.resolve(rmr, Kind::Rmr);
        let latest = |index: usize| self.rmrs[index].binding.map_or(0, |binding| binding.key);
        if let Some(index) = index.filter(|&index| key == Some(latest(index))) {
            self.transport.invalidate_mw(&mut self.rmrs[index].mw);
            self.unbind(index);
        }
    }

    #[cold]
    pub(super) fn report_bind(&mut self, ep: usize, wqe: &Wqe, status: DAT_DTO_COMPLETION_STATUS) {
        let Some((rmr, key)) = self.eps[ep].binds.pop_front() else {
            return;
        };
        let failed = status != DAT_DTO_SUCCESS;
        if failed {
            self.note_failure(ep, wqe, status);
            self.undo_bind(rmr, key);
        }
        if failed || !wqe.has(DtoFlags::SUPPRESS) {
            let event = Event::Bind {
                rmr,
                cookie: wqe.cookie,
                status,
            };
            let notifying = failed || !wqe.has(DtoFlags::UNSIGNALLED);
            self.deliver(self.eps[ep].requests.evd, event, notifying);
        }
    }

    /// The local segment behind `target`, whose key is the RMR context of an RMR or an LMR.
    pub fn segment_behind(&self, target: Sge) -> Result<Sge> {
        let Some(binding) = self
            .rmr_by_key
            .get(&{ target.key })
            .and_then(|&rmr| self.rmrs[rmr].binding)
        else {
            let lmr = self
                .lmrs
                .iter()
                .find(|(_, lmr)| lmr.remote_key == target.key);
            let (_, lmr) = lmr.ok_or(Error::new(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_WRITE))?;
            return Ok(Sge {
                key: lmr.local_key,
                ..target
            });
        };
        let Extent {
            address,
            length,
            zero_based,
            access,
        } = binding.extent;
        ensure(access.contains(Access::REMOTE_WRITE), || {
            Error::new(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_WRITE)
        })?;
        let offset = target
            .address
            .wrapping_sub(if zero_based { 0 } else { address });
        ensure(
            offset <= length && u64::from(target.length) <= length - offset,
            || Error::bad_argument(2),
        )?;
        Ok(Sge {
            address: address + offset,
            length: target.length,
            key: self.lmrs[binding.lmr].local_key,
        })
    }
}
