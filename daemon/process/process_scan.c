#include "daemon/process/process_scan.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <xxhash.h>

#include "lib/base/clock.h"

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
        /* A record says more of the file than is listed here. */
        struct comparison comparison = {.line = &line};
        address_space_find(process->space, line.start, TIME_NEVER - 1, TIME_NEVER, compare_mapping,
                           &comparison);
        if (comparison.is_known)
            continue;
        CLEANUP(module_drop_pointer)
        struct module *module = process_table_map(table, process, &line, time, 0);
        if (!process->executable && module && module->file.kind == MODULE_FILE &&
            strcmp(line.path, executable) == 0)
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
    if (is_new)
        process->version.seen = process->changed;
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

void process_scan_cgroup(struct process_table *table, struct process *process, uint64_t now)
{
    if (now < process->cgroup_expires || !is_alive(&process->version))
        return;
    /* Most moves come early in a process's life. */
    process->cgroup_expires = now + MIN(time_subtract(now, process->version.from), CGROUP_MAX_AGE);
    CLEANUP(free_pointer) char *path = NULL;
    const int is_old = procfs_read_cgroup(process->version.id, &path);
    if (is_old < 0)
        return;
    const size_t count = process->stays.count;
    struct cgroup_stay *last = count > 0 ? &process->stays.items[count - 1] : NULL;
    if (last && is_old && !process->is_in_old_hierarchy && strcmp(last->path, "/") == 0) {
        free(last->path);
        last->path = TAKE_POINTER(path);
        table->listener.process_changed(table->listener.context, process, count - 1);
    } else {
        if (last && strcmp(last->path, path) != 0) /* nothing says when it moved */
            process_table_see_cgroup(table, process, "", last->last_seen + 1);
        process_table_see_cgroup(table, process, path, now);
    }
    process->is_in_old_hierarchy = is_old;
}

/* Only the kernel's caches are asked, so that a file system that hangs cannot hold this up. */
static bool read_ctime(int32_t pid, const struct maps_line *line, struct timespec *ctime)
{
    CLEANUP(close_descriptor)
    int root = open(pid > 0 ? procfs_path(pid, "root").text : "/", O_PATH | O_CLOEXEC);
    struct open_how how = {.flags = O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | RESOLVE_CACHED};
    CLEANUP(close_descriptor)
    int file = root < 0 ? -1 : (int)syscall(SYS_openat2, root, line->path, &how, sizeof how);
    struct statx status;
    if (file < 0 ||
        statx(file, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_CTIME, &status) < 0 ||
        status.stx_ino != line->identity.inode)
        return false;
    *ctime = (struct timespec){(time_t)status.stx_ctime.tv_sec, (long)status.stx_ctime.tv_nsec};
    return true;
}

uint64_t process_scan_file_version(struct process_table *table, const struct process *process,
                                   const struct maps_line *line, uint64_t time)
{
    if (line->identity.inode == 0)
        return 0;
    const uint64_t key = XXH3_64bits_withSeed(line->path, strlen(line->path), line->identity.inode);
    const uint32_t index = map_get(&table->ctime_by_file, key, (uint32_t)line->identity.device);
    struct timespec ctime = {0};
    if (index != MAP_MISSING) {
        ctime = table->ctimes.items[index];
    } else {
        if (!read_ctime(process->version.id, line, &ctime) &&
            !read_ctime(process_table_user(table, process, NULL).ancestor, line, &ctime))
            read_ctime(0, line, &ctime);
        if (ARRAY_PUSH(&table->ctimes, ctime))
            map_put(&table->ctime_by_file, key, (uint32_t)line->identity.device,
                    (uint32_t)table->ctimes.count - 1);
    }
    const uint64_t changed = clock_nanoseconds(ctime);
    const uint64_t mapped = time + (clock_read(CLOCK_REALTIME) - clock_now());
    return changed != 0 && changed <= mapped ? changed : table->round;
}
