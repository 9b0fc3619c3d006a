//! A lock-free queue of records between two processes, counted in cache lines.
//!
//! A record starts with a stamp, which is stored last: the reader watches the very line that the
//! message is in. The stamp is the record's position plus a random salt, so what an earlier lap
//! left there cannot pass for it. A record never wraps: it may run past the last line, into slack.

use super::primitives::{AtomicU64, Ordering, fence};

/// In place of a record's lines, it takes the cursor to the start of the ring.
pub const REST_OF_LAP: usize = usize::MAX / 2;

/// What the writer and the reader share, besides the lines. Valid when zeroed.
#[repr(C)]
#[derive(Default)]
pub struct ReadPosition {
    /// The reader's position.
    taken: Apart<AtomicU64>,
    /// The position at which the writer wants to be told, or 0.
    awaited: Apart<AtomicU64>,
}

/// On cache lines of its own.
#[repr(C, align(128))]
#[derive(Default)]
pub struct Apart<T>(pub T);

#[derive(Clone, Copy)]
struct Cursor {
    position: u64,
    line: usize,
    salt: u64,
    /// Of the whole ring.
    lines: usize,
}

impl Cursor {
    fn new(salt: u64, lines: usize) -> Self {
        // Never 0, which is what a new ring holds.
        Self {
            position: 0,
            line: 0,
            salt: salt >> 2 | 1 << 63,
            lines,
        }
    }

    #[inline]
    fn stamp(&self) -> u64 {
        self.salt + self.position
    }

    #[inline]
    fn after(self, lines: usize) -> Self {
        let (step, line) = match self.line + lines {
            line if line < self.lines => (lines, line),
            _ => {
                std::hint::cold_path();
                (self.lines - self.line, 0)
            }
        };
        Self {
            position: self.position + step as u64,
            line,
            ..self
        }
    }
}

pub struct Writer {
    cursor: Cursor,
    /// `ReadPosition::taken` as last seen. Looking costs a cache miss.
    taken: u64,
    is_full: bool,
}

impl Writer {
    pub fn new(salt: u64, lines: usize) -> Self {
        Self {
            cursor: Cursor::new(salt, lines),
            taken: 0,
            is_full: false,
        }
    }

    /// Where the next record starts.
    #[inline(always)]
    pub fn line(&self) -> usize {
        self.cursor.line
    }

    /// Whether the latest record found no room.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// The reader has taken everything so far once it has passed this.
    #[inline(always)]
    pub fn mark(&self) -> u64 {
        self.cursor.position
    }

    #[inline(always)]
    pub fn has_passed(&mut self, mark: u64, progress: &ReadPosition) -> bool {
        if self.taken < mark {
            self.taken = progress.taken.0.load(Ordering::Acquire);
        }
        self.taken >= mark
    }

    /// As `has_passed`, but after `false` the reader tells us. It does so at that mark or before if
    /// it releases the record there as marked, and otherwise within a stride of it.
    #[inline(always)]
    pub fn await_mark(&mut self, mark: u64, progress: &ReadPosition) -> bool {
        self.taken >= mark || self.ask_to_be_told(mark, progress)
    }

    #[inline(never)]
    fn ask_to_be_told(&mut self, mark: u64, progress: &ReadPosition) -> bool {
        // While an answer is due we keep off the reader's line, which it writes for every record.
        if (1..=mark).contains(&progress.awaited.0.load(Ordering::Acquire)) {
            return false;
        }
        self.has_passed(mark, progress) || {
            progress.awaited.0.swap(mark, Ordering::AcqRel);
            fence(Ordering::SeqCst);
            self.has_passed(mark, progress)
        }
    }

    /// As `await_mark`, for room for a record of `lines`. Once full, the ring must half empty, so
    /// that a stream is not paced record by record.
    #[inline(always)]
    pub fn await_room(&mut self, lines: usize, progress: &ReadPosition) -> bool {
        // A record that runs into the slack needs fewer, which only the long way works out.
        let end = self.taken.wrapping_add(self.cursor.lines as u64);
        let has_room = self.cursor.position + lines as u64 <= end;
        has_room && !self.is_full || self.look_for_room(lines, progress)
    }

    #[inline(never)]
    fn look_for_room(&mut self, lines: usize, progress: &ReadPosition) -> bool {
        let all = self.cursor.lines as u64;
        let needed = self.cursor.after(lines).position.saturating_sub(all);
        if self.is_full || !self.has_passed(needed, progress) {
            let half_empty = self.cursor.position.saturating_sub(all / 2);
            self.is_full = !self.await_mark(needed.max(half_empty), progress);
        }
        !self.is_full
    }

    /// Hands over the record at `line`, whose first word is `stamp`.
    #[inline(always)]
    pub fn publish(&mut self, stamp: &AtomicU64, lines: usize) {
        stamp.store(self.cursor.stamp(), Ordering::Release);
        debug_assert!(self.cursor.position < self.taken.saturating_add(self.cursor.lines as u64));
        self.cursor = self.cursor.after(lines);
    }
}

pub struct Reader {
    cursor: Cursor,
    stride: u64,
}

impl Reader {
    pub fn new(salt: u64, lines: usize) -> Self {
        Self {
            cursor: Cursor::new(salt, lines),
            stride: lines.next_power_of_two().div_ceil(8) as u64,
        }
    }

    #[inline(always)]
    pub fn line(&self) -> usize {
        self.cursor.line
    }

    pub fn position(&self) -> u64 {
        self.cursor.position
    }

    /// Whether a record is at `line`, whose first word is `stamp`.
    #[inline(always)]
    pub fn is_ready(&self, stamp: &AtomicU64) -> bool {
        stamp.load(Ordering::Acquire) == self.cursor.stamp()
    }

    /// Gives the record's lines back. Returns whether the writer must be told.
    ///
    /// Finding that out takes a fence, so it is done only where the writer may await this very
    /// record (`is_marked`), and once in each stride, of which it waits for several.
    #[inline(always)]
    pub fn release(&mut self, lines: usize, is_marked: bool, progress: &ReadPosition) -> bool {
        let before = self.cursor.position;
        self.cursor = self.cursor.after(lines);
        progress
            .taken
            .0
            .store(self.cursor.position, Ordering::Release);
        (is_marked || before ^ self.cursor.position >= self.stride) && self.is_awaited(progress)
    }

    #[inline(never)]
    fn is_awaited(&self, progress: &ReadPosition) -> bool {
        fence(Ordering::SeqCst);
        (1..=self.cursor.position).contains(&progress.awaited.0.load(Ordering::Relaxed))
            && progress.awaited.0.swap(0, Ordering::AcqRel) != 0
    }
}
