/* Consumer notification objects. */
#include <fcntl.h>
#include <poll.h>

#include "process.h"

static DAT_CNO_HANDLE new_cno(struct node *node, DAT_OS_WAIT_PROXY_AGENT agent) {
    DAT_CNO_HANDLE cno;
    OK(dat_cno_create(node->ia, agent, &cno));
    return cno;
}

static DAT_EVD_HANDLE evd_under(struct node *node, DAT_CNO_HANDLE cno) {
    DAT_EVD_HANDLE evd;
    OK(dat_evd_create(node->ia, 8, cno, DAT_EVD_SOFTWARE_FLAG, &evd));
    return evd;
}

static void expect_notice(DAT_CNO_HANDLE cno, DAT_EVD_HANDLE from) {
    DAT_EVD_HANDLE notifier;
    OK(dat_cno_wait(cno, options.patience, &notifier));
    CHECK(notifier == from);
}

static void expect_no_notice(DAT_CNO_HANDLE cno) {
    DAT_EVD_HANDLE notifier = cno;
    uint64_t start = now();
    RETURNS(dat_cno_wait(cno, QUIET, &notifier), DAT_QUEUE_EMPTY);
    CHECK(notifier == DAT_HANDLE_NULL && now() - start >= QUIET);
}

TEST(keeps_a_notice_until_it_is_waited_for) {
    struct node *node = open_node();
    DAT_CNO_HANDLE cno = new_cno(node, NO_AGENT);
    DAT_EVD_HANDLE evds[] = {evd_under(node, cno), evd_under(node, cno)};
    expect_no_notice(cno);
    for (size_t i = 0; i < COUNT_OF(evds); i++) {
        OK(post_software_event(evds[i], i));
        expect_notice(cno, evds[i]);
        expect_software_event(evds[i], i);
    }
    expect_no_notice(cno);
}

/* The wait's own poll may find the receive before the device's notification is read. */
TEST(wakes_for_a_solicited_send_that_comes_just_before_the_wait) {
    struct end *a, *b;
    DAT_EP_ATTR attributes = usual_attributes();
    attributes.recv_completion_flags = DAT_COMPLETION_SOLICITED_WAIT_FLAG;
    open_pair_with(&a, &b, attributes);
    DAT_CNO_HANDLE cno = new_cno(b->node, NO_AGENT);
    OK(dat_evd_modify_cno(b->receives, cno));
    for (int id = 0; id < 300; id++) {
        OK(post_receive(b, first(b, 8), id));
        OK(post_send(a, first(a, 8), id, DAT_COMPLETION_SOLICITED_WAIT_FLAG));
        expect_notice(cno, b->receives);
        expect_done(b->receives, id);
        expect_done(a->requests, id);
    }
}

TEST(wakes_for_transfers_and_connection_events) {
    struct end *a, *b;
    open_pair(&a, &b);
    DAT_CNO_HANDLE cno = new_cno(b->node, NO_AGENT);
    OK(dat_evd_modify_cno(b->receives, cno));
    OK(dat_evd_modify_cno(b->connection, cno));
    for (int id = 0; id < 3; id++) {
        OK(post_receive(b, first(b, 8), id));
        struct waiter *waiter = start_waiter(cno);
        OK(post_send(a, first(a, 8), id, NO_FLAGS));
        OK(join_waiter(waiter));
        CHECK(waiter->notifier == b->receives);
        DAT_EVENT event;
        OK(dat_evd_dequeue(b->receives, &event));
        expect_empty(b->receives);
    }
    OK(dat_ep_disconnect(a->ep, DAT_CLOSE_GRACEFUL_FLAG));
    expect_notice(cno, b->connection);
}

TEST(hears_nothing_from_a_disabled_detached_or_waited_dispatcher) {
    struct node *node = open_node();
    DAT_CNO_HANDLE cno = new_cno(node, NO_AGENT);
    DAT_EVD_HANDLE evd = evd_under(node, cno);
    evd_under(node, cno);

    OK(dat_evd_disable(evd));
    OK(post_software_event(evd, 1));
    expect_no_notice(cno);
    expect_software_event(evd, 1);
    OK(dat_evd_enable(evd));

    struct waiter *waiter = start_waiter(evd);
    OK(post_software_event(evd, 2));
    OK(join_waiter(waiter));
    expect_no_notice(cno);

    OK(dat_evd_modify_cno(evd, DAT_HANDLE_NULL));
    OK(post_software_event(evd, 3));
    expect_no_notice(cno);
}

struct agent_record {
    atomic_int calls;
    DAT_EVD_HANDLE evd;
};

static void record_call(DAT_PVOID instance, DAT_EVD_HANDLE evd) {
    struct agent_record *record = instance;
    record->evd = evd;
    record->calls++;
}

