#include "lib/trim/note_filter.h"

#include <errno.h>

#include "lib/base/map.h"

#define MAX_PASSES 12

/* The kinds of things that can be in use. Each is a subkey of the one map. */
enum use {
    USE_THREAD,
    USE_PROCESS,
    USE_MODULE,
    USE_FRAME,
    USE_SUBJECT,
    USE_FIRST_CPU, /* from here on, a CPU: the key is then the sequence number of a sample */
};

struct note_filter {
    struct bounds window;
    ARRAY(struct buffer) payloads;
    struct lives lives;
    struct map used;
    struct map callers; /* by frame */
    struct map waits;   /* that were seen open in the window or after it, by `began` and tid */
    bool has_trace;     /* whose threads and code only a decoder finds out */
    note_visitor *visit;
    void *context;
};

struct note_filter *note_filter_new(struct bounds window)
{
    struct note_filter *filter = malloc(sizeof *filter);
    if (filter)
        *filter = (struct note_filter){.window = window};
    return filter;
}

void note_filter_free(struct note_filter *filter)
{
    if (!filter)
        return;
    ARRAY_FOR_EACH(payload, &filter->payloads)
        buffer_free(payload);
    ARRAY_FREE(&filter->payloads);
    lives_release(&filter->lives);
    map_free(&filter->used);
    map_free(&filter->callers);
    map_free(&filter->waits);
    free(filter);
}

static bool is_in_window(const struct note_filter *filter, const struct note *note)
{
    struct bounds times;
    return !note_times(note, &times.min, &times.max) || bounds_overlap(times, filter->window);
}

static int learn(void *context, const struct note *note)
{
    struct note_filter *filter = context;
    filter->has_trace |= note->type == NOTE_TRACE && is_in_window(filter, note);
    if (note->type == NOTE_WAIT && note->wait.began <= filter->window.max &&
        note->wait.seen >= filter->window.min)
        return map_put(&filter->waits, note->wait.began, (uint32_t)note->wait.tid, 0) ? 0 : -ENOMEM;
    if (note->type == NOTE_MAPPING)
        return lives_add_mapping(&filter->lives, &note->mapping);
    if (note->type == NOTE_THREAD)
        return lives_add_thread(&filter->lives, &note->thread);
    if (note->type == NOTE_FRAME && note->frame.caller < note->frame.id)
        return map_put(&filter->callers, note->frame.id, 0, note->frame.caller) ? 0 : -ENOMEM;
    return 0;
}

int note_filter_add_block(struct note_filter *filter, struct buffer *payload)
{
    const struct bytes notes = buffer_bytes(payload);
    if (!ARRAY_PUSH(&filter->payloads, *payload))
        return -ENOMEM;
    *payload = (struct buffer){0};
    return note_block_visit(notes, learn, filter);
}

int note_filter_visit_all(const struct note_filter *filter, note_visitor *visit, void *context)
{
    int result = 0;
    ARRAY_FOR_EACH(payload, &filter->payloads)
        if (result == 0)
            result = note_block_visit(buffer_bytes(payload), visit, context);
    return result;
}

struct lives *note_filter_lives(struct note_filter *filter)
{
    return &filter->lives;
}

static bool use(struct note_filter *filter, uint32_t kind, uint64_t key)
{
    return map_put(&filter->used, key, kind, 0);
}

static bool is_used(const struct note_filter *filter, uint32_t kind, uint64_t key)
{
    return map_get(&filter->used, key, kind) != MAP_MISSING;
}

bool note_filter_use_thread(struct note_filter *filter, struct thread_use thread)
{
    return use(filter, USE_THREAD, (uint32_t)thread.tid) &&
           use(filter, USE_PROCESS, (uint32_t)thread.pid);
}

bool note_filter_use_unwound_stack(struct note_filter *filter, int32_t cpu, uint64_t sequence)
{
    return use(filter, USE_FIRST_CPU + (uint32_t)(cpu + 1), sequence);
}

