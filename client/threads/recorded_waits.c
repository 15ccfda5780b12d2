#include "client/threads/recorded_waits.h"

#include "client/read/kept_sample.h"
#include "client/read/segment_state.h"
#include "lib/base/map.h"

/* The spans on either side of a reload are this close. */
#define SAME_STRETCH MILLISECOND

/* Time of one boot that was recorded without a break. */
struct stretch {
    uint64_t from;
    uint64_t until;
};

struct boot {
    const struct origin *chosen; /* a stream of the recorder that is followed; or NULL */
    ARRAY(struct stretch) stretches;
};

struct source {
    const struct event_description *event; /* NULL if the stream has no `waits` */
    struct wait_fields fields;
    bool is_followed;
};

struct held_wait {
    const struct origin *origin; /* of its latest note */
    struct wait_note note;       /* the latest, without its stack */
    uint64_t began;              /* as an earlier stream saw it, if a reload came in between */
    bool is_older;
    bool is_selected;
    struct kept_sample kept; /* empty until a segment ends with it open */
};

struct recorded_waits {
    struct reader *reader;
    unsigned flags;
    struct wait_visitor visitor;
    ARRAY(struct source) sources; /* by origin */
    ARRAY(struct boot) boots;

    ARRAY(struct held_wait) held;
    struct map by_beginning; /* from `began` and tid */
    struct map by_thread;    /* from boot and tid, to the latest */
    uint64_t kept_bytes;
    uint64_t charged;
};

static const struct process_info no_process;

void recorded_waits_free(struct recorded_waits *recorded)
{
    if (!recorded)
        return;
    ARRAY_FOR_EACH(held, &recorded->held)
        kept_sample_release(&held->kept);
    ARRAY_FOR_EACH(boot, &recorded->boots)
        ARRAY_FREE(&boot->stretches);
    ARRAY_FREE(&recorded->held);
    ARRAY_FREE(&recorded->boots);
    ARRAY_FREE(&recorded->sources);
    map_free(&recorded->by_beginning);
    map_free(&recorded->by_thread);
    reader_charge(recorded->reader, &recorded->charged, 0, &(struct error){0});
    free(recorded);
}
DEFINE_CLEANUP(struct recorded_waits *, recorded_waits_free)

static bool find_sources(struct recorded_waits *recorded)
{
    size_t count;
    struct origin *const *origins = reader_origins(recorded->reader, &count);
    if (!ARRAY_PUSH(&recorded->sources, (struct source){0}) ||
        !ARRAY_PUSH(&recorded->boots, (struct boot){0}))
        return false;
    for (size_t i = 0; i < count; i++) {
        while (recorded->sources.count <= origins[i]->index)
            if (!ARRAY_PUSH(&recorded->sources, (struct source){0}))
                return false;
        while (recorded->boots.count <= origins[i]->boot)
            if (!ARRAY_PUSH(&recorded->boots, (struct boot){0}))
                return false;
        struct source *source = &recorded->sources.items[origins[i]->index];
        ARRAY_FOR_EACH(event, &origins[i]->stream->events)
            if (wait_fields_find(event, &source->fields))
                source->event = event;
    }
    return true;
}

static const struct event *selected_event(const struct recorded_waits *recorded,
                                          const struct origin *origin)
{
    const struct event_description *description = recorded->sources.items[origin->index].event;
    const struct event *event =
        description ? origin->events[description - origin->stream->events.items] : NULL;
    return event && event->is_selected ? event : NULL;
}

static bool sees_everything(const struct origin *origin)
{
    const char *scope = stream_attribute(origin->stream, "scope");
    return scope && strcmp(scope, "system") == 0 && !stream_attribute(origin->stream, "cpus");
}

static bool add_stretch(struct boot *boot, const struct span *span)
{
    ARRAY_FOR_EACH(stretch, &boot->stretches) {
        if (span->from <= time_add(stretch->until, SAME_STRETCH) &&
            stretch->from <= time_add(span->until, SAME_STRETCH)) {
            *stretch =
                (struct stretch){MIN(stretch->from, span->from), MAX(stretch->until, span->until)};
            return true;
        }
    }
    return ARRAY_PUSH(&boot->stretches, (struct stretch){span->from, span->until});
}

