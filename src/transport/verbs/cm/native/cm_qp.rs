//! The UD queue pair that carries an adapter's ucm messages.

use crate::sys::rdma::ibv::{ibv_wc_status::IBV_WC_SUCCESS, *};
use crate::{
    sys::Mapping,
    transport::{
        GRH_BYTES, Sge,
        native::Message,
        verbs::{
            comp_channel,
            datagram::{Route, datagram_wr, ready_for_datagrams, transition},
            device::{Device, count},
            owned::{Owned, Parent, Shared, blank, check},
            qp::Transition,
        },
    },
};
use std::{
    collections::BTreeMap, ffi::c_int, io, os::fd::BorrowedFd, ptr::null_mut, slice, sync::Arc,
};

/// Holds a route header and any message.
const SLOT: usize = 256;
const _: () = assert!(SLOT >= GRH_BYTES as usize + Message::LONGEST - 2);
const SENDS: usize = 128;
/// Every receive ends in this one place, for a datagram that is too long would fail the queue pair.
const OVERFLOW: usize = 4096;
/// Beyond this many they are made again as they are needed.
const MOST_AHS: usize = 8192;

pub struct CmQp {
    qp: Owned<ibv_qp>,
    sends: Shared<ibv_cq>,
    receives: Shared<ibv_cq>,
    channel: Shared<ibv_comp_channel>,
    pd: Shared<ibv_pd>,
    /// The slots of sends, the overflow, and the slots of receives.
    memory: Shared<ibv_mr>,
    ahs: BTreeMap<Route, Shared<ibv_ah>>,
    to_init: Transition,
    depth: usize,
    posted: usize,
    completed: usize,
}

fn next_wc(cq: &Owned<ibv_cq>) -> Option<ibv_wc> {
    // SAFETY: the queue is alive, and a completion is plain data.
    unsafe {
        let mut wc = blank();
        (ibv_poll_cq(cq.raw(), 1, &mut wc) == 1).then_some(wc)
    }
}

fn arm(cq: &Owned<ibv_cq>) {
    // SAFETY: the queue is alive. This fails only on a device that has gone.
    unsafe { ibv_req_notify_cq(cq.raw(), 0) };
}

impl CmQp {
    /// It holds `depth` messages that have not been read, on the port and partition of `to_init`.
    pub fn new(device: &Device, to_init: Transition, depth: u32) -> io::Result<Self> {
        let (context, limits) = (&device.context, &device.attributes);
        let depth = depth.min(count(limits.max_qp_wr.min(limits.max_cqe))) as usize;
        let (channel, pd) = (comp_channel::create(context)?, device.alloc_pd()?);
        let size = (SENDS + depth) * SLOT + OVERFLOW;
        let pages = Arc::new(Mapping::private(size)?);
        // SAFETY: each object is new and needs only its parents, and the attributes are plain data.
        let mut this = unsafe {
            let access = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 as c_int;
            let memory = ibv_reg_mr(pd.raw(), pages.start().cast(), size, access);
            let memory = Arc::new(Owned::adopt(memory, ibv_dereg_mr, vec![pd.clone(), pages])?);
            let create_cq = |depth: usize| {
                let cq = ibv_create_cq(context.raw(), depth as c_int, null_mut(), channel.raw(), 0);
                Owned::adopt(cq, ibv_destroy_cq, vec![channel.clone()]).map(Arc::new)
            };
            let (sends, receives) = (create_cq(SENDS)?, create_cq(depth)?);
            let mut attributes = blank::<ibv_qp_init_attr>();
            (attributes.send_cq, attributes.recv_cq) = (sends.raw(), receives.raw());
            (attributes.qp_type, attributes.sq_sig_all) = (ibv_qp_type::IBV_QPT_UD, 1);
            attributes.cap = ibv_qp_cap {
                max_send_wr: SENDS as u32,
                max_recv_wr: depth as u32,
                max_send_sge: 1,
                max_recv_sge: 2,
                max_inline_data: 0,
            };
            let parents: Vec<Parent> = vec![memory.clone(), sends.clone(), receives.clone()];
            Self {
                qp: Owned::adopt(
                    ibv_create_qp(pd.raw(), &mut attributes),
                    ibv_destroy_qp,
                    parents,
                )?,
                sends,
                receives,
                channel,
                pd,
                memory,
                ahs: BTreeMap::new(),
                to_init,
                depth,
                posted: 0,
                completed: 0,
            }
        };
        this.start()?;
        Ok(this)
    }

    fn start(&mut self) -> io::Result<()> {
        (self.posted, self.completed) = (0, 0);
        ready_for_datagrams(&self.qp, &self.to_init)?;
        let offset = |slot| SENDS * SLOT + OVERFLOW + slot * SLOT;
        (0..self.depth).try_for_each(|slot| self.post_receive(offset(slot)))?;
        arm(&self.receives);
        Ok(())
    }

