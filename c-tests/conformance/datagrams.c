/* UD endpoints. An adapter that does not advertise them must refuse them, and each case checks that. */
#include "process.h"

#ifndef DAT1

#define GRH 40
#define ASKED "who is there?"
#define ANSWERED "it is us"

static size_t mtu_of(const struct node *node) {
    return strtoul(attribute(node, "DAT_IB_TRANSPORT_MTU"), NULL, 10);
}

static DAT_EP_ATTR ud_attributes(const struct node *node) {
    DAT_EP_ATTR attributes = usual_attributes();
    attributes.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD;
    attributes.max_message_size = mtu_of(node);
    return attributes;
}

static struct end *new_ud_end(struct node *node) {
    struct end *end = new_bare_end(node);
    DAT_EP_ATTR attributes = ud_attributes(node);
    if (!advertises(node, DAT_IB_ATTR_UD)) {
        CHECK(!is_software(node) && is_cma(node));
        RETURNS(create_endpoint(end, &attributes), DAT_MODEL_NOT_SUPPORTED);
        pass();
    }
    OK(create_endpoint(end, &attributes));
    return end;
}

static DAT_IB_EXTENSION_EVENT_DATA extension_of(const DAT_EVENT *event) {
    DAT_IB_EXTENSION_EVENT_DATA data;
    memcpy(&data, event->event_extension_data, sizeof data);
    return data;
}

static DAT_CR_HANDLE expect_ud_request(const struct listener *listener) {
    DAT_EVENT event = expect_event(listener->evd, (DAT_EVENT_NUMBER)DAT_IB_UD_CONNECTION_REQUEST_EVENT);
    CHECK_EQ(extension_of(&event).type, DAT_IB_UD_CONNECT_REQUEST);
    return event.event_data.cr_arrival_event_data.cr_handle;
}

static DAT_IB_EXTENSION_EVENT_DATA expect_handshake(struct end *end, int number, DAT_IB_EXT_TYPE type,
                                                    const char *private_data) {
    DAT_EVENT event = expect_event(end->connection, (DAT_EVENT_NUMBER)number);
    DAT_CONNECTION_EVENT_DATA data = event.event_data.connect_event_data;
    CHECK(data.ep_handle == end->ep);
    CHECK_EQ(data.private_data_size, strlen(private_data));
    CHECK(!*private_data || !memcmp(data.private_data, private_data, data.private_data_size));
    CHECK_EQ(extension_of(&event).type, type);
    return extension_of(&event);
}

struct handshake {
    DAT_IB_EXTENSION_EVENT_DATA active, passive;
};

static struct handshake resolve(struct end *active, struct end *passive) {
    struct listener *listener = new_listener(passive->node);
    OK(dial_with(active, listener->at, 1, strlen(ASKED), ASKED)); /* The timeout is ignored. */
    OK(dat_cr_accept(expect_ud_request(listener), passive->ep, strlen(ANSWERED), ANSWERED));
    struct handshake made;
    made.active = expect_handshake(active, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED, DAT_IB_UD_REMOTE_AH, ANSWERED);
    made.passive =
        expect_handshake(passive, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED, DAT_IB_UD_PASSIVE_REMOTE_AH, ASKED);
    OK(dat_psp_free(listener->psp));
    return made;
}

static struct handshake open_ud_pair(struct end **a, struct end **b) {
    *a = new_ud_end(open_node());
    *b = new_ud_end(open_node());
    return resolve(*a, *b);
}

static DAT_RETURN send_to(struct end *end, DAT_IB_ADDR_HANDLE to, size_t size, uint64_t id,
                          DAT_COMPLETION_FLAGS flags) {
    DAT_LMR_TRIPLET from = first(end, size);
    return dat_ib_post_send_ud(end->ep, 1, &from, &to, cookie(id), flags);
}

static completion expect_datagram_event(DAT_EVD_HANDLE evd, uint64_t id, int operation, DAT_IB_EXT_TYPE type) {
    DAT_EVENT event = expect_event(evd, (DAT_EVENT_NUMBER)DAT_IB_DTO_EVENT);
    completion done = event.event_data.dto_completion_event_data;
    CHECK_EQ(done.user_cookie.as_64, id);
    CHECK_EQ(done.operation, operation);
    CHECK_EQ(extension_of(&event).type, type);
    CHECK_EQ(extension_of(&event).status, done.status == DAT_DTO_SUCCESS ? DAT_OP_SUCCESS : DAT_IB_OP_ERR);
    return done;
}

static void expect_sent(struct end *end, uint64_t id) {
    CHECK_EQ(expect_datagram_event(end->requests, id, DAT_IB_DTO_SEND_UD, DAT_IB_UD_SEND).status, DAT_DTO_SUCCESS);
}

