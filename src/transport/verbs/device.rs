//! An adapter's own context on a device, and what that device can do.
//!
//! librdmacm's context is shared by the whole process, async events included, so it is not used.

use super::{
    cm::rdma::id::Id,
    owned::{Owned, Shared, blank, check},
    qp::SPARE_REQUESTS,
    tuning::Tuning,
};
use crate::{
    error::{Error, Result},
    host::VerbsPort,
    sys::heap,
    transport::{Description, Limits, MAX_SEGMENTS, REJECT_PREFIX},
};
use rdma_sys::*;
use std::{
    ffi::{CStr, c_char, c_int, c_void},
    fmt, io,
    net::Ipv6Addr,
    sync::{Arc, Once},
};

const LINK_LAYER_ETHERNET: u8 = 2;
const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;
const SOFT_IWARP_VENDOR: u32 = 0x62_6d74;

/// What InfiniBand's connection messages have room for. iWARP has more, but programs move.
const CONNECT_DATA: usize = 56;
const ACCEPT_DATA: usize = 196;
const REJECT_DATA: usize = 148 - REJECT_PREFIX.len();
/// More than the queues of one object usually take.
const QUEUE_MEMORY: usize = 16 << 20;
/// 255 means "the device's limit" to librdmacm.
const MAX_READS: u32 = 254;

pub struct Device {
    pub context: Shared<ibv_context>,
    pub place: VerbsPort,
    pub attributes: ibv_device_attr,
    pub iwarp: bool,
    port: ibv_port_attr,
    gid: Ipv6Addr,
}

impl Device {
    /// Opens the device that `bound` has an address on.
    pub fn open(bound: &Id, mut place: VerbsPort) -> Result<Self> {
        // SAFETY: a device lives as long as an identifier that is bound to it.
        let Some(device) = (unsafe { bound.device().as_ref() }) else {
            let remedy = "use the address of an interface that has an RDMA device";
            let cause = format!("rdma_cm has no device for {}; {remedy}", place.address.ip());
            return Err(Error::unusable(cause));
        };
        place.device = text(&device.name);
        place.port = bound.device_port();
        let failed = |action| {
            let action = format!("{action} {}", place.device);
            move |error| opening_failed(&action, error)
        };
        // SAFETY: the context is new and holds its descriptors until it is closed. The queries
        // only fill plain data.
        unsafe {
            let context = Owned::adopt(ibv_open_device(bound.device()), ibv_close_device, vec![]);
            let mut context = context.map_err(failed("open"))?;
            for fd in [context.async_fd, context.cmd_fd] {
                context.guard_descriptor(fd).map_err(failed("open"))?;
            }
            let (mut attributes, mut port, mut gid) = (blank(), blank(), blank::<ibv_gid>());
            let (raw, port_pointer): (_, *mut ibv_port_attr) = (context.raw(), &raw mut port);
            check(ibv_query_device(raw, &mut attributes))
                .and_then(|()| check(ibv_query_port(raw, place.port, port_pointer.cast())))
                .and_then(|()| check(ibv_query_gid(raw, place.port, 0, &mut gid)))
                .map_err(failed("query"))?;
            Ok(Self {
                context: Arc::new(context),
                iwarp: device.transport_type == ibv_transport_type::IBV_TRANSPORT_IWARP,
                place,
                attributes,
                port,
                gid: gid.raw.into(),
            })
        }
    }

    /// The kernel's software driver connects and flushes inside the calls that ask for it.
    pub fn is_soft_iwarp(&self) -> bool {
        self.iwarp && self.attributes.vendor_id == SOFT_IWARP_VENDOR
    }

    pub fn is_soft_roce(&self) -> bool {
        !self.iwarp && self.attributes.vendor_id == SOFT_ROCE_VENDOR
    }

    /// Whether its driver makes a system call for a request.
    pub fn posts_through_kernel(&self) -> bool {
        self.is_soft_roce() || ["hfi1", "ib_qib"].contains(&&*self.driver())
    }

    fn has(&self, capability: ibv_device_cap_flags) -> bool {
        self.attributes.device_cap_flags & capability.0 != 0
    }

    pub fn has_windows(&self) -> bool {
        self.has(ibv_device_cap_flags::IBV_DEVICE_MEM_WINDOW)
            && self.context.ops.alloc_mw.is_some()
            && self.context.ops.bind_mw.is_some()
    }

    pub fn has_endpoint_windows(&self) -> bool {
        use ibv_device_cap_flags as Flags;
        self.has_windows()
            && self.has(Flags::IBV_DEVICE_MEM_WINDOW_TYPE_2A | Flags::IBV_DEVICE_MEM_WINDOW_TYPE_2B)
    }

    pub fn has_atomics(&self) -> bool {
        self.attributes.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE
    }

    pub fn reads_in(&self) -> u8 {
        count(self.attributes.max_qp_rd_atom).min(MAX_READS) as u8
    }

    pub fn reads_out(&self) -> u8 {
        count(self.attributes.max_qp_init_rd_atom).min(MAX_READS) as u8
    }

