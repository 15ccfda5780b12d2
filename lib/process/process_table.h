/*
 * The process table is the one model of threads, processes and mappings over time. The kernel's
 * records drive it, live or from a perf.data. Without memory it forgets, and is never wrong.
 */
#pragma once

#include "lib/process/address_space.h"
#include "lib/process/history.h"

#define COMM_SIZE 16
#define CGROUP_MAX_AGE (10 * SECOND)

/* A thread under one name. */
struct thread {
    struct version version;
    int32_t pid;
    uint8_t began_by; /* enum life_change */
    uint8_t ended_by;
    char comm[COMM_SIZE];
};

/* A process's time in one cgroup. It is taken to last until the next one is first seen. */
struct cgroup_stay {
    uint64_t first_seen;
    uint64_t last_seen;
    char *path; /* "" if it is not known */
};

/* Where the cpu and memory controllers of cgroup v1 had a process, from some time on. */
struct old_cgroups {
    uint64_t from;
    char *cpu;
    const char *memory; /* in the same allocation */
};

/* A process running one executable. */
struct process {
    struct version version;
    int32_t parent;
    int32_t threads; /* that are alive */
    bool began_by_exec;
    uint64_t forked;   /* or 0 */
    uint64_t replaced; /* when the next version of its pid began, which ends its mappings */
    uint64_t changed;  /* when it or its mappings last changed */
    struct module *executable;
    struct module *generated; /* stands for its anonymous code; made when first needed */
    struct address_space *space;

    /* Never inherited: a process can be moved, or born elsewhere, without any record. */
    ARRAY(struct cgroup_stay) stays;       /* by time */
    uint64_t stays_from;                   /* when the first of them began */
    uint64_t cgroup_expires;               /* until then, there is no need to ask /proc */
    bool is_in_old_hierarchy;              /* its cgroup is a v1 one, which samples do not give */
    ARRAY(struct old_cgroups) old_cgroups; /* by time; the first holds from its beginning */
    uint64_t old_cgroups_expire;

    /* Each may be NULL. A fork inherits the first two. */
    char *script;
    char *arguments;
    char *parent_name;
    bool knows_script; /* so there is no need to ask /proc */
};

/* Told of changes that notes already written must follow. */
struct process_listener {
    void (*thread_ended)(void *context, const struct thread *thread);
    void (*process_changed)(void *context, const struct process *process, size_t first_stay);
    void (*pid_replaced)(void *context, int32_t pid, uint64_t time);
    void *context;
};

/* What a running system can add to its records. Those that read put what they find in the table. */
struct process_host {
    void (*read_process)(void *context, int32_t pid);
    void (*read_thread)(void *context, int32_t tid);
    /* Its cgroups and its script. It is called only for processes that have samples. */
    void (*read_details)(void *context, struct process *process);
    /* An inode can be overwritten. Mappings of it get one number only if its contents were equal.
     */
    uint64_t (*file_version)(void *context, const struct process *process,
                             const struct mapped_code *code, uint64_t time);
    void (*add_cgroup)(void *context, uint64_t id, const char *path);
    const char *(*cgroup_path)(void *context, uint64_t id);
    struct build_id (*kernel_build_id)(const char *module);
    void (*see_mapping)(void *context, int32_t pid, const struct mapped_code *code);
    void *context;
    bool describes_ancestors; /* segments also have those of new processes */
};

struct process_table;

/* `host` may be NULL, and must outlive the table. NULL without memory. */
struct process_table *process_table_new(struct process_listener listener,
                                        const struct process_host *host);
/* Takes NULL. */
void process_table_free(struct process_table *table);

/* Records must come in order of time. One of a sample's cgroup may give the path as its text. */
void process_table_apply(struct process_table *table, const struct process_record *record);
/* Each asks the host for what the table lacks, and gives the newest version or NULL. */
struct thread *process_table_find_thread(struct process_table *table, int32_t tid);
struct process *process_table_find_process(struct process_table *table, int32_t pid);
/* Forgets what ended before the horizon. */
void process_table_prune(struct process_table *table, uint64_t horizon);

/* The round rises each time that records are applied after the table was looked at. */
void process_table_begin_round(struct process_table *table);
uint64_t process_table_round(const struct process_table *table);

/* For the host. Each ends the version before it; NULL without memory. */
struct thread *process_table_begin_thread(struct process_table *table, int32_t tid, int32_t pid,
                                          const char *comm, uint64_t time, enum life_change cause);
struct process *process_table_begin_process(struct process_table *table, int32_t pid,
                                            int32_t parent, uint64_t time);
void process_table_end_thread(struct process_table *table, struct thread *thread, uint64_t time,
                              enum life_change cause);
void process_table_end_process(struct process_table *table, struct process *process, uint64_t time);
void process_table_see_cgroup(struct process_table *table, struct process *process,
                              const char *path, uint64_t time);
/* For a process whose samples show only the root: `path` is its cgroup of v1, and is taken over. */
void process_table_correct_cgroup(struct process_table *table, struct process *process, char *path);
/* `paths` are as in a record of PROCESS_OLD_CGROUPS. */
void process_table_see_old_cgroups(struct process_table *table, struct process *process,
                                   const char *paths, uint64_t time);
/* Sets the process's `script` or `arguments`, which `detail` points to. NULL or "" is none. */
void process_table_set_detail(struct process_table *table, struct process *process, char **detail,
                              const char *text);
/* Gives it a `parent_name`, if it has none and its parent is known. */
void process_table_name_parent(struct process_table *table, struct process *process);
/* The parent as it was at the fork, or NULL. */
struct process *process_table_parent(const struct process_table *table,
                                     const struct process *process);
/* `instance` is as for module_get. Returns a reference to the module, or NULL. */
struct module *process_table_map(struct process_table *table, struct process *process,
                                 const struct mapped_code *line, uint64_t time, uint64_t instance);

/* The ancestor that made the anonymous code which the process has from a fork; or NULL. */
const struct process *process_table_code_maker(struct process_table *table,
                                               const struct process *process,
                                               const struct mapping *mapping);
/* How to reach a file that the process has mapped there; `mapping` may be NULL. */
struct file_user process_table_user(const struct process_table *table,
                                    const struct process *process, const struct mapping *mapping);

/* The newest version, or NULL. */
struct thread *process_table_thread(const struct process_table *table, int32_t tid);
struct process *process_table_process(const struct process_table *table, int32_t pid);
const struct history *process_table_threads(const struct process_table *table);
const struct history *process_table_processes(const struct process_table *table);
const struct process_host *process_table_host(const struct process_table *table);
struct module_table *process_table_modules(struct process_table *table);

/* NULL if it is not known. */
struct module *process_table_kernel(const struct process_table *table);
/* When the kernel's code last changed. */
uint64_t process_table_kernel_changed(const struct process_table *table);
/* As address_space_find, for the kernel and the code that lies over it. */
void process_table_find_kernel_code(const struct process_table *table, uint64_t address,
                                    uint64_t from, uint64_t until, mapping_visitor *visit,
                                    void *context);
