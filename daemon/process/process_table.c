#include "daemon/process/process_table.h"

#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "daemon/process/process_scan.h"
#include "lib/base/clock.h"

enum {
    MAX_ANCESTORS = 16
};

static void destroy_thread(struct version *version)
{
    free(version);
}

static void destroy_process(struct version *version)
{
    struct process *process = (struct process *)version;
    module_drop(process->executable);
    module_drop(process->generated);
    address_space_drop(process->space);
    ARRAY_FOR_EACH(stay, &process->stays)
        free(stay->path);
    ARRAY_FREE(&process->stays);
    free(process);
}

/* What /proc showed after a change says nothing of the time before it, so that version is void. */
static uint64_t end_by_change(const struct version *old, uint64_t time)
{
    return old->seen > time ? old->from : time;
}

void process_table_end_thread(struct process_table *table, struct thread *thread, uint64_t time,
                              enum life_change cause)
{
    if (thread->version.until != TIME_NEVER)
        return;
    thread->version.until = MAX(time, thread->version.from);
    thread->ended_by = (uint8_t)cause;
    table->listener.thread_ended(table->listener.context, thread);
}

void process_table_end_process(struct process_table *table, struct process *process, uint64_t time)
{
    if (process->version.until != TIME_NEVER)
        return;
    process->version.until = MAX(time, process->version.from);
    table->listener.process_changed(table->listener.context, process,
                                    MAX(process->stays.count, 1U) - 1);
}

struct thread *process_table_begin_thread(struct process_table *table, int32_t tid, int32_t pid,
                                          const char *comm, uint64_t time, enum life_change cause)
{
    struct thread *old = process_table_thread(table, tid);
    if (old) {
        process_table_end_thread(table, old, end_by_change(&old->version, time),
                                 cause == LIFE_FORK ? LIFE_EXIT : cause);
        time = MAX(time, old->version.until);
    }
    struct thread *thread = malloc(sizeof *thread);
    if (!thread)
        return NULL;
    *thread = (struct thread){.version = {.id = tid, .from = time, .until = TIME_NEVER},
                              .pid = pid,
                              .began_by = (uint8_t)cause};
    memcpy(thread->comm, comm, strnlen(comm, COMM_SIZE - 1));
    if (history_add(&table->threads, &thread->version))
        return thread;
    free(thread);
    return NULL;
}

struct process *process_table_begin_process(struct process_table *table, int32_t pid,
                                            int32_t parent, uint64_t time)
{
    struct process *old = process_table_process(table, pid);
    if (old) {
        process_table_end_process(table, old, end_by_change(&old->version, time));
        time = MAX(time, old->version.until);
        old->replaced = MIN(old->replaced, time);
    }
    if (time > 0)
        table->listener.pid_replaced(table->listener.context, pid, time);
    struct process *process = malloc(sizeof *process);
    if (!process)
        return NULL;
    *process = (struct process){.version = {.id = pid, .from = time, .until = TIME_NEVER},
                                .parent = parent,
                                .threads = 1,
                                .replaced = TIME_NEVER,
                                .changed = time,
                                .stays_from = time};
    if (history_add(&table->processes, &process->version))
        return process;
    free(process);
    return NULL;
}

struct module *process_table_map(struct process_table *table, struct process *process,
                                 const struct maps_line *line, uint64_t time, uint64_t instance)
{
    struct module *module = module_get_mapped(&table->modules, line, instance);
    if (module && module->file.first_mapped == 0)
        module->file.first_mapped = time ? time : clock_now();
    const bool is_anonymous = module && module->file.kind == MODULE_ANONYMOUS;
    address_space_map(&process->space, &(struct mapping){line->start, line->size,
                                                         is_anonymous ? line->start : line->offset,
                                                         time, TIME_NEVER, module});
    process->changed = MAX(process->changed, time);
    return module;
}

/* A process that came into the scope after the start is first heard of through a record. */
static struct process *find_or_read(struct process_table *table, int32_t pid)
{
    if (!process_table_process(table, pid))
        process_scan_read(table, pid, 0);
    return process_table_process(table, pid);
}

static void apply_fork(struct process_table *table, const struct process_record *record)
{
    struct process *parent = find_or_read(table, record->task.parent_pid);
    const struct thread *creator = process_table_thread(table, record->task.parent_tid);
    const struct thread *known = process_table_thread(table, record->tid);
    const bool was_counted = known && known->version.seen > record->time;
    process_table_begin_thread(table, record->tid, record->pid, creator ? creator->comm : "",
                               record->time, LIFE_FORK);
    if (record->pid != record->tid) {
        if (parent && !was_counted)
            parent->threads++;
        return;
    }
    struct process *child =
        process_table_begin_process(table, record->pid, record->task.parent_pid, record->time);
    if (!child)
        return;
    child->forked = record->time;
    if (parent) {
        child->executable = module_hold(parent->executable);
        child->space = address_space_share(parent->space);
    }
}

