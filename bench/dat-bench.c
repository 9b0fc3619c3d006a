/* Measures a DAT adapter as a program meets it: through the C interface, on heap memory. */
#include "link.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "usage: dat-bench ADAPTER WORK BYTES COUNT [HELD]\n"
    "Prints the microseconds that one of COUNT steps takes, with HELD connections open (default 1).\n"
    "  send      half a round trip of sends\n"
    "  stream    one send of a one-way stream\n"
    "  write     half a round trip of RDMA writes, each awaited with no DAT call\n"
    "  notify    half a round trip of: an RDMA write, the wait for its completion, and an empty send\n"
    "            on a second connection, as Open MPI moves a large message\n"
    "  dequeue   a dequeue that finds nothing\n"
    "  connect   setting up one of the HELD connections\n"
    "  resident  not a time: the KiB that each holds when idle, after a send each way\n"
    "  lmr       registering and freeing memory, beside HELD other regions";

/* One request in this many is signalled, which frees the slots of those before it. */
#define SIGNAL_EVERY 32
enum { RECEIVE, REQUEST, AWAITED_WRITE };

static struct buffers buffers;
static struct region out, in;
static DAT_RMR_TRIPLET peer_in;
static DAT_EP_HANDLE endpoint, for_notices;
static long requests_posted, requests_done, arrivals, writes_awaited;

static void poll_once(void) {
    DAT_EVENT event;
    DAT_RETURN status = dat_evd_dequeue(completions, &event);
    if (DAT_GET_TYPE(status) == DAT_QUEUE_EMPTY) return;
    CHECK(status);
    DAT_DTO_COMPLETION_EVENT_DATA *done = &event.event_data.dto_completion_event_data;
    if (done->status != DAT_DTO_SUCCESS) die("a transfer ended with status %d", done->status);
    if (done->user_cookie.as_64 == RECEIVE)
        arrivals++;
    else if (done->user_cookie.as_64 == AWAITED_WRITE)
        writes_awaited--;
    else
        requests_done += SIGNAL_EVERY;
}

static void post_receive(DAT_EP_HANDLE on) {
    DAT_DTO_COOKIE cookie = {.as_64 = RECEIVE};
    CHECK(dat_ep_post_recv(on, 1, &in.local, cookie, DAT_COMPLETION_DEFAULT_FLAG));
}

static void await_receive(void) {
    while (arrivals == 0) poll_once();
    arrivals--;
}

/* Waits for a free slot, and gives the flags of the request that takes it. */
static DAT_COMPLETION_FLAGS next_request(void) {
    while (requests_posted - requests_done >= DEPTH) poll_once();
    return ++requests_posted % SIGNAL_EVERY ? DAT_COMPLETION_SUPPRESS_FLAG : DAT_COMPLETION_DEFAULT_FLAG;
}

static void post_send(void) {
    DAT_DTO_COOKIE cookie = {.as_64 = REQUEST};
    CHECK(dat_ep_post_send(endpoint, 1, &out.local, cookie, next_request()));
}

static void send_step(void) {
    if (side == 1) await_receive();
    post_send();
    post_receive(endpoint);
    if (side == 0) await_receive();
}

static double time_sends(long count) {
    post_receive(endpoint);
    barrier();
    double round_trip = time_steps(send_step, count);
    check_received(&buffers, buffers.size);
    return round_trip / 2;
}

/* Ends with an answer from the receiver, so that what is still in flight is timed too. */
static double stream(long count) {
    double start = now_us();
    if (side == 0) {
        post_receive(endpoint);
        for (long i = 0; i < count; i++) post_send();
        await_receive();
    } else {
        for (long i = 0; i < count; i++) {
            await_receive();
            post_receive(endpoint);
        }
        post_send();
    }
    return (now_us() - start) / count;
}

static double time_stream(long count) {
    for (int i = 0; side == 1 && i < DEPTH; i++) post_receive(endpoint);
    barrier();
    stream(count / 10 + 1);
    double each = stream(count);
    check_received(&buffers, buffers.size);
    return each;
}

static void post_write(unsigned char turn) {
    DAT_DTO_COOKIE cookie = {.as_64 = REQUEST};
    buffers.out[buffers.size - 1] = turn;
    CHECK(dat_ep_post_rdma_write(endpoint, 1, &out.local, cookie, &peer_in, next_request()));
}

