/* An MPI job that checks every byte it receives. Rank 0 prints PASSED. It needs an even number of ranks.
 * The argument "boundaries" adds some 400 message sizes. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGEST = 4 << 20 };

static int rank, ranks;
static unsigned char *outgoing, *incoming;

static void require(int condition, const char *what, int size) {
    if (condition) return;
    fprintf(stderr, "rank %d: FAILED: %s, size %d\n", rank, what, size);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static unsigned char pattern(int offset, int seed) {
    return (offset + seed * 7919u) * 2654435761u >> 24;
}

static void fill(unsigned char *bytes, int size, int seed) {
    for (int i = 0; i < size; i++) bytes[i] = pattern(i, seed);
}

static void verify(const unsigned char *bytes, int size, int seed, const char *what) {
    int matching = 0;
    while (matching < size && bytes[matching] == pattern(matching, seed)) matching++;
    require(matching == size, what, size);
}

static void pass_round_the_ring(int size) {
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, count;
    MPI_Status status;
    fill(outgoing + 1, size, size + rank);
    MPI_Sendrecv(outgoing + 1, size, MPI_BYTE, next, 0, incoming + 3, size, MPI_BYTE, previous, 0, MPI_COMM_WORLD,
                 &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    require(count == size, "the length of a message", size);
    verify(incoming + 3, size, size + previous, "a message");
}

static void point_to_point(void) {
    pass_round_the_ring(0);
    for (int size = 1; size <= LARGEST; size *= 4) {
        pass_round_the_ring(size);
        if (size < LARGEST) pass_round_the_ring(2 * size + 1);
    }
}

/* Both sides of each limit of a record, ring, loan, frame and buffer, whatever header the MPI adds. */
static void boundaries(void) {
    static const int limits[] = {2048, 4064, 4096, 8128, 16640, 32768, 44704, 64704, 65000, 65536, 131072, 262144, 2356992};
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++)
        for (int size = limits[i] - 128; size <= limits[i] + 8; size += limits[i] < 200000 ? 4 : 68)
            pass_round_the_ring(size);
}

/* More small messages than a ring of buffers holds, before any is received. */
static void burst(void) {
    enum { MESSAGES = 200, SIZE = 1500 };
    MPI_Request requests[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        fill(outgoing + i * SIZE, SIZE - i, i + rank);
        MPI_Isend(outgoing + i * SIZE, SIZE - i, MPI_BYTE, rank ^ 1, 1, MPI_COMM_WORLD, &requests[i]);
    }
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Recv(incoming, SIZE, MPI_BYTE, rank ^ 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify(incoming, SIZE - i, i + (rank ^ 1), "a message of a burst");
    }
    MPI_Waitall(MESSAGES, requests, (MPI_Status[MESSAGES]){0});
}

static void collectives(int size) {
    int root = size % ranks, count = size / sizeof(int), *terms = (int *)outgoing, *sums = (int *)incoming;
    fill(incoming, size, rank);
    MPI_Bcast(incoming, size, MPI_BYTE, root, MPI_COMM_WORLD);
    verify(incoming, size, root, "a broadcast");

    for (int i = 0; i < count; i++) terms[i] = i + rank;
    MPI_Allreduce(terms, sums, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < count; i++) require(sums[i] == ranks * i + ranks * (ranks - 1) / 2, "a sum", size);

    int share = size / ranks;
    for (int to = 0; to < ranks; to++) fill(outgoing + to * share, share, rank * ranks + to);
    MPI_Alltoall(outgoing, share, MPI_BYTE, incoming, share, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < ranks; from++)
        verify(incoming + from * share, share, from * ranks + rank, "an all-to-all");
}

static void one_sided(int size) {
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, one = 1, total = 0;
    MPI_Win window;
    MPI_Win_create(incoming, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    fill(outgoing, size, rank);
    MPI_Win_fence(0, window);
    MPI_Put(outgoing, size, MPI_BYTE, next, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    verify(incoming, size, previous, "a put");
    MPI_Get(outgoing, size, MPI_BYTE, previous, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    verify(outgoing, size, (previous + ranks - 1) % ranks, "a get");
    MPI_Win_free(&window);

    MPI_Win_create(&total, sizeof total, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
    MPI_Win_unlock(0, window);
    MPI_Win_free(&window);
    require(total == (rank ? 0 : ranks), "an accumulation", sizeof total);
}

static void fork_mid_job(void) {
    int status;
    pid_t child = fork();
    if (child == 0) exit(0);
    require(waitpid(child, &status, 0) == child && status == 0, "the exit of a child", 0);
    require(system("exit 0") == 0, "a shell command", 0);
    pass_round_the_ring(100);
    pass_round_the_ring(LARGEST / 4);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    outgoing = calloc(1, LARGEST + 8);
    incoming = calloc(1, LARGEST + 8);
    require(ranks % 2 == 0, "an even number of ranks", 0);
    point_to_point();
    if (argc > 1 && !strcmp(argv[1], "boundaries")) boundaries();
    burst();
    fork_mid_job();
    collectives(65);
    collectives(LARGEST / 4);
    one_sided(24);
    one_sided(LARGEST / 8);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    if (rank == 0) puts("PASSED");
    return 0;
}
