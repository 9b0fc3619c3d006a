//! `dapl ping`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::echo::{self, Client, Peer};
use crate::output::Output;
use crate::{Result, catalog};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dapl ping                      between two processes on this host
  dapl ping --listen             on one host, and then
  dapl ping node1 -c 100 -s 1M   on another")]
pub struct Options {
    #[command(flatten)]
    peer: Peer,
    /// How many messages to send
    #[arg(short, long, default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// The size of each, up to 64M
    #[arg(short, long, value_name = "BYTES", default_value = "64", value_parser = echo::size)]
    size: usize,
    /// The pause between them. With 0, progress is shown once a second
    #[arg(short, long, value_name = "SECONDS", default_value = "0.2", value_parser = echo::seconds)]
    interval: Duration,
}

pub fn run(options: &Options, output: &Output) -> Result<ExitCode> {
    let Options {
        peer,
        count,
        size,
        interval,
    } = options;
    if peer.listen {
        return echo::listen(peer, output);
    }
    let ia = catalog::open(&peer.adapter)?;
    let client = Client::connect(&ia, peer, *size)?;
    let server = &client.server;

    let (mut least, mut most, mut total) = (f64::INFINITY, 0f64, 0.0);
    let mut last_shown = Instant::now();
    for number in 1..=*count {
        client.prepare(*size, number);
        let start = Instant::now();
        let in_context = |error| format!("message {number} of {count} to {server}: {error}");
        client.round_trip(*size).map_err(in_context)?;
        let time = start.elapsed().as_secs_f64() * 1e6;
        client.verify(*size, "a send").map_err(in_context)?;
        (least, most, total) = (least.min(time), most.max(time), total + time);

        if !interval.is_zero() || last_shown.elapsed().as_secs() >= 1 {
            output.progress(format_args!(
                "{size} bytes from {server}: {number} of {count}, {time:.1} us"
            ));
            last_shown = Instant::now();
        }
        if number < *count {
            std::thread::sleep(*interval);
        }
    }

    let (adapter, mean) = (&peer.adapter, total / *count as f64);
    output.line(format_args!(
        "{count} of {count} messages came back intact through {adapter}; \
         round trip min/mean/max {least:.1}/{mean:.1}/{most:.1} us"
    ));
    output.document(&json!({
        "adapter": adapter,
        "peer": server,
        "bytes": size,
        "count": count,
        "round_trip_us": { "min": least, "mean": mean, "max": most },
    }));
    Ok(ExitCode::SUCCESS)
}
