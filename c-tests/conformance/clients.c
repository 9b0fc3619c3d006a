/* What each known client does, as found in its source or in traces of its calls. */
#include "process.h"

static struct end *a, *b;

/* Makes no DAT call until the last of `size` bytes is `last`. Those before it must then hold `seed`'s pattern. */
static void watch_for(const unsigned char *bytes, size_t size, unsigned char last, unsigned seed) {
    EVENTUALLY(((const volatile unsigned char *)bytes)[size - 1] == last);
    atomic_thread_fence(memory_order_acquire);
    CHECK(holds(bytes, size - 1, seed));
}

TEST(intel_mpi_streams_suppressed_writes_past_a_tiny_message_size) {
    enum { SLOTS = 432, SIGNAL_EVERY = 400, SIZE = 8384 };
    DAT_EP_ATTR attributes = usual_attributes();
    attributes.max_message_size = 3;
    attributes.max_request_dtos = SLOTS;
    attributes.request_completion_flags = DAT_COMPLETION_UNSIGNALLED_FLAG;
    open_pair_with(&a, &b, attributes);
    fill(a->memory->bytes + 1, SIZE, 1);
    for (int id = 1; id <= 3 * SIGNAL_EVERY; id++) {
        size_t size = id % 50 ? 40 : SIZE;
        OK(post_write(a, local(a->memory, 1, size), remote(b->memory, 3, size), id,
                      id % SIGNAL_EVERY ? DAT_COMPLETION_SUPPRESS_FLAG : NO_FLAGS));
        if (id % SIGNAL_EVERY == 0)
            CHECK_EQ(poll_event(a->requests).event_data.dto_completion_event_data.user_cookie.as_64, id);
    }
    watch_for(b->memory->bytes + 3, SIZE, a->memory->bytes[SIZE], 1);
}

TEST(intel_mpi_registers_memory_for_each_large_read) {
    enum { SIZE = 256 * KIB };
    open_pair(&a, &b);
    struct region from = {.bytes = allocate(SIZE), .size = SIZE}, to = {.bytes = allocate(SIZE), .size = SIZE};
    for (int id = 0; id < 12; id++) {
        fill(from.bytes, SIZE, id);
        OK(register_region(b->node, b->node->pz, &from, ALL_RIGHTS));
        OK(register_region(a->node, a->node->pz, &to, ALL_RIGHTS));
        OK(post_read(a, local(&to, 0, SIZE), remote(&from, 0, SIZE), id, NO_FLAGS));
        expect_done(a->requests, id);
        OK(dat_lmr_free(from.lmr));
        OK(dat_lmr_free(to.lmr));
        CHECK(holds(to.bytes, SIZE, id));
    }
}

/* A copy of an argument at an odd address. */
static void *unaligned(const void *argument, size_t size) {
    return memcpy((char *)allocate(size + 1) + 1, argument, size);
}

TEST(intel_mpi_passes_unaligned_structures) {
    open_pair(&a, &b);
    DAT_LMR_TRIPLET from[] = {first(a, 8), local(a->memory, 8, 8)}, into[] = {first(b, 8), local(b->memory, 8, 8)};
    DAT_RMR_TRIPLET target = remote(b->memory, KIB, 16);
    DAT_EVENT event = {0};
    void *odd_event = unaligned(&event, sizeof event);
    fill(a->memory->bytes, 16, 1);
    for (int count = 1; count <= 2; count++) {
        OK(dat_ep_post_recv(b->ep, count, unaligned(into, sizeof into), cookie(count), NO_FLAGS));
        OK(dat_ep_post_rdma_write(a->ep, count, unaligned(from, sizeof from), cookie(0),
                                  unaligned(&target, sizeof target), DAT_COMPLETION_SUPPRESS_FLAG));
        OK(dat_ep_post_send(a->ep, count, unaligned(from, sizeof from), cookie(count), NO_FLAGS));
        EVENTUALLY(dat_evd_dequeue(b->receives, odd_event) == DAT_SUCCESS);
        memcpy(&event, odd_event, sizeof event);
        CHECK_EQ(event.event_data.dto_completion_event_data.transfered_length, 8 * count);
        CHECK(holds(b->memory->bytes, 8 * count, 1) && holds(b->memory->bytes + KIB, 8 * count, 1));
    }
}

