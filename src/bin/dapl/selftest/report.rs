//! The self-test's report: all that a bug report needs, written as it becomes known.

use std::ffi::CStr;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use daplrs::sys::rdma::{IP_CM, VERBS};

use crate::probe::Probe;
use crate::{Result, doctor, install};

/// Of the variables that can change what the library or a driver does.
const PREFIXES: [&str; 8] = [
    "DAPL_",
    "DAT_",
    "IBV_",
    "RDMAV_",
    "MLX4_",
    "MLX5_",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
];

pub struct Report {
    pub path: PathBuf,
    file: File,
}

/// The value on the first line of a file that starts with `key`.
fn value_in(path: &str, key: &str) -> String {
    let text = fs::read_to_string(path).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(key));
    value
        .unwrap_or("unknown")
        .trim_matches([' ', '\t', ':', '"'])
        .to_owned()
}

impl Report {
    /// Only a file that the user names is overwritten.
    pub fn create(named: Option<&Path>) -> Result<Self> {
        let system = rustix::system::uname();
        let (host, time) = (
            system.nodename().to_string_lossy(),
            UNIX_EPOCH.elapsed()?.as_millis(),
        );
        let path = named.map_or_else(
            || format!("dapl-selftest-{host}-{time}.txt").into(),
            Path::to_owned,
        );
        let file = named
            .map_or_else(|| File::create_new(&path), File::create)
            .map_err(|error| {
                format!(
                    "cannot write {}: {error}; name another file with --report",
                    path.display()
                )
            })?;
        Ok(Self { path, file })
    }

    pub fn line(&mut self, text: impl Display) -> Result<()> {
        let written = self.file.write_all(format!("{text}\n").as_bytes());
        Ok(written.map_err(|error| format!("cannot write {}: {error}", self.path.display()))?)
    }

    pub fn heading(&mut self, title: &str) -> Result<()> {
        self.line(format_args!("\n== {title}"))
    }

    fn field(&mut self, name: &str, value: impl Display) -> Result<()> {
        self.line(format_args!("{name:<16} {value}"))
    }

    /// What `dapl ARGUMENTS` prints.
    fn quote(&mut self, arguments: &[&str]) -> Result<()> {
        let printed = install::runner(&install::command()?)
            .args(arguments)
            .output()?;
        self.heading(&format!("dapl {}", arguments[0]))?;
        self.line(String::from_utf8_lossy(&[printed.stdout, printed.stderr].concat()).trim_end())
    }

    pub fn describe(&mut self, probe: &Probe) -> Result<()> {
        self.line(format_args!(
            "dapl-rs {}: self-test of {}",
            env!("CARGO_PKG_VERSION"),
            probe.name
        ))?;
        self.describe_host()?;
        self.describe_devices()?;
        self.quote(&["info", "--", &probe.name])?;
        self.quote(&["doctor", "--", &probe.name])
    }

    fn describe_host(&mut self) -> Result<()> {
        let system = rustix::system::uname();
        let [release, machine] = [system.release(), system.machine()].map(CStr::to_string_lossy);
        // SAFETY: the result is a static string.
        let glibc = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
        self.heading("Host")?;
        self.field("system", value_in("/etc/os-release", "PRETTY_NAME="))?;
        self.field("kernel", format_args!("{release}, {machine}"))?;
        self.field("glibc", glibc.to_string_lossy())?;
        self.field("processor", value_in("/proc/cpuinfo", "model name"))?;
        self.field("install", install::prefix()?.display())?;
        for library in [VERBS.library, IP_CM.library] {
            // Its real name ends in the release of rdma-core.
            let file = doctor::picked(library).and_then(|path| path.canonicalize().ok());
            self.field(library, file.unwrap_or("not found".into()).display())?;
        }
        let is_relevant = |name: &str| PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let mut variables =
            std::env::vars_os().filter(|(name, _)| is_relevant(&name.to_string_lossy()));
        variables.try_for_each(|(name, value)| self.field(&name.to_string_lossy(), value.display()))
    }

    fn describe_devices(&mut self) -> Result<()> {
        for name in daplrs::host::device_names().unwrap_or_default() {
            self.heading(&format!("Device {name}"))?;
            let file = |file| format!("/sys/class/infiniband/{name}/{file}");
            self.field("driver", value_in(&file("device/uevent"), "DRIVER="))?;
            self.field("PCI id", value_in(&file("device/uevent"), "PCI_ID="))?;
            self.field("firmware", value_in(&file("fw_ver"), ""))?;
        }
        Ok(())
    }
}
