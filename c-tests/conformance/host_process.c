/* The process is the user's: its signals, descriptors, children and CPU. */
#include <fcntl.h>
#include <sys/select.h>

#include "process.h"

static struct end *a, *b;

TEST(the_last_close_leaves_no_thread_or_descriptor) {
    int descriptors = 0, threads = running_threads();
    /* The first round lets the verbs libraries open what they keep. */
    for (int round = 0; round < 2; round++) {
        descriptors = open_descriptors();
        open_pair(&a, &b);
        new_listener(b->node);
        exchange(a, b);
        close_node(a->node, DAT_CLOSE_ABRUPT_FLAG);
        close_node(b->node, DAT_CLOSE_ABRUPT_FLAG);
        EVENTUALLY(running_threads() == threads);
    }
    CHECK_EQ(open_descriptors(), descriptors);
}

TEST(an_idle_process_uses_no_cpu) {
    enum { NAP = 500 * MS };
    open_pair(&a, &b);
    exchange(a, b);
    struct waiter *waiter = start_waiter(b->receives);
    /* The first nap pays for first-time costs, which an emulator makes large. */
    RETURNS(wait_once(a->receives, 100 * MS), DAT_TIMEOUT_EXPIRED);
    uint64_t before = cpu_time();
    RETURNS(wait_once(a->receives, NAP), DAT_TIMEOUT_EXPIRED);
    CHECK(cpu_time() - before < NAP / 10);
    OK(dat_evd_set_unwaitable(b->receives));
    join_waiter(waiter);
}

TEST(no_descriptor_survives_an_exec) {
    enum { MANY = 256 };
    bool inherited[MANY];
    for (int fd = 0; fd < MANY; fd++) inherited[fd] = fcntl(fd, F_GETFD) >= 0;
    open_pair(&a, &b);
    new_listener(b->node);
    for (int fd = 0; fd < MANY; fd++) {
        context("descriptor %d", fd);
        CHECK(inherited[fd] || fcntl(fd, F_GETFD) != 0);
    }
}

/* Growing it later would stall a connect, and a larger one would let a careless select overrun its sets. */
TEST(an_open_sizes_the_descriptor_table_for_select) {
    /* Under Valgrind it starts larger. */
    long before = status_figure("FDSize");
    open_pair(&a, &b);
    CHECK_EQ(status_figure("FDSize"), before > FD_SETSIZE ? before : FD_SETSIZE);
}

static atomic_int signals_handled;
static atomic_int handling_thread;

static void count_signal(int number) {
    (void)number;
    handling_thread = gettid();
    signals_handled++;
}

static void handle_signal(void) {
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL) == 0);
}

