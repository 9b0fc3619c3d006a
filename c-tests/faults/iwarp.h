/* iWARP by hand, over a plain socket. */
#ifndef IWARP_H
#define IWARP_H

#include <poll.h>

#include "process.h"

enum { MPA_HEADER = 20, MPA_MARKERS = 0x80, MPA_CRC = 0x40, MPA_REJECT = 0x20, MPA_ENHANCED = 0x10 };
enum { TAGGED = 0x80, LAST = 0x40, DDP_VERSION = 0x01, RDMAP_VERSION = 0x40 };
enum { WRITE = 0, READ_REQUEST = 1, READ_RESPONSE = 2, SEND = 3, TERMINATE = 7 };
enum { PAYLOAD = 64 };

extern struct end *server, *good, *good_peer;
extern struct listener *listener;
extern struct region *target;

struct frame {
    unsigned char bytes[256];
    size_t size;
};

/* The server also has a sound connection, which must outlive each fault. */
void set_up(void);
int open_socket(void);
void put(int fd, const void *bytes, size_t size);
void expect_closed(int fd);
void put_request(int fd, unsigned char flags, unsigned char revision, uint16_t private_size);
struct frame tagged(unsigned char opcode, size_t offset);
struct frame untagged(unsigned char opcode, uint32_t queue, uint32_t sequence, uint32_t offset, size_t payload);
struct frame read_request(uint32_t sequence, uint32_t size);
/* Adds the length, the padding and the CRC32c. */
struct frame sealed(struct frame frame);
struct frame altered(struct frame frame, size_t index, unsigned char bits);
struct frame cut_to(struct frame frame, size_t size);
/* A first frame, after which the server must count the connection as established. */
int establish(void);
/* A socket of the node's address that listens, and where. */
int listen_beside(const struct node *node, struct destination *at);

#endif
