/* Posting, polling and windows, which go through the context's table of functions. */
#include <pthread.h>
#include <string.h>

#include "driver.h"

static struct ibv_context_ops soft_roce;

static int check_bind(const struct ibv_mw_bind_info *bind) {
    if (profile.reads_region_of_unbind && !bind->mr) CRASH("a bind with no region");
    return profile.limits_binds && bind->length > 1ul << 31 ? EOPNOTSUPP : 0;
}

static int check_request(struct ibv_qp *qp, const struct ibv_send_wr *wr) {
    const struct pair *pair = pair_of(qp->qp_num);
    bool is_read = wr->opcode == IBV_WR_RDMA_READ;
    bool is_atomic = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    if (profile.reads_first_segment && is_read && !wr->sg_list) CRASH("a read with no list of segments");
    if (profile.in_error == REFUSES && state_of(qp) == IBV_QPS_ERR) return -EINVAL;
    if (profile.refuses_early_sends && qp->state < IBV_QPS_RTS) return -EINVAL;
    if (is_read && profile.max_sge_rd && wr->num_sge > profile.max_sge_rd) return -EINVAL;
    if (is_atomic && (profile.has_no_atomics || (profile.aligns_atomics && wr->sg_list->addr % 8))) return EINVAL;
    if ((is_read || is_atomic) && profile.checks_read_depth && !pair->reads_out) return EINVAL;
    if (wr->opcode == IBV_WR_SEND_WITH_INV && (profile.has_no_invalidation || profile.refuses_invalidating_sends))
        return EINVAL;
    if (wr->send_flags & IBV_SEND_INLINE && !profile.has_no_inline && wr->sg_list->length > pair->inline_size)
        return -EINVAL;
    return wr->opcode == IBV_WR_BIND_MW ? check_bind(&wr->bind_mw.bind_info) : 0;
}

/* The library posts no chains. */
static int post_send(struct ibv_qp *qp, struct ibv_send_wr *given, struct ibv_send_wr **bad) {
    struct ibv_send_wr wr = *given;
    int cancelling, error;
    /* Soft-RoCE's doorbell is a cancellation point, and an adapter's is not. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    if (!(error = check_request(qp, &wr))) {
        if (profile.has_no_inline) wr.send_flags &= ~IBV_SEND_INLINE;
        if (profile.fences_only_sends && wr.opcode != IBV_WR_SEND && wr.opcode != IBV_WR_SEND_WITH_INV)
            wr.send_flags &= ~IBV_SEND_FENCE;
        error = soft_roce.post_send(qp, &wr, bad);
    }
    *bad = given;
    pthread_setcancelstate(cancelling, NULL);
    return error;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *given, struct ibv_recv_wr **bad) {
    struct pair *pair = pair_of(qp->qp_num);
    struct ibv_recv_wr wr = *given;
    struct ibv_sge room;
    if (profile.in_error != FLUSHES && state_of(qp) == IBV_QPS_ERR) {
        if (profile.in_error == REFUSES) return *bad = given, -EINVAL;
        observed.swallowed_receives++;
        return 0;
    }
    if (pair->room && !pair->small_target && wr.num_sge == 1 && wr.sg_list->length <= SMALL_MESSAGE) {
        room = (struct ibv_sge){(uintptr_t)pair->small, wr.sg_list->length, pair->room->lkey};
        pair->small_id = wr.wr_id;
        pair->small_target = (void *)wr.sg_list->addr;
        wr.sg_list = &room;
    }
    int error = soft_roce.post_recv(qp, &wr, bad);
    *bad = given;
    return error;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions) {
    enum { KERNEL_WITH_INVALIDATE = 1 << 2 };
    if (cq == broken_cq) CRASH("a poll after a failed resize");
    int count = soft_roce.poll_cq(cq, most, completions);
    for (struct ibv_wc *wc = completions; wc < completions + count; wc++) {
        struct pair *pair = pair_of(wc->qp_num);
        if (!profile.passes_kernel_flags && wc->wc_flags & KERNEL_WITH_INVALIDATE)
            wc->wc_flags ^= KERNEL_WITH_INVALIDATE | IBV_WC_WITH_INV;
        if (pair->small_target && wc->wr_id == pair->small_id) {
            if (wc->status == IBV_WC_SUCCESS) memcpy(pair->small_target, pair->small, wc->byte_len);
            pair->small_target = NULL;
        }
    }
    return count;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type) {
    return profile.windows & (type == IBV_MW_TYPE_1 ? TYPE_1 : TYPE_2) ? soft_roce.alloc_mw(pd, type) : REFUSE(EOPNOTSUPP);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind) {
    if (profile.limits_binds && bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED) return EINVAL;
    int error = check_bind(&bind->bind_info);
    return error ? error : soft_roce.bind_mw(qp, mw, bind);
}

void patch_operations(struct ibv_context_ops *operations) {
    if (operations->post_send == post_send) return;
    soft_roce = *operations;
    operations->post_send = post_send;
    operations->post_recv = post_recv;
    operations->poll_cq = poll_cq;
    operations->alloc_mw = alloc_mw;
    operations->bind_mw = bind_mw;
}
