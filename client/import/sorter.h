/*
 * The second pass over a perf.data. It puts samples in order of time, in bounded memory, and finds
 * for each untimed one the timed records around it in its ring.
 */
#pragma once

#include "client/import/prescan.h"

struct sorted_record {
    uint64_t from; /* both are the time of a timed record */
    uint64_t until;
    uint64_t order; /* in the file */
    size_t offset;  /* of a sample, with its header, among the bodies */
    uint32_t ring;
    int32_t cpu;
    uint32_t earlier_open; /* this and `is_open` are the sorter's own */
    uint16_t size;
    uint16_t misc;
    uint8_t type; /* PERF_RECORD_*: any but a sample or a loss is only an anchor */
    bool is_timed;
    bool is_open;
};

/*
 * Takes records that are close in time, sorted by CPU and then in ring order. They follow those of
 * the last call, unless the file is further out of order than memory allows for.
 */
typedef int sorted_visitor(void *context, const struct sorted_record *records, size_t count,
                           const uint8_t *bodies);

int sorter_run(struct prescan *prescan, sorted_visitor *visit, void *context);