    pub fn describe(&self, tuning: &Tuning) -> Description {
        let device = &self.attributes;
        let firmware = text(&device.fw_ver);
        let mut firmware = firmware.split('.').map(|cq| cq.parse().unwrap_or(0));
        let guid = device.node_guid.to_ne_bytes();
        let guid = [0, 2, 4, 6].map(|at| format!("{:02x}{:02x}", guid[at], guid[at + 1]));
        Description {
            address: self.place.address,
            device_name: self.place.device.clone(),
            vendor_name: format!("{:#08x}", device.vendor_id),
            transport_name: match (self.iwarp, self.port.link_layer) {
                (true, _) => "iwarp",
                (_, LINK_LAYER_ETHERNET) => "roce",
                _ => "infiniband",
            },
            hardware_version: (device.hw_ver, 0),
            firmware_version: (firmware.next().unwrap_or(0), firmware.next().unwrap_or(0)),
            port: self.place.port,
            mtu: 128 << self.port.active_mtu.clamp(1, 5),
            attributes: vec![
                ("DAT_IB_NODE_GUID", guid.join(":")),
                ("DAT_IB_GID", self.gid.to_string()),
            ],
            limits: self.limits(tuning),
        }
    }

    fn limits(&self, tuning: &Tuning) -> Limits {
        let device = &self.attributes;
        let segments = |limit| count(limit).min(MAX_SEGMENTS as u32);
        let posts = count(device.max_qp_wr).saturating_sub(SPARE_REQUESTS);
        let or_else = |value: u32, fallback| if value == 0 { fallback } else { value };
        Limits {
            endpoints: count(device.max_qp),
            posts_per_queue: posts.min(tuning.posts_per_queue),
            segments: segments(device.max_sge),
            read_segments: or_else(segments(device.max_sge_rd), segments(device.max_sge)),
            reads_in_per_endpoint: self.reads_in().into(),
            reads_out_per_endpoint: self.reads_out().into(),
            reads_in: count(device.max_res_rd_atom),
            cqs: count(device.max_cq),
            entries_per_cq: count(device.max_cqe),
            pds: count(device.max_pd),
            mrs: count(device.max_mr),
            region_size: device.max_mr_size,
            message_size: or_else(self.port.max_msg_sz, u32::MAX).min(i32::MAX as u32),
            mws: count(device.max_mw) * u32::from(self.has_windows()),
            endpoint_mws: self.has_endpoint_windows(),
            srqs: count(device.max_srq),
            posts_per_srq: count(device.max_srq_wr).min(tuning.posts_per_queue),
            srq_segments: segments(device.max_srq_sge),
            connect_data: CONNECT_DATA,
            accept_data: ACCEPT_DATA,
            reject_data: REJECT_DATA,
            immediate_data: !self.iwarp,
            atomics: self.has_atomics(),
            send_with_invalidate: self.has(ibv_device_cap_flags::IBV_DEVICE_MEM_MGT_EXTENSIONS),
            // Drivers of real adapters take a local segment's address for a pointer: mlx5 copies
            // small messages to it.
            zero_based: self.is_soft_roce(),
            read_needs_remote_write: self.iwarp,
        }
    }

    /// The name of the card's kernel driver. A software device's name says it.
    pub fn driver(&self) -> String {
        let state = format!("/sys/class/infiniband/{}/device/driver", self.place.device);
        let path = std::fs::read_link(state).unwrap_or_default();
        match path.file_name() {
            Some(name) => name.to_string_lossy().into_owned(),
            None if self.iwarp => "siw".to_owned(),
            None => "rdma_rxe".to_owned(),
        }
    }

    /// The device refused to make an object, of which it has only so many.
    pub fn refused(&self, object: &str, resource: u32, error: io::Error) -> Error {
        match error.raw_os_error() {
            Some(libc::ENOMEM | libc::ENOSPC | libc::EAGAIN | libc::EBUSY) => {
                Error::exhausted(resource).because(format_args!(
                    "{self} has no room for {object}: {error}; \
                     free some, ask for smaller ones, or raise `ulimit -l` and `ulimit -v`"
                ))
            }
            // A driver that cannot map a queue may lose that `errno` as it cleans up.
            _ if let Err(error) = heap::ensure_room(QUEUE_MEMORY) => {
                self.refused(object, resource, error)
            }
            _ => Error::system(&format!("create {object} on {self}"), error),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place.device)
    }
}

/// A step of opening failed: for want of resources, or because the adapter cannot be used.
pub fn opening_failed(action: &str, error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM) => Error::system(action, error),
        _ => Error::unusable(format_args!(
            "cannot {action}: {error}; `dapl doctor` checks the device, its modules and its files"
        )),
    }
}

/// Before Linux 5.12 a fork left the device with the child's copy of a registered page.
pub fn make_fork_safe() {
    const IBV_FORK_UNNEEDED: c_int = 2;
    static ONCE: Once = Once::new();
    // SAFETY: the symbol, which is looked up because rdma-core before 35 lacks it, has this type.
    ONCE.call_once(|| unsafe {
        let query = libc::dlsym(libc::RTLD_DEFAULT, c"ibv_is_fork_initialized".as_ptr());
        let query: Option<unsafe extern "C" fn() -> c_int> =
            std::mem::transmute::<*mut c_void, _>(query);
        if query.is_none_or(|query| query() != IBV_FORK_UNNEEDED)
            && let Err(error) = check(ibv_fork_init())
        {
            log::debug!(target: "util", "registered memory is not protected from fork: {error}");
        }
    });
}

pub fn count(limit: c_int) -> u32 {
    limit.max(0) as u32
}

fn text(field: &[c_char; 64]) -> String {
    let bytes = field.map(|letter| letter.to_ne_bytes()[0]);
    let text = CStr::from_bytes_until_nul(&bytes).unwrap_or_default();
    text.to_string_lossy().into_owned()
}
