/* A scope says whose events a recorder takes, and finds it anew later. The main thread owns it. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/kernel/kernel_event.h"

struct scope {
    const struct scope_config *config;
    /* Events are opened for each, on each CPU. A unit that is not running has none. */
    ARRAY(struct event_target) targets;
    int32_t pid;           /* of a pid or command scope; otherwise 0 */
    char *cgroup;          /* the directory where the cgroup was last seen, or NULL */
    uint64_t cgroup_inode; /* of that directory, which is the cgroup's id */

    /* The rest is private. */
    char *root;
    int cgroup_descriptor;
    int notifier; /* a pidfd or an inotify descriptor */
};

/* It borrows `config`. Release the scope even if this fails. */
int scope_init(struct scope *scope, const struct scope_config *config, int command_pid,
               struct error *error);
/* Takes a zeroed one. */
void scope_release(struct scope *scope);

/* Appends a target for each thread of a pid scope's process that has none yet. */
int scope_add_new_threads(struct scope *scope, struct error *error);

/* Whether its events belong to tasks, and so outlast a CPU's going offline. */
static inline bool scope_is_of_tasks(const struct scope *scope)
{
    return scope->config->kind == SCOPE_PID || scope->config->kind == SCOPE_COMMAND;
}

/* Readable once a pid scope's process has ended, or when a cgroup may be new. It may be -1. */
int scope_notifier(struct scope *scope);

/* True if the cgroup has been made anew, which replaces the targets. */
bool scope_refresh(struct scope *scope);
