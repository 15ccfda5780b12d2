#include "daemon/symbols/kept_files.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "daemon/kernel/host.h"
#include "daemon/symbols/file_source.h"
#include "daemon/symbols/procfs.h"
#include "lib/base/clock.h"
#include "lib/base/lock.h"
#include "lib/base/map.h"
#include "lib/base/quantity.h"

#define KEEP_FOR (15 * SECOND) /* a flush, and the wait before a large file is searched again */
#define EXPIRE_EVERY (5 * SECOND)
#define MAX_FILES 4096
#define MAX_COPY (32 * MIB)
#define MAX_COPIES (64 * MIB)

struct kept_file {
    struct file_identity identity;
    int descriptor;
    bool is_copy;
    uint64_t size; /* this and `written` show whether it has been overwritten */
    uint64_t written;
    uint64_t unchanged_from; /* an earlier mapping may be of other contents */
    int32_t user;            /* the last that mapped it, or 0 once that has ended */
    uint64_t needed_at;
};

struct kept_files {
    atomic_uint holders;
    dev_t root_device;
    size_t max_files;

    pthread_mutex_t lock; /* of the rest */
    ARRAY(struct kept_file) files;
    struct map by_inode;
    uint64_t copied; /* bytes */
    uint64_t next_expiry;
};

struct kept_files *kept_files_new(void)
{
    struct stat root = {0};
    stat("/", &root);
    struct kept_files *kept = calloc(1, sizeof *kept);
    if (!kept)
        return NULL;
    atomic_init(&kept->holders, 1);
    kept->root_device = root.st_dev;
    kept->max_files = (size_t)MIN(host_limit(RLIMIT_NOFILE) / 8, MAX_FILES);
    pthread_mutex_init(&kept->lock, NULL);
    return kept;
}

struct kept_files *kept_files_hold(struct kept_files *kept)
{
    kept->holders++;
    return kept;
}

void kept_files_drop(struct kept_files *kept)
{
    if (!kept || --kept->holders > 0)
        return;
    ARRAY_FOR_EACH(file, &kept->files)
        close(file->descriptor);
    ARRAY_FREE(&kept->files);
    map_free(&kept->by_inode);
    pthread_mutex_destroy(&kept->lock);
    free(kept);
}

static struct kept_file *find(const struct kept_files *kept, const struct file_identity *identity)
{
    const uint32_t index = map_get(&kept->by_inode, identity->inode, (uint32_t)identity->device);
    return index == MAP_MISSING ? NULL : &kept->files.items[index];
}

/* Hands the descriptor to the caller, since closing it may block. */
static int forget(struct kept_files *kept, struct kept_file *file)
{
    const int descriptor = file->descriptor;
    kept->copied -= file->is_copy ? file->size : 0;
    map_remove(&kept->by_inode, file->identity.inode, (uint32_t)file->identity.device);
    *file = kept->files.items[--kept->files.count];
    const size_t index = (size_t)(file - kept->files.items);
    if (index < kept->files.count)
        map_probe(&kept->by_inode, file->identity.inode, (uint32_t)file->identity.device)->value =
            (uint32_t)index;
    return descriptor;
}

static bool is_unchanged(const struct kept_file *file, const struct stat *status)
{
    return file->size == (uint64_t)status->st_size &&
           file->written == clock_nanoseconds(status->st_mtim);
}

/* Deleting a file changes its ctime too. */
static uint64_t changed_at(const struct stat *status)
{
    return file_source_time_of(status->st_nlink > 0 ? status->st_ctim : status->st_mtim);
}

