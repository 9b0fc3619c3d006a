//! An endpoint's attributes, and fitting them to the device.

use super::DtoFlags;
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::{Depth, Description, Limits, Offer, QpType, ReadDepths},
};

/// The reference's default, which programs ask for whatever the device has.
const USUAL_SEGMENTS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes {
    pub qp_type: QpType,
    /// These two limit no post: Intel MPI sets sizes that it then exceeds.
    pub message_size: u32,
    pub rdma_size: u32,
    pub qos: DAT_QOS,
    pub receive_flags: DtoFlags,
    pub request_flags: DtoFlags,
    pub receives: u32,
    pub requests: u32,
    pub receive_segments: u32,
    pub request_segments: u32,
    pub read_segments: u32,
    pub write_segments: u32,
    pub reads_in: u32,
    pub reads_out: u32,
    /// Reported back, and armed if positive.
    pub soft_watermark: DAT_COUNT,
}

impl Attributes {
    pub fn defaults(limits: &Limits) -> Self {
        let segments = limits.segments.min(USUAL_SEGMENTS);
        Self {
            qp_type: QpType::Rc,
            message_size: limits.message_size,
            rdma_size: limits.message_size,
            qos: DAT_QOS_BEST_EFFORT,
            receive_flags: DtoFlags::empty(),
            request_flags: DtoFlags::empty(),
            receives: limits.posts_per_queue.min(16),
            requests: limits.posts_per_queue.min(16),
            receive_segments: segments,
            request_segments: segments,
            read_segments: segments.min(limits.read_segments),
            write_segments: segments,
            reads_in: limits.reads_in_per_endpoint.min(4),
            reads_out: limits.reads_out_per_endpoint.min(4),
            soft_watermark: DAT_HW_DEFAULT,
        }
    }

    /// Refuses queues that the device cannot make, and lowers the hints that it cannot meet.
    pub(super) fn fitted_to(mut self, description: &Description) -> Result<Self> {
        let limits = &description.limits;
        let longest = match self.qp_type {
            QpType::Rc => u32::MAX,
            QpType::Ud if description.cm.datagrams => description.mtu,
            QpType::Ud => {
                return Err(Error::unsupported(
                    "this adapter has no datagram endpoints; use DAT 2.0 on scm, ucm, shm or tcp",
                ));
            }
        };
        // NetPIPE asks for 50,000, more than most devices have, and uses few.
        let most_posts = limits.posts_per_queue.max(1 << 16);
        let most_segments = limits.segments.max(USUAL_SEGMENTS);
        for (name, asked, limit) in [
            ("max_message_size", self.message_size, longest),
            ("max_recv_dtos", self.receives, most_posts),
            ("max_request_dtos", self.requests, most_posts),
            ("max_recv_iov", self.receive_segments, most_segments),
            ("max_request_iov", self.request_segments, most_segments),
        ] {
            ensure(asked <= limit, || {
                Error::of(DAT_INVALID_PARAMETER).because(format_args!(
                    "{name} is {asked}, above the adapter's limit; ask for at most {limit}"
                ))
            })?;
        }
        self.receives = self.receives.min(limits.posts_per_queue);
        self.requests = self.requests.min(limits.posts_per_queue);
        self.receive_segments = self.receive_segments.min(limits.segments);
        self.request_segments = self.request_segments.min(limits.segments);
        self.read_segments = self.read_segments.min(limits.read_segments);
        self.write_segments = self.write_segments.min(limits.segments);
        self.reads_in = self.reads_in.min(limits.reads_in_per_endpoint);
        self.reads_out = self.reads_out.min(limits.reads_out_per_endpoint);
        Ok(self)
    }

    /// Programs leave them 0 and still read, so each is at least 1.
    pub(super) fn read_depths(&self) -> ReadDepths {
        ReadDepths {
            inbound: self.reads_in.max(1),
            outbound: self.reads_out.max(1),
        }
    }

    pub(super) fn offer<'a>(&self, private_data: &'a [u8]) -> Offer<'a> {
        Offer {
            private_data,
            reads: self.read_depths(),
        }
    }

    /// The depths of the request and receive sides.
    pub(super) fn depths(&self) -> [Depth; 2] {
        // MVAPICH2 leaves the RDMA limits 0 and means that of sends.
        let most = self
            .request_segments
            .max(self.read_segments)
            .max(self.write_segments);
        [
            (self.requests, most),
            (self.receives, self.receive_segments),
        ]
        .map(|(posts, segments)| Depth {
            posts: posts.max(1),
            segments: segments.max(1),
        })
    }
}
