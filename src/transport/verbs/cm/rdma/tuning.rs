//! The variables that tune rdma_cm, with the names and defaults of the reference's cma provider.

use crate::settings::number;

/// One step of finding a peer.
#[derive(Clone, Copy)]
pub struct Lookup {
    pub timeout_ms: u32,
    pub retries: u32,
}

pub struct CmTuning {
    pub address: Lookup,
    pub route: Lookup,
    pub type_of_service: u8,
}

impl CmTuning {
    pub fn from_environment() -> Self {
        let lookup = |timeout, retries| Lookup {
            timeout_ms: number(timeout, 1..=86_400_000).unwrap_or(4000),
            retries: number(retries, 0..=1_000_000).unwrap_or(15),
        };
        Self {
            address: lookup("DAPL_CM_ARP_TIMEOUT_MS", "DAPL_CM_ARP_RETRY_COUNT"),
            route: lookup("DAPL_CM_ROUTE_TIMEOUT_MS", "DAPL_CM_ROUTE_RETRY_COUNT"),
            type_of_service: number("DAPL_CM_TOS", 0..=255).unwrap_or(0) as u8,
        }
    }
}
