/*
 * Does one kind of work in short, equal batches, and times each. It prints how many it did, and the
 * lower quartile of their nanoseconds, which interrupts hardly move. Last comes the same for a few
 * page faults between the batches: a virtual machine's cost of entering the kernel changes by
 * steps, and that shows which step the run had.
 *
 *   batches flood SECONDS      reads and writes one byte, as `dd bs=1` does
 *   batches syscalls SECONDS   opens, examines, reads and closes files of /usr/include, as tar does
 *   batches sched SECONDS      two processes wake each other through pipes
 */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define MAX_BATCHES 1000000
#define STEPS 100
#define FAULTS 4

static int source, sink;
static glob_t files;

static long long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void pass_a_byte(int step)
{
    char byte = (char)step;
    if (write(sink, &byte, 1) != 1 || read(source, &byte, 1) != 1)
        exit(0);
}

static void copy_a_file(int step)
{
    char contents[10240];
    struct stat status;
    const int file = open(files.gl_pathv[step % files.gl_pathc], O_RDONLY);
    fstat(file, &status);
    for (ssize_t size; (size = read(file, contents, sizeof contents)) > 0;)
        if (write(sink, contents, size) != size)
            exit(1);
    close(file);
}

static void start_partner(void)
{
    int there[2], back[2];
    if (pipe(there) < 0 || pipe(back) < 0)
        exit(1);
    if (fork() == 0) {
        close(there[1]);
        for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;)
            continue;
        _exit(0);
    }
    sink = there[1];
    source = back[0];
}

static int compare(const void *left, const void *right)
{
    const long long one = *(const long long *)left, other = *(const long long *)right;
    return (one > other) - (one < other);
}

static long long lower_quartile(long long *times, size_t count)
{
    qsort(times, count, sizeof *times, compare);
    return times[count / 4];
}

/* The first is left out, since it finds cold caches. */
static long long time_faults(const volatile char **page)
{
    long long began = 0;
    for (int fault = 0; fault <= FAULTS; fault++, *page += getpagesize()) {
        began = fault == 1 ? now() : began;
        (void)**page;
    }
    return now() - began;
}

int main(int count, char **arguments)
{
    static long long times[MAX_BATCHES], fault_times[MAX_BATCHES];
    if (count != 3 || glob("/usr/include/*.h", 0, NULL, &files) != 0)
        return 2;
    source = open("/dev/zero", O_RDONLY);
    sink = open("/dev/null", O_WRONLY);
    void (*const take_step)(int) =
        strcmp(arguments[1], "syscalls") == 0 ? copy_a_file : pass_a_byte;
    if (strcmp(arguments[1], "sched") == 0)
        start_partner();

    const size_t size = (size_t)MAX_BATCHES * (FAULTS + 1) * getpagesize();
    void *untouched = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (untouched == MAP_FAILED)
        return 1;
    madvise(untouched, size, MADV_NOHUGEPAGE);
    const volatile char *page = untouched;

    const long long end = now() + (long long)(atof(arguments[2]) * 1e9);
    size_t batches = 0;
    for (long long began; batches < MAX_BATCHES && (began = now()) < end; batches++) {
        for (int step = 0; step < STEPS; step++)
            take_step(step);
        times[batches] = now() - began;
        fault_times[batches] = time_faults(&page);
    }
    printf("%zu %lld %lld\n", batches, lower_quartile(times, batches),
           lower_quartile(fault_times, batches));
    return 0;
}