static completion expect_received(struct end *end, uint64_t id) {
    return expect_datagram_event(end->receives, id, DAT_IB_DTO_RECV_UD, DAT_IB_UD_RECV);
}

static void pass_datagram(struct end *from, DAT_IB_ADDR_HANDLE address, struct end *to, size_t size) {
    unsigned char *buffer = to->memory->bytes + MEMORY_SIZE / 2;
    memset(buffer, 0, GRH + size + 8);
    fill(from->memory->bytes, size, size);
    OK(post_receive(to, local(to->memory, MEMORY_SIZE / 2, GRH + size), 1));
    OK(send_to(from, address, size, 2, NO_FLAGS));
    expect_sent(from, 2);
    completion received = expect_received(to, 1);
    CHECK_EQ(received.status, DAT_DTO_SUCCESS);
    CHECK_EQ(received.transfered_length, GRH + size);
    CHECK(holds(buffer + GRH, size, size) && is_zero(buffer + GRH + size, 8));
}

TEST(every_size_arrives_behind_40_bytes_both_ways) {
    struct end *a, *b;
    struct handshake made = open_ud_pair(&a, &b);
    for (size_t size = 0; size <= mtu_of(a->node); size = size < 4 ? size + 1 : size % 2 ? size + 1 : 2 * size - 1) {
        context("%zu bytes", size);
        pass_datagram(a, made.active.remote_ah, b, size);
        pass_datagram(b, made.passive.remote_ah, a, size);
    }
    CHECK(same_host(&made.active.remote_ah.ia_addr, &b->node->address));
    CHECK(same_host(&made.passive.remote_ah.ia_addr, &a->node->address));
    CHECK_SILENT();
}

TEST(segments_are_gathered_and_scattered) {
    struct end *a, *b;
    struct handshake made = open_ud_pair(&a, &b);
    fill(a->memory->bytes, 300, 5);
    DAT_LMR_TRIPLET from[] = {local(a->memory, 0, 100), local(a->memory, 900, 0), local(a->memory, 100, 200)};
    DAT_LMR_TRIPLET into[] = {local(b->memory, 2000, GRH), local(b->memory, 0, 7), local(b->memory, 7, 500)};
    OK(dat_ep_post_recv(b->ep, 3, into, cookie(1), NO_FLAGS));
    OK(dat_ib_post_send_ud(a->ep, 3, from, &made.active.remote_ah, cookie(2), NO_FLAGS));
    CHECK_EQ(expect_received(b, 1).transfered_length, GRH + 300);
    CHECK(holds(b->memory->bytes, 300, 5));
}

TEST(more_than_the_mtu_is_refused_at_the_post) {
    struct end *a, *b;
    struct handshake made = open_ud_pair(&a, &b);
    RETURNS(send_to(a, made.active.remote_ah, mtu_of(a->node) + 1, 1, NO_FLAGS), DAT_LENGTH_ERROR);
    CHECK_EQ(lines_logged("MTU"), 1);
    pass_datagram(a, made.active.remote_ah, b, 8);
    DAT_EP_ATTR attributes = ud_attributes(a->node);
    attributes.max_message_size++;
    RETURNS(create_endpoint(new_bare_end(a->node), &attributes), DAT_INVALID_PARAMETER);
}

TEST(one_that_finds_no_receive_is_lost_and_holds_nothing_up) {
    struct end *a, *b;
    struct handshake made = open_ud_pair(&a, &b);
    for (int i = 0; i < 10 * DEPTH; i++) {
        DAT_RETURN status;
        EVENTUALLY(!IS(status = send_to(a, made.active.remote_ah, 1000, 1, DAT_COMPLETION_SUPPRESS_FLAG),
                       DAT_INSUFFICIENT_RESOURCES));
        OK(status);
    }
    /* Another endpoint's receive shows when they have all come. */
    struct end *witness = new_ud_end(b->node);
    DAT_IB_ADDR_HANDLE behind_them = made.active.remote_ah;
    behind_them.qpn = resolve(a, witness).active.remote_ah.qpn;
    pass_datagram(a, behind_them, witness, 8);
    expect_nothing(b->receives);
    pass_datagram(a, made.active.remote_ah, b, 9);
}

