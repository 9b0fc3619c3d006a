//! How the ranks that a launcher has started come to have a leader.
//!
//! Rank 0 leads. If it is lost or out of reach, the last rank starts the check again. A rank that
//! starts after rank 0's death calls it for a whole `patience`, and so is that far behind the others.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::Options;
use super::board::Board;
use super::roster::Roster;
use super::station::Station;
use super::wire::{Loss, Wire};
use crate::Result;

/// Segments of this size pass a link whose MTU is wrong.
const SMALL_SEGMENT: u32 = 536;
const ONE_TRY: Duration = Duration::from_secs(2);
const BETWEEN_TRIES: Duration = Duration::from_millis(100);

struct Meeting {
    rank: usize,
    ranks: usize,
    board: Board,
    station: Station,
    timeout: Duration,
    /// For the ranks to find each other.
    patience: Duration,
}

fn new_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_tcp_mss(SMALL_SEGMENT)?;
    socket.set_tcp_nodelay(true)?;
    Ok(socket)
}

fn listen(port: u16) -> io::Result<Socket> {
    let mut address = SocketAddr::from((Ipv6Addr::UNSPECIFIED, port));
    let both = new_socket(address).and_then(|it| it.set_only_v6(false).map(|()| it));
    let socket = both.or_else(|_| {
        address.set_ip(Ipv4Addr::UNSPECIFIED.into());
        new_socket(address)
    })?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(4096).map(|()| socket)
}

/// Returns the hosts if this rank is to lead them, and otherwise once it has done its part.
pub fn take_part(rank: usize, ranks: usize, options: &Options) -> Result<Option<Roster>> {
    if rank >= ranks {
        return Err(format!("the launcher's variables make this rank {rank} of {ranks}").into());
    }
    let leaders = Vec::from_iter([0, ranks - 1].into_iter().take(ranks));
    let mut board = Board::find(ranks, options.timeout)?;
    let ports = board
        .ports(rank)
        .into_iter()
        .filter(|_| leaders.contains(&rank));
    let listener = ports.map(listen).find_map(Result::ok);
    let port = (listener.as_ref()).and_then(|it| Some(it.local_addr().ok()?.as_socket()?.port()));
    let wanted = port.map_or(leaders.clone(), |_| (0..ranks).collect());
    board.post(rank, port.unwrap_or(0), &wanted)?;
    let mut meeting = Meeting {
        rank,
        ranks,
        station: Station::start(options.adapter(), options.timeout),
        timeout: options.timeout,
        patience: options.timeout / if board.is_late { 3 } else { 1 },
        board,
    };
    let mut roster = meeting.hold(&leaders, listener)?;
    if let Some(roster) = &mut roster {
        meeting.board.to_clear = 0..ranks;
        roster.kept.push(Box::new(meeting.board));
    }
    Ok(roster)
}

impl Meeting {
    fn hold(&self, leaders: &[usize], mut listener: Option<Socket>) -> Result<Option<Roster>> {
        let (mut alone, mut losses) = (None, Vec::new());
        for &leader in leaders {
            if leader != self.rank {
                match self.attend(leader) {
                    Ok(()) => return Ok(None),
                    Err(loss) => losses.push(format!("{} {loss}", self.name_of(leader))),
                }
            } else if let Some(listener) = listener.take() {
                let roster = self.gather(listener)?;
                if roster.present().len() > 1 || self.ranks == 1 {
                    return Ok(Some(roster));
                }
                alone = Some(roster);
            } else {
                losses.push(format!("{} finds no free port", self.name_of(leader)));
            }
        }
        // Rank 0 reports, and fails. If another failed, the launcher might end the check for all.
        if self.rank == 0 && alone.is_some() {
            return Ok(alone);
        }
        let (name, losses, remedy) = (
            self.name_of(self.rank),
            losses.join(", and "),
            self.board.remedy(),
        );
        let problem = format!("{name} takes no part in the check: {losses}; {remedy}");
        match self.rank {
            0 => return Err(problem.into()),
            _ => eprintln!("dapl: {problem}"),
        }
        Ok(None)
    }

    fn name_of(&self, rank: usize) -> String {
        let place = self
            .board
            .card(rank)
            .map(|card| format!(" on {}", card.host));
        format!("rank {rank}{}", place.unwrap_or_default())
    }

    fn call(&self, leader: usize) -> Option<Wire> {
        let deadline = Instant::now() + self.patience;
        let time_left = || deadline.checked_duration_since(Instant::now());
        let connect = |address: SocketAddr| {
            let socket = new_socket(address).ok()?;
            socket
                .connect_timeout(&address.into(), time_left()?.min(ONE_TRY))
                .ok()?;
            Wire::over(socket, self.timeout).ok()
        };
        let mut looked_up = None;
        while time_left().is_some() {
            if let Some(card) = self.board.card(leader) {
                looked_up.take_if(|(known, _)| *known != card);
                let wire = card.own_address().and_then(connect).or_else(|| {
                    let (_, addresses) =
                        looked_up.get_or_insert_with(|| (card.clone(), card.look_up()));
                    addresses.iter().copied().find_map(connect)
                });
                if wire.is_some() {
                    return wire;
                }
            }
            thread::sleep(BETWEEN_TRIES);
        }
        None
    }

    /// An error is the rest of a sentence about the leader.
    fn attend(&self, leader: usize) -> Result<(), &'static str> {
        let mut wire = self.call(leader).ok_or("cannot be reached")?;
        if leader != 0 {
            wire.1.grant(self.patience);
        }
        let outcome = self.station.attend(wire, (&self.board.job, self.rank));
        outcome.map_err(|loss| match loss {
            Loss::Closed => "has ended",
            Loss::Silent => "does not answer",
            Loss::OtherVersion => "has another version of dapl",
        })
    }

    fn gather(&self, listener: Socket) -> Result<Roster> {
        let (job, rank, timeout) = (self.board.job.clone(), self.rank, self.timeout);
        let mut roster = Roster::new(vec![None; self.ranks], timeout);

        let (ours, theirs) = UnixStream::pair()?;
        let (station, wire, own_job) = (
            self.station.clone(),
            Wire::over(theirs, timeout)?,
            job.clone(),
        );
        thread::spawn(move || station.attend(wire, (&own_job, rank)));
        roster
            .door()
            .admit(job.clone(), Wire::over(ours, timeout)?)?;

        let (door, accepting) = (roster.door(), listener.try_clone()?);
        let doorman = thread::spawn(move || -> io::Result<()> {
            loop {
                match accepting.accept() {
                    Ok((socket, _)) => door.admit(job.clone(), Wire::over(socket, timeout)?)?,
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    // The listener has been shut.
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Ok(()),
                    Err(error) => return Err(error),
                }
            }
        });
        let mut missing = roster.gather(self.patience);
        if rank != 0 && missing.iter().any(|&it| it != 0) {
            missing = roster.gather(self.patience);
        }
        listener.shutdown(std::net::Shutdown::Both)?;
        if let Ok(Err(error)) = doorman.join()
            && !missing.is_empty()
        {
            let remedy = "each takes two of `ulimit -n` and one of `ulimit -u` there";
            return Err(format!(
                "{} cannot take in every rank: {error}; {remedy}",
                self.name_of(rank)
            )
            .into());
        }
        for missing in missing {
            roster.names[missing] = self.board.card(missing).map(|card| card.host);
            let problem = format!(
                "did not reach {} in {} s",
                self.name_of(rank),
                timeout.as_secs_f64()
            );
            roster.strike_off(missing, problem, self.board.remedy());
        }
        Ok(roster)
    }
}
