/* Setting up and ending connections, under imitated drivers. For roce. */
#include "drivers.h"

static void check_rnr_timer(void) {
    open_pair(&a, &b);
    CHECK_EQ(observed.rnr_timers[getenv("DAPL_RNR_TIMER") ? 7 : 12], 2);
    exchange(a, b);
}

TEST(a_send_that_finds_no_receive_is_repeated_soon) {
    on_each(check_rnr_timer, "mlx5 rdma-core-22");
    setenv("DAPL_RNR_TIMER", "7", true);
    on_each(check_rnr_timer, "mlx5");
}

static struct end *end_with_reads(DAT_COUNT in, DAT_COUNT out) {
    DAT_EP_ATTR attributes = usual_attributes();
    attributes.max_rdma_read_in = in;
    attributes.max_rdma_read_out = out;
    return new_end_with(open_node(), attributes);
}

static void read_from(struct end *reader, struct end *owner) {
    OK(post_read(reader, first(reader, 64), remote(owner->memory, 0, 64), 1, NO_FLAGS));
    expect_done(reader->requests, 1);
}

static void check_reads_at_depth_zero(void) {
    connect_ends(a = end_with_reads(0, 0), b = end_with_reads(0, 0));
    read_from(a, b);
    read_from(b, a);
}

TEST(endpoints_that_ask_for_no_reads_can_still_read) {
    on_each(check_reads_at_depth_zero, "hfi1 rdma-core-22");
}

static void check_depths_in_force(void) {
    connect_ends(a = end_with_reads(3, 8), b = end_with_reads(2, 16));
    DAT_EP_ATTR active = parameters_of(a).ep_attr, passive = parameters_of(b).ep_attr;
    CHECK(passive.max_rdma_read_in == 2 && passive.max_rdma_read_out == 3);
    CHECK(active.max_rdma_read_in == 3 && active.max_rdma_read_out == 2);
    /* The active side is the last to be readied. */
    CHECK(observed.reads_in == 3 && observed.reads_out == 2);
    read_from(a, b);
    read_from(b, a);
}

TEST(both_endpoints_depths_hold_and_the_query_gives_them) {
    on_each(check_depths_in_force, "mlx5 rdma-core-22");
}

TEST(an_empty_pool_of_reads_is_named) {
    imitate("cxgb4");
    profile.read_pool = 10;
    open_pair(&a, &b);
    CHECK_EQ(a->node->limits.max_rdma_read_per_ep_in_guaranteed, DAT_FALSE);
    struct end *late = new_end(b->node);
    struct listener *listener = new_listener(b->node);
    OK(dial(new_end(a->node), listener->at));
    OK(dat_cr_accept(expect_request(listener->evd).cr_handle, late->ep, 0, NULL));
    expect_connection(late, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
    CHECK_EQ(lines_logged("max_rdma_read_in"), 1);
    exchange(a, b);
}

TEST(a_connect_that_fails_on_this_side_is_rejected_and_not_broken) {
    imitate("cxgb4");
    profile.read_pool = 6;
    struct listener *listener = new_listener((b = new_end(open_node()))->node);
    OK(dial(a = new_end(open_node()), listener->at));
    OK(dat_cr_accept(expect_request(listener->evd).cr_handle, b->ep, 0, NULL));
    expect_connection(a, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
}

static void check_prompt_flush(void) {
    for (int receives = 0; receives <= 4; receives += 4) {
        open_pair(&a, &b);
        for (int id = 0; id < receives; id++) OK(post_receive(a, first(a, 64), id));
        hang_up(a, b, receives ? DAT_CLOSE_GRACEFUL_FLAG : DAT_CLOSE_ABRUPT_FLAG);
        CHECK_EQ(expect_settled(a->receives, receives), receives);
    }
    CHECK_EQ(observed.swallowed_receives, 0);
    CHECK_EQ(lines_logged("flush in 1000 ms"), 0);
}

TEST(a_disconnect_waits_for_no_receive_that_the_driver_would_swallow) {
    setenv("DAPL_DBG_TYPE", "0xffff", true);
    on_each(check_prompt_flush, "hfi1 qib");
}

static void check_suppressed_success(void) {
    for (int round = 0; round < 2; round++) {
        open_pair(&a, &b);
        OK(post_receive(b, first(b, 64), 1));
        OK(post_send(a, first(a, 64), 2, DAT_COMPLETION_SUPPRESS_FLAG));
        expect_done(b->receives, 1);
        usleep(QUIET);
        round ? hang_up(a, b, DAT_CLOSE_ABRUPT_FLAG) : hang_up(b, a, DAT_CLOSE_ABRUPT_FLAG);
        expect_empty(a->requests);
    }
}

TEST(a_request_that_succeeded_before_the_end_is_not_flushed) {
    on_each(check_suppressed_success, "cxgb4 bnxt_re");
}
