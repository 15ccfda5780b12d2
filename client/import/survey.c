#include "client/import/survey.h"

#include <errno.h>
#include <xxhash.h>

#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/elf/kallsyms.h"
#include "lib/format/stream.h"

#define GAP_DROPPED "dropped" /* by the hardware */

/* A change without a time, which gets one from its place among untimed samples. */
struct floating_change {
    size_t change;
    uint64_t place;
};

struct ring_survey {
    uint64_t last_time;
    uint64_t untimed; /* samples since then */
    ARRAY(struct floating_change) floating;
};

struct surveyor {
    struct survey *survey;
    ARRAY(struct ring_survey) rings;
    struct map open_throttles; /* from an event's id to a gap */
    struct map last_pieces;    /* from a trace buffer's number to a piece */
    struct round round;
    uint64_t counted_time;
    uint64_t lost_in_rings;
    uint64_t lost_by_counters;
};

void survey_release(struct survey *survey)
{
    perf_file_release(&survey->file);
    perf_header_release(&survey->header);
    ARRAY_FREE(&survey->changes);
    map_free(&survey->cgroup_paths);
    ARRAY_FREE(&survey->attrs);
    ARRAY_FREE(&survey->rounds);
    ARRAY_FREE(&survey->gaps);
    ARRAY_FREE(&survey->pieces);
}

int survey_parse(const struct survey *survey, struct perf_record *record, uint64_t *counted_time,
                 struct perf_sample *parsed)
{
    const bool is_sample = record->type == PERF_RECORD_SAMPLE;
    const int result = is_sample
                           ? perf_sample_parse(&survey->header, record->whole, record->misc, parsed)
                           : perf_stamp_parse(&survey->header, &record->body, &parsed->stamp);
    if (survey->header.timed_attrs == 0) {
        parsed->stamp.ring = 0;
        if (!is_sample)
            parsed->stamp.time = *counted_time += MILLISECOND;
    } else if (!parsed->stamp.time && !parsed->stamp.is_synthesized &&
               (record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_EXIT)) {
        struct cursor body = record->body; /* These hold a time of their own, after four ids. */
        cursor_take(&body, 4 * sizeof(uint32_t));
        parsed->stamp.time = cursor_u64(&body) & INT64_MAX;
    }
    return result;
}

/* Whatever a round finds came after all that the round before last found. */
uint64_t survey_round_from(const struct survey *survey, size_t round)
{
    const bool is_known = round >= 2 && round - 2 < survey->rounds.count;
    return MAX(survey->from, is_known ? survey->rounds.items[round - 2].latest : 0);
}

uint64_t survey_round_until(const struct survey *survey, size_t round)
{
    const bool is_known = round + 2 < survey->rounds.count;
    return MIN(survey->until, is_known ? survey->rounds.items[round + 2].earliest : TIME_NEVER);
}

static int end_round(struct surveyor *surveyor)
{
    if (!ARRAY_PUSH(&surveyor->survey->rounds, surveyor->round))
        return -ENOMEM;
    surveyor->round.earliest = TIME_NEVER;
    return 0;
}

static void anchor_ring(struct survey *survey, struct ring_survey *ring, uint64_t time)
{
    const uint64_t from =
        ring->last_time ? MIN(ring->last_time, time) : time_subtract(time, SURVEY_END_ALLOWANCE);
    /* A mapping that seems early does no harm, so it goes back to the last change of name. */
    uint64_t estimate = from;
    ARRAY_FOR_EACH(floating, &ring->floating) {
        struct change *change = &survey->changes.items[floating->change];
        if (change->record.type == PROCESS_COMM && floating->place > 0)
            estimate = from + (time - from) / (2 * ring->untimed + 2) * (2 * floating->place + 1);
        change->record.time = MAX(estimate, 1);
        change->latest = time;
    }
    ring->floating.count = 0;
    ring->untimed = 0;
    ring->last_time = time;
}

