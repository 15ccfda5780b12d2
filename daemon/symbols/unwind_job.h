/* The child's answer to a JOB_UNWIND, with the files that it has been sent. */
#pragma once

#include "daemon/symbols/file_cache.h"
#include "lib/runtime/runtime_walk.h"

/* What lasts from one job to the next. Zeroed at first. */
struct unwind_state {
    struct runtime_walker *walker;
    struct bytes pool;
};

/* `pool` is the descriptor that came with the job. */
int unwind_job_answer(struct unwind_state *state, struct file_cache *cache,
                      const struct symbol_job *job, int pool, struct buffer *reply);
