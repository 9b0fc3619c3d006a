/* MVAPICH2 replaces malloc, free and munmap, and frees LMRs from them on whichever thread has called. */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "process.h"

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void __libc_free(void *block);

static void (*_Atomic hook)(void);

static void run_hook(void) {
    void (*current)(void) = hook;
    if (current) current();
}

void *malloc(size_t size) {
    run_hook();
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    run_hook();
    return __libc_calloc(count, size);
}

void free(void *block) {
    run_hook();
    __libc_free(block);
}

int munmap(void *start, size_t size) {
    run_hook();
    return syscall(SYS_munmap, start, size);
}

static struct end *a, *b;
static struct listener *listener;

static void connect_them(void) {
    OK(dial(a, listener->at));
    answer(listener->evd, a, b);
}

static void move_data(void) {
    exchange(a, b);
}

static void register_and_free(void) {
    struct region region = {.bytes = a->memory->bytes, .size = KIB};
    OK(register_region(a->node, a->node->pz, &region, ALL_RIGHTS));
    OK(dat_lmr_free(region.lmr));
}

static void break_them(void) {
    OK(post_read(a, first(a, 8), remote(b->memory, MEMORY_SIZE, 8), 1, NO_FLAGS));
    expect_refused(a, b, 1, false);
}

static void renew_them(void) {
    OK(dat_ep_free(a->ep));
    OK(create_endpoint(a, NULL));
    OK(dat_ep_reset(b->ep));
}

static void (*const steps[])(void) = {connect_them, move_data, register_and_free, break_them, renew_them};

static void set_up(void) {
    a = new_end(open_node());
    b = new_end(a->node);
    listener = new_listener(a->node);
}

static pthread_mutex_t heap_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static DAT_LMR_HANDLE cache[16];
static size_t cached;
static atomic_int refusals;
static atomic_bool has_finished;

static void evict_one(void) {
    static bool is_evicting;
    pthread_mutex_lock(&heap_lock);
    if (!is_evicting && cached) {
        is_evicting = true;
        refusals += dat_lmr_free(cache[--cached]) != DAT_SUCCESS;
        is_evicting = false;
    }
    pthread_mutex_unlock(&heap_lock);
}

static void fill_cache(void) {
    struct region region = {.bytes = a->memory->bytes, .size = KIB};
    hook = NULL;
    pthread_mutex_lock(&heap_lock);
    while (cached < COUNT_OF(cache)) {
        OK(register_region(a->node, a->node->pz, &region, ALL_RIGHTS));
        cache[cached++] = region.lmr;
    }
    pthread_mutex_unlock(&heap_lock);
    hook = evict_one;
}

/* It holds the heap's lock while it calls DAT, so it would deadlock with a call that waits for that lock. */
static void *keep_evicting(void *unused) {
    for (; !has_finished; usleep(200)) evict_one();
    return unused;
}

TEST(a_hook_may_free_an_lmr_at_any_time) {
    set_up();
    pthread_t thread = start_thread(keep_evicting, NULL);
    for (size_t i = 0; i < 3 * COUNT_OF(steps); i++) {
        context("step %zu", i);
        fill_cache();
        steps[i % COUNT_OF(steps)]();
    }
    has_finished = true;
    pthread_join(thread, NULL);
    hook = NULL;
    while (cached) evict_one();
    CHECK_EQ(refusals, 0);
    /* The zone counts every one of them as gone. */
    OK(dat_psp_free(listener->psp));
    free_end(a);
    free_end(b);
    OK(dat_pz_free(a->node->pz));
}

static atomic_int hooks_run, misbehaviours;
static DAT_EVD_HANDLE empty;

static void dequeue_from_hook(void) {
    static __thread bool is_inside;
    DAT_EVENT event;
    if (is_inside) return;
    is_inside = true;
    hooks_run++;
    DAT_RETURN status = dat_evd_dequeue(empty, &event);
    misbehaviours += !IS(status, DAT_QUEUE_EMPTY) && !IS(status, DAT_INVALID_STATE);
    is_inside = false;
}

/* Verbs drivers do call them. Any other DAT call from there is then refused, and does not hang. */
TEST(only_a_driver_calls_the_programs_allocator) {
    set_up();
    empty = new_evd(a->node, 4, DAT_EVD_SOFTWARE_FLAG);
    for (size_t i = 0; i < 2 * COUNT_OF(steps); i++) {
        /* The first round gives the library's thread time to start. */
        if (i == COUNT_OF(steps)) hook = dequeue_from_hook;
        steps[i % COUNT_OF(steps)]();
    }
    hook = NULL;
    CHECK_EQ(misbehaviours, 0);
    if (is_software(a->node)) CHECK_EQ(hooks_run, 0);
}
