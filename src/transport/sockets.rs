//! What the CMs that use TCP share: making sockets, taking connections, and keeping to the range of
//! ports that a firewall leaves open.

use crate::{
    abi::*,
    error::{Error, Result},
    host::PortRange,
    rank,
    sys::Private,
};
use socket2::{Domain, SockAddr, Socket, Type};
use std::{io, net::SocketAddr, os::fd::AsRawFd, time::Duration};

/// Programs such as dtest give out their address just before they listen, and on a real device
/// finding the route takes longer than that. So a closed port is tried again after each of these.
pub const RETRY_MILLISECONDS: [u64; 7] = [2, 4, 8, 16, 32, 64, 128];
/// Connections that have not finished their request. One more evicts the oldest.
pub const MOST_UNREAD: usize = 512;
const BACKLOG: i32 = 4096;
const ACCEPTS_PER_TURN: usize = 64;
const RETRY_WITHOUT_DESCRIPTORS: Duration = Duration::from_millis(100);
/// MVAPICH2 tries the next qualifier for ever, whatever the error.
const MOST_TRIES_OF_A_FULL_RANGE: u32 = 1000;

pub fn new_socket(domain: Domain) -> io::Result<Private<Socket>> {
    Socket::new(domain, Type::STREAM.nonblocking(), None).map(Private::new)
}

/// For a connect from `address`.
pub fn bound_socket(address: SocketAddr) -> io::Result<Private<Socket>> {
    let socket = new_socket(Domain::for_address(address))?;
    // The port is then picked for the pair of addresses, so there are far more to go round.
    let (on, size): (libc::c_int, _) = (1, size_of::<libc::c_int>() as u32);
    // SAFETY: the kernel reads `size` bytes.
    unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_IP,
            libc::IP_BIND_ADDRESS_NO_PORT,
            (&raw const on).cast(),
            size,
        )
    };
    // A peer's listener may want this port while the closed connection still holds it.
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

pub fn is_refusal(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ECONNREFUSED | libc::ECONNRESET | libc::EPIPE)
    )
}

pub fn listening(domain: Domain, address: &SockAddr) -> io::Result<Private<Socket>> {
    let socket = new_socket(domain)?;
    socket.set_reuse_address(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

pub fn report_untaken(error: io::Error) {
    log::error!(
        "listen: {}",
        Error::system_cause("take a connection", error)
    );
}

pub fn report_eviction() {
    log::warn!(
        "listen: {MOST_UNREAD} connections have sent no request, so the oldest are dropped; see what makes them"
    );
}

/// Gives a listener its turn. Returns when to come back, if connections are left waiting.
pub fn accept_some(mut accept_one: impl FnMut() -> io::Result<()>) -> Option<Duration> {
    for _ in 0..ACCEPTS_PER_TURN {
        let Err(error) = accept_one() else {
            continue;
        };
        match error.raw_os_error() {
            Some(libc::EAGAIN) => return None,
            Some(libc::ECONNABORTED | libc::EPROTO | libc::ENETDOWN | libc::EHOSTUNREACH) => {}
            _ => {
                report_untaken(error);
                return Some(RETRY_WITHOUT_DESCRIPTORS);
            }
        }
    }
    Some(Duration::ZERO)
}

/// The port of a socket that is bound, or else 0.
pub fn local_port(socket: &Socket) -> u16 {
    let local = socket.local_addr().ok().and_then(|it| it.as_socket());
    local.map_or(0, |address| address.port())
}

/// The ports that an adapter's listeners, and its peers', may have.
#[derive(Clone, Copy)]
pub struct Ports {
    pub range: Option<PortRange>,
    /// In a row.
    tries_of_full_range: u32,
}

impl Ports {
    pub fn new(range: Option<PortRange>) -> Self {
        Self {
            range,
            tries_of_full_range: 0,
        }
    }

    pub fn folded(&self, mut address: SocketAddr) -> SocketAddr {
        if let Some(range) = self.range {
            address.set_port(range.fold(address.port()));
        }
        address
    }

    /// Calls `open` for the port that stands for that of `address`, or with port 0 for a free one.
    pub fn listen<T>(
        &mut self,
        address: SocketAddr,
        mut open: impl FnMut(SocketAddr) -> Result<T>,
    ) -> Result<T> {
        let Some(range) = self.range else {
            return open(address);
        };
        let ports = match address.port() {
            0 => range.ports(),
            port => range.fold(port)..=range.fold(port),
        };
        let is_taken = |error: &Error| error.kind() == DAT_CONN_QUAL_IN_USE;
        let mut tries = ports.map(|port| {
            let mut address = address;
            address.set_port(port);
            open(address)
        });
        let outcome = match tries.find(|outcome| !outcome.as_ref().is_err_and(is_taken)) {
            Some(outcome) => outcome,
            None if let Err(full) = range.require_room(address, 1) => {
                self.tries_of_full_range = self.tries_of_full_range.saturating_add(1);
                if self.tries_of_full_range == MOST_TRIES_OF_A_FULL_RANGE
                    && rank::in_job().is_some()
                {
                    log::error!(
                        "listen: the program would retry for ever, so it is ended; widen {range}"
                    );
                    rank::abort();
                }
                return Err(Error::exhausted(DAT_RESOURCE_DEVICE).because(full));
            }
            None => Err(Error::of(DAT_CONN_QUAL_IN_USE)),
        };
        self.tries_of_full_range = 0;
        outcome
    }
}
