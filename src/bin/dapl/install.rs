//! The install that this command belongs to.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;

pub const LIBDAT2: &str = "libdat2.so.2";
pub const LIBDAT1: &str = "libdat.so.1";
pub const MPI_PRELOAD: &str = "libdaplrs-mpi.so";
/// The variable that names the library for Intel MPI to load.
pub const DAT_LIBRARY: &str = "I_MPI_DAT_LIBRARY";

/// The words that came before this command's own: a loader and its options, if one was named.
fn loader_words() -> Vec<OsString> {
    // SAFETY: the call has no preconditions. The kernel gives 0 if it has started no loader itself.
    if unsafe { libc::getauxval(libc::AT_BASE) } != 0 {
        return Vec::new();
    }
    let line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let words = line.split_inclusive(|&byte| byte == 0);
    let mut words =
        Vec::from_iter(words.map(|word| OsStr::from_bytes(&word[..word.len() - 1]).into()));
    words.truncate(words.len().saturating_sub(std::env::args_os().len()));
    words
}

/// This command's file.
pub fn command() -> io::Result<PathBuf> {
    match std::env::args_os()
        .next()
        .filter(|_| !loader_words().is_empty())
    {
        Some(path) => std::fs::canonicalize(path),
        None => std::env::current_exe(),
    }
}

/// Runs a program of this install under the loader that runs this one.
pub fn runner(program: &Path) -> Command {
    let mut words = loader_words();
    words.push(program.into());
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// The folder above the `bin` that holds this command.
pub fn prefix() -> io::Result<PathBuf> {
    let command = command()?;
    Ok(command.ancestors().nth(2).unwrap_or(&command).to_owned())
}

/// The folder of our libraries.
pub fn library_folder() -> Result<PathBuf> {
    let folder = prefix()?.join("lib");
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
