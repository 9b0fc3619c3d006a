//! The `dat_cno_*` calls.

use super::argument::{Out, Raw, ia_for_c, optional_for_c};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    objects::{self, Ia, Kind, Proxy},
    transport::Transport,
};
use std::{os::fd::AsRawFd, ptr};

/// `DAT_CNO_FIELD_ALL` is not the union of the fields, so every bit of any of them is allowed.
pub const FIELDS: DAT_CNO_PARAM_MASK = DAT_CNO_FIELD_ALL | DAT_CNO_FIELD_PROXY;

pub fn cno_create<T: Transport>(ia: Raw, agent: Proxy, cno: Out<DAT_CNO_HANDLE>) -> Result<()> {
    ia.with::<T, _>(Kind::Ia, |ia, _| cno.create(3, || ia.create_cno(agent)))
}

pub fn cno_fd_create<T: Transport>(
    ia: Raw,
    fd: Out<DAT_FD>,
    cno: Out<DAT_CNO_HANDLE>,
) -> Result<()> {
    ia.with::<T, _>(Kind::Ia, |ia, _| {
        fd.required(2)?;
        cno.create(3, || {
            let proxy = Proxy::descriptor()?;
            if let Proxy::Descriptor(descriptor) = &proxy {
                fd.set(descriptor.as_raw_fd());
            }
            ia.create_cno(proxy)
        })
    })
}

pub fn cno_modify_agent<T: Transport>(cno: Raw, agent: Proxy) -> Result<()> {
    cno.with::<T, _>(Kind::Cno, |ia, cno| ia.set_agent(cno, agent))
}

pub fn agent_for_c(proxy: &Proxy) -> DAT_OS_WAIT_PROXY_AGENT {
    let agent = match proxy {
        Proxy::Agent(agent) => Some(agent),
        _ => None,
    };
    DAT_OS_WAIT_PROXY_AGENT {
        instance_data: ptr::with_exposed_provenance_mut(agent.map_or(0, |agent| agent.data)),
        proxy_agent_func: agent.map(|agent| agent.function as _),
    }
}

fn parameters<T: Transport>(ia: &Ia<T>, cno: usize) -> DAT_CNO_PARAM {
    let ours = &ia.cnos[cno].proxy;
    let mut proxy = dat_cno_proxy {
        agent: agent_for_c(ours),
    };
    let proxy_type = match ours {
        Proxy::None => DAT_PROXY_TYPE_NONE,
        Proxy::Agent(_) => DAT_PROXY_TYPE_AGENT,
        Proxy::Descriptor(descriptor) => {
            proxy.fd = descriptor.as_raw_fd();
            DAT_PROXY_TYPE_FD
        }
    };
    DAT_CNO_PARAM {
        ia_handle: ia_for_c(ia),
        proxy_type,
        proxy,
    }
}

pub fn cno_query<T: Transport>(
    cno: Raw,
    mask: DAT_CNO_PARAM_MASK,
    param: Out<DAT_CNO_PARAM>,
) -> Result<()> {
    cno.with::<T, _>(Kind::Cno, |ia, cno| {
        param.answer(mask, FIELDS, || parameters(ia, cno))
    })
}

pub fn cno_free<T: Transport>(cno: Raw) -> Result<()> {
    cno.with::<T, _>(Kind::Cno, |ia, cno| ia.free_cno(cno))
}

pub fn cno_wait<T: Transport>(
    cno: Raw,
    timeout: DAT_TIMEOUT,
    evd: Out<DAT_EVD_HANDLE>,
) -> Result<()> {
    let (cell, guard, cno) = cno.lock::<T>(Kind::Cno)?;
    evd.required(3)?;
    evd.set(ptr::null_mut());
    let trigger = objects::wait_for_trigger(cell, guard, cno, timeout)?;
    evd.set(optional_for_c(trigger));
    // What the reference returns on a timeout.
    ensure(trigger.is_some(), || Error::unclassed(DAT_QUEUE_EMPTY))
}

/// Gives a null EVD when no trigger is pending.
pub fn cno_trigger<T: Transport>(cno: Raw, evd: Out<DAT_EVD_HANDLE>) -> Result<()> {
    cno.with::<T, _>(Kind::Cno, |ia, cno| {
        evd.required(2)
            .map(|()| evd.set(optional_for_c(ia.take_trigger(cno))))
    })
}
