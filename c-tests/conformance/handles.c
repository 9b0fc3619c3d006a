/* Every call on a null, wrong-type or freed handle, and what every live handle offers. */
#include "transfer.h"

enum { TYPES = DAT_HANDLE_TYPE_SRQ + 2 }; /* DAT 2.0 adds the CSP after the SRQ. */

static struct end *good;

/* One live object of each type, but null for a type that the device or the API lacks. */
static struct node *make_one_of_each(DAT_HANDLE handles[TYPES]) {
    struct end *end = new_end(open_node());
    struct node *node = end->node;
    struct listener *listener = new_listener(node);
    memset(handles, 0, TYPES * sizeof *handles);
    handles[DAT_HANDLE_TYPE_IA] = node->ia;
    handles[DAT_HANDLE_TYPE_EP] = new_end(node)->ep;
    handles[DAT_HANDLE_TYPE_PSP] = listener->psp;
    handles[DAT_HANDLE_TYPE_LMR] = end->memory->lmr;
    handles[DAT_HANDLE_TYPE_EVD] = new_evd(node, 4, DAT_EVD_DEFAULT_FLAG);
    if (node->limits.max_srqs) handles[DAT_HANDLE_TYPE_SRQ] = new_srq(node, 4);
    OK(dat_pz_create(node->ia, &handles[DAT_HANDLE_TYPE_PZ]));
    OK(dat_cno_create(node->ia, NO_AGENT, &handles[DAT_HANDLE_TYPE_CNO]));
    OK(dat_rsp_create(node->ia, vacant_destination(node).qualifier, end->ep, listener->evd,
                      &handles[DAT_HANDLE_TYPE_RSP]));
    if (node->limits.max_rmrs) OK(dat_rmr_create(node->pz, &handles[DAT_HANDLE_TYPE_RMR]));
    OK(dial(new_end(node), listener->at));
    handles[DAT_HANDLE_TYPE_CR] = expect_request(listener->evd).cr_handle;
#ifndef DAT1
    struct destination at = vacant_port(node);
    DAT_COMM comm = {at.address.ss_family, SOCK_STREAM, IPPROTO_TCP};
    OK(dat_csp_create(node->ia, &comm, (DAT_IA_ADDRESS_PTR)&at.address, listener->evd, &handles[DAT_HANDLE_TYPE_CSP]));
#endif
    return node;
}

static DAT_RETURN release(int type, DAT_HANDLE handle) {
    switch (type) {
    case DAT_HANDLE_TYPE_CR: return cr_reject(handle);
    case DAT_HANDLE_TYPE_EP: return dat_ep_free(handle);
    case DAT_HANDLE_TYPE_EVD: return dat_evd_free(handle);
    case DAT_HANDLE_TYPE_LMR: return dat_lmr_free(handle);
    case DAT_HANDLE_TYPE_PSP: return dat_psp_free(handle);
    case DAT_HANDLE_TYPE_PZ: return dat_pz_free(handle);
    case DAT_HANDLE_TYPE_RMR: return dat_rmr_free(handle);
    case DAT_HANDLE_TYPE_RSP: return dat_rsp_free(handle);
    case DAT_HANDLE_TYPE_CNO: return dat_cno_free(handle);
    case DAT_HANDLE_TYPE_SRQ: return dat_srq_free(handle);
#ifndef DAT1
    case DAT_HANDLE_TYPE_CSP: return dat_csp_free(handle);
#endif
    default: return dat_ia_close(handle, DAT_CLOSE_ABRUPT_FLAG);
    }
}

#define REFUSED(call) RETURNS(call, DAT_INVALID_HANDLE)

/* Room for the output of any call. */
static union {
    DAT_IA_ATTR largest;
    DAT_EVENT event;
} output;
static void *const out = &output;

