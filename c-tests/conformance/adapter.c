/* The registry, interface adapters and protection zones. */
#include "process.h"

TEST(opens_and_closes) {
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL, queried = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia;
    DAT_EVD_PARAM parameters;
    OK(dat_ia_open(options.adapter, 8, &async, &ia));
    OK(dat_ia_query(ia, &queried, 0, NULL, 0, NULL));
    CHECK(async && queried == async);
    OK(dat_evd_query(async, DAT_EVD_FIELD_ALL, &parameters));
    CHECK(parameters.ia_handle == ia && parameters.evd_qlen >= 8);
    CHECK(parameters.evd_flags & DAT_EVD_ASYNC_FLAG);
    expect_empty(async);
    OK(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG));
    CHECK_SILENT();
}

TEST(is_listed_by_the_registry) {
    static DAT_PROVIDER_INFO entries[256];
    DAT_PROVIDER_INFO *list[COUNT_OF(entries)];
    DAT_COUNT count = 0, matches = 0;
    for (size_t i = 0; i < COUNT_OF(entries); i++) list[i] = &entries[i];
    OK(dat_registry_list_providers(COUNT_OF(entries), &count, list));
    for (DAT_COUNT i = 0; i < count; i++) matches += strcmp(entries[i].ia_name, options.adapter) == 0;

    DAT_COUNT needed = 0;
    RETURNS(dat_registry_list_providers(0, &needed, NULL), DAT_INVALID_PARAMETER);
    CHECK_EQ(needed, count);
    /* Stock and built-in names open without a line, and then only some are listed. */
    if (!matches) leave_out("line of dat.conf for this adapter");
}

TEST(unknown_name_is_not_found) {
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia;
    RETURNS(dat_ia_open("no-such-adapter", 8, &async, &ia), DAT_PROVIDER_NOT_FOUND);
    CHECK(async == DAT_HANDLE_NULL);
}

TEST(statuses_have_names) {
    const char *major, *minor;
    OK(dat_strerror(DAT_CLASS_ERROR | DAT_INVALID_HANDLE | DAT_INVALID_HANDLE_EP, &major, &minor));
    CHECK(strcmp(major, "DAT_INVALID_HANDLE") == 0 && strcmp(minor, "DAT_INVALID_HANDLE_EP") == 0);
    OK(dat_strerror(DAT_CLASS_ERROR | DAT_INVALID_PARAMETER | DAT_INVALID_ARG3, &major, &minor));
    CHECK(strcmp(major, "DAT_INVALID_PARAMETER") == 0 && strcmp(minor, "DAT_INVALID_ARG3") == 0);
    RETURNS(dat_strerror(DAT_CLASS_ERROR | 0x0abc0000, &major, &minor), DAT_INVALID_PARAMETER);
}

static bool is_boolean(DAT_BOOLEAN value) {
    return value == DAT_TRUE || value == DAT_FALSE;
}

#define POISON 0xa5
#define FILLED(field) CHECK(*(const unsigned char *)&(field) != POISON)

