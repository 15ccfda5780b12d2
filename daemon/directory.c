#include "daemon/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "lib/base/cleanup.h"

DEFINE_CLEANUP(DIR *, closedir)

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

int directory_list(const char *path, const char *pattern, text_list *names)
{
    CLEANUP(closedir_pointer) DIR *directory = opendir(path);
    if (!directory)
        return -errno;
    const size_t first = names->count;
    for (const struct dirent *entry; errno = 0, (entry = readdir(directory));)
        if (entry->d_name[0] != '.' && fnmatch(pattern, entry->d_name, 0) == 0 &&
            !text_list_add(names, "%s", entry->d_name))
            return -ENOMEM;
    if (errno)
        return -errno;
    if (names->count > first)
        qsort((void *)(names->items + first), names->count - first, sizeof(char *), compare_names);
    return 0;
}

static int is_subdirectory(const struct dirent *entry)
{
    return entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
           strcmp(entry->d_name, "..") != 0;
}

/* The children's paths are built in `path`. glibc's fts would crash if an allocation failed. */
static int walk(char *path, const struct stat *parent, directory_visitor *visit, void *context)
{
    struct stat status;
    if (stat(path, &status) < 0 || (parent && status.st_dev != parent->st_dev))
        return 0;
    int result = visit(context, path, status.st_ino);
    struct dirent **children;
    const int count = scandir(path, &children, is_subdirectory, NULL);
    if (count < 0)
        return result;
    const size_t length = strlen(path), room = PATH_MAX - length;
    for (int i = 0; i < count; i++) {
        if (result == 0 && (size_t)snprintf(path + length, room, "/%s", children[i]->d_name) < room)
            result = walk(path, &status, visit, context);
        free(children[i]);
    }
    free((void *)children);
    return result;
}

int directory_walk(const char *root, directory_visitor *visit, void *context)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", root);
    return walk(path, NULL, visit, context);
}
