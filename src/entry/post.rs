//! The calls that post transfers, for either API.

use super::{
    argument::{Cookie, In, Out, Raw},
    shim::{Call, answer},
    triplet::{LocalTriplet, RemoteTriplet, Segments},
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    objects::{DtoArgs, DtoFlags, Ia, Kind},
    transport::{MAX_SEGMENTS, Opcode, Remote, Sge, Transport},
};
use arrayvec::ArrayVec;
use std::{borrow::Borrow, hint::cold_path};

/// What a post takes besides its segments.
pub type Label = (Cookie, DAT_COMPLETION_FLAGS);

/// Tries `on_credit` if there is one segment and the lock is free. If that declines, nothing has
/// changed, and the post starts again as `checked`. So the common case keeps little in registers.
#[inline(always)]
fn post<T: Transport, C: Call>(
    (target, kind): (Raw, Kind),
    segments: Segments<impl LocalTriplet>,
    label: Label,
    on_credit: impl FnOnce(&mut Ia<T>, usize, DtoArgs<'_>) -> Option<Result<()>>,
    checked: impl FnOnce(&mut Ia<T>, usize, DtoArgs<'_>) -> Result<()>,
) -> DAT_RETURN {
    if let Some(only) = segments.only()
        && let Some((mut guard, handle)) = target.try_lock::<T>(kind)
    {
        let dto = dto_args(std::slice::from_ref(only.borrow()), label);
        if let Some(ia) = &mut guard.ia
            && let Some(outcome) = on_credit(ia, handle.index(), dto)
        {
            return answer::<C>(outcome);
        }
        guard.unlock_to_relock();
    }
    cold_path();
    answer::<C>(post_slow((target, kind), segments, label, checked))
}

#[inline(never)]
pub fn post_slow<T: Transport>(
    (target, kind): (Raw, Kind),
    segments: Segments<impl LocalTriplet>,
    label: Label,
    body: impl FnOnce(&mut Ia<T>, usize, DtoArgs<'_>) -> Result<()>,
) -> Result<()> {
    target.with::<T, _>(kind, |ia, index| {
        segments.with(|segments| body(ia, index, dto_args(segments, label)))
    })
}

#[inline(always)]
fn dto_args(segments: &[Sge], (Cookie(cookie), flags): Label) -> DtoArgs<'_> {
    DtoArgs {
        segments,
        cookie,
        flags: DtoFlags::from_bits_retain(flags),
    }
}

#[inline(always)]
pub fn start_of(range: Sge) -> Remote {
    Remote {
        address: range.address,
        key: range.key,
    }
}

/// The reference ignores the remote length, so programs that leave it 0 get no check.
#[inline(always)]
fn exceeds(dto: &DtoArgs<'_>, remote: Sge) -> bool {
    dto.length() > remote.length.into() && remote.length != 0
}

#[inline(always)]
fn fitting(dto: &DtoArgs<'_>, remote: &In<impl RemoteTriplet>) -> Option<Remote> {
    let remote = remote.range(5).ok().filter(|&remote| !exceeds(dto, remote));
    remote.map(start_of)
}

pub fn write_target(dto: &DtoArgs<'_>, remote: Sge) -> Result<Remote> {
    ensure(!exceeds(dto, remote), || {
        Error::of(DAT_LENGTH_ERROR)
            .because("the data is longer than the remote buffer; correct its segment_length")
    })?;
    Ok(start_of(remote))
}

#[inline(always)]
pub fn ep_post_send<T: Transport, C: Call>(
    ep: Raw,
    count: DAT_COUNT,
    local: Out<impl LocalTriplet>,
    cookie: Cookie,
    flags: DAT_COMPLETION_FLAGS,
) -> DAT_RETURN {
    post::<T, C>(
        (ep, Kind::Ep),
        Segments(count, local.input()),
        (cookie, flags),
        #[inline(always)]
        |ia, ep, dto| ia.post_request(ep, Opcode::Send, dto),
        |ia, ep, dto| ia.post_request_slow(ep, Opcode::Send, dto),
    )
}

#[inline(always)]
pub fn ep_post_recv<T: Transport, C: Call>(
    ep: Raw,
    count: DAT_COUNT,
    local: Out<impl LocalTriplet>,
    cookie: Cookie,
    flags: DAT_COMPLETION_FLAGS,
) -> DAT_RETURN {
    post::<T, C>(
        (ep, Kind::Ep),
        Segments(count, local.input()),
        (cookie, flags),
        #[inline(always)]
        |ia, ep, dto| ia.post_receive(ep, dto),
        Ia::post_receive_slow,
    )
}

#[inline(always)]
pub fn srq_post_recv<T: Transport, C: Call>(
    srq: Raw,
    count: DAT_COUNT,
    local: Out<impl LocalTriplet>,
    cookie: Cookie,
) -> DAT_RETURN {
    post::<T, C>(
        (srq, Kind::Srq),
        Segments(count, local.input()),
        (cookie, 0),
        #[inline(always)]
        |ia, srq, dto| Some(ia.post_shared_receive(srq, dto)),
        Ia::post_shared_receive,
    )
}

#[inline(always)]
pub fn ep_post_rdma_write<T: Transport, C: Call>(
    ep: Raw,
    count: DAT_COUNT,
    local: Out<impl LocalTriplet>,
    cookie: Cookie,
    remote: In<impl RemoteTriplet>,
    flags: DAT_COMPLETION_FLAGS,
) -> DAT_RETURN {
    post::<T, C>(
        (ep, Kind::Ep),
        Segments(count, local.input()),
        (cookie, flags),
        #[inline(always)]
        |ia, ep, dto| ia.post_request(ep, Opcode::Write(fitting(&dto, &remote)?), dto),
        move |ia, ep, dto| {
            let remote = write_target(&dto, remote.range(5)?)?;
            ia.post_request_slow(ep, Opcode::Write(remote), dto)
        },
    )
}

#[inline(always)]
pub fn ep_post_rdma_read<T: Transport, C: Call>(
    ep: Raw,
    count: DAT_COUNT,
    local: Out<impl LocalTriplet>,
    cookie: Cookie,
    remote: In<impl RemoteTriplet>,
    flags: DAT_COMPLETION_FLAGS,
) -> DAT_RETURN {
    post::<T, C>(
        (ep, Kind::Ep),
        Segments(count, local.input()),
        (cookie, flags),
        #[inline(always)]
        |ia, ep, dto| ia.post_request(ep, Opcode::Read(fitting(&dto, &remote)?), dto),
        move |ia, ep, dto| read_into(ia, ep, dto, remote.range(5)?),
    )
}

/// Reads as much as both the local and the remote buffers hold.
fn read_into<T: Transport>(ia: &mut Ia<T>, ep: usize, dto: DtoArgs<'_>, remote: Sge) -> Result<()> {
    let trimmed;
    let mut segments = dto.segments;
    if exceeds(&dto, remote) && segments.len() <= MAX_SEGMENTS {
        trimmed = first_bytes(segments, remote.length);
        segments = &trimmed;
    }
    ia.post_request_slow(
        ep,
        Opcode::Read(start_of(remote)),
        DtoArgs { segments, ..dto },
    )
}

#[cold]
fn first_bytes(segments: &[Sge], mut left: u32) -> ArrayVec<Sge, MAX_SEGMENTS> {
    let parts = segments.iter().map(|&segment| {
        let length = segment.length.min(left);
        left -= length;
        Sge { length, ..segment }
    });
    parts.filter(|part| part.length != 0).collect()
}

pub fn ep_post_send_with_invalidate<T: Transport>(
    ep: Raw,
    count: DAT_COUNT,
    local: Out<DAT_LMR_TRIPLET>,
    cookie: Cookie,
    flags: DAT_COMPLETION_FLAGS,
    invalidate: DAT_BOOLEAN,
    key: DAT_RMR_CONTEXT,
) -> Result<()> {
    post_slow::<T>(
        (ep, Kind::Ep),
        Segments(count, local.input()),
        (cookie, flags),
        |ia, ep, dto| {
            ensure(invalidate <= DAT_TRUE, || Error::bad_argument(6))?;
            let opcode = if invalidate == DAT_TRUE {
                Opcode::SendAndInvalidate(key)
            } else {
                Opcode::Send
            };
            ia.post_request_slow(ep, opcode, dto)
        },
    )
}

pub fn ep_post_rdma_read_to_rmr<T: Transport>(
    ep: Raw,
    local: In<DAT_RMR_TRIPLET>,
    cookie: Cookie,
    remote: In<DAT_RMR_TRIPLET>,
    flags: DAT_COMPLETION_FLAGS,
) -> Result<()> {
    ep.with::<T, _>(Kind::Ep, |ia, ep| {
        let (local, remote) = (local.range(2)?, remote.range(4)?);
        let segments = [ia.segment_behind(local)?];
        read_into(ia, ep, dto_args(&segments, (cookie, flags)), remote)
    })
}
