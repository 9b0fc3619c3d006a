//! An adapter's own context on a device, and what that device can do.
//!
//! It shares the context with nobody, or it would share the async events too.

use super::{
    datagram::Route,
    mw::dealloc_mw,
    owned::{Owned, Shared, blank, check},
    quirks::Quirks,
    soft_iwarp,
    tuning::Tuning,
};
use crate::sys::rdma::ibv::*;
use crate::{
    error::{Error, Result},
    sys::{
        heap,
        rdma::{LINK_LAYER_ETHERNET, VerbsDevices},
    },
    transport::{CmDescription, Description, Limits, MAX_SEGMENTS, ReadDepths},
};
use std::{
    ffi::{CStr, c_char, c_int},
    fmt, io,
    net::Ipv6Addr,
    ptr::null_mut,
    sync::Arc,
};

/// Kept in each send queue for `InternalWr`s: three, and the invalidations that precede binds.
pub const SPARE_REQUESTS: u32 = 16;
/// More than the queues of one object usually take.
const QUEUE_MEMORY: usize = 16 << 20;
/// Connection messages give it one byte, in which 255 can mean "the device's limit".
const MAX_READS: u32 = 254;

pub struct Device {
    pub context: Shared<ibv_context>,
    pub name: String,
    pub port_num: u8,
    /// The kernel's.
    pub driver: String,
    pub attributes: ibv_device_attr,
    pub iwarp: bool,
    pub quirks: Quirks,
    pub has_mws: bool,
    /// Of type 2.
    pub has_endpoint_mws: bool,
    pub port: ibv_port_attr,
    /// The first in the port's table.
    pub gid: Ipv6Addr,
    /// Lies over the place where a driver that `has_bad_offset` can begin no queue.
    _filler: Option<Owned<ibv_cq>>,
}

/// A software device has no card, whose driver sysfs could name.
fn driver_of(device: &str, iwarp: bool) -> String {
    let link = format!("/sys/class/infiniband/{device}/device/driver");
    match std::fs::read_link(link).unwrap_or_default().file_name() {
        Some(name) => name.to_string_lossy().into_owned(),
        None if iwarp => "siw".to_owned(),
        None => "rdma_rxe".to_owned(),
    }
}

impl Device {
    pub fn open(name: String, port_num: u8) -> Result<Self> {
        let failed = |action| {
            let action = format!("{action} {name}");
            move |error| opening_failed(&action, error)
        };
        let devices = VerbsDevices::list().map_err(failed("find"))?;
        let device = devices.iter().find(|(_, other)| *other == name);
        let (device, _) = device.ok_or_else(|| failed("find")(io::ErrorKind::NotFound.into()))?;
        // SAFETY: the list keeps the device. The context is new, and holds its descriptors until
        // it is closed. The queries only fill plain data.
        unsafe {
            let context = Owned::adopt(ibv_open_device(device), ibv_close_device, vec![]);
            let mut context = context.map_err(failed("open"))?;
            for fd in [context.async_fd, context.cmd_fd] {
                context.guard_descriptor(fd).map_err(failed("open"))?;
            }
            let (mut attributes, mut port, mut gid) = (blank(), blank(), blank::<ibv_gid>());
            let (raw, port_pointer): (_, *mut ibv_port_attr) = (context.raw(), &raw mut port);
            check(ibv_query_device(raw, &mut attributes))
                .and_then(|()| check(ibv_query_port(raw, port_num, port_pointer.cast())))
                .and_then(|()| check(ibv_query_gid(raw, port_num, 0, &mut gid)))
                .map_err(failed("query"))?;
            let iwarp = (*device).transport_type == ibv_transport_type::IBV_TRANSPORT_IWARP;
            let (context, quirks) = (Arc::new(context), Quirks::of(attributes.vendor_id));
            let filler = quirks
                .has_bad_offset
                .then(|| soft_iwarp::create_filler(&context));
            let mut device = Self {
                _filler: filler.transpose().map_err(failed("make a queue on"))?,
                context,
                quirks,
                has_mws: false,
                has_endpoint_mws: false,
                driver: driver_of(&name, iwarp),
                name: name.clone(),
                port_num,
                attributes,
                iwarp,
                port,
                gid: gid.raw.into(),
            };
            device.quirks.configure_driver();
            device.find_mws().map_err(failed("try memory windows on"))?;
            Ok(device)
        }
    }

    pub fn is_ethernet(&self) -> bool {
        self.port.link_layer == LINK_LAYER_ETHERNET
    }

    /// Some virtual functions refuse any route that has no global route header.
    pub fn requires_grh(&self) -> bool {
        const IBV_QPF_GRH_REQUIRED: u8 = 1;
        let to_itself = Route {
            port_num: self.port_num,
            lid: self.port.lid,
            service_level: 0,
            global: None,
        };
        let is_refused = || {
            self.alloc_pd()
                .is_ok_and(|pd| to_itself.create_ah(&pd).is_err())
        };
        !self.is_ethernet() && self.port.flags & IBV_QPF_GRH_REQUIRED != 0 && is_refused()
    }

    pub fn alloc_pd(&self) -> io::Result<Shared<ibv_pd>> {
        // SAFETY: the domain is new, and needs only its context.
        unsafe {
            let pd = ibv_alloc_pd(self.context.raw());
            Owned::adopt(pd, ibv_dealloc_pd, vec![self.context.clone()]).map(Arc::new)
        }
    }

