//! What the device's asynchronous events do to the objects that they name.

use super::Ia;
use crate::{
    abi::*,
    transport::{AsyncEvent, Ending, Transport},
};

impl<T: Transport> Ia<T> {
    pub(super) fn take_async_event(&mut self, event: AsyncEvent) {
        match event {
            AsyncEvent::QpFailed(ep, cause) => self.fail_ep(ep, cause),
            AsyncEvent::SrqLimitReached(srq) => self.report_low_watermark(srq),
            AsyncEvent::SrqFailed(srq, cause) => self.fail_srq(srq, &cause),
            AsyncEvent::CqOverflowed(evd, cause) => {
                let event = (DAT_ASYNC_ERROR_EVD_OVERFLOW, DAT_EVD_OVERFLOW_ERROR);
                self.fail_evd(evd, event, &cause);
            }
            AsyncEvent::CqFailed(evd, cause) => {
                let event = (DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, DAT_EVD_OTHER_ERROR);
                self.fail_evd(evd, event, &cause);
            }
            AsyncEvent::PortFailed(cause) => self.fail_adapter(DAT_IA_OTHER_ERROR, &cause),
            AsyncEvent::DeviceFailed(cause) => {
                self.fail_adapter(DAT_IA_CATASTROPHIC_ERROR, &cause);
                self.faulted.extend(self.eps.iter().map(|(index, _)| index));
            }
        }
    }

    fn fail_ep(&mut self, index: usize, cause: String) {
        let Some(ep) = self.eps.get(index) else {
            return;
        };
        // An endpoint on an SRQ gets this event as it ends.
        if ep.setup.srq.is_none() {
            self.post_async(DAT_ASYNC_ERROR_EP_BROKEN, ep.handle, DAT_EP_OTHER_ERROR);
        }
        self.count(DCNT_IA_ASYNC_QP_ERROR);
        self.end(index, Ending::Broken(cause.into()));
    }

    fn fail_evd(&mut self, index: usize, (number, reason): (DAT_EVENT_NUMBER, u32), cause: &str) {
        let Some(evd) = self.evds.get_mut(index).filter(|evd| !evd.failed) else {
            return;
        };
        (evd.failed, evd.shortcut) = (true, None);
        let handle = evd.handle;
        log::error!("completion queue: {cause}");
        self.count(DCNT_IA_ASYNC_CQ_ERROR);
        self.post_async(number, handle, reason);
        // Their completions can never arrive, so they are flushed, which also wakes a CNO.
        let users = self
            .eps
            .iter()
            .filter(|(_, ep)| [ep.setup.receive_evd, ep.setup.request_evd].contains(&Some(index)));
        self.faulted.extend(users.map(|(index, _)| index));
        self.wake(handle);
    }

    pub(super) fn fail_adapter(&mut self, reason: DAT_IA_ASYNC_ERROR_REASON, cause: &str) {
        log::error!("adapter {}: {cause}", self.adapter.name);
        self.post_async(DAT_ASYNC_ERROR_IA_CATASTROPHIC, self.handle, reason);
    }
}
