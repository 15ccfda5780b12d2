/* Finds, among the events of a recording, those that a set of formulas needs. */
#pragma once

#include "lib/format/stream.h"
#include "lib/formula/formula.h"

#define FORMULA_NO_MATCH 0
#define FORMULA_MATCH_OTHER_MODE 1 /* the same event, but user, kernel or idle time differs */

#define FORMULA_OWN_NAME_SIZE 1400

/* EVENT_EXCLUDES_USER, EVENT_EXCLUDES_KERNEL or neither, as its modifiers say. */
uint32_t formula_event_mode(const struct formula_event *event);

/* "SET.ALIAS" or "SET.EVENT": the name of a set's counter where the usual one is taken. */
void formula_own_name(const struct formula_set *set, size_t index, char *name, size_t capacity);

/* How well a recorded event stands for the set's event at `index`: higher is better. */
unsigned formula_match(const struct formula_set *set, size_t index,
                       const struct event_description *event);

/* Whether the event's counts come as readings, rather than with samples. */
bool stream_event_is_read(const struct stream *stream, size_t index);

/*
 * The stream's best event for it, or -1; of equals, one that is read. `is_usable` has an entry for
 * each of the stream's events.
 */
int formula_bind(const struct formula_set *set, size_t index, const struct stream *stream,
                 const uint8_t *is_usable);