static void write_step(void) {
    static unsigned char turn;
    turn++;
    if (side == 0) post_write(turn);
    while (__atomic_load_n(&buffers.in[buffers.size - 1], __ATOMIC_ACQUIRE) != turn) {}
    if (side == 1) post_write(turn);
}

static double time_writes(long count) {
    swap(&in.remote, &peer_in, sizeof peer_in);
    double round_trip = time_steps(write_step, count);
    check_received(&buffers, buffers.size - 1);
    return round_trip / 2;
}

static void notify_step(void) {
    DAT_DTO_COOKIE awaited = {.as_64 = AWAITED_WRITE}, notice = {.as_64 = REQUEST};
    if (side == 1) await_receive();
    CHECK(dat_ep_post_rdma_write(endpoint, 1, &out.local, awaited, &peer_in, DAT_COMPLETION_DEFAULT_FLAG));
    for (writes_awaited = 1; writes_awaited;) poll_once();
    post_receive(for_notices);
    CHECK(dat_ep_post_send(for_notices, 0, NULL, notice, next_request()));
    if (side == 0) await_receive();
}

static double time_notices(long count) {
    for_notices = connect_endpoint(1);
    post_receive(for_notices);
    swap(&in.remote, &peer_in, sizeof peer_in);
    double round_trip = time_steps(notify_step, count);
    check_received(&buffers, buffers.size);
    return round_trip / 2;
}

static double resident_kib(void) {
    char line[128];
    long kib = -1;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    REQUIRE(file);
    while (fgets(line, sizeof line, file) && sscanf(line, "Rss: %ld", &kib) != 1) {}
    fclose(file);
    REQUIRE(kib > 0);
    return kib;
}

/* A connection that has never carried anything would flatter the figures for idle ones. */
static void use_once(DAT_EP_HANDLE idle) {
    DAT_DTO_COOKIE cookie = {.as_64 = REQUEST};
    post_receive(idle);
    barrier();
    CHECK(dat_ep_post_send(idle, 1, &out.local, cookie, DAT_COMPLETION_SUPPRESS_FLAG));
    await_receive();
}

static void lmr_step(void) { CHECK(dat_lmr_free(register_memory(buffers.in, buffers.size).lmr)); }

static double time_lmrs(long count, long held) {
    unsigned char *others = malloc(held * 64);
    REQUIRE(others);
    for (long i = 0; i < held; i++) register_memory(others + i * 64, 64);
    time_steps(lmr_step, count);
    /* The marks between which bench/run counts system calls. */
    getppid();
    double each = time_steps(lmr_step, count);
    getppid();
    return each;
}

static double measure_connected(const char *work, long count, long held) {
    out = register_memory(buffers.out, buffers.size);
    in = register_memory(buffers.in, buffers.size);
    DAT_EP_HANDLE *idle = calloc(held, sizeof *idle);
    REQUIRE(idle);
    meet_peer();

    double kib_before = resident_kib(), start = now_us();
    endpoint = connect_endpoint(1);
    for (long i = 1; i < held; i++) idle[i] = connect_endpoint(0);
    if (!strcmp(work, "connect")) return (now_us() - start) / held;
    for (long i = 1; i < held; i++) use_once(idle[i]);
    barrier();

    if (!strcmp(work, "send")) return time_sends(count);
    if (!strcmp(work, "stream")) return time_stream(count);
    if (!strcmp(work, "write")) return time_writes(count);
    if (!strcmp(work, "notify")) return time_notices(count);
    if (!strcmp(work, "dequeue")) return side == 0 ? time_steps(poll_once, count) : 0;
    if (strcmp(work, "resident")) die("%s", usage);
    double mine = (resident_kib() - kib_before) / held, theirs;
    swap(&mine, &theirs, sizeof mine);
    return mine > theirs ? mine : theirs;
}

int main(int argc, char **argv) {
    if (argc != 5 && argc != 6) die("%s", usage);
    long size = positive(argv[3]), count = positive(argv[4]), held = argc == 6 ? positive(argv[5]) : 1;
    int alone = !strcmp(argv[2], "lmr");
    if (alone)
        pin(0);
    else
        split();
    buffers = make_buffers(size);
    open_adapter(argv[1]);
    double result = alone ? time_lmrs(count, held) : measure_connected(argv[2], count, held);
    if (!alone) barrier();
    CHECK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    return report(result);
}
