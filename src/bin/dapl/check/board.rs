//! How the ranks of each launcher learn where another one is.

use std::fs;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use daplrs::host::{self, PortRange};
use daplrs::rank;
use daplrs::settings::text;

use super::hostlist;
use super::pmi::Pmi;
use crate::{Result, report};

/// Under `srun` the leaders' ports are among the 200 from this one.
const FIRST_PORT: u16 = 18_600;
/// Those of Open MPI, and of `mpirun_rsh`.
const JOB_VARIABLES: [&str; 4] = [
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "OMPI_MCA_orte_ess_jobid",
    "MPIRUN_ID",
];

/// Where a rank is. One that cannot lead has port 0.
#[derive(Clone, PartialEq)]
pub struct Card {
    pub host: String,
    address: Option<IpAddr>,
    port: u16,
}

/// Fit for a file's name, and for PMI.
fn plain(text: &str) -> String {
    text.replace(
        |it: char| !it.is_ascii_alphanumeric() && !"-_.".contains(it),
        "_",
    )
}

impl Card {
    fn own_line(port: u16) -> String {
        let address = host::software_address(None).map(|(it, _)| it.ip().to_string());
        format!(
            "{port},{},{},",
            address.unwrap_or_default(),
            plain(&daplrs::inspect::host_name())
        )
    }

    fn parse(line: &str) -> Option<Self> {
        let [port, address, host, ""] = Vec::from_iter(line.split(','))[..] else {
            return None;
        };
        Some(Self {
            host: host.to_owned(),
            address: address.parse().ok(),
            port: port.parse().ok()?,
        })
    }

    /// The one to try first, which needs no name server.
    pub fn own_address(&self) -> Option<SocketAddr> {
        self.address.map(|it| SocketAddr::new(it, self.port))
    }

    /// The adapter's network may be the faulty one, so the host's name is another way.
    pub fn look_up(&self) -> Vec<SocketAddr> {
        let look_up = |host: &str| Some(Vec::from_iter((host, self.port).to_socket_addrs().ok()?));
        let by_slurm = || {
            self.address
                .is_none()
                .then(|| look_up(&node_address(&self.host)?))?
        };
        look_up(&self.host).or_else(by_slurm).unwrap_or_default()
    }
}

/// Slurm's name for a node need not be one that resolves.
fn node_address(node: &str) -> Option<String> {
    let printed = Command::new("scontrol")
        .args(["show", "node", node])
        .output()
        .ok()?;
    let text = String::from_utf8_lossy(&printed.stdout);
    text.split_whitespace()
        .find_map(|it| Some(it.strip_prefix("NodeAddr=")?.to_owned()))
}

enum Source {
    /// The step's nodes, and the first of its two ports.
    Slurm(Vec<String>, u16),
    Pmi(Option<Pmi>, Vec<Option<Card>>),
    /// One that the hosts share, with a file for each rank.
    Folder(PathBuf),
}

pub struct Board {
    pub job: String,
    ranks: usize,
    source: Source,
    /// Whose cards to take down at the end.
    pub to_clear: Range<usize>,
    /// A timeout has gone by already, in waiting for a rank.
    pub is_late: bool,
}

fn folder_of(job: &str) -> Source {
    Source::Folder(report::shared_folder().join(format!(".dapl-check-{}", plain(job))))
}

