#include "lib/process/process_table.h"

#include "lib/base/clock.h"
#include "lib/elf/kallsyms.h"

enum {
    MAX_ANCESTORS = 16,
    MAX_OLD_CGROUPS = 16, /* of a process that keeps moving */
};

struct process_table {
    struct process_listener listener;
    const struct process_host *host; /* or NULL */
    struct history threads;
    struct history processes;
    struct module_table modules;
    struct mapping kernel_image;  /* without a module if it is unknown */
    struct address_space *kernel; /* the code that lies over it: BPF, trampolines, modules */
    uint64_t kernel_changed;
    uint64_t round;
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
    ARRAY_FOR_EACH(stay, &process->old_cgroups)
        free(stay->cpu);
    ARRAY_FREE(&process->old_cgroups);
    free(process->script);
    free(process->arguments);
    free(process->parent_name);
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
                              .began_by = (uint8_t)(time > 0 ? cause : LIFE_UNKNOWN)};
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
                                 const struct mapped_code *line, uint64_t time, uint64_t instance)
{
    struct module *module = module_get_mapped(&table->modules, line, instance);
    if (module && module->file.kind == MODULE_ANONYMOUS)
        module->is_data = line->is_data;
    if (module && module->file.first_mapped == 0)
        module->file.first_mapped = time ? time : clock_now();
    const enum module_kind kind = module ? module->file.kind : MODULE_FILE;
    const uint64_t offset = kind == MODULE_FILE   ? line->offset
                            : kind == MODULE_VDSO ? 0
                                                  : line->start;
    address_space_map(&process->space,
                      &(struct mapping){line->start, line->size, offset, time, TIME_NEVER, module});
    process->changed = MAX(process->changed, time);
    if (table->host)
        table->host->see_mapping(table->host->context, process->version.id, line);
    return module;
}

struct thread *process_table_find_thread(struct process_table *table, int32_t tid)
{
    if (table->host && !process_table_thread(table, tid))
        table->host->read_thread(table->host->context, tid);
    return process_table_thread(table, tid);
}

struct process *process_table_find_process(struct process_table *table, int32_t pid)
{
    if (table->host && !process_table_process(table, pid))
        table->host->read_process(table->host->context, pid);
    return process_table_process(table, pid);
}

static char *copy_of(const char *text)
{
    return text && *text ? strdup(text) : NULL;
}

static void add_old_cgroups(struct process *process, const char *cpu, size_t cpu_length,
                            const char *memory, uint64_t time)
{
    struct old_cgroups *stays = process->old_cgroups.items;
    if (process->old_cgroups.count == MAX_OLD_CGROUPS) {
        free(stays->cpu);
        memmove(stays, stays + 1, --process->old_cgroups.count * sizeof *stays);
    }
    char *paths = malloc(cpu_length + strlen(memory) + 2);
    if (!paths || !ARRAY_PUSH(&process->old_cgroups,
                              (struct old_cgroups){time, paths, paths + cpu_length + 1})) {
        free(paths);
        return;
    }
    *(char *)mempcpy(paths, cpu, cpu_length) = '\0';
    memcpy(paths + cpu_length + 1, memory, strlen(memory) + 1);
}

static const struct old_cgroups *last_old_cgroups(const struct process *process)
{
    const size_t count = process->old_cgroups.count;
    return count > 0 ? &process->old_cgroups.items[count - 1] : NULL;
}

/* On cgroup v1, a process is always born where its parent is. */
static void inherit_old_cgroups(struct process *process, const struct process *from)
{
    const struct old_cgroups *last = last_old_cgroups(from);
    if (last)
        add_old_cgroups(process, last->cpu, strlen(last->cpu), last->memory, 0);
}

void process_table_see_old_cgroups(struct process_table *table, struct process *process,
                                   const char *paths, uint64_t time)
{
    const char *separator = strchr(paths, OLD_CGROUPS_SEPARATOR);
    const size_t length = separator ? (size_t)(separator - paths) : 0;
    if (!separator)
        return;
    if (process->old_cgroups.count > 0) {
        const struct old_cgroups *last = last_old_cgroups(process);
        if (strlen(last->cpu) == length && memcmp(last->cpu, paths, length) == 0 &&
            strcmp(last->memory, separator + 1) == 0)
            return;
        time = MAX(time, last->from);
    }
    add_old_cgroups(process, paths, length, separator + 1, time);
    table->listener.process_changed(table->listener.context, process, 0);
}

