#include "lib/segment/unwinding.h"

#include "lib/base/clock.h"
#include "lib/base/quantity.h"
#include "lib/segment/references.h"

/* Less than the pool, so that one recorder's flood leaves room for the others. */
#define MAX_BYTES_HELD (80 * MIB)
/* Frames are described anew this often, in case a file could not be read at the time. */
#define TRUST_DESCRIPTIONS_FOR (10 * SECOND)

enum {
    MAX_MAPPINGS = 4096,   /* of one process */
    MAX_RUNTIME_FILES = 8, /* likewise */
    MAX_DESCRIBED = 64 * 1024,
};

/* Gathers the mappings of a job's processes. */
struct collection {
    const struct process_table *table;
    const struct process *process;
    struct symbol_job *job;
    bool wants_runtimes;
    size_t first_runtime; /* of this process's */
    struct map file_by_key;
    size_t count;                         /* of this process's */
    ARRAY(struct unwind_mapping) current; /* which go after those that have ended */
};

static void count_stacks(struct cut_stacks *stacks, uint64_t count, uint64_t from, uint64_t until)
{
    if (count == 0)
        return;
    if (stacks->count > 0) {
        from = MIN(from, stacks->from);
        until = MAX(until, stacks->until);
    }
    *stacks = (struct cut_stacks){stacks->count + count, from, until};
}

static void cut(struct unwinding *unwinding, uint64_t count, uint64_t from, uint64_t until)
{
    count_stacks(&unwinding->cut, count, from, until);
}

struct symbol_job *unwinding_take_dumps(struct unwinding *unwinding, struct batch *batch,
                                        struct bounds times)
{
    if (batch->dumps.list.count == 0)
        return NULL;
    struct symbol_job *job =
        unwinding->bytes_held < MAX_BYTES_HELD ? symbol_job_new(JOB_UNWIND) : NULL;
    if (!job) {
        cut(unwinding, batch->dumps.list.count, times.min, times.max);
        return NULL;
    }
    job->from = times.min;
    job->until = times.max;
    job->dumps = batch->dumps;
    batch->dumps = (struct stack_dumps){0};
    unwinding->bytes_held += stack_dumps_weight(&job->dumps);
    return job;
}

/* A process that is alive is the surest way to its files. False without memory. */
static bool collect_file(struct collection *collection, const struct mapping *mapping,
                         uint32_t *index)
{
    struct symbol_job *job = collection->job;
    const struct code_file *file = &mapping->module->file;
    *index = map_get(&collection->file_by_key, file->key, 0);
    if (*index == MAP_MISSING) {
        *index = (uint32_t)job->files.count;
        if (!symbol_job_add_file(job, file))
            return false;
        map_put(&collection->file_by_key, file->key, 0, *index);
    } else if (!job->files.items[*index].user.has_ended ||
               collection->process->version.until != TIME_NEVER) {
        return true;
    }
    job->files.items[*index].user =
        process_table_user(collection->table, collection->process, mapping);
    return true;
}

static void collect_runtime(struct collection *collection, const struct mapping *mapping,
                            const struct unwind_mapping *served)
{
    struct symbol_job *job = collection->job;
    const struct version *version = &collection->process->version;
    unsigned runtime;
    if (!collection->wants_runtimes || mapping->module->file.kind != MODULE_FILE ||
        job->runtimes.count - collection->first_runtime == MAX_RUNTIME_FILES ||
        !runtime_of_file(mapping->module->file.path, &runtime))
        return;
    for (size_t i = collection->first_runtime; i < job->runtimes.count; i++)
        if (job->runtimes.items[i].file == served->file &&
            job->runtimes.items[i].until == served->until)
            return;
    (void)ARRAY_PUSH(&job->runtimes,
                     (struct runtime_use){version->id, runtime, served->file,
                                          version->until != TIME_NEVER, version->from,
                                          served->until, mapping->start, mapping->offset});
}

