/* Passes 8-byte messages between two endpoints of one adapter, for callgrind to count. See bench/instructions. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include "../c-tests/harness/compat.h"

#define PATIENCE_US 60000000
#define CHECK(call) check(#call, call)

static DAT_IA_HANDLE ia;
static DAT_PZ_HANDLE zone;
static DAT_EVD_HANDLE sends, receives;
static DAT_EP_HANDLE sender, receiver;
static volatile uint64_t words[2];
static DAT_LMR_TRIPLET source, target;
static DAT_RMR_TRIPLET remote_target;

static void die(const char *what, unsigned value) {
    fprintf(stderr, "instructions: %s: 0x%x\n", what, value);
    exit(1);
}

static void check(const char *call, DAT_RETURN status) {
    if (status != DAT_SUCCESS) die(call, status);
}

static DAT_EVD_HANDLE new_evd(DAT_EVD_FLAGS flags) {
    DAT_EVD_HANDLE evd;
    CHECK(dat_evd_create(ia, 64, DAT_HANDLE_NULL, flags, &evd));
    return evd;
}

static DAT_EVENT await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER expected) {
    DAT_EVENT event;
    DAT_COUNT more;
    CHECK(dat_evd_wait(evd, PATIENCE_US, 1, &event, &more));
    if (event.event_number != expected) die("unexpected event", event.event_number);
    return event;
}

static void connect_endpoints(DAT_EP_ATTR *of_sender) {
    DAT_EVD_HANDLE requests = new_evd(DAT_EVD_CR_FLAG), connections = new_evd(DAT_EVD_CONNECTION_FLAG);
    DAT_IA_ATTR attributes;
    DAT_CONN_QUAL qualifier;
    DAT_PSP_HANDLE service;
    sends = new_evd(DAT_EVD_DTO_FLAG);
    receives = new_evd(DAT_EVD_DTO_FLAG);
    CHECK(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attributes, 0, NULL));
    CHECK(dat_ep_create(ia, zone, receives, sends, connections, of_sender, &sender));
    CHECK(dat_ep_create(ia, zone, receives, sends, connections, NULL, &receiver));
    CHECK(dat_psp_create_any(ia, &qualifier, requests, DAT_PSP_CONSUMER_FLAG, &service));
    CHECK(dat_ep_connect(sender, attributes.ia_address_ptr, qualifier, PATIENCE_US, 0, NULL, DAT_QOS_BEST_EFFORT,
                         DAT_CONNECT_DEFAULT_FLAG));
    DAT_EVENT request = await(requests, DAT_CONNECTION_REQUEST_EVENT);
    CHECK(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle, receiver, 0, NULL));
    await(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    await(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
}

static void register_words(void) {
    DAT_REGION_DESCRIPTION where = {.for_va = (void *)words};
    DAT_LMR_HANDLE lmr;
    DAT_RMR_CONTEXT remote_key;
    DAT_VLEN size;
    DAT_VADDR address;
    source = (DAT_LMR_TRIPLET){.virtual_address = (DAT_VADDR)&words[0], .segment_length = sizeof words[0]};
    CHECK(lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, where, sizeof words, zone, DAT_MEM_PRIV_ALL_FLAG, &lmr,
                     &source.lmr_context, &remote_key, &size, &address));
    target = source;
    target.virtual_address = (DAT_VADDR)&words[1];
    remote_target = (DAT_RMR_TRIPLET){
        .RMR_TRIPLET_ADDRESS = (DAT_VADDR)&words[1], .segment_length = sizeof words[1], .rmr_context = remote_key};
}

/* Returns how many dequeues came too early. */
static int take_completion(DAT_EVD_HANDLE evd, uint64_t cookie) {
    DAT_EVENT event;
    DAT_RETURN status;
    int early = 0;
    while (DAT_GET_TYPE(status = dat_evd_dequeue(evd, &event)) == DAT_QUEUE_EMPTY) early++;
    check("dat_evd_dequeue", status);
    const DAT_DTO_COMPLETION_EVENT_DATA *done = &event.event_data.dto_completion_event_data;
    if (done->status != DAT_DTO_SUCCESS || done->user_cookie.as_64 != cookie) die("wrong completion", done->status);
    return early;
}

/* Returns whether it took exactly five calls. */
static int send_message(uint64_t value, useconds_t pause) {
    DAT_DTO_COOKIE cookie = {.as_64 = value};
    DAT_EVENT event;
    words[0] = value;
    CHECK(dat_ep_post_recv(receiver, 1, &target, cookie, DAT_COMPLETION_DEFAULT_FLAG));
    DAT_RETURN empty = dat_evd_dequeue(receives, &event);
    if (DAT_GET_TYPE(empty) != DAT_QUEUE_EMPTY) die("an event from nowhere", empty);
    CHECK(dat_ep_post_send(sender, 1, &source, cookie, DAT_COMPLETION_DEFAULT_FLAG));
    do usleep(pause);
    while (words[1] != value);
    return take_completion(sends, value) + take_completion(receives, value) == 0;
}

/* As Intel MPI does, in two calls. */
static int write_message(uint64_t value, useconds_t pause) {
    DAT_DTO_COOKIE cookie = {.as_64 = value};
    DAT_EVENT event;
    words[0] = value;
    CHECK(dat_ep_post_rdma_write(sender, 1, &source, cookie, &remote_target, DAT_COMPLETION_SUPPRESS_FLAG));
    DAT_RETURN empty = dat_evd_dequeue(sends, &event);
    if (DAT_GET_TYPE(empty) != DAT_QUEUE_EMPTY) die("an event from nowhere", empty);
    do usleep(pause);
    while (words[1] != value);
    return 1;
}

int main(int argc, char **argv) {
    if (argc != 4) die("usage: instructions ADAPTER MESSAGES send|write", argc);
    int (*pass_message)(uint64_t, useconds_t) = strcmp(argv[3], "write") ? send_message : write_message;
    DAT_EP_ATTR deep = {.service_type = DAT_SERVICE_TYPE_RC, .max_recv_dtos = 16, .max_request_dtos = 432,
                        .max_recv_iov = 1, .max_request_iov = 1};
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
    CHECK(dat_ia_open(argv[1], 8, &async, &ia));
    CHECK(dat_pz_create(ia, &zone));
    connect_endpoints(pass_message == write_message ? &deep : NULL);
    register_words();

    /* The first message binds symbols. Each of the others gets a profile of its own. */
    uint64_t value = 1;
    useconds_t pause = 2000;
    pass_message(value++, pause);
    CALLGRIND_START_INSTRUMENTATION;
    CALLGRIND_TOGGLE_COLLECT;
    for (int left = atoi(argv[2]); left > 0;) {
        if (pass_message(value++, pause))
            left--;
        else if (pause < 50000)
            pause *= 2;
        CALLGRIND_DUMP_STATS;
    }
    CALLGRIND_TOGGLE_COLLECT;
    CHECK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    return 0;
}
