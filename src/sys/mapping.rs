//! Memory shared with other processes, which has no name and so cannot be left behind.

use super::{Private, seeded_random};
use rand_chacha::rand_core::RngCore;
use rustix::{
    fs::{self, FallocateFlags, MemfdFlags, Mode, OFlags, SealFlags},
    io::Errno,
    mm::{self, Advice, MapFlags, ProtFlags},
};
use std::{
    io,
    ops::RangeInclusive,
    os::fd::{AsFd, OwnedFd},
    ptr::{NonNull, null_mut},
};

/// The process's limit on the size of a file, which holds for these too.
pub fn longest_file() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    limit.map_or(usize::MAX, |limit| limit as usize)
}

/// An empty file in memory, with no name. Only from Linux 3.17 can it be sealed.
pub fn memory_file(name: &str) -> io::Result<OwnedFd> {
    match fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING) {
        Err(Errno::NOSYS) => unlinked_file(name),
        outcome => Ok(outcome?),
    }
}

fn unlinked_file(name: &str) -> io::Result<OwnedFd> {
    let path = format!("/dev/shm/{name}-{:016x}", seeded_random()?.next_u64());
    let new = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = fs::open(&path, new, Mode::RUSR | Mode::WUSR)?;
    fs::unlink(&path)?;
    Ok(file)
}

/// A zeroed file of `size` bytes that, where there are seals, nobody can shrink under a mapping.
/// Where it is in `/dev/shm`, there is room for the first `reserved`.
pub fn shared_memory(name: &str, size: usize, reserved: usize) -> io::Result<Private<OwnedFd>> {
    // The kernel would refuse it with a signal that ends the process.
    if size > longest_file() {
        return Err(Errno::FBIG.into());
    }
    let file = memory_file(name)?;
    fs::ftruncate(&file, size as u64)?;
    match fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL) {
        // The kernel has no seals, or `/dev/shm` gives none. If that is full, it
        // is better found now than by a `SIGBUS`.
        Err(Errno::INVAL | Errno::PERM) => {
            let reserved =
                fs::fallocate(&file, FallocateFlags::empty(), 0, size.min(reserved) as u64);
            if reserved == Err(Errno::NOSPC) {
                return Err(io::Error::other(
                    "/dev/shm is full; make room there, or use dapl-tcp",
                ));
            }
        }
        outcome => outcome?,
    }
    Ok(Private::new(file))
}

/// Page-aligned memory that is unmapped on drop, and absent from forked children.
pub struct Mapping {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: a mapping belongs to the process, and this type only hands out raw pointers.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps a file made by `shared_memory`, of one of `sizes`. Up to the largest of those, what
    /// follows it reads as zeros. Bytes past `writable` are read-only.
    pub fn shared(
        file: impl AsFd,
        sizes: RangeInclusive<usize>,
        writable: usize,
    ) -> io::Result<Self> {
        // Where the peer could have sealed it, it must have.
        let seals = fs::fcntl_get_seals(&file).unwrap_or(SealFlags::SEAL);
        let sealed = seals.contains(SealFlags::SHRINK) || seals == SealFlags::SEAL;
        let size = fs::fstat(&file)?.st_size as usize;
        if !sealed || !sizes.contains(&size) {
            return Err(io::Error::other(
                "the shared memory has the wrong size or seals",
            ));
        }
        let (all, read) = (*sizes.end(), ProtFlags::READ);
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { mm::mmap(null_mut(), all, read, MapFlags::SHARED, file, 0) };
        let mapping = Self::own(start?, all)?;
        let used = size.next_multiple_of(rustix::param::page_size());
        let access = mm::MprotectFlags::READ | mm::MprotectFlags::WRITE;
        // SAFETY: the ranges are inside the mapping just made.
        unsafe {
            mm::mprotect(mapping.start().cast(), writable.min(size), access)?;
            if used < all {
                let (rest, flags) = (
                    mapping.start().add(used),
                    MapFlags::PRIVATE | MapFlags::FIXED,
                );
                mm::mmap_anonymous(rest.cast(), all - used, read, flags)?;
            }
        }
        Ok(mapping.kept_from_children())
    }

    /// Zeroed memory of this process alone.
    pub fn private(size: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        Self::own(
            unsafe { mm::mmap_anonymous(null_mut(), size, access, flags)? },
            size,
        )
        .map(Self::kept_from_children)
    }

    fn own(start: *mut std::ffi::c_void, size: usize) -> io::Result<Self> {
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, size })
    }

    fn kept_from_children(self) -> Self {
        // SAFETY: the range is one whole mapping of ours, and a child never reaches its owner.
        let _ = unsafe { mm::madvise(self.start().cast(), self.size, Advice::LinuxDontFork) };
        self
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and borrows of it end with `self`.
        let _ = unsafe { mm::munmap(self.start().cast(), self.size) };
    }
}
