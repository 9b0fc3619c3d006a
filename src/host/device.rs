//! RDMA devices and their ports, as sysfs shows them.

use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use super::{Fault, bounded};

pub(super) const CLASS: &str = "/sys/class/infiniband";
const LINKS: &str = "/sys/class/net";

pub(super) const WEDGED_REMEDY: &str = "its driver or firmware is stuck: read `dmesg`, and load \
    RDMA kernel modules that all come from one release";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fabric {
    InfiniBand,
    Roce,
    Iwarp,
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortState {
    Down,
    /// The link is up, and no subnet manager has configured it.
    Init,
    /// A subnet manager has begun to configure it.
    Armed,
    Active,
}

#[derive(Clone, Debug)]
pub struct Port {
    pub number: u8,
    pub fabric: Fabric,
    pub state: PortState,
    /// The kernel's word for the state of the link, such as `Polling`.
    pub physical_state: String,
    pub rate: String,
    pub gids: Vec<Ipv6Addr>,
    /// The network links whose traffic this port can carry, VLANs and bonds included.
    pub links: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Device {
    pub name: String,
    /// The kernel driver of the card. A software device has none.
    pub driver: Option<String>,
    pub ports: Vec<Port>,
}

/// How much of a GID table to read. One can have a thousand entries, nearly all empty.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scan {
    UpToFirstGap,
    Whole,
}

pub(super) fn class_exists() -> bool {
    Path::new(CLASS).exists()
}

/// The names of this host's RDMA devices, sorted. It asks no driver, so it cannot hang.
pub fn device_names() -> Result<Vec<String>, Fault> {
    entries(Path::new(CLASS))
}

pub(super) fn entries(folder: &Path) -> Result<Vec<String>, Fault> {
    let mut names: Vec<_> = match fs::read_dir(folder) {
        Ok(entries) => entries
            .flatten()
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .collect(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(Fault::system(format!("list {}", folder.display()), &error)),
    };
    names.sort();
    Ok(names)
}

/// An attribute that kernels may lack, or refuse to give for an unused table entry.
pub(super) fn attribute(path: PathBuf) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

pub(super) fn driver(device: &Path) -> Option<String> {
    let path = fs::read_link(device.join("device/driver")).ok()?;
    Some(path.file_name()?.to_str()?.to_owned())
}

/// The word of an attribute such as `4: ACTIVE`.
fn word(text: &str) -> &str {
    text.rsplit(": ").next().unwrap_or_default().trim()
}

impl Device {
    /// Reads the device's state, or gives up after a few seconds if its driver does not answer.
    pub fn query(name: &str) -> Result<Self, Fault> {
        Self::query_with(name, Scan::UpToFirstGap)
    }

    pub(super) fn query_with(name: &str, scan: Scan) -> Result<Self, Fault> {
        let owned = name.to_owned();
        let subject = format!("querying the ports and GIDs of {name}");
        bounded::run(&subject, WEDGED_REMEDY, bounded::BRIEFLY, move || {
            Self::read(owned, scan)
        })
    }

    fn read(name: String, scan: Scan) -> Result<Self, Fault> {
        let folder = Path::new(CLASS).join(&name);
        let mut numbers: Vec<u8> = entries(&folder.join("ports"))?
            .iter()
            .filter_map(|number| number.parse().ok())
            .collect();
        numbers.sort_unstable();
        let ports = numbers.into_iter().map(|n| Port::read(&folder, n, scan));
        Ok(Self {
            driver: driver(&folder),
            ports: ports.collect::<Result<_, _>>()?,
            name,
        })
    }
}

impl Port {
    fn read(device: &Path, number: u8, scan: Scan) -> Result<Self, Fault> {
        let folder = device.join(format!("ports/{number}"));
        let text = |name| attribute(folder.join(name)).unwrap_or_default();
        let state = fs::read_to_string(folder.join("state")).map_err(|error| {
            let mut fault = Fault::system(format!("query {}", folder.display()), &error);
            if !matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
                fault.remedy = WEDGED_REMEDY.to_owned();
            }
            fault
        })?;
        let node_type = attribute(device.join("node_type")).unwrap_or_default();
        let fabric = match (word(&node_type), text("link_layer").as_str()) {
            ("RNIC", _) => Fabric::Iwarp,
            (_, "Ethernet") => Fabric::Roce,
            _ => Fabric::InfiniBand,
        };
        let mut port = Self {
            number,
            fabric,
            state: match word(&state) {
                "DOWN" | "NOP" => PortState::Down,
                "INIT" => PortState::Init,
                "ARMED" => PortState::Armed,
                _ => PortState::Active,
            },
            physical_state: word(&text("phys_state")).to_owned(),
            rate: text("rate"),
            gids: Vec::new(),
            links: Vec::new(),
        };
        port.read_gids(&folder, scan);
        port.find_links(device);
        Ok(port)
    }

    fn read_gids(&mut self, folder: &Path, scan: Scan) {
        const GAP: usize = 4;
        let mut empty_run = 0;
        for index in 0.. {
            let path = folder.join(format!("gids/{index}"));
            let gid = attribute(path.clone()).and_then(|gid| gid.parse::<Ipv6Addr>().ok());
            // An unused entry is all zeros, or the bare link-local prefix.
            match gid.filter(|gid| !gid.is_unspecified() && gid.to_bits() != 0xfe80 << 112) {
                Some(gid) => {
                    empty_run = 0;
                    self.gids.push(gid);
                    let link = attribute(folder.join(format!("gid_attrs/ndevs/{index}")));
                    self.add_links(link);
                }
                None if gid.is_none() && !path.exists() => break,
                None if empty_run == GAP && scan == Scan::UpToFirstGap => break,
                None => empty_run += 1,
            }
        }
    }

    /// Adds the links that the GID table does not name.
    fn find_links(&mut self, device: &Path) {
        let list = |folder: PathBuf| entries(&folder).unwrap_or_default();
        let of_link = |link: &str, name| attribute(Path::new(LINKS).join(link).join(name));
        self.add_links(attribute(device.join("parent")));

        let mut on_card = list(device.join("device/net"));
        if list(device.join("ports")).len() > 1 {
            let index = (self.number.saturating_sub(1)).to_string();
            on_card.retain(|link| of_link(link, "dev_port").is_none_or(|port| port == index));
        }
        self.add_links(on_card);

        // The hardware address of an IPoIB link, a partition or a bond ends in the port's GUID.
        if let (Fabric::InfiniBand, Some(gid)) = (self.fabric, self.gids.first()) {
            let octets = gid.octets().map(|octet| format!("{octet:02x}"));
            let guid = octets[8..].join(":");
            let mut links = list(LINKS.into());
            links.retain(|link| of_link(link, "address").is_some_and(|own| own.ends_with(&guid)));
            self.add_links(links);
        }

        let mut next = 0;
        while let Some(link) = self.links.get(next) {
            let files = list(Path::new(LINKS).join(link));
            let above = files.iter().filter_map(|file| file.strip_prefix("upper_"));
            self.add_links(above.map(str::to_owned));
            next += 1;
        }
    }

    fn add_links(&mut self, links: impl IntoIterator<Item = String>) {
        for link in links {
            if !link.is_empty() && !self.links.contains(&link) {
                self.links.push(link);
            }
        }
    }
}
