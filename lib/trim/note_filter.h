/*
 * Holds the notes of a segment that is being trimmed, learns what the samples that are kept use,
 * and then leaves out the notes that only the others needed.
 */
#pragma once

#include "lib/base/cleanup.h"
#include "lib/format/encoder.h"
#include "lib/format/lives.h"

struct note_filter;

/* NULL without memory. */
struct note_filter *note_filter_new(struct bounds window);
void note_filter_free(struct note_filter *filter);

/* Takes over the payload of a block of notes. Add all of them before anything else. */
int note_filter_add_block(struct note_filter *filter, struct buffer *payload);
int note_filter_visit_all(const struct note_filter *filter, note_visitor *visit, void *context);

/* Those of all the notes. The caller finishes them. */
struct lives *note_filter_lives(struct note_filter *filter);

/* Each is false without memory. */
bool note_filter_use_thread(struct note_filter *filter, struct thread_use thread);
bool note_filter_use_unwound_stack(struct note_filter *filter, int32_t cpu, uint64_t sequence);

int note_filter_visit_kept(struct note_filter *filter, note_visitor *visit, void *context);
