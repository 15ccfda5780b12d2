#include "daemon/context/parse.h"

#include <unistd.h>

#include "lib/base/clock.h"
#include "lib/base/quantity.h"

/* The fields of /proc/stat's first line, and of a line of /proc/diskstats after its name. */
enum {
    CPU_USER,
    CPU_NICE,
    CPU_SYSTEM,
    CPU_IDLE,
    CPU_IOWAIT,
    CPU_IRQ,
    CPU_SOFTIRQ,
    CPU_STEAL,
    CPU_FIELDS,
};

enum {
    DISK_READS = 0,
    DISK_READ_TIME = 3,
    DISK_WRITES = 4,
    DISK_WRITE_TIME = 7,
    DISK_BUSY_TIME = 9,
    DISK_DISCARDS = 11,
    DISK_DISCARD_TIME = 14,
    DISK_FIELDS,
};

static bool take_number(const char **text, uint64_t *number)
{
    const char *next = *text;
    while (*next == ' ')
        next++;
    if (*next < '0' || *next > '9')
        return false;
    for (*number = 0; *next >= '0' && *next <= '9'; next++)
        *number = *number * 10 + (uint64_t)(*next - '0');
    *text = next;
    return true;
}

static size_t take_numbers(const char **text, uint64_t *numbers, size_t most)
{
    size_t count = 0;
    while (count < most && take_number(text, &numbers[count]))
        count++;
    return count;
}

static const char *next_line(const char *text)
{
    const char *end = strchrnul(text, '\n');
    return *end ? end + 1 : end;
}

static uint64_t multiplier(enum key_unit unit)
{
    return unit == IN_MICROSECONDS ? MICROSECOND
           : unit == IN_KIBIBYTES  ? KIB
           : unit == IN_PAGES      ? (uint64_t)getpagesize()
                                   : 1;
}

static bool line_value(const char *line, const char *word, uint64_t *value)
{
    const size_t length = strlen(word);
    if (length == 0)
        return take_number(&line, value);
    if (strncmp(line, word, length) != 0 || (line[length] != ' ' && word[length - 1] != '_'))
        return false;
    const char *rest = line + strcspn(line, " \n");
    static const char total[] = "total=";
    const char *sum = memmem(rest, strcspn(rest, "\n"), total, strlen(total));
    rest = sum ? sum + strlen(total) : rest;
    return take_number(&rest, value);
}

unsigned parse_keys(const char *text, const struct file_key *keys, uint64_t values[MAX_FILE_KEYS])
{
    unsigned found = 0;
    memset(values, 0, MAX_FILE_KEYS * sizeof *values);
    for (; *text; text = next_line(text)) {
        for (unsigned i = 0; i < MAX_FILE_KEYS && keys[i].word; i++) {
            const char first = keys[i].word[0];
            uint64_t value;
            if ((first && first != *text) || !line_value(text, keys[i].word, &value))
                continue;
            values[i] += value * multiplier(keys[i].unit);
            found |= 1U << i;
        }
    }
    return found;
}

bool parse_cpu_times(const char *text, struct cpu_times *times)
{
    static const char start[] = "cpu ";
    if (strncmp(text, start, strlen(start)) != 0)
        return false;
    text += strlen(start);
    uint64_t ticks[CPU_FIELDS];
    if (take_numbers(&text, ticks, CPU_FIELDS) < CPU_FIELDS)
        return false;
    const uint64_t tick = SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
    const uint64_t used =
        ticks[CPU_USER] + ticks[CPU_NICE] + ticks[CPU_SYSTEM] + ticks[CPU_IRQ] + ticks[CPU_SOFTIRQ];
    *times = (struct cpu_times){used * tick, ticks[CPU_STEAL] * tick, ticks[CPU_IOWAIT] * tick};
    return true;
}

static bool parse_disk_line(const char *line, struct disk_line *disk)
{
    uint64_t device[2], fields[DISK_FIELDS] = {0};
    if (take_numbers(&line, device, COUNT_OF(device)) < COUNT_OF(device))
        return false;
    line += strspn(line, " ");
    const char *name = line;
    const size_t length = strcspn(name, " \n");
    line += length;
    if (length == 0 || length >= DISK_NAME_SIZE ||
        take_numbers(&line, fields, DISK_FIELDS) <= DISK_BUSY_TIME)
        return false;
    *disk = (struct disk_line){
        .device = device[0] << 32 | (uint32_t)device[1],
        .busy = fields[DISK_BUSY_TIME] * MILLISECOND,
        .requests = fields[DISK_READS] + fields[DISK_WRITES] + fields[DISK_DISCARDS],
        .wait = (fields[DISK_READ_TIME] + fields[DISK_WRITE_TIME] + fields[DISK_DISCARD_TIME]) *
                MILLISECOND};
    for (size_t i = 0; i < length; i++)
        disk->name[i] = (char)(name[i] == '/' ? '!' : name[i]);
    return true;
}

bool parse_disk(const char **text, struct disk_line *disk)
{
    while (**text) {
        const char *line = *text;
        *text = next_line(line);
        if (parse_disk_line(line, disk))
            return true;
    }
    return false;
}
