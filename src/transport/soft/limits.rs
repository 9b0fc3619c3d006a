//! The software transports' limits and settings.

use super::engine::{MTU, READ_DEPTH};
use crate::{
    rank, settings,
    transport::{CmDescription, Description, Limits, MAX_SEGMENTS},
};
use std::time::Duration;

const ENDPOINTS: u32 = 1 << 16;

/// A longer timeout has a warning after this.
pub const USUAL_PEER_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Settings {
    pub peer_timeout: Duration,
    pub connect_timeout: Duration,
    pub handshake_timeout: Duration,
    pub direct_copy: bool,
    /// An adapter's first connections get large rings, which would be too much for all of a large job's.
    pub large_rings: usize,
    /// Whether we ask for CRCs on `tcp`. They are used if either side does.
    pub crc: bool,
    /// For how long a connect goes on trying, on a network that has worked.
    pub outage: Duration,
}

impl Settings {
    pub fn from_environment() -> Self {
        let given = settings::duration("DAPL_PEER_TIMEOUT_MS");
        let outage = rank::outage();
        Self {
            peer_timeout: given.or(outage).unwrap_or(USUAL_PEER_TIMEOUT),
            connect_timeout: given.unwrap_or(USUAL_PEER_TIMEOUT),
            handshake_timeout: settings::milliseconds("DAPL_HANDSHAKE_TIMEOUT_MS", 10_000),
            large_rings: settings::number("DAPL_SHM_LARGE_RINGS", 0..=65536).unwrap_or(16) as usize,
            direct_copy: settings::number("DAPL_SHM_DIRECT_COPY", 0..=1) != Some(0),
            crc: settings::number("DAPL_TCP_CRC", 0..=1) == Some(1),
            outage: outage.map_or(Duration::ZERO, |outage| given.unwrap_or(outage)),
        }
    }
}

pub fn describe(transport_name: &'static str, keys: u32, cm: CmDescription) -> Description {
    Description {
        device_name: cm.interface.clone(),
        cm,
        vendor_name: env!("CARGO_PKG_NAME").to_owned(),
        transport_name,
        hardware_version: (0, 0),
        firmware_version: (0, 0),
        port: 1,
        mtu: MTU,
        attributes: Vec::new(),
        limits: Limits {
            endpoints: ENDPOINTS,
            posts_per_queue: 1 << 16,
            segments: MAX_SEGMENTS as u32,
            read_segments: MAX_SEGMENTS as u32,
            reads_in_per_endpoint: READ_DEPTH.into(),
            reads_out_per_endpoint: READ_DEPTH.into(),
            reads_in: ENDPOINTS * u32::from(READ_DEPTH),
            cqs: 1 << 18,
            entries_per_cq: 1 << 20,
            pds: 1 << 16,
            mrs: keys / 4 * 3,
            region_size: u64::MAX,
            message_size: 1 << 31,
            mws: keys / 4,
            endpoint_mws: true,
            srqs: 1 << 16,
            posts_per_srq: 1 << 16,
            srq_segments: MAX_SEGMENTS as u32,
            immediate_data: true,
            atomics: true,
            send_with_invalidate: true,
            zero_based: true,
            read_needs_remote_write: false,
        },
    }
}
