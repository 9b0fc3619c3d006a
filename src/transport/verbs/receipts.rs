//! Making a write on iWARP complete only once it is placed, as it does on InfiniBand.
//!
//! An iWARP device completes a write when it has left. But a peer answers a read only after it has
//! placed all that came before, so we hold such a completion back and post one: a receipt.

use super::{Verbs, post::InternalWr, qp::Qp, qp_state::QpState, read_order::precedes};
use crate::transport::{Opcode, PostError, Remote, SendFlags, SendWr, Sge, WqType, WrId};
use rdma_sys::{ibv_wc, ibv_wc_status::IBV_WC_SUCCESS};
use std::collections::VecDeque;

/// The read that serves as a receipt.
#[derive(Clone, Copy)]
pub struct ReceiptRead {
    pub source: Remote,
    pub sink: Option<Sge>,
}

impl ReceiptRead {
    /// Needs no key, though some adapters refuse one of 0.
    const EMPTY: Self = Self {
        source: Remote { address: 0, key: 1 },
        sink: None,
    };
}

#[derive(Default)]
pub struct HeldWrites {
    /// `None` if the connection cannot give any. The device's word then stands.
    read: Option<ReceiptRead>,
    /// No request that the consumer will see complete has followed the latest write.
    has_written: bool,
    /// The requests that may complete only with a receipt, oldest first.
    awaiting: VecDeque<WrId>,
    /// How many of those were posted before the receipt that is in flight.
    covered: usize,
    held: VecDeque<ibv_wc>,
}

impl HeldWrites {
    fn note(&mut self, request: &SendWr<'_>) {
        self.has_written |= matches!(request.opcode, Opcode::Write(_)) && request.length != 0;
        let is_a_receipt = matches!(request.opcode, Opcode::Read(_)) && request.length != 0;
        if request.header.has(SendFlags::REPORTED)
            && std::mem::take(&mut self.has_written)
            && !is_a_receipt
        {
            self.awaiting.push_back(request.header.wr_id);
        }
    }

    fn release(&mut self) -> Option<ibv_wc> {
        let oldest = self.awaiting.front();
        self.held
            .pop_front_if(|wc| oldest.is_none_or(|&wr_id| precedes(WrId(wc.wr_id), wr_id)))
    }

    /// The connection is ending. A write that the device has completed was probably placed, and
    /// its target may have closed for that very reason.
    pub fn give_up(&mut self) -> impl Iterator<Item = ibv_wc> {
        self.read = None;
        self.awaiting.clear();
        self.covered = 0;
        self.held.drain(..)
    }
}

impl QpState {
    /// Takes a completion of the request queue, and appends those that may now be reported.
    fn confirm(&mut self, wc: ibv_wc, reported: &mut Vec<ibv_wc>) {
        let receipts = &mut self.receipts;
        let has_failed = wc.status != IBV_WC_SUCCESS;
        match wc.wr_id == InternalWr::Receipt.wr_id().0 {
            true => drop((receipts.awaiting).drain(..std::mem::take(&mut receipts.covered))),
            false => receipts.held.push_back(wc),
        }
        reported.extend(std::iter::from_fn(|| receipts.release()));
        let is_due = !receipts.held.is_empty() && receipts.covered == 0;
        let ask = |read| self.handle.post_receipt(self.post_send, read).is_ok();
        if has_failed || is_due && !receipts.read.is_some_and(ask) {
            reported.extend(receipts.give_up());
        } else if is_due {
            receipts.covered = receipts.awaiting.len();
        }
    }
}

impl Verbs {
    /// What the peer's receipts are to read, if an empty read will not do.
    pub(super) fn scratch_of(&self, qp_num: u32) -> Option<Remote> {
        Some(self.qps.get(&qp_num)?.scratch.as_ref()?.for_peer())
    }

    /// `theirs` is what came with the peer's private data. An adapter could read it only into
    /// memory that the peer may write, so with Soft-iWARP at just one end there are no receipts.
    pub(super) fn choose_receipt_read(&mut self, qp_num: u32, theirs: Option<Remote>) {
        let is_adapter = self.device.iwarp && !self.device.quirks.mishandles_empty_reads;
        if let Some(state) = self.qps.get_mut(&qp_num) {
            state.receipts.read = match (theirs, &state.scratch) {
                (None, _) if is_adapter => Some(ReceiptRead::EMPTY),
                (Some(source), Some(ours)) => Some(ReceiptRead {
                    source,
                    sink: Some(ours.sink()),
                }),
                _ => None,
            };
        }
    }

    /// For a device that `is_complicated`.
    #[cold]
    #[inline(never)]
    pub(super) fn post_with_care(
        &mut self,
        qp: &Qp,
        request: &SendWr<'_>,
    ) -> Result<(), PostError> {
        match self.device.quirks {
            quirks if quirks.reorders_reads => self.post_on_soft_iwarp(qp, *request)?,
            quirks if quirks.fences_only_sends => self.post_behind_reads(qp, *request)?,
            _ => qp.post(*request, self.inline_limit(qp))?,
        }
        let state = self.qps.get_mut(&qp.qp_num);
        if let Some(state) = state.filter(|state| state.receipts.read.is_some()) {
            state.receipts.note(request);
        }
        Ok(())
    }

    /// Holds back those of the completions from `position` on that still need a receipt.
    pub(super) fn await_receipts(&mut self, position: usize) {
        let entries = &mut self.wcs.entries;
        for _ in position..entries.len() {
            let wc = entries.remove(position);
            let is_request = matches!(WrId(wc.wr_id).wq_type(), WqType::Send | WqType::Internal);
            match self.qps.get_mut(&wc.qp_num).filter(|_| is_request) {
                Some(state) => state.confirm(wc, entries),
                None => entries.push(wc),
            }
        }
    }
}
