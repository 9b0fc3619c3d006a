//! Which way a large message is to come: through the ring, or by one copy of the kernel's.
//!
//! Either can take twice as long as the other. It depends on the processor, on whether the two ends
//! share a cache or a core, and on whether the data is new. So the receiver times both.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Way {
    #[default]
    Rendezvous,
    Ring,
}

impl Way {
    fn other(self) -> Self {
        match self {
            Self::Rendezvous => Self::Ring,
            Self::Ring => Self::Rendezvous,
        }
    }
}

/// Each class of sizes ends at one of these.
const CLASS_ENDS: [u32; 3] = [128 << 10, 1 << 20, u32::MAX];
/// The first trial of the ring follows this many messages.
const FIRST_WAIT: u32 = 6;
/// Later ones follow this many, times how much slower the way that lost was.
const WAIT: u32 = 32;
const LONGEST_WAIT: u32 = 64 * WAIT;
/// The first message of a trial finds the caches as the other way left them.
const TRIAL: u32 = 3;
/// About this much is in the ring before its reader starts the clock, or a quarter of a shorter message.
const HEAD_START: u32 = 32 << 10;

#[derive(Clone, Copy, Default)]
struct Class {
    usual: Way,
    /// Seconds a byte, for each way, or 0.
    costs: [f32; 2],
    /// Messages since the last trial, and in the present one.
    waited: u32,
    tried: u32,
    wait: u32,
}

impl Class {
    fn is_on_trial(&self) -> bool {
        self.waited >= self.wait.max(FIRST_WAIT)
    }

    fn wanted(&self) -> Way {
        match self.is_on_trial() {
            true => self.usual.other(),
            false => self.usual,
        }
    }

    fn note(&mut self, way: Way, cost: f32) {
        let is_usual = way == self.usual;
        if !is_usual && !self.is_on_trial() {
            return;
        }
        // Whatever disturbs a message makes it slower, so an estimate falls at once and rises slowly.
        let estimate = &mut self.costs[way as usize];
        let is_first = *estimate == 0.0 || !is_usual && self.tried == 0;
        *estimate = if is_first {
            cost
        } else {
            cost.min(*estimate * 1.25)
        };
        if is_usual {
            // One that has become much slower than the other was is tried against it at once.
            let other = self.costs[way.other() as usize];
            let is_overtaken = other != 0.0 && self.costs[way as usize] > 1.5 * other;
            self.waited = self
                .waited
                .saturating_add(if is_overtaken { self.wait } else { 1 });
            return;
        }
        self.tried += 1;
        if self.tried == TRIAL {
            let ratio = self.costs[way as usize] / self.costs[self.usual as usize];
            if ratio < 1.0 {
                self.usual = way;
            }
            let wait = WAIT as f32 * ratio.max(1.0 / ratio);
            (self.waited, self.tried, self.wait) = (0, 0, (wait as u32).min(LONGEST_WAIT));
        }
    }
}

/// What a receiver has learned.
#[derive(Default)]
pub struct Ways([Class; CLASS_ENDS.len()]);

fn class_of(length: u32) -> usize {
    CLASS_ENDS.partition_point(|&end| end < length)
}

impl Ways {
    /// For the sender, from what `note` gave the receiver.
    pub fn wanted(ring_sizes: u32, length: u32) -> Way {
        match ring_sizes >> class_of(length) & 1 {
            0 => Way::Rendezvous,
            _ => Way::Ring,
        }
    }

    /// A message has arrived. Returns a bit for each class that is to take the ring, if that changes.
    pub fn note(&mut self, way: Way, length: u32, took: Duration) -> Option<u32> {
        let timed = match way {
            Way::Ring => length - HEAD_START.min(length / 4),
            Way::Rendezvous => length,
        };
        let class = &mut self.0[class_of(length)];
        let before = class.wanted();
        class.note(way, took.as_secs_f32().max(1e-9) / timed as f32);
        let has_changed = class.wanted() != before;
        let bits = self
            .0
            .iter()
            .rev()
            .map(|it| u32::from(it.wanted() == Way::Ring));
        has_changed.then(|| bits.fold(0, |all, bit| all << 1 | bit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Connection(Ways, u32);

    impl Connection {
        /// How many of `count` messages take the ring.
        fn send(&mut self, count: usize, length: u32, micros: impl Fn(Way, usize) -> u64) -> usize {
            let by_ring = (0..count).filter(|&number| {
                let way = Ways::wanted(self.1, length);
                let took = Duration::from_micros(micros(way, number));
                self.1 = self.0.note(way, length, took).unwrap_or(self.1);
                way == Way::Ring
            });
            by_ring.count()
        }
    }

    fn favouring(fast: Way) -> impl Fn(Way, usize) -> u64 {
        move |way, _| if way == fast { 50 } else { 100 }
    }

    #[test]
    fn the_faster_way_is_found_and_followed_when_it_changes() {
        let mut connection = Connection::default();
        // Trials take three messages in 67.
        assert!(connection.send(1000, 1 << 20, favouring(Way::Ring)) > 940);
        assert!(connection.send(1000, 1 << 20, favouring(Way::Rendezvous)) < 120);
        assert!(connection.send(1000, 1 << 20, favouring(Way::Ring)) > 880);
    }

    #[test]
    fn each_class_of_sizes_has_its_own_way() {
        let mut connection = Connection::default();
        connection.send(10, 64 << 10, favouring(Way::Ring));
        connection.send(10, u32::MAX, favouring(Way::Rendezvous));
        assert_eq!(Ways::wanted(connection.1, 100_000), Way::Ring);
        assert_eq!(Ways::wanted(connection.1, 4 << 20), Way::Rendezvous);
    }

    #[test]
    fn a_disturbed_message_decides_nothing() {
        let disturbed = |way, number| match number % 5 {
            0 => 10_000,
            _ => favouring(Way::Ring)(way, number),
        };
        assert!(Connection::default().send(1000, 1 << 20, disturbed) > 950);
    }
}
