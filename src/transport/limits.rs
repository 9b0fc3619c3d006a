//! What an adapter is and what it can do.

use super::CmDescription;

/// No transport takes more segments in one post.
pub const MAX_SEGMENTS: usize = 32;

/// The facts behind `dat_ia_query`. `objects` enforces the limits, so transports need not.
#[derive(Clone, Debug)]
pub struct Description {
    /// The verbs device, or the interface.
    pub device_name: String,
    /// Who made it.
    pub vendor_name: String,
    /// "infiniband", "roce", "iwarp", "tcp" or "shm".
    pub transport_name: &'static str,
    /// Major and minor.
    pub hardware_version: (u32, u32),
    /// Major and minor.
    pub firmware_version: (u32, u32),
    /// The device's port, from 1.
    pub port: u8,
    /// In bytes.
    pub mtu: u32,
    /// Further named provider attributes, such as `DAT_IB_NODE_GUID`.
    pub attributes: Vec<(&'static str, String)>,
    /// Of the device.
    pub limits: Limits,
    /// Of the way to connect.
    pub cm: CmDescription,
}

/// The most of each thing that a device has, and the features that it may lack.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Queue pairs.
    pub endpoints: u32,
    /// The depth of either side of one.
    pub posts_per_queue: u32,
    /// Segments in a post. At most `MAX_SEGMENTS`.
    pub segments: u32,
    /// Segments in a read.
    pub read_segments: u32,
    /// Reads and atomics in flight towards a queue pair.
    pub reads_in_per_endpoint: u32,
    /// Reads and atomics in flight from one.
    pub reads_out_per_endpoint: u32,
    /// Reads and atomics in flight towards the device.
    pub reads_in: u32,
    /// Completion queues.
    pub cqs: u32,
    /// The depth of one.
    pub entries_per_cq: u32,
    /// Protection domains.
    pub pds: u32,
    /// Memory regions.
    pub mrs: u32,
    /// The bytes of one.
    pub region_size: u64,
    /// The bytes of a request.
    pub message_size: u32,
    /// Memory windows, or 0.
    pub mws: u32,
    /// Windows for one endpoint, which a peer can invalidate.
    pub endpoint_mws: bool,
    /// Shared receive queues, or 0.
    pub srqs: u32,
    /// The depth of one.
    pub posts_per_srq: u32,
    /// Segments in a post to one.
    pub srq_segments: u32,
    /// `Opcode::WriteWithImmediate`.
    pub immediate_data: bool,
    /// `Opcode::FetchAndAdd` and `Opcode::CompareAndSwap`.
    pub atomics: bool,
    /// `Opcode::SendAndInvalidate`.
    pub send_with_invalidate: bool,
    /// `Extent::zero_based`.
    pub zero_based: bool,
    /// The local side of a read needs the right of remote write, as on iWARP adapters.
    pub read_needs_remote_write: bool,
}

/// The size of one side of an endpoint, or of a shared queue. Both numbers are at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Depth {
    /// How many may be outstanding.
    pub posts: u32,
    /// How many each may have.
    pub segments: u32,
}

impl Depth {
    /// More bytes than all the records of such a queue take.
    pub fn memory(self) -> usize {
        self.posts as usize * (512 + 32 * self.segments as usize)
    }
}
