/* Ready-made DAT objects. Whatever a case leaves open is closed abruptly when it ends. */
#ifndef FIXTURE_H
#define FIXTURE_H

#include "check.h"

#define MEMORY_SIZE (64 * KIB) /* Of the region that each end has. */
#define DEPTH 32               /* Of each queue of an endpoint. */
#define SEGMENTS 4
#define ALL_RIGHTS (DAT_MEM_PRIV_ALL_FLAG)
#define LOCAL_RIGHTS (DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG)
#define NO_FLAGS DAT_COMPLETION_DEFAULT_FLAG
#define NO_AGENT ((DAT_OS_WAIT_PROXY_AGENT){NULL, NULL})

/* An open adapter and one protection zone. */
struct node {
    DAT_IA_HANDLE ia;
    DAT_EVD_HANDLE async;
    DAT_PZ_HANDLE pz;
    DAT_IA_ATTR limits;
    DAT_PROVIDER_ATTR provider;
    struct sockaddr_storage address;
};

struct region {
    DAT_LMR_HANDLE lmr;
    DAT_LMR_CONTEXT local_key;
    DAT_RMR_CONTEXT remote_key;
    unsigned char *bytes;
    size_t size;
};

/* An endpoint with its own event dispatchers and zeroed memory. */
struct end {
    struct node *node;
    DAT_EP_HANDLE ep;
    DAT_EVD_HANDLE connection, receives, requests;
    struct region *memory;
};

/* Where to connect to. It holds no pointer, so it can be sent to another process. */
struct destination {
    struct sockaddr_storage address;
    DAT_CONN_QUAL qualifier;
};

struct listener {
    DAT_PSP_HANDLE psp;
    DAT_EVD_HANDLE evd;
    struct destination at;
};

struct node *open_node(void);
void close_node(struct node *node, DAT_CLOSE_FLAGS how);

/* A named attribute of the adapter or its provider, or "". */
const char *attribute(const struct node *node, const char *name);
bool advertises(const struct node *node, const char *name);
bool runs_on(const struct node *node, const char *transport);
bool is_software(const struct node *node);
/* How it connects. The software transports follow the conventions of cma. */
bool is_cma(const struct node *node);
bool is_ucm(const struct node *node);
/* The kernel's software drivers, which have gaps that the cases name where they meet them. */
bool is_soft_roce(const struct node *node);
bool is_soft_iwarp(const struct node *node);
/* An iWARP device breaks the connection when a send finds no receive. The others hold the send. */
bool holds_early_sends(const struct node *node);
/* Whether a send or write completes only once the peer has taken it. */
bool acknowledges_transfers(const struct node *node);

DAT_EVD_HANDLE new_evd(struct node *node, DAT_COUNT length, DAT_EVD_FLAGS flags);
struct region *new_region(struct node *node, size_t size, DAT_MEM_PRIV_FLAGS rights);
struct region *new_region_in(struct node *node, DAT_PZ_HANDLE pz, size_t size, DAT_MEM_PRIV_FLAGS rights);
/* Fills in the handle and keys of a region whose bytes and size are set. */
DAT_RETURN register_region(struct node *node, DAT_PZ_HANDLE pz, struct region *region, DAT_MEM_PRIV_FLAGS rights);

/* SEGMENTS, or 3 on an adapter that has no more. */
DAT_COUNT usual_segments(const struct node *node);
DAT_EP_ATTR usual_attributes(void);
/* An end with no endpoint yet, for a case that makes it in some other way. */
struct end *new_bare_end(struct node *node);
DAT_RETURN create_endpoint(struct end *end, DAT_EP_ATTR *attributes);
struct end *new_end_with(struct node *node, DAT_EP_ATTR attributes);
struct end *new_end(struct node *node);
void free_end(struct end *end);
DAT_EP_STATE state_of(const struct end *end);
DAT_EP_PARAM parameters_of(const struct end *end);

/* Leaves the case out on an adapter that has none. */
DAT_SRQ_HANDLE new_srq(struct node *node, DAT_COUNT depth);
struct end *new_srq_end(struct node *node, DAT_SRQ_HANDLE srq);

struct listener *new_listener_on(struct node *node, DAT_EVD_HANDLE evd, DAT_PSP_FLAGS flags);
struct listener *new_listener(struct node *node);
/* An address and qualifier of the node on which nothing listens. */
struct destination vacant_destination(struct node *node);
/* The same as an IP address, which has the qualifier as its port. */
struct destination vacant_port(struct node *node);
in_port_t *port_of(struct sockaddr_storage *address);
bool same_host(const void *left, const void *right);

DAT_RETURN dial_with(struct end *end, struct destination to, DAT_TIMEOUT timeout, DAT_COUNT size, void *data);
DAT_RETURN dial(struct end *end, struct destination to);
/* Accepts the request, and waits for both ends to be connected. */
void accept_request(DAT_CR_HANDLE cr, struct end *active, struct end *passive);
/* The same for the next request on a dispatcher. */
void answer(DAT_EVD_HANDLE requests, struct end *active, struct end *passive);
void connect_ends(struct end *active, struct end *passive);
/* Two connected ends, each on an adapter of its own. A is the active one. */
void open_pair(struct end **a, struct end **b);
void open_pair_with(struct end **a, struct end **b, DAT_EP_ATTR attributes);

#ifndef INSIDE_HARNESS
#define accept_request(...) TRACED(accept_request(__VA_ARGS__))
#define answer(...) TRACED(answer(__VA_ARGS__))
#define connect_ends(...) TRACED(connect_ends(__VA_ARGS__))
#define open_pair(...) TRACED(open_pair(__VA_ARGS__))
#endif

#endif
