#include "client/read/delivery.h"

#include "client/read/copies.h"
#include "client/read/coverage.h"
#include "lib/format/context.h"

/* Once the caches of all open segments exceed this size, any but a small one is emptied. */
#define STACK_CACHES_SIZE (16 * MIB)
#define STACK_CACHE_KEPT_SIZE (64 * KIB)

typedef int sample_handler(struct run_position *position);

static int for_each_sample(struct open_segment *open, struct placed_block *block,
                           sample_handler *handle)
{
    ARRAY_FOR_EACH(lane, &open->lanes) {
        int result;
        while ((result = lane_read_block(lane, block)) > 0) {
            ARRAY_FOR_EACH(run, &block->decoded.runs) {
                struct run_position position = run_position_first(open, block, run);
                while (run_position_settle(&position))
                    if ((result = handle(&position)) != 0)
                        return result;
            }
        }
        if (result < 0)
            return result;
        lane_rewind(lane);
    }
    return 0;
}

/* Fills in all but the stack, and steps past the sample. */
static inline const struct entry *take_sample(struct run_position *position, struct sample *sample)
{
    const struct segment *segment = &position->segment->segment;
    const struct placement *placement = &position->placements[position->index];
    const struct entry *entry = &position->run->entries[position->index++];
    const struct stored_sample *stored = &entry->sample;
    const struct event_description *description =
        &segment->origin->stream->events.items[stored->event];
    const int32_t tid = description->flags & EVENT_HAS_TID ? stored->tid : NO_PID;
    const struct identity *identity =
        segment_identify(segment->state, tid, stored->pid, placement->time);
    *sample = (struct sample){.segment = segment,
                              .origin = segment->origin,
                              .event = segment->origin->events[stored->event],
                              .description = description,
                              .cpu = position->run->cpu,
                              .sequence = position->sequence++,
                              .time = placement->time,
                              .time_min = placement->bounds.min,
                              .time_max = placement->bounds.max,
                              .wall = segment_wall(segment, placement->time),
                              .is_exact = placement->is_exact,
                              .is_ambiguous = placement->is_ambiguous,
                              .follows_loss = placement->follows_loss,
                              .pid = identity->pid,
                              .tid = tid,
                              .comm = identity->comm,
                              .process = identity->process,
                              .period = stored->period,
                              .in_kernel = stored->in_kernel,
                              .ip = stored->ip,
                              .address = stored->address,
                              .counts = stored->counts,
                              .values = stored->values};
    return entry;
}

static int collect_reference(struct run_position *position)
{
    struct open_segment *open = position->segment;
    struct sample sample;
    const struct entry *entry = take_sample(position, &sample);
    const uint32_t needed = EVENT_IS_REFERENCE | EVENT_HAS_STACK | EVENT_HAS_TID;
    if ((sample.description->flags & needed) != needed || sample.tid == 0)
        return 0;
    struct raw_stack raw;
    if (stack_cache_gather(&open->stacks, &sample, &entry->sample, &raw) < 0 ||
        borrowed_stacks_add(&open->borrowed, &sample, &raw) < 0)
        return -ENOMEM;
    return budget_charge(open->pass->budget, &open->charged,
                         borrowed_stacks_weight(&open->borrowed));
}

static int collect_references(struct open_segment *open)
{
    struct placed_block block = {0};
    const int result = for_each_sample(open, &block, collect_reference);
    placed_block_release(&block, open->pass->budget);
    return result < 0 ? result : borrowed_stacks_finish(&open->borrowed);
}

static int trim_stack_cache(struct open_segment *open)
{
    struct read_pass *pass = open->pass;
    uint64_t weight = stack_cache_weight(&open->stacks);
    if (weight == open->stacks_charged)
        return 0;
    if (pass->stack_bytes > STACK_CACHES_SIZE && weight > STACK_CACHE_KEPT_SIZE) {
        stack_cache_release(&open->stacks);
        weight = 0;
    }
    pass->stack_bytes += weight - open->stacks_charged;
    return budget_charge(pass->budget, &open->stacks_charged, weight);
}

