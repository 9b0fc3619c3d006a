/* Endpoints before and between connections. */
#include "transfer.h"

TEST(reports_its_parameters) {
    struct end *end = new_end(open_node());
    DAT_EP_PARAM parameters = parameters_of(end);
    CHECK(parameters.ia_handle == end->node->ia && parameters.pz_handle == end->node->pz);
    CHECK(parameters.recv_evd_handle == end->receives && parameters.request_evd_handle == end->requests);
    CHECK(parameters.connect_evd_handle == end->connection && parameters.srq_handle == DAT_HANDLE_NULL);
    CHECK(same_host(parameters.local_ia_address_ptr, &end->node->address));
    CHECK_EQ(parameters.ep_state, DAT_EP_STATE_UNCONNECTED);
    DAT_EP_ATTR attributes = parameters.ep_attr;
    CHECK_EQ(attributes.service_type, DAT_SERVICE_TYPE_RC);
    CHECK(attributes.max_recv_dtos >= DEPTH && attributes.max_request_dtos >= DEPTH);
    CHECK(attributes.max_recv_iov >= usual_segments(end->node) && attributes.max_request_iov >= usual_segments(end->node));
    CHECK(attributes.max_rdma_read_in >= 4 && attributes.max_rdma_read_out >= 4);
}

TEST(reports_both_addresses_once_connected) {
    struct end *a = new_end(open_node()), *b = new_end(open_node());
    struct listener *listener = new_listener(b->node);
    OK(dial(a, listener->at));
    answer(listener->evd, a, b);
    DAT_EP_PARAM active = parameters_of(a), passive = parameters_of(b);
    CHECK(active.ep_state == DAT_EP_STATE_CONNECTED && passive.ep_state == DAT_EP_STATE_CONNECTED);
    CHECK(same_host(active.remote_ia_address_ptr, &b->node->address));
    CHECK(same_host(passive.remote_ia_address_ptr, &a->node->address));
    CHECK_EQ(active.remote_port_qual, listener->at.qualifier);
    CHECK_EQ(passive.local_port_qual, listener->at.qualifier);
    CHECK_EQ(passive.remote_port_qual, active.local_port_qual);
}

static void expect_idle(struct end *end, DAT_BOOLEAN receives, DAT_BOOLEAN requests) {
    DAT_EP_STATE state;
    DAT_BOOLEAN receives_idle, requests_idle;
    OK(dat_ep_get_status(end->ep, &state, &receives_idle, &requests_idle));
    CHECK_EQ(receives_idle, receives);
    CHECK_EQ(requests_idle, requests);
}

TEST(idle_flags_are_true_when_idle) {
    struct end *a, *b;
    open_pair(&a, &b);
    expect_idle(a, DAT_TRUE, DAT_TRUE);
    if (holds_early_sends(a->node)) {
        /* Too large to leave in full before a receive takes it. */
        struct region *from = new_region(a->node, 8 * MIB, LOCAL_RIGHTS),
                      *to = new_region(b->node, 8 * MIB, LOCAL_RIGHTS);
        OK(post_send(a, local(from, 0, from->size), 1, NO_FLAGS));
        expect_idle(a, DAT_TRUE, DAT_FALSE);
        OK(post_receive(b, local(to, 0, to->size), 1));
        expect_done(b->receives, 1);
        expect_done(a->requests, 1);
    }
    OK(post_receive(b, first(b, 8), 2));
    expect_idle(b, DAT_FALSE, DAT_TRUE);
    OK(post_send(a, first(a, 8), 2, NO_FLAGS));
    expect_done(b->receives, 2);
    expect_done(a->requests, 2);
    expect_idle(a, DAT_TRUE, DAT_TRUE);
    expect_idle(b, DAT_TRUE, DAT_TRUE);
}

