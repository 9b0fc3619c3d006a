/* What the parts of the imitation share. */
#ifndef DRIVER_H
#define DRIVER_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

#include "imitation.h"

#pragma GCC visibility push(hidden)

/* rdma-core's own function of that name. */
void *real_function(const char *name);
#define REAL(name)                                            \
    ({                                                        \
        static __typeof__(name) *_Atomic found;               \
        found ? found : (found = real_function(#name));       \
    })

#define REFUSE(error) (errno = (error), NULL)
#define CRASH(why) (fputs("imitation: the driver would crash on " why "\n", stderr), abort())

enum { SMALL_MESSAGE = 32 };

/* What the driver remembers of a queue pair. */
struct pair {
    unsigned inline_size, reads_out;
    int from_pool;
    /* Stands in for the room in a completion, for one receive at a time. */
    struct ibv_mr *room;
    unsigned char small[SMALL_MESSAGE];
    uint64_t small_id;
    void *small_target;
};

struct pair *pair_of(uint32_t qp_num);
enum ibv_qp_state state_of(struct ibv_qp *qp);
extern struct ibv_cq *_Atomic broken_cq;

/* Puts ours in place of Soft-RoCE's functions for posting, polling and windows. */
void patch_operations(struct ibv_context_ops *operations);

#pragma GCC visibility pop

#endif
