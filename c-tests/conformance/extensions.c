/* The InfiniBand extensions, which DAT 1.2 lacks. What is not advertised must be refused. */
#include "process.h"

#ifndef DAT1

#define REMOTE_ATOMIC ((DAT_MEM_PRIV_FLAGS)DAT_IB_MEM_PRIV_REMOTE_ATOMIC)

static struct end *a, *b;

static DAT_IB_EXTENSION_EVENT_DATA expect_extension(DAT_EVD_HANDLE evd, uint64_t id, DAT_IB_EXT_TYPE type,
                                                    size_t length) {
    DAT_EVENT event = expect_event(evd, (DAT_EVENT_NUMBER)DAT_IB_DTO_EVENT);
    completion done = event.event_data.dto_completion_event_data;
    DAT_IB_EXTENSION_EVENT_DATA data;
    memcpy(&data, event.event_extension_data, sizeof data);
    CHECK(done.user_cookie.as_64 == id && done.status == DAT_DTO_SUCCESS && data.status == DAT_OP_SUCCESS);
    CHECK_EQ(data.type, type);
    CHECK_EQ(done.transfered_length, length);
    return data;
}

/* Ends the case if the feature is absent and the post said so. */
static void expect_posted(DAT_RETURN status, const char *feature) {
    if (advertises(a->node, feature)) {
        OK(status);
        return;
    }
    CHECK(!is_software(a->node));
    RETURNS(status, DAT_MODEL_NOT_SUPPORTED);
    exchange(a, b);
    pass();
}

TEST(write_with_immediate_consumes_a_receive) {
    static const size_t sizes[] = {0, 8, 60000};
    open_pair(&a, &b);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        DAT_LMR_TRIPLET from = first(a, sizes[i]);
        DAT_RMR_TRIPLET to = remote(b->memory, 64, sizes[i]);
        fill(a->memory->bytes, sizes[i], i);
        if (advertises(a->node, DAT_IB_ATTR_IMMED_DATA)) OK(post_receive(b, first(b, 8), i));
        expect_posted(dat_ib_post_rdma_write_immed(a->ep, 1, &from, cookie(i), &to, 0x01020304 + i, NO_FLAGS),
                      DAT_IB_ATTR_IMMED_DATA);
        CHECK_EQ(expect_extension(b->receives, i, DAT_IB_RDMA_WRITE_IMMED_DATA, sizes[i]).val.immed.data,
                 0x01020304 + i);
        CHECK(holds(b->memory->bytes + 64, sizes[i], i) && is_zero(b->memory->bytes, 64));
        expect_extension(a->requests, i, DAT_IB_RDMA_WRITE_IMMED, sizes[i]);
    }
}

static struct region *new_counter(DAT_MEM_PRIV_FLAGS rights) {
    open_pair(&a, &b);
    bool has_atomics = advertises(b->node, DAT_IB_ATTR_FETCH_AND_ADD);
    return new_region(b->node, 64, ALL_RIGHTS | (has_atomics ? rights : 0));
}

static DAT_RETURN post_add(struct end *end, DAT_RMR_TRIPLET target, uint64_t amount) {
    DAT_LMR_TRIPLET result = first(end, 8);
    return dat_ib_post_fetch_and_add(end->ep, amount, &result, cookie(1), &target, NO_FLAGS);
}

static uint64_t word(const struct region *region) {
    return *(const uint64_t *)region->bytes;
}

TEST(fetch_and_add_returns_the_old_value) {
    struct region *counter = new_counter(REMOTE_ATOMIC);
    *(uint64_t *)counter->bytes = 0x11223344ffffffff;
    expect_posted(post_add(a, remote(counter, 0, 8), 0x100000001), DAT_IB_ATTR_FETCH_AND_ADD);
    expect_extension(a->requests, 1, DAT_IB_FETCH_AND_ADD, 8);
    CHECK_EQ(word(a->memory), 0x11223344ffffffff);
    CHECK_EQ(word(counter), 0x1122334600000000);
}

TEST(compare_and_swap_swaps_only_on_a_match) {
    struct region *counter = new_counter(REMOTE_ATOMIC);
    DAT_LMR_TRIPLET result = first(a, 8);
    DAT_RMR_TRIPLET target = remote(counter, 0, 8);
    *(uint64_t *)counter->bytes = 5;
    for (uint64_t guess = 4; guess <= 5; guess++) {
        expect_posted(dat_ib_post_cmp_and_swap(a->ep, guess, UINT64_MAX - 1, &result, cookie(1), &target, NO_FLAGS),
                      DAT_IB_ATTR_CMP_AND_SWAP);
        expect_extension(a->requests, 1, DAT_IB_CMP_AND_SWAP, 8);
        CHECK_EQ(word(a->memory), 5);
        CHECK_EQ(word(counter), guess == 5 ? UINT64_MAX - 1 : 5);
    }
}

enum { ADDERS = 3, ADDITIONS = 100 };
static struct region *shared_counter;

