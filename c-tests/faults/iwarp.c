#include "iwarp.h"

struct end *server, *good, *good_peer;
struct listener *listener;
struct region *target;

void set_up(void) {
    setenv("DAPL_HANDSHAKE_TIMEOUT_MS", "1000", true);
    open_pair(&good_peer, &good);
    listener = new_listener(good->node);
    target = new_region(good->node, 8 * MIB, ALL_RIGHTS);
}

int open_socket(void) {
    struct sockaddr_storage address = listener->at.address;
    *port_of(&address) = htons(listener->at.qualifier);
    int fd = socket(address.ss_family, SOCK_STREAM, 0);
    CHECK(connect(fd, (struct sockaddr *)&address, sizeof address) == 0);
    return fd;
}

void put(int fd, const void *bytes, size_t size) {
    CHECK_EQ(send(fd, bytes, size, MSG_NOSIGNAL), size);
}

void expect_closed(int fd) {
    char discarded[4096];
    do CHECK_EQ(poll(&(struct pollfd){fd, POLLIN, 0}, 1, options.patience / MS), 1);
    while (read(fd, discarded, sizeof discarded) > 0);
    close(fd);
}

void put_request(int fd, unsigned char flags, unsigned char revision, uint16_t private_size) {
    unsigned char request[MPA_HEADER] = "MPA ID Req Frame";
    memcpy(request + 16, (unsigned char[]){flags, revision, private_size >> 8, private_size}, 4);
    put(fd, request, sizeof request);
}

/* Sets up a connection by RFC 5044, with CRCs, to a server that has one receive posted. */
static int shake_hands(void) {
    unsigned char reply[MPA_HEADER];
    int fd = open_socket();
    server = new_end(good->node);
    OK(post_receive(server, first(server, PAYLOAD), 0));
    put_request(fd, MPA_CRC, 1, 0);
    OK(dat_cr_accept(expect_request(listener->evd).cr_handle, server->ep, 0, NULL));
    CHECK_EQ(recv(fd, reply, sizeof reply, MSG_WAITALL), sizeof reply);
    CHECK(!memcmp(reply, "MPA ID Rep Frame", 16));
    CHECK((reply[16] & (MPA_MARKERS | MPA_CRC | MPA_REJECT)) == MPA_CRC && reply[17] == 1 && is_zero(reply + 18, 2));
    return fd;
}

static void append(struct frame *frame, uint64_t value, size_t width) {
    while (width--) frame->bytes[frame->size++] = value >> 8 * width;
}

static void append_payload(struct frame *frame, size_t size) {
    fill(frame->bytes + frame->size, size, 1);
    frame->size += size;
}

struct frame tagged(unsigned char opcode, size_t offset) {
    struct frame frame = {{0, 0, TAGGED | LAST | DDP_VERSION, RDMAP_VERSION | opcode}, 4};
    append(&frame, target->remote_key, 4);
    append(&frame, (uintptr_t)target->bytes + offset, 8);
    append_payload(&frame, PAYLOAD);
    return frame;
}

struct frame untagged(unsigned char opcode, uint32_t queue, uint32_t sequence, uint32_t offset, size_t payload) {
    struct frame frame = {{0, 0, LAST | DDP_VERSION, RDMAP_VERSION | opcode}, 8};
    append(&frame, queue, 4);
    append(&frame, sequence, 4);
    append(&frame, offset, 4);
    append_payload(&frame, payload);
    return frame;
}

struct frame read_request(uint32_t sequence, uint32_t size) {
    struct frame frame = untagged(READ_REQUEST, 1, sequence, 0, 0);
    append(&frame, 1, 4);
    append(&frame, 0, 8);
    append(&frame, size, 4);
    append(&frame, target->remote_key, 4);
    append(&frame, (uintptr_t)target->bytes, 8);
    return frame;
}

struct frame sealed(struct frame frame) {
    uint32_t crc = ~0u;
    frame.bytes[1] = frame.size - 2;
    while (frame.size % 4) frame.bytes[frame.size++] = 0;
    for (size_t i = 0; i < frame.size; i++) {
        crc ^= frame.bytes[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    append(&frame, __builtin_bswap32(~crc), 4);
    return frame;
}

struct frame altered(struct frame frame, size_t index, unsigned char bits) {
    frame.bytes[index] ^= bits;
    return frame;
}

struct frame cut_to(struct frame frame, size_t size) {
    frame.size = size;
    return frame;
}

int establish(void) {
    int fd = shake_hands();
    struct frame empty_write = sealed(cut_to(tagged(WRITE, 0), 16));
    put(fd, empty_write.bytes, empty_write.size);
    expect_connection(server, DAT_CONNECTION_EVENT_ESTABLISHED);
    return fd;
}

int listen_beside(const struct node *node, struct destination *at) {
    socklen_t size = sizeof at->address;
    at->address = node->address;
    int fd = socket(at->address.ss_family, SOCK_STREAM, 0);
    CHECK(!bind(fd, (struct sockaddr *)&at->address, size) && !listen(fd, 4));
    CHECK(!getsockname(fd, (struct sockaddr *)&at->address, &size));
    at->qualifier = ntohs(*port_of(&at->address));
    return fd;
}
