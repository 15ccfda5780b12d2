/*
 * The waits of a `waits` event, for waits.c. A wait that ends is a sample. One that is open has
 * notes in every segment, which are held until its sample comes or the reading ends.
 */
#pragma once

#include "client/threads/waits.h"

struct recorded_waits;

/* Chooses a recorder in each boot, among the spans that the reader has found. NULL without memory.
 */
struct recorded_waits *recorded_waits_new(struct reader *reader, unsigned flags,
                                          struct wait_visitor visitor,
                                          struct wait_evidence *evidence);
void recorded_waits_free(struct recorded_waits *recorded);

bool recorded_waits_cover(const struct recorded_waits *recorded, uint32_t boot);

/*
 * Feed it from a pass with READ_UNFILTERED and READ_LATE_WAITS. It takes any segment and sample.
 * Adding a sample returns 1 if that is of a `waits` event.
 */
int recorded_waits_begin_segment(struct recorded_waits *recorded, const struct segment *segment,
                                 struct error *error);
int recorded_waits_add_sample(struct recorded_waits *recorded, const struct sample *sample,
                              struct error *error);
int recorded_waits_end_segment(struct recorded_waits *recorded, const struct segment *segment,
                               struct error *error);
/* Tells of the waits that are still open in all boots but one, which may be NO_BOOT. */
#define NO_BOOT UINT32_MAX
int recorded_waits_flush(struct recorded_waits *recorded, uint32_t kept_boot, struct error *error);