static void collect_mapping(void *context, const struct mapping *mapping)
{
    struct collection *collection = context;
    struct symbol_job *job = collection->job;
    const bool is_anonymous = mapping->module->file.kind == MODULE_ANONYMOUS;
    struct unwind_mapping served = {mapping->start, mapping->size, mapping->offset,
                                    MIN(mapping->until, collection->process->replaced),
                                    UNWIND_NO_FILE};
    if (mapping->module->is_data ||
        collection->count >= (is_anonymous ? MAX_MAPPINGS / 2 : MAX_MAPPINGS) ||
        mapping->from > job->until || mapping->until <= job->from ||
        (!is_anonymous && !collect_file(collection, mapping, &served.file)))
        return;
    collect_runtime(collection, mapping, &served);
    collection->count += served.until == TIME_NEVER ? ARRAY_PUSH(&collection->current, served)
                                                    : ARRAY_PUSH(&job->mappings, served);
}

static void collect_process(struct collection *collection, struct stack_dump *dump)
{
    struct symbol_job *job = collection->job;
    dump->first_mapping = (uint32_t)job->mappings.count;
    collection->first_runtime = job->runtimes.count;
    collection->count = collection->current.count = 0;
    HISTORY_FOR_EACH_DURING(version, process_table_processes(collection->table), dump->pid,
                            job->from, job->until) {
        collection->process = (const struct process *)version;
        address_space_visit(collection->process->space, collect_mapping, collection);
    }
    dump->first_runtime = (uint32_t)collection->first_runtime;
    dump->runtime_count = (uint32_t)(job->runtimes.count - collection->first_runtime);
    dump->ended_mappings = (uint16_t)(job->mappings.count - dump->first_mapping);
    ARRAY_FOR_EACH(mapping, &collection->current)
        if (ARRAY_PUSH(&job->mappings, *mapping))
            dump->current_mappings++;
}

void unwinding_ask(struct unwinding *unwinding, struct symbol_job *job)
{
    if (!job)
        return;
    struct naming *naming = unwinding->naming;
    struct collection collection = {
        .table = naming->table, .job = job, .wants_runtimes = naming->wants_runtimes};
    CLEANUP(map_free) struct map first_by_pid = {0};
    struct stack_dump *dumps = job->dumps.list.items;
    for (uint32_t i = 0; i < job->dumps.list.count; i++) {
        const uint32_t first = map_get(&first_by_pid, (uint32_t)dumps[i].pid, 0);
        if (first == MAP_MISSING) {
            map_put(&first_by_pid, (uint32_t)dumps[i].pid, 0, i);
            collect_process(&collection, &dumps[i]);
        } else {
            dumps[i].first_mapping = dumps[first].first_mapping;
            dumps[i].ended_mappings = dumps[first].ended_mappings;
            dumps[i].current_mappings = dumps[first].current_mappings;
            dumps[i].first_runtime = dumps[first].first_runtime;
            dumps[i].runtime_count = dumps[first].runtime_count;
        }
    }
    map_free(&collection.file_by_key);
    ARRAY_FREE(&collection.current);
    job->segment = naming->notes->serial;
    count_stacks(&unwinding->unanswered, job->dumps.list.count, job->from, job->until);
    naming->outlet.submit(naming->outlet.context, job);
}

void unwinding_discard(struct unwinding *unwinding, struct symbol_job *job)
{
    if (!job)
        return;
    unwinding->bytes_held -= stack_dumps_weight(&job->dumps);
    cut(unwinding, job->dumps.list.count, job->from, job->until);
    symbol_job_free(job);
}

/* The last stack that was noted, with its frames' ids from the outermost inwards. */
struct noted_stack {
    struct stack stack;
    uint32_t ids[UNWIND_MAX_FRAMES];
};

/* Gives each frame its id. False without memory. */
static bool note_frames(struct unwinding *unwinding, struct stack stack, struct noted_stack *noted)
{
    const struct stack last = noted->stack;
    uint32_t level = 0;
    while (level < MIN(stack.depth, last.depth) &&
           stack.frames[stack.depth - 1 - level] == last.frames[last.depth - 1 - level])
        level++;
    noted->stack.depth = 0;
    for (; level < stack.depth; level++) {
        const uint64_t address = stack.frames[stack.depth - 1 - level];
        const uint32_t caller = level > 0 ? noted->ids[level - 1] : 0;
        uint32_t id = map_get(&unwinding->frames, address, caller);
        if (id == MAP_MISSING) {
            if (!map_put(&unwinding->frames, address, caller, unwinding->frame_count + 1))
                return false;
            id = ++unwinding->frame_count;
            process_notes_write(unwinding->naming->notes,
                                &(struct note){.type = NOTE_FRAME, .frame = {id, caller, address}});
        }
        noted->ids[level] = id;
    }
    noted->stack = stack;
    return true;
}

