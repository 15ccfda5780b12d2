#include "lib/sched/checkpoint.h"

#include <errno.h>

#include "lib/base/clock.h"
#include "lib/base/cursor.h"
#include "lib/base/map.h"
#include "lib/sched/events.h"

#define MAX_CPUS 65536

/* A copy of a sample. Its stacks, counts and payload follow it. */
struct kept_sample {
    uint64_t time; /* its own, or else the earliest that it can be */
    struct sample_place place;
    struct stored_sample sample;
    size_t capacity; /* of `words`, in bytes */
    uint64_t words[];
};

enum {
    LAST_SWITCH,
    LAST_WAKEUP,
    KEPT_KINDS
};

struct thread_entry {
    struct kept_sample *last[KEPT_KINDS];
    uint64_t ran_at; /* the last time that it was seen to get a CPU, or to be on one */
    int32_t tid;
};

struct cpu_entry {
    struct kept_sample *last[KEPT_KINDS];
};

struct checkpoint {
    const struct stream *stream;
    struct sched_event *events; /* for each of the stream's */
    ARRAY(struct thread_entry) threads;
    struct map by_tid;
    ARRAY(struct cpu_entry) cpus;
    uint64_t blind_until;
    bool has_failed; /* so all that it holds is in doubt */
};

bool checkpoint_suits(const struct stream *stream)
{
    const char *scope = stream_attribute(stream, "scope");
    if (scope && (strcmp(scope, "command") == 0 || strncmp(scope, "pid:", strlen("pid:")) == 0))
        return false;
    bool has_switches = false;
    ARRAY_FOR_EACH(event, &stream->events) {
        struct sched_event found;
        if (sched_event_find(event, &found) || found.kind != SCHED_EVENT_SWITCH)
            continue;
        if (!event->time_resolution)
            return false;
        has_switches = true;
    }
    return has_switches;
}

struct checkpoint *checkpoint_new(const struct stream *stream)
{
    struct checkpoint *checkpoint = malloc(sizeof *checkpoint);
    struct sched_event *events = calloc(stream->events.count + 1, sizeof *events);
    if (!checkpoint || !events) {
        free(checkpoint);
        free(events);
        return NULL;
    }
    *checkpoint = (struct checkpoint){.stream = stream, .events = events};
    bool has_waking = false;
    for (size_t i = 0; i < stream->events.count; i++)
        has_waking |= !sched_event_find(&stream->events.items[i], &events[i]) &&
                      events[i].kind == SCHED_EVENT_WAKING;
    for (size_t i = 0; i < stream->events.count; i++)
        if (events[i].kind > SCHED_EVENT_WAKEUP_NEW ||
            (has_waking && events[i].kind == SCHED_EVENT_WAKEUP))
            events[i].kind = SCHED_EVENT_OTHER;
    return checkpoint;
}

static void drop(struct kept_sample **kept)
{
    free(TAKE_POINTER(*kept));
}

static void clear(struct checkpoint *checkpoint)
{
    for (size_t kind = 0; kind < KEPT_KINDS; kind++) {
        ARRAY_FOR_EACH(thread, &checkpoint->threads)
            drop(&thread->last[kind]);
        ARRAY_FOR_EACH(cpu, &checkpoint->cpus)
            drop(&cpu->last[kind]);
    }
    checkpoint->threads.count = 0;
    map_clear(&checkpoint->by_tid);
    checkpoint->has_failed = false;
}

void checkpoint_free(struct checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    clear(checkpoint);
    ARRAY_FREE(&checkpoint->threads);
    ARRAY_FREE(&checkpoint->cpus);
    map_free(&checkpoint->by_tid);
    free(checkpoint->events);
    free(checkpoint);
}

/* Adding */

static uint64_t number_in(const struct checkpoint *checkpoint, const struct stored_sample *sample,
                          const struct field *field)
{
    if (!field || field->offset + field->size > sample->payload.size)
        return 0;
    return load_integer(sample->payload.data + field->offset, field->size,
                        checkpoint->stream->big_endian);
}

/* NULL for the idle thread, and without memory. It is valid until the next call. */
static struct thread_entry *find_thread(struct checkpoint *checkpoint, int32_t tid)
{
    if (tid <= 0)
        return NULL;
    const uint32_t index = map_get(&checkpoint->by_tid, (uint32_t)tid, 0);
    if (index != MAP_MISSING)
        return &checkpoint->threads.items[index];
    if (ARRAY_PUSH(&checkpoint->threads, (struct thread_entry){.tid = tid}) &&
        map_put(&checkpoint->by_tid, (uint32_t)tid, 0, (uint32_t)checkpoint->threads.count - 1))
        return &checkpoint->threads.items[checkpoint->threads.count - 1];
    checkpoint->has_failed = true;
    return NULL;
}

