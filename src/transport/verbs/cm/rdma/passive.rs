//! Listening, and answering requests.

use super::{
    PORT_RETRIES, RdmaCm, Role, anchor,
    events::{failed_handshake, ready_and_answer, take_scratch},
    id::{ConnParam, Id, IdToken, RdmaEvent, needs_loans},
};
use crate::{
    error::{Error, Result},
    transport::{
        CmEvent, ConnId, Ending, Offer, cma,
        verbs::{Verbs, qp::Qp, qp_state::Stage},
    },
};
use std::{io::ErrorKind, net::SocketAddr};

impl RdmaCm {
    pub(super) fn listening_id(&mut self, address: SocketAddr) -> Result<(IdToken, Id)> {
        if address.port() == self.anchor.local_port() {
            // The kernel happened to give the adapter's own identifier this port.
            self.anchor = anchor(&self.channel, self.addressing.0)?;
        }
        let mut retries = if address.port() == 0 { PORT_RETRIES } else { 0 };
        loop {
            let (token, id) = self.create_id()?;
            match id.bind(address).and_then(|()| id.listen()) {
                Ok(()) => return Ok((token, id)),
                Err(error) if error.kind() == ErrorKind::AddrInUse && retries > 0 => retries -= 1,
                Err(error) => return Err(Error::listening(address, error)),
            }
        }
    }

    pub(super) fn take_request(
        &mut self,
        verbs: &mut Verbs,
        listener: usize,
        id: Id,
        mut event: RdmaEvent,
    ) {
        if let Err(error) = self.check_device(verbs, &id) {
            // Destroying its identifier refuses it.
            return log::error!("listen: a request from {} is refused: {error}", id.peer());
        }
        let scratch = take_scratch(verbs, &mut event.private_data);
        let token = self.new_token();
        id.set_token(token);
        let request = cma::request(ConnId(token as u64), id.peer(), event.private_data);
        verbs.report(CmEvent::Request(listener, request));
        let limits = event.limits.within(verbs.device.read_depths());
        let role = Role::Requested {
            id,
            limits,
            scratch,
        };
        self.roles.insert(token, role);
    }

    pub(super) fn send_accept(
        &mut self,
        verbs: &mut Verbs,
        conn: ConnId,
        qp: &Qp,
        offer: Offer<'_>,
    ) -> Result<(), Ending> {
        let (token, qp_num) = (conn.0 as IdToken, qp.qp_num);
        let Some(Role::Requested {
            id,
            limits,
            scratch,
        }) = self.roles.remove(&token)
        else {
            // The client has gone, so no data can have come.
            verbs.attach(qp_num, conn, Stage::Connecting);
            return Err(Ending::Closed);
        };
        // Not every iWARP peer would learn of lower depths.
        let limits = match verbs.device.iwarp {
            true => limits,
            false => limits.within(offer.reads),
        };
        let ours = scratch.and(verbs.scratch_of(qp_num));
        let private_data = cma::with_scratch(offer.private_data, ours);
        let param = ConnParam::new(qp, limits, private_data);
        if limits.reads_out != 0 {
            verbs.choose_receipt_read(qp_num, scratch);
        }
        verbs.attach(qp_num, conn, Stage::Accepting);
        self.add_connection(conn, (qp_num, limits), (token, id.clone()), None);
        let accept = |id: &Id| verbs.sending(|| id.accept(&param));
        if !needs_loans() {
            return ready_and_answer(verbs, (qp_num, limits), &id, accept);
        }
        let _loan = id.borrow(&qp.handle);
        accept(&id).map_err(|error| failed_handshake(verbs, &id, error))?;
        verbs.set_rnr_timer(qp_num);
        Ok(())
    }
}
