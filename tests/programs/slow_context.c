/* Preloaded, it makes the reads of the thread for context wait for the FIFO $SLOW_CONTEXT. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pread64(int descriptor, void *data, size_t size, off64_t offset)
{
    char name[16] = "", byte;
    const char *fifo = getenv("SLOW_CONTEXT");
    if (fifo && prctl(PR_GET_NAME, name) == 0 && strcmp(name, "perftaped-stats") == 0 &&
        read(open(fifo, O_RDONLY), &byte, 1) < 0)
        abort();
    return syscall(SYS_pread64, descriptor, data, size, offset);
}

ssize_t pread(int descriptor, void *data, size_t size, off_t offset)
{
    return pread64(descriptor, data, size, offset);
}
