/*
 * Retention chooses which finished files to delete: the oldest go first, for size, for age and for
 * free space. It never deletes pins. It runs on the writer's thread.
 */
#pragma once

#include "daemon/store/store.h"

/* Applies keep-size, flight-size and keep-for. Returns when the next file will be too old. */
uint64_t retention_apply_quotas(struct store *store, uint64_t now);
/* Deletes files of any of the stores to gain `shortage` bytes. Says whether it deleted any. */
bool retention_free_space(struct store *const *stores, size_t count, uint64_t shortage);
