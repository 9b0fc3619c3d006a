//! Shared receive queues.

use super::{
    DtoArgs, Event, Handle, Ia, Kind, Operation,
    ia::{ensure_memory, ensure_room},
    post::{check_segment_count, queue_full},
    work_queue::Wqe,
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::{Depth, Transport, Wc, WqType, WrId},
};
use slab::Slab;

pub struct Srq<T: Transport> {
    pub handle: Handle,
    pub pz: usize,
    pub depth: Depth,
    pub low_watermark: u32,
    pub failed: bool,
    pub(super) srq: T::Srq,
    pub(super) users: u32,
    /// Endpoints complete these in any order, so a `WrId`'s serial number is a place here.
    wqes: Slab<Wqe>,
}

impl<T: Transport> Ia<T> {
    pub fn create_srq(&mut self, pz: usize, depth: Depth, low_watermark: u32) -> Result<Handle> {
        let limits = &self.description.limits;
        ensure(limits.srqs != 0, || {
            let device = &self.description.device_name;
            Error::unsupported(format_args!(
                "{device} has no shared receive queues; post to endpoints"
            ))
        })?;
        let fits = (1..=limits.posts_per_srq).contains(&depth.posts)
            && depth.segments <= limits.srq_segments
            && low_watermark <= depth.posts;
        ensure(fits, || {
            Error::bad_argument(3).because(format_args!(
                "the SRQ's sizes are out of range; ask for 1 to {} receives of at most {} segments",
                limits.posts_per_srq, limits.srq_segments
            ))
        })?;
        ensure_room(&self.srqs, limits.srqs, "SRQs", DAT_RESOURCE_SRQ)?;
        let depth = Depth {
            segments: depth.segments.max(1),
            ..depth
        };
        ensure_memory(depth.memory())?;
        let index = self.srqs.vacant_key();
        let srq = self.transport.create_srq(index, &self.pzs[pz].pd, depth)?;
        let handle = self.handles.issue(Kind::Srq, index);
        self.pzs[pz].users += 1;
        self.srqs.insert(Srq {
            handle,
            pz,
            depth,
            // Only `set_low_watermark` arms it, for a new queue is empty and so below any mark.
            low_watermark,
            failed: false,
            srq,
            users: 0,
            wqes: Slab::with_capacity(depth.posts as usize),
        });
        self.count(DCNT_IA_SRQ_CREATE);
        Ok(handle)
    }

    pub fn free_srq(&mut self, index: usize) -> Result<()> {
        ensure(self.srqs[index].users == 0, || {
            Error::bad_state(DAT_INVALID_STATE_SRQ_IN_USE)
        })?;
        self.destroy_srq(index);
        Ok(())
    }

    pub(super) fn destroy_srq(&mut self, index: usize) {
        let srq = self.srqs.remove(index);
        self.transport.destroy_srq(srq.srq);
        self.pzs[srq.pz].users -= 1;
        self.handles.retire(srq.handle);
        self.count(DCNT_IA_SRQ_FREE);
    }

    pub fn resize_srq(&mut self, index: usize, posts: u32) -> Result<()> {
        let limit = self.description.limits.posts_per_srq;
        ensure((1..=limit).contains(&posts), || Error::bad_argument(2))?;
        let outstanding = self.srq_counts(index).1;
        let srq = &mut self.srqs[index];
        let fits = posts as usize >= outstanding && posts >= srq.low_watermark;
        ensure(fits, || Error::bad_state(DAT_INVALID_STATE_SRQ_IN_USE))?;
        if posts > srq.depth.posts {
            ensure_memory(Depth { posts, ..srq.depth }.memory())?;
            self.transport.grow_srq(&mut srq.srq, posts)?;
            srq.wqes.reserve(posts as usize - srq.wqes.len());
        }
        srq.depth.posts = posts;
        Ok(())
    }

    pub fn set_low_watermark(&mut self, index: usize, mark: u32) -> Result<()> {
        ensure(mark <= self.srqs[index].depth.posts, || {
            Error::bad_argument(2)
        })?;
        let is_below = self.srq_counts(index).0 < mark as usize;
        let srq = &mut self.srqs[index];
        self.transport
            .arm_srq(&mut srq.srq, if is_below { 0 } else { mark })?;
        srq.low_watermark = mark;
        if is_below {
            self.report_low_watermark(index);
        }
        Ok(())
    }

    pub(super) fn report_low_watermark(&mut self, index: usize) {
        if let Some(srq) = self.srqs.get(index) {
            let number = DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR;
            self.post_async(number, srq.handle, DAT_SRQ_LOW_WATERMARK_EVENT);
        }
    }

    pub(super) fn fail_srq(&mut self, index: usize, cause: &str) {
        if let Some(srq) = self.srqs.get_mut(index) {
            srq.failed = true;
            log::error!("SRQ: {cause}");
            let (number, handle) = (DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, srq.handle);
            self.post_async(number, handle, DAT_SRQ_OTHER_ERROR);
        }
    }

    /// How many buffers are available, and how many the consumer has not yet got back.
    pub fn srq_counts(&mut self, index: usize) -> (usize, usize) {
        let users = self
            .eps
            .iter()
            .filter(|(_, ep)| ep.setup.srq == Some(index));
        let mut evds: Vec<_> = users.filter_map(|(_, ep)| ep.setup.receive_evd).collect();
        evds.sort_unstable();
        evds.dedup();
        evds.iter().for_each(|&evd| self.poll(evd));
        let is_ours = |event: &&Event| match event {
            Event::Dto(completion) if completion.operation.is_receive() => {
                let ep = self.handles.resolve(completion.ep, Kind::Ep);
                ep.is_some_and(|ep| self.eps[ep].setup.srq == Some(index))
            }
            _ => false,
        };
        let events = evds
            .iter()
            .flat_map(|&evd| self.evds[evd].events.as_slice());
        let available = self.srqs[index].wqes.len();
        (available, available + events.filter(is_ours).count())
    }

    #[inline(always)]
    pub fn post_shared_receive(&mut self, index: usize, dto: DtoArgs<'_>) -> Result<()> {
        let srq = (self.srqs.get_mut(index)).ok_or(Error::bad_handle(DAT_INVALID_HANDLE_SRQ))?;
        check_segment_count(dto.segments.len(), srq.depth.segments)?;
        let length = u32::try_from(dto.length()).map_err(|_| Error::of(DAT_LENGTH_ERROR))?;
        ensure(srq.wqes.len() < srq.depth.posts as usize, queue_full)?;
        let wr_id = WrId::new(WqType::Srq, index, srq.wqes.vacant_key() as u64);
        if let Err(error) = self
            .transport
            .post_srq_recv(&mut srq.srq, wr_id, dto.segments)
        {
            let pz = Some(srq.pz);
            return Err(self.refused(error, pz, Operation::Receive, dto.segments));
        }
        srq.wqes.insert(Wqe::new(Operation::Receive, &dto, length));
        if T::POSTS_MAKE_PROGRESS {
            self.collect();
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn complete_shared_receive(&mut self, index: usize, wc: Wc) {
        let place = wc.wr_id.serial() as usize;
        if let Some(wqe) = self
            .srqs
            .get_mut(index)
            .and_then(|srq| srq.wqes.try_remove(place))
            && let Some(&ep) = self.ep_by_qp_num.get(&wc.qp_num)
            && self.eps[ep].setup.receive_evd.is_some()
        {
            // Messages arrive in order, so an endpoint holds one shared buffer at a time.
            self.check_watermarks(ep, 1);
            self.report_receive(ep, &wqe, wc);
        }
    }
}
