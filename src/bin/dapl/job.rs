//! The environment in which an unmodified job runs on this library.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use daplrs::adapter::TransportKind;
use daplrs::registry::{self, substitute};
use daplrs::{host, inspect, messages, settings};

use crate::doctor::{INTEL_MPI_LOCKED_MEMORY, LOCKED_MEMORY_REMEDY};
use crate::launcher::{self, Setting};
use crate::output::bytes;
use crate::{Result, catalog, install};

/// It is set unless the user has set it, or one of those after it, which it would overrule.
type Default = (&'static str, &'static str, &'static [&'static str]);

const ALWAYS: [Default; 5] = [
    // OFA's providers would otherwise serve their own lines, where they are installed.
    ("DAPL_SERVE_LEGACY", "1", &[]),
    (substitute::SERVE_ABSENT, "1", &[]),
    // Linux's TCP gives up after this long.
    ("DAPL_OUTAGE_MS", "924600", &[]),
    // Intel MPI would otherwise choose another fabric, or fall back to one without a word.
    (
        "I_MPI_FABRICS",
        "dapl",
        &["I_MPI_DEVICE", "I_MPI_FABRICS_LIST"],
    ),
    ("I_MPI_FALLBACK", "0", &["I_MPI_FALLBACK_DEVICE"]),
];

/// Intel MPI gives each peer its own buffers, so a larger job keeps its small ones.
const MOST_RANKS_FOR_LARGE_BUFFERS: u64 = 64;
/// Those of Slurm, PBS, LSF and Grid Engine.
const JOB_SIZE_VARIABLES: [&str; 4] = ["SLURM_NTASKS", "PBS_NP", "LSB_DJOB_NUMPROC", "NSLOTS"];

/// Has the preload tell Intel MPI that locked memory is unlimited.
const WAIVER: Default = ("DAPL_WAIVE_MEMLOCK", "1", &[]);

#[derive(clap::Args)]
pub struct Choices {
    /// The adapter for the MPI library, whichever the job names (sets DAPL_ADAPTER)
    #[arg(short, long, value_name = "NAME")]
    adapter: Option<OsString>,
    /// The built-in adapters' interface: names, patterns or subnets (sets DAPL_INTERFACE)
    #[arg(short, long, value_name = "LIST")]
    interface: Option<OsString>,
    /// Also preload libdat2, for a program whose RPATH leads to another
    #[arg(long)]
    preload: bool,
    /// Do not preload the help that Intel MPI needs to start (or set DAPL_MPI_PRELOAD=0)
    #[arg(long)]
    no_mpi_preload: bool,
}

pub struct Job {
    /// Those that we set.
    pub variables: BTreeMap<&'static str, OsString>,
    /// The environment that we were given.
    pub inherited: Vec<(OsString, OsString)>,
    pub command: Vec<OsString>,
    pub has_launcher: bool,
    settings: Vec<Setting>,
    locks_memory: bool,
}

impl Job {
    pub fn new(
        choices: &Choices,
        command: &[OsString],
        report_folder: Option<&Path>,
    ) -> Result<Self> {
        let mut job = Self {
            variables: BTreeMap::new(),
            inherited: std::env::vars_os().collect(),
            command: command.to_vec(),
            has_launcher: launcher::position(command).is_some(),
            settings: launcher::settings(command),
            locks_memory: false,
        };
        for (name, value) in [
            ("I_MPI_DAPL_PROVIDER", &choices.adapter),
            (substitute::CHOSEN_ADAPTER, &choices.adapter),
            (host::INTERFACE_VARIABLE, &choices.interface),
        ] {
            job.variables.extend(value.clone().map(|it| (name, it)));
        }
        job.set_defaults(&ALWAYS);

        messages::init();
        let transport = job.transport();
        job.locks_memory = transport == Some(TransportKind::Verbs);
        let helps =
            !choices.no_mpi_preload && settings::number("DAPL_MPI_PRELOAD", 0..=1) != Some(0);
        if let Some(software) = transport.filter(|_| !job.locks_memory) {
            job.tune_for(software);
        }
        // If none opens, Intel MPI must get far enough for the library to say why.
        if helps && !job.locks_memory {
            job.set_defaults(&[WAIVER]);
        }
        let folder = install::library_folder()?;
        if folder.to_string_lossy().contains([':', ';']) {
            let problem = format!("LD_LIBRARY_PATH cannot hold the path {folder:?}");
            return Err(format!("{problem}; move the install").into());
        }
        job.extend_list("LD_LIBRARY_PATH", Some(&folder), None);
        job.rewrite(install::DAT_LIBRARY, |theirs| {
            folder.join(install::counterpart(theirs)).into()
        });
        // LD_PRELOAD cannot hold a space, but a bare name is sought on the library path.
        let library = |name| match folder.to_string_lossy().contains(' ') {
            true => PathBuf::from(name),
            false => folder.join(name),
        };
        // The help is last, so that a `getrlimit` of the user's stays in force.
        let first = choices.preload.then(|| library(install::LIBDAT2));
        let last = helps.then(|| library(install::MPI_PRELOAD));
        if first.is_some() || last.is_some() {
            job.extend_list("LD_PRELOAD", first.as_deref(), last.as_deref());
        }
        if let Some(folder) = report_folder {
            job.rewrite(inspect::report::VARIABLE, |_| folder.into());
        }
        job.forward();
        Ok(job)
    }

