//! The calls that post transfers, for either API.

use super::{
    argument::{Cookie, In, Out, Raw},
    shim::{Call, answer},
    triplet::{LocalTriplet, RemoteTriplet, Segments},
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    objects::{DtoArgs, Ia, Kind},
    transport::{MAX_SEGMENTS, Opcode, Remote, Sge, Transport},
};
use arrayvec::ArrayVec;
use std::{borrow::Borrow, hint::cold_path};

/// What a post takes besides its segments.
pub type Label = (Cookie, DAT_COMPLETION_FLAGS);

#[inline(never)]
pub fn post<T: Transport>(
    (handle, kind): (Raw, Kind),
    segments: Segments<impl LocalTriplet>,
    (Cookie(cookie), flags): Label,
    body: impl FnOnce(&mut Ia<T>, usize, DtoArgs<'_>) -> Result<()>,
) -> Result<()> {
    handle.with::<T, _>(kind, |ia, index| {
        segments.with(|segments| {
            body(
                ia,
                index,
                DtoArgs {
                    segments,
                    cookie,
                    flags,
                },
            )
        })
    })
}

/// The common case of `post`: one segment, and an open lock. After `None` nothing has changed, and
/// the caller must go on to `post`.
#[inline(always)]
fn try_post<T: Transport, C: Call>(
    ep: Raw,
    segments: &Segments<impl LocalTriplet>,
    (Cookie(cookie), flags): Label,
    body: impl FnOnce(&mut Ia<T>, usize, DtoArgs<'_>) -> Option<Result<()>>,
) -> Option<DAT_RETURN> {
    let only = segments.only()?;
    let segments = std::slice::from_ref(only.borrow());
    let (mut guard, ep) = ep.try_lock::<T>(Kind::Ep)?;
    if let Some(ia) = &mut guard.ia
        && let Some(outcome) = body(
            ia,
            ep.index(),
            DtoArgs {
                segments,
                cookie,
                flags,
            },
        )
    {
        return Some(answer::<C>(outcome));
    }
    guard.step_out();
    None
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
    let (segments, label) = (Segments(count, local.input()), (cookie, flags));
    let easily = try_post::<T, C>(
        ep,
        &segments,
        label,
        #[inline(always)]
        |ia, ep, dto| ia.post_easy_request(ep, Opcode::Send, dto),
    );
    easily.unwrap_or_else(|| {
        cold_path();
        answer::<C>(post::<T>((ep, Kind::Ep), segments, label, |ia, ep, dto| {
            ia.post_request(ep, Opcode::Send, dto)
        }))
    })
}

#[inline(always)]
pub fn ep_post_recv<T: Transport, C: Call>(
    ep: Raw,
    count: DAT_COUNT,
    local: Out<impl LocalTriplet>,
    cookie: Cookie,
    flags: DAT_COMPLETION_FLAGS,
) -> DAT_RETURN {
    let (segments, label) = (Segments(count, local.input()), (cookie, flags));
    let easily = try_post::<T, C>(
        ep,
        &segments,
        label,
        #[inline(always)]
        |ia, ep, dto| ia.post_easy_receive(ep, dto),
    );
    easily.unwrap_or_else(|| {
        cold_path();
        answer::<C>(post::<T>((ep, Kind::Ep), segments, label, Ia::post_receive))
    })
}

pub fn srq_post_recv<T: Transport>(
    srq: Raw,
    count: DAT_COUNT,
    local: Out<impl LocalTriplet>,
    cookie: Cookie,
) -> Result<()> {
    let segments = Segments(count, local.input());
    post::<T>(
        (srq, Kind::Srq),
        segments,
        (cookie, 0),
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
    let (segments, label) = (Segments(count, local.input()), (cookie, flags));
    let easily = try_post::<T, C>(
        ep,
        &segments,
        label,
        #[inline(always)]
        |ia, ep, dto| {
            let remote = remote
                .range(5)
                .ok()
                .filter(|&remote| !exceeds(&dto, remote))?;
            ia.post_easy_request(ep, Opcode::Write(start_of(remote)), dto)
        },
    );
    easily.unwrap_or_else(|| {
        cold_path();
        answer::<C>(post::<T>(
            (ep, Kind::Ep),
            segments,
            label,
            move |ia, ep, dto| {
                ia.post_request(
                    ep,
                    Opcode::Write(write_target(&dto, remote.range(5)?)?),
                    dto,
                )
            },
        ))
    })
}

pub fn ep_post_rdma_read<T: Transport>(
    ep: Raw,
    count: DAT_COUNT,
    local: Out<impl LocalTriplet>,
    cookie: Cookie,
    remote: In<impl RemoteTriplet>,
    flags: DAT_COMPLETION_FLAGS,
) -> Result<()> {
    let (segments, label) = (Segments(count, local.input()), (cookie, flags));
    post::<T>((ep, Kind::Ep), segments, label, |ia, ep, dto| {
        read_into(ia, ep, dto, remote.range(5)?)
    })
}

/// Reads as much as both the local and the remote buffers hold.
fn read_into<T: Transport>(ia: &mut Ia<T>, ep: usize, dto: DtoArgs<'_>, remote: Sge) -> Result<()> {
    let mut trimmed = ArrayVec::<Sge, MAX_SEGMENTS>::new();
    let mut segments = dto.segments;
    if exceeds(&dto, remote) && segments.len() <= MAX_SEGMENTS {
        let mut left = remote.length;
        for segment in segments {
            let length = segment.length.min(left);
            trimmed.extend((length != 0).then_some(Sge { length, ..*segment }));
            left -= length;
        }
        segments = &trimmed;
    }
    ia.post_request(
        ep,
        Opcode::Read(start_of(remote)),
        DtoArgs { segments, ..dto },
    )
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
    post::<T>(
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
            ia.post_request(ep, opcode, dto)
        },
    )
}

pub fn ep_post_rdma_read_to_rmr<T: Transport>(
    ep: Raw,
    local: In<DAT_RMR_TRIPLET>,
    Cookie(cookie): Cookie,
    remote: In<DAT_RMR_TRIPLET>,
    flags: DAT_COMPLETION_FLAGS,
) -> Result<()> {
    ep.with::<T, _>(Kind::Ep, |ia, ep| {
        let (local, remote) = (local.range(2)?, remote.range(4)?);
        let segments = &[ia.segment_behind(local)?];
        read_into(
            ia,
            ep,
            DtoArgs {
                segments,
                cookie,
                flags,
            },
            remote,
        )
    })
}
