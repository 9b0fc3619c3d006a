/* What RFC 5040, 5044 and 6581 ask of us, seen from a peer that speaks iWARP by hand. For tcp and shm. */
#include "iwarp.h"

enum { PEER_TO_PEER = 0x8000, BY_SEND = 0x4000, BY_WRITE = 0x8000, BY_READ = 0x4000, UNNEGOTIATED = 0x3fff };

static struct end *client;
static int listening;

static void get(int fd, void *bytes, size_t size) {
    CHECK_EQ(poll(&(struct pollfd){fd, POLLIN, 0}, 1, options.patience / MS), 1);
    CHECK_EQ(recv(fd, bytes, size, MSG_WAITALL), size);
}

static unsigned word_at(const unsigned char *bytes) {
    return bytes[0] << 8 | bytes[1];
}

/* The next frame, from its length on. It lasts until the next call. */
static unsigned char *get_frame(int fd) {
    static unsigned char bytes[2 + 0xffff + 7];
    get(fd, bytes, 2);
    get(fd, bytes + 2, (word_at(bytes) + 5) / 4 * 4 + 2);
    return bytes;
}

/* The payload of the next frame, which must be a Terminate. */
static unsigned char *get_terminate(int fd) {
    unsigned char *frame = get_frame(fd);
    CHECK_EQ(frame[3], RDMAP_VERSION | TERMINATE);
    return frame + 20;
}

struct greeting {
    unsigned flags, revision, reads_in, reads_out;
};

static struct greeting get_greeting(int fd) {
    unsigned char bytes[MPA_HEADER + 4] = {0};
    get(fd, bytes, MPA_HEADER);
    if (word_at(bytes + 18)) get(fd, bytes + MPA_HEADER, 4);
    return (struct greeting){bytes[16], bytes[17], word_at(bytes + 20), word_at(bytes + 22)};
}

static void put_greeting(int fd, const char *key, struct greeting greeting) {
    unsigned char depths[] = {greeting.reads_in >> 8, greeting.reads_in, greeting.reads_out >> 8, greeting.reads_out};
    unsigned char size = greeting.revision == 2 ? sizeof depths : 0;
    put(fd, key, 16);
    put(fd, (unsigned char[]){greeting.flags | (size ? MPA_ENHANCED : 0), greeting.revision, 0, size}, 4);
    put(fd, depths, size);
}

static int next_caller(void) {
    CHECK_EQ(poll(&(struct pollfd){listening, POLLIN, 0}, 1, options.patience / MS), 1);
    return accept(listening, NULL, NULL);
}

/* Has a new client call us. */
static int take_call(struct greeting *request) {
    struct destination at;
    client = new_end(open_node());
    listening = listen_beside(client->node, &at);
    OK(dial(client, at));
    int fd = next_caller();
    *request = get_greeting(fd);
    return fd;
}

static int answer_call(unsigned reads_in, unsigned reads_out) {
    struct greeting request;
    int fd = take_call(&request);
    put_greeting(fd, "MPA ID Rep Frame", (struct greeting){0, 2, reads_in, reads_out});
    return fd;
}

static struct greeting reply_to(struct greeting request) {
    int fd = open_socket();
    put_greeting(fd, "MPA ID Req Frame", request);
    OK(dat_cr_accept(expect_request(listener->evd).cr_handle, new_end(good->node)->ep, 0, NULL));
    return get_greeting(fd);
}

TEST(crcs_are_asked_for_when_the_variable_says_so) {
    struct greeting request;
    take_call(&request);
    CHECK(!(request.flags & MPA_CRC));
    setenv("DAPL_TCP_CRC", "1", true);
    take_call(&request);
    CHECK(request.flags & MPA_CRC);
    set_up();
    CHECK(reply_to((struct greeting){0, 1, 0, 0}).flags & MPA_CRC);
}

TEST(one_side_that_asks_for_crcs_is_enough) {
    for (int asking = 0; asking < 2; asking++) {
        struct end *ends[2];
        for (int side = 0; side < 2; side++) {
            setenv("DAPL_TCP_CRC", side == asking ? "1" : "0", true);
            ends[side] = new_end(open_node());
        }
        connect_ends(ends[0], ends[1]);
        exchange(ends[0], ends[1]);
        exchange(ends[1], ends[0]);
    }
}

