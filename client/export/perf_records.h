/*
 * Turns samples into perf's records, in this machine's byte order whatever the recording's. Each
 * sample is preceded by whatever perf does not yet know of its thread and code.
 */
#pragma once

#include "client/read/reader.h"
#include "lib/base/map.h"

struct known_thread {
    int32_t pid;
    const char *comm;
};

struct known_mapping {
    uint64_t start;
    uint64_t size;
    uint64_t offset;
    const char *path; /* lasting */
};

typedef ARRAY(struct known_mapping) known_mappings;

/* Zeroed at first. */
struct perf_records {
    struct buffer out; /* the owner empties it */
    struct buffer payload;
    struct map thread_numbers;
    ARRAY(struct known_thread) threads;
    struct map process_numbers;
    ARRAY(known_mappings) processes;
    uint32_t replacements; /* of mappings: a stack's memo is good until the next */
};

void perf_records_release(struct perf_records *records);

/* What the samples of this event hold. All of them begin with the same members. */
uint64_t perf_sample_type_of(const struct event_description *event);

/* `id` is that of the event's attr. Failure shows in `out`. */
void perf_records_add_sample(struct perf_records *records, const struct sample *sample,
                             const struct event_description *described, uint64_t id);
void perf_records_add_loss(struct perf_records *records, const struct gap_note *gap, uint64_t time);
void perf_records_end_round(struct perf_records *records);

/* Integers in this machine's byte order. */
void put_u32(struct buffer *out, uint32_t value);
void put_u64(struct buffer *out, uint64_t value);
/* With NULs up to a multiple of eight bytes, and at least one. */
void put_padded(struct buffer *out, const char *text, size_t limit);
