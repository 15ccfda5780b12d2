/*
 * The daemon's configuration, from files or from arguments. Plain data with every default filled
 * in, which does not change once loaded, so threads may share it. Durations are nanoseconds.
 */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "daemon/config/event_spec.h"
#include "daemon/kernel/kernel_event.h"

#define CONFIG_DEFAULT_FILE SYSCONFDIR "/perftape/perftape.conf"
#define CONFIG_DEFAULT_DIRECTORY "/var/lib/perftape"
#define CONFIG_DEFAULT_SOCKET "/run/perftape/control"
#define PIN_DIRECTORY "pinned"

#define CONFIG_MAX_SIZE (1U << 20) /* of all the files together */
#define CONFIG_MAX_LINE 65536
#define CONFIG_MAX_SECTIONS 256  /* of each kind */
#define CONFIG_MAX_SETTINGS 8192 /* in a section */
#define CONFIG_MAX_LABELS 64
#define CONFIG_MAX_NAME 64 /* of a recorder */
#define CONFIG_MAX_TRIGGER_NAME 255

#define DEFAULT_KEEP_FOR (7 * DAY)
#define KEEP_FREE_AUTOMATIC UINT64_MAX /* 1 GiB, or a twentieth of a smaller file system */
#define CONFIG_UNLIMITED UINT64_MAX
#define NO_GROUP ((gid_t)-1)

enum scope_kind {
    SCOPE_SYSTEM,
    SCOPE_CGROUP,
    SCOPE_UNIT,
    SCOPE_PID,
    SCOPE_COMMAND,
};

struct scope_config {
    enum scope_kind kind;
    char *text;         /* "unit:nginx.service" */
    const char *target; /* within `text`: the cgroup's path or the unit's name, as written */
    pid_t pid;
};

enum pack_choice {
    PACK_AUTO,
    PACK_YES,
    PACK_NO,
};

enum store_mode {
    MODE_CONTINUOUS,
    MODE_FLIGHT,
};

/* A recorder's storage keys. Each may be CONFIG_UNLIMITED, but for the flight size. */
struct store_config {
    enum store_mode mode;
    uint64_t flight_size;
    uint64_t sync_every;
    uint64_t rotate_size;
    uint64_t rotate_every;
    uint64_t keep_size;
    uint64_t keep_for;
    bool is_temporary; /* of `record`: its files go when its store is closed */
    bool is_always_on; /* so the time between two runs is a gap */
};

struct recorder_config {
    char *name;
    char *origin; /* "FILE:LINE" of its first section */

    /* Changing any of these takes a new stream. */
    struct event_list events;   /* the reference, if it has one, is first */
    struct event_list counters; /* `counter`, and what `formulas` need */
    text_list formulas;         /* "SET" or "FILE:SET" */
    char *formula_definitions;  /* of those sets, for FORMULA_ATTRIBUTE; or NULL */
    text_list calls;            /* "BINARY:GLOB", as written */
    uint64_t read_every;
    bool context;
    bool process_events;
    bool command_lines;
    struct scope_config scope;
    cpu_list cpus; /* ascending; empty for all, present and future */
    bool symbols;
    bool runtimes;
    uint64_t ring_size; /* of each CPU: a power of two, at least a page */
    uint64_t aux_size;  /* likewise, for a hardware trace */
    uint64_t max_rate;  /* samples a second; 0 for no ceiling */
    bool max_rate_is_per_cpu;
    enum pack_choice pack;

    /* These change under a running stream. */
    uint64_t flush_every;
    bool autostart;
    struct store_config store;

    text_list written[EVENT_USE_COUNTER + 1]; /* the values of the event keys, by use */
    unsigned references; /* use recorder_config_hold and recorder_config_drop */
};

/* A stall of `stall` within any `window`, as /proc/pressure takes it. */
struct pressure_config {
    char *path;   /* "/proc/pressure/memory" or a cgroup's file; NULL if there is no threshold */
    bool is_full; /* all tasks stalled, not just some */
    uint64_t stall;
    uint64_t window;
};

struct trigger_config {
    char *name;
    char *origin;
    uint64_t before;
    uint64_t after;
    uint64_t cooldown;
    text_list recorders; /* whose window is saved; empty for all */
    char *start;         /* a recorder to run for the `after` period, or NULL */

    /* What fires it by itself. */
    struct event_list events; /* tracepoints, maybe with filters */
    struct pressure_config pressure;
    char *when;   /* "cpi > 2 for 10s", as written, or NULL */
    char *cgroup; /* a glob of the cgroups for which that is tested; NULL for the host */
};

#define TRIGGER_DEFAULT_BEFORE (30 * SECOND)
#define TRIGGER_DEFAULT_AFTER (5 * SECOND)

struct group_config {
    char *name; /* or NULL */
    gid_t id;   /* or NO_GROUP */
};

struct label {
    char *key; /* without "label." */
    char *value;
};

struct config {
    char *directory;
    char *socket;                      /* NULL with a command and no -s */
    struct group_config group;         /* of the socket and the files; by default the daemon's */
    struct group_config admin_group;   /* may change things */
    char *trigger_socket;              /* or NULL */
    struct group_config trigger_group; /* of that socket */
    bool allow_record;
    bool sets_runs_aside; /* see root_set_aside: for a command in the default directory */
    uint64_t keep_free;
    uint64_t pin_size;
    uint64_t sync_every; /* the recorders' default */
    ARRAY(struct label) labels;

    ARRAY(struct recorder_config *) recorders;
    ARRAY(struct trigger_config) triggers;
    text_list warnings; /* for the caller to log: optional events that were skipped, and the like */
};

/* One recorder, as flags describe it. Borrowed. */
struct recorder_arguments {
    const char *const *events; /* the first is the reference; with none, DEFAULT_REFERENCE */
    size_t event_count;
    const char *const *formulas;
    size_t formula_count;
    const char *const *calls;
    size_t call_count;
    const char *scope; /* as the key is written; NULL for the command, or without one the system */
};

/* The daemon's command line. Borrowed; what was not given is zero. */
struct config_arguments {
    const char *file; /* NULL: `recorder` if there is a command, else CONFIG_DEFAULT_FILE */
    const char *directory;
    const char *socket;
    bool has_command;
    struct recorder_arguments recorder; /* -e, -f, --calls, and -a as the scope "system" */
    const struct event_roots *roots;
};

/* Reads the file and the conf.d beside it. A message begins with the file and line at fault. */
int config_load(const struct config_arguments *arguments, struct config **config,
                struct error *error);
void config_free(struct config *config);

/* Prints the effective configuration, in a form that loads again. */
void config_print(const struct config *config, FILE *out);

/* NULL if there is none. */
struct recorder_config *config_find_recorder(const struct config *config, const char *name);
const struct trigger_config *config_find_trigger(const struct config *config, const char *name);

/* The temporary recorder of `perftape record`. The caller drops it. */
int recorder_config_for_record(const char *name, const struct recorder_arguments *arguments,
                               struct recorder_config **recorder, struct error *error);

/* A recorder's part outlives its configuration while it is held. For the main thread only. */
struct recorder_config *recorder_config_hold(struct recorder_config *recorder);
void recorder_config_drop(struct recorder_config *recorder);

/* Whether a stream opened for one serves the other too. Labels are compared apart. */
bool recorder_config_same_capture(const struct recorder_config *left,
                                  const struct recorder_config *right);
bool config_same_labels(const struct config *left, const struct config *right);

static inline bool recorder_config_wants_runtimes(const struct recorder_config *recorder)
{
    return recorder->symbols && recorder->runtimes;
}
