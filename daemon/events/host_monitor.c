#include "daemon/events/host_monitor.h"

#include <event2/event.h>
#include <fcntl.h>
#include <unistd.h>

#include "daemon/events/attach.h"
#include "daemon/log.h"
#include "daemon/loop.h"
#include "lib/base/clock.h"

#define TICK SECOND
/* Looking at the CPUs interrupts each, so without a sign of change it is done rarely. */
#define TICKS_BETWEEN_CPU_CHECKS 60
/* The kernel stops a CPU's events a little before it says that the CPU has gone. */
#define OFFLINE_NOTICE_DELAY (500 * MILLISECOND)

struct follower {
    struct recorder_run *recorder;
    struct event *timer;
    uint64_t ticked_at;
    uint64_t scope_seen_at;
    unsigned ticks_until_cpu_check;
    /* The kernel's count of device events, which any hotplug raises. Opening it costs the most. */
    int device_counter;
    char device_events[24];
};

static void begin_offline(struct recorder_run *recorder, struct recorded_cpu *cpu, uint64_t since)
{
    if (!cpu->is_in_gap)
        recorder_add_gap(recorder, GAP_CPU_OFFLINE, since, TIME_NEVER, cpu->number, NO_EVENT);
    cpu->is_in_gap = true;
}

/* A CPU that fails is treated as offline, and so is in the ledger and is tried again. */
static bool resume(struct follower *follower, struct recorded_cpu *cpu, uint64_t missing_since)
{
    struct recorder_run *recorder = follower->recorder;
    struct error error;
    if (attach_cpu(recorder, cpu, &error) < 0) {
        if (!cpu->has_failed)
            log_warning("recorder %s leaves out CPU %d for now: %s", recorder->settings->name,
                        cpu->number, error.message);
        cpu->has_failed = true;
        attach_retire(recorder, cpu, false);
        begin_offline(recorder, cpu, missing_since);
        follower->ticks_until_cpu_check = 1;
        return false;
    }
    cpu->has_failed = false;
    attach_enable_trackers(cpu);
    attach_enable_events(recorder, cpu);
    return true;
}

static void check_cpu(struct follower *follower, struct recorded_cpu *cpu, bool is_online)
{
    struct recorder_run *recorder = follower->recorder;
    if (cpu->is_attached && (!is_online || kernel_event_has_stopped(cpu->events.items[0].kernel))) {
        log_info("recorder %s: CPU %d went offline", recorder->settings->name, cpu->number);
        begin_offline(recorder, cpu,
                      MAX(recorder->started, follower->ticked_at - OFFLINE_NOTICE_DELAY));
        attach_retire(recorder, cpu, false);
    }
    if (cpu->is_attached || !is_online)
        return;
    begin_offline(recorder, cpu, follower->ticked_at);
    if (!resume(follower, cpu, 0))
        return;
    log_info("recorder %s: recording CPU %d", recorder->settings->name, cpu->number);
    const uint64_t now = clock_now();
    recorder_add_gap(recorder, GAP_CPU_OFFLINE, now, now, cpu->number, NO_EVENT);
    cpu->is_in_gap = false;
    lane_note_missed_processes(cpu->lane);
}

static void check_cpus(struct follower *follower)
{
    cpu_list online = {0};
    follower->ticks_until_cpu_check = 1;
    if (host_cpus("online", &online, NULL) == 0) {
        follower->ticks_until_cpu_check = TICKS_BETWEEN_CPU_CHECKS;
        ARRAY_FOR_EACH(cpu, &follower->recorder->cpus)
            check_cpu(follower, cpu, cpu_list_has(&online, cpu->number));
        attach_close_retired(follower->recorder);
    }
    ARRAY_FREE(&online);
}

static bool devices_changed(struct follower *follower)
{
    char count[sizeof follower->device_events] = "";
    if (pread(follower->device_counter, count, sizeof count - 1, 0) <= 0)
        return true;
    const bool has_changed = strcmp(count, follower->device_events) != 0;
    memcpy(follower->device_events, count, sizeof count);
    return has_changed;
}

static void check_cgroup(struct follower *follower)
{
    struct recorder_run *recorder = follower->recorder;
    const uint64_t seen_at = follower->scope_seen_at;
    follower->scope_seen_at = clock_now();
    if (!scope_refresh(&recorder->scope))
        return;
    ARRAY_FOR_EACH(cpu, &recorder->cpus) {
        if (!cpu->is_attached)
            continue;
        attach_retire(recorder, cpu, true);
        resume(follower, cpu, seen_at);
    }
    recorder_add_gap(recorder, GAP_SCOPE_RESTARTED, seen_at, clock_now(), NO_CPU, NO_EVENT);
    attach_close_retired(recorder);
    log_info("recorder %s follows the new cgroup %s", recorder->settings->name,
             recorder->scope.cgroup);
}

static void on_scope_change(void *context)
{
    struct follower *follower = context;
    const struct recorder_run *recorder = follower->recorder;
    if (!scope_is_of_tasks(&recorder->scope))
        check_cgroup(follower);
    else if (recorder->scope_ended)
        recorder->scope_ended(recorder->context);
}

/* Ticks fall on whole seconds, so that one wakeup serves every recorder. */
static int await_tick(struct follower *follower)
{
    return loop_set_timer(follower->timer, TICK - clock_now() % TICK + MICROSECOND);
}

static void on_tick(evutil_socket_t descriptor, short what, void *context)
{
    struct follower *follower = context;
    struct recorder_run *recorder = follower->recorder;
    const uint64_t now = clock_now();
    (void)descriptor;
    (void)what;

    /* Sleep steps the clock too, and takes CPUs offline without a device event. */
    const int64_t offset = cuts_latest(&recorder->cuts).wall_offset;
    const bool clock_stepped = clock_wall_offset(offset) != offset;
    if (clock_stepped)
        recorder_run_cut(recorder, CUT_ROUTINE);
    if (!scope_is_of_tasks(&recorder->scope)) {
        check_cgroup(follower);
        if (devices_changed(follower) || clock_stepped || --follower->ticks_until_cpu_check == 0)
            check_cpus(follower);
    }
    ARRAY_FOR_EACH(cpu, &recorder->cpus)
        attach_retry(recorder, cpu);
    follower->ticked_at = now;
    if (await_tick(follower) < 0)
        log_error("recorder %s no longer follows CPUs and its scope: out of memory",
                  recorder->settings->name);
}

int follower_new(struct recorder_run *recorder, struct follower **follower, struct error *error)
{
    struct follower *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    made->recorder = recorder;
    made->ticked_at = made->scope_seen_at = clock_now();
    made->ticks_until_cpu_check = 1;
    made->device_counter = open("/sys/kernel/uevent_seqnum", O_RDONLY | O_CLOEXEC);
    made->timer = event_new(recorder->base, -1, 0, on_tick, made);

    const int result =
        made->timer && await_tick(made) == 0
            ? scope_follow(&recorder->scope, recorder->base, on_scope_change, made, error)
            : error_no_memory(error);
    if (result < 0)
        follower_free(made);
    else
        *follower = made;
    return result;
}

void follower_free(struct follower *follower)
{
    if (!follower)
        return;
    scope_stop_following(&follower->recorder->scope);
    loop_free_event(follower->timer);
    if (follower->device_counter >= 0)
        close(follower->device_counter);
    free(follower);
}

void follower_note_gaps(struct follower *follower)
{
    attach_note_unsampled(follower->recorder);
}
