/*
 * Causes known numbers of events, each kind in a function of its own.
 *
 *   counted FAULTS SYSCALLS MILLISECONDS [gated]
 *
 * The syscalls are getppid, and both kinds are spread over the time given. If gated, it prints a
 * line and waits for one both before and after, and causes no other fault in between.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STEPS 50

__attribute__((noinline)) void cause_faults(volatile char *pages, long count, long page_size)
{
    for (long i = 0; i < count; i++)
        pages[i * page_size] = 1;
}

__attribute__((noinline)) void cause_syscalls(long count)
{
    for (long i = 0; i < count; i++)
        syscall(SYS_getppid);
}

static void pass_gate(void)
{
    char byte = '\n';
    if (write(STDOUT_FILENO, &byte, 1) != 1 || read(STDIN_FILENO, &byte, 1) < 0)
        exit(1);
}

int main(int count, char **arguments)
{
    if (count < 4)
        return 2;
    const long faults = atol(arguments[1]), syscalls = atol(arguments[2]);
    const long pause = atol(arguments[3]) * 1000 / STEPS, page_size = sysconf(_SC_PAGESIZE);
    if (count > 4 && mlockall(MCL_CURRENT) < 0)
        return 1;
    const size_t size = (faults + 1) * page_size;
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return 1;
    madvise(pages, size, MADV_NOHUGEPAGE);

    if (count > 4)
        pass_gate();
    for (long step = 0; step < STEPS; step++) {
        const long first = faults * step / STEPS;
        cause_faults(pages + first * page_size, faults * (step + 1) / STEPS - first, page_size);
        cause_syscalls(syscalls * (step + 1) / STEPS - syscalls * step / STEPS);
        if (pause > 0)
            usleep(pause);
    }
    if (count > 4)
        pass_gate();
    return 0;
}