TEST(modify_changes_only_what_is_masked) {
    struct end *a = new_end(open_node()), *b = new_end(open_node());
    DAT_EP_PARAM wanted = {.ep_attr = {.max_recv_dtos = 100, .max_request_dtos = 1}};
    wanted.recv_evd_handle = new_evd(b->node, 100, DAT_EVD_DTO_FLAG);
    OK(dat_ep_modify(b->ep, DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &wanted));
    OK(dat_evd_free(b->receives));
    b->receives = wanted.recv_evd_handle;
    DAT_EP_PARAM parameters = parameters_of(b);
    CHECK(parameters.recv_evd_handle == b->receives && parameters.request_evd_handle == b->requests);
    CHECK(parameters.ep_attr.max_recv_dtos >= 100 && parameters.ep_attr.max_request_dtos >= DEPTH);
    connect_ends(a, b);
    exchange(a, b);
    for (int id = 0; id < 100; id++) OK(post_receive(b, first(b, 8), id));
}

TEST(modify_keeps_posted_receives) {
    struct end *a = new_end(open_node()), *b = new_end(open_node());
    DAT_EP_PARAM wanted = {.ep_attr.max_request_dtos = 2 * DEPTH};
    OK(post_receive(b, first(b, 8), 1));
    OK(dat_ep_modify(b->ep, DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS, &wanted));
    connect_ends(a, b);
    OK(post_send(a, first(a, 8), 1, NO_FLAGS));
    expect_done(b->receives, 1);
}

TEST(modify_moves_it_to_another_zone) {
    struct end *a = new_end(open_node()), *b = new_end(open_node());
    DAT_EP_PARAM wanted = {0};
    OK(dat_pz_create(b->node->ia, &wanted.pz_handle));
    OK(dat_ep_modify(b->ep, DAT_EP_FIELD_PZ_HANDLE, &wanted));
    OK(dat_lmr_free(b->memory->lmr));
    OK(dat_pz_free(b->node->pz));
    b->memory = new_region_in(b->node, wanted.pz_handle, MEMORY_SIZE, ALL_RIGHTS);
    connect_ends(a, b);
    exchange(a, b);
}

TEST(refused_modify_changes_nothing) {
    struct end *a = new_end(open_node()), *b = new_end(open_node());
    DAT_EP_PARAM wanted = parameters_of(a);
    wanted.recv_evd_handle = new_evd(a->node, 4, DAT_EVD_DTO_FLAG);
    wanted.ep_attr.max_recv_dtos = -1;
    RETURNS(dat_ep_modify(a->ep, DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &wanted),
            DAT_INVALID_PARAMETER);
    RETURNS(dat_ep_modify(a->ep, DAT_EP_FIELD_EP_STATE, &wanted), DAT_INVALID_PARAMETER);
    RETURNS(dat_ep_modify(a->ep, DAT_EP_FIELD_IA_HANDLE, &wanted), DAT_INVALID_PARAMETER);
    connect_ends(a, b);
    RETURNS(dat_ep_modify(a->ep, DAT_EP_FIELD_RECV_EVD_HANDLE, &wanted), DAT_INVALID_STATE);
    OK(dat_evd_free(wanted.recv_evd_handle));
    exchange(b, a);
}

TEST(needs_no_dispatcher_for_a_queue_it_does_not_use) {
    struct end *a = new_bare_end(open_node()), *b = new_bare_end(open_node());
    a->receives = b->requests = DAT_HANDLE_NULL;
    DAT_EP_ATTR sender = usual_attributes(), receiver = sender;
    sender.max_recv_dtos = receiver.max_request_dtos = 0;
    OK(create_endpoint(a, &sender));
    OK(create_endpoint(b, &receiver));
    connect_ends(a, b);
    exchange(a, b);
}

