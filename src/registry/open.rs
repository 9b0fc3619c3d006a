//! Decides who serves a request for an adapter, or says why nobody does.

use super::catalog::{Catalog, announced_catalog, stock_entry};
use super::conf::Version;
use super::entry::{Entry, Provider};
use super::foreign::{Key, Lease, LoadError};
use super::naming::Naming;
use super::substitute::{self, SERVE_ABSENT};
use super::{failure, legacy, naming};
use crate::abi::*;
use crate::adapter::{Adapter, Api};
use crate::messages::REGISTRY;
use log::Level;

const MAX_SUGGESTED_NAMES: usize = 12;
const NO_DEVICE: &str = "this host has no RDMA device";
const USE_BUILT_IN: &str = "use the adapter dapl-auto, or see `dapl info`";

pub enum Served {
    Ours(Adapter),
    Foreign(Lease),
}

pub struct Refusal {
    /// In 2.0's numbers.
    status: DAT_RETURN,
    /// "cause; remedy". It leaves out the name asked for where many names share the cause.
    cause: String,
    /// The device of a stock line that this host lacks.
    absent_device: Option<String>,
}

impl Refusal {
    fn not_found(subtype: DAT_RETURN_SUBTYPE, cause: String) -> Self {
        Self {
            status: failure(DAT_PROVIDER_NOT_FOUND, subtype),
            cause,
            absent_device: None,
        }
    }

    /// Logs the refusal. A program that is only probing expects most entries to fail.
    pub fn report(self, operation: &str, name: &str, probing: bool) -> DAT_RETURN {
        let level = if probing { Level::Info } else { Level::Error };
        let device = self.absent_device.map(|device| format!(" on {device}"));
        let device = device.unwrap_or_default();
        log::log!(target: REGISTRY, level, "{operation}({name}){device}: {}", self.cause);
        self.status
    }
}

/// `wanted` is what the program passed, and `api` the library that it called.
pub fn resolve(api: Api, wanted: &Key) -> Result<Served, Refusal> {
    let catalog = announced_catalog();
    check_major_version(api, wanted.version)?;
    let wanted = &Key {
        name: substitute::announced(&wanted.name),
        ..wanted.clone()
    };
    let mut entries: Vec<_> = catalog
        .entries
        .iter()
        .filter(|e| e.name == wanted.name)
        .collect();
    // Exact matches go first, and the file's order decides the rest.
    entries.sort_by_key(|e| {
        (
            e.version != wanted.version,
            e.thread_safe != wanted.thread_safe,
        )
    });

    let mut first_refusal = None;
    for entry in entries {
        match serve(entry, api, wanted) {
            Ok(served) => return Ok(served),
            Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
        }
    }
    if let Some(lease) = Lease::of_registered(|key| suits(key, wanted)) {
        return Ok(Served::Foreign(lease));
    }
    match (first_refusal, stock_entry(&wanted.name)) {
        (Some(refusal), _) => Err(refusal),
        (None, Some(entry)) => serve(&entry, api, wanted),
        (None, None) => Err(unknown_name(catalog, api, &wanted.name)),
    }
}

fn suits(offered: &Key, wanted: &Key) -> bool {
    offered.name == wanted.name
        && offered.version == wanted.version
        && (offered.thread_safe || !wanted.thread_safe)
}

fn check_major_version(api: Api, wanted: Version) -> Result<(), Refusal> {
    let ours = Version::from(api);
    if wanted.major == ours.major {
        return Ok(());
    }
    let cause = format!(
        "the program asks for DAT {wanted} from the library for DAT {ours}; \
         use libdat.so.1 for 1.2 and libdat2.so.2 for 2.0"
    );
    Err(Refusal::not_found(DAT_MAJOR_NOT_FOUND, cause))
}

fn serve(entry: &Entry, api: Api, wanted: &Key) -> Result<Served, Refusal> {
    if let Some(device) = entry.absent_device() {
        return Err(absent_device(&entry.name, device));
    }
    let library_suits = suits(&Key::of(entry, entry.version), wanted);
    let try_library = match entry.provider {
        Provider::Ours(_) => false,
        Provider::Legacy(_) => library_suits && !legacy::always_stand_in(),
        Provider::Foreign => library_suits,
    };
    if try_library {
        match Lease::load(entry) {
            Ok(lease) => return Ok(Served::Foreign(lease)),
            Err(LoadError::NotLoaded(reason)) if entry.adapter().is_some() => {
                log::info!(target: REGISTRY, "serving {} ourselves: {reason}", entry.name);
            }
            Err(error) => return Err(bad_library(entry, &error)),
        }
    }
    match entry.adapter() {
        Some(adapter) if wanted.version == api.into() => Ok(Served::Ours(adapter.clone())),
        Some(_) => Err(Refusal::not_found(
            DAT_MINOR_NOT_FOUND,
            format!(
                "the program asks for DAT {}, and this library has DAT {}; rebuild the program",
                wanted.version,
                Version::from(api)
            ),
        )),
        None => Err(mismatch(entry, wanted)),
    }
}

