/*
 * Work for the tracepoints that are packed.
 *
 * `packable mixed ROUNDS [COMMAND]` makes calls, sleeps, wakeups, renames, forks and moves between
 * CPUs, and then runs the command. On each CPU it first sleeps as "begin", and last as "end".
 *
 * `packable faults COUNT` makes a page fault and a marked call in turn.
 *
 * `packable bursts COUNT LENGTH SPACING PAUSE` makes marked calls, with random spins of up to
 * SPACING nanoseconds between them, and one of PAUSE after every LENGTH.
 *
 * A marked call is lseek on a descriptor that nobody has, with its number as the offset. The last
 * two modes print "NUMBER BEFORE AFTER" for each, from the clock.
 */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MARK 1234567
#define FIRST_PAGE 0x20000000L
#define PAGE_STEP 0x10000L /* no page is larger */

static long long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void spin(long long nanoseconds)
{
    for (const long long end = now() + nanoseconds; now() < end;)
        continue;
}

static void move_to(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    sched_setaffinity(0, sizeof set, &set);
}

static void sleep_on_each(const cpu_set_t *cpus, const char *name)
{
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, cpus))
            continue;
        move_to(cpu);
        prctl(PR_SET_NAME, name);
        usleep(20000);
        prctl(PR_SET_NAME, "packable");
    }
}

/* i386's getpid, with its six arguments set. */
static void call_as_32_bit(long round)
{
#ifdef __x86_64__
    long number = 20;
    __asm__ volatile("int $0x80"
                     : "+a"(number)
                     : "b"(0x32), "c"(round), "d"(3), "S"(4), "D"(5)
                     : "r8", "r9", "r10", "r11", "memory");
#else
    (void)round;
#endif
}

/* Its timer wakes it from an interrupt, while the main thread spins on the same CPU. */
static void *nap(void *has_ended)
{
    for (int i = 0; i < 3; i++)
        usleep(200);
    *(atomic_bool *)has_ended = true;
    return NULL;
}

static void work_a_round(long round)
{
    char name[16];
    snprintf(name, sizeof name, round % 2 ? "r%ld" : "a long name %ld", round % 1000);
    prctl(PR_SET_NAME, name);
    syscall(SYS_lseek, MARK, round, -3L, 4L, 5L, 6L);
    syscall(9999);

    pthread_t napper;
    atomic_bool has_ended = false;
    pthread_create(&napper, NULL, nap, &has_ended);
    while (!has_ended)
        continue;
    pthread_join(napper, NULL);

    const pid_t child = fork();
    if (child == 0) {
        call_as_32_bit(round); /* fatal on a kernel without them */
        raise(SIGSTOP);
        _exit(0);
    }
    waitpid(child, NULL, WUNTRACED);
    kill(child, SIGCONT);
    waitpid(child, NULL, 0);
}

static int work_mixed(long rounds, const char *command)
{
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    sleep_on_each(&cpus, "begin");
    for (long round = 0, cpu = 0; round < rounds; round++) {
        do
            cpu = (cpu + 1) % CPU_SETSIZE;
        while (!CPU_ISSET(cpu, &cpus));
        move_to((int)cpu);
        work_a_round(round);
    }
    const int status = command ? system(command) : 0;
    sleep_on_each(&cpus, "end");
    return status != 0;
}

static int make_calls(long count, long length, long spacing, long pause, volatile char *pages)
{
    long long(*times)[2] = malloc(count * sizeof *times);
    memset(times, 1, count * sizeof *times);
    move_to(sched_getcpu());
    for (long i = 0; i < count; i++) {
        if (pages)
            pages[i * PAGE_STEP] = 1;
        times[i][0] = now();
        syscall(SYS_lseek, MARK, i, SEEK_SET);
        times[i][1] = now();
        if ((i + 1) % length == 0)
            spin(pause);
        else if (spacing)
            spin(random() % spacing);
    }
    for (long i = 0; i < count; i++)
        printf("%ld %lld %lld\n", i, times[i][0], times[i][1]);
    return 0;
}

static int make_faults(long count)
{
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    void *pages = mmap((void *)FIRST_PAGE, count * PAGE_STEP, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
    return pages == MAP_FAILED ? 1 : make_calls(count, count, 0, 0, pages);
}

int main(int count, char **arguments)
{
    if (count >= 3 && strcmp(arguments[1], "mixed") == 0)
        return work_mixed(atol(arguments[2]), arguments[3]);
    if (count == 3 && strcmp(arguments[1], "faults") == 0)
        return make_faults(atol(arguments[2]));
    if (count == 6 && strcmp(arguments[1], "bursts") == 0)
        return make_calls(atol(arguments[2]), atol(arguments[3]), atol(arguments[4]),
                          atol(arguments[5]), NULL);
    return 2;
}