static bool choose_recorders(struct recorded_waits *recorded, struct wait_evidence *evidence)
{
    const struct coverage *coverage = reader_coverage(recorded->reader);
    ARRAY_FOR_EACH(span, &coverage->spans) {
        struct boot *boot = &recorded->boots.items[span->origin->boot];
        if (selected_event(recorded, span->origin) &&
            (!boot->chosen || (sees_everything(span->origin) && !sees_everything(boot->chosen))))
            boot->chosen = span->origin;
    }
    ARRAY_FOR_EACH(span, &coverage->spans) {
        struct boot *boot = &recorded->boots.items[span->origin->boot];
        const struct event *event = selected_event(recorded, span->origin);
        if (!event)
            continue;
        if (strcmp(event->recorder, boot->chosen->stream->recorder) != 0) {
            evidence->other_recorder = event->recorder;
            continue;
        }
        recorded->sources.items[span->origin->index].is_followed = true;
        evidence->has_waits = true;
        evidence->event = evidence->event ? evidence->event : event;
        if (!add_stretch(boot, span))
            return false;
    }
    return true;
}

struct recorded_waits *recorded_waits_new(struct reader *reader, unsigned flags,
                                          struct wait_visitor visitor,
                                          struct wait_evidence *evidence)
{
    CLEANUP(recorded_waits_free_pointer) struct recorded_waits *made = malloc(sizeof *made);
    if (!made)
        return NULL;
    *made = (struct recorded_waits){.reader = reader, .flags = flags, .visitor = visitor};
    return find_sources(made) && choose_recorders(made, evidence) ? TAKE_POINTER(made) : NULL;
}

bool recorded_waits_cover(const struct recorded_waits *recorded, uint32_t boot)
{
    return recorded->boots.items[boot].chosen != NULL;
}

static uint64_t scaled(uint64_t time, double count)
{
    return count == 1 ? time : (uint64_t)MIN((double)time * count + 0.5, (double)INT64_MAX);
}

/* Tells of the part of the wait in each stretch. `end` is the last that is known of it. */
static int tell(const struct recorded_waits *recorded, struct wait wait, struct sample sample,
                uint64_t end, struct error *error)
{
    wait.sample = &sample;
    ARRAY_FOR_EACH(stretch, &recorded->boots.items[sample.origin->boot].stretches) {
        wait.from = MAX(wait.began, stretch->from);
        wait.until = MIN(end, stretch->until);
        if (wait.from >= wait.until)
            continue;
        const uint64_t woken = MIN(MAX(wait.woken, wait.from), wait.until);
        wait.blocked = scaled(woken - wait.from, wait.count);
        wait.runnable = scaled(wait.until - woken, wait.count);
        sample.time = sample.time_min = sample.time_max = wait.until;
        sample.wall = segment_wall(sample.segment, wait.until);
        sample.period = wait.blocked + wait.runnable;
        const int result = recorded->visitor.wait(recorded->visitor.context, &wait, error);
        if (result < 0)
            return result;
    }
    return 0;
}

static bool is_selected(const struct recorded_waits *recorded, const struct sample *sample)
{
    return recorded->flags & READ_UNFILTERED || reader_selects_all(recorded->reader) ||
           reader_selects(recorded->reader, sample);
}

/* Open waits */

static struct held_wait *find_held(const struct recorded_waits *recorded,
                                   const struct origin *origin, int32_t tid, uint64_t began)
{
    uint32_t index = map_get(&recorded->by_beginning, began, (uint32_t)tid);
    if (index != MAP_MISSING && recorded->held.items[index].origin == origin)
        return &recorded->held.items[index];

    /* A reload starts its stream before it stops the old one, which then sees the wait open. */
    index = map_get(&recorded->by_thread, origin->boot, (uint32_t)tid);
    struct held_wait *held = index == MAP_MISSING ? NULL : &recorded->held.items[index];
    return held && held->origin != origin && held->began <= began && began <= held->note.seen
               ? held
               : NULL;
}

static bool index_held(struct recorded_waits *recorded, const struct held_wait *held)
{
    const uint32_t index = (uint32_t)(held - recorded->held.items), tid = (uint32_t)held->note.tid;
    return map_put(&recorded->by_beginning, held->note.began, tid, index) &&
           map_put(&recorded->by_thread, held->origin->boot, tid, index);
}

static void unindex_held(struct recorded_waits *recorded, const struct held_wait *held)
{
    const uint32_t index = (uint32_t)(held - recorded->held.items), tid = (uint32_t)held->note.tid;
    if (map_get(&recorded->by_beginning, held->note.began, tid) == index)
        map_remove(&recorded->by_beginning, held->note.began, tid);
    if (map_get(&recorded->by_thread, held->origin->boot, tid) == index)
        map_remove(&recorded->by_thread, held->origin->boot, tid);
}

