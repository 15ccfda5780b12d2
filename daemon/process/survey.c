#include "daemon/process/survey.h"

#include "daemon/process/process_scan.h"
#include "lib/base/clock.h"

#define MIN_REST SECOND

enum {
    REST_FOR_EACH_SURVEY = 50 /* times as long as it took */
};

bool survey_begin(struct survey *survey, const struct process_table *table, uint64_t lost_at)
{
    if (lost_at != 0 && clock_now() < survey->rests_until)
        return false;
    id_list *pids = &survey->unread;
    if (survey->scope_cgroup)
        procfs_list_cgroup(survey->scope_cgroup, pids);
    else if (survey->scope_pid <= 0)
        procfs_list_ids("/proc", pids);
    else if (lost_at == 0)
        (void)ARRAY_PUSH(pids, survey->scope_pid);
    else
        ARRAY_FOR_EACH(process, &table->processes.newest)
            (void)ARRAY_PUSH(pids, (*process)->id);
    survey->lost_at = lost_at;
    survey->began = clock_now();
    return true;
}

void survey_continue(struct survey *survey, struct process_table *table)
{
    process_scan_read(table, survey->unread.items[--survey->unread.count], survey->lost_at);
    if (survey_is_running(survey))
        return;
    ARRAY_FREE(&survey->unread);
    const uint64_t now = clock_now();
    if (survey->lost_at != 0)
        survey->rests_until = now + MAX((now - survey->began) * REST_FOR_EACH_SURVEY, MIN_REST);
}

void survey_release(struct survey *survey)
{
    ARRAY_FREE(&survey->unread);
    free(survey->scope_cgroup);
}
