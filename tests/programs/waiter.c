/*
 * Threads that wait in known ways. Each prints a line of JSON with what it measured itself.
 *
 *   waiter kinds FILE            one wait of each kind; FILE is for direct writes
 *   waiter serve                 for a guest: answers one connection to 10.9.0.2:7, late
 *   waiter deadlock              two threads deadlock; ends with standard input
 *   waiter exchange PAUSE MS     two threads wake each other for MS, with PAUSE microseconds
 * between waiter rounds COUNT          the same without pauses, so many times waiter crowd MS two
 * threads spin on one CPU waiter pool THREADS STALLS   threads sleep 100 ms over and over, while
 * others stall for 300 ms waiter idle THREADS          threads that never wake; ends with standard
 * input
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MILLISECOND UINT64_C(1000000)
#define NOINLINE __attribute__((noinline))

static uint64_t read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * 1000 * MILLISECOND + (uint64_t)time.tv_nsec;
}

static uint64_t now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

static void check(bool has_worked, const char *what)
{
    if (!has_worked)
        err(1, "%s", what);
}

static pthread_t start(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    check(pthread_create(&thread, &attributes, run, argument) == 0, "pthread_create");
    return thread;
}

static void name_thread(const char *name)
{
    pthread_setname_np(pthread_self(), name);
}

static void report(const char *name, uint64_t from)
{
    printf("{\"name\":\"%s\",\"pid\":%d,\"tid\":%d,\"from\":%" PRIu64 ",\"until\":%" PRIu64 "}\n",
           name, getpid(), gettid(), from, now());
    fflush(stdout);
}

static void stay_on_one_cpu(void)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    check(sched_setaffinity(0, sizeof cpus, &cpus) == 0, "sched_setaffinity");
}

static void wait_for_end_of_input(void)
{
    while (getchar() != EOF)
        continue;
}

/* kinds */

static NOINLINE void take_nap(void)
{
    const uint64_t from = now();
    usleep(120000);
    report("nap", from);
}

/* Its stack is larger than the small copies. */
static NOINLINE void nap_deep_down(int levels)
{
    volatile char room[1024];
    room[0] = 0;
    if (levels > 0) {
        nap_deep_down(levels - 1);
    } else {
        const uint64_t from = now();
        usleep(60000);
        report("deep", from);
    }
    room[1] = room[0];
}

static void *nap_in_thread(void *levels)
{
    nap_deep_down((int)(intptr_t)levels);
    return NULL;
}

static void *write_late(void *descriptor)
{
    name_thread("writer");
    usleep(100000);
    report("writer", now());
    check(write(*(int *)descriptor, "x", 1) == 1, "write");
    return NULL;
}

static NOINLINE void await_byte(const char *name, int ends[2])
{
    char byte;
    const pthread_t writer = start(write_late, &ends[1]);
    const uint64_t from = now();
    check(read(ends[0], &byte, 1) == 1, "read");
    report(name, from);
    pthread_join(writer, NULL);
}

static void connect_over_loopback(int ends[2])
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    ends[1] = socket(AF_INET, SOCK_STREAM, 0);
    check(bind(listener, (void *)&address, size) == 0 && listen(listener, 1) == 0 &&
              getsockname(listener, (void *)&address, &size) == 0 &&
              connect(ends[1], (void *)&address, size) == 0 &&
              (ends[0] = accept(listener, NULL, NULL)) >= 0,
          "loopback");
}

static NOINLINE void write_directly(const char *path)
{
    static _Alignas(4096) char block[1 << 20];
    const int file = open(path, O_WRONLY | O_CREAT | O_DIRECT, 0600);
    const uint64_t from = now();
    for (int i = 0; file >= 0 && i < 16; i++)
        check(pwrite(file, block, sizeof block, 0) > 0, path);
    if (file >= 0)
        report("disk", from);
}

static NOINLINE void be_stopped(void)
{
    const pid_t child = fork();
    if (child == 0) {
        const uint64_t from = now();
        raise(SIGSTOP);
        report("stopped", from);
        _exit(0);
    }
    waitpid(child, NULL, WUNTRACED);
    usleep(80000);
    kill(child, SIGCONT);
    waitpid(child, NULL, 0);
}

static void wait_in_every_way(const char *file)
{
    int ends[2];
    take_nap();
    for (intptr_t levels = 1; levels < 30; levels *= 5)
        pthread_join(start(nap_in_thread, (void *)levels), NULL);
    check(pipe(ends) == 0, "pipe");
    await_byte("pipe", ends);
    connect_over_loopback(ends);
    await_byte("loopback", ends);
    write_directly(file);
    be_stopped();
}

static void serve(void)
{
    const struct sockaddr_in address = {AF_INET, htons(7), {inet_addr("10.9.0.2")}, {0}};
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    name_thread("server");
    check(bind(listener, (const void *)&address, sizeof address) == 0 && listen(listener, 1) == 0,
          "listen");
    report("listening", now());
    const int client = accept(listener, NULL, NULL);
    for (int i = 0; i < 3; i++) {
        usleep(500000);
        check(write(client, "x\n", 2) == 2, "write");
    }
}

/* deadlock */

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both_hold_one;

static NOINLINE void *lock_both(void *first)
{
    name_thread("locker");
    pthread_mutex_lock(first);
    pthread_barrier_wait(&both_hold_one);
    report("locker", now());
    pthread_mutex_lock(first == &locks[0] ? &locks[1] : &locks[0]);
    errx(1, "no deadlock");
}

