/* LD_PRELOAD this, and a fifth of the datagrams that the process sends are lost. At exit it says how many. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

static int (*driver_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static unsigned seed = 1, sent, lost;

/* A receiver drops what has the wrong Q_Key, so the send itself still completes. */
static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wanted, struct ibv_send_wr **bad) {
    if (qp->qp_type != IBV_QPT_UD) return driver_post_send(qp, wanted, bad);
    struct ibv_send_wr request = *wanted;
    sent++;
    if (rand_r(&seed) % 5 == 0) {
        request.wr.ud.remote_qkey ^= 1;
        lost++;
    }
    return driver_post_send(qp, &request, bad);
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct ibv_context *context = ((__typeof__(ibv_open_device) *)dlsym(RTLD_NEXT, "ibv_open_device"))(device);
    if (context) {
        driver_post_send = context->ops.post_send;
        context->ops.post_send = post_send;
    }
    return context;
}

__attribute__((destructor)) static void report(void) {
    if (sent) printf("lost %u of %u datagrams\n", lost, sent);
}
