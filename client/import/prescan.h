/* The first pass over a perf.data, which gathers all but its samples. A zeroed prescan is empty. */
#pragma once

#include "client/import/perf_sample.h"
#include "lib/format/note.h"
#include "lib/perf/process_record.h"

/* Without anchors beyond them, untimed samples at the ends are taken to be this near the rest. */
#define PRESCAN_END_ALLOWANCE UINT64_C(10000000)
#define PRESCAN_RECORD_TYPES 128 /* higher ones are counted as the last */

struct attr_prescan {
    uint64_t samples;
    uint32_t counted; /* events from this one on whose counters its samples read */
};

/* perf's pass over all rings. After the prescan, each time also covers the rounds beyond it. */
struct round {
    uint64_t earliest; /* of this round and those after */
    uint64_t latest;   /* of this round and those before */
};

/* A piece of hardware trace that is still in the file, or with no data, a thread's turn. */
struct trace_piece {
    struct trace_note note;
    struct perf_part data;
    uint64_t ticks; /* when perf copied it */
};

struct change {
    struct process_record record; /* its text is the header's */
    uint64_t latest;              /* if its time is only an estimate; else 0 */
};

struct prescan {
    struct perf_file file;
    struct perf_header header;

    ARRAY(struct change) changes;     /* in file order */
    struct process_record kernel;     /* its mapping; without a text if there is none */
    struct map cgroup_paths;          /* from an id to the path's number in the header's texts */
    ARRAY(struct attr_prescan) attrs; /* as the header's */
    ARRAY(struct round) rounds;
    ARRAY(struct gap_note) gaps; /* by `until`; `event` is an index into the header's attrs */
    ARRAY(struct trace_piece) pieces;
    uint64_t from;
    uint64_t until;
    uint64_t digest; /* of the records, so that a file imported twice counts once */

    uint64_t skipped[PRESCAN_RECORD_TYPES];
    uint64_t malformed;
    uint64_t strays; /* records of no event that the file describes */
    uint64_t guest_samples;
};

/* The file must be open. Release the prescan whatever the result. */
int prescan_run(struct prescan *prescan, struct error *error);
void prescan_release(struct prescan *prescan);

/*
 * Parses a kernel's record, of which only a sample has more than a stamp, and cuts off any trailer.
 * In a file without timestamps, `counted_time`, which starts at 0, stands in to keep the order.
 */
int prescan_parse(const struct prescan *prescan, struct perf_record *record, uint64_t *counted_time,
                  struct perf_sample *parsed);

/* Limits on when a record of this round entered its ring. */
uint64_t prescan_round_from(const struct prescan *prescan, size_t round);
uint64_t prescan_round_until(const struct prescan *prescan, size_t round);
