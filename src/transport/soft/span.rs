//! Copying to and from the consumer's memory, which it may be watching as we write.

use crate::transport::MAX_SEGMENTS;
use arrayvec::ArrayVec;
use std::{
    ptr,
    sync::atomic::{AtomicU64, Ordering, fence},
};

/// The end of a write that always lands in strict order, and after all that is before it.
pub const ORDERED_TAIL: usize = 128;

/// Memory that stays valid while the lock is held. It has the layout of `iovec`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Span {
    start: *mut u8,
    length: usize,
}

pub type Spans = ArrayVec<Span, MAX_SEGMENTS>;

impl Span {
    /// # Safety
    /// The memory is mapped, and allows what the span is used for, for as long as it is used.
    #[inline]
    pub unsafe fn new(address: usize, length: usize) -> Self {
        Self {
            start: ptr::with_exposed_provenance_mut(address),
            length,
        }
    }

    /// # Safety
    /// The span is only read, and only while `bytes` lives.
    #[inline]
    pub unsafe fn reading(bytes: &[u8]) -> Self {
        Self {
            start: bytes.as_ptr().cast_mut(),
            length: bytes.len(),
        }
    }

    #[inline]
    pub fn address(self) -> usize {
        self.start.expose_provenance()
    }

    #[inline]
    pub fn length(self) -> usize {
        self.length
    }

    /// Splits after `count` bytes, or at the end.
    #[inline]
    pub fn split(self, count: usize) -> (Self, Self) {
        let length = count.min(self.length);
        let rest = Self {
            start: self.start.wrapping_add(length),
            length: self.length - length,
        };
        (Self { length, ..self }, rest)
    }

    /// Copies as much of `source` as fits.
    #[inline(always)]
    pub fn fill(self, source: Self, ascending: bool) {
        let length = self.length.min(source.length);
        // SAFETY: both spans are valid for `length`, and one is always a buffer of our own.
        unsafe {
            match ascending {
                true => copy_ascending(source.start, self.start, length),
                // Two words that may overlap cost less than a call.
                false if (8..=16).contains(&length) => {
                    [0, length - 8].into_iter().for_each(|offset| {
                        ptr::copy_nonoverlapping(
                            source.start.add(offset),
                            self.start.add(offset),
                            8,
                        )
                    })
                }
                false => ptr::copy_nonoverlapping(source.start, self.start, length),
            }
        }
    }

    pub fn append_to(self, buffer: &mut Vec<u8>) {
        buffer.reserve(self.length);
        // SAFETY: the span is valid, and the bytes are written before they are counted.
        unsafe {
            ptr::copy_nonoverlapping(
                self.start,
                buffer.as_mut_ptr().add(buffer.len()),
                self.length,
            );
            buffer.set_len(buffer.len() + self.length);
        }
    }

    /// Replaces an aligned word atomically, and returns what it held.
    pub fn update_word(self, change: impl Fn(u64) -> u64) -> Option<u64> {
        let is_word = self.length == 8 && self.start.addr().is_multiple_of(8);
        // SAFETY: the span is valid, and is one aligned word.
        let word = is_word.then(|| unsafe { AtomicU64::from_ptr(self.start.cast()) })?;
        word.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |old| Some(change(old)))
            .ok()
    }
}

/// The parts of `spans` that hold `count` bytes, after the first `skip`.
#[inline]
pub fn subspans(spans: &[Span], mut skip: usize, mut count: usize) -> impl Iterator<Item = Span> {
    spans.iter().filter_map(move |span| {
        let (skipped, rest) = span.split(skip);
        let part = rest.split(count).0;
        skip -= skipped.length;
        count -= part.length;
        (part.length != 0).then_some(part)
    })
}

/// Spreads `source` over the spans that the result is called with. What does not fit is dropped.
#[inline(always)]
pub fn scatter(mut source: Span, ascending: bool) -> impl FnMut(Span) {
    #[inline(always)]
    move |target| {
        target.fill(source, ascending);
        source = source.split(target.length).1;
    }
}

