#include "tests/unit/scratch.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

static char directory[] = "/tmp/perftape-unit-XXXXXX";
static text_list paths;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

static void remove_directory(void)
{
    nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    text_list_release(&paths);
}

const char *scratch_path(const char *name)
{
    if (paths.count == 0 && (!mkdtemp(directory) || atexit(remove_directory) != 0))
        abort();
    if (!text_list_add(&paths, "%s/%s", directory, name))
        abort();
    return paths.items[paths.count - 1];
}

const char *scratch_write(const char *name, const char *contents)
{
    const char *path = scratch_path(name);
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        char folder[256];
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0700);
    }
    FILE *file = fopen(path, "we");
    if (!file || fputs(contents, file) < 0 || fclose(file) != 0)
        abort();
    return path;
}

const struct event_roots *scratch_event_roots(void)
{
    static const char *const files[][2] = {
        {"pmus/cpu/type", "4\n"},
        {"pmus/cpu/format/event", "config:0-7,32-35\n"},
        {"pmus/cpu/format/umask", "config:8-15\n"},
        {"pmus/cpu/format/edge", "config:18\n"},
        {"pmus/cpu/format/ldlat", "config1:0-15\n"},
        {"pmus/cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3\n"},
        {"pmus/cpu/events/mem-loads.scale", "1\n"},
        {"pmus/cpu/events/asks", "event=1,umask=?\n"},
        {"pmus/uncore/type", "17\n"},
        {"pmus/uncore/cpumask", "0,8\n"},
        {"tracing/events/enable", "0\n"},
        {"tracing/events/sched/enable", "0\n"},
        {"tracing/events/sched/sched_switch/id", "301\n"},
        {"tracing/events/sched/sched_switch/format",
         "name: sched_switch\nID: 301\nformat:\n\tfield:char prev_comm[16];\toffset:8;\n"
         "\tfield:pid_t prev_pid;\toffset:24;\n"},
        {"tracing/events/sched/sched_wakeup/id", "302\n"},
        {"tracing/events/sched/sched_wakeup/format",
         "name: sched_wakeup\nID: 302\nformat:\n\tfield:__data_loc char[] comm;\toffset:8;\n"},
        {"tracing/events/oom/victim/id", "7\n"},
        {"tracing/events/oom/victim/format", "name: victim\nID: 7\nformat:\n"},
    };
    static struct event_roots sources;
    if (!sources.pmus) {
        for (size_t i = 0; i < COUNT_OF(files); i++)
            scratch_write(files[i][0], files[i][1]);
        sources = (struct event_roots){scratch_path("pmus"), scratch_path("tracing")};
    }
    return &sources;
}
