/* The child's answer to a JOB_UNWIND. */
#pragma once

#include "daemon/symbols/file_cache.h"

/* What lasts from one job to the next. Zeroed at first. */
struct unwind_state {
    struct unwinder *unwinder;
    struct bytes pool;
};

/* `pool` is the descriptor of the dumps' pool, which is the same for every job. */
int unwind_job_answer(struct unwind_state *state, struct file_cache *cache,
                      const struct symbol_job *job, int pool, struct buffer *reply);
