#include "lib/segment/thread_states.h"

#include <errno.h>

#include "lib/segment/references.h"

struct segment_changes {
    uint64_t number;
    struct checkpoint *changes;
};

struct thread_states {
    const struct stream *stream;
    struct checkpoint *ended; /* as of the last segment that ended; NULL if the stream has none */
    ARRAY(struct segment_changes) open;
    bool is_due;

    /* While a checkpoint is being written. */
    struct pending_segments *pending;
    struct sample_block others; /* only its threads: those that were switched to, or woken */
    struct references *references;
};

struct thread_states *thread_states_new(const struct stream *stream)
{
    struct thread_states *states = calloc(1, sizeof *states);
    if (!states)
        return NULL;
    states->stream = stream;
    if (checkpoint_suits(stream) && !(states->ended = checkpoint_new(stream)))
        thread_states_free(TAKE_POINTER(states));
    return states;
}

void thread_states_free(struct thread_states *states)
{
    if (!states)
        return;
    ARRAY_FOR_EACH(segment, &states->open)
        checkpoint_free(segment->changes);
    ARRAY_FREE(&states->open);
    checkpoint_free(states->ended);
    free(states);
}

/* NULL without memory. */
static struct checkpoint *changes_of(struct thread_states *states, uint64_t number)
{
    ARRAY_FOR_EACH(segment, &states->open)
        if (segment->number == number)
            return segment->changes;
    struct checkpoint *changes =
        ARRAY_RESERVE(&states->open, 1) ? checkpoint_new(states->stream) : NULL;
    if (changes)
        states->open.items[states->open.count++] = (struct segment_changes){number, changes};
    return changes;
}

void thread_states_add_batch(struct thread_states *states, struct batch *batch)
{
    if (!states->ended)
        return;
    struct checkpoint *changes = changes_of(states, batch->segment.number);
    if (!changes || batch->lacks_thread_changes) {
        const uint64_t until =
            MAX(batch->drained_until, batch->has_samples ? batch->samples.summary.time_max : 0);
        checkpoint_add_gap(states->ended,
                           &(struct gap_note){GAP_NO_MEMORY, .until = until, .event = NO_EVENT});
    }
    if (changes && batch->thread_changes)
        checkpoint_merge(changes, batch->thread_changes);
    ARRAY_FOR_EACH(note, &batch->notes.notes)
        if (note->type == NOTE_GAP)
            checkpoint_add_gap(changes ? changes : states->ended, &note->gap);
}

void thread_states_add_unwound(struct thread_states *states, const struct stack_dump *dump,
                               struct stack stack, bool is_truncated)
{
    const struct sample_place place = {dump->cpu, dump->sequence, .is_unwound = true,
                                       .is_truncated = is_truncated};
    ARRAY_FOR_EACH(segment, &states->open)
        checkpoint_add_user_stack(segment->changes, &place, dump->tid, stack);
}

void thread_states_end_segment(struct thread_states *states, uint64_t number)
{
    size_t kept = 0;
    ARRAY_FOR_EACH(segment, &states->open) {
        if (segment->number > number) {
            states->open.items[kept++] = *segment;
            continue;
        }
        checkpoint_merge(states->ended, segment->changes);
        checkpoint_free(segment->changes);
    }
    states->open.count = kept;
    states->is_due = states->ended != NULL;
}

static int note_sample(void *context, const struct sample_place *place,
                       const struct stored_sample *sample, int32_t other_tid)
{
    struct thread_states *states = context;
    const struct note unwound = {.type = NOTE_UNWOUND,
                                 .unwound = {place->cpu, place->sequence, 0, place->is_truncated}};
    if (place->is_unwound)
        pending_segments_add_note(states->pending, states->pending->oldest, &unwound);
    /* A thread that has left a CPU is the thread of that sample, and so is listed anyway. */
    const bool is_listed = other_tid <= 0 || other_tid == sample->tid;
    return is_listed || ARRAY_PUSH(&states->others.threads, (struct thread_use){NO_PID, other_tid})
               ? 0
               : -ENOMEM;
}

/* Its threads and addresses are looked up as they are at the start of the segment. */
static int add_references(struct thread_states *states, const struct sample_block *block)
{
    struct references *references = references_new(block);
    if (!references)
        return -ENOMEM;
    references->from = references->until = states->pending->oldest->writer.part.started;
    references->next = states->references;
    states->references = references;
    return 0;
}

static int write_block(void *context, const struct sample_block *block)
{
    struct thread_states *states = context;
    struct pending_segment *segment = states->pending->oldest;
    const int result = add_references(states, block);
    return result < 0 ? result
                      : segment_append(&segment->writer, &segment->blocks, &block->summary,
                                       buffer_bytes(&block->payload));
}

struct references *thread_states_write(struct thread_states *states,
                                       struct pending_segments *pending)
{
    if (!states->is_due)
        return NULL;
    states->is_due = false;
    states->pending = pending;
    const struct checkpoint_sink sink = {states, note_sample, write_block};
    /* Without its checkpoint a segment is still right: readers then look at earlier ones. */
    if (checkpoint_encode(states->ended, pending->oldest->writer.part.started, &sink) == 0)
        (void)add_references(states, &states->others);
    ARRAY_FREE(&states->others.threads);
    return TAKE_POINTER(states->references);
}
