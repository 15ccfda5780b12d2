/*
 * Loads the scheduler in known ways, and prints what the kernel says that each thread ran and
 * waited.
 *
 *     paced tick COUNT RUN_US SLEEP_US     runs and sleeps in turn
 *     paced volley COUNT PAUSE_EVERY       two processes pass a byte to and fro over pipes
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long long cpu_microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static void print_truth(const char *name)
{
    char line[128] = "";
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    if (!file || !fgets(line, sizeof line, file))
        exit(1);
    fclose(file);
    char *rest;
    const unsigned long long run = strtoull(line, &rest, 10), wait = strtoull(rest, NULL, 10);
    printf("{\"comm\":\"%s\",\"tid\":%d,\"run\":%llu,\"wait\":%llu}\n", name, getpid(), run, wait);
}

static void tick(long count, long run, long sleep)
{
    prctl(PR_SET_NAME, "paced-tick");
    while (count-- > 0) {
        for (const long long end = cpu_microseconds() + run; cpu_microseconds() < end;)
            continue;
        usleep((useconds_t)sleep);
    }
    print_truth("paced-tick");
}

static void volley(long count, long pause_every)
{
    int there[2], back[2];
    char ball = 0;
    if (pipe(there) < 0 || pipe(back) < 0)
        exit(1);
    const int is_server = fork() > 0;
    prctl(PR_SET_NAME, is_server ? "paced-ping" : "paced-pong");
    for (long i = 1; i <= count; i++) {
        if (is_server ? write(there[1], &ball, 1) < 1 || read(back[0], &ball, 1) < 1
                      : read(there[0], &ball, 1) < 1 || write(back[1], &ball, 1) < 1)
            exit(1);
        if (is_server && i % pause_every == 0)
            usleep(1000);
    }
    wait(NULL);
    print_truth(is_server ? "paced-ping" : "paced-pong");
}

int main(int count, char **arguments)
{
    long numbers[3] = {0};
    for (int i = 2; i < count && i < 5; i++)
        numbers[i - 2] = strtol(arguments[i], NULL, 10);
    if (count == 5 && strcmp(arguments[1], "tick") == 0)
        tick(numbers[0], numbers[1], numbers[2]);
    else if (count == 4 && strcmp(arguments[1], "volley") == 0 && numbers[1] > 0)
        volley(numbers[0], numbers[1]);
    else
        return 2;
    return 0;
}
