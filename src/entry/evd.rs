//! The `dat_evd_*` calls.

use super::{
    argument::{In, Out, Raw, bad_handle, count, for_c, ia_for_c, optional_for_c},
    event::CEvent,
    shim::{Call, answer},
};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    objects::{self, Handle, Ia, IaGuard, Kind},
    transport::Transport,
};
use std::hint::cold_path;

pub fn evd_create<T: Transport>(
    ia: Raw,
    min_qlen: DAT_COUNT,
    cno: Raw,
    flags: DAT_EVD_FLAGS,
    evd: Out<DAT_EVD_HANDLE>,
) -> Result<()> {
    ia.with::<T, _>(Kind::Ia, |ia, _| {
        let cno = cno.optional_of(ia, Kind::Cno)?;
        let known = DAT_EVD_DEFAULT_FLAG | DAT_EVD_SOFTWARE_FLAG | DAT_IB_EVD_EXTENSION_FLAG;
        ensure(flags != 0 && flags & !known == 0, || Error::bad_argument(4))?;
        evd.create(5, || ia.create_evd(count(min_qlen, 2)?, cno, flags))
    })
}

pub fn evd_query<T: Transport>(
    evd: Raw,
    mask: DAT_EVD_PARAM_MASK,
    param: Out<DAT_EVD_PARAM>,
) -> Result<()> {
    evd.with::<T, _>(Kind::Evd, |ia, evd| {
        let evd = &ia.evds[evd];
        let enabled = if evd.enabled {
            DAT_EVD_STATE_ENABLED
        } else {
            DAT_EVD_STATE_DISABLED
        };
        let waitable = if evd.waitable {
            DAT_EVD_STATE_WAITABLE
        } else {
            DAT_EVD_STATE_UNWAITABLE
        };
        let solicited = if evd.wakes_only_when_solicited() {
            DAT_EVD_STATE_CONFIG_SOLICITED
        } else {
            0
        };
        param.answer(mask, DAT_EVD_FIELD_ALL, || DAT_EVD_PARAM {
            ia_handle: ia_for_c(ia),
            evd_qlen: evd.depth as DAT_COUNT,
            evd_state: enabled | waitable | solicited,
            cno_handle: optional_for_c(evd.cno.map(|cno| ia.cnos[cno].handle)),
            evd_flags: evd.flags,
        })
    })
}

pub fn evd_modify_cno<T: Transport>(evd: Raw, cno: Raw) -> Result<()> {
    evd.with::<T, _>(Kind::Evd, |ia, evd| {
        cno.optional_of(ia, Kind::Cno)
            .map(|cno| ia.set_cno(evd, cno))
    })
}

pub fn evd_enable<T: Transport>(evd: Raw) -> Result<()> {
    evd.change::<T>(Kind::Evd, |ia, evd| ia.set_enabled(evd, true))
}

pub fn evd_disable<T: Transport>(evd: Raw) -> Result<()> {
    evd.change::<T>(Kind::Evd, |ia, evd| ia.set_enabled(evd, false))
}

pub fn evd_set_unwaitable<T: Transport>(evd: Raw) -> Result<()> {
    evd.change::<T>(Kind::Evd, |ia, evd| ia.set_waitable(evd, false))
}

pub fn evd_clear_unwaitable<T: Transport>(evd: Raw) -> Result<()> {
    evd.change::<T>(Kind::Evd, |ia, evd| ia.set_waitable(evd, true))
}

pub fn evd_resize<T: Transport>(evd: Raw, min_qlen: DAT_COUNT) -> Result<()> {
    evd.with::<T, _>(Kind::Evd, |ia, evd| ia.resize_evd(evd, count(min_qlen, 2)?))
}

pub fn evd_free<T: Transport>(evd: Raw) -> Result<()> {
    evd.with::<T, _>(Kind::Evd, |ia, evd| ia.free_evd(evd))
}

pub fn evd_post_se<T: Transport>(evd: Raw, event: In<DAT_EVENT>) -> Result<()> {
    post_software::<T>(evd, event.in_place())
}

pub fn post_software<T: Transport>(evd: Raw, event: Option<&impl CEvent>) -> Result<()> {
    evd.with::<T, _>(Kind::Evd, |ia, evd| {
        let pointer = event
            .and_then(CEvent::software_pointer)
            .ok_or(Error::bad_argument(2))?;
        ia.post_software_event(evd, pointer)
    })
}

