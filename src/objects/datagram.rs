//! UD endpoints: their handshakes, and the address handles that those make.

use super::{Event, Ia, state::State};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::{ConnId, Destination, Ending, IaAddress, QpType, Transport},
};

/// A UD handshake. It stays until the consumer has freed its address handle and its context.
pub struct UdPeer {
    ep: usize,
    ah: Ah,
    has_context: bool,
    pub is_passive: bool,
    pub address: IaAddress,
    pub qp_num: u32,
    /// The request's on the passive side, and the answer's on the active one. Events point into it.
    pub private_data: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ah {
    Awaited,
    Usable,
    Gone,
}

impl<T: Transport> Ia<T> {
    pub(super) fn ensure_service(&self, ep: usize, needed: QpType) -> Result<()> {
        ensure(self.eps[ep].qp_type() == needed, || {
            Error::bad_handle(DAT_INVALID_HANDLE_EP).because(match needed {
                QpType::Rc => "the endpoint is for datagrams; pass one of DAT_SERVICE_TYPE_RC",
                QpType::Ud => {
                    "the endpoint is not for datagrams; pass one of DAT_IB_SERVICE_TYPE_UD"
                }
            })
        })
    }

    /// `request` is the private data of the request that is being accepted.
    pub(super) fn begin_handshake(
        &mut self,
        ep: usize,
        (conn, address): (ConnId, IaAddress),
        request: Option<Vec<u8>>,
    ) {
        // One that was reserved or made for the request is the consumer's again.
        (self.eps[ep].state, self.eps[ep].is_known_to_peers) = (State::Unconnected, true);
        let peer = UdPeer {
            ep,
            ah: Ah::Awaited,
            has_context: true,
            is_passive: request.is_some(),
            address,
            qp_num: 0,
            private_data: request.unwrap_or_default(),
        };
        self.ud_peers.insert(conn, peer);
        self.watch_activity();
    }

    pub(super) fn resolve_peer(&mut self, conn: ConnId, qp_num: u32, private_data: Vec<u8>) {
        let Some(peer) = self.ud_peers.get_mut(&conn) else {
            return;
        };
        (peer.ah, peer.qp_num) = (Ah::Usable, qp_num);
        let counter = match peer.is_passive {
            true => DCNT_IA_CM_PASSIVE_EST,
            false => {
                peer.private_data = private_data;
                DCNT_IA_CM_ACTIVE_EST
            }
        };
        self.count(counter);
        self.enter_connection(self.ud_peers[&conn].ep);
        self.report_handshake(conn, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
    }

    pub(super) fn end_handshake(&mut self, conn: ConnId, ending: Ending) {
        let Some(peer) = self.ud_peers.get_mut(&conn) else {
            return;
        };
        let (ep, host) = (peer.ep, self.cm.addressing().host_of(&peer.address));
        let explain = |cause: &str| log::error!("datagrams, peer {host}: {cause}");
        match (peer.ah, &ending) {
            (Ah::Awaited, _) => {}
            (Ah::Usable, &Ending::Cut { cause, is_silent }) if is_silent => {
                explain(cause);
                return self.lose_peer(ep, is_silent);
            }
            _ => return,
        }
        (peer.ah, peer.private_data) = (Ah::Gone, Vec::new());
        let number = match ending {
            Ending::Rejected(private_data) => {
                peer.private_data = private_data;
                DAT_IB_UD_CONNECTION_REJECT_EVENT
            }
            Ending::Closed | Ending::Refused if !peer.is_passive => {
                DAT_IB_UD_CONNECTION_REJECT_EVENT
            }
            Ending::Unreachable if !peer.is_passive => DAT_CONNECTION_EVENT_UNREACHABLE,
            Ending::Broken(cause) if !cause.is_empty() => {
                explain(&cause);
                DAT_IB_UD_CONNECTION_ERROR_EVENT
            }
            _ => DAT_IB_UD_CONNECTION_ERROR_EVENT,
        };
        peer.has_context = !peer.private_data.is_empty();
        self.report_handshake(conn, number);
        self.forget_if_unused(conn);
    }

    fn report_handshake(&mut self, conn: ConnId, number: DAT_EVENT_NUMBER) {
        let ep = &self.eps[self.ud_peers[&conn].ep];
        if let Some(evd) = ep.setup.connect_evd {
            let ep = ep.handle;
            self.deliver(evd, Event::Handshake { ep, number, conn }, true);
        }
    }

    pub(super) fn check_datagram(&self, index: usize, to: Destination, length: u64) -> Result<()> {
        let (pz, mtu) = (self.eps[index].setup.pz, self.description.mtu);
        let peer = self.ud_peers.get(&to.ah);
        let is_usable = |peer: &UdPeer| peer.ah == Ah::Usable && self.eps[peer.ep].setup.pz == pz;
        ensure(peer.is_some_and(is_usable), || {
            Error::bad_argument(4).because(
                "the address handle is freed, or of another PZ; pass one from an event of this endpoint",
            )
        })?;
        ensure(length <= mtu.into(), || {
            Error::of(DAT_LENGTH_ERROR).because(format_args!(
                "{length} bytes are more than a datagram holds; send at most the MTU, {mtu}"
            ))
        })
    }

    /// One whose handshake is over.
    fn ud_peer_of(&mut self, ep: usize, conn: ConnId) -> Result<&mut UdPeer> {
        self.ensure_service(ep, QpType::Ud)?;
        let peer = self.ud_peers.get_mut(&conn);
        peer.filter(|peer| peer.ah != Ah::Awaited)
            .ok_or(Error::bad_argument(2))
    }

    pub fn free_ah(&mut self, ep: usize, ah: ConnId) -> Result<()> {
        let peer = self.ud_peer_of(ep, ah)?;
        ensure(peer.ah == Ah::Usable, || Error::bad_argument(2))?;
        peer.ah = Ah::Gone;
        self.transport.destroy_ah(ah);
        self.forget_if_unused(ah);
        self.collect();
        Ok(())
    }

    /// The handshake's private data goes with its context.
    pub fn free_context(&mut self, ep: usize, context: ConnId) -> Result<()> {
        let peer = self.ud_peer_of(ep, context)?;
        ensure(peer.has_context, || Error::bad_argument(2))?;
        (peer.has_context, peer.private_data) = (false, Vec::new());
        self.forget_if_unused(context);
        Ok(())
    }

    fn forget_if_unused(&mut self, conn: ConnId) {
        let peer = &self.ud_peers[&conn];
        if peer.ah == Ah::Gone && !peer.has_context {
            self.ud_peers.remove(&conn);
        }
    }

    pub(super) fn forget_ud_peers(&mut self, index: usize) {
        let Some(qp) = &self.eps[index].qp else {
            return;
        };
        for (conn, peer) in self.ud_peers.extract_if(.., |_, peer| peer.ep == index) {
            if peer.ah == Ah::Awaited {
                self.cm.abort(&mut self.transport, conn, qp, None);
            }
            self.transport.destroy_ah(conn);
        }
    }
}
