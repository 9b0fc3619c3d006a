//! The conversation behind `ping`, `bench`, `check` and the doctor's transfer.
//!
//! The server sends every message back, and lends a window for RDMA. The client checks the data.

use std::io;
use std::net::ToSocketAddrs;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;

use crate::child::{self, Child};
use crate::dat::{Address, Endpoint, Ia, Request, Window};
use crate::output::Output;
use crate::{Result, catalog};

/// Opens the private data of a request, before the size of the largest message.
const GREETING: &[u8] = b"dapl-echo-1";
const LARGEST_MESSAGE: usize = 64 << 20;

/// Whom to talk to, and through what.
#[derive(clap::Args)]
pub struct Peer {
    /// The host that runs `--listen` [default: a second process on this host]
    host: Option<String>,
    /// The adapter to open, from `dapl info`
    #[arg(short, long, value_name = "NAME", default_value = "dapl-auto")]
    pub adapter: String,
    /// Answer the pings and benchmarks of other hosts, one at a time, until interrupted
    #[arg(short, long, conflicts_with = "host")]
    pub listen: bool,
    /// With --listen, end after one client
    #[arg(long, requires = "listen")]
    once: bool,
    /// The connection qualifier of the listener
    #[arg(short, long, default_value_t = 18517, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// How long to wait for the peer
    #[arg(short, long, value_name = "SECONDS", default_value = "10", value_parser = timeout)]
    timeout: Duration,
}

impl Peer {
    pub fn on_this_host(adapter: &str) -> Self {
        Self {
            host: None,
            adapter: adapter.to_owned(),
            listen: false,
            once: false,
            port: 0,
            timeout: Duration::from_secs(10),
        }
    }
}

/// Reads a number of seconds from the command line.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|n| (0.0..=1800.0).contains(n));
    let seconds = seconds.ok_or("expected seconds from 0 to 1800, such as 0.5")?;
    Ok(Duration::from_secs_f64(seconds))
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    Ok(seconds(text)?.max(Duration::from_millis(1)))
}

/// Reads a message size from the command line.
pub fn size(text: &str) -> Result<usize, String> {
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let unit = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        _ => None,
    };
    let size = unit.and_then(|unit| number.parse::<usize>().ok()?.checked_mul(unit));
    let size = size.filter(|size| (1..=LARGEST_MESSAGE).contains(size));
    size.ok_or_else(|| "expected 1 to 64M bytes, such as 512, 64K or 4M".to_owned())
}

/// Serves other hosts.
pub fn listen(peer: &Peer, output: &Output) -> Result<ExitCode> {
    let ia = catalog::open(&peer.adapter)?;
    let (address, port) = (ia.describe()?.ip_address(), peer.port);
    let listener = ia.listen(Some(port.into()));
    let listener = listener.map_err(|error| {
        format!("cannot listen on port {port}: {error}; choose another with --port")
    })?;
    output.line(format_args!("listening on {address}, port {port}"));
    output.document(&json!({ "adapter": peer.adapter, "address": address, "port": port }));
    loop {
        let request = listener.next()?;
        let client = request.from.host();
        match serve(&ia, request, peer.timeout, || false) {
            Ok(count) => output.progress(format_args!("answered {count} messages from {client}")),
            Err(error) if peer.once => return Err(format!("client {client}: {error}").into()),
            Err(error) => eprintln!("dapl: client {client}: {error}"),
        }
        if peer.once {
            return Ok(ExitCode::SUCCESS);
        }
    }
}

/// Serves the process that started this one.
pub fn serve_parent(adapter: &str) -> Result<ExitCode> {
    child::follow_parent();
    let ia = catalog::open(adapter)?;
    let listener = ia.listen(None)?;
    child::tell_parent(&json!([ia.describe()?.address.0, listener.qualifier]))?;
    serve(&ia, listener.next()?, Duration::from_secs(60), || false)?;
    Ok(ExitCode::SUCCESS)
}

