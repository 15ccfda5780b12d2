#include "client/threads/waits.h"

#include <errno.h>

#include "client/threads/switch_waits.h"

struct waits {
    struct reader *reader;
    unsigned flags;
    struct wait_evidence evidence;
    struct recorded_waits *recorded;
    struct switch_waits *switches; /* or NULL */

    /* While reading. */
    struct consumer other;
    struct threads *threads; /* of `switches`; or NULL */
    uint32_t boot;           /* of the last segment */
};

bool waits_are_recorded(const struct reader *reader)
{
    size_t count;
    struct event *const *events = reader_events(reader, &count);
    for (size_t i = 0; i < count; i++)
        if (events[i]->is_selected && event_is_waits(events[i]->description))
            return true;
    return false;
}

void waits_free(struct waits *waits)
{
    if (!waits)
        return;
    switch_waits_free(waits->switches);
    recorded_waits_free(waits->recorded);
    free(waits);
}

static const char *why_missing(const struct waits *waits)
{
    size_t count;
    struct origin *const *origins = reader_origins(waits->reader, &count);
    const char *reason = NULL;
    for (size_t i = 0; i < count; i++) {
        const char *own = stream_attribute(origins[i]->stream, WAITS_MISSING_ATTRIBUTE);
        if (own && origins[i]->is_selected &&
            !recorded_waits_cover(waits->recorded, origins[i]->boot))
            reason = own;
    }
    return reason;
}

static bool has_switches(const struct origin *origin)
{
    ARRAY_FOR_EACH(event, &origin->stream->events)
        if (sched_kind_of(event) == SCHED_EVENT_SWITCH)
            return true;
    return false;
}

static bool needs_switches(const struct waits *waits)
{
    ARRAY_FOR_EACH(span, &reader_coverage(waits->reader)->spans)
        if (!recorded_waits_cover(waits->recorded, span->origin->boot) &&
            has_switches(span->origin))
            return true;
    return !waits->evidence.has_waits;
}

static int use_switches(struct waits *waits, struct wait_visitor visitor, struct error *error)
{
    struct wait_evidence *evidence = &waits->evidence;
    const int result = switch_waits_new(waits->reader, waits->flags, visitor, waits->recorded,
                                        &waits->switches, error);

    if (result == -ENODATA && (evidence->has_waits || waits_are_recorded(waits->reader)))
        return evidence->has_waits
                   ? 0
                   : error_set(error, -ENOENT, "no waits were recorded in that window");
    if (result == -ENODATA && evidence->why_missing)
        return error_prefix(error, result, "'waits' was not recorded, because %s; and",
                            evidence->why_missing);
    if (result < 0)
        return result;
    evidence->has_switches = true;
    evidence->switches = *threads_evidence(switch_waits_threads(waits->switches));
    evidence->event = evidence->event ? evidence->event : evidence->switches.switches;
    return 0;
}

int waits_new(struct reader *reader, unsigned flags, struct wait_visitor visitor,
              struct waits **waits, struct error *error)
{
    CLEANUP(waits_free_pointer) struct waits *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory(error);
    *made = (struct waits){.reader = reader, .flags = flags, .boot = NO_BOOT};
    int result = reader_find_spans(reader, error);
    if (result < 0)
        return result;
    if (!(made->recorded = recorded_waits_new(reader, flags, visitor, &made->evidence)))
        return error_no_memory(error);
    made->evidence.why_missing = why_missing(made);
    if (needs_switches(made) && (result = use_switches(made, visitor, error)) < 0)
        return result;
    *waits = TAKE_POINTER(made);
    return 0;
}

static int begin_segment(void *context, const struct segment *segment, struct error *error)
{
    struct waits *waits = context;
    const struct consumer *other = &waits->other;
    int result = 0;
    /* Unless boots are interleaved, the last one's open waits will not end. */
    if (segment->origin->boot != waits->boot && !((waits->flags | other->flags) & READ_ORDERED))
        result = recorded_waits_flush(waits->recorded, segment->origin->boot, error);
    waits->boot = segment->origin->boot;
    if (result == 0)
        result = recorded_waits_begin_segment(waits->recorded, segment, error);
    if (result == 0 && other->begin_segment)
        result = other->begin_segment(other->context, segment, error);
    return MIN(result, 0);
}

static int end_segment(void *context, const struct segment *segment, struct error *error)
{
    struct waits *waits = context;
    const struct consumer *other = &waits->other;
    int result = recorded_waits_end_segment(waits->recorded, segment, error);
    if (result == 0 && waits->threads)
        result = threads_end_segment(waits->threads, error);
    if (result == 0 && other->end_segment)
        result = other->end_segment(other->context, segment, error);
    return MIN(result, 0);
}

static int take_note(void *context, const struct segment *segment, const struct note *note,
                     struct error *error)
{
    const struct consumer *other = &((struct waits *)context)->other;
    const int result = other->note ? other->note(other->context, segment, note, error) : 0;
    return MIN(result, 0);
}

static int take_sample(void *context, const struct sample *sample, struct error *error)
{
    struct waits *waits = context;
    const struct consumer *other = &waits->other;
    int result = recorded_waits_add_sample(waits->recorded, sample, error);
    if (result != 0)
        return MIN(result, 0);
    if (waits->threads && !recorded_waits_cover(waits->recorded, sample->origin->boot))
        result = threads_add_sample(waits->threads, sample, error);
    if (result >= 0 && other->sample &&
        (other->flags & READ_UNFILTERED || reader_selects_all(waits->reader) ||
         reader_selects(waits->reader, sample)))
        result = other->sample(other->context, sample, error);
    return MIN(result, 0);
}

int waits_read_with(struct waits *waits, const struct consumer *other, struct error *error)
{
    waits->other = *other;
    waits->threads = waits->switches ? switch_waits_threads(waits->switches) : NULL;
    const unsigned flags = waits->flags | other->flags | READ_UNFILTERED | READ_LATE_WAITS |
                           (waits->threads ? READ_ORDERED_BY_BOOT : 0);
    const struct consumer consumer = {flags,       waits,     begin_segment,
                                      end_segment, take_note, take_sample};
    int result = reader_read(waits->reader, &consumer, error);
    if (result == 0)
        result = recorded_waits_flush(waits->recorded, NO_BOOT, error);
    if (result == 0 && waits->threads) {
        result = threads_finish(waits->threads, error);
        waits->evidence.counts = *threads_counts(waits->threads);
    }
    return result;
}

int waits_read(struct waits *waits, struct error *error)
{
    size_t count;
    struct event *const *events = reader_events(waits->reader, &count);
    CLEANUP(free_pointer) bool *were_selected = calloc(count + 1, sizeof *were_selected);
    if (!were_selected)
        return error_no_memory(error);
    for (size_t i = 0; i < count; i++) {
        const struct event_description *event = events[i]->description;
        were_selected[i] = events[i]->is_selected;
        events[i]->is_selected &=
            event_is_waits(event) || (waits->switches && sched_kind_of(event) != SCHED_EVENT_OTHER);
    }
    const int result = waits_read_with(waits, &(struct consumer){0}, error);
    for (size_t i = 0; i < count; i++)
        events[i]->is_selected = were_selected[i];
    return result;
}

const struct wait_evidence *waits_evidence(const struct waits *waits)
{
    return &waits->evidence;
}