/* Of the frame at that depth below the leaf, or 0 if there is none. */
static uint32_t id_at(const struct noted_stack *noted, uint32_t depth)
{
    return depth < noted->stack.depth ? noted->ids[noted->stack.depth - 1 - depth] : 0;
}

/*
 * A frame that has been described stands for its callers too, while its process is unchanged.
 * Generated code may be given new names at any time, so its descriptions last for only one job.
 */
static void describe_frames(struct unwinding *unwinding, const struct symbol_job *job, int32_t pid,
                            const struct noted_stack *noted)
{
    const struct stack stack = noted->stack;
    const struct process *process = process_table_process(unwinding->naming->table, pid);
    const bool is_steady = process && !process->generated && process->changed < job->from &&
                           process->version.from < job->from;
    const uint32_t stamp =
        (uint32_t)((is_steady ? process->changed ^ process->version.from : job->answered) %
                   MAP_MISSING);
    uint32_t depth = 0;
    while (depth < stack.depth &&
           map_get(&unwinding->described, (uint32_t)pid, id_at(noted, depth)) != stamp)
        map_put(&unwinding->described, (uint32_t)pid, id_at(noted, depth++), stamp);
    references_describe_stack(unwinding->naming, pid, (struct stack){stack.frames, depth},
                              job->from, job->until);
}

void unwinding_take_answer(struct unwinding *unwinding, const struct symbol_job *job)
{
    struct naming *naming = unwinding->naming;
    unwinding->bytes_held -= stack_dumps_weight(&job->dumps);
    if (job->segment != naming->notes->serial)
        return;
    unwinding->unanswered.count -= job->dumps.list.count;
    if (unwinding->described.count > MAX_DESCRIBED ||
        job->answered > unwinding->described_since + TRUST_DESCRIPTIONS_FOR) {
        map_clear(&unwinding->described);
        unwinding->described_since = job->answered;
    }
    if (job->result == 0)
        runtime_frames_take_answer(&naming->runtime_frames, naming->notes, job);
    struct noted_stack noted = {0};
    for (size_t i = 0; i < job->dumps.list.count; i++) {
        const struct stack_dump *dump = &job->dumps.list.items[i];
        const struct unwound_stack *unwound = job->result == 0 ? &job->stacks.items[i] : NULL;
        struct stack stack = {0};
        if (unwound && unwound->depth > 0)
            stack = (struct stack){job->frames.items + unwound->first_frame, unwound->depth};
        if (!unwound || !note_frames(unwinding, stack, &noted)) {
            cut(unwinding, 1, job->from, job->until);
            continue;
        }
        process_notes_write(naming->notes,
                            &(struct note){.type = NOTE_UNWOUND,
                                           .unwound = {dump->cpu, dump->sequence, id_at(&noted, 0),
                                                       unwound->is_truncated}});
        describe_frames(unwinding, job, dump->pid, &noted);
        thread_states_add_unwound(unwinding->thread_states, dump, stack, unwound->is_truncated);
        if (unwound->end != 0 && unwound->end != dump->stack_size)
            stack_dumps_note_end(&job->dumps, dump, unwound->end);
    }
}

bool unwinding_take_gap(struct unwinding *unwinding, struct note *gap)
{
    const struct cut_stacks stacks = unwinding->cut;
    unwinding->cut.count = 0;
    *gap = (struct note){.type = NOTE_GAP,
                         .gap = {GAP_STACKS_CUT, stacks.from, stacks.until, NO_CPU, NO_EVENT,
                                 stacks.count, GAP_EXACT}};
    return stacks.count > 0;
}

void unwinding_end_segment(struct unwinding *unwinding)
{
    const struct cut_stacks stacks = unwinding->unanswered;
    cut(unwinding, stacks.count, stacks.from, stacks.until);
    unwinding->unanswered.count = 0;
    map_free(&unwinding->frames);
    map_free(&unwinding->described);
    unwinding->frame_count = 0;
}
