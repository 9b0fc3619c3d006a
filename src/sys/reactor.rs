//! What an adapter's event thread sleeps on, and who watches for data meanwhile.
//!
//! A transport has control descriptors, which only the event thread serves, and one data
//! descriptor. The event thread watches that too, except while an application thread does:
//! either asleep on it (the leader), or by polling (the event thread is then on standby).
//! All methods but `wait` and `sleep_as_leader` are called under the adapter's lock.

use super::{
    Epoll, Private, Readiness,
    cancellable::{self, Abandon},
    thread::RunTime,
};
use arrayvec::ArrayVec;
use rustix::{
    event::{EventfdFlags, eventfd},
    time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec},
};
use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

const ALARM: u64 = u64::MAX;
const DATA: u64 = u64::MAX - 1;
const NO_ALARM: u64 = u64::MAX;

/// Fewer polls than this between two checks do not count as polling.
const STANDBY_POLLS: u32 = 16;
/// A thread that has had less of a processor was not spinning on memory.
const RUNNING_SHARE: f32 = 0.25;

/// Why the event thread woke.
#[derive(Clone, Copy)]
pub enum Wakeup {
    Alarm,
    Data,
    /// The thread that polled has perhaps only slept, or waited for a processor.
    PollingStopped {
        has_run: bool,
    },
    Control(u64),
}

pub struct Reactor {
    control: Epoll,
    data: OnceLock<Private<OwnedFd>>,
    data_retired: AtomicBool,
    alarm: Private<OwnedFd>,
    /// Nanoseconds after `epoch`.
    alarm_due: AtomicU64,
    epoch: Instant,
    leader_bell: Private<OwnedFd>,
    led: AtomicBool,
    /// CNOs with a descriptor or an agent: the program may be asleep where we cannot see it.
    proxies: AtomicU32,
    standby: AtomicBool,
    polls: AtomicU32,
    /// The id of the thread whose polls began the standby.
    poller: AtomicI32,
}

