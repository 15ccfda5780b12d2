#include "daemon/calls/switch_log.h"

#include <linux/perf_event.h>

#include "lib/base/cursor.h"

#define TRAILER_SIZE 16
#define AUX_FLAGS_OFFSET 24

/* Records are made of whole words, so none is split by the end of the ring. */
static struct cursor word_at(struct bytes ring, uint64_t position)
{
    return cursor_over_native(ring.data + (position & (ring.size - 1) & ~UINT64_C(7)), 8);
}

static void reverse(struct switch_log *log)
{
    struct thread_run *const runs = log->runs.items;
    for (size_t low = 0, high = log->runs.count; low + 1 < high; low++, high--) {
        const struct thread_run kept = runs[low];
        runs[low] = runs[high - 1];
        runs[high - 1] = kept;
    }
}

bool switch_log_read(struct switch_log *log, struct bytes ring, uint64_t data_head, uint64_t since)
{
    const uint64_t written = 0 - data_head; /* the head counts down */
    const uint64_t held = MIN(written, ring.size);
    bool is_complete = written <= ring.size;
    uint64_t oldest = since;
    for (uint64_t used = 0; used < held;) {
        struct cursor header = word_at(ring, data_head + used);
        const uint32_t type = cursor_u32(&header);
        cursor_u16(&header);
        const uint16_t size = cursor_u16(&header);
        if (size < sizeof(struct perf_event_header) + TRAILER_SIZE || size > held - used)
            break;
        struct cursor flags = word_at(ring, data_head + used + AUX_FLAGS_OFFSET);
        used += size;
        struct cursor thread = word_at(ring, data_head + used - TRAILER_SIZE);
        struct cursor time = word_at(ring, data_head + used - TRAILER_SIZE / 2);
        cursor_u32(&thread);
        const struct thread_run run = {(int32_t)cursor_u32(&thread), cursor_u64(&time)};
        if (run.until <= since) {
            is_complete = true;
            break;
        }
        oldest = run.until;
        if (type == PERF_RECORD_AUX &&
            cursor_u64(&flags) & (PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL))
            log->truncated_at = MAX(log->truncated_at, run.until);
        const bool is_new =
            log->runs.count == 0 || log->runs.items[log->runs.count - 1].tid != run.tid;
        if (is_new && !ARRAY_PUSH(&log->runs, run))
            return false;
    }
    if (!is_complete && !ARRAY_PUSH(&log->runs, (struct thread_run){UNKNOWN_THREAD, oldest}))
        return false;
    reverse(log);
    return true;
}
