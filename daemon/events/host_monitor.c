#include "daemon/events/host_monitor.h"

#include <event2/event.h>
#include <fcntl.h>

#include "daemon/log.h"
#include "daemon/loop.h"

#define TICK SECOND
/* Looking at the CPUs interrupts each, so without a sign of change it is done rarely. */
#define TICKS_BETWEEN_CPU_CHECKS 60

struct host_monitor {
    struct host_monitor_options options;
    struct scope *scope;
    struct event *timer;
    struct event *notified;
    uint64_t ticked_at;
    uint64_t scope_seen_at;
    unsigned ticks_until_cpu_check;
    /* The kernel's count of device events, which any hotplug raises. It stays open, to be cheap. */
    int device_counter;
    char device_events[24];
};

static bool devices_changed(struct host_monitor *monitor)
{
    char count[sizeof monitor->device_events] = "";
    if (pread(monitor->device_counter, count, sizeof count - 1, 0) <= 0)
        return true;
    const bool has_changed = strcmp(count, monitor->device_events) != 0;
    memcpy(monitor->device_events, count, sizeof count);
    return has_changed;
}

static void check_cgroup(struct host_monitor *monitor)
{
    const uint64_t seen_at = monitor->scope_seen_at;
    monitor->scope_seen_at = clock_now();
    if (!event_set_follow_cgroup(monitor->options.events, seen_at))
        monitor->ticks_until_cpu_check = 1;
}

static void on_scope_change(evutil_socket_t notifier, short what, void *context)
{
    struct host_monitor *monitor = context;
    char changes[4096];
    (void)what;
    if (scope_is_of_tasks(monitor->scope)) {
        monitor->options.process_ended(monitor->options.context);
        return;
    }
    while (read(notifier, changes, sizeof changes) > 0)
        continue;
    check_cgroup(monitor);
}

/* Ticks fall on whole seconds, so that one wakeup serves every recorder. */
static int await_tick(struct host_monitor *monitor)
{
    return loop_set_timer(monitor->timer, TICK - clock_now() % TICK + MICROSECOND);
}

static void on_tick(evutil_socket_t descriptor, short what, void *context)
{
    struct host_monitor *monitor = context;
    const struct host_monitor_options *options = &monitor->options;
    const uint64_t now = clock_now();
    (void)descriptor, (void)what;

    /* Sleep steps the clock too, and takes CPUs offline without a device event. */
    const int64_t offset = cuts_latest(options->cuts).wall_offset;
    const bool clock_stepped = clock_wall_offset(offset) != offset;
    if (clock_stepped)
        options->clock_stepped(options->context);
    if (!scope_is_of_tasks(monitor->scope)) {
        check_cgroup(monitor);
        if (devices_changed(monitor) || clock_stepped || --monitor->ticks_until_cpu_check == 0)
            monitor->ticks_until_cpu_check =
                event_set_follow_cpus(options->events, monitor->ticked_at)
                    ? TICKS_BETWEEN_CPU_CHECKS
                    : 1;
    }
    event_set_retry(options->events);
    monitor->ticked_at = now;
    if (await_tick(monitor) < 0)
        log_error("a recorder no longer follows CPUs and its scope: out of memory");
}

int host_monitor_new(const struct host_monitor_options *options, struct host_monitor **monitor,
                     struct error *error)
{
    struct host_monitor *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    made->options = *options;
    made->scope = event_set_scope(options->events);
    made->ticked_at = made->scope_seen_at = clock_now();
    made->ticks_until_cpu_check = 1;
    made->device_counter = open("/sys/kernel/uevent_seqnum", O_RDONLY | O_CLOEXEC);
    made->timer = event_new(options->base, -1, 0, on_tick, made);
    const int notifier = scope_notifier(made->scope);
    const short what = scope_is_of_tasks(made->scope) ? EV_READ : EV_READ | EV_PERSIST;
    made->notified = event_new(options->base, notifier, what, on_scope_change, made);
    if (!made->timer || !made->notified || await_tick(made) < 0 ||
        (notifier >= 0 && event_add(made->notified, NULL) < 0)) {
        host_monitor_free(made);
        return error_no_memory(error);
    }
    *monitor = made;
    return 0;
}

void host_monitor_free(struct host_monitor *monitor)
{
    if (!monitor)
        return;
    loop_free_event(monitor->notified);
    loop_free_event(monitor->timer);
    close_descriptor(&monitor->device_counter);
    free(monitor);
}