/* Container runtimes detach an overlay, busy or not. */
static bool may_stay_open(const struct kept_files *kept, int descriptor, const struct stat *status)
{
    struct statfs system;
    return status->st_dev == kept->root_device ||
           (fstatfs(descriptor, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC);
}

static int copy_of(int descriptor, uint64_t size)
{
    CLEANUP(close_descriptor) int copy = memfd_create("kept", MFD_CLOEXEC);
    return copy >= 0 && sendfile(copy, descriptor, &(off_t){0}, (size_t)size) == (ssize_t)size
               ? take_descriptor(&copy)
               : -1;
}

/* Whether the file is new, or has changed, and there is room for it. */
static bool make_room(struct kept_files *kept, const struct kept_file *new,
                      const struct stat *status)
{
    CLEANUP(close_descriptor) int outdated = -1;
    LOCK_SCOPE(&kept->lock);
    struct kept_file *old = find(kept, &new->identity);
    if (old && is_unchanged(old, status) &&
        (!old->is_copy || old->identity.generation == new->identity.generation)) {
        old->user = new->user;
        old->needed_at = new->needed_at;
        return false;
    }
    if (old)
        outdated = forget(kept, old);
    return kept->files.count < kept->max_files &&
           (!new->is_copy || (new->size <= MAX_COPY && kept->copied + new->size <= MAX_COPIES));
}

static void keep(struct kept_files *kept, int *descriptor, struct file_identity identity,
                 int32_t user, bool may_copy)
{
    struct stat status;
    if (*descriptor < 0 || fstat(*descriptor, &status) < 0)
        return;
    if (identity.inode == 0)
        identity = (struct file_identity){.device = status.st_dev, .inode = status.st_ino};
    struct kept_file new = {.identity = identity,
                            .is_copy = !may_stay_open(kept, *descriptor, &status),
                            .size = (uint64_t)status.st_size,
                            .written = clock_nanoseconds(status.st_mtim),
                            .unchanged_from = changed_at(&status),
                            .user = user,
                            .needed_at = clock_now()};
    if ((new.is_copy && !may_copy) || !make_room(kept, &new, &status))
        return;
    CLEANUP(close_descriptor)
    int own = new.is_copy ? copy_of(*descriptor, new.size) : take_descriptor(descriptor);
    LOCK_SCOPE(&kept->lock);
    if (own < 0 || find(kept, &identity) || !ARRAY_RESERVE(&kept->files, 1) ||
        !map_put(&kept->by_inode, identity.inode, (uint32_t)identity.device,
                 (uint32_t)kept->files.count))
        return;
    new.descriptor = take_descriptor(&own);
    kept->files.items[kept->files.count++] = new;
    kept->copied += new.is_copy ? new.size : 0;
}

/* An open file is checked when it is used, so a program that starts often costs no system call. */
static bool is_open_already(struct kept_files *kept, const struct code_file *file)
{
    LOCK_SCOPE(&kept->lock);
    struct kept_file *known = find(kept, &file->identity);
    if (!known || known->is_copy)
        return false;
    known->user = file->user.pid;
    known->needed_at = file->first_mapped;
    return true;
}

void kept_files_add(struct kept_files *kept, const struct code_file *file)
{
    if (is_open_already(kept, file))
        return;
    CLEANUP(close_descriptor) int descriptor = file_source_open(file, &(unsigned){0});
    keep(kept, &descriptor, file->identity, file->user.pid, true);
}

void kept_files_add_executable(struct kept_files *kept, int32_t pid)
{
    CLEANUP(close_descriptor)
    int descriptor = open(procfs_path(pid, "exe").text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    keep(kept, &descriptor, (struct file_identity){0}, pid, false);
}

static int duplicate(struct kept_files *kept, const struct file_identity *identity,
                     struct kept_file *found)
{
    LOCK_SCOPE(&kept->lock);
    const struct kept_file *file = find(kept, identity);
    if (!file)
        return -1;
    *found = *file;
    return fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
}

int kept_files_open(struct kept_files *kept, const struct code_file *file)
{
    struct kept_file found;
    struct stat status;
    CLEANUP(close_descriptor) int descriptor = duplicate(kept, &file->identity, &found);
    if (descriptor < 0 || fstat(descriptor, &status) < 0)
        return -1;
    /* A copy's inode may have become another file's. An open one may have been written to. */
    const uint64_t generation = file->identity.generation;
    if (found.is_copy && generation != 0 && generation != found.identity.generation)
        return -1;
    if (!found.is_copy && !is_unchanged(&found, &status))
        found.unchanged_from = changed_at(&status);
    return found.unchanged_from <= file->first_mapped ? take_descriptor(&descriptor) : -1;
}

/* The descriptor of the first from `*index` on that has expired, or -1. */
static int take_expired(struct kept_files *kept, size_t *index, uint64_t now)
{
    LOCK_SCOPE(&kept->lock);
    for (; *index < kept->files.count; ++*index) {
        struct kept_file *file = &kept->files.items[*index];
        if (file->user != 0 && !file->is_copy) {
            file->needed_at = now;
            if (kill(file->user, 0) < 0 && errno == ESRCH)
                file->user = 0;
        }
        if (now >= file->needed_at + KEEP_FOR)
            return forget(kept, file);
    }
    return -1;
}

static bool is_due(struct kept_files *kept, uint64_t now)
{
    LOCK_SCOPE(&kept->lock);
    const bool is_due = now >= kept->next_expiry;
    if (is_due)
        kept->next_expiry = now + EXPIRE_EVERY;
    return is_due;
}

uint64_t kept_files_expire(struct kept_files *kept)
{
    const uint64_t now = clock_now();
    size_t index = 0;
    if (is_due(kept, now))
        for (int descriptor; (descriptor = take_expired(kept, &index, now)) >= 0;)
            close(descriptor);
    LOCK_SCOPE(&kept->lock);
    return kept->files.count > 0 ? kept->next_expiry : TIME_NEVER;
}
