/* Counts the memory that one reader holds, so that no file can take it past --max-memory. */
#pragma once

#include <errno.h>

#include "lib/base/array.h"
#include "lib/base/map.h"
#include "lib/base/quantity.h"

#define BUDGET_DEFAULT (512 * MIB)
#define ERROR_OVER_BUDGET (-E2BIG)

struct budget {
    uint64_t limit;
    uint64_t used;
};

/* Changes what one holder is `charged` to `weight`. The charge stands even past the limit. */
static inline int budget_charge(struct budget *budget, uint64_t *charged, uint64_t weight)
{
    budget->used += weight - *charged;
    *charged = weight;
    return budget->used > budget->limit ? ERROR_OVER_BUDGET : 0;
}
