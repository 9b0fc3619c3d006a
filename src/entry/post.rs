//! The calls that post transfers, for either API.

use super::{
    argument::{Cookie, In, Out, Raw},
    shim::{Call, answer},
    triplet::{LocalTriplet, RemoteTriplet, Segments},
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    objects::{DtoArgs, DtoFlags, Ia, IaGuard, Kind, Refusal, Work},
    transport::{MAX_SEGMENTS, Opcode, Remote, Sge, Transport},
};
use arrayvec::ArrayVec;
use std::{borrow::Borrow, hint::cold_path};

/// What a post takes besides its segments.
pub type Label = (Cookie, DAT_COMPLETION_FLAGS);

/// Posts on credit if there is one segment and the lock is free. If that declines, nothing has
/// changed, and the post starts again. So the common case keeps little in registers.
#[inline(always)]
fn post<T: Transport, C: Call, L: LocalTriplet>(
    ep: Raw,
    segments: Segments<L>,
    label: Label,
    work: impl Fn(&DtoArgs<'_>) -> Option<Work> + Copy,
    checked: impl FnOnce(&mut Ia<T>, usize, DtoArgs<'_>) -> Result<()>,
) -> DAT_RETURN {
    if let Some(only) = segments.only()
        && let only = L::as_segment(only)
        && let dto = dto_args(std::slice::from_ref(only.borrow()), label)
        && let Some(work) = work(&dto)
        && let Some(mut entered) = ep.try_lock::<T, _>()
    {
        let (ia, ep) = entered.parts();
        if ia.has_credit(ep, work, &dto) {
            return match ia.post(ep, work, dto) {
                Ok(()) => DAT_SUCCESS,
                Err(refusal) => refuse::<T, C>(entered.into_guard(), refusal),
            };
        }
        entered.into_guard().unlock_to_relock();
    }
    cold_path();
    post_elsewhere::<T, C, L>(ep, segments, label, work, checked)
}

#[cold]
#[inline(never)]
fn refuse<T: Transport, C: Call>(mut guard: IaGuard<T>, refusal: Refusal) -> DAT_RETURN {
    let outcome = guard
        .ia
        .as_mut()
        .map_or(Ok(()), |ia| ia.take_refusal(refusal, &[]));
    drop(guard);
    answer::<C>(outcome)
}

/// In the endpoint's lane, or else with every check.
#[inline(never)]
fn post_elsewhere<T: Transport, C: Call, L: LocalTriplet>(
    ep: Raw,
    segments: Segments<L>,
    label: Label,
    work: impl Fn(&DtoArgs<'_>) -> Option<Work>,
    checked: impl FnOnce(&mut Ia<T>, usize, DtoArgs<'_>) -> Result<()>,
) -> DAT_RETURN {
    let status = ep.in_lane::<T>(
        Kind::Ep,
        #[inline(always)]
        |lane, ep| {
            let only = L::as_segment(segments.only()?);
            let dto = dto_args(std::slice::from_ref(only.borrow()), label);
            lane.post(ep, work(&dto)?, dto)
        },
    );
    status.unwrap_or_else(|| answer::<C>(post_slow((ep, Kind::Ep), segments, label, checked)))
}

#[inline(never)]
pub fn post_slow<T: Transport>(
    (target, kind): (Raw, Kind),
    segments: Segments<impl LocalTriplet>,
    label: Label,
    body: impl FnOnce(&mut Ia<T>, usize, DtoArgs<'_>) -> Result<()>,
) -> Result<()> {
    target.with_data::<T>(kind, |ia, index| {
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
    let Ok(remote) = remote.range(5) else {
        cold_path();
        return None;
    };
    if dto.length() > remote.length.into() {
        cold_path();
        return (!exceeds(dto, remote)).then(|| start_of(remote));
    }
    Some(start_of(remote))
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
    post::<T, C, _>(
        ep,
        Segments(count, local.input()),
        (cookie, flags),
        #[inline(always)]
        |_| Some(Work::Request(Opcode::Send)),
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
    post::<T, C, _>(
        ep,
        Segments(count, local.input()),
        (cookie, flags),
        #[inline(always)]
        |_| Some(Work::Receive),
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
    let (srq, segments) = ((srq, Kind::Srq), Segments(count, local.input()));
    answer::<C>(post_slow::<T>(
        srq,
        segments,
        (cookie, 0),
        Ia::post_shared_receive,
    ))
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
    post::<T, C, _>(
        ep,
        Segments(count, local.input()),
        (cookie, flags),
        #[inline(always)]
        move |dto| Some(Work::Request(Opcode::Write(fitting(dto, &remote)?))),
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
    post::<T, C, _>(
        ep,
        Segments(count, local.input()),
        (cookie, flags),
        #[inline(always)]
        move |dto| Some(Work::Request(Opcode::Read(fitting(dto, &remote)?))),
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
