//! rdma_cm's events, and the part of the handshake that both sides share.

use super::{
    RdmaCm, Role, anchor,
    id::{ConnLimits, Id, RdmaEvent},
};
use crate::transport::{
    ConnId, Ending, Remote, cma,
    verbs::{Verbs, qp_state::Stage},
};
use rdma_sys::{ibv_qp_state::*, rdma_cm_event_type::*};
use std::io;

/// rdma_cm refuses a step of the handshake once the peer has withdrawn.
pub fn failed_handshake(verbs: &Verbs, id: &Id, error: io::Error) -> Ending {
    if error.raw_os_error() == Some(libc::ENOMEM) {
        return verbs.unready(&error);
    }
    log::debug!(target: "cm", "{} left during the handshake: {error}", id.peer());
    Ending::Closed
}

/// Makes a queue pair ready to send on the connection of `id`, and then gives the peer our `answer`.
pub fn ready_and_answer(
    verbs: &Verbs,
    (qp_num, limits): (u32, ConnLimits),
    id: &Id,
    answer: impl FnOnce(&Id) -> io::Result<()>,
) -> Result<(), Ending> {
    let failed = |error| failed_handshake(verbs, id, error);
    let to = |state| id.transition(state).map_err(failed);
    let mut steps = [to(IBV_QPS_INIT)?, to(IBV_QPS_RTR)?, to(IBV_QPS_RTS)?];
    verbs.make_ready(qp_num, &mut steps, limits.read_depths())?;
    answer(id).map_err(failed)
}

/// Takes from the peer's private data what its receipts are to read.
pub fn take_scratch(verbs: &Verbs, private_data: &mut Vec<u8>) -> Option<Remote> {
    cma::take_scratch(Some(private_data).filter(|_| verbs.device.iwarp)?)
}

impl RdmaCm {
    pub(super) fn take_events(&mut self, verbs: &mut Verbs) {
        while let Some(mut event) = self.channel.next_event() {
            log::trace!(target: "cm", "rdma_cm: {}, status {}", event.name(), event.status);
            match (event.kind, self.roles.get(&event.token)) {
                (RDMA_CM_EVENT_DEVICE_REMOVAL, _) => verbs.lose_device("has been removed"),
                // Every identifier gets one, and the anchor's is enough.
                (RDMA_CM_EVENT_ADDR_CHANGE, _) if event.token == 0 => self.follow_address(verbs),
                (RDMA_CM_EVENT_ADDR_CHANGE | RDMA_CM_EVENT_TIMEWAIT_EXIT, _) | (_, None) => {}
                (_, Some(&Role::Listener { context, .. })) => {
                    if let Some(id) = event.request.take() {
                        self.take_request(verbs, context, id, event);
                    }
                }
                (_, Some(&Role::Connection(conn))) => self.advance(verbs, conn, event),
                // The client has gone, or the peer has answered our disconnect.
                (_, Some(Role::Requested { .. } | Role::Disconnecting { .. })) => {
                    self.roles.remove(&event.token);
                }
            }
        }
    }

    /// A bond has failed over, which matters only if its other port is on another device.
    fn follow_address(&self, verbs: &Verbs) {
        let now = anchor(&self.channel, self.addressing.0);
        if let Ok(Err(error)) = now.map(|id| self.check_device(verbs, &id)) {
            log::error!("connections: {error}");
        }
    }

    fn advance(&mut self, verbs: &mut Verbs, conn: ConnId, mut event: RdmaEvent) {
        let Some(connection) = self.connections.get_mut(&conn) else {
            return;
        };
        let was_lent = connection.loan.take().is_some();
        let (qp_num, id, offered) = (connection.qp_num, &connection.id, connection.reads);
        let Some(stage) = verbs.stage(qp_num) else {
            return;
        };
        // Of an accept on InfiniBand or RoCE.
        let agreed = event.limits.within(offered);
        let establish = |verbs: &mut Verbs, reads, data| {
            verbs.establish(qp_num, id.local_port().into(), reads, data)
        };
        let ending = match (stage, event.kind) {
            (Stage::Connecting, _) if connection.resolving.is_some() => {
                if let Err(error) = self.resolve_further(verbs, conn, &event) {
                    verbs.end(qp_num, self.unreachable(verbs, conn, &error));
                }
                return;
            }
            (Stage::Connecting, RDMA_CM_EVENT_CONNECT_RESPONSE) => {
                match ready_and_answer(verbs, (qp_num, agreed), id, Id::establish) {
                    Ok(()) => return establish(verbs, agreed.read_depths(), event.private_data),
                    Err(ending) => ending,
                }
            }
            (Stage::Connecting, RDMA_CM_EVENT_ESTABLISHED) if was_lent => {
                verbs.set_rnr_timer(qp_num);
                return establish(verbs, agreed.read_depths(), event.private_data);
            }
            // On iWARP the kernel readies the queue pair.
            (Stage::Connecting, RDMA_CM_EVENT_ESTABLISHED) => {
                let scratch = take_scratch(verbs, &mut event.private_data);
                verbs.choose_receipt_read(qp_num, scratch);
                return establish(verbs, offered, event.private_data);
            }
            (Stage::Accepting, RDMA_CM_EVENT_ESTABLISHED) => {
                return establish(verbs, offered, Vec::new());
            }
            (Stage::Connecting, RDMA_CM_EVENT_REJECTED) => {
                cma::ending_of_reject(&event.private_data)
            }
            (Stage::Connecting, _) => self.unreachable(verbs, conn, &event.error()),
            (_, RDMA_CM_EVENT_ESTABLISHED) => return,
            (_, RDMA_CM_EVENT_DISCONNECTED | RDMA_CM_EVENT_REJECTED) => Ending::Closed,
            _ => {
                Ending::Broken(format!("{}; check the peer and the network", event.error()).into())
            }
        };
        // Nothing more will be heard on this identifier.
        self.roles.remove(&event.token);
        verbs.end(qp_num, ending);
    }
}
