/* Once dat_lmr_free has succeeded no peer touches the memory, however far that peer had got. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "process.h"

static struct end *end;

/* The first read nearly fills a ring, so that the answer to the second is cut off in the middle. */
static size_t first_read;

static void open_with_room(void) {
    DAT_EP_ATTR attributes = usual_attributes();
    attributes.max_rdma_size = 24 * MIB;
    end = new_end_with(open_node(), attributes);
}

static void own_memory(struct peer referee) {
    open_with_room();
    struct region *big = new_region(end->node, is_software(end->node) ? 24 * MIB : 256 * KIB, ALL_RIGHTS);
    accept_from(referee, end);
    OK(post_receive(end, local(end->memory, 60 * KIB, 8), 1));
    offer_memory(referee, end->memory);
    offer_memory(referee, big);
    meet(referee);
    OK(dat_lmr_free(big->lmr));
    memset(big->bytes, 'S', big->size);
    meet(referee);
    meet(referee);
}

static void read_memory(struct peer referee) {
    open_with_room();
    connect_to(referee, end);
    struct region small = offered_memory(referee), big = offered_memory(referee);
    struct region *copy = new_region(end->node, big.size, ALL_RIGHTS);
    meet(referee);
    OK(post_send(end, local(end->memory, 60 * KIB, 8), 0, NO_FLAGS));
    for (size_t done = 0; done < first_read; done += first_read / 2)
        OK(post_read(end, first(end, first_read / 2), remote(&small, 0, first_read / 2), 0, NO_FLAGS));
    OK(post_read(end, local(copy, 0, big.size), remote(&big, 0, big.size), 0, NO_FLAGS));
    meet(referee);
    meet(referee);
    for (int i = 0; i < 4; i++) expect_completion(end->requests, 0);
    CHECK(is_zero(copy->bytes, copy->size));
}

static void pass_on(struct peer from, struct peer to, size_t size) {
    char message[256];
    hear(from, message, size);
    tell(to, message, size);
}

TEST(a_read_that_is_half_answered_gets_no_later_data) {
    for (first_read = 44480; first_read <= 44608; first_read += 64) {
        context("%zu bytes read first", first_read);
        struct peer owner = start_peer(own_memory), reader = start_peer(read_memory);
        pass_on(owner, reader, sizeof(struct destination));
        meet(owner);
        meet(reader);
        pass_on(owner, reader, 2 * sizeof(struct region));
        stop_peer(owner);
        meet(reader);
        meet(reader);
        stop_peer(reader);
        kill(owner.pid, SIGCONT);
        usleep(QUIET);
        meet(owner);
        meet(owner);
        kill(reader.pid, SIGCONT);
        meet(reader);
        join_peer(reader);
        meet(owner);
        join_peer(owner);
    }
}

/* userfaultfd, which the headers of Linux 3.10 lack. */
#ifndef SYS_userfaultfd
#ifdef __x86_64__
#define SYS_userfaultfd 323
#else
#define SYS_userfaultfd 282
#endif
#endif
enum { FAULTS_API = 0xaa, MISSING_PAGES = 1 };
#define AGREE_ON_API _IOWR(FAULTS_API, 0x3f, uint64_t[3])
#define WATCH_RANGE _IOWR(FAULTS_API, 0x00, uint64_t[4])
#define COPY_INTO_RANGE _IOWR(FAULTS_API, 0x03, uint64_t[5])

#define PAGE ((size_t)getpagesize())

static int faults;
static struct peer target;

/* Stands for swap, NFS or migration: it supplies the writer's page only when the target says so. */
static void *supply_page(void *address) {
    void *page = aligned_alloc(PAGE, PAGE);
    uint64_t fault[4];
    memset(page, 'W', PAGE);
    CHECK(read(faults, &fault, sizeof fault) == sizeof fault);
    meet(target);
    meet(target);
    CHECK(ioctl(faults, COPY_INTO_RANGE, (uint64_t[5]){(uintptr_t)address, (uintptr_t)page, PAGE}) == 0);
    free(page);
    return NULL;
}

