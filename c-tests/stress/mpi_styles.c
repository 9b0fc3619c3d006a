/* Two processes that trade checked messages as each MPI library does. The count is of round trips. */
#include <sched.h>

#include "process.h"

enum { LARGEST = 300 * KIB, EAGER = 8384, SIGNAL_EVERY = 8 };

static struct peer other;
static struct node *node;
static struct end *main_end, *bulk_end;
static struct region *outbox, *inbox, their_inbox;
static bool is_first;

/* What comes with a large message: where it is, or is to go. */
struct notice {
    struct region region;
    long number;
};

/* Mostly small, and the same in both processes. */
static size_t size_of(long number) {
    uint64_t random = options.seed + number * 7919;
    random_below(&random, 2);
    size_t limit = random_below(&random, 4) ? 9000 : LARGEST;
    return 2 + random_below(&random, limit - 1);
}

static struct end *join(void) {
    DAT_EP_ATTR attributes = usual_attributes();
    attributes.max_request_dtos = 432;
    struct end *end = new_end_with(node, attributes);
    (is_first ? accept_from : connect_to)(other, end);
    return end;
}

static void set_up(void) {
    node = open_node();
    main_end = join();
    outbox = new_region(node, LARGEST, ALL_RIGHTS);
    inbox = new_region(node, LARGEST, ALL_RIGHTS);
    offer_memory(other, inbox);
    their_inbox = offered_memory(other);
    for (int id = 0; id < 4; id++) OK(post_receive(main_end, local(main_end->memory, id * KIB, KIB), id));
    meet(other);
}

static completion poll_done(DAT_EVD_HANDLE evd) {
    completion done = poll_event(evd).event_data.dto_completion_event_data;
    CHECK_EQ(done.status, DAT_DTO_SUCCESS);
    return done;
}

static void send_notice(struct notice notice) {
    memcpy(main_end->memory->bytes + 8 * KIB, &notice, sizeof notice);
    OK(post_send(main_end, local(main_end->memory, 8 * KIB, sizeof notice), 0, NO_FLAGS));
    poll_done(main_end->requests);
}

static struct region take_notice(long number) {
    struct notice notice;
    uint64_t id = poll_done(main_end->receives).user_cookie.as_64;
    memcpy(&notice, main_end->memory->bytes + id * KIB, sizeof notice);
    OK(post_receive(main_end, local(main_end->memory, id * KIB, KIB), id));
    CHECK_EQ(notice.number, number);
    return notice.region;
}

static struct region registered(struct region *memory, size_t size) {
    struct region region = {.bytes = memory->bytes, .size = size};
    OK(register_region(node, node->pz, &region, ALL_RIGHTS));
    return region;
}

static void write_flagged(long number, size_t size, DAT_COMPLETION_FLAGS flags) {
    fill(outbox->bytes, size - 1, number);
    outbox->bytes[size - 1] = 1;
    OK(post_write(main_end, local(outbox, 0, size), remote(&their_inbox, 0, size), number, flags));
    if (!(flags & DAT_COMPLETION_SUPPRESS_FLAG)) CHECK_EQ(poll_done(main_end->requests).user_cookie.as_64, number);
}

static void watch_flag(long number, size_t size) {
    uint64_t give_up = now() + options.patience;
    for (; !((volatile unsigned char *)inbox->bytes)[size - 1]; sched_yield()) {
        expect_empty(main_end->connection);
        CHECK(now() < give_up);
    }
    atomic_thread_fence(memory_order_acquire);
    CHECK(holds(inbox->bytes, size - 1, number));
    memset(inbox->bytes, 0, size);
}

static void trade(void (*transfer)(long number, bool sends)) {
    for (long number = 0; number < 2 * COUNT_OR(5000); number++) {
        context("message %ld", number);
        transfer(number, number % 2 == is_first);
    }
    meet(other);
}

static void run_pair(void (*rank)(struct peer)) {
    struct peer peer = start_peer(rank);
    is_first = true;
    rank(peer);
    join_peer(peer);
    CHECK_SILENT();
}

