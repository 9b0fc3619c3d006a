/* Sends, receives and the completion flags. */
#include "process.h"

static struct end *a, *b;

TEST(completes_on_both_sides) {
    open_pair(&a, &b);
    fill(a->memory->bytes, 100, 1);
    OK(post_receive(b, first(b, KIB), UINT64_MAX - 1));
    OK(post_send(a, first(a, 100), UINT64_MAX, NO_FLAGS));
    completion sent = expect_done(a->requests, UINT64_MAX), received = expect_done(b->receives, UINT64_MAX - 1);
    CHECK(sent.ep_handle == a->ep && received.ep_handle == b->ep);
    CHECK(sent.transfered_length == 100 && received.transfered_length == 100);
#ifndef DAT1
    CHECK(sent.operation == DAT_DTO_SEND && received.operation == DAT_DTO_RECEIVE);
#endif
    CHECK(holds(b->memory->bytes, 100, 1) && is_zero(b->memory->bytes + 100, KIB));
    CHECK_SILENT();
}

TEST(carries_every_size) {
    static const size_t sizes[] = {0, 1, 3, 8, 63, 64, 65, 255, 1021, 4096, 8385, 32769, 65535, 65537, 4 * MIB + 1};
    open_pair(&a, &b);
    struct region *from = new_region(a->node, 5 * MIB, LOCAL_RIGHTS), *to = new_region(b->node, 5 * MIB, LOCAL_RIGHTS);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t size = sizes[i];
        context("%zu bytes", size);
        fill(from->bytes + i, size, i);
        OK(post_receive(b, local(to, 3, size + 16), i));
        OK(post_send(a, local(from, i, size), i, NO_FLAGS));
        CHECK_EQ(expect_done(b->receives, i).transfered_length, size);
        expect_done(a->requests, i);
        CHECK(is_zero(to->bytes, 3) && holds(to->bytes + 3, size, i) && is_zero(to->bytes + 3 + size, 16));
    }
}

TEST(gathers_and_scatters) {
    static const size_t units[] = {5, 3000};
    open_pair(&a, &b);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        size_t unit = units[i];
        context("units of %zu bytes", unit);
        unsigned char *out = a->memory->bytes, *in = b->memory->bytes;
        fill(out, 16 * unit, i);
        memset(in, 0, MEMORY_SIZE);
        DAT_LMR_TRIPLET gather[] = {local(a->memory, 8 * unit, unit), local(a->memory, 0, 0),
                                    local(a->memory, 0, 3 * unit), local(a->memory, 12 * unit, unit)};
        DAT_LMR_TRIPLET scatter[] = {local(b->memory, 10 * unit, 2 * unit), local(b->memory, 0, 4 * unit),
                                     local(b->memory, 14 * unit, unit)};
        OK(dat_ep_post_recv(b->ep, COUNT_OF(scatter), scatter, cookie(i), NO_FLAGS));
        memset(scatter, 0, sizeof scatter); /* The list belongs to the caller again. */
        /* An adapter of three segments has no room for the empty one. */
        bool has_room = usual_segments(a->node) == SEGMENTS;
        if (!has_room) gather[1] = gather[0];
        OK(dat_ep_post_send(a->ep, 3 + has_room, gather + !has_room, cookie(i), NO_FLAGS));
        memset(gather, 0, sizeof gather);
        CHECK_EQ(expect_done(b->receives, i).transfered_length, 5 * unit);
        expect_done(a->requests, i);
        CHECK(!memcmp(in + 10 * unit, out + 8 * unit, unit) && !memcmp(in + 11 * unit, out, unit));
        CHECK(!memcmp(in, out + unit, 2 * unit) && !memcmp(in + 2 * unit, out + 12 * unit, unit));
        CHECK(is_zero(in + 3 * unit, 7 * unit) && is_zero(in + 12 * unit, 4 * unit));
    }
}

