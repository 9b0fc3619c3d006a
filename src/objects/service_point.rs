//! Service points: public, reserved and common.

use super::{Handle, Ia, Kind, ia::ensure_memory, state::Input};
use crate::{
    abi::*,
    error::Result,
    transport::{IaAddress, ListenerId, Transport},
};

#[derive(Clone, Copy)]
pub enum Service {
    Public {
        makes_endpoints: bool,
    },
    /// Its endpoint may be freed once its one request has come.
    Reserved(Handle),
    Common,
}

pub struct ServicePoint {
    pub handle: Handle,
    pub service: Service,
    pub qualifier: u64,
    pub evd: Handle,
    /// Memory for the pointers that a query of a common service point returns.
    pub lent: Option<Box<(DAT_COMM, IaAddress)>>,
    /// `None` once a reserved one is used up. Its handle stays, for programs that free it.
    pub(super) listener: Option<ListenerId>,
}

impl<T: Transport> Ia<T> {
    /// With no `qualifier`, a free one is picked. Returns it with the handle.
    pub fn listen(
        &mut self,
        qualifier: Option<u64>,
        evd: usize,
        service: Service,
    ) -> Result<(Handle, u64)> {
        if let Service::Reserved(ep) = service {
            self.eps[ep.index()].ensure_takes(Input::Reserve)?;
        }
        ensure_memory(0)?;
        let index = self.service_points.vacant_key();
        let (listener, picked) = self.cm.listen(index, qualifier)?;
        let (kind, counter) = match service {
            Service::Public { .. } if qualifier.is_none() => (Kind::Psp, DCNT_IA_PSP_CREATE_ANY),
            Service::Public { .. } => (Kind::Psp, DCNT_IA_PSP_CREATE),
            Service::Common => (Kind::Csp, DCNT_IA_PSP_CREATE),
            Service::Reserved(ep) => {
                self.drive(ep.index(), Input::Reserve);
                (Kind::Rsp, DCNT_IA_RSP_CREATE)
            }
        };
        let qualifier = picked;
        let handle = self.handles.issue(kind, index);
        self.evds[evd].users += 1;
        self.service_points.insert(ServicePoint {
            handle,
            service,
            qualifier,
            evd: self.evds[evd].handle,
            lent: None,
            listener: Some(listener),
        });
        self.count(counter);
        self.count(DCNT_IA_CM_LISTEN);
        Ok((handle, qualifier))
    }

    /// Returns whether it was listening.
    pub(super) fn stop_listening(&mut self, index: usize) -> bool {
        let point = &mut self.service_points[index];
        let Some(listener) = point.listener.take() else {
            return false;
        };
        self.cm.stop_listening(&mut self.transport, listener);
        self.evds[point.evd.index()].users -= 1;
        true
    }

    /// Requests that have already arrived can still be answered.
    pub fn destroy_service_point(&mut self, index: usize) {
        let was_listening = self.stop_listening(index);
        let point = self.service_points.remove(index);
        self.handles.retire(point.handle);
        if let Service::Reserved(ep) = point.service {
            if was_listening {
                self.drive(ep.index(), Input::Release);
            }
            self.count(DCNT_IA_RSP_FREE);
        } else {
            self.count(DCNT_IA_PSP_FREE);
        }
    }
}
