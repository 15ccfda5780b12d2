#include "daemon/process/process_scan.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>

#include "lib/base/clock.h"

#define CGROUP_MAX_AGE (10 * SECOND)

enum {
    MAX_ANCESTORS = 16
};

DEFINE_CLEANUP(FILE *, fclose)

static bool is_alive(const struct version *version)
{
    return version && version->until == TIME_NEVER;
}

/* Whether the table now has the thread. */
static bool read_thread(struct process_table *table, int32_t tid, int32_t pid, uint64_t time)
{
    char comm[COMM_SIZE];
    if (procfs_read_comm(tid, comm) < 0)
        return false;
    const struct thread *old = process_table_thread(table, tid);
    if (old && is_alive(&old->version) && old->pid == pid &&
        strncmp(old->comm, comm, COMM_SIZE) == 0)
        return true;
    /* A zombie is still listed after its exit. */
    if (old && !is_alive(&old->version) && strncmp(old->comm, comm, COMM_SIZE) == 0)
        return false;
    struct thread *thread =
        process_table_begin_thread(table, tid, pid, comm, old ? time : 0, LIFE_UNKNOWN);
    if (thread)
        thread->version.seen = clock_now();
    return thread != NULL;
}

static int32_t read_threads(struct process_table *table, int32_t pid, uint64_t time)
{
    id_list tids = {0};
    int32_t count = 0;
    procfs_list_ids(procfs_path(pid, "task").text, &tids);
    ARRAY_FOR_EACH(tid, &tids)
        count += read_thread(table, *tid, pid, time);
    ARRAY_FREE(&tids);
    return count;
}

/* Whether the path is the module's, with or without the mark of a deleted file. */
static bool is_path_of(const struct module *module, const char *path)
{
    const size_t length = strlen(module->file.path);
    return strncmp(module->file.path, path, length) == 0 &&
           (path[length] == '\0' || path[length] == ' ');
}

struct comparison {
    const struct maps_line *line;
    bool is_known;
};

static void compare_mapping(void *context, const struct mapping *mapping)
{
    struct comparison *comparison = context;
    const struct maps_line *line = comparison->line;
    comparison->is_known = mapping->start - mapping->offset == line->start - line->offset &&
                           is_path_of(mapping->module, line->path);
}

static void read_mappings(struct process_table *table, struct process *process,
                          const char *executable, uint64_t time)
{
    CLEANUP(fclose_pointer) FILE *maps = fopen(procfs_path(process->version.id, "maps").text, "re");
    CLEANUP(free_pointer) char *text = NULL;
    for (size_t capacity = 0; maps && getline(&text, &capacity, maps) > 0;) {
        struct maps_line line;
        if (!procfs_parse_code_mapping(text, &line))
            continue;
        /* A record's build id is worth more than the inode that is listed here. */
        struct comparison comparison = {.line = &line};
        address_space_find(process->space, line.start, TIME_NEVER - 1, TIME_NEVER, compare_mapping,
                           &comparison);
        if (comparison.is_known)
            continue;
        line.is_program = strcmp(line.path, executable) == 0;
        CLEANUP(module_drop_pointer)
        struct module *module = process_table_map(table, process, &line, time, 0);
        if (line.is_program && !process->executable && module && module->file.kind == MODULE_FILE)
            process->executable = module_hold(module);
    }
}

static void read_process(struct process_table *table, const struct task_status *status,
                         uint64_t time)
{
    char executable[PATH_MAX];
    const ssize_t length =
        readlink(procfs_path(status->pid, "exe").text, executable, sizeof executable - 1);
    executable[MAX(length, 0)] = '\0';

    struct process *process = process_table_process(table, status->pid);
    const int32_t threads = read_threads(table, status->pid, time);
    if (threads == 0)
        return;
    if (!process)
        time = 0;
    const bool is_new =
        !process || !is_alive(&process->version) ||
        (length > 0 && process->executable && !is_path_of(process->executable, executable));
    if (is_new &&
        !(process = process_table_begin_process(table, status->pid, status->parent, time)))
        return;
    process->threads = threads;
    read_mappings(table, process, executable, MAX(time, process->version.from));
    process->changed = clock_now();
    if (is_new) {
        process->version.seen = process->changed;
        procfs_read_cgroup(status->pid, &process->cgroup);
    }
}

void process_scan_read(struct process_table *table, int32_t pid, uint64_t time)
{
    struct task_status status;
    if (pid > 0 && procfs_read_status(pid, &status) == 0 && status.pid == pid)
        read_process(table, &status, time);
}

void process_scan_read_thread(struct process_table *table, int32_t tid)
{
    struct task_status status;
    if (procfs_read_status(tid, &status) < 0)
        return;
    struct process *process = process_table_process(table, status.pid);
    if (!process)
        read_process(table, &status, 0);
    else
        process->threads += read_thread(table, tid, status.pid, 0);
}

static bool is_gone(const struct version *version)
{
    return is_alive(version) && kill(version->id, 0) < 0 && errno == ESRCH;
}

void process_scan_sweep(struct process_table *table)
{
    /* An exit that is merely still on its way is only made a little late by this. */
    const uint64_t now = clock_now();
    ARRAY_FOR_EACH(newest, &table->threads.newest)
        if (is_gone(*newest))
            process_table_end_thread(table, (struct thread *)*newest, now, LIFE_UNKNOWN);
    ARRAY_FOR_EACH(newest, &table->processes.newest)
        if (is_gone(*newest))
            process_table_end_process(table, (struct process *)*newest, now);
}

/* NULL if it cannot be read, or the process has ended. An exec does not end it. */
static char *read_cgroup(const struct process_table *table, const struct process *process)
{
    const struct process *newest = process_table_process(table, process->version.id);
    char *path = NULL;
    if (is_alive(&newest->version) && newest->forked == process->forked)
        procfs_read_cgroup(process->version.id, &path);
    return path;
}

static char *guess_cgroup(const struct process_table *table, const struct process *process,
                          uint64_t now)
{
    const struct process *origin = process;
    for (int i = 0; i < MAX_ANCESTORS && origin->forked && !origin->cgroup_expires; i++) {
        const struct process *parent = process_table_parent(table, origin);
        if (!parent)
            break;
        origin = parent;
        char *path = origin->cgroup_expires <= now ? read_cgroup(table, origin) : NULL;
        if (path)
            return path;
    }
    return origin->cgroup ? strdup(origin->cgroup) : NULL;
}

char *process_scan_new_cgroup(struct process_table *table, struct process *process, uint64_t now)
{
    if (now < process->cgroup_expires)
        return NULL;
    char *path = read_cgroup(table, process);
    if (!path && process->cgroup_expires == 0) {
        path = guess_cgroup(table, process, now);
        /* What a service manager starts, it moves first. */
        if (path && process->began_by_exec && strcmp(basename(path), "init.scope") == 0)
            *path = '\0';
    }
    /* Most moves come early in a process's life. */
    process->cgroup_expires = now + MIN(time_subtract(now, process->version.from), CGROUP_MAX_AGE);
    if (path && process->cgroup && strcmp(path, process->cgroup) == 0)
        free(TAKE_POINTER(path));
    return path;
}
