#include "daemon/process/unwinding.h"

#include "daemon/process/uses.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

#define MAX_BYTES_HELD (64 * MIB)

enum {
    MAX_MAPPINGS = 4096
};

struct collection {
    const struct process_table *table;
    const struct process *process;
    struct symbol_job *job;
    struct map file_by_key;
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
    unwinding->cut_in_all += count;
}

static size_t weight_of(const struct symbol_job *job)
{
    return job->stack_bytes.size + job->dumps.count * sizeof *job->dumps.items;
}

static struct symbol_job *job_for(struct symbol_job **jobs, const struct batch *batch, int32_t pid)
{
    for (struct symbol_job *job = *jobs; job; job = job->next)
        if (job->dumps.count == 0 || job->dumps.items[0].pid == pid)
            return job;
    struct symbol_job *job = symbol_job_new(JOB_UNWIND);
    if (job) {
        job->next = *jobs;
        job->from = batch->samples.summary.time_min;
        job->until = batch->samples.summary.time_max;
        *jobs = job;
    }
    return job;
}

struct symbol_job *unwinding_take_dumps(struct unwinding *unwinding, const struct batch *batch)
{
    struct symbol_job *jobs = NULL;
    ARRAY_FOR_EACH(dump, &batch->dumps) {
        struct symbol_job *job =
            unwinding->bytes_held < MAX_BYTES_HELD ? job_for(&jobs, batch, dump->pid) : NULL;
        if (!job || !buffer_reserve(&job->stack_bytes, dump->size) ||
            !ARRAY_PUSH(&job->dumps, *dump)) {
            cut(unwinding, 1, batch->samples.summary.time_min, batch->samples.summary.time_max);
            continue;
        }
        job->dumps.items[job->dumps.count - 1].offset = job->stack_bytes.size;
        if (dump->size > 0)
            buffer_put(&job->stack_bytes, batch->stack_bytes.data + dump->offset, dump->size);
        unwinding->bytes_held += dump->size + sizeof *dump;
    }
    return jobs;
}

static void collect_mapping(void *context, const struct mapping *mapping)
{
    struct collection *collection = context;
    const struct process *process = collection->process;
    struct symbol_job *job = collection->job;
    struct code_file file = mapping->module->file;
    const bool is_anonymous = file.kind == MODULE_ANONYMOUS;
    if (job->mappings.count >= (is_anonymous ? MAX_MAPPINGS / 2 : MAX_MAPPINGS) ||
        mapping->from > job->until || mapping->until <= job->from)
        return;
    uint32_t index = map_get(&collection->file_by_key, file.key, 0);
    if (index == MAP_MISSING) {
        index = (uint32_t)job->files.count;
        file.user = process_table_user(collection->table, process, mapping);
        if (!symbol_job_add_file(job, &file))
            return;
        map_put(&collection->file_by_key, file.key, 0, index);
    }
    const struct unwind_mapping served = {mapping->start, mapping->size, mapping->offset,
                                          MIN(mapping->until, process->replaced), index};
    (void)ARRAY_PUSH(&job->mappings, served);
}

void unwinding_ask(struct unwinding *unwinding, struct symbol_job *jobs)
{
    struct naming *naming = unwinding->naming;
    for (struct symbol_job *job; (job = jobs);) {
        jobs = job->next;
        if (job->dumps.count == 0) {
            symbol_job_free(job);
            continue;
        }
        struct collection collection = {.table = naming->table, .job = job};
        HISTORY_FOR_EACH_DURING(version, &naming->table->processes, job->dumps.items[0].pid,
                                job->from, job->until) {
            collection.process = (const struct process *)version;
            address_space_visit(collection.process->space, collect_mapping, &collection);
        }
        map_free(&collection.file_by_key);
        job->segment = naming->notes->serial;
        count_stacks(&unwinding->unanswered, job->dumps.count, job->from, job->until);
        naming->outlet.submit(naming->outlet.context, job);
    }
}

void unwinding_discard(struct unwinding *unwinding, struct symbol_job *jobs)
{
    for (const struct symbol_job *job = jobs; job; job = job->next) {
        unwinding->bytes_held -= weight_of(job);
        cut(unwinding, job->dumps.count, job->from, job->until);
    }
    symbol_job_free_all(jobs);
}

/* The id of the leaf, or 0 without memory. */
static uint32_t note_frames(struct unwinding *unwinding, struct stack stack)
{
    uint32_t caller = 0;
    for (uint32_t i = stack.depth; i-- > 0;) {
        uint32_t id = map_get(&unwinding->frames, stack.frames[i], caller);
        if (id == MAP_MISSING) {
            if (!map_put(&unwinding->frames, stack.frames[i], caller, unwinding->frame_count + 1))
                return 0;
            id = ++unwinding->frame_count;
            segment_notes_write(
                unwinding->naming->notes,
                &(struct note){.type = NOTE_FRAME, .frame = {id, caller, stack.frames[i]}});
        }
        caller = id;
    }
    return caller;
}

void unwinding_take_answer(struct unwinding *unwinding, const struct symbol_job *job)
{
    struct naming *naming = unwinding->naming;
    unwinding->bytes_held -= weight_of(job);
    if (job->segment != naming->notes->serial)
        return;
    unwinding->unanswered.count -= job->dumps.count;
    struct map described = {0};
    for (size_t i = 0; i < job->dumps.count; i++) {
        const struct stack_dump *dump = &job->dumps.items[i];
        const struct unwound_stack *unwound = job->result == 0 ? &job->stacks.items[i] : NULL;
        struct stack stack = {0};
        if (unwound && unwound->depth > 0)
            stack = (struct stack){job->frames.items + unwound->first_frame, unwound->depth};
        const uint32_t leaf = note_frames(unwinding, stack);
        if (leaf == 0) {
            cut(unwinding, 1, job->from, job->until);
            continue;
        }
        segment_notes_write(
            naming->notes,
            &(struct note){.type = NOTE_UNWOUND,
                           .unwound = {dump->cpu, dump->sequence, leaf, unwound->is_truncated}});
        if (map_get(&described, leaf, 0) == MAP_MISSING) {
            map_put(&described, leaf, 0, 0);
            uses_describe_stack(naming, dump->pid, stack, job->from, job->until);
        }
    }
    map_free(&described);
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
    unwinding->frame_count = 0;
}