TEST(intel_mpi_crosses_connects_on_one_dispatcher) {
    struct end *ends[2];
    struct listener *listeners[2];
    for (int i = 0; i < 2; i++) {
        ends[i] = new_bare_end(open_node());
        ends[i]->connection = new_evd(ends[i]->node, 8, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG);
        OK(create_endpoint(ends[i], NULL));
        listeners[i] = new_listener_on(ends[i]->node, ends[i]->connection, DAT_PSP_CONSUMER_FLAG);
    }
    a = ends[0], b = ends[1];
    OK(dial(a, listeners[1]->at));
    OK(dial(b, listeners[0]->at));
    DAT_CR_HANDLE loser = expect_request(a->connection).cr_handle, winner = expect_request(b->connection).cr_handle;
    OK(cr_reject(loser));
    expect_connection(b, DAT_CONNECTION_EVENT_PEER_REJECTED);
    OK(dat_ep_reset(b->ep));
    accept_request(winner, a, b);
    exchange(b, a);
}

TEST(intel_mpi_wakes_its_cno_with_a_software_event) {
    struct node *node = open_node();
    DAT_CNO_HANDLE cno;
    DAT_EVD_HANDLE evd;
    OK(dat_cno_create(node->ia, NO_AGENT, &cno));
    OK(dat_evd_create(node->ia, 8, cno, DAT_EVD_DTO_FLAG | DAT_EVD_SOFTWARE_FLAG, &evd));
    struct waiter *waiter = start_waiter(cno);
    OK(post_software_event(evd, 1));
    OK(join_waiter(waiter));
    CHECK(waiter->notifier == evd);
    expect_software_event(evd, 1);
}

TEST(mvapich_uses_qualifiers_past_16_bits) {
    a = new_end(open_node());
    b = new_end(open_node());
    struct destination at = {b->node->address, 4000000 + getpid()};
    DAT_EVD_HANDLE evd = new_evd(b->node, 4, DAT_EVD_CR_FLAG);
    DAT_PSP_HANDLE psp;
    DAT_RETURN status;
    while (
        IS(status = dat_psp_create(b->node->ia, at.qualifier, evd, DAT_PSP_CONSUMER_FLAG, &psp), DAT_CONN_QUAL_IN_USE))
        at.qualifier++;
    OK(status);
    /* The wire carries a port, derived as the reference derives it. */
    DAT_CONN_QUAL port = is_cma(a->node) ? at.qualifier % 32001 + 33534 : at.qualifier % 65536;
    OK(dial(a, (struct destination){at.address, port}));
    OK(cr_reject(expect_request(evd).cr_handle));
    expect_connection(a, DAT_CONNECTION_EVENT_PEER_REJECTED);
    OK(dat_ep_reset(a->ep));
    OK(dial(a, at));
    DAT_CR_ARRIVAL_EVENT_DATA request = expect_request(evd);
    CHECK_EQ(request.conn_qual, at.qualifier);
    OK(dat_cr_accept(request.cr_handle, b->ep, 0, NULL));
    expect_connection(a, DAT_CONNECTION_EVENT_ESTABLISHED);
}

TEST(mvapich_gathers_20_segments_with_no_write_limit_set) {
    struct node *node = open_node();
    DAT_COUNT count = node->limits.max_iov_segments_per_dto < 20 ? node->limits.max_iov_segments_per_dto : 20;
    CHECK(count == 20 || !is_software(node));
    DAT_EP_ATTR attributes = usual_attributes();
    attributes.max_recv_iov = attributes.max_request_iov = count;
    attributes.max_rdma_write_iov = 0;
    open_pair_with(&a, &b, attributes);
    DAT_LMR_TRIPLET segments[20];
    DAT_RMR_TRIPLET target = remote(b->memory, 0, count * 100);
    fill(a->memory->bytes, count * 100, 1);
    for (int i = 0; i < count; i++) segments[i] = local(a->memory, i * 100, 100);
    OK(dat_ep_post_rdma_write(a->ep, count, segments, cookie(1), &target, DAT_COMPLETION_BARRIER_FENCE_FLAG));
    watch_for(b->memory->bytes, count * 100, a->memory->bytes[count * 100 - 1], 1);
    expect_done(a->requests, 1);
    hang_up(a, b, DAT_CLOSE_GRACEFUL_FLAG);
}

