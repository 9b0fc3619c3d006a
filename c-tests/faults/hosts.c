/* Hosts in network namespaces that each case makes for itself. For dapl-tcp and dapl-shm; needs (namespace) root. */
#include <sched.h>
#include <sys/mount.h>

#include "lab.h"

enum { PEER_TIMEOUT = 2 * SECOND };

static struct end *a, *b;

static void become_a_host(void) {
    CHECK(unshare(CLONE_NEWNET) == 0);
    shell("ip link set lo up");
    setenv("DAPL_INTERFACE", "wire", true);
    setenv("DAPL_PEER_TIMEOUT_MS", "2000", true);
}

static void (*far_work)(struct peer near);

static void be_the_far_host(struct peer near) {
    become_a_host();
    meet(near);
    meet(near);
    shell("ip address add 10.9.0.2/24 dev wire && ip link set wire up");
    meet(near);
    far_work(near);
}

/* This process becomes 10.9.0.1, and WORK runs on 10.9.0.2. */
static struct peer start_far_host(void (*work)(struct peer near)) {
    far_work = work;
    become_a_host();
    struct peer far = start_peer(be_the_far_host);
    meet(far);
    shell("ip link add wire type veth peer name wire netns %d", far.pid);
    shell("ip address add 10.9.0.1/24 dev wire && ip link set wire up");
    meet(far);
    meet(far);
    return far;
}

static uint64_t bytes_through(const char *interface) {
    FILE *table = fopen("/proc/thread-self/net/dev", "re");
    char line[512], name[32];
    unsigned long long received = 0;
    while (fgets(line, sizeof line, table))
        if (sscanf(line, " %31[^:]: %llu", name, &received) == 2 && strcmp(name, interface) == 0) break;
    fclose(table);
    return received;
}

/* Returns the bytes through the wire, counted while it exists: it goes with the far host. */
static uint64_t read_from(struct peer peer) {
    struct end *end = new_end(open_node());
    accept_from(peer, end);
    struct region theirs = offered_memory(peer), *mine = new_region(end->node, MIB, ALL_RIGHTS);
    OK(post_read(end, local(mine, 0, MIB), remote(&theirs, 0, MIB), 1, NO_FLAGS));
    expect_done(end->requests, 1);
    CHECK(holds(mine->bytes, MIB, 1));
    uint64_t through_wire = bytes_through("wire");
    meet(peer);
    join_peer(peer);
    return through_wire;
}

TEST(each_connection_takes_the_right_path) {
    struct peer far = start_far_host(idle_peer), near = start_peer(idle_peer);
    bool shares_memory = strcmp(attribute(open_node(), "DAPL_TRANSPORT"), "shm") == 0;
    CHECK(read_from(near) < 16 * KIB);
    CHECK(shares_memory ? bytes_through("lo") < 16 * KIB : bytes_through("lo") > MIB);
    CHECK(read_from(far) > MIB);
}

static void expect_broken_in_time(struct end *end) {
    uint64_t start = now();
    expect_connection(end, DAT_CONNECTION_EVENT_BROKEN);
    CHECK(now() - start < 2 * PEER_TIMEOUT + SECOND);
}

static void wait_out_a_cut(struct peer near) {
    b = new_end(open_node());
    OK(post_receive(b, first(b, 8), 0));
    connect_to(near, b);
    meet(near);
    expect_broken_in_time(b);
    CHECK_EQ(expect_settled(b->receives, 1), 1);
    OK(dat_ep_reset(b->ep));
    connect_to(near, b);
    meet(near);
}

TEST(a_cut_link_breaks_both_sides_in_the_set_time_and_can_be_mended) {
    struct peer far = start_far_host(wait_out_a_cut);
    a = new_end(open_node());
    accept_from(far, a);
    /* Silence alone is no fault. */
    RETURNS(wait_once(a->connection, PEER_TIMEOUT + SECOND), DAT_TIMEOUT_EXPIRED);
    shell("ip link set wire down");
    meet(far);
    OK(post_read(a, first(a, 8), remote(a->memory, 0, 8), 0, NO_FLAGS));
    expect_broken_in_time(a);
    CHECK_EQ(expect_settled(a->requests, 1), 1);
    shell("ip link set wire up");
    OK(dat_ep_reset(a->ep));
    accept_from(far, a);
    meet(far);
    join_peer(far);
}

/* Returns once the writes have left, and the connection has broken. */
static void write_into_a_cut_link(bool as_a_rank) {
    struct peer far = start_far_host(idle_peer);
    setenv("DAPL_OUTAGE_MS", "60000", true);
    if (as_a_rank) setenv("PMI_RANK", "1", true);
    a = new_end(open_node());
    accept_from(far, a);
    struct region theirs = offered_memory(far);
    shell("ip link set wire down");
    for (int id = 1; id <= 3; id++)
        OK(post_write(a, first(a, 8), remote(&theirs, 0, 8), id, DAT_COMPLETION_SUPPRESS_FLAG));
    expect_broken_in_time(a);
    kill_peer(far);
}

TEST(a_cut_link_gives_other_programs_no_event_for_a_suppressed_write) {
    write_into_a_cut_link(false);
    expect_empty(a->requests);
}

