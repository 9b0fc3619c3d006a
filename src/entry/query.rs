//! `dat_ia_query`: the attributes of an IA and of the provider.

use super::argument::{Out, Raw, address_for_c, optional_for_c};
use crate::{
    abi::*,
    error::{Error, Result, ensure},
    objects::{Ia, Kind},
    transport::{Description, Transport},
};
use std::{
    ffi::{CString, c_char},
    ptr,
};

pub fn ia_query<T: Transport>(
    ia: Raw,
    async_evd: Out<DAT_EVD_HANDLE>,
    ia_mask: DAT_IA_ATTR_MASK,
    ia_attr: Out<DAT_IA_ATTR>,
    provider_mask: DAT_PROVIDER_ATTR_MASK,
    provider_attr: Out<DAT_PROVIDER_ATTR>,
) -> Result<()> {
    query_as::<T, _, _>(
        ia,
        async_evd,
        (ia_mask, ia_attr),
        (provider_mask, provider_attr),
    )
}

/// The query, for either API's structs. Any mask but 0 fills in every field.
pub fn query_as<T: Transport, I: From<DAT_IA_ATTR>, P: From<DAT_PROVIDER_ATTR>>(
    ia: Raw,
    async_evd: Out<DAT_EVD_HANDLE>,
    (ia_mask, ia_attr): (u64, Out<I>),
    (provider_mask, provider_attr): (u64, Out<P>),
) -> Result<()> {
    ia.with::<T, _>(Kind::Ia, |ia, _| {
        // The reference checks no mask here, and some programs ask for everything with ~0.
        let is_known = |mask: u64, all: u64| mask & !all == 0 || mask == u64::MAX;
        ensure(is_known(ia_mask, DAT_IA_FIELD_ALL), || {
            Error::bad_argument(3)
        })?;
        ensure(is_known(provider_mask, DAT_PROVIDER_FIELD_ALL), || {
            Error::bad_argument(5)
        })?;
        (ia_mask != 0).then(|| ia_attr.required(4)).transpose()?;
        (provider_mask != 0)
            .then(|| provider_attr.required(6))
            .transpose()?;
        async_evd.set(optional_for_c(ia.async_evd.map(|evd| ia.evds[evd].handle)));
        if ia_mask != 0 {
            ia_attr.set(ia_attributes(ia).into());
        }
        if provider_mask != 0 {
            provider_attr.set(provider_attributes(ia).into());
        }
        Ok(())
    })
}

fn name(text: &str) -> [c_char; DAT_NAME_MAX_LENGTH] {
    let mut name = [0; DAT_NAME_MAX_LENGTH];
    for (to, from) in name[..DAT_NAME_MAX_LENGTH - 1].iter_mut().zip(text.bytes()) {
        *to = from as c_char;
    }
    name
}

fn ia_attributes<T: Transport>(ia: &Ia<T>) -> DAT_IA_ATTR {
    let (description, limits) = (&ia.description, &ia.description.limits);
    let count = |limit: u32| DAT_COUNT::try_from(limit).unwrap_or(DAT_COUNT::MAX);
    DAT_IA_ATTR {
        adapter_name: name(&description.device_name),
        vendor_name: name(&description.vendor_name),
        hardware_version_major: description.hardware_version.0,
        hardware_version_minor: description.hardware_version.1,
        firmware_version_major: description.firmware_version.0,
        firmware_version_minor: description.firmware_version.1,
        ia_address_ptr: address_for_c(&ia.address),
        max_eps: count(limits.endpoints),
        max_dto_per_ep: count(limits.posts_per_queue),
        max_rdma_read_per_ep_in: count(limits.reads_in_per_endpoint),
        max_rdma_read_per_ep_out: count(limits.reads_out_per_endpoint),
        max_evds: count(limits.cqs),
        max_evd_qlen: count(limits.entries_per_cq),
        max_iov_segments_per_dto: count(limits.segments),
        max_lmrs: count(limits.mrs),
        max_lmr_block_size: limits.region_size.try_into().unwrap_or(u32::MAX),
        max_lmr_virtual_address: u64::MAX,
        max_pzs: count(limits.pds),
        max_message_size: limits.message_size,
        max_rdma_size: limits.message_size,
        max_rmrs: count(limits.mws),
        max_rmr_target_address: u64::MAX,
        max_srqs: count(limits.srqs),
        max_ep_per_srq: count(if limits.srqs == 0 {
            0
        } else {
            limits.endpoints
        }),
        max_recv_per_srq: count(limits.posts_per_srq),
        max_iov_segments_per_rdma_read: count(limits.read_segments),
        max_iov_segments_per_rdma_write: count(limits.segments),
        max_rdma_read_in: count(limits.reads_in),
        max_rdma_read_out: count(
            limits
                .reads_out_per_endpoint
                .saturating_mul(limits.endpoints),
        ),
        // Some devices take every endpoint's depth from one smaller pool.
        max_rdma_read_per_ep_in_guaranteed: (limits.reads_in / limits.endpoints.max(1)
            >= limits.reads_in_per_endpoint)
            .into(),
        max_rdma_read_per_ep_out_guaranteed: DAT_TRUE,
        zb_supported: limits.zero_based.into(),
        // Programs take the IB extension to mean that there is immediate data.
        extension_supported: if limits.immediate_data {
            DAT_EXTENSION_IB
        } else {
            DAT_EXTENSION_NONE
        },
        extension_version: DAT_IB_EXTENSION_VERSION,
        num_transport_attr: 0,
        transport_attr: ptr::null_mut(),
        num_vendor_attr: 0,
        vendor_attr: ptr::null_mut(),
    }
}