static struct cpu_entry *find_cpu(struct checkpoint *checkpoint, size_t number)
{
    while (checkpoint->cpus.count <= number && !checkpoint->has_failed)
        checkpoint->has_failed = !ARRAY_PUSH(&checkpoint->cpus, (struct cpu_entry){0});
    return number < checkpoint->cpus.count ? &checkpoint->cpus.items[number] : NULL;
}

static const uint64_t *copy_words(uint64_t **next, const uint64_t *words, size_t count)
{
    if (count > 0)
        memcpy(*next, words, count * sizeof *words);
    *next += count;
    return *next - count;
}

static void keep(struct checkpoint *checkpoint, struct kept_sample **holder, uint64_t time,
                 const struct sample_place *place, const struct stored_sample *sample)
{
    const struct event_description *event = &checkpoint->stream->events.items[sample->event];
    const bool has_stack = event->flags & EVENT_HAS_STACK;
    const uint32_t kernel_depth = has_stack ? sample->kernel_stack.depth : 0;
    const uint32_t user_depth = has_stack ? sample->user_stack.depth : 0;
    const size_t size =
        (kernel_depth + user_depth + event->counted) * sizeof(uint64_t) + sample->payload.size;
    struct kept_sample *kept = *holder;
    if (kept && kept->time > time)
        return;
    if (!kept || kept->capacity < size) {
        if (!(kept = realloc(kept, sizeof *kept + size))) {
            checkpoint->has_failed = true;
            return;
        }
        kept->capacity = size;
        *holder = kept;
    }
    kept->time = time;
    kept->place = *place;
    kept->sample = *sample;
    uint64_t *next = kept->words;
    kept->sample.kernel_stack.frames = copy_words(&next, sample->kernel_stack.frames, kernel_depth);
    kept->sample.user_stack.frames = copy_words(&next, sample->user_stack.frames, user_depth);
    kept->sample.counts = copy_words(&next, sample->counts, event->counted);
    kept->sample.payload.data = memcpy(next, sample->payload.data, sample->payload.size);
}

/* Where two events record one switch, the sample with a stack is the one to keep. */
static bool repeats_with_less(const struct checkpoint *checkpoint, const struct kept_sample *last,
                              const struct stored_sample *sample)
{
    if (!last || last->sample.event == sample->event)
        return false;
    const struct sched_event *before = &checkpoint->events[last->sample.event];
    const struct sched_event *now = &checkpoint->events[sample->event];
    return checkpoint->stream->events.items[last->sample.event].flags & EVENT_HAS_STACK &&
           sample->time - last->time < SCHED_SAME_SWITCH &&
           number_in(checkpoint, &last->sample, before->current) ==
               number_in(checkpoint, sample, now->current);
}

void checkpoint_add_sample(struct checkpoint *checkpoint, const struct sample_place *place,
                           const struct stored_sample *sample)
{
    const struct sched_event *event = &checkpoint->events[sample->event];
    if (event->kind == SCHED_EVENT_OTHER || (uint32_t)place->cpu >= MAX_CPUS ||
        sample->payload.size == 0)
        return;
    struct cpu_entry *cpu = find_cpu(checkpoint, (size_t)place->cpu);
    const bool is_switch = event->kind == SCHED_EVENT_SWITCH;
    if (!cpu || (is_switch && repeats_with_less(checkpoint, cpu->last[LAST_SWITCH], sample)))
        return;
    struct sample_place own = *place;
    if (checkpoint->stream->events.items[sample->event].time_resolution)
        own.from = own.until = sample->time;
    else if (cpu->last[LAST_SWITCH])
        own.from = MAX(own.from, cpu->last[LAST_SWITCH]->time);
    const uint64_t time = own.from;
    keep(checkpoint, &cpu->last[is_switch ? LAST_SWITCH : LAST_WAKEUP], time, &own, sample);

    struct thread_entry *thread =
        find_thread(checkpoint, (int32_t)number_in(checkpoint, sample, event->current));
    if (thread && is_switch)
        keep(checkpoint, &thread->last[LAST_SWITCH], time, &own, sample);
    else if (thread)
        thread->ran_at = MAX(thread->ran_at, time);
    thread = find_thread(checkpoint, (int32_t)number_in(checkpoint, sample, event->tid));
    if (thread && is_switch)
        thread->ran_at = MAX(thread->ran_at, time);
    else if (thread)
        keep(checkpoint, &thread->last[LAST_WAKEUP], time, &own, sample);
}

