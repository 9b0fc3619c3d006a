//! This process's place in an MPI job, as its launcher has told it.

use crate::{settings, sys::NoCancel};
use std::time::Duration;

/// The variables of a process.
type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

const OWN: Environment = &|name| std::env::var(name).ok();
const OPEN_MPI_RANKS: [&str; 2] = ["OMPI_COMM_WORLD_RANK", "OMPI_MCA_ns_nds_vpid"];

fn first_in(environment: Environment, variables: &[&str]) -> Option<u32> {
    (variables.iter()).find_map(|name| environment(name)?.parse().ok())
}

fn first_of(variables: &[&str]) -> Option<u32> {
    first_in(OWN, variables)
}

/// Slurm also numbers a batch script, which is no rank. Only what `srun` starts has a step.
fn from_srun(environment: Environment, variables: &[&str]) -> Option<u32> {
    environment("SLURM_STEP_ID").and_then(|_| first_in(environment, variables))
}

pub fn in_open_mpi_job() -> Option<u32> {
    first_of(&OPEN_MPI_RANKS)
}

pub fn in_job() -> Option<u32> {
    in_environment(OWN)
}

pub fn in_environment(environment: Environment) -> Option<u32> {
    let others = [
        "PMI_RANK",
        "MV2_COMM_WORLD_RANK",
        "MPIRUN_RANK",
        "MPI_RANKID",
    ];
    first_in(environment, &OPEN_MPI_RANKS)
        .or_else(|| first_in(environment, &others))
        .or_else(|| from_srun(environment, &["SLURM_PROCID"]))
}

/// Whether this process says what concerns the whole job.
pub fn speaks_for_job() -> bool {
    in_job().is_none_or(|rank| rank == 0)
}

/// Whether it says what concerns its host.
pub fn speaks_for_host() -> bool {
    let variables = [
        "MPI_LOCALRANKID",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "MV2_COMM_WORLD_LOCAL_RANK",
        "SLURM_LOCALID",
    ];
    first_of(&variables).is_none_or(|rank| rank == 0)
}

/// The variable that has Intel MPI ask for datagram endpoints.
pub fn asking_for_datagrams() -> Option<&'static str> {
    let variables = ["I_MPI_DAPL_UD", "I_MPI_DAPL_UD_RDMA_MIXED"];
    variables
        .into_iter()
        .find(|variable| settings::is_enabled(variable))
}

/// "cause; remedy", for an adapter that has none.
pub fn no_datagrams(variable: &str) -> String {
    format!("{variable} asks for datagram endpoints, which iWARP lacks; unset it, or use dapl-tcp")
}

/// How many ranks the job has.
pub fn count() -> Option<u32> {
    let variables = [
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_MCA_ns_nds_num_procs",
        "PMI_SIZE",
        "MV2_COMM_WORLD_SIZE",
        "MPIRUN_NPROCS",
        "MPI_NRANKS",
    ];
    first_of(&variables).or_else(|| from_srun(OWN, &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"]))
}

/// How long a dead link may last, if this is a rank and the job has said.
pub fn outage() -> Option<Duration> {
    settings::duration("DAPL_OUTAGE_MS").filter(|_| in_job().is_some())
}

/// Which lost connections leave a program nothing to do but wait for ever.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doom {
    None,
    /// Those whose peer is cut off. Open MPI resets some as it ends, and the program goes on.
    Silence,
    AnyLoss,
}

pub fn doom() -> Doom {
    if in_job().is_none() || settings::is_enabled("I_MPI_FAULT_CONTINUE") {
        return Doom::None;
    }
    // SAFETY: the name is terminated, and the symbol is not used.
    let has_mpi = unsafe { !libc::dlsym(libc::RTLD_DEFAULT, c"MPI_Init".as_ptr()).is_null() };
    match (has_mpi, in_open_mpi_job()) {
        (true, None) => Doom::AnyLoss,
        // The variable covers a library that is linked in statically, and so cannot be seen.
        _ if has_mpi || outage().is_some() => Doom::Silence,
        _ => Doom::None,
    }
}

/// Ends a process that would spin for ever, and its job. Exit handlers could call us, so none runs.
pub fn abort() -> ! {
    // After a mere exit, Hydra would wait for a host that is cut off. This is PMI's `MPI_Abort`.
    const REQUEST: &[u8] = b"cmd=abort exitcode=1\n";
    let _no_cancel = NoCancel::begin();
    // Hydra would drop the message that it has not yet passed on.
    std::thread::sleep(Duration::from_millis(500));
    // SAFETY: the request is readable, and a descriptor that is no socket is only an error.
    unsafe {
        if let Some(launcher) = first_of(&["PMI_FD"]) {
            let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;
            libc::send(
                launcher as i32,
                REQUEST.as_ptr().cast(),
                REQUEST.len(),
                flags,
            );
        }
        libc::_exit(1)
    }
}
