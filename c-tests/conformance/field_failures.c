/* Failures that users of other DAPLs reported. The ones that need a real fault are in faults/. */
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "process.h"

static struct end *a, *b;

TEST(teardown_with_receives_posted_is_silent) {
    open_pair(&a, &b);
    struct end *ends[] = {a, b};
    for (int i = 0; i < 16; i++) OK(post_receive(ends[i % 2], first(ends[i % 2], 8), i));
    for (int i = 0; i < 2; i++) OK(dat_lmr_free(ends[i]->memory->lmr));
    for (int i = 0; i < 2; i++) {
        struct end *end = ends[i];
        OK(dat_ep_disconnect(end->ep, DAT_CLOSE_GRACEFUL_FLAG));
        OK(dat_ep_free(end->ep));
        OK(dat_evd_free(end->connection));
        OK(dat_evd_free(end->receives));
        OK(dat_evd_free(end->requests));
        OK(dat_pz_free(end->node->pz));
        close_node(end->node, DAT_CLOSE_GRACEFUL_FLAG);
    }
    CHECK_SILENT();
}

static DAT_RETURN disconnect_unless_freed(DAT_HANDLE ep) {
    return a->ep ? dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG) : DAT_SUCCESS;
}

static DAT_RETURN free_endpoint(DAT_HANDLE ep) {
    a->ep = DAT_HANDLE_NULL;
    return dat_ep_free(ep);
}

TEST(teardown_in_any_order_is_silent) {
    uint64_t random = options.seed;
    struct node *server = open_node();
    for (int round = 0; round < 12; round++) {
        context("round %d", round);
        a = new_end(open_node());
        b = new_end(server);
        struct listener *listener = new_listener(a->node);
        OK(dial(b, listener->at));
        answer(listener->evd, b, a);
        for (int id = 0; id < 4; id++) OK(post_receive(a, first(a, 8), id));
        struct {
            DAT_RETURN (*release)(DAT_HANDLE);
            DAT_HANDLE handle;
        } left[] = {{dat_lmr_free, a->memory->lmr}, {disconnect_unless_freed, a->ep}, {free_endpoint, a->ep},
                    {dat_psp_free, listener->psp},  {dat_evd_free, listener->evd},    {dat_evd_free, a->connection},
                    {dat_evd_free, a->receives},    {dat_evd_free, a->requests},      {dat_pz_free, a->node->pz}};
        for (size_t count = COUNT_OF(left), tries = 0; count; tries++) {
            size_t pick = random_below(&random, count);
            DAT_RETURN status = left[pick].release(left[pick].handle);
            CHECK(tries < 1000);
            if (IS(status, DAT_INVALID_STATE)) continue;
            OK(status);
            left[pick] = left[--count];
        }
        close_node(a->node, DAT_CLOSE_GRACEFUL_FLAG);
        expect_ended(b);
    }
    CHECK_SILENT();
}

TEST(an_open_that_fails_at_any_step_leaks_nothing) {
    int threads = running_threads();
    struct rlimit usual, tight;
    close_node(open_node(), DAT_CLOSE_ABRUPT_FLAG);
    int descriptors = open_descriptors(), failures = 0;
    CHECK(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    tight = usual;
    tight.rlim_cur = dup(STDERR_FILENO);
    close(tight.rlim_cur);
    for (DAT_RETURN status = DAT_INTERNAL_ERROR; status != DAT_SUCCESS; tight.rlim_cur++) {
        DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
        DAT_IA_HANDLE ia;
        context("room for %d descriptors", failures);
        uint64_t start = now();
        CHECK(setrlimit(RLIMIT_NOFILE, &tight) == 0);
        status = dat_ia_open(options.adapter, 8, &async, &ia);
        CHECK(setrlimit(RLIMIT_NOFILE, &usual) == 0);
        CHECK(now() - start < 10 * SECOND);
        if (status == DAT_SUCCESS) OK(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG));
        failures += status != DAT_SUCCESS;
        CHECK(failures < 64);
        CHECK_EQ(open_descriptors(), descriptors);
        EVENTUALLY(running_threads() == threads);
    }
    CHECK(failures > 0);
    open_pair(&a, &b);
    exchange(a, b);
}

TEST(a_local_protection_error_names_the_segment) {
    char address[32];
    open_pair(&a, &b);
    DAT_LMR_TRIPLET segment = local(a->memory, MEMORY_SIZE - 1000, 4321);
    OK(post_receive(b, first(b, 8 * KIB), 1));
    if (post_send(a, segment, 1, NO_FLAGS) == DAT_SUCCESS)
        CHECK(expect_completion(a->requests, 1).status != DAT_DTO_SUCCESS);
    snprintf(address, sizeof address, "%llx", (unsigned long long)segment.virtual_address);
    EVENTUALLY(lines_logged(address) == 1);
    CHECK(lines_logged("send") && lines_logged("4321") && lines_logged("LMR"));
}

TEST(only_the_first_real_error_is_logged) {
    struct peer peer = start_peer(idle_peer);
    a = new_end(open_node());
    accept_from(peer, a);
    struct region theirs = offered_memory(peer);
    for (int id = 0; id < 8; id++) OK(post_receive(a, first(a, 8), id));
    OK(post_read(a, first(a, 8), remote(&theirs, theirs.size, 8), 0, NO_FLAGS));
    for (int id = 1; id < 8; id++) OK(post_read(a, first(a, 8), remote(&theirs, 0, 8), id, NO_FLAGS));
    expect_ended(a);
    CHECK_EQ(expect_settled(a->requests, 8), 8);
    CHECK_EQ(expect_settled(a->receives, 8), 8);
    /* Soft-iWARP may show the initiator nothing but flushes and a plain close. */
    if (own_lines_logged() || !is_soft_iwarp(a->node)) CHECK_EQ(own_lines_logged(), 1);
    meet(peer);
    join_peer(peer);
}

