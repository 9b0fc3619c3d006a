//! The install that this command belongs to.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::Result;

pub const LIBDAT2: &str = "libdat2.so.2";
pub const LIBDAT1: &str = "libdat.so.1";
pub const MPI_PRELOAD: &str = "libdaplrs-mpi.so";
/// The variable that names the library for Intel MPI to load.
pub const DAT_LIBRARY: &str = "I_MPI_DAT_LIBRARY";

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

/// Ours in place of another DAT library. `src/preload/intel_mpi.c` has the same rule.
pub fn counterpart(library: &OsStr) -> &'static str {
    let file = Path::new(library).file_name().unwrap_or_default();
    match file == "libdat.so" || file.as_encoded_bytes().starts_with(LIBDAT1.as_bytes()) {
        true => LIBDAT1,
        false => LIBDAT2,
    }
}
