/* Times as the protocol carries them. Wall times are nanoseconds since the epoch. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* One end of a window. The daemon resolves it, so "five minutes ago" is by the daemon's clock. */
struct instant {
    enum {
        INSTANT_UNSET,
        INSTANT_WALL,
        INSTANT_FROM_NOW
    } kind;
    int64_t nanoseconds; /* since the epoch; or from now, negative in the past */
};

/* Adds the member unless the instant is unset. False without memory. */
bool instant_put(json_t *object, const char *key, struct instant instant);
bool instant_parse(const json_t *value, struct instant *instant);

/* Its wall time, or `fallback` if it is unset. */
int64_t instant_resolve(struct instant instant, int64_t wall_now, int64_t fallback);

/* A sum that stops at the epoch and at the end of time. */
int64_t wall_add(int64_t wall, int64_t nanoseconds);

/* "2026-03-01T03:12:00.091200400Z". NULL without memory. */
json_t *wall_to_json(int64_t wall);
bool wall_from_json(const json_t *value, int64_t *wall);

/* The protocol's Window. NULL without memory. */
json_t *window_to_json(int64_t wall_from, int64_t wall_until);