static void give_stack(struct checkpoint *checkpoint, struct kept_sample **holder,
                       const struct sample_place *place, struct stack stack)
{
    if (!*holder || (*holder)->place.cpu != place->cpu ||
        (*holder)->place.sequence != place->sequence)
        return;
    struct kept_sample *old = TAKE_POINTER(*holder);
    old->sample.user_stack = stack;
    old->place.is_unwound = true;
    old->place.is_truncated = place->is_truncated;
    keep(checkpoint, holder, old->time, &old->place, &old->sample);
    free(old);
}

void checkpoint_add_user_stack(struct checkpoint *checkpoint, const struct sample_place *place,
                               int32_t tid, struct stack stack)
{
    const uint32_t index = map_get(&checkpoint->by_tid, (uint32_t)tid, 0);
    if (index != MAP_MISSING)
        give_stack(checkpoint, &checkpoint->threads.items[index].last[LAST_SWITCH], place, stack);
    if ((uint32_t)place->cpu < checkpoint->cpus.count)
        give_stack(checkpoint, &checkpoint->cpus.items[place->cpu].last[LAST_SWITCH], place, stack);
}

void checkpoint_add_gap(struct checkpoint *checkpoint, const struct gap_note *gap)
{
    if (sched_is_hidden_by(checkpoint->stream, gap) && strcmp(gap->cause, GAP_CPU_OFFLINE) != 0)
        checkpoint->blind_until = MAX(checkpoint->blind_until, gap->until);
}

static void take_later(struct kept_sample *own[KEPT_KINDS], struct kept_sample *other[KEPT_KINDS])
{
    for (size_t kind = 0; kind < KEPT_KINDS; kind++) {
        if (other[kind] && (!own[kind] || other[kind]->time >= own[kind]->time)) {
            drop(&own[kind]);
            own[kind] = TAKE_POINTER(other[kind]);
        }
    }
}

void checkpoint_merge(struct checkpoint *checkpoint, struct checkpoint *other)
{
    ARRAY_FOR_EACH(theirs, &other->threads) {
        struct thread_entry *own = find_thread(checkpoint, theirs->tid);
        if (!own)
            break;
        own->ran_at = MAX(own->ran_at, theirs->ran_at);
        take_later(own->last, theirs->last);
    }
    for (size_t i = 0; i < other->cpus.count && find_cpu(checkpoint, i); i++)
        take_later(checkpoint->cpus.items[i].last, other->cpus.items[i].last);
    checkpoint->blind_until = MAX(checkpoint->blind_until, other->blind_until);
    checkpoint->has_failed |= other->has_failed;
    clear(other);
}

/* Encoding */

typedef ARRAY(const struct kept_sample *) sample_list;

static int32_t other_tid(const struct checkpoint *checkpoint, const struct kept_sample *kept)
{
    return (int32_t)number_in(checkpoint, &kept->sample,
                              checkpoint->events[kept->sample.event].tid);
}

static void drop_before(struct kept_sample **kept, uint64_t time)
{
    if (*kept && (*kept)->time < time)
        drop(kept);
}

/* The switch that last took a running thread off a CPU still says which process it belongs to. */
static void prune_thread(const struct checkpoint *checkpoint, struct thread_entry *thread,
                         bool is_running)
{
    const struct kept_sample *left = thread->last[LAST_SWITCH];
    uint64_t outdated = MAX(checkpoint->blind_until, thread->ran_at);
    if (left)
        drop_before(&thread->last[LAST_WAKEUP], time_subtract(left->time, SCHED_EARLY_WAKEUP));
    if (left && number_in(checkpoint, &left->sample, checkpoint->events[left->sample.event].state) &
                    SCHED_STATE_EXITED) {
        outdated = MAX(outdated, left->time);
        drop(&thread->last[LAST_SWITCH]);
    }
    drop_before(&thread->last[LAST_WAKEUP], outdated);
    drop_before(&thread->last[LAST_SWITCH], is_running ? checkpoint->blind_until : outdated);
}

static bool list_samples(sample_list *list, struct kept_sample *const last[KEPT_KINDS])
{
    for (size_t kind = 0; kind < KEPT_KINDS; kind++)
        if (last[kind] && !ARRAY_PUSH(list, last[kind]))
            return false;
    return true;
}