static void refuse_as_adapter(DAT_HANDLE bad) {
    DAT_PZ_HANDLE pz = good->node->pz;
    DAT_EVD_HANDLE requests = new_evd(good->node, 4, DAT_EVD_CR_FLAG);
    DAT_SRQ_ATTR attributes = {4, 1, 0};
    DAT_LMR_TRIPLET segment = first(good, 8);
    DAT_REGION_DESCRIPTION where = {.for_va = out};
    REFUSED(dat_ia_query(bad, NULL, DAT_IA_FIELD_ALL, out, 0, NULL));
    REFUSED(dat_pz_create(bad, out));
    REFUSED(dat_evd_create(bad, 4, DAT_HANDLE_NULL, DAT_EVD_DTO_FLAG, out));
    REFUSED(dat_cno_create(bad, NO_AGENT, out));
    REFUSED(lmr_create(bad, DAT_MEM_TYPE_VIRTUAL, where, 8, pz, ALL_RIGHTS, out, out, out, out, out));
    REFUSED(dat_lmr_sync_rdma_read(bad, &segment, 1));
    REFUSED(dat_lmr_sync_rdma_write(bad, &segment, 1));
    REFUSED(dat_ep_create(bad, pz, good->receives, good->requests, good->connection, NULL, out));
    REFUSED(dat_srq_create(bad, pz, &attributes, out));
    REFUSED(dat_psp_create(bad, 40000, requests, DAT_PSP_CONSUMER_FLAG, out));
    REFUSED(dat_psp_create_any(bad, out, requests, DAT_PSP_CONSUMER_FLAG, out));
    REFUSED(dat_rsp_create(bad, 40000, good->ep, requests, out));
#ifndef DAT1
    REFUSED(dat_cno_fd_create(bad, out, out));
    REFUSED(dat_csp_create(bad, out, out, requests, out));
#endif
}

static void refuse_as_endpoint(DAT_HANDLE bad) {
    struct end end = {.ep = bad};
    DAT_RMR_TRIPLET target = remote(good->memory, 0, 8);
    DAT_LMR_TRIPLET segment = first(good, 8);
    DAT_EP_PARAM parameters = parameters_of(good);
    REFUSED(dat_ep_query(bad, DAT_EP_FIELD_ALL, out));
    REFUSED(dat_ep_modify(bad, DAT_EP_FIELD_PZ_HANDLE, &parameters));
    REFUSED(dat_ep_get_status(bad, out, out, out));
    REFUSED(dial(&end, (struct destination){good->node->address, 40000}));
    REFUSED(dat_ep_dup_connect(bad, good->ep, SECOND, 0, NULL, DAT_QOS_BEST_EFFORT));
    REFUSED(dat_ep_dup_connect(good->ep, bad, SECOND, 0, NULL, DAT_QOS_BEST_EFFORT));
    REFUSED(dat_ep_disconnect(bad, DAT_CLOSE_ABRUPT_FLAG));
    REFUSED(dat_ep_reset(bad));
    REFUSED(dat_ep_recv_query(bad, out, out));
    REFUSED(dat_ep_set_watermark(bad, 1, 1));
    REFUSED(post_receive(&end, segment, 0));
    REFUSED(post_send(&end, segment, 0, NO_FLAGS));
    REFUSED(post_write(&end, segment, target, 0, NO_FLAGS));
    REFUSED(post_read(&end, segment, target, 0, NO_FLAGS));
#ifndef DAT1
    REFUSED(dat_ep_common_connect(bad, good->node->limits.ia_address_ptr, SECOND, 0, NULL));
    REFUSED(dat_ep_post_send_with_invalidate(bad, 1, &segment, cookie(0), NO_FLAGS, DAT_FALSE, 0));
    REFUSED(dat_ep_post_rdma_read_to_rmr(bad, &target, cookie(0), &target, NO_FLAGS));
    REFUSED(dat_ib_post_fetch_and_add(bad, 1, &segment, cookie(0), &target, NO_FLAGS));
#endif
}

static void refuse_as_dispatcher(DAT_HANDLE bad) {
    REFUSED(dat_evd_query(bad, DAT_EVD_FIELD_ALL, out));
    REFUSED(dat_evd_dequeue(bad, out));
    REFUSED(wait_once(bad, 0));
    REFUSED(post_software_event(bad, 0));
    REFUSED(dat_evd_resize(bad, 8));
    REFUSED(dat_evd_enable(bad));
    REFUSED(dat_evd_disable(bad));
    REFUSED(dat_evd_set_unwaitable(bad));
    REFUSED(dat_evd_clear_unwaitable(bad));
    REFUSED(dat_evd_modify_cno(bad, DAT_HANDLE_NULL));
    REFUSED(dat_psp_create_any(good->node->ia, out, bad, DAT_PSP_CONSUMER_FLAG, out));
    if (bad) REFUSED(dat_ep_create(good->node->ia, good->node->pz, bad, good->requests, good->connection, NULL, out));
}