fn absent_device(name: &str, device: &str) -> Refusal {
    let present = match crate::host::device_names().unwrap_or_default().join(", ") {
        none if none.is_empty() => NO_DEVICE.to_owned(),
        some => format!("no such device is here, where the RDMA devices are {some}"),
    };
    let cause = format!("{present}; {}", remedy_for_absent(name));
    Refusal {
        absent_device: Some(device.to_owned()),
        ..Refusal::not_found(DAT_NO_SUBTYPE, cause)
    }
}

fn remedy_for_absent(name: &str) -> String {
    match naming::variable_with(name) {
        Some(variable) => format!(
            "{variable} names it, so change that, or have dapl-auto serve it with \
             {SERVE_ABSENT}=1, which `dapl run` sets"
        ),
        None => USE_BUILT_IN.to_owned(),
    }
}

fn bad_library(entry: &Entry, error: &LoadError) -> Refusal {
    // One missing library is one cause, however many lines name it.
    let first_use = announced_catalog()
        .entries
        .iter()
        .find(|e| e.library == entry.library);
    let origin = match error {
        LoadError::NotRegistered => &entry.origin,
        _ => &first_use.unwrap_or(entry).origin,
    };
    let cause = format!("the library {} ({origin}) {error}", entry.library);
    Refusal::not_found(DAT_NAME_NOT_REGISTERED, cause)
}

fn mismatch(entry: &Entry, wanted: &Key) -> Refusal {
    let (origin, offered, asked) = (&entry.origin, entry.version, wanted.version);
    if offered == asked {
        let cause = format!(
            "the program needs a thread-safe provider, and {origin} is nonthreadsafe; \
             name libdaplrs.so.2 there"
        );
        return Refusal::not_found(DAT_THREAD_SAFETY_NOT_FOUND, cause);
    }
    let subtype = match offered.major == asked.major {
        true => DAT_MINOR_NOT_FOUND,
        false => DAT_MAJOR_NOT_FOUND,
    };
    let cause = format!(
        "the program asks for DAT {asked}, and {origin} is for DAT {offered}; \
         name libdaplrs.so.2 there, which serves 1.2 and 2.0"
    );
    Refusal::not_found(subtype, cause)
}

/// Intel MPI gives up on a name that is not listed, and does not say why.
pub fn explain_unlisted_adapter(api: Api) {
    let catalog = announced_catalog();
    let is_defined = |name: &String| catalog.entries.iter().any(|entry| entry.name == *name);
    if let Some(Naming { variable, name }) = naming::obeyed_by_intel_mpi()
        && !is_defined(&name)
        && substitute::serving(&name) == name
    {
        unknown_name(catalog, api, &name).report(&format!("Intel MPI's {variable} "), &name, false);
    }
}

/// OFA's providers return a bare status on a host with no device.
pub fn explain_foreign_failure(name: &str) {
    let is_ofas = super::find(name).is_some_and(|entry| entry.adapter().is_some());
    if is_ofas && !crate::host::has_rdma_device() {
        log::error!(target: REGISTRY, "dat_ia_open({name}): {NO_DEVICE}; {}", remedy_for_absent(name));
    }
}

fn unknown_name(catalog: &Catalog, api: Api, name: &str) -> Refusal {
    let disabled = catalog
        .disabled
        .iter()
        .find(|(disabled, _)| disabled == name);
    let cause = match disabled {
        Some((_, origin)) => format!(
            "{origin} is a nondefault or kernel line; make it u{} and default",
            Version::from(api)
        ),
        None if naming::variable_with(name).is_some() && substitute::is_absent(name) => {
            format!(
                "its device is not on this host; {}",
                remedy_for_absent(name)
            )
        }
        None => format!(
            "no adapter has this name; use one of {}",
            present_names(catalog, api)
        ),
    };
    Refusal::not_found(DAT_NAME_NOT_REGISTERED, cause)
}

/// The built-in adapters come last, so it is the end of a long list that is kept.
fn present_names(catalog: &Catalog, api: Api) -> String {
    let listed = catalog.listed(api).into_iter().map(|(entry, _)| entry);
    let present = listed.filter(|entry| !entry.is_for_other_hardware());
    let mut names: Vec<_> = present.map(|entry| entry.name.as_str()).collect();
    names.dedup();
    match names.len().saturating_sub(MAX_SUGGESTED_NAMES) {
        0 => names.join(", "),
        more => format!(
            "{} and {more} more that `dapl info` lists",
            names[more..].join(", ")
        ),
    }
}
