//! Descriptors that a forked child must not keep.
//!
//! A child that held its parent's sockets would keep ports bound and hide the parent's death
//! from its peers. Close-on-exec does not help a child that never calls `exec`.

use super::NoCancel;
use std::{
    mem::ManuallyDrop,
    ops::Deref,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

/// One bit for each descriptor below the kernel's default ceiling.
static OURS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];
static WORDS_USED: AtomicUsize = AtomicUsize::new(0);

/// A descriptor that `close_inherited` closes. A child must never use or drop it. Dropping it is
/// no cancellation point.
pub struct Private<T: AsFd>(ManuallyDrop<T>);

fn position(fd: BorrowedFd) -> (usize, u64) {
    let fd = fd.as_raw_fd() as usize;
    (fd / 64, 1 << (fd % 64))
}

impl<T: AsFd> Private<T> {
    pub fn new(descriptor: T) -> Self {
        let (index, bit) = position(descriptor.as_fd());
        if let Some(word) = OURS.get(index) {
            WORDS_USED.fetch_max(index + 1, Relaxed);
            word.fetch_or(bit, Relaxed);
        }
        Self(ManuallyDrop::new(descriptor))
    }
}

impl<T: AsFd> Drop for Private<T> {
    fn drop(&mut self) {
        let (index, bit) = position(self.0.as_fd());
        if let Some(word) = OURS.get(index) {
            word.fetch_and(!bit, Relaxed);
        }
        let _no_cancel = NoCancel::begin();
        // SAFETY: this is its last use.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

impl<T: AsFd> Deref for Private<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsFd> AsFd for Private<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Closes every `Private` descriptor.
///
/// # Safety
/// Only for a child straight after `fork`, which will never reach the owners again.
pub unsafe fn close_inherited() {
    let _no_cancel = NoCancel::begin();
    for (index, word) in OURS[..WORDS_USED.load(Relaxed)].iter().enumerate() {
        let bits = word.swap(0, Relaxed);
        for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
            // SAFETY: the caller promises that the owner is out of reach.
            unsafe { libc::close((index * 64 + bit) as i32) };
        }
    }
}
