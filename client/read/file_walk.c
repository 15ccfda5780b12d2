#include "client/read/file_walk.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

#include "lib/base/buffer.h"
#include "lib/base/cleanup.h"

/* Not fts: on 32-bit machines glibc's silently stops at an entry whose numbers need 64 bits. */
struct place {
    const char *path;
    const struct place *parent; /* NULL for the root */
    struct stat status;
};

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int compare_names(const struct dirent **left, const struct dirent **right)
{
    return strcmp((*left)->d_name, (*right)->d_name);
}

static bool is_cycle(const struct place *place)
{
    for (const struct place *above = place->parent; above; above = above->parent)
        if (above->status.st_dev == place->status.st_dev &&
            above->status.st_ino == place->status.st_ino)
            return true;
    return false;
}

static int walk(struct place *place, file_visitor *visit, void *context, struct error *error)
{
    CLEANUP(free_pointer) struct dirent **entries = NULL;
    const bool is_root = !place->parent;
    int count = stat(place->path, &place->status);
    const bool is_directory = count == 0 && S_ISDIR(place->status.st_mode);
    if (is_directory && !is_cycle(place))
        count = scandir(place->path, &entries, is_child, compare_names);
    const int problem = count < 0 ? -errno : 0;
    if (problem && (is_root || problem == -ENOMEM))
        return error_set_errno(error, problem, "cannot read %s", place->path);
    if (problem == -ENOENT || problem == -ELOOP)
        return 0;
    if (problem || S_ISREG(place->status.st_mode) || (is_root && !is_directory))
        return visit(context, place->path, is_root, problem, error);

    CLEANUP(buffer_free) struct buffer path = {0};
    const char *separator = place->path[strlen(place->path) - 1] == '/' ? "" : "/";
    int result = 0;
    for (int i = 0; entries && i < count; i++) {
        buffer_clear(&path);
        buffer_printf(&path, "%s%s%s", place->path, separator, entries[i]->d_name);
        free(entries[i]);
        struct place child = {.path = (const char *)path.data, .parent = place};
        if (result >= 0)
            result = path.failed ? error_no_memory(error) : walk(&child, visit, context, error);
    }
    return result;
}

int file_walk(const char *path, file_visitor *visit, void *context, struct error *error)
{
    const int result = walk(&(struct place){.path = path}, visit, context, error);
    return result < 0 ? result : 0;
}
