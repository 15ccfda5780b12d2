/*
 * The code that a process has mapped, and had lately. A fork shares its parent's until either
 * changes, so it costs the same however many mappings there are. NULL is an empty space.
 */
#pragma once

#include "lib/process/module.h"

struct mapping {
    uint64_t start;
    uint64_t size;
    uint64_t offset;
    uint64_t from;
    uint64_t until;
    struct module *module;
};

struct address_space;

struct address_space *address_space_share(struct address_space *space);
void address_space_drop(struct address_space *space);

/*
 * Maps it at `mapping->from`, over whatever was there; without a module it only unmaps. Without
 * memory, mappings are forgotten and none is left wrong.
 */
void address_space_map(struct address_space **owner, const struct mapping *mapping);
/* Forgets the mappings that ended before the horizon. */
void address_space_prune(struct address_space *space, uint64_t horizon);

typedef void mapping_visitor(void *context, const struct mapping *mapping);

/* Visits the mappings that held the address at some time in [from, until], and counts them. */
size_t address_space_find(struct address_space *space, uint64_t address, uint64_t from,
                          uint64_t until, mapping_visitor *visit, void *context);
/* Visits those that have ended, oldest first, and then the rest. */
void address_space_visit(const struct address_space *space, mapping_visitor *visit, void *context);
