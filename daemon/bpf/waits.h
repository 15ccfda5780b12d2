/* Loads the programs of the `waits` event, which waits.bpf.c describes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/bpf/waits_records.h"
#include "lib/base/error.h"

struct python_walker;
struct waits_programs;

struct waits_settings {
    uint64_t min_wait;
    uint32_t budget; /* samples a second */
    bool wants_stacks;
    uint32_t stack_size; /* to copy at most; or 0 */
    uint64_t ring_size;
    int32_t scope_pid; /* of a pid or command scope; or 0 */
    bool scope_is_command;
    bool scope_is_cgroup;               /* so nothing is recorded until waits_programs_set_cgroup */
    const struct python_walker *python; /* or NULL */
};

/* Starts to follow the scope's threads. The error reads well after "because". */
int waits_programs_load(const struct waits_settings *settings, struct waits_programs **programs,
                        struct error *error);
/* Takes NULL. */
void waits_programs_free(struct waits_programs *programs);

void waits_programs_set_cgroup(struct waits_programs *programs, uint64_t id);
/* Sends the CPU's samples with that size of copy to a BPF_OUTPUT event, or with -1 to none. */
int waits_programs_set_output(struct waits_programs *programs, int cpu, enum wait_copy copy,
                              int descriptor);

/* For a lane: it has read the CPU's sample that has this `written`. */
void waits_programs_note_drained(struct waits_programs *programs, int cpu, uint32_t written);

/* Totals since the start. */
struct waits_losses {
    uint64_t missed;     /* waits that were kept, and could not be output */
    uint64_t unfollowed; /* times that there was no memory to follow a thread */
};

struct waits_losses waits_programs_losses(const struct waits_programs *programs);

/*
 * Returns a descriptor from which a struct open_wait can be read for each thread that is waiting. A
 * wait's stacks come once for each `segment`, which must not be 0. One thread may scan at a time,
 * and reading can wait for swap.
 */
int waits_programs_scan(struct waits_programs *programs, uint32_t segment, bool is_at_cut);
