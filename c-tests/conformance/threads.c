/* The program's threads: they share an adapter fairly, and may be cancelled. */
#include <sched.h>

#include <dlfcn.h>

#include "process.h"

static struct end *a, *b;

enum { POSTERS = 4, MESSAGES = 100 };

static void *post_numbered_writes(void *argument) {
    uint64_t poster = (uintptr_t)argument;
    for (uint64_t i = 0; i < MESSAGES; i++) {
        DAT_RETURN status;
        while (IS(status = post_write(a, first(a, 64), remote(b->memory, 0, 64), poster * MESSAGES + i, NO_FLAGS),
                  DAT_INSUFFICIENT_RESOURCES))
            usleep(100);
        OK(status);
    }
    return NULL;
}

TEST(threads_may_post_to_one_endpoint_at_once) {
    pthread_t threads[POSTERS];
    uint64_t next[POSTERS] = {0};
    open_pair(&a, &b);
    for (uintptr_t i = 0; i < POSTERS; i++) threads[i] = start_thread(post_numbered_writes, (void *)i);
    for (int i = 0; i < POSTERS * MESSAGES; i++) {
        completion done = expect_event(a->requests, DAT_DTO_COMPLETION_EVENT).event_data.dto_completion_event_data;
        CHECK(done.status == DAT_DTO_SUCCESS && done.user_cookie.as_64 < POSTERS * MESSAGES);
        CHECK_EQ(done.user_cookie.as_64 % MESSAGES, next[done.user_cookie.as_64 / MESSAGES]++);
    }
    for (int i = 0; i < POSTERS; i++) pthread_join(threads[i], NULL);
}

static atomic_long bulk_sends;
static atomic_bool has_finished;

/* On cores of their own, where the machine has two, a thread that gives way gives the other nothing. */
static void take_core(int skip) {
    cpu_set_t allowed, one;
    CHECK(sched_getaffinity(getppid(), sizeof allowed, &allowed) == 0);
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (!CPU_ISSET(core, &allowed) || skip--) continue;
        CPU_ZERO(&one);
        CPU_SET(core, &one);
        CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    }
}

static void *send_in_bulk(void *unused) {
    take_core(1);
    size_t size = is_software(a->node) ? 8 * MIB : 64 * KIB;
    struct region *from = new_region(a->node, size, ALL_RIGHTS), *to = new_region(a->node, size, ALL_RIGHTS);
    DAT_EVENT event;
    for (; !has_finished; bulk_sends++) {
        OK(post_receive(b, local(to, 0, size), 1));
        OK(post_send(a, local(from, 0, size), 2, NO_FLAGS));
        while (dat_evd_dequeue(b->receives, &event) != DAT_SUCCESS) continue;
        while (dat_evd_dequeue(a->requests, &event) != DAT_SUCCESS) continue;
    }
    return unused;
}

TEST(one_threads_large_sends_starve_no_other) {
    enum { CALLS = 100, TRIES = 4 };
    int late = CALLS;
    a = new_end(open_node());
    b = new_end(a->node);
    connect_ends(a, b);
    pthread_t thread = start_thread(send_in_bulk, NULL);
    take_core(0);
    EVENTUALLY(bulk_sends >= 2);
    /* Starving shows in every try, and a spell in which other work has our core does not. */
    for (int try = 0; try < TRIES && late > CALLS / 20; try++) {
        late = 0;
        for (int i = 0; i < CALLS; i++, usleep(700)) {
            long before = bulk_sends;
            state_of(a);
            late += bulk_sends - before > 2;
        }
    }
    has_finished = true;
    pthread_join(thread, NULL);
    /* The scheduler may hold us up before we have reached the library. */
    CHECK(late <= CALLS / 20);
}

struct victim {
    DAT_HANDLE handle;
    bool is_cno;
    int type;
    DAT_TIMEOUT timeout;
    struct waiter waiter;
};

static void *wait_for_ever(void *argument) {
    struct victim *victim = argument;
    struct waiter *waiter = &victim->waiter;
    waiter->thread_id = gettid();
    pthread_setcanceltype(victim->type, NULL);
    for (;; pthread_testcancel())
        if (victim->is_cno)
            dat_cno_wait(victim->handle, victim->timeout, &waiter->notifier);
        else
            dat_evd_wait(victim->handle, victim->timeout, 1, &waiter->event, &waiter->more);
    return NULL;
}

static void cancel(pthread_t thread) {
    void *outcome;
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &outcome) == 0);
    CHECK(outcome == PTHREAD_CANCELED);
}

