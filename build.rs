//! Compiles the C files under `src/`, which hold what Rust cannot: variadic calls, and a sleep that
//! can be cancelled.

use std::path::{Path, PathBuf};
use std::{fs, io};

fn find_c_files(directory: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        // The preload is a library of its own, which the Makefile builds.
        if path.is_dir() && !path.ends_with("preload") {
            find_c_files(&path, found)?;
        } else if path.extension().is_some_and(|extension| extension == "c") {
            found.push(path);
        }
    }
    Ok(())
}

/// Other providers look these up in the program, so the `dapl` command must export them.
fn export_registry_from_command() -> io::Result<()> {
    let names = [
        "dat_registry_add_provider",
        "dat_registry_remove_provider",
        "dats_get_ia_handle",
        "dat_strerror",
    ];
    let list = Path::new(&std::env::var_os("OUT_DIR").unwrap_or_default()).join("command.list");
    fs::write(&list, format!("{{ {}; }};\n", names.join("; ")))?;
    println!(
        "cargo::rustc-link-arg-bins=-Wl,--dynamic-list={}",
        list.display()
    );
    for name in names {
        println!("cargo::rustc-link-arg-bins=-Wl,-u,dapl_v2_{name},--defsym={name}=dapl_v2_{name}");
    }
    Ok(())
}

fn main() -> io::Result<()> {
    export_registry_from_command()?;
    let mut files = Vec::new();
    find_c_files(Path::new("src"), &mut files)?;
    files.sort();
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=include");
    cc::Build::new()
        .files(files)
        .include("include")
        // For `sys/cancellable.c`.
        .flags([
            "-fno-asynchronous-unwind-tables",
            "-fno-unwind-tables",
            "-fno-exceptions",
        ])
        .warnings(true)
        .extra_warnings(true)
        .warnings_into_errors(true)
        .compile("daplrs_c");
    Ok(())
}
