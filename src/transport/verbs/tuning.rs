//! The variables that tune queues, with the names and defaults of the reference's providers.

use crate::settings::number;

pub struct Tuning {
    pub inline_bytes: u32,
    pub posts_per_queue: u32,
    /// How long a peer waits before it repeats a send that found no receive: 12 is 0.64 ms.
    pub rnr_timer: u8,
}

impl Tuning {
    pub fn from_environment(inline_bytes: u32) -> Self {
        Self {
            inline_bytes: number("DAPL_MAX_INLINE", 0..=65_536).unwrap_or(inline_bytes),
            posts_per_queue: number("DAPL_WR_MAX", 1..=u32::MAX).unwrap_or(u32::MAX),
            rnr_timer: number("DAPL_RNR_TIMER", 0..=31).unwrap_or(12) as u8,
        }
    }
}