TEST(calls_its_agent_once_for_each_arming) {
    static struct agent_record record;
    DAT_OS_WAIT_PROXY_AGENT agent = {&record, record_call};
    struct end *a, *b;
    open_pair(&a, &b);
    DAT_CNO_HANDLE cno = new_cno(b->node, agent);
    DAT_CNO_PARAM parameters;
    OK(dat_cno_query(cno, DAT_CNO_FIELD_ALL, &parameters));
    CHECK(parameters.ia_handle == b->node->ia && CNO_AGENT(parameters).instance_data == &record);
    OK(dat_evd_modify_cno(b->receives, cno));
    for (int id = 1; id <= 2; id++) {
        OK(post_receive(b, first(b, 8), id));
        OK(post_send(a, first(a, 8), id, NO_FLAGS));
        EVENTUALLY(record.calls == id);
        CHECK(record.evd == b->receives);
        expect_done(b->receives, id);
        expect_empty(b->receives);
        OK(dat_cno_modify_agent(cno, id == 1 ? agent : NO_AGENT));
    }
}

static void dequeue_at_once(DAT_PVOID instance, DAT_EVD_HANDLE evd) {
    DAT_EVENT event;
    if (!evd) return;
    OK(dat_evd_dequeue(evd, &event));
    record_call(instance, evd);
}

TEST(its_agent_may_call_the_library) {
    static struct agent_record record;
    struct node *node = open_node();
    DAT_EVD_HANDLE evd = evd_under(node, new_cno(node, (DAT_OS_WAIT_PROXY_AGENT){&record, dequeue_at_once}));
    OK(post_software_event(evd, 1));
    EVENTUALLY(record.calls == 1);
    expect_empty(evd);
}

TEST(is_held_by_its_dispatchers) {
    struct node *node = open_node();
    DAT_CNO_HANDLE cno = new_cno(node, NO_AGENT);
    DAT_EVD_HANDLE evd = evd_under(node, cno);
    DAT_EVD_PARAM parameters;
    OK(dat_evd_query(evd, DAT_EVD_FIELD_ALL, &parameters));
    CHECK(parameters.cno_handle == cno);
    RETURNS(dat_cno_free(cno), DAT_INVALID_STATE);
    OK(dat_evd_free(evd));
    OK(dat_cno_free(cno));
}

TEST(freeing_its_last_dispatcher_releases_a_waiter) {
    struct node *node = open_node();
    DAT_CNO_HANDLE cno = new_cno(node, NO_AGENT);
    DAT_EVD_HANDLE evd = evd_under(node, cno);
    struct waiter *waiter = start_waiter(cno);
    OK(dat_evd_free(evd));
    join_waiter(waiter);
    CHECK(waiter->notifier == DAT_HANDLE_NULL);
}

TEST(abrupt_close_releases_every_waiter) {
    struct node *node = open_node();
    DAT_CNO_HANDLE cno = new_cno(node, NO_AGENT);
    evd_under(node, cno);
    struct waiter *waiters[] = {start_waiter(cno), start_waiter(cno)};
    close_node(node, DAT_CLOSE_ABRUPT_FLAG);
    for (size_t i = 0; i < COUNT_OF(waiters); i++) {
        DAT_RETURN status = join_waiter(waiters[i]);
        CHECK(status == DAT_SUCCESS || IS(status, DAT_ABORT));
        CHECK(waiters[i]->notifier == DAT_HANDLE_NULL);
    }
}

#ifndef DAT1
TEST(has_a_descriptor_to_poll) {
    struct end *a, *b;
    open_pair(&a, &b);
    struct pollfd watched = {.events = POLLIN};
    DAT_CNO_HANDLE cno;
    DAT_CNO_PARAM parameters;
    OK(dat_cno_fd_create(b->node->ia, &watched.fd, &cno));
    OK(dat_cno_query(cno, DAT_CNO_FIELD_ALL, &parameters));
    CHECK(parameters.proxy_type == DAT_PROXY_TYPE_FD && parameters.proxy.fd == watched.fd);
    OK(dat_evd_modify_cno(b->receives, cno));
    for (int id = 0; id < 3; id++) {
        DAT_EVD_HANDLE notifier;
        OK(post_receive(b, first(b, 8), id));
        CHECK_EQ(poll(&watched, 1, QUIET / MS), 0);
        OK(post_send(a, first(a, 8), id, NO_FLAGS));
        CHECK_EQ(poll(&watched, 1, options.patience / MS), 1);
        OK(dat_cno_trigger(cno, &notifier));
        CHECK(notifier == b->receives);
        CHECK_EQ(poll_event(notifier).event_data.dto_completion_event_data.user_cookie.as_64, id);
        expect_empty(notifier);
    }
    OK(dat_evd_modify_cno(b->receives, DAT_HANDLE_NULL));
    OK(dat_cno_free(cno));
    CHECK(fcntl(watched.fd, F_GETFD) < 0);
}
#endif
