/* Threads that share an adapter, each with endpoints and EVDs of its own. They come to have lanes. */
#include "process.h"

enum { THREADS = 2, LEAST_ROUNDS = 20 };

static struct worker {
    pthread_t thread;
    struct end *ours, *theirs;
    struct region *from, *to;
    atomic_long rounds;
} workers[THREADS];

static struct node *node;
static atomic_bool has_finished;

#define EACH(worker) for (struct worker *worker = workers; worker < workers + THREADS; worker++)

static void open_shared_node(void) {
    setenv("DAPL_DBG_TYPE", "0x23", true);
    node = open_node();
}

static void start_workers(void *(*body)(void *)) {
    EACH(worker) worker->thread = start_thread(body, worker);
    EACH(worker) EVENTUALLY(worker->rounds >= LEAST_ROUNDS);
    /* Devices whose posts need care have no lanes. */
    if (is_software(node) || is_soft_roce(node)) EVENTUALLY(lines_logged("is lent") != 0);
}

static void join_workers(void) {
    has_finished = true;
    EACH(worker) pthread_join(worker->thread, NULL);
}

static completion poll_completion(DAT_EVD_HANDLE evd, uint64_t id) {
    completion done = poll_event(evd).event_data.dto_completion_event_data;
    CHECK_EQ(done.user_cookie.as_64, id);
    return done;
}

static void *move_data(void *argument) {
    struct worker *it = argument;
    uint64_t random = options.seed + (it - workers);
    for (unsigned id = 0; !has_finished; id += 4, it->rounds++) {
        /* Most are short, and some need more than a ring or a socket holds. */
        size_t size = 1 + random_below(&random, id % 256 ? 300 : it->from->size / 3);
        fill(it->from->bytes, size, id);
        OK(post_receive(it->theirs, local(it->to, 0, size), id));
        OK(post_write(it->ours, local(it->from, 0, size), remote(it->to, size, size), id + 1,
                      DAT_COMPLETION_SUPPRESS_FLAG));
        OK(post_send(it->ours, local(it->from, 0, size), id + 2, NO_FLAGS));
        CHECK_EQ(poll_completion(it->theirs->receives, id).transfered_length, size);
        CHECK(holds(it->to->bytes, size, id) && holds(it->to->bytes + size, size, id));
        OK(post_read(it->ours, local(it->from, size, size), remote(it->to, 0, size), id + 3, NO_FLAGS));
        for (unsigned next = id + 2; next <= id + 3; next++) {
            DAT_EVENT event;
            while (dat_evd_dequeue(it->ours->requests, &event) != DAT_SUCCESS) expect_empty(it->theirs->receives);
            completion done = event.event_data.dto_completion_event_data;
            CHECK(done.status == DAT_DTO_SUCCESS && done.user_cookie.as_64 == next);
        }
        CHECK(holds(it->from->bytes + size, size, id));
    }
    return NULL;
}

TEST(nothing_is_lost_while_another_thread_uses_the_adapter) {
    open_shared_node();
    EACH(worker) {
        connect_ends(worker->ours = new_end(node), worker->theirs = new_end(node));
        size_t size = is_software(node) ? 3 * MIB : 48 * KIB;
        worker->from = new_region(node, size, ALL_RIGHTS), worker->to = new_region(node, size, ALL_RIGHTS);
    }
    start_workers(move_data);
    for (int i = 0; i < COUNT_OR(10); i++, usleep(20 * MS)) {
        CHECK_EQ(state_of(workers[i % THREADS].ours), DAT_EP_STATE_CONNECTED);
        OK(dat_lmr_free(new_region(node, KIB, ALL_RIGHTS)->lmr));
    }
    join_workers();
    EACH(worker) expect_empty(worker->ours->requests);
}

/* Until its one receive is flushed. */
static void *poll_for_the_end(void *argument) {
    struct worker *it = argument;
    DAT_EVENT event;
    OK(post_receive(it->ours, first(it->ours, 8), 1));
    for (; dat_evd_dequeue(it->ours->receives, &event) != DAT_SUCCESS; it->rounds++)
        if (has_finished) return NULL;
    CHECK_EQ(event.event_data.dto_completion_event_data.status, DAT_DTO_ERR_FLUSHED);
    it->rounds = -1;
    return NULL;
}

TEST(a_connection_is_still_served_when_its_thread_stops_polling) {
    open_shared_node();
    struct node *other = open_node();
    EACH(worker) connect_ends(worker->ours = new_end(node), worker->theirs = new_end(other));
    /* Asleep on the adapter's data, it is woken by completions that are not its own. */
    DAT_EVD_HANDLE idle = new_evd(node, 4, DAT_EVD_DTO_FLAG | DAT_EVD_SOFTWARE_FLAG);
    struct waiter *waiter = start_waiter(idle);
    await_sleep(waiter);
    start_workers(poll_for_the_end);
    join_workers();
    EACH(worker) {
        fill(worker->theirs->memory->bytes, 100, 1);
        OK(post_write(worker->theirs, first(worker->theirs, 100), remote(worker->ours->memory, 8, 100), 2, NO_FLAGS));
        expect_done(worker->theirs->requests, 2);
        CHECK(holds(worker->ours->memory->bytes + 8, 100, 1));
        OK(post_write(worker->ours, first(worker->ours, 8), remote(worker->theirs->memory, 0, 8), 3, NO_FLAGS));
        usleep(QUIET);
        poll_completion(worker->ours->requests, 3);
    }
    OK(post_software_event(idle, 1));
    OK(join_waiter(waiter));
}

static void connect_and_wait(struct peer parent) {
    struct end *ends[THREADS];
    struct node *own = open_node();
    for (int i = 0; i < THREADS; i++) connect_to(parent, ends[i] = new_end(own));
    meet(parent);
    for (int i = 0; i < THREADS; i++) OK(dat_ep_disconnect(ends[i]->ep, DAT_CLOSE_ABRUPT_FLAG));
    meet(parent);
}

TEST(polling_threads_learn_that_their_peer_has_gone) {
    struct peer peer = start_peer(connect_and_wait);
    open_shared_node();
    EACH(worker) accept_from(peer, worker->ours = new_end(node));
    start_workers(poll_for_the_end);
    /* A death is the harder to see, but a device takes long over it. */
    (is_software(node) ? kill_peer : meet)(peer);
    EACH(worker) EVENTUALLY(worker->rounds == -1);
    join_workers();
    EACH(worker) expect_ended(worker->ours);
    if (is_software(node)) return;
    meet(peer);
    join_peer(peer);
}
