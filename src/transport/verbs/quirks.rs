//! How some drivers differ from what verbs promises. Only this file knows which.

use rdma_sys::ibv_device_attr;

const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;
const SOFT_IWARP_VENDOR: u32 = 0x62_6d74;

#[derive(Clone, Copy, Default)]
pub struct Quirks {
    /// Posting a request is a system call, and so a cancellation point.
    pub posts_through_kernel: bool,
    /// A worker acknowledges a message after it has woken us, and never once the QP has failed.
    pub acknowledges_late: bool,
    /// It takes 7 transport retries to mean no limit.
    pub seven_retries_never_end: bool,
    /// A completion carries the kernel's flag for an invalidation, and not verbs'.
    pub passes_kernel_flags: bool,
    /// Other drivers take a local segment's address for a pointer: mlx5 copies small messages to it.
    pub has_zero_based_mrs: bool,
    /// It makes its TCP connection inside the call that connects, which takes minutes to fail.
    pub connects_in_call: bool,
    /// It has flushed a QP by the time that it is in the error state.
    pub flushes_in_call: bool,
    /// It writes to its socket in the caller's thread, which gets `SIGPIPE` if the peer has gone.
    pub raises_sigpipe: bool,
    /// It completes requests ahead of earlier reads, and can deadlock on reads and fences.
    pub reorders_reads: bool,
    /// It can answer an empty read with an earlier one's length.
    pub mishandles_empty_reads: bool,
    /// It refuses a receive that has no segment at all.
    pub refuses_empty_receives: bool,
    /// It never notifies a CQ that is armed for solicited completions only.
    pub ignores_solicited: bool,
}

impl Quirks {
    /// `driver` is the name of the kernel's.
    pub fn of(device: &ibv_device_attr, iwarp: bool, driver: &str) -> Self {
        match (device.vendor_id, iwarp) {
            (SOFT_ROCE_VENDOR, false) => Self {
                posts_through_kernel: true,
                acknowledges_late: true,
                seven_retries_never_end: true,
                passes_kernel_flags: true,
                has_zero_based_mrs: true,
                ..Self::default()
            },
            (SOFT_IWARP_VENDOR, true) => Self {
                connects_in_call: true,
                flushes_in_call: true,
                raises_sigpipe: true,
                reorders_reads: true,
                mishandles_empty_reads: true,
                refuses_empty_receives: true,
                ignores_solicited: true,
                ..Self::default()
            },
            _ => Self {
                posts_through_kernel: ["hfi1", "ib_qib"].contains(&driver),
                ..Self::default()
            },
        }
    }
}
