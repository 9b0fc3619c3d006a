//! Protection zones.

use super::{Handle, Ia, Kind, ia::ensure_room};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::Transport,
};

pub struct Pz<T: Transport> {
    pub handle: Handle,
    pub(super) pd: T::Pd,
    pub(super) users: u32,
}

impl<T: Transport> Ia<T> {
    pub fn create_pz(&mut self) -> Result<Handle> {
        let limit = self.description.limits.pds;
        ensure_room(&self.pzs, limit, "PZs", DAT_RESOURCE_PROTECTION_DOMAIN)?;
        let pd = self.transport.alloc_pd()?;
        let handle = self.handles.issue(Kind::Pz, self.pzs.vacant_key());
        self.pzs.insert(Pz {
            handle,
            pd,
            users: 0,
        });
        self.count(DCNT_IA_PZ_CREATE);
        Ok(handle)
    }

    pub fn free_pz(&mut self, index: usize) -> Result<()> {
        ensure(self.pzs[index].users == 0, || {
            Error::bad_state(DAT_INVALID_STATE_PZ_IN_USE)
        })?;
        self.destroy_pz(index);
        Ok(())
    }

    pub(super) fn destroy_pz(&mut self, index: usize) {
        let pz = self.pzs.remove(index);
        self.handles.retire(pz.handle);
        self.count(DCNT_IA_PZ_FREE);
    }
}