static void deadlock(void)
{
    pthread_barrier_init(&both_hold_one, NULL, 2);
    start(lock_both, &locks[0]);
    start(lock_both, &locks[1]);
    wait_for_end_of_input();
}

/* exchange, rounds and crowd */

struct account {
    uint64_t time;
    uint64_t on_cpu;
    uint64_t runnable;
    uint64_t switches;
};

static struct account read_account(void)
{
    struct account account = {now(), read_clock(CLOCK_THREAD_CPUTIME_ID), 0, 0};
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    check(file &&
              fscanf(file, "%*u %" SCNu64 " %" SCNu64, &account.runnable, &account.switches) == 2,
          "schedstat");
    fclose(file);
    return account;
}

static void report_account(struct account before)
{
    const struct account after = read_account();
    printf("{\"name\":\"account\",\"tid\":%d,\"from\":%" PRIu64 ",\"until\":%" PRIu64
           ",\"on_cpu\":%" PRIu64 ",\"runnable\":%" PRIu64 ",\"switches\":%" PRIu64 "}\n",
           gettid(), before.time, after.time, after.on_cpu - before.on_cpu,
           after.runnable - before.runnable, after.switches - before.switches);
}

static int there[2], back[2];

static void *answer(void *unused)
{
    char byte;
    name_thread("answerer");
    const struct account before = read_account();
    while (read(there[0], &byte, 1) == 1)
        check(write(back[1], &byte, 1) == 1, "write");
    report_account(before);
    return unused;
}

static void exchange(unsigned pause, uint64_t duration, uint64_t rounds)
{
    char byte = 0;
    stay_on_one_cpu();
    check(pipe(there) == 0 && pipe(back) == 0, "pipe");
    const pthread_t other = start(answer, NULL);
    const struct account before = read_account();
    for (uint64_t i = 0; rounds ? i < rounds : now() < before.time + duration; i++) {
        check(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1, "exchange");
        if (pause)
            usleep(pause);
    }
    report_account(before);
    close(there[1]);
    pthread_join(other, NULL);
}

static NOINLINE void *spin(void *duration)
{
    name_thread("spinner");
    const struct account before = read_account();
    while (now() < before.time + *(uint64_t *)duration)
        continue;
    report_account(before);
    return NULL;
}

static void crowd(uint64_t duration)
{
    stay_on_one_cpu();
    const pthread_t threads[] = {start(spin, &duration), start(spin, &duration)};
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
}

/* pool and idle */

/* The sleepers keep to these times, so that they cannot overload a busy host for long. */
static uint64_t pool_begins;
static uint64_t pool_ends;

static void sleep_until(uint64_t time)
{
    const struct timespec until = {(time_t)(time / (1000 * MILLISECOND)),
                                   (long)(time % (1000 * MILLISECOND))};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static NOINLINE void *sleep_over_and_over(void *delay)
{
    name_thread("sleeper");
    sleep_until(pool_begins + (uintptr_t)delay);
    while (now() < pool_ends)
        usleep(100000);
    return NULL;
}

static NOINLINE void *stall(void *unused)
{
    name_thread("staller");
    for (int i = 0; i < 20; i++)
        usleep(500);
    const uint64_t from = now();
    usleep(300000);
    report("stall", from);
    return unused;
}

static void pool(long threads, long stalls)
{
    pool_begins = now() + (uint64_t)threads * MILLISECOND;
    pool_ends = pool_begins + (uint64_t)(stalls * 320 + 500) * MILLISECOND;
    for (long i = 0; i < threads; i++)
        start(sleep_over_and_over, (void *)(100 * MILLISECOND * (uint64_t)i / (uint64_t)threads));
    sleep_until(pool_begins + 500 * MILLISECOND);
    const uint64_t from = now();
    for (long i = 0; i < stalls; i++)
        pthread_join(start(stall, NULL), NULL);
    sleep_until(pool_ends + 200 * MILLISECOND);
    printf("{\"name\":\"pool\",\"from\":%" PRIu64 ",\"until\":%" PRIu64 "}\n", from, pool_ends);
}

static NOINLINE void *stay_idle(void *unused)
{
    name_thread("idler");
    pause();
    return unused;
}

static void idle(long threads)
{
    for (long i = 0; i < threads; i++)
        start(stay_idle, NULL);
    report("idle", now());
    wait_for_end_of_input();
}

int main(int count, char **words)
{
    const char *mode = count > 1 ? words[1] : "";
    const long first = count > 2 ? atol(words[2]) : 0, second = count > 3 ? atol(words[3]) : 0;
    if (strcmp(mode, "kinds") == 0 && count > 2)
        wait_in_every_way(words[2]);
    else if (strcmp(mode, "serve") == 0)
        serve();
    else if (strcmp(mode, "deadlock") == 0)
        deadlock();
    else if (strcmp(mode, "exchange") == 0)
        exchange((unsigned)first, (uint64_t)second * MILLISECOND, 0);
    else if (strcmp(mode, "rounds") == 0)
        exchange(0, 0, (uint64_t)first);
    else if (strcmp(mode, "crowd") == 0)
        crowd((uint64_t)first * MILLISECOND);
    else if (strcmp(mode, "pool") == 0)
        pool(first, second);
    else if (strcmp(mode, "idle") == 0)
        idle(first);
    else
        errx(2, "no such mode");
    return 0;
}
