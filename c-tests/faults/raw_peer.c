/* A TCP peer that speaks iWARP well, badly, or not at all. For tcp and shm, on loopback. */
#include "iwarp.h"

TEST(is_understood_one_byte_at_a_time) {
    set_up();
    int fd = establish();
    struct frame frames[] = {sealed(tagged(WRITE, 5)), sealed(untagged(SEND, 0, 1, 0, PAYLOAD - 1))};
    for (size_t i = 0; i < COUNT_OF(frames); i++)
        for (size_t at = 0; at < frames[i].size; at++, usleep(200)) put(fd, frames[i].bytes + at, 1);
    CHECK_EQ(expect_done(server->receives, 0).transfered_length, PAYLOAD - 1);
    CHECK(holds(target->bytes + 5, PAYLOAD, 1) && holds(server->memory->bytes, PAYLOAD - 1, 1));
    close(fd);
    expect_ended(server);
}

TEST(a_bad_handshake_never_reaches_the_program) {
    static const char web_request[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    set_up();
    int fds[] = {open_socket(), open_socket(), open_socket(), open_socket(), open_socket()};
    put(fds[0], web_request, sizeof web_request);
    put_request(fds[1], MPA_MARKERS, 1, 0);
    put_request(fds[2], 0, 99, 0);
    put_request(fds[3], 0, 1, 513);
    put_request(fds[4], 0, 1, 8);
    shutdown(fds[4], SHUT_WR);
    for (size_t i = 0; i < COUNT_OF(fds); i++) expect_closed(fds[i]);
    expect_empty(listener->evd);
    exchange(good_peer, good);
    close(establish());
}

TEST(a_stalled_handshake_times_out) {
    set_up();
    int silent = open_socket(), halting = open_socket();
    put(halting, "MPA ID", 6);
    close(establish());
    expect_closed(silent);
    expect_closed(halting);
}

TEST(a_silent_server_ends_the_connect) {
    set_up();
    struct destination at;
    int fd = listen_beside(good->node, &at);
    struct end *babbled_at = new_end(good->node), *ignored = new_end(good->node);
    OK(dial(babbled_at, at));
    put(accept(fd, NULL, NULL), "220 this is not an MPA reply\r\n", 30);
    expect_connection(babbled_at, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    OK(dial_with(ignored, at, 300 * MS, 0, NULL));
    expect_connection(ignored, DAT_CONNECTION_EVENT_TIMED_OUT);
}

TEST(pending_handshakes_are_capped) {
    enum { CROWD = 3000 };
    setenv("DAPL_HANDSHAKE_TIMEOUT_MS", "60000", true);
    good = new_end(open_node());
    listener = new_listener(good->node);
    target = new_region(good->node, KIB, ALL_RIGHTS);
    int before = open_descriptors(), *fds = allocate(CROWD * sizeof *fds);
    for (int i = 0; i < CROWD; i++) fds[i] = open_socket();
    usleep(10 * QUIET);
    CHECK(open_descriptors() - before - CROWD < CROWD / 2);
    for (int i = 0; i < CROWD; i++) close(fds[i]);
    EVENTUALLY(open_descriptors() == before);
    close(establish());
}

TEST(a_malformed_frame_costs_only_its_connection) {
    set_up();
    const struct {
        const char *fault;
        struct frame frame;
    } cases[] = {
        {"a wrong CRC", altered(sealed(tagged(WRITE, 0)), 16 + PAYLOAD, 1)},
        {"an unknown DDP version", sealed(altered(tagged(WRITE, 0), 2, 2))},
        {"an unknown RDMAP version", sealed(altered(tagged(WRITE, 0), 3, 0xc0))},
        {"an unknown opcode", sealed(untagged(15, 0, 1, 0, 8))},
        {"a tagged send", sealed(tagged(SEND, 0))},
        {"an untagged write", sealed(untagged(WRITE, 0, 1, 0, 8))},
        {"a response to no read", sealed(tagged(READ_RESPONSE, 0))},
        {"a frame shorter than its header", sealed(cut_to(tagged(WRITE, 0), 6))},
        {"an empty frame", sealed(cut_to(tagged(WRITE, 0), 2))},
        {"an unknown queue", sealed(untagged(SEND, 9, 1, 0, 8))},
        {"a sequence number out of turn", sealed(untagged(SEND, 0, 1000, 0, 8))},
        {"an offset beyond the receive", sealed(untagged(SEND, 0, 1, UINT32_MAX - 3, 8))},
        {"a short read request", sealed(cut_to(read_request(1, 8), 30))},
        {"a read beyond the region", sealed(read_request(1, UINT32_MAX))},
        {"a write that overhangs the region", sealed(tagged(WRITE, target->size - PAYLOAD + 1))},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        context("%s", cases[i].fault);
        int fd = establish();
        put(fd, cases[i].frame.bytes, cases[i].frame.size);
        expect_connection(server, DAT_CONNECTION_EVENT_BROKEN);
        CHECK_EQ(expect_settled(server->receives, 1), 1);
        expect_closed(fd);
        CHECK(is_zero(target->bytes, target->size) && is_zero(server->memory->bytes, MEMORY_SIZE));
        exchange(good_peer, good);
    }
}

TEST(a_stream_that_ends_inside_a_frame_delivers_nothing) {
    set_up();
    int fd = establish();
    put(fd, sealed(untagged(SEND, 0, 1, 0, PAYLOAD)).bytes, 30);
    close(fd);
    /* This is also how an abrupt disconnect looks, so either event will do. */
    expect_ended(server);
    CHECK_EQ(expect_settled(server->receives, 1), 1);
    exchange(good_peer, good);
}

TEST(stalling_inside_a_write_does_not_hold_the_region) {
    set_up();
    int fd = establish();
    struct frame frame = sealed(tagged(WRITE, 0));
    put(fd, frame.bytes, 40);
    exchange(good_peer, good);
    usleep(QUIET);
    OK(dat_lmr_free(target->lmr));
    memset(target->bytes, 0, PAYLOAD);
    put(fd, frame.bytes + 40, frame.size - 40);
    expect_connection(server, DAT_CONNECTION_EVENT_BROKEN);
    CHECK(is_zero(target->bytes, PAYLOAD));
}

TEST(asking_for_data_and_never_taking_it_holds_nothing_up) {
    set_up();
    int fd = establish();
    long resident = status_figure("VmRSS");
    for (uint32_t sequence = 1; sequence <= 4; sequence++) {
        struct frame request = sealed(read_request(sequence, target->size));
        put(fd, request.bytes, request.size);
    }
    usleep(5 * QUIET);
    exchange(good_peer, good);
    CHECK(status_figure("VmRSS") - resident < 8 * 1024);
    OK(dat_lmr_free(target->lmr));
    OK(dat_ep_disconnect(server->ep, DAT_CLOSE_ABRUPT_FLAG));
    expect_ended(server);
    exchange(good, good_peer);
}
