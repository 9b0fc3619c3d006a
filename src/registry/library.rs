//! The dynamic loader.

use libloading::os::unix as dl;
use std::error::Error;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// A loaded library. Dropping it unloads it.
pub struct Library(dl::Library);

impl Library {
    /// Loads a provider. The error is the loader's reason.
    pub fn load(name: &str) -> Result<Self, String> {
        // Providers do not link the registry, so they find it only if its symbols are global,
        // and the program may have loaded us RTLD_LOCAL.
        if let Some(ourselves) = own_file() {
            let _ = Self::open(
                ourselves,
                dl::RTLD_NOW | libc::RTLD_NOLOAD | dl::RTLD_GLOBAL,
            );
        }
        Self::open(name.as_ref(), dl::RTLD_NOW | dl::RTLD_GLOBAL)
    }

    /// Tries whether a provider would load, from a program that may export no registry.
    pub fn probe(name: &str) -> Result<(), String> {
        match Self::open(name.as_ref(), dl::RTLD_LAZY | dl::RTLD_LOCAL) {
            // A provider linked with `-z now` cannot wait for the registry's symbols.
            Err(reason) if reason.contains("undefined symbol: dat") => Ok(()),
            other => other.map(drop),
        }
    }

    fn open(name: &OsStr, flags: c_int) -> Result<Self, String> {
        // SAFETY: whoever wrote dat.conf vouches for the library's code.
        unsafe { dl::Library::open(Some(name), flags) }
            .map(Self)
            .map_err(reason)
    }

    /// # Safety
    /// `F` is the function's type, and it is not called once the library is dropped.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Result<F, String> {
        // SAFETY: the caller's promise.
        unsafe { self.0.get(name) }.map(|it| *it).map_err(reason)
    }
}

fn reason(error: libloading::Error) -> String {
    error.source().unwrap_or(&error).to_string()
}

/// The file that holds this code, as the loader names it.
fn own_file() -> Option<&'static OsStr> {
    // SAFETY: `Dl_info` is plain data, and the name lasts as long as this code is loaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(own_file as *const c_void, &mut info) != 0;
        (found && !info.dli_fname.is_null())
            .then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()))
    }
}

/// The directory above the `lib` or `bin` that this code was loaded from.
pub fn own_prefix() -> Option<PathBuf> {
    let file = std::path::Path::new(own_file()?);
    // The loader names a program by its `argv[0]`, which need not be a path.
    let file = match file.to_string_lossy().contains(".so") {
        true => file.canonicalize(),
        false => std::env::current_exe(),
    };
    Some(file.ok()?.parent()?.parent()?.to_owned())
}
