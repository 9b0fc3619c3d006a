#define INSIDE_HARNESS
#include <arpa/inet.h>

#include "transfer.h"

static void close_if_open(void *argument) {
    struct node *node = argument;
    if (node->ia) close_node(node, DAT_CLOSE_ABRUPT_FLAG);
}

struct node *open_node(void) {
    struct node *node = allocate(sizeof *node);
    OK(dat_ia_open(options.adapter, 16, &node->async, &node->ia));
    defer(close_if_open, node);
    OK(dat_ia_query(node->ia, NULL, DAT_IA_FIELD_ALL, &node->limits, DAT_PROVIDER_FIELD_ALL, &node->provider));
    const struct sockaddr *address = node->limits.ia_address_ptr;
    memcpy(&node->address, address,
           address->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in));
    OK(dat_pz_create(node->ia, &node->pz));
    return node;
}

void close_node(struct node *node, DAT_CLOSE_FLAGS how) {
    OK(dat_ia_close(node->ia, how));
    node->ia = NULL;
}

static const char *look_up(const DAT_NAMED_ATTR *list, DAT_COUNT count, const char *name) {
    for (DAT_COUNT i = 0; i < count; i++)
        if (strcmp(list[i].name, name) == 0) return list[i].value;
    return "";
}

const char *attribute(const struct node *node, const char *name) {
    const char *value = look_up(node->provider.provider_specific_attr, node->provider.num_provider_specific_attr, name);
    return *value ? value : look_up(node->limits.transport_attr, node->limits.num_transport_attr, name);
}

bool advertises(const struct node *node, const char *name) {
    return strcmp(attribute(node, name), "TRUE") == 0;
}

bool runs_on(const struct node *node, const char *transport) {
    return strcmp(attribute(node, "DAPL_TRANSPORT"), transport) == 0;
}

bool is_software(const struct node *node) {
    return runs_on(node, "tcp") || runs_on(node, "shm");
}

bool is_cma(const struct node *node) {
    return strcmp(attribute(node, "DAT_IB_PROVIDER_NAME"), "CMA") == 0;
}

bool is_ucm(const struct node *node) {
    return strcmp(attribute(node, "DAT_IB_PROVIDER_NAME"), "UCM") == 0;
}

bool is_soft_roce(const struct node *node) {
    return strncmp(node->limits.adapter_name, "rxe", 3) == 0;
}

bool is_soft_iwarp(const struct node *node) {
    return strncmp(node->limits.adapter_name, "siw", 3) == 0;
}

bool holds_early_sends(const struct node *node) {
    return !runs_on(node, "iwarp");
}

bool acknowledges_transfers(const struct node *node) {
    return runs_on(node, "infiniband") || runs_on(node, "roce");
}

DAT_EVD_HANDLE new_evd(struct node *node, DAT_COUNT length, DAT_EVD_FLAGS flags) {
    DAT_EVD_HANDLE evd;
    OK(dat_evd_create(node->ia, length, DAT_HANDLE_NULL, flags, &evd));
    return evd;
}

DAT_RETURN register_region(struct node *node, DAT_PZ_HANDLE pz, struct region *region, DAT_MEM_PRIV_FLAGS rights) {
    DAT_REGION_DESCRIPTION where = {.for_va = region->bytes};
    return lmr_create(node->ia, DAT_MEM_TYPE_VIRTUAL, where, region->size, pz, rights, &region->lmr, &region->local_key,
                      &region->remote_key, NULL, NULL);
}

struct region *new_region_in(struct node *node, DAT_PZ_HANDLE pz, size_t size, DAT_MEM_PRIV_FLAGS rights) {
    struct region *region = allocate(sizeof *region);
    region->bytes = allocate(size);
    region->size = size;
    OK(register_region(node, pz, region, rights));
    return region;
}

struct region *new_region(struct node *node, size_t size, DAT_MEM_PRIV_FLAGS rights) {
    return new_region_in(node, node->pz, size, rights);
}

DAT_COUNT usual_segments(const struct node *node) {
    return !is_software(node) && node->limits.max_iov_segments_per_dto == 3 ? 3 : SEGMENTS;
}

DAT_EP_ATTR usual_attributes(void) {
    return (DAT_EP_ATTR){
        .service_type = DAT_SERVICE_TYPE_RC,
        .max_message_size = 8 * MIB,
        .max_rdma_size = 8 * MIB,
        .max_recv_dtos = DEPTH,
        .max_request_dtos = DEPTH,
        .max_recv_iov = SEGMENTS,
        .max_request_iov = SEGMENTS,
        .max_rdma_read_in = 4,
        .max_rdma_read_out = 4,
        .srq_soft_hw = DAT_HW_DEFAULT,
    };
}

struct end *new_bare_end(struct node *node) {
    struct end *end = allocate(sizeof *end);
    end->node = node;
    end->connection = new_evd(node, 8, DAT_EVD_CONNECTION_FLAG);
    end->receives = new_evd(node, 2 * DEPTH, DAT_EVD_DTO_FLAG);
    end->requests = new_evd(node, 2 * DEPTH, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG);
    end->memory = new_region(node, MEMORY_SIZE, ALL_RIGHTS);
    return end;
}

DAT_RETURN create_endpoint(struct end *end, DAT_EP_ATTR *attributes) {
    return dat_ep_create(end->node->ia, end->node->pz, end->receives, end->requests, end->connection, attributes,
                         &end->ep);
}

