/* reduce COUNT FILE: sums COUNT numbers again and again, until FILE exists. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 3) MPI_Abort(MPI_COMM_WORLD, 2);
    int count = atoi(argv[1]), *terms = calloc(count, sizeof *terms), *sums = calloc(count, sizeof *sums);
    for (int round = 0, is_last = 0; !is_last; round++) {
        for (int i = 0; i < count; i++) terms[i] = round % 1000 + i + rank;
        MPI_Allreduce(terms, sums, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        for (int i = 0; i < count; i++)
            if (sums[i] != ranks * (round % 1000 + i) + ranks * (ranks - 1) / 2) MPI_Abort(MPI_COMM_WORLD, 1);
        if (rank == 0 && round == 0) puts("RUNNING"), fflush(stdout);
        is_last = access(argv[2], F_OK) == 0;
        MPI_Bcast(&is_last, 1, MPI_INT, 0, MPI_COMM_WORLD);
        usleep(1000);
    }
    MPI_Finalize();
    if (rank == 0) puts("PASSED");
    return 0;
}
