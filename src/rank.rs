//! This process's place in an MPI job, as its launcher has told it.

fn first_of(variables: &[&str]) -> Option<u32> {
    (variables.iter()).find_map(|name| std::env::var(name).ok()?.parse().ok())
}

/// Slurm also numbers a batch script, which is no rank. Only what `srun` starts has a step.
fn from_srun(variable: &str) -> Option<u32> {
    std::env::var_os("SLURM_STEP_ID").and_then(|_| first_of(&[variable]))
}

pub fn in_open_mpi_job() -> Option<u32> {
    first_of(&["OMPI_COMM_WORLD_RANK", "OMPI_MCA_ns_nds_vpid"])
}

pub fn in_job() -> Option<u32> {
    in_open_mpi_job()
        .or_else(|| {
            first_of(&[
                "PMI_RANK",
                "MV2_COMM_WORLD_RANK",
                "MPIRUN_RANK",
                "MPI_RANKID",
            ])
        })
        .or_else(|| from_srun("SLURM_PROCID"))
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
