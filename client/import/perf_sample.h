/* Takes apart the kernel's records: whose they are, when and where they came, what samples hold. */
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
    uint64_t ip;
    uint64_t address;
    uint64_t period;
    struct cursor reads; /* see perf_sample_next_read */
    struct cursor callchain;
    struct bytes raw;
    uint64_t abi; /* of the user registers, if it has them */
    struct cursor registers;
    struct bytes stack;
};

/* Both give -EBADMSG if the record is too short, and -ENOENT if it is of no event in the file. */
int perf_sample_parse(const struct perf_header *header, struct cursor body,
                      struct perf_sample *sample);
/* Cuts the trailer off the body. */
int perf_stamp_parse(const struct perf_header *header, struct cursor *body,
                     struct perf_stamp *stamp);

/* The next counter that the sample read, and its running total. False after the last. */
bool perf_sample_next_read(const struct perf_header *header, struct perf_sample *sample,
                           uint64_t *id, uint64_t *total);