TEST(a_receive_needs_room_for_the_40_bytes) {
    struct end *a, *b;
    struct handshake made = open_ud_pair(&a, &b);
    OK(post_receive(b, first(b, GRH + 99), 1));
    OK(send_to(a, made.active.remote_ah, 100, 2, NO_FLAGS));
    expect_sent(a, 2);
    if (is_soft_roce(b->node))
        expect_nothing(b->receives); /* It drops the datagram. */
    else
        CHECK_EQ(expect_received(b, 1).status, DAT_DTO_ERR_LOCAL_LENGTH);
    CHECK(is_zero(b->memory->bytes + GRH + 99, 8));
}

TEST(a_receive_whose_memory_is_freed_fails_without_a_message) {
    struct end *a, *b;
    struct handshake made = open_ud_pair(&a, &b);
    OK(post_receive(b, first(b, 100), 1));
    OK(dat_lmr_free(b->memory->lmr));
    OK(send_to(a, made.active.remote_ah, 8, 2, NO_FLAGS));
    CHECK(expect_received(b, 1).status != DAT_DTO_SUCCESS);
    expect_nothing(b->receives);
    CHECK_SILENT();
}

TEST(one_endpoint_has_many_peers_and_stays_unconnected) {
    struct end *hub = new_ud_end(open_node()), *peers[3];
    DAT_IB_ADDR_HANDLE there[3], back[3];
    for (int i = 0; i < 3; i++) {
        peers[i] = new_ud_end(i ? open_node() : hub->node);
        struct handshake made = i % 2 ? resolve(hub, peers[i]) : resolve(peers[i], hub);
        there[i] = (i % 2 ? made.active : made.passive).remote_ah;
        back[i] = (i % 2 ? made.passive : made.active).remote_ah;
    }
    OK(dat_ep_disconnect(hub->ep, DAT_CLOSE_ABRUPT_FLAG));
    CHECK_EQ(state_of(hub), DAT_EP_STATE_UNCONNECTED);
    CHECK_EQ(parameters_of(hub).ep_attr.service_type, DAT_IB_SERVICE_TYPE_UD);
    for (int i = 0; i < 3; i++) {
        pass_datagram(hub, there[i], peers[i], 100 + i);
        pass_datagram(peers[i], back[i], hub, 200 + i);
    }
    expect_nothing(hub->connection);
}

TEST(a_rejection_and_a_missing_listener_are_reported) {
    struct end *a = new_ud_end(open_node()), *b = new_ud_end(open_node());
    struct listener *listener = new_listener(b->node);
    OK(dial(a, listener->at));
    OK(dat_cr_reject(expect_ud_request(listener), strlen(ANSWERED), ANSWERED));
    expect_handshake(a, DAT_IB_UD_CONNECTION_REJECT_EVENT, DAT_IB_UD_CONNECT_REJECT, ANSWERED);
    OK(dial(a, vacant_destination(b->node)));
    expect_handshake(a, DAT_IB_UD_CONNECTION_REJECT_EVENT, DAT_IB_UD_CONNECT_REJECT, "");
    pass_datagram(a, resolve(a, b).active.remote_ah, b, 8);
}

TEST(an_accept_fails_once_the_caller_has_gone) {
    struct end *a = new_ud_end(open_node()), *b = new_ud_end(open_node());
    struct listener *listener = new_listener(b->node);
    OK(dial(a, listener->at));
    DAT_CR_HANDLE request = expect_ud_request(listener);
    OK(dat_ep_free(a->ep));
    OK(dat_cr_accept(request, b->ep, 0, NULL));
    expect_handshake(b, DAT_IB_UD_CONNECTION_ERROR_EVENT, DAT_IB_UD_CONNECT_ERROR, "");
    expect_nothing(a->connection);
}

TEST(the_two_services_do_not_mix) {
    struct end *a, *b;
    struct handshake made = open_ud_pair(&a, &b);
    struct end *reliable = new_end(a->node);
    RETURNS(post_send(a, first(a, 8), 1, NO_FLAGS), DAT_INVALID_HANDLE);
    RETURNS(post_write(a, first(a, 8), remote(b->memory, 0, 8), 1, NO_FLAGS), DAT_INVALID_HANDLE);
    RETURNS(send_to(reliable, made.active.remote_ah, 8, 1, NO_FLAGS), DAT_INVALID_HANDLE);
    struct listener *listener = new_listener(a->node);
    OK(dial(b, listener->at));
    RETURNS(dat_cr_accept(expect_ud_request(listener), reliable->ep, 0, NULL), DAT_INVALID_HANDLE);
    OK(dial(new_end(b->node), listener->at));
    RETURNS(dat_cr_accept(expect_request(listener->evd).cr_handle, a->ep, 0, NULL), DAT_INVALID_HANDLE);
    DAT_EP_ATTR attributes = ud_attributes(a->node);
    RETURNS(dat_ep_create_with_srq(a->node->ia, a->node->pz, a->receives, a->requests, a->connection,
                                   new_srq(a->node, 4), &attributes, &reliable->ep),
            DAT_MODEL_NOT_SUPPORTED);
}

