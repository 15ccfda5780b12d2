#include "lib/base/clock.h"

#include <stdlib.h>

enum {
    ATTEMPTS = 3
};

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
