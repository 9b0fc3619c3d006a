/* Posts and completions, under imitated drivers. For roce. */
#include "drivers.h"

TEST(a_read_of_no_segments_has_a_list_all_the_same) {
    imitate("mlx4");
    profile.reads_first_segment = true;
    open_pair(&a, &b);
    DAT_RMR_TRIPLET nothing = remote(b->memory, 0, 0);
    OK(dat_ep_post_rdma_read(a->ep, 0, NULL, cookie(1), &nothing, NO_FLAGS));
    expect_done(a->requests, 1);
}

/* Returns whether the message has reached the memory. */
static bool send_to_a_freed_lmr(void) {
    imitate("mlx5");
    open_pair(&a, &b);
    struct region *freed = new_region(b->node, 16, ALL_RIGHTS);
    OK(post_receive(b, local(freed, 0, 16), 1));
    OK(dat_lmr_free(freed->lmr));
    fill(a->memory->bytes, 16, 1);
    OK(post_send(a, first(a, 16), 2, NO_FLAGS));
    expect_completion(b->receives, 1);
    return !is_zero(freed->bytes, 16);
}

TEST(a_small_message_does_not_reach_freed_memory) {
    CHECK(!send_to_a_freed_lmr());
}

TEST(the_users_own_setting_of_the_driver_stands) {
    setenv("MLX5_SCATTER_TO_CQE", "1", true);
    CHECK(send_to_a_freed_lmr());
}

TEST(a_fenced_write_waits_for_reads_where_the_driver_drops_the_fence) {
    imitate("cxgb4");
    open_pair(&a, &b);
    struct region *source = new_region(b->node, MIB, ALL_RIGHTS), *relay = new_region(a->node, MIB, ALL_RIGHTS);
    for (unsigned seed = 1; seed <= 8; seed++) {
        DAT_COMPLETION_FLAGS flags = seed % 2 ? DAT_COMPLETION_SUPPRESS_FLAG : NO_FLAGS;
        fill(source->bytes + MIB - 64, 64, seed);
        OK(post_read(a, local(relay, 0, MIB), remote(source, 0, MIB), 1, flags));
        OK(post_write(a, local(relay, MIB - 64, 64), remote(b->memory, 0, 64), 2, DAT_COMPLETION_BARRIER_FENCE_FLAG));
        if (flags == NO_FLAGS) expect_done(a->requests, 1);
        expect_done(a->requests, 2);
        CHECK(holds(b->memory->bytes, 64, seed));
    }
}

static void check_unaligned_atomic(void) {
    open_pair(&a, &b);
    struct region *counter = new_region(b->node, 8, ALL_RIGHTS | (DAT_MEM_PRIV_FLAGS)DAT_IB_MEM_PRIV_REMOTE_ATOMIC);
    DAT_LMR_TRIPLET result = local(a->memory, 4, 8);
    DAT_RMR_TRIPLET target = remote(counter, 0, 8);
    DAT_RETURN status = dat_ib_post_fetch_and_add(a->ep, 1, &result, cookie(1), &target, NO_FLAGS);
    RETURNS(status, profile.aligns_atomics ? DAT_INVALID_PARAMETER : DAT_SUCCESS);
    CHECK_EQ(lines_logged("align it to 8"), profile.aligns_atomics);
}

TEST(an_atomic_into_an_unaligned_buffer_works_or_is_explained) {
    on_each(check_unaligned_atomic, "mlx5 hfi1");
}

static void check_invalidation(void) {
    DAT_RMR_HANDLE rmr;
    DAT_RMR_CONTEXT key;
    /* hfi1 has nothing that a program of ours could have invalidated, so it is lent Soft-RoCE's windows. */
    profile.windows_advertised = profile.windows = BOTH_TYPES;
    profile.has_no_window_count = false;
    open_pair(&a, &b);
    DAT_LMR_TRIPLET range = local(b->memory, KIB, KIB), message = first(a, 64);
    OK(dat_rmr_create_for_ep(b->node->pz, &rmr));
    OK(rmr_bind(rmr, b->memory->lmr, &range, ALL_RIGHTS, b->ep, cookie(1), NO_FLAGS, &key));
    expect_event(b->requests, DAT_RMR_BIND_COMPLETION_EVENT);
    OK(post_receive(b, first(b, 64), 2));
    OK(dat_ep_post_send_with_invalidate(a->ep, 1, &message, cookie(3), NO_FLAGS, DAT_TRUE, key));
    completion done = expect_done(b->receives, 2);
    CHECK(done.operation == DAT_DTO_RECEIVE_WITH_INVALIDATE && done.rmr_context == key);
}

TEST(an_invalidation_is_reported_whichever_flag_marks_it) {
    on_each(check_invalidation, "hfi1 mlx5");
}