/// Cuts `spans`, which are to land at `destination`, so that a copy that takes each piece in
/// turn, but each in any order, still finishes the end of the write last.
#[inline]
pub fn with_ordered_tail(
    spans: &[Span],
    destination: u64,
    length: usize,
) -> ArrayVec<Span, { MAX_SEGMENTS + 4 }> {
    // An aligned word at the end stays whole, for the reader that watches it as a number.
    let end = destination.wrapping_add(length as u64);
    let last = [8, 4]
        .into_iter()
        .find(|&size| length >= size && end.is_multiple_of(size as u64));
    let mut pieces = ArrayVec::new();
    let mut done = 0;
    for before_end in [ORDERED_TAIL, ORDERED_TAIL / 2, last.unwrap_or(1), 0] {
        let upto = length.saturating_sub(before_end);
        if upto > done {
            pieces.extend(subspans(spans, done, upto - done));
            done = upto;
        }
    }
    pieces
}

/// Stores each byte once, lowest first, with stores that never straddle a cache line. `memcpy`
/// may store the end first, and may store a byte twice.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`.
#[inline(never)]
unsafe fn copy_ascending(mut from: *const u8, mut to: *mut u8, mut left: usize) {
    #[cfg(target_arch = "x86_64")]
    type Block = std::arch::x86_64::__m128i;
    #[cfg(not(target_arch = "x86_64"))]
    type Block = u64;

    macro_rules! step {
        ($unit:ty) => {{
            // Free on x86, whose stores are ordered.
            fence(Ordering::Release);
            // SAFETY: every use has checked `left`, and has aligned `to` for the unit.
            unsafe {
                to.cast::<$unit>()
                    .write_volatile(from.cast::<$unit>().read_unaligned());
                (from, to) = (from.add(size_of::<$unit>()), to.add(size_of::<$unit>()));
            }
            left -= size_of::<$unit>();
        }};
    }
    // A step is skipped for want of bytes only if every larger one, in both lists, is too.
    macro_rules! align {
        ($($unit:ty)*) => {$(
            if to.addr() & size_of::<$unit>() != 0 && left >= size_of::<$unit>() {
                step!($unit);
            }
        )*};
    }
    macro_rules! finish {
        ($($unit:ty)*) => {$(
            if left >= size_of::<$unit>() {
                step!($unit);
            }
        )*};
    }
    align!(u8 u16 u32 u64);
    while left >= 4 * size_of::<Block>() {
        step!(Block);
        step!(Block);
        step!(Block);
        step!(Block);
    }
    while left >= size_of::<Block>() {
        step!(Block);
    }
    finish!(u64 u32 u16 u8);
    let _ = (from, to, left);
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn span_of(bytes: &mut [u8]) -> Span {
        // SAFETY: tests keep the buffer alive.
        unsafe { Span::new(bytes.as_mut_ptr().expose_provenance(), bytes.len()) }
    }

    #[test]
    fn an_ascending_copy_is_exact_at_every_size_and_alignment() {
        let mut source: Vec<u8> = (1..=200).collect();
        for (offset, length) in
            (0..32).flat_map(|offset| (0..200).map(move |length| (offset, length)))
        {
            let mut target = [0; 256];
            span_of(&mut target[offset..][..length]).fill(span_of(&mut source), true);
            let mut expected = [0; 256];
            expected[offset..][..length].copy_from_slice(&source[..length]);
            assert_eq!(target, expected);
        }
    }

    #[test]
    fn the_tail_is_cut_off_and_nothing_is_lost() {
        let mut bytes = [0; 300];
        let (first, second) = span_of(&mut bytes).split(250);
        let lengths = |destination, length| -> Vec<_> {
            let pieces = with_ordered_tail(&[first, second], destination, length);
            pieces.iter().map(|piece| piece.length).collect()
        };
        assert_eq!(lengths(4, 300), [172, 64, 14, 42, 8]);
        assert_eq!(lengths(1, 8), [7, 1]);
        assert_eq!(lengths(8, 8), [8]);
    }
}
