/* Programs that poll, and then make no more calls. Nothing that has begun may wait for the standby check. */
#include "process.h"

#define HOUR "3600000"

/* In bytes. Each is tried with its two neighbours. */
static const size_t boundaries[] = {
    /* shm: a record, two, a full ring, a rendezvous and the longest copy; a large ring's record, and all of it. */
    4064, 2 * 4064, 11 * 4064, 44 * KIB, 64 * KIB, 8 * MIB, 32736, 256 * KIB,
    /* tcp: a copied payload, one read in place, the inbox, a frame, two, and one call's frames. */
    2048, 4096, 16 * KIB + 256, 64704, 2 * 64704, 36 * 64704};

enum { LARGEST = 8 * MIB + 1, FIRST_MARK = 0xa1, LAST_MARK = 0xa2 };

static struct end *end;
static struct region *memory, theirs;

static void open_end(struct peer other, void (*join)(struct peer, struct end *)) {
    end = new_end(open_node());
    memory = new_region(end->node, is_software(end->node) ? LARGEST : 256 * KIB, ALL_RIGHTS);
    join(other, end);
    offer_memory(other, memory);
    theirs = offered_memory(other);
}

static void poll_for_a_while(DAT_EVD_HANDLE evd) {
    for (int i = 0; i < 100; i++) expect_empty(evd);
}

static unsigned char byte_at(size_t offset) {
    return ((volatile unsigned char *)memory->bytes)[offset];
}

static void compose(size_t size) {
    fill(memory->bytes + 1, size - 2, size);
    memory->bytes[0] = FIRST_MARK;
    memory->bytes[size - 1] = LAST_MARK;
}

static void watch_the_last_byte(size_t size) {
    EVENTUALLY(byte_at(size - 1) == LAST_MARK);
    atomic_thread_fence(memory_order_acquire);
    CHECK(holds(memory->bytes + 1, size - 2, size));
}

static void at_every_boundary(struct peer other, void (*step)(struct peer, size_t)) {
    for (size_t i = 0; i < 3 * COUNT_OF(boundaries); i++) {
        size_t size = boundaries[i / 3] + i % 3 - 1;
        context("%zu bytes", size);
        if (size <= memory->size) step(other, size);
    }
}

/* It makes no call between the post and the peer's word that all has come. */
static void write_and_leave(struct peer other, size_t size) {
    compose(size);
    poll_for_a_while(end->requests);
    meet(other);
    OK(post_write(end, local(memory, 0, size), remote(&theirs, 0, size), size, NO_FLAGS));
    meet(other);
    CHECK_EQ(poll_event(end->requests).event_data.dto_completion_event_data.status, DAT_DTO_SUCCESS);
}

static void write_at_every_boundary(struct peer parent) {
    open_end(parent, connect_to);
    at_every_boundary(parent, write_and_leave);
    meet(parent);
}

static DAT_EVD_HANDLE *polled;

static void poll_until_the_first_byte(struct peer other, size_t size) {
    memory->bytes[0] = memory->bytes[size - 1] = 0;
    poll_for_a_while(*polled);
    meet(other);
    for (uint64_t give_up = now() + options.patience; byte_at(0) != FIRST_MARK; expect_empty(*polled))
        CHECK(now() < give_up);
    watch_the_last_byte(size);
    meet(other);
}

static struct peer start_writer(void (*writer)(struct peer), const char *check_ms) {
    setenv("DAPL_STANDBY_CHECK_MS", check_ms, true);
    struct peer peer = start_peer(writer);
    open_end(peer, accept_from);
    return peer;
}

static void part(struct peer peer) {
    meet(peer);
    join_peer(peer);
}

TEST(intel_mpi_polls_for_the_first_byte_and_watches_the_last) {
    struct peer peer = start_writer(write_at_every_boundary, HOUR);
    polled = &end->requests;
    at_every_boundary(peer, poll_until_the_first_byte);
    part(peer);
}

TEST(any_evd_will_do_for_polling) {
    struct peer peer = start_writer(write_at_every_boundary, HOUR);
    poll_for_a_while(end->receives);
    polled = &end->connection;
    at_every_boundary(peer, poll_until_the_first_byte);
    part(peer);
}

/* More than a small ring holds, and too little for a rendezvous. */
enum { OVERFLOWING = 60000 };

static void overflow_the_ring(struct peer parent) {
    open_end(parent, connect_to);
    write_and_leave(parent, OVERFLOWING);
    meet(parent);
}

enum { PIECE = 4000, PIECES = OVERFLOWING / PIECE };

static void overflow_the_ring_in_pieces(struct peer parent) {
    open_end(parent, connect_to);
    compose(OVERFLOWING);
    meet(parent);
    for (size_t at = 0; at < PIECES * PIECE; at += PIECE)
        OK(post_write(end, local(memory, at, PIECE), remote(&theirs, at, PIECE), at, DAT_COMPLETION_SUPPRESS_FLAG));
    meet(parent);
    meet(parent);
}

