#include "lib/segment/references.h"
#include "lib/sched/waits.h"

#include <inttypes.h>
#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/segment/traced_code.h"

#define MAX_DESCRIBED_ANCESTORS 8

struct search {
    struct naming *naming;
    uint64_t from;
    uint64_t until;
    uint64_t changed_since;
    struct process *process; /* NULL in the kernel */
    uint64_t address;
    bool wants_all_code;
};

struct references *references_new(const struct sample_block *block)
{
    const size_t addresses = block->addresses.count * sizeof *block->addresses.items;
    const size_t threads = block->threads.count * sizeof *block->threads.items;
    struct references *references = malloc(sizeof *references + addresses + threads);
    if (!references)
        return NULL;
    *references =
        (struct references){.from = block->summary.time_min,
                            .until = block->summary.time_max,
                            .weight = sizeof *references + addresses + threads,
                            .thread_count = block->threads.count,
                            .address_count = block->addresses.count,
                            .threads = (void *)(references->addresses + block->addresses.count)};
    if (addresses > 0)
        memcpy(references->addresses, block->addresses.items, addresses);
    if (threads > 0)
        memcpy(references->threads, block->threads.items, threads);
    return references;
}

struct references *references_of_traces(const struct note_list *list)
{
    struct sample_block block = {.summary.time_min = TIME_NEVER};
    CLEANUP(map_free) struct map seen = {0};
    /* The last to run come first, in case there is no room for everyone's code. */
    for (size_t i = list->notes.count; i-- > 0;) {
        const struct trace_note *trace = &list->notes.items[i].trace;
        if (list->notes.items[i].type != NOTE_TRACE)
            continue;
        block.summary.time_min = MIN(block.summary.time_min, trace->from);
        block.summary.time_max = MAX(block.summary.time_max, trace->until);
        if (trace->tid > 0 && map_get(&seen, (uint64_t)trace->tid, 0) == MAP_MISSING &&
            map_put(&seen, (uint64_t)trace->tid, 0, 0))
            (void)ARRAY_PUSH(&block.threads, (struct thread_use){NO_PID, trace->tid});
    }
    struct references *references = block.threads.count > 0 ? references_new(&block) : NULL;
    if (references)
        references->is_traced = true;
    ARRAY_FREE(&block.threads);
    return references;
}

static bool add_open_wait(struct sample_block *block, struct map *seen,
                          const struct wait_note *wait)
{
    uint64_t frames[WAIT_MAX_KERNEL_FRAMES];
    const struct stack stack = wait_stack_decode(wait->kernel_stack, frames);
    const struct thread_use thread = {wait->pid, wait->tid};
    block->summary.time_min = MIN(block->summary.time_min, wait->seen);
    block->summary.time_max = MAX(block->summary.time_max, wait->seen);
    for (uint32_t i = 0; i < stack.depth; i++)
        if (map_get(seen, frames[i], 0) == MAP_MISSING &&
            !(map_put(seen, frames[i], 0, 0) &&
              ARRAY_PUSH(&block->addresses, (struct address_use){thread, true, frames[i]})))
            return false;
    return ARRAY_PUSH(&block->threads, thread) &&
           (wait->holder_tid <= 0 ||
            ARRAY_PUSH(&block->threads, (struct thread_use){wait->pid, wait->holder_tid}));
}

struct references *references_of_waits(const struct batch *batch)
{
    CLEANUP(sample_block_release) struct sample_block block = {.summary.time_min = TIME_NEVER};
    CLEANUP(map_free) struct map seen = {0};
    ARRAY_FOR_EACH(note, &batch->notes.notes)
        if (note->type == NOTE_WAIT && note->wait.sequence &&
            !add_open_wait(&block, &seen, &note->wait))
            return NULL;
    return block.threads.count > 0 ? references_new(&block) : NULL;
}

/* Whoever is behind a storm of short processes may have no samples of its own. */
static void describe_ancestors(struct naming *naming, const struct process *process)
{
    for (int i = 0; i < MAX_DESCRIBED_ANCESTORS && process->forked; i++) {
        struct process *parent = process_table_parent(naming->table, process);
        if (!parent || parent->version.noted_in == naming->notes->serial)
            return;
        struct version *leader =
            version_at(history_newest(process_table_threads(naming->table), parent->version.id),
                       process->forked);
        if (leader)
            process_notes_add_thread(naming->notes, (struct thread *)leader);
        process_table_name_parent(naming->table, parent);
        process_notes_add_process(naming->notes, parent);
        process = parent;
    }
}

static void describe_process(const struct search *search, int32_t pid)
{
    struct naming *naming = search->naming;
    const struct process_host *host = process_table_host(naming->table);
    HISTORY_FOR_EACH_DURING(version, process_table_processes(naming->table), pid, search->from,
                            search->until) {
        struct process *process = (struct process *)version;
        if (host)
            host->read_details(host->context, process);
        process_table_name_parent(naming->table, process);
        if (process->executable)
            naming_identify(naming, process->executable, process, NULL);
        process_notes_add_process(naming->notes, process);
        if (host && host->describes_ancestors)
            describe_ancestors(naming, process);
    }
}

