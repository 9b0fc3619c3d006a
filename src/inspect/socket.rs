//! The socket on which an adapter's event thread answers `dapl ps`.
//!
//! Its name is abstract, so it goes with its process. A reader sends nothing, and gets one snapshot.

use super::Snapshot;
use crate::sys::{Epoll, Private, Readiness, own_user_at};
use rustix::net::{SendFlags, send};
use socket2::{Domain, SockAddr, Socket, Type};
use std::{collections::VecDeque, io, rc::Rc, time::UNIX_EPOCH};

/// In the reactor, for all of its descriptors.
pub const INSPECTOR_TOKEN: u64 = u64::MAX - 2;
/// As many may wait to be accepted. One more that reads slowly evicts the oldest.
const MOST_READERS: usize = 16;

/// The pid follows, and then a number that keeps the name from being foreseen.
pub fn name_prefix() -> String {
    format!("dapl-rs/{}/ps/", rustix::process::geteuid().as_raw())
}

pub struct Inspector(Private<Socket>);

#[derive(Default)]
pub struct Readers {
    /// Those that have more to read than a socket holds.
    slow: VecDeque<Reader>,
    /// Some could not be accepted, and once they fill the queue nothing announces them.
    pub are_left_waiting: bool,
}

struct Reader {
    socket: Private<Socket>,
    answer: Rc<[u8]>,
    sent: usize,
}

impl Reader {
    /// Returns whether there is more to send.
    fn send_more(&mut self) -> bool {
        while let rest @ [_, ..] = &self.answer[self.sent..] {
            match send(&self.socket, rest, SendFlags::NOSIGNAL) {
                Ok(count) => self.sent += count,
                Err(error) => return error == rustix::io::Errno::AGAIN,
            }
        }
        false
    }
}

impl Inspector {
    pub fn new(control: &Epoll) -> io::Result<Self> {
        let socket = Private::new(Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?);
        let (pid, time) = (std::process::id(), UNIX_EPOCH.elapsed().unwrap_or_default());
        let name = format!("\0{}{pid}/{:x}", name_prefix(), time.as_nanos());
        socket.bind(&SockAddr::unix(name)?)?;
        socket.listen(MOST_READERS as i32)?;
        control.add(&socket, INSPECTOR_TOKEN, Readiness::IN | Readiness::ET)?;
        Ok(Self(socket))
    }

    /// Never blocks. For another user it takes no `snapshot`.
    pub fn serve(
        &self,
        (control, readers): (&Epoll, &mut Readers),
        snapshot: impl FnOnce() -> Option<Snapshot>,
    ) {
        readers.slow.retain_mut(Reader::send_more);
        let accept = || {
            let caller = self.0.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC);
            readers.are_left_waiting = !caller
                .as_ref()
                .is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
            caller.ok()
        };
        let callers = std::iter::from_fn(accept).take(2 * MOST_READERS);
        let callers = callers.map(|(socket, _)| Private::new(socket));
        let callers = Vec::from_iter(callers.filter(|socket| own_user_at(socket).is_some()));
        let snapshot = (!callers.is_empty()).then(snapshot).flatten();
        let Some(Ok(answer)) = snapshot.map(|it| serde_json::to_vec(&it).map(Rc::from)) else {
            return;
        };
        for socket in callers {
            let (answer, sent) = (Rc::clone(&answer), 0);
            let mut reader = Reader {
                socket,
                answer,
                sent,
            };
            let interest = Readiness::OUT | Readiness::ET;
            if reader.send_more()
                && control
                    .add(&reader.socket, INSPECTOR_TOKEN, interest)
                    .is_ok()
            {
                readers.slow.push_front(reader);
                readers.slow.truncate(MOST_READERS);
            }
        }
    }
}