    /// A failure has stopped the queue pair. What it held is as if lost, and its number stays.
    fn restart(&mut self, status: ibv_wc_status::Type) {
        let reset = transition(ibv_qp_state::IBV_QPS_RESET, ibv_qp_attr_mask(0));
        let outcome = self.qp.modify(&reset).and_then(|()| {
            while next_wc(&self.sends)
                .or_else(|| next_wc(&self.receives))
                .is_some()
            {}
            self.start()
        });
        log::info!(target: "cm", "ucm's queue pair starts again after ibv_wc_status {status}: {outcome:?}");
    }

    pub fn qp_num(&self) -> u32 {
        self.qp.qp_num
    }

    /// Readable when a message has come, or there is room again for one that found none.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.channel.descriptor()
    }

    fn place(&self, offset: usize) -> *mut u8 {
        self.memory.addr.cast::<u8>().wrapping_add(offset)
    }

    fn segment(&self, offset: usize, length: usize) -> Sge {
        Sge {
            address: self.place(offset).expose_provenance() as u64,
            length: length as u32,
            key: self.memory.lkey,
        }
    }

    fn post_receive(&self, offset: usize) -> io::Result<()> {
        let mut segments = [
            self.segment(offset, SLOT),
            self.segment(SENDS * SLOT, OVERFLOW),
        ];
        // SAFETY: a request is plain data, and its segments have the layout of `ibv_sge`.
        unsafe {
            let mut wr = blank::<ibv_recv_wr>();
            (wr.wr_id, wr.sg_list, wr.num_sge) = (offset as u64, segments.as_mut_ptr().cast(), 2);
            check(ibv_post_recv(self.qp.raw(), &mut wr, &mut null_mut()))
        }
    }

    /// Empties the descriptor. What came before this call is then for `receive` to find.
    pub fn take_events(&self) -> io::Result<()> {
        let (mut cq, mut context) = (null_mut(), null_mut());
        let error = loop {
            // SAFETY: the channel is alive, and so are its queues.
            match check(unsafe { ibv_get_cq_event(self.channel.raw(), &mut cq, &mut context) }) {
                // SAFETY: as above.
                Ok(()) => unsafe { ibv_ack_cq_events(cq, 1) },
                Err(error) => break error,
            }
        };
        arm(&self.receives);
        match error.kind() {
            io::ErrorKind::WouldBlock => Ok(()),
            _ => Err(error),
        }
    }

    /// What `parse` makes of the oldest datagram, if there is one.
    pub fn receive<R>(&mut self, parse: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let wc = next_wc(&self.receives)?;
        if wc.status != IBV_WC_SUCCESS {
            self.restart(wc.status);
            return None;
        }
        let (offset, length) = (wc.wr_id as usize, (wc.byte_len as usize).min(SLOT));
        // SAFETY: the slot is in our memory, and the device is done with it until it is posted.
        let slot = unsafe { slice::from_raw_parts(self.place(offset), length) };
        let parsed = parse(slot.get(GRH_BYTES as usize..).unwrap_or_default());
        let _ = self.post_receive(offset);
        Some(parsed)
    }

    /// Returns how many sends are still in the queue.
    pub fn reap_sends(&mut self) -> usize {
        while let Some(wc) = (self.completed != self.posted)
            .then(|| next_wc(&self.sends))
            .flatten()
        {
            self.completed += 1;
            if wc.status != IBV_WC_SUCCESS {
                self.restart(wc.status);
            }
        }
        self.posted - self.completed
    }

    /// If not, the descriptor says when there is.
    pub fn has_room(&mut self) -> bool {
        self.reap_sends() < SENDS || {
            arm(&self.sends);
            self.reap_sends() < SENDS
        }
    }

    /// There is room.
    pub fn send(&mut self, route: Route, qp_num: u32, message: &Message) -> io::Result<()> {
        if self.ahs.len() >= MOST_AHS && self.reap_sends() == 0 {
            self.ahs.clear();
        }
        if !self.ahs.contains_key(&route) {
            self.ahs.insert(route, route.create_ah(&self.pd)?);
        }
        let (bytes, offset) = (message.to_datagram(), self.posted % SENDS * SLOT);
        let segments = [self.segment(offset, bytes.len())];
        let mut wr = datagram_wr(&self.ahs[&route], qp_num, &segments);
        // SAFETY: the slot's last send has completed, and the request names what we keep alive.
        unsafe {
            (self.place(offset)).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            check(ibv_post_send(self.qp.raw(), &mut wr, &mut null_mut()))?;
        }
        self.posted += 1;
        Ok(())
    }
}
