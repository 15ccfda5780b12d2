#include "client/read/file_walk.h"

#include <errno.h>
#include <fts.h>

#include "lib/base/cleanup.h"

DEFINE_CLEANUP(FTS *, fts_close)

static int compare_names(const FTSENT **left, const FTSENT **right)
{
    return strcmp((*left)->fts_name, (*right)->fts_name);
}

int file_walk(const char *path, file_visitor *visit, void *context, struct error *error)
{
    char *const roots[] = {(char *)path, NULL};
    CLEANUP(fts_close_pointer) FTS *walk = fts_open(roots, FTS_LOGICAL, compare_names);
    if (!walk)
        return error_set_errno(error, -errno, "cannot read %s", path);
    for (const FTSENT *entry; errno = 0, (entry = fts_read(walk));) {
        const unsigned kind = entry->fts_info;
        const bool is_root = entry->fts_level == FTS_ROOTLEVEL;
        const bool has_failed = kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS;
        const int problem = has_failed ? -entry->fts_errno : kind == FTS_SLNONE ? -ENOENT : 0;
        if (problem && (is_root || problem == -ENOMEM))
            return error_set_errno(error, problem, "cannot read %s", entry->fts_path);
        if (kind == FTS_F || (has_failed && problem != -ENOENT) ||
            (kind == FTS_DEFAULT && is_root)) {
            const int result = visit(context, entry->fts_path, is_root, problem, error);
            if (result < 0)
                return result;
        }
    }
    return errno ? error_set_errno(error, -errno, "cannot read %s", path) : 0;
}
