//! What becomes of an IA that a panic has left half changed: it tells everyone, and then refuses.

use super::{Handle, Ia};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::Transport,
};

impl<T: Transport> Ia<T> {
    /// Does nothing the second time. It leaves the transport alone, for the fault may be there.
    pub(super) fn fail(&mut self) {
        if std::mem::replace(&mut self.has_failed, true) {
            return;
        }
        self.recall_lanes();
        self.fail_adapter(
            DAT_IA_CATASTROPHIC_ERROR,
            "the library has a bug, so the adapter can only be closed; please report the lines above",
        );
        let evds = self.evds.iter().map(|(_, evd)| evd.handle);
        let cnos = self.cnos.iter().map(|(_, cno)| cno.handle);
        evds.chain(cnos).for_each(|subject| self.wake(subject));
    }

    /// Makes the event thread expire the connect of an endpoint that does not exist.
    #[cfg(test)]
    pub fn plant_a_bug(&mut self) {
        let now = std::time::Instant::now();
        self.connect_deadlines.insert((now, usize::MAX));
        self.reactor.alarm_now();
    }

    /// Of a failed IA, only the async events that it holds can still be had.
    pub(super) fn ensure_usable(&self, subject: Handle) -> Result<()> {
        let has_news = || {
            let evd = self.async_evd.and_then(|evd| self.evds.get(evd));
            evd.is_some_and(|evd| std::ptr::eq(evd.handle, subject) && !evd.events.is_empty())
        };
        ensure(!self.has_failed || has_news(), || {
            Error::of(DAT_INTERNAL_ERROR)
        })
    }
}
