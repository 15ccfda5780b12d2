/* What /proc says of a task. Each function that reads returns 0 or a negative errno. */
#pragma once

#include <sys/types.h>

#include "lib/process/process_table.h"

/* The pid; or another of its threads if the main one has exited, and so shows no files or maps. */
int32_t procfs_living_thread(int32_t pid);

typedef ARRAY(int32_t) id_list;

/* Returned by value, for use as an argument. */
struct procfs_path {
    char text[96];
};

struct procfs_path procfs_path(int32_t id, const char *name);

struct task_status {
    int32_t pid;
    int32_t parent;
    int32_t inner_pid; /* in its own PID namespace */
    uid_t user;        /* as which it makes files */
};

int procfs_read_status(int32_t tid, struct task_status *status);
int procfs_read_comm(int32_t tid, char comm[COMM_SIZE]);
/* The path in the unified hierarchy, or else in systemd's, and then it returns 1. The caller frees
 * it. */
int procfs_read_cgroup(int32_t pid, char **path);
/* As a record of PROCESS_OLD_CGROUPS has them. -ENODATA if cgroup v1 has neither controller. */
int procfs_read_old_cgroups(int32_t pid, char **paths);

/* When the process began, as a monotonic time to the clock tick; 0 if that is unknown. */
uint64_t procfs_start_time(int32_t pid);

/* Each appends: the numbers in a directory, and the processes in a cgroup and those below it. */
int procfs_list_ids(const char *directory, id_list *ids);
int procfs_list_cgroup(const char *directory, id_list *pids);

/* False unless it is a well-formed line of /proc/PID/maps. */
bool procfs_parse_mapping(char *text, struct mapped_code *line, bool *is_code);
