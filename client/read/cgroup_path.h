/* Finds the unit, container and pod in a cgroup's path, as systemd and runtimes name them. */
#pragma once

#include <limits.h>

/* Each is empty if the path does not say. */
struct cgroup_names {
    char unit[NAME_MAX + 1]; /* the innermost service or scope */
    char container[64 + 1];
    char pod[36 + 1];
};

void cgroup_path_parse(const char *path, struct cgroup_names *names);
