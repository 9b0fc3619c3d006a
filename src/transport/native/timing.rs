//! When ucm sends a message again, and when it gives up.

use crate::{
    rank,
    settings::{duration, milliseconds, number},
};
use std::time::Duration;

/// With no variable, an answer is due after this, and after so much more for each rank that may be
/// ahead of us in the peer's queue.
const LEAST_WAIT: Duration = Duration::from_millis(100);
const WAIT_PER_RANK: Duration = Duration::from_micros(250);
/// No wait is more than this fraction of the patience. They may not stay short, for a listener of
/// the reference's fails an accept at the tenth repeat of its request.
const FEWEST_WAITS: u32 = 8;

/// For a message that awaits an answer.
#[derive(Clone, Copy)]
pub struct Resend {
    pub first: Duration,
    pub longest: Duration,
    pub patience: Duration,
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub request: Resend,
    pub reply: Resend,
    pub disconnect: Resend,
    pub time_wait: Duration,
    /// Each wait is from half to one and a half times its length, so that ranks fall out of step.
    pub has_jitter: bool,
}

/// How many processes may connect to this one at once.
pub fn job_size() -> u32 {
    let count = |name| number(name, 1..=1 << 24);
    let (nodes, each) = (count("DAPL_NETWORK_NODES"), count("DAPL_NETWORK_PPN"));
    let product = (nodes.or(each)).map(|_| nodes.unwrap_or(32).saturating_mul(each.unwrap_or(32)));
    let given = count("DAPL_NETWORK_PROCESS_NUM").or(product);
    given.or_else(rank::count).unwrap_or(1)
}

impl Resend {
    /// It gives up when the reference would, which doubles a wait of `usual` ms `doublings` times.
    fn new(variable: &str, ranks: u32, usual: u32, doublings: u32) -> Self {
        let given = duration(variable);
        let first = given.unwrap_or(LEAST_WAIT + WAIT_PER_RANK * ranks.min(1 << 16));
        let patience = given.unwrap_or(Duration::from_millis(usual.into())) * (1 << doublings);
        Self {
            first,
            longest: first.max(patience / FEWEST_WAITS),
            patience,
        }
    }
}

impl Timing {
    pub fn from_environment(ranks: u32) -> Self {
        let threshold = number("DAPL_NETWORK_TRESHOLD", 0..=u32::MAX).unwrap_or(1024);
        let usual = if ranks > threshold { 16_000 } else { 800 };
        let doublings =
            number("DAPL_UCM_RETRY", 1..=u32::MAX).map_or(9, |count| (count - 1).min(20));
        let disconnects = number("DAPL_UCM_DREQ_RETRY", 0..=u32::MAX);
        let doublings_of_disconnect = disconnects.map_or(6, |count| count.min(20));
        let mut disconnect = Resend::new("DAPL_UCM_DREP_TIME", ranks, 200, doublings_of_disconnect);
        if disconnects == Some(0) {
            disconnect.patience = Duration::ZERO;
        }
        Self {
            request: Resend::new("DAPL_UCM_REP_TIME", ranks, usual, doublings),
            reply: Resend::new("DAPL_UCM_RTU_TIME", ranks, usual, doublings),
            disconnect,
            time_wait: milliseconds("DAPL_UCM_WAIT_TIME", 60_000),
            has_jitter: true,
        }
    }
}