#[inline(always)]
pub fn evd_dequeue<T: Transport, C: Call>(evd: Raw, event: Out<DAT_EVENT>) -> DAT_RETURN {
    dequeue::<T, C>(evd, event.unaligned())
}

/// Whatever is out of the ordinary leaves through a call, so the rest needs few registers.
#[inline(always)]
pub fn dequeue<T: Transport, C: Call>(evd: Raw, mut event: Out<impl CEvent>) -> DAT_RETURN {
    let Ok(fields) = event.fields(2) else {
        cold_path();
        return dequeue_elsewhere::<T, C>(evd, event);
    };
    if let Some(mut entered) = evd.try_lock::<T, _>() {
        let (ia, evd) = entered.parts();
        let status = ia.dequeue(
            evd,
            #[inline(always)]
            |evd, completion| fields.set_completion(for_c(evd), completion),
        );
        return status.unwrap_or_else(|evd| dequeue_held::<T, C>(entered.into_guard(), evd, event));
    }
    cold_path();
    dequeue_elsewhere::<T, C>(evd, event)
}

#[inline(always)]
fn take<T: Transport>(ia: &mut Ia<T>, index: usize, mut event: Out<impl CEvent>) -> Result<()> {
    let event = event.fields(2)?;
    let found = ia.dequeue_slow(index)?;
    event.set(ia, for_c(ia.evds[index].handle), found);
    Ok(())
}

#[inline(never)]
fn dequeue_held<T: Transport, C: Call>(
    mut guard: IaGuard<T>,
    evd: Handle,
    mut event: Out<impl CEvent>,
) -> DAT_RETURN {
    if let (Some(ia), Ok(fields)) = (&mut guard.ia, event.fields(2))
        && let Some(completion) = ia.dequeue_queued(evd.index())
    {
        fields.set_completion(for_c(evd), completion);
        return DAT_SUCCESS;
    }
    dequeue_other::<T, C>(guard, evd, event)
}

#[inline(never)]
fn dequeue_other<T: Transport, C: Call>(
    mut guard: IaGuard<T>,
    evd: Handle,
    event: Out<impl CEvent>,
) -> DAT_RETURN {
    let ia = guard.ia.as_mut().ok_or(bad_handle(Kind::Evd));
    let outcome = ia.and_then(|ia| take(ia, evd.index(), event));
    drop(guard);
    answer::<C>(outcome)
}

/// In the EVD's lane, or else once the lock can be had.
#[inline(never)]
fn dequeue_elsewhere<T: Transport, C: Call>(evd: Raw, mut event: Out<impl CEvent>) -> DAT_RETURN {
    let status = evd.in_lane::<T>(
        Kind::Evd,
        #[inline(always)]
        |lane, evd| {
            let fields = event.fields(2).ok()?;
            lane.dequeue(
                evd,
                #[inline(always)]
                |completion| fields.set_completion(for_c(evd), completion),
            )
        },
    );
    status.unwrap_or_else(|| {
        answer::<C>(evd.with_data::<T>(Kind::Evd, |ia, evd| take(ia, evd, event)))
    })
}

pub fn evd_wait<T: Transport>(
    evd: Raw,
    timeout: DAT_TIMEOUT,
    threshold: DAT_COUNT,
    event: Out<DAT_EVENT>,
    nmore: Out<DAT_COUNT>,
) -> Result<()> {
    wait::<T>(evd, (timeout, threshold), event.unaligned(), nmore)
}

pub fn wait<T: Transport>(
    evd: Raw,
    (timeout, threshold): (DAT_TIMEOUT, DAT_COUNT),
    mut event: Out<impl CEvent>,
    nmore: Out<DAT_COUNT>,
) -> Result<()> {
    let (cell, guard, evd) = evd.lock_for_data::<T>(Kind::Evd)?;
    let event = event.fields(4)?;
    nmore.required(5)?;
    let wanted = (timeout, count(threshold, 3)? as usize);
    objects::wait_for_event(cell, guard, evd, wanted, |ia, found, remaining| {
        nmore.set(remaining as DAT_COUNT);
        found
            .into_iter()
            .for_each(|found| event.set(ia, for_c(evd), found));
    })
}
