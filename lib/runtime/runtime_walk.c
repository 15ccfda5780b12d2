#include "lib/runtime/runtime_walk.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/base/dictionary.h"
#include "lib/base/quantity.h"
#include "lib/elf/source_chain.h"
#include "lib/runtime/frame_address.h"

#define KEEP_FOR (10 * MINUTE)
#define KEEP_ENDED_FOR (15 * SECOND) /* another recorder may still have samples of it */
#define MAX_FRAME_BYTES (32 * MIB)   /* in one job */

enum {
    MAX_PROCESSES = 512,
    MAX_ATTEMPTS = 4, /* at a job */
};

struct runtime_process {
    struct runtime_walker *walker;
    const struct runtime *runtime;
    struct runtime_use use;
    uint64_t file_key;
    uint64_t expires;
    uint64_t job_number; /* the last that had a sample of it */
    uint32_t use_index;  /* in that job */
    bool is_open;
    void *state;
    char remark[RUNTIME_MAX_REMARK + 1];
};

struct runtime_walker {
    const struct machine *machine;
    struct unwinder *unwinder;
    ARRAY(struct runtime_process *) processes;
    void *shared[RUNTIME_RANGES]; /* by runtime */
    uint64_t job_number;

    /* Of the job in hand. */
    const struct runtime_job *job;
    const struct unwind_source *source;
    struct buffer *reply;
    ARRAY(struct runtime_process *) by_use; /* NULL until it is needed */
    const struct stack_dump *dump;
    struct dictionary frames;
    struct buffer description;
    bool wants_haste;
    uint64_t woven[UNWIND_MAX_FRAMES];
};

struct runtime_walker *runtime_walker_new(const struct machine *machine)
{
    struct runtime_walker *walker = calloc(1, sizeof *walker);
    if (!walker)
        return NULL;
    walker->machine = machine;
    if (!(walker->unwinder = unwinder_new(machine)))
        runtime_walker_free(TAKE_POINTER(walker));
    return walker;
}

static void close_process(struct runtime_walker *walker, size_t index)
{
    struct runtime_process *process = walker->processes.items[index];
    if (process->is_open && process->runtime->close)
        process->runtime->close(process->state);
    free(process);
    walker->processes.items[index] = walker->processes.items[--walker->processes.count];
    for (unsigned i = 0; walker->processes.count == 0 && runtime_at(i); i++)
        if (walker->shared[i])
            runtime_at(i)->free_shared(TAKE_POINTER(walker->shared[i]));
}

void runtime_walker_free(struct runtime_walker *walker)
{
    if (!walker)
        return;
    while (walker->processes.count > 0)
        close_process(walker, 0);
    ARRAY_FREE(&walker->processes);
    ARRAY_FREE(&walker->by_use);
    buffer_free(&walker->description);
    unwinder_free(walker->unwinder);
    free(walker);
}

uint64_t runtime_walker_expire(struct runtime_walker *walker, uint64_t now)
{
    uint64_t next = TIME_NEVER;
    for (size_t i = walker->processes.count; i-- > 0;) {
        const uint64_t expires = walker->processes.items[i]->expires;
        if (now >= expires)
            close_process(walker, i);
        else
            next = MIN(next, expires + KEEP_ENDED_FOR); /* so that several share it */
    }
    return next;
}

/* Closes the process that would expire first, unless the job in hand needs them all. */
static bool make_room(struct runtime_walker *walker)
{
    if (walker->processes.count < MAX_PROCESSES)
        return ARRAY_RESERVE(&walker->processes, 1);
    struct runtime_process *const *processes = walker->processes.items;
    size_t first = SIZE_MAX;
    for (size_t i = 0; i < walker->processes.count; i++)
        if (processes[i]->job_number != walker->job_number &&
            (first == SIZE_MAX || processes[i]->expires < processes[first]->expires))
            first = i;
    if (first != SIZE_MAX)
        close_process(walker, first);
    /* A job's processes are closed with the next one's, so it may go past the limit. */
    return ARRAY_RESERVE(&walker->processes, 1);
}

