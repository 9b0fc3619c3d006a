#include "command.h"

#include <spawn.h>
#include <stdarg.h>
#include <sys/wait.h>

bool succeeds(const char *format, ...) {
    char line[4096] = "dapl=$STAGE/bin/dapl; ", *arguments[] = {"bash", "-o", "pipefail", "-c", line, NULL};
    va_list values;
    va_start(values, format);
    vsnprintf(line + strlen(line), sizeof line - strlen(line), format, values);
    va_end(values);
    pid_t shell;
    int status;
    CHECK(posix_spawnp(&shell, "bash", NULL, NULL, arguments, environ) == 0 && waitpid(shell, &status, 0) == shell);
    return status == 0;
}

bool listed(pid_t pid, const char *filter) {
    return succeeds("$dapl ps --json %d | jq -en --argjson me %d 'input.processes[0] | (%s) // (debug | false)'", pid,
                    getpid(), filter);
}

void move_known_traffic(struct end *from, struct end *to) {
    for (int id = 0; id < 2; id++) {
        OK(post_write(from, first(from, 5000), remote(to->memory, 0, 5000), id, NO_FLAGS));
        expect_done(from->requests, id);
    }
    OK(post_read(from, first(from, 40000), remote(to->memory, 0, 40000), 2, NO_FLAGS));
    expect_done(from->requests, 2);
    exchange(from, to);
}
