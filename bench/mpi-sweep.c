/* Times MPI messages of many sizes in several patterns, over whichever fabric the launcher chose. */
#include "harness.h"

#include <fcntl.h>
#include <mpi.h>
#include <regex.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] = "usage: mpi-sweep BATCH-MICROSECONDS PATTERNS BYTES...\n"
                            "Prints \"PATTERN-BYTES MICROSECONDS\" for each pattern that the regular expression\n"
                            "matches: the median of five batches. It needs an even number of ranks.\n"
                            "Jobs take turns, a case at a time, if each rank reads a byte from the named pipe\n"
                            "$TURN_FROM.RANK and writes one to $TURN_TO.RANK.";

enum { BATCHES = 5, WINDOW = 32, LARGEST = 4 << 20 };

static struct buffers buffers;
static int rank, ranks, partner;

/* Each pattern returns the number of steps that it took. */

static int ping(int size) {
    if (rank < partner) MPI_Send(buffers.out, size, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
    MPI_Recv(buffers.in, size, MPI_BYTE, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank > partner) MPI_Send(buffers.out, size, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
    return 2;
}

static int exchange(int size) {
    MPI_Sendrecv(buffers.out, size, MPI_BYTE, partner, 0, buffers.in, size, MPI_BYTE, partner, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    return 1;
}

static int stream(int size) {
    MPI_Request window[WINDOW];
    MPI_Status ends[WINDOW];
    for (int i = 0; i < WINDOW; i++)
        if (rank < partner)
            MPI_Isend(buffers.out, size, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &window[i]);
        else
            MPI_Irecv(buffers.in, size, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &window[i]);
    MPI_Waitall(WINDOW, window, ends);
    MPI_Barrier(MPI_COMM_WORLD);
    return WINDOW;
}

static int allreduce(int size) {
    MPI_Allreduce(buffers.out, buffers.in, (size + 3) / 4, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
    return 1;
}

/* Each rank sends SIZE bytes in all. */
static int alltoall(int size) {
    int share = (size + ranks - 1) / ranks;
    MPI_Alltoall(buffers.out, share, MPI_BYTE, buffers.in, share, MPI_BYTE, MPI_COMM_WORLD);
    return 1;
}

static int broadcast(int size) {
    for (int root = 0; root < ranks; root++)
        MPI_Bcast(root == rank ? buffers.out : buffers.in, size, MPI_BYTE, root, MPI_COMM_WORLD);
    return ranks;
}

/* A fixed series of sizes, spread evenly over the orders of magnitude up to SIZE. */
static int mixed(int size) {
    uint32_t random = 1;
    for (int i = 0; i < WINDOW; i++) {
        random = random * 1664525 + 1013904223;
        int limit = size >> (random >> 28) % 12;
        (i % 2 ? ping : exchange)(1 + limit / 2 + (random >> 4) % (limit / 2 + 1) * 7 / 8);
    }
    return WINDOW;
}

/* A fixed amount of arithmetic, so that whatever the fabric takes from the core shows. */
static void compute(long operations) {
    uint64_t state = 1;
    for (long i = 0; i < operations; i++) {
        state = state * state + 1;
        __asm__ volatile("" : "+r"(state));
    }
}

/* A solver's step: trade edges with both neighbours, compute meanwhile, and agree on a residual. */
static void solver_step(int size, long operations) {
    MPI_Request requests[4];
    MPI_Status ends[4];
    int half = (size + 1) / 2, neighbours[] = {(rank + 1) % ranks, (rank + ranks - 1) % ranks};
    for (int i = 0; i < 2; i++) {
        MPI_Irecv(buffers.in + i * half, half, MPI_BYTE, neighbours[!i], i, MPI_COMM_WORLD, &requests[i]);
        MPI_Isend(buffers.out + i * half, half, MPI_BYTE, neighbours[i], i, MPI_COMM_WORLD, &requests[2 + i]);
    }
    compute(operations);
    MPI_Waitall(4, requests, ends);
    allreduce(8);
}

/* About 20 microseconds of computation a step. */
static int halo(int size) {
    solver_step(size, 15000);
    return 1;
}

/* Milliseconds of computation, unevenly shared, and then a burst of short messages. */
static int phases(int size) {
    for (int slow = 0; slow < 2; slow++) {
        solver_step(size, rank % 2 == slow ? 2000000 : 500000);
        for (int i = 0; i < 50; i++) allreduce(8);
    }
    return 2;
}

static const struct pattern {
    const char *name;
    int (*run)(int size);
    int is_point_to_point;
} patterns[] = {
    {"ping", ping, 1},           {"exchange", exchange, 1}, {"stream", stream, 1},
    {"allreduce", allreduce, 0}, {"alltoall", alltoall, 0}, {"broadcast", broadcast, 0},
    {"mixed", mixed, 0},         {"halo", halo, 0},         {"phases", phases, 0},
};

static int by_value(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* A batch doubles until it is long enough, so a slow case ends as soon as a fast one. */
static double measure(const struct pattern *pattern, int size, long batch_us) {
    double times[BATCHES];
    memset(buffers.in, 0, size);
    pattern->run(size);
    for (long batch = 0, rounds = 1; batch < BATCHES;) {
        long steps = 0;
        MPI_Barrier(MPI_COMM_WORLD);
        double start = now_us();
        for (long i = 0; i < rounds; i++) steps += pattern->run(size);
        double mine = now_us() - start, slowest;
        MPI_Allreduce(&mine, &slowest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        if (slowest < batch_us)
            rounds *= 2;
        else
            times[batch++] = slowest / steps;
    }
    if (pattern->is_point_to_point && rank > partner) check_received(&buffers, size);
    qsort(times, BATCHES, sizeof *times, by_value);
    return times[BATCHES / 2];
}

/* -1 if this job runs alone. */
static int open_turns(const char *variable) {
    char *path;
    if (!getenv(variable) || asprintf(&path, "%s.%d", getenv(variable), rank) < 0) return -1;
    int turns = open(path, O_RDWR);
    if (turns < 0) die("cannot open %s", path);
    free(path);
    return turns;
}

int main(int argc, char **argv) {
    const char *launched_as = getenv("PMI_RANK");
    regex_t wanted;
    if (argc < 4 || !launched_as || regcomp(&wanted, argv[2], REG_EXTENDED | REG_NOSUB)) die("%s", usage);
    /* Before MPI_Init, so that threads of the fabric are pinned too. */
    pin(atoi(launched_as) % 2);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks % 2) die("%s", usage);
    partner = rank ^ 1;
    /* Patterns round their shares up. */
    buffers = make_buffers(LARGEST + 8 * ranks);
    int from = open_turns("TURN_FROM"), to = open_turns("TURN_TO");
    for (int i = 3; i < argc; i++) {
        long size = positive(argv[i]);
        if (size > LARGEST) die("%ld bytes are more than %d", size, LARGEST);
        for (const struct pattern *each = patterns; each < patterns + sizeof patterns / sizeof *patterns; each++) {
            if (regexec(&wanted, each->name, 0, NULL, 0)) continue;
            char turn;
            if (from >= 0 && read(from, &turn, 1) != 1) die("cannot wait for a turn");
            double time = measure(each, size, positive(argv[1]));
            if (to >= 0 && write(to, "", 1) != 1) die("cannot pass on the turn");
            if (rank == 0) printf("%s-%ld %.4f\n", each->name, size, time);
        }
    }
    return MPI_Finalize();
}