/* Passes BAD to every call that wants a handle of TYPE. */
static void refuse(int type, DAT_HANDLE bad) {
    DAT_IA_HANDLE ia = good->node->ia;
    DAT_LMR_TRIPLET segment = first(good, 8);
    DAT_SRQ_ATTR attributes = {4, 1, 0};
    DAT_EP_ATTR endpoint_attributes = usual_attributes();
    DAT_REGION_DESCRIPTION where = {.for_va = out};
    REFUSED(release(type, bad));
    switch (type) {
    case DAT_HANDLE_TYPE_IA: refuse_as_adapter(bad); break;
    case DAT_HANDLE_TYPE_EP: refuse_as_endpoint(bad); break;
    case DAT_HANDLE_TYPE_EVD: refuse_as_dispatcher(bad); break;
    case DAT_HANDLE_TYPE_LMR: REFUSED(dat_lmr_query(bad, DAT_LMR_FIELD_ALL, out)); break;
    case DAT_HANDLE_TYPE_PSP: REFUSED(dat_psp_query(bad, DAT_PSP_FIELD_ALL, out)); break;
    case DAT_HANDLE_TYPE_RSP: REFUSED(dat_rsp_query(bad, DAT_RSP_FIELD_ALL, out)); break;
    case DAT_HANDLE_TYPE_CR:
        REFUSED(dat_cr_query(bad, DAT_CR_FIELD_ALL, out));
        REFUSED(dat_cr_accept(bad, good->ep, 0, NULL));
        REFUSED(dat_cr_handoff(bad, 40000));
        break;
    case DAT_HANDLE_TYPE_PZ:
        REFUSED(dat_pz_query(bad, DAT_PZ_FIELD_ALL, out));
        REFUSED(dat_rmr_create(bad, out));
        REFUSED(dat_srq_create(ia, bad, &attributes, out));
        REFUSED(lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, where, 8, bad, ALL_RIGHTS, out, out, out, out, out));
        if (bad) REFUSED(dat_ep_create(ia, bad, good->receives, good->requests, good->connection, NULL, out));
        break;
    case DAT_HANDLE_TYPE_RMR:
        REFUSED(dat_rmr_query(bad, DAT_RMR_FIELD_ALL, out));
        REFUSED(rmr_bind(bad, good->memory->lmr, &segment, ALL_RIGHTS, good->ep, cookie(0), NO_FLAGS, out));
        break;
    case DAT_HANDLE_TYPE_CNO:
        REFUSED(dat_cno_query(bad, DAT_CNO_FIELD_ALL, out));
        REFUSED(dat_cno_wait(bad, 0, out));
        REFUSED(dat_cno_modify_agent(bad, NO_AGENT));
        if (bad) REFUSED(dat_evd_modify_cno(good->receives, bad));
        if (bad) REFUSED(dat_evd_create(ia, 4, bad, DAT_EVD_DTO_FLAG, out));
#ifndef DAT1
        REFUSED(dat_cno_trigger(bad, out));
#endif
        break;
    case DAT_HANDLE_TYPE_SRQ:
        REFUSED(dat_srq_query(bad, DAT_SRQ_FIELD_ALL, out));
        REFUSED(dat_srq_post_recv(bad, 1, &segment, cookie(0)));
        REFUSED(dat_srq_resize(bad, 8));
        REFUSED(dat_srq_set_lw(bad, 1));
        if (bad)
            REFUSED(dat_ep_create_with_srq(ia, good->node->pz, good->receives, good->requests, good->connection, bad,
                                           &endpoint_attributes, out));
        break;
#ifndef DAT1
    case DAT_HANDLE_TYPE_CSP: REFUSED(dat_csp_query(bad, DAT_CSP_FIELD_ALL, out)); break;
#endif
    }
}

static void refuse_as_dead(int type, DAT_HANDLE bad) {
    context("handle type %d", type);
    refuse(type, bad);
    REFUSED(dat_get_handle_type(bad, out));
    REFUSED(dat_get_consumer_context(bad, out));
    REFUSED(dat_set_consumer_context(bad, cookie(0)));
}

TEST(null_is_refused) {
    good = new_end(open_node());
    for (int type = 0; type < TYPES; type++) refuse_as_dead(type, DAT_HANDLE_NULL);
}