TEST(keeps_the_order_of_a_stream_in_each_direction) {
    enum { ROUNDS = 8, SLOT = KIB };
    open_pair(&a, &b);
    struct end *ends[] = {a, b};
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < 2 * DEPTH; i++)
            OK(post_receive(ends[i % 2], local(ends[i % 2]->memory, i / 2 * SLOT, SLOT), i));
        for (int i = 0; i < 2 * DEPTH; i++) {
            struct end *from = ends[1 - i % 2];
            fill(from->memory->bytes + (DEPTH + i / 2) * SLOT, 16 * i, round + i);
            OK(post_send(from, local(from->memory, (DEPTH + i / 2) * SLOT, 16 * i), i, NO_FLAGS));
        }
        for (int i = 0; i < 2 * DEPTH; i++) {
            CHECK_EQ(expect_done(ends[i % 2]->receives, i).transfered_length, 16 * i);
            CHECK(holds(ends[i % 2]->memory->bytes + i / 2 * SLOT, 16 * i, round + i));
            expect_done(ends[1 - i % 2]->requests, i);
        }
    }
}

TEST(finds_a_receive_posted_before_the_connection) {
    a = new_end(open_node());
    b = new_end(open_node());
    OK(post_receive(a, first(a, 8), 1));
    OK(post_receive(b, first(b, 8), 2));
    connect_ends(a, b);
    OK(post_send(a, local(a->memory, 8, 8), 3, NO_FLAGS));
    OK(post_send(b, local(b->memory, 8, 8), 4, NO_FLAGS));
    expect_done(a->receives, 1);
    expect_done(b->receives, 2);
}

TEST(waits_for_a_receive) {
    open_pair(&a, &b);
    fill(a->memory->bytes, KIB, 1);
    OK(post_send(a, first(a, KIB), 0, NO_FLAGS));
    if (!holds_early_sends(a->node)) {
        expect_ended(a);
        expect_ended(b);
        return;
    }
    OK(post_send(a, first(a, 10), 1, NO_FLAGS));
    expect_nothing(b->receives);
    for (int id = 0; id < 2; id++) {
        OK(post_receive(b, local(b->memory, id * KIB, KIB), id));
        CHECK_EQ(expect_done(b->receives, id).transfered_length, id ? 10 : KIB);
        expect_done(a->requests, id);
    }
    CHECK(holds(b->memory->bytes, KIB, 1));
}

TEST(too_long_for_its_receive_breaks_the_connection) {
    open_pair(&a, &b);
    fill(a->memory->bytes, KIB, 1);
    OK(post_receive(b, first(b, 100), 0));
    OK(post_receive(b, local(b->memory, KIB, KIB), 1));
    OK(post_send(a, first(a, 101), 0, NO_FLAGS));
    DAT_DTO_COMPLETION_STATUS status = expect_completion(b->receives, 0).status;
    /* The kernel's software devices do not say which fault it was. */
    CHECK(is_software(b->node) ? status == DAT_DTO_ERR_LOCAL_LENGTH : status != DAT_DTO_SUCCESS);
    expect_flushed(b->receives, 1);
    if (expect_ended(b) != DAT_CONNECTION_EVENT_BROKEN) CHECK_EQ(status, DAT_DTO_ERR_FLUSHED);
    expect_ended(a);
    expect_settled(a->requests, 1);
    CHECK(is_zero(b->memory->bytes + 100, 2 * KIB));
}

TEST(a_full_request_queue_refuses_and_recovers) {
    open_pair(&a, &b);
    struct region *from = new_region(a->node, 256 * KIB, ALL_RIGHTS), *to = new_region(b->node, 256 * KIB, ALL_RIGHTS);
    /* A slot may be free as soon as its transfer ends, so the queue need not fill. */
    int accepted = 0;
    DAT_RETURN status = DAT_SUCCESS;
    while (accepted < 2 * DEPTH &&
           (status = post_write(a, local(from, 0, from->size), remote(to, 0, to->size), accepted, 0)) == DAT_SUCCESS)
        accepted++;
    if (status != DAT_SUCCESS) RETURNS(status, DAT_INSUFFICIENT_RESOURCES);
    CHECK(accepted >= DEPTH);
    for (int id = 0; id < accepted; id++) expect_done(a->requests, id);
    exchange(a, b);
}

