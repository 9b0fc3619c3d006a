/* Null pointers, negative counts, unknown flags and oversized requests are refused and change nothing. */
#include "transfer.h"

#define REFUSED(call) RETURNS(call, DAT_INVALID_PARAMETER)
#define UNKNOWN_FLAG 0x40000000

static DAT_HANDLE made;

/* A graceful close fails if a refused call left an object behind. */
static void check_nothing_was_made(struct node *node) {
    CHECK(made == DAT_HANDLE_NULL);
    OK(dat_pz_free(node->pz));
    close_node(node, DAT_CLOSE_GRACEFUL_FLAG);
}

TEST(to_adapter_calls) {
    struct node *node = open_node();
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
    const char *text;
    REFUSED(dat_ia_open(NULL, 8, &async, &made));
    REFUSED(dat_ia_open(options.adapter, -1, &async, &made));
    REFUSED(dat_ia_open(options.adapter, 8, NULL, &made));
    REFUSED(dat_ia_open(options.adapter, 8, &async, NULL));
    REFUSED(dat_ia_query(node->ia, NULL, DAT_IA_FIELD_ALL, NULL, 0, NULL));
    REFUSED(dat_ia_query(node->ia, NULL, 0, NULL, DAT_PROVIDER_FIELD_ALL, NULL));
    REFUSED(dat_ia_close(node->ia, UNKNOWN_FLAG));
    REFUSED(dat_pz_create(node->ia, NULL));
    REFUSED(dat_registry_list_providers(1, NULL, NULL));
    REFUSED(dat_strerror(DAT_SUCCESS, NULL, &text));
    check_nothing_was_made(node);
}

TEST(to_event_calls) {
    struct node *node = open_node();
    DAT_EVENT event = {.event_number = DAT_DTO_COMPLETION_EVENT};
    DAT_EVD_PARAM parameters;
    DAT_COUNT more;
    DAT_CNO_HANDLE cno;
    REFUSED(dat_evd_create(node->ia, -1, NULL, DAT_EVD_DTO_FLAG, &made));
    REFUSED(dat_evd_create(node->ia, 4, NULL, UNKNOWN_FLAG, &made));
    REFUSED(dat_evd_create(node->ia, 4, NULL, DAT_EVD_DTO_FLAG, NULL));
    REFUSED(dat_cno_create(node->ia, NO_AGENT, NULL));
    OK(dat_cno_create(node->ia, NO_AGENT, &cno));
    REFUSED(dat_cno_wait(cno, 0, NULL));
    OK(dat_cno_free(cno));

    DAT_EVD_HANDLE evd = new_evd(node, 4, DAT_EVD_SOFTWARE_FLAG);
    OK(post_software_event(evd, 1));
    OK(dat_evd_query(evd, DAT_EVD_FIELD_ALL, &parameters));
    REFUSED(dat_evd_query(evd, UNKNOWN_FLAG, &parameters));
    REFUSED(dat_evd_post_se(evd, NULL));
    REFUSED(dat_evd_post_se(evd, &event));
    REFUSED(dat_evd_dequeue(evd, NULL));
    REFUSED(dat_evd_wait(evd, 0, 1, NULL, &more));
    REFUSED(dat_evd_wait(evd, 0, 0, &event, &more));
    REFUSED(dat_evd_wait(evd, 0, -1, &event, &more));
    REFUSED(dat_evd_wait(evd, 0, parameters.evd_qlen + 1, &event, &more));
    REFUSED(dat_evd_resize(evd, -1));
    expect_software_event(evd, 1);
    expect_empty(evd);
    OK(dat_evd_free(evd));
    check_nothing_was_made(node);
}

static DAT_RETURN try_region(struct node *node, DAT_MEM_TYPE type, void *address, DAT_VLEN size,
                             DAT_MEM_PRIV_FLAGS rights, DAT_LMR_HANDLE *lmr) {
    DAT_LMR_CONTEXT key;
    DAT_REGION_DESCRIPTION where = {.for_va = address};
    return lmr_create(node->ia, type, where, size, node->pz, rights, lmr, &key, NULL, NULL, NULL);
}

TEST(to_memory_calls) {
    struct node *node = open_node();
    void *bytes = allocate(KIB);
    REFUSED(try_region(node, DAT_MEM_TYPE_VIRTUAL, NULL, KIB, ALL_RIGHTS, &made));
    REFUSED(try_region(node, DAT_MEM_TYPE_VIRTUAL, bytes, KIB, UNKNOWN_FLAG, &made));
    REFUSED(try_region(node, DAT_MEM_TYPE_VIRTUAL, bytes, KIB, ALL_RIGHTS, NULL));
    REFUSED(try_region(node, UNKNOWN_FLAG, bytes, KIB, ALL_RIGHTS, &made));
    CHECK(try_region(node, DAT_MEM_TYPE_VIRTUAL, bytes, UINT64_MAX, ALL_RIGHTS, &made) != DAT_SUCCESS);
    REFUSED(dat_lmr_sync_rdma_read(node->ia, NULL, 1));
    REFUSED(dat_lmr_sync_rdma_write(node->ia, NULL, 1));
    if (node->limits.max_rmrs) REFUSED(dat_rmr_create(node->pz, NULL));
    check_nothing_was_made(node);
}

