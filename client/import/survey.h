/* The first pass over a perf.data, which gathers all but its samples. A zeroed survey is empty. */
#pragma once

#include "client/import/perf_sample.h"
#include "lib/format/note.h"
#include "lib/perf/process_record.h"

/* Without anchors beyond them, untimed samples at the ends are taken to be this near the rest. */
#define SURVEY_END_ALLOWANCE UINT64_C(10000000)
#define SURVEY_RECORD_TYPES 128 /* higher ones are counted as the last */

struct attr_survey {
    uint64_t samples;
    uint32_t counted; /* events from this one on whose counters its samples read */
};

/* perf's pass over all rings. Once surveyed, each time also covers the rounds beyond it. */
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

struct survey {
    struct perf_file file;
    struct perf_header header;

    ARRAY(struct change) changes;    /* in file order */
    struct process_record kernel;    /* its mapping; without a text if there is none */
    struct map cgroup_paths;         /* from an id to the path's number in the header's texts */
    ARRAY(struct attr_survey) attrs; /* as the header's */
    ARRAY(struct round) rounds;
    ARRAY(struct gap_note) gaps; /* by `until`; `event` is an index into the header's attrs */
    ARRAY(struct trace_piece) pieces;
    uint64_t from;
    uint64_t until;
    uint64_t digest; /* of the records, so that a file imported twice counts once */

    uint64_t skipped[SURVEY_RECORD_TYPES];
    uint64_t malformed;
    uint64_t strays; /* records of no event that the file describes */
    uint64_t guest_samples;
};

/* The file must be open. Release the survey whatever the result. */
int survey_run(struct survey *survey, struct error *error);
void survey_release(struct survey *survey);

/*
 * Parses a kernel's record, of which only a sample has more than a stamp, and cuts off any trailer.
 * In a file without timestamps, `counted_time`, which starts at 0, stands in to keep the order.
 */
int survey_parse(const struct survey *survey, struct perf_record *record, uint64_t *counted_time,
                 struct perf_sample *parsed);

/* Limits on when a record of this round entered its ring. */
uint64_t survey_round_from(const struct survey *survey, size_t round);
uint64_t survey_round_until(const struct survey *survey, size_t round);
