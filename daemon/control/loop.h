/* Two conveniences over libevent, for the main loop's events. */
#pragma once

#include <event2/event.h>

#include "lib/base/clock.h"

/* Takes NULL. */
static inline void loop_free_event(struct event *event)
{
    if (event)
        event_free(event);
}

/* The duration counts from now, even if the running callback has taken long. */
static inline int loop_set_timer(struct event *timer, uint64_t duration)
{
    const struct timeval delay = clock_timeval(duration);
    event_base_update_cache_time(event_get_base(timer));
    return event_add(timer, &delay);
}
