#include "daemon/kernel/cgroup_path.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <mntent.h>
#include <stdbool.h>
#include <stdio.h>

#include "daemon/directory.h"
#include "lib/base/cleanup.h"

#define MAX_SLICE_DEPTH 8

static char *join(const char *directory, const char *name)
{
    char *path;
    return asprintf(&path, "%s/%s", directory, name) < 0 ? NULL : path;
}

int cgroup_path_root(char **root, struct error *error)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    if (!mounts)
        return error_set_errno(error, -errno, "cannot read /proc/self/mounts");

    /* perf events follow the unified hierarchy, unless an old one has claimed their controller. */
    char found[PATH_MAX] = "";
    char line[2 * PATH_MAX];
    struct mntent mount;
    while (getmntent_r(mounts, &mount, line, sizeof line)) {
        const bool claims =
            strcmp(mount.mnt_type, "cgroup") == 0 && hasmntopt(&mount, "perf_event");
        if (claims || (!*found && strcmp(mount.mnt_type, "cgroup2") == 0))
            snprintf(found, sizeof found, "%s", mount.mnt_dir);
    }
    endmntent(mounts);
    if (!*found)
        return error_set(error, -ENOENT,
                         "no cgroup hierarchy is mounted; run 'mount -t cgroup2 none "
                         "/sys/fs/cgroup'");
    *root = strdup(found);
    return *root ? 0 : error_no_memory(error);
}

char *cgroup_path_resolve(const char *root, const char *path)
{
    const size_t length = strlen(root);
    if (strncmp(path, root, length) == 0 && (path[length] == '/' || path[length] == '\0'))
        path += length;
    char *resolved = join(root, path + strspn(path, "/"));
    for (size_t end = resolved ? strlen(resolved) : 0; end > 1 && resolved[end - 1] == '/'; end--)
        resolved[end - 1] = '\0';
    return resolved;
}

static bool holds_units(const char *name)
{
    return fnmatch("*.slice", name, 0) == 0 || fnmatch("user@*.service", name, 0) == 0;
}

static int search(const char *parent, const char *name, int depth, char **path);

/* systemd puts "_" before a name that the kernel might want for a file. */
static int search_entry(const char *parent, const char *entry, const char *name, int depth,
                        char **path)
{
    const bool is_unit = strcmp(entry + (entry[0] == '_'), name) == 0;
    if (!is_unit && (depth == 0 || !holds_units(entry)))
        return -ENOENT;
    CLEANUP(free_pointer) char *child = join(parent, entry);
    if (!child)
        return -ENOMEM;
    if (!is_unit)
        return search(child, name, depth - 1, path);
    *path = TAKE_POINTER(child);
    return 0;
}

static int search(const char *parent, const char *name, int depth, char **path)
{
    CLEANUP(text_list_release) text_list entries = {0};
    int result = directory_list(parent, "*", &entries);
    if (result == 0 || result == -EACCES)
        result = -ENOENT;
    ARRAY_FOR_EACH(entry, &entries)
        if (result == -ENOENT)
            result = search_entry(parent, *entry, name, depth, path);
    return result;
}

int cgroup_path_of_unit(const char *root, const char *unit, char **path)
{
    const bool has_type =
        fnmatch("*.@(service|scope|slice|socket|mount|swap)", unit, FNM_EXTMATCH) == 0;
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%s%s", unit, has_type ? "" : ".service");

    /* The system's unit comes before a user's of the same name. */
    const int result = search_entry(root, "system.slice", name, MAX_SLICE_DEPTH, path);
    return result == -ENOENT ? search(root, name, MAX_SLICE_DEPTH, path) : result;
}
