/* What an adapter says of itself, and what it grants. Each case imitates the drivers that it is about. For roce. */
#include "drivers.h"

static void check_small_messages(void) {
    DAT_EP_ATTR attributes = usual_attributes();
    attributes.max_recv_iov = attributes.max_request_iov = 1;
    open_pair_with(&a, &b, attributes);
    for (size_t size = 1; size <= 300; size++) {
        context("%zu bytes", size);
        fill(a->memory->bytes, size, size);
        OK(post_receive(b, first(b, size), 1));
        OK(post_write(a, first(a, size), remote(b->memory, KIB, size), 2, DAT_COMPLETION_SUPPRESS_FLAG));
        OK(post_send(a, first(a, size), 3, NO_FLAGS));
        expect_done(b->receives, 1);
        expect_done(a->requests, 3);
        CHECK(holds(b->memory->bytes, size, size) && holds(b->memory->bytes + KIB, size, size));
    }
}

TEST(only_what_the_driver_has_granted_goes_inline) {
    setenv("DAPL_MAX_INLINE", "256", true);
    on_each(check_small_messages, "i40iw irdma-x722 irdma hfi1 bnxt_re qedr");
}

static void check_read_total(void) {
    DAT_IA_ATTR limits = open_node()->limits;
    CHECK(limits.max_rdma_read_in >= limits.max_rdma_read_per_ep_in && limits.max_rdma_read_per_ep_in > 0);
    CHECK_EQ(limits.max_rdma_read_per_ep_in_guaranteed, DAT_TRUE);
}

TEST(a_driver_that_gives_no_total_of_reads_still_has_some) {
    on_each(check_read_total, "hfi1 irdma bnxt_re qedr");
}

static void check_windows(void) {
    struct node *node = open_node();
    DAT_RMR_HANDLE rmr;
    bool is_new = !profile.hidden || !strstr(profile.hidden, "ibv_rereg_mr");
    bool has_windows = is_new && profile.windows, has_type_2 = is_new && profile.windows & TYPE_2;
    CHECK_EQ(node->limits.max_rmrs > 0, has_windows);
    CHECK_EQ(node->provider.rmr_scope_supported == DAT_RMR_SCOPE_ANY, has_type_2);
    RETURNS(dat_rmr_create(node->pz, &rmr), has_windows ? DAT_SUCCESS : DAT_MODEL_NOT_SUPPORTED);
}

TEST(windows_are_advertised_exactly_where_they_work) {
    on_each(check_windows, "mlx4 mlx5 irdma bnxt_re cxgb4 qedr rdma-core-22 libibverbs-1.1");
}

static void check_deepest_endpoint(void) {
    struct node *node = open_node();
    DAT_EP_ATTR attributes = usual_attributes();
    attributes.max_request_dtos = node->limits.max_dto_per_ep;
    /* A request of mlx5's takes five blocks. The rest of each queue is the library's own. */
    DAT_COUNT fitting = profile.counts_in_blocks ? profile.max_qp_wr / 5 - 16 : (int)profile.deepest_send_queue - 3;
    CHECK_EQ(parameters_of(new_end_with(node, attributes)).ep_attr.max_request_dtos, fitting);
    int made = observed.queue_pairs_made;
    CHECK_EQ(parameters_of(new_end_with(node, attributes)).ep_attr.max_request_dtos, fitting);
    CHECK_EQ(observed.queue_pairs_made - made, 1);
}

TEST(an_endpoint_gets_all_the_requests_that_fit) {
    on_each(check_deepest_endpoint, "mlx5 qedr");
}

TEST(a_receive_queue_of_a_power_of_two_is_not_doubled) {
    imitate("mlx4");
    new_end(open_node());
    CHECK_EQ(observed.receive_queue_size, DEPTH);
}

TEST(the_post_that_meets_a_lowered_depth_is_told_why) {
    DAT_EP_ATTR attributes = usual_attributes();
    imitate("irdma");
    attributes.max_recv_dtos = 5000;
    a = new_end_with(open_node(), attributes);
    DAT_COUNT depth = parameters_of(a).ep_attr.max_recv_dtos;
    for (int i = 0; i < depth; i++) OK(post_receive(a, first(a, 64), i));
    CHECK_SILENT();
    RETURNS(post_receive(a, first(a, 64), 0), DAT_INSUFFICIENT_RESOURCES);
    CHECK_EQ(lines_logged("not the 5000"), 1);
}

TEST(the_usual_four_segments_are_lowered_to_three) {
    imitate("i40iw");
    open_pair(&a, &b);
    CHECK_EQ(parameters_of(a).ep_attr.max_request_iov, 3);
    DAT_LMR_TRIPLET segments[] = {first(a, 1), first(a, 1), first(a, 1), first(a, 1)};
    RETURNS(dat_ep_post_send(a->ep, 4, segments, cookie(1), NO_FLAGS), DAT_INVALID_PARAMETER);
    CHECK_EQ(lines_logged("at most 3"), 1);
}

TEST(an_evd_that_endpoints_outgrow_is_not_resized_where_that_breaks_it) {
    imitate("bnxt_re-51");
    open_pair(&a, &b);
    for (int i = 0; i < 10; i++) {
        struct end sharer = *b;
        DAT_EP_ATTR attributes = usual_attributes();
        OK(create_endpoint(&sharer, &attributes));
    }
    exchange(a, b);
}

TEST(fork_protection_is_left_to_the_user) {
    imitate("mlx5");
    profile.hidden = " ibv_is_fork_initialized ";
    open_pair(&a, &b);
    exchange(a, b);
    CHECK_EQ(observed.fork_inits, 0);
}

TEST(a_device_without_reliable_connections_refuses_an_endpoint) {
    DAT_EP_ATTR attributes = usual_attributes();
    imitate("efa");
    RETURNS(create_endpoint(new_bare_end(open_node()), &attributes), DAT_MODEL_NOT_SUPPORTED);
    CHECK_EQ(lines_logged("queue pair"), 1);
}