static int attach_stack(struct open_segment *open, const struct entry *entry, struct sample *sample)
{
    const uint32_t flags = sample->description->flags;
    struct raw_stack raw = {0};
    int result = trim_stack_cache(open);
    const bool borrows =
        open->pass->consumer->flags & READ_BORROWED_STACKS && !(flags & EVENT_HAS_STACK);
    if (flags & (EVENT_HAS_IP | EVENT_HAS_STACK))
        stack_cache_outline(sample, &entry->sample, &raw);
    if (result == 0 && borrows)
        result = borrowed_stacks_lend(&open->borrowed, sample, &raw);
    if (result < 0 || (raw.kernel.depth + raw.user.depth == 0 && !raw.unwound))
        return result;

    sample->is_stack_borrowed = result > 0;
    const bool is_stored = !sample->is_stack_borrowed && !(flags & EVENT_IS_UNWOUND);
    sample->stack = stack_cache_name(&open->stacks, &open->state, &raw,
                                     is_stored ? entry->stack_key : raw_stack_key(&raw),
                                     sample->pid, sample->time);
    return sample->stack ? 0 : -ENOMEM;
}

static bool is_in_window(const struct run_position *position, const struct sample *sample)
{
    const struct open_segment *open = position->segment;
    struct bounds times = {sample->time, sample->time};
    if (sample->description == open->waits)
        times.min = wait_began(&open->wait_fields, sample->values, sample->time);
    return read_pass_selects_time(open->pass, open->entry, times) &&
           (open->pass->earlier || copy_owns(open->copies, position->copy, times));
}

int reader_sample_wait(const struct segment *segment, const struct wait_note *note,
                       struct sample *sample)
{
    struct open_segment *open = (struct open_segment *)segment;
    const struct identity *identity =
        segment_identify(segment->state, note->tid, note->pid, note->seen);
    uint64_t frames[WAIT_MAX_KERNEL_FRAMES];
    const struct stack kernel = wait_stack_decode(note->kernel_stack, frames);
    const struct entry entry = {
        .sample = {.in_kernel = true, .ip = kernel.depth ? frames[0] : 0, .kernel_stack = kernel},
        .stack_key = raw_stack_key(&(struct raw_stack){.kernel = kernel})};
    *sample = (struct sample){.segment = segment,
                              .origin = segment->origin,
                              .event = segment->origin->events[note->event],
                              .description = &segment->origin->stream->events.items[note->event],
                              .cpu = NO_CPU,
                              .sequence = note->sequence,
                              .time = note->seen,
                              .is_exact = true,
                              .pid = identity->pid,
                              .tid = note->tid,
                              .comm = identity->comm,
                              .process = identity->process,
                              .in_kernel = true,
                              .ip = entry.sample.ip};
    const bool wants_stack = open->pass->consumer->flags & (READ_STACKS | READ_BORROWED_STACKS) &&
                             sample->description->flags & EVENT_HAS_STACK;
    const int result = wants_stack ? attach_stack(open, &entry, sample) : 0;
    /* Only frame pointers gave this event's user stacks, and nothing walks those of a sleeper. */
    if (sample->stack && !(sample->description->flags & EVENT_IS_UNWOUND))
        sample->stack->is_cut = sample->process->executable != NULL;
    sample->cpu = note->cpu;
    return result;
}

int delivery_sample(struct run_position *position)
{
    struct open_segment *open = position->segment;
    const struct read_pass *pass = open->pass;
    const struct consumer *consumer = pass->consumer;
    struct sample sample;
    const struct entry *entry = take_sample(position, &sample);
    if (!sample.event->is_selected ||
        (open->overlap && overlap_repeats_sample(open->overlap, &sample)) ||
        (!open->is_all_selected && !is_in_window(position, &sample)))
        return 0;
    int result;
    if (pass->filters_samples && !(consumer->flags & READ_UNFILTERED) &&
        (result = filter_accepts(pass->filter, &sample)) <= 0)
        return result;
    if (consumer->flags & (READ_STACKS | READ_BORROWED_STACKS) &&
        (result = attach_stack(open, entry, &sample)) < 0)
        return result;
    sample.origin->events[entry->sample.event]->samples += !pass->earlier;
    return consumer->sample(consumer->context, &sample, pass->error);
}

int delivery_all_samples(struct open_segment *segment, struct placed_block *block)
{
    return for_each_sample(segment, block, delivery_sample);
}