impl Reactor {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let reactor = Self {
            control: Epoll::new()?,
            data: OnceLock::new(),
            data_retired: AtomicBool::new(false),
            alarm: Private::new(time::timerfd_create(TimerfdClockId::Monotonic, flags)?),
            alarm_due: AtomicU64::new(NO_ALARM),
            epoch: Instant::now(),
            leader_bell: Private::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
            led: AtomicBool::new(false),
            proxies: AtomicU32::new(0),
            standby: AtomicBool::new(false),
            polls: AtomicU32::new(0),
            poller: AtomicI32::new(0),
        };
        reactor.control.add(&reactor.alarm, ALARM, Readiness::IN)?;
        Ok(reactor)
    }

    /// The control descriptors. Tokens are their owners' own, below `u64::MAX - 1`, and one
    /// may still be reported just after its descriptor was removed.
    pub fn control(&self) -> &Epoll {
        &self.control
    }

    /// Names, once, the descriptor that is readable when `Transport::serve_data` has work.
    pub fn set_data(&self, fd: BorrowedFd) -> io::Result<()> {
        // A copy of our own, because a leader may still be asleep on it as the transport closes.
        let copy = Private::new(fd.try_clone_to_owned()?);
        self.control
            .add(self.data.get_or_init(|| copy), DATA, Readiness::IN)
    }

    /// Stops watching the data descriptor, which would otherwise be ready for ever.
    pub fn retire_data(&self) {
        self.data_retired.store(true, Relaxed);
        if let Some(data) = self.data.get() {
            self.control.remove(data);
        }
    }

    /// Makes sure of a `Wakeup::Alarm` by `due`. Each alarm clears all that were asked for.
    pub fn alarm_by(&self, due: Instant) {
        let nanoseconds = due.saturating_duration_since(self.epoch).as_nanos() as u64;
        if nanoseconds < self.alarm_due.load(Relaxed) {
            self.alarm_due.store(nanoseconds, Relaxed);
            // A zero delay would stop the timer.
            let delay = due
                .saturating_duration_since(Instant::now())
                .max(Duration::from_nanos(1));
            let timer = Itimerspec {
                it_interval: Timespec::default(),
                it_value: delay.try_into().unwrap_or_default(),
            };
            let _ = time::timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &timer);
        }
    }

    pub fn alarm_now(&self) {
        self.alarm_by(self.epoch);
    }

    pub fn clear_alarm(&self) {
        let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        self.alarm_due.store(NO_ALARM, Relaxed);
    }

    #[inline]
    pub fn count_polls(&self, count: u32) {
        self.polls
            .store(self.polls.load(Relaxed).wrapping_add(count), Relaxed);
    }

    pub fn add_proxy(&self) {
        self.proxies.fetch_add(1, Relaxed);
    }

    pub fn remove_proxy(&self) {
        self.proxies.fetch_sub(1, Relaxed);
    }

    /// Whoever sleeps needs the data descriptor to announce everything.
    pub fn allows_standby(&self) -> bool {
        !self.led.load(Relaxed) && self.proxies.load(Relaxed) == 0
    }

    pub fn set_standby(&self, standby: bool) {
        self.change_watcher(&self.standby, standby);
        if standby {
            self.poller
                .store(rustix::thread::gettid().as_raw_pid(), Relaxed);
            self.alarm_now();
        }
    }

    /// Makes the caller the leader, unless there is one.
    pub fn try_lead(&self) -> bool {
        let vacant = !self.led.load(Relaxed);
        if vacant {
            self.change_watcher(&self.led, true);
        }
        vacant
    }

    pub fn resign(&self) {
        self.change_watcher(&self.led, false);
    }

    fn change_watcher(&self, flag: &AtomicBool, value: bool) {
        let thread_watches = || !self.led.load(Relaxed) && !self.standby.load(Relaxed);
        let before = thread_watches();
        flag.store(value, Relaxed);
        if let Some(data) = self.data.get().filter(|_| thread_watches() != before) {
            let interest = if before {
                Readiness::empty()
            } else {
                Readiness::IN
            };
            let _ = self.control.modify(data, DATA, interest);
        }
    }

    pub fn wake_leader(&self) {
        let _ = rustix::io::write(&self.leader_bell, &1_u64.to_ne_bytes());
    }

    /// Sleeps until there is data or `wake_leader` is called. It may return early.
    pub fn sleep_as_leader(self: Arc<Self>, timeout: Option<Duration>, abandon: Abandon<'_>) {
        let data = self.data.get().filter(|_| !self.data_retired.load(Relaxed));
        let mut fds =
            [&self.leader_bell, data.unwrap_or(&self.leader_bell)].map(|fd| libc::pollfd {
                fd: fd.as_raw_fd(),
                events: libc::POLLIN,
                revents: 0,
            });
        let (list, mut reactor) = (cancellable::address(&raw mut fds), Some(self));
        let mut abandon = || {
            abandon();
            reactor = None;
        };
        // SAFETY: the list has two entries, and `reactor` keeps their descriptors open.
        unsafe {
            cancellable::sleep(
                |time| [libc::SYS_ppoll, list, 2, time, 0],
                timeout,
                &mut abandon,
            )
        };
        if let Some(reactor) = reactor.filter(|_| fds[0].revents != 0) {
            let _ = rustix::io::read(&reactor.leader_bell, &mut [0; 8]);
        }
    }

    /// The event thread's sleep. It never takes the lock, so standby costs a poller little.
    pub fn wait(&self, wakeups: &mut Vec<Wakeup>, check: &mut StandbyCheck) {
        let mut ready = ArrayVec::new();
        wakeups.clear();
        while wakeups.is_empty() {
            let timeout = check.time_left(self);
            self.control.wait(timeout, &mut ready);
            wakeups.extend(ready.iter().map(|&(token, _)| match token {
                ALARM => Wakeup::Alarm,
                DATA => Wakeup::Data,
                _ => Wakeup::Control(token),
            }));
            wakeups.extend(check.verdict(self.polls.load(Relaxed)));
        }
    }
}

/// On standby the event thread checks that polling goes on. A program that stops is served again
/// within two periods.
pub struct StandbyCheck {
    shortest: Duration,
    /// Since this standby began.
    passed: u32,
    /// When the period in progress began, the count of polls then, and the poller's time since.
    start: Option<(Instant, u32, Option<RunTime>)>,
}

impl StandbyCheck {
    pub fn every(shortest: Duration) -> Self {
        Self {
            shortest,
            passed: 0,
            start: None,
        }
    }

    /// Each check takes the core from the program, so a standby that has lasted gets fewer.
    fn period(&self) -> Duration {
        self.shortest * (1 + self.passed / 4).min(4)
    }

    fn time_left(&mut self, reactor: &Reactor) -> Option<Duration> {
        if !reactor.standby.load(Relaxed) {
            *self = Self::every(self.shortest);
            return None;
        }
        let period = self.period();
        let (start, ..) = self.start.get_or_insert_with(|| {
            let run_time = RunTime::of(reactor.poller.load(Relaxed));
            (Instant::now(), reactor.polls.load(Relaxed), run_time)
        });
        Some(period.saturating_sub(start.elapsed()))
    }

    fn verdict(&mut self, polls: u32) -> Option<Wakeup> {
        let period = self.period();
        let (_, before, run_time) = self
            .start
            .take_if(|(start, ..)| start.elapsed() >= period)?;
        self.passed = self.passed.saturating_add(1);
        (polls.wrapping_sub(before) < STANDBY_POLLS).then(|| {
            let share = run_time.and_then(|it| it.share());
            let has_run = share.is_none_or(|share| share >= RUNNING_SHARE);
            Wakeup::PollingStopped { has_run }
        })
    }
}
