/*
 * Samples give a cgroup as a number. This table gives the paths of those numbers, and keeps them
 * for a while after the cgroups are removed. A zeroed table is empty.
 */
#pragma once

#include "lib/base/dictionary.h"

struct cgroup_generation {
    struct dictionary paths;
    struct map path_by_id;
};

struct cgroup_table {
    struct cgroup_generation current;
    struct cgroup_generation previous;
    size_t count_at_scan;
    uint64_t next_scan;
    char *mount_point;
};

/* Adds the cgroups that exist now. */
void cgroup_table_scan(struct cgroup_table *table);
void cgroup_table_add(struct cgroup_table *table, uint64_t id, const char *path);
/* Valid until the next call, and "" if unknown. A threaded cgroup has the path of its domain. */
const char *cgroup_table_path(struct cgroup_table *table, uint64_t id);
/* Forgets removed cgroups once they are many. Call it no more often than samples take to arrive. */
void cgroup_table_prune(struct cgroup_table *table);
void cgroup_table_release(struct cgroup_table *table);
