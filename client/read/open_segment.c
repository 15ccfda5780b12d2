#include "client/read/open_segment.h"

#include <inttypes.h>

#include "client/read/copies.h"
#include "client/read/coverage.h"
#include "lib/base/cleanup.h"

/* Damage costs the rest of a lane or segment; only a lack of memory ends reading. */
static int survive(struct open_segment *open, const struct segment_copy *copy, uint64_t offset,
                   uint64_t from, int cause)
{
    if (cause == -ENOMEM || cause == ERROR_OVER_BUDGET)
        return cause;
    const struct segment_extent *extent = &open->entry->extent;
    const struct note gap = {.type = NOTE_GAP,
                             .gap = {GAP_DAMAGED, MIN(MAX(from, extent->start.time), extent->ended),
                                     extent->ended, NO_CPU, NO_EVENT, 0, GAP_UNKNOWN}};
    const int result =
        inputs_complain(open->pass->catalog->inputs, copy->file,
                        "the block at byte %" PRIu64 " and the rest of its segment are lost: %s",
                        offset, cause == -EBADMSG ? "it is malformed" : strerror(-cause));
    struct read_pass *pass = open->pass;
    if (result < 0 || !pass->earlier)
        return result < 0 ? result : coverage_add(pass, &open->segment, &gap);
    return pass->consumer->note(pass->consumer->context, &open->segment, &gap, pass->error);
}

static int read_payload(struct open_segment *open, const struct segment_copy *copy,
                        const struct block_place *place, struct buffer *payload)
{
    const int descriptor = inputs_open(open->pass->catalog->inputs, copy->file);
    return descriptor < 0 ? descriptor
                          : block_read_payload(descriptor, place->offset, &place->header, payload);
}

static bool has_selected_event(const struct origin *origin)
{
    for (size_t i = 0; i < origin->stream->events.count; i++)
        if (origin->events[i]->is_selected)
            return true;
    return false;
}

static bool is_wanted(const struct open_segment *open, const struct segment_copy *copy,
                      enum block_type type)
{
    const struct earlier_read *earlier = open->pass->earlier;
    if (!open->pass->consumer->sample || !earlier)
        return open->pass->consumer->sample && type == BLOCK_SAMPLES &&
               has_selected_event(open->entry->origin);
    if (open->entry == earlier->first)
        return copy == earlier->first_copy && (type == BLOCK_SAMPLES || type == BLOCK_CHECKPOINT);
    return open->entry->origin == earlier->origin && type == BLOCK_SAMPLES;
}

/* Each copy has a lane for its checkpoint, and then those of its samples. */
static int add_to_lane(struct open_segment *open, const struct segment_copy *copy,
                       size_t first_lane, struct block_place place)
{
    struct block_summary *summary = &place.header.summary;
    if (summary->lane >= BLOCK_MAX_LANES)
        return -EBADMSG;
    const size_t index = first_lane + (summary->type == BLOCK_SAMPLES ? 1U + summary->lane : 0);
    if (summary->type == BLOCK_CHECKPOINT)
        summary->time_min = 0;
    while (open->lanes.count <= index)
        if (!ARRAY_PUSH(&open->lanes, (struct lane){.segment = open, .copy = copy}))
            return -ENOMEM;
    return ARRAY_PUSH(&open->lanes.items[index].blocks, place) ? 0 : -ENOMEM;
}

static int load_block(struct open_segment *open, const struct segment_copy *copy, size_t first_lane,
                      struct block_place *place)
{
    CLEANUP(buffer_free) struct buffer payload = {0};
    const int descriptor = inputs_open(open->pass->catalog->inputs, copy->file);
    int result =
        descriptor < 0 ? descriptor : block_read_header(descriptor, place->offset, &place->header);
    if (result < 0)
        return result;
    if (is_wanted(open, copy, place->header.summary.type))
        return add_to_lane(open, copy, first_lane, *place);
    if (place->header.summary.type != BLOCK_NOTES)
        return 0;
    if ((result = read_payload(open, copy, place, &payload)) < 0 ||
        (result = segment_notes_add(&open->state, &payload)) < 0)
        return result;
    open->last_notes = place->offset;
    return 0;
}

static int load_copy(struct open_segment *open, const struct segment_copy *copy)
{
    const size_t first_lane = open->lanes.count;
    size_t kept = open->state.timeline.count;
    struct block_place place = {.offset = copy->offset};
    int result = 0;
    while (place.offset < copy->end && (result = load_block(open, copy, first_lane, &place)) == 0)
        place.offset = block_end(place.offset, &place.header);

    struct note *notes = open->state.timeline.items;
    for (size_t i = kept; i < open->state.timeline.count; i++) {
        struct bounds times;
        if (!note_times(&notes[i], &times.min, &times.max) || copy_owns(open->copies, copy, times))
            notes[kept++] = notes[i];
    }
    open->state.timeline.count = kept;
    open->is_cut_short |= result < 0;
    return result < 0 ? survive(open, copy, place.offset, 0, result) : 0;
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
        if (read_pass_selected_part(open->pass, entry, i, &part))
            hull = (struct bounds){MIN(hull.min, part.min), part.max};
    open->is_all_selected =
        entry->part_count == 1 && entry->copy_count == 1 && hull.min == 0 && hull.max == TIME_NEVER;
    const struct bounds own =
        overlap_trim(open->overlap, (struct bounds){MAX(hull.min, entry->extent.start.time),
                                                    MIN(hull.max, entry->extent.ended)});
    open->segment.from = own.min;
    open->segment.until = MAX(own.max, own.min);
    ARRAY_FOR_EACH(event, &entry->origin->stream->events)
        if (open->pass->consumer->flags & READ_LATE_WAITS && !open->pass->earlier &&
            wait_fields_find(event, &open->wait_fields))
            open->waits = event;
    ARRAY_FOR_EACH(lane, &open->lanes) {
        find_low_waters(lane);
        while (!open->waits && lane->blocks.count > 0 &&
               lane->blocks.items[lane->blocks.count - 1].low_water > hull.max)
            lane->blocks.count--;
    }
}