/// Returns how many messages it answered before the client left, or the caller `has_other_work`.
pub fn serve(
    ia: &Ia,
    request: Request,
    timeout: Duration,
    mut has_other_work: impl FnMut() -> bool,
) -> Result<u64> {
    const WINDOW: usize = 2;
    let size = request
        .data
        .strip_prefix(GREETING)
        .and_then(<[u8]>::first_chunk);
    let size = size.map(|size| u32::from_be_bytes(*size) as usize);
    let size = size.filter(|size| (1..=LARGEST_MESSAGE).contains(size));
    let endpoint = Endpoint::new(ia, 3, size.ok_or("it is not `dapl ping` or `dapl bench`")?)?;
    // Two buffers take turns, so one is always posted: on iWARP a send that finds none is fatal.
    endpoint.post_receive(0)?;
    endpoint.post_receive(1)?;
    let Window { address, key } = endpoint.window(WINDOW);
    let reply = [&address.to_be_bytes()[..], &key.to_be_bytes()].concat();
    endpoint.accept(request, &reply, timeout)?;

    let mut count = 0;
    while let Some(length) = endpoint.received_unless(&mut has_other_work)? {
        let buffer = (count % 2) as usize;
        count += 1;
        let echoed = endpoint
            .post_send(buffer, length)
            .and_then(|()| endpoint.completed(timeout))
            .and_then(|()| endpoint.post_receive(buffer));
        // A client that leaves on getting its last answer can overtake these steps.
        if echoed.is_err() && endpoint.received(timeout)?.is_none() {
            break;
        }
        echoed?;
    }
    Ok(count)
}

pub struct Client<'ia> {
    /// The server's address.
    pub server: String,
    endpoint: Endpoint<'ia>,
    window: Window,
    timeout: Duration,
    /// Dropped after the endpoint, whose end is what makes it leave.
    _local_server: Option<Child>,
}

/// The client's buffers.
const OUT: usize = 0;
const IN: usize = 1;

impl<'ia> Client<'ia> {
    /// Connects for messages of up to `size` bytes.
    pub fn connect(ia: &'ia Ia, peer: &Peer, size: usize) -> Result<Self> {
        let endpoint = Endpoint::new(ia, 2, size)?;
        let (address, qualifier, local_server) = match &peer.host {
            Some(host) => (resolve(ia, host)?, peer.port.into(), None),
            None => {
                let mut child = Child::start(&["echo", "--", &peer.adapter], io::stderr())?;
                let answer = child.answer(peer.timeout.max(Duration::from_secs(10)));
                let answer = answer.map_err(|error| format!("the second process {error}"))?;
                let (address, qualifier) = serde_json::from_value(answer)?;
                (Address(address), qualifier, Some(child))
            }
        };
        let client = Self::dial(endpoint, (address, qualifier), peer.timeout);
        let mut client = client.map_err(|error| {
            let remedy = match peer.host {
                Some(_) => "run `dapl ping --listen` there, and use the address that it prints",
                None => "check that no firewall stops this host from reaching itself",
            };
            let server = address.host();
            format!("cannot connect to {server}, port {qualifier}: {error}; {remedy}")
        })?;
        client._local_server = local_server;
        Ok(client)
    }

    /// The same, to a server whose address is known.
    pub fn connect_to(
        ia: &'ia Ia,
        server: (Address, u64),
        size: usize,
        timeout: Duration,
    ) -> Result<Self> {
        Self::dial(Endpoint::new(ia, 2, size)?, server, timeout)
    }

