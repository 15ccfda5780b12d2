#include "daemon/context/host.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "daemon/context/parse.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"
#include "lib/base/map.h"
#include "lib/base/quantity.h"

#define MAX_FILE_SIZE (16 * MIB)
#define CPU_LINE_SIZE 512
#define QUIET_SHARE 40 /* a quiet host works, or waits, for no more than one part in this many */
#define DISK_TIME_WRAPS ((UINT64_C(1) << 32) * MILLISECOND)

enum host_file {
    FILE_CPU_PRESSURE,
    FILE_MEMORY_PRESSURE,
    FILE_IO_PRESSURE,
    FILE_VMSTAT,
    FILE_MEMINFO,
    FILE_STAT,
    FILE_DISKSTATS,
    FILE_COUNT,
};

/* The kernel does not measure a whole host's full pressure on the CPUs. */
static const struct {
    const char *path;
    struct file_key keys[MAX_FILE_KEYS];
} files[FILE_COUNT] = {
    [FILE_CPU_PRESSURE] = {"/proc/pressure/cpu", {{"some", CONTEXT_PRESSURE_CPU, IN_MICROSECONDS}}},
    [FILE_MEMORY_PRESSURE] = {"/proc/pressure/memory",
                              {{"some", CONTEXT_PRESSURE_MEMORY, IN_MICROSECONDS},
                               {"full", CONTEXT_PRESSURE_MEMORY_FULL, IN_MICROSECONDS}}},
    [FILE_IO_PRESSURE] = {"/proc/pressure/io",
                          {{"some", CONTEXT_PRESSURE_IO, IN_MICROSECONDS},
                           {"full", CONTEXT_PRESSURE_IO_FULL, IN_MICROSECONDS}}},
    [FILE_VMSTAT] = {"/proc/vmstat",
                     {{"pgmajfault", CONTEXT_MEMORY_MAJOR_FAULTS, IN_OWN_UNIT},
                      {"pgsteal_anon", CONTEXT_MEMORY_RECLAIMED, IN_PAGES},
                      {"pgsteal_file", CONTEXT_MEMORY_RECLAIMED, IN_PAGES},
                      {"allocstall_", CONTEXT_MEMORY_RECLAIM_STALLS, IN_OWN_UNIT},
                      {"pswpin", CONTEXT_MEMORY_SWAPPED_IN, IN_PAGES},
                      {"pswpout", CONTEXT_MEMORY_SWAPPED_OUT, IN_PAGES},
                      {"oom_kill", CONTEXT_MEMORY_OOM_KILLS, IN_OWN_UNIT}}},
    [FILE_MEMINFO] = {"/proc/meminfo",
                      {{"MemTotal:", CONTEXT_MEMORY_LIMIT, IN_KIBIBYTES},
                       {"MemAvailable:", CONTEXT_MEMORY_USED, IN_KIBIBYTES}}},
    [FILE_STAT] = {"/proc/stat", {{0}}},
    [FILE_DISKSTATS] = {"/proc/diskstats", {{0}}},
};

struct disk {
    struct disk_line last;
    bool is_partition;
};

struct host_counters {
    int descriptors[FILE_COUNT];
    bool is_missing[FILE_COUNT];
    uint64_t read_at[FILE_COUNT]; /* 0 until it has been read */
    uint64_t last[FILE_COUNT][MAX_FILE_KEYS];
    struct cpu_times cpu;
    ARRAY(struct disk) disks;
    struct map disk_by_device;
    struct buffer text;
};

