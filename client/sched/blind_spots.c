#include "client/sched/blind_spots.h"

#include "client/read/segment_state.h"
#include "lib/base/clock.h"

/* These gaps cost no samples. */
static const char *const harmless_causes[] = {GAP_OVERLAP, GAP_PROCESS_RECORDS, GAP_STACKS_CUT,
                                              GAP_TRACE_LOST};

struct gap_search {
    struct blind_spots *spots;
    const struct sched_layout *layouts;
};

void blind_spots_release(struct blind_spots *spots)
{
    ARRAY_FREE(&spots->ahead);
    ARRAY_FREE(&spots->cpu_until);
    map_free(&spots->segments_seen);
    *spots = (struct blind_spots){0};
}

static int add_gap(void *context, const struct note *note)
{
    const struct gap_search *search = context;
    for (size_t i = 0; i < COUNT_OF(harmless_causes); i++)
        if (strcmp(note->gap.cause, harmless_causes[i]) == 0)
            return 0;
    bool matters = note->gap.event == NO_EVENT;
    for (size_t kind = 0; kind < SCHED_EVENT_KINDS; kind++)
        matters |= search->layouts[kind].is_present &&
                   search->layouts[kind].event == (uint32_t)note->gap.event;
    /* A CPU that is offline runs nothing, and hides nothing of the others. */
    if (!matters || strcmp(note->gap.cause, GAP_CPU_OFFLINE) == 0)
        return 0;
    return ARRAY_PUSH(&search->spots->ahead, note->gap) ? 0 : -ENOMEM;
}

static int compare_latest_first(const void *left, const void *right)
{
    return COMPARE(((const struct gap_note *)right)->from, ((const struct gap_note *)left)->from);
}

static int add_segment(struct blind_spots *spots, const struct sched_events *events,
                       const struct segment *segment)
{
    if (map_get(&spots->segments_seen, segment->number, segment->source->index) != MAP_MISSING)
        return 0;
    if (!map_put(&spots->segments_seen, segment->number, segment->source->index, 0))
        return -ENOMEM;
    const struct gap_note unrecorded = {
        .from = spots->recorded_until, .until = segment->from, .cpu = NO_CPU};
    if (spots->recorded_until && segment->from > time_add(spots->recorded_until, MILLISECOND) &&
        !ARRAY_PUSH(&spots->ahead, unrecorded))
        return -ENOMEM;
    spots->recorded_until = MAX(spots->recorded_until, segment->until);
    struct gap_search search = {spots, events->sources[segment->source->index].layouts};
    const int result = segment_visit_notes(segment, NOTE_GAP, add_gap, &search);
    ARRAY_SORT(&spots->ahead, compare_latest_first);
    return result;
}

static int begin_spot(struct blind_spots *spots, int32_t cpu, uint64_t until)
{
    spots->until = MAX(spots->until, until);
    if (cpu < 0 || cpu > UINT16_MAX) {
        spots->all_cpus_until = MAX(spots->all_cpus_until, until);
        return 0;
    }
    while (spots->cpu_until.count <= (size_t)cpu)
        if (!ARRAY_PUSH(&spots->cpu_until, 0))
            return -ENOMEM;
    spots->cpu_until.items[cpu] = MAX(spots->cpu_until.items[cpu], until);
    return 0;
}

int blind_spots_advance(struct blind_spots *spots, const struct sched_events *events,
                        const struct sample *sample)
{
    int result = add_segment(spots, events, sample->segment);
    if (result == 0 && sample->follows_loss)
        result = begin_spot(spots, sample->cpu, sample->time);
    while (result == 0 && spots->ahead.count > 0) {
        const struct gap_note *gap = &spots->ahead.items[spots->ahead.count - 1];
        if (gap->from >= sample->time)
            break;
        result = begin_spot(spots, gap->cpu, MIN(gap->until, sample->segment->until));
        spots->ahead.count--;
    }
    return result;
}

bool blind_spots_saw_all(const struct blind_spots *spots, int32_t cpu, uint64_t since)
{
    if (cpu == NO_CPU)
        return since >= spots->until;
    return since >= spots->all_cpus_until &&
           ((size_t)cpu >= spots->cpu_until.count || since >= spots->cpu_until.items[cpu]);
}
