/*
 * The daemon's end of the child: starts it, sends it jobs and the files that it asks for, and
 * replaces it when a file has made it crash or take too long. It belongs to the symbolizer's
 * thread.
 */
#pragma once

#include <sys/types.h>

#include "daemon/symbols/kept_files.h"
#include "daemon/symbols/process_memory.h"

#define CHILD_LINK_MAX_SHUNNED 16

struct shunned_file {
    uint64_t key;
    uint64_t until;
    bool only_sources; /* its symbols are still read */
};

/* Zeroed but for `kept`, it has no child. */
struct child_link {
    struct kept_files *kept;
    struct process_memory memory;
    pid_t pid;
    int socket;
    bool is_ready;
    uint64_t next_start; /* after a failure to start */
    uint64_t next_warning;
    uint64_t last_warned; /* the key of a file whose failure may yet turn out worse */
    struct shunned_file shunned[CHILD_LINK_MAX_SHUNNED];
    size_t shunned_count; /* ever */
};

/* The child ends with the thread that calls this. */
int child_link_start(struct child_link *link);
void child_link_stop(struct child_link *link);

/* Fills the job's reply. -EPIPE or -ETIMEDOUT if the child had to be ended. */
int child_link_answer(struct child_link *link, struct symbol_job *job);
