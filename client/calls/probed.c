#include "client/calls/probed.h"

#include "client/calls/identify.h"
#include "client/read/demangle.h"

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

int probed_add_note(struct probed *probed, const struct segment *segment, const struct note *note)
{
    if (note->type != NOTE_GAP || strcmp(note->gap.cause, GAP_OVERLAP) == 0 ||
        strcmp(note->gap.cause, GAP_PROCESS_RECORDS) == 0)
        return 0;
    const struct stream *const stream = segment->source->stream;
    const size_t event = (size_t)note->gap.event;
    if (event < stream->events.count && !probed_is_event(&stream->events.items[event]))
        return 0;
    const struct probed_gap gap = {segment->source, note->gap.from, note->gap.until};
    return ARRAY_PUSH(&probed->gaps, gap) ? 0 : -ENOMEM;
}

/*
 * A ring says exactly where it lost records, which settles it for a thread that is still on the
 * same CPU. One that has moved may have passed through any, so the ledger's wider intervals decide.
 */
static bool may_have_lost(const struct probed *probed, const struct thread *thread,
                          const struct sample *sample, uint32_t losses)
{
    if (thread->last_time == 0)
        return false;
    if (thread->memo.cpu == sample->cpu)
        return thread->memo.losses != losses;
    const uint32_t left_behind =
        map_get(&probed->losses, sample->source->index, (uint32_t)thread->memo.cpu);
    if (sample->follows_loss || thread->memo.losses != left_behind + 1)
        return true;
    ARRAY_FOR_EACH(gap, &probed->gaps)
        if (gap->source == sample->source && gap->from < sample->time &&
            gap->until > thread->last_time)
            return true;
    return false;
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
    /* The map holds one less than the count, so that MAP_MISSING stands for none. */
    uint32_t losses = map_get(&probed->losses, sample->source->index, (uint32_t)sample->cpu) + 1;
    if (sample->follows_loss &&
        !map_put(&probed->losses, sample->source->index, (uint32_t)sample->cpu, losses++))
        return -ENOMEM;
    if (!probed_is_event(sample->description))
        return 0;

    const struct field *const fields = sample->description->fields.items;
    const char *const name =
        function_name(probed, field_text(&fields[FUNCTION_FIELD], sample->values));
    const uint64_t frame = sample->values[fields[FRAME_FIELD].first_value].number;
    struct thread *const thread = identify_thread(probed->flow, sample, false);
    if (!name || !thread)
        return -ENOMEM;
    const struct moment moment = {sample->time, sample->wall, sample->cpu, sample->is_exact,
                                  reader_selects(probed->reader, sample)};
    if (may_have_lost(probed, thread, sample, losses))
        flow_gap(probed->flow, thread, &moment, "records-lost", 0);
    thread->memo = (struct thread_memo){.cpu = sample->cpu, .losses = losses};
    if (strcmp(sample->description->name, "call") == 0)
        flow_probed_call(probed->flow, thread, &moment, name, frame);
    else
        flow_probed_return(probed->flow, thread, &moment, name, frame);
    return 1;
}

void probed_release(struct probed *probed)
{
    map_free(&probed->losses);
    ARRAY_FREE(&probed->gaps);
    dictionary_free(&probed->raw_names);
    ARRAY_FOR_EACH(name, &probed->names)
        free(*name);
    ARRAY_FREE(&probed->names);
}
