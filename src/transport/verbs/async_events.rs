//! The device's asynchronous events.

use super::{Verbs, owned::check, qp_state::Phase};
use crate::transport::{Ending, Notice};
use rdma_sys::{ibv_event_type::*, *};
use std::{ffi::c_int, io, mem::MaybeUninit};

const CQ_ERROR: u32 = IBV_EVENT_CQ_ERR as u32;
const QP_FATAL: u32 = IBV_EVENT_QP_FATAL as u32;
const QP_REQUEST_ERROR: u32 = IBV_EVENT_QP_REQ_ERR as u32;
const QP_ACCESS_ERROR: u32 = IBV_EVENT_QP_ACCESS_ERR as u32;
const QP_FIRST_DATA: u32 = IBV_EVENT_COMM_EST as u32;
const QP_LAST_RECEIVE: u32 = IBV_EVENT_QP_LAST_WQE_REACHED as u32;
const SRQ_ERROR: u32 = IBV_EVENT_SRQ_ERR as u32;
const SRQ_LOW: u32 = IBV_EVENT_SRQ_LIMIT_REACHED as u32;
const PORT_ERROR: u32 = IBV_EVENT_PORT_ERR as u32;
const PORT_NEW_LID: u32 = IBV_EVENT_LID_CHANGE as u32;
const DEVICE_FATAL: u32 = IBV_EVENT_DEVICE_FATAL as u32;

/// What an event is about. The addresses only identify: the event has been acknowledged.
enum Subject {
    Completions { key: usize, queue: *mut ibv_cq },
    Pair(u32),
    Shared(usize),
    Port(c_int),
    Device,
}

impl Verbs {
    fn next_incident(&self) -> io::Result<(u32, Subject)> {
        let mut storage = MaybeUninit::<ibv_async_event>::uninit();
        let event = storage.as_mut_ptr();
        // SAFETY: the kind says which member holds, and an object lives until its events are
        // acknowledged. The kind is read as a number, for newer kernels have more of them.
        unsafe {
            check(ibv_get_async_event(self.device.context.raw(), event))?;
            let kind = (&raw const (*event).event_type).cast::<u32>().read();
            let element = &(*event).element;
            let subject = match kind {
                CQ_ERROR => Subject::Completions {
                    key: (*element.cq).cq_context.addr(),
                    queue: element.cq,
                },
                QP_FATAL | QP_REQUEST_ERROR | QP_ACCESS_ERROR | QP_FIRST_DATA | QP_LAST_RECEIVE => {
                    Subject::Pair((*element.qp).qp_num)
                }
                SRQ_ERROR | SRQ_LOW => Subject::Shared(element.srq.addr()),
                PORT_ERROR | PORT_NEW_LID => Subject::Port(element.port_num),
                _ => Subject::Device,
            };
            ibv_ack_async_event(event);
            Ok((kind, subject))
        }
    }

    pub(super) fn serve_device(&mut self) {
        loop {
            let (kind, subject) = match self.next_incident() {
                Ok(incident) => incident,
                Err(error) => return self.reading_failed(&error),
            };
            log::debug!(target: "util", "{}: ibv_event_type {kind}", self.device);
            match subject {
                Subject::Completions { key, queue } => self.overflowed(key, queue),
                Subject::Pair(number) => self.pair_incident(number, kind),
                Subject::Shared(address) => self.shared_incident(address, kind),
                Subject::Port(port) if port == c_int::from(self.device.place.port) => {
                    let change = match kind {
                        PORT_ERROR => "has gone down; check its link",
                        _ => "has a new LID, which breaks its connections; connect again",
                    };
                    let cause = format!("port {port} of {} {change}", self.device);
                    self.notices.push_back(Notice::PortFailed { cause });
                }
                Subject::Device if kind == DEVICE_FATAL => self.lose_device("has failed"),
                Subject::Port(_) | Subject::Device => {}
            }
        }
    }