static void stop_polling_before(void (*writer)(struct peer)) {
    setenv("DAPL_SHM_LARGE_RINGS", "0", true);
    struct peer peer = start_writer(writer, HOUR);
    /* So that the event thread is not still at work on the connection's set-up, and takes some by chance. */
    usleep(QUIET);
    /* On tcp such a message has not begun, and its writer has no way to wake the reader. */
    if (!runs_on(end->node, "tcp")) poll_for_a_while(end->requests);
    meet(peer);
    watch_the_last_byte(OVERFLOWING);
    meet(peer);
    part(peer);
}

TEST(a_write_that_waits_for_room_wakes_a_reader_that_stopped_polling) {
    stop_polling_before(overflow_the_ring);
}

TEST(so_does_the_last_of_several) {
    stop_polling_before(overflow_the_ring_in_pieces);
}

static void send_early(struct peer other, size_t size) {
    compose(size);
    poll_for_a_while(end->requests);
    meet(other);
    OK(post_send(end, local(memory, 0, size), size, NO_FLAGS));
    meet(other);
    meet(other);
    CHECK_EQ(poll_event(end->requests).event_data.dto_completion_event_data.status, DAT_DTO_SUCCESS);
}

static void send_at_every_boundary(struct peer parent) {
    open_end(parent, connect_to);
    at_every_boundary(parent, send_early);
    meet(parent);
}

static void receive_late(struct peer other, size_t size) {
    /* A device would break the connection, or wait long before it tried again. */
    bool may_be_late = is_software(end->node);
    memory->bytes[size - 1] = 0;
    if (!may_be_late) OK(post_receive(end, local(memory, 0, size), size));
    meet(other);
    meet(other);
    if (may_be_late) {
        poll_for_a_while(end->receives);
        OK(post_receive(end, local(memory, 0, size), size));
    }
    watch_the_last_byte(size);
    CHECK_EQ(poll_event(end->receives).event_data.dto_completion_event_data.transfered_length, size);
    meet(other);
}

TEST(a_send_that_waited_for_a_receive_needs_no_call_after_the_post) {
    struct peer peer = start_writer(send_at_every_boundary, HOUR);
    at_every_boundary(peer, receive_late);
    part(peer);
}

enum { ROUNDS = 100, SMALL = 100 };

static void write_small_messages(struct peer parent) {
    open_end(parent, connect_to);
    for (int round = 0; round < ROUNDS; round++) write_and_leave(parent, SMALL);
    meet(parent);
}

TEST(the_library_learns_that_a_program_watches_memory_after_polling) {
    setenv("DAPL_DBG_TYPE", "0x23", true);
    struct peer peer = start_writer(write_small_messages, "1");
    for (int round = 0; round < ROUNDS; round++) {
        memory->bytes[SMALL - 1] = 0;
        poll_for_a_while(end->requests);
        meet(peer);
        watch_the_last_byte(SMALL);
        meet(peer);
    }
    part(peer);
    CHECK(lines_logged("waited for the standby check") < ROUNDS / 10);
}

enum { FULL = 8128 };

/* As Intel MPI cuts a message. */
static void write_in_pieces(size_t size) {
    for (size_t at = 0; at < size; at += FULL) {
        size_t piece = size - at < FULL ? size - at : FULL;
        OK(post_write(end, local(memory, at, piece), remote(&theirs, at, piece), at, DAT_COMPLETION_SUPPRESS_FLAG));
    }
}

static void end_on_a_full_piece(struct peer parent) {
    open_end(parent, connect_to);
    for (int round = 0; round < 5; round++, poll_for_a_while(end->requests)) write_in_pieces(FULL + 100);
    compose(2 * FULL);
    write_in_pieces(2 * FULL);
    meet(parent);
    meet(parent);
}

/* On tcp the kernel has been told that more is coming. */
TEST(a_piece_that_turns_out_to_be_the_last_leaves_with_no_further_call) {
    struct peer peer = start_writer(end_on_a_full_piece, "1");
    meet(peer);
    watch_the_last_byte(2 * FULL);
    part(peer);
}

static void connect_twice(struct peer parent) {
    struct node *node = open_node();
    struct destination to;
    hear(parent, &to, sizeof to);
    OK(dial(end = new_end(node), to));
    expect_connection(end, DAT_CONNECTION_EVENT_ESTABLISHED);
    usleep(QUIET);
    OK(dial(new_end(node), to));
    meet(parent);
    meet(parent);
}

/* Open MPI makes its two connections to a peer one after the other. */
TEST(a_connection_is_established_before_its_peers_next_request_arrives) {
    setenv("DAPL_STANDBY_CHECK_MS", HOUR, true);
    struct peer peer = start_peer(connect_twice);
    end = new_bare_end(open_node());
    end->connection = new_evd(end->node, 8, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG);
    OK(create_endpoint(end, NULL));
    tell(peer, &new_listener_on(end->node, end->connection, DAT_PSP_CONSUMER_FLAG)->at, sizeof(struct destination));
    DAT_CR_HANDLE request = expect_request(end->connection).cr_handle;
    stop_peer(peer);
    OK(dat_cr_accept(request, end->ep, 0, NULL));
    poll_for_a_while(end->receives);
    kill(peer.pid, SIGCONT);
    meet(peer);
    usleep(QUIET);
    expect_connection(end, DAT_CONNECTION_EVENT_ESTABLISHED);
    expect_request(end->connection);
    part(peer);
}
