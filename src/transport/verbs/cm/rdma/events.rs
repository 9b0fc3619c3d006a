//! rdma_cm's events, and the part of the handshake that both sides share.

use super::{
    RdmaCm, Role,
    id::{Id, RdmaEvent},
};
use crate::transport::{
    ConnId, Ending, Remote, cma,
    verbs::{Verbs, qp_state::Stage},
};
use rdma_sys::{ibv_qp_state::*, rdma_cm_event_type::*};
use std::io;

/// Makes a queue pair ready to send on the connection of `id`, and then gives the peer our `answer`.
pub fn ready_and_answer(
    verbs: &Verbs,
    qp_num: u32,
    id: &Id,
    answer: impl FnOnce(&Id) -> io::Result<()>,
) -> Result<(), Ending> {
    // rdma_cm refuses these calls once the peer has withdrawn.
    let withdrawn = |error| {
        log::debug!(target: "cm", "{} left during the handshake: {error}", id.peer());
        Ending::Closed
    };
    let to = |state| id.transition(state).map_err(withdrawn);
    verbs.make_ready(
        qp_num,
        &mut [to(IBV_QPS_INIT)?, to(IBV_QPS_RTR)?, to(IBV_QPS_RTS)?],
    )?;
    answer(id).map_err(withdrawn)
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

    fn advance(&mut self, verbs: &mut Verbs, conn: ConnId, mut event: RdmaEvent) {
        let Some(connection) = self.connections.get(&conn) else {
            return;
        };
        let (qp_num, id) = (connection.qp_num, &connection.id);
        let Some(stage) = verbs.stage(qp_num) else {
            return;
        };
        let establish =
            |verbs: &mut Verbs, data| verbs.establish(qp_num, id.local_port().into(), data);
        let ending = match (stage, event.kind) {
            (Stage::Connecting, _) if connection.resolving.is_some() => {
                if let Err(error) = self.resolve_further(verbs, conn, &event) {
                    verbs.end(qp_num, self.unreachable(verbs, conn, &error));
                }
                return;
            }
            (Stage::Connecting, RDMA_CM_EVENT_CONNECT_RESPONSE) => {
                match ready_and_answer(verbs, qp_num, id, Id::establish) {
                    Ok(()) => return establish(verbs, event.private_data),
                    Err(ending) => ending,
                }
            }
            // On iWARP the kernel readies the queue pair.
            (Stage::Connecting, RDMA_CM_EVENT_ESTABLISHED) => {
                let scratch = take_scratch(verbs, &mut event.private_data);
                verbs.choose_receipt_read(qp_num, scratch);
                return establish(verbs, event.private_data);
            }
            (Stage::Accepting, RDMA_CM_EVENT_ESTABLISHED) => return establish(verbs, Vec::new()),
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