TEST(a_handle_outlives_its_context_and_the_peers_handle) {
    struct end *a, *b;
    struct handshake made = open_ud_pair(&a, &b);
    OK(dat_ib_ud_cm_free(a->ep, made.active.context));
    OK(dat_ib_ud_ah_free(b->ep, &made.passive.remote_ah));
    OK(dat_ib_ud_cm_free(b->ep, made.passive.context));
    pass_datagram(a, made.active.remote_ah, b, 64);
    RETURNS(send_to(b, made.passive.remote_ah, 8, 1, NO_FLAGS), DAT_INVALID_PARAMETER);
    RETURNS(dat_ib_ud_ah_free(b->ep, &made.passive.remote_ah), DAT_INVALID_PARAMETER);
    RETURNS(dat_ib_ud_cm_free(a->ep, made.active.context), DAT_INVALID_PARAMETER);
    RETURNS(dat_ib_ud_ah_free(a->ep, NULL), DAT_INVALID_PARAMETER);
}

TEST(freed_handles_leave_no_descriptor) {
    struct end *a = new_ud_end(open_node()), *b = new_ud_end(open_node());
    int before = open_descriptors();
    for (int i = 0; i < 20; i++) {
        struct end *caller = new_ud_end(a->node);
        struct handshake made = resolve(caller, b);
        if (i % 2) OK(dat_ib_ud_ah_free(caller->ep, &made.active.remote_ah));
        OK(dat_ib_ud_ah_free(b->ep, &made.passive.remote_ah));
        free_end(caller);
    }
    EVENTUALLY(open_descriptors() <= before);
}

TEST(sends_to_a_peer_that_has_closed_still_complete) {
    struct end *a, *b;
    struct handshake made = open_ud_pair(&a, &b);
    close_node(b->node, DAT_CLOSE_ABRUPT_FLAG);
    for (int i = 0; i < 3 * DEPTH; i++) {
        OK(send_to(a, made.active.remote_ah, 512, i, NO_FLAGS));
        expect_sent(a, i);
    }
    expect_nothing(a->connection);
    CHECK_SILENT();
}

/* dtestx ends so. */
TEST(suppressed_sends_leave_although_their_endpoint_is_freed_at_once) {
    enum { BURST = 8 };
    struct end *b = new_ud_end(open_node());
    struct node *sender = open_node();
    for (int round = 0; round < 20; round++) {
        context("round %d", round);
        struct end *a = new_ud_end(sender);
        DAT_IB_ADDR_HANDLE to = resolve(a, b).active.remote_ah;
        for (int i = 0; i < BURST; i++) OK(post_receive(b, first(b, GRH + 8), i));
        for (int i = 0; i < BURST; i++) OK(send_to(a, to, 8, i, DAT_COMPLETION_SUPPRESS_FLAG));
        free_end(a);
        for (int i = 0; i < BURST; i++) CHECK_EQ(expect_received(b, i).status, DAT_DTO_SUCCESS);
    }
}

static void stopped_receiver(struct peer parent) {
    struct end *end = new_bare_end(open_node());
    DAT_EP_ATTR attributes = ud_attributes(end->node);
    struct listener *listener = new_listener(end->node);
    if (create_endpoint(end, &attributes) != DAT_SUCCESS) return;
    OK(post_receive(end, first(end, MEMORY_SIZE), 1));
    tell(parent, &listener->at, sizeof listener->at);
    OK(dat_cr_accept(expect_ud_request(listener), end->ep, 0, NULL));
    next_event(end->connection);
    meet(parent);
    CHECK_EQ(expect_received(end, 1).transfered_length, GRH + mtu_of(end->node));
    meet(parent);
}

TEST(sends_to_a_stopped_peer_still_complete) {
    struct peer peer = start_peer(stopped_receiver);
    struct end *end = new_ud_end(open_node());
    struct destination at;
    hear(peer, &at, sizeof at);
    OK(dial(end, at));
    DAT_IB_ADDR_HANDLE to =
        expect_handshake(end, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED, DAT_IB_UD_REMOTE_AH, "").remote_ah;
    meet(peer);
    stop_peer(peer);
    for (int i = 0; i < (is_software(end->node) ? 8000 : 100); i++) {
        OK(send_to(end, to, mtu_of(end->node), i, NO_FLAGS));
        expect_sent(end, i);
    }
    kill(peer.pid, SIGCONT);
    meet(peer);
    join_peer(peer);
}

#endif
