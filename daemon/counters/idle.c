#include "daemon/counters/idle.h"

#include <ctype.h>
#include <errno.h>
#include <unistd.h>

#include "lib/base/clock.h"
#include "lib/base/io.h"
#include "lib/base/quantity.h"

#define MAX_TEXT_SIZE (16 * MIB)

enum column {
    COLUMN_CPU,
    COLUMN_IDLE = 4,
    COLUMN_IO_WAIT,
    COLUMN_COUNT
};

static int parse_line(struct idle_times *times, char *line)
{
    uint64_t columns[COLUMN_COUNT];
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        columns[i] = strtoull(line, &line, 10);
    while (times->by_cpu.count <= columns[COLUMN_CPU])
        if (!ARRAY_PUSH(&times->by_cpu, 0))
            return -ENOMEM;
    const uint64_t tick = SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
    uint64_t *idle = &times->by_cpu.items[columns[COLUMN_CPU]];
    *idle = MAX(*idle, (columns[COLUMN_IDLE] + columns[COLUMN_IO_WAIT]) * tick);
    return 0;
}

int idle_times_update(struct idle_times *times)
{
    static const char prefix[] = "\ncpu";
    buffer_clear(&times->text);
    int result = io_read_file("/proc/stat", MAX_TEXT_SIZE, &times->text);
    for (char *line = (char *)times->text.data; result == 0 && (line = strstr(line, prefix));) {
        line += strlen(prefix);
        if (isdigit((uint8_t)*line))
            result = parse_line(times, line);
    }
    return result;
}

void idle_times_release(struct idle_times *times)
{
    ARRAY_FREE(&times->by_cpu);
    buffer_free(&times->text);
}
