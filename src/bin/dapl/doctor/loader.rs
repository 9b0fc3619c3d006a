//! Which DAT libraries a program started from here would get.

use std::fs;
use std::path::{Path, PathBuf};

use super::report::{Report, Severity};
use crate::install::{self, LIBDAT1, LIBDAT2};

pub fn check(report: &mut Report) {
    let folder = match install::library_folder() {
        Ok(folder) => folder,
        Err(error) => return report.fault_from(&error.to_string(), "install again"),
    };
    let remedy = match super::is_under_run() {
        true => format!("keep {} first in LD_LIBRARY_PATH", folder.display()),
        false => format!(
            "start programs with `dapl run --`, or put {} first in LD_LIBRARY_PATH",
            folder.display()
        ),
    };
    for library in [LIBDAT2, LIBDAT1] {
        let Ok(ours) = folder.join(library).canonicalize() else {
            let problem = format!("{library} is not in {}", folder.display());
            report.add(Severity::Fault, problem, "install again");
            continue;
        };
        let problem = match picked(library) {
            Some(path) if path.canonicalize().is_ok_and(|path| path == ours) => {
                report.ok(format!("the loader picks our {}", path.display()));
                continue;
            }
            Some(path) if is_dapl_rs(&path) => {
                format!(
                    "the loader picks {}, of another dapl-rs install",
                    path.display()
                )
            }
            Some(path) => format!("the loader picks {}, which is not ours", path.display()),
            None => format!("the loader finds no {library}"),
        };
        report.add(Severity::Warning, problem, &remedy);
    }
}

/// Asks the loader as `ldd` does, which runs none of the library's code.
pub fn picked(library: &str) -> Option<PathBuf> {
    let preloaded = std::env::var("LD_PRELOAD").unwrap_or_default();
    let trace = install::runner(&install::command().ok()?)
        .env("LD_TRACE_LOADED_OBJECTS", "1")
        .env("LD_PRELOAD", format!("{preloaded} {library}"))
        .output()
        .ok()?;
    String::from_utf8_lossy(&trace.stdout)
        .lines()
        .find_map(|line| {
            let (line, _address) = line.trim().rsplit_once(" (")?;
            let path = Path::new(line.split_once(" => ").map_or(line, |(_, path)| path));
            path.ends_with(library).then(|| path.to_owned())
        })
}

pub fn is_dapl_rs(library: &Path) -> bool {
    let mark = daplrs::host::INTERFACE_VARIABLE.as_bytes();
    fs::read(library).is_ok_and(|bytes| bytes.windows(mark.len()).any(|each| each == mark))
}
