#include "client/import/sorter.h"

#include <errno.h>

#include "lib/base/clock.h"

enum {
    BATCH_RECORDS = 1 << 16,
    FLUSH_BYTES = 16 << 20, /* at the end of a round */
    MAX_BYTES = 192 << 20,  /* even inside one */
};

#define NONE UINT32_MAX

/* Untimed records are bounded by their round, and stay open for the ring's next timed record. */
struct ring {
    uint64_t last_time;
    uint32_t last_open;
};

struct sorter {
    const struct prescan *prescan;
    sorted_visitor *visit;
    void *context;
    ARRAY(struct ring) rings;
    ARRAY(struct sorted_record) records;
    struct buffer bodies;
    size_t held_back; /* bytes, by the last flush */
    size_t round;
    uint64_t order;
    uint64_t counted_time;
};

static int compare_times(const void *left, const void *right)
{
    const struct sorted_record *one = left, *other = right;
    return one->until != other->until ? COMPARE(one->until, other->until)
                                      : COMPARE(one->order, other->order);
}

static int compare_cpus(const void *left, const void *right)
{
    const struct sorted_record *one = left, *other = right;
    return one->cpu != other->cpu ? COMPARE(one->cpu, other->cpu) : compare_times(left, right);
}

static size_t bytes_held(const struct sorter *sorter)
{
    return sorter->bodies.size + sorter->records.count * sizeof *sorter->records.items;
}

static void close_ring(struct sorter *sorter, struct ring *ring, uint64_t time)
{
    while (ring->last_open != NONE) {
        struct sorted_record *record = &sorter->records.items[ring->last_open];
        record->from = MIN(record->from, time);
        record->until = MIN(record->until, time);
        record->is_open = false;
        ring->last_open = record->earlier_open;
    }
}

static int deliver(struct sorter *sorter, size_t count)
{
    struct sorted_record *records = sorter->records.items;
    for (size_t first = 0, end; first < count; first = end) {
        end = MIN(first + BATCH_RECORDS, count);
        while (end < count && !records[end - 1].is_timed &&
               records[end].until == records[end - 1].until)
            end++;
        qsort(records + first, end - first, sizeof *records, compare_cpus);
        const int result =
            sorter->visit(sorter->context, records + first, end - first, sorter->bodies.data);
        if (result < 0)
            return result;
    }
    return 0;
}

static int keep_rest(struct sorter *sorter, size_t first)
{
    struct buffer bodies = {0};
    ARRAY_FOR_EACH(ring, &sorter->rings)
        ring->last_open = NONE;
    for (size_t i = first; i < sorter->records.count; i++) {
        struct sorted_record *record = &sorter->records.items[i - first];
        *record = sorter->records.items[i];
        if (record->size > 0)
            buffer_put(&bodies, sorter->bodies.data + record->offset, record->size);
        record->offset = bodies.size - record->size;
        if (record->is_open) {
            record->earlier_open = sorter->rings.items[record->ring].last_open;
            sorter->rings.items[record->ring].last_open = (uint32_t)(i - first);
        }
    }
    buffer_free(&sorter->bodies);
    sorter->bodies = bodies;
    sorter->records.count -= first;
    sorter->held_back = bytes_held(sorter);
    return bodies.failed ? -ENOMEM : 0;
}

/* Delivers what no later record can precede; with TIME_NEVER, everything. */
static int flush(struct sorter *sorter, uint64_t limit)
{
    ARRAY_SORT(&sorter->records, compare_times);
    size_t count = 0;
    while (count < sorter->records.count && sorter->records.items[count].until < limit)
        count++;
    const int result = deliver(sorter, count);
    return result < 0 ? result : keep_rest(sorter, count);
}

