//! The install that this command belongs to.

use std::path::PathBuf;

use crate::Result;

pub const LIBDAT2: &str = "libdat2.so.2";
pub const LIBDAT1: &str = "libdat.so.1";
pub const MPI_PRELOAD: &str = "libdaplrs-mpi.so";

/// The folder of our libraries: the `lib` beside the `bin` that holds this command.
pub fn library_folder() -> Result<PathBuf> {
    let command = std::env::current_exe()?;
    let folder = command.ancestors().nth(2).unwrap_or(&command).join("lib");
    if folder.join(LIBDAT2).exists() {
        return Ok(folder);
    }
    let folder = folder.display();
    Err(format!("{LIBDAT2} is not in {folder}; keep bin and lib together, or install again").into())
}
