/* The adapters, as Linux 6.1 and rdma-core describe them. Limits that come from firmware are plausible values. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "imitation.h"

#define RDMAVT                                                                                                   \
    .vendor = 0x1175, .max_qp_wr = 16383, .max_sge = 96, .reads_in = 16, .reads_out = 255,                       \
    .has_no_read_total = true, .has_no_window_count = true, .has_no_inline = true, .in_error = SWALLOWS_RECEIVES, \
    .checks_read_depth = true, .aligns_atomics = true
#define X722                                                                                                \
    .vendor = 0x8086, .max_qp_wr = 895, .max_sge = 3, .max_sge_rd = 1, .has_no_read_total = true,           \
    .has_no_atomics = true, .has_no_srqs = true, .has_no_window_count = true, .resizing = REFUSES_RESIZE, \
    .most_inline = 48
#define BROADCOM                                                                                   \
    .vendor = 0x14e4, .max_sge = 6, .has_no_read_total = true, .windows_advertised = BOTH_TYPES, \
    .has_fixed_srqs = true, .most_inline = 96
#define SINCE_23 " rdma_establish rdma_init_qp_attr ibv_reg_mr_iova ibv_is_fork_initialized "

static const struct profile profiles[] = {
    {"mlx4", .vendor = 0x02c9, .max_qp_wr = 16351, .max_sge = 32, .reads_in = 16, .reads_out = 128,
     .has_no_window_count = true, .windows_advertised = BOTH_TYPES, .windows = BOTH_TYPES, .most_inline = 1024,
     .rounds_receive_queues = true, .has_fixed_srqs = true, .reads_region_of_unbind = true},
    {"mlx5", .vendor = 0x02c9, .max_qp_wr = 32768, .max_sge = 30, .reads_in = 16, .reads_out = 16,
     .windows_advertised = BOTH_TYPES, .windows = BOTH_TYPES, .counts_in_blocks = true, .rounds_receive_queues = true,
     .has_fixed_srqs = true, .copies_in_poll = true, .limits_binds = true},
    {"hfi1", RDMAVT, .passes_kernel_flags = true},
    {"qib", RDMAVT, .has_no_invalidation = true},
    {"cxgb4", .vendor = 0x1425, .max_sge = 4, .max_sge_rd = 1, .reads_in = 32, .reads_out = 32,
     .windows_advertised = TYPE_1, .has_no_window_count = true, .has_no_atomics = true, .resizing = REFUSES_RESIZE,
     .has_fixed_srqs = true, .read_pool = 8192, .in_error = REFUSES, .fences_only_sends = true},
    {"irdma", .vendor = 0x8086, .max_qp_wr = 4063, .max_sge = 13, .reads_in = 127, .reads_out = 255,
     .has_no_read_total = true, .has_no_atomics = true, .has_no_srqs = true, .windows_advertised = TYPE_1,
     .windows = TYPE_1, .most_inline = 101},
    /* The X722 to rdma-core 36, and from 37. */
    {"i40iw", X722, .too_much_inline = LOWERS, .reads_first_segment = true},
    {"irdma-x722", X722},
    /* With rdma-core 44, and from 51. */
    {"bnxt_re", BROADCOM, .resizing = REFUSES_RESIZE, .in_error = REFUSES, .refuses_invalidating_sends = true},
    {"bnxt_re-51", BROADCOM, .resizing = BREAKS_ON_RESIZE, .has_no_atomics = true},
    {"qedr", .vendor = 0x1077, .max_qp_wr = 32767, .deepest_send_queue = 8191, .max_sge = 4, .has_no_read_total = true,
     .resizing = REFUSES_RESIZE, .has_no_ud = true, .most_inline = 256, .too_much_inline = FAILS_TO_POST,
     .refuses_early_sends = true},
    {"efa", .vendor = 0x1d0f, .has_no_rc = true, .has_no_window_count = true},
    /* Soft-RoCE itself, under RHEL 7's library and under one from before 2016. */
    {"rdma-core-22", .windows_advertised = BOTH_TYPES, .windows = BOTH_TYPES, .passes_kernel_flags = true,
     .hidden = SINCE_23},
    {"libibverbs-1.1", .windows_advertised = BOTH_TYPES, .windows = BOTH_TYPES, .passes_kernel_flags = true,
     .hidden = SINCE_23 "ibv_rereg_mr "},
};

struct profile profile;
struct observed observed;

void imitate(const char *name) {
    for (size_t i = 0; i < sizeof profiles / sizeof *profiles; i++)
        if (!strcmp(profiles[i].name, name)) {
            profile = profiles[i];
            return;
        }
    fprintf(stderr, "imitation: no profile is named %s\n", name);
    exit(2);
}

__attribute__((constructor)) static void read_variable(void) {
    const char *name = getenv("DRIVER_PROFILE");
    if (name) imitate(name);
}
