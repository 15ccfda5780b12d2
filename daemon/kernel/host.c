#include "daemon/kernel/host.h"

#include <dirent.h>
#include <errno.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>

#include "daemon/kernel/cgroup_path.h"
#include "lib/base/io.h"

#define INITIAL_PID_NAMESPACE_INODE 0xEFFFFFFCU

long host_setting(const char *name, long otherwise)
{
    char path[128];
    char line[32];
    snprintf(path, sizeof path, "/proc/sys/kernel/%s", name);
    return io_read_line(path, line, sizeof line) < 0 ? otherwise : strtol(line, NULL, 10);
}

int host_cpus(const char *state, cpu_list *cpus, struct error *error)
{
    char path[64];
    char line[4096];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/%s", state);
    int result = io_read_line(path, line, sizeof line);
    if (result >= 0)
        result = cpu_list_parse(line, cpus);
    return result < 0 ? error_set_errno(error, result, "cannot read %s", path) : 0;
}

bool host_in_initial_pid_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/pid", &status) == 0 && status.st_ino == INITIAL_PID_NAMESPACE_INODE;
}

bool host_raise_limit(int resource)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0 || limit.rlim_cur == limit.rlim_max)
        return false;
    limit.rlim_cur = limit.rlim_max;
    return setrlimit(resource, &limit) == 0;
}

uint64_t host_limit(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) < 0 ? 0 : limit.rlim_cur;
}

size_t host_open_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    if (!directory)
        return errno == EMFILE ? (size_t)host_limit(RLIMIT_NOFILE) : 0;
    size_t count = 0;
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

struct perf_event_attr host_dummy_event(void)
{
    return (struct perf_event_attr){
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
    };
}

/* 1 if it opens, and 0 if the kernel is too old for it. */
static int try_dummy(const struct perf_event_attr *attributes, struct error *error)
{
    const struct event_target self = {.kind = TARGET_THREAD, .cpu = -1};
    const int result = kernel_event_try(attributes, &self);
    if (result == 0 || result == -EINVAL)
        return result == 0;
    return kernel_event_explain(error, result, "any event", attributes, &self);
}

static bool follows_unified_hierarchy(void)
{
    CLEANUP(free_pointer) char *root = NULL;
    struct statfs system;
    return cgroup_path_root(&root, NULL) == 0 && statfs(root, &system) == 0 &&
           system.f_type == CGROUP2_SUPER_MAGIC;
}

int host_probe_features(struct host_features *features, struct error *error)
{
    struct perf_event_attr attributes = host_dummy_event();
    attributes.read_format = PERF_FORMAT_LOST;
    const int counts_lost = try_dummy(&attributes, error);
    if (counts_lost < 0)
        return counts_lost;

    attributes = host_dummy_event();
    attributes.sample_type = PERF_SAMPLE_CGROUP;
    const int gives_cgroups = try_dummy(&attributes, error);
    if (gives_cgroups < 0)
        return gives_cgroups;
    *features = (struct host_features){counts_lost, gives_cgroups && follows_unified_hierarchy()};
    return 0;
}
