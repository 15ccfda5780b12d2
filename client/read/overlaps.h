/*
 * Counts once what two streams both recorded. A reload starts a recorder's new stream before it
 * stops the old one, and two daemons may record the same thing side by side. The stream that
 * started first keeps all that it has, and the later one leaves out what repeats it.
 *
 * An untimed sample gets a different estimate in each stream, so time alone cannot tell the copies
 * of a tracepoint's hits. Instead, for each CPU and event, the end of the old stream is matched
 * against the beginning of the new one. Where they do not match, as with a clock, time decides.
 */
#pragma once

#include "client/read/catalog.h"
#include "client/read/reader.h"

/* How one segment overlaps an earlier stream. */
struct overlap;
struct overlaps;

/* Hands all the notes and samples of one segment to a consumer. */
typedef int segment_reader(struct reader *reader, const struct catalog_entry *entry,
                           const struct consumer *consumer);

/* Finds the overlaps that touch the window. The catalog must outlive them. */
int overlaps_find(struct reader *reader, const struct segment_catalog *catalog,
                  struct window window, segment_reader *read, struct overlaps **overlaps);
void overlaps_free(struct overlaps *overlaps);

/* NULL if the segment repeats nothing, or `overlaps` is NULL. */
const struct overlap *overlaps_of(const struct overlaps *overlaps,
                                  const struct catalog_entry *entry);

/* Takes the repeated time off either end of `times`. `overlap` may be NULL. */
struct bounds overlap_trim(const struct overlap *overlap, struct bounds times);
bool overlap_repeats_sample(const struct overlap *overlap, const struct sample *sample);
/* Takes the repeated time, and its share of the count, off a reading. False if nothing is left. */
bool overlap_trim_reading(const struct overlap *overlap, struct reading_note *reading);