struct end *new_end_with(struct node *node, DAT_EP_ATTR attributes) {
    struct end *end = new_bare_end(node);
    OK(create_endpoint(end, &attributes));
    return end;
}

struct end *new_end(struct node *node) {
    return new_end_with(node, usual_attributes());
}

void free_end(struct end *end) {
    OK(dat_ep_free(end->ep));
    OK(dat_evd_free(end->connection));
    OK(dat_evd_free(end->receives));
    OK(dat_evd_free(end->requests));
    OK(dat_lmr_free(end->memory->lmr));
}

DAT_EP_STATE state_of(const struct end *end) {
    DAT_EP_STATE state;
    DAT_BOOLEAN receives_idle, requests_idle;
    OK(dat_ep_get_status(end->ep, &state, &receives_idle, &requests_idle));
    return state;
}

DAT_EP_PARAM parameters_of(const struct end *end) {
    DAT_EP_PARAM parameters;
    OK(dat_ep_query(end->ep, DAT_EP_FIELD_ALL, &parameters));
    return parameters;
}

DAT_SRQ_HANDLE new_srq(struct node *node, DAT_COUNT depth) {
    DAT_SRQ_ATTR attributes = {.max_recv_dtos = depth, .max_recv_iov = 2, .low_watermark = DAT_SRQ_LW_DEFAULT};
    DAT_SRQ_HANDLE srq;
    DAT_RETURN status = dat_srq_create(node->ia, node->pz, &attributes, &srq);
    if (!node->limits.max_srqs) {
        CHECK(!is_software(node));
        RETURNS(status, DAT_MODEL_NOT_SUPPORTED);
        leave_out("SRQ on this adapter");
    }
    OK(status);
    return srq;
}

struct end *new_srq_end(struct node *node, DAT_SRQ_HANDLE srq) {
    struct end *end = new_bare_end(node);
    DAT_EP_ATTR attributes = usual_attributes();
    OK(dat_ep_create_with_srq(node->ia, node->pz, end->receives, end->requests, end->connection, srq, &attributes,
                              &end->ep));
    return end;
}

struct listener *new_listener_on(struct node *node, DAT_EVD_HANDLE evd, DAT_PSP_FLAGS flags) {
    struct listener *listener = allocate(sizeof *listener);
    listener->evd = evd;
    listener->at.address = node->address;
    OK(dat_psp_create_any(node->ia, &listener->at.qualifier, evd, flags, &listener->psp));
    return listener;
}

struct listener *new_listener(struct node *node) {
    return new_listener_on(node, new_evd(node, 16, DAT_EVD_CR_FLAG), DAT_PSP_CONSUMER_FLAG);
}

static void free_listener(struct listener *listener) {
    OK(dat_psp_free(listener->psp));
    OK(dat_evd_free(listener->evd));
}

struct destination vacant_destination(struct node *node) {
    struct listener *listener = new_listener(node);
    free_listener(listener);
    return listener->at;
}

struct destination vacant_port(struct node *node) {
    struct destination at = vacant_destination(node);
    if (is_ucm(node)) {
        at.address = (struct sockaddr_storage){.ss_family = AF_INET};
        CHECK(inet_aton(attribute(node, "DAPL_SCM_ADDRESS"), &((struct sockaddr_in *)&at.address)->sin_addr));
    }
    *port_of(&at.address) = htons(at.qualifier);
    return at;
}

in_port_t *port_of(struct sockaddr_storage *address) {
    return address->ss_family == AF_INET6 ? &((struct sockaddr_in6 *)address)->sin6_port
                                          : &((struct sockaddr_in *)address)->sin_port;
}

bool same_host(const void *left, const void *right) {
    const struct sockaddr_in *a4 = left, *b4 = right;
    const struct sockaddr_in6 *a6 = left, *b6 = right;
    if (!left || !right || a4->sin_family != b4->sin_family) return false;
    return a4->sin_family == AF_INET ? a4->sin_addr.s_addr == b4->sin_addr.s_addr
                                     : IN6_ARE_ADDR_EQUAL(&a6->sin6_addr, &b6->sin6_addr);
}

DAT_RETURN dial_with(struct end *end, struct destination to, DAT_TIMEOUT timeout, DAT_COUNT size, void *data) {
    return dat_ep_connect(end->ep, (DAT_IA_ADDRESS_PTR)&to.address, to.qualifier, timeout, size, data,
                          DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG);
}

DAT_RETURN dial(struct end *end, struct destination to) {
    return dial_with(end, to, DAT_TIMEOUT_INFINITE, 0, NULL);
}

void accept_request(DAT_CR_HANDLE cr, struct end *active, struct end *passive) {
    OK(dat_cr_accept(cr, passive->ep, 0, NULL));
    expect_connection(active, DAT_CONNECTION_EVENT_ESTABLISHED);
    expect_connection(passive, DAT_CONNECTION_EVENT_ESTABLISHED);
}

void answer(DAT_EVD_HANDLE requests, struct end *active, struct end *passive) {
    accept_request(expect_request(requests).cr_handle, active, passive);
}

void connect_ends(struct end *active, struct end *passive) {
    struct listener *listener = new_listener(passive->node);
    OK(dial(active, listener->at));
    answer(listener->evd, active, passive);
    free_listener(listener);
}

void open_pair_with(struct end **a, struct end **b, DAT_EP_ATTR attributes) {
    *a = new_end_with(open_node(), attributes);
    *b = new_end_with(open_node(), attributes);
    connect_ends(*a, *b);
}

void open_pair(struct end **a, struct end **b) {
    open_pair_with(a, b, usual_attributes());
}
