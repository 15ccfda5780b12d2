#include "lib/segment/naming.h"

#include <limits.h>
#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/elf/kallsyms.h"

#define MIN_ASK_INTERVAL (200 * MILLISECOND)
#define MAX_ASK_INTERVAL                                                                           \
    (4 * SECOND) /* within the shipped flush-every, and the time a file is kept */
#define KERNEL_MODULE_TRUST (10 * SECOND)

enum {
    /* Times as long as it took. A JIT reuses its memory, so its names cannot wait as long. */
    REST_FOR_EACH_SEARCH = 2000,
    REST_FOR_EACH_JIT_SEARCH = 100,
    MAX_WANTED = 1 << 18,
};

static int compare_offsets(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

static void sort_wanted(struct module *module)
{
    ARRAY_SORT(&module->wanted, compare_offsets);
    size_t kept = 0;
    ARRAY_FOR_EACH(offset, &module->wanted)
        if (kept == 0 || module->wanted.items[kept - 1] != *offset)
            module->wanted.items[kept++] = *offset;
    module->wanted.count = kept;
}

/* A process that is alive is the surest way to its files. */
static void list_module(struct naming *naming, struct module *module, const struct process *process,
                        const struct mapping *mapping)
{
    const struct file_user *user = &module->file.user;
    if (process && (!module->is_listed || (user->size == 0 && mapping) ||
                    (user->has_ended && process->version.until == TIME_NEVER)))
        module->file.user = process_table_user(naming->table, process, mapping);
    if (!module->is_listed && ARRAY_PUSH(&naming->listed, module)) {
        module_hold(module);
        module->is_listed = true;
        module->wanted_from = TIME_NEVER;
    }
}

static bool samples_kernel_code(const struct stream *stream)
{
    ARRAY_FOR_EACH(event, &stream->events)
        if (event->flags & (EVENT_HAS_IP | EVENT_HAS_STACK) &&
            !(event->flags & EVENT_EXCLUDES_KERNEL))
            return true;
    return false;
}

void naming_load_kernel(struct naming *naming, const struct stream *stream)
{
    struct module *kernel = process_table_kernel(naming->table);
    if (kernel && naming->wants_symbols && samples_kernel_code(stream))
        list_module(naming, kernel, NULL, NULL);
}

void naming_identify(struct naming *naming, struct module *module, const struct process *process,
                     const struct mapping *mapping)
{
    const bool can_have_one = module->file.kind == MODULE_FILE || module->file.kind == MODULE_VDSO;
    if (can_have_one && module->build_id.size == 0 && module->noted_in != naming->notes->serial)
        list_module(naming, module, process, mapping);
}

/* Each function of a kernel module has a mapping of its own, over the kernel's. */
static uint32_t note_kernel_owner(struct naming *naming, const struct cached_symbol *symbol)
{
    char path[NAME_MAX + 3];
    snprintf(path, sizeof path, "[%s]", symbol->owner);
    const bool is_bpf = strcmp(symbol->owner, KALLSYMS_BPF) == 0;
    CLEANUP(module_drop_pointer)
    struct module *module =
        module_get(process_table_modules(naming->table), is_bpf ? MODULE_BPF : MODULE_KERNEL_MODULE,
                   is_bpf ? symbol->name : path, NULL, 0);
    if (!module)
        return 0;
    const struct process_host *host = process_table_host(naming->table);
    if (!is_bpf && host && module->noted_in != naming->notes->serial)
        module->build_id = host->kernel_build_id(symbol->owner);
    const uint32_t id = process_notes_add_module(naming->notes, module);
    process_notes_add_mapping(
        naming->notes, &(struct mapping_note){KERNEL_PID, symbol->from, TIME_NEVER, symbol->offset,
                                              symbol->size, symbol->offset, id});
    return id;
}

static void note_symbol(struct naming *naming, struct module *module, struct cached_symbol *symbol)
{
    if (symbol->noted_in == naming->notes->serial)
        return;
    symbol->noted_in = naming->notes->serial;
    if (symbol->has_only_bounds)
        process_notes_write(
            naming->notes,
            &(struct note){NOTE_BOUNDS, .bounds = {process_notes_add_module(naming->notes, module),
                                                   symbol->offset, symbol->size}});
    if (!symbol->name)
        return;
    const uint32_t id = *symbol->owner ? note_kernel_owner(naming, symbol)
                                       : process_notes_add_module(naming->notes, module);
    if (id != 0)
        process_notes_write(naming->notes,
                            &(struct note){.type = NOTE_SYMBOL,
                                           .symbol = {id, symbol->offset, symbol->size,
                                                      symbol->from, symbol->name}});
}

/* False if the place's line must be asked for. */
static bool note_source(struct naming *naming, struct module *module, uint64_t offset)
{
    struct process_notes *notes = naming->notes;
    return module->file.kind != MODULE_FILE ||
           source_cache_note(&module->sources, offset,
                             &(struct source_sink){notes->serial,
                                                   process_notes_add_module(notes, module),
                                                   notes->write, notes->context});
}

static void want(struct module *module, uint64_t offset, uint64_t from)
{
    if (module->wanted.count == module->wanted.capacity)
        sort_wanted(module);
    if (module->is_listed && module->wanted.count < MAX_WANTED && ARRAY_RESERVE(&module->wanted, 1))
        module->wanted.items[module->wanted.count++] = offset;
    module->wanted_from = MIN(module->wanted_from, from);
}

void naming_use(struct naming *naming, struct module *module, uint64_t offset, uint64_t from,
                const struct process *process, const struct mapping *mapping)
{
    if (!naming->wants_symbols)
        return;
    const bool is_from_record = module->is_named_by_record;
    /* It may be a return address, whose call is just before it. */
    for (uint64_t place = offset - (offset > 0); place - 1 != offset; place++) {
        struct cached_symbol *symbol = symbol_cache_find(&module->cache, place);
        const bool is_known = symbol && (from < symbol->expires || is_from_record);
        if (is_known)
            note_symbol(naming, module, symbol);
        if (!is_from_record && (!is_known || !note_source(naming, module, place))) {
            list_module(naming, module, process, mapping);
            want(module, place, from);
        }
    }
}

static bool add_second_map(struct symbol_job *job, const struct module *module)
{
    const struct file_user *user =
        module->file.kind == MODULE_JIT ? &module->maker : &module->file.user;
    if (module->file.kind == MODULE_JIT
            ? user->pid == 0
            : module->file.kind != MODULE_FILE || user->size == 0 || module->build_id.size > 0)
        return true;
    return symbol_job_add_file(job,
                               &(struct code_file){.key = ~module->file.key + (uint32_t)user->pid,
                                                   .kind = MODULE_JIT,
                                                   .path = (char *)"a JIT's map",
                                                   .user = *user});
}

/* The list's hold on the module passes to the job. */
static void ask(struct naming *naming, struct module *module)
{
    CLEANUP(symbol_job_free_pointer) struct symbol_job *job = symbol_job_new(JOB_NAME);
    sort_wanted(module);
    const bool is_made = job && symbol_job_add_file(job, &module->file) &&
                         add_second_map(job, module) &&
                         ARRAY_RESERVE(&job->offsets, module->wanted.count);
    for (size_t i = 0; is_made && i < module->wanted.count; i++)
        job->offsets.items[job->offsets.count++] = module->wanted.items[i];
    ARRAY_FREE(&module->wanted);
    module->is_listed = false;
    if (!is_made) {
        module_drop(module);
        return;
    }
    job->subject = module;
    job->segment = naming->notes->serial;
    job->from = module->wanted_from;
    module->is_asking = true;
    naming->unanswered++;
    naming->outlet.submit(naming->outlet.context, TAKE_POINTER(job));
}

void naming_ask(struct naming *naming, bool in_a_hurry)
{
    const uint64_t now = clock_now();
    if (!in_a_hurry && now < naming->held_until)
        return;
    size_t kept = 0;
    ARRAY_FOR_EACH(module, &naming->listed) {
        if ((*module)->is_asking || (!in_a_hurry && now < (*module)->next_ask))
            naming->listed.items[kept++] = *module;
        else
            ask(naming, *module);
    }
    naming->listed.count = kept;
}

/* A JIT reuses its memory at any time, and the kernel when modules come and go. */
static uint64_t expiry_of(const struct module *module, const struct symbol_job *job,
                          const struct found_symbol *found)
{
    const bool is_elf = job->build_id.size > 0 || job->sources.count > 0;
    if (module->file.kind == MODULE_JIT || (job->files.count > 1 && !is_elf))
        return 0;
    if (module->file.kind == MODULE_KERNEL && *found->owner)
        return clock_now() + KERNEL_MODULE_TRUST;
    return TIME_NEVER;
}

void naming_take_answer(struct naming *naming, const struct symbol_job *job)
{
    CLEANUP(module_drop_pointer) struct module *module = job->subject;
    const bool is_current = job->segment == naming->notes->serial;
    naming->unanswered -= is_current;
    module->is_asking = false;
    if (job->result < 0)
        return;
    const uint64_t rest =
        module->file.kind == MODULE_JIT ? REST_FOR_EACH_JIT_SEARCH : REST_FOR_EACH_SEARCH;
    if (job->offsets.count > 0)
        module->next_ask =
            job->answered + MIN(MAX(job->duration * rest, MIN_ASK_INTERVAL), MAX_ASK_INTERVAL);

    if (module->build_id.size == 0 && job->build_id.size > 0) {
        module->build_id = job->build_id;
        process_notes_update_module(naming->notes, module);
    }
    if (module->file.kind == MODULE_JIT && !module->has_symbols && job->symbols.count > 0) {
        module->has_symbols = true;
        process_notes_update_module(naming->notes, module);
    }
    ARRAY_FOR_EACH(found, &job->symbols) {
        const uint64_t expires = expiry_of(module, job, found);
        struct cached_symbol *symbol =
            symbol_cache_put(&module->cache, found, expires == TIME_NEVER ? 0 : job->from);
        if (!symbol)
            continue;
        symbol->expires = expires;
        if (is_current)
            note_symbol(naming, module, symbol);
    }
    ARRAY_FOR_EACH(found, &job->sources) {
        source_cache_put(&module->sources, found, naming->notes->serial);
        if (is_current)
            note_source(naming, module, found->asked);
    }
}

void naming_end_segment(struct naming *naming)
{
    ARRAY_FOR_EACH(module, &naming->listed) {
        ARRAY_FREE(&(*module)->wanted);
        (*module)->is_listed = false;
        module_drop(*module);
    }
    ARRAY_FREE(&naming->listed);
    naming->unanswered = 0;
    naming->code_copied = 0;
    runtime_frames_end_segment(&naming->runtime_frames, naming->notes->serial);
}
