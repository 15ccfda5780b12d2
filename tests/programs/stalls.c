/*
 * Waits 800 ms for a mutex that another thread holds, then stalls in fsync, and prints how long it
 * was really not running in each.
 *
 *   stalls FILE
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) static

static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t locked;

struct moment {
    uint64_t wall;
    uint64_t cpu;
};

static uint64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static struct moment now(void)
{
    return (struct moment){read_clock(CLOCK_REALTIME), read_clock(CLOCK_THREAD_CPUTIME_ID)};
}

static uintmax_t off_cpu_since(struct moment start)
{
    const struct moment end = now();
    return end.wall - start.wall - (end.cpu - start.cpu);
}

static void *hold_ledger(void *unused)
{
    prctl(PR_SET_NAME, "holder");
    pthread_mutex_lock(&ledger);
    pthread_barrier_wait(&locked);
    usleep(800000);
    pthread_mutex_unlock(&ledger);
    return unused;
}

FUNCTION void lock_ledger(void)
{
    pthread_mutex_lock(&ledger);
}

FUNCTION void post_entry(void)
{
    lock_ledger();
}

FUNCTION int flush_journal(int file)
{
    return fsync(file);
}

FUNCTION int commit(int file)
{
    return flush_journal(file);
}

int main(int argc, char **argv)
{
    static char block[8 << 20] = {1};
    pthread_t holder;
    const int file = open(argv[argc - 1], O_WRONLY | O_CREAT | O_TRUNC, 0600);
    pthread_barrier_init(&locked, NULL, 2);
    pthread_create(&holder, NULL, hold_ledger, NULL);
    pthread_barrier_wait(&locked);

    const struct moment before_lock = now();
    post_entry();
    const uintmax_t mutex = off_cpu_since(before_lock);
    if (write(file, block, sizeof block) != sizeof block)
        return 1;
    const struct moment before_sync = now();
    if (commit(file) < 0)
        return 1;
    const uintmax_t sync = off_cpu_since(before_sync);
    printf("{\"pid\":%d,\"began\":%ju,\"mutex\":%ju,\"fsync\":%ju}\n", getpid(),
           (uintmax_t)before_lock.wall, mutex, sync);
    return pthread_join(holder, NULL);
}
