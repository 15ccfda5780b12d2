/* Finds which of a perf.data's events a record is of, and when and where it came from. */
#pragma once

#include "client/import/perf_header.h"

/* What a sample, or the trailer of any other record, says of its origin. */
struct perf_stamp {
    uint32_t attr;
    uint32_t ring; /* equal for records that passed through one ring, as far as the file tells */
    int32_t cpu;   /* or NO_CPU */
    int32_t pid;   /* or NO_PID */
    int32_t tid;
    uint64_t id;
    uint64_t time;       /* 0 if it has none */
    bool is_synthesized; /* perf made it up, from /proc or at the end */
};

struct perf_sample {
    struct perf_stamp stamp;
    struct stored_sample stored;
    struct sample_extras extras;
};

/* Both give -EBADMSG if the record is too short, and -ENOENT if it is of no event in the file. */
int perf_sample_parse(const struct perf_header *header, struct cursor whole, uint16_t misc,
                      struct perf_sample *sample);
/* Cuts the trailer off the body. */
int perf_stamp_parse(const struct perf_header *header, struct cursor *body,
                     struct perf_stamp *stamp);

/* The id of a counter that the sample read, and its running total. False past the last. */
bool perf_sample_read(const struct perf_file *file, const struct perf_header *header,
                      const struct perf_sample *sample, uint32_t index, uint64_t *id,
                      uint64_t *total);