counter_mask host_counters_available(void)
{
    counter_mask available = COUNTER_BIT(CONTEXT_ROUNDS);
    for (size_t file = 0; file < FILE_STAT; file++) {
        CLEANUP(buffer_free) struct buffer text = {0};
        uint64_t values[MAX_FILE_KEYS];
        const unsigned found = io_read_file(files[file].path, MAX_FILE_SIZE, &text) < 0
                                   ? 0
                                   : parse_keys((const char *)text.data, files[file].keys, values);
        for (unsigned i = 0; i < MAX_FILE_KEYS; i++)
            available |= found & 1U << i ? COUNTER_BIT(files[file].keys[i].counter) : 0;
    }
    if (access(files[FILE_STAT].path, R_OK) == 0)
        available |= COUNTER_BIT(CONTEXT_CPU_USED) | COUNTER_BIT(CONTEXT_CPU_STOLEN);
    if (access(files[FILE_DISKSTATS].path, R_OK) == 0)
        available |= COUNTER_BIT(CONTEXT_DISK_BUSY) | COUNTER_BIT(CONTEXT_DISK_REQUESTS) |
                     COUNTER_BIT(CONTEXT_DISK_WAIT);
    return available;
}

struct host_counters *host_counters_new(void)
{
    struct host_counters *host = calloc(1, sizeof *host);
    for (size_t file = 0; host && file < FILE_COUNT; file++)
        host->descriptors[file] = -1;
    return host;
}

void host_counters_free(struct host_counters *host)
{
    if (!host)
        return;
    for (size_t file = 0; file < FILE_COUNT; file++)
        close_descriptor(&host->descriptors[file]);
    ARRAY_FREE(&host->disks);
    map_free(&host->disk_by_device);
    buffer_free(&host->text);
    free(host);
}

/* Negative on failure. Unless the host lacks the file, it is tried again next time. */
static int descriptor_of(struct host_counters *host, enum host_file file)
{
    if (host->descriptors[file] < 0 && !host->is_missing[file]) {
        host->descriptors[file] = open(files[file].path, O_RDONLY | O_CLOEXEC);
        host->is_missing[file] = host->descriptors[file] < 0 && errno == ENOENT;
    }
    return host->descriptors[file];
}

/* NULL on failure. What a failure misses is in the next reading. */
static const char *read_whole(struct host_counters *host, enum host_file file)
{
    const int descriptor = descriptor_of(host, file);
    buffer_clear(&host->text);
    if (descriptor < 0 || lseek(descriptor, 0, SEEK_SET) < 0 ||
        io_read_all(descriptor, MAX_FILE_SIZE, &host->text) < 0)
        return NULL;
    return (const char *)host->text.data;
}

/* One call, for a file whose first lines are all that is wanted. */
static const char *read_start(struct host_counters *host, enum host_file file)
{
    buffer_clear(&host->text);
    if (descriptor_of(host, file) < 0 || !buffer_reserve(&host->text, CPU_LINE_SIZE + 1))
        return NULL;
    const ssize_t size = pread(host->descriptors[file], host->text.data, CPU_LINE_SIZE, 0);
    if (size <= 0)
        return NULL;
    host->text.data[size] = '\0';
    return (const char *)host->text.data;
}

/* Neighbouring keys of one counter are added together. Returns what the first key rose by. */
static uint64_t read_counts(struct host_counters *host, enum host_file file,
                            struct context_round *round)
{
    const char *text = file == FILE_VMSTAT ? read_whole(host, file) : read_start(host, file);
    const struct file_key *keys = files[file].keys;
    uint64_t values[MAX_FILE_KEYS], rise = 0;
    if (!text || !parse_keys(text, keys, values))
        return 0;
    const uint64_t from = host->read_at[file];
    const uint64_t first_rise = time_subtract(values[0], host->last[file][0]);
    for (size_t i = 0; from && keys[i].word; i++) {
        rise += time_subtract(values[i], host->last[file][i]);
        if (keys[i + 1].word && keys[i + 1].counter == keys[i].counter)
            continue;
        context_round_add(round, keys[i].counter, NULL, from, rise);
        rise = 0;
    }
    memcpy(host->last[file], values, sizeof values);
    host->read_at[file] = round->until;
    return first_rise;
}