TEST(fills_in_every_adapter_attribute) {
    struct node *node = open_node();
    DAT_IA_ATTR ia;
    memset(&ia, POISON, sizeof ia);
    OK(dat_ia_query(node->ia, NULL, DAT_IA_FIELD_ALL, &ia, 0, NULL));
    CHECK(strnlen(ia.adapter_name, DAT_NAME_MAX_LENGTH) < DAT_NAME_MAX_LENGTH && *ia.adapter_name);
    CHECK(strnlen(ia.vendor_name, DAT_NAME_MAX_LENGTH) < DAT_NAME_MAX_LENGTH);
    CHECK(ia.ia_address_ptr->sa_family == AF_INET || ia.ia_address_ptr->sa_family == AF_INET6);
    CHECK(*port_of(&node->address) == 0 || is_ucm(node));
    FILLED(ia.hardware_version_major), FILLED(ia.hardware_version_minor);
    FILLED(ia.firmware_version_major), FILLED(ia.firmware_version_minor);
    FILLED(ia.max_lmr_block_size), FILLED(ia.max_lmr_virtual_address), FILLED(ia.max_rmr_target_address);
    FILLED(ia.max_message_size), FILLED(ia.max_rdma_size);
    CHECK(ia.max_message_size >= 8 * MIB && ia.max_rdma_size >= 8 * MIB && ia.max_lmr_block_size >= 8 * MIB);
    CHECK(ia.max_lmr_virtual_address >= (uintptr_t)&ia);
    CHECK(ia.max_eps > 0 && ia.max_dto_per_ep > 0 && ia.max_evds > 0 && ia.max_evd_qlen > 0);
    CHECK(ia.max_lmrs > 0 && ia.max_pzs > 0 && ia.max_rmrs >= 0);
    CHECK(ia.max_srqs > 0 ? ia.max_ep_per_srq > 0 && ia.max_recv_per_srq > 0 : !ia.max_srqs && !is_software(node));
    CHECK(ia.max_iov_segments_per_dto >= usual_segments(node));
    CHECK(ia.max_iov_segments_per_rdma_read > 0 && ia.max_iov_segments_per_rdma_write > 0);
    CHECK(ia.max_rdma_read_per_ep_in > 0 && ia.max_rdma_read_in >= ia.max_rdma_read_per_ep_in);
    CHECK(ia.max_rdma_read_per_ep_out > 0 && ia.max_rdma_read_out >= ia.max_rdma_read_per_ep_out);
    CHECK(is_boolean(ia.max_rdma_read_per_ep_in_guaranteed) && is_boolean(ia.max_rdma_read_per_ep_out_guaranteed));
    CHECK(ia.num_transport_attr >= 0 && ia.num_vendor_attr >= 0);
    for (DAT_COUNT i = 0; i < ia.num_transport_attr; i++) CHECK(*ia.transport_attr[i].name);
    for (DAT_COUNT i = 0; i < ia.num_vendor_attr; i++) CHECK(*ia.vendor_attr[i].name);
#ifndef DAT1
    CHECK(is_boolean(ia.zb_supported));
    CHECK(ia.extension_supported <= DAT_EXTENSION_IW && ia.extension_version >= 0);
#endif
}

TEST(fills_in_every_provider_attribute) {
    struct node *node = open_node();
    DAT_PROVIDER_ATTR *provider = allocate(sizeof *provider);
    memset(provider, POISON, sizeof *provider);
    OK(dat_ia_query(node->ia, NULL, 0, NULL, DAT_PROVIDER_FIELD_ALL, provider));
    CHECK(strnlen(provider->provider_name, DAT_NAME_MAX_LENGTH) < DAT_NAME_MAX_LENGTH && *provider->provider_name);
    CHECK_EQ(provider->dapl_version_major, DAT_VERSION_MAJOR);
    CHECK_EQ(provider->dapl_version_minor, DAT_VERSION_MINOR);
    FILLED(provider->provider_version_major), FILLED(provider->provider_version_minor);
    FILLED(provider->dat_qos_supported), FILLED(provider->pz_support);
    CHECK_EQ(provider->lmr_mem_types_supported, DAT_MEM_TYPE_LMR | DAT_MEM_TYPE_SHARED_VIRTUAL);
    CHECK_EQ(provider->iov_ownership_on_return, DAT_IOV_CONSUMER);
    CHECK_EQ(provider->completion_flags_supported & 0xf, 0xf);
    CHECK_EQ(provider->ep_creator, DAT_PSP_CREATES_EP_IFASKED);
    CHECK(provider->max_private_data_size >= 56 && provider->max_private_data_size <= 512);
    CHECK(provider->optimal_buffer_alignment > 0 && DAT_OPTIMAL_ALIGNMENT % provider->optimal_buffer_alignment == 0);
    CHECK(is_boolean(provider->is_thread_safe) && is_boolean(provider->supports_multipath));
    for (int i = 0; i < 36; i++) CHECK(is_boolean(provider->evd_stream_merging_supported[i / 6][i % 6]));
    CHECK_EQ(provider->srq_supported, node->limits.max_srqs > 0);
    CHECK(provider->srq_watermarks_supported > 0 && (provider->srq_info_supported > 0) == provider->srq_supported);
    CHECK(provider->ep_recv_info_supported > 0 && is_boolean(provider->srq_ep_pz_difference_supported));
    CHECK(is_boolean(provider->lmr_sync_req) && is_boolean(provider->dto_async_return_guaranteed));
    CHECK(is_boolean(provider->rdma_write_for_rdma_read_req));
#ifndef DAT1
    CHECK(is_boolean(provider->rdma_read_lmr_rmr_context_exposure) && is_boolean(provider->is_signal_safe));
    CHECK(provider->rmr_scope_supported <= DAT_RMR_SCOPE_ANY);
    CHECK(provider->ha_supported == DAT_FALSE && provider->ha_loadbalancing == DAT_HA_LB_NONE);
#endif
}

