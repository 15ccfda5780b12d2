#include "daemon/config/ring_size.h"

#include <sys/resource.h>
#include <unistd.h>

#include "lib/base/clock.h"
#include "lib/base/quantity.h"

#define USUAL_RING (2 * MIB)
#define LARGEST_RING (32 * MIB)
#define BURST_OF_WAITS (4 * MIB) /* when a stall ends, many threads wake at once */
#define ALL_RINGS (512 * MIB)
#define ALWAYS_LOCKABLE (512 * KIB) /* for each CPU: the usual kernel.perf_event_mlock_kb */

enum {
    FILLS_A_SECOND_WANTED = 2,
    FILLS_A_SECOND_AT_MOST = 20,
    FEWEST_SAMPLES = 8, /* that a ring must hold */
    SMALLEST_STACK_SIZE = 1024,
};

/* 0 if it depends on the work. */
static uint64_t samples_a_second(const struct perf_event_attr *attributes)
{
    const bool is_clock =
        attributes->type == PERF_TYPE_SOFTWARE && attributes->config <= PERF_COUNT_SW_TASK_CLOCK;
    if (attributes->freq)
        return MIN(attributes->sample_freq, SECOND);
    return is_clock && attributes->sample_period ? SECOND / attributes->sample_period : 0;
}

static uint64_t bytes_a_second(const struct event_spec *event)
{
    if (event_spec_is_waits(event))
        return event->stack_size ? BURST_OF_WAITS * FILLS_A_SECOND_WANTED : 0;
    return samples_a_second(&event->attr) * event->stack_size;
}

static bool is_too_large(const struct event_spec *event, uint64_t ring)
{
    return (event->stack_size > SMALLEST_STACK_SIZE && event->stack_size > ring / FEWEST_SAMPLES) ||
           (event->stack_size > DWARF_STACK_SIZE &&
            bytes_a_second(event) > ring * FILLS_A_SECOND_AT_MOST);
}

void ring_size_choose(struct recorder_config *recorder, uint64_t cpus, uint64_t lockable)
{
    if (recorder->ring_size == 0) {
        uint64_t rate = 0;
        ARRAY_FOR_EACH(event, &recorder->events)
            rate += bytes_a_second(event);
        const uint64_t largest = MIN(MIN(lockable, ALL_RINGS) / cpus, LARGEST_RING);
        recorder->ring_size = USUAL_RING;
        while (recorder->ring_size * FILLS_A_SECOND_WANTED < rate &&
               recorder->ring_size * 2 <= largest)
            recorder->ring_size *= 2;
    }
    const uint64_t ring = MIN(recorder->ring_size, lockable / cpus);
    ARRAY_FOR_EACH(event, &recorder->events)
        while (event->call_graph == CALL_GRAPH_AUTO && !event->has_stack_size &&
               is_too_large(event, ring))
            event->stack_size /= 2;
}

uint64_t ring_size_lockable(uint64_t cpus)
{
    struct rlimit limit;
    if (geteuid() == 0 || getrlimit(RLIMIT_MEMLOCK, &limit) < 0 || limit.rlim_max == RLIM_INFINITY)
        return UINT64_MAX;
    return limit.rlim_max + cpus * ALWAYS_LOCKABLE;
}
