/*
 * Reads all the processes of a recorder's scope from /proc: at its start, and after records were
 * lost. It goes one process at a time, so that batches are taken in between.
 */
#pragma once

#include "daemon/process/process_table.h"

/* With neither part of a scope, it is the whole system. */
struct survey {
    int32_t scope_pid;
    char *scope_cgroup; /* owned */

    id_list unread;
    uint64_t lost_at; /* to which it dates what has changed; 0 in the first */
    uint64_t began;
    uint64_t rests_until;
};

/* False if, after a loss, it is too soon after the last one. */
bool survey_begin(struct survey *survey, const struct process_table *table, uint64_t lost_at);
/* Reads one process, while it is running. */
void survey_continue(struct survey *survey, struct process_table *table);
void survey_release(struct survey *survey);

static inline bool survey_is_running(const struct survey *survey)
{
    return survey->unread.count > 0;
}
