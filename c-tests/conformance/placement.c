/* When the program sees a write complete, the bytes are in the target's memory. Open MPI counts on it. */
#include "process.h"

static const size_t sizes[] = {1, 8, 2000, 4064, 4065, 20000, 44 * KIB, 64 * KIB, 200 * KIB, MIB + 1, 3 * MIB};

static struct end *a, *b;
static struct region *source, *target;

static void set_up(void) {
    open_pair(&a, &b);
    source = new_region(a->node, 3 * MIB, ALL_RIGHTS);
    target = new_region(b->node, 3 * MIB, ALL_RIGHTS);
}

static void expect_polled(DAT_EVD_HANDLE evd, uint64_t id) {
    completion done = poll_event(evd).event_data.dto_completion_event_data;
    CHECK_EQ(done.status, DAT_DTO_SUCCESS);
    CHECK_EQ(done.user_cookie.as_64, id);
}

/* POST must leave one completion. The target has just been polling in every other round, and is asleep in the rest. */
static void check_placed_at_every_size(void (*post)(size_t size)) {
    set_up();
    for (unsigned round = 0; round < 2 * COUNT_OF(sizes); round++) {
        size_t size = sizes[round / 2];
        context("%zu bytes, round %u", size, round);
        fill(source->bytes, size, round);
        for (int i = 0; i < 100 && round % 2; i++) expect_empty(b->connection);
        post(size);
        expect_polled(a->requests, size);
        CHECK_EQ(((volatile unsigned char *)target->bytes)[size - 1], source->bytes[size - 1]);
        CHECK(holds(target->bytes, size, round));
    }
    CHECK_SILENT();
}

static void write_whole(size_t size) {
    OK(post_write(a, local(source, 0, size), remote(target, 0, size), size, NO_FLAGS));
}

TEST(a_write_is_in_place_when_it_completes) {
    check_placed_at_every_size(write_whole);
}

static void write_quietly_then_send(size_t size) {
    OK(post_receive(b, first(b, 8), 0));
    OK(post_write(a, local(source, 0, size), remote(target, 0, size), 0, DAT_COMPLETION_SUPPRESS_FLAG));
    OK(post_send(a, first(a, 8), size, NO_FLAGS));
}

TEST(a_suppressed_write_is_in_place_when_a_later_send_completes) {
    check_placed_at_every_size(write_quietly_then_send);
}

TEST(a_write_completes_while_the_peers_send_waits_for_a_receive) {
    set_up();
    for (unsigned round = 0; round < COUNT_OF(sizes); round += is_software(a->node) ? 1 : 8) {
        size_t size = sizes[round];
        bool is_early = holds_early_sends(a->node);
        context("%zu bytes", size);
        fill(target->bytes, size, round);
        if (!is_early) OK(post_receive(a, local(source, 0, size), 1));
        OK(post_send(b, local(target, 0, size), 2, NO_FLAGS));
        for (unsigned id = 0; id < 3; id++) {
            fill(a->memory->bytes, 64, round + id);
            OK(post_write(a, first(a, 64), remote(b->memory, 0, 64), id, NO_FLAGS));
            if (id % 2)
                expect_done(a->requests, id);
            else
                expect_polled(a->requests, id);
            CHECK(holds(b->memory->bytes, 64, round + id));
        }
        if (is_early) OK(post_receive(a, local(source, 0, size), 1));
        CHECK_EQ(expect_done(a->receives, 1).transfered_length, size);
        CHECK(holds(source->bytes, size, round));
        expect_done(b->requests, 2);
    }
}

/* As MVAPICH2 posts them, and more at once than a peer takes reads. */
TEST(fenced_writes_both_ways_all_complete) {
    enum { WRITES = 200, SIZE = 256 };
    DAT_EP_ATTR attributes = usual_attributes();
    attributes.max_request_dtos = WRITES;
    attributes.max_rdma_read_in = attributes.max_rdma_read_out = 0;
    open_pair_with(&a, &b, attributes);
    struct end *ends[] = {a, b};
    struct region *targets[] = {new_region(b->node, WRITES * SIZE, ALL_RIGHTS),
                                new_region(a->node, WRITES * SIZE, ALL_RIGHTS)};
    for (int side = 0; side < 2; side++) fill(ends[side]->memory->bytes, SIZE, side);
    for (int id = 0; id < 2 * WRITES; id++)
        OK(post_write(ends[id % 2], first(ends[id % 2], SIZE), remote(targets[id % 2], id / 2 * SIZE, SIZE), id,
                      DAT_COMPLETION_BARRIER_FENCE_FLAG));
    for (int id = 0; id < 2 * WRITES; id++) {
        expect_done(ends[id % 2]->requests, id);
        CHECK(holds(targets[id % 2]->bytes + id / 2 * SIZE, SIZE, id % 2));
    }
}
