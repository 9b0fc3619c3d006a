//! Sending and reading one side's half of a handshake.
//!
//! Over TCP it is an MPA frame. Over a local socket a hello comes first, with the version of the
//! shared-memory format and the sender's address, and the files to map travel with it.

use super::{
    PRIVATE_DATA,
    mpa::{Mpa, Parsed},
};
use crate::{
    sys::{Private, own_user_at},
    transport::{cma::REJECT_PREFIX, soft::shm::Process},
};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use socket2::{SockAddr, Socket};
use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    os::fd::{BorrowedFd, OwnedFd},
};

/// Of the hello's tail, the shared segment and the channel. The magic and this number never move.
const VERSION: u32 = 4;
const MAGIC: &[u8; 8] = b"dapl-shm";
const HELLO: usize = 28;

/// Where this user's adapter on `address` takes local connections. The name is abstract: it is
/// no file, it goes with its process, and like the address it belongs to one network namespace.
/// There are spares, for a child that has just been forked can hold a closed listener's name.
pub fn local_names(address: SocketAddr) -> impl Iterator<Item = SockAddr> {
    let (user, ip, port) = (
        rustix::process::geteuid().as_raw(),
        address.ip(),
        address.port(),
    );
    (0..4).flat_map(move |spare| SockAddr::unix(format!("\0dapl-rs/{user}/{ip}/{port}/{spare}")))
}

/// The process at the other end of a local socket, if it is this user's.
pub fn trusted_peer(socket: &Socket) -> Option<Process> {
    own_user_at(socket).map(Process)
}

/// Sends `frame`, after a hello if `local` gives our address and files. A new socket has room.
pub fn send(
    socket: &Socket,
    frame: &Mpa,
    local: Option<(IpAddr, &[BorrowedFd<'_>])>,
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let (mut bytes, mut ancillary) = (Vec::new(), SendAncillaryBuffer::new(&mut space));
    if let Some((address, files)) = local {
        let address = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        bytes = [MAGIC, &VERSION.to_be_bytes()[..], &address.octets()].concat();
        if !files.is_empty() {
            ancillary.push(SendAncillaryMessage::ScmRights(files));
        }
    }
    bytes.extend(frame.encode());
    match net::sendmsg(
        socket,
        &[IoSlice::new(&bytes)],
        &mut ancillary,
        SendFlags::NOSIGNAL,
    )? == bytes.len()
    {
        true => Ok(()),
        false => Err(io::ErrorKind::WriteZero.into()),
    }
}

pub enum Failure {
    Socket(io::Error),
    Closed,
    Invalid(&'static str),
    /// "cause; remedy".
    OtherVersion(String),
}

/// The peer's half, as far as it has come.
#[derive(Default)]
pub struct Greeting {
    /// Set on a local socket.
    pub process: Option<Process>,
    pub files: Vec<Private<OwnedFd>>,
    bytes: Vec<u8>,
}

impl Greeting {
    pub fn from(process: Option<Process>) -> Self {
        Self {
            process,
            ..Self::default()
        }
    }

    /// The address in the hello.
    pub fn address(&self) -> Option<IpAddr> {
        let octets: &[u8; 16] = self.bytes.get(..HELLO)?.last_chunk()?;
        self.process.map(|_| Ipv6Addr::from(*octets).to_canonical())
    }

    fn parse(&self, is_reply: bool) -> Result<Parsed, Failure> {
        if self.process.is_none() {
            return Ok(Mpa::parse(&self.bytes, is_reply));
        }
        let Some((hello, frame)) = self.bytes.split_first_chunk::<HELLO>() else {
            return Ok(Parsed::Needs(HELLO - self.bytes.len()));
        };
        match u32::from_be_bytes([hello[8], hello[9], hello[10], hello[11]]) {
            _ if !hello.starts_with(MAGIC) => Err(Failure::Invalid("it is not this library")),
            VERSION => Ok(Mpa::parse(frame, is_reply)),
            other => Err(Failure::OtherVersion(format!(
                "the peer's shared-memory format is version {other} and ours is {VERSION}; \
                 give both the same library, or use dapl-tcp"
            ))),
        }
    }

    /// Reads what has come, and never past the frame's end. `None` until it is whole.
    pub fn read(&mut self, socket: &Socket, is_reply: bool) -> Result<Option<Mpa>, Failure> {
        loop {
            let mut chunk = match self.parse(is_reply)? {
                // Consumers copy it into buffers of the size that we advertise.
                Parsed::Whole(frame)
                    if frame.private_data.len()
                        > PRIVATE_DATA + usize::from(frame.reject) * REJECT_PREFIX.len() =>
                {
                    return Err(Failure::Invalid("it sent more private data than we take"));
                }
                Parsed::Whole(frame) => return Ok(Some(frame)),
                Parsed::Invalid(why) => return Err(Failure::Invalid(why)),
                Parsed::Needs(count) => vec![0; count],
            };
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
            let mut ancillary = RecvAncillaryBuffer::new(&mut space);
            match net::recvmsg(
                socket,
                &mut [IoSliceMut::new(&mut chunk)],
                &mut ancillary,
                RecvFlags::CMSG_CLOEXEC,
            ) {
                Err(rustix::io::Errno::AGAIN) => return Ok(None),
                Err(error) => return Err(Failure::Socket(error.into())),
                Ok(message) if message.bytes == 0 => return Err(Failure::Closed),
                // The kernel drops the files that it has no descriptors for.
                Ok(message) if message.flags.contains(net::ReturnFlags::CTRUNC) => {
                    return Err(Failure::Socket(rustix::io::Errno::MFILE.into()));
                }
                Ok(message) => self.bytes.extend(&chunk[..message.bytes]),
            }
            for message in ancillary.drain() {
                if let (RecvAncillaryMessage::ScmRights(files), true) =
                    (message, self.files.is_empty())
                {
                    self.files.extend(files.map(Private::new));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{io::Write, os::unix::net::UnixStream};

    #[test]
    fn another_version_of_the_shared_memory_format_is_refused_by_name() {
        let (mut theirs, ours) = UnixStream::pair().unwrap();
        theirs
            .write_all(&[MAGIC, &99_u32.to_be_bytes()[..], &[0; 16]].concat())
            .unwrap();
        let ours = Socket::from(OwnedFd::from(ours));
        let outcome = Greeting::from(trusted_peer(&ours)).read(&ours, false);
        assert!(
            matches!(outcome, Err(Failure::OtherVersion(text)) if text.contains("version 99 and ours is 4"))
        );
    }
}
