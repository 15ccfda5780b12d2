/*
 * Rules for Go's functions, from the frame sizes in its own table. Its runtime moves between each
 * goroutine's stack and one for each thread, and only frame pointers lead from one to the other.
 */
#pragma once

#include "lib/elf/go_table.h"
#include "lib/unwind/rule.h"

/* False if no Go function holds the place. `code` is the whole file. */
bool go_rule(const struct machine *machine, const struct go_table *table, struct bytes code,
             uint64_t offset, bool is_return, struct rule *rule);

/* The start of the function in which the closure that holds the offset was written. */
bool go_closure_parent(const struct go_table *table, uint64_t offset, uint64_t *parent);
