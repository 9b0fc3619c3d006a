/* libdaplrs-mpi.so: `dapl run` preloads it to get Intel MPI through MPI_Init, which fails before it loads libdat2. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static bool variable_is(const char *name, const char *value) {
    const char *found = getenv(name);
    return found && !strcmp(found, value);
}

/* On some CPUs MPI_Init calls strtok(NULL) with no string begun, and glibc faults. So begin an empty one. */
__attribute__((constructor)) static void begin_strtok(void) {
    static char empty[1];
    char *volatile token = strtok(empty, " ");
    (void)token;
}

/* A job script may name another DAT library after `dapl run` has named ours, which is beside this file. */
__attribute__((constructor)) static void name_our_library(void) {
    static const char prefix[] = "I_MPI_DAT_LIBRARY=";
    static char ours[sizeof prefix + PATH_MAX];
    Dl_info self;
    if (variable_is("DAPL_MPI_PRELOAD", "0") || !dladdr(ours, &self) || !self.dli_fname) return;
    int folder_length = basename(self.dli_fname) - self.dli_fname;
    /* Not by setenv: a shell has its own, which is not ready yet. */
    for (char **entry = environ; entry && *entry; entry++) {
        if (strncmp(*entry, prefix, strlen(prefix))) continue;
        const char *file = basename(*entry + strlen(prefix));
        bool is_dat_1 = !strcmp(file, "libdat.so") || !strncmp(file, "libdat.so.1", 11);
        snprintf(ours, sizeof ours, "%s%.*s%s", prefix, folder_length, self.dli_fname,
                 is_dat_1 ? "libdat.so.1" : "libdat2.so.2");
        *entry = ours;
    }
}

/* Its library is libmpi, with or without a suffix such as _mt, or libmpich for a program built on MPICH. */
static bool is_in_mpi_library(const void *code) {
    Dl_info object;
    if (!dladdr(code, &object) || !object.dli_fname) return false;
    const char *name = basename(object.dli_fname);
    return !strncmp(name, "libmpi", 6) && strstr(name, ".so");
}

/* MPI_Init refuses DAPL unless both limits on locked memory are 32 MiB, even where nothing will be locked.
 * A rank on another host has not inherited the soft limit that `dapl run` raised. */
int getrlimit(__rlimit_resource_t resource, struct rlimit *limit) {
    int result = prlimit(0, resource, NULL, limit);
    if (result || resource != RLIMIT_MEMLOCK || !is_in_mpi_library(__builtin_return_address(0))) return result;
    if (variable_is("DAPL_MPI_PRELOAD", "0")) return 0;
    struct rlimit raised = {limit->rlim_max, limit->rlim_max};
    if (!prlimit(0, resource, &raised, NULL)) *limit = raised;
    if (variable_is("DAPL_WAIVE_MEMLOCK", "1")) limit->rlim_cur = limit->rlim_max = RLIM_INFINITY;
    return 0;
}

/* AddressSanitizer would otherwise refuse to start behind any preload. */
const char *__asan_default_options(void) {
    return "verify_asan_link_order=0";
}