    fn overflowed(&mut self, key: usize, queue: *mut ibv_cq) {
        let ours = self.dispatchers.get(key).is_some_and(|dispatcher| {
            !dispatcher.failed && dispatcher.parts.iter().any(|it| it.queue.raw() == queue)
        });
        if ours {
            let (device, limit) = (&self.device, self.device.attributes.max_cqe);
            let cause = format!(
                "a completion queue of {device} has overflowed; \
                 keep fewer than {limit} posts outstanding on one queue"
            );
            self.completions_failed(key, true, cause);
        }
    }

    fn pair_incident(&mut self, number: u32, kind: u32) {
        let Some(link) = self.links.get_mut(&number) else {
            return;
        };
        let cause = match (kind, &link.phase, &link.connection) {
            (QP_LAST_RECEIVE, ..) => return link.released_shared = true,
            (QP_FIRST_DATA, Phase::Offered { active: false }, Some((_, id))) => {
                return id.note_data_arrived();
            }
            (QP_FIRST_DATA, ..) | (_, Phase::Ended { .. }, _) => return,
            (QP_ACCESS_ERROR, ..) => {
                "the peer used memory that it has no right to; check its key, address and length"
            }
            (QP_REQUEST_ERROR, ..) => {
                "the peer made an invalid request; check its alignment, and the read depths"
            }
            _ => "the device has failed its queue pair; read `dmesg`, and check the peer's log",
        };
        let (endpoint, dispatchers, cause) = (link.owner, link.dispatchers, cause.to_owned());
        // A failed completion says more, so it goes first.
        dispatchers.into_iter().for_each(|key| self.drain(key));
        self.notices
            .push_back(Notice::QueueFailed { endpoint, cause });
    }

    /// Soft-RoCE reports some failures as nothing more than a flush. On iWARP a flush may also
    /// mean that the peer has closed, and rdma_cm always says what became of the connection.
    pub(super) fn work_failed(&mut self, number: u32) {
        let Some(link) = self.links.get(&number) else {
            return;
        };
        let live = matches!(link.phase, Phase::Connected | Phase::Finishing);
        if live && !self.device.iwarp {
            // An event would say more.
            self.serve_device();
            let cause = "the device has failed a transfer; check every segment against its LMR, and see the peer's messages";
            self.end(number, Ending::Broken(cause.into()));
        }
    }

    fn shared_incident(&mut self, address: usize, kind: u32) {
        if let Some(&shared_queue) = self.shared_queues.get(&address) {
            self.notices.push_back(match kind {
                SRQ_LOW => Notice::LowWatermark { shared_queue },
                _ => Notice::SharedQueueFailed {
                    shared_queue,
                    cause: format!("{} has failed it; read `dmesg`", self.device),
                },
            });
        }
    }

    /// The kernel answers EIO on the descriptors of a device that it has taken away.
    pub(super) fn reading_failed(&mut self, error: &io::Error) {
        if error.raw_os_error() == Some(libc::EIO) {
            self.lose_device("has been removed");
        }
    }

    #[cold]
    pub(super) fn lose_device(&mut self, fate: &str) {
        if std::mem::replace(&mut self.gone, true) {
            return;
        }
        // From now on these descriptors may be ready for ever.
        let incidents = self.device.context.descriptor();
        self.reactor.control().remove(incidents);
        self.reactor.retire_data();
        let remedy = "close the adapter, and open it again when the device is back";
        let cause = format!("{} {fate}; {remedy}", self.device);
        self.notices.push_back(Notice::DeviceFailed { cause });
        let in_use = |phase: &Phase| !matches!(phase, Phase::Unconnected);
        let links = self.links.iter().filter(|(_, link)| in_use(&link.phase));
        for number in links.map(|(&number, _)| number).collect::<Vec<_>>() {
            self.end(number, Ending::Broken("".into()));
        }
    }
}
