#include "link.h"

#include <netinet/in.h>
#include <string.h>
#include <sys/resource.h>

#define PATIENCE_US 60000000

DAT_IA_HANDLE ia;
DAT_EVD_HANDLE completions;
static DAT_PZ_HANDLE zone;
static DAT_EVD_HANDLE requests, connections;

static struct {
    struct sockaddr_in6 address;
    DAT_CONN_QUAL qualifier;
} own, peer;

void fail(const char *call, DAT_RETURN status) {
    const char *major = "", *minor = "";
    dat_strerror(status, &major, &minor);
    die("%s: %s %s (0x%x)", call, major, minor, status);
}

DAT_EVD_HANDLE new_dto_evd(void) {
    DAT_EVD_HANDLE evd;
    CHECK(dat_evd_create(ia, 4 * DEPTH, DAT_HANDLE_NULL, DAT_EVD_DTO_FLAG, &evd));
    return evd;
}

void open_adapter(char *name) {
    struct rlimit files;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = files.rlim_max;
    REQUIRE(setrlimit(RLIMIT_NOFILE, &files) == 0);

    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
    CHECK(dat_ia_open(name, 8, &async, &ia));
    CHECK(dat_pz_create(ia, &zone));
    completions = new_dto_evd();
    CHECK(dat_evd_create(ia, 8, DAT_HANDLE_NULL, DAT_EVD_CR_FLAG, &requests));
    /* It holds the end of every connection, should the peer close first. */
    CHECK(dat_evd_create(ia, 4096, DAT_HANDLE_NULL, DAT_EVD_CONNECTION_FLAG, &connections));
}

static void listen_here(void) {
    DAT_IA_ATTR attributes;
    DAT_PSP_HANDLE service;
    CHECK(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attributes, 0, NULL));
    int is_v4 = attributes.ia_address_ptr->sa_family == AF_INET;
    memcpy(&own.address, attributes.ia_address_ptr, is_v4 ? sizeof(struct sockaddr_in) : sizeof own.address);
    CHECK(dat_psp_create_any(ia, &own.qualifier, requests, DAT_PSP_CONSUMER_FLAG, &service));
}

void meet_peer(void) {
    if (side == 1) listen_here();
    swap(&own, &peer, sizeof own);
}

static DAT_EVENT await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER expected) {
    DAT_EVENT event;
    DAT_COUNT more;
    CHECK(dat_evd_wait(evd, PATIENCE_US, 1, &event, &more));
    if (event.event_number != expected) die("event 0x%x instead of 0x%x", event.event_number, expected);
    return event;
}

DAT_EP_HANDLE new_endpoint(DAT_EVD_HANDLE evd, int deep) {
    DAT_EP_ATTR attributes = {
        .service_type = DAT_SERVICE_TYPE_RC,
        .max_message_size = 1 << 26,
        .max_rdma_size = 1 << 26,
        .max_recv_dtos = DEPTH,
        .max_request_dtos = DEPTH,
        .max_recv_iov = 1,
        .max_request_iov = 1,
        .max_rdma_write_iov = 1,
    };
    DAT_EP_HANDLE endpoint;
    CHECK(dat_ep_create(ia, zone, evd, evd, connections, deep ? &attributes : NULL, &endpoint));
    return endpoint;
}

static void dial(DAT_EP_HANDLE endpoint) {
    CHECK(dat_ep_connect(endpoint, (DAT_IA_ADDRESS_PTR)&peer.address, peer.qualifier, PATIENCE_US, 0, NULL,
                         DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
}

static void answer(DAT_EP_HANDLE endpoint) {
    DAT_EVENT request = await(requests, DAT_CONNECTION_REQUEST_EVENT);
    CHECK(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle, endpoint, 0, NULL));
}

DAT_EP_HANDLE connect_endpoint(int deep) {
    DAT_EP_HANDLE endpoint = new_endpoint(completions, deep);
    (side == 0 ? dial : answer)(endpoint);
    await(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    return endpoint;
}

void connect_to_self(DAT_EP_HANDLE one, DAT_EP_HANDLE other) {
    listen_here();
    peer = own;
    dial(one);
    answer(other);
    for (int i = 0; i < 2; i++) await(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
}

struct region register_memory(void *memory, size_t size) {
    struct region region = {
        .local = {.virtual_address = (DAT_VADDR)memory, .segment_length = size},
        .remote = {.virtual_address = (DAT_VADDR)memory, .segment_length = size},
    };
    DAT_REGION_DESCRIPTION description = {.for_va = memory};
    CHECK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, description, size, zone, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA,
                         &region.lmr, &region.local.lmr_context, &region.remote.rmr_context, NULL, NULL));
    return region;
}
