/* The device's query, and the making and changing of queues. */
#include <string.h>
#include <unistd.h>

#include "driver.h"

static void replace(int *limit, int imitated) {
    if (imitated) *limit = imitated;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct ibv_context *context = REAL(ibv_open_device)(device);
    if (context) patch_operations(&context->ops);
    return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device) {
    const unsigned type_2 = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    int error = REAL(ibv_query_device)(context, device);
    if (profile.vendor) device->vendor_id = profile.vendor;
    replace(&device->max_qp_wr, profile.max_qp_wr);
    replace(&device->max_sge, profile.max_sge);
    replace(&device->max_sge_rd, profile.max_sge_rd ? profile.max_sge_rd : profile.max_sge);
    replace(&device->max_qp_rd_atom, profile.reads_in);
    replace(&device->max_qp_init_rd_atom, profile.reads_out);
    device->max_res_rd_atom = profile.has_no_read_total ? 0 : device->max_qp * device->max_qp_rd_atom;
    replace(&device->max_res_rd_atom, profile.read_pool);
    if (profile.has_no_window_count) device->max_mw = 0;
    if (profile.has_no_atomics) device->atomic_cap = IBV_ATOMIC_NONE;
    if (profile.has_no_srqs) device->max_srq = device->max_srq_wr = device->max_srq_sge = 0;
    if (profile.has_no_invalidation) device->device_cap_flags &= ~IBV_DEVICE_MEM_MGT_EXTENSIONS;
    if (!(profile.windows_advertised & TYPE_1)) device->device_cap_flags &= ~IBV_DEVICE_MEM_WINDOW;
    if (!(profile.windows_advertised & TYPE_2)) device->device_cap_flags &= ~type_2;
    return error;
}

struct ibv_cq *_Atomic broken_cq;

int ibv_resize_cq(struct ibv_cq *cq, int entries) {
    if (profile.resizing == BREAKS_ON_RESIZE) broken_cq = cq;
    return profile.resizing == RESIZES ? REAL(ibv_resize_cq)(cq, entries) : EOPNOTSUPP;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attributes) {
    return profile.has_no_srqs ? REFUSE(EOPNOTSUPP) : REAL(ibv_create_srq)(pd, attributes);
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attributes, int mask) {
    return profile.has_fixed_srqs && mask & IBV_SRQ_MAX_WR ? EINVAL : REAL(ibv_modify_srq)(srq, attributes, mask);
}

struct pair *pair_of(uint32_t qp_num) {
    /* Soft-RoCE counts its numbers up, and no test keeps a queue pair while so many others are made. */
    static struct pair pairs[1 << 15];
    return &pairs[qp_num % (sizeof pairs / sizeof *pairs)];
}

enum ibv_qp_state state_of(struct ibv_qp *qp) {
    struct ibv_qp_attr attributes;
    struct ibv_qp_init_attr initial;
    return REAL(ibv_query_qp)(qp, &attributes, IBV_QP_STATE, &initial) ? IBV_QPS_ERR : attributes.qp_state;
}

static unsigned round_up(unsigned value, unsigned unit) {
    return (value + unit - 1) / unit * unit;
}

static bool is_above(unsigned value, unsigned limit) {
    return limit && value > limit;
}

/* Changes the sizes to those that the driver gives. Returns false if it refuses them. */
static bool grant(struct ibv_qp_cap *size) {
    if (is_above(size->max_send_wr, profile.deepest_send_queue) || is_above(size->max_send_wr, profile.max_qp_wr) ||
        is_above(size->max_recv_wr, profile.max_qp_wr) || is_above(size->max_send_sge, profile.max_sge) ||
        is_above(size->max_recv_sge, profile.max_sge))
        return false;
    if (profile.counts_in_blocks) {
        unsigned segments = 16 * size->max_send_sge, data = round_up(size->max_inline_data + 4, 16);
        unsigned request = round_up(192 + (segments > data ? segments : data), 64);
        if (size->max_send_wr * request > 64u * profile.max_qp_wr) return false;
        size->max_inline_data = request - 192 - 4;
    }
    if (profile.has_no_inline) size->max_inline_data = 0;
    if (is_above(size->max_inline_data, profile.most_inline) && profile.too_much_inline != FAILS_TO_POST) {
        if (profile.too_much_inline == FAILS_TO_CREATE) return false;
        size->max_inline_data = profile.most_inline;
    }
    while (profile.rounds_receive_queues && size->max_recv_wr & (size->max_recv_wr - 1)) size->max_recv_wr++;
    return true;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes) {
    const char *copying = getenv("MLX5_SCATTER_TO_CQE");
    struct ibv_qp_init_attr given = *attributes;
    if (given.qp_type == IBV_QPT_UD ? profile.has_no_ud : profile.has_no_rc) return REFUSE(EOPNOTSUPP);
    if (!grant(&given.cap)) return REFUSE(EINVAL);
    struct ibv_qp_cap granted = given.cap;
    struct ibv_qp *qp = REAL(ibv_create_qp)(pd, &given);
    if (!qp) return NULL;
    attributes->cap = granted;
    observed.receive_queue_size = granted.max_recv_wr;
    observed.queue_pairs_made++;
    struct pair *pair = pair_of(qp->qp_num);
    *pair = (struct pair){.inline_size = granted.max_inline_data};
    if (is_above(pair->inline_size, profile.most_inline)) pair->inline_size = profile.most_inline;
    if (profile.copies_in_poll && !(copying && !strcmp(copying, "0")))
        pair->room = REAL(ibv_reg_mr)(pd, pair->small, sizeof pair->small, IBV_ACCESS_LOCAL_WRITE);
    return qp;
}

static atomic_int pool_used;

int ibv_destroy_qp(struct ibv_qp *qp) {
    struct pair pair = *pair_of(qp->qp_num);
    int error = REAL(ibv_destroy_qp)(qp);
    if (error) return error;
    pool_used -= pair.from_pool;
    return pair.room ? REAL(ibv_dereg_mr)(pair.room) : 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *wanted, int mask) {
    enum { SOFT_ROCE_READS = 128, SOFT_ROCE_ACKNOWLEDGEMENT_US = 1000 };
    struct ibv_qp_attr attributes = *wanted;
    struct pair *pair = pair_of(qp->qp_num);
    if (mask & IBV_QP_MAX_DEST_RD_ATOMIC) {
        int reads = attributes.max_dest_rd_atomic;
        if (is_above(reads, profile.reads_in)) return EINVAL;
        if (is_above(pool_used + reads, profile.read_pool)) return errno = ENOMEM;
        pool_used += pair->from_pool = observed.reads_in = reads;
    }
    if (mask & IBV_QP_MAX_QP_RD_ATOMIC) {
        if (is_above(attributes.max_rd_atomic, profile.reads_out)) return EINVAL;
        pair->reads_out = observed.reads_out = attributes.max_rd_atomic;
    }
    if (mask & IBV_QP_MIN_RNR_TIMER) observed.rnr_timers[attributes.min_rnr_timer % 32]++;

    /* The rest hides what Soft-RoCE does and no adapter would. */
    if (attributes.max_rd_atomic > SOFT_ROCE_READS) attributes.max_rd_atomic = SOFT_ROCE_READS;
    if (attributes.retry_cnt == 7) attributes.retry_cnt = 6;
    if (profile.vendor && mask & IBV_QP_STATE && attributes.qp_state == IBV_QPS_ERR && qp->state == IBV_QPS_RTS)
        usleep(SOFT_ROCE_ACKNOWLEDGEMENT_US);
    return REAL(ibv_modify_qp)(qp, &attributes, mask);
}
