/* Service points and the requests that arrive at them. */
#include "transfer.h"

static struct end *a, *b;

static void set_up(void) {
    a = new_end(open_node());
    b = new_end(open_node());
}

TEST(public_point_reports_its_parameters) {
    struct node *node = open_node();
    struct listener *listener = new_listener(node);
    DAT_PSP_PARAM parameters;
    OK(dat_psp_query(listener->psp, DAT_PSP_FIELD_ALL, &parameters));
    CHECK(parameters.ia_handle == node->ia && parameters.evd_handle == listener->evd);
    CHECK(parameters.conn_qual == listener->at.qualifier && parameters.psp_flags == DAT_PSP_CONSUMER_FLAG);
}

TEST(a_qualifier_has_one_listener) {
    struct node *node = open_node(), *other = open_node();
    struct listener *listener = new_listener(node);
    DAT_EVD_HANDLE evd = new_evd(other, 4, DAT_EVD_CR_FLAG);
    DAT_CONN_QUAL taken = listener->at.qualifier;
    DAT_PSP_HANDLE psp;
    RETURNS(dat_psp_create(node->ia, taken, listener->evd, DAT_PSP_CONSUMER_FLAG, &psp), DAT_CONN_QUAL_IN_USE);
    if (is_ucm(node)) { /* Each adapter has its own. */
        OK(dat_psp_create(other->ia, taken, evd, DAT_PSP_CONSUMER_FLAG, &psp));
        OK(dat_psp_free(psp));
    } else {
        RETURNS(dat_psp_create(other->ia, taken, evd, DAT_PSP_CONSUMER_FLAG, &psp), DAT_CONN_QUAL_IN_USE);
    }
    CHECK(new_listener(other)->at.qualifier != taken);
    OK(dat_psp_free(listener->psp));
    OK(dat_psp_create(other->ia, taken, evd, DAT_PSP_CONSUMER_FLAG, &psp));
}

