//! Keeping listeners inside the range of ports that a firewall leaves open.

use super::SocketCm;
use crate::{
    abi::*,
    error::{Error, Result},
    rank,
};
use std::net::SocketAddr;

/// MVAPICH2 tries the next qualifier for ever, whatever the error.
const MOST_TRIES_OF_A_FULL_RANGE: u32 = 1000;

impl SocketCm {
    pub(super) fn folded(&self, mut address: SocketAddr) -> SocketAddr {
        if let Some(range) = self.port_range {
            address.set_port(range.fold(address.port()));
        }
        address
    }

    /// As `open_listener`, on the port that stands for that of `address`.
    pub(super) fn listen_in_range(
        &mut self,
        context: usize,
        address: SocketAddr,
    ) -> Result<(usize, u16)> {
        let Some(range) = self.port_range else {
            return self.open_listener(context, address);
        };
        let ports = match address.port() {
            0 => range.ports(),
            port => range.fold(port)..=range.fold(port),
        };
        let is_taken = |error: &Error| error.kind() == DAT_CONN_QUAL_IN_USE;
        let mut tries = ports.map(|port| {
            let mut address = address;
            address.set_port(port);
            self.open_listener(context, address)
        });
        let outcome = match tries.find(|outcome| !outcome.as_ref().is_err_and(is_taken)) {
            Some(outcome) => outcome,
            None if let Err(full) = range.require_room(address, 1) => {
                self.tries_of_full_range = self.tries_of_full_range.saturating_add(1);
                if self.tries_of_full_range == MOST_TRIES_OF_A_FULL_RANGE
                    && rank::in_job().is_some()
                {
                    log::error!(
                        "listen: the program would retry for ever, so it is ended; widen {range}"
                    );
                    rank::abort();
                }
                return Err(Error::exhausted(DAT_RESOURCE_DEVICE).because(full));
            }
            None => Err(Error::of(DAT_CONN_QUAL_IN_USE)),
        };
        self.tries_of_full_range = 0;
        outcome
    }
}