TEST(no_segment_is_longer_than_mpa_allows) {
    int fd = answer_call(4, 4);
    expect_connection(client, DAT_CONNECTION_EVENT_ESTABLISHED);
    OK(post_send(client, first(client, MEMORY_SIZE), 1, NO_FLAGS));
    unsigned length = word_at(get_frame(fd));
    CHECK(length > 60000 && length <= 64768);
}

TEST(the_ready_message_is_one_that_the_reply_allows) {
    int fd = answer_call(PEER_TO_PEER | 4, BY_READ | 4);
    CHECK_EQ(get_frame(fd)[3], RDMAP_VERSION | READ_REQUEST);
    expect_connection(client, DAT_CONNECTION_EVENT_ESTABLISHED);
    fd = answer_call(PEER_TO_PEER | BY_SEND | 4, 4);
    CHECK_EQ(word_at(get_terminate(fd)), 0x2007);
    expect_connection(client, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    CHECK_EQ(lines_logged("ready message"), 1);
}

TEST(a_reply_that_wants_too_many_reads_is_terminated) {
    int fd = answer_call(PEER_TO_PEER | 4, BY_WRITE | 1000);
    CHECK_EQ(word_at(get_terminate(fd)), 0x2006);
    expect_connection(client, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
}

TEST(a_depth_that_is_not_to_be_negotiated_is_echoed) {
    set_up();
    struct greeting reply = reply_to((struct greeting){0, 2, UNNEGOTIATED, 4});
    CHECK(reply.reads_out == UNNEGOTIATED && reply.reads_in < UNNEGOTIATED);
    reply = reply_to((struct greeting){0, 2, 4, UNNEGOTIATED});
    CHECK(reply.reads_out == 4 && reply.reads_in == UNNEGOTIATED);
    answer_call(UNNEGOTIATED, UNNEGOTIATED);
    expect_connection(client, DAT_CONNECTION_EVENT_ESTABLISHED);
}

TEST(a_read_from_a_peer_that_takes_none_is_refused) {
    int fd = answer_call(0, 4);
    expect_connection(client, DAT_CONNECTION_EVENT_ESTABLISHED);
    CHECK_EQ(parameters_of(client).ep_attr.max_rdma_read_out, 0);
    RETURNS(post_read(client, first(client, 8), remote(client->memory, 0, 8), 1, NO_FLAGS), DAT_INVALID_PARAMETER);
    CHECK_EQ(lines_logged("max_rdma_read_in"), 1);
    OK(post_send(client, first(client, 8), 2, NO_FLAGS));
    CHECK_EQ(get_frame(fd)[3], RDMAP_VERSION | SEND);
}

TEST(a_listener_that_closes_on_revision_2_gets_revision_1_once) {
    for (int accepts = 0; accepts < 2; accepts++) {
        struct greeting request;
        close(take_call(&request));
        CHECK_EQ(request.revision, 2);
        int fd = next_caller();
        CHECK_EQ((request = get_greeting(fd)).revision, 1);
        accepts ? put_greeting(fd, "MPA ID Rep Frame", request) : (void)close(fd);
        expect_connection(client, accepts ? DAT_CONNECTION_EVENT_ESTABLISHED : DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
        /* Such a listener may not speak first. */
        if (accepts) CHECK_EQ(get_frame(fd)[3], RDMAP_VERSION | WRITE);
    }
}

TEST(a_terminate_carries_the_headers_of_the_frame_at_fault) {
    enum { LENGTH_AND_HEADER = 0xc000, AND_READ_REQUEST = 0xe000 };
    set_up();
    const struct {
        struct frame frame;
        unsigned flags;
        size_t size;
    } cases[] = {
        {sealed(tagged(WRITE, target->size)), LENGTH_AND_HEADER, 16},
        {sealed(untagged(SEND, 0, 1, 0, PAYLOAD + 1)), LENGTH_AND_HEADER, 20},
        {sealed(untagged(SEND, 9, 1, 0, 8)), LENGTH_AND_HEADER, 20},
        {sealed(read_request(1, UINT32_MAX)), AND_READ_REQUEST, 48},
        {altered(sealed(tagged(WRITE, 0)), 16 + PAYLOAD, 1), 0, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        context("case %zu", i);
        int fd = establish();
        put(fd, cases[i].frame.bytes, cases[i].frame.size);
        unsigned char *payload = get_terminate(fd);
        CHECK_EQ(word_at(payload + 2), cases[i].flags);
        CHECK(!memcmp(payload + 4, cases[i].frame.bytes, cases[i].size));
    }
}
