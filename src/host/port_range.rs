//! The TCP ports that a firewall leaves open.

use std::fmt;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use socket2::{Domain, Socket, Type};

use super::fault::{Cause, Fault};
use crate::settings;

const OWN_VARIABLE: &str = "DAPL_PORT_RANGE";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortRange {
    low: u16,
    high: u16,
    variable: &'static str,
}

impl PortRange {
    /// The first that is set counts.
    pub const VARIABLES: [&str; 2] = [OWN_VARIABLE, "I_MPI_PORT_RANGE"];

    /// `None` if any port will do. A bad value is reported and not used.
    pub fn from_environment() -> Option<Self> {
        let read = |variable| {
            let text = settings::text(variable)?;
            let range = Self::parse(variable, &text);
            if range.is_none() {
                log::warn!(
                    "{variable}: {text:?} is not LOW:HIGH, with ports up to 65535; the default is used"
                );
            }
            range
        };
        let range = Self::VARIABLES.into_iter().find_map(read)?;
        (range.high != 0).then_some(range)
    }

    fn parse(variable: &'static str, text: &str) -> Option<Self> {
        let (low, high) = text.split_once(':')?;
        let [low, high] = [low, high].map(|port| port.trim().parse::<u16>().ok());
        let (low, high) = low.zip(high).filter(|(low, high)| low <= high)?;
        Some(Self {
            low: low.max(1),
            high,
            variable,
        })
    }

    pub fn ports(self) -> RangeInclusive<u16> {
        self.low..=self.high
    }

    /// The port that stands for `port`, to its listener and to its callers.
    pub fn fold(self, port: u16) -> u16 {
        match self.ports().contains(&port) {
            true => port,
            false => self.low + port % (self.high - self.low + 1),
        }
    }

    pub fn is_our_own(&self) -> bool {
        self.variable == OWN_VARIABLE
    }

    /// Hydra listens on one port of its own range.
    pub fn taken_by_launcher(self) -> usize {
        usize::from(!self.is_our_own())
    }

    /// It only binds, which hinders no listener.
    pub fn require_room(self, mut address: SocketAddr, needed: usize) -> Result<(), Fault> {
        let mut free = 0;
        for port in self.ports() {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)
                .and_then(|socket| socket.set_reuse_address(true).map(|()| socket))
                .map_err(|error| Fault::system("make a socket", &error))?;
            address.set_port(port);
            free += usize::from(socket.bind(&address.into()).is_ok());
            if free >= needed {
                return Ok(());
            }
        }
        Err(Fault::new(
            Cause::NoPort,
            format!("{self} has too few free ports on {}", address.ip()),
            format!(
                "give it one for each rank on a host and one for the launcher, or with no \
                 firewall set {OWN_VARIABLE}=0:0"
            ),
        ))
    }

    /// What to do if a firewall may be in the way.
    pub fn remedy(range: Option<Self>) -> String {
        match range {
            Some(range) => format!("see that every host has {range}, and those ports open"),
            None => format!("behind a firewall set {OWN_VARIABLE} to ports that are open"),
        }
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}:{}", self.variable, self.low, self.high)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};

    #[test]
    fn only_two_ports_in_order_are_a_range() {
        let ports = |text| PortRange::parse("", text).map(PortRange::ports);
        assert_eq!(ports("50000: 50100 "), Some(50_000..=50_100));
        assert_eq!(ports("0:65535"), Some(1..=65_535));
        for bad in ["50000", "50100:50000", "1:65536", "1:2:3", "1-2", ":"] {
            assert_eq!(ports(bad), None, "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_port_folds_into_the_range_and_stays_there(a in 1..=u16::MAX, b in 1..=u16::MAX, port: u16) {
            let range = PortRange::parse("", &format!("{}:{}", a.min(b), a.max(b))).unwrap();
            let folded = range.fold(port);
            prop_assert!(range.ports().contains(&folded));
            prop_assert_eq!(range.fold(folded), folded);
        }
    }
}
