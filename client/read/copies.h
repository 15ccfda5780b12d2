/*
 * Several files may hold one segment. A whole copy has all its samples, or after damage the first
 * of them; a trimmed copy has those of one window. This chooses the copies to read, and says which
 * of them each sample and note is taken from, so that nothing counts twice.
 */
#pragma once

#include "client/read/catalog.h"

/*
 * Joins the entries of one segment, which come in the order of their windows, into one. It adds
 * that entry's parts and copies to the catalog.
 */
int copies_join(struct segment_catalog *catalog, const struct catalog_entry *entries, size_t count,
                struct catalog_entry *joined);

/* Whether something with these times is taken from this copy, and not from an earlier one. */
static inline bool copy_owns(const struct segment_copy *first, const struct segment_copy *copy,
                             struct bounds times)
{
    for (; first < copy; first++)
        if (bounds_overlap(first->holds, times))
            return false;
    return true;
}