    pub fn gid_at(&self, index: u8) -> io::Result<[u8; 16]> {
        // SAFETY: the query only fills plain data, whose two members are the same bytes.
        unsafe {
            let (raw, mut gid) = (self.context.raw(), blank::<ibv_gid>());
            check(ibv_query_gid(raw, self.port_num, index.into(), &mut gid)).map(|()| gid.raw)
        }
    }

    /// The port's partition keys, by index.
    pub fn pkeys(&self) -> impl Iterator<Item = u16> {
        (0..self.port.pkey_tbl_len).map(|index| {
            let mut key = 0;
            // SAFETY: the query only fills `key`, which stays invalid if it fails.
            unsafe { ibv_query_pkey(self.context.raw(), self.port_num, index.into(), &mut key) };
            u16::from_be(key)
        })
    }

    fn has(&self, capability: ibv_device_cap_flags) -> bool {
        self.attributes.device_cap_flags & capability.0 != 0
    }

    /// Some drivers advertise windows that their library lacks, so one of each type is made.
    fn find_mws(&mut self) -> io::Result<()> {
        use {ibv_device_cap_flags as Flags, ibv_mw_type::*};
        if !has_todays_opcodes()
            || !self.has(Flags::IBV_DEVICE_MEM_WINDOW)
            || self.context.ops.bind_mw.is_none()
        {
            return Ok(());
        }
        let pd = self.alloc_pd()?;
        // SAFETY: the window is new, and needs only its domain.
        let can_make = |kind| unsafe {
            let mw = ibv_alloc_mw(pd.raw(), kind).unwrap_or(null_mut());
            Owned::adopt(mw, dealloc_mw, vec![pd.clone()]).is_ok()
        };
        self.has_mws = can_make(IBV_MW_TYPE_1);
        self.has_endpoint_mws = self.has_mws
            && self
                .has(Flags::IBV_DEVICE_MEM_WINDOW_TYPE_2A | Flags::IBV_DEVICE_MEM_WINDOW_TYPE_2B)
            && can_make(IBV_MW_TYPE_2);
        Ok(())
    }

    /// Its posts and polls need more than one call to the driver.
    pub fn is_complicated(&self) -> bool {
        self.iwarp || self.quirks.tracks_reads()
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

    pub fn read_depths(&self) -> ReadDepths {
        ReadDepths {
            inbound: self.reads_in().into(),
            outbound: self.reads_out().into(),
        }
    }

    pub fn describe(&self, tuning: &Tuning, cm: CmDescription) -> Description {
        let device = &self.attributes;
        let firmware = text(&device.fw_ver);
        let mut firmware = firmware.split('.').map(|cq| cq.parse().unwrap_or(0));
        let guid = device.node_guid.to_ne_bytes();
        let guid = [0, 2, 4, 6].map(|at| format!("{:02x}{:02x}", guid[at], guid[at + 1]));
        Description {
            device_name: self.name.clone(),
            vendor_name: format!("{:#08x}", device.vendor_id),
            transport_name: match (self.iwarp, self.is_ethernet()) {
                (true, _) => "iwarp",
                (_, true) => "roce",
                _ => "infiniband",
            },
            hardware_version: (device.hw_ver, 0),
            firmware_version: (firmware.next().unwrap_or(0), firmware.next().unwrap_or(0)),
            port: self.port_num,
            mtu: 128 << self.port.active_mtu.clamp(1, 5),
            attributes: vec![
                ("DAT_IB_NODE_GUID", guid.join(":")),
                ("DAT_IB_GID", self.gid.to_string()),
            ],
            limits: self.limits(tuning),
            cm,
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
            reads_in: or_else(
                count(device.max_res_rd_atom),
                count(device.max_qp).saturating_mul(self.reads_in().into()),
            ),
            cqs: count(device.max_cq),
            entries_per_cq: count(device.max_cqe),
            pds: count(device.max_pd),
            mrs: count(device.max_mr),
            region_size: device.max_mr_size,
            message_size: or_else(self.port.max_msg_sz, u32::MAX).min(i32::MAX as u32),
            // mlx4 leaves the count 0, and takes windows from its table of regions.
            mws: or_else(count(device.max_mw), count(device.max_mr)) * u32::from(self.has_mws),
            endpoint_mws: self.has_endpoint_mws,
            srqs: count(device.max_srq),
            posts_per_srq: count(device.max_srq_wr).min(tuning.posts_per_queue),
            srq_segments: segments(device.max_srq_sge),
            immediate_data: !self.iwarp,
            atomics: self.has_atomics(),
            send_with_invalidate: has_todays_opcodes()
                && self.has(ibv_device_cap_flags::IBV_DEVICE_MEM_MGT_EXTENSIONS),
            zero_based: self.quirks.has_zero_based_mrs && ibv_reg_mr_iova().is_some(),
            read_needs_remote_write: self.iwarp,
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
        f.write_str(&self.name)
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

/// Before libibverbs 1.2.1 a bind had another layout, and nothing could be invalidated.
fn has_todays_opcodes() -> bool {
    ibv_rereg_mr().is_some()
}

pub fn count(limit: c_int) -> u32 {
    limit.max(0) as u32
}

pub fn text(field: &[c_char; 64]) -> String {
    let bytes = field.map(|letter| letter.to_ne_bytes()[0]);
    let text = CStr::from_bytes_until_nul(&bytes).unwrap_or_default();
    text.to_string_lossy().into_owned()
}
