#include "daemon/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>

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
