#define INSIDE_HARNESS
#include "transfer.h"

#include <sched.h>

DAT_DTO_COOKIE cookie(uint64_t number) {
    return (DAT_DTO_COOKIE){.as_64 = number};
}

DAT_LMR_TRIPLET local(const struct region *region, size_t offset, size_t size) {
    return (DAT_LMR_TRIPLET){
        .virtual_address = (uintptr_t)region->bytes + offset, .segment_length = size, .lmr_context = region->local_key};
}

DAT_RMR_TRIPLET remote(const struct region *region, size_t offset, size_t size) {
    return (DAT_RMR_TRIPLET){.RMR_TRIPLET_ADDRESS = (uintptr_t)region->bytes + offset,
                             .segment_length = size,
                             .rmr_context = region->remote_key};
}

DAT_LMR_TRIPLET first(const struct end *end, size_t size) {
    return local(end->memory, 0, size);
}

DAT_RETURN post_receive(struct end *end, DAT_LMR_TRIPLET into, uint64_t id) {
    return dat_ep_post_recv(end->ep, 1, &into, cookie(id), NO_FLAGS);
}

DAT_RETURN post_send(struct end *end, DAT_LMR_TRIPLET from, uint64_t id, DAT_COMPLETION_FLAGS flags) {
    return dat_ep_post_send(end->ep, 1, &from, cookie(id), flags);
}

DAT_RETURN post_write(struct end *end, DAT_LMR_TRIPLET from, DAT_RMR_TRIPLET to, uint64_t id,
                      DAT_COMPLETION_FLAGS flags) {
    return dat_ep_post_rdma_write(end->ep, 1, &from, cookie(id), &to, flags);
}

DAT_RETURN post_read(struct end *end, DAT_LMR_TRIPLET into, DAT_RMR_TRIPLET from, uint64_t id,
                     DAT_COMPLETION_FLAGS flags) {
    return dat_ep_post_rdma_read(end->ep, 1, &into, cookie(id), &from, flags);
}

DAT_RETURN post_software_event(DAT_EVD_HANDLE evd, uintptr_t id) {
    DAT_EVENT event = {.event_number = DAT_SOFTWARE_EVENT, .event_data.software_event_data.pointer = (void *)id};
    return dat_evd_post_se(evd, &event);
}

DAT_RETURN wait_once(DAT_EVD_HANDLE evd, DAT_TIMEOUT timeout) {
    DAT_EVENT event;
    DAT_COUNT more;
    return dat_evd_wait(evd, timeout, 1, &event, &more);
}

DAT_EVENT next_event(DAT_EVD_HANDLE evd) {
    DAT_EVENT event;
    DAT_COUNT more;
    OK(dat_evd_wait(evd, options.patience, 1, &event, &more));
    CHECK(event.evd_handle == evd);
    return event;
}

DAT_EVENT poll_event(DAT_EVD_HANDLE evd) {
    DAT_EVENT event;
    DAT_RETURN status;
    uint64_t give_up = now() + options.patience;
    while (IS(status = dat_evd_dequeue(evd, &event), DAT_QUEUE_EMPTY) && now() < give_up) sched_yield();
    OK(status);
    CHECK(event.evd_handle == evd);
    return event;
}

DAT_EVENT expect_event(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
    DAT_EVENT event = next_event(evd);
    CHECK_EQ(event.event_number, number);
    return event;
}

void expect_empty(DAT_EVD_HANDLE evd) {
    DAT_EVENT event;
    DAT_RETURN status = dat_evd_dequeue(evd, &event);
    if (status == DAT_SUCCESS) FAIL("event %#x arrived where none should", event.event_number);
    RETURNS(status, DAT_QUEUE_EMPTY);
}

void expect_nothing(DAT_EVD_HANDLE evd) {
    usleep(QUIET);
    expect_empty(evd);
}

void expect_software_event(DAT_EVD_HANDLE evd, uintptr_t id) {
    CHECK_EQ((uintptr_t)expect_event(evd, DAT_SOFTWARE_EVENT).event_data.software_event_data.pointer, id);
}

DAT_CR_ARRIVAL_EVENT_DATA expect_request(DAT_EVD_HANDLE evd) {
    return expect_event(evd, DAT_CONNECTION_REQUEST_EVENT).event_data.cr_arrival_event_data;
}