/* MVAPICH2 ends its connection thread so, in the middle of a job. */
static void need_cancellation(void) {
    if (!dlopen("libgcc_s.so.1", RTLD_NOW)) leave_out("libgcc_s, which glibc needs to cancel a thread");
}

TEST(a_waiting_thread_can_be_cancelled_at_any_moment) {
    need_cancellation();
    uint64_t random = options.seed;
    DAT_CNO_HANDLE cno;
    open_pair(&a, &b);
    DAT_EVD_HANDLE requests = new_evd(b->node, 4, DAT_EVD_CR_FLAG | DAT_EVD_SOFTWARE_FLAG);
    OK(dat_cno_create(b->node->ia, NO_AGENT, &cno));
    OK(dat_evd_modify_cno(b->requests, cno));
    DAT_HANDLE handles[] = {requests, b->receives, cno};
    for (int round = 0; round < COUNT_OR(120); round++) {
        struct victim victim = {.handle = handles[round % 3],
                                .is_cno = round % 3 == 2,
                                .type = round % 2 ? PTHREAD_CANCEL_ASYNCHRONOUS : PTHREAD_CANCEL_DEFERRED,
                                /* Short waits pass through every part of the call again and again. */
                                .timeout = round / 6 % 2 ? random_below(&random, 30) : DAT_TIMEOUT_INFINITE};
        context("round %d", round);
        pthread_t thread = start_thread(wait_for_ever, &victim);
        while (!victim.waiter.thread_id) sched_yield();
        if (round < 6) await_sleep(&victim.waiter);
        for (uint64_t until = now() + random_below(&random, 80); now() < until;) continue;
        cancel(thread);
        OK(post_software_event(requests, round));
        expect_software_event(requests, round);
        exchange(a, b);
    }
    OK(dat_evd_free(requests));
    OK(dat_evd_modify_cno(b->requests, DAT_HANDLE_NULL));
    OK(dat_cno_free(cno));
}

static const char *_Atomic step;

static void poll_for(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
    CHECK_EQ(poll_event(evd).event_number, number);
}

static void connect_by_polling(struct listener *listener) {
    step = "connecting";
    OK(dial(a, listener->at));
    OK(dat_cr_accept(poll_event(listener->evd).event_data.cr_arrival_event_data.cr_handle, b->ep, 0, NULL));
    poll_for(a->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    poll_for(b->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    step = "moving data";
    OK(post_receive(b, first(b, 8), 1));
    OK(post_write(a, first(a, 8), remote(b->memory, 0, 8), 2, NO_FLAGS));
    OK(post_read(a, first(a, 8), remote(b->memory, 0, 8), 3, NO_FLAGS));
    OK(post_send(a, first(a, 8), 4, NO_FLAGS));
    poll_for(b->receives, DAT_DTO_COMPLETION_EVENT);
    for (int i = 0; i < 3; i++) poll_for(a->requests, DAT_DTO_COMPLETION_EVENT);
    /* So that it is this thread that finds what happens next. */
    for (int i = 0; i < 200; i++) expect_empty(i % 2 ? a->receives : b->receives);
}

static void *do_everything_while_cancelled(void *unused) {
    pthread_cancel(pthread_self());
    step = "opening";
    struct node *one = open_node(), *other = open_node();
    struct listener *listener = new_listener(other);
    for (int ending = 0; ending < 3; ending++) {
        step = "creating";
        a = new_end(one);
        b = new_end(other);
        connect_by_polling(listener);
        step = ending == 2 ? "breaking" : "disconnecting";
        if (ending == 2)
            OK(post_read(a, first(a, 8), remote(b->memory, MEMORY_SIZE, 8), 5, NO_FLAGS));
        else
            OK(dat_ep_disconnect(a->ep, ending ? DAT_CLOSE_GRACEFUL_FLAG : DAT_CLOSE_ABRUPT_FLAG));
        poll_event(b->connection);
        poll_event(a->connection);
        step = "reporting a bad call";
        RETURNS(dat_ep_post_send(a->connection, 0, NULL, cookie(0), NO_FLAGS), DAT_INVALID_HANDLE);
        step = "freeing";
        free_end(a);
        free_end(b);
    }
    step = "closing";
    close_node(one, DAT_CLOSE_ABRUPT_FLAG);
    close_node(other, DAT_CLOSE_ABRUPT_FLAG);
    step = NULL;
    pthread_testcancel();
    return unused;
}

TEST(nothing_but_a_waits_sleep_is_a_cancellation_point) {
    need_cancellation();
    void *outcome;
    CHECK(pthread_join(start_thread(do_everything_while_cancelled, NULL), &outcome) == 0);
    if (step) FAIL("the thread ended while %s", step);
    CHECK(outcome == PTHREAD_CANCELED);
}
