//! Bindings to the host's RDMA stack: the names of its parts, its functions, and its list of devices.

#[cfg(feature = "verbs")]
mod devices;
#[cfg(feature = "verbs")]
pub mod ibv;
#[cfg(feature = "verbs")]
pub mod ip_cm;
#[cfg(feature = "verbs")]
mod loading;

#[cfg(feature = "verbs")]
pub use devices::{LINK_LAYER_ETHERNET, VerbsDevices, may_need_fork_protection};

use std::ops::RangeInclusive;

/// One of rdma-core's libraries, with its half in the kernel.
pub struct Subsystem {
    pub library: &'static str,
    /// What to do if that is missing.
    pub install: &'static str,
    /// Its folder under `/sys/class`.
    pub class: &'static str,
    /// The kernel's ABIs that the library takes.
    pub abi_versions: RangeInclusive<u32>,
    /// The module that offers its device files.
    pub module: &'static str,
    /// Those that the module builds on.
    pub core_modules: &'static [&'static str],
}

pub const VERBS: Subsystem = Subsystem {
    library: "libibverbs.so.1",
    install: "install libibverbs (libibverbs1 and ibverbs-providers on Debian)",
    class: "infiniband_verbs",
    abi_versions: 3..=6,
    module: "ib_uverbs",
    core_modules: &["ib_core"],
};

/// The connection manager for IP addresses.
pub const IP_CM: Subsystem = Subsystem {
    library: "librdmacm.so.1",
    install: "install librdmacm (librdmacm1 on Debian)",
    class: "misc/rdma_cm",
    abi_versions: 3..=4,
    module: "rdma_ucm",
    core_modules: &["ib_cm", "iw_cm", "rdma_cm"],
};

/// Its name under `/dev/infiniband`.
pub const IP_CM_DEVICE_FILE: &str = "rdma_cm";

impl Subsystem {
    pub fn sysfs(&self) -> std::path::PathBuf {
        std::path::Path::new("/sys/class").join(self.class)
    }

    pub fn modprobe(&self) -> String {
        format!("load the module with `modprobe {}`", self.module)
    }
}