/* Returns the time that CPUs worked or waited for a disk, or TIME_NEVER if that is not known. */
static uint64_t read_cpu_times(struct host_counters *host, struct context_round *round)
{
    const char *text = read_start(host, FILE_STAT);
    struct cpu_times times;
    if (!text || !parse_cpu_times(text, &times))
        return TIME_NEVER;
    const uint64_t from = host->read_at[FILE_STAT];
    const uint64_t used = time_subtract(times.used, host->cpu.used);
    const uint64_t waited = time_subtract(times.waiting_for_io, host->cpu.waiting_for_io);
    if (from) {
        context_round_add(round, CONTEXT_CPU_USED, NULL, from, used);
        context_round_add(round, CONTEXT_CPU_STOLEN, NULL, from,
                          time_subtract(times.stolen, host->cpu.stolen));
    }
    host->cpu = times;
    host->read_at[FILE_STAT] = round->until;
    return time_add(used, waited);
}

bool host_counters_read_load(struct host_counters *host, struct context_round *round)
{
    uint64_t most = read_cpu_times(host, round);
    for (enum host_file file = FILE_CPU_PRESSURE; file <= FILE_IO_PRESSURE; file++) {
        const uint64_t stalled = read_counts(host, file, round);
        most = MAX(most, stalled);
    }
    return most <= (round->until - round->from) / QUIET_SHARE;
}

static void read_memory(struct host_counters *host, struct context_round *round)
{
    const char *text = read_start(host, FILE_MEMINFO);
    uint64_t values[MAX_FILE_KEYS];
    if (!text || parse_keys(text, files[FILE_MEMINFO].keys, values) != (1U << 0 | 1U << 1))
        return;
    const uint64_t total = values[0], available = values[1];
    context_round_add(round, CONTEXT_MEMORY_USED, NULL, round->from,
                      time_subtract(total, available));
    context_round_add(round, CONTEXT_MEMORY_LIMIT, NULL, round->from, total);
}

/* A disk that is new has counted from zero. NULL without memory. */
static struct disk *find_disk(struct host_counters *host, const struct disk_line *line)
{
    uint32_t index = map_get(&host->disk_by_device, line->device, 0);
    if (index == MAP_MISSING) {
        index = (uint32_t)host->disks.count;
        if (!ARRAY_RESERVE(&host->disks, 1) ||
            !map_put(&host->disk_by_device, line->device, 0, index))
            return NULL;
        host->disks.items[host->disks.count++] = (struct disk){0};
    }
    struct disk *disk = &host->disks.items[index];
    if (strcmp(disk->last.name, line->name) != 0 || line->requests < disk->last.requests) {
        char path[DISK_NAME_SIZE + 32];
        snprintf(path, sizeof path, "/sys/class/block/%s/partition", line->name);
        *disk = (struct disk){.is_partition = access(path, F_OK) == 0};
    }
    return disk;
}

/* The kernel prints these times in 32 bits. */
static uint64_t disk_time_rise(uint64_t before, uint64_t now)
{
    return now >= before ? now - before : time_subtract(now + DISK_TIME_WRAPS, before);
}

static void read_disks(struct host_counters *host, struct context_round *round)
{
    const char *text = read_whole(host, FILE_DISKSTATS);
    if (!text)
        return;
    const uint64_t from = host->read_at[FILE_DISKSTATS];
    uint64_t busiest = 0;
    for (struct disk_line line; parse_disk(&text, &line);) {
        struct disk *disk = find_disk(host, &line);
        round->is_partial |= !disk;
        if (!disk)
            continue;
        if (from && !disk->is_partition) {
            const uint64_t busy = disk_time_rise(disk->last.busy, line.busy);
            busiest = MAX(busiest, busy);
            context_round_add(round, CONTEXT_DISK_BUSY, line.name, from, busy);
            context_round_add(round, CONTEXT_DISK_REQUESTS, line.name, from,
                              line.requests - disk->last.requests);
            context_round_add(round, CONTEXT_DISK_WAIT, line.name, from,
                              disk_time_rise(disk->last.wait, line.wait));
        }
        disk->last = line;
    }
    context_round_add(round, CONTEXT_DISK_BUSY, NULL, from, busiest);
    host->read_at[FILE_DISKSTATS] = round->until;
}

void host_counters_read_rest(struct host_counters *host, struct context_round *round)
{
    read_counts(host, FILE_VMSTAT, round);
    read_memory(host, round);
    read_disks(host, round);
}