int open_segment_load(struct read_pass *pass, const struct catalog_entry *entry,
                      struct open_segment **segment)
{
    struct open_segment *open = *segment = calloc(1, sizeof *open);
    if (!open)
        return -ENOMEM;
    const struct segment_extent *extent = &entry->extent;
    open->segment = (struct segment){.origin = entry->origin,
                                     .number = extent->start.number,
                                     .wall_offset = extent->start.wall_offset,
                                     .state = &open->state};
    open->pass = pass;
    open->entry = entry;
    open->overlap = overlaps_of(pass->overlaps, entry);
    open->state.names = pass->catalog->names;
    open->state.symbol_files = pass->symbol_files;
    open->state.budget = pass->budget;

    open->copies = &pass->catalog->copies.items[entry->first_copy];
    open->is_cut_short = !extent->is_finished && entry->lost_after.until;
    for (size_t i = 0; i < entry->copy_count; i++) {
        const int result = load_copy(open, &open->copies[i]);
        if (result < 0)
            return result;
    }
    find_selection(open);
    return segment_notes_finish(&open->state);
}

void lane_rewind(struct lane *lane)
{
    decoder_free(lane->decoder);
    lane->decoder = NULL;
    lane->next_block = 0;
    placer_free(TAKE_POINTER(lane->placer));
    budget_charge(lane->segment->pass->budget, &lane->charged, 0);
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
    segment->pass->stack_bytes -= segment->stacks_charged;
    budget_charge(segment->pass->budget, &segment->stacks_charged, 0);
    budget_charge(segment->pass->budget, &segment->charged, 0);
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
    struct read_pass *pass = lane->segment->pass;
    budget_charge(pass->budget, &lane->charged,
                  decoder_weight(lane->decoder) + ARRAY_WEIGHT(&lane->blocks) +
                      placer_weight(lane->placer));
    const struct decoded_block *decoded = &block->decoded;
    budget_charge(pass->budget, &block->charged,
                  ARRAY_WEIGHT(&decoded->runs) + ARRAY_WEIGHT(&decoded->entries) +
                      decoded->frame_capacity * sizeof *decoded->frames +
                      decoded->value_capacity * sizeof *decoded->values +
                      ARRAY_WEIGHT(&block->placements));
    return read_pass_charge(pass);
}

static bool narrow(void *state, const struct event_description *event,
                   const struct stored_sample *sample, struct bounds *bounds)
{
    return attribution_narrow(state, event, sample, bounds);
}

static void correct(void *context, const struct run *run, struct placement *placements)
{
    const struct segment_state *state = context;
    ARRAY_FOR_EACH(estimate, &state->estimates) {
        uint64_t number = run->sequence - estimate->sequence;
        if (estimate->cpu != run->cpu ||
            (number >= estimate->count && 0 - number >= run->entry_count))
            continue;
        for (size_t i = 0; i < run->entry_count; i++) {
            if (run->entries[i].kind != ENTRY_SAMPLE)
                continue;
            const struct bounds bounds = placements[i].bounds;
            if (number < estimate->count)
                placements[i].time =
                    MIN(MAX(estimate->time + number * estimate->step, bounds.min), bounds.max);
            number++;
        }
    }
}

static int place_runs(struct lane *lane, struct placed_block *block)
{
    struct open_segment *open = lane->segment;
    const struct placement_notes notes = {&open->state, narrow, correct};
    if (!ARRAY_RESERVE(&block->placements, block->decoded.entries.count + 1) ||
        (!lane->placer && !(lane->placer = placer_new(open->segment.origin->stream, notes))))
        return -ENOMEM;
    block->copy = lane->copy;
    ARRAY_FOR_EACH(run, &block->decoded.runs)
        if (run->entry_count > 0 &&
            placer_place_run(lane->placer, run, (struct placement *)placed_block_run(block, run)) <
                0)
            return -ENOMEM;
    return 0;
}

/* Notes follow their samples, so damage may have taken the news of an exec or a reused pid. */
static void doubt_if_notes_are_lost(const struct lane *lane, const struct block_place *place,
                                    struct placed_block *block)
{
    const struct open_segment *open = lane->segment;
    const bool may_have_waited = open->lanes.count > 2 && place->is_last;
    if (open->is_cut_short && (place->offset > open->last_notes || may_have_waited))
        for (size_t i = 0; i < block->decoded.entries.count; i++)
            block->placements.items[i].is_ambiguous = true;
}

int lane_read_block(struct lane *lane, struct placed_block *block)
{
    if (lane->next_block >= lane->blocks.count)
        return 0;
    if (!lane->decoder && !(lane->decoder = decoder_new(lane->segment->segment.origin->stream)))
        return -ENOMEM;
    const struct block_place *place = &lane->blocks.items[lane->next_block++];
    CLEANUP(buffer_free) struct buffer payload = {0};
    int result = read_payload(lane->segment, lane->copy, place, &payload);
    if (result == 0)
        result = decoder_read_block(lane->decoder, buffer_bytes(&payload), &block->decoded);
    if (result < 0) {
        lane->blocks.count = --lane->next_block;
        return survive(lane->segment, lane->copy, place->offset, place->low_water, result);
    }
    if ((result = place_runs(lane, block)) < 0 || (result = charge(lane, block)) < 0)
        return result;
    doubt_if_notes_are_lost(lane, place, block);
    return 1;
}
