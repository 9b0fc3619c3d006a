//! Converting structs between DAT 1.2 and 2.0.

use crate::{
    abi::{self as v2, v1},
    entry::{
        argument::Unaligned,
        triplet::{LocalTriplet, RemoteTriplet},
    },
    error::{Error, Result, ensure},
    transport::{MAX_SEGMENTS, Sge},
};
use arrayvec::ArrayVec;
use std::borrow::Borrow;

/// A `$target` with the listed fields copied from `$source`, and the rest as given.
macro_rules! copy {
    ($source:expr => $target:path { $($field:ident)* ; $($rest:tt)* }) => {{
        use $target as Target;
        Target { $($field: $source.$field,)* $($rest)* }
    }};
}

macro_rules! copy_ep_attributes {
    ($source:expr => $target:path { $($rest:tt)* }) => {
        copy!($source => $target {
            service_type qos recv_completion_flags request_completion_flags max_recv_dtos
            max_request_dtos max_recv_iov max_request_iov max_rdma_read_in max_rdma_read_out
            srq_soft_hw max_rdma_read_iov max_rdma_write_iov ep_transport_specific_count
            ep_transport_specific ep_provider_specific_count ep_provider_specific;
            $($rest)*
        })
    };
}

macro_rules! copy_ep_parameters {
    ($source:expr => $target:path { $($rest:tt)* }) => {
        copy!($source => $target {
            ia_handle ep_state local_ia_address_ptr local_port_qual remote_ia_address_ptr
            remote_port_qual pz_handle recv_evd_handle request_evd_handle connect_evd_handle
            srq_handle;
            $($rest)*
        })
    };
}

/// 1.2's lengths have 64 bits and 2.0's have 32. One that does not fit is never cut short.
#[inline(always)]
fn narrow(length: u64) -> Result<u32> {
    u32::try_from(length).map_err(|_| Error::of(v2::DAT_LENGTH_ERROR))
}

#[inline(always)]
pub fn segment_of(triplet: v1::DAT_LMR_TRIPLET) -> Result<Sge> {
    Ok(Sge {
        address: triplet.virtual_address,
        length: narrow(triplet.segment_length)?,
        key: triplet.lmr_context,
    })
}

impl LocalTriplet for v1::DAT_LMR_TRIPLET {
    #[inline(always)]
    fn is_well_formed(triplet: &Unaligned<Self>) -> bool {
        narrow(triplet.0.segment_length).is_ok()
    }

    #[inline(always)]
    fn as_segment(triplet: &Unaligned<Self>) -> impl Borrow<Sge> {
        Sge {
            address: triplet.0.virtual_address,
            length: triplet.0.segment_length as u32,
            key: triplet.0.lmr_context,
        }
    }

    #[inline(always)]
    fn with_segments<R>(
        triplets: &[Unaligned<Self>],
        body: impl FnOnce(&[Sge]) -> Result<R>,
    ) -> Result<R> {
        ensure(triplets.len() <= MAX_SEGMENTS, || Error::bad_argument(2))?;
        let mut segments = ArrayVec::<Sge, MAX_SEGMENTS>::new();
        for triplet in triplets {
            segments.push(segment_of(triplet.0)?);
        }
        body(&segments)
    }
}

impl RemoteTriplet for v1::DAT_RMR_TRIPLET {
    #[inline(always)]
    fn range(self) -> Result<Sge> {
        Ok(Sge {
            address: self.target_address,
            length: narrow(self.segment_length)?,
            key: self.rmr_context,
        })
    }
}

pub fn widen_attributes(old: v1::DAT_EP_ATTR) -> Result<v2::DAT_EP_ATTR> {
    Ok(copy_ep_attributes!(old => v2::DAT_EP_ATTR {
        max_message_size: narrow(old.max_message_size)?,
        max_rdma_size: narrow(old.max_rdma_size)?,
    }))
}