static int note_sample(struct survey *survey, uint16_t misc, struct perf_sample *sample)
{
    while (survey->attrs.count <= sample->stamp.attr)
        if (!ARRAY_PUSH(&survey->attrs, (struct attr_survey){0}))
            return -ENOMEM;
    struct attr_survey *attr = &survey->attrs.items[sample->stamp.attr];
    attr->samples++;
    const unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
    survey->guest_samples +=
        mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;
    uint64_t id, total;
    for (uint32_t i = 0; perf_sample_read(&survey->file, &survey->header, sample, i, &id, &total);
         i++) {
        const struct perf_id *read = perf_header_find_id(&survey->header, id);
        if (read && read->attr - sample->stamp.attr < EVENT_MAX_COUNTS)
            attr->counted = MAX(attr->counted, read->attr - sample->stamp.attr + 1);
    }
    return 0;
}

static int note_throttle(struct surveyor *surveyor, const struct perf_record *record,
                         struct gap_note gap)
{
    struct survey *survey = surveyor->survey;
    struct cursor in = record->body;
    cursor_take(&in, 2 * sizeof(uint64_t));
    const uint64_t stream_id = cursor_u64(&in);
    const uint32_t open = map_get(&surveyor->open_throttles, stream_id, 0);
    if (record->type == PERF_RECORD_UNTHROTTLE) {
        if (open != MAP_MISSING)
            survey->gaps.items[open].until = MAX(gap.until, survey->gaps.items[open].from);
        map_remove(&surveyor->open_throttles, stream_id, 0);
        return 0;
    }
    gap.cause = GAP_THROTTLED;
    gap.from = gap.until;
    return ARRAY_PUSH(&survey->gaps, gap) && map_put(&surveyor->open_throttles, stream_id, 0,
                                                     (uint32_t)survey->gaps.count - 1)
               ? 0
               : -ENOMEM;
}

static int note_gap(struct surveyor *surveyor, const struct perf_record *record,
                    const struct perf_stamp *stamp, uint64_t since)
{
    struct cursor in = record->body;
    struct gap_note gap = {.from = stamp->time ? MIN(since, stamp->time) : since,
                           .until = stamp->time ? stamp->time : TIME_NEVER,
                           .cpu = stamp->cpu,
                           .event = (int32_t)stamp->attr,
                           .certainty = GAP_UNKNOWN};
    if (record->type == PERF_RECORD_LOST) {
        cursor_u64(&in);
        gap.cause = GAP_RING_FULL;
        gap.event = NO_EVENT; /* It counts records of every kind. */
        gap.certainty = GAP_AT_MOST;
        surveyor->lost_in_rings += gap.lost = cursor_u64(&in);
    } else if (record->type == PERF_RECORD_LOST_SAMPLES) {
        if (record->misc & MISC_LOST_BY_FILTER)
            return 0;
        gap.cause = GAP_DROPPED;
        gap.certainty = GAP_EXACT;
        gap.lost = cursor_u64(&in);
        if (!stamp->time) { /* perf's own total, at the end, of what rings lost */
            surveyor->lost_by_counters += gap.lost;
            return 0;
        }
    } else if (record->type == PERF_RECORD_AUX) {
        cursor_take(&in, 2 * sizeof(uint64_t));
        if (!(cursor_u64(&in) & PERF_AUX_FLAG_TRUNCATED))
            return 0;
        gap.cause = GAP_TRACE_LOST;
    } else {
        return note_throttle(surveyor, record, gap);
    }
    return ARRAY_PUSH(&surveyor->survey->gaps, gap) ? 0 : -ENOMEM;
}

/* A trace of a CPU does not say which thread it shows, but these records do. */
static int note_turn(struct survey *survey, const struct perf_stamp *stamp)
{
    const struct trace_piece turn = {
        .note = {.cpu = stamp->cpu, .tid = stamp->tid, .from = stamp->time, .until = stamp->time}};
    const bool is_wanted = survey->header.trace_kind && stamp->time && stamp->cpu != NO_CPU;
    return !is_wanted || ARRAY_PUSH(&survey->pieces, turn) ? 0 : -ENOMEM;
}

