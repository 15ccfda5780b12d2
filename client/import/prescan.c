#include "client/import/prescan.h"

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

struct ring_prescan {
    uint64_t last_time;
    uint64_t untimed; /* samples since then */
    ARRAY(struct floating_change) floating;
};

struct prescanner {
    struct prescan *prescan;
    ARRAY(struct ring_prescan) rings;
    struct map open_throttles; /* from an event's id to a gap */
    struct map last_pieces;    /* from a trace buffer's number to a piece */
    struct round round;
    uint64_t counted_time;
    uint64_t lost_in_rings;
    uint64_t lost_by_counters;
};

void prescan_release(struct prescan *prescan)
{
    perf_file_release(&prescan->file);
    perf_header_release(&prescan->header);
    ARRAY_FREE(&prescan->changes);
    map_free(&prescan->cgroup_paths);
    ARRAY_FREE(&prescan->attrs);
    ARRAY_FREE(&prescan->rounds);
    ARRAY_FREE(&prescan->gaps);
    ARRAY_FREE(&prescan->pieces);
}

int prescan_parse(const struct prescan *prescan, struct perf_record *record, uint64_t *counted_time,
                  struct perf_sample *parsed)
{
    const bool is_sample = record->type == PERF_RECORD_SAMPLE;
    const int result =
        is_sample ? perf_sample_parse(&prescan->header, record->whole, record->misc, parsed)
                  : perf_stamp_parse(&prescan->header, &record->body, &parsed->stamp);
    if (prescan->header.timed_attrs == 0) {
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
uint64_t prescan_round_from(const struct prescan *prescan, size_t round)
{
    const bool is_known = round >= 2 && round - 2 < prescan->rounds.count;
    return MAX(prescan->from, is_known ? prescan->rounds.items[round - 2].latest : 0);
}

uint64_t prescan_round_until(const struct prescan *prescan, size_t round)
{
    const bool is_known = round + 2 < prescan->rounds.count;
    return MIN(prescan->until, is_known ? prescan->rounds.items[round + 2].earliest : TIME_NEVER);
}

static int end_round(struct prescanner *prescanner)
{
    if (!ARRAY_PUSH(&prescanner->prescan->rounds, prescanner->round))
        return -ENOMEM;
    prescanner->round.earliest = TIME_NEVER;
    return 0;
}

static void anchor_ring(struct prescan *prescan, struct ring_prescan *ring, uint64_t time)
{
    const uint64_t from =
        ring->last_time ? MIN(ring->last_time, time) : time_subtract(time, PRESCAN_END_ALLOWANCE);
    /* A mapping that seems early does no harm, so it goes back to the last change of name. */
    uint64_t estimate = from;
    ARRAY_FOR_EACH(floating, &ring->floating) {
        struct change *change = &prescan->changes.items[floating->change];
        if (change->record.type == PROCESS_COMM && floating->place > 0)
            estimate = from + (time - from) / (2 * ring->untimed + 2) * (2 * floating->place + 1);
        change->record.time = MAX(estimate, 1);
        change->latest = time;
    }
    ring->floating.count = 0;
    ring->untimed = 0;
    ring->last_time = time;
}

static int note_sample(struct prescan *prescan, uint16_t misc, struct perf_sample *sample)
{
    while (prescan->attrs.count <= sample->stamp.attr)
        if (!ARRAY_PUSH(&prescan->attrs, (struct attr_prescan){0}))
            return -ENOMEM;
    struct attr_prescan *attr = &prescan->attrs.items[sample->stamp.attr];
    attr->samples++;
    const unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
    prescan->guest_samples +=
        mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;
    uint64_t id, total;
    for (uint32_t i = 0; perf_sample_read(&prescan->file, &prescan->header, sample, i, &id, &total);
         i++) {
        const struct perf_id *read = perf_header_find_id(&prescan->header, id);
        if (read && read->attr - sample->stamp.attr < EVENT_MAX_COUNTS)
            attr->counted = MAX(attr->counted, read->attr - sample->stamp.attr + 1);
    }
    return 0;
}

static int note_throttle(struct prescanner *prescanner, const struct perf_record *record,
                         struct gap_note gap)
{
    struct prescan *prescan = prescanner->prescan;
    struct cursor in = record->body;
    cursor_take(&in, 2 * sizeof(uint64_t));
    const uint64_t stream_id = cursor_u64(&in);
    const uint32_t open = map_get(&prescanner->open_throttles, stream_id, 0);
    if (record->type == PERF_RECORD_UNTHROTTLE) {
        if (open != MAP_MISSING)
            prescan->gaps.items[open].until = MAX(gap.until, prescan->gaps.items[open].from);
        map_remove(&prescanner->open_throttles, stream_id, 0);
        return 0;
    }
    gap.cause = GAP_THROTTLED;
    gap.from = gap.until;
    return ARRAY_PUSH(&prescan->gaps, gap) && map_put(&prescanner->open_throttles, stream_id, 0,
                                                      (uint32_t)prescan->gaps.count - 1)
               ? 0
               : -ENOMEM;
}

static int note_gap(struct prescanner *prescanner, const struct perf_record *record,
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
        prescanner->lost_in_rings += gap.lost = cursor_u64(&in);
    } else if (record->type == PERF_RECORD_LOST_SAMPLES) {
        if (record->misc & MISC_LOST_BY_FILTER)
            return 0;
        gap.cause = GAP_DROPPED;
        gap.certainty = GAP_EXACT;
        gap.lost = cursor_u64(&in);
        if (!stamp->time) { /* perf's own total, at the end, of what rings lost */
            prescanner->lost_by_counters += gap.lost;
            return 0;
        }
    } else if (record->type == PERF_RECORD_AUX) {
        cursor_take(&in, 2 * sizeof(uint64_t));
        if (!(cursor_u64(&in) & PERF_AUX_FLAG_TRUNCATED))
            return 0;
        gap.cause = GAP_TRACE_LOST;
    } else {
        return note_throttle(prescanner, record, gap);
    }
    return ARRAY_PUSH(&prescanner->prescan->gaps, gap) ? 0 : -ENOMEM;
}

/* A trace of a CPU does not say which thread it shows, but these records do. */
static int note_turn(struct prescan *prescan, const struct perf_stamp *stamp)
{
    const struct trace_piece turn = {
        .note = {.cpu = stamp->cpu, .tid = stamp->tid, .from = stamp->time, .until = stamp->time}};
    const bool is_wanted = prescan->header.trace_kind && stamp->time && stamp->cpu != NO_CPU;
    return !is_wanted || ARRAY_PUSH(&prescan->pieces, turn) ? 0 : -ENOMEM;
}

static int note_piece(struct prescanner *prescanner, const struct perf_record *record)
{
    struct prescan *prescan = prescanner->prescan;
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
    const uint32_t last = map_get(&prescanner->last_pieces, buffer, 0);
    if (last != MAP_MISSING) { /* perf pads each piece to eight bytes, even inside a packet. */
        struct trace_piece *before = &prescan->pieces.items[last];
        const uint64_t size = before->data.end - before->data.offset;
        const uint64_t padding = before->note.position + size - piece.note.position;
        if (padding < MIN(size, 8))
            before->data.end -= padding;
    }
    return ARRAY_PUSH(&prescan->pieces, piece) &&
                   map_put(&prescanner->last_pieces, buffer, 0, (uint32_t)prescan->pieces.count - 1)
               ? 0
               : -ENOMEM;
}

static int note_change(struct prescan *prescan, struct ring_prescan *ring,
                       const struct perf_record *record, const struct perf_stamp *stamp)
{
    struct change change = {0};
    const int result =
        process_record_parse(record->type, record->misc, record->body, &change.record);
    if (result <= 0)
        return result;
    if (change.record.type == PROCESS_CGROUP) {
        const char *path = change.record.text;
        const uint32_t number = dictionary_add(&prescan->header.texts, path, strlen(path));
        return number != MAP_MISSING &&
                       map_put(&prescan->cgroup_paths, change.record.cgroup.id, 0, number)
                   ? 0
                   : -ENOMEM;
    }
    change.record.time = stamp->time;
    change.record.text = dictionary_intern(&prescan->header.texts, change.record.text);
    if (!change.record.text || !ARRAY_PUSH(&prescan->changes, change))
        return -ENOMEM;
    if (stamp->time || stamp->is_synthesized)
        return 0;
    const struct floating_change floating = {prescan->changes.count - 1, ring->untimed};
    return ARRAY_PUSH(&ring->floating, floating) ? 0 : -ENOMEM;
}

static int skip(struct prescan *prescan, uint32_t type)
{
    prescan->skipped[MIN(type, PRESCAN_RECORD_TYPES - 1)]++;
    return 0;
}

static int note_kernel_record(struct prescanner *prescanner, struct perf_record record)
{
    struct prescan *prescan = prescanner->prescan;
    struct perf_sample parsed;
    const int result = prescan_parse(prescan, &record, &prescanner->counted_time, &parsed);
    if (result < 0)
        return record.type > PERF_RECORD_TEXT_POKE ? skip(prescan, record.type) : result;
    const struct perf_stamp *stamp = &parsed.stamp;
    while (prescanner->rings.count <= stamp->ring)
        if (!ARRAY_PUSH(&prescanner->rings, (struct ring_prescan){0}))
            return -ENOMEM;
    struct ring_prescan *ring = &prescanner->rings.items[stamp->ring];
    const uint64_t since = ring->last_time;
    if (record.type > PERF_RECORD_TEXT_POKE)
        return skip(prescan, record.type);
    if (stamp->time) {
        anchor_ring(prescan, ring, stamp->time);
        prescanner->round.earliest = MIN(prescanner->round.earliest, stamp->time);
        prescanner->round.latest = MAX(prescanner->round.latest, stamp->time);
    } else if (record.type == PERF_RECORD_SAMPLE) {
        ring->untimed++;
    }

    switch (record.type) {
    case PERF_RECORD_SAMPLE:
        return note_sample(prescan, record.misc, &parsed);
    case PERF_RECORD_EXIT:
        if (note_turn(prescan, stamp) < 0)
            return -ENOMEM;
        return note_change(prescan, ring, &record, stamp);
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
    case PERF_RECORD_COMM:
    case PERF_RECORD_FORK:
    case PERF_RECORD_KSYMBOL:
    case PERF_RECORD_CGROUP:
        return note_change(prescan, ring, &record, stamp);
    case PERF_RECORD_LOST:
    case PERF_RECORD_LOST_SAMPLES:
    case PERF_RECORD_THROTTLE:
    case PERF_RECORD_UNTHROTTLE:
    case PERF_RECORD_AUX:
        return note_gap(prescanner, &record, stamp, since);
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
        if (!prescan->header.trace_kind)
            return skip(prescan, record.type);
        return record.misc & PERF_RECORD_MISC_SWITCH_OUT ? note_turn(prescan, stamp) : 0;
    case PERF_RECORD_ITRACE_START:
    case PERF_RECORD_BPF_EVENT:
        return 0;
    default:
        return skip(prescan, record.type);
    }
}

static int visit_record(void *context, const struct perf_record *record)
{
    struct prescanner *prescanner = context;
    struct prescan *prescan = prescanner->prescan;
    prescan->digest = XXH3_64bits_withSeed(record->body.next, record->body.left, prescan->digest);
    int result;
    if (record->type < RECORD_ATTR)
        result = note_kernel_record(prescanner, *record);
    else if (record->type == RECORD_FINISHED_ROUND)
        result = end_round(prescanner);
    else if (record->type == RECORD_AUXTRACE)
        result = note_piece(prescanner, record);
    else if ((result = perf_header_take(&prescan->header, &prescan->file, record)) == 0)
        skip(prescan, record->type);
    prescan->malformed += result == -EBADMSG;
    prescan->strays += result == -ENOENT;
    return result == -EBADMSG || result == -ENOENT ? 0 : MIN(result, 0);
}

static int compare_gaps(const void *left, const void *right)
{
    const struct gap_note *one = left, *other = right;
    return one->until != other->until ? COMPARE(one->until, other->until)
                                      : COMPARE(one->cpu, other->cpu);
}

/* Nothing happens to a thread before its fork, whatever an estimate says. */
static int clamp_estimates(struct prescan *prescan)
{
    CLEANUP(map_free) struct map forks = {0};
    struct change *changes = prescan->changes.items;
    for (uint32_t i = 0; i < prescan->changes.count; i++)
        if (changes[i].record.type == PROCESS_FORK &&
            !map_put(&forks, (uint32_t)changes[i].record.tid, 0, i))
            return -ENOMEM;
    ARRAY_FOR_EACH(change, &prescan->changes) {
        const uint32_t fork = map_get(&forks, (uint32_t)change->record.tid, 0);
        if (fork != MAP_MISSING && changes[fork].record.time < change->latest)
            change->record.time = MAX(change->record.time, changes[fork].record.time + 1);
    }
    return 0;
}

/* Gives each path the low bits of its inode, or 0 if different files were mapped under it. */
static bool list_inodes(const struct prescan *prescan, struct map *inodes)
{
    ARRAY_FOR_EACH(change, &prescan->changes) {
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
static int identify_files(struct prescan *prescan)
{
    CLEANUP(map_free) struct map inodes = {0};
    if (!list_inodes(prescan, &inodes))
        return -ENOMEM;
    ARRAY_FOR_EACH(change, &prescan->changes) {
        struct process_record *record = &change->record;
        if (record->type != PROCESS_MMAP)
            continue;
        const bool is_kernel =
            record->mmap.in_kernel && strncmp(record->text, KERNEL_PATH, strlen(KERNEL_PATH)) == 0;
        struct build_id *id = &record->mmap.identity.build_id;
        if (id->size == 0 && map_get(&inodes, (uintptr_t)record->text, 0) != 0)
            *id = build_id_from(
                perf_header_build_id(&prescan->header, is_kernel ? KERNEL_PATH : record->text));
        if (is_kernel && !prescan->kernel.text)
            prescan->kernel = *record;
    }
    return 0;
}

static int conclude(struct prescanner *prescanner)
{
    struct prescan *prescan = prescanner->prescan;
    if (end_round(prescanner) < 0)
        return -ENOMEM;
    while (prescan->attrs.count < prescan->header.attrs.count)
        if (!ARRAY_PUSH(&prescan->attrs, (struct attr_prescan){0}))
            return -ENOMEM;
    struct round *rounds = prescan->rounds.items;
    for (size_t i = prescan->rounds.count - 1; i > 0; i--)
        rounds[i - 1].earliest = MIN(rounds[i - 1].earliest, rounds[i].earliest);
    const uint64_t allowance =
        perf_header_has_untimed(&prescan->header) ? PRESCAN_END_ALLOWANCE : 0;
    prescan->from = time_subtract(MIN(rounds[0].earliest, prescanner->round.latest), allowance);
    prescan->until = prescanner->round.latest + allowance;
    uint64_t first_silence = prescan->until;
    ARRAY_FOR_EACH(ring, &prescanner->rings) {
        if (ring->last_time || ring->untimed)
            first_silence = MIN(first_silence, ring->last_time);
        anchor_ring(prescan, ring, prescan->until);
    }

    /* A ring reports its loss with the next record, so a loss after its last is only counted. */
    const struct gap_note unreported = {.cause = GAP_RING_FULL,
                                        .from = first_silence,
                                        .until = prescan->until,
                                        .cpu = NO_CPU,
                                        .event = NO_EVENT,
                                        .lost = prescanner->lost_by_counters -
                                                prescanner->lost_in_rings,
                                        .certainty = GAP_AT_MOST};
    if (prescanner->lost_by_counters > prescanner->lost_in_rings &&
        !ARRAY_PUSH(&prescan->gaps, unreported))
        return -ENOMEM;
    const struct gap_note torn = {GAP_DAMAGED, prescan->until, prescan->until, NO_CPU, NO_EVENT,
                                  0,           GAP_UNKNOWN};
    if (prescan->file.unreadable > 0 && !ARRAY_PUSH(&prescan->gaps, torn))
        return -ENOMEM;
    ARRAY_FOR_EACH(gap, &prescan->gaps) {
        gap->until = MAX(prescan->from, MIN(gap->until, prescan->until));
        gap->from = MAX(prescan->from, MIN(gap->from, gap->until));
    }
    ARRAY_SORT(&prescan->gaps, compare_gaps);
    return identify_files(prescan) < 0 ? -ENOMEM : clamp_estimates(prescan);
}

int prescan_run(struct prescan *prescan, struct error *error)
{
    struct prescanner prescanner = {.prescan = prescan, .round.earliest = TIME_NEVER};
    int result = perf_header_load(&prescan->header, &prescan->file);
    if (result == 0)
        result = perf_file_walk(&prescan->file, visit_record, &prescanner);
    if (result == 0)
        result = conclude(&prescanner);
    ARRAY_FOR_EACH(ring, &prescanner.rings)
        ARRAY_FREE(&ring->floating);
    ARRAY_FREE(&prescanner.rings);
    map_free(&prescanner.open_throttles);
    map_free(&prescanner.last_pieces);

    if (result == -E2BIG)
        return error_set(error, result, "it has more than %d events", STREAM_MAX_EVENTS);
    if (result == -EBADMSG || (result == 0 && prescan->header.attrs.count == 0))
        return error_set(error, -EBADMSG, "its list of events is damaged or missing");
    return result < 0 ? error_set_errno(error, result, "cannot read it") : 0;
}
