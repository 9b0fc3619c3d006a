/* Two ranks find an adapter and connect as Open MPI 1.6 (with -DDAT1) or MVAPICH2 1.7 does.
 *
 *   start-up FILE [poll | compute]
 *
 * Rank 0 leaves its address in FILE. With `poll` both then poll for ever and heed no event, as Open MPI does.
 * With `compute` they wait for the connection to break, and then work for 9 s. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../harness/compat.h"

#define MUST(call) ((call) == DAT_SUCCESS ? (void)0 : (void)(puts("FAILED: " #call), exit(1)))

static struct { struct sockaddr address; DAT_CONN_QUAL qualifier; } card;
static DAT_IA_HANDLE ia;
static DAT_EVD_HANDLE events;

static void open_adapter(char *name) {
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
    DAT_IA_ATTR attributes;
    MUST(dat_ia_open(name, 8, &async, &ia));
    MUST(dat_ia_query(ia, &async, DAT_IA_FIELD_IA_ADDRESS_PTR, &attributes, 0, NULL));
    MUST(dat_evd_create(ia, 32, DAT_HANDLE_NULL, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG, &events));
    memcpy(&card.address, attributes.ia_address_ptr, sizeof card.address);
}

#ifdef DAT1
static const char rank_variable[] = "OMPI_COMM_WORLD_RANK";

static void start(void) {
    enum { RAILS = 8 };
    DAT_PROVIDER_INFO rails[RAILS], *list[RAILS];
    DAT_PSP_HANDLE listener;
    DAT_COUNT count;
    for (int i = 0; i < RAILS; i++) list[i] = &rails[i];
    MUST(dat_registry_list_providers(RAILS, &count, list));
    for (int i = 0; i < count; i++) {
        printf("rail %d of %d: %s\n", i + 1, count, rails[i].ia_name);
        open_adapter(rails[i].ia_name);
        MUST(dat_psp_create_any(ia, &card.qualifier, events, DAT_PSP_CONSUMER_FLAG, &listener));
    }
}
#else
static const char rank_variable[] = "PMI_RANK";

static void start(void) {
    char *named = getenv("MV2_DAPL_PROVIDER");
    DAT_PSP_HANDLE listener;
    open_adapter(named ? named : "ofa-v2-ib0");
    card.qualifier = getpid() + 1024;
    while (dat_psp_create(ia, card.qualifier, events, DAT_PSP_CONSUMER_FLAG, &listener) != DAT_SUCCESS)
        card.qualifier += 1024;
}
#endif

static DAT_EVENT expect(DAT_EVENT_NUMBER number) {
    DAT_EVENT event;
    DAT_COUNT more;
    MUST(dat_evd_wait(events, DAT_TIMEOUT_INFINITE, 1, &event, &more));
    if (event.event_number != number) printf("FAILED: event %#x\n", event.event_number), exit(1);
    return event;
}

static void accept_peer(const char *path, DAT_EP_HANDLE ep) {
    FILE *file = fopen(path, "w");
    if (!file || fwrite(&card, sizeof card, 1, file) != 1 || fclose(file)) exit(1);
    MUST(dat_cr_accept(expect(DAT_CONNECTION_REQUEST_EVENT).event_data.cr_arrival_event_data.cr_handle, ep, 0, NULL));
}

static void call_peer(const char *path, DAT_EP_HANDLE ep) {
    for (size_t read = 0; !read; usleep(10000)) {
        FILE *file = fopen(path, "r");
        if (file) read = fread(&card, sizeof card, 1, file), fclose(file);
    }
    MUST(dat_ep_connect(ep, &card.address, card.qualifier, DAT_TIMEOUT_INFINITE, 0, NULL, DAT_QOS_BEST_EFFORT,
                        DAT_CONNECT_DEFAULT_FLAG));
}

/* Hydra ends a job for a rank that exits between these two calls. */
static void tell_hydra(const char *line) {
    char answer[256], *channel = getenv("PMI_FD");
    if (channel && (dprintf(atoi(channel), "%s", line) < 0 || read(atoi(channel), answer, sizeof answer) <= 0)) exit(1);
}

int main(int argc, char **argv) {
    const char *rank = getenv(rank_variable);
    DAT_PZ_HANDLE zone;
    DAT_EP_HANDLE ep;
    if (argc < 2 || !rank) return 2;
    setvbuf(stdout, NULL, _IOLBF, 0);
    tell_hydra("cmd=init pmi_version=1 pmi_subversion=1\n");
    start();
    MUST(dat_pz_create(ia, &zone));
    MUST(dat_ep_create(ia, zone, DAT_HANDLE_NULL, DAT_HANDLE_NULL, events, NULL, &ep));
    (atoi(rank) ? call_peer : accept_peer)(argv[1], ep);
    expect(DAT_CONNECTION_EVENT_ESTABLISHED);
    if (argc > 2) {
        puts("RUNNING");
        for (DAT_EVENT event; !strcmp(argv[2], "poll"); usleep(1000)) dat_evd_dequeue(events, &event);
        expect(DAT_CONNECTION_EVENT_BROKEN);
        sleep(9);
    }
    if (!atoi(rank)) puts("PASSED");
    tell_hydra("cmd=finalize\n");
    return 0;
}
