//! The triplets by which C names memory. Each API has its own layouts.

use super::argument::{In, Unaligned};
use crate::{abi::*, error::Result, transport::Sge};
use std::borrow::Borrow;

pub trait LocalTriplet: Copy {
    fn is_well_formed(_triplet: &Unaligned<Self>) -> bool {
        true
    }

    /// For one that `is_well_formed`.
    fn as_segment(triplet: &Unaligned<Self>) -> impl Borrow<Sge>;

    fn with_segments<R>(
        triplets: &[Unaligned<Self>],
        body: impl FnOnce(&[Sge]) -> Result<R>,
    ) -> Result<R>;
}

pub trait RemoteTriplet: Copy {
    fn range(self) -> Result<Sge>;
}

/// A count and the array that is the next argument, the third.
pub struct Segments<L>(pub DAT_COUNT, pub In<L>);

impl<L: LocalTriplet> Segments<L> {
    #[inline(always)]
    pub fn with<R>(&self, body: impl FnOnce(&[Sge]) -> Result<R>) -> Result<R> {
        L::with_segments(self.1.array(self.0, 3)?, body)
    }

    /// The triplet, if the list is exactly one that is well formed.
    #[inline(always)]
    pub fn only(&self) -> Option<&Unaligned<L>> {
        if self.0 != 1 {
            std::hint::cold_path();
            return None;
        }
        let Some(only) = self.1.in_place() else {
            std::hint::cold_path();
            return None;
        };
        L::is_well_formed(only).then_some(only)
    }
}

impl<R: RemoteTriplet> In<R> {
    #[inline(always)]
    pub fn range(&self, position: u32) -> Result<Sge> {
        self.required(position)?.range()
    }
}

#[inline(always)]
fn in_place(triplets: &[Unaligned<DAT_LMR_TRIPLET>]) -> &[Sge] {
    const { assert!(size_of::<Sge>() == size_of::<DAT_LMR_TRIPLET>()) };
    // SAFETY: both are packed, with the same integer fields in the same order.
    unsafe { std::slice::from_raw_parts(triplets.as_ptr().cast(), triplets.len()) }
}

impl LocalTriplet for DAT_LMR_TRIPLET {
    #[inline(always)]
    fn as_segment(triplet: &Unaligned<Self>) -> impl Borrow<Sge> {
        &in_place(std::slice::from_ref(triplet))[0]
    }

    #[inline(always)]
    fn with_segments<R>(
        triplets: &[Unaligned<Self>],
        body: impl FnOnce(&[Sge]) -> Result<R>,
    ) -> Result<R> {
        body(in_place(triplets))
    }
}

impl RemoteTriplet for DAT_RMR_TRIPLET {
    #[inline(always)]
    fn range(self) -> Result<Sge> {
        Ok(Sge {
            address: self.virtual_address,
            length: self.segment_length,
            key: self.rmr_context,
        })
    }
}
