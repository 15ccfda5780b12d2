/*
 * The noise of a healthy host: 1,000 idle threads, a few of them on timers, and two threads that
 * switch 100,000 times a second. It prints a line when all have started, and runs until it is
 * killed.
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    IDLE_THREADS = 1000,
    ROUND_TRIPS_A_MILLISECOND = 50,
    STACK_SIZE = 128 << 10,
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static sem_t no_work;
static int there[2], back[2];

static void *idle(void *argument)
{
    const uintptr_t number = (uintptr_t)argument;
    char byte;
    int silent[2];
    if (number % 10 == 0)
        for (;;)
            usleep(number % 100 ? 300000 + 3000 * number : 100000);
    if (number % 10 == 1)
        sem_wait(&no_work);
    if (number % 100 == 2 && (pipe(silent) < 0 || read(silent[0], &byte, 1) < 0))
        abort();
    pthread_mutex_lock(&mutex);
    for (;;)
        pthread_cond_wait(&never, &mutex);
}

static void *echo(void *unused)
{
    for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;)
        continue;
    return unused;
}

int main(void)
{
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, STACK_SIZE);
    sem_init(&no_work, 0, 0);
    if (pipe(there) < 0 || pipe(back) < 0 || pthread_create(&thread, &small, echo, NULL) != 0)
        return EXIT_FAILURE;
    for (uintptr_t i = 0; i < IDLE_THREADS; i++)
        if (pthread_create(&thread, &small, idle, (void *)i) != 0)
            return EXIT_FAILURE;
    puts("ready");
    fflush(stdout);

    struct timespec next;
    clock_gettime(CLOCK_MONOTONIC, &next);
    for (char byte = 0;;) {
        for (int i = 0; i < ROUND_TRIPS_A_MILLISECOND; i++)
            if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
                return EXIT_FAILURE;
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        if (now.tv_sec > next.tv_sec + 1) /* it does not make up for a long delay */
            next = now;
        next.tv_sec += (next.tv_nsec += 1000000) / 1000000000;
        next.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
}
