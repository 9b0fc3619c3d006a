//! How peers tell an adapter which of its connections have news, at a cost that does not grow.
//!
//! A peer sets its connection's bit. If the adapter is not polling, the peer also writes a byte
//! to the connection's socket, to wake it. The few busiest connections are *watched*: their rings
//! are polled directly, and their peers skip the doorbell. Each switch is a store, a fence and a
//! fresh look on both sides, so one side always sees the other.

use super::{
    primitives::{AtomicU32, AtomicU64, Ordering, fence},
    ring::Apart,
};

/// Connections whose indexes differ by a multiple of this share a bit.
pub const DOORBELL_BITS: usize = 64 * 64;

/// Valid when zeroed.
#[repr(C)]
pub struct Doorbell<const WORDS: usize = 64> {
    polling: Apart<AtomicU32>,
    /// One bit for each of `words` that may be set.
    summary: Apart<AtomicU64>,
    words: [AtomicU64; WORDS],
}

impl<const WORDS: usize> Default for Doorbell<WORDS> {
    fn default() -> Self {
        Self {
            polling: Apart::default(),
            summary: Apart::default(),
            words: std::array::from_fn(|_| AtomicU64::new(0)),
        }
    }
}

impl<const WORDS: usize> Doorbell<WORDS> {
    #[inline]
    pub fn is_polling(&self) -> bool {
        self.polling.0.load(Ordering::Relaxed) != 0
    }

    /// After `false`, the owner must `answer` once more.
    pub fn set_polling(&self, polling: bool) {
        self.polling.0.store(polling.into(), Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// Returns whether the owner is not polling, and so must be woken too.
    pub fn ring(&self, connection: usize) -> bool {
        let (word, bit) = (connection / 64 % WORDS, 1 << (connection % 64));
        self.words[word].fetch_or(bit, Ordering::AcqRel);
        self.summary.0.fetch_or(1 << word, Ordering::AcqRel);
        fence(Ordering::SeqCst);
        !self.is_polling()
    }

    #[inline]
    pub fn has_rung(&self) -> bool {
        self.summary.0.load(Ordering::Relaxed) != 0
    }

    /// Takes the bits that are set.
    pub fn answer(&self, mut each: impl FnMut(usize)) {
        for word in set_bits(self.summary.0.swap(0, Ordering::AcqRel)).filter(|&word| word < WORDS)
        {
            set_bits(self.words[word].swap(0, Ordering::AcqRel))
                .for_each(|bit| each(64 * word + bit));
        }
    }
}

fn set_bits(word: u64) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)))
        .take_while(|&word| word != 0)
        .map(|word| word.trailing_zeros() as usize)
}

/// How the reader of a ring is to hear of its records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attention {
    /// By the doorbell, and by a wake-up unless it is polling.
    Doorbell = 0,
    /// Not at all: it watches the ring.
    Polled,
    /// By the doorbell and a wake-up, though it seems to be polling.
    Urgent,
}

/// A connection's `Attention`. Valid when zeroed.
#[repr(transparent)]
#[derive(Default)]
pub struct Watched(AtomicU32);

impl Watched {
    /// After asking to hear more than before, the reader must look at the ring once more.
    pub fn set(&self, attention: Attention) {
        self.0.store(attention as u32, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// To be asked after publishing.
    #[inline]
    pub fn needs_doorbell(&self) -> bool {
        fence(Ordering::SeqCst);
        !self.is_polled()
    }

    #[inline]
    pub fn is_polled(&self) -> bool {
        self.0.load(Ordering::Relaxed) == Attention::Polled as u32
    }

    /// To be asked after ringing.
    pub fn is_urgent(&self) -> bool {
        self.0.load(Ordering::Relaxed) == Attention::Urgent as u32
    }
}

/// Whether a wake-up is on its way through a connection's socket. Valid when zeroed.
#[repr(transparent)]
#[derive(Default)]
pub struct Woken(AtomicU32);

impl Woken {
    /// To be asked after publishing: whether to send one.
    pub fn needs_byte(&self) -> bool {
        self.0.swap(1, Ordering::AcqRel) == 0
    }

    /// To be called after draining the socket, and before looking at the ring.
    pub fn clear(&self) {
        self.0.swap(0, Ordering::AcqRel);
    }
}