/// Sizes that `mask` leaves out may hold anything, and are not checked.
pub fn widen_parameters(
    old: v1::DAT_EP_PARAM,
    mask: v1::DAT_EP_PARAM_MASK,
) -> Result<v2::DAT_EP_PARAM> {
    let mut attributes = old.ep_attr;
    attributes.max_message_size *= u64::from(mask & v1::DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE != 0);
    attributes.max_rdma_size *= u64::from(mask & v1::DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE != 0);
    Ok(copy_ep_parameters!(old => v2::DAT_EP_PARAM {
        comm: v2::DAT_COMM { domain: 0, r#type: 0, protocol: 0 },
        ep_attr: widen_attributes(attributes)?,
    }))
}

/// 2.0 put a bit for `comm` among those below the attributes'.
pub fn widen_ep_mask(mask: v1::DAT_EP_PARAM_MASK) -> v2::DAT_EP_PARAM_MASK {
    let moved = (2 * v1::DAT_EP_FIELD_SRQ_HANDLE) - v1::DAT_EP_FIELD_LOCAL_IA_ADDRESS_PTR;
    mask & !moved | (mask & moved) << 1
}

impl From<v2::DAT_EP_PARAM> for v1::DAT_EP_PARAM {
    fn from(new: v2::DAT_EP_PARAM) -> Self {
        let ep_attr = copy_ep_attributes!(new.ep_attr => v1::DAT_EP_ATTR {
            max_message_size: new.ep_attr.max_message_size.into(),
            max_rdma_size: new.ep_attr.max_rdma_size.into(),
        });
        copy_ep_parameters!(new => v1::DAT_EP_PARAM { ep_attr })
    }
}

impl From<v2::DAT_IA_ATTR> for v1::DAT_IA_ATTR {
    fn from(new: v2::DAT_IA_ATTR) -> Self {
        copy!(new => v1::DAT_IA_ATTR {
            adapter_name vendor_name hardware_version_major hardware_version_minor
            firmware_version_major firmware_version_minor ia_address_ptr max_eps max_dto_per_ep
            max_rdma_read_per_ep_in max_rdma_read_per_ep_out max_evds max_evd_qlen
            max_iov_segments_per_dto max_lmrs max_lmr_virtual_address max_pzs max_rmrs
            max_rmr_target_address max_srqs max_ep_per_srq max_recv_per_srq
            max_iov_segments_per_rdma_read max_iov_segments_per_rdma_write max_rdma_read_in
            max_rdma_read_out max_rdma_read_per_ep_in_guaranteed
            max_rdma_read_per_ep_out_guaranteed num_transport_attr transport_attr num_vendor_attr
            vendor_attr;
            max_lmr_block_size: new.max_lmr_block_size.into(),
            max_message_size: new.max_message_size.into(),
            max_rdma_size: new.max_rdma_size.into(),
        })
    }
}

impl From<v2::DAT_PROVIDER_ATTR> for v1::DAT_PROVIDER_ATTR {
    fn from(new: v2::DAT_PROVIDER_ATTR) -> Self {
        copy!(new => v1::DAT_PROVIDER_ATTR {
            provider_name provider_version_major provider_version_minor lmr_mem_types_supported
            iov_ownership_on_return dat_qos_supported completion_flags_supported is_thread_safe
            max_private_data_size supports_multipath ep_creator pz_support
            optimal_buffer_alignment evd_stream_merging_supported srq_supported
            srq_watermarks_supported srq_ep_pz_difference_supported srq_info_supported
            ep_recv_info_supported lmr_sync_req dto_async_return_guaranteed
            rdma_write_for_rdma_read_req num_provider_specific_attr provider_specific_attr;
            dapl_version_major: v1::DAT_VERSION_MAJOR,
            dapl_version_minor: v1::DAT_VERSION_MINOR,
        })
    }
}

impl From<v2::DAT_LMR_PARAM> for v1::DAT_LMR_PARAM {
    fn from(new: v2::DAT_LMR_PARAM) -> Self {
        copy!(new => v1::DAT_LMR_PARAM {
            ia_handle mem_type region_desc length pz_handle mem_priv lmr_context rmr_context
            registered_size registered_address;
        })
    }
}

impl From<v2::DAT_RMR_PARAM> for v1::DAT_RMR_PARAM {
    fn from(new: v2::DAT_RMR_PARAM) -> Self {
        let lmr_triplet = copy!(new.lmr_triplet => v1::DAT_LMR_TRIPLET {
            lmr_context virtual_address;
            pad: 0,
            segment_length: new.lmr_triplet.segment_length.into(),
        });
        copy!(new => v1::DAT_RMR_PARAM { ia_handle pz_handle mem_priv rmr_context; lmr_triplet })
    }
}
