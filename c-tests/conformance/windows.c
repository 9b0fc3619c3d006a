/* Remote memory regions. A device without memory windows advertises none, and refuses to make one. */
#include "transfer.h"

enum { OFFSET = 4 * KIB, LENGTH = KIB };
#define REMOTE_RIGHTS (DAT_MEM_PRIV_REMOTE_READ_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG)

static struct end *a, *b;
static struct region *backing;
static DAT_RMR_HANDLE rmr;

/* Gives B a window, and memory that no peer can reach without one. Ends the case on a device that has none. */
static void set_up(DAT_RETURN (*create)(DAT_PZ_HANDLE, DAT_RMR_HANDLE *)) {
    open_pair(&a, &b);
    bool has_them = b->node->limits.max_rmrs > 0;
#ifndef DAT1
    has_them &= create != dat_rmr_create_for_ep || b->node->provider.rmr_scope_supported != DAT_RMR_SCOPE_PZ;
#endif
    if (!has_them) {
        CHECK(!is_software(b->node));
        RETURNS(create(b->node->pz, &rmr), DAT_MODEL_NOT_SUPPORTED);
        pass();
    }
    OK(create(b->node->pz, &rmr));
    backing = new_region(b->node, 16 * KIB, LOCAL_RIGHTS);
    fill(a->memory->bytes, 2 * LENGTH, 1);
}

static DAT_RETURN post_bind(DAT_LMR_TRIPLET range, DAT_MEM_PRIV_FLAGS rights, DAT_COMPLETION_FLAGS flags) {
    return rmr_bind(rmr, backing->lmr, &range, rights, b->ep, cookie(9), flags, &backing->remote_key);
}

static void expect_bound(DAT_DTO_COMPLETION_STATUS status) {
    DAT_RMR_BIND_COMPLETION_EVENT_DATA done =
        expect_event(b->requests, DAT_RMR_BIND_COMPLETION_EVENT).event_data.rmr_completion_event_data;
    CHECK(done.rmr_handle == rmr && done.user_cookie.as_64 == 9);
    CHECK_EQ(done.status, status);
}

static DAT_RMR_TRIPLET bind_window(size_t length, DAT_MEM_PRIV_FLAGS rights) {
    OK(post_bind(local(backing, OFFSET, length), rights, NO_FLAGS));
    expect_bound(DAT_DTO_SUCCESS);
    return remote(backing, OFFSET, length);
}

static void check_open(DAT_RMR_TRIPLET window) {
    OK(post_write(a, first(a, LENGTH), window, 1, NO_FLAGS));
    OK(post_read(a, local(a->memory, 8 * KIB, LENGTH), window, 2, NO_FLAGS));
    expect_done(a->requests, 1);
    expect_done(a->requests, 2);
    CHECK(holds(backing->bytes + OFFSET, LENGTH, 1) && holds(a->memory->bytes + 8 * KIB, LENGTH, 1));
    memset(backing->bytes, 0, backing->size);
}

static void check_closed(DAT_RMR_TRIPLET window) {
    OK(post_write(a, first(a, window.segment_length), window, 3, NO_FLAGS));
    expect_refused(a, b, 3, true);
    CHECK(is_zero(backing->bytes, backing->size));
}

TEST(opens_exactly_its_range) {
    set_up(dat_rmr_create);
    check_open(bind_window(LENGTH, REMOTE_RIGHTS));
    DAT_RMR_PARAM parameters;
    OK(dat_rmr_query(rmr, DAT_RMR_FIELD_ALL, &parameters));
    CHECK(parameters.ia_handle == b->node->ia && parameters.pz_handle == b->node->pz);
    CHECK(parameters.rmr_context == backing->remote_key && parameters.mem_priv == REMOTE_RIGHTS);
    CHECK_EQ(parameters.lmr_triplet.virtual_address, (uintptr_t)backing->bytes + OFFSET);
    CHECK_EQ(parameters.lmr_triplet.segment_length, LENGTH);
    /* Soft-RoCE checks only the bounds of the region behind a window. */
    check_closed(remote(backing, (is_soft_roce(b->node) ? backing->size : OFFSET + LENGTH) - 7, 8));
}

TEST(grants_only_its_rights) {
    set_up(dat_rmr_create);
    check_closed(bind_window(LENGTH, DAT_MEM_PRIV_REMOTE_READ_FLAG));
}

