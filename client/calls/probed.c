#include "client/calls/probed.h"

#include "client/calls/identify.h"
#include "client/read/demangle.h"
#include "client/read/segment_state.h"
#include "lib/base/clock.h"

#define ANY_CPU INT32_MAX

enum {
    FUNCTION_FIELD,
    FRAME_FIELD,
    PROBE_FIELDS
};

bool probed_is_event(const struct event_description *event)
{
    const struct field *const fields = event->fields.items;
    return event->fields.count == PROBE_FIELDS && !event->tracepoint &&
           fields[FUNCTION_FIELD].type == FIELD_TEXT && fields[FRAME_FIELD].type == FIELD_POINTER &&
           fields[FRAME_FIELD].place == FIELD_SCALAR &&
           (strcmp(event->name, "call") == 0 || strcmp(event->name, "return") == 0);
}

struct gap_search {
    struct probed *probed;
    const struct origin *origin;
};

static int take_gap(void *context, const struct note *note)
{
    const struct gap_search *search = context;
    const struct stream *const stream = search->origin->stream;
    const size_t event = (size_t)note->gap.event;
    if (strcmp(note->gap.cause, GAP_OVERLAP) == 0 ||
        strcmp(note->gap.cause, GAP_PROCESS_RECORDS) == 0 ||
        (event < stream->events.count && !probed_is_event(&stream->events.items[event])))
        return 0;
    /* A gap is wide enough for any error in time, but its edges should lie in the hole itself. */
    struct probed *const probed = search->probed;
    const struct gap_edge start = {search->origin, note->gap.cpu,
                                   time_add(note->gap.from, ANCHOR_ALLOWANCE)};
    const struct gap_edge end = {search->origin, note->gap.cpu,
                                 MAX(start.time, time_subtract(note->gap.until, ANCHOR_ALLOWANCE))};
    probed->next_edge = 0;
    return ARRAY_PUSH(&probed->edges, start) && ARRAY_PUSH(&probed->edges, end) ? 0 : -ENOMEM;
}

int probed_add_segment(struct probed *probed, const struct segment *segment)
{
    if (map_get(&probed->segments, segment->number, segment->origin->index) != MAP_MISSING)
        return 0;
    if (!map_put(&probed->segments, segment->number, segment->origin->index, 0))
        return -ENOMEM;
    return segment_visit_notes(segment, NOTE_GAP, take_gap,
                               &(struct gap_search){probed, segment->origin});
}

static uint32_t count_losses(const struct probed *probed, const struct origin *origin, int32_t cpu)
{
    const uint32_t count = map_get(&probed->losses, origin->index, (uint32_t)cpu);
    return count == MAP_MISSING ? 0 : count;
}

static bool add_loss(struct probed *probed, const struct origin *origin, int32_t cpu)
{
    return map_put(&probed->losses, origin->index, (uint32_t)cpu,
                   count_losses(probed, origin, cpu) + 1) &&
           map_put(&probed->losses, origin->index, ANY_CPU,
                   count_losses(probed, origin, ANY_CPU) + 1);
}

/*
 * Counts the losses up to a sample. The ledger has them all, but merges those that are close; a
 * ring marks only those that have samples beside them.
 */
static bool follow_losses(struct probed *probed, const struct sample *sample)
{
    bool is_kept = !sample->follows_loss || add_loss(probed, sample->origin, sample->cpu);
    if (sample->time <= probed->next_edge && sample->origin->boot == probed->boot)
        return is_kept;
    probed->boot = sample->origin->boot;
    probed->next_edge = TIME_NEVER;
    size_t ahead = 0;
    ARRAY_FOR_EACH(edge, &probed->edges) {
        if (edge->origin->boot == probed->boot && edge->time < sample->time) {
            is_kept &= add_loss(probed, edge->origin, edge->cpu);
            continue;
        }
        if (edge->origin->boot == probed->boot)
            probed->next_edge = MIN(probed->next_edge, edge->time);
        probed->edges.items[ahead++] = *edge;
    }
    probed->edges.count = ahead;
    return is_kept;
}

/* A thread that has moved may have passed through any CPU. */
static bool may_have_lost(const struct probed *probed, struct flow_thread *thread,
                          const struct sample *sample)
{
    const struct thread_memo before = thread->memo;
    thread->memo =
        (struct thread_memo){.cpu = sample->cpu,
                             .losses_on_cpu = count_losses(probed, sample->origin, sample->cpu) +
                                              count_losses(probed, sample->origin, NO_CPU),
                             .losses_anywhere = count_losses(probed, sample->origin, ANY_CPU)};
    return thread->last_time != 0 &&
           (before.cpu == sample->cpu ? before.losses_on_cpu != thread->memo.losses_on_cpu
                                      : before.losses_anywhere != thread->memo.losses_anywhere);
}

/* NULL without memory. */
static const char *function_name(struct probed *probed, const char *raw)
{
    if (!ARRAY_RESERVE(&probed->names, 1))
        return NULL;
    const uint32_t number = dictionary_add(&probed->raw_names, raw, strlen(raw));
    if (number == probed->names.count) {
        char demangled[DEMANGLED_MAX_SIZE];
        probed->names.items[probed->names.count++] =
            strdup(demangle(raw, demangled) ? demangled : raw);
    }
    return number == MAP_MISSING ? NULL : probed->names.items[number];
}

int probed_add_sample(struct probed *probed, const struct sample *sample)
{
    if (!probed_is_event(sample->description) && !sample->follows_loss)
        return 0;
    if (probed_add_segment(probed, sample->segment) < 0 || !follow_losses(probed, sample))
        return -ENOMEM;
    if (!probed_is_event(sample->description))
        return 0;

    const struct field *const fields = sample->description->fields.items;
    const char *const name =
        function_name(probed, field_text(&fields[FUNCTION_FIELD], sample->values));
    const uint64_t frame = sample->values[fields[FRAME_FIELD].first_value].number;
    struct flow_thread *const thread = identify_thread(probed->flow, sample, false);
    if (!name || !thread)
        return -ENOMEM;
    const struct step_time moment = {sample->time, sample->wall, sample->cpu, sample->is_exact,
                                     reader_selects(probed->reader, sample)};
    if (may_have_lost(probed, thread, sample))
        flow_gap(probed->flow, thread, &moment, "records-lost", 0);
    if (strcmp(sample->description->name, "call") == 0)
        flow_probed_call(probed->flow, thread, &moment, name, frame);
    else
        flow_probed_return(probed->flow, thread, &moment, name, frame);
    return 1;
}

void probed_release(struct probed *probed)
{
    map_free(&probed->losses);
    ARRAY_FREE(&probed->edges);
    map_free(&probed->segments);
    dictionary_free(&probed->raw_names);
    ARRAY_FOR_EACH(name, &probed->names)
        free(*name);
    ARRAY_FREE(&probed->names);
}
