#include "client/import/annotate.h"

#include <errno.h>

#include "lib/base/clock.h"

enum {
    MAX_CODE_SIZE = 48 << 20, /* in one segment */
};

/* What is done once a segment. Symbols are keyed by their module's id, which is below these. */
enum once {
    ONCE_MODULE = INT32_MAX - 8,
    ONCE_THREAD,
    ONCE_PROCESS,
    ONCE_TRACED,
    ONCE_CODE,
};

/* The sorted addresses of one process, or of the kernel. */
struct process_use {
    struct annotation *annotation;
    const struct address_use *addresses;
    size_t count;
};

void annotation_release(struct annotation *annotation)
{
    ARRAY_FREE(&annotation->threads);
    ARRAY_FREE(&annotation->addresses);
    map_free(&annotation->seen);
    map_free(&annotation->written);
    map_free(&annotation->unnamed);
}

/* 1 the first time, then 0; or -ENOMEM. */
static int is_new(struct map *map, uint64_t key, uint32_t subkey)
{
    if (map_get(map, key, subkey) != MAP_MISSING)
        return 0;
    return map_put(map, key, subkey, 0) ? 1 : -ENOMEM;
}

static void cover(struct annotation *annotation, uint64_t from, uint64_t until)
{
    annotation->from = annotation->until ? MIN(annotation->from, from) : from;
    annotation->until = MAX(annotation->until, MAX(until, 1));
}

static bool overlaps(const struct annotation *annotation, uint64_t from, uint64_t until)
{
    return from <= annotation->until && until >= annotation->from;
}

static int use_thread(struct annotation *annotation, struct thread_use thread)
{
    const uint64_t key = (uint64_t)(uint32_t)thread.pid << 32 | (uint32_t)thread.tid;
    const int result = is_new(&annotation->seen, key, ONCE_THREAD);
    return result > 0 && !ARRAY_PUSH(&annotation->threads, thread) ? -ENOMEM : result;
}

int annotation_add_block(struct annotation *annotation, const struct sample_block *block)
{
    cover(annotation, block->summary.time_min, block->summary.time_max);
    ARRAY_FOR_EACH(thread, &block->threads)
        if (use_thread(annotation, *thread) < 0)
            return -ENOMEM;
    ARRAY_FOR_EACH(given, &block->addresses) {
        struct address_use use = *given;
        if (use.in_kernel)
            use.thread.pid = KERNEL_PID;
        else if (use.thread.pid == NO_PID)
            continue;
        const int result = is_new(&annotation->seen, use.address, (uint32_t)use.thread.pid);
        if (result < 0 || (result > 0 && !ARRAY_PUSH(&annotation->addresses, use)))
            return -ENOMEM;
    }
    return 0;
}

static int write_note(const struct annotation *annotation, struct note note)
{
    return annotation->write(annotation->context, &note);
}

static int write_module(struct annotation *annotation, uint32_t id)
{
    const int result = id ? is_new(&annotation->written, id, ONCE_MODULE) : 0;
    if (result <= 0)
        return result;
    return write_note(
        annotation,
        (struct note){NOTE_MODULE, .module = annotation->history->modules.items[id - 1].note});
}

static int write_symbol(struct annotation *annotation, uint32_t module,
                        const struct elf_function *function)
{
    const int result =
        function && *function->name ? is_new(&annotation->written, function->offset, module) : 0;
    if (result <= 0)
        return result;
    char name[ELF_MAX_NAME + 1];
    return write_note(
        annotation, (struct note){NOTE_SYMBOL, .symbol = {module, function->offset, function->size,
                                                          0, elf_function_name(function, name)}});
}

static int write_symbols(struct annotation *annotation, const struct mapping_note *mapping,
                         const struct address_use *uses, size_t count)
{
    const struct history_module *module = &annotation->history->modules.items[mapping->module - 1];
    if (module->note.kind == MODULE_BPF || module->note.kind == MODULE_GUEST)
        return write_symbol(
            annotation, mapping->module,
            &(struct elf_function){mapping->offset, mapping->size, .name = module->landmark});
    if (!annotation->binaries)
        return 0;
    const struct binary *binary = binaries_get(annotation->binaries, mapping->module);
    if (!binary)
        return -ENOMEM;
    if (binary->functions.count == 0)
        return module->note.kind == MODULE_ANONYMOUS
                   ? 0
                   : is_new(&annotation->unnamed, mapping->module, 0);
    int result = 0;
    for (size_t i = 0; result >= 0 && i < 2 * count; i++) {
        const uint64_t offset = uses[i / 2].address - i % 2 - mapping->start + mapping->offset;
        result = write_symbol(annotation, mapping->module,
                              elf_function_table_find(&binary->functions, offset));
    }
    return result;
}

