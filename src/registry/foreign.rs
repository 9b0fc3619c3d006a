//! Other people's providers: loading them, their registrations, and unloading them.
//!
//! There is no destructor: a forked child that exits must not tear down its parent's providers.

use super::conf::Version;
use super::entry::Entry;
use super::failure;
use super::library::Library;
use crate::abi::*;
use crate::messages::REGISTRY;
use std::ffi::{CString, c_char};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Held while a provider starts or stops, which takes `REGISTRATIONS`.
static STARTED: Mutex<Vec<Started>> = Mutex::new(Vec::new());
static REGISTRATIONS: Mutex<Vec<Arc<Registered>>> = Mutex::new(Vec::new());
/// Until a provider registers, no lock here is taken, so a fork cannot find one held.
static ANY_REGISTERED: AtomicBool = AtomicBool::new(false);

pub fn any_registered() -> bool {
    ANY_REGISTERED.load(Ordering::Acquire)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a provider registers under.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub name: String,
    pub version: Version,
    pub thread_safe: bool,
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let non = if self.thread_safe { "" } else { "non" };
        write!(f, "{}, u{}, {non}threadsafe", self.name, self.version)
    }
}

impl Key {
    pub fn from_info(info: &DAT_PROVIDER_INFO) -> Self {
        let name = info.ia_name.iter().take_while(|&&c| c != 0);
        let name: Vec<u8> = name.flat_map(|c| c.to_ne_bytes()).collect();
        Self {
            name: String::from_utf8_lossy(&name).into_owned(),
            version: Version {
                major: info.dapl_version_major,
                minor: info.dapl_version_minor,
            },
            thread_safe: info.is_thread_safe != DAT_FALSE,
        }
    }

    pub fn of(entry: &Entry, version: Version) -> Self {
        Self {
            name: entry.name.clone(),
            version,
            thread_safe: entry.thread_safe,
        }
    }

    pub fn to_info(&self) -> DAT_PROVIDER_INFO {
        let mut ia_name = [0; DAT_NAME_MAX_LENGTH];
        for (to, from) in ia_name[..DAT_NAME_MAX_LENGTH - 1]
            .iter_mut()
            .zip(self.name.bytes())
        {
            *to = c_char::from_ne_bytes([from]);
        }
        DAT_PROVIDER_INFO {
            ia_name,
            dapl_version_major: self.version.major,
            dapl_version_minor: self.version.minor,
            is_thread_safe: self.thread_safe.into(),
        }
    }
}

/// The calls of a provider that take a name, and so cannot go through a handle.
pub struct Registered {
    pub key: Key,
    pub open: DAT_IA_OPEN_FUNC,
    pub extension: DAT_HANDLE_EXTENDEDOP_FUNC,
}

impl Registered {
    /// Calls `call` with the name that the provider knows: the caller's `text` of `wanted`, or its
    /// own if it is a substitute.
    pub fn with_name<R>(
        &self,
        (wanted, text): (&str, DAT_NAME_PTR),
        call: impl FnOnce(DAT_NAME_PTR) -> R,
    ) -> R {
        match self.key.name == wanted {
            true => call(text),
            false => call(self.key.to_info().ia_name.as_mut_ptr()),
        }
    }
}

pub fn register(registration: Registered) -> Result<(), DAT_RETURN> {
    log::debug!(target: REGISTRY, "dat_registry_add_provider({})", registration.key);
    let mut registrations = lock(&REGISTRATIONS);
    if registrations
        .iter()
        .any(|other| other.key == registration.key)
    {
        return Err(failure(DAT_PROVIDER_ALREADY_REGISTERED, DAT_NO_SUBTYPE));
    }
    registrations.push(Arc::new(registration));
    ANY_REGISTERED.store(true, Ordering::Release);
    Ok(())
}

pub fn unregister(key: &Key) -> Result<(), DAT_RETURN> {
    log::debug!(target: REGISTRY, "dat_registry_remove_provider({key})");
    let mut registrations = lock(&REGISTRATIONS);
    match registrations.iter().position(|other| other.key == *key) {
        None => Err(failure(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED)),
        Some(index) if Arc::strong_count(&registrations[index]) > 1 => {
            Err(failure(DAT_PROVIDER_IN_USE, DAT_NO_SUBTYPE))
        }
        Some(index) => {
            registrations.remove(index);
            Ok(())
        }
    }
}

fn registration(wanted: impl Fn(&Key) -> bool) -> Option<Arc<Registered>> {
    if !any_registered() {
        return None;
    }
    lock(&REGISTRATIONS)
        .iter()
        .find(|found| wanted(&found.key))
        .cloned()
}

/// A provider that we loaded and initialised for one entry.
struct Started {
    key: Key,
    fini: DAT_PROVIDER_FINI_FUNC,
    _library: Library,
}

impl Started {
    fn new(key: &Key, entry: &Entry) -> Result<Self, LoadError> {
        let library = Library::load(&entry.library).map_err(LoadError::NotLoaded)?;
        let parameters = CString::new(entry.parameters.as_str()).unwrap_or_default();
        // SAFETY: DAT fixes the types of both functions, and the arguments outlive the call.
        let fini = unsafe {
            let init = library.function::<DAT_PROVIDER_INIT_FUNC>(DAT_PROVIDER_INIT_FUNC_STR);
            if let Some(init) = init.map_err(LoadError::NoProvider)? {
                init(&key.to_info(), parameters.as_ptr());
            }
            library
                .function(DAT_PROVIDER_FINI_FUNC_STR)
                .unwrap_or_default()
        };
        Ok(Self {
            key: key.clone(),
            fini,
            _library: library,
        })
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if let Some(fini) = self.fini {
            // SAFETY: the library is still loaded, and was initialised with this key.
            unsafe { fini(&self.key.to_info()) };
        }
        // A provider that forgets to leave would leave pointers into an unloaded library.
        lock(&REGISTRATIONS).retain(|registration| registration.key != self.key);
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("does not load: {0}; install it, or name libdaplrs.so.2 instead")]
    NotLoaded(String),
    #[error("is not a DAT provider: {0}; name libdaplrs.so.2 instead")]
    NoProvider(String),
    #[error("did not register the adapter; check the line's IA parameters")]
    NotRegistered,
}

/// Keeps a provider registered and loaded. The last one to go stops it, if we started it.
pub struct Lease(Option<Arc<Registered>>);

impl Lease {
    pub fn load(entry: &Entry) -> Result<Self, LoadError> {
        let key = Key::of(entry, entry.version);
        let mut started = lock(&STARTED);
        if let Some(running) = registration(|found| *found == key) {
            return Ok(Self(Some(running)));
        }
        let provider = Started::new(&key, entry)?;
        let registered = registration(|found| *found == key).ok_or(LoadError::NotRegistered)?;
        started.push(provider);
        Ok(Self(Some(registered)))
    }

    /// A provider that the program linked or loaded, and that registered by itself.
    pub fn of_registered(wanted: impl Fn(&Key) -> bool) -> Option<Self> {
        if !any_registered() {
            return None;
        }
        let _started = lock(&STARTED);
        registration(wanted).map(|registered| Self(Some(registered)))
    }

    pub fn registration(&self) -> &Registered {
        self.0
            .as_ref()
            .expect("a lease is empty only while it is dropped")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut started = lock(&STARTED);
        let Some(registration) = self.0.take() else {
            return;
        };
        // One reference is the list's and one is this.
        if Arc::strong_count(&registration) == 2 {
            let key = registration.key.clone();
            drop(registration);
            started.retain(|provider| provider.key != key);
        }
    }
}