static bool prune(struct checkpoint *checkpoint, sample_list *list)
{
    CLEANUP(map_free) struct map running = {0};
    bool has_memory = true;
    ARRAY_FOR_EACH(cpu, &checkpoint->cpus) {
        drop_before(&cpu->last[LAST_SWITCH], checkpoint->blind_until);
        const struct kept_sample *switched = cpu->last[LAST_SWITCH];
        drop_before(&cpu->last[LAST_WAKEUP], switched ? switched->time : checkpoint->blind_until);
        has_memory &=
            list_samples(list, cpu->last) &&
            (!switched || map_put(&running, (uint32_t)other_tid(checkpoint, switched), 0, 0));
    }
    size_t count = 0;
    map_clear(&checkpoint->by_tid);
    ARRAY_FOR_EACH(thread, &checkpoint->threads) {
        prune_thread(checkpoint, thread,
                     map_get(&running, (uint32_t)thread->tid, 0) != MAP_MISSING);
        if (!thread->last[LAST_SWITCH] && !thread->last[LAST_WAKEUP])
            continue;
        has_memory &= list_samples(list, thread->last) &&
                      map_put(&checkpoint->by_tid, (uint32_t)thread->tid, 0, (uint32_t)count);
        checkpoint->threads.items[count++] = *thread;
    }
    checkpoint->threads.count = count;
    return has_memory;
}

static int compare_times(const void *left_item, const void *right_item)
{
    const struct kept_sample *left = *(const struct kept_sample *const *)left_item;
    const struct kept_sample *right = *(const struct kept_sample *const *)right_item;
    return left->time != right->time ? COMPARE(left->time, right->time)
           : left->place.cpu != right->place.cpu
               ? COMPARE(left->place.cpu, right->place.cpu)
               : COMPARE(left->place.sequence, right->place.sequence);
}

/* A checkpoint's samples are not counted as samples, and their times are not the segment's. */
static int end_block(struct encoder *encoder, struct sample_block *block,
                     const struct checkpoint_sink *sink)
{
    const int result = encoder_finish_block(encoder, block);
    block->summary = (struct block_summary){.type = BLOCK_CHECKPOINT, .time_min = TIME_NEVER};
    return result < 0 ? result : sink->block(sink->context, block);
}

/* The thread that an old switch went to may be long gone, and is none of the reader's business. */
static bool is_other_needed(const struct checkpoint *checkpoint, const struct kept_sample *kept)
{
    const struct kept_sample *last = checkpoint->cpus.items[kept->place.cpu].last[LAST_SWITCH];
    return checkpoint->events[kept->sample.event].kind != SCHED_EVENT_SWITCH ||
           (last && last->place.sequence == kept->place.sequence);
}

static int encode_samples(const struct checkpoint *checkpoint, const sample_list *list,
                          uint64_t time, struct encoder *encoder,
                          const struct checkpoint_sink *sink)
{
    CLEANUP(sample_block_release) struct sample_block block = {0};
    int result = 0;
    for (size_t i = 0; result == 0 && i < list->count; i++) {
        const struct kept_sample *kept = list->items[i];
        if (kept->time < checkpoint->blind_until ||
            (i > 0 && compare_times(&list->items[i - 1], &list->items[i]) == 0))
            continue;
        encoder_begin_run(encoder, kept->place.cpu, kept->place.sequence, kept->place.from);
        const bool is_full = encoder_add_sample(encoder, &kept->sample);
        encoder_end_run(encoder, MAX(MIN(kept->place.until, time), kept->place.from));
        result = sink->sample(sink->context, &kept->place, &kept->sample,
                              is_other_needed(checkpoint, kept) ? other_tid(checkpoint, kept) : 0);
        if (result == 0 && is_full)
            result = end_block(encoder, &block, sink);
    }
    return result < 0 ? result : end_block(encoder, &block, sink);
}

int checkpoint_encode(struct checkpoint *checkpoint, uint64_t time,
                      const struct checkpoint_sink *sink)
{
    sample_list list = {0};
    if (checkpoint->has_failed || !prune(checkpoint, &list)) {
        clear(checkpoint);
        list.count = 0;
    }
    if (list.count > 1)
        qsort((void *)list.items, list.count, sizeof(struct kept_sample *), compare_times);
    if (list.count > CHECKPOINT_MAX_SAMPLES)
        checkpoint->blind_until = list.items[list.count - CHECKPOINT_MAX_SAMPLES]->time;
    struct encoder *encoder = encoder_new(checkpoint->stream, 0);
    const int result = encoder ? encode_samples(checkpoint, &list, time, encoder, sink) : -ENOMEM;
    encoder_free(encoder);
    ARRAY_FREE(&list);
    return result;
}
