//! Posted receives, of an endpoint or shared.

use crate::{
    fifo::Fifo,
    transport::{
        Access, Depth, PostError, Sge, WrId,
        soft::keys::{Memory, Scope},
    },
};
use std::{collections::VecDeque, slice};

#[derive(Clone, Copy)]
pub struct Receive {
    pub wr_id: WrId,
    pub capacity: u32,
    /// How many segments it has in `Receives::scattered`. If none, it has just `only`.
    scattered: u32,
    only: Sge,
}

pub struct Receives {
    pub scope: Scope,
    posted: Fifo<Receive>,
    scattered: Fifo<Sge>,
}

impl Receives {
    pub fn new(pd: u32, depth: Depth) -> Self {
        let mut receives = Self {
            scope: Scope { pd, connection: 0 },
            posted: Fifo::new(depth.posts as usize),
            scattered: Fifo::new(0),
        };
        receives.reserve(depth);
        receives
    }

    pub fn reserve(&mut self, depth: Depth) {
        self.posted.reserve(depth.posts as usize);
        if depth.segments > 1 {
            self.scattered
                .reserve(depth.posts as usize * depth.segments as usize);
        }
    }

    #[inline(always)]
    pub fn post(
        &mut self,
        memory: Memory<'_>,
        wr_id: WrId,
        segments: &[Sge],
    ) -> Result<(), PostError> {
        for &segment in segments {
            memory
                .segment(segment, self.scope, Access::LOCAL_WRITE)
                .map_err(|_| PostError::BadSegment)?;
        }
        self.push(wr_id, segments);
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, wr_id: WrId, segments: &[Sge]) {
        let (only, scattered) = match *segments {
            [only] => (only, &[][..]),
            _ => (Sge::default(), segments),
        };
        self.posted.push(Receive {
            wr_id,
            capacity: segments.iter().map(|segment| segment.length).sum(),
            scattered: scattered.len() as u32,
            only,
        });
        self.scattered.extend(scattered);
    }

    #[inline(always)]
    pub fn oldest(&self) -> Option<(&Receive, &[Sge])> {
        let receive = self.posted.front()?;
        let segments = match receive.scattered {
            0 => slice::from_ref(&receive.only),
            count => &self.scattered.as_slice()[..count as usize],
        };
        Some((receive, segments))
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<WrId> {
        let receive = self.posted.pop()?;
        if receive.scattered != 0 {
            self.scattered.skip(receive.scattered as usize);
        }
        Some(receive.wr_id)
    }
}

pub struct Srq {
    pub context: usize,
    pub depth: Depth,
    pub receives: Receives,
    /// 0 when it is not armed.
    pub low_watermark: u32,
    /// Connections whose next message waits for a buffer.
    pub stalled: VecDeque<usize>,
}

impl Srq {
    /// Moves the oldest receive to `taker`. Returns whether that crossed the armed watermark.
    pub fn hand_over(&mut self, taker: &mut Receives) -> bool {
        let Some((receive, segments)) = self.receives.oldest() else {
            return false;
        };
        taker.push(receive.wr_id, segments);
        self.receives.pop();
        let crossed = self.receives.posted.len() < self.low_watermark as usize;
        if crossed {
            self.low_watermark = 0;
        }
        crossed
    }
}
