/*
 * Which thread ran when on one CPU, which a hardware trace does not say. The traced event's own
 * data ring is written backward and overwritten, so it always holds the newest context switches,
 * and costs nothing until it is read. Each record must end with pid, tid and time.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/buffer.h"

#define UNKNOWN_THREAD (-1)

struct thread_run {
    int32_t tid;
    uint64_t until; /* it began when the run before it ended */
};

struct switch_log {
    ARRAY(struct thread_run) runs; /* oldest first */
    uint64_t truncated_at;         /* when the kernel last said that it lost trace, or 0 */
};

/*
 * Fills a zeroed log with what came after `since`. If the ring no longer reaches back so far, the
 * first run is UNKNOWN_THREAD's. False without memory. The caller frees `runs`.
 */
bool switch_log_read(struct switch_log *log, struct bytes ring, uint64_t data_head, uint64_t since);
