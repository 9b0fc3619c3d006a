//! Numbers that a peer cannot guess.

use rand_chacha::{ChaCha8Rng, rand_core::SeedableRng};

pub fn seeded_random() -> std::io::Result<ChaCha8Rng> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed)?;
    Ok(ChaCha8Rng::from_seed(seed))
}
