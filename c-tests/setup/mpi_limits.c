/* Prints what a rank's own code sees once MPI has started: its limits on locked memory, and its preloads. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

int main(void) {
    struct rlimit limit;
    MPI_Init(NULL, NULL);
    if (getrlimit(RLIMIT_MEMLOCK, &limit)) return 1;
    printf("limits %lu %lu, preloads %s\n", limit.rlim_cur, limit.rlim_max, getenv("LD_PRELOAD"));
    return MPI_Finalize();
}
