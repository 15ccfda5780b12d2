/* Puts a finding into words. What was inferred, and not recorded, is worded so. */
#pragma once

#include "client/explain/finding.h"

/* `detail` goes after the victim and its place, or for CAUSE_BLOCKED at the end. */
void summary_write(struct buffer *out, const struct finding *finding, const char *detail);
