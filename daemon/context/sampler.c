#include "daemon/context/sampler.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>

#include "daemon/context/cgroups.h"
#include "daemon/context/host.h"
#include "daemon/loop.h"
#include "daemon/own_work.h"
#include "lib/base/lock.h"

#define BUDGET_SHARE 1250 /* cgroups get one part in this many of a CPU */
#define QUIET_FOR (5 * SECOND)
#define PATIENCE (200 * MILLISECOND) /* of the main thread */
#define MAX_ROUNDS_WAITING 1024

struct sampler {
    struct sampler_options options;
    pthread_t thread;
    struct queue *alarm; /* always empty: the thread sleeps on it */
    struct queue *rounds;
    _Atomic uint64_t requested;
    atomic_bool is_ending;
    uint64_t answered; /* the main thread's */

    pthread_mutex_t lock; /* over the next three */
    struct event *ready;  /* NULL once the main thread has let go */
    bool has_ended;
    bool is_abandoned;

    /* The thread's. */
    struct host_counters *host;
    struct cgroup_counters *cgroups;
    uint64_t read_at;
    uint64_t read_fully_at;
};

counter_mask sampler_available(void)
{
    return host_counters_available() | cgroup_counters_available();
}

static void destroy(struct sampler *sampler)
{
    for (void *round; sampler->rounds && (round = queue_pop(sampler->rounds, 0));)
        context_round_free(round);
    queue_free(sampler->rounds);
    queue_free(sampler->alarm);
    host_counters_free(sampler->host);
    cgroup_counters_free(sampler->cgroups);
    pthread_mutex_destroy(&sampler->lock);
    free(sampler);
}

/* Returns whether it read everything. */
static bool fill_round(struct sampler *sampler, struct context_round *round)
{
    const uint64_t every = sampler->options.read_every;
    const uint64_t unread = round->until - sampler->read_fully_at;
    context_round_add(round, CONTEXT_ROUNDS, NULL, round->from, 1);
    const bool is_full = !host_counters_read_load(sampler->host, round) || round->is_for_cut ||
                         unread + every / 2 >= MIN(QUIET_FOR, sampler->options.flush_every) ||
                         cgroup_counters_have_trouble(sampler->cgroups);
    if (is_full)
        host_counters_read_rest(sampler->host, round);
    cgroup_counters_see_host(sampler->cgroups, round);
    if (!is_full)
        return false;
    cgroup_counters_read(sampler->cgroups, round,
                         round->is_for_cut ? TIME_NEVER : every / BUDGET_SHARE);
    sampler->read_fully_at = round->until;
    return true;
}

/* A round that cannot be made is left out, and the next covers its time. */
static void make_round(struct sampler *sampler, bool is_on_time, uint64_t request, bool is_for_cut)
{
    struct context_round *round = queue_has_room(sampler->rounds) ? malloc(sizeof *round) : NULL;
    if (!round)
        return;
    const bool is_first = sampler->read_at == 0;
    *round = (struct context_round){.from = sampler->read_at,
                                    .until = clock_now(),
                                    .request = request,
                                    .is_on_time = is_on_time,
                                    .is_for_cut = is_for_cut || is_first};
    sampler->read_at = round->until;
    const bool is_full = fill_round(sampler, round);
    if (is_first) {
        context_round_free(round);
        return;
    }
    queue_push(sampler->rounds, &round->item, 1);
    LOCK_SCOPE(&sampler->lock);
    if (is_full && sampler->ready)
        event_active(sampler->ready, 0, 0);
}

/* Rounds end on multiples of wall time, as other counters' do. */
static uint64_t next_round(uint64_t every, uint64_t shortest_wait)
{
    const uint64_t wait = every - clock_read(CLOCK_REALTIME) % every;
    return clock_now() + wait + (wait < shortest_wait ? every : 0) + MICROSECOND;
}

static bool end_thread(struct sampler *sampler)
{
    LOCK_SCOPE(&sampler->lock);
    sampler->has_ended = true;
    return sampler->is_abandoned;
}

static void *run(void *context)
{
    struct sampler *sampler = context;
    const uint64_t every = sampler->options.read_every;
    own_work_begin_thread("perftaped-stats");
    make_round(sampler, false, 0, false);
    for (uint64_t due = next_round(every, 0), answered = 0; !sampler->is_ending;) {
        const uint64_t request = sampler->requested;
        const bool is_on_time = clock_now() >= due;
        if (!is_on_time && request == answered) {
            queue_wait(sampler->alarm, due);
            continue;
        }
        make_round(sampler, is_on_time, request, request != answered);
        answered = request;
        if (is_on_time)
            due = next_round(every, every / 2);
    }
    if (end_thread(sampler))
        destroy(sampler);
    return NULL;
}

static bool take_round(struct sampler *sampler, uint64_t deadline)
{
    struct context_round *round = (struct context_round *)queue_pop(sampler->rounds, deadline);
    if (!round)
        return false;
    sampler->answered = round->request;
    sampler->options.take(sampler->options.context, round);
    context_round_free(round);
    return true;
}

static void on_ready(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    while (take_round(context, 0))
        continue;
}

/* A thread that has not answered the last request is not waited for again. */
void sampler_catch_up(struct sampler *sampler)
{
    on_ready(-1, 0, sampler);
    const uint64_t deadline = sampler->answered == sampler->requested ? clock_now() + PATIENCE : 0;
    const uint64_t request = ++sampler->requested;
    queue_wake(sampler->alarm);
    while (sampler->answered != request && take_round(sampler, deadline))
        continue;
}

int sampler_start(const struct sampler_options *options, struct sampler **sampler)
{
    struct sampler *made = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->options = *options;
    pthread_mutex_init(&made->lock, NULL);
    made->alarm = queue_new(1);
    made->rounds = queue_new(MAX_ROUNDS_WAITING);
    made->host = host_counters_new();
    made->cgroups = cgroup_counters_new();
    made->ready = event_new(options->base, -1, 0, on_ready, made);
    int result = -ENOMEM;
    if (made->alarm && made->rounds && made->host && made->cgroups && made->ready) {
        sigset_t all, saved;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &saved);
        result = -pthread_create(&made->thread, NULL, run, made);
        pthread_sigmask(SIG_SETMASK, &saved, NULL);
    }
    if (result < 0) {
        loop_free_event(made->ready);
        destroy(made);
        return result;
    }
    *sampler = made;
    return 0;
}

void sampler_free(struct sampler *sampler)
{
    if (!sampler)
        return;
    const pthread_t thread = sampler->thread;
    sampler->is_ending = true;
    queue_wake(sampler->alarm);
    const struct timespec deadline = clock_timespec(clock_read(CLOCK_REALTIME) + PATIENCE);
    const bool is_joined = pthread_timedjoin_np(thread, NULL, &deadline) == 0;

    pthread_mutex_lock(&sampler->lock);
    loop_free_event(TAKE_POINTER(sampler->ready));
    const bool has_ended = sampler->has_ended;
    sampler->is_abandoned = !has_ended;
    pthread_mutex_unlock(&sampler->lock);
    if (!is_joined)
        pthread_detach(thread);
    if (has_ended)
        destroy(sampler);
}
