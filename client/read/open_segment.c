#include "client/read/open_segment.h"

#include <inttypes.h>

#include "client/read/coverage.h"
#include "lib/base/cleanup.h"

/* Damage costs the rest of a lane or segment; only a lack of memory ends reading. */
static int survive(struct open_segment *open, uint64_t offset, uint64_t from, int cause)
{
    if (cause == -ENOMEM || cause == ERROR_OVER_BUDGET)
        return cause;
    const struct segment_extent *extent = &open->entry->extent;
    const struct note gap = {.type = NOTE_GAP,
                             .gap = {GAP_DAMAGED, MIN(MAX(from, extent->start.time), extent->ended),
                                     extent->ended, NO_CPU, NO_EVENT, 0, GAP_UNKNOWN}};
    const int result =
        inputs_complain(&open->reader->inputs, open->entry->file,
                        "the block at byte %" PRIu64 " and the rest of its segment are lost: %s",
                        offset, cause == -EBADMSG ? "it is malformed" : strerror(-cause));
    return result < 0 ? result : coverage_add(open->reader, &open->segment, &gap);
}

static int read_payload(struct open_segment *open, const struct block_place *place,
                        struct buffer *payload)
{
    const int descriptor = inputs_open(&open->reader->inputs, open->entry->file);
    return descriptor < 0 ? descriptor
                          : block_read_payload(descriptor, place->offset, &place->header, payload);
}

static int add_to_lane(struct open_segment *open, const struct block_place *place)
{
    const uint16_t number = place->header.summary.lane;
    if (number >= BLOCK_MAX_LANES)
        return -EBADMSG;
    while (open->lanes.count <= number)
        if (!ARRAY_PUSH(&open->lanes, (struct lane){.segment = open}))
            return -ENOMEM;
    return ARRAY_PUSH(&open->lanes.items[number].blocks, *place) ? 0 : -ENOMEM;
}

static int load_block(struct open_segment *open, struct block_place *place)
{
    CLEANUP(buffer_free) struct buffer payload = {0};
    const int descriptor = inputs_open(&open->reader->inputs, open->entry->file);
    int result =
        descriptor < 0 ? descriptor : block_read_header(descriptor, place->offset, &place->header);
    if (result < 0)
        return result;
    if (place->header.summary.type == BLOCK_SAMPLES && open->reader->consumer->sample)
        return add_to_lane(open, place);
    if (place->header.summary.type != BLOCK_NOTES)
        return 0;
    if ((result = read_payload(open, place, &payload)) < 0 ||
        (result = segment_notes_add(&open->state, &payload)) < 0)
        return result;
    open->last_notes = place->offset;
    return 0;
}

static void find_low_waters(struct lane *lane)
{
    uint64_t low_water = TIME_NEVER;
    for (size_t i = lane->blocks.count; i-- > 0;) {
        struct block_place *place = &lane->blocks.items[i];
        place->is_last = i + 1 == lane->blocks.count;
        place->low_water = low_water = MIN(low_water, place->header.summary.time_min);
    }
}

static void find_selection(struct open_segment *open)
{
    const struct catalog_entry *entry = open->entry;
    struct bounds hull = {TIME_NEVER, 0}, part;
    for (size_t i = 0; i < entry->part_count; i++)
        if (pipeline_selected_part(open->reader, entry, i, &part))
            hull = (struct bounds){MIN(hull.min, part.min), part.max};
    open->is_all_selected = entry->part_count == 1 && hull.min == 0 && hull.max == TIME_NEVER;
    const struct bounds own =
        overlap_trim(open->overlap, (struct bounds){MAX(hull.min, entry->extent.start.time),
                                                    MIN(hull.max, entry->extent.ended)});
    open->segment.from = own.min;
    open->segment.until = MAX(own.max, own.min);
    ARRAY_FOR_EACH(lane, &open->lanes) {
        find_low_waters(lane);
        while (lane->blocks.count > 0 &&
               lane->blocks.items[lane->blocks.count - 1].low_water > hull.max)
            lane->blocks.count--;
    }
}

int open_segment_load(struct reader *reader, const struct catalog_entry *entry,
                      struct open_segment **segment)
{
    struct open_segment *open = *segment = calloc(1, sizeof *open);
    if (!open)
        return -ENOMEM;
    const struct segment_extent *extent = &entry->extent;
    open->segment = (struct segment){.source = entry->source,
                                     .number = extent->start.number,
                                     .wall_offset = extent->start.wall_offset,
                                     .state = &open->state};
    open->reader = reader;
    open->entry = entry;
    open->overlap = overlaps_of(reader->overlaps, entry);
    open->state.names = &reader->names;
    open->state.symbol_files = &reader->symbol_files;
    open->state.budget = &reader->budget;

    struct block_place place = {.offset = extent->offset};
    int result = 0;
    while (place.offset < extent->end && (result = load_block(open, &place)) == 0)
        place.offset = block_end(place.offset, &place.header);
    open->is_cut_short = result < 0 || (!extent->is_finished && entry->lost_after.until);
    if (result < 0 && (result = survive(open, place.offset, 0, result)) < 0)
        return result;
    find_selection(open);
    return segment_notes_finish(&open->state);
}