    /// Has the launcher pass on our variables, and the user's own for this library.
    fn forward(&mut self) {
        let inherited =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let mut all: BTreeMap<_, _> = inherited
            .filter(|(name, _)| name.starts_with("DAPL_") || name.starts_with("DAT_"))
            .collect();
        all.extend(
            self.variables
                .iter()
                .map(|(&name, value)| (name.to_owned(), value.clone())),
        );
        all.retain(|name, _| {
            !self
                .settings
                .iter()
                .any(|it| it.is_for_all && it.name == *name)
        });
        launcher::forward(&mut self.command, &Vec::from_iter(all));
    }

    /// What the ranks will see, where they all see the same.
    fn value(&self, name: &str) -> Option<OsString> {
        let given = (self.settings.iter()).rfind(|it| it.is_for_all && it.name == name);
        let value = given.map(|it| &it.value).or(self.variables.get(name));
        value.cloned().or_else(|| std::env::var_os(name))
    }

    fn set_defaults(&mut self, defaults: &[Default]) {
        for &(name, value, rivals) in defaults {
            let mut names = rivals.iter().chain([&name]);
            if names.all(|name| self.value(name).is_none()) {
                self.variables.insert(name, value.into());
            }
        }
    }

    /// Intel MPI's own values suit InfiniBand. `docs/configuration.md` gives the reasons for these.
    fn tune_for(&mut self, transport: TransportKind) {
        let (threshold, spins) = match transport {
            TransportKind::Tcp => ("200000", "8"),
            _ => ("65000", "16"),
        };
        let rivals = &[
            "I_MPI_EAGER_THRESHOLD",
            "I_MPI_RDMA_EAGER_THRESHOLD",
            "RDMA_IBA_EAGER_THRESHOLD",
        ];
        self.set_defaults(&[("I_MPI_DAPL_DIRECT_COPY_THRESHOLD", threshold, rivals)]);

        let size = |name| self.value(name)?.to_str()?.parse::<u64>().ok();
        let ranks =
            launcher::ranks(&self.command).or(JOB_SIZE_VARIABLES.into_iter().find_map(size));
        if ranks.is_none_or(|ranks| ranks <= MOST_RANKS_FOR_LARGE_BUFFERS) {
            self.set_defaults(&[
                (
                    "I_MPI_DAPL_BUFFER_SIZE",
                    "65152",
                    &["I_MPI_RDMA_BUFFER_SIZE", "I_MPI_RDMA_VBUF_TOTAL_SIZE"],
                ),
                (
                    "I_MPI_DAPL_BUFFER_NUM",
                    "8",
                    &["I_MPI_RDMA_BUFFER_NUM", "NUM_RDMA_BUFFER"],
                ),
            ]);
        }
        // A rank with a core of its own has nobody to yield to.
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        let spins = if ranks.is_some_and(|ranks| ranks <= cores) {
            "250"
        } else {
            spins
        };
        // It would govern another fabric too.
        if self.value("I_MPI_FABRICS").is_some_and(|it| it == "dapl") {
            self.set_defaults(&[("I_MPI_SPIN_COUNT", spins, &["I_MPI_WAIT_MODE"])]);
        }
    }

    /// Puts ours around the user's entries.
    fn extend_list(&mut self, name: &'static str, first: Option<&Path>, last: Option<&Path>) {
        let [first, last] = [first, last].map(|path| path.map(|it| it.as_os_str().as_bytes()));
        let extended = |theirs: &OsStr| {
            // An empty list has no entry, though an empty entry stands for the current folder.
            let theirs = (theirs.as_bytes().split(|&byte| byte == b':'))
                .filter(|&entry| !theirs.is_empty() && Some(entry) != first && Some(entry) != last);
            let entries: Vec<_> = first.into_iter().chain(theirs).chain(last).collect();
            OsStr::from_bytes(&entries.join(&b':')).to_owned()
        };
        self.rewrite(name, extended);
    }

    /// Changes the user's value, in the environment and on the launcher's command line.
    fn rewrite(&mut self, name: &'static str, change: impl Fn(&OsStr) -> OsString) {
        let inherited = std::env::var_os(name).unwrap_or_default();
        self.variables.insert(name, change(&inherited));
        for setting in self.settings.iter().filter(|it| it.name == name) {
            setting.rewrite(&mut self.command, &change(&setting.value));
        }
    }

    /// Of the adapter that Intel MPI would open on this host, if there is one.
    fn transport(&self) -> Option<TransportKind> {
        // The library reads the ranks' values from our own environment.
        for (name, value) in &self.variables {
            // SAFETY: this process has started no thread yet.
            unsafe { std::env::set_var(name, value) };
        }
        // SAFETY: the same.
        unsafe { launcher::adopt(&self.settings) };
        catalog::entry(&registry::intel_mpi_adapter()?)?.usable_transport()
    }

    /// Intel MPI refuses before it loads the library, so only this command can explain.
    pub fn warn_of_locked_memory(&self) {
        let is_waived = self.variables.contains_key("LD_PRELOAD")
            && self.value(WAIVER.0).is_some_and(|value| value == WAIVER.1);
        let low = host::locked_memory_limit().filter(|&limit| limit < INTEL_MPI_LOCKED_MEMORY);
        if let Some(limit) = low.filter(|_| !is_waived) {
            let (limit, least) = (bytes(limit), bytes(INTEL_MPI_LOCKED_MEMORY));
            let effect = match self.locks_memory {
                true => "too low for verbs, which locks what it registers",
                false => "and the preload is off",
            };
            eprintln!(
                "dapl: `ulimit -l` is {limit}, {effect}: Intel MPI refuses DAPL under {least}; \
                 {LOCKED_MEMORY_REMEDY}"
            );
        }
    }
}
