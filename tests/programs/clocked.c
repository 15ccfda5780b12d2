/*
 * Reads the clock around each of its calls, which are those of support/marks.py.
 *
 *   clocked DESCRIPTOR FIRST COUNT MICROSECONDS
 *
 * It spins for up to that long between calls, and at the end prints "NUMBER BEFORE AFTER" for each.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int count, char **arguments)
{
    if (count != 5)
        return 2;
    const long descriptor = atol(arguments[1]), first = atol(arguments[2]);
    const long calls = atol(arguments[3]), longest = atol(arguments[4]) * 1000;
    long long(*times)[2] = calloc(calls, sizeof *times);
    for (long i = 0; i < calls; i++) {
        times[i][0] = now();
        syscall(SYS_lseek, descriptor, first + i, SEEK_SET);
        times[i][1] = now();
        for (const long long end = times[i][1] + random() % (longest + 1); now() < end;)
            continue;
    }
    for (long i = 0; i < calls; i++)
        printf("%ld %lld %lld\n", first + i, times[i][0], times[i][1]);
    return 0;
}