    fn dial(
        endpoint: Endpoint<'ia>,
        (address, qualifier): (Address, u64),
        timeout: Duration,
    ) -> Result<Self> {
        let greeting = [
            GREETING,
            &u32::try_from(endpoint.buffer_size)?.to_be_bytes(),
        ]
        .concat();
        let reply = endpoint.connect(address, qualifier, &greeting, timeout)?;
        let window = reply.split_first_chunk().and_then(|(address, rest)| {
            let (address, key) = (
                u64::from_be_bytes(*address),
                u32::from_be_bytes(*rest.first_chunk()?),
            );
            Some(Window { address, key })
        });
        Ok(Self {
            server: address.host(),
            endpoint,
            window: window.ok_or("the peer is not `dapl ping --listen`")?,
            timeout,
            _local_server: None,
        })
    }

    /// Prepares `size` bytes to go out, different for each `seed`, and spoils those that came in.
    pub fn prepare(&self, size: usize, seed: u64) {
        let mut state = seed;
        let (outgoing, incoming) = (
            self.endpoint.buffer(OUT, size),
            self.endpoint.buffer(IN, size),
        );
        for (outgoing, incoming) in outgoing.iter().zip(incoming) {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            outgoing.set((state >> 56) as u8);
            incoming.set(!outgoing.get());
        }
    }

    /// Fails unless what came in is what went out.
    pub fn verify(&self, size: usize, by: &str) -> Result<()> {
        let (outgoing, incoming) = (
            self.endpoint.buffer(OUT, size),
            self.endpoint.buffer(IN, size),
        );
        match outgoing.iter().zip(incoming).position(|(a, b)| a != b) {
            None => Ok(()),
            Some(at) => Err(format!("{by} corrupted data: byte {at} of {size} differs").into()),
        }
    }

    /// Sends a message and waits for it to come back.
    pub fn round_trip(&self, size: usize) -> Result<()> {
        self.endpoint.post_receive(IN)?;
        self.endpoint.post_send(OUT, size)?;
        self.endpoint.completed(self.timeout)?;
        match self.endpoint.received(self.timeout)? {
            Some(length) if length == size => Ok(()),
            Some(length) => Err(format!("{size} bytes came back as {length}").into()),
            None => Err("the connection ended".into()),
        }
    }

    /// Writes to the server's window `count` times, and waits until all has landed.
    pub fn write(&self, size: usize, count: usize) -> Result<()> {
        self.pipeline(count, || self.endpoint.post_write(OUT, size, self.window))?;
        // A write can complete before it lands, but a read behind it cannot.
        self.read(1, 1)
    }

    /// Reads the server's window `count` times.
    pub fn read(&self, size: usize, count: usize) -> Result<()> {
        self.pipeline(count, || self.endpoint.post_read(IN, size, self.window))
    }

    fn pipeline(&self, count: usize, post: impl Fn() -> Result<()>) -> Result<()> {
        // One slot stays free, as some providers keep one for themselves.
        let ahead = count.min(Endpoint::DEPTH - 1);
        (0..ahead).try_for_each(|_| post())?;
        (ahead..count + ahead).try_for_each(|next| {
            self.endpoint.completed(self.timeout)?;
            if next < count { post() } else { Ok(()) }
        })
    }
}

/// The address of `host`, in the adapter's own family if it has one.
fn resolve(ia: &Ia, host: &str) -> Result<Address> {
    let is_ipv4 = !ia.describe()?.ip_address().contains(':');
    let found = (host, 0).to_socket_addrs();
    let found = found.map_err(|error| format!("cannot find the host {host:?}: {error}"))?;
    let best = found.min_by_key(|address| address.is_ipv4() != is_ipv4);
    Ok(best
        .ok_or_else(|| format!("{host:?} has no address"))?
        .into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_take_units_and_have_bounds() {
        for (text, size) in [("1", 1), ("64K", 64 << 10), ("64MiB", 64 << 20)] {
            assert_eq!(super::size(text), Ok(size));
        }
        for bad in [
            "",
            "0",
            "-1",
            "65M",
            "1G",
            "K",
            "1é",
            "18446744073709551615M",
        ] {
            assert!(super::size(bad).is_err(), "{bad}");
        }
    }
}
