//! Loading one of rdma-core's libraries when it is first needed.

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use std::{error::Error, mem::ManuallyDrop};

/// Loads `library` for good, and gives `find` the whole process to search: the library's own handle
/// would pass over a preloaded function. The error is the loader's.
pub fn load_with<T>(
    library: &str,
    find: impl FnOnce(&Library) -> Result<T, libloading::Error>,
) -> Result<Box<T>, String> {
    // SAFETY: rdma-core's constructors need nothing of us, and neither handle is ever closed.
    let everything = unsafe {
        Library::open(Some(library), RTLD_NOW | RTLD_GLOBAL)
            .map(Library::into_raw)
            .map(|_| ManuallyDrop::new(Library::from_raw(libc::RTLD_DEFAULT)))
    };
    let found = everything.and_then(|everything| find(&everything));
    (found.map(Box::new)).map_err(|error| error.source().unwrap_or(&error).to_string())
}

/// Defines `load`, a function for each `fn`, and for each `optional fn` a function that finds it.
macro_rules! functions {
    (
        from $subsystem:ident;
        $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*
        $($(#[$remark:meta])* optional fn $later:ident($($parameter:ty),*) -> $answer:ty;)*
    ) => {
        struct Functions {
            $($name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
            $($later: Option<unsafe extern "C" fn($($parameter),*) -> $answer>,)*
        }

        static FUNCTIONS: once_cell::race::OnceBox<Functions> = once_cell::race::OnceBox::new();

        /// Must have succeeded before any other function here is called.
        pub fn load() -> Result<(), String> {
            // SAFETY: the library's header gives these types.
            let find = |everything: &libloading::os::unix::Library| unsafe {
                Ok(Functions {
                    $($name: *everything.get(stringify!($name))?,)*
                    $($later: everything.get(stringify!($later)).ok().map(|found| *found),)*
                })
            };
            let load = || super::loading::load_with($subsystem.library, find);
            FUNCTIONS.get_or_try_init(load).map(drop)
        }

        $(
            /// # Safety
            /// As its manual page says, and `load` has succeeded.
            pub unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
                // SAFETY: the caller's promise.
                unsafe { (FUNCTIONS.get().unwrap_unchecked().$name)($($argument),*) }
            }
        )*

        $(
            $(#[$remark])*
            pub fn $later() -> Option<unsafe extern "C" fn($($parameter),*) -> $answer> {
                FUNCTIONS.get()?.$later
            }
        )*
    };
}

pub(super) use functions;