impl Board {
    pub fn find(ranks: usize, timeout: Duration) -> Result<Self> {
        let number = |name| text(name)?.parse::<u32>().ok();
        let step = number("SLURM_JOB_ID").zip(number("SLURM_STEP_ID"));
        // Under Slurm, an `mpiexec` has `srun` start its own helpers.
        let by_mpiexec = rank::in_open_mpi_job().is_some() || text("MPIRUN_ID").is_some();
        let (job, source) = if !by_mpiexec && let Some(pmi) = Pmi::open(timeout) {
            (pmi.name.clone(), Source::Pmi(Some(pmi), vec![None; ranks]))
        } else if let Some(((job, step), nodes)) = step
            .zip(text("SLURM_STEP_NODELIST"))
            .filter(|_| !by_mpiexec)
        {
            let nodes =
                hostlist::expand(&nodes).map_err(|it| format!("SLURM_STEP_NODELIST: {it}"))?;
            let port = FIRST_PORT + 2 * (job.wrapping_mul(7).wrapping_add(step) % 100) as u16;
            (format!("{job}.{step}"), Source::Slurm(nodes.0, port))
        } else {
            let job = JOB_VARIABLES.into_iter().find_map(text);
            let job =
                job.ok_or("this launcher does not say where the other ranks are; use --hosts")?;
            (job.clone(), folder_of(&job))
        };
        Ok(Self {
            job,
            ranks,
            source,
            to_clear: 0..0,
            is_late: false,
        })
    }

    /// Those that `rank` may listen on, where 0 is any.
    pub fn ports(&self, rank: usize) -> Vec<u16> {
        match (&self.source, PortRange::from_environment()) {
            (Source::Slurm(_, first), range) => {
                let port = first + u16::from(rank != 0);
                vec![range.map_or(port, |range| range.fold(port))]
            }
            (_, Some(range)) => range.ports().collect(),
            (_, None) => vec![0],
        }
    }

    /// Says where this rank is. It will ask only for the cards of `wanted`.
    pub fn post(&mut self, rank: usize, port: u16, wanted: &[usize]) -> Result<()> {
        let line = Card::own_line(port);
        if let Source::Pmi(pmi, cards) = &mut self.source
            && let Some(mut pmi) = pmi.take()
        {
            if pmi.share(rank, &line).is_some() {
                for &other in wanted {
                    cards[other] = pmi.value_of(other).and_then(|it| Card::parse(&it));
                }
                pmi.close();
                return Ok(());
            }
            // PMI would wait for ever for a host that has hung.
            (self.source, self.is_late) = (folder_of(&self.job), true);
        }
        let Source::Folder(folder) = &self.source else {
            return Ok(());
        };
        self.to_clear = rank..rank + 1;
        let written = fs::create_dir_all(folder)
            .and_then(|()| fs::write(folder.join(rank.to_string()), line));
        Ok(written.map_err(|error| {
            format!(
                "cannot write in {}: {error}; {}",
                folder.display(),
                self.remedy()
            )
        })?)
    }

    pub fn card(&self, rank: usize) -> Option<Card> {
        match &self.source {
            Source::Slurm(nodes, _) => {
                let host = match rank {
                    0 => nodes.first(),
                    _ if rank + 1 == self.ranks || nodes.len() == 1 => nodes.last(),
                    _ => nodes.get(rank).filter(|_| nodes.len() == self.ranks),
                };
                Some(Card {
                    host: host?.clone(),
                    address: None,
                    port: self.ports(rank)[0],
                })
            }
            Source::Pmi(_, cards) => cards[rank].clone(),
            Source::Folder(folder) => {
                // NFS forgets that a file was absent once its folder is opened again.
                fs::read_dir(folder).ok()?;
                Card::parse(&fs::read_to_string(folder.join(rank.to_string())).ok()?)
            }
        }
    }

    /// For ranks that do not find each other.
    pub fn remedy(&self) -> &'static str {
        match self.source {
            Source::Folder(_) => {
                "see that it is up, that every host shares the current folder, and that \
                 DAPL_PORT_RANGE has the ports that a firewall leaves open; or use --hosts"
            }
            _ => {
                "see that it is up, and that DAPL_PORT_RANGE has the ports that a firewall leaves open; or use --hosts"
            }
        }
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        if let Source::Folder(folder) = &self.source {
            for rank in self.to_clear.clone() {
                let _ = fs::remove_file(folder.join(rank.to_string()));
            }
            let _ = fs::remove_dir(folder);
        }
    }
}
