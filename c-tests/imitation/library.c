/* Older releases of rdma-core: functions that they lack, and what they do in place of them. */
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <string.h>

#include "driver.h"

static __typeof__(dlsym) *real_dlsym(void) {
    static __typeof__(dlsym) *_Atomic found;
    return found ? found : (found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"));
}

void *real_function(const char *name) {
    return real_dlsym()(dlopen(strncmp(name, "rdma_", 5) ? "libibverbs.so.1" : "librdmacm.so.1", RTLD_NOW), name);
}

static bool is_hidden(const char *name) {
    const char *found = profile.hidden ? strstr(profile.hidden, name) : NULL;
    return found && found[-1] == ' ' && found[strlen(name)] == ' ';
}

/* It must end in a jump, for RTLD_NEXT goes by the caller's address. */
void *dlsym(void *handle, const char *name) {
    return real_dlsym()(handle, is_hidden(name) ? "a function that this release lacks" : name);
}

/* Before rdma-core 23 it answers an accept itself, even on an identifier that has no queue pair. */
int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event) {
    int error = REAL(rdma_get_cm_event)(channel, event);
    if (!error && (*event)->event == RDMA_CM_EVENT_CONNECT_RESPONSE && is_hidden("rdma_establish"))
        (*event)->event = REAL(rdma_establish)((*event)->id) ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_ESTABLISHED;
    return error;
}

int ibv_fork_init(void) {
    observed.fork_inits++;
    return REAL(ibv_fork_init)();
}
