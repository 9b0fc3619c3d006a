//! Numbers that a peer cannot guess.

use rand_chacha::{ChaCha8Rng, rand_core::SeedableRng};
use rustix::rand::{GetRandomFlags, getrandom};

pub fn seeded_random() -> std::io::Result<ChaCha8Rng> {
    let mut seed = [0; 32];
    getrandom(&mut seed, GetRandomFlags::empty())?;
    Ok(ChaCha8Rng::from_seed(seed))
}