TEST(names_its_transport) {
    struct node *node = open_node();
    CHECK(is_software(node) || acknowledges_transfers(node) || !holds_early_sends(node));
    CHECK(is_cma(node) || is_ucm(node) || strcmp(attribute(node, "DAT_IB_PROVIDER_NAME"), "SCM") == 0);
    CHECK(is_cma(node) || node->provider.max_private_data_size == 68);
    CHECK(advertises(node, "DAT_IB_RDMA_READ"));
    CHECK(atoi(attribute(node, "DAT_IB_TRANSPORT_MTU")) > 0);
}

TEST(opens_without_an_async_evd_of_its_own) {
    struct node *owner = open_node();
    DAT_EVD_HANDLE async = DAT_EVD_ASYNC_EXISTS;
    DAT_IA_HANDLE ia;
    DAT_PZ_HANDLE pz;
    OK(dat_ia_open(options.adapter, 0, &async, &ia));
    CHECK(async == DAT_EVD_ASYNC_EXISTS || async == DAT_EVD_OUT_OF_SCOPE || async == owner->async);
    OK(dat_pz_create(ia, &pz));
    OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    expect_empty(owner->async);
}

TEST(borrows_the_async_evd_of_another_open) {
    struct node *owner = open_node();
    DAT_EVD_HANDLE async = owner->async;
    DAT_IA_HANDLE ia;
    OK(dat_ia_open(options.adapter, 0, &async, &ia));
    CHECK(async == owner->async);
    OK(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG));
    expect_empty(owner->async);
    async = owner->pz;
    RETURNS(dat_ia_open(options.adapter, 0, &async, &ia), DAT_INVALID_HANDLE);
}

TEST(graceful_close_waits_for_the_last_object) {
    struct node *node = open_node();
    struct end *end = new_end(node);
    RETURNS(dat_ia_close(node->ia, DAT_CLOSE_GRACEFUL_FLAG), DAT_INVALID_STATE);
    CHECK_EQ(state_of(end), DAT_EP_STATE_UNCONNECTED);
    free_end(end);
    RETURNS(dat_ia_close(node->ia, DAT_CLOSE_GRACEFUL_FLAG), DAT_INVALID_STATE);
    OK(dat_pz_free(node->pz));
    close_node(node, DAT_CLOSE_GRACEFUL_FLAG);
}

TEST(closing_one_open_leaves_the_others) {
    struct node *other = open_node();
    struct end *a, *b;
    open_pair(&a, &b);
    close_node(other, DAT_CLOSE_ABRUPT_FLAG);
    exchange(a, b);
}

TEST(zone_is_held_by_what_is_in_it) {
    struct node *node = open_node();
    DAT_PZ_PARAM parameters;
    OK(dat_pz_query(node->pz, DAT_PZ_FIELD_ALL, &parameters));
    CHECK(parameters.ia_handle == node->ia);
    struct end *end = new_end(node);
    OK(dat_lmr_free(end->memory->lmr));
    RETURNS(dat_pz_free(node->pz), DAT_INVALID_STATE);
    OK(dat_ep_free(end->ep));
    struct region *region = new_region(node, KIB, ALL_RIGHTS);
    RETURNS(dat_pz_free(node->pz), DAT_INVALID_STATE);
    OK(dat_lmr_free(region->lmr));
    if (node->limits.max_srqs) {
        DAT_SRQ_HANDLE srq = new_srq(node, 4);
        RETURNS(dat_pz_free(node->pz), DAT_INVALID_STATE);
        OK(dat_srq_free(srq));
    }
    OK(dat_pz_free(node->pz));
}

#ifndef DAT1
TEST(is_no_failover_partner_of_itself) {
    DAT_HA_RELATIONSHIP relationship = DAT_HA_EXTENSION_BASE;
    open_node();
    OK(dat_registry_providers_related(options.adapter, options.adapter, &relationship));
    CHECK(relationship == DAT_HA_FALSE || relationship == DAT_HA_UNKNOWN);
    RETURNS(dat_registry_providers_related(options.adapter, options.adapter, NULL), DAT_INVALID_PARAMETER);
}
#endif
