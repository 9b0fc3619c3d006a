/* The command of the install in $STAGE, as a case's witness. */
#ifndef COMMAND_H
#define COMMAND_H

#include "process.h"

/* Whether jq finds FILTER true of this process in `dapl ps --json PID`. $me is our pid. */
bool listed(pid_t pid, const char *filter);
/* Whether a line of the shell succeeds. It has $dapl, and what it prints is shown if the case fails. */
__attribute__((format(printf, 1, 2))) bool succeeds(const char *format, ...);

/* Sends 100 bytes, writes 5,000 twice and reads 40,000. */
void move_known_traffic(struct end *from, struct end *to);

#endif
