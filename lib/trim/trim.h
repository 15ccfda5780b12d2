/*
 * Trims a segment to a window of time, for the first and last segments of a fetch or a pin. The
 * copy holds no sample from outside the window, and gives the same answers within it: its samples
 * keep their identity, bounds and estimated times, and its checkpoint is that of the window's
 * start.
 */
#pragma once

#include "lib/format/placement.h"
#include "lib/format/recording.h"

/* Whether the segment holds anything from outside the window, which includes both its ends. */
bool trim_is_needed(const struct segment_extent *segment, struct bounds window);

/*
 * Appends the trimmed segment to `out`, and sets `samples` to the number that it holds. What damage
 * took becomes a gap. On failure `out` is as it was: -EBADMSG if nothing can be read,
 * -EPROTONOSUPPORT if a newer perftape wrote it.
 */
int trim_segment(int descriptor, const struct segment_extent *segment, struct bounds window,
                 struct buffer *out, uint64_t *samples);