static void place(struct sorter *sorter, struct sorted_record *record, uint64_t time)
{
    struct ring *ring = &sorter->rings.items[record->ring];
    if (sorter->prescan->header.is_backward) {
        record->from = record->is_timed ? time : sorter->prescan->from;
        record->until = record->is_timed ? time : sorter->prescan->until;
        return;
    }
    if (record->is_timed) {
        /* Records overtake one another, but untimed ones depend on the order in the ring. */
        if (perf_header_has_untimed(&sorter->prescan->header))
            time = MAX(time, ring->last_time);
        close_ring(sorter, ring, time);
        record->from = record->until = ring->last_time = time;
        return;
    }
    record->from = MAX(ring->last_time, prescan_round_from(sorter->prescan, sorter->round));
    record->until = MAX(record->from, prescan_round_until(sorter->prescan, sorter->round));
    record->is_open = true;
    record->earlier_open = ring->last_open;
    ring->last_open = (uint32_t)sorter->records.count;
}

/* Bodies are kept only as far as they are carried over: branches are most of some files. */
static size_t useful_size(const struct perf_header *header, const struct perf_record *record,
                          const struct perf_sample *sample)
{
    const struct bytes raw = sample->stored.payload;
    const struct cursor chain = sample->extras.callchain;
    const uint8_t *end = raw.data     ? raw.data + raw.size
                         : chain.next ? chain.next + chain.left
                                      : NULL;
    const struct perf_attr *attr = &header->attrs.items[sample->stamp.attr];
    const bool needs_all = perf_header_unwinder(header, attr) || attr->layout.cgroup_from_end;
    return end && !needs_all ? (size_t)(end - record->whole.next) : record->whole.left;
}

static int visit_record(void *context, const struct perf_record *whole)
{
    struct sorter *sorter = context;
    if (whole->type == RECORD_FINISHED_ROUND) {
        sorter->round++;
        return bytes_held(sorter) < sorter->held_back + FLUSH_BYTES
                   ? 0
                   : flush(sorter, prescan_round_from(sorter->prescan, sorter->round));
    }
    struct perf_record record = *whole;
    struct perf_sample parsed;
    if (record.type >= RECORD_ATTR ||
        prescan_parse(sorter->prescan, &record, &sorter->counted_time, &parsed) < 0 ||
        record.type > PERF_RECORD_TEXT_POKE)
        return 0;
    const struct perf_stamp *stamp = &parsed.stamp;
    const struct perf_header *header = &sorter->prescan->header;
    const bool is_sample = record.type == PERF_RECORD_SAMPLE;
    const bool renews_cgroup =
        record.type == PERF_RECORD_COMM && sorter->prescan->cgroup_paths.count > 0;
    const bool is_anchor = stamp->time && (perf_header_has_untimed(header) || renews_cgroup);
    if (!is_sample && !is_anchor && !(record.type == PERF_RECORD_LOST && stamp->time))
        return 0;

    while (sorter->rings.count <= stamp->ring)
        if (!ARRAY_PUSH(&sorter->rings, (struct ring){.last_open = NONE}))
            return -ENOMEM;
    struct sorted_record sorted = {
        .order = sorter->order++,
        .offset = sorter->bodies.size,
        .ring = stamp->ring,
        .cpu = stamp->cpu,
        .size = is_sample ? (uint16_t)useful_size(header, &record, &parsed) : 0,
        .misc = record.misc,
        .type = (uint8_t)record.type,
        .is_timed = !is_sample || header->attrs.items[stamp->attr].sample_type & PERF_SAMPLE_TIME};
    buffer_put(&sorter->bodies, record.whole.next, sorted.size);
    place(sorter, &sorted, stamp->time);
    if (sorter->bodies.failed || !ARRAY_PUSH(&sorter->records, sorted))
        return -ENOMEM;
    return bytes_held(sorter) < MAX_BYTES ? 0 : flush(sorter, TIME_NEVER);
}

int sorter_run(struct prescan *prescan, sorted_visitor *visit, void *context)
{
    struct sorter sorter = {.prescan = prescan, .visit = visit, .context = context};
    int result = buffer_reserve(&sorter.bodies, 1) ? 0 : -ENOMEM;
    if (result == 0)
        result = perf_file_walk(&prescan->file, visit_record, &sorter);
    if (result == 0)
        result = flush(&sorter, TIME_NEVER);
    ARRAY_FREE(&sorter.rings);
    ARRAY_FREE(&sorter.records);
    buffer_free(&sorter.bodies);
    return result;
}
