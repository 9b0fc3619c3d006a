//! rdma_cm's events, and the part of the handshake that both sides share.

use crate::transport::verbs::{
    Verbs,
    cm::rdma::id::{Id, IdToken, RdmaEvent},
    qp::steps_to_ready,
    qp_state::{Role, Stage},
};
use crate::{
    error::{Error, Result},
    transport::{Ending, Notice, REJECT_PREFIX},
};
use rdma_sys::rdma_cm_event_type::*;
use std::io;

impl Verbs {
    pub(in crate::transport::verbs) fn create_id(&mut self) -> Result<(IdToken, Id)> {
        let token = self.new_token();
        let id = self
            .channel
            .create_id(token)
            .and_then(|id| match self.tuning.type_of_service {
                0 => Ok(id),
                value => id.set_type_of_service(value).map(|()| id),
            });
        let id = id.map_err(|error| Error::system("create an rdma_cm identifier", error))?;
        Ok((token, id))
    }

    pub(in crate::transport::verbs) fn attach(
        &mut self,
        qp_num: u32,
        token: IdToken,
        id: Id,
        stage: Stage,
    ) {
        if let Some(state) = self.qps.get_mut(&qp_num) {
            (state.connection, state.stage) = (Some((token, id)), stage);
            self.roles.insert(token, Role::Connection(qp_num));
        }
    }

    pub(in crate::transport::verbs) fn link_of(&self, token: IdToken) -> Option<u32> {
        match self.roles.get(&token)? {
            Role::Connection(qp_num) => Some(*qp_num),
            _ => None,
        }
    }

    pub(in crate::transport::verbs) fn serve_connections(&mut self) {
        while let Some(mut event) = self.channel.next_event() {
            log::trace!(target: "cm", "rdma_cm: {}, status {}", event.name(), event.status);
            match (event.kind, self.roles.get(&event.token)) {
                (RDMA_CM_EVENT_DEVICE_REMOVAL, _) => self.lose_device("has been removed"),
                (RDMA_CM_EVENT_ADDR_CHANGE | RDMA_CM_EVENT_TIMEWAIT_EXIT, _) | (_, None) => {}
                (_, Some(&Role::Listener { context })) => {
                    if let Some(id) = event.request.take() {
                        self.request_arrived(context, id, event);
                    }
                }
                (_, Some(&Role::Connection(qp_num))) => self.connection_event(qp_num, event),
                // The client has gone, or the peer has answered our disconnect.
                (_, Some(Role::Requested { .. } | Role::Farewell { .. })) => {
                    self.roles.remove(&event.token);
                }
            }
        }
    }

    fn connection_event(&mut self, qp_num: u32, event: RdmaEvent) {
        let Some(state) = self.qps.get(&qp_num) else {
            return;
        };
        let Some((_, id)) = state.connection.clone() else {
            return;
        };
        let ending = match (&state.stage, event.kind) {
            (Stage::Resolving(_), _) => return self.resolution_event(qp_num, &id, &event),
            (Stage::Offered { .. }, RDMA_CM_EVENT_CONNECT_RESPONSE) => {
                match self.make_ready(qp_num, &id, Id::establish) {
                    Ok(()) => return self.established(qp_num, &id, event.private_data),
                    Err(ending) => ending,
                }
            }
            (&Stage::Offered { active }, RDMA_CM_EVENT_ESTABLISHED) => {
                let mut private_data = Vec::new();
                if active {
                    private_data = event.private_data;
                    let scratch = self.take_scratch(&mut private_data);
                    self.choose_probe(qp_num, scratch);
                }
                return self.established(qp_num, &id, private_data);
            }
            (Stage::Offered { active: true }, RDMA_CM_EVENT_REJECTED) => {
                match event.private_data.strip_prefix(&REJECT_PREFIX) {
                    Some(data) => Ending::Rejected(data.to_vec()),
                    None => Ending::Refused,
                }
            }
            (Stage::Offered { active: true }, _) => self.unreachable(&event.error()),
            (_, RDMA_CM_EVENT_ESTABLISHED) => return,
            (_, RDMA_CM_EVENT_DISCONNECTED | RDMA_CM_EVENT_REJECTED) => Ending::Closed,
            _ => {
                Ending::Broken(format!("{}; check the peer and the network", event.error()).into())
            }
        };
        // Nothing more will be heard on this identifier.
        self.roles.remove(&event.token);
        self.end(qp_num, ending);
    }

    /// Makes the queue pair ready to send, and then gives the peer our `answer`.
    pub(in crate::transport::verbs) fn make_ready(
        &self,
        qp_num: u32,
        id: &Id,
        answer: impl FnOnce(&Id) -> io::Result<()>,
    ) -> Result<(), Ending> {
        // rdma_cm refuses these calls once the peer has withdrawn.
        let withdrawn = |error| {
            log::debug!(target: "cm", "{} left during the handshake: {error}", id.peer());
            Ending::Closed
        };
        let refused = |error| {
            let remedy = "check the port's state and address with `dapl doctor`";
            let cause = format!(
                "{} cannot ready a queue pair: {error}; {remedy}",
                self.device
            );
            Ending::Broken(cause.into())
        };
        let state = self.qps.get(&qp_num).ok_or(Ending::Closed)?;
        let steps = steps_to_ready(id, self.device.reads_in(), self.device.reads_out());
        for step in steps.map_err(withdrawn)? {
            state.handle.modify(step).map_err(refused)?;
        }
        answer(id).map_err(withdrawn)
    }

    fn established(&mut self, qp_num: u32, id: &Id, private_data: Vec<u8>) {
        self.enter(qp_num, Stage::Connected);
        self.notices.push_back(Notice::Established {
            endpoint: self.qps[&qp_num].context,
            local_port: id.local_port(),
            private_data,
        });
    }
}
