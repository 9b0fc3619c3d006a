//! rdma_cm's events, and the part of the handshake that both sides share.

use crate::transport::verbs::{
    Verbs,
    cm::rdma::id::{Event, Id, Token},
    qp::steps_to_ready,
    qp_state::{Phase, Role},
};
use crate::{
    error::{Error, Result},
    transport::{Ending, Notice, REJECT_PREFIX},
};
use rdma_sys::rdma_cm_event_type::*;
use std::io;

impl Verbs {
    pub(in crate::transport::verbs) fn create_id(&mut self) -> Result<(Token, Id)> {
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
        number: u32,
        token: Token,
        id: Id,
        phase: Phase,
    ) {
        if let Some(link) = self.links.get_mut(&number) {
            (link.connection, link.phase) = (Some((token, id)), phase);
            self.roles.insert(token, Role::Connection(number));
        }
    }

    pub(in crate::transport::verbs) fn link_of(&self, token: Token) -> Option<u32> {
        match self.roles.get(&token)? {
            Role::Connection(number) => Some(*number),
            _ => None,
        }
    }

    pub(in crate::transport::verbs) fn serve_connections(&mut self) {
        while let Some(mut event) = self.channel.next_event() {
            log::trace!(target: "cm", "rdma_cm: {}, status {}", event.name(), event.status);
            match (event.kind, self.roles.get(&event.token)) {
                (RDMA_CM_EVENT_DEVICE_REMOVAL, _) => self.lose_device("has been removed"),
                (RDMA_CM_EVENT_ADDR_CHANGE | RDMA_CM_EVENT_TIMEWAIT_EXIT, _) | (_, None) => {}
                (_, Some(&Role::Listener { owner })) => {
                    if let Some(id) = event.request.take() {
                        self.request_arrived(owner, id, event);
                    }
                }
                (_, Some(&Role::Connection(number))) => self.connection_event(number, event),
                // The client has gone, or the peer has answered our disconnect.
                (_, Some(Role::Request { .. } | Role::Farewell { .. })) => {
                    self.roles.remove(&event.token);
                }
            }
        }
    }

    fn connection_event(&mut self, number: u32, event: Event) {
        let Some(link) = self.links.get(&number) else {
            return;
        };
        let Some((_, id)) = link.connection.clone() else {
            return;
        };
        let ending = match (&link.phase, event.kind) {
            (Phase::Resolving(_), _) => return self.resolution_event(number, &id, &event),
            (Phase::Offered { .. }, RDMA_CM_EVENT_CONNECT_RESPONSE) => {
                match self.make_ready(number, &id, Id::establish) {
                    Ok(()) => return self.established(number, &id, event.private_data),
                    Err(ending) => ending,
                }
            }
            (&Phase::Offered { active }, RDMA_CM_EVENT_ESTABLISHED) => {
                let mut private_data = Vec::new();
                if active {
                    private_data = event.private_data;
                    let scratch = self.take_scratch(&mut private_data);
                    self.choose_probe(number, scratch);
                }
                return self.established(number, &id, private_data);
            }
            (Phase::Offered { active: true }, RDMA_CM_EVENT_REJECTED) => {
                match event.private_data.strip_prefix(&REJECT_PREFIX) {
                    Some(data) => Ending::Rejected(data.to_vec()),
                    None => Ending::Refused,
                }
            }
            (Phase::Offered { active: true }, _) => self.unreachable(&event.error()),
            (_, RDMA_CM_EVENT_ESTABLISHED) => return,
            (_, RDMA_CM_EVENT_DISCONNECTED | RDMA_CM_EVENT_REJECTED) => Ending::Closed,
            _ => {
                Ending::Broken(format!("{}; check the peer and the network", event.error()).into())
            }
        };
        // Nothing more will be heard on this identifier.
        self.roles.remove(&event.token);
        self.end(number, ending);
    }

    /// Makes the queue pair ready to send, and then gives the peer our `answer`.
    pub(in crate::transport::verbs) fn make_ready(
        &self,
        number: u32,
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
        let link = self.links.get(&number).ok_or(Ending::Closed)?;
        let steps = steps_to_ready(id, self.device.reads_in(), self.device.reads_out());
        for step in steps.map_err(withdrawn)? {
            link.pair.modify(step).map_err(refused)?;
        }
        answer(id).map_err(withdrawn)
    }

    fn established(&mut self, number: u32, id: &Id, private_data: Vec<u8>) {
        self.enter(number, Phase::Connected);
        self.notices.push_back(Notice::Established {
            endpoint: self.links[&number].owner,
            local_port: id.local_port(),
            private_data,
        });
    }
}