TEST(binding_again_revokes_the_old_key) {
    set_up(dat_rmr_create);
    DAT_RMR_TRIPLET old = bind_window(LENGTH, REMOTE_RIGHTS), current = bind_window(LENGTH, REMOTE_RIGHTS);
    CHECK(old.rmr_context != current.rmr_context);
    check_open(current);
    check_closed(old);
}

TEST(length_zero_unbinds) {
    set_up(dat_rmr_create);
    DAT_RMR_TRIPLET window = bind_window(LENGTH, REMOTE_RIGHTS);
    RETURNS(dat_lmr_free(backing->lmr), DAT_INVALID_STATE);
    bind_window(0, DAT_MEM_PRIV_NONE_FLAG);
    check_closed(window);
    OK(dat_lmr_free(backing->lmr));
}

/* Posts an unbind behind a send that finds no receive. */
static void post_stuck_unbind(void) {
    if (!holds_early_sends(b->node)) OK(post_receive(a, first(a, 8), 1));
    OK(post_send(b, first(b, 8), 1, NO_FLAGS));
    /* A device takes no more from its queue while a fence waits for a read. */
    OK(post_read(b, first(b, 8), remote(a->memory, 0, 8), 2, NO_FLAGS));
    OK(post_bind(local(backing, 0, 0), REMOTE_RIGHTS, DAT_COMPLETION_BARRIER_FENCE_FLAG));
}

/* Through a second connection. */
static void check_closed_to_others(DAT_RMR_TRIPLET window) {
    a = new_end(a->node);
    b = new_end(b->node);
    connect_ends(a, b);
    check_closed(window);
}

TEST(its_lmr_is_freed_only_if_an_unbind_has_closed_it) {
    set_up(dat_rmr_create);
    DAT_RMR_TRIPLET window = bind_window(LENGTH, REMOTE_RIGHTS);
    post_stuck_unbind();
    DAT_RETURN status = dat_lmr_free(backing->lmr);
    if (status != DAT_SUCCESS) {
        RETURNS(status, DAT_INVALID_STATE);
        OK(post_receive(a, first(a, 8), 1));
        expect_done(b->requests, 1);
        expect_done(b->requests, 2);
        expect_bound(DAT_DTO_SUCCESS);
        OK(dat_lmr_free(backing->lmr));
    }
    check_closed_to_others(window);
}

TEST(an_unbind_that_is_flushed_closes_it_all_the_same) {
    set_up(dat_rmr_create);
    DAT_RMR_TRIPLET window = bind_window(LENGTH, REMOTE_RIGHTS);
    post_stuck_unbind();
    OK(dat_ep_disconnect(b->ep, DAT_CLOSE_ABRUPT_FLAG));
    expect_ended(b);
    check_closed_to_others(window);
    OK(dat_lmr_free(backing->lmr));
}

TEST(freeing_revokes_the_key) {
    set_up(dat_rmr_create);
    DAT_RMR_TRIPLET window = bind_window(LENGTH, REMOTE_RIGHTS);
    OK(dat_rmr_free(rmr));
    check_closed(window);
    OK(dat_lmr_free(backing->lmr));
}

TEST(is_ready_before_a_later_send_arrives) {
    set_up(dat_rmr_create);
    OK(post_bind(local(backing, OFFSET, LENGTH), REMOTE_RIGHTS, DAT_COMPLETION_SUPPRESS_FLAG));
    exchange(b, a);
    check_open(remote(backing, OFFSET, LENGTH));
}

TEST(serves_every_connection_of_its_zone) {
    set_up(dat_rmr_create);
    DAT_RMR_TRIPLET window = bind_window(LENGTH, REMOTE_RIGHTS);
    a = new_end(a->node);
    fill(a->memory->bytes, LENGTH, 1);
    connect_ends(a, new_end(b->node));
    check_open(window);
}

TEST(a_refused_bind_changes_nothing) {
    set_up(dat_rmr_create);
    DAT_RMR_TRIPLET window = bind_window(LENGTH, REMOTE_RIGHTS);
    struct region *good = backing;
    struct end *connected = b;
    DAT_PZ_HANDLE elsewhere;
    RETURNS(post_bind(local(backing, OFFSET, backing->size), REMOTE_RIGHTS, NO_FLAGS), DAT_INVALID_PARAMETER);
    backing = new_region(b->node, KIB, DAT_MEM_PRIV_LOCAL_READ_FLAG);
    RETURNS(post_bind(local(backing, 0, KIB), REMOTE_RIGHTS, NO_FLAGS), DAT_PRIVILEGES_VIOLATION);
    OK(dat_pz_create(b->node->ia, &elsewhere));
    backing = new_region_in(b->node, elsewhere, KIB, LOCAL_RIGHTS);
    RETURNS(post_bind(local(backing, 0, KIB), REMOTE_RIGHTS, NO_FLAGS), DAT_PROTECTION_VIOLATION);
    backing = good;
    b = new_end(b->node);
    RETURNS(post_bind(local(backing, 0, KIB), REMOTE_RIGHTS, NO_FLAGS), DAT_INVALID_STATE);
    b = connected;
    expect_empty(b->requests);
    check_open(window);
}

