/*
 * Lists the cgroups of every hierarchy that has counters, and keeps the list up to date through
 * inotify, so that nothing is listed again while nothing changes. One thread owns it.
 */
#pragma once

#include "lib/base/array.h"

/* What a hierarchy has. One of cgroup v1 may have several. */
enum controller {
    CONTROLLERS_V2 = 1 << 0,
    CONTROLLER_CPU_V1 = 1 << 1,
    CONTROLLER_CPUACCT_V1 = 1 << 2,
    CONTROLLER_MEMORY_V1 = 1 << 3,
};

struct hierarchy {
    char *mount_point;
    unsigned controllers; /* enum controller */
};

typedef ARRAY(struct hierarchy) hierarchy_list;

/* Each that is mounted, once. */
int hierarchies_find(hierarchy_list *hierarchies);
void hierarchies_release(hierarchy_list *hierarchies);

/* Each callback but `add` gets what `add` returned. */
struct cgroup_listener {
    /*
     * `directory` is where its files are, and ends with `path`. Both last until `remove`. It is new
     * if it was made since the last update. NULL, if the cgroup is of no interest.
     */
    void *(*add)(void *context, const char *directory, const char *path, unsigned controllers,
                 bool is_new);
    /* One of its files was written, or the kernel announced an event of its. */
    void (*change)(void *context, void *cgroup);
    void (*remove)(void *context, void *cgroup);
    void *context;
};

struct cgroup_tree;

/* It is empty until the first update. NULL without memory. */
struct cgroup_tree *cgroup_tree_new(struct cgroup_listener listener);
/* It removes every cgroup. Takes NULL. */
void cgroup_tree_free(struct cgroup_tree *tree);

/* Tells the listener what has happened since the last call. */
void cgroup_tree_update(struct cgroup_tree *tree, uint64_t now);
