//! What a host tells the leader of itself.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;

use daplrs::host::{self, Device, PortRange};
use daplrs::registry::Server;
use daplrs::sys::rdma::VERBS;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::visit::Destination;
use crate::output::bytes;
use crate::{Result, catalog, dat, doctor, install};

pub const TRANSPORT: &str = "transport";
pub const MTU: &str = "MTU";
pub const RATE: &str = "rate";
pub const PORT_RANGE: &str = "port range";

pub type Facts = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub host_name: String,
    /// The same for all that run on one kernel.
    pub machine: String,
    pub cores: usize,
    /// Those that ought to be the same on every host.
    pub facts: Facts,
    /// The doctor's warnings and faults.
    pub findings: Vec<Finding>,
    /// Where it listens, or why it does not.
    pub destination: Result<Destination, String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    section: String,
    pub status: String,
    pub text: String,
    pub fix: Option<String>,
}

fn read(path: &str) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}

/// As a job would meet the host under `dapl run`.
pub fn doctors_findings(adapter: &str) -> Vec<Finding> {
    #[derive(Deserialize)]
    struct Report {
        findings: Vec<Finding>,
    }
    let run = || -> Result<Vec<Finding>> {
        let doctor = install::runner(&install::command()?);
        let printed = install::runner(&install::command()?)
            .args(["run", &format!("--adapter={adapter}"), "--"])
            .arg(doctor.get_program())
            .args(doctor.get_args())
            .args(["doctor", "--json", "--", adapter])
            // It reads the library's messages.
            .env_remove("DAPL_DBG_DEST")
            .env_remove("DAT_DBG_DEST")
            .stdin(Stdio::null())
            .output()?;
        let complaint = String::from_utf8_lossy(&printed.stderr);
        let report = serde_json::from_slice::<Report>(&printed.stdout);
        let mut findings = report
            .map_err(|_| format!("{}: {}", printed.status, complaint.trim()))?
            .findings;
        findings.retain(|it| it.status != "ok");
        // It would say once more that the job's adapter does not open.
        let is_unusable = findings
            .iter()
            .any(|it| it.section == "adapters" && it.status == "fault");
        findings.retain(|it| !is_unusable || it.section != "job");
        Ok(findings)
    };
    run().unwrap_or_else(|error| {
        vec![Finding {
            section: String::new(),
            status: "fault".to_owned(),
            text: format!("the doctor did not finish: {error}"),
            fix: Some("run `dapl doctor` there".to_owned()),
        }]
    })
}

pub fn describe(
    findings: Vec<Finding>,
    listening: Result<(Destination, Facts), String>,
) -> Description {
    let (destination, mut facts) = match listening {
        Ok((destination, facts)) => (Ok(destination), facts),
        Err(problem) => (Err(problem), Facts::new()),
    };
    let limit = |resource, show: fn(u64) -> String| {
        getrlimit(resource)
            .maximum
            .map_or("unlimited".to_owned(), show)
    };
    // SAFETY: the result is a static string.
    let glibc = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    let ports =
        PortRange::from_environment().map(|it| format!("{:?}", it.ports()).replace("..=", ":"));
    let of_host = [
        ("dapl-rs", env!("CARGO_PKG_VERSION").to_owned()),
        (
            "kernel",
            rustix::system::uname()
                .release()
                .to_string_lossy()
                .into_owned(),
        ),
        ("glibc", glibc.to_string_lossy().into_owned()),
        ("limit on locked memory", limit(Resource::Memlock, bytes)),
        (
            "limit on open files",
            limit(Resource::Nofile, |it| it.to_string()),
        ),
        (PORT_RANGE, ports.unwrap_or("any".to_owned())),
    ];
    facts.extend(of_host.map(|(name, value)| (name.to_owned(), value)));
    let host_name = daplrs::inspect::host_name();
    Description {
        machine: read("/proc/sys/kernel/random/boot_id").unwrap_or(host_name.clone()),
        host_name,
        cores: std::thread::available_parallelism().map_or(1, usize::from),
        facts,
        findings,
        destination,
    }
}

pub fn of_adapter(name: &str, opened: &dat::Description) -> Facts {
    let mut facts = Facts::new();
    let mut note =
        |name: &str, value: Option<String>| facts.extend(value.map(|it| (name.to_owned(), it)));
    let attribute = |name| opened.attribute(name).map(str::to_owned);
    note(
        TRANSPORT,
        attribute("DAPL_TRANSPORT").map(|it| it.replace("shm", "shm and tcp")),
    );
    let placement = catalog::entry(name).and_then(|entry| match entry.server() {
        Server::Ours(adapter) => host::placement(&adapter).ok(),
        _ => None,
    });
    let Some(placement) = placement else {
        return facts;
    };
    if let Some((device, number)) = placement.port {
        let ports = Device::query(&device)
            .map(|it| it.ports)
            .unwrap_or_default();
        note(
            RATE,
            ports
                .into_iter()
                .find(|it| it.number == number)
                .map(|it| it.rate),
        );
        note(MTU, attribute("DAT_IB_TRANSPORT_MTU"));
        note("wire", placement.wire.map(|it| it.to_string()));
        note(
            "firmware",
            read(&format!("/sys/class/infiniband/{device}/fw_ver")).filter(|it| !it.is_empty()),
        );
        // Its real name ends in the release of rdma-core.
        let library = doctor::picked(VERBS.library).and_then(|it| it.canonicalize().ok());
        note(
            "rdma-core",
            library.and_then(|it| Some(it.file_name()?.to_string_lossy().into_owned())),
        );
    } else if let Some(link) = link_of(placement.address.ip()) {
        note(MTU, mtu_of(&link).map(|it| it.to_string()));
        let speed =
            read(&format!("/sys/class/net/{link}/speed")).and_then(|it| it.parse::<u32>().ok());
        note(
            RATE,
            speed.map(|megabits| format!("{} Gb/sec", f64::from(megabits) / 1000.0)),
        );
    }
    facts
}

/// `eth0` for an address of the alias `eth0:1`.
fn link_of(address: IpAddr) -> Option<String> {
    Some(host::interface_of(address)?.split(':').next()?.to_owned())
}

/// Not from sysfs, which in a container may show another namespace's link of that name.
fn mtu_of(link: &str) -> Option<i32> {
    let socket = UnixDatagram::unbound().ok()?;
    // SAFETY: a zeroed request is valid, its name stays terminated, and the kernel fills in that member.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        for (place, byte) in request.ifr_name[..libc::IFNAMSIZ - 1]
            .iter_mut()
            .zip(link.bytes())
        {
            *place = byte as libc::c_char;
        }
        let is_known = libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU, &raw mut request) == 0;
        is_known.then_some(request.ifr_ifru.ifru_mtu)
    }
}
