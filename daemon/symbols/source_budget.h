/*
 * Source lines in the sandbox. DWARF can take far more time and memory than symbols do, so all
 * files share a budget of both. Past it, places are named without their lines.
 */
#pragma once

#include "daemon/symbols/file_cache.h"

/* Appends reply_put_source's entries for the job's offsets in its file, as far as it can afford. */
void source_budget_answer(struct file_cache *cache, struct cached_file *file,
                          const struct symbol_job *job, struct buffer *reply);
