//! Listening, and answering requests.

use crate::transport::verbs::{
    Verbs,
    cm::rdma::id::{ConnLimits, ConnParam, Id, IdToken, RdmaEvent},
    qp::Qp,
    qp_state::{Role, Stage},
    soft_iwarp::PORT_RETRIES,
};
use crate::{
    error::{Error, Result},
    transport::{Ending, Notice, REJECT_PREFIX, with_scratch},
};
use std::io::ErrorKind;

pub struct Listener {
    token: IdToken,
    _id: Id,
}

pub struct Incoming(IdToken);

impl Verbs {
    pub(in crate::transport::verbs) fn start_listening(
        &mut self,
        context: usize,
        port: u16,
    ) -> Result<(Listener, u16)> {
        let mut address = self.device.place.address;
        if port == self.anchor.local_port() {
            // The kernel happened to give the adapter's own identifier this port.
            self.anchor = crate::transport::verbs::anchor(&self.channel, address)?;
        }
        address.set_port(port);
        let mut retries = if port == 0 { PORT_RETRIES } else { 0 };
        let (token, id) = loop {
            let (token, id) = self.create_id()?;
            match id.bind(address).and_then(|()| id.listen()) {
                Ok(()) => break (token, id),
                Err(error) if error.kind() == ErrorKind::AddrInUse && retries > 0 => retries -= 1,
                Err(error) => return Err(Error::listening(address, error)),
            }
        };
        self.roles.insert(token, Role::Listener { context });
        let port = id.local_port();
        Ok((Listener { token, _id: id }, port))
    }

    pub(in crate::transport::verbs) fn end_listening(&mut self, listener: Listener) {
        let Some(Role::Listener { context }) = self.roles.remove(&listener.token) else {
            return;
        };
        // Destroying the identifier of a request refuses it.
        self.notices.retain(|notice| match notice {
            Notice::ConnRequest {
                listener, incoming, ..
            } if *listener == context => {
                self.roles.remove(&incoming.0);
                false
            }
            _ => true,
        });
    }

    pub(in crate::transport::verbs) fn request_arrived(
        &mut self,
        listener: usize,
        id: Id,
        mut event: RdmaEvent,
    ) {
        let scratch = self.take_scratch(&mut event.private_data);
        let token = self.new_token();
        id.set_token(token);
        self.notices.push_back(Notice::ConnRequest {
            listener,
            incoming: Incoming(token),
            peer: id.peer(),
            private_data: event.private_data,
        });
        let limits = ConnLimits {
            reads_in: event.limits.reads_in.min(self.device.reads_in()),
            reads_out: event.limits.reads_out.min(self.device.reads_out()),
            ..event.limits
        };
        self.roles.insert(
            token,
            Role::Requested {
                id,
                limits,
                scratch,
            },
        );
    }

    pub(in crate::transport::verbs) fn accept_request(
        &mut self,
        qp: &Qp,
        incoming: Incoming,
        data: &[u8],
    ) {
        let (token, qp_num) = (incoming.0, qp.qp_num);
        let Some(Role::Requested {
            id,
            limits,
            scratch,
        }) = self.roles.remove(&token)
        else {
            return self.end(qp_num, Ending::Closed);
        };
        let param = ConnParam {
            qp_num,
            shared_receives: !qp.handle.srq.is_null(),
            limits,
            private_data: with_scratch(data, scratch.and(self.scratch_of(qp_num))),
        };
        if limits.reads_out != 0 {
            self.choose_probe(qp_num, scratch);
        }
        self.attach(qp_num, token, id.clone(), Stage::Offered { active: false });
        let accepted = self.make_ready(qp_num, &id, |id| self.sending(|| id.accept(&param)));
        accepted.unwrap_or_else(|ending| self.end(qp_num, ending));
    }

    pub(in crate::transport::verbs) fn reject_request(
        &mut self,
        incoming: Incoming,
        data: Option<&[u8]>,
    ) {
        if let Some(Role::Requested { id, .. }) = self.roles.remove(&incoming.0) {
            let data = data.map_or_else(Vec::new, |data| [&REJECT_PREFIX, data].concat());
            if let Err(error) = self.sending(|| id.reject(&data)) {
                log::debug!(target: "cm", "{} left before its rejection: {error}", id.peer());
            }
        }
    }
}