enum { QUEUED = 16 };

/* Connects to a peer, stops it, and queues more than it could have taken. */
static struct peer queue_transfers_to_a_stopped_peer(void) {
    struct peer peer = start_peer(idle_peer);
    a = new_end(open_node());
    accept_from(peer, a);
    struct region theirs = offered_memory(peer), *mine = new_region(a->node, IDLE_MEMORY, ALL_RIGHTS);
    stop_peer(peer);
    for (int id = 0; id < QUEUED; id++) {
        OK(post_receive(a, first(a, 8), id));
        if (id == 4 && holds_early_sends(a->node))
            OK(post_send(a, local(mine, 0, mine->size), id, NO_FLAGS));
        else
            OK((id % 2 ? post_read : post_write)(a, local(mine, 0, MIB), remote(&theirs, 0, MIB), id, NO_FLAGS));
    }
    return peer;
}

static void expect_everything_back(void) {
    expect_ended(a);
    expect_settled(a->requests, QUEUED);
    CHECK_EQ(expect_settled(a->receives, QUEUED), QUEUED);
    expect_empty(a->connection);
}

static void disconnect_without_delay(void) {
    uint64_t start = now();
    OK(dat_ep_disconnect(a->ep, DAT_CLOSE_ABRUPT_FLAG));
    expect_everything_back();
    CHECK(now() - start < 5 * SECOND);
}

TEST(abrupt_disconnect_from_a_stopped_peer_returns) {
    struct peer peer = queue_transfers_to_a_stopped_peer();
    disconnect_without_delay();
    free_end(a);
    close_node(a->node, DAT_CLOSE_ABRUPT_FLAG);
    kill_peer(peer);
}

TEST(abrupt_disconnect_from_a_killed_peer_returns) {
    kill_peer(queue_transfers_to_a_stopped_peer());
    disconnect_without_delay();
}

TEST(a_killed_peer_is_noticed) {
    kill_peer(queue_transfers_to_a_stopped_peer());
    expect_everything_back();
}

enum { CLIENTS = 4, ATTEMPTS = 15 };
static struct destination churned;
static atomic_int clients_left = CLIENTS;

static void *dial_repeatedly(void *argument) {
    struct end *end = argument;
    for (int i = 0; i < ATTEMPTS; i++) {
        OK(dial(end, churned));
        DAT_EVENT_NUMBER outcome = next_event(end->connection).event_number;
        /* Soft-iWARP can drop a request whose listener has just gone, and the client's driver then gives up. */
        bool dropped = is_soft_iwarp(end->node) && outcome == DAT_CONNECTION_EVENT_UNREACHABLE;
        if (outcome != DAT_CONNECTION_EVENT_PEER_REJECTED && !dropped)
            CHECK_EQ(outcome, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
        OK(dat_ep_reset(end->ep));
    }
    expect_nothing(end->connection);
    clients_left--;
    return NULL;
}

TEST(churn_against_one_slot_gives_clean_rejects) {
    struct node *clients = open_node(), *server = open_node();
    struct listener *listener = new_listener_on(server, new_evd(server, 1, DAT_EVD_CR_FLAG), DAT_PSP_CONSUMER_FLAG);
    pthread_t threads[CLIENTS];
    churned = listener->at;
    for (int i = 0; i < CLIENTS; i++) threads[i] = start_thread(dial_repeatedly, new_end(clients));
    for (int turn = 0; clients_left; turn++) {
        DAT_EVENT event;
        DAT_COUNT more;
        if (dat_evd_wait(listener->evd, 2 * MS, 1, &event, &more) == DAT_SUCCESS)
            OK(cr_reject(event.event_data.cr_arrival_event_data.cr_handle));
        if (turn % 3) continue;
        OK(dat_psp_free(listener->psp));
        OK(dat_psp_create(server->ia, churned.qualifier, listener->evd, DAT_PSP_CONSUMER_FLAG, &listener->psp));
    }
    for (int i = 0; i < CLIENTS; i++) pthread_join(threads[i], NULL);
}

/* Root may lock any amount until it gives this up. */
static void give_up_unlimited_locking(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2] = {0};
    CHECK(syscall(SYS_capget, &header, sets) == 0);
    sets[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    CHECK(syscall(SYS_capset, &header, sets) == 0);
}

TEST(a_low_locked_memory_limit_is_explained_or_does_not_matter) {
    give_up_unlimited_locking();
    open_pair(&a, &b);
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 * KIB, 64 * KIB}) == 0);
    struct region huge = {.size = 1024 * MIB};
    huge.bytes = mmap(NULL, huge.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    long resident = status_figure("VmRSS");
    DAT_RETURN status = register_region(b->node, b->node->pz, &huge, ALL_RIGHTS);
    if (is_software(b->node)) {
        OK(status);
        CHECK(status_figure("VmLck") == 0 && status_figure("VmRSS") - resident < 64 * 1024);
        fill(a->memory->bytes, 8, 1);
        OK(post_write(a, first(a, 8), remote(&huge, huge.size - 8, 8), 1, DAT_COMPLETION_SUPPRESS_FLAG));
    } else {
        RETURNS(status, DAT_INSUFFICIENT_RESOURCES);
        CHECK(lines_logged("1073741824") || lines_logged("1 GiB") || lines_logged("1.0 GiB") ||
              lines_logged("1048576"));
        CHECK((lines_logged("65536") || lines_logged("64 KiB") || lines_logged("64.0 KiB")) &&
              lines_logged("ulimit -l"));
    }
    exchange(a, b);
    CHECK(status != DAT_SUCCESS || holds(huge.bytes + huge.size - 8, 8, 1));
}
