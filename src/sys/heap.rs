//! The library's own heap.
//!
//! MPI libraries replace `malloc`, `free` and `munmap` with versions that call DAT, so we call none
//! of them. And Rust aborts when a small allocation fails, so a spare block stands behind those,
//! while calls that would keep more memory ask `ensure_room` first.

use dlmalloc::Dlmalloc;
use rustix::mm::{self, MapFlags, ProtFlags};
use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::UnsafeCell,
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
    let _alone = heap();
    if SPARE.load(Relaxed).is_null() {
        SPARE.store(map(SPARE_SIZE)?, Relaxed);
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

/// The heap's lock, from before a fork until after it.
struct Forking(UnsafeCell<Option<MutexGuard<'static, Heap>>>);

// SAFETY: only the thread that holds the lock touches it.
unsafe impl Sync for Forking {}

static FORKING: Forking = Forking(UnsafeCell::new(None));

extern "C" fn before_fork() {
    let lock = heap();
    // SAFETY: this thread holds the lock.
    unsafe { *FORKING.0.get() = Some(lock) };
}

extern "C" fn after_fork() {
    // SAFETY: this thread holds the lock, until the guard has been taken out.
    drop(unsafe { (*FORKING.0.get()).take() });
}

const UNDECIDED: u8 = 0;
const OURS: u8 = 1;
const MALLOC: u8 = 2;
static CHOICE: AtomicU8 = AtomicU8::new(UNDECIDED);

/// Tools such as Valgrind see only `malloc`.
#[inline]
fn uses_malloc() -> bool {
    if CHOICE.load(Relaxed) == UNDECIDED {
        choose();
    }
    CHOICE.load(Relaxed) == MALLOC
}

#[cold]
fn choose() {
    // SAFETY: the name is a C string, and so is a value. Reading it must not allocate.
    let wants_malloc = unsafe {
        let value = libc::getenv(c"DAPL_SYSTEM_MALLOC".as_ptr());
        !value.is_null() && CStr::from_ptr(value) == c"1"
    };
    let choice = if wants_malloc { MALLOC } else { OURS };
    if CHOICE.compare_exchange(UNDECIDED, choice, Relaxed, Relaxed) == Ok(UNDECIDED) {
        // SAFETY: the handlers only take and release the lock, and the library is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork)) };
    }
}

struct Allocator;

// SAFETY: the choice never changes, and each call is passed on with the caller's promises.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        unsafe {
            match uses_malloc() {
                true => System.alloc(layout),
                false => heap().malloc(layout.size(), layout.align()),
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe {
            match uses_malloc() {
                true => System.dealloc(block, layout),
                false => {
                    if layout.size() >= RETURNED_FROM {
                        return_pages(block, layout.size());
                    }
                    heap().free(block, layout.size(), layout.align())
                }
            }
        }
    }
}
