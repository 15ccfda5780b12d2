/*
 * A scheduler workload of known shape: relay ROUNDS [PAUSE_MS]
 *
 * In each round "relay-source" sleeps, runs for 3 ms and wakes "relay-middle", which runs for 2 ms
 * and wakes "relay-sink", which runs for 1 ms. Each prints what the kernel says that it did.
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum {
    STAGES = 3
};

static const char *const names[STAGES] = {"relay-source", "relay-middle", "relay-sink"};
static sem_t batons[STAGES + 1];
static long rounds, pause_ms = 10;

static long long cpu_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

__attribute__((noinline)) static void burn(long long duration)
{
    for (const long long until = cpu_time() + duration; cpu_time() < until;)
        for (volatile int i = 0; i < 20000; i++)
            continue;
}

static void *run_stage(void *argument)
{
    const long stage = (long)argument;
    prctl(PR_SET_NAME, names[stage]);
    for (long round = 0; round < rounds; round++) {
        if (stage == 0)
            usleep(pause_ms * 1000);
        else
            sem_wait(&batons[stage]);
        burn((STAGES - stage) * 1000000LL);
        sem_post(&batons[stage + 1]);
    }
    long long waited = -1;
    FILE *statistics = fopen("/proc/thread-self/schedstat", "r");
    if (statistics && fscanf(statistics, "%*s %lld", &waited) != 1)
        waited = -1;
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    printf("{\"comm\":\"%s\",\"tid\":%d,\"run\":%lld,\"wait\":%lld,\"sleeps\":%ld,\"preemptions\":%"
           "ld}\n",
           names[stage], gettid(), cpu_time(), waited, usage.ru_nvcsw, usage.ru_nivcsw);
    return NULL;
}

int main(int count, char **arguments)
{
    rounds = atol(arguments[1]);
    if (count > 2)
        pause_ms = atol(arguments[2]);
    pthread_t threads[STAGES];
    for (long stage = 0; stage <= STAGES; stage++)
        sem_init(&batons[stage], 0, 0);
    for (long stage = STAGES - 1; stage >= 0; stage--)
        pthread_create(&threads[stage], NULL, run_stage, (void *)stage);
    for (long stage = 0; stage < STAGES; stage++)
        pthread_join(threads[stage], NULL);
    return 0;
}