void lane_rewind(struct lane *lane)
{
    decoder_free(lane->decoder);
    lane->decoder = NULL;
    lane->next_block = 0;
    ARRAY_FREE(&lane->cpus);
    map_free(&lane->cpu_by_number);
    lane->cpu_by_number = (struct map){0};
    budget_charge(&lane->segment->reader->budget, &lane->charged, 0);
}

void open_segment_free(struct open_segment *segment)
{
    if (!segment)
        return;
    ARRAY_FOR_EACH(lane, &segment->lanes) {
        lane_rewind(lane);
        ARRAY_FREE(&lane->blocks);
    }
    ARRAY_FREE(&segment->lanes);
    stack_cache_release(&segment->stacks);
    borrowed_stacks_release(&segment->borrowed);
    segment_notes_release(&segment->state);
    segment->reader->stack_bytes -= segment->stacks_charged;
    budget_charge(&segment->reader->budget, &segment->stacks_charged, 0);
    budget_charge(&segment->reader->budget, &segment->charged, 0);
    free(segment);
}

void placed_block_release(struct placed_block *block, struct budget *budget)
{
    decoded_block_release(&block->decoded);
    ARRAY_FREE(&block->placements);
    budget_charge(budget, &block->charged, 0);
}

static int charge(struct lane *lane, struct placed_block *block)
{
    struct reader *reader = lane->segment->reader;
    budget_charge(&reader->budget, &lane->charged,
                  decoder_weight(lane->decoder) + ARRAY_WEIGHT(&lane->blocks) +
                      ARRAY_WEIGHT(&lane->cpus) + map_weight(&lane->cpu_by_number));
    const struct decoded_block *decoded = &block->decoded;
    budget_charge(&reader->budget, &block->charged,
                  ARRAY_WEIGHT(&decoded->runs) + ARRAY_WEIGHT(&decoded->entries) +
                      decoded->frame_capacity * sizeof *decoded->frames +
                      decoded->value_capacity * sizeof *decoded->values +
                      ARRAY_WEIGHT(&block->placements));
    return pipeline_charge(reader);
}

static struct lane_cpu *find_cpu(struct lane *lane, int32_t cpu)
{
    const uint32_t index = map_get(&lane->cpu_by_number, (uint32_t)cpu, 0);
    if (index != MAP_MISSING)
        return &lane->cpus.items[index];
    if (!ARRAY_PUSH(&lane->cpus, (struct lane_cpu){0}) ||
        !map_put(&lane->cpu_by_number, (uint32_t)cpu, 0, (uint32_t)lane->cpus.count - 1))
        return NULL;
    return &lane->cpus.items[lane->cpus.count - 1];
}

static int place_runs(struct lane *lane, struct placed_block *block)
{
    if (!ARRAY_RESERVE(&block->placements, block->decoded.entries.count + 1))
        return -ENOMEM;
    ARRAY_FOR_EACH(run, &block->decoded.runs) {
        struct lane_cpu *cpu = find_cpu(lane, run->cpu);
        if (!cpu)
            return -ENOMEM;
        if (run->entry_count == 0)
            continue;
        struct placement *placements = (struct placement *)placed_block_run(block, run);
        placement_place_run(&lane->segment->segment, run, &cpu->history, placements);
        for (size_t i = 0; i < run->entry_count; i++)
            if (run->entries[i].kind == ENTRY_SAMPLE)
                placements[i].order = cpu->latest = MAX(cpu->latest, placements[i].time);
    }
    return 0;
}

/* Notes follow their samples, so damage may have taken the news of an exec or a reused pid. */
static void doubt_if_notes_are_lost(const struct lane *lane, const struct block_place *place,
                                    struct placed_block *block)
{
    const struct open_segment *open = lane->segment;
    const bool may_have_waited = open->lanes.count > 1 && place->is_last;
    if (open->is_cut_short && (place->offset > open->last_notes || may_have_waited))
        for (size_t i = 0; i < block->decoded.entries.count; i++)
            block->placements.items[i].is_ambiguous = true;
}

int lane_read_block(struct lane *lane, struct placed_block *block)
{
    if (lane->next_block >= lane->blocks.count)
        return 0;
    if (!lane->decoder && !(lane->decoder = decoder_new(lane->segment->segment.source->stream)))
        return -ENOMEM;
    const struct block_place *place = &lane->blocks.items[lane->next_block++];
    CLEANUP(buffer_free) struct buffer payload = {0};
    int result = read_payload(lane->segment, place, &payload);
    if (result == 0)
        result = decoder_read_block(lane->decoder, buffer_bytes(&payload), &block->decoded);
    if (result < 0) {
        lane->blocks.count = --lane->next_block;
        return survive(lane->segment, place->offset, place->low_water, result);
    }
    if ((result = place_runs(lane, block)) < 0 || (result = charge(lane, block)) < 0)
        return result;
    doubt_if_notes_are_lost(lane, place, block);
    return 1;
}
