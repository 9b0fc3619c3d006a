#include "check.h"

#include <stdarg.h>
#include <sys/stat.h>
#include <time.h>

static __thread char round_description[256];
static __thread const char *caller_file;
static __thread int caller_line;

void note_caller(const char *file, int line) {
    caller_file = file;
    caller_line = line;
}

void context(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(round_description, sizeof round_description, format, arguments);
    va_end(arguments);
}

void fail_at(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    flockfile(stderr);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    if (caller_file && strstr(file, "harness/")) fprintf(stderr, "\n  at or after %s:%d", caller_file, caller_line);
    if (*round_description) fprintf(stderr, "\n  with %s", round_description);
    fputc('\n', stderr);
    _exit(1);
}

void check_equal(const char *file, int line, const char *text, long long actual, long long expected) {
    if (actual != expected)
        fail_at(file, line, "%s is %lld (%#llx), not %lld (%#llx)", text, actual, actual, expected, expected);
}

static const char *status_name(DAT_RETURN status) {
    const char *major, *minor;
    return dat_strerror(status, &major, &minor) == DAT_SUCCESS ? major : "an unknown status";
}

void check_return(const char *file, int line, const char *text, DAT_RETURN actual, DAT_UINT32 expected) {
    if (expected == DAT_SUCCESS ? actual == DAT_SUCCESS : IS(actual, expected)) return;
    fail_at(file, line, "%s gave %s (%#x), not %s", text, status_name(actual), actual, status_name(expected));
}

/* The runner points stdout and stderr at one file, which the case can read back. */
int lines_logged(const char *text) {
    struct stat log;
    CHECK(fstat(STDERR_FILENO, &log) == 0);
    char *contents = calloc(1, log.st_size + 1), *rest;
    CHECK_EQ(pread(STDERR_FILENO, contents, log.st_size, 0), log.st_size);
    int count = 0;
    for (char *line = strtok_r(contents, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        count += strcasestr(line, text) && !(options.ignored && strstr(line, options.ignored));
    free(contents);
    return count;
}

int own_lines_logged(void) {
    char pid[32];
    snprintf(pid, sizeof pid, ":%d:", getpid());
    return lines_logged(pid);
}

uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * (uint64_t)SECOND + time.tv_nsec / 1000;
}

uint64_t random_below(uint64_t *state, uint64_t bound) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (*state >> 24) % bound;
}

/* Never zero, so that it differs from untouched memory. */
static unsigned char pattern(size_t offset, unsigned seed) {
    return (unsigned char)(((uint32_t)offset + seed * 7919u) * 2654435761u >> 24) | 1;
}

void fill(unsigned char *bytes, size_t size, unsigned seed) {
    for (size_t i = 0; i < size; i++) bytes[i] = pattern(i, seed);
}

bool holds(const unsigned char *bytes, size_t size, unsigned seed) {
    for (size_t i = 0; i < size; i++)
        if (bytes[i] != pattern(i, seed)) return false;
    return true;
}

bool is_zero(const unsigned char *bytes, size_t size) {
    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}
