/* Walks the stack dumps of a job: by call frame information, or else by frame pointers. */
#pragma once

#include "daemon/symbols/call_frames.h"
#include "daemon/symbols/job.h"

/* Those of the job's file with that index, valid until the next call; or NULL. */
typedef struct call_frames *call_frames_finder(void *context, uint32_t file);

/* Appends reply_put_stack's entry for each dump. */
void unwinder_answer(const struct symbol_job *job, call_frames_finder *find, void *context,
                     struct buffer *reply);
