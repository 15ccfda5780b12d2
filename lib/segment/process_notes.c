#include "lib/segment/process_notes.h"

#include <inttypes.h>
#include <stdio.h>

#include "lib/base/clock.h"

static void write_thread(void *context, const struct thread *thread)
{
    struct process_notes *notes = context;
    const struct version *version = &thread->version;
    if (version->noted_in == notes->serial)
        process_notes_write(
            notes,
            &(struct note){.type = NOTE_THREAD,
                           .thread = {version->id, thread->pid, version->from, version->until,
                                      thread->began_by, thread->ended_by, thread->comm}});
}

/* A move under cgroup v1 divides a stay. */
static void write_stay(struct process_notes *notes, const struct process *process,
                       struct process_note stay)
{
    struct note note = {.type = NOTE_PROCESS, .process = stay};
    ARRAY_FOR_EACH(old, &process->old_cgroups) {
        if (note.process.cpu_cgroup && old->from >= stay.until)
            break;
        if (note.process.cpu_cgroup && old->from > note.process.from) {
            note.process.until = old->from;
            process_notes_write(notes, &note);
            note.process.from = old->from;
        }
        note.process.cpu_cgroup = old->cpu;
        note.process.memory_cgroup = old->memory;
    }
    note.process.until = stay.until;
    process_notes_write(notes, &note);
}

/* Each stay in a cgroup is a note. A process without any has one all the same. */
static void write_process(void *context, const struct process *process, size_t first_stay)
{
    struct process_notes *notes = context;
    if (process->version.noted_in != notes->serial)
        return;
    const uint32_t executable =
        process->executable ? process_notes_add_module(notes, process->executable) : 0;
    const struct cgroup_stay *stays = process->stays.items;
    const size_t count = process->stays.count;
    for (size_t i = first_stay; i < MAX(count, 1U); i++) {
        const uint64_t from = i > 0 ? stays[i].first_seen : process->stays_from;
        const uint64_t until = i + 1 < count ? stays[i + 1].first_seen : process->version.until;
        if (i == 0 || from < process->replaced)
            write_stay(notes, process,
                       (struct process_note){.pid = process->version.id,
                                             .parent = process->parent,
                                             .from = from,
                                             .until = MAX(until, from),
                                             .executable = executable,
                                             .cgroup = count > 0 ? stays[i].path : "",
                                             .script = process->script,
                                             .parent_name = process->parent_name,
                                             .arguments = process->arguments});
    }
}

/* An exit leaves mappings open, since the task still runs; they end when its pid is used anew. */
static void end_mappings(void *context, int32_t pid, uint64_t time)
{
    struct process_notes *notes = context;
    uint32_t index = map_get(&notes->last_mapping_by_pid, (uint32_t)pid, 0);
    if (index != MAP_MISSING)
        map_remove(&notes->last_mapping_by_pid, (uint32_t)pid, 0);
    for (; index != MAP_MISSING; index = notes->mappings.items[index].previous) {
        struct note note = {.type = NOTE_MAPPING, .mapping = notes->mappings.items[index].note};
        note.mapping.until = MAX(time, note.mapping.from);
        process_notes_write(notes, &note);
    }
}

struct process_listener process_notes_listener(struct process_notes *notes)
{
    return (struct process_listener){write_thread, write_process, end_mappings, notes};
}

void process_notes_add_thread(struct process_notes *notes, struct thread *thread)
{
    if (thread->version.noted_in == notes->serial)
        return;
    thread->version.noted_in = notes->serial;
    write_thread(notes, thread);
}

void process_notes_add_process(struct process_notes *notes, struct process *process)
{
    if (process->version.noted_in == notes->serial)
        return;
    process->version.noted_in = notes->serial;
    write_process(notes, process, 0);
}

void process_notes_update_module(struct process_notes *notes, const struct module *module)
{
    if (module->noted_in != notes->serial)
        return;
    struct note note = {.type = NOTE_MODULE,
                        .module = {module->id, module->file.kind, module->file.path,
                                   build_id_bytes(&module->build_id)}};
    if (module->file.kind == MODULE_JIT && !module->has_symbols) {
        note.module.kind = MODULE_ANONYMOUS;
        note.module.path = ANONYMOUS_PATH;
    }
    process_notes_write(notes, &note);
}

uint32_t process_notes_add_module(struct process_notes *notes, struct module *module)
{
    if (module->noted_in == notes->serial)
        return module->id;
    if (!ARRAY_PUSH(&notes->modules, module))
        return 0;
    module_hold(module);
    module->noted_in = notes->serial;
    module->id = (uint32_t)notes->modules.count;
    process_notes_update_module(notes, module);
    return module->id;
}

void process_notes_add_mapping(struct process_notes *notes, const struct mapping_note *mapping)
{
    const uint64_t place = mapping->start + mapping->from * UINT64_C(0x9e3779b97f4a7c15);
    const uint32_t pid = (uint32_t)mapping->pid;
    if (mapping->module == 0 || map_get(&notes->mapping_by_place, place, pid) != MAP_MISSING)
        return;
    const uint32_t index = (uint32_t)notes->mappings.count;
    const struct noted_mapping noted = {*mapping, map_get(&notes->last_mapping_by_pid, pid, 0)};
    if (!ARRAY_PUSH(&notes->mappings, noted) ||
        (mapping->until == TIME_NEVER && !map_put(&notes->last_mapping_by_pid, pid, 0, index)))
        return;
    map_put(&notes->mapping_by_place, place, pid, index);
    process_notes_write(notes, &(struct note){.type = NOTE_MAPPING, .mapping = *mapping});
}

void process_notes_reset(struct process_notes *notes)
{
    ARRAY_FOR_EACH(module, &notes->modules) {
        symbol_cache_trim(&(*module)->cache, notes->serial);
        module_drop(*module);
    }
    ARRAY_FREE(&notes->modules);
    ARRAY_FREE(&notes->mappings);
    map_free(&notes->mapping_by_place);
    map_free(&notes->last_mapping_by_pid);
    notes->serial++;
}
