/*
 * Spends its CPU time, in milliseconds, below main > outer > middle > qsort > compare > leaf: on
 * the main thread, or with a second argument in a signal's "handler", in a "thread", or "deep"
 * below 64 KiB of stack. Its stack holds SECRET, which no recording may.
 */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KEEP __attribute__((noinline, noclone))

static long milliseconds;
static volatile unsigned long sink;

KEEP static void leaf(void)
{
    for (int i = 0; i < 200; i++)
        sink = sink * 3 + 1;
}

KEEP static int compare(const void *left, const void *right)
{
    leaf();
    return *(const int *)left - *(const int *)right;
}

/* A frame of variable size, which only a saved register leads out of. */
KEEP static void middle(int count)
{
    int *numbers = alloca(count * sizeof *numbers);
    for (int i = 0; i < count; i++)
        numbers[i] = i * 37 % count;
    qsort(numbers, count, sizeof *numbers, compare);
    sink += numbers[0];
}

KEEP static void *outer(void *unused)
{
    volatile char secret[] = "SECRET-on-the-stack";
    /* A guest's clock also runs while its host is busy, so a least amount of work is done too. */
    for (long round = 0; round < milliseconds || clock() < milliseconds * (CLOCKS_PER_SEC / 1000);
         round++)
        middle(100 + secret[0] % 2);
    return unused;
}

KEEP static void handler(int signal)
{
    outer(NULL);
    sink += signal;
}

KEEP static void deep(void)
{
    volatile char ballast[65536];
    ballast[0] = 1;
    outer(NULL);
    sink += ballast[0];
}

int main(int argc, char **argv)
{
    const char *mode = argc > 2 ? argv[2] : "";
    milliseconds = atol(argv[1]);
    pthread_t thread;
    signal(SIGUSR1, handler);
    if (strcmp(mode, "handler") == 0)
        raise(SIGUSR1);
    else if (strcmp(mode, "thread") == 0 && pthread_create(&thread, NULL, outer, NULL) == 0)
        pthread_join(thread, NULL);
    else if (strcmp(mode, "deep") == 0)
        deep();
    else
        outer(NULL);
    return sink == 1;
}
