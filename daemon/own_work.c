#include "daemon/own_work.h"

#include <pthread.h>
#include <unistd.h>

#include "lib/base/array.h"
#include "lib/base/clock.h"
#include "lib/base/lock.h"

/* A thread makes a few more calls after its destructors have run. */
#define EXIT_TIME (50 * MILLISECOND)
/* By then the rings hold no more of its samples. */
#define FORGET_AFTER MINUTE

struct own_task {
    int32_t tid;
    uint64_t until;
};

atomic_uchar own_work_buckets[OWN_WORK_BUCKETS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ARRAY(struct own_task) tasks;
static pthread_key_t thread_key;
static bool has_thread_key;

void own_work_add(int32_t tid)
{
    const uint64_t long_ago = time_subtract(clock_now(), FORGET_AFTER);
    LOCK_SCOPE(&lock);
    for (size_t i = tasks.count; i-- > 0;) {
        if (tasks.items[i].until >= long_ago)
            continue;
        own_work_buckets[(uint32_t)tasks.items[i].tid % OWN_WORK_BUCKETS]--;
        tasks.items[i] = tasks.items[--tasks.count];
    }
    if (ARRAY_PUSH(&tasks, (struct own_task){tid, TIME_NEVER}))
        own_work_buckets[(uint32_t)tid % OWN_WORK_BUCKETS]++;
}

void own_work_end(int32_t tid)
{
    LOCK_SCOPE(&lock);
    ARRAY_FOR_EACH(task, &tasks)
        if (task->tid == tid && task->until == TIME_NEVER)
            task->until = clock_now() + EXIT_TIME;
}

bool own_work_includes(int32_t tid, uint64_t time)
{
    bool is_listed = false;
    LOCK_SCOPE(&lock);
    ARRAY_FOR_EACH(task, &tasks)
        is_listed |= task->tid == tid && task->until >= time;
    return is_listed;
}

static void end_thread(void *unused)
{
    (void)unused;
    own_work_end(gettid());
}

static void make_thread_key(void)
{
    has_thread_key = pthread_key_create(&thread_key, end_thread) == 0;
}

void own_work_begin_thread(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_thread_key);
    /* An id that is never taken off the list would hide whoever gets it next. */
    if (has_thread_key && pthread_setspecific(thread_key, &thread_key) == 0)
        own_work_add(gettid());
    if (name)
        pthread_setname_np(pthread_self(), name);
}
