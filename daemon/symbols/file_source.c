#include "daemon/symbols/file_source.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "daemon/symbols/procfs.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"
#include "lib/elf/vdso.h"

#define FILE_TIME_SLACK (20 * MILLISECOND) /* files are stamped by a coarse clock */

/* Where a file is looked for, in order. */
enum place {
    IN_MAPPING, /* these two reach a file that was deleted or replaced */
    AS_EXECUTABLE,
    IN_OWN_ROOT,
    IN_ANCESTORS_ROOT,
    IN_DAEMONS_ROOT,
    PLACE_COUNT,
};

/* Each `find` gives an O_PATH descriptor, which has no effect on a device or a FIFO. */
static int find_in_root(const char *root_path, const char *path, uint64_t resolve)
{
    CLEANUP(close_descriptor) int root = open(root_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct open_how how = {.flags = O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | resolve};
    return root < 0 ? -1 : (int)syscall(SYS_openat2, root, path, &how, sizeof how);
}

static int find(const struct file_user *user, enum place place, const char *path)
{
    char mapping[64];
    if (place == IN_DAEMONS_ROOT)
        return find_in_root("/", path, 0);
    const int32_t pid =
        procfs_living_thread(place == IN_ANCESTORS_ROOT ? user->ancestor : user->pid);
    if (pid <= 0)
        return -1;
    if (place >= IN_OWN_ROOT)
        return find_in_root(procfs_path(pid, "root").text, path, 0);
    snprintf(mapping, sizeof mapping, "map_files/%" PRIx64 "-%" PRIx64, user->start,
             user->start + user->size);
    return open(procfs_path(pid, place == IN_MAPPING ? mapping : "exe").text, O_PATH | O_CLOEXEC);
}

static bool is_regular(int found, struct stat *status)
{
    return found >= 0 && fstat(found, status) == 0 && S_ISREG(status->st_mode) &&
           status->st_size > 0;
}

static int open_found(int found)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", found);
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

uint64_t file_source_time_of(struct timespec wall)
{
    const uint64_t now = clock_now();
    const uint64_t age = time_subtract(clock_read(CLOCK_REALTIME), clock_nanoseconds(wall));
    return time_subtract(now, age);
}

/* These show a mapping under another device than the file. */
static bool has_second_device(int found)
{
    struct statfs system;
    return fstatfs(found, &system) == 0 &&
           (system.f_type == OVERLAYFS_SUPER_MAGIC || (uint32_t)system.f_type == BTRFS_SUPER_MAGIC);
}

/* An inode can be rewritten, and its number used again, once nobody runs it. */
static bool is_same_inode(const struct code_file *file, enum place place, int found,
                          const struct stat *status)
{
    if (status->st_ino != file->identity.inode ||
        (status->st_dev != file->identity.device && !has_second_device(found)))
        return false;
    if (file_source_time_of(status->st_ctim) <= file->first_mapped)
        return true;
    /* Deleting a file changes its ctime too, but then its user still has the very inode. */
    const uint64_t written = file_source_time_of(status->st_mtim);
    return place < IN_OWN_ROOT && !file->user.has_ended && written <= file->first_mapped;
}

static bool is_same_generation(const struct code_file *file, int descriptor)
{
    union {
        long as_declared;
        uint32_t as_written;
    } generation = {0};
    return file->identity.generation == 0 ||
           ioctl(descriptor, FS_IOC_GETVERSION, &generation) < 0 ||
           generation.as_written == file->identity.generation;
}

static int open_mapped(const struct code_file *file, enum place place)
{
    struct stat status;
    CLEANUP(close_descriptor) int found = find(&file->user, place, file->path);
    if (!is_regular(found, &status) || !is_same_inode(file, place, found, &status))
        return -1;
    CLEANUP(close_descriptor) int descriptor = open_found(found);
    return descriptor >= 0 && is_same_generation(file, descriptor) ? take_descriptor(&descriptor)
                                                                   : -1;
}

/*
 * Anyone can write to /tmp, so the map must be the process's user's or root's, and written since
 * the process began. Once it has ended, an ancestor or the daemon stands in for its root and its
 * user.
 */
static int open_jit_map(const struct file_user *user)
{
    struct task_status task;
    int32_t guide = user->pid;
    if (user->has_ended || procfs_read_status(guide, &task) < 0) {
        guide = user->ancestor ? user->ancestor : getpid();
        if (procfs_read_status(guide, &task) < 0 || task.inner_pid != guide)
            return -1;
        task.inner_pid = user->pid;
    }
    char path[32];
    snprintf(path, sizeof path, "/tmp/perf-%" PRId32 ".map", task.inner_pid);
    struct stat status;
    CLEANUP(close_descriptor)
    int found = find_in_root(procfs_path(procfs_living_thread(guide), "root").text, path,
                             RESOLVE_NO_SYMLINKS);
    if (!is_regular(found, &status) || status.st_nlink != 1 ||
        (status.st_uid != task.user && status.st_uid != 0))
        return -1;
    const uint64_t started = user->started ? user->started : procfs_start_time(user->pid);
    return file_source_time_of(status.st_mtim) + FILE_TIME_SLACK >= started ? open_found(found)
                                                                            : -1;
}

/* A path that the configuration gave, with no process behind it. */
static int open_named(const char *path)
{
    struct stat status;
    CLEANUP(close_descriptor) int found = open(path, O_PATH | O_CLOEXEC);
    return is_regular(found, &status) ? open_found(found) : -1;
}

int file_source_open(const struct code_file *file, unsigned *attempt)
{
    if (file->kind == MODULE_FILE && file->user.pid != 0) {
        int descriptor = -1;
        while (descriptor < 0 && *attempt < PLACE_COUNT)
            descriptor = open_mapped(file, (enum place)(*attempt)++);
        return descriptor;
    }
    if ((*attempt)++ > 0)
        return -1;
    return file->kind == MODULE_FILE   ? open_named(file->path)
           : file->kind == MODULE_VDSO ? vdso_open(file->user.start)
           : file->kind == MODULE_JIT  ? open_jit_map(&file->user)
                                       : -1;
}

/* The child chooses the name, so it must not get a secret that lies beside some program. */
static bool is_elf(int descriptor)
{
    char magic[SELFMAG];
    return io_read_at(descriptor, magic, sizeof magic, 0) == 0 &&
           memcmp(magic, ELFMAG, sizeof magic) == 0;
}

int file_source_open_debug(const struct code_file *file, const struct debug_link *link,
                           unsigned *attempt)
{
    char path[PATH_MAX];
    while (*attempt < (PLACE_COUNT - IN_OWN_ROOT) * DEBUG_LINK_PLACES) {
        const enum place root = IN_OWN_ROOT + *attempt / DEBUG_LINK_PLACES;
        if (!debug_link_path(link, file->path, (*attempt)++ % DEBUG_LINK_PLACES, path))
            continue;
        struct stat status;
        CLEANUP(close_descriptor) int found = find(&file->user, root, path);
        CLEANUP(close_descriptor)
        int descriptor = is_regular(found, &status) ? open_found(found) : -1;
        if (descriptor >= 0 && is_elf(descriptor))
            return take_descriptor(&descriptor);
    }
    return -1;
}
