/*
 * Retention chooses which finished files to delete: the oldest go first, for size, for age and for
 * free space. It never deletes pins. It runs on the writer's thread.
 */
#pragma once

#include "daemon/store/store.h"

typedef ARRAY(struct store *) store_list;

/* Applies keep-size, flight-size and keep-for. Returns when the next file will be too old. */
uint64_t retention_apply_quotas(struct store *store, uint64_t now);

struct shortage {
    uint64_t bytes; /* that must be freed to reach keep-free */
    uint64_t keep_free;
    uint64_t size_limit; /* the stores' size when the shortage began; the caller gives 0 at first */
};

/*
 * Deletes files of any store for keep-free, but never the floor: the newest hour, or the newest
 * quarter of keep-free if that is less. If the rest is too little to end the shortage, it returns
 * false, and deletes only as much as makes room for what has been recorded since.
 */
bool retention_free_space(const store_list *stores, struct shortage *shortage, uint64_t now);
