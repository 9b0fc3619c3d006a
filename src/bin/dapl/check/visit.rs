//! One host's trial of the way to another.

use std::time::{Duration, Instant};

use daplrs::inspect::notices;
use serde::{Deserialize, Serialize};

use crate::dat::{Address, Ia};
use crate::echo::Client;

/// Between each two of the usual MTUs there is one, so the first that is lost shows a wrong MTU.
const SIZES: [usize; 9] = [1, 400, 900, 1300, 1900, 3900, 8800, 64 << 10, LARGEST];
const LARGEST: usize = 256 << 10;
/// No frame is larger.
pub const LARGEST_MTU: usize = 16 << 10;
const ROUND_TRIPS: usize = 16;
/// The rate is the middle one of theirs.
const BATCHES: usize = 3;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Destination {
    pub address: Address,
    pub qualifier: u64,
}

pub type Outcome = Result<Speed, Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speed {
    /// Half the quickest round trip.
    pub latency_us: f64,
    /// Of RDMA writes, in millions of bytes.
    pub mb_per_s: f64,
}

/// The later one says more of the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Symptom {
    Unreachable,
    Broken,
    Stalled,
    /// Messages of the first size pass, and those of the second stall.
    LosesLarge(usize, usize),
    Corrupt,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub symptom: Symptom,
    pub detail: String,
}

struct Visit<'ia> {
    client: Client<'ia>,
    patience: Duration,
    seed: u64,
}

/// The library's message, if it has had one since `start`, for that says more than a status.
pub fn explained(error: impl ToString, start: Instant) -> String {
    let own = notices::last_error().filter(|it| it.seconds_ago <= start.elapsed().as_secs_f64());
    own.map_or_else(|| error.to_string(), |it| it.text)
}

fn failure(symptom: Symptom, error: impl ToString, start: Instant) -> Failure {
    let text = explained(error, start);
    let detail = text.split("; ").next().unwrap_or_default().to_owned();
    Failure { symptom, detail }
}

/// No step waits longer than `patience`, and after as long in all it takes no more than it must.
pub fn visit(ia: &Ia, to: Destination, duration: Duration, patience: Duration) -> Outcome {
    let start = Instant::now();
    let client = Client::connect_to(ia, (to.address, to.qualifier), LARGEST, patience);
    let mut visit = Visit {
        client: client.map_err(|error| failure(Symptom::Unreachable, error, start))?,
        patience,
        seed: u64::from(std::process::id()) << 32,
    };
    let start = Instant::now();
    let has_time = || start.elapsed() < patience + duration;

    let mut quickest = visit.round_trip(1, Symptom::Stalled)?;
    for _ in (1..ROUND_TRIPS).take_while(|_| has_time()) {
        quickest = quickest.min(visit.round_trip(1, Symptom::Stalled)?);
    }
    let (mut rates, mut of_sends) = (Vec::new(), 2.0 / quickest.as_secs_f64());
    for sizes in SIZES.windows(2).take_while(|_| has_time()) {
        let if_stalled = match sizes[1] {
            ..LARGEST_MTU => Symptom::LosesLarge(sizes[0], sizes[1]),
            _ => Symptom::Stalled,
        };
        of_sends = 2.0 * sizes[1] as f64 / visit.round_trip(sizes[1], if_stalled)?.as_secs_f64();
    }
    let mut count = 1;
    while rates.len() < BATCHES && has_time() {
        match visit.writes(count)? {
            time if rates.is_empty() && time < duration / BATCHES as u32 => count *= 2,
            time => rates.push((count * LARGEST) as f64 / time.as_secs_f64()),
        }
    }
    rates.sort_by(f64::total_cmp);
    Ok(Speed {
        latency_us: quickest.as_secs_f64() * 1e6 / 2.0,
        mb_per_s: rates.get(rates.len() / 2).unwrap_or(&of_sends) / 1e6,
    })
}

impl Visit<'_> {
    fn prepare(&mut self, size: usize) {
        self.seed += 1;
        self.client.prepare(size, self.seed);
    }

    fn timed(
        &self,
        if_stalled: Symptom,
        step: impl FnOnce() -> crate::Result<()>,
    ) -> Result<Duration, Failure> {
        let start = Instant::now();
        match step() {
            Ok(()) => Ok(start.elapsed()),
            Err(error) if start.elapsed() >= self.patience => {
                Err(failure(if_stalled, error, start))
            }
            Err(error) => Err(failure(Symptom::Broken, error, start)),
        }
    }

    fn verify(&self, size: usize, by: &str) -> Result<(), Failure> {
        let verdict = self.client.verify(size, by);
        verdict.map_err(|error| failure(Symptom::Corrupt, error, Instant::now()))
    }

    fn round_trip(&mut self, size: usize, if_stalled: Symptom) -> Result<Duration, Failure> {
        self.prepare(size);
        let time = self.timed(if_stalled, || self.client.round_trip(size))?;
        self.verify(size, "a send").map(|()| time)
    }

    fn writes(&mut self, count: usize) -> Result<Duration, Failure> {
        self.prepare(LARGEST);
        let time = self.timed(Symptom::Stalled, || self.client.write(LARGEST, count))?;
        self.timed(Symptom::Stalled, || self.client.read(LARGEST, 1))?;
        self.verify(LARGEST, "an RDMA write or read").map(|()| time)
    }
}
