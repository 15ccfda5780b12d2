/* Finds the directory of a cgroup or of a systemd unit, in the hierarchy that perf events use. */
#pragma once

#include "lib/base/error.h"

/* Where that hierarchy is mounted. The caller frees it. */
int cgroup_path_root(char **root, struct error *error);

/* `path` is a cgroup's directory, or is relative to the root. It need not exist. NULL without
 * memory. */
char *cgroup_path_resolve(const char *root, const char *path);

/* "nginx" means "nginx.service". -ENOENT if the unit is not running. The caller frees the path. */
int cgroup_path_of_unit(const char *root, const char *unit, char **path);
