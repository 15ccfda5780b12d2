/*
 * Starts threads and processes at a known rate.
 *
 *   spawner threads DESCRIPTOR N   prints a line, and starts N threads in about a second, some from
 *                                  other threads. After a line of input, each makes the call that
 *                                  support/marks.py counts and uses 1 ms of CPU time
 *   spawner processes N            after a line of input, runs N processes that each use 5 ms
 *
 * At the end it prints the seconds of CPU time that it used, with its children: user, then system.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHAIN 3 /* each thread of a chain starts the next */

static long descriptor;
static pthread_barrier_t go;
static pthread_attr_t small_stack;

static void use_cpu(long nanoseconds)
{
    struct timespec used = {0};
    while (used.tv_sec == 0 && used.tv_nsec < nanoseconds) {
        for (volatile int i = 0; i < 20000; i++)
            continue;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
}

static void *run(void *argument)
{
    const long number = (long)argument;
    const int starts_next = (number + 1) % CHAIN != 0;
    pthread_t next = 0;
    if (starts_next && pthread_create(&next, &small_stack, run, (void *)(number + 1)) != 0)
        abort();
    pthread_barrier_wait(&go);
    syscall(SYS_lseek, descriptor, number, SEEK_SET);
    use_cpu(1000000);
    if (starts_next)
        pthread_join(next, NULL);
    return NULL;
}

static void run_threads(long count)
{
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_barrier_init(&go, NULL, count + 1);
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, 1 << 18);
    puts("");
    fflush(stdout);
    for (long i = 0; i < count; i += CHAIN) {
        if (!threads || pthread_create(&threads[i], &small_stack, run, (void *)i) != 0)
            abort();
        usleep(CHAIN * 1000000L / count);
    }
    getchar();
    pthread_barrier_wait(&go);
    for (long i = 0; i < count; i += CHAIN)
        pthread_join(threads[i], NULL);
    free(threads);
}

static void run_processes(const char *self, long count)
{
    getchar();
    for (long i = 0; i < count; i++) {
        if (fork() == 0)
            _exit(execl(self, self, NULL));
        wait(NULL);
    }
}

static double seconds(struct timeval own, struct timeval children)
{
    return (double)(own.tv_sec + children.tv_sec) + (double)(own.tv_usec + children.tv_usec) / 1e6;
}

int main(int count, char **arguments)
{
    if (count < 3) {
        use_cpu(5000000);
        return 0;
    }
    if (count > 3) {
        descriptor = atol(arguments[2]);
        run_threads(atol(arguments[3]));
    } else {
        run_processes(arguments[0], atol(arguments[2]));
    }
    struct rusage own, children;
    getrusage(RUSAGE_SELF, &own);
    getrusage(RUSAGE_CHILDREN, &children);
    printf("%f %f\n", seconds(own.ru_utime, children.ru_utime),
           seconds(own.ru_stime, children.ru_stime));
    return 0;
}
