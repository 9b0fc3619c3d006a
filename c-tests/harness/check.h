/* Test cases and their assertions. Each case runs in a process of its own, and ends at its first failure. */
#ifndef CHECK_H
#define CHECK_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compat.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define MS 1000 /* DAT counts time in microseconds. */
#define SECOND (1000 * MS)
#define KIB ((size_t)1024)
#define MIB (KIB * KIB)

#define gettid() ((pid_t)syscall(SYS_gettid)) /* glibc has it only from 2.30. */

/* How long to watch for something that must not happen. */
#define QUIET (40 * MS)

extern struct options {
    char *adapter;
    DAT_TIMEOUT patience; /* How long to wait for something that must happen. */
    long count;           /* The size of a stress case; 0 leaves the choice to the case. */
    uint64_t seed;
    const char *ignored;  /* A line that holds this does not count as logged. */
} options;

#define COUNT_OR(usual) (options.count ? options.count : (usual))

/* Defines the case "FILE/name". */
#define TEST(name)                                              \
    static void name(void);                                     \
    __attribute__((constructor)) static void add_##name(void) { \
        add_case(__FILE__, __LINE__, #name, name);              \
    }                                                           \
    static void name(void)

void add_case(const char *file, int line, const char *name, void (*body)(void));

/* Runs last first when the case, or a peer process, has passed. */
void defer(void (*action)(void *), void *argument);
/* Runs what was deferred and frees what was allocated, as the end of the case would. */
void clean_up(void);
__attribute__((noreturn)) void pass(void);
/* Ends a case that cannot run here, because the adapter or the host has no WHAT. It counts as no pass. */
__attribute__((noreturn)) void leave_out(const char *what);

/* Zeroed memory that lasts as long as the case. */
void *allocate(size_t size);

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define CHECK_EQ(actual, expected) check_equal(__FILE__, __LINE__, #actual, (long long)(actual), (long long)(expected))
#define RETURNS(call, type) check_return(__FILE__, __LINE__, #call, (call), (type))
#define OK(call) RETURNS(call, DAT_SUCCESS)
#define IS(status, type) (DAT_GET_TYPE(status) == (DAT_UINT32)(type))

/* Waits for a condition without calling the library. */
#define EVENTUALLY(condition)                                           \
    for (uint64_t give_up_ = now() + options.patience; !(condition);) { \
        if (now() > give_up_) FAIL("never true: %s", #condition);       \
        usleep(500);                                                    \
    }

/* A failure inside a helper that is called through this also names the line that called it. */
#ifdef INSIDE_HARNESS
#define TRACED(call) (call)
#else
#define TRACED(call) (note_caller(__FILE__, __LINE__), call)
#endif

/* Says, should the case fail, which round of a loop it was in. */
__attribute__((format(printf, 1, 2))) void context(const char *format, ...);

void note_caller(const char *file, int line);
__attribute__((noreturn, format(printf, 3, 4))) void fail_at(const char *file, int line, const char *format, ...);
void check_equal(const char *file, int line, const char *text, long long actual, long long expected);
void check_return(const char *file, int line, const char *text, DAT_RETURN actual, DAT_UINT32 expected);

/* Lines that the case and its peers have printed so far and that hold TEXT, in any letter case. */
int lines_logged(const char *text);
/* The same, counting only the lines that name this process. */
int own_lines_logged(void);
#define CHECK_SILENT() CHECK_EQ(lines_logged(""), 0)

uint64_t now(void); /* Microseconds on the monotonic clock. */
uint64_t random_below(uint64_t *state, uint64_t bound);

/* Data that differs with the offset and the seed, so that a misplaced byte shows. */
void fill(unsigned char *bytes, size_t size, unsigned seed);
bool holds(const unsigned char *bytes, size_t size, unsigned seed);
bool is_zero(const unsigned char *bytes, size_t size);

#endif