void process_table_set_detail(struct process_table *table, struct process *process, char **detail,
                              const char *text)
{
    if (strcmp(*detail ? *detail : "", text ? text : "") == 0)
        return;
    free(*detail);
    *detail = copy_of(text);
    table->listener.process_changed(table->listener.context, process, 0);
}

static char *name_of(const struct process_table *table, const struct process *process)
{
    const struct thread *leader = process_table_thread(table, process->version.id);
    return copy_of(process->script ? process->script : leader ? leader->comm : NULL);
}

void process_table_name_parent(struct process_table *table, struct process *process)
{
    if (process->parent_name || process->parent <= 0)
        return;
    const struct process *parent = process_table_find_process(table, process->parent);
    if (parent && (process->parent_name = name_of(table, parent)))
        table->listener.process_changed(table->listener.context, process, 0);
}

static void apply_fork(struct process_table *table, const struct process_record *record)
{
    const bool is_witnessed = record->time > 0 && !record->task.is_listed;
    struct process *parent = process_table_find_process(table, record->task.parent_pid);
    const struct thread *known = process_table_thread(table, record->tid);
    const struct thread *namesake =
        is_witnessed ? process_table_thread(table, record->task.parent_tid) : known;
    const bool was_counted = known && known->version.seen > record->time;
    process_table_begin_thread(table, record->tid, record->pid, namesake ? namesake->comm : "",
                               record->time, LIFE_FORK);
    if (record->pid != record->tid) {
        if (parent && !was_counted)
            parent->threads++;
        return;
    }
    struct process *child = record->time == 0 ? process_table_process(table, record->pid) : NULL;
    if (!child && !(child = process_table_begin_process(table, record->pid, 0, record->time)))
        return;
    child->parent = record->task.parent_pid;
    child->forked = record->time;
    if (parent && is_witnessed) {
        child->executable = module_hold(parent->executable);
        child->space = address_space_share(parent->space);
        child->parent_name = name_of(table, parent);
        child->script = copy_of(parent->script);
        child->arguments = copy_of(parent->arguments);
        child->knows_script = parent->knows_script;
        inherit_old_cgroups(child, parent);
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

static void apply_comm(struct process_table *table, const struct process_record *record)
{
    const char *comm = record->text;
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
    if (!old)
        return;
    process->forked = old->forked;
    process->parent_name = copy_of(old->parent_name);
    inherit_old_cgroups(process, old);
}

static void apply_detail(struct process_table *table, const struct process_record *record)
{
    struct process *process =
        (struct process *)version_at(history_newest(&table->processes, record->pid), record->time);
    if (!process)
        return;
    if (record->type == PROCESS_OLD_CGROUPS) {
        process_table_see_old_cgroups(table, process, record->text, record->time);
        return;
    }
    process->knows_script = true;
    process_table_set_detail(
        table, process, record->type == PROCESS_SCRIPT ? &process->script : &process->arguments,
        record->text);
}

struct covering {
    const struct module *executable;
    uint64_t end; /* of its mapping at an address, or 0 */
};

static void find_executable(void *context, const struct mapping *mapping)
{
    struct covering *covering = context;
    if (mapping->module == covering->executable)
        covering->end = mapping->start + mapping->size;
}

/*
 * A program that wants huge pages copies its text onto anonymous memory at the same address. That
 * is believed only of the executable: a library may have been unloaded, which no record tells.
 */
static void leave_out_moved_text(const struct process *process, struct mapped_code *code)
{
    struct covering covering = {process->executable, 0};
    if (covering.executable && !code->is_data && module_is_anonymous(code))
        address_space_find(process->space, code->start, TIME_NEVER - 1, TIME_NEVER, find_executable,
                           &covering);
    const uint64_t moved = MIN(time_subtract(covering.end, code->start), code->size);
    code->start += moved;
    code->size -= moved;
}

static void apply_mmap(struct process_table *table, const struct process_record *record)
{
    struct process *process = process_table_find_process(table, record->pid);
    if (!process && !(process = process_table_begin_process(table, record->pid, 0, 0)))
        return;
    struct mapped_code code = {record->mmap.start,    record->mmap.size, record->mmap.offset,
                               record->mmap.identity, record->text,      record->mmap.is_shared,
                               record->mmap.is_data};
    leave_out_moved_text(process, &code);
    if (code.size == 0)
        return;
    const struct process_host *host = table->host;
    CLEANUP(module_drop_pointer)
    struct module *module = process_table_map(
        table, process, &code, record->time,
        host ? host->file_version(host->context, process, &code, record->time) : 0);
    /* The executable comes first, after an exec and in perf's lists of what was already running. */
    if (!process->executable && (process->began_by_exec || !host) && module &&
        module->file.kind == MODULE_FILE) {
        process->executable = module_hold(module);
        table->listener.process_changed(table->listener.context, process, 0);
    }
}

/* Offsets in the kernel and its modules are addresses. A size of 0 was hidden by kptr_restrict. */
static void apply_kernel_mmap(struct process_table *table, const struct process_record *record)
{
    const bool is_image = strncmp(record->text, KERNEL_PATH, strlen(KERNEL_PATH)) == 0;
    const uint64_t start = record->mmap.start;
    const uint64_t size = is_image && record->mmap.size == 0 ? UINT64_MAX : record->mmap.size;
    CLEANUP(module_drop_pointer)
    struct module *module =
        module_get(&table->modules, is_image ? MODULE_KERNEL : MODULE_KERNEL_MODULE,
                   is_image ? KERNEL_PATH : record->text, &record->mmap.identity, 0);
    const struct mapping mapping = {
        start, MIN(size, UINT64_MAX - start), start, record->time, TIME_NEVER, module};
    if (!is_image) {
        address_space_map(&table->kernel, &mapping);
    } else if (!table->kernel_image.module) {
        table->kernel_image = mapping;
        module_hold(module);
    }
    table->kernel_changed = record->time;
}

/* Maps code that is all one function, or unmaps the place if it has no name. */
static void map_kernel_function(struct process_table *table, enum module_kind kind,
                                const char *name, struct mapping place)
{
    CLEANUP(module_drop_pointer) struct module *module = NULL;
    if (name && place.size > 0 &&
        (module = module_get(&table->modules, kind, name, NULL, place.size))) {
        module->is_named_by_record = true;
        symbol_cache_put(&module->cache,
                         &(struct found_symbol){.size = place.size, .name = name, .owner = ""}, 0);
    }
    place.module = module;
    address_space_map(&table->kernel, &place);
    table->kernel_changed = place.from;
}

static void apply_ksymbol(struct process_table *table, const struct process_record *record)
{
    map_kernel_function(table, record->ksymbol.is_bpf ? MODULE_BPF : MODULE_KERNEL_MODULE,
                        record->ksymbol.is_removed ? NULL : record->text,
                        (struct mapping){record->ksymbol.address, record->ksymbol.size, 0,
                                         record->time, TIME_NEVER, NULL});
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

void process_table_correct_cgroup(struct process_table *table, struct process *process, char *path)
{
    const size_t last = process->stays.count - 1;
    free(process->stays.items[last].path);
    process->stays.items[last].path = path;
    table->listener.process_changed(table->listener.context, process, last);
}

static void apply_cgroup(struct process_table *table, const struct process_record *record)
{
    struct thread *newest = process_table_find_thread(table, record->tid);
    const struct thread *thread =
        (struct thread *)version_at((struct version *)newest, record->time);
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
    const struct process_host *host = table->host;
    const char *path = host ? host->cgroup_path(host->context, record->cgroup.id) : record->text;
    if (strlen(path) > 1)
        process->cgroup_expires = record->time + CGROUP_MAX_AGE;
    else if (process->is_in_old_hierarchy)
        return;
    process_table_see_cgroup(table, process, path, MAX(earliest, process->version.from));
}

struct process_table *process_table_new(struct process_listener listener,
                                        const struct process_host *host)
{
    struct process_table *table = malloc(sizeof *table);
    if (!table)
        return NULL;
    *table = (struct process_table){.listener = listener, .host = host};
    process_table_begin_thread(table, 0, 0, "swapper", 0, LIFE_UNKNOWN);
    map_kernel_function(table, MODULE_GUEST, GUEST_PATH,
                        (struct mapping){GUEST_ADDRESS, 1, 0, 0, TIME_NEVER, NULL});
    return table;
}

void process_table_apply(struct process_table *table, const struct process_record *record)
{
    if (record->type == PROCESS_KSYMBOL)
        apply_ksymbol(table, record);
    else if (record->type == PROCESS_MMAP && record->mmap.in_kernel)
        apply_kernel_mmap(table, record);
    else if (record->type == PROCESS_CGROUP && table->host)
        table->host->add_cgroup(table->host->context, record->cgroup.id, record->text);
    else if (record->type == PROCESS_IN_CGROUP)
        apply_cgroup(table, record);
    else if (record->pid <= 0 || record->tid <= 0)
        return; /* outside the recorder's PID namespace */
    else if (record->type == PROCESS_FORK)
        apply_fork(table, record);
    else if (record->type == PROCESS_EXIT)
        apply_exit(table, record);
    else if (record->type == PROCESS_COMM)
        apply_comm(table, record);
    else if (record->type == PROCESS_MMAP)
        apply_mmap(table, record);
    else if (record->type >= PROCESS_SCRIPT)
        apply_detail(table, record);
}

struct process *process_table_parent(const struct process_table *table,
                                     const struct process *process)
{
    return (struct process *)version_at(history_newest(&table->processes, process->parent),
                                        process->forked ? process->forked : TIME_NEVER);
}

static void find_anonymous(void *is_found, const struct mapping *mapping)
{
    *(bool *)is_found |= mapping->module && mapping->module->file.kind == MODULE_ANONYMOUS;
}

const struct process *process_table_code_maker(struct process_table *table,
                                               const struct process *process,
                                               const struct mapping *mapping)
{
    const struct process *maker = NULL;
    for (int i = 0;
         i < MAX_ANCESTORS && !process->began_by_exec && mapping->from <= process->version.from;
         i++) {
        process_table_find_process(table, process->parent); /* it may be outside the scope */
        const struct process *parent = process_table_parent(table, process);
        bool is_found = false;
        if (parent && parent->executable == process->executable)
            address_space_find(parent->space, mapping->start, process->forked,
                               process->forked ? process->forked : TIME_NEVER, find_anonymous,
                               &is_found);
        if (!is_found)
            break;
        maker = process = parent;
    }
    return maker;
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
        user.offset = mapping->offset;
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

void process_table_free(struct process_table *table)
{
    if (!table)
        return;
    history_free(&table->threads, destroy_thread);
    history_free(&table->processes, destroy_process);
    address_space_drop(TAKE_POINTER(table->kernel));
    module_table_free(&table->modules);
    free(table);
}

void process_table_begin_round(struct process_table *table)
{
    table->round++;
}

uint64_t process_table_round(const struct process_table *table)
{
    return table->round;
}

struct thread *process_table_thread(const struct process_table *table, int32_t tid)
{
    return (struct thread *)history_newest(&table->threads, tid);
}

struct process *process_table_process(const struct process_table *table, int32_t pid)
{
    return (struct process *)history_newest(&table->processes, pid);
}

const struct history *process_table_threads(const struct process_table *table)
{
    return &table->threads;
}

const struct history *process_table_processes(const struct process_table *table)
{
    return &table->processes;
}

const struct process_host *process_table_host(const struct process_table *table)
{
    return table->host;
}

struct module_table *process_table_modules(struct process_table *table)
{
    return &table->modules;
}

struct module *process_table_kernel(const struct process_table *table)
{
    return table->kernel_image.module;
}

uint64_t process_table_kernel_changed(const struct process_table *table)
{
    return table->kernel_changed;
}

void process_table_find_kernel_code(const struct process_table *table, uint64_t address,
                                    uint64_t from, uint64_t until, mapping_visitor *visit,
                                    void *context)
{
    if (address_space_find(table->kernel, address, from, until, visit, context) == 0 &&
        address - table->kernel_image.start < table->kernel_image.size)
        visit(context, &table->kernel_image);
}
