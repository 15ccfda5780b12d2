/*
 * Threads that work steadily, until a line on standard input sets off trouble with their mutexes.
 *
 *   lock_trouble convoy     for 1.5 s, all hold one mutex for 0.1 ms at a time. It then prints the
 *                           most that any waited, in seconds, and the share of waits under 1 ms
 *   lock_trouble deadlock   two take two mutexes in opposite orders. It prints their ids
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    THREADS = 4
};

struct worker {
    pthread_t thread;
    pid_t tid;
    int number;
    double waited;
    long waits;
    long long_waits;
};

static pthread_mutex_t mutexes[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both_hold;
static atomic_bool has_trouble;
static bool is_deadlock;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

__attribute__((noinline)) void transfer(int from, int to)
{
    pthread_mutex_lock(&mutexes[from]);
    pthread_barrier_wait(&both_hold);
    pthread_mutex_lock(&mutexes[to]);
    abort();
}

__attribute__((noinline)) void update_totals(struct worker *worker)
{
    const double before = now();
    pthread_mutex_lock(&mutexes[0]);
    const double waited = now() - before;
    usleep(50);
    pthread_mutex_unlock(&mutexes[0]);
    usleep(10); /* or it would take the mutex again before the next in the queue woke */
    worker->waited += waited;
    worker->waits++;
    worker->long_waits += waited >= 1e-3;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    worker->tid = gettid();
    for (;;) {
        if (has_trouble && !is_deadlock)
            update_totals(worker);
        else if (has_trouble && worker->number < 2)
            transfer(worker->number, 1 - worker->number);
        else
            usleep(5000);
    }
}

int main(int argc, char **argv)
{
    static struct worker workers[THREADS];
    is_deadlock = argc > 1 && strcmp(argv[1], "deadlock") == 0;
    pthread_barrier_init(&both_hold, NULL, 2);
    for (int i = 0; i < THREADS; i++) {
        workers[i].number = i;
        pthread_create(&workers[i].thread, NULL, work, &workers[i]);
    }
    setlinebuf(stdout);
    puts("ready");
    if (getchar() == EOF)
        return EXIT_FAILURE;
    has_trouble = true;
    if (is_deadlock) {
        printf("%d %d\n", workers[0].tid, workers[1].tid);
    } else {
        usleep(1500000);
        has_trouble = false;
        usleep(50000);
        const struct worker *worst = workers;
        for (int i = 1; i < THREADS; i++)
            worst = workers[i].waited > worst->waited ? &workers[i] : worst;
        printf("%f %f\n", worst->waited, 1 - (double)worst->long_waits / (double)worst->waits);
    }
    pause();
}
