/*
 * The `waits` event as a recording holds it. Each sample is one wait of a thread, taken when that
 * thread runs again:
 *
 *     began ---- blocked ---- woken ---- runnable ---- the sample's time
 *
 * Its period is the time that it stands for, which is more than its length if it was sampled.
 */
#pragma once

#include "lib/format/sample.h"
#include "lib/format/stream.h"
#include "lib/sched/wait_kinds.h"

#define WAITS_EVENT "waits"
/* The attribute that says why a stream lacks the event that it was meant to have. */
#define WAITS_MISSING_ATTRIBUTE "waits-missing"

/* The texts of the fields `state` and `woken_by`. WOKEN_BY_NOTHING is empty. */
const char *wait_state_name(enum wait_state state);
const char *woken_by_name(enum woken_by cause);
enum wait_state wait_state_of(const char *name);
enum woken_by woken_by_of(const char *name);

struct wait_fields {
    const struct field *state;
    const struct field *blocked;
    const struct field *runnable;
    const struct field *woken_by;
    const struct field *waker_pid;
    const struct field *waker_tid;
    const struct field *waker_comm;
    const struct field *previous_pid;
    const struct field *previous_tid;
    const struct field *holder_tid;
    const struct field *is_older;
};

/* Whether it is a `waits` event, under any name. */
bool event_is_waits(const struct event_description *event);
/* False if it is not. */
bool wait_fields_find(const struct event_description *event, struct wait_fields *fields);

/* When the wait of a decoded sample began. */
uint64_t wait_began(const struct wait_fields *fields, const union field_value *values,
                    uint64_t time);

/* The kernel stack of a note of an open wait. Encoding replaces what `bytes` holds. */
#define WAIT_MAX_KERNEL_FRAMES 128
void wait_stack_encode(struct stack stack, struct buffer *bytes);
struct stack wait_stack_decode(struct bytes bytes, uint64_t frames[WAIT_MAX_KERNEL_FRAMES]);