/* NULL if the file cannot be read for now, or without memory. */
static struct runtime_process *open_process(struct runtime_walker *walker, uint32_t index,
                                            uint64_t file_key)
{
    const struct runtime_use *use = &walker->job->uses[index];
    const struct elf_file *file = walker->job->open_file(walker->source->context, use->file);
    struct runtime_process *process = file && make_room(walker) ? malloc(sizeof *process) : NULL;
    if (!process)
        return NULL;
    *process = (struct runtime_process){walker, runtime_at(use->runtime), *use, file_key,
                                        .use_index = index};
    walker->processes.items[walker->processes.count++] = process;
    uint64_t bias;
    process->is_open = elf_file_header(file)->e_machine == walker->machine->elf_machine &&
                       elf_file_bias(file, use->start, use->offset, &bias) &&
                       process->runtime->open(process, file, bias, &process->state);
    return process;
}

static struct runtime_process *find_process(struct runtime_walker *walker, uint32_t index)
{
    const struct runtime_use *use = &walker->job->uses[index];
    const uint64_t file_key = walker->source->key(walker->source->context, use->file);
    ARRAY_FOR_EACH(known, &walker->processes)
        if ((*known)->use.pid == use->pid && (*known)->use.from == use->from &&
            (*known)->use.start == use->start && (*known)->file_key == file_key)
            return *known;
    return open_process(walker, index, file_key);
}

/* That of the dump's nth use, if it is open and applies at the dump's time. */
static struct runtime_process *process_of(struct runtime_walker *walker,
                                          const struct stack_dump *dump, uint32_t nth)
{
    const uint32_t index = dump->first_runtime + nth;
    if (index >= walker->by_use.count || dump->time >= walker->job->uses[index].until)
        return NULL;
    struct runtime_process **place = &walker->by_use.items[index];
    if (!*place && (*place = find_process(walker, index))) {
        struct runtime_process *process = *place;
        process->job_number = walker->job_number;
        process->use_index = index;
        process->expires =
            walker->job->now + (walker->job->uses[index].has_ended ? KEEP_ENDED_FOR : KEEP_FOR);
        if (process->is_open && process->runtime->begin_job)
            process->runtime->begin_job(process->state);
    }
    return *place && (*place)->is_open ? *place : NULL;
}

static enum unwind_outcome step(void *context, const struct stack_dump *dump,
                                struct frame_state *state, uint64_t *frame)
{
    for (uint32_t i = 0; i < dump->runtime_count; i++) {
        const struct runtime_process *process = process_of(context, dump, i);
        const enum unwind_outcome outcome =
            process && process->runtime->step
                ? process->runtime->step(process->state, dump, state, frame)
                : UNWIND_NOT_MINE;
        if (outcome != UNWIND_NOT_MINE)
            return outcome;
    }
    return UNWIND_NOT_MINE;
}

static void weave(void *context, struct unwound unwound)
{
    struct runtime_walker *walker = context;
    struct runtime_sample sample = {.dump = walker->dump++, .native = unwound};
    for (uint32_t i = 0; i < sample.dump->runtime_count; i++) {
        const struct runtime_process *process = process_of(walker, sample.dump, i);
        if (!process || !process->runtime->weave ||
            !stack_dump_find(sample.dump, walker->source->pool, &sample.copy))
            continue;
        bool is_whole = unwound.is_whole;
        const uint32_t depth =
            process->runtime->weave(process->state, &sample, walker->woven, &is_whole);
        if (depth > 0) {
            unwound.stack = (struct stack){walker->woven, depth};
            unwound.is_whole = is_whole;
            break;
        }
    }
    walker->job->put_stack(walker->reply, unwound);
}

static bool confirm(const struct runtime_walker *walker, bool is_next_last)
{
    bool is_confirmed = true;
    ARRAY_FOR_EACH(process, &walker->by_use)
        if (*process && (*process)->is_open && (*process)->runtime->confirm_job)
            is_confirmed &= (*process)->runtime->confirm_job((*process)->state, is_next_last);
    return is_confirmed;
}

