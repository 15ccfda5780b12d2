#include "daemon/drain/ledger.h"

#include "lib/base/clock.h"

#define MERGE_DISTANCE (10 * MILLISECOND)
/* Beyond this many, like gaps merge however far apart they are, which bounds the ledger. */
#define MAX_SEPARATE_GAPS 1024

void ledger_release(struct ledger *ledger)
{
    ARRAY_FREE(&ledger->gaps);
    ARRAY_FREE(&ledger->lasting);
    map_free(&ledger->latest);
}

static void merge(struct gap_note *into, const struct gap_note *gap)
{
    into->from = MIN(into->from, gap->from);
    into->until = MAX(into->until, gap->until);
    into->lost += gap->lost;
    into->certainty = MAX(into->certainty, gap->certainty);
}

static void add_to_overflow(struct ledger *ledger, const struct gap_note *gap)
{
    ledger->has_dropped_gap |= !gap_add_to_sum(&ledger->overflow, gap);
}

void ledger_add(struct ledger *ledger, const struct gap_note *gap)
{
    const uint64_t cause = (uintptr_t)gap->cause;
    const uint32_t place = (uint32_t)gap->cpu << 16 | (uint16_t)gap->event;
    const uint32_t index = map_get(&ledger->latest, cause, place);
    if (index != MAP_MISSING) {
        struct gap_note *latest = &ledger->gaps.items[index];
        if (gap->from <= time_add(latest->until, MERGE_DISTANCE) ||
            ledger->gaps.count >= MAX_SEPARATE_GAPS) {
            merge(latest, gap);
            return;
        }
    }
    if (ARRAY_RESERVE(&ledger->gaps, 1) &&
        map_put(&ledger->latest, cause, place, (uint32_t)ledger->gaps.count))
        ledger->gaps.items[ledger->gaps.count++] = *gap;
    else
        add_to_overflow(ledger, gap);
}

void ledger_update(struct ledger *ledger, const struct gap_note *gap)
{
    ARRAY_FOR_EACH(lasting, &ledger->lasting) {
        if (lasting->until == TIME_NEVER && lasting->cpu == gap->cpu &&
            lasting->event == gap->event && strcmp(lasting->cause, gap->cause) == 0) {
            lasting->until = gap->until;
            lasting->lost += gap->lost;
            lasting->certainty = MAX(lasting->certainty, gap->certainty);
            return;
        }
    }
    if (gap->until == TIME_NEVER && ARRAY_PUSH(&ledger->lasting, *gap))
        return;
    struct gap_note so_far = *gap;
    so_far.until = gap->until == TIME_NEVER ? clock_now() : gap->until;
    ledger_add(ledger, &so_far);
}

/* The next segment began when this one ended, which was a little before now. */
static void add_lasting_gaps(struct ledger *ledger, const struct batch *batch)
{
    const uint64_t now = clock_now(), next_from = batch->ends_segment ? batch->segment_end : now;
    size_t kept = 0;
    ARRAY_FOR_EACH(lasting, &ledger->lasting) {
        struct gap_note so_far = *lasting;
        so_far.until = MIN(lasting->until, now);
        ledger_add(ledger, &so_far);
        lasting->from = MAX(lasting->from, next_from);
        lasting->lost = 0;
        if (lasting->until > next_from)
            ledger->lasting.items[kept++] = *lasting;
    }
    ledger->lasting.count = kept;
}

void ledger_move_to(struct ledger *ledger, struct batch *batch)
{
    add_lasting_gaps(ledger, batch);
    ARRAY_FOR_EACH(gap, &ledger->gaps)
        if (!batch_add_note(batch, &(struct note){.type = NOTE_GAP, .gap = *gap}))
            add_to_overflow(ledger, gap);
    batch->unlisted_losses = ledger->overflow;
    batch->lacks_notes = ledger->has_dropped_gap;

    ledger->gaps.count = 0;
    ledger->overflow = (struct gap_note){0};
    ledger->has_dropped_gap = false;
    map_clear(&ledger->latest);
}
