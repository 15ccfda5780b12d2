#include "client/report/sched_fields.h"

#define TRACE_FLAGS_IN_INTERRUPT 0x58 /* hard, soft and non-maskable */

bool sched_is_switch(const struct event_description *event)
{
    return event->tracepoint && strcmp(event->tracepoint, "sched:sched_switch") == 0;
}

bool sched_is_wakeup(const struct event_description *event)
{
    static const char *const names[] = {"sched:sched_waking", "sched:sched_wakeup",
                                        "sched:sched_wakeup_new"};
    for (size_t i = 0; event->tracepoint && i < COUNT_OF(names); i++)
        if (strcmp(event->tracepoint, names[i]) == 0)
            return true;
    return false;
}

static bool read_number(const struct sample *sample, const char *name, uint64_t *number)
{
    const struct field *field = event_find_field(sample->description, name);
    if (!field || field_is_bytes(field) || field->place != FIELD_SCALAR)
        return false;
    *number = sample->values[field->first_value].number;
    return true;
}

bool sched_read_switch(const struct sample *sample, struct sched_switch *fields)
{
    uint64_t previous, next, state;
    if (!sched_is_switch(sample->description) || !read_number(sample, "prev_pid", &previous) ||
        !read_number(sample, "next_pid", &next) || !read_number(sample, "prev_state", &state))
        return false;
    /* A bit for each state, since Linux 4.14. Those above them mark preemption. */
    const unsigned bits = (unsigned)state & 0xff;
    *fields = (struct sched_switch){(int32_t)previous, (int32_t)next,
                                    (char)(bits ? "SDTtXXPI"[__builtin_ctz(bits)] : 'R')};
    return true;
}

bool sched_read_wakeup(const struct sample *sample, struct sched_wakeup *fields)
{
    uint64_t woken, flags = 0;
    if (!sched_is_wakeup(sample->description) || !read_number(sample, "pid", &woken))
        return false;
    read_number(sample, "common_flags", &flags);
    *fields =
        (struct sched_wakeup){(int32_t)woken, flags & TRACE_FLAGS_IN_INTERRUPT || sample->tid == 0};
    return true;
}