TEST(a_cut_link_fails_a_ranks_last_suppressed_write_as_a_device_would) {
    write_into_a_cut_link(true);
    DAT_DTO_COMPLETION_EVENT_DATA failed = next_event(a->requests).event_data.dto_completion_event_data;
    CHECK_EQ(failed.user_cookie.as_64, 3);
    CHECK_EQ(failed.status, DAT_DTO_ERR_TRANSPORT);
    expect_empty(a->requests);
}

static void accept_twice(struct peer near) {
    struct node *node = open_node();
    accept_from(near, new_end(node));
    accept_from(near, new_end(node));
    meet(near);
}

TEST(a_rank_that_connects_during_an_outage_waits_for_the_link) {
    struct peer far = start_far_host(accept_twice);
    unsetenv("DAPL_PEER_TIMEOUT_MS");
    setenv("DAPL_OUTAGE_MS", "60000", true);
    setenv("PMI_RANK", "1", true);
    struct node *node = open_node();
    connect_to(far, new_end(node));
    shell("ip link set wire down; (sleep 2; ip link set wire up) &");
    connect_to(far, new_end(node));
    meet(far);
    join_peer(far);
}

TEST(a_stopped_peer_is_not_a_cut_link) {
    struct peer far = start_far_host(idle_peer);
    a = new_end(open_node());
    accept_from(far, a);
    struct region theirs = offered_memory(far);
    stop_peer(far);
    OK(post_read(a, first(a, KIB), remote(&theirs, 0, KIB), 1, NO_FLAGS));
    RETURNS(wait_once(a->connection, PEER_TIMEOUT + SECOND), DAT_TIMEOUT_EXPIRED);
    kill(far.pid, SIGCONT);
    expect_done(a->requests, 1);
    CHECK(holds(a->memory->bytes, KIB, 1));
    meet(far);
    join_peer(far);
}

static void send_more_than_fits(struct peer near) {
    b = new_end(open_node());
    connect_to(near, b);
    struct region *memory = new_region(b->node, 16 * MIB, ALL_RIGHTS);
    OK(post_send(b, local(memory, 0, memory->size), 0, NO_FLAGS));
    meet(near);
    pause();
}

/* The dead peer's close is stuck behind a send that has no receive. */
TEST(a_killed_peer_is_noticed_behind_its_backlog) {
    struct peer far = start_far_host(send_more_than_fits);
    a = new_end(open_node());
    accept_from(far, a);
    meet(far);
    expect_nothing(a->connection);
    kill_peer(far);
    expect_broken_in_time(a);
}

/* The target's socket is too full to take the frame that would say so. */
TEST(a_bad_write_breaks_the_connection_though_the_target_is_backed_up) {
    struct peer far = start_far_host(send_more_than_fits);
    a = new_end(open_node());
    accept_from(far, a);
    meet(far);
    OK(post_write(a, first(a, 8), remote(a->memory, 0, 8), 0, NO_FLAGS));
    expect_broken_in_time(a);
    kill_peer(far);
}

static void stay(struct peer near) {
    meet(near);
}

TEST(an_address_where_nothing_answers_gives_one_event_in_time) {
    struct peer far = start_far_host(stay);
    check_silent_address(new_end(open_node()), "10.9.0.77", "wire");
    meet(far);
    join_peer(far);
}

TEST(a_listener_takes_only_the_address_of_its_adapter) {
    struct peer far = start_far_host(stay);
    a = new_end(open_node());
    struct destination loopback = new_listener(a->node)->at;
    struct sockaddr_in *address = (struct sockaddr_in *)&loopback.address;
    address->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    address->sin_port = htons(loopback.qualifier);
    CHECK(connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)address, sizeof *address) < 0);
    meet(far);
    join_peer(far);
}

static void idle_in_another_pid_namespace(struct peer parent) {
    CHECK(unshare(CLONE_NEWPID) == 0);
    pid_t inner = fork();
    if (inner == 0) {
        idle_peer(parent);
        pass();
    }
    join_peer((struct peer){inner, parent.channel});
}

TEST(a_peer_in_another_pid_namespace_is_served) {
    become_a_host();
    setenv("DAPL_INTERFACE", "lo", true);
    read_from(start_peer(idle_in_another_pid_namespace));
}

static void connect_and_die(struct peer parent) {
    open_pair(&a, &b);
    new_listener(a->node);
    exchange(a, b);
    meet(parent);
    pause();
}

TEST(no_file_is_left_after_a_kill) {
    static const char *const folders[] = {"/dev/shm", "/tmp"};
    become_a_host();
    setenv("DAPL_INTERFACE", "lo", true);
    unsetenv("DAT_OVERRIDE");
    unsetenv("TMPDIR");
    CHECK(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    for (size_t i = 0; i < COUNT_OF(folders); i++) CHECK(mount("none", folders[i], "tmpfs", 0, NULL) == 0);
    struct peer peer = start_peer(connect_and_die);
    meet(peer);
    kill_peer(peer);
    shell("! find /dev/shm /tmp -mindepth 1 | grep .");
}