TEST(netpipe_asks_for_50000_transfers) {
    DAT_EP_ATTR attributes = usual_attributes();
    a = new_bare_end(open_node());
    DAT_COUNT limit = a->node->limits.max_dto_per_ep;
    CHECK(limit >= 50000 || !is_software(a->node));
    attributes.max_recv_dtos = attributes.max_request_dtos = 50000;
    OK(create_endpoint(a, &attributes));
    /* A device with a lower limit gives what it has, and says so. */
    DAT_EP_ATTR granted = parameters_of(a).ep_attr;
    CHECK_EQ(granted.max_recv_dtos, limit < 50000 ? limit : 50000);
    /* Some drivers hold fewer requests than they advertise. */
    CHECK(granted.max_request_dtos == granted.max_recv_dtos ||
          (!is_software(a->node) && granted.max_request_dtos > 1000 && granted.max_request_dtos < granted.max_recv_dtos));
    b = new_end(open_node());
    connect_ends(a, b);
    exchange(a, b);
}

TEST(netpipe_posts_no_segments) {
    open_pair(&a, &b);
    OK(dat_ep_post_recv(b->ep, 0, NULL, cookie(1), NO_FLAGS));
    OK(dat_ep_post_send(a->ep, 0, NULL, cookie(2), NO_FLAGS));
    CHECK_EQ(expect_done(b->receives, 1).transfered_length, 0);
    expect_done(a->requests, 2);
}

TEST(netpipe_wants_few_outputs_from_registration) {
    open_pair(&a, &b);
    DAT_REGION_DESCRIPTION where = {.for_va = a->memory->bytes};
    OK(lmr_create(a->node->ia, DAT_MEM_TYPE_VIRTUAL, where, MEMORY_SIZE, a->node->pz, ALL_RIGHTS, &a->memory->lmr,
                  &a->memory->local_key, NULL, NULL, NULL));
    exchange(a, b);
}

enum { VOLLEYS = 40, VOLLEY_SIZE = 3001 };

/* Between its own posts, each side only watches the last byte of its buffer. */
static void volley(struct peer other, struct end *end, bool serves) {
    unsigned char *inbox = end->memory->bytes, *outbox = inbox + 4 * KIB;
    offer_memory(other, end->memory);
    struct region theirs = offered_memory(other);
    for (int turn = 1; turn <= VOLLEYS; turn++) {
        if (turn % 2 != serves) {
            watch_for(inbox, VOLLEY_SIZE, turn, turn);
            continue;
        }
        fill(outbox, VOLLEY_SIZE - 1, turn);
        outbox[VOLLEY_SIZE - 1] = turn;
        OK(post_write(end, local(end->memory, 4 * KIB, VOLLEY_SIZE), remote(&theirs, 0, VOLLEY_SIZE), turn,
                      DAT_COMPLETION_SUPPRESS_FLAG));
    }
    meet(other);
}

static void return_volleys(struct peer parent) {
    b = new_end(open_node());
    connect_to(parent, b);
    volley(parent, b, false);
}

TEST(netpipe_watches_the_last_byte) {
    struct peer peer = start_peer(return_volleys);
    a = new_end(open_node());
    accept_from(peer, a);
    volley(peer, a, true);
    join_peer(peer);
}

TEST(open_mpi_lists_into_8_slots) {
    static DAT_PROVIDER_INFO entries[9];
    DAT_PROVIDER_INFO *list[COUNT_OF(entries)];
    DAT_COUNT count = 0;
    for (size_t i = 0; i < COUNT_OF(entries); i++) list[i] = &entries[i];
    OK(dat_registry_list_providers(8, &count, list));
    CHECK(count >= 1 && count <= 8 && *entries[count - 1].ia_name && !*entries[8].ia_name);
}

TEST(open_mpi_keeps_the_qualifier_in_the_address) {
    setenv("OMPI_COMM_WORLD_RANK", "0", 1);
    a = new_bare_end(open_node());
    b = new_bare_end(open_node());
    OK(create_endpoint(a, NULL));
    DAT_EP_ATTR defaults = parameters_of(a).ep_attr;
    CHECK(defaults.max_recv_dtos >= 16 && defaults.max_request_dtos >= 16);
    CHECK(defaults.max_request_iov >= usual_segments(a->node));
    OK(create_endpoint(b, &defaults));
    OK(dat_evd_resize(b->receives, 256));
    struct listener *listener = new_listener(b->node);
    struct destination at = listener->at;
    CHECK(at.qualifier > 0 && at.qualifier <= UINT16_MAX);
    *port_of(&at.address) = at.qualifier + 1;
    OK(dial(a, at));
    answer(listener->evd, a, b);
    exchange(a, b);
}