/* The last one takes its place. False without memory. */
static bool drop_held(struct recorded_waits *recorded, struct held_wait *held)
{
    struct held_wait *last = &recorded->held.items[recorded->held.count - 1];
    unindex_held(recorded, held);
    recorded->kept_bytes -= held->kept.capacity;
    kept_sample_release(&held->kept);
    *held = *last;
    recorded->held.count--;
    return held == last || index_held(recorded, held);
}

static bool is_of_source(const struct source *source, const struct segment *segment,
                         const struct wait_note *note)
{
    return source->event - segment->origin->stream->events.items == note->event;
}

static bool hold(struct recorded_waits *recorded, const struct origin *origin,
                 struct wait_note note)
{
    struct held_wait *held = find_held(recorded, origin, note.tid, note.began);
    if (!held) {
        const struct held_wait first = {origin, note, note.began, .is_older = note.is_older};
        return ARRAY_PUSH(&recorded->held, first) &&
               index_held(recorded, &recorded->held.items[recorded->held.count - 1]);
    }
    if (note.sequence == 0)
        note.holder_tid = held->note.holder_tid;
    if (note.seen < held->note.seen && held->origin == origin)
        return true;
    unindex_held(recorded, held);
    note.seen = MAX(note.seen, held->note.seen);
    held->origin = origin;
    held->note = note;
    return index_held(recorded, held);
}

static int charge(struct recorded_waits *recorded, struct error *error)
{
    return reader_charge(recorded->reader, &recorded->charged,
                         recorded->kept_bytes + ARRAY_WEIGHT(&recorded->held) +
                             map_weight(&recorded->by_beginning) + map_weight(&recorded->by_thread),
                         error);
}

int recorded_waits_begin_segment(struct recorded_waits *recorded, const struct segment *segment,
                                 struct error *error)
{
    const struct source *source = &recorded->sources.items[segment->origin->index];
    size_t count = 0;
    const struct wait_note *notes = source->is_followed ? segment_waits(segment, &count) : NULL;
    for (size_t i = 0; i < count; i++)
        if (is_of_source(source, segment, &notes[i]) && !hold(recorded, segment->origin, notes[i]))
            return error_no_memory(error);
    return charge(recorded, error);
}

/* Gives it the values that its sample would have had so far, for keys and filters. */
static void fill_values(const struct wait_fields *fields, const struct held_wait *held,
                        const struct event_description *event, union field_value *values,
                        struct bytes *state)
{
    static const struct bytes empty = {(const uint8_t *)"", 0};
    const struct wait_note *note = &held->note;
    const uint64_t woken = note->woken ? note->woken : note->seen;
    memset(values, 0, event->value_count * sizeof *values);
    ARRAY_FOR_EACH(field, &event->fields)
        if (field_is_bytes(field))
            values[field->first_value].bytes = &empty;
    const char *name = wait_state_name(note->state);
    *state = (struct bytes){(const uint8_t *)name, strlen(name)};
    values[fields->state->first_value].bytes = state;
    values[fields->blocked->first_value].number = time_subtract(woken, held->began);
    values[fields->runnable->first_value].number = time_subtract(note->seen, woken);
    values[fields->holder_tid->first_value].number = (uint64_t)note->holder_tid;
    values[fields->is_older->first_value].number = held->is_older;
    const struct field *const unknown[] = {fields->waker_pid, fields->waker_tid,
                                           fields->previous_pid, fields->previous_tid};
    for (size_t i = 0; i < COUNT_OF(unknown); i++)
        values[unknown[i]->first_value].number = (uint64_t)NO_PID;
}

static int keep_sample(struct recorded_waits *recorded, const struct segment *segment,
                       const struct wait_note *note, struct held_wait *held)
{
    const struct source *source = &recorded->sources.items[segment->origin->index];
    union field_value values[EVENT_MAX_VALUES];
    struct bytes state;
    struct sample sample;
    int result = reader_sample_wait(segment, note, &sample);
    if (result < 0)
        return result;
    fill_values(&source->fields, held, source->event, values, &state);
    sample.values = values;
    held->is_selected = is_selected(recorded, &sample);
    if (!held->is_selected)
        sample.stack = NULL;
    recorded->kept_bytes -= held->kept.capacity;
    result = kept_sample_set(&held->kept, &sample);
    recorded->kept_bytes += held->kept.capacity;
    return result;
}

int recorded_waits_end_segment(struct recorded_waits *recorded, const struct segment *segment,
                               struct error *error)
{
    const struct source *source = &recorded->sources.items[segment->origin->index];
    size_t count = 0;
    const struct wait_note *notes = source->is_followed ? segment_waits(segment, &count) : NULL;
    for (const struct wait_note *note = notes; note && note < notes + count; note++) {
        struct held_wait *held = is_of_source(source, segment, note)
                                     ? find_held(recorded, segment->origin, note->tid, note->began)
                                     : NULL;
        const struct sample *kept = held ? held->kept.sample : NULL;
        const bool may_improve =
            kept && note->sequence && held->is_selected && (!kept->stack || kept->stack->is_cut);
        if (held && (!kept || may_improve) && keep_sample(recorded, segment, note, held) < 0)
            return error_no_memory(error);
    }
    return charge(recorded, error);
}