static void apply_exit(struct process_table *table, const struct process_record *record)
{
    struct thread *thread = process_table_thread(table, record->tid);
    struct process *process = process_table_process(table, record->pid);
    if (!thread || thread->version.until != TIME_NEVER)
        return;
    process_table_end_thread(table, thread, record->time, LIFE_EXIT);
    if (process && --process->threads <= 0)
        process_table_end_process(table, process, record->time);
}

static void apply_comm(struct process_table *table, const struct process_record *record,
                       const char *comm)
{
    const struct thread *thread = process_table_thread(table, record->tid);
    if (!record->comm.is_exec) {
        if (!thread || strcmp(thread->comm, comm) != 0)
            process_table_begin_thread(table, record->tid, record->pid, comm, record->time,
                                       LIFE_RENAME);
        return;
    }
    process_table_begin_thread(table, record->tid, record->pid, comm, record->time, LIFE_EXEC);
    const struct process *old = process_table_process(table, record->pid);
    struct process *process =
        process_table_begin_process(table, record->pid, old ? old->parent : 0, record->time);
    if (!process)
        return;
    process->began_by_exec = true;
    process->forked = old ? old->forked : 0;
}

static void apply_mmap(struct process_table *table, const struct process_record *record,
                       const char *path)
{
    struct process *process = find_or_read(table, record->pid);
    if (!process && !(process = process_table_begin_process(table, record->pid, 0, 0)))
        return;
    const struct maps_line line = {
        .start = record->mmap.start,
        .size = record->mmap.size,
        .offset = record->mmap.offset,
        .identity = {.device = makedev(record->mmap.major, record->mmap.minor),
                     .inode = record->mmap.inode,
                     .generation = record->mmap.inode_generation},
        .path = path,
        .is_shared = record->mmap.flags & MAP_SHARED};
    const uint64_t instance = process_scan_file_version(table, process, &line, record->time);
    const bool is_executable = process->began_by_exec && !process->executable; /* it comes first */
    CLEANUP(module_drop_pointer)
    struct module *module = process_table_map(table, process, &line, record->time, instance);
    if (is_executable && module && module->file.kind == MODULE_FILE) {
        process->executable = module_hold(module);
        table->listener.process_changed(table->listener.context, process, 0);
    }
}

static void apply_ksymbol(struct process_table *table, const struct process_record *record,
                          const char *name)
{
    const struct found_symbol symbol = {.size = record->ksymbol.size, .name = name, .owner = ""};
    const bool is_bpf = record->ksymbol.kind == PERF_RECORD_KSYMBOL_TYPE_BPF;
    CLEANUP(module_drop_pointer) struct module *module = NULL;
    if (!record->ksymbol.is_removed && symbol.size > 0)
        module = module_get(&table->modules, is_bpf ? MODULE_BPF : MODULE_KERNEL_MODULE, name, NULL,
                            symbol.size);
    if (module)
        symbol_cache_put(&module->cache, &symbol, 0);
    address_space_map(&table->kernel, &(struct mapping){record->ksymbol.address, symbol.size, 0,
                                                        record->time, TIME_NEVER, module});
    table->kernel_changed = record->time;
}

static void insert_stay(struct process *process, size_t index, const char *path, uint64_t time)
{
    char *copy = strdup(path);
    if (!copy || !ARRAY_RESERVE(&process->stays, 1)) {
        free(copy);
        return;
    }
    struct cgroup_stay *stay = &process->stays.items[index];
    memmove(stay + 1, stay, (process->stays.count++ - index) * sizeof *stay);
    *stay = (struct cgroup_stay){time, time, copy};
}

/* A ring that is drained late can tell of a time before what is already known. */
void process_table_see_cgroup(struct process_table *table, struct process *process,
                              const char *path, uint64_t time)
{
    size_t next = process->stays.count;
    while (next > 0 && process->stays.items[next - 1].first_seen > time)
        next--;
    const size_t index = MAX(next, 1U) - 1;
    if (process->stays.count > 0) {
        struct cgroup_stay *stay = &process->stays.items[index];
        const uint64_t last_seen = stay->last_seen;
        if (strcmp(stay->path, path) == 0) {
            stay->first_seen = MIN(stay->first_seen, time);
            stay->last_seen = MAX(last_seen, time);
            return;
        }
        if (time == stay->first_seen || time < process->stays_from)
            return;
        if (next > 0 && last_seen > time) {
            stay->last_seen = stay->first_seen;
            insert_stay(process, next, stay->path, last_seen);
        }
    }
    insert_stay(process, next, path, time);
    table->listener.process_changed(table->listener.context, process, index);
}