static int note_piece(struct surveyor *surveyor, const struct perf_record *record)
{
    struct survey *survey = surveyor->survey;
    struct cursor in = record->body;
    struct trace_piece piece = {.data = record->attachment};
    cursor_u64(&in);
    piece.note.position = cursor_u64(&in);
    piece.ticks = cursor_u64(&in);
    const uint32_t buffer = cursor_u32(&in);
    piece.note.tid = (int32_t)cursor_u32(&in);
    piece.note.cpu = (int32_t)cursor_u32(&in);
    piece.note.until = TIME_NEVER;
    if (in.failed || piece.data.offset == piece.data.end)
        return -EBADMSG;
    const uint32_t last = map_get(&surveyor->last_pieces, buffer, 0);
    if (last != MAP_MISSING) { /* perf pads each piece to eight bytes, even inside a packet. */
        struct trace_piece *before = &survey->pieces.items[last];
        const uint64_t size = before->data.end - before->data.offset;
        const uint64_t padding = before->note.position + size - piece.note.position;
        if (padding < MIN(size, 8))
            before->data.end -= padding;
    }
    return ARRAY_PUSH(&survey->pieces, piece) &&
                   map_put(&surveyor->last_pieces, buffer, 0, (uint32_t)survey->pieces.count - 1)
               ? 0
               : -ENOMEM;
}

static int note_change(struct survey *survey, struct ring_survey *ring,
                       const struct perf_record *record, const struct perf_stamp *stamp)
{
    struct change change = {0};
    const int result =
        process_record_parse(record->type, record->misc, record->body, &change.record);
    if (result <= 0)
        return result;
    if (change.record.type == PROCESS_CGROUP) {
        const char *path = change.record.text;
        const uint32_t number = dictionary_add(&survey->header.texts, path, strlen(path));
        return number != MAP_MISSING &&
                       map_put(&survey->cgroup_paths, change.record.cgroup.id, 0, number)
                   ? 0
                   : -ENOMEM;
    }
    change.record.time = stamp->time;
    change.record.text = dictionary_intern(&survey->header.texts, change.record.text);
    if (!change.record.text || !ARRAY_PUSH(&survey->changes, change))
        return -ENOMEM;
    if (stamp->time || stamp->is_synthesized)
        return 0;
    const struct floating_change floating = {survey->changes.count - 1, ring->untimed};
    return ARRAY_PUSH(&ring->floating, floating) ? 0 : -ENOMEM;
}

static int skip(struct survey *survey, uint32_t type)
{
    survey->skipped[MIN(type, SURVEY_RECORD_TYPES - 1)]++;
    return 0;
}

static int note_kernel_record(struct surveyor *surveyor, struct perf_record record)
{
    struct survey *survey = surveyor->survey;
    struct perf_sample parsed;
    const int result = survey_parse(survey, &record, &surveyor->counted_time, &parsed);
    if (result < 0)
        return record.type > PERF_RECORD_TEXT_POKE ? skip(survey, record.type) : result;
    const struct perf_stamp *stamp = &parsed.stamp;
    while (surveyor->rings.count <= stamp->ring)
        if (!ARRAY_PUSH(&surveyor->rings, (struct ring_survey){0}))
            return -ENOMEM;
    struct ring_survey *ring = &surveyor->rings.items[stamp->ring];
    const uint64_t since = ring->last_time;
    if (record.type > PERF_RECORD_TEXT_POKE)
        return skip(survey, record.type);
    if (stamp->time) {
        anchor_ring(survey, ring, stamp->time);
        surveyor->round.earliest = MIN(surveyor->round.earliest, stamp->time);
        surveyor->round.latest = MAX(surveyor->round.latest, stamp->time);
    } else if (record.type == PERF_RECORD_SAMPLE) {
        ring->untimed++;
    }

    switch (record.type) {
    case PERF_RECORD_SAMPLE:
        return note_sample(survey, record.misc, &parsed);
    case PERF_RECORD_EXIT:
        if (note_turn(survey, stamp) < 0)
            return -ENOMEM;
        return note_change(survey, ring, &record, stamp);
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
    case PERF_RECORD_COMM:
    case PERF_RECORD_FORK:
    case PERF_RECORD_KSYMBOL:
    case PERF_RECORD_CGROUP:
        return note_change(survey, ring, &record, stamp);
    case PERF_RECORD_LOST:
    case PERF_RECORD_LOST_SAMPLES:
    case PERF_RECORD_THROTTLE:
    case PERF_RECORD_UNTHROTTLE:
    case PERF_RECORD_AUX:
        return note_gap(surveyor, &record, stamp, since);
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
        if (!survey->header.trace_kind)
            return skip(survey, record.type);
        return record.misc & PERF_RECORD_MISC_SWITCH_OUT ? note_turn(survey, stamp) : 0;
    case PERF_RECORD_ITRACE_START:
    case PERF_RECORD_BPF_EVENT:
        return 0;
    default:
        return skip(survey, record.type);
    }
}