static struct region slow_page(void) {
    struct region slow = {.bytes = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                          .size = PAGE};
    faults = syscall(SYS_userfaultfd, O_CLOEXEC);
    CHECK(ioctl(faults, AGREE_ON_API, (uint64_t[3]){FAULTS_API}) == 0);
    CHECK(ioctl(faults, WATCH_RANGE, (uint64_t[4]){(uintptr_t)slow.bytes, PAGE, MISSING_PAGES}) == 0);
    return slow;
}

static void need_slow_pages(void) {
    if (close(syscall(SYS_userfaultfd, O_CLOEXEC))) leave_out("userfaultfd for this user");
}

static void write_from_a_slow_page(struct peer parent) {
    struct region slow = slow_page();
    end = new_end(open_node());
    connect_to(target = parent, end);
    struct region theirs = offered_memory(parent);
    pthread_t pager = start_thread(supply_page, slow.bytes);
    OK(register_region(end->node, end->node->pz, &slow, ALL_RIGHTS));
    OK(post_write(end, local(&slow, 0, PAGE), remote(&theirs, 0, PAGE), 1, NO_FLAGS));
    expect_completion(end->requests, 1);
    pthread_join(pager, NULL);
    usleep(QUIET);
    meet(parent);
}

static struct region *freed;
static bool disconnects_first;

static void *free_and_reuse(void *unused) {
    if (disconnects_first) OK(dat_ep_disconnect(end->ep, DAT_CLOSE_ABRUPT_FLAG));
    OK(dat_lmr_free(freed->lmr));
    memset(freed->bytes, 0, PAGE);
    return unused;
}

static void free_under_a_slow_writer(void) {
    need_slow_pages();
    struct peer writer = start_peer(write_from_a_slow_page);
    end = new_end(open_node());
    freed = new_region(end->node, PAGE, ALL_RIGHTS);
    accept_from(writer, end);
    offer_memory(writer, freed);
    meet(writer);
    pthread_t thread = start_thread(free_and_reuse, NULL);
    /* The page has not come yet, so these would never return if they had to wait for it. */
    expect_nothing(end->receives);
    OK(dat_lmr_free(new_region(end->node, PAGE, ALL_RIGHTS)->lmr));
    meet(writer);
    pthread_join(thread, NULL);
    meet(writer);
    CHECK(is_zero(freed->bytes, PAGE));
    join_peer(writer);
}

TEST(a_writer_with_a_slow_page_changes_nothing_and_holds_up_no_other_thread) {
    free_under_a_slow_writer();
}

TEST(a_writer_with_a_slow_page_changes_nothing_after_a_disconnect) {
    disconnects_first = true;
    free_under_a_slow_writer();
}

static void *register_slowly(void *region) {
    return (void *)(uintptr_t)register_region(end->node, end->node->pz, region, ALL_RIGHTS);
}

TEST(a_slow_page_that_is_being_registered_holds_up_no_other_thread) {
    need_slow_pages();
    struct region slow = slow_page();
    uint64_t fault[4];
    void *status, *page = allocate(PAGE);
    end = new_end(open_node());
    /* Only a device touches what it registers. */
    bool is_pinned = !is_software(end->node);
    pthread_t thread = start_thread(register_slowly, &slow);
    CHECK(is_pinned ? read(faults, &fault, sizeof fault) == sizeof fault : pthread_join(thread, &status) == 0);
    expect_empty(end->receives);
    close_node(end->node, DAT_CLOSE_ABRUPT_FLAG);
    CHECK(ioctl(faults, COPY_INTO_RANGE, (uint64_t[5]){(uintptr_t)slow.bytes, (uintptr_t)page, PAGE}) == 0);
    if (is_pinned) pthread_join(thread, &status);
    RETURNS((uintptr_t)status, is_pinned ? DAT_INVALID_HANDLE : DAT_SUCCESS);
    close(faults);
}
