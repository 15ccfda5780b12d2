/* The command that the daemon records. It is forked first, and held until recording has begun. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "lib/base/error.h"

/* A shell reports this plus the number of the signal that ended a command. */
#define CHILD_SIGNALLED 128

/* Zeroed, there is none. */
struct child {
    pid_t pid; /* 0 once it has been reaped */
    int gate;
    bool is_held;
    int status; /* as a shell reports it */
};

/* Call it before the daemon changes its signals and limits, which the command would inherit. */
int child_fork(struct child *child, char **command, struct error *error);
int child_let_run(struct child *child, struct error *error);

/* Whether it has ended just now. */
bool child_reap(struct child *child);

/* One that was never let run exits. One that is running is left alone. */
void child_release(struct child *child);
