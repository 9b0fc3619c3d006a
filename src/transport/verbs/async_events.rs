//! The device's asynchronous events.

use super::{Verbs, owned::check, qp_state::Stage};
use crate::sys::rdma::ibv::{ibv_event_type::*, *};
use crate::transport::{AsyncEvent, Ending, QpEvent, TransportEvent};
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
    CqSet { key: usize, handle: *mut ibv_cq },
    Qp(u32),
    Srq(usize),
    Port(c_int),
    Device,
}

impl Verbs {
    fn next_async_event(&self) -> io::Result<(u32, Subject)> {
        let mut storage = MaybeUninit::<ibv_async_event>::uninit();
        let event = storage.as_mut_ptr();
        // SAFETY: the kind says which member holds, and an object lives until its events are
        // acknowledged. The kind is read as a number, for newer kernels have more of them.
        unsafe {
            check(ibv_get_async_event(self.device.context.raw(), event))?;
            let kind = (&raw const (*event).event_type).cast::<u32>().read();
            let element = &(*event).element;
            let subject = match kind {
                CQ_ERROR => Subject::CqSet {
                    key: (*element.cq).cq_context.addr(),
                    handle: element.cq,
                },
                QP_FATAL | QP_REQUEST_ERROR | QP_ACCESS_ERROR | QP_FIRST_DATA | QP_LAST_RECEIVE => {
                    Subject::Qp((*element.qp).qp_num)
                }
                SRQ_ERROR | SRQ_LOW => Subject::Srq(element.srq.addr()),
                PORT_ERROR | PORT_NEW_LID => Subject::Port(element.port_num),
                _ => Subject::Device,
            };
            ibv_ack_async_event(event);
            Ok((kind, subject))
        }
    }

    pub(super) fn take_async_events(&mut self) {
        loop {
            let (kind, subject) = match self.next_async_event() {
                Ok(event) => event,
                Err(error) => return self.reading_failed(&error),
            };
            log::debug!(target: "util", "{}: ibv_event_type {kind}", self.device);
            match subject {
                Subject::CqSet { key, handle } => self.overflowed(key, handle),
                Subject::Qp(qp_num) => self.qp_event(qp_num, kind),
                Subject::Srq(address) => self.srq_event(address, kind),
                Subject::Port(port) if port == c_int::from(self.device.port_num) => {
                    let change = match kind {
                        PORT_ERROR => "has gone down; check its link",
                        _ => "has a new LID, which breaks its connections; connect again",
                    };
                    let cause = format!("port {port} of {} {change}", self.device);
                    self.report(AsyncEvent::PortFailed(cause));
                }
                Subject::Device if kind == DEVICE_FATAL => self.lose_device("has failed"),
                Subject::Port(_) | Subject::Device => {}
            }
        }
    }

    fn overflowed(&mut self, key: usize, handle: *mut ibv_cq) {
        let ours = self
            .cq_sets
            .get(key)
            .is_some_and(|set| !set.failed && set.cqs.iter().any(|it| it.handle.raw() == handle));
        if ours {
            let (device, limit) = (&self.device, self.device.attributes.max_cqe);
            let cause = format!(
                "a completion queue of {device} has overflowed; \
                 keep fewer than {limit} posts outstanding on one queue"
            );
            self.fail_cq_set(key, AsyncEvent::CqOverflowed, cause);
        }
    }

    fn qp_event(&mut self, qp_num: u32, kind: u32) {
        let Some(state) = self.qps.get_mut(&qp_num) else {
            return;
        };
        state.has_failed |= kind != QP_FIRST_DATA;
        let cause = match (kind, state.stage) {
            (QP_LAST_RECEIVE, _) => return state.last_wqe_reached = true,
            (QP_FIRST_DATA, Stage::Accepting) => {
                let conn = state.conn;
                return self.report(TransportEvent::Qp(conn, QpEvent::FirstData));
            }
            (QP_FIRST_DATA, _) | (_, Stage::Ended { .. }) => return,
            (QP_ACCESS_ERROR, _) => {
                "the peer used memory that it has no right to; check its key, address and length"
            }
            (QP_REQUEST_ERROR, _) => {
                "the peer made an invalid request; check its alignment, and the read depths"
            }
            _ => "the device has failed its queue pair; read `dmesg`, and check the peer's log",
        };
        let (context, cq_sets, cause) = (state.context, state.cq_sets, cause.to_owned());
        // A failed completion says more, so it goes first.
        cq_sets.into_iter().for_each(|key| self.drain(key));
        self.report(AsyncEvent::QpFailed(context, cause));
    }

    /// Soft-RoCE reports some failures as nothing more than a flush. On iWARP a flush may also
    /// mean that the peer has closed, and the CM always says what became of the connection.
    pub(super) fn work_failed(&mut self, qp_num: u32) {
        let Some(state) = self.qps.get_mut(&qp_num) else {
            return;
        };
        if state.handle.qp_type == ibv_qp_type::IBV_QPT_UD {
            return self.resume_datagrams(&self.qps[&qp_num].handle);
        }
        state.has_failed = true;
        let live = matches!(state.stage, Stage::Connected | Stage::Finishing);
        if live && !self.device.iwarp {
            // An event would say more.
            self.take_async_events();
            let cause = "the device has failed a transfer; check every segment against its LMR, and see the peer's messages";
            self.end(qp_num, Ending::Broken(cause.into()));
        }
    }

    fn srq_event(&mut self, address: usize, kind: u32) {
        if let Some(&srq) = self.srqs.get(&address) {
            self.report(match kind {
                SRQ_LOW => AsyncEvent::SrqLimitReached(srq),
                _ => AsyncEvent::SrqFailed(
                    srq,
                    format!("{} has failed it; read `dmesg`", self.device),
                ),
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
        let async_events = self.device.context.descriptor();
        self.reactor.control().remove(async_events);
        self.reactor.retire_data();
        let remedy = "close the adapter, and open it again when the device is back";
        let cause = format!("{} {fate}; {remedy}", self.device);
        self.report(AsyncEvent::DeviceFailed(cause));
        let in_use = |stage: &Stage| !matches!(stage, Stage::Unconnected);
        let qps = self.qps.iter().filter(|(_, state)| in_use(&state.stage));
        for qp_num in qps.map(|(&qp_num, _)| qp_num).collect::<Vec<_>>() {
            self.end(qp_num, Ending::Broken("".into()));
        }
    }
}
