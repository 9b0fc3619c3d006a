//! Listening, and answering requests.

use crate::transport::verbs::{
    Verbs,
    cm::rdma::id::{Event, Id, Offer, Terms, Token},
    qp::Queue,
    qp_state::{Phase, Role},
    soft_iwarp::PORT_RETRIES,
};
use crate::{
    error::{Error, Result},
    transport::{Ending, Notice, REJECT_PREFIX, with_scratch},
};
use std::io::ErrorKind;

pub struct Listener {
    token: Token,
    _id: Id,
}

pub struct Incoming(Token);

impl Verbs {
    pub(in crate::transport::verbs) fn start_listening(
        &mut self,
        owner: usize,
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
        self.roles.insert(token, Role::Listener { owner });
        let port = id.local_port();
        Ok((Listener { token, _id: id }, port))
    }

    pub(in crate::transport::verbs) fn end_listening(&mut self, listener: Listener) {
        let Some(Role::Listener { owner }) = self.roles.remove(&listener.token) else {
            return;
        };
        // Destroying the identifier of a request refuses it.
        self.notices.retain(|notice| match notice {
            Notice::Request {
                listener, incoming, ..
            } if *listener == owner => {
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
        mut event: Event,
    ) {
        let scratch = self.take_scratch(&mut event.private_data);
        let token = self.new_token();
        id.set_token(token);
        self.notices.push_back(Notice::Request {
            listener,
            incoming: Incoming(token),
            peer: id.peer(),
            private_data: event.private_data,
        });
        let terms = Terms {
            reads_in: event.terms.reads_in.min(self.device.reads_in()),
            reads_out: event.terms.reads_out.min(self.device.reads_out()),
            ..event.terms
        };
        self.roles
            .insert(token, Role::Request { id, terms, scratch });
    }

    pub(in crate::transport::verbs) fn accept_request(
        &mut self,
        queue: &Queue,
        incoming: Incoming,
        data: &[u8],
    ) {
        let (token, number) = (incoming.0, queue.number);
        let Some(Role::Request { id, terms, scratch }) = self.roles.remove(&token) else {
            return self.end(number, Ending::Closed);
        };
        let offer = Offer {
            queue_number: number,
            shared_receives: !queue.pair.srq.is_null(),
            terms,
            private_data: with_scratch(data, scratch.and(self.scratch_of(number))),
        };
        if terms.reads_out != 0 {
            self.choose_probe(number, scratch);
        }
        self.attach(number, token, id.clone(), Phase::Offered { active: false });
        let accepted = self.make_ready(number, &id, |id| self.sending(|| id.accept(&offer)));
        accepted.unwrap_or_else(|ending| self.end(number, ending));
    }

    pub(in crate::transport::verbs) fn reject_request(
        &mut self,
        incoming: Incoming,
        data: Option<&[u8]>,
    ) {
        if let Some(Role::Request { id, .. }) = self.roles.remove(&incoming.0) {
            let data = data.map_or_else(Vec::new, |data| [&REJECT_PREFIX, data].concat());
            if let Err(error) = self.sending(|| id.reject(&data)) {
                log::debug!(target: "cm", "{} left before its rejection: {error}", id.peer());
            }
        }
    }
}