static int tell_open(const struct recorded_waits *recorded, const struct held_wait *held,
                     struct error *error)
{
    const struct wait_note *note = &held->note;
    if (!held->kept.sample || !held->is_selected)
        return 0;
    const struct wait wait = {.began = held->began,
                              .woken = note->state == WAIT_RUNNABLE ? held->began
                                       : note->woken                ? note->woken
                                                                    : TIME_NEVER,
                              .ran = TIME_NEVER,
                              .is_open = true,
                              .is_older = held->is_older,
                              .count = 1,
                              .state = note->state < WAIT_STATES ? note->state : WAIT_SLEEPING,
                              .waker_pid = NO_PID,
                              .waker_tid = NO_PID,
                              .waker_process = &no_process,
                              .previous_pid = NO_PID,
                              .previous_tid = NO_PID,
                              .holder_tid = note->holder_tid};
    const struct source *source = &recorded->sources.items[held->kept.sample->origin->index];
    union field_value values[EVENT_MAX_VALUES];
    struct bytes state;
    struct sample sample = *held->kept.sample;
    fill_values(&source->fields, held, source->event, values, &state);
    sample.values = values;
    return tell(recorded, wait, sample, note->seen, error);
}

int recorded_waits_flush(struct recorded_waits *recorded, uint32_t kept_boot, struct error *error)
{
    for (size_t i = recorded->held.count; i-- > 0;) {
        struct held_wait *held = &recorded->held.items[i];
        if (held->origin->boot == kept_boot)
            continue;
        const int result = tell_open(recorded, held, error);
        if (result < 0)
            return result;
        if (!drop_held(recorded, held))
            return error_no_memory(error);
    }
    return 0;
}

/* Waits that have ended */

static uint64_t number_of(const struct field *field, const struct sample *sample)
{
    return sample->values[field->first_value].number;
}

static struct wait read_wait(const struct wait_fields *fields, const struct sample *sample)
{
    const uint64_t began = wait_began(fields, sample->values, sample->time);
    const uint64_t length = sample->time - began;
    return (struct wait){
        .began = began,
        .woken = time_subtract(sample->time, number_of(fields->runnable, sample)),
        .ran = sample->time,
        .is_older = number_of(fields->is_older, sample) != 0,
        .count =
            length > 0 && sample->period > length ? (double)sample->period / (double)length : 1,
        .state = wait_state_of(field_text(fields->state, sample->values)),
        .woken_by = woken_by_of(field_text(fields->woken_by, sample->values)),
        .waker_pid = (int32_t)number_of(fields->waker_pid, sample),
        .waker_tid = (int32_t)number_of(fields->waker_tid, sample),
        .waker_process = &no_process,
        .previous_pid = (int32_t)number_of(fields->previous_pid, sample),
        .previous_tid = (int32_t)number_of(fields->previous_tid, sample),
        .holder_tid = (int32_t)number_of(fields->holder_tid, sample),
    };
}

int recorded_waits_add_sample(struct recorded_waits *recorded, const struct sample *sample,
                              struct error *error)
{
    const struct source *source = &recorded->sources.items[sample->origin->index];
    if (sample->description != source->event || !source->is_followed)
        return sample->description == source->event;
    struct wait wait = read_wait(&source->fields, sample);
    struct held_wait *held = find_held(recorded, sample->origin, sample->tid, wait.began);
    if (held) {
        wait.woken = wait.state == WAIT_RUNNABLE ? held->began : wait.woken;
        wait.began = held->began;
        wait.is_older = held->is_older;
        wait.count = 1;
        wait.holder_tid = wait.holder_tid ? wait.holder_tid : held->note.holder_tid;
        if (!drop_held(recorded, held))
            return error_no_memory(error);
    }
    if (!is_selected(recorded, sample))
        return 1;
    const char *waker = field_text(source->fields.waker_comm, sample->values);
    if (*waker && !(wait.waker_comm = reader_keep_text(recorded->reader, waker)))
        return error_no_memory(error);
    if (wait.waker_pid > 0)
        wait.waker_process = segment_process(sample->segment, wait.waker_pid, wait.woken);
    const int result = tell(recorded, wait, *sample, sample->time, error);
    return result < 0 ? result : 1;
}
