#include "daemon/service/supervisor.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

#include "daemon/log.h"
#include "daemon/loop.h"
#include "lib/base/quantity.h"

#define FEEDS_IN_TIMEOUT 4

struct supervisor {
    const struct recorder_set *recorders;
    struct event *feeding;
    uint64_t timeout;
    char status[128];
};

static void on_feeding_time(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    const struct supervisor *supervisor = context;
    ARRAY_FOR_EACH(recorder, recorder_set_all(supervisor->recorders)) {
        if (!recorder_makes_progress(*recorder, supervisor->timeout / 2)) {
            log_error("recorder %s is not being drained: the watchdog goes unfed",
                      recorder_settings(*recorder)->name);
            return;
        }
    }
    sd_notify(0, "WATCHDOG=1");
}

struct supervisor *supervisor_new(struct event_base *base, const struct recorder_set *recorders)
{
    struct supervisor *supervisor = calloc(1, sizeof *supervisor);
    if (!supervisor)
        return NULL;
    supervisor->recorders = recorders;

    uint64_t microseconds;
    if (sd_watchdog_enabled(0, &microseconds) > 0) {
        supervisor->timeout = microseconds * MICROSECOND;
        supervisor->feeding = event_new(base, -1, EV_PERSIST, on_feeding_time, supervisor);
        if (!supervisor->feeding ||
            loop_set_timer(supervisor->feeding, supervisor->timeout / FEEDS_IN_TIMEOUT) < 0) {
            supervisor_free(supervisor);
            return NULL;
        }
    }
    supervisor_end_reload(supervisor);
    return supervisor;
}

void supervisor_free(struct supervisor *supervisor)
{
    if (!supervisor)
        return;
    sd_notify(0, "STOPPING=1\nSTATUS=Finishing the recordings");
    loop_free_event(supervisor->feeding);
    free(supervisor);
}

void supervisor_begin_reload(void)
{
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64,
               clock_read(CLOCK_MONOTONIC) / MICROSECOND);
}

void supervisor_end_reload(struct supervisor *supervisor)
{
    supervisor_update(supervisor);
    sd_notify(0, "READY=1");
}

void supervisor_update(struct supervisor *supervisor)
{
    if (!supervisor)
        return;
    size_t running = 0;
    uint64_t lost = 0;
    ARRAY_FOR_EACH(recorder, recorder_set_all(supervisor->recorders)) {
        running += recorder_is_running(*recorder);
        lost += recorder_lost(*recorder);
    }
    char status[sizeof supervisor->status];
    snprintf(status, sizeof status, "STATUS=%zu of %zu recorders running, %s samples lost", running,
             recorder_set_all(supervisor->recorders)->count, quantity_count(lost).text);
    if (strcmp(status, supervisor->status) != 0 && sd_notify(0, status) >= 0)
        memcpy(supervisor->status, status, sizeof status);
}
