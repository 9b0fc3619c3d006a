//! Ownership of rdma-core's objects: each keeps alive what it was made from.

use crate::sys::{NoCancel, Private};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use std::{
    ffi::c_int,
    io,
    mem::MaybeUninit,
    ops::Deref,
    os::fd::{BorrowedFd, RawFd},
    ptr::NonNull,
    sync::Arc,
};

/// An object that its children keep alive.
pub type Shared<T> = Arc<Owned<T>>;
pub type Parent = Arc<dyn Send + Sync>;
type Release<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// One of rdma-core's objects, destroyed on drop and before its parents.
pub struct Owned<T> {
    raw: NonNull<T>,
    release: Release<T>,
    descriptors: Vec<Private<BorrowedFd<'static>>>,
    _parents: Vec<Parent>,
}

// SAFETY: rdma-core's objects belong to no thread, and its calls do their own locking.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a constructor has just returned. Null becomes the error in `errno`.
    ///
    /// # Safety
    /// `raw` is null, or a new object that `release` destroys and that needs only `parents`.
    pub unsafe fn adopt(
        raw: *mut T,
        release: Release<T>,
        parents: Vec<Parent>,
    ) -> io::Result<Self> {
        Ok(Self {
            raw: NonNull::new(raw).ok_or_else(io::Error::last_os_error)?,
            release,
            descriptors: Vec::new(),
            _parents: parents,
        })
    }

    /// Destroys it now. If that is refused, it comes back.
    pub fn destroy(mut self) -> Result<(), (Self, io::Error)> {
        extern "C" fn nothing<T>(_: *mut T) -> c_int {
            0
        }
        // SAFETY: as for `drop`, which then releases nothing.
        match check(unsafe { (self.release)(self.raw()) }) {
            Ok(()) => self.release = nothing,
            Err(error) => return Err((self, error)),
        }
        Ok(())
    }

    #[inline]
    pub fn raw(&self) -> *mut T {
        self.raw.as_ptr()
    }

    /// Makes a descriptor of the object non-blocking, and keeps it from forked children.
    ///
    /// # Safety
    /// `fd` stays open until the object is destroyed.
    pub unsafe fn guard_descriptor(&mut self, fd: RawFd) -> io::Result<()> {
        // SAFETY: the borrow is dropped before the object, as the caller requires.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        self.descriptors.push(Private::new(fd));
        Ok(fcntl_setfl(fd, fcntl_getfl(fd)? | OFlags::NONBLOCK)?)
    }

    /// The first one given to `guard_descriptor`.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        *self.descriptors[0]
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the object is alive, and we only read fields, between calls into the library.
        unsafe { self.raw.as_ref() }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        let _no_cancel = NoCancel::begin();
        self.descriptors.clear();
        // SAFETY: the object is ours alone, its children are gone, and every event is
        // acknowledged as soon as it is read.
        if let Err(error) = check(unsafe { (self.release)(self.raw()) }) {
            log::debug!(target: "util", "destroying {}: {error}", std::any::type_name::<T>());
        }
    }
}

/// Reads a call's status. Drivers return an `errno` of either sign, or -1 with `errno` set.
pub fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(status.saturating_abs())),
    }
}

/// An attribute structure with nothing set.
///
/// # Safety
/// `T` is a C structure of integers and pointers.
pub unsafe fn blank<T>() -> T {
    // SAFETY: all zeroes is a value of such a structure.
    unsafe { MaybeUninit::zeroed().assume_init() }
}

/// A copy of an owned object's address, for the fast path. Its holder sees to the lifetime.
pub struct Borrowed<T>(pub *mut T);

// SAFETY: as for `Owned`.
unsafe impl<T> Send for Borrowed<T> {}

impl<T> Clone for Borrowed<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Borrowed<T> {}
