/* Keeps a segment's reference stacks, and lends them to samples that were recorded without any. */
#pragma once

#include "client/read/stack_cache.h"

#define BORROW_MAX_DISTANCE SECOND

/* Zeroed, it is empty. */
struct borrowed_stacks {
    struct range_index by_thread; /* a range starts at its sample's time */
    struct dictionary addresses;
    ARRAY(struct lent_stack) lent;
    ARRAY(uint64_t) joined;
};

void borrowed_stacks_release(struct borrowed_stacks *stacks);
uint64_t borrowed_stacks_weight(const struct borrowed_stacks *stacks);

int borrowed_stacks_add(struct borrowed_stacks *stacks, const struct sample *reference,
                        const struct raw_stack *raw);
int borrowed_stacks_finish(struct borrowed_stacks *stacks);

/*
 * Puts the nearest stack of the sample's thread under its own ip, if `raw` holds one. Returns 1 if
 * there was one to borrow. `raw` is then valid until the next call.
 */
int borrowed_stacks_lend(struct borrowed_stacks *stacks, const struct sample *sample,
                         struct raw_stack *raw);
