#include "daemon/store/root.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "daemon/config/config.h"
#include "daemon/directory.h"
#include "daemon/log.h"
#include "lib/base/io.h"
#include "lib/base/lock.h"
#include "lib/format/recording.h"

int root_sync_name(const char *path)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    CLEANUP(close_descriptor) int folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder < 0 || fsync(folder) < 0 ? -errno : 0;
}

/* The mode is set outright, since a strict umask would lock the group out. */
static int grant_group(const struct root *root, int descriptor, mode_t mode)
{
    const gid_t group = root->group;
    if (group != NO_GROUP && fchown(descriptor, (uid_t)-1, group) < 0)
        return -errno;
    struct stat status;
    if (fstat(descriptor, &status) < 0)
        return -errno;
    return fchmod(descriptor, mode | (status.st_mode & S_ISGID)) < 0 ? -errno : 0;
}

/* 1 if it was made. */
static int make_directory(const struct root *root, const char *path, struct error *error)
{
    if (mkdir(path, 0750) < 0)
        return errno == EEXIST ? 0 : error_set_errno(error, -errno, "cannot create %s", path);
    CLEANUP(close_descriptor) int made = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result = made < 0 ? -errno : grant_group(root, made, 0750);
    if (result == 0)
        result = root_sync_name(path);
    if (result == 0)
        return 1;
    rmdir(path);
    return error_set_errno(error, result, "cannot set up %s for its group", path);
}

static void make_parents(const char *path)
{
    char parent[PATH_MAX];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        mkdir(parent, 0755); /* a failure shows when the directory itself is made */
    }
}

static int lock_directory(struct root *root, struct error *error)
{
    struct stat named, locked;
    if (root->lock >= 0 && stat(root->path, &named) == 0 && fstat(root->lock, &locked) == 0 &&
        named.st_dev == locked.st_dev && named.st_ino == locked.st_ino)
        return 0;
    close_descriptor(&root->lock);
    make_parents(root->path);
    const int result = make_directory(root, root->path, error);
    if (result < 0)
        return result;
    CLEANUP(close_descriptor) int directory = open(root->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0 || faccessat(directory, ".", W_OK, AT_EACCESS) < 0)
        return error_set_errno(error, -errno, "cannot write in %s", root->path);
    if (flock(directory, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK
                   ? error_set(error, -EBUSY, "another perftaped is recording in %s, so stop it",
                               root->path)
                   : error_set_errno(error, -errno, "cannot lock %s", root->path);
    root->lock = take_descriptor(&directory);
    return 0;
}

int root_open(struct root *root, const char *path, gid_t group, struct error *error)
{
    pthread_mutex_init(&root->mutex, NULL);
    root->lock = -1;
    root->group = group;
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    if (length >= sizeof root->path)
        return error_set(error, -ENAMETOOLONG, "the directory's path is longer than %zu bytes",
                         sizeof root->path - 1);
    memcpy(root->path, path, length);
    root->path[length] = '\0';

    static const char boot_id_path[] = "/proc/sys/kernel/random/boot_id";
    int result = io_read_line(boot_id_path, root->boot_id, sizeof root->boot_id);
    if (result < 0)
        return error_set_errno(error, result, "cannot read %s", boot_id_path);
    struct error cause;
    result = lock_directory(root, &cause);
    return result < 0 ? error_set(error, result, "%s%s choose another directory with -d",
                                  cause.message, result == -EBUSY ? " or" : ";")
                      : 0;
}

void root_close(struct root *root)
{
    close_descriptor(&root->lock);
    pthread_mutex_destroy(&root->mutex);
}

/* "ROOT.1", "ROOT.2"...: the first that does not exist. */
static int make_sibling(const struct root *root, char sibling[PATH_MAX])
{
    int made = 0;
    for (unsigned number = 1; made == 0; number++) {
        snprintf(sibling, PATH_MAX, "%s.%u", root->path, number);
        made = make_directory(root, sibling, NULL);
    }
    return MIN(made, 0);
}

void root_set_aside(struct root *root)
{
    CLEANUP(text_list_release) text_list folders = {0};
    char sibling[PATH_MAX] = "", from[PATH_MAX], to[PATH_MAX + NAME_MAX];
    int result = directory_list(root->path, "*", &folders);
    for (size_t i = 0; result == 0 && i < folders.count; i++) {
        CLEANUP(text_list_release) text_list files = {0};
        snprintf(from, sizeof from, "%s/%.255s", root->path, folders.items[i]);
        if (directory_list(from, "*" RECORDING_SUFFIX "*", &files) < 0 || files.count == 0)
            continue;
        if (!*sibling)
            result = make_sibling(root, sibling);
        snprintf(to, sizeof to, "%s/%s", sibling, folders.items[i]);
        if (result == 0 && rename(from, to) < 0) {
            result = -errno;
            rmdir(sibling); /* unless an earlier folder is in it */
        }
    }
    if (result < 0)
        log_warning("cannot set the earlier run in %s aside (%s): reports will add this one to it",
                    root->path, strerror(-result));
    else if (*sibling)
        log_info("moved the earlier run from %s to %s", root->path, sibling);
}

int root_prepare(struct root *root, const char *folder, struct error *error)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root->path, folder);
    LOCK_SCOPE(&root->mutex);
    const int result = lock_directory(root, error);
    return result < 0 ? result : make_directory(root, path, error);
}

int root_create_file(struct root *root, const char *path, struct error *error)
{
    CLEANUP(close_descriptor) int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    const int result = file < 0 ? -errno : grant_group(root, file, 0640);
    if (result == 0)
        return take_descriptor(&file);
    if (file >= 0)
        unlink(path);
    return error_set_errno(error, result, "cannot create %s", path);
}