DAT_CONNECTION_EVENT_DATA expect_connection(struct end *end, DAT_EVENT_NUMBER number) {
    DAT_CONNECTION_EVENT_DATA data = expect_event(end->connection, number).event_data.connect_event_data;
    CHECK(data.ep_handle == end->ep);
    if (number != DAT_CONNECTION_EVENT_ESTABLISHED) CHECK_EQ(state_of(end), DAT_EP_STATE_DISCONNECTED);
    return data;
}

DAT_EVENT_NUMBER expect_ended(struct end *end) {
    DAT_EVENT event = next_event(end->connection);
    if (event.event_number != DAT_CONNECTION_EVENT_BROKEN)
        CHECK_EQ(event.event_number, DAT_CONNECTION_EVENT_DISCONNECTED);
    CHECK(event.event_data.connect_event_data.ep_handle == end->ep);
    CHECK_EQ(state_of(end), DAT_EP_STATE_DISCONNECTED);
    return event.event_number;
}

completion expect_completion(DAT_EVD_HANDLE evd, uint64_t id) {
    completion done = expect_event(evd, DAT_DTO_COMPLETION_EVENT).event_data.dto_completion_event_data;
    CHECK_EQ(done.user_cookie.as_64, id);
    return done;
}

completion expect_done(DAT_EVD_HANDLE evd, uint64_t id) {
    completion done = expect_completion(evd, id);
    CHECK_EQ(done.status, DAT_DTO_SUCCESS);
    return done;
}

void expect_flushed(DAT_EVD_HANDLE evd, uint64_t id) {
    CHECK_EQ(expect_completion(evd, id).status, DAT_DTO_ERR_FLUSHED);
}

int expect_settled(DAT_EVD_HANDLE evd, int count) {
    int failures = 0;
    for (int id = 0; id < count; id++) {
        DAT_EVENT event;
        OK(dat_evd_dequeue(evd, &event));
        CHECK_EQ(event.event_number, DAT_DTO_COMPLETION_EVENT);
        completion done = event.event_data.dto_completion_event_data;
        CHECK_EQ(done.user_cookie.as_64, id);
        if (failures) CHECK_EQ(done.status, DAT_DTO_ERR_FLUSHED);
        failures += done.status != DAT_DTO_SUCCESS;
    }
    expect_nothing(evd);
    return failures;
}

void exchange(struct end *from, struct end *to) {
    /* The tail of the memory keeps this out of the way of the case's own data. */
    enum { SIZE = 100, OFFSET = MEMORY_SIZE - SIZE, ID = 0xe8c4 };
    fill(from->memory->bytes + OFFSET, SIZE, ID);
    memset(to->memory->bytes + OFFSET, 0, SIZE);
    OK(post_receive(to, local(to->memory, OFFSET, SIZE), ID));
    OK(post_send(from, local(from->memory, OFFSET, SIZE), ID, DAT_COMPLETION_SOLICITED_WAIT_FLAG));
    CHECK_EQ(expect_done(to->receives, ID).transfered_length, SIZE);
    expect_done(from->requests, ID);
    CHECK(holds(to->memory->bytes + OFFSET, SIZE, ID));
}

void hang_up(struct end *a, struct end *b, DAT_CLOSE_FLAGS how) {
    OK(dat_ep_disconnect(a->ep, how));
    expect_connection(a, DAT_CONNECTION_EVENT_DISCONNECTED);
    expect_connection(b, DAT_CONNECTION_EVENT_DISCONNECTED);
}

void expect_refused(struct end *initiator, struct end *target, uint64_t id, bool is_write) {
    DAT_DTO_COMPLETION_STATUS status = expect_completion(initiator->requests, id).status;
    if (acknowledges_transfers(initiator->node) || is_software(initiator->node))
        CHECK_EQ(status, DAT_DTO_ERR_REMOTE_ACCESS);
    else if (!is_write)
        CHECK(status != DAT_DTO_SUCCESS);
    DAT_EVENT_NUMBER ending = expect_ended(initiator);
    if (status != DAT_DTO_SUCCESS && status != DAT_DTO_ERR_FLUSHED) CHECK_EQ(ending, DAT_CONNECTION_EVENT_BROKEN);
    expect_ended(target);
}
