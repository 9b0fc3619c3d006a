//! Shared receive queues.

use super::{
    Soft,
    engine::{Receives, Srq},
};
use crate::{
    error::Result,
    transport::{Depth, PostError, Sge, SrqOps, WrId},
};
use std::collections::VecDeque;

impl SrqOps for Soft {
    type Srq = usize;

    fn create_srq(&mut self, context: usize, &pd: &u32, depth: Depth) -> Result<usize> {
        let receives = Receives::new(pd, depth);
        Ok(self.common.srqs.insert(Srq {
            context,
            depth,
            receives,
            low_watermark: 0,
            stalled: VecDeque::new(),
        }))
    }

    fn grow_srq(&mut self, &mut index: &mut usize, posts: u32) -> Result<()> {
        let srq = &mut self.common.srqs[index];
        srq.receives.reserve(Depth { posts, ..srq.depth });
        Ok(())
    }

    fn arm_srq(&mut self, &mut index: &mut usize, mark: u32) -> Result<()> {
        self.common.srqs[index].low_watermark = mark;
        Ok(())
    }

    #[inline]
    fn post_srq_recv(
        &mut self,
        &mut index: &mut usize,
        wr_id: WrId,
        segments: &[Sge],
    ) -> Result<(), PostError> {
        let srq = &mut self.common.srqs[index];
        srq.receives
            .post(self.common.shared_segment.memory(), wr_id, segments)?;
        if let Some(&stalled) = srq.stalled.front() {
            // At once, so that the connections that wait take turns.
            self.unstall(stalled);
            self.serve(stalled);
            self.settle();
        }
        Ok(())
    }

    fn destroy_srq(&mut self, index: usize) {
        self.common.srqs.remove(index);
    }
}