TEST(refuses_a_dispatcher_of_the_wrong_kind) {
    struct end *end = new_bare_end(open_node());
    DAT_IA_HANDLE ia = end->node->ia;
    DAT_PZ_HANDLE pz = end->node->pz;
    DAT_EVD_HANDLE dto = end->receives, connection = end->connection;
    RETURNS(dat_ep_create(ia, pz, connection, dto, connection, NULL, &end->ep), DAT_INVALID_HANDLE);
    RETURNS(dat_ep_create(ia, pz, dto, connection, connection, NULL, &end->ep), DAT_INVALID_HANDLE);
    RETURNS(dat_ep_create(ia, pz, dto, dto, dto, NULL, &end->ep), DAT_INVALID_HANDLE);
    OK(dat_evd_free(dto));
    OK(dat_evd_free(connection));
}

TEST(reaches_its_advertised_limits) {
    struct end *end = new_bare_end(open_node());
    const DAT_IA_ATTR *limits = &end->node->limits;
    DAT_EP_ATTR attributes = usual_attributes();
    attributes.max_recv_dtos = attributes.max_request_dtos = limits->max_dto_per_ep;
    attributes.max_rdma_read_in = limits->max_rdma_read_per_ep_in;
    attributes.max_rdma_read_out = limits->max_rdma_read_per_ep_out;
    OK(create_endpoint(end, &attributes));
    OK(dat_ep_free(end->ep));
    attributes = usual_attributes();
    attributes.max_recv_iov = attributes.max_request_iov = limits->max_iov_segments_per_dto;
    OK(create_endpoint(end, &attributes));
    OK(dat_ep_free(end->ep));
    attributes.max_request_iov = (attributes.max_request_iov < SEGMENTS ? SEGMENTS : attributes.max_request_iov) + 1;
    DAT_RETURN status = create_endpoint(end, &attributes);
    CHECK(IS(status, DAT_INVALID_PARAMETER) || IS(status, DAT_INSUFFICIENT_RESOURCES));
}

TEST(takes_no_request_before_it_is_connected) {
    struct end *end = new_end(open_node());
    DAT_RMR_TRIPLET target = remote(end->memory, 0, 8);
    RETURNS(post_send(end, first(end, 8), 1, NO_FLAGS), DAT_INVALID_STATE);
    RETURNS(post_write(end, first(end, 8), target, 1, NO_FLAGS), DAT_INVALID_STATE);
    RETURNS(post_read(end, first(end, 8), target, 1, NO_FLAGS), DAT_INVALID_STATE);
    RETURNS(dat_ep_disconnect(end->ep, DAT_CLOSE_ABRUPT_FLAG), DAT_INVALID_STATE);
    expect_empty(end->requests);
    expect_empty(end->connection);
}

TEST(reset_makes_it_ready_for_another_connection) {
    struct end *a = new_end(open_node()), *b = new_end(open_node());
    OK(dat_ep_reset(a->ep));
    for (int round = 0; round < 3; round++) {
        context("round %d", round);
        connect_ends(round % 2 ? b : a, round % 2 ? a : b);
        RETURNS(dat_ep_reset(a->ep), DAT_INVALID_STATE);
        exchange(a, b);
        exchange(b, a);
        hang_up(a, b, DAT_CLOSE_GRACEFUL_FLAG);
        OK(dat_ep_reset(a->ep));
        OK(dat_ep_reset(b->ep));
        CHECK_EQ(state_of(a), DAT_EP_STATE_UNCONNECTED);
    }
}

TEST(counts_the_receives_that_it_holds) {
    struct end *a, *b;
    DAT_COUNT held = -1, span = -1;
    open_pair(&a, &b);
    for (int id = 0; id < 3; id++) OK(post_receive(b, first(b, 8), id));
    OK(dat_ep_recv_query(b->ep, &held, &span));
    CHECK_EQ(held, 3);
    CHECK(span >= 3 || span == DAT_VALUE_UNKNOWN);
    OK(post_send(a, first(a, 8), 0, NO_FLAGS));
    expect_done(b->receives, 0);
    OK(dat_ep_recv_query(b->ep, &held, NULL));
    CHECK_EQ(held, 2);
}
