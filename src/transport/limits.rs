//! What an adapter is and what it can do.

use std::net::SocketAddr;

/// No transport takes more segments in one post.
pub const MAX_SEGMENTS: usize = 32;

/// The facts behind `dat_ia_query`. `objects` enforces the limits, so transports need not.
#[derive(Clone, Debug)]
pub struct Description {
    pub address: SocketAddr,
    pub device_name: String,
    pub vendor_name: String,
    /// "infiniband", "roce", "iwarp", "tcp" or "shm".
    pub transport_name: &'static str,
    pub hardware_version: (u32, u32),
    pub firmware_version: (u32, u32),
    pub port: u8,
    pub mtu: u32,
    /// Further named provider attributes, such as `DAT_IB_NODE_GUID`.
    pub attributes: Vec<(&'static str, String)>,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub endpoints: u32,
    pub posts_per_queue: u32,
    /// At most `MAX_SEGMENTS`.
    pub segments: u32,
    pub read_segments: u32,
    pub reads_in_per_endpoint: u32,
    pub reads_out_per_endpoint: u32,
    pub reads_in: u32,
    pub cqs: u32,
    pub entries_per_cq: u32,
    pub pds: u32,
    pub mrs: u32,
    pub region_size: u64,
    pub message_size: u32,
    /// 0 where the device has no memory windows.
    pub mws: u32,
    /// Windows for one endpoint, which a peer can invalidate.
    pub endpoint_mws: bool,
    /// 0 where the device has no shared receive queues.
    pub srqs: u32,
    pub posts_per_srq: u32,
    pub srq_segments: u32,
    pub connect_data: usize,
    pub accept_data: usize,
    /// Not counting `REJECT_PREFIX`.
    pub reject_data: usize,
    pub immediate_data: bool,
    pub atomics: bool,
    pub send_with_invalidate: bool,
    pub zero_based: bool,
    /// The local side of a read needs the right of remote write, as on iWARP adapters.
    pub read_needs_remote_write: bool,
}

/// The size of one side of an endpoint, or of a shared queue. Both numbers are at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Depth {
    pub posts: u32,
    pub segments: u32,
}

impl Depth {
    /// More bytes than all the records of such a queue take.
    pub fn memory(self) -> usize {
        self.posts as usize * (512 + 32 * self.segments as usize)
    }
}
