#define UNIT_SUITE "sandbox"
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/symbols/sandbox.h"
#include "tests/unit/unit.h"

/* The number of the first expectation that fails, or 0. */
static int try_in_sandbox(void)
{
    const int held = open("/proc/self/exe", O_RDONLY);
    const pid_t self = getpid();
    char byte;
    if (sandbox_enter() != 0 || pread(held, &byte, 1, 0) != 1)
        return 1;
    if (open("/proc/self/exe", O_RDONLY) >= 0 || errno != EPERM)
        return 2;
    if (socket(AF_UNIX, SOCK_STREAM, 0) >= 0 || errno != EPERM)
        return 3;
    if (kill(self, 0) == 0 || errno != EPERM)
        return 4;
    return mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE, held, 0) == MAP_FAILED && errno == EPERM ? 0 : 5;
}

UNIT_TEST(it_reads_what_it_holds_and_reaches_nothing_else)
{
    const pid_t child = fork();
    if (child == 0)
        syscall(SYS_exit_group, try_in_sandbox());
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}
