#include "lib/sched/waits.h"

#include <linux/perf_event.h>

#include "lib/base/clock.h"
#include "lib/base/cursor.h"
#include "lib/sched/events.h"

static const char *const state_names[WAIT_STATES] = {
    [WAIT_SLEEPING] = "sleeping", [WAIT_UNINTERRUPTIBLE] = "uninterruptible",
    [WAIT_RUNNABLE] = "runnable", [WAIT_STOPPED] = "stopped",
    [WAIT_FROZEN] = "frozen",     [WAIT_IDLE] = "idle",
};

static const char *const cause_names[WOKEN_BY_KINDS] = {
    [WOKEN_BY_NOTHING] = "",  [WOKEN_BY_THREAD] = "thread",   [WOKEN_BY_TIMER] = "timer",
    [WOKEN_BY_DISK] = "disk", [WOKEN_BY_NETWORK] = "network", [WOKEN_BY_INTERRUPT] = "interrupt",
};

const char *wait_state_name(enum wait_state state)
{
    return state_names[state < WAIT_STATES ? state : WAIT_SLEEPING];
}

const char *woken_by_name(enum woken_by cause)
{
    return cause_names[cause < WOKEN_BY_KINDS ? cause : WOKEN_BY_NOTHING];
}

/* The first name stands for any that a later version adds. */
static unsigned find_name(const char *const *names, unsigned count, const char *name)
{
    for (unsigned i = 0; i < count; i++)
        if (names[i][0] == name[0] && strcmp(names[i], name) == 0)
            return i;
    return 0;
}

enum wait_state wait_state_of(const char *name)
{
    return find_name(state_names, WAIT_STATES, name);
}

enum woken_by woken_by_of(const char *name)
{
    return find_name(cause_names, WOKEN_BY_KINDS, name);
}

bool wait_fields_find(const struct event_description *event, struct wait_fields *fields)
{
    if (event->type != PERF_TYPE_SOFTWARE || event->config != PERF_COUNT_SW_BPF_OUTPUT)
        return false;
    const struct wait_fields found = {
        .state = sched_text_field(event, "state"),
        .blocked = sched_number_field(event, "blocked"),
        .runnable = sched_number_field(event, "runnable"),
        .woken_by = sched_text_field(event, "woken_by"),
        .waker_pid = sched_number_field(event, "waker_pid"),
        .waker_tid = sched_number_field(event, "waker_tid"),
        .waker_comm = sched_text_field(event, "waker_comm"),
        .previous_pid = sched_number_field(event, "previous_pid"),
        .previous_tid = sched_number_field(event, "previous_tid"),
        .holder_tid = sched_number_field(event, "holder_tid"),
        .is_older = sched_number_field(event, "is_older"),
    };
    if (!found.state || !found.blocked || !found.runnable || !found.woken_by || !found.waker_pid ||
        !found.waker_tid || !found.waker_comm || !found.previous_pid || !found.previous_tid ||
        !found.holder_tid || !found.is_older)
        return false;
    *fields = found;
    return true;
}

bool event_is_waits(const struct event_description *event)
{
    struct wait_fields fields;
    return wait_fields_find(event, &fields);
}

uint64_t wait_began(const struct wait_fields *fields, const union field_value *values,
                    uint64_t time)
{
    return time_subtract(time_subtract(time, values[fields->runnable->first_value].number),
                         values[fields->blocked->first_value].number);
}

void wait_stack_encode(struct stack stack, struct buffer *bytes)
{
    buffer_clear(bytes);
    for (uint32_t i = 0; i < stack.depth; i++)
        buffer_put_difference(bytes, stack.frames[i], i > 0 ? stack.frames[i - 1] : 0);
}

struct stack wait_stack_decode(struct bytes bytes, uint64_t frames[WAIT_MAX_KERNEL_FRAMES])
{
    struct cursor in = cursor_over(bytes.data, bytes.size);
    uint32_t depth = 0;
    for (uint64_t address = 0; in.left > 0 && depth < WAIT_MAX_KERNEL_FRAMES;) {
        address += zigzag_decode(cursor_varint(&in));
        if (in.failed)
            break;
        frames[depth++] = address;
    }
    return (struct stack){frames, depth};
}
