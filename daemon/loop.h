/* Wraps the few calls of libevent that every loop in the daemon makes in the same way. */
#pragma once

#include <event2/event.h>

#include "lib/base/clock.h"

/* With libevent's usual coarse clock, most timers would wake their thread twice. May be NULL. */
static inline struct event_base *loop_new(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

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
