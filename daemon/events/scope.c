#include "daemon/events/scope.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "daemon/directory.h"
#include "daemon/kernel/cgroup_path.h"
#include "daemon/log.h"
#include "lib/base/map.h"

static int add_target(struct scope *scope, enum target_kind kind, int id)
{
    return ARRAY_PUSH(&scope->targets, (struct event_target){.kind = kind, .id = id}) ? 0 : -ENOMEM;
}

int scope_add_new_threads(struct scope *scope, struct error *error)
{
    CLEANUP(map_free) struct map known = {0};
    ARRAY_FOR_EACH(target, &scope->targets)
        if (!map_put(&known, (uint64_t)target->id, 0, 0))
            return error_no_memory(error);
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", scope->pid);
    CLEANUP(text_list_release) text_list threads = {0};
    int result = directory_list(path, "*", &threads);
    ARRAY_FOR_EACH(thread, &threads) {
        const int tid = (int)strtol(*thread, NULL, 10);
        if (result == 0 && map_get(&known, (uint64_t)tid, 0) == MAP_MISSING)
            result = add_target(scope, TARGET_FAMILY, tid);
    }
    if (result == 0 || result == -ENOENT || result == -ESRCH)
        result = scope->targets.count > 0 ? 0 : -ESRCH;
    return result < 0 ? error_set_errno(error, result, "cannot list %s", path) : 0;
}

static int init_process(struct scope *scope, struct error *error)
{
    scope->pid = scope->config->pid;
    scope->notifier = (int)syscall(SYS_pidfd_open, scope->pid, 0);
    const int result = scope->notifier < 0 ? -errno : scope_add_new_threads(scope, error);
    if (result == -ESRCH || result == -EINVAL || result == -ENOENT)
        return error_set(
            error, -ESRCH,
            "there is no process %d; give the id of a running process, not of a thread",
            scope->pid);
    return result < 0 ? error_set_errno(error, result, "cannot follow process %d", scope->pid) : 0;
}

/* Where a new cgroup would appear: a unit that has never run is expected among the system's. */
static void watch_parent(struct scope *scope)
{
    char path[PATH_MAX];
    if (scope->cgroup)
        snprintf(path, sizeof path, "%s", scope->cgroup);
    else
        snprintf(path, sizeof path, "%s/system.slice/unit", scope->root);
    /* If this fails, the recorder's periodic refresh still finds it. */
    if (scope->notifier >= 0)
        inotify_add_watch(scope->notifier, dirname(path), IN_CREATE | IN_ONLYDIR);
}

/* 1 if it is not the one that was open. */
static int open_cgroup(struct scope *scope)
{
    struct stat status;
    if (!scope->cgroup)
        return -ENOENT;
    CLEANUP(close_descriptor)
    int descriptor = open(scope->cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0 || fstat(descriptor, &status) < 0)
        return -errno;
    if (scope->cgroup_descriptor >= 0 && status.st_ino == scope->cgroup_inode)
        return 0;

    scope->targets.count = 0;
    if (add_target(scope, TARGET_CGROUP, descriptor) < 0)
        return -ENOMEM;
    close_descriptor(&scope->cgroup_descriptor);
    scope->cgroup_descriptor = take_descriptor(&descriptor);
    scope->cgroup_inode = status.st_ino;
    return 1;
}

static int find_cgroup(struct scope *scope)
{
    int result = open_cgroup(scope);
    if (result != -ENOENT || scope->config->kind != SCOPE_UNIT)
        return result;
    char *path;
    result = cgroup_path_of_unit(scope->root, scope->config->target, &path);
    if (result < 0)
        return result;
    free(scope->cgroup);
    scope->cgroup = path;
    return open_cgroup(scope);
}

static int init_cgroup(struct scope *scope, struct error *error)
{
    const struct scope_config *config = scope->config;
    int result = cgroup_path_root(&scope->root, error);
    if (result < 0)
        return result;
    if (config->kind == SCOPE_CGROUP &&
        !(scope->cgroup = cgroup_path_resolve(scope->root, config->target)))
        return error_no_memory(error);

    result = find_cgroup(scope);
    if (result >= 0)
        return 0;
    if (result != -ENOENT)
        return error_set_errno(error, result, "cannot open the cgroup of %s", config->text);
    if (config->kind == SCOPE_CGROUP)
        return error_set(error, result,
                         "there is no cgroup %s; give its directory, or its path as in "
                         "/proc/PID/cgroup",
                         scope->cgroup);
    log_warning("unit %s is not running: it is recorded once it starts", config->target);
    return 0;
}

int scope_init(struct scope *scope, const struct scope_config *config, int command_pid,
               struct error *error)
{
    *scope = (struct scope){.config = config, .cgroup_descriptor = -1, .notifier = -1};
    if (config->kind == SCOPE_PID)
        return init_process(scope, error);
    if (config->kind == SCOPE_CGROUP || config->kind == SCOPE_UNIT)
        return init_cgroup(scope, error);
    if (config->kind == SCOPE_COMMAND)
        scope->pid = command_pid;
    const enum target_kind kind = config->kind == SCOPE_COMMAND ? TARGET_COMMAND : TARGET_CPU;
    return add_target(scope, kind, scope->pid) < 0 ? error_no_memory(error) : 0;
}

void scope_release(struct scope *scope)
{
    if (!scope->config)
        return;
    close_descriptor(&scope->notifier);
    close_descriptor(&scope->cgroup_descriptor);
    ARRAY_FREE(&scope->targets);
    free(scope->cgroup);
    free(scope->root);
}

int scope_notifier(struct scope *scope)
{
    if (scope->root && scope->notifier < 0) {
        scope->notifier = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
        watch_parent(scope);
    }
    return scope->notifier;
}

bool scope_refresh(struct scope *scope)
{
    if (!scope->root || find_cgroup(scope) <= 0)
        return false;
    watch_parent(scope);
    return true;
}
