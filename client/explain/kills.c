#include "client/explain/kills.h"

#include "lib/base/quantity.h"

/* They rank as stalls of this many seconds do. */
#define WEIGHT_OF_OOM_KILL 30
#define WEIGHT_OF_CRASH 3

void kills_find(struct study *study)
{
    ARRAY_FOR_EACH(signal, &study->past->signals) {
        const struct task *victim = study_task(study, signal->victim);
        if (signal->effect == SIGNAL_STOPPED || !victim->is_selected)
            continue;
        const bool is_oom = signal->effect == SIGNAL_OOM_KILLED;
        struct stall stall = study_begin_stall(study, victim, is_oom ? CAUSE_OOM_KILL : CAUSE_CRASH,
                                               (struct period){signal->time, signal->time},
                                               is_oom ? WEIGHT_OF_OOM_KILL : WEIGHT_OF_CRASH);
        if (signal->sender != NOBODY)
            stall.finding.culprit = study_task(study, signal->sender)->actor;
        if (!is_oom)
            stall_describe(&stall, " died of SIG%s", sigabbrev_np(signal->number) ?: "?");
        else if (signal->limit_cgroup)
            stall_describe(&stall, " was killed when %s reached its memory limit of %s",
                           signal->limit_cgroup, quantity_size(signal->limit).text);
        else
            stall_describe(&stall, " was killed when %smemory ran out",
                           signal->is_limit_of_host ? "the host's " : "");
        study_report(study, &stall);
    }
}
