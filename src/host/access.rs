//! Whether this process can reach an RDMA device: its device files and its user-space driver.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use rustix::fs::{Access, AtFlags, CWD, accessat};

use super::device::{self, Device};
use super::fault::{Cause, Fault};
use crate::sys::rdma::{IP_CM, IP_CM_DEVICE_FILE, VERBS};

pub(super) fn check(device: &Device) -> Result<(), Fault> {
    let name = &device.name;
    let class = &VERBS.sysfs();
    let serves =
        |node: &&String| device::attribute(class.join(node).join("ibdev")).as_ref() == Some(name);
    let nodes = device::entries(class)?;
    let node = nodes.iter().find(serves).ok_or_else(|| {
        Fault::new(
            Cause::DeviceFileMissing,
            format!("the kernel offers no verbs device file for {name}"),
            VERBS.modprobe(),
        )
    })?;
    check_file(node, &format!("the device file of {name}"))?;
    #[cfg(feature = "verbs")]
    check_driver(device)?;
    Ok(())
}

/// The same, and what cma needs besides.
pub(super) fn check_for_cma(device: &Device) -> Result<(), Fault> {
    check(device)?;
    check_file(
        IP_CM_DEVICE_FILE,
        "the device file of the connection manager",
    )
    .map_err(|fault| {
        if fault.cause != Cause::DeviceFileMissing || IP_CM.sysfs().exists() {
            return fault;
        }
        let remedy = IP_CM.modprobe();
        Fault { remedy, ..fault }
    })?;
    #[cfg(feature = "verbs")]
    crate::sys::rdma::ip_cm::load().map_err(|error| {
        let problem = format!("cma needs {}, which does not load: {error}", IP_CM.library);
        Fault::new(Cause::NoDriver, problem, IP_CM.install)
    })?;
    Ok(())
}

fn check_file(node: &str, role: &str) -> Result<(), Fault> {
    let path = format!("/dev/infiniband/{node}");
    let Err(error) = may_read_and_write(&path) else {
        return Ok(());
    };
    let passing = "pass the devices to a container with `--device /dev/infiniband`";
    if error.kind() == io::ErrorKind::NotFound {
        return Err(Fault::new(
            Cause::DeviceFileMissing,
            format!("{path}, {role}, is missing"),
            format!("{passing}, or on a host run `udevadm trigger --action=add`"),
        ));
    }
    let owner = fs::metadata(&path).map_or_else(
        |_| String::new(),
        |file| {
            let (mode, user, group) = (file.mode() & 0o777, file.uid(), file.gid());
            format!(" (mode {mode:03o}, owner {user}:{group})")
        },
    );
    Err(Fault::new(
        Cause::DeviceFileDenied,
        format!("no permission to read and write {path}{owner}, {role}"),
        format!("run `chmod a+rw {path}` or install the udev rules of rdma-core, and {passing}"),
    ))
}

/// Unlike an open, this asks no driver and needs no descriptor. It does obey a device cgroup.
fn may_read_and_write(path: &str) -> io::Result<()> {
    let both = Access::READ_OK | Access::WRITE_OK;
    Ok(accessat(CWD, path, both, AtFlags::EACCESS)?)
}

/// Only libibverbs knows where its drivers are, and it lists just the devices that have one.
#[cfg(feature = "verbs")]
fn check_driver(device: &Device) -> Result<(), Fault> {
    let name = &device.name;
    crate::sys::rdma::ibv::load().map_err(|error| {
        let problem = format!(
            "{name} needs {}, which does not load: {error}",
            VERBS.library
        );
        Fault::new(Cause::NoDriver, problem, VERBS.install)
    })?;
    let subject = "listing the devices through libibverbs";
    // It loads every driver library, perhaps from NFS while a thousand other ranks do the same.
    let patience = std::time::Duration::from_secs(120);
    let driven = super::bounded::run(subject, device::WEDGED_REMEDY, patience, driven_devices)?;
    if driven.contains(&device.name) {
        return Ok(());
    }
    let kernel = device.driver.as_ref();
    let kernel = kernel.map_or_else(String::new, |driver| format!(" (kernel driver {driver})"));
    Err(Fault::new(
        Cause::NoDriver,
        format!("libibverbs has no user-space driver for {name}{kernel}"),
        "install ibverbs-providers (libibverbs on Red Hat), from the same release as libibverbs \
         and no older than the card",
    ))
}

#[cfg(feature = "verbs")]
fn driven_devices() -> Result<Vec<String>, Fault> {
    let devices = crate::sys::rdma::VerbsDevices::list()
        .map_err(|error| Fault::system("list the devices through libibverbs", &error))?;
    Ok(devices.iter().map(|(_, name)| name).collect())
}
