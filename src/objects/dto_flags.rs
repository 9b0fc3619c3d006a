//! The flags of a post, and what they mean to a transport.

use crate::{
    abi::*,
    error::{Error, Result, ensure},
    transport::SendFlags,
};
use bitflags::bitflags;

bitflags! {
    /// `DAT_COMPLETION_FLAGS`, with whatever unknown bits the consumer has set.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct DtoFlags: DAT_COMPLETION_FLAGS {
        const SUPPRESS = DAT_COMPLETION_SUPPRESS_FLAG;
        const SOLICITED_WAIT = DAT_COMPLETION_SOLICITED_WAIT_FLAG;
        const UNSIGNALLED = DAT_COMPLETION_UNSIGNALLED_FLAG;
        const BARRIER_FENCE = DAT_COMPLETION_BARRIER_FENCE_FLAG;
        const EVD_THRESHOLD = DAT_COMPLETION_EVD_THRESHOLD_FLAG;
        const LMR_INVALIDATE_FENCE = DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG;
    }
}

impl DtoFlags {
    /// Those that any endpoint takes.
    pub(super) const ORDINARY: Self = Self::SUPPRESS
        .union(Self::SOLICITED_WAIT)
        .union(Self::BARRIER_FENCE);

    /// By table, which saves a post ten instructions.
    #[inline(always)]
    pub(super) fn for_wr(self) -> SendFlags {
        const TABLE: [SendFlags; 64] = {
            let (mut table, mut bits) = ([SendFlags::empty(); 64], 0);
            while bits < table.len() {
                table[bits] = DtoFlags::from_bits_retain(bits as u32).translate();
                bits += 1;
            }
            table
        };
        TABLE[(self & Self::all()).bits() as usize]
    }

    const fn translate(self) -> SendFlags {
        let fences = Self::BARRIER_FENCE.union(Self::LMR_INVALIDATE_FENCE);
        let reported = SendFlags::SIGNALED.union(SendFlags::REPORTED);
        only_if(!self.contains(Self::SUPPRESS), reported)
            .union(only_if(
                self.contains(Self::SOLICITED_WAIT),
                SendFlags::SOLICITED,
            ))
            .union(only_if(self.intersects(fences), SendFlags::FENCE))
    }

    pub(super) fn check(self, of_endpoint: Self) -> Result<()> {
        let bad = |why: &str| Error::of(DAT_INVALID_PARAMETER).because(why);
        ensure(Self::all().contains(self), || {
            bad("a completion flag is unknown; pass DAT_COMPLETION_* flags")
        })?;
        ensure(of_endpoint.contains(self & Self::UNSIGNALLED), || {
            bad("the post is UNSIGNALLED and the endpoint is not; create it with that flag")
        })
    }
}

#[inline(always)]
pub(super) const fn only_if(is_wanted: bool, flags: SendFlags) -> SendFlags {
    if is_wanted { flags } else { SendFlags::empty() }
}