static int visit_record(void *context, const struct perf_record *record)
{
    struct surveyor *surveyor = context;
    struct survey *survey = surveyor->survey;
    survey->digest = XXH3_64bits_withSeed(record->body.next, record->body.left, survey->digest);
    int result;
    if (record->type < RECORD_ATTR)
        result = note_kernel_record(surveyor, *record);
    else if (record->type == RECORD_FINISHED_ROUND)
        result = end_round(surveyor);
    else if (record->type == RECORD_AUXTRACE)
        result = note_piece(surveyor, record);
    else if ((result = perf_header_take(&survey->header, &survey->file, record)) == 0)
        skip(survey, record->type);
    survey->malformed += result == -EBADMSG;
    survey->strays += result == -ENOENT;
    return result == -EBADMSG || result == -ENOENT ? 0 : MIN(result, 0);
}

static int compare_gaps(const void *left, const void *right)
{
    const struct gap_note *one = left, *other = right;
    return one->until != other->until ? COMPARE(one->until, other->until)
                                      : COMPARE(one->cpu, other->cpu);
}

/* Nothing happens to a thread before its fork, whatever an estimate says. */
static int clamp_estimates(struct survey *survey)
{
    CLEANUP(map_free) struct map forks = {0};
    struct change *changes = survey->changes.items;
    for (uint32_t i = 0; i < survey->changes.count; i++)
        if (changes[i].record.type == PROCESS_FORK &&
            !map_put(&forks, (uint32_t)changes[i].record.tid, 0, i))
            return -ENOMEM;
    ARRAY_FOR_EACH(change, &survey->changes) {
        const uint32_t fork = map_get(&forks, (uint32_t)change->record.tid, 0);
        if (fork != MAP_MISSING && changes[fork].record.time < change->latest)
            change->record.time = MAX(change->record.time, changes[fork].record.time + 1);
    }
    return 0;
}

/* Gives each path the low bits of its inode, or 0 if different files were mapped under it. */
static bool list_inodes(const struct survey *survey, struct map *inodes)
{
    ARRAY_FOR_EACH(change, &survey->changes) {
        const struct process_record *record = &change->record;
        if (record->type != PROCESS_MMAP || record->mmap.identity.inode == 0)
            continue;
        const uint32_t inode = (uint32_t)(1 + record->mmap.identity.inode % INT32_MAX);
        const uint32_t known = map_get(inodes, (uintptr_t)record->text, 0);
        if (!map_put(inodes, (uintptr_t)record->text, 0,
                     known == MAP_MISSING || known == inode ? inode : 0))
            return false;
    }
    return true;
}

