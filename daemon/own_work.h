/*
 * The ids of the daemon's own threads and of its sandbox, by which lanes leave the daemon out of
 * system call and disk tracepoints. A kernel filter cannot do it: it is set once, while threads
 * come and go, and any process can take any name. The list belongs to the process, and any thread
 * may use it.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define OWN_WORK_BUCKETS 65536

/* Lists the calling thread until it ends, and gives it a name unless that is NULL. */
void own_work_begin_thread(const char *name);

/* For a helper process. Without memory it is not listed, and is recorded like any other. */
void own_work_add(int32_t tid);
void own_work_end(int32_t tid);

/* Whether the id was the daemon's at `time` or later. It takes a lock. */
bool own_work_includes(int32_t tid, uint64_t time);

/* How many listed ids fall into each bucket. */
extern atomic_uchar own_work_buckets[OWN_WORK_BUCKETS];

/* A first test for each sample, which nearly all other ids fail. */
static inline bool own_work_may_include(int32_t tid)
{
    return atomic_load_explicit(&own_work_buckets[(uint32_t)tid % OWN_WORK_BUCKETS],
                                memory_order_relaxed);
}
