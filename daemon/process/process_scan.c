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

#include "daemon/process/cgroup_table.h"
#include "daemon/python/finder.h"
#include "daemon/symbols/kernel_symbols.h"
#include "daemon/symbols/procfs.h"
#include "lib/base/clock.h"
#include "lib/elf/kallsyms.h"
#include "lib/process/script.h"

#define SWEEP_EVERY MINUTE
#define ARGUMENTS_SIZE 700 /* as much as an exec's sample has */
#define MIN_REST SECOND
#define REST_FOR_EACH_SCAN 50 /* times as long as it took */

struct process_scan {
    struct process_host host;
    struct process_table *table;
    struct python_finder *python;
    int32_t hasty_process;
    int32_t scope_pid;
    char *scope_cgroup;
    bool wants_scripts;
    bool wants_arguments;
    bool wants_old_cgroups; /* which only lead to a process's context, and only on cgroup v1 */

    id_list unread;
    uint64_t
        changed_at; /* to which those are dated if they differ from the table; 0 at the start */
    uint64_t began;
    uint64_t rests_until;
    uint64_t lost_at; /* the earliest loss that has not been made up for, or 0 */
    uint64_t next_sweep;

    struct cgroup_table cgroups;
    uint64_t round; /* of the table, in which these files were mapped: */
    struct map ctime_by_file;
    ARRAY(struct timespec) ctimes; /* zero where a file was out of reach */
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
    const struct mapped_code *line;
    bool is_known;
};

static void compare_mapping(void *context, const struct mapping *mapping)
{
    struct comparison *comparison = context;
    const struct mapped_code *line = comparison->line;
    comparison->is_known = mapping->start - mapping->offset == line->start - line->offset &&
                           is_path_of(mapping->module, line->path);
}

static void add_mapping(struct process_table *table, struct process *process,
                        const struct mapped_code *line, const char *executable, uint64_t time)
{
    /* A record says more of the file than is listed here. */
    struct comparison comparison = {.line = line};
    address_space_find(process->space, line->start, TIME_NEVER - 1, TIME_NEVER, compare_mapping,
                       &comparison);
    if (comparison.is_known)
        return;
    CLEANUP(module_drop_pointer)
    struct module *module = process_table_map(table, process, line, time, 0);
    if (!process->executable && module && module->file.kind == MODULE_FILE &&
        strcmp(line->path, executable) == 0)
        process->executable = module_hold(module);
}

/*
 * Anonymous code in a hole of the executable is its text, moved. Its offset follows from the code
 * beside it, or from data on both sides if they agree.
 */
static void restore_moved_text(struct mapped_code *hole, const struct mapped_code *before,
                               bool follows_code, const struct mapped_code *after,
                               bool precedes_code)
{
    const uint64_t by_before = before->offset + before->size, by_after = after->offset - hole->size;
    if (before->start + before->size != hole->start || hole->start + hole->size != after->start ||
        !(follows_code || precedes_code || by_before == by_after))
        return;
    hole->offset = follows_code ? by_before : by_after;
    hole->identity = after->identity;
    hole->path = after->path;
}

static void read_mappings(struct process_table *table, struct process *process, int32_t tid,
                          const char *executable, uint64_t time)
{
    CLEANUP(fclose_pointer) FILE *maps = fopen(procfs_path(tid, "maps").text, "re");
    CLEANUP(free_pointer) char *text = NULL;
    struct mapped_code own = {0}, hole = {0}; /* the executable's last, and what may follow it */
    bool is_own_code = false;
    for (size_t capacity = 0; maps && getline(&text, &capacity, maps) > 0;) {
        struct mapped_code line;
        bool is_code;
        if (!procfs_parse_mapping(text, &line, &is_code))
            continue;
        const bool is_own = *executable && strcmp(line.path, executable) == 0;
        if (hole.size > 0 && is_own)
            restore_moved_text(&hole, &own, is_own_code, &line, is_code);
        if (hole.size > 0)
            add_mapping(table, process, &hole, executable, time);
        hole.size = 0;
        if (is_code && line.start == own.start + own.size && module_is_anonymous(&line))
            hole = (struct mapped_code){line.start, line.size, .path = ""};
        else if (is_code)
            add_mapping(table, process, &line, executable, time);
        if (is_own) {
            own = line;
            is_own_code = is_code;
        }
    }
}

