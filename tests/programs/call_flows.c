/* Calls whose number and nesting are known: call_flows MODE. Build it with -O2. */
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PROBED __attribute__((noipa))
/* After a call, it keeps that from becoming a jump or a loop. */
#define STAY() __asm__ volatile("" ::: "memory")

static jmp_buf escape;

PROBED int fib(int n)
{
    const int result = n < 2 ? n : fib(n - 1) + fib(n - 2);
    STAY();
    return result;
}

PROBED void descend(int levels)
{
    if (levels > 1)
        descend(levels - 1);
    STAY();
}

PROBED int flow_leaf(int n)
{
    return n + 1;
}

PROBED int flow_middle(int n)
{
    return flow_leaf(n * 3);
}

PROBED int flow_head(int n)
{
    return flow_middle(n + 5);
}

PROBED void flow_thrower(void)
{
    longjmp(escape, 1);
}

PROBED void flow_catcher(void)
{
    if (!setjmp(escape))
        flow_thrower();
    STAY();
}

static long long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* Prints the times just inside it. */
PROBED void flow_nap(void)
{
    const long long start = now();
    usleep(200000);
    printf("%lld %lld\n", start, now());
}

PROBED void flow_timed(void)
{
    flow_leaf(0);
    const long long start = now();
    flow_nap();
    printf("%lld %lld\n", start, now());
    flow_head(0);
    STAY();
}

/* The kernel can repeat or miss the hit during which a thread changes CPUs. */
static void stay_on_this_cpu(void)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

static void *run_fib(void *unused)
{
    stay_on_this_cpu();
    printf("%d %d\n", gettid(), fib(10));
    fflush(stdout);
    return unused;
}

static void run_family(void)
{
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        if (pthread_create(&threads[i], NULL, run_fib, NULL))
            abort();
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    const pid_t child = fork();
    if (child < 0)
        abort();
    run_fib(NULL);
    if (child == 0)
        _exit(0);
    waitpid(child, NULL, 0);
}

/* For each line of input, says so after fib of that number. */
static void serve(void)
{
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        printf("%d\n", fib(atoi(line)));
        fflush(stdout);
    }
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    if (strcmp(mode, "family") != 0)
        stay_on_this_cpu();
    if (strcmp(mode, "family") == 0)
        run_family();
    else if (strcmp(mode, "deep") == 0)
        descend(70);
    else if (strcmp(mode, "tail") == 0)
        flow_head(1);
    else if (strcmp(mode, "longjmp") == 0)
        flow_catcher();
    else if (strcmp(mode, "timed") == 0)
        flow_timed();
    else if (strcmp(mode, "serve") == 0)
        serve();
    else
        return 2;
    return 0;
}
