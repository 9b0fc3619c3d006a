//! Finds and reads `dat.conf`, once, and adds the built-in adapters.

use super::conf::{self, BadLine, Version};
use super::entry::{Entry, Origin};
use super::{legacy, library, naming, substitute};
use crate::adapter::{Adapter, Api, TransportKind};
use crate::host::{self, Automatic};
use crate::messages::REGISTRY;
use once_cell::race::OnceBox;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const MAX_FILE_SIZE: u64 = 1 << 20;
const MAX_PRINTED_PROBLEMS: usize = 10;
const SYSTEM_FILES: [&str; 2] = ["/etc/dat.conf", "/etc/rdma/dat.conf"];
const BUILT_IN: [TransportKind; 4] = [
    TransportKind::Auto,
    TransportKind::Verbs,
    TransportKind::Shm,
    TransportKind::Tcp,
];

/// Something wrong with a `dat.conf`.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("cannot read {}: {cause}; check the file, and DAT_OVERRIDE if it names it", file.display())]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("{} is larger than 1 MiB, so none of it is used; is it a dat.conf?", file.display())]
    TooLarge { file: PathBuf },
    #[error("{} {line}", file.display())]
    BadLine { file: PathBuf, line: BadLine },
}

/// Every adapter that has a name on this host.
#[derive(Debug, Default)]
pub struct Catalog {
    /// The `dat.conf` in use.
    pub file: Option<PathBuf>,
    /// Its lines in order, the built-in adapters, and the stock names that the job has asked for.
    pub entries: Vec<Entry>,
    pub problems: Vec<Problem>,
    /// The names and places of its `nondefault` and kernel lines.
    pub(super) disabled: Vec<(String, Origin)>,
}

/// This process's catalog. It prints nothing.
pub fn catalog() -> &'static Catalog {
    // Not a lock: a child forked during the first read would wait on it for ever.
    static CATALOG: OnceBox<Catalog> = OnceBox::new();
    CATALOG.get_or_init(|| Box::new(Catalog::find()))
}

/// The first entry of that name, or what the name means if it is a stock one.
pub fn find(name: &str) -> Option<Entry> {
    let listed = catalog().entries.iter().find(|entry| entry.name == name);
    listed.cloned().or_else(|| stock_entry(name))
}

pub(super) fn stock_entry(name: &str) -> Option<Entry> {
    legacy::stock_adapter(name).map(|adapter| Entry::without_line(adapter, Origin::StockName))
}

/// The catalog, whose problems the first caller prints.
pub(super) fn announced_catalog() -> &'static Catalog {
    static ANNOUNCED: AtomicBool = AtomicBool::new(false);
    let catalog = catalog();
    if !ANNOUNCED.swap(true, Relaxed) {
        let file = catalog
            .file
            .as_deref()
            .unwrap_or(Path::new("no file"))
            .display();
        log::info!(target: REGISTRY, "{} adapters, built in and from {file}", catalog.entries.len());
        // So that a bad value is reported though no line has needed it yet.
        legacy::always_stand_in();
        substitute::serves_absent();
        for problem in catalog.problems.iter().take(MAX_PRINTED_PROBLEMS) {
            log::warn!(target: REGISTRY, "dat.conf: {problem}");
        }
        if let more @ 1.. = catalog.problems.len().saturating_sub(MAX_PRINTED_PROBLEMS) {
            log::warn!(target: REGISTRY, "dat.conf: {more} more lines are bad; `dapl doctor` lists them");
        }
    }
    catalog
}

impl Catalog {
    fn find() -> Self {
        match override_file() {
            Some(file) => Self::read(&[file]),
            None => {
                let ours = library::own_prefix().map(|prefix| prefix.join("etc/dat.conf"));
                let mut files: Vec<_> = ours
                    .into_iter()
                    .chain(SYSTEM_FILES.map(PathBuf::from))
                    .collect();
                files.dedup();
                files.retain(|file| file.try_exists().unwrap_or(true));
                Self::read(&files)
            }
        }
    }

    /// Uses the first of `files` that defines an adapter, so that the commented file which we
    /// install does not hide the site's.
    pub fn read(files: &[PathBuf]) -> Self {
        let mut catalog = Self::default();
        for file in files {
            match read_file(file) {
                Ok(bytes) => catalog.add_lines(file, &bytes),
                Err(problem) => catalog.problems.push(problem),
            }
            if !catalog.entries.is_empty() {
                break;
            }
        }
        catalog.add_built_in();
        for naming in naming::all() {
            catalog.add_unless_defined(stock_entry(&naming.name));
        }
        catalog
    }

    fn add_lines(&mut self, file: &Path, bytes: &[u8]) {
        self.file = Some(file.to_owned());
        for line in conf::parse(bytes) {
            let entry = match line {
                Ok(line) if !line.enabled => {
                    let (name, line, file) = (line.name, line.number, file.to_owned());
                    self.disabled.push((name, Origin::Line { file, line }));
                    continue;
                }
                line => line.and_then(|line| Entry::from_line(file, line)),
            };
            match entry {
                Ok(entry) => self.entries.push(entry),
                Err(line) => self.problems.push(Problem::BadLine {
                    file: file.to_owned(),
                    line,
                }),
            }
        }
    }

    fn add_built_in(&mut self) {
        for transport in BUILT_IN {
            let adapter = Adapter {
                name: format!("dapl-{transport}"),
                device: None,
                port: 0,
                transport,
                wire: None,
                thread_safe: true,
            };
            self.add_unless_defined(Some(Entry::without_line(adapter, Origin::BuiltIn)));
        }
    }

    fn add_unless_defined(&mut self, entry: Option<Entry>) {
        let is_new = |new: &Entry| self.entries.iter().all(|entry| entry.name != new.name);
        self.entries.extend(entry.filter(is_new));
    }

    /// The entries that a program of `api` may be told of, with the version that it is told.
    pub fn listed(&self, api: Api) -> Vec<(&Entry, Version)> {
        // Programs choose from the list unaided, and Intel MPI takes verbs wherever it stands.
        let leads_to_unfit_device = |entry: &Entry| {
            entry.is_built_in_verbs()
                && naming::variable_with(&entry.name).is_none()
                && matches!(host::automatic(), Automatic::Shm(Some(_)))
        };
        let mut seen = HashSet::new();
        self.entries
            .iter()
            .filter(|entry| !leads_to_unfit_device(entry))
            .filter_map(|entry| Some((entry, entry.listed_version(api)?)))
            .filter(|&(entry, version)| seen.insert((&entry.name, version, entry.thread_safe)))
            .collect()
    }
}

/// `DAT_OVERRIDE` chooses which libraries are loaded, so a setuid program must not obey it.
fn override_file() -> Option<PathBuf> {
    let file = std::env::var_os("DAT_OVERRIDE").filter(|file| !file.is_empty())?;
    // SAFETY: `getauxval` has no preconditions.
    if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        log::warn!(target: REGISTRY, "DAT_OVERRIDE: a privileged program ignores it; edit /etc/dat.conf");
        return None;
    }
    Some(file.into())
}

fn read_file(path: &Path) -> Result<Vec<u8>, Problem> {
    let file = path.to_owned();
    let mut bytes = Vec::new();
    match File::open(path).and_then(|open| open.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)) {
        Ok(size) if size as u64 > MAX_FILE_SIZE => Err(Problem::TooLarge { file }),
        Ok(_) => Ok(bytes),
        Err(cause) => Err(Problem::Unreadable { file, cause }),
    }
}