static void read_process(struct process_table *table, const struct task_status *status,
                         uint64_t time)
{
    char executable[PATH_MAX];
    const int32_t tid = procfs_living_thread(status->pid);
    const ssize_t length =
        readlink(procfs_path(tid, "exe").text, executable, sizeof executable - 1);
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
    read_mappings(table, process, tid, executable, MAX(time, process->version.from));
    process->changed = clock_now();
    if (is_new)
        process->version.seen = process->changed;
}

/* What is new to the table has always been so; what differs changed at `time`. */
static void read_pid(struct process_table *table, int32_t pid, uint64_t time)
{
    struct task_status status;
    if (pid > 0 && procfs_read_status(pid, &status) == 0 && status.pid == pid)
        read_process(table, &status, time);
}

static void read_unknown_process(void *context, int32_t pid)
{
    const struct process_scan *scan = context;
    read_pid(scan->table, pid, 0);
}

static void read_unknown_thread(void *context, int32_t tid)
{
    struct process_table *table = ((struct process_scan *)context)->table;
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
    return version->id > 0 && is_alive(version) && kill(version->id, 0) < 0 && errno == ESRCH;
}

/* An exit that is merely still on its way is only made a little late by this. */
void process_scan_sweep(struct process_scan *scan)
{
    struct process_table *table = scan->table;
    const uint64_t now = clock_now();
    if (now < scan->next_sweep)
        return;
    scan->next_sweep = now + SWEEP_EVERY;
    cgroup_table_prune(&scan->cgroups);
    ARRAY_FOR_EACH(newest, &process_table_threads(table)->newest)
        if (is_gone(*newest))
            process_table_end_thread(table, (struct thread *)*newest, now, LIFE_UNKNOWN);
    ARRAY_FOR_EACH(newest, &process_table_processes(table)->newest)
        if (is_gone(*newest))
            process_table_end_process(table, (struct process *)*newest, now);
}

/* Reads the cgroup of a living process, unless its samples have shown that lately. */
static void read_cgroup(struct process_table *table, struct process *process)
{
    const uint64_t now = clock_now();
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
        process_table_correct_cgroup(table, process, TAKE_POINTER(path));
    } else {
        if (last && strcmp(last->path, path) != 0) /* nothing says when it moved */
            process_table_see_cgroup(table, process, "", last->last_seen + 1);
        process_table_see_cgroup(table, process, path, now);
    }
    process->is_in_old_hierarchy = is_old;
}

static void read_old_cgroups(struct process_scan *scan, struct process *process)
{
    const uint64_t now = clock_now();
    if (!scan->wants_old_cgroups || now < process->old_cgroups_expire)
        return;
    process->old_cgroups_expire =
        now + MIN(time_subtract(now, process->version.from), CGROUP_MAX_AGE);
    CLEANUP(free_pointer) char *paths = NULL;
    const int result = procfs_read_old_cgroups(process->version.id, &paths);
    scan->wants_old_cgroups = result != -ENODATA;
    /* A process that is exiting is shown in the root. */
    if (result == 0 && strlen(paths) > strlen("/\n/"))
        process_table_see_old_cgroups(scan->table, process, paths, now);
}

/* The process may have run another program since the table last heard of it. */
static bool still_runs(const struct process *process)
{
    char executable[PATH_MAX];
    const ssize_t length =
        readlink(procfs_path(process->version.id, "exe").text, executable, sizeof executable - 1);
    executable[MAX(length, 0)] = '\0';
    return is_path_of(process->executable, executable);
}