static void put_findings(const struct runtime_walker *walker, struct buffer *reply)
{
    buffer_put_byte(reply, walker->wants_haste);
    buffer_put_varint(reply, walker->frames.entries.count);
    ARRAY_FOR_EACH(frame, &walker->frames.entries)
        buffer_put_sized(reply, (*frame)->data, (*frame)->size);
    for (size_t i = 0; i < walker->by_use.count; i++) {
        const struct runtime_process *process = walker->by_use.items[i];
        if (process && *process->remark) {
            buffer_put_varint(reply, i);
            buffer_put(reply, process->remark, strlen(process->remark) + 1);
        }
    }
}

void runtime_walker_answer(struct runtime_walker *walker, const struct runtime_job *job,
                           const struct unwind_source *source, struct buffer *reply)
{
    walker->job_number++;
    walker->job = job;
    walker->source = source;
    walker->reply = reply;
    walker->wants_haste = false;
    walker->by_use.count = 0;
    for (size_t i = 0; i < job->use_count && ARRAY_PUSH(&walker->by_use, NULL); i++)
        continue;
    struct unwind_source guided = *source;
    guided.step = step;
    guided.step_context = walker;
    for (int attempt = 1;; attempt++) {
        walker->dump = job->dumps;
        unwinder_walk_all(walker->unwinder, &guided, job->dumps, job->dump_count, weave, walker);
        if (confirm(walker, attempt + 1 == MAX_ATTEMPTS) || attempt == MAX_ATTEMPTS)
            break;
        buffer_clear(reply);
    }
    put_findings(walker, reply);
    dictionary_free(&walker->frames);
}

static void put_text(struct buffer *out, const char *text)
{
    buffer_put(out, text, strnlen(text, RUNTIME_MAX_TEXT));
    buffer_put_byte(out, 0);
}

static uint64_t add_frame(struct runtime_process *process, enum runtime_frame_kind kind,
                          const struct runtime_call *calls, size_t count)
{
    struct runtime_walker *walker = process->walker;
    struct buffer *out = &walker->description;
    buffer_clear(out);
    buffer_put_byte(out, (uint8_t)process->use.runtime);
    buffer_put_byte(out, (uint8_t)kind);
    for (size_t i = count - MIN(count, (size_t)SOURCE_MAX_DEPTH); i < count; i++) {
        put_text(out, calls[i].function);
        put_text(out, calls[i].file);
        buffer_put_varint(out, calls[i].line);
        buffer_put_byte(out, calls[i].holds_monitor);
    }
    if (out->failed || count == 0)
        return 0;
    const uint32_t number = walker->frames.bytes_held < MAX_FRAME_BYTES
                                ? dictionary_add(&walker->frames, out->data, out->size)
                                : dictionary_find(&walker->frames, out->data, out->size);
    return number == MAP_MISSING ? 0 : runtime_address(process->use.runtime, number);
}

uint64_t runtime_frame(struct runtime_process *process, const struct runtime_call *calls,
                       size_t count)
{
    return add_frame(process, RUNTIME_FRAME_FUNCTION, calls, count);
}

uint64_t runtime_stub_frame(struct runtime_process *process, const char *name)
{
    return add_frame(process, RUNTIME_FRAME_STUB, &(struct runtime_call){name, "", 0, false}, 1);
}

void runtime_remark(struct runtime_process *process, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(process->remark, sizeof process->remark, format, arguments);
    va_end(arguments);
    for (char *letter = process->remark; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = '?';
}

void **runtime_shared(const struct runtime_process *process)
{
    return &process->walker->shared[process->use.runtime];
}

const struct machine *runtime_machine(const struct runtime_process *process)
{
    return process->walker->machine;
}

void runtime_read_pieces(struct runtime_process *process, struct runtime_piece *pieces,
                         size_t count)
{
    const struct runtime_walker *walker = process->walker;
    for (size_t i = 0; i < count; i++)
        pieces[i].failure = EIO;
    for (size_t first = 0, end; first < count; first = MAX(end, first + 1)) {
        uint64_t size = 0;
        for (end = first; end < count && size + pieces[end].size <= RUNTIME_MAX_READ; end++)
            size += pieces[end].size;
        if (end > first)
            walker->job->read(walker->source->context, process->use_index, pieces + first,
                              end - first);
    }
}

void runtime_hurry(struct runtime_process *process)
{
    process->walker->wants_haste = true;
}
