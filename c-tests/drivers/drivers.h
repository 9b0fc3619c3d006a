/* For cases that imitate a real adapter's driver. */
#ifndef DRIVERS_H
#define DRIVERS_H

#include "../imitation/imitation.h"
#include "process.h"

static struct end *a, *b;

/* Runs BODY under each of the profiles in NAMES, in a process of its own. */
static void on_each(void (*body)(void), const char *names) {
    for (char name[32], *rest = (char *)names; sscanf(rest, "%31s", name) == 1; rest = strstr(rest, name) + strlen(name)) {
        struct peer child = {fork(), -1};
        context("the profile %s", name);
        if (child.pid == 0) {
            imitate(name);
            body();
            pass();
        }
        join_peer(child);
    }
}

#endif