fn provider_attributes<T: Transport>(ia: &mut Ia<T>) -> DAT_PROVIDER_ATTR {
    let named = ia
        .lent
        .get_or_insert_with(|| Box::new(NamedAttributes::of(&ia.description)));
    let named = named
        .downcast_mut()
        .map_or(&mut [][..], |named: &mut NamedAttributes| &mut named.pairs);
    let (limits, cm) = (&ia.description.limits, &ia.description.cm);
    let has_srq = limits.srqs != 0;
    DAT_PROVIDER_ATTR {
        provider_name: name(&ia.adapter.name),
        provider_version_major: DAT_VERSION_MAJOR,
        provider_version_minor: DAT_VERSION_MINOR,
        dapl_version_major: DAT_VERSION_MAJOR,
        dapl_version_minor: DAT_VERSION_MINOR,
        lmr_mem_types_supported: DAT_MEM_TYPE_VIRTUAL
            | DAT_MEM_TYPE_LMR
            | DAT_MEM_TYPE_SHARED_VIRTUAL,
        iov_ownership_on_return: DAT_IOV_CONSUMER,
        dat_qos_supported: DAT_QOS_BEST_EFFORT,
        completion_flags_supported: DAT_COMPLETION_SUPPRESS_FLAG
            | DAT_COMPLETION_SOLICITED_WAIT_FLAG
            | DAT_COMPLETION_UNSIGNALLED_FLAG
            | DAT_COMPLETION_BARRIER_FENCE_FLAG
            | DAT_COMPLETION_EVD_THRESHOLD_FLAG,
        is_thread_safe: ia.adapter.thread_safe.into(),
        max_private_data_size: cm.connect_data.min(cm.accept_data).min(cm.reject_data) as DAT_COUNT,
        supports_multipath: DAT_FALSE,
        ep_creator: DAT_PSP_CREATES_EP_IFASKED,
        pz_support: DAT_PZ_UNIQUE,
        optimal_buffer_alignment: DAT_OPTIMAL_ALIGNMENT,
        evd_stream_merging_supported: [[DAT_TRUE; 6]; 6],
        srq_supported: has_srq.into(),
        // One bit each for the SRQ's low mark and an endpoint's soft and hard high marks.
        srq_watermarks_supported: if has_srq { 0x111 } else { 0x110 },
        srq_ep_pz_difference_supported: has_srq.into(),
        // One bit for each of the two counts that the query returns.
        srq_info_supported: if has_srq { 0x11 } else { 0 },
        ep_recv_info_supported: 0x11,
        lmr_sync_req: DAT_FALSE,
        dto_async_return_guaranteed: DAT_FALSE,
        rdma_write_for_rdma_read_req: limits.read_needs_remote_write.into(),
        rdma_read_lmr_rmr_context_exposure: limits.read_needs_remote_write.into(),
        rmr_scope_supported: if limits.endpoint_mws {
            DAT_RMR_SCOPE_ANY
        } else {
            DAT_RMR_SCOPE_PZ
        },
        is_signal_safe: DAT_FALSE,
        ha_supported: DAT_FALSE,
        ha_loadbalancing: DAT_HA_LB_NONE,
        num_provider_specific_attr: named.len() as DAT_COUNT,
        provider_specific_attr: named.as_mut_ptr().cast(),
    }
}

/// The provider's named attributes, which stay until the IA closes.
struct NamedAttributes {
    /// Each is a `DAT_NAMED_ATTR`: two addresses in `_texts`.
    pairs: Vec<[usize; 2]>,
    _texts: Vec<[CString; 2]>,
}

impl NamedAttributes {
    fn of(description: &Description) -> Self {
        let limits = &description.limits;
        let flag = |value: bool| if value { "TRUE" } else { "FALSE" };
        let (port, mtu) = (description.port.to_string(), description.mtu.to_string());
        let common = [
            ("DAT_IB_PROVIDER_NAME", description.cm.provider_name),
            ("DAT_IB_DEVICE_NAME", &description.device_name),
            ("DAT_IB_CONNECTIVITY_MODE", "DIRECT"),
            ("DAT_IB_RDMA_READ", flag(limits.reads_out_per_endpoint != 0)),
            ("DAT_IB_TRANSPORT_MTU", &mtu),
            ("DAT_IB_PORT_STATUS", "ACTIVE"),
            ("DAT_IB_PORT_NUMBER", &port),
            ("DAT_EXTENSION_INTERFACE", "TRUE"),
            ("DAT_IB_FETCH_AND_ADD", flag(limits.atomics)),
            ("DAT_IB_CMP_AND_SWAP", flag(limits.atomics)),
            ("DAT_IB_IMMED_DATA", flag(limits.immediate_data)),
            ("DAT_COUNTERS", "TRUE"),
            ("DAPL_TRANSPORT", description.transport_name),
        ];
        let own = description
            .attributes
            .iter()
            .map(|(name, value)| (*name, value.as_str()));
        // The reference's cma has no such attribute at all.
        let datagrams = description.cm.datagrams.then_some(("DAT_IB_UD", "TRUE"));
        let texts: Vec<_> = (common.into_iter().chain(datagrams).chain(own))
            .map(|(name, value)| [name, value].map(|text| CString::new(text).unwrap_or_default()))
            .collect();
        let address = |text: &CString| text.as_ptr().expose_provenance();
        Self {
            pairs: texts
                .iter()
                .map(|pair| pair.each_ref().map(address))
                .collect(),
            _texts: texts,
        }
    }
}
