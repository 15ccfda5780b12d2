/* Finds or fetches the files that a reader reads. Only one is open at a time. */
#pragma once

#include <sys/types.h>

#include "client/control/daemons.h"

struct input_file {
    char *path;
    const char *name; /* for messages: the path, or the daemon that sent it */
    ino_t inode;      /* 0 until it has been opened */
    bool is_open;     /* a daemon may still be writing it */

    /* What the reader found in it. */
    bool is_too_new; /* its header asks for a newer reader */
    uint64_t bytes;
    uint64_t segments;
    uint64_t samples;
    ARRAY(char *) problems;
};

/* Zeroed but for the invocation. */
struct inputs {
    struct invocation *invocation;
    ARRAY(struct input_file) files;
    struct fetched fetched;
    const struct input_file *current;
    int descriptor;
};

int inputs_find(struct inputs *inputs, struct error *error);
void inputs_release(struct inputs *inputs);

/* A descriptor that is valid until the next call, or a negative errno. */
int inputs_open(struct inputs *inputs, struct input_file *file);

/* Names a problem on standard error, and marks the invocation incomplete. */
int inputs_complain(struct inputs *inputs, struct input_file *file, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
