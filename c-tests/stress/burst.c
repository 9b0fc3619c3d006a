/* One process makes 500 connections to another at once, and each carries a message. */
#include "process.h"

#define CONNECTIONS COUNT_OR(500)

/* Endpoints that share their dispatchers and memory. */
static struct end *new_ends(void) {
    struct end *ends = allocate(CONNECTIONS * sizeof *ends), *model = new_bare_end(open_node());
    for (int i = 0; i < CONNECTIONS; i++) {
        ends[i] = *model;
        OK(create_endpoint(&ends[i], NULL));
    }
    return ends;
}

static void dial_and_send(struct peer server) {
    struct end *ends = new_ends();
    struct destination to;
    hear(server, &to, sizeof to);
    for (int i = 0; i < CONNECTIONS; i++) OK(dial(&ends[i], to));
    for (int i = 0; i < CONNECTIONS; i++) expect_event(ends->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    for (int i = 0; i < CONNECTIONS; i++) OK(post_send(&ends[i], first(ends, 8), 0, NO_FLAGS));
    for (int i = 0; i < CONNECTIONS; i++) expect_done(ends->requests, 0);
    meet(server);
}

TEST(every_connection_succeeds) {
    struct peer client = start_peer(dial_and_send);
    struct end *ends = new_ends();
    DAT_EVD_HANDLE requests = new_evd(ends->node, CONNECTIONS, DAT_EVD_CR_FLAG);
    tell(client, &new_listener_on(ends->node, requests, DAT_PSP_CONSUMER_FLAG)->at, sizeof(struct destination));
    for (int i = 0; i < CONNECTIONS; i++) {
        OK(post_receive(&ends[i], first(ends, 8), 0));
        OK(dat_cr_accept(expect_request(requests).cr_handle, ends[i].ep, 0, NULL));
    }
    for (int i = 0; i < CONNECTIONS; i++) expect_event(ends->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    for (int i = 0; i < CONNECTIONS; i++) expect_done(ends->receives, 0);
    meet(client);
    join_peer(client);
}