static void apply_cgroup(struct process_table *table, const struct process_record *record)
{
    if (!process_table_thread(table, record->tid))
        process_scan_read_thread(table, record->tid);
    const struct thread *thread =
        (struct thread *)version_at(history_newest(&table->threads, record->tid), record->time);
    struct process *process =
        thread ? (struct process *)version_at(history_newest(&table->processes, thread->pid),
                                              record->time)
               : NULL;
    if (!process)
        return;
    /* An untimed sample may be from before an exec, and must not overrule a timed one. */
    const uint64_t earliest = record->cgroup.earliest;
    if (earliest < record->time &&
        ((process->began_by_exec && process->version.from > earliest) ||
         (process->stays.count > 0 &&
          process->stays.items[process->stays.count - 1].last_seen >= earliest)))
        return;
    const char *path = cgroup_table_path(&table->cgroups, record->cgroup.id);
    if (strlen(path) > 1)
        process->cgroup_expires = record->time + CGROUP_MAX_AGE;
    else if (process->is_in_old_hierarchy)
        return;
    process_table_see_cgroup(table, process, path, MAX(earliest, process->version.from));
}

void process_table_begin_round(struct process_table *table)
{
    table->round++;
    map_free(&table->ctime_by_file);
    ARRAY_FREE(&table->ctimes);
}

void process_table_apply(struct process_table *table, const struct process_record *record,
                         const char *text)
{
    if (record->type == PROCESS_KSYMBOL)
        apply_ksymbol(table, record, text);
    else if (record->type == PROCESS_CGROUP)
        cgroup_table_add(&table->cgroups, record->cgroup.id, text);
    else if (record->type == PROCESS_IN_CGROUP)
        apply_cgroup(table, record);
    else if (record->pid <= 0 || record->tid <= 0)
        return; /* outside the daemon's PID namespace */
    else if (record->type == PROCESS_FORK)
        apply_fork(table, record);
    else if (record->type == PROCESS_EXIT)
        apply_exit(table, record);
    else if (record->type == PROCESS_COMM)
        apply_comm(table, record, text);
    else if (record->type == PROCESS_MMAP)
        apply_mmap(table, record, text);
}

struct process *process_table_parent(const struct process_table *table,
                                     const struct process *process)
{
    return (struct process *)version_at(history_newest(&table->processes, process->parent),
                                        process->forked ? process->forked : TIME_NEVER);
}

struct file_user process_table_user(const struct process_table *table,
                                    const struct process *process, const struct mapping *mapping)
{
    struct file_user user = {.pid = process->version.id,
                             .has_ended = process->version.until != TIME_NEVER,
                             .started = process->version.seen ? 0 : process->version.from};
    if (mapping) {
        user.start = mapping->start;
        user.size = mapping->size;
    }
    for (int i = 0; i < MAX_ANCESTORS && (process = process_table_parent(table, process)); i++) {
        if (process_table_process(table, process->version.id)->version.until == TIME_NEVER) {
            user.ancestor = process->version.id;
            break;
        }
    }
    return user;
}

static void prune_process(struct process *process, uint64_t horizon)
{
    address_space_prune(process->space, horizon);
    struct cgroup_stay *stays = process->stays.items;
    while (process->stays.count > 1 && stays[1].first_seen < horizon) {
        free(stays->path);
        memmove(stays, stays + 1, --process->stays.count * sizeof *stays);
        process->stays_from = stays->first_seen;
    }
}

void process_table_prune(struct process_table *table, uint64_t horizon)
{
    history_prune(&table->threads, horizon, destroy_thread);
    history_prune(&table->processes, horizon, destroy_process);
    ARRAY_FOR_EACH(newest, &table->processes.newest)
        prune_process((struct process *)*newest, horizon);
    address_space_prune(table->kernel, horizon);
}

void process_table_release(struct process_table *table)
{
    history_free(&table->threads, destroy_thread);
    history_free(&table->processes, destroy_process);
    address_space_drop(TAKE_POINTER(table->kernel));
    module_table_free(&table->modules);
    cgroup_table_release(&table->cgroups);
    map_free(&table->ctime_by_file);
    ARRAY_FREE(&table->ctimes);
}
