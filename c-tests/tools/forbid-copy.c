/* Runs a command under a seccomp filter that forbids cross-process copy, as a container's filter may. */
#include <sys/uio.h>

#include "seccomp.h"

static bool cannot_copy(void) {
    char byte = 0;
    struct iovec own = {&byte, 1};
    return process_vm_readv(getpid(), &own, 1, &own, 1, 0) < 0 && process_vm_writev(getpid(), &own, 1, &own, 1, 0) < 0;
}

int main(__attribute__((unused)) int argc, char **argv) {
    struct sock_filter rules[] = {
        LOAD(nr),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
        ALLOW,
        FAIL_WITH(EPERM),
    };
    return run_filtered((struct sock_fprog){sizeof rules / sizeof *rules, rules}, cannot_copy, argv);
}
