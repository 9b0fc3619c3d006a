//! Finding the largest queue pair that a device makes.
//!
//! No query gives the limit on inline data, and `max_qp_wr` can be in fractions of a request, or be
//! the other queue's. `EINVAL` is how drivers say "too large".

use super::{
    Verbs,
    datagram::ready_for_datagrams,
    owned::{Owned, Parent, Shared, blank},
};
use crate::{
    sys::rdma::ibv::*,
    transport::{QpInitAttr, QpType},
};
use std::io;

/// A request queue that the device refuses is made shallower, down to this.
const LEAST_LOWERED_DEPTH: u32 = 1024;

/// With what it can be relied on to hold.
type Made = (Owned<ibv_qp>, ibv_qp_cap);

/// `None` if it is too large.
fn create(
    attr: &QpInitAttr<'_, Verbs>,
    [requests, receives]: &[Shared<ibv_cq>; 2],
    mut capacity: ibv_qp_cap,
) -> io::Result<Option<Made>> {
    let mut parents: Vec<Parent> = vec![attr.pd.handle.clone(), requests.clone(), receives.clone()];
    parents.extend(attr.srq.map(|srq| srq.handle.clone() as Parent));
    // SAFETY: the attributes are plain data. The pair is new, and needs only `parents`.
    let handle = unsafe {
        let mut attributes = blank::<ibv_qp_init_attr>();
        (attributes.send_cq, attributes.recv_cq) = (requests.raw(), receives.raw());
        attributes.srq = attr.srq.map_or(attributes.srq, |it| it.handle.raw());
        attributes.cap = capacity;
        attributes.qp_type = match attr.qp_type {
            QpType::Rc => ibv_qp_type::IBV_QPT_RC,
            QpType::Ud => ibv_qp_type::IBV_QPT_UD,
        };
        let handle = ibv_create_qp(attr.pd.handle.raw(), &mut attributes);
        // Some drivers succeed with less.
        capacity.max_inline_data = capacity.max_inline_data.min(attributes.cap.max_inline_data);
        Owned::adopt(handle, ibv_destroy_qp, parents)
    };
    match handle {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(None),
        handle => Ok(Some((handle?, capacity))),
    }
}

impl Verbs {
    /// With as many of the requests of `capacity` as fit. `None` if even few do not.
    fn create_deepest(
        &mut self,
        attr: &QpInitAttr<'_, Self>,
        cqs: &[Shared<ibv_cq>; 2],
        capacity: ibv_qp_cap,
    ) -> io::Result<Option<Made>> {
        let with = |max_send_wr| {
            create(
                attr,
                cqs,
                ibv_qp_cap {
                    max_send_wr,
                    ..capacity
                },
            )
        };
        let shape = (capacity.max_send_sge, capacity.max_inline_data);
        let known = self.deepest.get(&shape).copied();
        let asked = capacity.max_send_wr.min(known.unwrap_or(u32::MAX));
        if let Some(made) = with(asked)? {
            return Ok(Some(made));
        }
        let (mut fits, mut too_many) = (LEAST_LOWERED_DEPTH, asked);
        if too_many <= fits || with(fits)?.is_none() {
            return Ok(None);
        }
        while too_many - fits > 1 {
            let middle = fits.midpoint(too_many);
            match with(middle)? {
                Some(_) => fits = middle,
                None => too_many = middle,
            }
        }
        self.deepest.insert(shape, fits);
        with(fits)
    }

    /// Gives up requests first, and then inline data. The queue pair takes receives on return.
    pub(super) fn allocate_qp(
        &mut self,
        attr: &QpInitAttr<'_, Self>,
        mut capacity: ibv_qp_cap,
        cqs: [Shared<ibv_cq>; 2],
    ) -> io::Result<Made> {
        let (handle, granted) = loop {
            match self.create_deepest(attr, &cqs, capacity)? {
                Some(made) => break made,
                None if capacity.max_inline_data > 0 => capacity.max_inline_data /= 2,
                None => return Err(io::Error::from_raw_os_error(libc::EINVAL)),
            }
        };
        if granted.max_inline_data < self.tuning.inline_bytes {
            let (qp_num, bytes) = (handle.qp_num, granted.max_inline_data);
            log::debug!(target: "util", "QP {qp_num} sends at most {bytes} bytes inline");
        }
        match attr.qp_type {
            QpType::Rc => handle.modify(&self.to_init)?,
            QpType::Ud => ready_for_datagrams(&handle, &self.to_init)?,
        }
        Ok((handle, granted))
    }
}
