//! Numbers that a peer cannot guess.

use rand_chacha::{ChaCha8Rng, rand_core::SeedableRng};
use rustix::rand::{GetRandomFlags, getrandom};
use std::{fs::File, io::Read};

pub fn seeded_random() -> std::io::Result<ChaCha8Rng> {
    let mut seed = [0; 32];
    match getrandom(&mut seed, GetRandomFlags::empty()) {
        // The getrandom crate would first wait on `/dev/random`, which on Linux 3.10 can run dry.
        Err(rustix::io::Errno::NOSYS) => File::open("/dev/urandom")?.read_exact(&mut seed)?,
        outcome => drop(outcome?),
    }
    Ok(ChaCha8Rng::from_seed(seed))
}