TEST(the_wrong_type_is_refused) {
    DAT_HANDLE handles[TYPES];
    good = new_end(make_one_of_each(handles));
    for (int wanted = 0; wanted < TYPES; wanted++)
        for (int given = 0; given < TYPES; given++) {
            context("handle type %d in place of %d", given, wanted);
            if (given != wanted && handles[given] && handles[wanted]) refuse(wanted, handles[given]);
        }
}

TEST(a_freed_one_is_refused_though_others_take_its_place) {
    DAT_HANDLE handles[TYPES], successors[TYPES];
    good = new_end(make_one_of_each(handles));
    for (int type = 0; type < TYPES; type++)
        if (handles[type] && type != DAT_HANDLE_TYPE_IA) OK(release(type, handles[type]));
    make_one_of_each(successors);
    for (int type = 0; type < TYPES; type++)
        if (type != DAT_HANDLE_TYPE_IA) refuse_as_dead(type, handles[type]);
}

TEST(all_are_refused_after_an_abrupt_close) {
    DAT_HANDLE handles[TYPES];
    close_node(make_one_of_each(handles), DAT_CLOSE_ABRUPT_FLAG);
    good = new_end(open_node());
    for (int type = 0; type < TYPES; type++) refuse_as_dead(type, handles[type]);
}

TEST(one_from_another_adapter_is_refused) {
    good = new_end(open_node());
    struct end *foreign = new_end(open_node());
    DAT_IA_HANDLE ia = good->node->ia;
    REFUSED(dat_ep_create(ia, foreign->node->pz, good->receives, good->requests, good->connection, NULL, out));
    REFUSED(dat_ep_create(ia, good->node->pz, foreign->receives, good->requests, good->connection, NULL, out));
    REFUSED(register_region(good->node, foreign->node->pz, good->memory, ALL_RIGHTS));
}

TEST(each_has_a_type_and_a_consumer_context) {
    DAT_HANDLE handles[TYPES];
    make_one_of_each(handles);
    for (int type = 0; type < TYPES; type++) {
        DAT_HANDLE_TYPE reported;
        DAT_CONTEXT stored = cookie(1);
        if (!handles[type]) continue;
        context("handle type %d", type);
        OK(dat_get_handle_type(handles[type], &reported));
        CHECK_EQ(reported, type);
        OK(dat_get_consumer_context(handles[type], &stored));
        CHECK_EQ(stored.as_64, 0);
        OK(dat_set_consumer_context(handles[type], cookie(UINT64_MAX - type)));
    }
    for (int type = 0; type < TYPES; type++) {
        DAT_CONTEXT stored;
        if (!handles[type]) continue;
        OK(dat_get_consumer_context(handles[type], &stored));
        CHECK_EQ(stored.as_64, UINT64_MAX - type);
    }
}

TEST(a_query_with_nowhere_to_put_its_answer_is_refused) {
    DAT_HANDLE handles[TYPES];
    make_one_of_each(handles);
#define NOWHERE(type, call, mask)        \
    if (handles[DAT_HANDLE_TYPE_##type]) \
    RETURNS(call(handles[DAT_HANDLE_TYPE_##type], mask, NULL), DAT_INVALID_PARAMETER)
    NOWHERE(CR, dat_cr_query, DAT_CR_FIELD_ALL);
    NOWHERE(EP, dat_ep_query, DAT_EP_FIELD_ALL);
    NOWHERE(EVD, dat_evd_query, DAT_EVD_FIELD_ALL);
    NOWHERE(LMR, dat_lmr_query, DAT_LMR_FIELD_ALL);
    NOWHERE(PSP, dat_psp_query, DAT_PSP_FIELD_ALL);
    NOWHERE(PZ, dat_pz_query, DAT_PZ_FIELD_ALL);
    NOWHERE(RMR, dat_rmr_query, DAT_RMR_FIELD_ALL);
    NOWHERE(RSP, dat_rsp_query, DAT_RSP_FIELD_ALL);
    NOWHERE(CNO, dat_cno_query, DAT_CNO_FIELD_ALL);
    NOWHERE(SRQ, dat_srq_query, DAT_SRQ_FIELD_ALL);
#ifndef DAT1
    NOWHERE(CSP, dat_csp_query, DAT_CSP_FIELD_ALL);
#endif
    RETURNS(dat_get_handle_type(handles[DAT_HANDLE_TYPE_PZ], NULL), DAT_INVALID_PARAMETER);
    RETURNS(dat_get_consumer_context(handles[DAT_HANDLE_TYPE_PZ], NULL), DAT_INVALID_PARAMETER);
}
