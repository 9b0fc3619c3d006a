/* Faults of a verbs device, which each case adds for itself. For spare-roce and spare-iwarp, inside rdma-vm. */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <sys/mount.h>

#include "lab.h"

static struct end *a, *b;
static const char *driver; /* The device is named after it, with a 9. */

static void add_device(void) {
    char host[64];
    CHECK(gethostname(host, sizeof host) == 0);
    if (strcmp(host, "rdma-vm") != 0) FAIL("this case changes devices, so it runs only inside rdma-vm");
    driver = strstr(options.adapter, "iwarp") ? "siw" : "rxe";
    shell("rdma link del %s9 2>/dev/null; ip link del spare0 2>/dev/null; ip link del spare1 2>/dev/null; :", driver);
    shell("ip link add spare0 type dummy");
    shell("ip address add 10.9.1.1/24 dev spare0 && ip link set spare0 up");
    shell("rdma link add %s9 type %s netdev spare0", driver, driver);
}

static void check_adapter_is_usable(void) {
    a = new_end(open_node());
    b = new_end(a->node);
    /* Once its link has been down, Soft-RoCE loses the queue pair that carries connection requests. */
    if (is_soft_roce(a->node)) return;
    connect_ends(a, b);
    exchange(a, b);
}

TEST(open_gives_up_on_a_link_that_stays_down) {
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia;
    add_device();
    shell("ip link set spare0 down");
    uint64_t start = now();
    CHECK(dat_ia_open(options.adapter, 8, &async, &ia) != DAT_SUCCESS);
    CHECK(now() - start < 10 * SECOND && lines_logged("down") == 1);
    shell("ip link set spare0 up");
    check_adapter_is_usable();
}

static void *unmount_soon(void *path) {
    usleep(SECOND);
    CHECK(umount2(path, MNT_DETACH) == 0);
    return NULL;
}

/* The guest has no subnet manager to restart, so files over the port's own say what InfiniBand would. */
TEST(open_outlasts_a_restart_of_the_subnet_manager) {
    char state[64];
    add_device();
    close_node(open_node(), DAT_CLOSE_ABRUPT_FLAG);
    snprintf(state, sizeof state, "/sys/class/infiniband/%s9/ports/1/state", driver);
    shell("echo '2: INIT' > /run/waiting-port && mount --bind /run/waiting-port %s", state);
    shell("echo InfiniBand > /run/link-layer && mount --bind /run/link-layer $(dirname %s)/link_layer", state);
    uint64_t start = now();
    if (strcmp(driver, "siw") == 0) {
        /* iWARP has no subnet manager to wait for. */
        DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
        DAT_IA_HANDLE ia;
        CHECK(dat_ia_open(options.adapter, 8, &async, &ia) != DAT_SUCCESS && lines_logged("down") == 1);
        CHECK(umount2(state, MNT_DETACH) == 0);
        open_node();
        return;
    }
    pthread_t thread = start_thread(unmount_soon, state);
    open_node();
    CHECK(now() - start >= SECOND);
    pthread_join(thread, NULL);
    CHECK_SILENT();
}

TEST(the_adapter_works_after_its_link_went_down_and_up) {
    add_device();
    open_pair(&a, &b);
    shell("ip link set spare0 down");
    for (int id = 0; id < 8; id++) OK(post_read(a, first(a, KIB), remote(b->memory, 0, KIB), id, NO_FLAGS));
    usleep(300 * MS);
    shell("ip link set spare0 up");
    /* Traffic within one host may survive the outage, so either outcome will do. */
    for (int id = 0; id < 8; id++) expect_completion(a->requests, id);
    OK(dat_ep_disconnect(a->ep, DAT_CLOSE_ABRUPT_FLAG));
    if (is_soft_roce(b->node)) OK(dat_ep_disconnect(b->ep, DAT_CLOSE_ABRUPT_FLAG));
    expect_ended(a);
    expect_ended(b);
    free_end(a);
    free_end(b);
    check_adapter_is_usable();
}

TEST(an_address_where_nothing_answers_gives_one_event_in_time) {
    add_device();
    check_silent_address(new_end(open_node()), "10.9.1.77", "spare0");
}

static void lose_the_device(struct peer parent) {
    open_pair(&a, &b);
    for (int id = 0; id < 4; id++) OK(post_receive(b, first(b, 8), id));
    struct waiter *waiter = start_waiter(b->connection);
    meet(parent);
    OK(join_waiter(waiter));
    CHECK(waiter->event.event_number == DAT_CONNECTION_EVENT_BROKEN ||
          waiter->event.event_number == DAT_CONNECTION_EVENT_DISCONNECTED);
    expect_ended(a);
    CHECK_EQ(expect_settled(b->receives, 4), 4);
    expect_event(b->node->async, DAT_ASYNC_ERROR_IA_CATASTROPHIC);
    free_end(a);
}

TEST(removal_ends_connections_and_the_adapter_still_closes) {
    add_device();
    struct peer user = start_peer(lose_the_device);
    meet(user);
    /* The kernel may hold this until the user has let go of the device. */
    shell("rdma link del %s9", driver);
    join_peer(user);
    add_device();
    open_pair(&a, &b);
    exchange(a, b);
}

/* No software device can be made to fail a poll, so this program stands between the library and the driver. */
static int (*drivers_poll)(struct ibv_cq *, int, struct ibv_wc *);
static atomic_bool polls_fail;

static int faulty_poll(struct ibv_cq *cq, int count, struct ibv_wc *completions) {
    return polls_fail ? -2 : drivers_poll(cq, count, completions);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *device, int size, void *owner, struct ibv_comp_channel *channel,
                             int vector) {
    __typeof__(ibv_create_cq) *create = dlvsym(RTLD_NEXT, "ibv_create_cq", "IBVERBS_1.1");
    if (device->ops.poll_cq != faulty_poll) {
        drivers_poll = device->ops.poll_cq;
        device->ops.poll_cq = faulty_poll;
    }
    return create(device, size, owner, channel, vector);
}

