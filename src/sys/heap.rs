//! The library's own heap.
//!
//! MPI libraries replace `malloc`, `free` and `munmap` with versions that call DAT, so we call none
//! of them. And Rust aborts when a small allocation fails, so a spare block stands behind those,
//! while calls that would keep more memory ask `ensure_room` first.

use dlmalloc::Dlmalloc;
use rustix::mm::{self, MapFlags, ProtFlags};
use std::{
    alloc::{GlobalAlloc, Layout, System},
    ffi::CStr,
    io,
    mem::MaybeUninit,
    ptr::null_mut,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicPtr, AtomicU8, Ordering::*},
    },
};

const SPARE_SIZE: usize = 4 << 20;
/// The spare block can stand behind many allocations of this size.
const SMALL: usize = SPARE_SIZE / 16;
/// The pages of a freed block of this size stop being resident.
const RETURNED_FROM: usize = 32 << 10;
/// dlmalloc's flag for memory that it must keep.
const KEPT: u32 = 1;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;
static HEAP: Mutex<Heap> = Mutex::new({
    let mut heap = Dlmalloc::new_with_allocator(Pages);
    assert!(heap.set_granularity(SPARE_SIZE / 4));
    heap
});
/// Null while it is in use. The first is part of the library, so that it cannot be refused.
static SPARE: AtomicPtr<u8> = AtomicPtr::new((&raw mut FIRST_SPARE).cast());
static mut FIRST_SPARE: MaybeUninit<[u128; SPARE_SIZE / 16]> = MaybeUninit::uninit();

type Heap = Dlmalloc<Pages>;

fn heap() -> MutexGuard<'static, Heap> {
    HEAP.lock().unwrap_or_else(PoisonError::into_inner)
}

fn map(size: usize) -> io::Result<*mut u8> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
    Ok(unsafe { mm::mmap_anonymous(null_mut(), size, access, MapFlags::PRIVATE) }?.cast())
}

/// # Safety
/// The range came from `map`, and is no longer used.
unsafe fn unmap(start: *mut u8, size: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe { mm::munmap(start.cast(), size) }.is_ok()
}

/// # Safety
/// The block is ours, and what it holds is no longer needed.
unsafe fn return_pages(block: *mut u8, size: usize) {
    let page = rustix::param::page_size();
    let skipped = block.align_offset(page);
    let (start, size) = (
        block.wrapping_add(skipped),
        size.saturating_sub(skipped) / page * page,
    );
    // SAFETY: the pages are wholly inside the block.
    let _ = unsafe { mm::madvise(start.cast(), size, mm::Advice::LinuxDontNeed) };
}

/// Fails unless the process's limits leave room for `bytes` more, and for the spare block.
#[inline]
pub fn ensure_room(bytes: usize) -> io::Result<()> {
    match bytes <= SMALL && !SPARE.load(Relaxed).is_null() {
        true => Ok(()),
        false => look_for_room(bytes),
    }
}

#[cold]
fn look_for_room(bytes: usize) -> io::Result<()> {
    if SPARE.load(Relaxed).is_null() {
        let spare = map(SPARE_SIZE)?;
        if SPARE
            .compare_exchange(null_mut(), spare, Relaxed, Relaxed)
            .is_err()
        {
            // SAFETY: it has just been mapped, and another thread's has taken its place.
            unsafe { unmap(spare, SPARE_SIZE) };
        }
    }
    if bytes > SMALL {
        // SAFETY: it has just been mapped.
        unsafe { unmap(map(bytes)?, bytes) };
    }
    Ok(())
}

/// Pages straight from the kernel.
struct Pages;

// SAFETY: each block is new memory of at least the size asked, and only whole pages are unmapped.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        match map(size) {
            Ok(start) => (start, size, 0),
            Err(_) if size <= SPARE_SIZE => (SPARE.swap(null_mut(), Relaxed), SPARE_SIZE, KEPT),
            Err(_) => (null_mut(), 0, 0),
        }
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, start: *mut u8, size: usize, kept: usize) -> bool {
        self.free(start.wrapping_add(kept), size - kept)
    }

    fn free(&self, start: *mut u8, size: usize) -> bool {
        // SAFETY: dlmalloc gives back only what it no longer uses, and nothing that is `KEPT`.
        unsafe { unmap(start, size) }
    }

    fn can_release_part(&self, _: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        rustix::param::page_size()
    }
}

const UNDECIDED: u8 = 0;
const OURS: u8 = 1;
/// Tools such as Valgrind see only `malloc`.
const MALLOC: u8 = 2;
/// We were forked while another thread was in the heap. Blocks come from `malloc`, and as they
/// cannot be told from older ones, none is freed.
const ORPHANED: u8 = 3;
static SOURCE: AtomicU8 = AtomicU8::new(UNDECIDED);

/// Locking the heap across a fork could deadlock with a `free` that holds its own lock and calls DAT.
extern "C" fn in_child() {
    if HEAP.try_lock().is_err() {
        SOURCE.store(ORPHANED, Relaxed);
    }
}

#[inline]
fn source() -> u8 {
    if SOURCE.load(Relaxed) == UNDECIDED {
        choose();
    }
    SOURCE.load(Relaxed)
}

#[cold]
fn choose() {
    // SAFETY: the name is a C string, and so is a value. Reading it must not allocate.
    let wants_malloc = unsafe {
        let value = libc::getenv(c"DAPL_SYSTEM_MALLOC".as_ptr());
        !value.is_null() && CStr::from_ptr(value) == c"1"
    };
    let choice = if wants_malloc { MALLOC } else { OURS };
    if SOURCE.compare_exchange(UNDECIDED, choice, Relaxed, Relaxed) == Ok(UNDECIDED) {
        // SAFETY: the handler only looks at the lock, and the library is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

struct Allocator;

// SAFETY: a block is freed only to the source that it came from, with the caller's promises.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        unsafe {
            match source() {
                OURS => heap().malloc(layout.size(), layout.align()),
                _ => System.alloc(layout),
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe {
            match source() {
                MALLOC => System.dealloc(block, layout),
                ORPHANED => {}
                _ => {
                    if layout.size() >= RETURNED_FROM {
                        return_pages(block, layout.size());
                    }
                    heap().free(block, layout.size(), layout.align())
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_child_that_was_forked_in_the_middle_of_an_allocation_can_allocate() {
        let (older, mut status) = (vec![1_u8; 100], -1);
        let held = super::heap();
        // SAFETY: the child only allocates and exits, and the status is one `int`.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(20);
                let newer = std::hint::black_box(older.repeat(2));
                drop(older);
                libc::_exit((newer != [1; 200]).into());
            }
            drop(held);
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 0);
    }
}
