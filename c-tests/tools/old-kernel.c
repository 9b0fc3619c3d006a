/* Runs a command with only the system calls of Linux 3.10, whose newest is finit_module, and with no file seals. */
#include <fcntl.h>
#include <sys/mman.h>

#include "seccomp.h"

static bool lacks_memfd(void) {
    return memfd_create("", 0) < 0 && errno == ENOSYS;
}

int main(__attribute__((unused)) int argc, char **argv) {
    struct sock_filter rules[] = {
        LOAD(nr),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, SYS_finit_module, 0, 1),
        FAIL_WITH(ENOSYS),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fcntl, 0, 3),
        LOAD(args[1]),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, F_ADD_SEALS, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, F_GET_SEALS, 1, 0),
        ALLOW,
        FAIL_WITH(EINVAL),
    };
    return run_filtered((struct sock_fprog){sizeof rules / sizeof *rules, rules}, lacks_memfd, argv);
}