TEST(to_endpoint_creation) {
    struct end *end = new_bare_end(open_node());
    DAT_EP_ATTR attributes;
    DAT_COUNT *counts[] = {&attributes.max_recv_dtos,   &attributes.max_request_dtos, &attributes.max_recv_iov,
                           &attributes.max_request_iov, &attributes.max_rdma_read_in, &attributes.max_rdma_read_out};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        context("count %zu", i);
        attributes = usual_attributes();
        *counts[i] = -1;
        REFUSED(create_endpoint(end, &attributes));
    }
    attributes = usual_attributes();
    attributes.request_completion_flags = UNKNOWN_FLAG;
    REFUSED(create_endpoint(end, &attributes));
    REFUSED(dat_ep_create(end->node->ia, end->node->pz, end->receives, end->requests, end->connection, NULL, NULL));
    CHECK(end->ep == DAT_HANDLE_NULL);
    OK(create_endpoint(end, NULL));
    REFUSED(dat_ep_modify(end->ep, DAT_EP_FIELD_PZ_HANDLE, NULL));
    REFUSED(dat_ep_set_watermark(end->ep, -5, DAT_WATERMARK_INFINITE));
    free_end(end);
    check_nothing_was_made(end->node);
}

TEST(to_shared_receive_queues) {
    struct node *node = open_node();
    struct region *region = new_region(node, KIB, ALL_RIGHTS);
    DAT_SRQ_PARAM parameters;
    DAT_SRQ_HANDLE srq = new_srq(node, 4);
    REFUSED(dat_srq_create(node->ia, node->pz, NULL, &made));
    REFUSED(dat_srq_create(node->ia, node->pz, &(DAT_SRQ_ATTR){-1, 1, 0}, &made));
    REFUSED(dat_srq_create(node->ia, node->pz, &(DAT_SRQ_ATTR){4, -1, 0}, &made));
    REFUSED(dat_srq_create(node->ia, node->pz, &(DAT_SRQ_ATTR){4, 1, 0}, NULL));
    OK(dat_srq_query(srq, DAT_SRQ_FIELD_ALL, &parameters));
    DAT_LMR_TRIPLET *segments = allocate((parameters.max_recv_iov + 1) * sizeof *segments);
    for (int i = 0; i <= parameters.max_recv_iov; i++) segments[i] = local(region, i, 1);
    REFUSED(dat_srq_post_recv(srq, 1, NULL, cookie(0)));
    REFUSED(dat_srq_post_recv(srq, -1, segments, cookie(0)));
    REFUSED(dat_srq_post_recv(srq, parameters.max_recv_iov + 1, segments, cookie(0)));
    REFUSED(dat_srq_resize(srq, -1));
    REFUSED(dat_srq_set_lw(srq, -1));
    REFUSED(dat_srq_set_lw(srq, parameters.max_recv_dtos + 1));
    OK(dat_srq_query(srq, DAT_SRQ_FIELD_ALL, &parameters));
    CHECK_EQ(parameters.available_dto_count, 0);
    OK(dat_srq_free(srq));
    OK(dat_lmr_free(region->lmr));
    check_nothing_was_made(node);
}

TEST(to_service_points) {
    struct end *end = new_end(open_node());
    DAT_IA_HANDLE ia = end->node->ia;
    DAT_EVD_HANDLE evd = new_evd(end->node, 4, DAT_EVD_CR_FLAG);
    DAT_CONN_QUAL qualifier = vacant_destination(end->node).qualifier;
    REFUSED(dat_psp_create(ia, qualifier, evd, UNKNOWN_FLAG, &made));
    REFUSED(dat_psp_create(ia, qualifier, evd, DAT_PSP_CONSUMER_FLAG, NULL));
    REFUSED(dat_psp_create_any(ia, NULL, evd, DAT_PSP_CONSUMER_FLAG, &made));
    REFUSED(dat_rsp_create(ia, qualifier, end->ep, evd, NULL));
    RETURNS(dat_psp_create(ia, qualifier, end->receives, DAT_PSP_CONSUMER_FLAG, &made), DAT_INVALID_HANDLE);
#ifndef DAT1
    DAT_COMM comm = {end->node->address.ss_family, SOCK_STREAM, IPPROTO_TCP};
    CHECK(dat_csp_create(ia, &comm, NULL, evd, &made) != DAT_SUCCESS);
#endif
    free_end(end);
    OK(dat_evd_free(evd));
    check_nothing_was_made(end->node);
}