TEST(a_bind_after_the_connection_is_flushed) {
    set_up(dat_rmr_create);
    hang_up(a, b, DAT_CLOSE_GRACEFUL_FLAG);
    OK(post_bind(local(backing, OFFSET, LENGTH), REMOTE_RIGHTS, NO_FLAGS));
    expect_bound(DAT_DTO_ERR_FLUSHED);
}

#ifndef DAT1
TEST(one_made_for_an_endpoint_serves_no_other) {
    set_up(dat_rmr_create_for_ep);
    DAT_RMR_TRIPLET window = bind_window(LENGTH, REMOTE_RIGHTS);
    DAT_RMR_PARAM parameters;
    OK(dat_rmr_query(rmr, DAT_RMR_FIELD_ALL, &parameters));
    CHECK_EQ(parameters.rmr_scope, DAT_RMR_SCOPE_EP);
    check_open(window);
    a = new_end(a->node);
    b = new_end(b->node);
    fill(a->memory->bytes, LENGTH, 1);
    connect_ends(a, b);
    check_closed(window);
}

TEST(one_made_for_an_endpoint_binds_again) {
    set_up(dat_rmr_create_for_ep);
    DAT_RMR_TRIPLET old = bind_window(LENGTH, REMOTE_RIGHTS);
    check_open(bind_window(LENGTH, REMOTE_RIGHTS));
    check_closed(old);
}

TEST(one_made_for_an_endpoint_outlives_it_and_serves_the_next) {
    set_up(dat_rmr_create_for_ep);
    check_open(bind_window(LENGTH, REMOTE_RIGHTS));
    free_end(b);
    a = new_end(a->node);
    b = new_end(b->node);
    fill(a->memory->bytes, LENGTH, 1);
    connect_ends(a, b);
    check_open(bind_window(LENGTH, REMOTE_RIGHTS));
}

TEST(a_send_can_invalidate_it) {
    set_up(dat_rmr_create_for_ep);
    DAT_RMR_TRIPLET window = bind_window(LENGTH, REMOTE_RIGHTS);
    DAT_LMR_TRIPLET message = first(a, 8);
    for (DAT_BOOLEAN invalidate = DAT_FALSE; invalidate <= DAT_TRUE; invalidate++) {
        check_open(window);
        OK(post_receive(b, first(b, 8), 4));
        OK(dat_ep_post_send_with_invalidate(a->ep, 1, &message, cookie(5), NO_FLAGS, invalidate, window.rmr_context));
        expect_done(a->requests, 5);
        completion received = expect_done(b->receives, 4);
        CHECK_EQ(received.operation, invalidate ? DAT_DTO_RECEIVE_WITH_INVALIDATE : DAT_DTO_RECEIVE);
        if (invalidate) CHECK_EQ(received.rmr_context, window.rmr_context);
    }
    check_closed(window);
}

TEST(a_read_can_land_in_it) {
    set_up(dat_rmr_create);
    DAT_RMR_TRIPLET window = bind_window(LENGTH, REMOTE_RIGHTS), source = remote(a->memory, 0, LENGTH);
    OK(dat_ep_post_rdma_read_to_rmr(b->ep, &window, cookie(6), &source, NO_FLAGS));
    CHECK_EQ(expect_done(b->requests, 6).transfered_length, LENGTH);
    CHECK(holds(backing->bytes + OFFSET, LENGTH, 1) && is_zero(backing->bytes + OFFSET + LENGTH, KIB));
}

TEST(a_read_can_land_in_a_region_named_by_its_remote_key) {
    open_pair(&a, &b);
    DAT_RMR_TRIPLET sink = remote(b->memory, 0, LENGTH), source = remote(a->memory, 0, LENGTH);
    fill(a->memory->bytes, LENGTH, 1);
    OK(dat_ep_post_rdma_read_to_rmr(b->ep, &sink, cookie(6), &source, NO_FLAGS));
    expect_done(b->requests, 6);
    CHECK(holds(b->memory->bytes, LENGTH, 1));
}
#endif
