//! Makes a C function of a safe entry point: converts arguments, stops panics, reports errors.

use super::argument::Argument;
use crate::{
    abi::*,
    adapter::Api,
    error::{Error, Result},
    objects,
    status_names::status_names,
    sys::{NoCancel, daplrs_defer_cancel, daplrs_restore_cancel},
};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Which function of which API an entry point stands for.
pub trait Call {
    const NAME: &'static str;
    const API: Api;
    const PACE: Pace;
}

/// How an entry point keeps `pthread_cancel` from ending its thread in the middle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// It cannot afford to, so whatever it calls that could be a cancellation point does.
    Quick,
    /// The same, but it first defers an asynchronous cancel, which then acts only in its sleep.
    Waits,
    /// It puts off any cancel until it returns.
    Slow,
}

pub trait EntryPoint<Arguments> {
    type Pointer;

    /// Tracing is a table of its own, so that it costs nothing when it is off.
    fn for_c<C: Call>(self, traced: bool) -> Self::Pointer;
}

macro_rules! entry_points_of {
    ($($value:ident: $argument:ident),+) => {
        impl<F, R: Reply, $($argument: Argument),+> EntryPoint<($($argument,)+)> for F
        where
            F: Fn($($argument),+) -> R + Copy,
        {
            type Pointer = unsafe extern "C" fn($($argument::C),+) -> DAT_RETURN;

            fn for_c<Named: Call>(self, traced: bool) -> Self::Pointer {
                #[inline(never)]
                unsafe extern "C" fn plain<Named: Call, F, R: Reply, $($argument: Argument),+>(
                    $($value: $argument::C),+
                ) -> DAT_RETURN
                where
                    F: Fn($($argument),+) -> R + Copy,
                {
                    const { assert!(size_of::<F>() == 0) };
                    // SAFETY: `F` has no bytes and is `Copy`, and `for_c` was given one. The
                    // arguments come straight from C.
                    let body = || unsafe { std::mem::zeroed::<F>()($($argument::from_c($value)),+) };
                    let _no_cancel = (Named::PACE == Pace::Slow).then(NoCancel::begin);
                    status_of(Named::NAME, Named::API, body)
                }

                #[inline(never)]
                unsafe extern "C" fn with_trace<Named: Call, F, R: Reply, $($argument: Argument),+>(
                    $($value: $argument::C),+
                ) -> DAT_RETURN
                where
                    F: Fn($($argument),+) -> R + Copy,
                {
                    // SAFETY: the arguments come straight from C.
                    let status = unsafe { plain::<Named, F, R, $($argument),+>($($value),+) };
                    trace(Named::NAME, Named::API, status);
                    status
                }

                /// It has nothing to drop or catch, so a cancel may unwind it at any instruction.
                unsafe extern "C" fn deferring<Named: Call, const TRACED: bool, F, R: Reply, $($argument: Argument),+>(
                    $($value: $argument::C),+
                ) -> DAT_RETURN
                where
                    F: Fn($($argument),+) -> R + Copy,
                {
                    // SAFETY: as just said, and the arguments come straight from C.
                    unsafe {
                        let before = daplrs_defer_cancel();
                        let status = match TRACED {
                            false => plain::<Named, F, R, $($argument),+>($($value),+),
                            true => with_trace::<Named, F, R, $($argument),+>($($value),+),
                        };
                        daplrs_restore_cancel(before);
                        status
                    }
                }

                match (Named::PACE, traced) {
                    (Pace::Quick, false) => plain::<Named, F, R, $($argument),+>,
                    (Pace::Quick, true) => with_trace::<Named, F, R, $($argument),+>,
                    (_, false) => deferring::<Named, false, F, R, $($argument),+>,
                    (_, true) => deferring::<Named, true, F, R, $($argument),+>,
                }
            }
        }
    };
}

macro_rules! for_every_arity {
    ($value:ident: $argument:ident $(, $values:ident: $arguments:ident)*) => {
        entry_points_of!($value: $argument $(, $values: $arguments)*);
        for_every_arity!($($values: $arguments),*);
    };
    () => {};
}

for_every_arity!(a: A, b: B, c: C, d: D, e: E, g: G, h: H, i: I, j: J, k: K, l: L, m: M);

/// Runs the body of the function `name`, in which nothing is then a cancellation point.
#[inline(always)]
pub fn run_call(name: &'static str, api: Api, body: impl FnOnce() -> Result<()>) -> DAT_RETURN {
    let _no_cancel = NoCancel::begin();
    status_of(name, api, body)
}

#[inline(always)]
fn status_of<R: Reply>(name: &'static str, api: Api, body: impl FnOnce() -> R) -> DAT_RETURN {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(reply) => reply.status(name, api),
        Err(_) => report(name, api, bug()),
    }
}

/// What an entry point returns.
pub trait Reply {
    fn status(self, name: &'static str, api: Api) -> DAT_RETURN;
}

impl Reply for Result<()> {
    /// The one place where an error becomes a status.
    #[inline(always)]
    fn status(self, name: &'static str, api: Api) -> DAT_RETURN {
        match self {
            Ok(()) => DAT_SUCCESS,
            // The same number in both APIs, and the usual result of a poll.
            Err(error) if error.status() & !DAT_CLASS_ERROR == DAT_QUEUE_EMPTY => error.status(),
            Err(error) => report(name, api, error),
        }
    }
}

/// The data path works its status out on each branch, so that the common one tests nothing twice.
impl Reply for DAT_RETURN {
    #[inline(always)]
    fn status(self, _: &'static str, _: Api) -> DAT_RETURN {
        self
    }
}

/// The status of a branch of the data path.
#[inline(always)]
pub fn answer<C: Call>(outcome: Result<()>) -> DAT_RETURN {
    outcome.status(C::NAME, C::API)
}

#[cold]
fn bug() -> Error {
    objects::fail_poisoned_ias();
    Error::of(DAT_INTERNAL_ERROR).because("the library has a bug; please report the line above")
}

#[cold]
#[inline(never)]
fn report(name: &str, api: Api, error: Error) -> DAT_RETURN {
    let status = match api {
        Api::Dat1 => v1::status_from_v2(error.status()),
        Api::Dat2 => error.status(),
    };
    let misuse = match error.kind() {
        DAT_INVALID_HANDLE => Some("a handle is null, freed or of the wrong kind"),
        DAT_INVALID_PARAMETER => Some("an argument is out of range"),
        DAT_LENGTH_ERROR => Some("a length is out of range"),
        DAT_PRIVILEGES_VIOLATION | DAT_PROTECTION_VIOLATION => {
            Some("the memory may not be used so")
        }
        // The rest are answers that correct programs expect, such as a full queue or a timeout.
        _ => None,
    };
    match (error.cause(), misuse) {
        (Some(""), _) | (None, None) => {}
        (Some(cause), _) => log::error!("{name}: {cause}"),
        (None, Some(misuse)) => log::error!(
            "{name}: {misuse} ({}); correct the call",
            describe(api, status)
        ),
    }
    status
}

fn describe(api: Api, status: DAT_RETURN) -> String {
    let (kind, subtype) = status_names(api, status);
    let names = [kind, subtype].map(|name| name.unwrap_or_default().to_string_lossy());
    names.join(" ").trim_end().to_owned()
}

fn trace(name: &str, api: Api, status: DAT_RETURN) {
    // Empty polls would drown everything else.
    if status & DAT_TYPE_MASK != DAT_QUEUE_EMPTY {
        log::debug!(target: "api", "{name}: {}", describe(api, status));
    }
}
