#include "lib/base/clock.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/base/io.h"

enum {
    ATTEMPTS = 3
};

uint64_t clock_namespace_offset;

void clock_find_namespace_offset(void)
{
    /* The file describes the namespace of our children, which is ours unless we have made one. */
    struct stat ours, childrens;
    char line[128];
    if (stat("/proc/self/ns/time", &ours) < 0 ||
        stat("/proc/self/ns/time_for_children", &childrens) < 0 ||
        ours.st_ino != childrens.st_ino ||
        io_read_line("/proc/self/timens_offsets", line, sizeof line) < 0)
        return;
    char *next = line + strcspn(line, " "); /* "monotonic SECONDS NANOSECONDS" */
    const uint64_t seconds = (uint64_t)strtoll(next, &next, 10);
    clock_namespace_offset = seconds * SECOND + strtoull(next, NULL, 10);
}

int64_t clock_wall_offset(int64_t previous)
{
    uint64_t narrowest = TIME_NEVER;
    int64_t offset = 0;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        const uint64_t before = clock_now();
        const uint64_t wall = clock_read(CLOCK_REALTIME);
        const uint64_t width = clock_now() - before;
        if (width < narrowest) {
            narrowest = width;
            offset = (int64_t)(wall - before - width / 2);
        }
    }
    return (uint64_t)llabs(offset - previous) <= narrowest + 100 * MICROSECOND ? previous : offset;
}
