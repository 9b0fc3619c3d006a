/* What `dapl ps` shows of a process. For any adapter. */
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "command.h"

#define ENDPOINTS "[.adapters[].endpoints[]]"
#define KNOWN_TRAFFIC \
    "{requests: 4, receives: 0, sent_bytes: 100, written_bytes: 10000, read_bytes: 40000, received_bytes: 0}"

static struct end *a, *b;

TEST(counts_posts_and_traffic_exactly) {
    uint64_t counters[DCNT_EP_ALL_COUNTERS];
    open_pair(&a, &b);
    new_end(a->node);
    move_known_traffic(a, b);
    OK(dat_ib_query_counters(a->ep, DCNT_EP_ALL_COUNTERS, counters, true));
    for (int id = 0; id < 3; id++) OK(post_receive(b, first(b, 8), id));
    CHECK(listed(getpid(), ".state == \"running\" and .last_error == null and "
                           "[.adapters[].connections] == [{connected: 1, unconnected: 1}, {connected: 1}] and (" ENDPOINTS
                           "| .[0].traffic == " KNOWN_TRAFFIC " and .[2].traffic.received_bytes == 100 and "
                           "map(.receives_outstanding) == [0, 0, 3] and map(.peer_process.pid) == [$me, null, $me])"));
    hang_up(a, b, DAT_CLOSE_GRACEFUL_FLAG);
    OK(dat_ep_free(a->ep));
    CHECK(listed(getpid(), ".adapters[0].traffic == " KNOWN_TRAFFIC " and .adapters[1].connections == {disconnected: 1}"));
}

TEST(counts_no_request_that_is_done_and_suppressed) {
    open_pair(&a, &b);
    OK(post_write(a, first(a, 1), remote(b->memory, 0, 1), 1, DAT_COMPLETION_SUPPRESS_FLAG));
    EVENTUALLY(listed(getpid(), ENDPOINTS "| .[0] | .traffic.requests == 1 and .requests_outstanding == 0"));
}

TEST(names_a_stopped_peer_and_the_connection_to_it) {
    struct peer peer = start_peer(idle_peer);
    a = new_end(open_node());
    accept_from(peer, a);
    struct region theirs = offered_memory(peer);
    CHECK(listed(peer.pid, ENDPOINTS "| map(.peer_process.pid) == [$me]"));
    stop_peer(peer);
    CHECK(listed(peer.pid, ".state == \"stopped\" and (.connections_to_it | map([.pid, .state])) == [[$me, \"connected\"]]"));
    if (runs_on(a->node, "tcp")) {
        OK(post_read(a, first(a, 8), remote(&theirs, 0, 8), 1, NO_FLAGS));
        CHECK(listed(peer.pid, ".connections_to_it[0].requests_outstanding == 1"));
    }
    kill(peer.pid, SIGCONT);
    meet(peer);
    join_peer(peer);
}

static void spin(struct peer parent) {
    DAT_EVENT event;
    a = new_end(open_node());
    connect_to(parent, a);
    for (;;) dat_evd_dequeue(a->receives, &event);
}

static void block(struct peer parent) {
    a = new_end(open_node());
    connect_to(parent, a);
    for (;;) wait_once(a->receives, DAT_TIMEOUT_INFINITE);
}

TEST(a_peer_that_spins_or_is_blocked_answers_and_a_killed_one_leaves_nothing) {
    struct peer peers[] = {start_peer(spin), start_peer(block)};
    struct node *node = open_node();
    for (size_t i = 0; i < COUNT_OF(peers); i++) {
        context("peer %zu", i);
        accept_from(peers[i], new_end(node));
        CHECK(listed(peers[i].pid, ".state == \"running\" and (" ENDPOINTS "| length) == 1"));
        CHECK(succeeds("grep -q /ps/%d/ /proc/net/unix", peers[i].pid));
        kill_peer(peers[i]);
        CHECK(succeeds("! grep /ps/%d/ /proc/net/unix", peers[i].pid));
    }
}

TEST(idle_time_runs_from_the_last_progress_with_nobody_asking) {
    struct end *busy, *its_peer;
    open_pair(&a, &b);
    open_pair(&busy, &its_peer);
    exchange(a, b);
    sleep(3);
    exchange(busy, its_peer);
    CHECK(listed(getpid(), ENDPOINTS "| map(.idle_seconds) | (.[:2] | min) > (.[2:] | max) + 0.5"));
}

TEST(keeps_the_last_error) {
    a = new_end(open_node());
    RETURNS(dat_pz_create(a->node->ia, NULL), DAT_INVALID_PARAMETER);
    CHECK(listed(getpid(), ".last_error.text | startswith(\"dat_pz_create: \")"));
}

/* Where this process's one adapter answers. */
static socklen_t find_socket(struct sockaddr_un *address) {
    char line[512], mark[32], *name = NULL;
    snprintf(mark, sizeof mark, "/ps/%d/", getpid());
    FILE *table = fopen("/proc/net/unix", "r");
    while (!name && fgets(line, sizeof line, table))
        if (strstr(line, mark)) name = strtok(strchr(line, '@') + 1, "\n");
    fclose(table);
    CHECK(name);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    strcpy(address->sun_path + 1, name);
    return sizeof address->sun_family + 1 + strlen(name);
}

static int call_socket(void) {
    struct sockaddr_un address;
    socklen_t size = find_socket(&address);
    int caller = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(connect(caller, (struct sockaddr *)&address, size) == 0);
    return caller;
}

TEST(another_user_gets_not_a_byte) {
    enum { NOBODY = 65534 };
    char byte;
    open_node();
    CHECK_EQ(read(call_socket(), &byte, 1), 1);
    /* By system call, which changes this thread alone. */
    CHECK(syscall(SYS_setresuid, -1, NOBODY, -1) == 0);
    int caller = call_socket();
    CHECK(syscall(SYS_setresuid, -1, 0, -1) == 0);
    CHECK_EQ(read(caller, &byte, 1), 0);
}

TEST(a_long_answer_is_whole_and_callers_that_never_read_hold_nothing_up) {
    enum { MANY = 3000, CALLERS = 40 };
    DAT_EP_ATTR attributes = usual_attributes();
    DAT_EP_HANDLE ep;
    char byte;
    a = new_end(open_node());
    for (int i = 1; i < MANY; i++)
        OK(dat_ep_create(a->node->ia, a->node->pz, a->receives, a->requests, a->connection, &attributes, &ep));
    int before = open_descriptors();
    for (int i = 0; i < CALLERS; i++) CHECK_EQ(read(call_socket(), &byte, 1), 1);
    CHECK(open_descriptors() - before - CALLERS < CALLERS / 2);
    CHECK(listed(getpid(), ENDPOINTS "| length == 3000"));
}

static void starve(struct peer parent) {
    struct rlimit usual;
    a = new_end(open_node());
    connect_to(parent, a);
    CHECK(getrlimit(RLIMIT_NOFILE, &usual) == 0 && setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max}) == 0);
    meet(parent);
    meet(parent);
    CHECK(setrlimit(RLIMIT_NOFILE, &usual) == 0);
    meet(parent);
}

TEST(a_process_with_no_descriptor_to_spare_is_named_and_answers_once_it_has_one) {
    struct peer peer = start_peer(starve);
    accept_from(peer, new_end(open_node()));
    meet(peer);
    CHECK(succeeds("for _ in {1..20}; do $dapl ps > /dev/null & done; wait"));
    CHECK(listed(peer.pid, ".state == \"no_answer\""));
    meet(peer);
    EVENTUALLY(listed(peer.pid, ".state == \"running\""));
    meet(peer);
    join_peer(peer);
}
