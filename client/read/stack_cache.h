/* Names the frames of a segment's stacks, once for all of a process's samples that share them. */
#pragma once

#include "client/read/segment_notes.h"
#include "lib/format/decoder.h"

/* A sample's addresses, wherever they were stored. */
struct raw_stack {
    struct stack kernel;
    struct stack user;
    bool is_cut;
    uint32_t unwound; /* if not 0, `user` is not filled in: see stack_cache_outline */
};

/* Zeroed, it is empty. */
struct stack_cache {
    ARRAY(struct cached_stack) stacks;
    struct map by_key;
    struct cached_frame *frames; /* or NULL, while there are few stacks */
    ARRAY(uint8_t *) chunks;
    size_t left_in_chunk;
    uint64_t chunk_bytes;
    ARRAY(uint64_t) unwound; /* the user frames of the last raw stack */
};

void stack_cache_release(struct stack_cache *cache);
uint64_t stack_cache_weight(const struct stack_cache *cache);

/* Valid until the next call, and while the sample is. */
int stack_cache_gather(struct stack_cache *cache, const struct sample *sample,
                       const struct stored_sample *stored, struct raw_stack *raw);

/*
 * The same for stack_cache_name alone. An unwound user stack is only known by its leaf, and is not
 * walked unless it has to be named.
 */
void stack_cache_outline(const struct sample *sample, const struct stored_sample *stored,
                         struct raw_stack *raw);

/* Stacks that are equal should have equal keys. NULL without memory. */
struct call_stack *stack_cache_name(struct stack_cache *cache, struct segment_state *state,
                                    const struct raw_stack *given, uint64_t key, int32_t pid,
                                    uint64_t time);

/* A key for a stack that has none from its decoder. */
uint64_t raw_stack_key(const struct raw_stack *raw);
