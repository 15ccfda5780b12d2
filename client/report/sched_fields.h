/* What the scheduler's tracepoints say, by the names of their fields. */
#pragma once

#include "client/read/sample.h"

struct sched_switch {
    int32_t previous;
    int32_t next;
    char state; /* that the previous thread left in, as ps writes it; 'X' if it exited */
};

struct sched_wakeup {
    int32_t woken;
    bool in_interrupt; /* so the sample's own thread had no part in it */
};

bool sched_is_switch(const struct event_description *event);
/* sched_waking, sched_wakeup or sched_wakeup_new. */
bool sched_is_wakeup(const struct event_description *event);

/* Each is false if the sample is of another event, or a field that it needs was dropped. */
bool sched_read_switch(const struct sample *sample, struct sched_switch *fields);
bool sched_read_wakeup(const struct sample *sample, struct sched_wakeup *fields);