static void *add_repeatedly(void *argument) {
    struct end *end = argument;
    for (int i = 0; i < ADDITIONS; i++) {
        OK(post_add(end, remote(shared_counter, 0, 8), 1));
        expect_extension(end->requests, 1, DAT_IB_FETCH_AND_ADD, 8);
    }
    return NULL;
}

TEST(additions_from_several_connections_all_count) {
    pthread_t threads[ADDERS];
    shared_counter = new_counter(REMOTE_ATOMIC);
    expect_posted(post_add(a, remote(shared_counter, 0, 8), 0), DAT_IB_ATTR_FETCH_AND_ADD);
    for (int i = 0; i < ADDERS; i++) {
        struct end *adder = new_end(a->node);
        connect_ends(adder, new_end(b->node));
        threads[i] = start_thread(add_repeatedly, adder);
    }
    for (int i = 0; i < ADDERS; i++) pthread_join(threads[i], NULL);
    CHECK_EQ(word(shared_counter), ADDERS * ADDITIONS);
}

static void expect_atomic_failure(const struct region *counter) {
    CHECK(next_event(a->requests).event_data.dto_completion_event_data.status != DAT_DTO_SUCCESS);
    expect_ended(a);
    expect_ended(b);
    CHECK(is_zero(counter->bytes, counter->size));
}

TEST(an_atomic_needs_its_own_right) {
    struct region *counter = new_counter(0);
    expect_posted(post_add(a, remote(counter, 0, 8), 1), DAT_IB_ATTR_FETCH_AND_ADD);
    expect_atomic_failure(counter);
}

TEST(an_atomic_must_be_aligned) {
    struct region *counter = new_counter(REMOTE_ATOMIC);
    DAT_RETURN status = post_add(a, remote(counter, 4, 8), 1);
    if (IS(status, DAT_INVALID_PARAMETER)) return;
    expect_posted(status, DAT_IB_ATTR_FETCH_AND_ADD);
    expect_atomic_failure(counter);
}

TEST(open_query_describes_an_unopened_adapter) {
    static DAT_IA_ATTR limits;
    static DAT_PROVIDER_ATTR provider;
    DAT_HANDLE query;
    OK(dat_ib_open_query(options.adapter, &query, DAT_IA_FIELD_ALL, &limits, DAT_PROVIDER_FIELD_ALL, &provider));
    CHECK(provider.num_provider_specific_attr > 0 && *provider.provider_specific_attr[0].name);
    OK(dat_ib_close_query(query));
    struct node *node = open_node();
    CHECK(strcmp(limits.adapter_name, node->limits.adapter_name) == 0);
    CHECK_EQ(limits.max_dto_per_ep, node->limits.max_dto_per_ep);
    CHECK_EQ(provider.max_private_data_size, node->provider.max_private_data_size);
}

static uint64_t counter_of(DAT_HANDLE handle, int counter, int all, bool reset) {
    DAT_UINT64 values[DCNT_IA_ALL_COUNTERS];
    OK(dat_ib_query_counters(handle, all, values, reset));
    return values[counter];
}

TEST(counters_count) {
    open_pair(&a, &b);
    CHECK(advertises(a->node, DAT_IB_ATTR_COUNTERS));
    for (int i = 0; i < 3; i++) exchange(a, b);
    CHECK_EQ(counter_of(a->node->ia, DCNT_IA_EP_CREATE, DCNT_IA_ALL_COUNTERS, false), 1);
    CHECK_EQ(counter_of(a->node->ia, DCNT_IA_PZ_CREATE, DCNT_IA_ALL_COUNTERS, false), 1);
    CHECK_EQ(counter_of(b->ep, DCNT_EP_POST_RECV, DCNT_EP_ALL_COUNTERS, false), 3);
    CHECK_EQ(counter_of(b->receives, DCNT_EVD_WAIT, DCNT_EVD_ALL_COUNTERS, false), 3);
    CHECK_EQ(counter_of(a->ep, DCNT_EP_POST_SEND_DATA, DCNT_EP_ALL_COUNTERS, false), 300);
    CHECK_EQ(counter_of(a->ep, DCNT_EP_POST_SEND, DCNT_EP_ALL_COUNTERS, true), 3);
    CHECK_EQ(counter_of(a->ep, DCNT_EP_POST_SEND, DCNT_EP_ALL_COUNTERS, false), 0);
    CHECK_SILENT();
    exchange(a, b);
    OK(dat_ib_print_counters(a->ep, DCNT_EP_ALL_COUNTERS, 0));
    CHECK(lines_logged("POST_SEND") > 0);
}

TEST(unknown_operations_are_refused) {
    struct end *end = new_end(open_node());
    DAT_RETURN status = dat_extension_op(end->ep, 0x777);
    CHECK(IS(status, DAT_MODEL_NOT_SUPPORTED) || IS(status, DAT_INVALID_PARAMETER));
}

#endif
