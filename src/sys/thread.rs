//! Telling threads apart, seeing whether one runs, and starting one that never takes the program's signals.

use nix::sys::signal::{SigSet, SigmaskHow};
use std::{
    io,
    os::unix::thread::JoinHandleExt,
    thread,
    time::{Duration, Instant},
};

const STACK: usize = 2 << 20;

pub fn spawn_without_signals(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<thread::JoinHandle<()>> {
    // With no memory for its own start, glibc or Rust would end the process.
    super::heap::ensure_room(STACK + (1 << 20))?;
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let builder = thread::Builder::new().name(name.to_owned());
    let thread = builder.stack_size(STACK).spawn(|| {
        ask_for_short_slices();
        body();
    });
    let _ = before.thread_set_mask();
    thread
}

/// A number that no other live thread has: the address of its control block.
#[inline(always)]
pub fn this_thread() -> usize {
    let block: usize;
    // SAFETY: the ABI keeps that address there, and `pthread_self` has no preconditions.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => {
                std::arch::asm!("mov {}, fs:0", out(reg) block, options(nostack, pure, readonly, preserves_flags));
            }
            _ => { block = libc::pthread_self() as usize; }
        }
    }
    block
}

/// Unlike `thread::current`, this leaves nothing allocated on the program's threads.
pub fn is_current_thread(thread: &thread::JoinHandle<()>) -> bool {
    // SAFETY: `pthread_self` has no preconditions.
    thread.as_pthread_t() == unsafe { libc::pthread_self() }
}

/// From Linux 6.12, a waking thread with a short slice preempts one that spins. It gets no more
/// of the processor for that, and needs no privilege. Older kernels ignore the request.
fn ask_for_short_slices() {
    const NANOSECONDS: u64 = 100_000;
    // SAFETY: a zeroed `sched_attr` is valid, and the kernel uses no more than its size.
    unsafe {
        let mut settings: libc::sched_attr = std::mem::zeroed();
        let size = size_of_val(&settings);
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, size, 0) == 0;
        if is_known && settings.sched_policy == libc::SCHED_OTHER as u32 {
            settings.sched_runtime = NANOSECONDS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0);
        }
    }
}

/// Measures how much of the time a thread of this process has had a processor.
pub struct RunTime {
    clock: libc::clockid_t,
    since: (Instant, Duration),
}

impl RunTime {
    /// For the thread with that id, from now on. `None` if it has ended.
    pub fn of(thread: i32) -> Option<Self> {
        // The kernel's name for the scheduler's clock of one thread.
        let clock = !thread << 3 | 6;
        let since = (Instant::now(), read(clock)?);
        Some(Self { clock, since })
    }

    pub fn share(&self) -> Option<f32> {
        let ran = read(self.clock)?.saturating_sub(self.since.1);
        Some(ran.div_duration_f32(self.since.0.elapsed()))
    }
}

fn read(clock: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: it stores one `timespec`.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
