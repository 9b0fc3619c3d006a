//! How some drivers differ from what verbs promises, where the device cannot be asked. Only this
//! file knows which.

// As `ibv_query_device` gives them: a PCI vendor, or an IEEE prefix.
const SOFT_ROCE: u32 = 0xff_ffff;
const SOFT_IWARP: u32 = 0x62_6d74;
const BROADCOM: u32 = 0x14e4;
const CHELSIO: u32 = 0x1425;
const MELLANOX: u32 = 0x02c9;
const MELLANOX_PCI: u32 = 0x15b3;
/// hfi1 and qib.
const PATHSCALE: u32 = 0x1175;

#[derive(Clone, Copy, Default)]
pub struct Quirks {
    /// Posting a request is a system call, and so a cancellation point.
    pub posts_through_kernel: bool,
    /// A worker acknowledges a message after it has woken us, and never once the QP has failed.
    pub acknowledges_late: bool,
    /// A worker sends a datagram after its post has returned, and never once the QP has failed.
    pub sends_late: bool,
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
    /// It cannot make a queue that would begin 576 KiB into the mappings of its context.
    pub has_bad_offset: bool,
    /// A CQ whose resize has failed loses its ring, and the next poll crashes.
    pub resize_breaks_cq: bool,
    /// It drops the fence of a write.
    pub fences_only_sends: bool,
    /// A poll copies a small message to its receive with no check of the key, and so perhaps to
    /// freed memory, unless this variable is 0 when the queue pair is made.
    pub unchecked_copy_switch: Option<&'static str>,
}

impl Quirks {
    pub fn of(vendor: u32) -> Self {
        let none = Self::default();
        match vendor {
            SOFT_ROCE => Self {
                posts_through_kernel: true,
                acknowledges_late: true,
                sends_late: true,
                seven_retries_never_end: true,
                passes_kernel_flags: true,
                has_zero_based_mrs: true,
                ..none
            },
            SOFT_IWARP => Self {
                connects_in_call: true,
                flushes_in_call: true,
                raises_sigpipe: true,
                reorders_reads: true,
                mishandles_empty_reads: true,
                refuses_empty_receives: true,
                ignores_solicited: true,
                has_bad_offset: true,
                ..none
            },
            PATHSCALE => Self {
                posts_through_kernel: true,
                sends_late: true,
                passes_kernel_flags: true,
                ..none
            },
            BROADCOM => Self {
                resize_breaks_cq: true,
                ..none
            },
            CHELSIO => Self {
                fences_only_sends: true,
                ..none
            },
            MELLANOX | MELLANOX_PCI => Self {
                unchecked_copy_switch: Some("MLX5_SCATTER_TO_CQE"),
                ..none
            },
            _ => none,
        }
    }

    /// We must know which reads are outstanding.
    pub fn tracks_reads(&self) -> bool {
        self.reorders_reads || self.fences_only_sends
    }

    /// Turns off what a variable of the driver's can, unless the user has set that.
    pub fn configure_driver(&self) {
        if let Some(name) = self.unchecked_copy_switch
            && std::env::var_os(name).is_none()
        {
            // SAFETY: it happens once, in an open. A thread of the program's that reads the
            // environment just then runs the risk that any C library's `setenv` brings.
            unsafe { std::env::set_var(name, "0") };
        }
    }
}