TEST(connections_outlive_their_listener) {
    set_up();
    struct listener *listener = new_listener(b->node);
    OK(dial(a, listener->at));
    answer(listener->evd, a, b);
    OK(dat_psp_free(listener->psp));
    exchange(a, b);

    struct end *late = new_end(a->node);
    OK(dial(late, listener->at));
    expect_connection(late, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    OK(dat_ep_reset(late->ep));
    OK(dat_psp_create(b->node->ia, listener->at.qualifier, listener->evd, DAT_PSP_CONSUMER_FLAG, &listener->psp));
    OK(dial(late, listener->at));
    answer(listener->evd, late, new_end(b->node));
    exchange(b, a);
}

TEST(a_request_outlives_its_listener) {
    set_up();
    struct listener *listener = new_listener(b->node);
    OK(dial(a, listener->at));
    DAT_CR_HANDLE cr = expect_request(listener->evd).cr_handle;
    OK(dat_psp_free(listener->psp));
    accept_request(cr, a, b);
    exchange(a, b);
}

TEST(a_full_dispatcher_rejects_further_requests) {
    enum { EXTRA = 4 };
    set_up();
    struct listener *listener = new_listener_on(b->node, new_evd(b->node, 2, DAT_EVD_CR_FLAG), DAT_PSP_CONSUMER_FLAG);
    DAT_EVD_PARAM parameters;
    OK(dat_evd_query(listener->evd, DAT_EVD_FIELD_ALL, &parameters));
    DAT_EVD_HANDLE outcomes = new_evd(a->node, parameters.evd_qlen + EXTRA, DAT_EVD_CONNECTION_FLAG);
    a->connection = outcomes;
    for (int i = 0; i < parameters.evd_qlen + EXTRA; i++) {
        OK(create_endpoint(a, NULL));
        OK(dial(a, listener->at));
    }
    for (int i = 0; i < EXTRA; i++) expect_event(outcomes, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    for (int i = 0; i < parameters.evd_qlen; i++) {
        OK(cr_reject(expect_request(listener->evd).cr_handle));
        expect_event(outcomes, DAT_CONNECTION_EVENT_PEER_REJECTED);
    }
    expect_nothing(listener->evd);
    expect_empty(outcomes);
    CHECK(lines_logged("") == 1 && lines_logged("EVD is full, at its length of 2") == 1);
}

static DAT_RSP_HANDLE reserve(struct destination at, DAT_EVD_HANDLE evd) {
    DAT_RSP_HANDLE rsp;
    OK(dat_rsp_create(b->node->ia, at.qualifier, b->ep, evd, &rsp));
    CHECK_EQ(state_of(b), DAT_EP_STATE_RESERVED);
    return rsp;
}

TEST(reserved_point_holds_its_endpoint) {
    set_up();
    struct destination at = vacant_destination(b->node);
    DAT_EVD_HANDLE evd = new_evd(b->node, 4, DAT_EVD_CR_FLAG);
    DAT_RSP_HANDLE rsp = reserve(at, evd), second;
    DAT_RSP_PARAM parameters;
    OK(dat_rsp_query(rsp, DAT_RSP_FIELD_ALL, &parameters));
    CHECK(parameters.ia_handle == b->node->ia && parameters.conn_qual == at.qualifier);
    CHECK(parameters.evd_handle == evd && parameters.ep_handle == b->ep);
    RETURNS(dat_ep_free(b->ep), DAT_INVALID_STATE);
    RETURNS(dial(b, at), DAT_INVALID_STATE);
    RETURNS(dat_rsp_create(b->node->ia, vacant_destination(b->node).qualifier, b->ep, evd, &second), DAT_INVALID_STATE);
    RETURNS(dat_rsp_create(b->node->ia, at.qualifier, new_end(b->node)->ep, evd, &second), DAT_CONN_QUAL_IN_USE);
    OK(dat_rsp_free(rsp));
    CHECK_EQ(state_of(b), DAT_EP_STATE_UNCONNECTED);
}

TEST(reserved_point_serves_one_request) {
    set_up();
    struct destination at = vacant_destination(b->node);
    DAT_EVD_HANDLE evd = new_evd(b->node, 4, DAT_EVD_CR_FLAG);
    DAT_RSP_HANDLE rsp = reserve(at, evd);
    OK(dial(a, at));
    DAT_CR_HANDLE cr = expect_request(evd).cr_handle;
    DAT_CR_PARAM parameters;
    OK(dat_cr_query(cr, DAT_CR_FIELD_ALL, &parameters));
    CHECK(parameters.local_ep_handle == b->ep);
    CHECK_EQ(state_of(b), DAT_EP_STATE_PASSIVE_CONNECTION_PENDING);
    RETURNS(dat_ep_free(b->ep), DAT_INVALID_STATE);

    struct end *second = new_end(a->node);
    OK(dial(second, at));
    expect_connection(second, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    OK(dat_cr_accept(cr, DAT_HANDLE_NULL, 0, NULL));
    expect_connection(a, DAT_CONNECTION_EVENT_ESTABLISHED);
    expect_connection(b, DAT_CONNECTION_EVENT_ESTABLISHED);
    /* dapltest frees the point after its request. */
    OK(dat_rsp_free(rsp));
    exchange(a, b);
}

TEST(rejecting_releases_the_reserved_endpoint) {
    set_up();
    struct destination at = vacant_destination(b->node);
    DAT_EVD_HANDLE evd = new_evd(b->node, 4, DAT_EVD_CR_FLAG);
    reserve(at, evd);
    OK(dial(a, at));
    OK(cr_reject(expect_request(evd).cr_handle));
    expect_connection(a, DAT_CONNECTION_EVENT_PEER_REJECTED);
    CHECK_EQ(state_of(b), DAT_EP_STATE_UNCONNECTED);
    free_end(b);
}

/* Dials a listener whose provider makes the endpoints, and gives B the one that comes with the request. */
static DAT_CR_HANDLE request_with_endpoint(void) {
    a = new_end(open_node());
    b = new_bare_end(open_node());
    struct listener *listener = new_listener_on(b->node, new_evd(b->node, 4, DAT_EVD_CR_FLAG), DAT_PSP_PROVIDER_FLAG);
    OK(dial(a, listener->at));
    DAT_CR_HANDLE cr = expect_request(listener->evd).cr_handle;
    DAT_CR_PARAM request;
    OK(dat_cr_query(cr, DAT_CR_FIELD_ALL, &request));
    b->ep = request.local_ep_handle;
    DAT_EP_PARAM parameters = parameters_of(b);
    CHECK(parameters.pz_handle == DAT_HANDLE_NULL && parameters.connect_evd_handle == DAT_HANDLE_NULL);
    CHECK(parameters.ep_state == DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING ||
          parameters.ep_state == DAT_EP_STATE_UNCONFIGURED_TENTATIVE);
    RETURNS(dat_ep_free(b->ep), DAT_INVALID_STATE);
    return cr;
}

TEST(provider_makes_the_endpoint_when_asked) {
    DAT_CR_HANDLE cr = request_with_endpoint();
    DAT_EP_PARAM wanted = {.pz_handle = b->node->pz,
                           .recv_evd_handle = b->receives,
                           .request_evd_handle = b->requests,
                           .connect_evd_handle = b->connection};
    OK(dat_ep_modify(b->ep,
                     DAT_EP_FIELD_PZ_HANDLE | DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_REQUEST_EVD_HANDLE |
                         DAT_EP_FIELD_CONNECT_EVD_HANDLE,
                     &wanted));
    OK(dat_cr_accept(cr, DAT_HANDLE_NULL, 0, NULL));
    expect_connection(a, DAT_CONNECTION_EVENT_ESTABLISHED);
    expect_connection(b, DAT_CONNECTION_EVENT_ESTABLISHED);
    exchange(a, b);
    exchange(b, a);
    free_end(b);
}

TEST(provider_takes_its_endpoint_back_on_a_reject) {
    OK(cr_reject(request_with_endpoint()));
    expect_connection(a, DAT_CONNECTION_EVENT_PEER_REJECTED);
    RETURNS(dat_ep_free(b->ep), DAT_INVALID_HANDLE);
}

TEST(hands_a_request_to_another_listener) {
    unsigned char data[8];
    DAT_CR_PARAM parameters;
    set_up();
    struct listener *front = new_listener(b->node), *back = new_listener(b->node);
    fill(data, sizeof data, 1);
    OK(dial_with(a, front->at, options.patience, sizeof data, data));
    DAT_CR_HANDLE original = expect_request(front->evd).cr_handle;
    RETURNS(dat_cr_handoff(original, vacant_destination(b->node).qualifier), DAT_INVALID_PARAMETER);
    OK(dat_cr_handoff(original, back->at.qualifier));
    RETURNS(dat_cr_query(original, DAT_CR_FIELD_ALL, &parameters), DAT_INVALID_HANDLE);

    DAT_CR_ARRIVAL_EVENT_DATA request = expect_request(back->evd);
    CHECK(request.sp_handle.psp_handle == back->psp && request.conn_qual == back->at.qualifier);
    OK(dat_cr_query(request.cr_handle, DAT_CR_FIELD_ALL, &parameters));
    CHECK(holds(parameters.private_data, sizeof data, 1));
    accept_request(request.cr_handle, a, b);
    exchange(a, b);
}

#ifndef DAT1
TEST(common_point_listens_on_an_address_and_port) {
    set_up();
    struct destination at = vacant_port(b->node);
    DAT_IA_ADDRESS_PTR address = (DAT_IA_ADDRESS_PTR)&at.address;
    DAT_COMM comm = {at.address.ss_family, SOCK_STREAM, IPPROTO_TCP},
             datagrams = {comm.domain, SOCK_DGRAM, IPPROTO_UDP};
    DAT_EVD_HANDLE evd = new_evd(b->node, 4, DAT_EVD_CR_FLAG);
    DAT_CSP_HANDLE csp, second;
    DAT_CSP_PARAM parameters;
    CHECK(dat_csp_create(b->node->ia, &datagrams, address, evd, &csp) != DAT_SUCCESS);
    OK(dat_csp_create(b->node->ia, &comm, address, evd, &csp));
    DAT_RETURN status = dat_csp_create(b->node->ia, &comm, address, evd, &second);
    CHECK(IS(status, DAT_PORT_IN_USE) || IS(status, DAT_CONN_QUAL_IN_USE));
    OK(dat_csp_query(csp, DAT_CSP_FIELD_ALL, &parameters));
    CHECK(parameters.ia_handle == b->node->ia && parameters.evd_handle == evd);
    CHECK(parameters.comm->type == SOCK_STREAM && same_host(parameters.address_ptr, address));

    OK(dat_ep_common_connect(a->ep, address, options.patience, 0, NULL));
    DAT_CR_ARRIVAL_EVENT_DATA request = expect_request(evd);
    CHECK(request.sp_handle.csp_handle == csp);
    accept_request(request.cr_handle, a, b);
    OK(dat_csp_free(csp));
    exchange(a, b);
}
#endif
