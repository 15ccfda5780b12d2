/*
 * A lane is a thread with its own loop. It drains some CPUs' rings into batches. The main thread
 * calls these, unless one says otherwise; most take the lane's lock, and so wait for a drain to
 * end.
 */
#pragma once

#include "daemon/drain/cuts.h"
#include "daemon/drain/drain.h"

#define CPUS_PER_LANE 8

struct lane;
typedef ARRAY(struct lane *) lane_list;

/* The stream and the cuts must outlive the lane. */
struct lane_options {
    const struct stream *stream;
    struct cuts *cuts;
    uint16_t number;
    bool counts_lost;
    int32_t scope_pid;
    struct stack_pool *stacks;          /* needed only if an event copies stacks */
    const struct packed_events *packed; /* NULL if none are. It must outlive the lane too */

    /* These are called with the lane's lock held, on any thread, and must not wait. */
    void (*submit)(void *context, struct batch *batch);
    void (*request_cut)(void *context);
    void (*report_busy)(void *context);
    void *context;
};

int lane_new(const struct lane_options *options, struct lane **lane, struct error *error);
/* Takes NULL. If it was started, it must have been joined, and all its batches released. */
void lane_free(struct lane *lane);

/* `report_busy` is called each time that `busy_samples` more were read, unless that is 0. */
int lane_configure(struct lane *lane, uint64_t flush_every, uint64_t busy_samples);

/* Begins in the latest segment of its cuts. */
int lane_start(struct lane *lane, struct error *error);
/* After cuts_end_stream: returns once the last batch has been submitted. */
void lane_join(struct lane *lane);

/* The ring lasts as long as the lane, and is drained, with the CPU's packed ring if it has one,
 * when `descriptor` is readable. */
int lane_add_ring(struct lane *lane, int32_t cpu, struct perf_event_mmap_page *control,
                  int descriptor, struct cpu_ring **ring);
/* Before the producer is enabled. */
int lane_add_producer(struct lane *lane, struct cpu_ring *ring, const struct producer *producer);
/* Once they are disabled: takes their last records and counts, and forgets them. */
void lane_remove_producers(struct lane *lane, struct cpu_ring *ring, bool keep_sideband);

/* Stores a copy by the next flush, or else counts it in a gap. */
void lane_add_note(struct lane *lane, const struct note *note);
/* A gap of unknown size, whose cause is static text. It may last, as ledger_update says. */
void lane_add_gap(struct lane *lane, const char *cause, uint64_t from, uint64_t until, int32_t cpu,
                  int32_t event);

/* The registers and user stack of a thread that is waiting. A kernel thread has neither. */
struct wait_dump {
    uint32_t abi;
    struct stack_copy copy;
};

/* Stores a note, and has its stack unwound if it has a dump. For any thread. */
void lane_add_open_wait(struct lane *lane, const struct wait_note *note,
                        const struct wait_dump *dump);
/* Whether more notes and dumps would soon crowd out its samples. For any thread. */
bool lane_is_behind(struct lane *lane);

/* Some process records before now were never written. */
void lane_note_missed_processes(struct lane *lane);

/* Makes it drain, hand over a batch and follow its cuts, soon. For any thread; it does not wait. */
void lane_wake(struct lane *lane);
/* Drains now, on the caller's thread. */
void lane_drain(struct lane *lane);

/* The time of the last flush. It does not wait. */
uint64_t lane_progress(const struct lane *lane);
/* Adds to the totals. `events` has room for each of the stream's. */
void lane_add_tallies(struct lane *lane, struct loss_tally *losses, struct event_tally *events);