/* Small messages are suppressed writes. A large one is registered, read by its receiver, and freed. */
static void transfer_as_intel_mpi(long number, bool sends) {
    size_t size = size_of(number);
    if (size <= EAGER && sends) {
        write_flagged(number, size, number / 2 % SIGNAL_EVERY ? DAT_COMPLETION_SUPPRESS_FLAG : NO_FLAGS);
    } else if (size <= EAGER) {
        watch_flag(number, size);
    } else if (sends) {
        fill(outbox->bytes, size, number);
        struct region from = registered(outbox, size);
        send_notice((struct notice){from, number});
        take_notice(number);
        OK(dat_lmr_free(from.lmr));
    } else {
        struct region from = take_notice(number), to = registered(inbox, size);
        OK(post_read(main_end, local(&to, 0, size), remote(&from, 0, size), number, NO_FLAGS));
        poll_done(main_end->requests);
        OK(dat_lmr_free(to.lmr));
        CHECK(holds(to.bytes, size, number));
        memset(to.bytes, 0, size);
        send_notice((struct notice){.number = number});
    }
}

static void intel_mpi_rank(struct peer peer) {
    other = peer;
    set_up();
    trade(transfer_as_intel_mpi);
    OK(dat_ep_disconnect(main_end->ep, DAT_CLOSE_ABRUPT_FLAG));
    expect_connection(main_end, DAT_CONNECTION_EVENT_DISCONNECTED);
}

TEST(intel_mpi) {
    run_pair(intel_mpi_rank);
}

void __libc_free(void *block);
static _Atomic DAT_LMR_HANDLE stale;

/* MVAPICH2's, which drops an entry of its registration cache. */
void free(void *block) {
    DAT_LMR_HANDLE lmr = stale ? atomic_exchange(&stale, NULL) : NULL;
    if (lmr) OK(dat_lmr_free(lmr));
    __libc_free(block);
}

static void *wait_for_requests(void *evd) {
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    for (;;) wait_once(evd, DAT_TIMEOUT_INFINITE);
    return NULL;
}

/* Every message is a fenced write. Now and then a peer is connected on demand, and the thread for that is cancelled. */
static void transfer_as_mvapich(long number, bool sends) {
    static struct listener *listener;
    pthread_t thread = 0;
    if (!listener) listener = new_listener(node);
    if (!stale) stale = registered(outbox, KIB).lmr;
    if (number % 64 == 0) {
        struct end *end = join();
        OK(dat_ep_disconnect(end->ep, DAT_CLOSE_GRACEFUL_FLAG));
        expect_connection(end, DAT_CONNECTION_EVENT_DISCONNECTED);
        free_end(end);
    }
    if (number % 16 == 0) thread = start_thread(wait_for_requests, listener->evd);
    if (sends)
        write_flagged(number, size_of(number), DAT_COMPLETION_BARRIER_FENCE_FLAG);
    else
        watch_flag(number, size_of(number));
    if (thread) CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, NULL) == 0);
}

static void mvapich_rank(struct peer peer) {
    other = peer;
    set_up();
    trade(transfer_as_mvapich);
    OK(dat_ep_disconnect(main_end->ep, DAT_CLOSE_GRACEFUL_FLAG));
    expect_connection(main_end, DAT_CONNECTION_EVENT_DISCONNECTED);
    stale = NULL;
}

TEST(mvapich) {
    run_pair(mvapich_rank);
}

/* The data goes on one endpoint and, once that has completed, a notice on the other. The receiver frees at once. */
static void transfer_as_open_mpi(long number, bool sends) {
    size_t size = size_of(number);
    if (sends) {
        struct region to = take_notice(number);
        fill(outbox->bytes, size, number);
        OK(post_write(bulk_end, local(outbox, 0, size), remote(&to, 0, size), number, NO_FLAGS));
        poll_done(bulk_end->requests);
        send_notice((struct notice){.number = number});
    } else {
        struct region to = registered(inbox, size);
        send_notice((struct notice){to, number});
        take_notice(number);
        OK(dat_lmr_free(to.lmr));
        CHECK(holds(to.bytes, size, number));
    }
}

/* It never disconnects. */
static void open_mpi_rank(struct peer peer) {
    other = peer;
    set_up();
    bulk_end = join();
    trade(transfer_as_open_mpi);
    RETURNS(dat_ia_close(node->ia, DAT_CLOSE_GRACEFUL_FLAG), DAT_INVALID_STATE);
    if (!is_first) exit(0);
    expect_ended(main_end);
    expect_ended(bulk_end);
}

TEST(open_mpi) {
    run_pair(open_mpi_rank);
}