/* This reads the process's memory, so it is only for those in the scope. */
static void read_script(const struct process_scan *scan, struct process *process)
{
    if (!scan->wants_scripts || process->knows_script || !process->executable)
        return;
    process->knows_script = true;
    const bool is_interpreter = script_is_interpreter(process->executable->file.path);
    if (!is_interpreter && !scan->wants_arguments)
        return;
    uint8_t data[ARGUMENTS_SIZE];
    CLEANUP(close_descriptor)
    int file = open(procfs_path(process->version.id, "cmdline").text, O_RDONLY | O_CLOEXEC);
    const ssize_t size = file < 0 ? -1 : read(file, data, sizeof data);
    if (size <= 0 || !still_runs(process))
        return;
    const struct bytes arguments = {data, (size_t)size};
    if (is_interpreter)
        process_table_set_detail(scan->table, process, &process->script, script_find(arguments));
    if (!scan->wants_arguments)
        return;
    char text[ARGUMENTS_SIZE + 1];
    arguments_join(arguments, text, sizeof text);
    process_table_set_detail(scan->table, process, &process->arguments, text);
}

static void read_details(void *context, struct process *process)
{
    struct process_scan *scan = context;
    if (!is_alive(&process->version))
        return;
    read_cgroup(scan->table, process);
    read_old_cgroups(scan, process);
    read_script(scan, process);
}

/* Only the kernel's caches are asked, so that a file system that hangs cannot hold this up. */
static bool read_ctime(int32_t pid, const struct mapped_code *line, struct timespec *ctime)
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

/* It is the file's ctime or, where that proves nothing, the round. */
static uint64_t file_version(void *context, const struct process *process,
                             const struct mapped_code *line, uint64_t time)
{
    struct process_scan *scan = context;
    const struct process_table *table = scan->table;
    const uint64_t round = process_table_round(table);
    if (line->identity.inode == 0)
        return 0;
    if (scan->round != round) {
        scan->round = round;
        map_free(&scan->ctime_by_file);
        ARRAY_FREE(&scan->ctimes);
    }
    const uint64_t key = XXH3_64bits_withSeed(line->path, strlen(line->path), line->identity.inode);
    const uint32_t index = map_get(&scan->ctime_by_file, key, (uint32_t)line->identity.device);
    struct timespec ctime = {0};
    if (index != MAP_MISSING) {
        ctime = scan->ctimes.items[index];
    } else {
        if (!read_ctime(process->version.id, line, &ctime) &&
            !read_ctime(process_table_user(table, process, NULL).ancestor, line, &ctime))
            read_ctime(0, line, &ctime);
        if (ARRAY_PUSH(&scan->ctimes, ctime))
            map_put(&scan->ctime_by_file, key, (uint32_t)line->identity.device,
                    (uint32_t)scan->ctimes.count - 1);
    }
    const uint64_t changed = clock_nanoseconds(ctime);
    const uint64_t mapped = time + (clock_read(CLOCK_REALTIME) - clock_now());
    return changed != 0 && changed <= mapped ? changed : round;
}

static void add_cgroup(void *context, uint64_t id, const char *path)
{
    cgroup_table_add(&((struct process_scan *)context)->cgroups, id, path);
}

static const char *cgroup_path(void *context, uint64_t id)
{
    return cgroup_table_path(&((struct process_scan *)context)->cgroups, id);
}

static void see_mapping(void *context, int32_t pid, const struct mapped_code *code)
{
    struct process_scan *scan = context;
    python_finder_see(scan->python, pid, code);
    if (runtime_file_needs_haste(code->path))
        scan->hasty_process = pid;
}

int32_t process_scan_take_hasty(struct process_scan *scan)
{
    const int32_t pid = scan->hasty_process;
    scan->hasty_process = 0;
    return pid;
}

struct process_scan *process_scan_new(int32_t scope_pid, const char *scope_cgroup,
                                      struct python_finder *python)
{
    struct process_scan *scan = malloc(sizeof *scan);
    if (!scan)
        return NULL;
    *scan = (struct process_scan){.host = {read_unknown_process, read_unknown_thread, read_details,
                                           file_version, add_cgroup, cgroup_path,
                                           kernel_symbols_build_id, see_mapping, scan, false},
                                  .python = python,
                                  .scope_pid = scope_pid,
                                  .next_sweep = clock_now() + SWEEP_EVERY};
    if (scope_cgroup && !(scan->scope_cgroup = strdup(scope_cgroup)))
        free(TAKE_POINTER(scan));
    return scan;
}