static bool is_kept(const struct note_filter *filter, const struct note *note)
{
    switch (note->type) {
    case NOTE_THREAD:
        return filter->has_trace || is_used(filter, USE_THREAD, (uint32_t)note->thread.tid);
    case NOTE_PROCESS:
        return filter->has_trace || is_used(filter, USE_PROCESS, (uint32_t)note->process.pid);
    case NOTE_REMARK:
        return is_used(filter, USE_PROCESS, (uint32_t)note->remark.pid);
    case NOTE_MAPPING:
        return filter->has_trace || note->mapping.pid == KERNEL_PID ||
               is_used(filter, USE_PROCESS, (uint32_t)note->mapping.pid);
    case NOTE_MODULE:
        return is_used(filter, USE_MODULE, note->module.id);
    case NOTE_SYMBOL:
        return is_used(filter, USE_MODULE, note->symbol.module);
    case NOTE_BOUNDS:
        return is_used(filter, USE_MODULE, note->bounds.module);
    case NOTE_TEXT:
        return is_used(filter, USE_MODULE, note->text.module);
    case NOTE_SOURCE:
        return is_used(filter, USE_MODULE, note->source.module);
    case NOTE_SUBJECT:
        return is_used(filter, USE_SUBJECT, note->subject.id);
    case NOTE_CODE:
        return filter->has_trace;
    case NOTE_FRAME:
        return is_used(filter, USE_FRAME, note->frame.id);
    case NOTE_WAIT:
        return map_get(&filter->waits, note->wait.began, (uint32_t)note->wait.tid) != MAP_MISSING;
    case NOTE_UNWOUND:
        return is_used(filter, USE_FIRST_CPU + (uint32_t)(note->unwound.cpu + 1),
                       note->unwound.sequence);
    default:
        return is_in_window(filter, note);
    }
}

static bool use_frames(struct note_filter *filter, uint32_t id)
{
    for (; id && id != MAP_MISSING && !is_used(filter, USE_FRAME, id);
         id = map_get(&filter->callers, id, 0))
        if (!use(filter, USE_FRAME, id))
            return false;
    return true;
}

static bool use_for_process(struct note_filter *filter, const struct process_note *process)
{
    return use(filter, USE_MODULE, process->executable) &&
           (process->parent <= 0 ||
            note_filter_use_thread(filter, (struct thread_use){process->parent, process->parent}));
}

static int use_what_it_names(void *context, const struct note *note)
{
    struct note_filter *filter = context;
    if (!is_kept(filter, note))
        return 0;
    const bool has_memory =
        note->type == NOTE_THREAD    ? use(filter, USE_PROCESS, (uint32_t)note->thread.pid)
        : note->type == NOTE_PROCESS ? use_for_process(filter, &note->process)
        : note->type == NOTE_MAPPING ? use(filter, USE_MODULE, note->mapping.module)
        : note->type == NOTE_CONTEXT ? use(filter, USE_SUBJECT, note->reading.subject_id)
        : note->type == NOTE_UNWOUND ? use_frames(filter, note->unwound.leaf)
                                     : true;
    return has_memory ? 0 : -ENOMEM;
}

static int use_open_wait(void *context, const struct note *note)
{
    struct note_filter *filter = context;
    const struct wait_note *wait = &note->wait;
    return note->type != NOTE_WAIT || !is_kept(filter, note) ||
                   (note_filter_use_thread(filter, (struct thread_use){wait->pid, wait->tid}) &&
                    (wait->holder_tid <= 0 ||
                     use(filter, USE_THREAD, (uint32_t)wait->holder_tid)) &&
                    note_filter_use_unwound_stack(filter, NO_CPU, wait->sequence))
               ? 0
               : -ENOMEM;
}

static int visit_if_kept(void *context, const struct note *note)
{
    const struct note_filter *filter = context;
    return is_kept(filter, note) ? filter->visit(filter->context, note) : 0;
}

int note_filter_visit_kept(struct note_filter *filter, note_visitor *visit, void *context)
{
    filter->visit = visit;
    filter->context = context;
    int result = filter->waits.count ? note_filter_visit_all(filter, use_open_wait, filter) : 0;
    /* Threads name processes, and those name modules and parents, which may stand earlier. */
    for (size_t pass = 0, known = SIZE_MAX;
         result == 0 && pass < MAX_PASSES && filter->used.count != known; pass++) {
        known = filter->used.count;
        result = note_filter_visit_all(filter, use_what_it_names, filter);
    }
    return result < 0 ? result : note_filter_visit_all(filter, visit_if_kept, filter);
}
