/* Measures threads that share one adapter, each with endpoints and EVDs of its own. */
#include "link.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] = "usage: threads ADAPTER 1|2|register COUNT\n"
                            "  1, 2      so many threads send 8 bytes to themselves until one has done so COUNT times;\n"
                            "            prints the microseconds for each message of them all\n"
                            "  register  prints the longest dequeue while another thread registers COUNT MiB,\n"
                            "            as a share of that registration's time";

enum { BURST = 16 };

static struct worker {
    DAT_EP_HANDLE sender, receiver;
    DAT_EVD_HANDLE sent, received;
    struct region out, in;
    struct buffers buffers;
    long messages;
} workers[2];

static long count;
static pthread_barrier_t start;
static atomic_bool has_finished;
static _Atomic double registration_us;

static void prepare(struct worker *it) {
    it->buffers = make_buffers(8);
    it->out = register_memory(it->buffers.out, 8), it->in = register_memory(it->buffers.in, 8);
    it->sender = new_endpoint(it->sent = new_dto_evd(), 1);
    it->receiver = new_endpoint(it->received = new_dto_evd(), 1);
    connect_to_self(it->sender, it->receiver);
}

static void take(DAT_EVD_HANDLE evd) {
    DAT_EVENT event;
    while (dat_evd_dequeue(evd, &event) != DAT_SUCCESS) {}
    REQUIRE(event.event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS);
}

static long send_bursts(struct worker *it, long messages) {
    DAT_DTO_COOKIE cookie = {0};
    long sent = 0;
    for (; sent < messages && !has_finished; sent += BURST) {
        for (int i = 0; i < BURST; i++) CHECK(dat_ep_post_recv(it->receiver, 1, &it->in.local, cookie, 0));
        for (int i = 0; i < BURST; i++) CHECK(dat_ep_post_send(it->sender, 1, &it->out.local, cookie, 0));
        for (int i = 0; i < BURST; i++) take(it->received), take(it->sent);
    }
    REQUIRE(memcmp(it->buffers.in, it->buffers.out, 8) == 0);
    return sent;
}

static void *work(void *argument) {
    struct worker *it = argument;
    pin(it - workers);
    send_bursts(it, count / 10 + 1);
    pthread_barrier_wait(&start);
    it->messages = send_bursts(it, count);
    has_finished = 1;
    return NULL;
}

static double time_messages(int threads) {
    pthread_t running[2];
    pthread_barrier_init(&start, NULL, threads + 1);
    for (int i = 0; i < threads; i++) REQUIRE(pthread_create(&running[i], NULL, work, &workers[i]) == 0);
    pthread_barrier_wait(&start);
    double began = now_us();
    for (int i = 0; i < threads; i++) pthread_join(running[i], NULL);
    return (now_us() - began) / (workers[0].messages + workers[1].messages);
}

static void *register_much(void *unused) {
    pin(1);
    void *memory = malloc(count << 20);
    REQUIRE(memory);
    pthread_barrier_wait(&start);
    double began = now_us();
    register_memory(memory, count << 20);
    registration_us = now_us() - began;
    return unused;
}

static double longest_dequeue(void) {
    pthread_t thread;
    DAT_EVENT event;
    double longest = 0;
    pthread_barrier_init(&start, NULL, 2);
    REQUIRE(pthread_create(&thread, NULL, register_much, NULL) == 0);
    pin(0);
    dat_evd_dequeue(workers[0].received, &event);
    pthread_barrier_wait(&start);
    for (double before = now_us(), after; !registration_us; before = after) {
        dat_evd_dequeue(workers[0].received, &event);
        if ((after = now_us()) - before > longest) longest = after - before;
    }
    pthread_join(thread, NULL);
    return longest / registration_us;
}

int main(int argc, char **argv) {
    int registers = argc == 4 && !strcmp(argv[2], "register");
    if (argc != 4 || (!registers && positive(argv[2]) > 2)) die("%s", usage);
    count = positive(argv[3]);
    open_adapter(argv[1]);
    for (int i = 0; i < 2; i++) prepare(&workers[i]);
    double result = registers ? longest_dequeue() : time_messages(positive(argv[2]));
    CHECK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    side = 0;
    return report(result);
}
