/* A copy of a sample that outlives its segment, with its fields and its stack. */
#pragma once

#include "client/read/sample.h"

/* Zeroed when empty. It may be moved. */
struct kept_sample {
    struct sample *sample; /* or NULL. Its segment has no notes */
    size_t capacity;       /* the bytes that it holds */
};

/* Replaces what it held. Fields that a sample without values has become 0 or empty. */
int kept_sample_set(struct kept_sample *kept, const struct sample *sample);
void kept_sample_release(struct kept_sample *kept);