static void describe_thread(const struct search *search, struct thread_use use, bool is_settled)
{
    struct process_table *table = search->naming->table;
    if (use.tid < 0)
        return;
    if (is_settled)
        process_table_find_thread(table, use.tid);
    int32_t described = NO_PID;
    HISTORY_FOR_EACH_DURING(version, process_table_threads(table), use.tid, search->from,
                            search->until) {
        struct thread *thread = (struct thread *)version;
        process_notes_add_thread(search->naming->notes, thread);
        if (is_settled)
            process_table_find_process(table, thread->pid);
        if (thread->pid != described)
            describe_process(search, described = thread->pid);
    }
    if (use.pid != NO_PID && use.pid != described)
        describe_process(search, use.pid);
}

/* Anonymous code is named by each process's own map, so it is a module of that process. */
static struct module *generated_code(const struct search *search, const struct mapping *mapping)
{
    struct process *process = search->process;
    if (!process->generated) {
        char path[32];
        snprintf(path, sizeof path, "/tmp/perf-%" PRId32 ".map", process->version.id);
        process->generated = module_get(process_table_modules(search->naming->table), MODULE_JIT,
                                        path, NULL, process->version.from);
    }
    struct process_table *table = search->naming->table;
    const struct process *maker = process->generated && process->generated->maker.pid == 0
                                      ? process_table_code_maker(table, process, mapping)
                                      : NULL;
    if (maker)
        process->generated->maker = process_table_user(table, maker, NULL);
    return process->generated;
}

static void describe_mapping(void *context, const struct mapping *mapping)
{
    const struct search *search = context;
    const struct process *process = search->process;
    struct naming *naming = search->naming;
    struct module *module = mapping->module;
    if (process && module && module->file.kind == MODULE_ANONYMOUS)
        module = generated_code(search, mapping);
    if (!module)
        return;
    struct mapping_note note = {
        KERNEL_PID, mapping->from, mapping->until, mapping->start, mapping->size, mapping->offset,
        0};
    if (process) {
        note.pid = process->version.id;
        note.from = MAX(note.from, process->version.from);
        note.until = MIN(note.until, process->replaced);
        naming_identify(naming, module, process, mapping);
    }
    note.module = process_notes_add_module(naming->notes, module);
    process_notes_add_mapping(naming->notes, &note);
    if (search->wants_all_code)
        traced_code_ask(naming, module, process, mapping);
    else
        naming_use(naming, module, search->address - mapping->start + mapping->offset, search->from,
                   process, mapping);
}

static void describe_kernel_address(struct search *search)
{
    const struct process_table *table = search->naming->table;
    search->process = NULL;
    if (process_table_kernel_changed(table) >= search->changed_since)
        process_table_find_kernel_code(table, search->address, search->from, search->until,
                                       describe_mapping, search);
}

static void describe_user_address(struct search *search, int32_t pid)
{
    const struct history *processes = process_table_processes(search->naming->table);
    HISTORY_FOR_EACH_DURING(version, processes, pid, search->from, search->until) {
        search->process = (struct process *)version;
        if (is_runtime_address(search->address))
            runtime_frames_describe(&search->naming->runtime_frames, search->naming->notes,
                                    process_table_modules(search->naming->table), search->process,
                                    search->address);
        else if (search->process->changed >= search->changed_since)
            address_space_find(search->process->space, search->address,
                               MAX(search->from, version->from), search->until, describe_mapping,
                               search);
    }
}

static void describe_address(struct search *search, const struct address_use *use)
{
    search->address = use->address;
    if (use->in_kernel) {
        describe_kernel_address(search);
        return;
    }
    if (use->thread.pid != NO_PID) {
        describe_user_address(search, use->thread.pid);
        return;
    }
    /* The thread may be new though its process has not changed. */
    struct search anew = *search;
    int32_t described = NO_PID;
    HISTORY_FOR_EACH_DURING(version, process_table_threads(search->naming->table), use->thread.tid,
                            search->from, search->until) {
        const int32_t pid = ((const struct thread *)version)->pid;
        if (MAX(version->from, version->seen) >= search->changed_since)
            anew.changed_since = 0;
        if (pid != described || anew.changed_since != search->changed_since)
            describe_user_address(&anew, described = pid);
    }
}

static void describe_address_spaces(struct search *search, int32_t pid)
{
    const struct history *processes = process_table_processes(search->naming->table);
    HISTORY_FOR_EACH_DURING(version, processes, pid, search->from, search->until) {
        search->process = (struct process *)version;
        address_space_visit(search->process->space, describe_mapping, search);
    }
}

static void describe_all_code(struct search search, int32_t tid)
{
    const struct process_table *table = search.naming->table;
    search.wants_all_code = true;
    HISTORY_FOR_EACH_DURING(version, process_table_threads(table), tid, search.from, search.until)
        describe_address_spaces(&search, ((const struct thread *)version)->pid);
}

void references_describe(struct references *references, struct naming *naming,
                         uint64_t applied_until)
{
    struct search search = {.naming = naming,
                            .from = references->from,
                            .until = references->until,
                            .changed_since = references->described_until};
    for (size_t i = 0; i < references->thread_count; i++)
        describe_thread(&search, references->threads[i], applied_until > references->until);
    for (size_t i = 0; references->is_traced && i < references->thread_count; i++)
        describe_all_code(search, references->threads[i].tid);
    for (size_t i = 0; i < references->address_count; i++)
        describe_address(&search, &references->addresses[i]);
    references->described_until = applied_until;
}

void references_describe_stack(struct naming *naming, int32_t pid, struct stack stack,
                               uint64_t from, uint64_t until)
{
    struct search search = {.naming = naming, .from = from, .until = until};
    for (uint32_t i = 0; i < stack.depth; i++) {
        search.address = stack.frames[i];
        describe_user_address(&search, pid);
    }
}