TEST(a_failing_poll_is_not_taken_for_an_empty_one) {
    DAT_EVENT event;
    add_device();
    a = new_end(open_node());
    b = new_end(a->node);
    connect_ends(a, b);
    OK(post_receive(b, first(b, 8), 1));
    struct waiter *waiter = start_waiter(b->receives);
    polls_fail = true;
    CHECK(drivers_poll);
    RETURNS(dat_evd_dequeue(a->requests, &event), DAT_INTERNAL_ERROR);
    /* The poll of the waiter's own queue fails as this arrives, if the first failure has not woken it already. */
    post_send(a, first(a, 8), 1, NO_FLAGS);
    CHECK(join_waiter(waiter) != DAT_SUCCESS ||
          waiter->event.event_data.dto_completion_event_data.status != DAT_DTO_SUCCESS);
    CHECK(next_event(a->node->async).event_data.asynch_error_event_data.dat_handle != DAT_HANDLE_NULL);
    CHECK_EQ(lines_logged("driver"), 1);
    CHECK(lines_logged(a->node->limits.adapter_name) >= 1 && lines_logged("module") == 1);
}

/* Nor does one refuse a queue that is within its advertised depth, as mlx5 does. */
static unsigned deepest_queue = ~0u, most_inline = ~0u, inline_asked;
static int shortages;

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *attributes) {
    __typeof__(ibv_create_qp) *create = dlvsym(RTLD_NEXT, "ibv_create_qp", "IBVERBS_1.1");
    inline_asked = attributes->cap.max_inline_data;
    if (shortages > 0)
        shortages--, errno = ENOMEM;
    else if (attributes->cap.max_send_wr <= deepest_queue && inline_asked <= most_inline)
        return create(domain, attributes);
    else
        errno = EINVAL;
    return NULL;
}

TEST(a_deep_endpoint_gets_what_the_device_grants) {
    DAT_EP_ATTR attributes = usual_attributes();
    add_device();
    deepest_queue = 3000;
    attributes.max_request_dtos = 10000;
    open_pair_with(&a, &b, attributes);
    DAT_EP_PARAM parameters = parameters_of(a);
    CHECK(parameters.ep_attr.max_request_dtos >= 3000 - 16 && parameters.ep_attr.max_request_dtos < 3000);
    exchange(a, b);
}

TEST(a_passing_shortage_is_an_error_and_shrinks_nothing) {
    DAT_EP_ATTR attributes = usual_attributes();
    add_device();
    attributes.max_request_dtos = 10000;
    a = new_bare_end(open_node());
    shortages = 1;
    RETURNS(create_endpoint(a, &attributes), DAT_INSUFFICIENT_RESOURCES);
    OK(create_endpoint(a, &attributes));
    CHECK_EQ(parameters_of(a).ep_attr.max_request_dtos, 10000);
    CHECK_EQ(inline_asked, 64);
}

TEST(one_endpoints_limit_on_inline_data_binds_no_other) {
    add_device();
    most_inline = 16;
    a = new_end(open_node());
    CHECK_EQ(inline_asked, 16);
    most_inline = ~0u;
    b = new_end(a->node);
    CHECK_EQ(inline_asked, 64);
    connect_ends(a, b);
    exchange(a, b);
}

#define PORT_RANGE "/proc/sys/net/ipv4/ip_local_port_range"

static void take_tcp_port(const struct node *node, int port) {
    struct sockaddr_storage address = node->address;
    int holder = socket(address.ss_family, SOCK_STREAM, 0);
    *port_of(&address) = htons(port);
    CHECK(bind(holder, (struct sockaddr *)&address, sizeof address) == 0);
}

/* rdma_cm picks ports without regard to TCP's, which Soft-iWARP then needs. */
TEST(ports_that_tcp_sockets_hold_are_passed_over) {
    add_device();
    struct node *node = open_node();
    shell("cat " PORT_RANGE " > /run/port-range && echo 12000 12511 > " PORT_RANGE);
    for (int port = 12000; port < 12512; port += 2) take_tcp_port(node, port);
    for (int round = 0; round < 16; round++) {
        a = new_end(node);
        b = new_end(node);
        connect_ends(a, b);
        exchange(a, b);
        free_end(a);
        free_end(b);
    }
    shell("cat /run/port-range > " PORT_RANGE);
    CHECK_SILENT();
}

TEST(an_address_that_has_moved_to_another_device_is_named) {
    add_device();
    struct node *before = open_node();
    shell("ip link add spare1 type dummy && ip link set spare1 up && rdma link add %s8 type %s netdev spare1", driver, driver);
    shell("ip address del 10.9.1.1/24 dev spare0 && ip address add 10.9.1.1/24 dev spare1");
    /* The kernel updates its tables of GIDs a little later. */
    usleep(SECOND);
    struct destination own = {before->address, 4000};
    OK(dial(a = new_end(before), own));
    expect_connection(a, DAT_CONNECTION_EVENT_UNREACHABLE);
    CHECK_EQ(lines_logged("has moved from"), 1);
}

/* Soft-iWARP takes one offset among its mappings for a failure, and queues of one page come to every offset. */
TEST(no_number_of_small_queues_is_unlucky) {
    add_device();
    struct node *node = open_node();
    for (int i = 0; i < 200; i++) new_evd(node, 1, DAT_EVD_DTO_FLAG);
    for (int i = 0; i < 50; i++) new_end(node);
    CHECK_SILENT();
}