/* The time, CPU and event of a note of the timeline. */
struct note_place {
    struct bounds times;
    int32_t cpu;
    int32_t event;
};

static struct note_place place_note(const struct note *note)
{
    struct note_place place = {.cpu = NO_CPU, .event = NO_EVENT};
    if (note->type == NOTE_GAP)
        place = (struct note_place){.cpu = note->gap.cpu, .event = note->gap.event};
    else if (note->type == NOTE_READING)
        place = (struct note_place){.cpu = note->reading.cpu, .event = note->reading.event};
    else if (note->type == NOTE_TRACE)
        place = (struct note_place){.cpu = note->trace.cpu, .event = note->trace.event};
    note_times(note, &place.times.min, &place.times.max);
    /* A reading belongs to the window that holds its middle, so that windows add up. */
    if (note->type == NOTE_READING)
        place.times.min = place.times.max -= time_subtract(place.times.max, place.times.min) / 2;
    return place;
}

/* 1 if a reading's subject passes what is asked of cgroups, which the host always does. */
static int selects_subject(struct open_segment *open, const char *subject)
{
    const struct read_pass *pass = open->pass;
    if (!subject || pass->consumer->flags & READ_UNFILTERED || !filter_tests_cgroups(pass->filter))
        return 1;
    if (!context_subject_is_cgroup(subject))
        return 0;
    const struct process_note member = {.cgroup = subject};
    const struct process_info *process = names_process(open->state.names, NULL, &member, NULL);
    return process ? filter_accepts_cgroup(pass->filter, process) : -ENOMEM;
}

static int deliver_note(struct open_segment *open, struct note note)
{
    struct read_pass *pass = open->pass;
    const struct consumer *consumer = pass->consumer;
    const struct note_place place = place_note(&note);
    if ((uint32_t)place.event >= open->segment.origin->stream->events.count) {
        if (note.type == NOTE_READING || (note.type == NOTE_TRACE && place.event != NO_EVENT))
            return 0;
        if (note.type == NOTE_GAP)
            note.gap.event = NO_EVENT;
    }
    if (note.type == NOTE_READING && open->overlap &&
        !overlap_trim_reading(open->overlap, &note.reading))
        return 0;
    if (!read_pass_selects_time(pass, open->entry, place.times) ||
        (place.cpu != NO_CPU && !(consumer->flags & READ_UNFILTERED) &&
         !filter_accepts_cpu(pass->filter, place.cpu)))
        return 0;
    int result = note.type == NOTE_READING ? selects_subject(open, note.reading.subject) : 1;
    if (result <= 0)
        return result;
    result = pass->earlier ? 0 : coverage_add(pass, &open->segment, &note);
    if (result < 0 || !consumer->note)
        return result;
    return consumer->note(consumer->context, &open->segment, &note, pass->error);
}

static int deliver_damage(struct open_segment *open, struct interval lost)
{
    const char *cause = open->entry->is_too_new ? GAP_NEWER_FORMAT : GAP_DAMAGED;
    const struct gap_note gap = {cause, lost.from, lost.until, NO_CPU, NO_EVENT, 0, GAP_UNKNOWN};
    return lost.until ? deliver_note(open, (struct note){.type = NOTE_GAP, .gap = gap}) : 0;
}

int delivery_begin_segment(struct open_segment *segment)
{
    struct read_pass *pass = segment->pass;
    const struct consumer *consumer = pass->consumer;
    pass->coverage->segments += !pass->earlier;
    int result = consumer->flags & READ_BORROWED_STACKS ? collect_references(segment) : 0;
    if (result == 0 && consumer->begin_segment)
        result = consumer->begin_segment(consumer->context, &segment->segment, pass->error);
    if (result == 0)
        result = deliver_damage(segment, segment->entry->lost_before);
    for (size_t i = 0; result == 0 && i < segment->state.timeline.count; i++)
        result = deliver_note(segment, segment->state.timeline.items[i]);
    return result == 0 ? deliver_damage(segment, segment->entry->lost_after) : result;
}

int delivery_end_segment(struct open_segment *segment)
{
    const struct consumer *consumer = segment->pass->consumer;
    if (!consumer->end_segment)
        return 0;
    return consumer->end_segment(consumer->context, &segment->segment, segment->pass->error);
}
