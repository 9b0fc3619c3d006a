/* What pthread_cancel may do to a thread that is in the library: end it in a wait's sleep, as
 * MVAPICH2 does to its connection thread, and nowhere else.
 *
 * Cancelling unwinds the stack, which Rust's frames would answer with an abort. This file is built
 * without unwind tables, so glibc finds the stack's end here and jumps straight to each clean-up handler. */

#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

/* Returns the type that the thread had. */
int daplrs_defer_cancel(void)
{
    int type;
    pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, &type);
    /* A cancel's signal may be on its way, and would act in any later cancellation point, even a disabled
     * one. glibc waits for that signal at the end of each such point, so we pass through one now. */
    if (type == PTHREAD_CANCEL_ASYNCHRONOUS) poll(NULL, 0, 0);
    return type;
}

void daplrs_restore_cancel(int type)
{
    if (type == PTHREAD_CANCEL_ASYNCHRONOUS) pthread_setcanceltype(type, NULL);
}

/* The thread's type is deferred. */
long daplrs_sleep(const long call[5], void (*abandon)(void *), void *context)
{
    volatile long outcome;
    pthread_cleanup_push(abandon, context);
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    outcome = syscall(call[0], call[1], call[2], call[3], call[4], 0L);
    daplrs_defer_cancel();
    pthread_cleanup_pop(0);
    return outcome;
}