/* perf lists one build id for each path, once it has finished, whichever files the path has had. */
static int identify_files(struct survey *survey)
{
    CLEANUP(map_free) struct map inodes = {0};
    if (!list_inodes(survey, &inodes))
        return -ENOMEM;
    ARRAY_FOR_EACH(change, &survey->changes) {
        struct process_record *record = &change->record;
        if (record->type != PROCESS_MMAP)
            continue;
        const bool is_kernel =
            record->mmap.in_kernel && strncmp(record->text, KERNEL_PATH, strlen(KERNEL_PATH)) == 0;
        struct build_id *id = &record->mmap.identity.build_id;
        if (id->size == 0 && map_get(&inodes, (uintptr_t)record->text, 0) != 0)
            *id = build_id_from(
                perf_header_build_id(&survey->header, is_kernel ? KERNEL_PATH : record->text));
        if (is_kernel && !survey->kernel.text)
            survey->kernel = *record;
    }
    return 0;
}

static int conclude(struct surveyor *surveyor)
{
    struct survey *survey = surveyor->survey;
    if (end_round(surveyor) < 0)
        return -ENOMEM;
    while (survey->attrs.count < survey->header.attrs.count)
        if (!ARRAY_PUSH(&survey->attrs, (struct attr_survey){0}))
            return -ENOMEM;
    struct round *rounds = survey->rounds.items;
    for (size_t i = survey->rounds.count - 1; i > 0; i--)
        rounds[i - 1].earliest = MIN(rounds[i - 1].earliest, rounds[i].earliest);
    const uint64_t allowance = perf_header_has_untimed(&survey->header) ? SURVEY_END_ALLOWANCE : 0;
    survey->from = time_subtract(MIN(rounds[0].earliest, surveyor->round.latest), allowance);
    survey->until = surveyor->round.latest + allowance;
    uint64_t first_silence = survey->until;
    ARRAY_FOR_EACH(ring, &surveyor->rings) {
        if (ring->last_time || ring->untimed)
            first_silence = MIN(first_silence, ring->last_time);
        anchor_ring(survey, ring, survey->until);
    }

    /* A ring reports its loss with the next record, so a loss after its last is only counted. */
    const struct gap_note unreported = {.cause = GAP_RING_FULL,
                                        .from = first_silence,
                                        .until = survey->until,
                                        .cpu = NO_CPU,
                                        .event = NO_EVENT,
                                        .lost =
                                            surveyor->lost_by_counters - surveyor->lost_in_rings,
                                        .certainty = GAP_AT_MOST};
    if (surveyor->lost_by_counters > surveyor->lost_in_rings &&
        !ARRAY_PUSH(&survey->gaps, unreported))
        return -ENOMEM;
    const struct gap_note torn = {GAP_DAMAGED, survey->until, survey->until, NO_CPU, NO_EVENT,
                                  0,           GAP_UNKNOWN};
    if (survey->file.unreadable > 0 && !ARRAY_PUSH(&survey->gaps, torn))
        return -ENOMEM;
    ARRAY_FOR_EACH(gap, &survey->gaps) {
        gap->until = MAX(survey->from, MIN(gap->until, survey->until));
        gap->from = MAX(survey->from, MIN(gap->from, gap->until));
    }
    ARRAY_SORT(&survey->gaps, compare_gaps);
    return identify_files(survey) < 0 ? -ENOMEM : clamp_estimates(survey);
}

int survey_run(struct survey *survey, struct error *error)
{
    struct surveyor surveyor = {.survey = survey, .round.earliest = TIME_NEVER};
    int result = perf_header_load(&survey->header, &survey->file);
    if (result == 0)
        result = perf_file_walk(&survey->file, visit_record, &surveyor);
    if (result == 0)
        result = conclude(&surveyor);
    ARRAY_FOR_EACH(ring, &surveyor.rings)
        ARRAY_FREE(&ring->floating);
    ARRAY_FREE(&surveyor.rings);
    map_free(&surveyor.open_throttles);
    map_free(&surveyor.last_pieces);

    if (result == -E2BIG)
        return error_set(error, result, "it has more than %d events", STREAM_MAX_EVENTS);
    if (result == -EBADMSG || (result == 0 && survey->header.attrs.count == 0))
        return error_set(error, -EBADMSG, "its list of events is damaged or missing");
    return result < 0 ? error_set_errno(error, result, "cannot read it") : 0;
}