TEST(to_connect_and_accept) {
    static char data[513];
    struct end *a = new_end(open_node()), *b = new_end(open_node());
    struct listener *listener = new_listener(b->node);
    struct destination to = listener->at, not_ip = to;
    DAT_IA_ADDRESS_PTR address = (DAT_IA_ADDRESS_PTR)&to.address;
    not_ip.address.ss_family = AF_UNIX;
    REFUSED(dial_with(a, to, 0, 0, NULL));
    REFUSED(dial_with(a, to, SECOND, -1, data));
    REFUSED(dial_with(a, to, SECOND, 8, NULL));
    REFUSED(dial_with(a, to, SECOND, sizeof data, data));
    RETURNS(dial(a, not_ip), DAT_INVALID_ADDRESS);
    DAT_RETURN status = dat_ep_connect(a->ep, NULL, to.qualifier, SECOND, 0, NULL, DAT_QOS_BEST_EFFORT, 0);
    CHECK(IS(status, DAT_INVALID_ADDRESS) || IS(status, DAT_INVALID_PARAMETER));
    status = dat_ep_connect(a->ep, address, to.qualifier, SECOND, 0, NULL, UNKNOWN_FLAG, 0);
    CHECK(IS(status, DAT_MODEL_NOT_SUPPORTED) || IS(status, DAT_INVALID_PARAMETER));
    status = dat_ep_connect(a->ep, address, to.qualifier, SECOND, 0, NULL, DAT_QOS_BEST_EFFORT, UNKNOWN_FLAG);
    CHECK(IS(status, DAT_MODEL_NOT_SUPPORTED) || IS(status, DAT_INVALID_PARAMETER));
    expect_nothing(listener->evd);
    CHECK_EQ(state_of(a), DAT_EP_STATE_UNCONNECTED);

    OK(dial(a, to));
    DAT_CR_HANDLE cr = expect_request(listener->evd).cr_handle;
    REFUSED(dat_cr_accept(cr, b->ep, -1, data));
    REFUSED(dat_cr_accept(cr, b->ep, 8, NULL));
    REFUSED(dat_cr_accept(cr, b->ep, sizeof data, data));
#ifndef DAT1
    REFUSED(dat_cr_reject(cr, -1, data));
    REFUSED(dat_cr_reject(cr, 8, NULL));
    REFUSED(dat_cr_reject(cr, sizeof data, data));
#endif
    accept_request(cr, a, b);
    REFUSED(dat_ep_disconnect(a->ep, UNKNOWN_FLAG));
    exchange(a, b);
}

static void refuse_every_post(struct end *end, DAT_COUNT count, DAT_LMR_TRIPLET *segments, DAT_RMR_TRIPLET *target,
                              DAT_COMPLETION_FLAGS flags) {
    context("%d segments and flags %#x", count, flags);
    REFUSED(dat_ep_post_recv(end->ep, count, segments, cookie(0), flags));
    REFUSED(dat_ep_post_send(end->ep, count, segments, cookie(0), flags));
    REFUSED(dat_ep_post_rdma_write(end->ep, count, segments, cookie(0), target, flags));
    REFUSED(dat_ep_post_rdma_read(end->ep, count, segments, cookie(0), target, flags));
}

TEST(to_posts) {
    struct end *a, *b;
    open_pair(&a, &b);
    DAT_COUNT too_many = a->node->limits.max_iov_segments_per_dto + 1;
    DAT_LMR_TRIPLET *segments = allocate(too_many * sizeof *segments);
    DAT_RMR_TRIPLET target = remote(b->memory, 0, too_many);
    for (int i = 0; i < too_many; i++) segments[i] = local(a->memory, i, 1);
    refuse_every_post(a, -1, segments, &target, NO_FLAGS);
    refuse_every_post(a, too_many, segments, &target, NO_FLAGS);
    refuse_every_post(a, 1, NULL, &target, NO_FLAGS);
    refuse_every_post(a, 1, segments, &target, UNKNOWN_FLAG);
    REFUSED(dat_ep_post_rdma_write(a->ep, 1, segments, cookie(0), NULL, NO_FLAGS));
    REFUSED(dat_ep_post_rdma_read(a->ep, 1, segments, cookie(0), NULL, NO_FLAGS));
    exchange(a, b);
    exchange(b, a);
    hang_up(a, b, DAT_CLOSE_GRACEFUL_FLAG);
    expect_empty(a->receives);
    expect_empty(a->requests);
}