static size_t count_below(const struct process_use *use, uint64_t address)
{
    size_t low = 0, high = use->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (use->addresses[middle].address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int write_used_mapping(void *context, const struct note *note)
{
    const struct process_use *use = context;
    const struct mapping_note *mapping = &note->mapping;
    const size_t first = count_below(use, mapping->start);
    const size_t end = count_below(use, time_add(mapping->start + mapping->size, 1));
    if (first >= end || mapping->from > use->annotation->until)
        return 0;
    int result = write_module(use->annotation, mapping->module);
    if (result >= 0)
        result = write_note(use->annotation, *note);
    return result < 0
               ? result
               : write_symbols(use->annotation, mapping, use->addresses + first, end - first);
}

static int visit_mappings(const struct annotation *annotation, int32_t pid, note_visitor *visit,
                          void *context)
{
    const struct history *history = annotation->history;
    int result = 0;
    for (uint32_t i = history_last(&history->last_image, pid); result >= 0 && i != HISTORY_NONE;
         i = history->images.items[i].earlier) {
        const struct image *image = &history->images.items[i];
        if (overlaps(annotation, image->note.from, image->note.until))
            result = history_visit_mappings(history, image, visit, context);
    }
    return result;
}

static int write_code(struct annotation *annotation, const struct mapping_note *mapping,
                      const struct binary *binary)
{
    size_t size = 0;
    const uint8_t *data = (const uint8_t *)elf_rawfile(elf_file_handle(binary->file), &size);
    int result = is_new(&annotation->seen, mapping->offset << 20 ^ mapping->module, ONCE_CODE);
    if (result <= 0 || !data || mapping->offset >= size)
        return result;
    const size_t end = (size_t)(mapping->offset + MIN(mapping->size, size - mapping->offset));
    if (annotation->code_size + end - mapping->offset > MAX_CODE_SIZE) {
        annotation->is_code_cut = true;
        return 0;
    }
    annotation->code_size += end - (size_t)mapping->offset;
    for (size_t at = (size_t)mapping->offset; result >= 0 && at < end; at += NOTE_MAX_BYTES)
        result = write_note(
            annotation,
            (struct note){
                NOTE_CODE,
                .code = {mapping->module, at, {data + at, MIN(end - at, NOTE_MAX_BYTES)}}});
    ARRAY_FOR_EACH(function, &binary->functions)
        if (result >= 0)
            result = write_symbol(annotation, mapping->module, function);
    return result;
}

static int write_traced_mapping(void *context, const struct note *note)
{
    struct annotation *annotation = context;
    int result = write_module(annotation, note->mapping.module);
    if (result >= 0)
        result = write_note(annotation, *note);
    if (result < 0 || !annotation->binaries || note->mapping.pid == KERNEL_PID)
        return result;
    const struct binary *binary = binaries_get(annotation->binaries, note->mapping.module);
    if (!binary)
        return -ENOMEM;
    return binary->file ? write_code(annotation, &note->mapping, binary)
                        : is_new(&annotation->unnamed, note->mapping.module, 0);
}

static int write_traced_process(struct annotation *annotation, int32_t pid)
{
    const int result = is_new(&annotation->written, (uint32_t)pid, ONCE_TRACED);
    return result <= 0 ? result : visit_mappings(annotation, pid, write_traced_mapping, annotation);
}

int annotation_add_traced(struct annotation *annotation, int32_t tid)
{
    const struct history *history = annotation->history;
    cover(annotation, 0, TIME_NEVER);
    int result = write_traced_process(annotation, KERNEL_PID);
    for (uint32_t i = history_last(&history->last_thread, tid); result >= 0 && i != HISTORY_NONE;
         i = history->threads.items[i].earlier) {
        const int32_t pid = history->threads.items[i].note.pid;
        if ((result = use_thread(annotation, (struct thread_use){pid, tid})) > 0)
            result = write_traced_process(annotation, pid);
    }
    return MIN(result, 0);
}

static int write_thread(struct annotation *annotation, int32_t tid)
{
    const struct history *history = annotation->history;
    int result = is_new(&annotation->written, (uint32_t)tid, ONCE_THREAD);
    if (result <= 0)
        return result;
    uint64_t next_from = TIME_NEVER; /* Samples can follow a thread's exit. */
    for (uint32_t i = history_last(&history->last_thread, tid); result >= 0 && i != HISTORY_NONE;
         i = history->threads.items[i].earlier) {
        const struct thread_note *thread = &history->threads.items[i].note;
        if (overlaps(annotation, thread->from, next_from))
            result = write_note(annotation, (struct note){NOTE_THREAD, .thread = *thread});
        next_from = thread->from;
    }
    return result;
}

static int write_process(struct annotation *annotation, int32_t pid)
{
    const struct history *history = annotation->history;
    int result = pid == NO_PID ? 0 : is_new(&annotation->written, (uint32_t)pid, ONCE_PROCESS);
    if (result <= 0)
        return result;
    for (uint32_t i = history_last(&history->last_image, pid); result >= 0 && i != HISTORY_NONE;
         i = history->images.items[i].earlier) {
        const struct process_note *process = &history->images.items[i].note;
        if (overlaps(annotation, process->from, process->until) &&
            (result = write_module(annotation, process->executable)) >= 0)
            result = write_note(annotation, (struct note){NOTE_PROCESS, .process = *process});
    }
    return result;
}

static int compare_addresses(const void *left, const void *right)
{
    const struct address_use *one = left, *other = right;
    return one->thread.pid != other->thread.pid ? COMPARE(one->thread.pid, other->thread.pid)
                                                : COMPARE(one->address, other->address);
}

int annotation_finish_segment(struct annotation *annotation)
{
    int result = 0;
    ARRAY_FOR_EACH(thread, &annotation->threads)
        if (result >= 0 && (result = write_thread(annotation, thread->tid)) >= 0)
            result = write_process(annotation, thread->pid);
    ARRAY_SORT(&annotation->addresses, compare_addresses);
    for (size_t first = 0; result >= 0 && first < annotation->addresses.count;) {
        struct process_use use = {annotation, annotation->addresses.items + first, 0};
        const int32_t pid = use.addresses->thread.pid;
        while (first < annotation->addresses.count && use.addresses[use.count].thread.pid == pid) {
            use.count++;
            first++;
        }
        result = visit_mappings(annotation, pid, write_used_mapping, &use);
    }
    annotation->threads.count = annotation->addresses.count = annotation->code_size = 0;
    annotation->from = annotation->until = 0;
    map_clear(&annotation->seen);
    map_clear(&annotation->written);
    return MIN(result, 0);
}
