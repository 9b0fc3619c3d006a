/* An open adapter and its connections to the peer side, through the installed C interface. */
#ifndef LINK_H
#define LINK_H

#include "harness.h"

#include <dat2/udat.h>

/* Receives or requests that the measured endpoint can have posted. */
#define DEPTH 128

#define CHECK(call)                                    \
    do {                                               \
        DAT_RETURN status_ = (call);                   \
        if (status_ != DAT_SUCCESS) fail(#call, status_); \
    } while (0)

extern DAT_IA_HANDLE ia;
/* Takes the completions of every endpoint. */
extern DAT_EVD_HANDLE completions;

struct region {
    DAT_LMR_HANDLE lmr;
    DAT_LMR_TRIPLET local;
    DAT_RMR_TRIPLET remote;
};

_Noreturn void fail(const char *call, DAT_RETURN status);
void open_adapter(char *name);
/* Both sides call this once, and then `connect_endpoint` equally often. */
void meet_peer(void);
DAT_EVD_HANDLE new_dto_evd(void);
/* An endpoint with queues of DEPTH if `deep`, and else with the provider's defaults. */
DAT_EP_HANDLE new_endpoint(DAT_EVD_HANDLE evd, int deep);
/* One that completes on `completions`. */
DAT_EP_HANDLE connect_endpoint(int deep);
void connect_to_self(DAT_EP_HANDLE one, DAT_EP_HANDLE other);
struct region register_memory(void *memory, size_t size);

#endif