TEST(the_library_takes_no_signal) {
    sigset_t signals;
    struct sigaction action;
    open_pair(&a, &b);
    exchange(a, b);
    for (int number = 1; number < SIGSYS; number++)
        if (sigaction(number, NULL, &action) == 0) CHECK(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
    handle_signal();
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    kill(getpid(), SIGUSR1);
    usleep(QUIET);
    CHECK_EQ(signals_handled, 0);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    EVENTUALLY(signals_handled == 1);
    CHECK_EQ(handling_thread, gettid());
}

TEST(a_signal_neither_shortens_nor_restarts_a_wait) {
    enum { TIMEOUT = 600 * MS };
    open_pair(&a, &b);
    handle_signal();
    uint64_t start = now();
    struct waiter *waiter = start_waiter_for(b->receives, TIMEOUT, 1);
    while (!waiter->returned) {
        CHECK(now() - start < options.patience);
        pthread_kill(waiter->thread, SIGUSR1);
        usleep(20 * MS);
    }
    RETURNS(join_waiter(waiter), DAT_TIMEOUT_EXPIRED);
    CHECK(now() - start >= TIMEOUT);
    CHECK(signals_handled > 0 && handling_thread == waiter->thread_id);
    exchange(a, b);
}

static void exit_at_once(struct peer parent) {
    (void)parent;
}

static void misuse_inherited_handles(struct peer parent) {
    (void)parent;
    RETURNS(post_send(a, first(a, 8), 1, NO_FLAGS), DAT_INVALID_HANDLE);
    RETURNS(wait_once(b->receives, 0), DAT_INVALID_HANDLE);
    RETURNS(dat_ep_disconnect(a->ep, DAT_CLOSE_ABRUPT_FLAG), DAT_INVALID_HANDLE);
    RETURNS(dat_ia_close(b->node->ia, DAT_CLOSE_ABRUPT_FLAG), DAT_INVALID_HANDLE);
    if (!is_software(a->node)) return;
    open_pair(&a, &b);
    exchange(a, b);
}

TEST(a_child_never_disturbs_its_parent) {
    open_pair(&a, &b);
    exchange(a, b);
    join_peer(start_peer(exit_at_once));
    exchange(a, b);
    join_peer(start_peer(misuse_inherited_handles));
    CHECK(WIFEXITED(system("exit 0"))); /* With 127, in an image that has no shell. */
    exchange(a, b);
    exchange(b, a);
    expect_empty(a->connection);
}

static void linger(struct peer parent) {
    meet(parent);
}

TEST(a_living_child_keeps_no_connection_or_listener_open) {
    open_pair(&a, &b);
    struct listener *listener = new_listener(b->node);
    struct peer child = start_peer(linger);
    /* The write follows a copy-on-write fault in the registered page. */
    exchange(a, b);
    OK(dat_psp_free(listener->psp));
    OK(dat_psp_create(b->node->ia, listener->at.qualifier, listener->evd, DAT_PSP_CONSUMER_FLAG, &listener->psp));
    OK(dat_ep_free(a->ep));
    expect_ended(b);
    meet(child);
    join_peer(child);
}

static enum { BY_EXIT, BY_BARE_EXIT, BY_SIGNAL } departure;

static void leave_with_everything_open(struct peer parent) {
    a = new_end(open_node());
    connect_to(parent, a);
    OK(post_receive(a, first(a, 8), 1));
    OK(post_send(a, first(a, 8), 2, NO_FLAGS));
    expect_done(a->requests, 2);
    meet(parent);
    if (departure == BY_SIGNAL) raise(SIGKILL);
    (departure == BY_EXIT ? exit : _exit)(0);
}

static struct peer start_leaver(void) {
    struct peer peer = start_peer(leave_with_everything_open);
    b = new_end(open_node());
    OK(post_receive(b, first(b, 8), 1));
    OK(post_receive(b, first(b, 8), 2));
    accept_from(peer, b);
    expect_done(b->receives, 1);
    return peer;
}

/* Open MPI always ends so. */
TEST(exit_needs_no_close) {
    struct peer peer = start_leaver();
    meet(peer);
    join_peer(peer);
    expect_connection(b, DAT_CONNECTION_EVENT_DISCONNECTED);
    CHECK_SILENT();
}

TEST(an_exit_that_runs_no_handlers_is_silent_too) {
    departure = BY_BARE_EXIT;
    struct peer peer = start_leaver();
    meet(peer);
    /* To scm and ucm it is a death. */
    expect_connection(b, is_cma(b->node) ? DAT_CONNECTION_EVENT_DISCONNECTED : DAT_CONNECTION_EVENT_BROKEN);
    CHECK_EQ(lines_logged(""), !is_cma(b->node));
    join_peer(peer);
}

/* On tcp and cma the peer's kernel closes the connection, whatever ended the process. */
TEST(a_killed_peer_is_reported_where_that_shows) {
    departure = BY_SIGNAL;
    meet(start_leaver());
    DAT_EVENT_NUMBER ending = expect_ended(b);
    if (runs_on(b->node, "shm") || !is_cma(b->node))
        CHECK(ending == DAT_CONNECTION_EVENT_BROKEN && own_lines_logged() == 1);
}

TEST(an_exit_that_loses_a_message_is_reported_where_that_shows) {
    struct peer peer = start_leaver();
    /* The second finds no receive. */
    for (int id = 0; id < 1 + is_software(b->node); id++) {
        OK(post_send(b, first(b, 8), id, NO_FLAGS));
        expect_done(b->requests, id);
    }
    meet(peer);
    DAT_EVENT_NUMBER ending = expect_ended(b);
    if (runs_on(b->node, "shm")) CHECK(ending == DAT_CONNECTION_EVENT_BROKEN && own_lines_logged() == 1);
    join_peer(peer);
}
