#include "daemon/symbols/procfs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/sysmacros.h>

#include "daemon/directory.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"
#include "lib/base/quantity.h"

enum {
    FIELDS_TO_START_TIME = 20 /* in /proc/PID/stat, from the comm */
};

DEFINE_CLEANUP(DIR *, closedir)

struct procfs_path procfs_path(int32_t id, const char *name)
{
    struct procfs_path path;
    snprintf(path.text, sizeof path.text, "/proc/%" PRId32 "/%s", id, name);
    return path;
}

/* The last number on the line that begins with the key, or -1. */
static int64_t last_number(const struct buffer *status, const char *key)
{
    const char *line = strstr((const char *)status->data, key);
    const char *tab = line ? memrchr(line, '\t', strcspn(line + 1, "\n") + 1) : NULL;
    return tab ? strtoll(tab, NULL, 10) : -1;
}

int procfs_read_status(int32_t tid, struct task_status *status)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    const int result = io_read_file(procfs_path(tid, "status").text, MIB, &text);
    if (result < 0)
        return result;
    const int64_t pid = last_number(&text, "\nTgid:"), inner = last_number(&text, "\nNStgid:");
    if (pid <= 0)
        return -ESRCH;
    *status = (struct task_status){.pid = (int32_t)pid,
                                   .parent = (int32_t)last_number(&text, "\nPPid:"),
                                   .inner_pid = (int32_t)(inner > 0 ? inner : pid),
                                   .user = (uid_t)last_number(&text, "\nUid:")};
    return 0;
}

int procfs_read_comm(int32_t tid, char comm[COMM_SIZE])
{
    CLEANUP(buffer_free) struct buffer text = {0};
    const int result = io_read_file(procfs_path(tid, "comm").text, KIB, &text);
    if (result < 0 || text.size == 0)
        return result < 0 ? result : -ESRCH;
    /* Only the last newline is the kernel's. */
    *(char *)mempcpy(comm, text.data, MIN(text.size, COMM_SIZE) - 1) = '\0';
    return 0;
}

int procfs_read_cgroup(int32_t pid, char **path)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    const int result = io_read_file(procfs_path(pid, "cgroup").text, MIB, &text);
    if (result < 0)
        return result;
    const char *best = "";
    bool is_old = false;
    for (char *rest = (char *)text.data, *line; (line = strsep(&rest, "\n"));) {
        const char *id = strsep(&line, ":"), *controllers = strsep(&line, ":");
        if (line && (strcmp(id, "0") == 0 || strcmp(controllers, "name=systemd") == 0) &&
            (strlen(best) <= 1 || (strcmp(id, "0") == 0 && strlen(line) > 1))) {
            best = line;
            is_old = strcmp(id, "0") != 0 && strlen(line) > 1;
        }
    }
    char *copy = strdup(best);
    if (!copy)
        return -ENOMEM;
    *path = copy;
    return is_old;
}

int procfs_read_old_cgroups(int32_t pid, char **paths)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    const int result = io_read_file(procfs_path(pid, "cgroup").text, MIB, &text);
    if (result < 0)
        return result;
    const char *cpu = "", *memory = "";
    for (char *rest = (char *)text.data, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        for (char *names = strsep(&line, ":"), *name; line && (name = strsep(&names, ","));) {
            cpu = strcmp(name, "cpu") == 0 ? line : cpu;
            memory = strcmp(name, "memory") == 0 ? line : memory;
        }
    }
    if (!*cpu && !*memory)
        return -ENODATA;
    char *both;
    if (asprintf(&both, "%s%c%s", cpu, OLD_CGROUPS_SEPARATOR, memory) < 0)
        return -ENOMEM;
    *paths = both;
    return 0;
}

uint64_t procfs_start_time(int32_t pid)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    if (io_read_file(procfs_path(pid, "stat").text, MIB, &text) < 0)
        return 0;
    const char *field = strrchr((const char *)text.data, ')');
    for (int i = 0; field && i < FIELDS_TO_START_TIME; i++)
        field = strchr(field + 1, ' ');
    const uint64_t since_boot =
        field ? strtoull(field, NULL, 10) * (SECOND / (uint64_t)sysconf(_SC_CLK_TCK)) : 0;
    const uint64_t now = clock_now();
    return time_subtract(since_boot, clock_read(CLOCK_BOOTTIME) - now);
}

static bool has_root(int32_t tid)
{
    char first;
    return readlink(procfs_path(tid, "root").text, &first, 1) >= 0 || errno != ENOENT;
}

int32_t procfs_living_thread(int32_t pid)
{
    if (pid <= 0 || has_root(pid))
        return pid;
    id_list tids = {0};
    procfs_list_ids(procfs_path(pid, "task").text, &tids);
    int32_t found = pid;
    ARRAY_FOR_EACH(tid, &tids)
        if (found == pid && has_root(*tid))
            found = *tid;
    ARRAY_FREE(&tids);
    return found;
}

static bool add_id(id_list *ids, const char *text)
{
    const long id = strtol(text, NULL, 10);
    return id <= 0 || ARRAY_PUSH(ids, (int32_t)id);
}

int procfs_list_ids(const char *directory, id_list *ids)
{
    CLEANUP(closedir_pointer) DIR *entries = opendir(directory);
    if (!entries)
        return -errno;
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (!add_id(ids, entry->d_name))
            return -ENOMEM;
    return 0;
}

static int add_members(void *pids, const char *directory, uint64_t inode)
{
    (void)inode;
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/cgroup.procs", directory);
    CLEANUP(buffer_free) struct buffer text = {0};
    if (io_read_file(path, 64 * MIB, &text) < 0)
        return 0;
    for (char *rest = (char *)text.data, *line; (line = strsep(&rest, "\n"));)
        if (!add_id(pids, line))
            return -ENOMEM;
    return 0;
}

int procfs_list_cgroup(const char *directory, id_list *pids)
{
    return directory_walk(directory, add_members, pids);
}

/* Reads a number and the character after it. After a mismatch, `*text` is NULL. */
static uint64_t take_number(char **text, int base, char separator)
{
    if (!*text)
        return 0;
    char *end;
    const uint64_t number = strtoull(*text, &end, base);
    *text = end != *text && *end == separator ? end + 1 : NULL;
    return number;
}

bool procfs_parse_mapping(char *text, struct mapped_code *line, bool *is_code)
{
    const uint64_t start = take_number(&text, 16, '-');
    const uint64_t end = take_number(&text, 16, ' ');
    const char *permissions = strsep(&text, " ");
    if (!text || !permissions || strlen(permissions) != 4 || end <= start)
        return false;
    const uint64_t offset = take_number(&text, 16, ' ');
    const unsigned major = (unsigned)take_number(&text, 16, ':');
    const unsigned minor = (unsigned)take_number(&text, 16, ' ');
    const uint64_t inode = take_number(&text, 10, ' ');
    if (!text)
        return false;
    text[strcspn(text, "\n")] = '\0';
    *line = (struct mapped_code){.start = start,
                                 .size = end - start,
                                 .offset = offset,
                                 .identity = {.device = makedev(major, minor), .inode = inode},
                                 .path = text + strspn(text, " "),
                                 .is_shared = permissions[3] == 's'};
    *is_code = permissions[2] == 'x';
    return true;
}
