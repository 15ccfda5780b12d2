#include "client/sched/player.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"

enum {
    STACK_SIZE = 256 << 10,
    SHORTEST_SLEEP = 5000,
    LEAD_TIME = 10000000, /* for all threads to be waiting before the first starts */
    LEAD_TIME_A_THREAD = 20000,
};

/* All but `start` and `is_called_off`, which are set before the gate opens, is atomic. */
struct stage {
    atomic_uint gate;
    atomic_uint *signals;
    uint64_t start;
    bool is_called_off;
};

/* Owned by its thread, until that is joined. */
struct actor {
    struct stage *stage;
    const struct task_script *script;
    const char *name;
    struct performance *performance;
    pthread_t thread;
};

static void await(atomic_uint *signal)
{
    while (!atomic_load(signal))
        syscall(SYS_futex, signal, FUTEX_WAIT_PRIVATE, 0, NULL);
}

static void raise_signal(atomic_uint *signal)
{
    atomic_store(signal, 1);
    syscall(SYS_futex, signal, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static void sleep_until(uint64_t time)
{
    const struct timespec until = clock_timespec(time);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
}

static uint64_t count_sleeps(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return (uint64_t)usage.ru_nvcsw;
}

static bool read_wait_time(uint64_t *wait_time)
{
    char line[128];
    const char *second;
    if (io_read_line("/proc/thread-self/schedstat", line, sizeof line) < 0 ||
        !(second = strchr(line, ' ')))
        return false;
    *wait_time = strtoull(second, NULL, 10);
    return true;
}

static void pause_for(const struct actor *actor, const struct step *step)
{
    const uint64_t sleeps = count_sleeps();
    if (step->other != NO_THREAD)
        await(&actor->stage->signals[step->signal]);
    else
        sleep_until(
            time_add(step->is_from_start ? actor->stage->start : clock_now(), step->duration));
    if (step->kind != STEP_SLEEP || count_sleeps() != sleeps)
        return;

    /* The task did leave its CPU here, so the thread does too. */
    actor->performance->early_wakeups += step->other != NO_THREAD;
    for (uint64_t nap = SHORTEST_SLEEP; nap < SECOND && count_sleeps() == sleeps; nap *= 2)
        sleep_until(clock_now() + nap);
}

static void run_until(uint64_t cpu_time)
{
    while (clock_read(CLOCK_THREAD_CPUTIME_ID) < cpu_time)
        continue;
}

static void *act(void *context)
{
    const struct actor *actor = context;
    struct performance *performance = actor->performance;
    prctl(PR_SET_NAME, actor->name);
    prctl(PR_SET_TIMERSLACK, 1UL);
    performance->tid = gettid();
    await(&actor->stage->gate);
    if (actor->stage->is_called_off)
        return NULL;

    uint64_t waited = 0;
    performance->has_wait_time = read_wait_time(&waited);
    const uint64_t base = clock_read(CLOCK_THREAD_CPUTIME_ID);
    uint64_t sleeps = count_sleeps();
    ARRAY_FOR_EACH(step, &actor->script->steps) {
        run_until(base + step->run_time);
        if (step->kind == STEP_WAKE)
            raise_signal(&actor->stage->signals[step->signal]);
        else
            pause_for(actor, step);
        if (step->kind == STEP_START)
            sleeps = count_sleeps();
    }
    run_until(base + actor->script->run_time);
    performance->run_time = clock_read(CLOCK_THREAD_CPUTIME_ID) - base;
    performance->wakeups = count_sleeps() - sleeps;
    performance->until = time_subtract(clock_now(), actor->stage->start);
    performance->has_wait_time &= read_wait_time(&performance->wait_time);
    performance->wait_time -= waited;
    return NULL;
}

int player_play(const struct script *script, const struct threads *threads,
                struct performance *performances, struct error *error)
{
    const size_t count = script->tasks.count;
    CLEANUP(free_pointer) struct actor *actors = calloc(count, sizeof *actors);
    CLEANUP(free_pointer) atomic_uint *signals = malloc((script->signals + 1) * sizeof *signals);
    pthread_attr_t attributes;
    if (!actors || !signals || pthread_attr_init(&attributes) != 0)
        return error_no_memory(error);
    for (size_t i = 0; i < script->signals; i++)
        atomic_init(&signals[i], 0);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);

    struct stage stage = {.signals = signals};
    size_t started = 0;
    int failure = 0;
    while (started < count && failure == 0) {
        const struct task_script *task = &script->tasks.items[started];
        actors[started] = (struct actor){&stage, task, threads_at(threads, task->task)->comm,
                                         .performance = &performances[started]};
        failure = pthread_create(&actors[started].thread, &attributes, act, &actors[started]);
        started += failure == 0;
    }
    pthread_attr_destroy(&attributes);
    stage.is_called_off = failure != 0;
    stage.start = clock_now() + LEAD_TIME + (uint64_t)count * LEAD_TIME_A_THREAD;
    raise_signal(&stage.gate);
    for (size_t i = 0; i < started; i++)
        pthread_join(actors[i].thread, NULL);
    if (failure != 0)
        return error_set(error, -failure,
                         "only %zu of %zu threads could be made (%s): raise 'ulimit -u', or choose "
                         "tasks with --comm or --pid",
                         started, count, strerror(failure));
    return 0;
}
