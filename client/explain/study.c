#include "client/explain/study.h"

#include <stdarg.h>

bool study_wants(const struct study *study, struct period period)
{
    return period.from <= study->window.until && period.until >= study->window.from &&
           period.until >= study->turn.from && period.until < study->turn.until;
}

struct stall study_begin_stall(const struct study *study, const struct task *victim,
                               enum cause cause, struct period period, double weight)
{
    const uint64_t offset = (uint64_t)study->past->wall_offset;
    return (struct stall){.finding = {.cause = cause,
                                      .origin = study->past->origin,
                                      .wall_from = (int64_t)(period.from + offset),
                                      .wall_until = (int64_t)(period.until + offset),
                                      .duration = period_length(period),
                                      .victim = victim->actor},
                          .program = victim->program,
                          .weight = weight};
}

struct period study_period(const struct study *study, const struct stall *stall)
{
    const uint64_t offset = (uint64_t)study->past->wall_offset;
    return (struct period){(uint64_t)stall->finding.wall_from - offset,
                           (uint64_t)stall->finding.wall_until - offset};
}

void study_report(struct study *study, const struct stall *stall)
{
    const struct finding *finding = &stall->finding;
    const struct period period = study_period(study, stall);
    if (!study_wants(study, period))
        return;
    /* What takes no time, as a kill does, ranks by its weight alone. */
    const double inside = period_share(period, period_overlap(period, study->window));
    const uint64_t in_window =
        finding->duration ? (uint64_t)((double)finding->duration * inside) : SECOND;
    study->failed |= !stalls_add(study->stalls, stall, in_window);
}

void stall_describe(struct stall *stall, const char *format, ...)
{
    const size_t used = strlen(stall->detail);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(stall->detail + used, sizeof stall->detail - used, format, arguments);
    va_end(arguments);
}