TEST(suppressed_ones_give_no_event_and_free_their_slots) {
    open_pair(&a, &b);
    for (int round = 0; round < 6; round++) {
        for (int id = 0; id < DEPTH; id++) OK(post_receive(b, first(b, 8), id));
        for (int id = 0; id < DEPTH; id++)
            OK(post_send(a, first(a, 8), id, id == DEPTH - 1 ? NO_FLAGS : DAT_COMPLETION_SUPPRESS_FLAG));
        for (int id = 0; id < DEPTH; id++) expect_done(b->receives, id);
        expect_done(a->requests, DEPTH - 1);
    }
    OK(post_receive(b, first(b, 8), 0));
    OK(post_send(a, first(a, 8), 0, DAT_COMPLETION_SUPPRESS_FLAG));
    expect_done(b->receives, 0);
    expect_nothing(a->requests);
    hang_up(a, b, DAT_CLOSE_GRACEFUL_FLAG);
    expect_empty(a->requests);
}

TEST(unsignalled_needs_an_endpoint_made_for_it) {
    open_pair(&a, &b);
    RETURNS(post_send(a, first(a, 8), 1, DAT_COMPLETION_UNSIGNALLED_FLAG), DAT_INVALID_PARAMETER);
    exchange(a, b);
}

static uint64_t cookie_of(DAT_EVENT event) {
    CHECK_EQ(event.event_number, DAT_DTO_COMPLETION_EVENT);
    return event.event_data.dto_completion_event_data.user_cookie.as_64;
}

/* The first send is queued on EVD without waking its waiter, and the second wakes it. */
static void check_only_the_second_wakes(DAT_EVD_HANDLE evd, DAT_COMPLETION_FLAGS quiet, DAT_COMPLETION_FLAGS loud) {
    for (int id = 1; id <= 3; id++) OK(post_receive(b, first(b, 8), id));
    struct waiter *waiter = start_waiter(evd);
    OK(post_send(a, first(a, 8), 1, quiet));
    CHECK(still_waiting(waiter));
    OK(post_send(a, first(a, 8), 2, loud));
    OK(join_waiter(waiter));
    CHECK_EQ(cookie_of(waiter->event), 1);
    CHECK_EQ(cookie_of(poll_event(evd)), 2);
    OK(post_send(a, first(a, 8), 3, quiet));
    CHECK_EQ(cookie_of(poll_event(evd)), 3);
}

TEST(unsignalled_completes_without_waking) {
    DAT_EP_ATTR attributes = usual_attributes();
    attributes.request_completion_flags = DAT_COMPLETION_UNSIGNALLED_FLAG;
    open_pair_with(&a, &b, attributes);
    check_only_the_second_wakes(a->requests, DAT_COMPLETION_UNSIGNALLED_FLAG, NO_FLAGS);
}

TEST(solicited_wait_wakes_only_for_solicited_sends_and_errors) {
    DAT_EP_ATTR attributes = usual_attributes();
    attributes.recv_completion_flags = DAT_COMPLETION_SOLICITED_WAIT_FLAG;
    open_pair_with(&a, &b, attributes);
    /* Soft-iWARP never marks a receive as solicited, so there every receive has to wake the waiter. */
    if (is_soft_iwarp(b->node))
        exchange(a, b);
    else
        check_only_the_second_wakes(b->receives, NO_FLAGS, DAT_COMPLETION_SOLICITED_WAIT_FLAG);
    OK(post_receive(b, first(b, 8), 4));
    struct waiter *waiter = start_waiter(b->receives);
    OK(dat_ep_disconnect(a->ep, DAT_CLOSE_ABRUPT_FLAG));
    OK(join_waiter(waiter));
    CHECK_EQ(cookie_of(waiter->event), 4);
}