void process_scan_free(struct process_scan *scan)
{
    if (!scan)
        return;
    ARRAY_FREE(&scan->unread);
    ARRAY_FREE(&scan->ctimes);
    map_free(&scan->ctime_by_file);
    cgroup_table_release(&scan->cgroups);
    free(scan->scope_cgroup);
    free(scan);
}

const struct process_host *process_scan_host(const struct process_scan *scan)
{
    return &scan->host;
}

void process_scan_attach(struct process_scan *scan, struct process_table *table,
                         const struct stream *stream, bool wants_arguments)
{
    scan->table = table;
    scan->wants_arguments = wants_arguments;
    process_table_apply(
        table, &(struct process_record){.type = PROCESS_MMAP,
                                        .text = KERNEL_PATH,
                                        .mmap = {.start = kernel_symbols_text_start(),
                                                 .identity.build_id = kernel_symbols_build_id(NULL),
                                                 .in_kernel = true}});
    uint64_t parts = 0;
    uint32_t flags = 0;
    ARRAY_FOR_EACH(event, &stream->events) {
        parts |= event->sample_type;
        flags |= event->flags;
    }
    /* Those are the recorders that read processes' memory anyway. */
    scan->wants_scripts = wants_arguments || flags & (EVENT_IS_OF_PROCESSES | EVENT_IS_UNWOUND);
    scan->wants_old_cgroups = flags & (EVENT_IS_CONTEXT | EVENT_IS_OF_PROCESSES | EVENT_IS_UNWOUND);
    scan->host.describes_ancestors = flags & EVENT_IS_OF_PROCESSES;
    if (parts & PERF_SAMPLE_CGROUP)
        cgroup_table_scan(&scan->cgroups);
}

static void list_scope(struct process_scan *scan, uint64_t changed_at)
{
    if (scan->scope_cgroup)
        procfs_list_cgroup(scan->scope_cgroup, &scan->unread);
    else if (scan->scope_pid <= 0)
        procfs_list_ids("/proc", &scan->unread);
    else if (changed_at == 0)
        (void)ARRAY_PUSH(&scan->unread, scan->scope_pid);
    else
        ARRAY_FOR_EACH(process, &process_table_processes(scan->table)->newest)
            (void)ARRAY_PUSH(&scan->unread, (*process)->id);
    scan->changed_at = changed_at;
    scan->began = clock_now();
}

void process_scan_start(struct process_scan *scan)
{
    list_scope(scan, 0);
}

bool process_scan_make_up(struct process_scan *scan, uint64_t lost_at)
{
    if (scan->lost_at == 0)
        scan->lost_at = lost_at;
    if (scan->lost_at != 0 && clock_now() >= scan->rests_until) {
        list_scope(scan, scan->lost_at);
        scan->lost_at = 0;
    }
    return scan->unread.count > 0;
}

bool process_scan_step(struct process_scan *scan)
{
    if (scan->unread.count == 0)
        return false;
    const int32_t pid = scan->unread.items[--scan->unread.count];
    read_pid(scan->table, pid, scan->changed_at);
    /* Its children take its script for their parent's name, and its cgroups for their own. */
    struct process *process = process_table_process(scan->table, pid);
    if (process && is_alive(&process->version) &&
        (scan->scope_pid <= 0 || pid == scan->scope_pid)) {
        read_script(scan, process);
        read_old_cgroups(scan, process);
    }
    if (scan->unread.count == 0) {
        ARRAY_FREE(&scan->unread);
        const uint64_t now = clock_now();
        if (scan->changed_at != 0)
            scan->rests_until = now + MAX((now - scan->began) * REST_FOR_EACH_SCAN, MIN_REST);
    }
    return true;
}
