//! UD queue pairs. Each handshake makes a connection of its own, which the consumer sees only as an
//! address handle, and which lasts until both sides have freed theirs.

use super::{
    Soft,
    engine::{Staging, datagram_head},
    expiry::Timer,
    qp::Phase,
};
use crate::{
    abi::DAT_DTO_SUCCESS,
    transport::{
        Access, ConnId, Depth, Destination, PostError, Posted, SendFlags, SendWr, Sge, Wc, WrId,
    },
};
use std::time::Duration;

/// Added to its number, this makes a UD queue pair's name, which no index in `Soft::qps` is.
pub const FIRST_UD: usize = 1 << 31;

/// The number of `qp`, if it is a UD queue pair.
pub fn ud_qp_num(qp: usize) -> Option<u32> {
    Some(qp.checked_sub(FIRST_UD)? as u32)
}

impl Soft {
    /// The queue pair that is to have the link of `conn`.
    pub(super) fn qp_for(&mut self, conn: ConnId, qp: usize) -> usize {
        let index = ud_qp_num(qp).map_or(qp, |_| {
            let least = Depth {
                posts: 1,
                segments: 1,
            };
            // No memory is in PD 0, so the peer can reach none.
            let index = self.add_qp(0, [least; 2], None);
            self.qps[index].progress.staging = Some(Staging::new());
            self.ahs.insert(conn, index);
            index
        });
        self.qps[index].conn = conn;
        index
    }

    #[inline(never)]
    pub(super) fn post_datagram(
        &mut self,
        qp: usize,
        to: Destination,
        request: &SendWr<'_>,
    ) -> Result<Posted, PostError> {
        let receives = ud_qp_num(qp).and_then(|qp_num| self.common.ud_qps.get(&qp_num));
        let scope = receives.ok_or(PostError::Driver(libc::EINVAL))?.scope;
        let memory = self.common.shared_segment.memory();
        let mut bytes = datagram_head(to.qp_num, request.length);
        for &segment in request.segments {
            let span = memory.segment(segment, scope, Access::LOCAL_READ);
            span.map_err(|_| PostError::BadSegment)?
                .append_to(&mut bytes);
        }
        // A peer that has gone only loses it.
        if let Some(&index) = self.ahs.get(&to.ah) {
            self.send_datagram(index, bytes, request.header.has(SendFlags::SOLICITED));
            self.settle();
        }
        // A post that is `Done` may leave nothing to collect.
        if self.common.wcs.is_empty() && self.events.is_empty() {
            return Ok(Posted::Done);
        }
        let done = Wc::new(request.header.wr_id, DAT_DTO_SUCCESS);
        self.common.wcs.push(done);
        Ok(Posted::Queued)
    }

    fn send_datagram(&mut self, index: usize, bytes: Vec<u8>, solicited: bool) {
        let responses = &mut self.qps[index].outbound.responses;
        responses.push_datagram(bytes, solicited);
        self.transmit(index);
    }

    #[inline(never)]
    pub(super) fn post_datagram_receive(
        &mut self,
        qp: usize,
        wr_id: WrId,
        segments: &[Sge],
    ) -> Result<(), PostError> {
        let receives = ud_qp_num(qp).and_then(|qp_num| self.common.ud_qps.get_mut(&qp_num));
        let receives = receives.ok_or(PostError::Driver(libc::EINVAL))?;
        receives.post(self.common.shared_segment.memory(), wr_id, segments)
    }

    /// Frees an address handle, or withdraws the handshake that would make it.
    pub(super) fn release(&mut self, ah: ConnId) {
        let Some(index) = self.ahs.remove(&ah) else {
            return;
        };
        if !matches!(self.qps[index].phase, Phase::Open) {
            return self.shut(index);
        }
        self.send_datagram(index, Vec::new(), false);
        self.close_if_released(index);
        self.settle();
    }

    /// If our release has yet to leave, the peer closes once it has that.
    pub(super) fn close_if_released(&mut self, index: usize) {
        let qp = &self.qps[index];
        let staging = qp.progress.staging.as_ref();
        if staging.is_some_and(|staging| staging.is_released)
            && !self.ahs.contains_key(&qp.conn)
            && qp.outbound.is_idle()
        {
            self.shut(index);
        }
    }

    /// For a queue pair that has been shut. Whoever did that may still be using it.
    pub(super) fn discard_if_for_datagrams(&mut self, index: usize) {
        if self.qps[index].progress.staging.is_some() {
            self.ahs.remove(&self.qps[index].conn);
            self.timers.set(Timer::Discard(index), Duration::ZERO);
        }
    }
}
