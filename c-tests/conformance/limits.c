/* Under the limits that batch systems set, a call works or fails with a status and a message. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "process.h"

static int resource;
static rlim_t limit;

static void set_limit(rlim_t value) {
    struct rlimit both;
    CHECK(getrlimit(resource, &both) == 0);
    both.rlim_cur = value < both.rlim_max ? value : both.rlim_max;
    CHECK(setrlimit(resource, &both) == 0);
}

static void work_under_the_limit(struct peer parent) {
    struct end *a, *b;
    (void)parent;
    set_limit(limit);
    open_pair(&a, &b);
    struct region region = {.bytes = a->memory->bytes, .size = KIB};
    int regions = a->node->limits.max_lmrs < 2000 ? a->node->limits.max_lmrs : 100;
    for (int i = 1; i < regions; i++) OK(register_region(a->node, a->node->pz, &region, ALL_RIGHTS));
    exchange(a, b);
    if (limit >= MIB && strstr(options.adapter, "shm")) CHECK(runs_on(a->node, "shm"));
    /* Its message goes to a file that may be at the limit. */
    RETURNS(dat_pz_free(a->ep), DAT_INVALID_HANDLE);
}

TEST(any_limit_on_file_size_will_do) {
    static const rlim_t limits[] = {10000 * KIB, MIB, 128 * KIB, 100 * KIB, 99 * KIB, 0};
    resource = RLIMIT_FSIZE;
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        context("%zu bytes", (size_t)(limit = limits[i]));
        join_peer(start_peer(work_under_the_limit));
    }
}

/* It allocates nothing itself. */
static DAT_RETURN create_until_refused(DAT_IA_HANDLE ia, DAT_COUNT depth) {
    static unsigned char bytes[64];
    struct node node = {.ia = ia};
    struct region region = {.bytes = bytes, .size = sizeof bytes};
    DAT_EP_ATTR attributes = usual_attributes();
    DAT_EVD_HANDLE evd;
    DAT_EP_HANDLE ep;
    attributes.max_recv_dtos = attributes.max_request_dtos = depth;
    DAT_RETURN status = dat_pz_create(ia, &node.pz);
    while (status == DAT_SUCCESS) {
        status = dat_evd_create(ia, depth, DAT_HANDLE_NULL, DAT_EVD_DTO_FLAG, &evd);
        if (status == DAT_SUCCESS) status = dat_ep_create(ia, node.pz, evd, evd, DAT_HANDLE_NULL, &attributes, &ep);
        if (status == DAT_SUCCESS) status = register_region(&node, node.pz, &region, ALL_RIGHTS);
    }
    return status;
}

static size_t headroom;
static DAT_COUNT depth;

static void run_out_of_memory(struct peer parent) {
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia;
    (void)parent;
    set_limit(status_figure(resource == RLIMIT_AS ? "VmSize" : "VmData") * KIB + headroom);
    DAT_RETURN opened = dat_ia_open(options.adapter, 8, &async, &ia);
    DAT_RETURN refusal = opened == DAT_SUCCESS ? create_until_refused(ia, depth) : opened;
    if (opened == DAT_SUCCESS) OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    set_limit(RLIM_INFINITY);
    if (opened == DAT_SUCCESS) RETURNS(refusal, DAT_INSUFFICIENT_RESOURCES);
    CHECK(own_lines_logged() >= 1);
}

/* Before Linux 4.7 the limit on data does not count mappings, and the case would take all of the host's memory. */
static bool is_enforced(int kind) {
    resource = kind;
    set_limit(MIB);
    void *mapping = mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    set_limit(RLIM_INFINITY);
    return mapping == MAP_FAILED;
}

TEST(running_out_of_memory_is_an_error_and_no_abort) {
    /* A software adapter's table of keys takes 64 MiB of address space. A driver takes long to use that much. */
    static const size_t headrooms[] = {0, 100 * KIB, MIB, 3 * MIB, 5 * MIB, 65 * MIB, 67 * MIB, 68 * MIB, 100 * MIB};
    if (!is_enforced(RLIMIT_AS)) leave_out("limit on memory that this host enforces");
    int second = is_enforced(RLIMIT_DATA) ? RLIMIT_DATA : RLIMIT_AS;
    struct node *node = open_node();
    size_t count = is_software(node) ? COUNT_OF(headrooms) : 5;
    close_node(node, DAT_CLOSE_ABRUPT_FLAG);
    for (size_t i = 0; i < 4 * count; i++) {
        resource = i % 2 ? RLIMIT_AS : second;
        depth = i / 2 % 2 ? 4000 : 16;
        headroom = headrooms[i / 4];
        context("%zu bytes left of limit %d, queues of %d", headroom, resource, depth);
        join_peer(start_peer(run_out_of_memory));
    }
}
