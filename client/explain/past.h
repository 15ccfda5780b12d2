/*
 * What the threads of one boot did, kept in memory while it is studied: each thread's waits and CPU
 * samples in order of time, the lives of processes, readings of context, and signals. When it is
 * full, its owner studies it and has it forget the older part. Texts are the reader's.
 */
#pragma once

#include "client/explain/finding.h"
#include "lib/base/clock.h"
#include "lib/format/context.h"
#include "lib/sched/waits.h"

#define NOBODY UINT32_MAX
#define WAITS_OF_EXIT 8 /* the most that a thread has after it is killed */

/* [from, until) on the boot's clock. */
struct period {
    uint64_t from;
    uint64_t until;
};

static inline uint64_t period_length(struct period period)
{
    return time_subtract(period.until, period.from);
}

static inline struct period period_common(struct period first, struct period second)
{
    return (struct period){MAX(first.from, second.from), MIN(first.until, second.until)};
}

static inline uint64_t period_overlap(struct period first, struct period second)
{
    return period_length(period_common(first, second));
}

/* `part` as a fraction of the period; 0 if that is empty. */
static inline double period_share(struct period period, uint64_t part)
{
    return period_length(period) ? (double)part / (double)period_length(period) : 0;
}

struct past_wait {
    uint64_t began;
    uint64_t woken;
    uint64_t ended;
    /*
     * A thread that times out and waits again at the same site is still in the same *spell* of
     * waiting. This is when that began. It and `ends_spell` are set by usual_learn.
     */
    uint64_t since;
    float count; /* of the waits that it stands for */
    uint32_t stack;
    uint32_t waker; /* a task, or NOBODY */
    int16_t cpu;
    uint8_t state;    /* enum wait_state */
    uint8_t woken_by; /* enum woken_by */
    bool is_open;
    bool is_fatal;   /* it is open, since only the end of its process ended it */
    bool is_older;   /* it began at some time before `began` */
    bool has_holder; /* `waker` held the lock that it waited for */
    bool ends_spell;
};

/* The time that a wait stands for. */
static inline uint64_t wait_weight(const struct past_wait *wait)
{
    return (uint64_t)((double)(wait->ended - wait->began) * wait->count);
}

static inline struct period wait_spell(const struct past_wait *wait)
{
    return (struct period){wait->since, wait->ended};
}

/* A sample of the CPU's clock. */
struct tick {
    uint64_t time;
    uint32_t stack;
    int32_t cpu;
};

/* A thread, while it runs one program. */
struct task {
    struct actor actor;
    struct period life; /* from 0 and until TIME_NEVER where that is not known */
    uint32_t process;   /* or NOBODY */
    uint32_t program;   /* the same for all that run one executable and script */
    bool is_selected;
    bool has_user_code;
    uint64_t tick_period;
    uint64_t accounted_until; /* 0 until some of its wall time has been */
    uint64_t unkept_time;     /* of short waits, since the last that was kept */
    ARRAY(struct past_wait) waits;
    ARRAY(struct tick) ticks;
};

/* A process, through all the programs that it runs. */
struct past_process {
    struct actor actor;
    struct period life;
    uint64_t noted_from; /* since when it has been as `actor` says */
    int32_t parent_pid;
    uint32_t earlier; /* with the same pid; or NOBODY */
    bool is_copy;     /* it was forked, and still runs its parent's program */
};

struct past_reading {
    struct period period;
    uint64_t value;
    const char *subject;
    enum context_counter counter;
};

enum signal_effect {
    SIGNAL_STOPPED,
    SIGNAL_ENDED, /* as programs are told to */
    SIGNAL_CRASHED,
    SIGNAL_OOM_KILLED,
};

struct past_signal {
    uint64_t time;
    enum signal_effect effect;
    int number;
    uint32_t victim; /* tasks */
    uint32_t sender; /* NOBODY for the kernel */
    bool is_limit_of_host;
    const char *limit_cgroup; /* or NULL */
    uint64_t limit;
};

/* Zeroed, it is empty. */
struct past {
    const struct origin *origin;
    int64_t wall_offset;
    ARRAY(struct period) spans; /* in which waits were recorded */
    struct period seen;         /* from the first that it still holds to the last */
    bool is_from_switches;

    ARRAY(struct task) tasks;
    struct map task_by_tid;
    ARRAY(struct past_process) processes;
    struct map process_by_pid;
    ARRAY(struct past_reading) readings; /* in no order */
    ARRAY(struct past_signal) signals;
    size_t waits;
    size_t ticks;
};

void past_release(struct past *past);
uint64_t past_weight(const struct past *past);
/* Drops what ended before the time. Tasks and processes get new numbers. False without memory. */
bool past_forget(struct past *past, uint64_t time);

/* The process that had the pid at that time, or else the first that had it; or NOBODY. */
uint32_t past_process(const struct past *past, int32_t pid, uint64_t time);
uint32_t past_parent(const struct past *past, uint32_t process);

/* The part of a period in which the task was alive and could have been seen. */
struct period past_visible(const struct past *past, const struct task *task, struct period period);

struct reading_total {
    uint64_t value;
    uint64_t time;       /* of the readings that were added */
    const char *subject; /* NULL for the host */
};

/*
 * Adds up whole readings that overlap the period, for the subject that has the most. With `cgroup`
 * the subjects are those that hold it; otherwise the host, or for a disk's counter the disks.
 */
struct reading_total past_reading(const struct past *past, enum context_counter counter,
                                  const char *cgroup, struct period period);

/* The first wait that ends after the time, and the first tick at or after it. */
size_t task_find_wait(const struct task *task, uint64_t time);
size_t task_find_tick(const struct task *task, uint64_t time);

#define TASK_FOR_EACH_WAIT(wait, task, period)                                                     \
    for (const struct past_wait *wait =                                                            \
             (task)->waits.count ? &(task)->waits.items[task_find_wait(task, (period).from)]       \
                                 : NULL;                                                           \
         wait && wait < (task)->waits.items + (task)->waits.count && wait->began < (period).until; \
         wait++)

#define TASK_FOR_EACH_TICK(tick, task, period)                                                     \
    for (const struct tick *tick = (task)->ticks.count                                             \
                                       ? &(task)->ticks.items[task_find_tick(task, (period).from)] \
                                       : NULL;                                                     \
         tick && tick < (task)->ticks.items + (task)->ticks.count && tick->time < (period).until;  \
         tick++)

uint64_t task_cpu_time(const struct task *task, struct period period);
uint64_t task_runnable_time(const struct task *task, struct period period);
