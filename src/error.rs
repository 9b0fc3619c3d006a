//! Why a call failed, kept until `entry` turns it into a `DAT_RETURN` and a message.

use crate::abi::*;
use std::{fmt, io, num::NonZeroU32};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A DAT status, and the cause where the status alone would not explain it.
#[derive(Debug)]
pub struct Error {
    status: NonZeroU32,
    // One word, so that a `Result<()>` returns in registers.
    #[allow(clippy::box_collection)]
    cause: Option<Box<String>>,
}

impl Error {
    #[inline]
    pub const fn new(kind: DAT_RETURN_TYPE, subtype: DAT_RETURN_SUBTYPE) -> Self {
        Self::unclassed(DAT_CLASS_ERROR | kind | subtype)
    }

    #[inline]
    pub const fn of(kind: DAT_RETURN_TYPE) -> Self {
        Self::new(kind, DAT_NO_SUBTYPE)
    }

    /// A status without `DAT_CLASS_ERROR`, for the few that programs compare unmasked.
    #[inline]
    pub const fn unclassed(kind: DAT_RETURN_TYPE) -> Self {
        let status = match NonZeroU32::new(kind) {
            Some(status) => status,
            None => NonZeroU32::MAX,
        };
        Self {
            status,
            cause: None,
        }
    }

    #[inline]
    pub const fn bad_handle(subtype: DAT_RETURN_SUBTYPE) -> Self {
        Self::new(DAT_INVALID_HANDLE, subtype)
    }

    /// The argument at `position`, counted from 1, is not valid.
    #[inline]
    pub const fn bad_argument(position: u32) -> Self {
        if position <= 10 {
            Self::new(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1 + position - 1)
        } else {
            Self::of(DAT_INVALID_PARAMETER)
        }
    }

    #[inline]
    pub const fn bad_state(subtype: DAT_RETURN_SUBTYPE) -> Self {
        Self::new(DAT_INVALID_STATE, subtype)
    }

    #[inline]
    pub const fn exhausted(resource: DAT_RETURN_SUBTYPE) -> Self {
        Self::new(DAT_INSUFFICIENT_RESOURCES, resource)
    }

    /// The device cannot do what was asked.
    pub fn unsupported(cause: impl fmt::Display) -> Self {
        Self::of(DAT_MODEL_NOT_SUPPORTED).because(cause)
    }

    /// The adapter cannot be opened. Programs that walk the list go on to the next.
    pub fn unusable(cause: impl fmt::Display) -> Self {
        Self::new(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED).because(cause)
    }

    /// A system call failed while we tried to `action`.
    #[cold]
    pub fn system(action: &str, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let (status, remedy) = match error.raw_os_error().unwrap_or(0) {
            libc::EMFILE | libc::ENFILE => (
                Self::exhausted(DAT_RESOURCE_DEVICE),
                "; raise the limit on open files (ulimit -n)",
            ),
            libc::ENOMEM | libc::ENOBUFS | libc::ENOSPC | libc::EAGAIN => (
                Self::exhausted(DAT_RESOURCE_MEMORY),
                "; free memory, or raise the process's limits (ulimit -a)",
            ),
            libc::EFBIG => (
                Self::exhausted(DAT_RESOURCE_MEMORY),
                "; raise the limit on file size (ulimit -f)",
            ),
            libc::EINVAL => (Self::of(DAT_INVALID_PARAMETER), ""),
            libc::EACCES | libc::EPERM => (Self::of(DAT_PRIVILEGES_VIOLATION), ""),
            libc::EOPNOTSUPP => (Self::of(DAT_MODEL_NOT_SUPPORTED), ""),
            libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL => (Self::of(DAT_INVALID_ADDRESS), ""),
            _ => (Self::of(DAT_INTERNAL_ERROR), ""),
        };
        status.because(format_args!("cannot {action}: {error}{remedy}"))
    }

    /// What `system` would say, for a failure that no call returns.
    pub fn system_cause(action: &str, error: io::Error) -> String {
        *Self::system(action, error).cause.unwrap_or_default()
    }

    /// Binding or listening on `address` failed. A taken port is routine, so it has no cause.
    pub fn listening(address: std::net::SocketAddr, error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EADDRINUSE | libc::EBUSY) => Self::of(DAT_CONN_QUAL_IN_USE),
            // Programs step to the next qualifier on this status, as they should here.
            Some(libc::EACCES) => Self::of(DAT_CONN_QUAL_IN_USE)
                .because("ports under 1024 need privileges; use a higher connection qualifier"),
            _ => Self::system(&format!("listen on {address}"), error),
        }
    }

    /// Adds the text of the message, as "cause; remedy".
    #[cold]
    pub fn because(mut self, cause: impl fmt::Display) -> Self {
        self.cause = Some(Box::new(cause.to_string()));
        self
    }

    #[inline]
    pub fn status(&self) -> DAT_RETURN {
        self.status.get()
    }

    pub fn kind(&self) -> DAT_RETURN_TYPE {
        self.status() & DAT_TYPE_MASK
    }

    pub fn cause(&self) -> Option<&str> {
        self.cause.as_deref().map(String::as_str)
    }
}

/// `Err(error)` unless `condition` holds.
#[inline(always)]
pub fn ensure(condition: bool, error: impl FnOnce() -> Error) -> Result<()> {
    if condition {
        Ok(())
    } else {
        std::hint::cold_path();
        Err(error())
    }
}
