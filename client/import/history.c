#include "client/import/history.h"

#include <errno.h>
#include <stdio.h>

#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/elf/kallsyms.h"
#include "lib/format/sample.h"

enum {
    MAX_ANCESTORS = 256,
    KSYMBOL_UNREGISTER = 1,
    MMAP2_IDENTITY_SIZE = 24,
};

void history_release(struct history *history)
{
    dictionary_free(&history->texts);
    ARRAY_FREE(&history->changes);
    ARRAY_FREE(&history->modules);
    ARRAY_FREE(&history->threads);
    ARRAY_FREE(&history->images);
    ARRAY_FREE(&history->mappings);
    map_free(&history->module_ids);
    map_free(&history->last_thread);
    map_free(&history->last_image);
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Returns the module's id, or 0 without memory. Its texts are copied. */
static uint32_t add_module(struct history *history, struct history_module module)
{
    struct dictionary *texts = &history->texts;
    const struct bytes id = module.note.build_id;
    const uint32_t path = dictionary_add(texts, module.note.path, strlen(module.note.path));
    const uint32_t build = dictionary_add(texts, id.size ? id.data : (const uint8_t *)"", id.size);
    if (path == MAP_MISSING || build == MAP_MISSING)
        return 0;
    const uint64_t key = module.inode ^ module.landmark_address ^ (uint64_t)build << 32;
    const uint32_t known = map_get(&history->module_ids, key, path);
    if (known != MAP_MISSING)
        return known;
    module.note.id = (uint32_t)history->modules.count + 1;
    module.note.path = (const char *)dictionary_at(texts, path)->data;
    module.note.build_id = *dictionary_at(texts, build);
    if (module.landmark && !(module.landmark = dictionary_intern(texts, module.landmark)))
        return 0;
    return ARRAY_PUSH(&history->modules, module) &&
                   map_put(&history->module_ids, key, path, module.note.id)
               ? module.note.id
               : 0;
}

static enum module_kind user_kind(const char *path)
{
    if (strcmp(path, "[vdso]") == 0)
        return MODULE_VDSO;
    return path[0] != '/' || starts_with(path, "//anon") || starts_with(path, "/dev/zero") ||
                   starts_with(path, "/anon_hugepage")
               ? MODULE_ANONYMOUS
               : MODULE_FILE;
}

static int parse_mapping(struct history *history, const struct perf_record *record,
                         struct change *change)
{
    struct cursor in = record->body;
    struct mapping_note *mapping = &change->mapping;
    struct history_module module = {0};
    change->pid = (int32_t)cursor_u32(&in);
    change->tid = (int32_t)cursor_u32(&in);
    mapping->start = cursor_u64(&in);
    mapping->size = cursor_u64(&in);
    mapping->offset = cursor_u64(&in);
    if (record->type == PERF_RECORD_MMAP2) {
        struct cursor identity = cursor_slice(&in, MMAP2_IDENTITY_SIZE);
        cursor_u64(&in); /* protection and flags */
        if (record->misc & MISC_MMAP_BUILD_ID) {
            const size_t size = cursor_u8(&identity);
            cursor_take(&identity, 3);
            module.note.build_id = (struct bytes){identity.next, MIN(size, identity.left)};
        } else {
            cursor_u64(&identity); /* the device */
            module.inode = cursor_u64(&identity);
        }
    }
    const char *path = module.note.path = cursor_string(&in);
    if (in.failed)
        return -EBADMSG;
    const unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    if (mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER)
        return 0;

    module.note.kind = user_kind(path);
    if (mode == PERF_RECORD_MISC_KERNEL || change->pid == KERNEL_PID) {
        change->pid = KERNEL_PID;
        module.note.kind = MODULE_KERNEL_MODULE;
        if (starts_with(path, KERNEL_PATH)) {
            module.note.kind = MODULE_KERNEL;
            module.note.path = KERNEL_PATH;
            module.landmark = path + strlen(KERNEL_PATH);
            module.landmark_address = mapping->offset;
            if (mapping->size == 0) /* kptr_restrict hid it */
                mapping->size = UINT64_MAX;
        }
        mapping->offset = mapping->start;
    } else if (module.note.kind == MODULE_VDSO) {
        mapping->offset = 0;
    } else if (module.note.kind == MODULE_ANONYMOUS) {
        mapping->offset = mapping->start;
    }
    mapping->size = MIN(mapping->size, UINT64_MAX - mapping->start);
    mapping->module = add_module(history, module);
    return mapping->module ? mapping->size > 0 : -ENOMEM;
}

static int parse_kernel_symbol(struct history *history, struct cursor in, struct change *change)
{
    struct mapping_note *mapping = &change->mapping;
    mapping->start = mapping->offset = cursor_u64(&in);
    mapping->size = cursor_u32(&in);
    cursor_u16(&in);
    const uint16_t flags = cursor_u16(&in);
    const char *name = cursor_string(&in);
    if (in.failed || mapping->size > UINT64_MAX - mapping->start)
        return -EBADMSG;
    if (flags & KSYMBOL_UNREGISTER)
        return 0;
    change->pid = KERNEL_PID;
    mapping->module =
        add_module(history, (struct history_module){.note = {.kind = MODULE_BPF, .path = name},
                                                    .landmark = name,
                                                    .landmark_address = mapping->start});
    return mapping->module ? 1 : -ENOMEM;
}

static int parse_task(struct history *history, const struct perf_record *record,
                      struct change *change)
{
    struct cursor in = record->body;
    change->is_exec = record->misc & PERF_RECORD_MISC_COMM_EXEC;
    change->pid = (int32_t)cursor_u32(&in);
    if (record->type == PERF_RECORD_COMM) {
        change->tid = (int32_t)cursor_u32(&in);
        if (!(change->comm = dictionary_intern(&history->texts, cursor_string(&in))))
            return -ENOMEM;
    } else {
        change->parent_pid = (int32_t)cursor_u32(&in);
        change->tid = (int32_t)cursor_u32(&in);
        change->parent_tid = (int32_t)cursor_u32(&in);
    }
    return in.failed ? -EBADMSG : change->pid >= 0 && change->tid >= 0;
}

int history_add(struct history *history, const struct perf_record *record, uint64_t time)
{
    struct change change = {
        .time = time, .order = (uint32_t)history->changes.count, .type = record->type};
    int result;
    if (record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2)
        result = parse_mapping(history, record, &change);
    else if (record->type == PERF_RECORD_KSYMBOL)
        result = parse_kernel_symbol(history, record->body, &change);
    else
        result = parse_task(history, record, &change);
    return result > 0 && !ARRAY_PUSH(&history->changes, change) ? -ENOMEM : result;
}

static struct thread_note *current_thread(const struct history *history, int32_t tid)
{
    const uint32_t last = history_last(&history->last_thread, tid);
    return last < history->threads.count ? &history->threads.items[last].note : NULL;
}

static bool begin_thread(struct history *history, const struct change *change, const char *comm,
                         enum life_change cause)
{
    struct thread_version version = {.note = {change->tid, change->pid, change->time, TIME_NEVER,
                                              .began_by = change->time ? cause : LIFE_UNKNOWN,
                                              .comm = comm},
                                     .earlier = history_last(&history->last_thread, change->tid)};
    struct thread_note *current = current_thread(history, change->tid);
    if (current && current->from == change->time) {
        *current = version.note;
        return true;
    }
    if (current && current->until == TIME_NEVER) {
        current->until = change->time;
        current->ended_by = cause == LIFE_FORK ? LIFE_UNKNOWN : cause;
    }
    return ARRAY_PUSH(&history->threads, version) &&
           map_put(&history->last_thread, (uint32_t)change->tid, 0,
                   (uint32_t)history->threads.count - 1);
}

/* An image outlasts its process's exit, which samples can still follow. */
static bool begin_image(struct history *history, int32_t pid, uint64_t time, int32_t parent,
                        uint32_t forked_from)
{
    struct image image = {.note = {.pid = pid, .parent = parent, .from = time, .until = TIME_NEVER},
                          .earlier = history_last(&history->last_image, pid),
                          .forked_from = forked_from,
                          .last_mapping = HISTORY_NONE};
    if (image.earlier != HISTORY_NONE) {
        struct process_note *earlier = &history->images.items[image.earlier].note;
        image.note.parent = parent ? parent : earlier->parent;
        if (time == 0) {
            earlier->parent = image.note.parent;
            return true;
        }
        earlier->until = time;
    }
    if (forked_from != HISTORY_NONE)
        image.note.executable = history->images.items[forked_from].note.executable;
    return ARRAY_PUSH(&history->images, image) &&
           map_put(&history->last_image, (uint32_t)pid, 0, (uint32_t)history->images.count - 1);
}

static bool apply_mapping(struct history *history, const struct change *change)
{
    if (history_last(&history->last_image, change->pid) == HISTORY_NONE &&
        !begin_image(history, change->pid, 0, 0, HISTORY_NONE))
        return false;
    struct image *image = &history->images.items[history_last(&history->last_image, change->pid)];
    struct image_mapping mapping = {change->mapping, image->last_mapping};
    mapping.note.from = change->time;
    if (!image->note.executable &&
        history->modules.items[mapping.note.module - 1].note.kind == MODULE_FILE)
        image->note.executable = mapping.note.module;
    image->last_mapping = (uint32_t)history->mappings.count;
    return ARRAY_PUSH(&history->mappings, mapping);
}

static bool apply_fork(struct history *history, const struct change *change)
{
    const struct thread_note *namesake =
        current_thread(history, change->time ? change->parent_tid : change->tid);
    if (!begin_thread(history, change, namesake ? namesake->comm : NULL, LIFE_FORK))
        return false;
    if (change->pid != change->tid || change->pid == change->parent_pid)
        return true;
    const bool inherits = change->time && !change->is_exec && change->parent_pid != KERNEL_PID;
    return begin_image(history, change->pid, change->time, change->parent_pid,
                       inherits ? history_last(&history->last_image, change->parent_pid)
                                : HISTORY_NONE);
}

static bool apply(struct history *history, const struct change *change)
{
    struct thread_note *thread = current_thread(history, change->tid);
    switch (change->type) {
    case PERF_RECORD_FORK:
        return apply_fork(history, change);
    case PERF_RECORD_COMM:
        return begin_thread(history, change, change->comm,
                            change->is_exec ? LIFE_EXEC : LIFE_RENAME) &&
               (!change->is_exec ||
                begin_image(history, change->pid, change->time, 0, HISTORY_NONE));
    case PERF_RECORD_EXIT:
        if (thread && thread->until == TIME_NEVER && change->time > thread->from) {
            thread->until = change->time;
            thread->ended_by = LIFE_EXIT;
        }
        return true;
    default:
        return apply_mapping(history, change);
    }
}

static int compare_changes(const void *left, const void *right)
{
    const struct change *one = left, *other = right;
    return one->time != other->time ? COMPARE(one->time, other->time)
                                    : COMPARE(one->order, other->order);
}

/* Nothing happens to a thread before its fork, whatever an estimate says. */
static bool clamp_estimates(struct history *history)
{
    CLEANUP(map_free) struct map forks = {0};
    for (size_t i = 0; i < history->changes.count; i++) {
        const struct change *change = &history->changes.items[i];
        if (change->type == PERF_RECORD_FORK &&
            !map_put(&forks, (uint32_t)change->tid, 0, (uint32_t)i))
            return false;
    }
    ARRAY_FOR_EACH(change, &history->changes) {
        const uint32_t fork = change->latest ? history_last(&forks, change->tid) : HISTORY_NONE;
        if (fork != HISTORY_NONE && history->changes.items[fork].time < change->latest)
            change->time = MAX(change->time, history->changes.items[fork].time + 1);
    }
    return true;
}

int history_settle(struct history *history, const struct perf_header *header)
{
    ARRAY_FOR_EACH(module, &history->modules)
        if (module->note.build_id.size == 0)
            module->note.build_id = perf_header_build_id(header, module->note.path);
    const struct history_module guest = {.note = {.kind = MODULE_GUEST, .path = GUEST_PATH},
                                         .landmark = GUEST_PATH};
    const struct change in_guest = {
        .type = PERF_RECORD_MMAP,
        .pid = KERNEL_PID,
        .mapping = {.start = GUEST_ADDRESS, .size = 1, .module = add_module(history, guest)}};
    if (!in_guest.mapping.module || !ARRAY_PUSH(&history->changes, in_guest) ||
        !clamp_estimates(history) ||
        !begin_thread(history, &(struct change){0}, "swapper", LIFE_UNKNOWN))
        return -ENOMEM;
    ARRAY_SORT(&history->changes, compare_changes);
    ARRAY_FOR_EACH(change, &history->changes)
        if (!apply(history, change))
            return -ENOMEM;
    ARRAY_FREE(&history->changes);
    return 0;
}

int history_visit_mappings(const struct history *history, const struct image *image,
                           note_visitor *visit, void *context)
{
    /* What is inherited keeps its own time, and with it its rank among mappings that overlap. */
    const struct image *owner = image;
    uint64_t limit = TIME_NEVER;
    for (unsigned depth = 0; depth < MAX_ANCESTORS; depth++) {
        for (uint32_t i = owner->last_mapping; i != HISTORY_NONE;
             i = history->mappings.items[i].earlier) {
            struct note note = {NOTE_MAPPING, .mapping = history->mappings.items[i].note};
            if (note.mapping.from > limit)
                continue;
            note.mapping.pid = image->note.pid;
            note.mapping.until = image->note.until;
            if (image->earlier != HISTORY_NONE) /* That time is another process's. */
                note.mapping.from = MAX(note.mapping.from, image->note.from);
            const int result = visit(context, &note);
            if (result < 0)
                return result;
        }
        if (owner->forked_from == HISTORY_NONE)
            break;
        limit = owner->note.from;
        owner = &history->images.items[owner->forked_from];
    }
    return 0;
}
