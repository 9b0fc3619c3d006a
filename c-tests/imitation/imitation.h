/* imitation.so makes Soft-RoCE keep the limits and refusals of a real adapter's driver.
 *
 *   DRIVER_PROFILE=mlx5 LD_PRELOAD=imitation.so PROGRAM
 *
 * Queue pairs, data and completions stay the kernel's own. It changes neither sysfs nor the link layer. */
#ifndef IMITATION_H
#define IMITATION_H

#include <stdatomic.h>
#include <stdbool.h>

enum windows { TYPE_1 = 1, TYPE_2 = 2, BOTH_TYPES = 3 };
enum in_error { FLUSHES, SWALLOWS_RECEIVES, REFUSES };
enum resizing { RESIZES, REFUSES_RESIZE, BREAKS_ON_RESIZE };
enum too_much_inline { FAILS_TO_CREATE, LOWERS, FAILS_TO_POST };

/* A number that is 0 leaves Soft-RoCE's own. */
struct profile {
    const char *name;

    /* What the device's query says. */
    unsigned vendor;
    int max_qp_wr, max_sge, max_sge_rd, reads_in, reads_out;
    bool has_no_read_total, has_no_window_count, has_no_atomics, has_no_srqs, has_no_invalidation;
    enum windows windows_advertised, windows;

    /* Creating and resizing. */
    unsigned most_inline, deepest_send_queue;
    enum too_much_inline too_much_inline;
    bool has_no_inline, counts_in_blocks, rounds_receive_queues, has_fixed_srqs, has_no_ud, has_no_rc;
    enum resizing resizing;
    int read_pool;

    /* Posting and completing. */
    enum in_error in_error;
    bool checks_read_depth, aligns_atomics, passes_kernel_flags, fences_only_sends, reads_first_segment;
    bool reads_region_of_unbind, limits_binds, copies_in_poll, refuses_invalidating_sends, refuses_early_sends;

    /* The library's functions that do not exist, each between spaces. */
    const char *hidden;
};

/* The one in force. A test may change it before it opens an adapter. */
extern struct profile profile;
void imitate(const char *name);

/* What the driver has seen of its user. */
extern struct observed {
    atomic_int swallowed_receives, fork_inits, queue_pairs_made;
    atomic_int rnr_timers[32]; /* How often each has been set. */
    /* Of the latest queue pair. */
    atomic_uint receive_queue_size, reads_in, reads_out;
} observed;

#endif
